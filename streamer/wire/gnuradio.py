"""Decodes the messages of GNU Radio's ZMQ PUB Sink: raw items, whose type and rate the URL must specify.

With "Pass Tags" enabled, each message starts with a header that gives the index of its first item, which is the only
way to detect a loss. Stream tags follow the header. They are serialised PMTs (GNU Radio's polymorphic types) with no
total length, so the decoder must parse each one to find where the items start. Their values are not used.
"""

import struct
from typing import Literal

import numpy as np
from pydantic import Field

from streamer import limits
from streamer.errors import InputError, MalformedPacket
from streamer.types import Block, Layout, Message, Packet
from streamer.wire.numbering import PacketNumberer
from streamer.wire.url import Query, UrlQuery, parse_query

_HEADER = struct.Struct("<3sQQ")  # magic number and version, first item's index, tag count
_MAGIC = b"\xf0\x5f\x01"  # 0x5FF0, version 1
_MAX_PMTS_PER_MESSAGE = 100_000

# A PMT is a type byte, then big-endian fields.
_FIXED_BYTES_BY_TYPE = {0: 0, 1: 0, 3: 4, 4: 8, 5: 16, 6: 0, 11: 8, 13: 8}  # booleans, numbers and nil
_SYMBOL, _PAIR, _VECTOR, _DICTIONARY, _UNIFORM_VECTOR, _TUPLE = 2, 7, 8, 9, 10, 12
_ELEMENT_BYTES = dict(enumerate((1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16)))  # from u8 and s8 to f32, f64, c32, c64


class GnuRadioQuery(UrlQuery):
    type: Literal["float32", "complex64", "int32", "int16", "int8", "uint8"] = "float32"
    rate: float | None = Field(None, gt=0, le=limits.MAX_RATE)
    channels: int = Field(1, ge=1, le=limits.MAX_CHANNELS // 2)
    tags: bool | None = None
    clocked: bool = False


class GnuRadioDecoder:
    """Decodes items of the type that `GnuRadioQuery` gives. A complex item is two channels, I and Q."""

    def __init__(self, url_query: Query) -> None:
        query = parse_query(GnuRadioQuery, url_query)
        if query.clocked and not query.rate:
            raise InputError('URL query: "clocked" requires "rate"')
        dtype, component_count = ("float32", 2) if query.type == "complex64" else (query.type, 1)
        self._layout = Layout(query.channels * component_count, np.dtype(dtype), query.rate)
        self._is_header_expected = query.tags  # None detects the header in each message
        self._numberer = PacketNumberer(is_clocked=query.clocked)

    def decode_message(self, message: Message, arrival_time: float) -> list[Packet]:
        payload, layout = message.payload, self._layout
        has_header = _has_header(payload)
        if self._is_header_expected and not has_header:
            raise MalformedPacket('the GNU Radio message has no header: set the sink\'s "Pass Tags" to Yes')
        frame_index, items_offset = (
            _parse_header(payload) if has_header and self._is_header_expected is not False else (None, 0)
        )
        if (len(payload) - items_offset) % (layout.channel_count * layout.dtype.itemsize):
            raise MalformedPacket(
                f"payload length is {len(payload) - items_offset} bytes, not a multiple of the item size "
                f"{layout.channel_count * layout.dtype.itemsize}: check the URL's type and channels"
            )
        samples = np.frombuffer(payload[items_offset:], layout.dtype).reshape(-1, layout.channel_count)
        return [self._numberer.make_packet(Block(layout, samples), frame_index)] if len(samples) else []


def _has_header(payload: bytes) -> bool:
    """Return whether `payload` has the magic number and a valid tag count. Random items do with probability 2**-71."""
    return (
        len(payload) >= _HEADER.size
        and payload.startswith(_MAGIC)
        and _HEADER.unpack_from(payload)[2] <= _MAX_PMTS_PER_MESSAGE
    )


def _parse_header(payload: bytes) -> tuple[int, int]:
    """Return the first item's index in the stream, and its byte offset in `payload`."""
    _, item_index, tag_count = _HEADER.unpack_from(payload)
    offset, pending_pmt_count = _HEADER.size, 0
    for _ in range(_MAX_PMTS_PER_MESSAGE):
        if not pending_pmt_count:
            if not tag_count:
                return item_index, offset
            # A tag is an 8-byte item index, then three PMTs: key, value and source.
            offset, pending_pmt_count, tag_count = offset + 8, 3, tag_count - 1
        offset, child_count = _skip_pmt(payload, offset)
        pending_pmt_count += child_count - 1
    raise MalformedPacket(f"the tags of the GNU Radio message contain more than {_MAX_PMTS_PER_MESSAGE} values")


def _skip_pmt(payload: bytes, start: int) -> tuple[int, int]:
    """Return the byte offset after the fields of the PMT at `start`, and the number of child PMTs that follow them."""

    def read_field(offset: int, byte_count: int) -> int:
        return int.from_bytes(payload[start + offset : start + offset + byte_count])

    pmt_type, child_count = read_field(0, 1), 0
    if pmt_type in _FIXED_BYTES_BY_TYPE:
        field_bytes = _FIXED_BYTES_BY_TYPE[pmt_type]
    elif pmt_type == _SYMBOL:
        field_bytes = 2 + read_field(1, 2)
    elif pmt_type in (_PAIR, _DICTIONARY):
        field_bytes, child_count = 0, 2
    elif pmt_type in (_VECTOR, _TUPLE):
        field_bytes, child_count = 4, read_field(1, 4)
    elif pmt_type == _UNIFORM_VECTOR and read_field(1, 1) in _ELEMENT_BYTES:
        # The fields are the element type, the element count, the padding length, the padding and the elements.
        field_bytes = 6 + read_field(6, 1) + read_field(2, 4) * _ELEMENT_BYTES[read_field(1, 1)]
    else:
        raise MalformedPacket(f"a GNU Radio tag contains a value of unknown type {pmt_type}")
    if start + 1 + field_bytes > len(payload):
        raise MalformedPacket(f"the GNU Radio message of {len(payload)} bytes is truncated inside its tags")
    return start + 1 + field_bytes, child_count
