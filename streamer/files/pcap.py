"""Reads the UDP datagrams in a pcap or pcapng file, as written by tcpdump and Wireshark."""

import logging
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import dpkt
from dpkt import pcapng

from streamer.errors import InputError
from streamer.files.bounded_file import BoundedFile

log = logging.getLogger(__name__)

# dpkt does not wrap the exceptions that corrupt input causes in its parsers.
_PARSE_ERRORS = (dpkt.Error, struct.error, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError)
_SECTION_HEADER_TYPE = b"\n\r\r\n"
_UDP_HEADER_BYTES = 8
_MAX_PARTIAL_DATAGRAMS = 256

type SocketAddress = tuple[bytes, int]
"""A packed IP address and a port."""
type _Frame = tuple[float, int, bytes]
"""A link-layer frame's capture time, link type and bytes."""


class CapturedDatagram(NamedTuple):
    arrival_time: float
    sender: SocketAddress
    destination: SocketAddress
    payload: bytes
    is_complete: bool
    """False if the capture's snap length truncated `payload`."""


def _parse_raw_ip(frame: bytes) -> Any:
    return dpkt.ip6.IP6(frame) if frame[0] >> 4 == 6 else dpkt.ip.IP(frame)


_IP_PARSERS: dict[int, Callable[[bytes], Any]] = {
    1: lambda frame: dpkt.ethernet.Ethernet(frame).data,
    113: lambda frame: dpkt.sll.SLL(frame).data,  # Linux's "any" interface
    276: lambda frame: dpkt.sll2.SLL2(frame).data,
    **dict.fromkeys((0, 108), lambda frame: _parse_raw_ip(frame[4:])),  # loopback on BSD, macOS and Windows
    **dict.fromkeys((12, 14, 101, 228, 229), _parse_raw_ip),
}
"""For each pcap link type, the function that returns the IP packet in a link-layer frame."""


def read_datagrams(path: Path) -> Iterator[CapturedDatagram]:
    """Yield the UDP datagrams of every interface in `path`. A fragmented one has the time of its last fragment."""
    link_types, reassembler = set[int](), _Reassembler()
    for arrival_time, link_type, frame in _read_frames(path):
        link_types.add(link_type)
        with suppress(*_PARSE_ERRORS):
            ip = _IP_PARSERS[link_type](frame)
            if ip.p == dpkt.ip.IP_PROTO_UDP and (udp := reassembler.add_packet(ip)) is not None:
                sender, destination, length = (ip.src, udp.sport), (ip.dst, udp.dport), udp.ulen - _UDP_HEADER_BYTES
                yield CapturedDatagram(arrival_time, sender, destination, udp.data[:length], len(udp.data) >= length)
    if link_types and link_types.isdisjoint(_IP_PARSERS):
        raise InputError(f"{path}: link type {min(link_types)} is not Ethernet, loopback, Linux cooked or raw IP")


class _Reassembler:
    """Joins IP fragments (RFC 791, section 3.2, and RFC 8200, section 4.5)."""

    def __init__(self) -> None:
        self._fragments: dict[tuple[bytes, bytes, int], dict[int, tuple[bytes, bool]]] = {}  # by datagram and offset

    def add_packet(self, ip: Any) -> Any:
        """Return the UDP datagram that the packet `ip` completes, or None."""
        if isinstance(ip, dpkt.ip.IP):
            identifier, offset, has_more = ip.id, 8 * ip.offset, ip.mf
        elif header := ip.extension_hdrs.get(dpkt.ip.IP_PROTO_FRAGMENT):
            identifier, offset, has_more = header.id, 8 * header.frag_off, header.m_flag
        else:
            identifier = offset = has_more = 0
        if not offset and not has_more:
            return ip.data
        fragments = self._fragments.setdefault(key := (ip.src, ip.dst, identifier), {})
        fragments[offset] = bytes(ip.data), has_more
        if len(self._fragments) > _MAX_PARTIAL_DATAGRAMS:
            del self._fragments[next(iter(self._fragments))]
        payload = b""
        while (fragment := fragments.get(len(payload))) and fragment[0]:
            payload += fragment[0]
            if not fragment[1]:
                del self._fragments[key]
                return dpkt.udp.UDP(payload)
        return None


def _read_frames(path: Path) -> Iterator[_Frame]:
    try:
        file = BoundedFile(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    with file:
        try:
            frames = _read_pcapng_frames(file) if file.peek().startswith(_SECTION_HEADER_TYPE) else _open_pcap(file)
        except _PARSE_ERRORS:
            raise InputError(f"{path}: not a pcap or pcapng capture") from None
        try:
            yield from frames
        except _PARSE_ERRORS:
            log.warning("%s: truncated or corrupt at byte %d; the rest is ignored", path, file.tell())


def _open_pcap(file: BoundedFile) -> Iterator[_Frame]:
    reader = dpkt.pcap.Reader(file)
    return ((float(arrival_time), reader.datalink(), frame) for arrival_time, frame in reader)


def _read_pcapng_frames(file: BoundedFile) -> Iterator[_Frame]:
    """Apply each interface's own link type and time unit. dpkt's reader applies the first interface's to every frame."""
    byte_order, interfaces, arrival_time = "<", list[tuple[int, int, int]](), 0.0
    while header := file.read(12):
        if header.startswith(_SECTION_HEADER_TYPE):
            byte_order, interfaces = "<" if header[8:] == b"\x4d\x3c\x2b\x1a" else ">", []
        block_type, length = struct.unpack_from(f"{byte_order}II", header)
        if len(block := header + file.read(length - len(header))) < length:
            raise ValueError(f"the block has {len(block)} of {length} bytes")
        if block_type == pcapng.PCAPNG_BT_IDB:
            interfaces.append(_parse_interface(block, byte_order))
        elif block_type in (pcapng.PCAPNG_BT_EPB, pcapng.PCAPNG_BT_PB):
            index_format = "I" if block_type == pcapng.PCAPNG_BT_EPB else "H2x"
            index, high_ticks, low_ticks, frame_length = struct.unpack_from(f"{byte_order}{index_format}III", block, 8)
            link_type, ticks_per_second, offset_seconds = interfaces[index]
            arrival_time = offset_seconds + (high_ticks << 32 | low_ticks) / ticks_per_second
            yield arrival_time, link_type, block[28 : 28 + frame_length]
        elif block_type == pcapng.PCAPNG_BT_SPB:  # it has no time
            yield arrival_time, interfaces[0][0], block[12:-4]


def _parse_interface(block: bytes, byte_order: str) -> tuple[int, int, int]:
    """Return the link type, the ticks per second and the time offset in seconds of an interface description block."""
    interface = (pcapng.InterfaceDescriptionBlockLE if byte_order == "<" else pcapng.InterfaceDescriptionBlock)(block)
    options = {option.code: option.data for option in interface.opts}
    is_binary, exponent = divmod(options.get(pcapng.PCAPNG_OPT_IF_TSRESOL, b"\6")[0], 128)
    [offset_seconds] = struct.unpack(f"{byte_order}q", options.get(pcapng.PCAPNG_OPT_IF_TSOFFSET, bytes(8)))
    return interface.linktype, (2 if is_binary else 10) ** exponent, offset_seconds
