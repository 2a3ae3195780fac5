"""The jitter buffer of one session: accepts packets in any order, and decides when each frame is released.

Only a packet that another has overtaken can be late. A paced sink gets each frame of a clocked stream at its deadline,
and the newest packet restarts the playout clock if it has missed its own. In every other case a complete packet is
released immediately, and a gap is released one latency after the packet that revealed it.

The *end index* is the furthest frame index that the sender is known to have reached. A packet is classified by two
offsets. Its *sequence offset* is in packets, from the next expected sequence number. Its *frame offset* is in frames,
from the end index. Both are zero for the next packet in order, and both are negative for one that has been overtaken.
"""

import math
from collections import deque
from typing import NamedTuple

from streamer import limits
from streamer.receiver.frame_queue import FrameQueue, PlayoutStep
from streamer.receiver.pacer import Pacer
from streamer.receiver.packet_buffer import BufferedPacket, make_buffered_packet
from streamer.receiver.pauses import PauseDetector
from streamer.receiver.playout_clock import PlayoutClock, PlayoutPolicy
from streamer.receiver.sequence_tracker import SequenceTracker
from streamer.receiver.stats import StreamStats
from streamer.types import Packet

MAX_JUMP_PACKETS = 64
"""A longer forward jump is accepted only when a second packet confirms it."""
MAX_OVERLAP_SECONDS = 2.0
"""However long the latency is, two sessions whose packets are interleaved for longer are from concurrent senders."""

# A packet is accepted if its transit time is below the minimum so far by at most the longer of these.
_MAX_EARLY_SECONDS, _MAX_EARLY_PACKETS = 0.1, 8
_MAX_REORDER_DEPTH = 4096  # later packets that may arrive before a packet of an unclocked stream is declared lost
_UNCLOCKED_AUTO_LATENCY_SECONDS = 0.1  # a constant, because an unclocked stream has no jitter to measure
_DEADLINE_TOLERANCE_SECONDS = 1e-9  # allows for floating-point rounding


class _HighWaterMark(NamedTuple):
    """From `arrival_time` on, the sender was known to have reached `position`: a sequence number and a frame index."""

    arrival_time: float
    position: tuple[int, int]


class JitterBuffer:
    """Buffers one session. `first_packet` identifies the session and its layout, and is not itself inserted.

    `previous` is the session that this one continues in the same output, if any. It must have finished.
    """

    def __init__(
        self, first_packet: Packet, policy: PlayoutPolicy, stats: StreamStats, previous: JitterBuffer | None = None
    ) -> None:
        self.is_closed = False
        """Whether the sender's closing packet has arrived."""
        self.reorder_timeout_seconds = stats.latency = (
            _UNCLOCKED_AUTO_LATENCY_SECONDS if policy.latency_seconds is None else policy.latency_seconds
        )
        """The current latency."""
        self.last_advance_time = -math.inf
        """The arrival time of the newest packet."""
        self._session_id, self._layout = first_packet.session_id, first_packet.block.layout
        self._stats = stats
        self._sequence_tracker = SequenceTracker(first_packet.sequence_number, stats)
        rate = self._layout.rate if first_packet.is_clocked else None
        self._clock = PlayoutClock(rate, first_packet.frame_index, policy, stats) if rate else None
        self.is_clocked = self._clock is not None
        self._pause_detector: PauseDetector | None = None
        if rate and first_packet.is_timestamped and not policy.is_paced:
            previous_detector = previous._pause_detector if previous and previous._layout == self._layout else None
            self._pause_detector = PauseDetector(rate, len(first_packet.block), previous_detector)
        self._queue = FrameQueue(first_packet, policy.insert_missing, self._pause_detector, stats)
        self._pacer = (
            Pacer(self._clock, self._queue, policy.is_live, stats) if self._clock and policy.is_paced else None
        )

        self._end_index = first_packet.frame_index
        self._max_packet_frames = max(len(first_packet.block), 1)
        self._max_outage_frames = limits.MAX_OUTAGE_SAMPLES // self._layout.channel_count
        self._max_outage_seconds = self._max_outage_frames / rate if rate and self._pause_detector else math.inf
        self._high_water_marks: deque[_HighWaterMark] = deque()  # the first is the oldest that is not yet released
        self._now = self._gap_detection_time = -math.inf
        self._is_start_known, self._has_started = first_packet.is_opening, False
        self._is_stopped = self._is_draining = False

    @property
    def is_finished(self) -> bool:
        return self._is_draining and self._is_empty()

    def is_same_session(self, packet: Packet) -> bool:
        return packet.session_id == self._session_id and self._layout.is_compatible(packet.block.layout)

    def is_expected(self, packet: Packet, arrival_time: float) -> bool:
        """Return whether the session, sequence number, frame index and arrival of `packet` fit the earlier packets."""
        if not self.is_same_session(packet):
            return False
        sequence_offset, frame_offset = self._compute_offsets(packet)
        if sequence_offset < 0:
            return packet.is_timestamped or (
                frame_offset <= sequence_offset
                and -frame_offset <= (MAX_JUMP_PACKETS - sequence_offset) * self._max_packet_frames
            )
        if self._is_draining:
            return packet.is_closing
        if frame_offset == sequence_offset == 0:
            return not self._is_pause_too_long(arrival_time)
        if not self.is_within_outage_limit(packet, arrival_time):
            return False
        delay = self._clock.compute_delay(packet.frame_index, arrival_time) if self._clock else math.nan
        if packet.is_timestamped and (sequence_offset <= MAX_JUMP_PACKETS or math.isnan(delay)):
            return True
        if self._clock is None or math.isnan(delay):
            return sequence_offset > 0 and frame_offset <= MAX_JUMP_PACKETS * max(
                self._max_packet_frames, len(packet.block)
            )
        packet_seconds = self._max_packet_frames / self._clock.rate
        # If no packet is missing, the skipped frames must be suppressed silence, whose duration must have elapsed.
        return -delay <= (
            max(_MAX_EARLY_SECONDS, _MAX_EARLY_PACKETS * packet_seconds) if sequence_offset else packet_seconds / 2
        )

    def is_within_outage_limit(self, packet: Packet, arrival_time: float) -> bool:
        """Return whether the frames from the end index to `packet` could be an outage that is short enough to write."""
        return (
            self._is_ahead(packet)
            and packet.frame_index - self._end_index <= self._max_outage_frames
            and not self._is_pause_too_long(arrival_time)
        )

    def is_within_reorder_window(self, packet: Packet, arrival_time: float) -> bool:
        """Return whether `packet` could be accepted once the packets with lower sequence numbers have arrived."""
        return (
            self.is_within_outage_limit(packet, arrival_time)
            and 0 < self._sequence_tracker.compute_offset(packet.sequence_number) <= _MAX_REORDER_DEPTH
        )

    def count_long_outage(self, packet: Packet, arrival_time: float) -> bool:
        """Return whether `packet`, which starts the next session, ends an outage that is too long to write.

        If so, count the outage and the packets that it lost.
        """
        if is_ahead := self._is_ahead(packet):
            self._stats.packets_lost += self._sequence_tracker.compute_offset(packet.sequence_number)
        is_outage = is_ahead or self._is_pause_too_long(arrival_time)
        self._stats.long_outages += is_outage
        return is_outage

    def get_timeout_time(self, successor_arrival_time: float) -> float:
        """Return when the session has timed out, if the next one's first packet arrived at `successor_arrival_time`."""
        if self._clock is None:
            return -math.inf
        next_arrival_time = self.last_advance_time + self._max_packet_frames / self._clock.rate
        if self._pacer:
            return next_arrival_time + self.reorder_timeout_seconds
        return max(next_arrival_time, successor_arrival_time) + min(self.reorder_timeout_seconds, MAX_OVERLAP_SECONDS)

    def insert_packet(self, packet: Packet, arrival_time: float) -> float:
        """Insert a packet that is expected or within the outage limit.

        Return its delay in seconds beyond the minimum transit time, or NaN if that is undefined.
        """
        self._now, tracker = arrival_time, self._sequence_tracker
        sequence_offset = tracker.compute_offset(packet.sequence_number)
        number = tracker.next_number + sequence_offset
        if not self._has_started and number < self._queue.next_number:  # the session's start moves back
            self._queue.move_to(number, packet.frame_index)
        if not len(packet.block.samples):
            self._handle_control_packet(packet, sequence_offset)
        elif tracker.record_arrival(sequence_offset):
            return self._buffer_packet(make_buffered_packet(packet, number, arrival_time), sequence_offset >= 0)
        return math.nan

    def stop_waiting(self) -> None:
        """Expect no more packets, so that every frame up to the end index is due immediately."""
        self._is_stopped = self._is_draining = True

    def get_next_deadline(self) -> float:
        """Return the time at which `release_frames` is due or the session has finished, or infinity if neither."""
        queue, packets = self._queue, self._queue.buffer.packets
        if not packets and self._is_empty():
            if self._is_draining:
                return self._now
            return self._pacer.get_stall_deadline(self._end_index) if self._pacer and self._has_started else math.inf
        if self._is_stopped or queue.buffer.byte_count > limits.MAX_QUEUE_BYTES:
            return self._now
        if self._pacer and (deadline := self._pacer.get_deadline()) < math.inf:
            return deadline
        if (self._has_started or self._is_start_known or not self._clock) and queue.is_head_complete():
            return self._now
        if not self._clock and len(packets) > _MAX_REORDER_DEPTH:
            return self._now
        deadline = self._high_water_marks[0].arrival_time + self.reorder_timeout_seconds
        if self._pause_detector and not queue.pushed and packets and self._pause_detector.is_candidate(packets[0]):
            return max(deadline, self._pause_detector.get_decision_time(packets[0]))
        return deadline

    def release_frames(self) -> PlayoutStep | None:
        """Release one packet, consecutive complete packets if the output is not paced, or part of a gap.

        Return None if a backlog was dropped or a pause was measured instead.
        """
        queue, packets, pacer = self._queue, self._queue.buffer.packets, self._pacer
        deadline = self._clock.get_deadline(queue.playout_index) if self._clock else None
        if not queue.pushed:
            if pacer and deadline is not None and self._has_started and not self._is_stopped:
                if pacer.drop_backlog(self._now):
                    return None
                if step := pacer.insert_concealment(deadline):
                    return step
            elif self._pause_detector and packets and self._pause_detector.is_candidate(packets[0]):
                self._has_started = True
                queue.push_index -= self._pause_detector.measure_pause(packets, queue.push_index)
                return None
            self._push_frames(deadline)
        self._has_started, marks, gap_frames = True, self._high_water_marks, 0
        if not isinstance(head := queue.pushed[0], BufferedPacket):
            gap_frames, self._gap_detection_time = (
                self._count_due_frames(len(head.block), deadline),
                marks[0].arrival_time,
            )
        step = queue.release_frames(gap_frames, pacer is None, deadline, self._is_draining)
        while len(marks) > 1 and marks[0].position <= queue.released_position:
            marks.popleft()
        if pacer and deadline is not None:
            pacer.record_output(len(step.output_block.samples), deadline)
        return step

    def _is_empty(self) -> bool:
        queue = self._queue
        return not queue.buffer.packets and not queue.pushed and queue.push_index >= self._end_index

    def _compute_offsets(self, packet: Packet) -> tuple[int, int]:
        """Return the sequence offset and the frame offset of `packet`."""
        return self._sequence_tracker.compute_offset(packet.sequence_number), packet.frame_index - self._end_index

    def _is_ahead(self, packet: Packet) -> bool:
        """Return whether `packet` could continue this session after an outage of any length."""
        sequence_offset, frame_offset = self._compute_offsets(packet)
        is_consistent = sequence_offset >= 0 and (packet.is_timestamped or sequence_offset <= frame_offset)
        return is_consistent and self.is_same_session(packet) and not self.is_closed

    def _is_pause_too_long(self, arrival_time: float) -> bool:
        return self._max_outage_seconds < arrival_time - self.last_advance_time < math.inf

    def _handle_control_packet(self, packet: Packet, sequence_offset: int) -> None:
        """Record the sender's position from an opening or closing packet, which has no frames."""
        self._is_start_known |= packet.is_opening
        if not self._is_draining:
            self._sequence_tracker.extend_range(sequence_offset)
            if sequence_offset >= 0:
                self._advance_end_index(packet.frame_index)
                self.is_closed = self._is_draining = packet.is_closing

    def _buffer_packet(self, packet: BufferedPacket, is_newest: bool) -> float:
        """Buffer `packet` unless it is late or overlaps another, and return its delay as `insert_packet` does."""
        queue, clock, stats, now = self._queue, self._clock, self._stats, self._now
        start_index, frame_count = packet.start_index, packet.end_index - packet.start_index
        if frame_count != queue.packet_frames:
            queue.packet_frames, self._max_packet_frames = 0, max(self._max_packet_frames, frame_count)
        delay, is_overdue = math.nan, False
        if clock:
            if pacer := self._pacer:
                pacer.packet_frames = frame_count
                is_overdue = now > clock.get_deadline(start_index) + _DEADLINE_TOLERANCE_SECONDS
                if is_overdue and is_newest:
                    pacer.restart_playout(start_index, self._end_index, now)
            is_contiguous = abs(start_index - self._end_index) <= queue.index_tolerance
            delay = clock.record_arrival(start_index, frame_count, now, is_contiguous)
            self.reorder_timeout_seconds = clock.latency_seconds
        if is_newest:
            self._advance_end_index(packet.end_index)
        if self._has_started and not is_newest and self._is_late(packet, is_overdue):
            stats.packets_late += 1
            required_latency = delay if self._pacer else now - self._gap_detection_time
            stats.latency_needed = max(stats.latency_needed, required_latency if required_latency < math.inf else 0.0)
        elif not packet.was_presumed_lost and not queue.buffer.add_packet(packet):
            stats.packets_malformed += 1
        return delay

    def _is_late(self, packet: BufferedPacket, is_overdue: bool) -> bool:
        """Return whether the overtaken `packet` is late. If it is in time for a pushed gap, put it there."""
        queue = self._queue
        if is_overdue or self.is_finished:
            return True
        if packet.number < queue.next_number:
            return not queue.replace_gap(packet)
        return packet.start_index < queue.push_index and not (self._pacer or queue.index_tolerance)

    def _advance_end_index(self, end_index: int) -> None:
        marks, position = self._high_water_marks, (self._sequence_tracker.next_number, end_index)
        self._end_index, self.last_advance_time = end_index, self._now
        if self._has_started and marks[0].position <= self._queue.released_position:
            marks.popleft()
        marks.append(_HighWaterMark(self._now, position))

    def _push_frames(self, deadline: float | None) -> None:
        """Push the next packet or gap. Beyond the end index, a live sink gets concealment one packet at a time."""
        queue = self._queue
        if queue.buffer.packets:
            gap_frames = queue.count_gap_frames(queue.buffer.packets[0])
        elif (gap_frames := self._end_index - queue.push_index) <= 0 and self._pacer:
            gap_frames = self._pacer.packet_frames
        if gap_frames > 0:
            queue.push_gap(gap_frames, self._count_due_frames(gap_frames, deadline))
        else:
            queue.push_packet()

    def _count_due_frames(self, gap_frames: int, deadline: float | None) -> int:
        """Return how many of a gap's `gap_frames` to release now."""
        if self._pacer and deadline is not None and deadline < math.inf and not self._is_stopped:
            return self._pacer.count_overdue_frames(gap_frames, deadline, self._now)
        return gap_frames
