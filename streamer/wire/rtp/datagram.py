"""Parsing and serialisation of one RTP packet."""

import struct
from typing import NamedTuple

from streamer.errors import MalformedPacket

_HEADER = struct.Struct(">BBHII")
_VERSION_MASK, _VERSION_2, _PADDING_BIT, _EXTENSION_BIT, _CSRC_COUNT_MASK = 0xC0, 0x80, 0x20, 0x10, 0x0F
_MARKER_BIT, _PAYLOAD_TYPE_MASK = 0x80, 0x7F
_RTCP_TYPES = range(192, 224)  # RFC 5761, section 4


class RtpPacket(NamedTuple):
    payload_type: int
    sequence_number: int
    timestamp: int
    ssrc: int
    payload: bytes
    is_marked: bool = False
    """The marker bit, which audio sets on the first packet after a pause."""

    def to_bytes(self) -> bytes:
        marker_and_type = _MARKER_BIT * self.is_marked | self.payload_type
        return _HEADER.pack(_VERSION_2, marker_and_type, self.sequence_number, self.timestamp, self.ssrc) + self.payload


def parse_rtp_packet(datagram: bytes) -> RtpPacket | None:
    """Return the RTP packet in `datagram` without its CSRCs, header extension and padding, or None for RTCP."""
    if len(datagram) < 4 or datagram[0] & _VERSION_MASK != _VERSION_2:
        raise MalformedPacket("not an RTP packet: the datagram does not start with a version 2 header")
    if datagram[1] in _RTCP_TYPES:
        return None
    start = _HEADER.size + 4 * (datagram[0] & _CSRC_COUNT_MASK)
    if datagram[0] & _EXTENSION_BIT:
        start += 4 + 4 * int.from_bytes(datagram[start + 2 : start + 4])
    end = len(datagram) - (datagram[-1] if datagram[0] & _PADDING_BIT else 0)
    if start > end or (datagram[0] & _PADDING_BIT and not datagram[-1]):
        raise MalformedPacket(f"the header or padding length is invalid for an RTP packet of {len(datagram)} bytes")
    _, marker_and_type, sequence_number, timestamp, ssrc = _HEADER.unpack_from(datagram)
    payload_type, is_marked = marker_and_type & _PAYLOAD_TYPE_MASK, marker_and_type >= _MARKER_BIT
    return RtpPacket(payload_type, sequence_number, timestamp, ssrc, datagram[start:end], is_marked)
