"""Assigns each RTP packet to a source, whose packets share a session ID. The receiver chooses among the sessions."""

from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from streamer.errors import MalformedPacket, escape_text
from streamer.types import Message, Packet
from streamer.wire.rtp.datagram import RtpPacket, parse_rtp_packet
from streamer.wire.rtp.payloads import (
    DYNAMIC_PAYLOAD_TYPES,
    STATIC_PAYLOAD_FORMATS,
    PayloadFormat,
)
from streamer.wire.rtp.query import RtpSourceQuery
from streamer.wire.rtp.source_state import AudioPacket, SourceState
from streamer.wire.url import Query, parse_query

_COMFORT_NOISE_PAYLOAD_TYPE = 13  # RFC 3389
_MAX_SOURCES = 32


class RtpDecoder:
    """Numbers the packets, and leaves their payloads encoded. The static payload types need no query."""

    def __init__(self, url_query: Query) -> None:
        self._query = query = parse_query(RtpSourceQuery, url_query)
        self._url_format, self._formats = query.create_format(), STATIC_PAYLOAD_FORMATS.copy()
        for entry in (*query.rtpmap, query):
            if entry.payload is not None and (payload_format := entry.create_format()):
                self._formats[entry.payload] = payload_format
        self._has_filter = bool(query.sources or query.block or query.ssrc is not None)
        self._sources: list[SourceState] = []  # oldest first
        self._current_source: SourceState | None = None  # the last one that a packet continued
        self._session_count = 0

    def decode_message(self, message: Message, arrival_time: float) -> list[Packet]:
        if (rtp := parse_rtp_packet(message.payload)) is None:
            return []
        address, source = message.sender_address, self._current_source
        if self._has_filter and not self._query.is_selected(_parse_host(address), rtp.ssrc):
            raise MalformedPacket(f"the URL or the SDP excludes sender {escape_text(address)} with ssrc={rtp.ssrc}")
        if source is None or source.ssrc != rtp.ssrc:
            source = next((other for other in reversed(self._sources) if other.ssrc == rtp.ssrc), None)
        payload_format = self._formats.get(rtp.payload_type) or self._select_unlisted_format(rtp, source)
        if payload_format is None or not rtp.payload:
            if source:
                source.skip_packet(rtp)
            return []
        audio = AudioPacket(
            rtp, payload_format, payload_format.get_placeholder(len(rtp.payload)), address, arrival_time
        )
        if source is self._current_source and source and (packet := source.accept_next_packet(audio)):
            return [packet]
        return self._assign_packet(audio)

    def _select_unlisted_format(self, rtp: RtpPacket, source: SourceState | None) -> PayloadFormat | None:
        """Return the format of a payload type that has no number in the URL, or None for comfort noise and DTMF."""
        payload_type = rtp.payload_type
        if payload_type == _COMFORT_NOISE_PAYLOAD_TYPE:
            return None
        if payload_type not in DYNAMIC_PAYLOAD_TYPES:
            raise MalformedPacket(f"RTP payload type {payload_type} is not L16, L24, PCMU or PCMA")
        if source and payload_type != source.payload_type:
            return None
        if self._url_format is None:
            raise MalformedPacket(
                f"RTP payload type {payload_type} is dynamic, and its format is not specified: "
                "give an SDP file, or a URL query such as ?rate=48000&channels=2&encoding=L16"
            )
        if self._query.payload is not None:
            raise MalformedPacket(
                f"RTP payload type is {payload_type}, but the URL specifies payload={self._query.payload}"
            )
        return self._url_format

    def _assign_packet(self, audio: AudioPacket) -> list[Packet]:
        """Number `audio` in the source that it fits best, or in a new one."""
        matches = [(match, source) for source in self._sources if (match := source.match_packet(audio))]
        repeated_packets: list[AudioPacket] = []
        for match, source in sorted(matches, key=lambda entry: entry[0][:3]):
            if source.is_restart(audio, match):
                repeated_packets = repeated_packets or source.take_repeated_packets()
                continue
            if source.packet_count == 1:
                for other in self._sources:
                    other.end_before(source)
            self._current_source = source
            return [source.accept_packet(audio, match.sequence_number, match.timestamp)]
        first_packet, *later_packets = *repeated_packets, audio
        if len(self._sources) == _MAX_SOURCES:
            others = [other for other in self._sources if other is not self._current_source]
            self._sources.remove(min(others, key=lambda other: other.packet_count > 1))
        self._session_count += 1
        self._sources.append(source := SourceState(self._session_count, first_packet))
        packets = [source.accept_packet(first_packet, first_packet.rtp.sequence_number, first_packet.rtp.timestamp)]
        for later_packet in later_packets:
            if later_match := source.match_packet(later_packet):
                packets.append(source.accept_packet(later_packet, later_match.sequence_number, later_match.timestamp))
        return packets


@lru_cache(maxsize=64)
def _parse_host(address: str) -> IPv4Address | IPv6Address | None:
    """Return the IP address in HOST:PORT, or None if `address` has none."""
    try:
        host = ip_address(urlsplit(f"//{address}").hostname or "")
    except ValueError:
        return None
    return getattr(host, "ipv4_mapped", None) or host
