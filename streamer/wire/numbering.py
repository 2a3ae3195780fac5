"""Derives session IDs and sequence numbers for protocols that give at most the index of a message's first frame.

A forward jump in the index counts as the number of lost messages needed to cover it. `PacketNumberer` takes every
backward jump for a restart. `IndexTracker` is for an index that may be reordered, duplicated or simply wrong.
"""

import copy
import math
from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import NamedTuple

from streamer.blocks import extend_block
from streamer.types import Block, Layout, Packet

_MAX_JUMP_MESSAGES = 64  # a longer jump needs confirmation, as in the jitter buffer
_MAX_DUPLICATE_LAG = 16  # messages
_MAX_INITIAL_MISORDER = 3  # the messages that may overtake the first one of a session
_HISTORY_LENGTH = 1024  # messages


class _MessageEnd(NamedTuple):
    """The numbering of the message that would directly follow a received one."""

    frame_index: int
    sequence_number: int
    session_id: int


class PacketNumberer:
    """Turns blocks into numbered packets.

    Each is numbered relative to the nearest of the last few, so one outlier index does not affect the others.
    """

    def __init__(self, is_clocked: bool = False) -> None:
        self._is_clocked, self._session_count = is_clocked, 0
        self._recent_ends = deque[_MessageEnd](maxlen=3)  # newest first

    def make_packet(self, block: Block, frame_index: int | None, is_reordered: bool = False) -> Packet:
        """Return `block` as a numbered packet. If `frame_index` is None, it directly follows the last message."""
        if frame_index is None:
            frame_index = self._recent_ends[0].frame_index if self._recent_ends else 0
        frame_count = len(block)
        if is_reordered:
            end = max(self._recent_ends)
            sequence = end.sequence_number + (frame_index - end.frame_index) // frame_count
            return Packet(end.session_id, sequence % 2**32, frame_index, block, self._is_clocked)
        if earlier_ends := [end for end in self._recent_ends if end.frame_index <= frame_index]:
            end = max(earlier_ends, key=lambda end: end.frame_index)
            session_id, sequence = end.session_id, end.sequence_number - (end.frame_index - frame_index) // frame_count
        else:
            self._session_count += 1
            session_id, sequence = self._session_count, 0
        self._recent_ends.appendleft(_MessageEnd(frame_index + frame_count, sequence + 1, session_id))
        return Packet(session_id, sequence % 2**32, frame_index, block, self._is_clocked)

    def end_session(self) -> None:
        """Make the next packet start a new session."""
        self._recent_ends.clear()


class _IndexedBlock(NamedTuple):
    block: Block
    frame_index: int
    digest: int


class _ReceivedMessage(NamedTuple):
    digest: int
    numbering: tuple[int, int, int]
    """The session ID, sequence number and frame index of its packet."""


class IndexTracker:
    """Numbers the messages of the stream `stream_name`, so that only a duplicate is ever discarded for its index.

    A message whose index does not fit is held until the next one. If that follows it, the sender has restarted or had
    an outage. If not, the index was wrong, and the message is appended as if it had none.
    """

    def __init__(self, stream_name: str) -> None:
        self._stream_name, self._numberer = stream_name, PacketNumberer()
        self._layout: Layout | None = None
        self._held: _IndexedBlock | None = None
        self._received = OrderedDict[int, _ReceivedMessage]()  # by the sender's index
        self._start_index = self._end_index = 0  # the range of the session, in the sender's indices
        self._offsets = deque([(-math.inf, 0)], _HISTORY_LENGTH)  # from which index on, and how many appended frames
        self._latest_time = -math.inf

    def number_block(self, block: Block, index: int | None, digest: int) -> list[Packet]:
        """Return the packets that are ready once `block` has arrived. `digest` identifies the message's content."""
        if self._layout is None or not self._layout.is_compatible(block.layout):
            packets, is_restart, self._layout = self.flush_packets(), self._layout is not None, block.layout
            packet = self._start_session(_IndexedBlock(block, self._end_index if index is None else index, digest))
            opening = copy.replace(packet, block=block[:0], is_opening=True)  # confirms the restart at once
            return [*packets, *[opening] * is_restart, packet]
        self._layout = block.layout
        message = _IndexedBlock(block, self._end_index if index is None else index, digest)
        if (held := self._held) and index is not None and self._is_confirmation(held, message):
            held, self._held = held._replace(block=extend_block(held.block, block.layout)), None
            first_packet = (
                self._start_session(held) if held.frame_index < self._end_index else self._accept_message(held)
            )
            return [first_packet, self._accept_message(message)]
        packets = self.flush_packets()
        if self._is_expected(message):
            return [*packets, self._accept_message(message)]
        self._held = message
        return packets

    def flush_packets(self) -> list[Packet]:
        """Return the held message, which nothing has confirmed."""
        held, self._held = self._held, None
        if held is None:
            return []
        if self.is_duplicate(held.frame_index, held.digest):
            return [self._accept_message(held)]
        packet = self._make_packet(held.block, self._end_index + self._offsets[-1][1])
        self._offsets.append((self._end_index, self._offsets[-1][1] + len(held.block)))
        return [packet]

    def is_duplicate(self, index: int | None, digest: int) -> bool:
        """Return whether a message with this `index` and `digest` has been accepted in the current session."""
        return index is not None and index in self._received and self._received[index].digest == digest

    def _is_expected(self, message: _IndexedBlock) -> bool:
        lag = (self._end_index - message.frame_index) / len(message.block)  # in messages
        is_starting = len(self._received) <= _MAX_INITIAL_MISORDER
        if lag <= 0:
            return -lag <= _MAX_JUMP_MESSAGES
        if message.frame_index in self._received:  # a sender that restarts may repeat its first message
            is_first = message.frame_index == self._start_index and not is_starting
            return self.is_duplicate(message.frame_index, message.digest) and lag <= _MAX_DUPLICATE_LAG and not is_first
        if _get_time(message.block) > self._latest_time or lag > _HISTORY_LENGTH:
            return False
        return message.frame_index > self._start_index or (is_starting and lag <= _MAX_DUPLICATE_LAG)

    def _is_confirmation(self, held: _IndexedBlock, message: _IndexedBlock) -> bool:
        """Return whether `message` follows `held` more closely than it follows the session."""
        held_end = held.frame_index + len(held.block)
        is_near = 0 <= message.frame_index - held_end <= _MAX_JUMP_MESSAGES * len(message.block)
        return is_near and not held_end <= self._end_index <= message.frame_index

    def _start_session(self, message: _IndexedBlock) -> Packet:
        self._numberer.end_session()
        self._received.clear()
        self._offsets = deque([(-math.inf, 0)], _HISTORY_LENGTH)
        self._start_index = self._end_index = message.frame_index
        self._latest_time = -math.inf
        return self._accept_message(message)

    def _accept_message(self, message: _IndexedBlock) -> Packet:
        block, index, digest = message
        if received := self._received.get(index):
            return Packet(*received.numbering, block, stream=self._stream_name)
        offset = next((offset for start, offset in reversed(self._offsets) if start <= index), self._offsets[0][1])
        packet = self._make_packet(block, index + offset, is_reordered=index < self._end_index)
        self._received[index] = _ReceivedMessage(
            digest, (packet.session_id, packet.sequence_number, packet.frame_index)
        )
        if len(self._received) > _HISTORY_LENGTH:
            self._received.popitem(last=False)
        self._start_index, self._end_index = min(self._start_index, index), max(self._end_index, index + len(block))
        self._latest_time = max(self._latest_time, _get_time(block))
        return packet

    def _make_packet(self, block: Block, frame_index: int, is_reordered: bool = False) -> Packet:
        packet = self._numberer.make_packet(block, frame_index, is_reordered)
        packet.stream = self._stream_name
        return packet


def _get_time(block: Block) -> float:
    return math.nan if block.times is None else float(block.times[0])


class SharedIndexDetector:
    """Detects one index that counts the messages of several streams, and so cannot show which stream lost one."""

    def __init__(self) -> None:
        self._sources: set[Hashable] = set()
        self._last_source: Hashable = None
        self._last_index = self._next_index = 0
        self._is_shared: bool | None = None

    def is_shared(self, source: Hashable, index: int, frame_count: int) -> bool:
        """Record a message from `source`, and return whether its `index` is to be ignored."""
        is_switch = bool(self._sources) and source != self._last_source
        if is_switch and (self._is_shared is None or index == self._last_index):
            self._is_shared = 0 <= index - self._next_index <= _MAX_INITIAL_MISORDER
        is_known, self._last_source = source in self._sources, source
        self._sources.add(source)
        self._last_index, self._next_index = index, index + frame_count
        return is_known and bool(self._is_shared)
