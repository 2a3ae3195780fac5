"""Writes to a sink from a dedicated thread, through a bounded queue."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from streamer.errors import StreamerError
from streamer.pipeline.spill_queue import SpillQueue
from streamer.pipeline.threads import POLL_INTERVAL_SECONDS, WorkerThread
from streamer.receiver.playout_clock import LIVE_SINK_TYPES, SinkType
from streamer.receiver.stream import SessionEnd
from streamer.transports.network import SUBSCRIBER_TIMEOUT_SECONDS
from streamer.types import Block, Sink

_QUEUE_BYTES = 8 << 20
_FLAG_AND_STD_BYTES = 9  # per sample
_STALL_TIMEOUT_SECONDS = 10.0  # how long a sink may block after a stop is requested
_MAX_LATENESS_SECONDS = 0.5  # a live sink drops a block that is further past its deadline
_MAX_UNCLOCKED_AGE_SECONDS = 2 * SUBSCRIBER_TIMEOUT_SECONDS

type _QueueItem = tuple[Block | SessionEnd | int, float]
"""An output, or the frame count of an expired block, and its expiry time."""


class OutputStage:
    """A file receives every frame, however long that takes. For a live sink, stale blocks are dropped and counted."""

    def __init__(self, sink: Sink, sink_type: SinkType, is_stop_requested: Callable[[], bool] = lambda: False) -> None:
        """Start the thread. Once `is_stop_requested()`, a sink that blocks for `_STALL_TIMEOUT_SECONDS` is an error."""
        self._is_stop_requested, self._last_progress_time = is_stop_requested, time.monotonic()
        self._sink, self._sink_type, self._dropped_frame_count = sink, sink_type, 0
        self._queue = SpillQueue[_QueueItem](_QUEUE_BYTES)
        self._worker = WorkerThread("output thread", self._drain_queue)

    def enqueue_output(
        self, output: Block | SessionEnd, release_time: float = math.inf, may_block: bool = True
    ) -> None:
        """Queue `output` for the sink. A full queue blocks if `may_block`, and otherwise spills to disk.

        A block's age is measured from its deadline or, if it has none, from `release_time`, when it left the receiver.
        """
        size_bytes, expiry_time = 0, math.inf
        if isinstance(output, Block):
            size_bytes = output.samples.nbytes + _FLAG_AND_STD_BYTES * output.samples.size
            expiry_time = self._compute_expiry_time(output, release_time)
        if not may_block:
            self._queue.spill_if_full(_discard_if_expired)
        while not self._queue.wait_for_capacity(POLL_INTERVAL_SECONDS):
            self._raise_if_stalled()
        self._queue.put_item((output, expiry_time), size_bytes)

    @property
    def has_failed(self) -> bool:
        return self._worker.exception is not None

    def get_stats(self) -> dict[str, Any]:
        return {"frames_dropped": self._dropped_frame_count, **self._sink.get_stats()}

    def end_input(self) -> None:
        """Let the sink write the queued outputs and close, without waiting for it."""
        self._queue.close()

    def close(self) -> None:
        """Write the queued outputs, close the sink, and re-raise any exception from it."""
        self.end_input()
        while self._worker.is_alive():
            self._raise_if_stalled()
            self._worker.join(POLL_INTERVAL_SECONDS)
        self._worker.raise_if_failed()

    def _raise_if_stalled(self) -> None:
        if self._is_stop_requested() and time.monotonic() > self._last_progress_time + _STALL_TIMEOUT_SECONDS:
            raise StreamerError(
                f"the output has been blocked for {_STALL_TIMEOUT_SECONDS:g} s, so the remaining frames are not written"
            )

    def _drain_queue(self) -> None:
        with closing(self._sink), closing(self._queue):
            for batch in self._queue.iter_batches(has_deadlines=self._sink_type != "file"):
                self._last_progress_time = time.monotonic()
                for output, _ in map(_discard_if_expired, batch):
                    self._write_output(output)
                    self._last_progress_time = time.monotonic()
                self._sink.flush()

    def _write_output(self, output: Block | SessionEnd | int) -> None:
        if isinstance(output, SessionEnd):
            if output is not SessionEnd.STOPPED:
                self._sink.end_session(is_closed=output is SessionEnd.CLOSED)
            if output is SessionEnd.INTERRUPTED:
                self._sink.mark_outage()
        elif isinstance(output, int):
            self._dropped_frame_count += output
            self._sink.skip_frames(output)
        else:
            self._sink.write(output)

    def _compute_expiry_time(self, block: Block, release_time: float) -> float:
        if block.deadline is not None and self._sink_type in LIVE_SINK_TYPES:
            return block.deadline + _MAX_LATENESS_SECONDS
        return release_time + _MAX_UNCLOCKED_AGE_SECONDS if self._sink_type == "socket" else math.inf


def _discard_if_expired(item: _QueueItem) -> _QueueItem:
    output, expiry_time = item
    return (len(output), expiry_time) if isinstance(output, Block) and time.monotonic() > expiry_time else item
