"""Encodes blocks of audio as RTP packets."""

import logging
import random

from streamer.errors import InputError
from streamer.types import Block, Layout
from streamer.wire import Encoder
from streamer.wire.rtp.datagram import RtpPacket
from streamer.wire.rtp.payloads import DYNAMIC_PAYLOAD_TYPES, STATIC_PAYLOAD_FORMATS, PayloadFormat
from streamer.wire.rtp.query import RtpQuery
from streamer.wire.url import Query, parse_query

log = logging.getLogger(__name__)

_MAX_PAYLOAD_BYTES = 1400  # fits the Ethernet MTU, with IPv6 headers too


class RtpEncoder(Encoder):
    """Encodes audio in the URL's `encoding`. The default is L16 if that is lossless, and otherwise L24."""

    def __init__(self, query: Query, is_clocked: bool = True, seed: int | None = None) -> None:
        self._query = parse_query(RtpQuery, query)
        self._rng = random.Random(seed)
        self._layout: Layout | None = None
        self._payload_type = self._ssrc = self._sequence_number = self._timestamp = 0

    def encode_block(self, block: Block) -> list[bytes]:
        if block.layout != self._layout:
            self._start_source(block.layout)
        encoded_audio, frame_bytes = self._format.encode_samples(block.samples), self._format.frame_bytes
        payload_bytes = _MAX_PAYLOAD_BYTES - _MAX_PAYLOAD_BYTES % frame_bytes
        packets = []
        for start in range(0, len(encoded_audio), payload_bytes):
            payload = encoded_audio[start : start + payload_bytes]
            packets.append(
                RtpPacket(self._payload_type, self._sequence_number, self._timestamp, self._ssrc, payload).to_bytes()
            )
            self.skip_packet(len(payload) // frame_bytes)
        return packets

    def skip_packet(self, frame_count: int) -> None:
        self._sequence_number = (self._sequence_number + 1) % 2**16
        self._timestamp = (self._timestamp + frame_count) % 2**32

    def _start_source(self, layout: Layout) -> None:
        """Select the format for `layout` and draw a new SSRC, because the format of an SSRC cannot change."""
        query = self._query
        if not layout.rate or layout.rate % 1:
            raise InputError(f"RTP is for audio with an integer rate, but the rate is {layout.rate}")
        encoding = query.encoding or ("L16" if layout.dtype.itemsize <= 2 else "L24")
        payload_format = PayloadFormat(encoding, int(layout.rate), layout.channel_count)
        if query.rate not in (None, payload_format.rate) or query.channels not in (None, payload_format.channel_count):
            raise InputError(
                "the URL's query does not match the audio, "
                f"which has rate={payload_format.rate}&channels={payload_format.channel_count}"
            )
        if payload_format.frame_bytes > _MAX_PAYLOAD_BYTES:
            raise InputError(
                f"a frame of {payload_format.channel_count} channels exceeds "
                f"the RTP payload limit of {_MAX_PAYLOAD_BYTES} bytes"
            )
        default_type = next(
            (number for number, static_format in STATIC_PAYLOAD_FORMATS.items() if static_format == payload_format),
            DYNAMIC_PAYLOAD_TYPES[0],
        )
        self._layout, self._format = layout, payload_format
        self._payload_type = default_type if query.payload is None else query.payload
        self._ssrc, self._sequence_number, self._timestamp = map(self._rng.getrandbits, (32, 16, 32))
        log.info("sending RTP payload type %d: %s", self._payload_type, payload_format)
