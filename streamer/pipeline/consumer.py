"""The consumer loop: dispatches each arrival to its feed's receiver, and wakes at every playout deadline."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence

from streamer.errors import escape_text
from streamer.files.recording import Arrival
from streamer.pipeline.input_stage import InputStage
from streamer.receiver.config import StreamConfig
from streamer.receiver.feed import FeedOutput, FeedReceiver

log = logging.getLogger(__name__)


class Consumer:
    """Runs one receiver for each of `configs`. The time limits are in seconds."""

    def __init__(self, configs: Sequence[StreamConfig], idle_timeout: float | None, duration: float | None) -> None:
        self.feeds = list(map(FeedReceiver, configs))
        self._idle_timeout = math.inf if idle_timeout is None else idle_timeout
        self._duration = math.inf if duration is None else duration
        self._is_stopping, self._deadline = False, math.inf

    def request_stop(self) -> None:
        """Make `iter_outputs` flush and end. Safe to call from a signal handler or another thread."""
        self._is_stopping = True

    def is_stop_requested(self) -> bool:
        return self._is_stopping or time.monotonic() >= self._deadline

    def start_listening(self, input_stage: InputStage) -> None:
        if not input_stage.is_paced:
            input_stage.start_producers()  # files have no deadline, so queue what arrives during compilation
        for feed in self.feeds:
            feed.main_stream.compile_kernels()
        input_stage.start_producers()
        log.info("listening on %s", ", ".join(dict.fromkeys(escape_text(feed.config.url) for feed in self.feeds)))
        self._deadline = time.monotonic() + self._duration

    def iter_outputs(
        self,
        input_stage: InputStage,
        record_arrival: Callable[[Arrival], None] | None = None,
        has_sink_failed: Callable[[], bool] = lambda: False,
    ) -> Iterator[tuple[int, FeedOutput]]:
        """Yield each output with its feed's index, until the senders close, a time limit expires or a stop is requested.

        A final iteration processes the messages that were queued in the meantime, and then all buffers are flushed.
        """
        feeds, idle_deadline, is_final = self.feeds, math.inf, False
        paced_feeds = [feed for feed in feeds if feed.config.playout_policy.is_paced]
        while not is_final:
            if self.is_stop_requested():
                input_stage.stop_producers()
            is_final = (
                input_stage.read_time_ns / 1e9 >= idle_deadline
                or input_stage.is_exhausted
                or has_sink_failed()
                or all(feed.is_complete for feed in feeds)
            )
            deadline = min(map(FeedReceiver.get_next_deadline, paced_feeds), default=math.inf)
            arrivals = input_stage.poll_arrivals(0.0 if is_final else deadline)
            for arrival in arrivals:
                if record_arrival:
                    record_arrival(arrival)
                for output in feeds[arrival.stream_index].receive_message(arrival.message, arrival.time_ns / 1e9):
                    yield arrival.stream_index, output
            now = input_stage.now_ns / 1e9
            for index, feed in enumerate(feeds):
                stream_time = input_stage.stream_times_ns[index] / 1e9
                for output in feed.end_sessions(now) if is_final else feed.advance_clock(stream_time):
                    yield index, output
            if arrivals:
                idle_deadline = now + self._idle_timeout
        for feed in feeds:
            feed.raise_if_rejected()
