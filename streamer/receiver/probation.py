"""Holds the packets that the current session does not expect, until it is known what they are.

A packet that no second one confirms is an outlier (RFC 3550, appendix A.1). Confirmed packets are the end of an outage,
or a new session. A new session replaces a clocked one only when that has timed out, so its delayed packets are still
played. If it continues instead, the two senders are *concurrent*, and the second is ignored while the first is sending.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from streamer.errors import MalformedPacket
from streamer.receiver.jitter_buffer import MAX_JUMP_PACKETS, MAX_OVERLAP_SECONDS, JitterBuffer
from streamer.receiver.packet_buffer import PACKET_OVERHEAD_BYTES
from streamer.receiver.stats import StreamStats
from streamer.types import Packet

_MAX_CANDIDATES, _MAX_UNCONFIRMED_PACKETS = 16, 16


class HeldPacket(NamedTuple):
    packet: Packet
    arrival_time: float
    was_within_reorder_window: bool
    """It may be a valid packet that arrived before very many of its predecessors."""


@dataclass(slots=True, eq=False)
class Candidate:
    """The held packets of one session ID and layout, in order of arrival."""

    first_packet: Packet
    first_arrival_time: float
    last_arrival_time: float
    packets: list[HeldPacket] = field(default_factory=list)
    pair: list[HeldPacket] = field(default_factory=list)
    """Two of `packets` that confirm each other, in frame order, or none."""
    byte_count: int = 0
    earliest_start_time: float = -math.inf

    @property
    def is_concurrent(self) -> bool:
        return self.earliest_start_time > -math.inf

    def add_packet(self, held: HeldPacket) -> None:
        for other in () if self.pair else self.packets:
            pair = sorted((other, held), key=lambda member: (member.packet.frame_index, not member.packet.is_opening))
            if _is_consistent_pair(pair[0].packet, pair[1].packet):
                self.pair = pair
                break
        self.packets.append(held)
        self.byte_count += held.packet.block.samples.nbytes + PACKET_OVERHEAD_BYTES

    def replace_packets(self, packets: list[HeldPacket]) -> None:
        self.packets, self.pair, self.byte_count = [], [], 0
        for held in packets:
            self.add_packet(held)


class Probation:
    """A packet that is discarded counts as malformed. `report_malformed` counts and logs a concurrent sender's."""

    def __init__(self, stats: StreamStats, report_malformed: Callable[[Exception, int], None]) -> None:
        self.candidates: list[Candidate] = []
        self.successor: Candidate | None = None
        """The confirmed candidate that will be the next session. One that is not concurrent takes precedence."""
        self._stats, self._report_malformed = stats, report_malformed

    def find_candidate(self, packet: Packet) -> Candidate | None:
        for candidate in self.candidates:
            other = candidate.first_packet
            if other.session_id == packet.session_id and other.block.layout.is_compatible(packet.block.layout):
                return candidate
        return None

    def submit_packet(self, packet: Packet, arrival_time: float, session: JitterBuffer | None) -> Candidate:
        """Hold `packet`, which the current `session` does not expect, and return its candidate."""
        if (candidate := self.find_candidate(packet)) is None:
            if len(self.candidates) == _MAX_CANDIDATES:
                evicted = min(self.candidates, key=lambda other: (bool(other.pair), other.last_arrival_time))
                self._stats.packets_malformed += len(evicted.packets)
                self.candidates.remove(evicted)
            self.candidates.append(candidate := Candidate(packet, arrival_time, arrival_time))
        candidate.last_arrival_time = arrival_time
        is_within_window = session is not None and session.is_within_reorder_window(packet, arrival_time)
        candidate.add_packet(HeldPacket(packet, arrival_time, is_within_window))
        if not candidate.pair and len(candidate.packets) > _MAX_UNCONFIRMED_PACKETS:
            self._stats.packets_malformed += 1
            candidate.replace_packets(candidate.packets[1:])
        self._select_successor()
        return candidate

    def take_pair(self, candidate: Candidate) -> list[HeldPacket]:
        """Remove and return `candidate.pair`. Call `recheck_packets` once the session has accepted it."""
        first, second = candidate.pair
        candidate.replace_packets([held for held in candidate.packets if held is not first and held is not second])
        return [first, second]

    def remove_candidate(self, candidate: Candidate) -> None:
        self.candidates.remove(candidate)
        self._select_successor()

    def recheck_packets(self, session: JitterBuffer, now: float) -> None:
        """Insert the packets that `session` now expects, and discard those that it has contradicted.

        Call it whenever `session` has accepted a packet.
        """
        for candidate in self.candidates.copy():
            if session.is_same_session(candidate.first_packet):
                self._recheck_own_packets(candidate, session, now)
            else:
                self._discard_overlapping_packets(candidate, session)
            is_sending = candidate.is_concurrent and now < candidate.last_arrival_time + MAX_OVERLAP_SECONDS
            if not candidate.packets and not is_sending:
                self.candidates.remove(candidate)
        self._select_successor()

    def discard_packets(self) -> None:
        self._stats.packets_malformed += sum(len(candidate.packets) for candidate in self.candidates)
        self.candidates, self.successor = [], None

    def _recheck_own_packets(self, candidate: Candidate, session: JitterBuffer, now: float) -> None:
        remaining_packets = []
        for held in candidate.packets:
            if held.was_within_reorder_window and session.is_expected(held.packet, held.arrival_time):
                session.insert_packet(held.packet, now)
            elif (
                session.is_within_reorder_window(held.packet, now)
                and now <= held.arrival_time + session.reorder_timeout_seconds
            ):
                remaining_packets.append(held)
            else:
                self._stats.packets_malformed += 1
        candidate.replace_packets(remaining_packets)

    def _discard_overlapping_packets(self, candidate: Candidate, session: JitterBuffer) -> None:
        """Discard what arrived before the newest packet of `session`, unless reordering can explain the overlap."""
        advance_time = session.last_advance_time
        max_overlap = min(session.reorder_timeout_seconds, MAX_OVERLAP_SECONDS) if session.is_clocked else 0.0
        if advance_time < candidate.first_arrival_time + max_overlap:
            return
        later_packets = [held for held in candidate.packets if held.arrival_time > advance_time]
        discarded_count = len(candidate.packets) - len(later_packets)
        if session.is_clocked and (candidate.pair or candidate.is_concurrent):
            overlap_seconds = min(advance_time - candidate.first_arrival_time, MAX_OVERLAP_SECONDS)
            candidate.earliest_start_time = advance_time + overlap_seconds
            self._report_malformed(MalformedPacket("its sender is not the one that is being received"), discarded_count)
        else:
            self._stats.packets_malformed += discarded_count
        if discarded_count:
            candidate.replace_packets(later_packets)

    def _select_successor(self) -> None:
        confirmed_candidates = (candidate for candidate in self.candidates if candidate.pair)
        self.successor = min(confirmed_candidates, key=lambda candidate: candidate.earliest_start_time, default=None)


def _is_consistent_pair(first_packet: Packet, second_packet: Packet) -> bool:
    """Return whether `second_packet` could follow `first_packet`, after at most `MAX_JUMP_PACKETS` lost packets."""
    if first_packet.is_timestamped:
        return first_packet.sequence_number != second_packet.sequence_number
    sequence_offset = (
        second_packet.sequence_number - first_packet.sequence_number - bool(len(first_packet.block))
    ) % 2**32
    frame_offset = second_packet.frame_index - first_packet.frame_index - len(first_packet.block)
    return (
        sequence_offset <= frame_offset <= MAX_JUMP_PACKETS * max(len(first_packet.block), len(second_packet.block), 1)
    )
