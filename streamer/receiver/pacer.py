"""Times the output of a clocked stream to a pipe, a socket or an audio device.

The last two are *live*: they need a frame for every instant. They get concealment when packets stop, and until playout
resumes after a restart of the clock. If the packets were only delayed, that concealment has taken their time, and they
are dropped as a backlog.
"""

import math

from streamer.receiver.frame_queue import FrameQueue, PlayoutStep
from streamer.receiver.playout_clock import TRANSIT_WINDOW_SECONDS, PlayoutClock
from streamer.receiver.stats import StreamStats

_MAX_STEPS_PER_GAP = 4096  # however small the packets are
_MIN_STALL_PACKETS, _MAX_STALL_STEPS = 4, 32  # bounds on the concealment that a live sink gets when packets stop


class Pacer:
    """Times the frames of one session's `queue` by its `clock`. Each `now` is the latest arrival time."""

    def __init__(self, clock: PlayoutClock, queue: FrameQueue, is_live: bool, stats: StreamStats) -> None:
        self.packet_frames = 1
        """The length of the latest packet, which is also that of a step of concealment."""
        self._clock, self._queue, self._is_live, self._stats = clock, queue, is_live, stats
        self._output_time = -math.inf  # when the frames that a live sink has received will have been played
        self._is_rebuffering = False

    def get_deadline(self) -> float:
        """Return when the next step is due, or infinity if the clock has not started."""
        deadline = self._clock.get_deadline(self._queue.playout_index)
        return min(deadline, self._output_time) if self._is_rebuffering else deadline

    def get_stall_deadline(self, end_index: int) -> float:
        """Return the next deadline beyond `end_index`. Only a live sink has one, for a bounded number of frames."""
        push_index = self._queue.push_index
        if not self._is_live or (push_index > end_index and push_index - end_index >= self._get_max_stall_frames()):
            return math.inf
        return self._clock.get_deadline(push_index)

    def restart_playout(self, start_index: int, end_index: int, now: float) -> None:
        """Make the packet at `start_index` due in one latency. The packets before it ended at `end_index`."""
        latency_frames = round(self._clock.latency_seconds * self._clock.rate)
        self._clock.restart_from(start_index, now)
        if not self._queue.pushed:
            self._queue.rewind_to(max(end_index, start_index - latency_frames))
            self._is_rebuffering = self._output_time >= now and latency_frames < self._get_max_stall_frames()

    def drop_backlog(self, now: float) -> bool:
        """Drop the next packet and return True, if a delay has ended and the output has passed the packet's time."""
        clock, packets = self._clock, self._queue.buffer.packets
        if not (self._is_live and packets and clock.backlog_seconds > clock.latency_seconds):
            return False
        self._stats.latency_needed = max(self._stats.latency_needed, clock.backlog_seconds)
        if clock.get_deadline((packets[0].start_index + packets[0].end_index) // 2) >= max(self._output_time, now):
            return False
        self._queue.drop_packet()
        return True

    def insert_concealment(self, deadline: float) -> PlayoutStep | None:
        """Return concealment for the time by which a restart or a larger latency has delayed the next `deadline`."""
        if self._is_rebuffering:
            frame_count, deadline = round((deadline - self._output_time) * self._clock.rate), self._output_time
            if not 0 < frame_count <= self._get_max_stall_frames():
                self._is_rebuffering = False
                return None
            self._is_rebuffering = frame_count >= 2 * self.packet_frames
            frame_count = self.packet_frames if self._is_rebuffering else frame_count
        elif not (frame_count := self._clock.increase_latency(self.packet_frames)):
            return None
        self.record_output(frame_count, deadline)
        return self._queue.insert_frames(frame_count, not self._is_rebuffering, deadline)

    def count_overdue_frames(self, gap_frames: int, deadline: float, now: float) -> int:
        """Return how many frames of a gap to release at `deadline`. Its later packets may still meet their own."""
        elapsed_frames = int((now - deadline) * self._clock.rate)
        return min(gap_frames, max(self.packet_frames, gap_frames // _MAX_STEPS_PER_GAP, elapsed_frames))

    def record_output(self, frame_count: int, deadline: float) -> None:
        if self._is_live:
            # While the clock falls back after a restart, the frames that are released early queue up in the sink.
            start_time = max(deadline, self._output_time) if self._clock.backlog_seconds else deadline
            self._output_time = start_time + frame_count / self._clock.rate

    def _get_max_stall_frames(self) -> float:
        max_frames = min(
            TRANSIT_WINDOW_SECONDS * self._clock.rate,
            _MAX_STEPS_PER_GAP * self.packet_frames,
            _MAX_STALL_STEPS * self._queue.max_step_frames,
        )
        return max(max_frames, _MIN_STALL_PACKETS * self.packet_frames)
