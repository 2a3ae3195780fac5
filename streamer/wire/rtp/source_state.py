"""The state of one RTP *source*: the packets of one SSRC and layout whose sequence numbers and timestamps agree.

A packet is compared with the source's last few. Their timestamps must differ by the frames that the packets between
them can hold. A larger difference is silence, if the arrival times show it too. Anything else is another source: the
sender has restarted, or its clock has jumped. The address is not part of a source, because a NAT or a route may change it.
"""

import math
import zlib
from bisect import bisect
from collections import deque
from typing import NamedTuple

from streamer import limits
from streamer.types import TIMESTAMP_TOLERANCE_SECONDS, Block, Packet
from streamer.wire.rtp.datagram import RtpPacket
from streamer.wire.rtp.payloads import PayloadFormat

_MAX_DROPOUT, _MAX_MISORDER = 3000, 100  # packets: RFC 3550, appendix A.1
_MAX_PAYLOAD_BYTES = 1460  # Ethernet's. A lost packet is taken to be at most twice this, or twice any received one
_REFERENCE_COUNT = 3  # more than one, so that an outlier does not affect the packets after it
_MAX_SKIPPED_NUMBERS, _CHECKSUM_COUNT = 1024, 64
_MAX_EARLY_SECONDS = 1.0  # how far a real-time sender's packet may precede the minimum transit time
_TRANSIT_RISE_SECONDS = 0.2  # the time constant with which the minimum transit time follows a larger one
_MIN_REPEAT_DELAY_SECONDS = 0.25  # an old sequence number with less delay is ordinary reordering or duplication
# Old numbers and no new ones for this long are a restart. The second applies if both have been arriving.
_MAX_REPEAT_SECONDS, _MAX_OVERLAPPING_REPEAT_SECONDS = 0.5, 4.0


class AudioPacket(NamedTuple):
    """A received packet whose format is known. `block` holds zeros that give only its layout and frame count."""

    rtp: RtpPacket
    payload_format: PayloadFormat
    block: Block
    address: str
    arrival_time: float


class Match(NamedTuple):
    """How a packet fits a source. The first three fields rank the sources that it fits, with the best lowest."""

    timestamp_error: int
    has_other_address: bool
    sequence_distance: int
    sequence_number: int
    timestamp: int
    """These two are unwrapped."""


def _compute_difference(value: int, reference: int, bit_count: int) -> int:
    """Return `value` minus `reference`, as a signed integer of `bit_count` bits."""
    half_range = 1 << (bit_count - 1)
    return (value - reference + half_range) % (2 * half_range) - half_range


class SourceState:
    """Unwraps and checks one source's numbering. `first_packet` defines the source, and is not itself accepted."""

    def __init__(self, session_id: int, first_packet: AudioPacket) -> None:
        rtp, payload_format = first_packet.rtp, first_packet.payload_format
        self.ssrc, self.payload_type, self.packet_count = rtp.ssrc, rtp.payload_type, 0
        self._session_id, self._address = session_id, first_packet.address
        self._layout, self._rate = payload_format.layout, payload_format.rate
        self._tolerance = round(TIMESTAMP_TOLERANCE_SECONDS * self._rate)
        self._max_packet_frames = _MAX_PAYLOAD_BYTES // payload_format.frame_bytes
        self._references = deque[tuple[int, int, int]](maxlen=_REFERENCE_COUNT)  # number, timestamp and frame count
        self._first_number = rtp.sequence_number
        self._highest_number, self._stop_number = rtp.sequence_number - 1, math.inf
        self._first_transit = self._min_transit = first_packet.arrival_time - rtp.timestamp / self._rate
        self._checksums: dict[int, int] = {}  # of the first packets, whose numbers a restarted sender may reuse
        self._repeated_packets: list[AudioPacket] = []  # those with old numbers, since the newest packet
        self._repeated_frames = 0
        self._advance_time = self._overlap_time = -math.inf  # of the newest packet, and of the last one after old ones
        self._skip_count, self._skipped_numbers = 0, list[int]()

    def accept_next_packet(self, packet: AudioPacket) -> Packet | None:
        """Accept `packet` if it directly follows the newest one, as nearly all do. Otherwise return None."""
        rtp, (number, timestamp, frame_count) = packet.rtp, self._references[-1]
        number, timestamp = number + 1, timestamp + frame_count
        if (
            rtp.sequence_number == number & 0xFFFF
            and rtp.timestamp == timestamp & 0xFFFFFFFF
            and self._highest_number < number < self._stop_number
            and (rtp.ssrc, packet.address, packet.block.layout) == (self.ssrc, self._address, self._layout)
        ):
            return self.accept_packet(packet, number, timestamp)
        return None

    def match_packet(self, packet: AudioPacket) -> Match | None:
        """Return the best fit of `packet` to the recent packets, or None if its numbering is not this source's."""
        if packet.rtp.ssrc != self.ssrc or packet.block.layout != self._layout:
            return None
        return min(
            filter(None, (self._match_reference(packet, *reference) for reference in self._references)), default=None
        )

    def is_restart(self, packet: AudioPacket, match: Match) -> bool:
        """Return whether `packet` reuses an old sequence number, and is neither a duplicate nor a delayed packet."""
        if match.sequence_number > self._highest_number:
            return False
        if self._checksums.get(match.sequence_number) not in (None, zlib.crc32(packet.rtp.payload)):
            return True
        is_overlapping = packet.arrival_time < self._overlap_time + _MAX_OVERLAPPING_REPEAT_SECONDS
        max_seconds = _MAX_OVERLAPPING_REPEAT_SECONDS if is_overlapping else _MAX_REPEAT_SECONDS
        return min(self._repeated_frames / self._rate, packet.arrival_time - self._advance_time) > max_seconds

    def take_repeated_packets(self) -> list[AudioPacket]:
        """Remove and return the latest packets with old numbers. After a restart, they are the new source's first."""
        packets, self._repeated_packets, self._repeated_frames = self._repeated_packets, [], 0
        return packets

    def accept_packet(self, packet: AudioPacket, number: int, timestamp: int) -> Packet:
        """Record the unwrapped `number` and `timestamp`, and return a packet whose numbering counts only audio."""
        rtp, payload_format, block, self._address, arrival_time = packet
        frame_count, transit = len(block.samples), arrival_time - timestamp / self._rate
        if number > self._highest_number:
            if transit > self._min_transit:  # a burst of delayed packets takes no time, so it has little effect
                seconds = min(arrival_time - self._advance_time, frame_count / self._rate)
                transit -= (transit - self._min_transit) * _TRANSIT_RISE_SECONDS / (_TRANSIT_RISE_SECONDS + seconds)
            self._highest_number, self._advance_time, self._min_transit = number, arrival_time, transit
            if self._repeated_packets:
                self.take_repeated_packets()
                self._overlap_time = arrival_time
        elif transit - self._min_transit > _MIN_REPEAT_DELAY_SECONDS:
            self._repeated_packets.append(packet)
            self._repeated_frames += frame_count
        self._references.append((number, timestamp, frame_count))
        self._max_packet_frames = max(self._max_packet_frames, frame_count)
        self.packet_count += 1
        if self.packet_count <= _CHECKSUM_COUNT:
            self._checksums[number] = zlib.crc32(rtp.payload)
        if self._skip_count:
            number -= self._count_earlier_skips(number)
        return Packet(
            self._session_id,
            number & 0xFFFFFFFF,
            timestamp,
            block,
            is_clocked=True,
            codec=payload_format,
            payload=rtp.payload,
            is_timestamped=True,
            is_marked=rtp.is_marked,
        )

    def skip_packet(self, rtp: RtpPacket) -> None:
        """Exclude `rtp`, which has no audio, from the numbering, so that it is not counted as lost."""
        last_number = max([self._highest_number, *self._skipped_numbers[-1:]])
        if rtp.sequence_number == (last_number + 1) % 2**16:
            self._skipped_numbers = [*self._skipped_numbers[-_MAX_SKIPPED_NUMBERS:], last_number + 1]
            self._skip_count += 1

    def end_before(self, successor: SourceState) -> None:
        """Accept no packet from the start of `successor` on, if that continues this source's sequence numbers."""
        offset = _compute_difference(successor._first_number, self._highest_number, 16)
        max_offset = _MAX_DROPOUT if successor._address == self._address else _MAX_MISORDER
        if successor.ssrc == self.ssrc and 0 < offset < max_offset:
            self._stop_number = min(self._stop_number, self._highest_number + offset)

    def _match_reference(self, packet: AudioPacket, number: int, timestamp: int, frame_count: int) -> Match | None:
        """Return the fit of `packet` to the earlier packet that the other arguments describe, or None."""
        frame_offset = _compute_difference(packet.rtp.timestamp, timestamp, 32)
        offset = _compute_difference(packet.rtp.sequence_number, number, 16)
        early_seconds = self._min_transit - (packet.arrival_time - (timestamp + frame_offset) / self._rate)
        if abs(offset) >= _MAX_DROPOUT or frame_offset >= _MAX_DROPOUT * frame_count:
            # RFC 3550 treats this as a restart. It is not one if the timestamp accounts for the packet count.
            estimate = frame_offset // frame_count
            wrapped_offset = estimate + _compute_difference(packet.rtp.sequence_number, number + estimate, 16)
            if estimate and 1 / 2 <= wrapped_offset / estimate <= 2 and wrapped_offset >= offset:
                offset = wrapped_offset
            elif abs(offset) >= _MAX_DROPOUT:
                return None
        if number + offset >= self._stop_number:
            return None
        # The frames between the two packets, in the order that they were sent.
        gap_frames = frame_offset - frame_count if offset > 0 else -frame_offset - len(packet.block) * bool(offset)
        lost_count = max(abs(offset) - 1, 0)
        if gap_frames + self._tolerance < lost_count or (not offset and gap_frames > self._tolerance):
            return None
        silent_frames = gap_frames - lost_count * 2 * self._max_packet_frames
        if offset > 0 and silent_frames > self._tolerance and early_seconds > silent_frames / self._rate / 2:
            return None
        if early_seconds > _MAX_EARLY_SECONDS > self._first_transit - self._min_transit:
            return None
        if offset < 0 and -early_seconds > limits.MAX_LATENCY_SECONDS:
            return None
        error = max(abs(gap_frames - lost_count * frame_count) - self._tolerance, 0)
        return Match(error, packet.address != self._address, abs(offset - 1), number + offset, timestamp + frame_offset)

    def _count_earlier_skips(self, number: int) -> int:
        position = bisect(self._skipped_numbers, number)
        if position and self._skipped_numbers[position - 1] == number:  # it was audio after all
            position, self._skip_count = position - 1, self._skip_count - 1
            del self._skipped_numbers[position]
        return self._skip_count - (len(self._skipped_numbers) - position)
