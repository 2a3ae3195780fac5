"""Joins one session's packets, in sequence order, into consecutive frames with explicit gaps. It has no clock.

Frames are first *pushed* to the reconstructor, and later *released* to the output. The two coincide, except that the
packets after a gap are pushed with it, as lookahead. A payload is decoded when it is pushed, so its codec sees the
packets and the gaps in order.

Sequence numbers determine the order, and frame indices only the length of each gap. The *push index* is the sender's
index of the next frame to push. It moves to the end of each packet that is pushed, so the rounding errors of RTP
timestamps neither accumulate nor change the output.
"""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from streamer import blocks
from streamer.receiver.packet_buffer import BufferedPacket, PacketBuffer
from streamer.receiver.pauses import PauseDetector
from streamer.receiver.stats import StreamStats
from streamer.receiver.timestamps import TimestampGapDetector
from streamer.types import TIMESTAMP_TOLERANCE_SECONDS, Block, Packet

_STEP_SAMPLES, _STEP_FRAMES = 1 << 17, 64  # the longer of these bounds one step's work, and the lookahead


class PlayoutStep(NamedTuple):
    """An instruction to push `input_blocks` to the reconstructor, then pull as many frames as `output_block` has."""

    input_blocks: list[Block]
    output_block: Block
    deadline: float | None
    was_presumed_lost: bool = False
    """The output frames arrived in time, but after they were pushed to the reconstructor as missing."""
    is_end_of_input: bool = False
    """The session has ended, and every buffered packet has been pushed."""
    excess_frames: int = 0
    """If the output was presumed lost, its length minus that of the missing frames that were pushed in its place."""


@dataclass(slots=True)
class _Gap:
    """Missing frames that have been pushed."""

    number: int
    """The sequence number of the packet after the gap."""
    block: Block
    start_index: int


class FrameQueue:
    """Starts at `first_packet`, which is not itself added. `pause_detector` lengthens the gaps at a sender's pauses."""

    def __init__(
        self, first_packet: Packet, insert_missing: bool, pause_detector: PauseDetector | None, stats: StreamStats
    ) -> None:
        self._layout = layout = first_packet.block.layout
        self.buffer = PacketBuffer(allows_overlap=first_packet.is_timestamped)
        """The packets that have not been pushed."""
        self.pushed = deque[BufferedPacket | _Gap]()
        """What has been pushed and not released."""
        self.next_number, self.push_index = 0, first_packet.frame_index
        self.released_position = 0, first_packet.frame_index
        """The sequence number and frame index that follow the last packet released."""
        self.max_step_frames = max(_STEP_SAMPLES // layout.channel_count, _STEP_FRAMES)
        self.index_tolerance = (
            round(TIMESTAMP_TOLERANCE_SECONDS * layout.rate) if layout.rate and first_packet.is_timestamped else 0
        )
        self.packet_frames = len(first_packet.block)
        """The length of every packet so far, or 0 if their lengths differ."""
        self._packet_end_index = first_packet.frame_index  # that of the last packet pushed
        self._input_blocks: list[Block] = []  # pushed since the last step
        self._codec = first_packet.codec  # that of the latest decoded packet
        self._gap_detector = TimestampGapDetector(stats, insert_missing)
        self._pause_detector, self._stats = pause_detector, stats

    @property
    def playout_index(self) -> int:
        """The sender's index of the next frame to release."""
        return self.pushed[0].start_index if self.pushed else self.push_index

    def move_to(self, number: int, frame_index: int) -> None:
        """Continue with packet `number` at `frame_index`, without pushing anything."""
        self.next_number, self.push_index, self._packet_end_index = number, frame_index, frame_index

    def rewind_to(self, frame_index: int) -> None:
        """Count the concealment that was pushed beyond `frame_index` as inserted, so that it displaces no packet."""
        if (frame_count := self.push_index - max(frame_index, self._packet_end_index)) > 0:
            self._stats.inserted_samples_for_deceleration += frame_count * self._layout.channel_count
            self.push_index -= frame_count

    def count_gap_frames(self, packet: BufferedPacket) -> int:
        """Return the frames missing before `packet`, the first in `buffer`. It is negative if too many were pushed."""
        missing_count = packet.number - self.next_number
        if self.packet_frames or not missing_count:
            expected_index = self._packet_end_index + missing_count * self.packet_frames
            if abs(packet.start_index - expected_index) <= self.index_tolerance:
                return expected_index - self.push_index
        return packet.start_index - self.push_index

    def get_next_packet(self) -> BufferedPacket | None:
        """Return the first packet in `buffer`, if it is certain to follow the pushed frames directly."""
        if not self.buffer.packets:
            return None
        packet = self.buffer.packets[0]
        if self._pause_detector and self._pause_detector.is_candidate(packet):
            return None
        if packet.number == self.next_number:
            return packet if packet.start_index == self.push_index or self.count_gap_frames(packet) <= 0 else None
        return packet if packet.start_index == self.push_index and not self.index_tolerance else None

    def is_head_complete(self) -> bool:
        """Return whether the next frames to release are a packet whose output no later arrival can change."""
        if self.pushed:
            return isinstance(head := self.pushed[0], BufferedPacket) and not head.has_missing_samples
        return (
            (packet := self.get_next_packet()) is not None
            and not packet.has_missing_samples
            and not (len(self.buffer.packets) == 1 and self._gap_detector.needs_next_frame(packet.block))
        )

    def replace_gap(self, packet: BufferedPacket) -> bool:
        """Substitute `packet` for its frames in a pushed gap. Return False if they have been released.

        If the gap's length came from rounded timestamps, the packet may replace slightly more or fewer frames.
        """
        if packet.number < self.released_position[0] or (packet.codec is not None and packet.codec.is_stateful):
            return False
        position = next((index for index, entry in enumerate(self.pushed) if entry.number > packet.number), None)
        if position is None:
            return False
        following, frame_count, tolerance = self.pushed[position], len(packet.block), self.index_tolerance
        gap = following if isinstance(following, _Gap) else _Gap(0, following.block[:0], following.start_index)
        start = packet.start_index - gap.start_index
        expected_start = len(gap.block) - (gap.number - packet.number) * frame_count
        if (self.packet_frames or gap.number == packet.number + 1) and abs(expected_start - start) <= tolerance:
            start = expected_start
        stop = start + frame_count
        if start < -tolerance or stop > len(gap.block) + tolerance:
            return False
        previous_number = self.pushed[position - 1].number if position else self.released_position[0] - 1
        if previous_number == packet.number - 1 and start <= tolerance:
            start = 0
        start, stop = (min(max(index, 0), len(gap.block)) for index in (start, stop))
        packet.was_presumed_lost, packet.excess_frames = True, frame_count - (stop - start)
        if gap is following:
            del self.pushed[position]
        for entry in (
            _Gap(gap.number, gap.block[stop:], gap.start_index + stop),
            packet,
            _Gap(packet.number, gap.block[:start], gap.start_index),
        ):
            if len(entry.block):
                self.pushed.insert(position, entry)
        return True

    def push_packet(self) -> None:
        """Push the first packet in `buffer`, whatever is missing before it."""
        packet = self.buffer.pop_packet()
        if self.push_index > self._packet_end_index:
            self.rewind_to(self.push_index + self.count_gap_frames(packet))
        self.next_number = packet.number + 1
        self.push_index = self._packet_end_index = packet.end_index
        if self._pause_detector:
            self._pause_detector.record_packet(packet)
        block = self._decode_payload(packet)
        if block.times is not None:
            successor = self.get_next_packet()
            packet.block = self._gap_detector.process_block(block, successor.block if successor else None)
            packet.has_missing_samples |= packet.block is not block  # missing frames were inserted
        self._input_blocks.append(packet.block)
        self.pushed.append(packet)

    def push_gap(self, gap_frames: int, overdue_frames: int) -> None:
        """Push a gap of `gap_frames` and the packet after it, if they fit one step. Otherwise push `overdue_frames`."""
        next_packet = self.buffer.packets[0] if self.buffer.packets else None
        is_whole = next_packet is not None and gap_frames <= self.max_step_frames
        frame_count = gap_frames if is_whole else min(overdue_frames, self.max_step_frames)
        times = self._gap_detector.interpolate_times(
            frame_count, self._layout.rate, next_packet.block if next_packet else None, gap_frames
        )
        block = blocks.make_missing_block(self._layout, frame_count, times)
        self.pushed.append(_Gap(next_packet.number if next_packet else self.next_number, block, self.push_index))
        self._input_blocks.append(block)
        self.push_index += frame_count
        if self._codec is not None:
            self._codec.skip_frames(frame_count)
        if is_whole:
            self.push_packet()

    def insert_frames(self, frame_count: int, has_lookahead: bool, deadline: float) -> PlayoutStep:
        """Return a step of `frame_count` missing frames that are additional to the sender's."""
        self._stats.inserted_samples_for_deceleration += frame_count * self._layout.channel_count
        self._input_blocks.append(block := blocks.make_missing_block(self._layout, frame_count))
        if has_lookahead:
            self._push_lookahead()
        return PlayoutStep(self._take_input_blocks(), block, deadline)

    def drop_packet(self) -> None:
        """Discard the first packet in `buffer`, and any gap before it."""
        packet = self.buffer.pop_packet()
        gap_frames = max(self.count_gap_frames(packet), 0)
        if gap_frames and self._codec is not None:
            self._codec.skip_frames(gap_frames)
        self._stats.frames_dropped += gap_frames + len(self._decode_payload(packet))
        self.move_to(packet.number + 1, packet.end_index)
        self.released_position = self.next_number, self.push_index

    def release_frames(
        self, max_gap_frames: int, joins_packets: bool, deadline: float | None, is_draining: bool
    ) -> PlayoutStep:
        """Release the first entry of `pushed`: a packet, or at most `max_gap_frames` of a gap.

        If `joins_packets`, a complete packet is released with the complete packets that follow it.
        """
        head, was_presumed_lost, excess_frames = self.pushed[0], False, 0
        if isinstance(head, _Gap):
            output_block = head.block[:max_gap_frames]
            head.block, head.start_index = head.block[max_gap_frames:], head.start_index + max_gap_frames
            if not len(head.block):
                self.pushed.popleft()
            self._push_lookahead()
        else:
            if head.has_missing_samples:
                self._push_lookahead()
            was_presumed_lost, excess_frames = head.was_presumed_lost, head.excess_frames
            output_block = self._release_packets(joins_packets and not (head.has_missing_samples or was_presumed_lost))
        is_end_of_input = is_draining and not self.buffer.packets
        return PlayoutStep(
            self._take_input_blocks(), output_block, deadline, was_presumed_lost, is_end_of_input, excess_frames
        )

    def _release_packets(self, joins_packets: bool) -> Block:
        output_blocks, pushed, stop_index = [], self.pushed, self.pushed[0].start_index + self.max_step_frames
        while True:
            packet = pushed.popleft()
            assert isinstance(packet, BufferedPacket)
            output_blocks.append(self._decode_payload(packet) if packet.codec else packet.block)
            if not joins_packets or packet.end_index >= stop_index or not self.is_head_complete():
                self.released_position = packet.number + 1, packet.end_index
                return blocks.concatenate_blocks(output_blocks)
            if not pushed:
                self.push_packet()

    def _push_lookahead(self) -> None:
        stop_index = self.playout_index + self.max_step_frames
        while self.push_index < stop_index and self.get_next_packet():
            self.push_packet()

    def _take_input_blocks(self) -> list[Block]:
        input_blocks, self._input_blocks = self._input_blocks, []
        return input_blocks

    def _decode_payload(self, packet: BufferedPacket) -> Block:
        """Return the block of `packet`, after decoding its payload if that has not been done."""
        if packet.codec is not None:
            self._codec, packet.codec = packet.codec, None
            packet.block = self._codec.decode_payload(packet.payload)
            packet.has_missing_samples = packet.block.flags is not None
        return packet.block
