"""Streamer's native packet format. `docs/packets.md` specifies it byte by byte."""

import math
import secrets
import struct
import zlib
from functools import lru_cache

import numpy as np

from streamer import limits
from streamer.channels import is_validity_name
from streamer.errors import InputError, MalformedPacket
from streamer.flags import ALL_FLAGS
from streamer.types import Block, ChannelSpec, Layout, Message, Packet
from streamer.wire import Encoder
from streamer.wire.url import EMPTY_QUERY, Query, UrlQuery, parse_query

MAGIC, VERSION = b"STRM", 1

_HEADER = struct.Struct("<4sBBBBQIIqddII")
_DATA, _OPENING, _CLOSING = range(3)  # values of the field `kind`
_IS_CLOCKED, _HAS_FLAGS, _HAS_STD, _HAS_TIMES, _HAS_DATES, _HAS_ORIGINALS = (1 << bit for bit in range(6))  # `options`
_SAMPLE_FORMATS = (  # (dtype, bit_depth), indexed by format code
    *((np.dtype(name), 0) for name in ("i1", "u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8")),
    (np.dtype("<i4"), 24),
)
_FLOAT32_LIMITS = np.finfo(np.float32)
_CLOSING_PACKET_COUNT = 3  # the closing packet is repeated, in case a copy is lost
_FRAME_INDEX_LIMIT = 1 << 62  # exclusive


class PacketEncoder(Encoder):
    """Numbers and encodes one sender's blocks.

    A change of layout starts the next session with an opening packet, so that a receiver accepts it immediately.
    """

    def __init__(self, session_id: int, is_clocked: bool) -> None:
        self._session_id, self._is_clocked = session_id, is_clocked
        self._sequence_number = self._frame_index = 0
        self._layout: Layout | None = None
        self._format_code, self._encoded_names = 0, b""

    def encode_opening(self, block: Block) -> list[bytes]:
        packets = []
        if self._layout is not None:  # report the old session's totals; a closing packet would end a receiver's run
            packets.append(self._encode_control_packet(_OPENING, self._layout))
            self._session_id, self._sequence_number, self._frame_index = self._session_id + 1, 0, 0
        self._set_layout(block.layout)
        return [*packets, self._encode_control_packet(_OPENING, block.layout)]

    def encode_block(self, block: Block) -> list[bytes]:
        packets = []
        if self._layout is None:
            self._set_layout(block.layout)
        elif block.layout is not self._layout and _get_encoded_fields(block.layout) != _get_encoded_fields(
            self._layout
        ):
            packets = self.encode_opening(block)
        # A sample takes at most 21 bytes with its flag, std and original, and a frame's time takes 8.
        max_frames = (limits.MAX_MESSAGE_BYTES // 2) // (21 * block.layout.channel_count + 8)
        for start in range(0, len(block), max_frames):
            chunk = block if len(block) <= max_frames else block[start : start + max_frames]
            packets.append(self._encode_packet(_DATA, chunk))
            self.skip_packet(len(chunk))
        return packets

    def skip_packet(self, frame_count: int) -> None:
        """Advance the numbering by one packet of `frame_count` frames, which a receiver will count as lost."""
        self._sequence_number, self._frame_index = (self._sequence_number + 1) % 2**32, self._frame_index + frame_count

    def encode_closing(self) -> list[bytes]:
        return (
            []
            if self._layout is None
            else [self._encode_control_packet(_CLOSING, self._layout)] * _CLOSING_PACKET_COUNT
        )

    def _encode_control_packet(self, kind: int, layout: Layout) -> bytes:
        return self._encode_packet(kind, Block(layout, np.empty((0, layout.channel_count))))

    def _set_layout(self, layout: Layout) -> None:
        """Validate `layout`, and cache its format code and encoded names."""
        sample_format = np.dtype(layout.dtype).newbyteorder("<"), layout.bit_depth
        if sample_format not in _SAMPLE_FORMATS:
            raise InputError(f"a packet's dtype must be an integer type, float32 or float64, not {layout.dtype}")
        if not 0 < layout.channel_count <= limits.MAX_CHANNELS:
            raise InputError(f"a packet must have from 1 to {limits.MAX_CHANNELS} channels, not {layout.channel_count}")
        names = [name.replace("\0", " ").encode() for name in (layout.time_name, *layout.names)]
        if len(layout.names) not in (0, layout.channel_count) or max(map(len, names)) > limits.MAX_NAME_BYTES:
            raise InputError(
                f"names must have one entry for each of {layout.channel_count} channels, of at most "
                f"{limits.MAX_NAME_BYTES} bytes; got {len(layout.names)}, of up to {max(map(len, names))} bytes"
            )
        self._layout, self._format_code = layout, _SAMPLE_FORMATS.index(sample_format)
        self._encoded_names = b"\0".join(names)

    def _encode_packet(self, kind: int, block: Block) -> bytes:
        layout, frame_count = block.layout, len(block)
        options = _IS_CLOCKED * (self._is_clocked and layout.rate is not None) | _HAS_DATES * layout.has_dates
        sections = [block.samples.astype(_SAMPLE_FORMATS[self._format_code][0], copy=False).tobytes()]
        if block.flags is not None and np.count_nonzero(block.flags):
            options |= _HAS_FLAGS
            sections.append((block.flags & np.uint8(ALL_FLAGS)).tobytes())
            if block.std is not None:
                options |= _HAS_STD
                std = np.where(block.std == 0, 0, block.std.clip(_FLOAT32_LIMITS.tiny, _FLOAT32_LIMITS.max))
                sections.append(std.astype("<f4").tobytes())
        if block.times is not None and frame_count > 1:
            options |= _HAS_TIMES
            sections.append(block.times.astype("<f8").tobytes())
        if block.originals is not None and not np.isnan(block.originals).all():
            options |= _HAS_ORIGINALS
            sections.append(block.originals.astype("<f8").tobytes())
        timestamp = block.times[0] if block.times is not None and frame_count else math.nan
        header = _HEADER.pack(
            *(MAGIC, VERSION, kind, self._format_code, options),
            *(self._session_id % 2**64, self._sequence_number, frame_count, self._frame_index),
            *(timestamp, layout.rate or 0.0, layout.channel_count, len(self._encoded_names)),
        )
        body = b"".join((header, *sections, self._encoded_names))
        return body + zlib.crc32(body).to_bytes(4, "little")


def _get_encoded_fields(layout: Layout) -> tuple[object, ...]:
    """Return the properties of `layout` that a packet holds."""
    sample_format = layout.channel_count, layout.dtype, layout.bit_depth
    return *sample_format, layout.rate, layout.names, layout.time_name, layout.has_dates


def create_packet_encoder(query: Query, is_clocked: bool) -> PacketEncoder:
    """Return the encoder of a new session, whose ID is random."""
    parse_query(UrlQuery, query)
    return PacketEncoder(secrets.randbits(64), is_clocked)


class PacketDecoder:
    """Validates every field before using it. The returned arrays are read-only views of the message."""

    def __init__(self, query: Query = EMPTY_QUERY) -> None:
        parse_query(UrlQuery, query)

    def decode_message(self, message: Message, arrival_time: float) -> list[Packet]:
        payload = message.payload
        if not _HEADER.size + 4 <= len(payload) <= limits.MAX_MESSAGE_BYTES:
            raise MalformedPacket(
                f"packet length must be from {_HEADER.size + 4} to {limits.MAX_MESSAGE_BYTES} bytes, not {len(payload)}"
            )
        (
            magic, version, kind, format_code, options,
            session_id, sequence_number, frame_count, frame_index,
            timestamp, rate, channel_count, name_bytes,
        ) = _HEADER.unpack_from(payload)  # fmt: skip
        if magic != MAGIC or version != VERSION:
            raise MalformedPacket(f"not a streamer packet of version {VERSION}: magic={magic!r}, version={version}")
        if zlib.crc32(payload) != 0x2144DF1C:  # the CRC-32 residue of any message followed by its own CRC-32
            raise MalformedPacket("the packet's CRC-32 checksum does not match its contents")
        if (
            kind > _CLOSING
            or (kind == _DATA) != (frame_count > 0)
            or options >= 2 * _HAS_ORIGINALS
            or format_code >= len(_SAMPLE_FORMATS)
        ):
            raise MalformedPacket(
                f"invalid packet header: kind={kind}, frames={frame_count}, options={options}, format={format_code}"
            )
        if not 0 <= frame_index < _FRAME_INDEX_LIMIT or math.isinf(timestamp) or (options & _IS_CLOCKED and not rate):
            raise MalformedPacket(
                f"invalid packet header: index={frame_index}, timestamp={timestamp}, rate={rate}, "
                f"clocked={bool(options & _IS_CLOCKED)}"
            )

        shape, dtype = (frame_count, channel_count), _SAMPLE_FORMATS[format_code][0]
        flags_offset = _HEADER.size + frame_count * channel_count * dtype.itemsize
        std_offset = flags_offset + frame_count * channel_count * bool(options & _HAS_FLAGS)
        times_offset = std_offset + 4 * frame_count * channel_count * bool(options & _HAS_STD)
        originals_offset = times_offset + 8 * frame_count * bool(options & _HAS_TIMES)
        names_offset = originals_offset + 8 * frame_count * channel_count * bool(options & _HAS_ORIGINALS)
        if names_offset + name_bytes + 4 != len(payload):
            raise MalformedPacket(
                f"packet length is {len(payload)} bytes, but its header specifies {names_offset + name_bytes + 4}"
            )
        layout = _decode_layout(format_code, channel_count, rate, payload[names_offset:-4], bool(options & _HAS_DATES))

        block = Block(layout, np.ndarray(shape, dtype, payload, _HEADER.size))
        if options & _HAS_FLAGS:
            block.flags = np.ndarray(shape, np.uint8, payload, flags_offset) & np.uint8(ALL_FLAGS)
        if options & _HAS_STD:
            block.std = np.ndarray(shape, "<f4", payload, std_offset)
        if options & _HAS_ORIGINALS:
            block.originals = np.ndarray(shape, "<f8", payload, originals_offset)
        if options & _HAS_TIMES:
            block.times = np.ndarray(frame_count, "<f8", payload, times_offset)
            if np.isinf(block.times).any():
                raise MalformedPacket("a packet's times must be finite or NaN, but one is infinite")
        elif frame_count and not math.isnan(timestamp):
            block.times = np.full(frame_count, timestamp)
            if frame_count > 1:
                block.times[1:] += np.arange(1, frame_count) / rate if rate else math.nan
        is_clocked = bool(options & _IS_CLOCKED)
        return [Packet(session_id, sequence_number, frame_index, block, is_clocked, kind == _OPENING, kind == _CLOSING)]


@lru_cache(maxsize=16)
def _decode_layout(format_code: int, channel_count: int, rate: float, encoded_names: bytes, has_dates: bool) -> Layout:
    """Return the validated layout. Caching gives a stream's packets one shared object, which is fast to compare."""
    if not 0 < channel_count <= limits.MAX_CHANNELS or not (
        rate == 0 or 1 / limits.MAX_RATE <= rate <= limits.MAX_RATE
    ):
        raise MalformedPacket(f"packet layout is outside the limits: channels={channel_count}, rate={rate}")
    names = encoded_names.split(b"\0", channel_count + 1)
    if len(names) not in (1, channel_count + 1) or max(map(len, names)) > limits.MAX_NAME_BYTES:
        raise MalformedPacket(
            f"a packet must have 0 or {channel_count} channel names, each of at most {limits.MAX_NAME_BYTES} bytes"
        )
    time_name, *channel_names = (name.decode(errors="replace") for name in names)
    dtype, bit_depth = _SAMPLE_FORMATS[format_code]
    channels = tuple(
        ChannelSpec(name, dtype=np.dtype(bool) if is_validity_name(name) else None) for name in channel_names
    )
    return Layout(channel_count, dtype, rate or None, channels, bit_depth, time_name, has_dates)
