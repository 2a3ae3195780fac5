"""Selects one RTP stream from a packet capture.

A capture also contains unrelated traffic, and RTP has no fixed port or magic number. A *flow* is therefore detected as
datagrams from one sender to one destination whose sequence numbers increase under one SSRC. The stream is the largest
flow, with the others to its destination that precede, follow or interrupt it, as after a hold or in a second call.
"""

import logging
import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

from streamer.errors import InputError, MalformedPacket, escape_text
from streamer.files.pcap import CapturedDatagram, SocketAddress, read_datagrams
from streamer.types import Message
from streamer.wire.rtp.datagram import parse_rtp_packet
from streamer.wire.rtp.payloads import STATIC_PAYLOAD_FORMATS
from streamer.wire.rtp.query import RtpSourceQuery
from streamer.wire.url import EMPTY_QUERY, Query, format_address, parse_query

log = logging.getLogger(__name__)

_MAX_SEQUENCE_STEP = 100
_MAX_UNCONFIRMED_FLOWS = 1 << 16
_MAX_LISTED_FLOWS = 8
_INTERVAL_SECONDS = 0.1  # the resolution at which the times of two flows are compared
_MIN_SHARED_INTERVALS, _MAX_SHARED_INTERVALS = 2, 10  # bounds on the overlap of flows that follow one another
_WILDCARD_HOSTS = ("127.0.0.1", "::1", "localhost", "0.0.0.0", "::")  # a receiver's own, whatever its address was
_SPOOL_MEMORY_BYTES = 16 << 20
_SPOOL_RECORD = struct.Struct("<d?B16sH16sHqH")  # time, is_complete, address length, sender, destination, SSRC, length


class _FlowKey(NamedTuple):
    sender: SocketAddress
    destination: SocketAddress
    ssrc: int

    def __str__(self) -> str:
        return f"{_format_socket_address(self.destination)} with ssrc={self.ssrc:#x}"


@dataclass(slots=True)
class _Flow:
    packet_count: int = 0
    has_static_format: bool = False
    has_complete_packet: bool = False
    intervals: set[int] = field(default_factory=set)
    """The indices of the time intervals in which it has a packet."""


def read_capture(
    path: Path, address: tuple[str, int] | None = None, url_query: Query = EMPTY_QUERY
) -> Iterator[tuple[float, Message]]:
    """Yield the arrival time and message of each datagram of one RTP stream.

    `address` is the destination's host and port, and `url_query` may select among its senders.
    """
    query, detector = parse_query(RtpSourceQuery, url_query), _FlowDetector()
    with SpooledTemporaryFile(_SPOOL_MEMORY_BYTES) as spool:  # reading this is much faster than parsing `path` again
        for datagram in read_datagrams(path):
            if address is None or datagram.destination[1] == address[1]:
                time, sender, destination, payload, is_complete = datagram
                fields = len(sender[0]), *sender, *destination, detector.add_datagram(datagram), len(payload)
                spool.write(_SPOOL_RECORD.pack(time, is_complete, *fields) + payload)
        selected_destination, excluded_keys = _select_flows(path, detector.flows, address, query)
        spool.seek(0)
        now, truncated_count = -math.inf, 0
        while record := spool.read(_SPOOL_RECORD.size):
            time, is_complete, size, sender_ip, sender_port, ip, port, ssrc, length = _SPOOL_RECORD.unpack(record)
            sender, destination, payload = (sender_ip[:size], sender_port), (ip[:size], port), spool.read(length)
            if destination == selected_destination and (sender, destination, ssrc) not in excluded_keys:
                now = max(now, time)  # a capture's clock may step back, but a receiver's is monotonic
                if is_complete:
                    yield now, Message("", payload, _format_socket_address(sender))
                truncated_count += not is_complete
    if truncated_count:
        log.warning("%s: %d packets are truncated, and count as lost", path, truncated_count)


class _FlowDetector:
    def __init__(self) -> None:
        self.flows: dict[_FlowKey, _Flow] = {}
        self._sequence_numbers: dict[_FlowKey, int] = {}  # the last one of each possible flow

    def add_datagram(self, datagram: CapturedDatagram) -> int:
        """Count `datagram` in its flow, and return its SSRC, or -1 if it is not RTP."""
        with suppress(MalformedPacket):
            if packet := parse_rtp_packet(datagram.payload):
                if len(self._sequence_numbers) > _MAX_UNCONFIRMED_FLOWS:
                    self._sequence_numbers.clear()
                key, number = _FlowKey(datagram.sender, datagram.destination, packet.ssrc), packet.sequence_number
                if 0 < (number - self._sequence_numbers.get(key, number)) % 2**16 < _MAX_SEQUENCE_STEP:
                    flow = self.flows.get(key) or self.flows.setdefault(key, _Flow())
                    flow.packet_count += 1
                    flow.has_static_format |= packet.payload_type in STATIC_PAYLOAD_FORMATS
                    flow.has_complete_packet |= datagram.is_complete
                    flow.intervals.add(int(datagram.arrival_time / _INTERVAL_SECONDS))
                self._sequence_numbers[key] = number
                return packet.ssrc
        return -1


def _select_flows(
    path: Path, flows: dict[_FlowKey, _Flow], address: tuple[str, int] | None, query: RtpSourceQuery
) -> tuple[SocketAddress, set[_FlowKey]]:
    """Return the stream's destination, and the flows that are not part of the stream."""
    has_format = query.create_format() is not None or bool(query.rtpmap)
    ranked_keys = sorted(
        flows, key=lambda key: (has_format or flows[key].has_static_format, flows[key].packet_count), reverse=True
    )
    keys = [key for key in ranked_keys if query.is_selected(ip_address(key.sender[0]), key.ssrc)]
    if address:
        keys = _filter_by_host(keys, address[0])
    if not keys:
        selection = f" to {escape_text(format_address(*address))}" if address else ""
        alternatives = f" that --from selects, but has those to {_list_flows(ranked_keys)}" if flows else ""
        raise InputError(f"{path}: contains no RTP stream{selection}{alternatives}")
    if not flows[keys[0]].has_complete_packet:
        raise InputError(f"{path}: the RTP packets are truncated; capture full packets with tcpdump -s 0")
    destination, selected_keys, ssrcs, intervals = keys[0].destination, set(), set[int](), set[int]()
    for key in keys:
        flow_intervals = flows[key].intervals
        max_shared_count = min(max(len(flow_intervals) / 2, _MIN_SHARED_INTERVALS), _MAX_SHARED_INTERVALS)
        if key.destination == destination and (
            key.ssrc in ssrcs or len(intervals & flow_intervals) <= max_shared_count
        ):
            selected_keys.add(key)
            ssrcs.add(key.ssrc)
            intervals |= flow_intervals
    if other_keys := [key for key in keys if key not in selected_keys]:
        log.info("%s: reading the RTP flow to %s, not those to %s", path, keys[0], _list_flows(other_keys))
    return destination, flows.keys() - selected_keys


def _filter_by_host(keys: list[_FlowKey], host: str) -> list[_FlowKey]:
    """Return the flows to `host`. If there are none, return all of `keys` unless that is ambiguous or wrong.

    The address that a receiver knows may differ from the captured one, as it does behind a NAT.
    """
    destinations = {ip_address(key.destination[0]) for key in keys}
    with suppress(ValueError):  # `host` may be a name
        if (ip := ip_address(host)) in destinations or ip.is_multicast:
            return [key for key in keys if key.destination[0] == ip.packed]
    return keys if host in _WILDCARD_HOSTS or len(destinations) == 1 else []


def _list_flows(keys: list[_FlowKey]) -> str:
    return ", ".join(dict.fromkeys(map(str, keys[:_MAX_LISTED_FLOWS])))


@lru_cache(maxsize=64)
def _format_socket_address(address: SocketAddress) -> str:
    return format_address(str(ip_address(address[0])), address[1])
