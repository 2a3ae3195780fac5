"""Reads sidescan, sub-bottom and multibeam channels from Triton's XTF.

The k-th port channel and the k-th starboard channel are one part, whose frame is the port and then the starboard samples.
Each other channel is a part of its own. A ping's channels may be in one packet, or in one packet each.
"""

import ctypes
import math
import string
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from streamer.errors import InputError, require_extra
from streamer.files.block import get_exact_float_dtype
from streamer.files.reader import ReadOptions
from streamer.files.sonar.pings import Ping, PingReader
from streamer.files.truncation import iter_records
from streamer.types import Array, ChannelSpec

with require_extra("sonar", "an XTF file"):
    from pyxtf import XTFFileHeader, XTFHeaderType, XTFPacketStart, XTFPingChanHeader, XTFPingHeader

    from streamer.files.sonar.xtf_multibeam import BEAM_DECODERS, DEPTH_PREFIX, TRAVEL_TIME_PREFIX

_FILE_MAGIC, _PACKET_MAGIC = 0x7B, 0xFACE
_NAV_UNITS_DEGREES = 3
_IBM_FLOAT_FORMAT, _IEEE_FLOAT_FORMAT = 1, 5  # values of SampleFormat; the others are integers
_MAX_WEIGHT = 64
_MAX_SIDE_DELAY_SECONDS = 0.015  # between the packets of one ping; a timestamp's resolution is 0.01 s
_SUBBOTTOM_PREFIX = "subbottom"
_PART_PREFIXES = {0: _SUBBOTTOM_PREFIX, 1: "pair", 2: "pair"}  # by TypeOfChannel: sub-bottom, port and starboard
_QUANTITIES = {
    "pair": ChannelSpec("amplitude", "1", attributes={"long_name": "sidescan amplitude, port and then starboard"}),
    _SUBBOTTOM_PREFIX: ChannelSpec("amplitude", "1", attributes={"long_name": "sub-bottom amplitude"}),
    DEPTH_PREFIX: ChannelSpec("depth", "m", attributes={"positive": "down", "long_name": "depth"}),
    TRAVEL_TIME_PREFIX: ChannelSpec("travel_time", "s", attributes={"long_name": "two-way travel time"}),
}
"""By the prefix of a part's name, in the order of the parts."""


class _Trace(NamedTuple):
    """The samples of one channel in one ping."""

    channel: int
    time: float
    ping_number: int
    samples: Array
    ancillary: dict[str, float]

    def is_same_ping(self, other: _Trace) -> bool:
        return abs(self.time - other.time) < _MAX_SIDE_DELAY_SECONDS or self.ping_number == other.ping_number != 0


class XtfReader(PingReader):
    format_name = "XTF"

    def __init__(self, path: Path, options: ReadOptions, first_ping: Ping) -> None:
        self.quantity = _QUANTITIES[first_ping.part_name.rstrip(string.digits)]
        super().__init__(path, options, first_ping)

    @classmethod
    def create_part_readers(cls, path: Path, options: ReadOptions) -> list[Self]:
        readers, quantities = super().create_part_readers(path, options), list(_QUANTITIES.values())
        return sorted(readers, key=lambda reader: (quantities.index(reader.quantity), reader.part_name))

    @staticmethod
    def decode_pings(path: Path) -> Iterator[Ping]:
        # pyxtf's own reader unpickles any index file next to `path`, which is unsafe, so the packets are iterated here.
        with path.open("rb") as file:
            header = XTFFileHeader.create_from_buffer(file)
            if header.FileFormat != _FILE_MAGIC or header.channel_count() > len(header.ChanInfo):
                raise InputError(f"{path}: not an XTF file of at most {len(header.ChanInfo)} channels")
            channels_by_part = _group_channels(header)
            part_names = {channel: name for name, channels in channels_by_part.items() for channel in channels}
            pending_traces: dict[str, list[_Trace]] = {}
            for packet_type, packet in _read_ping_packets(path, file):
                if packet_type in BEAM_DECODERS:
                    yield _parse_beams(packet, header)
                    continue
                for trace in _parse_traces(packet, header):
                    if not (name := part_names.get(trace.channel)):
                        raise ValueError(f"a ping has channel {trace.channel}, which is not a sonar channel")
                    traces = pending_traces.setdefault(name, [])
                    if any(other.channel == trace.channel or not other.is_same_ping(trace) for other in traces):
                        yield _join_traces(name, channels_by_part[name], traces)
                        traces.clear()
                    traces.append(trace)
            yield from (_join_traces(name, channels_by_part[name], traces) for name, traces in pending_traces.items())


def _group_channels(header: Any) -> dict[str, list[int]]:
    """Return the channels of each part, port first."""
    channels_by_part, type_counts = dict[str, list[int]](), Counter[int]()
    for channel_type, channel in sorted((info.TypeOfChannel, index) for index, info in enumerate(header.ChanInfo)):
        if channel_type in _PART_PREFIXES and header.ChanInfo[channel].BytesPerSample:
            type_counts[channel_type] += 1
            channels_by_part.setdefault(f"{_PART_PREFIXES[channel_type]}{type_counts[channel_type]}", []).append(
                channel
            )
    return channels_by_part


def _read_ping_packets(path: Path, file: BufferedReader) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the content of each packet that has samples."""
    for offset, size, start in iter_records(
        path, "XTF packet", ctypes.sizeof(XTFPacketStart), _parse_size, file.tell()
    ):
        packet_type = XTFPacketStart.from_buffer_copy(start).HeaderType
        if packet_type == XTFHeaderType.sonar or packet_type in BEAM_DECODERS:
            file.seek(offset)
            yield packet_type, file.read(size)


def _parse_size(packet_start: bytes) -> int:
    start = XTFPacketStart.from_buffer_copy(packet_start)
    return start.NumBytesThisRecord if start.MagicNumber == _PACKET_MAGIC else 0


def _parse_navigation(ping: Any, header: Any) -> tuple[float, dict[str, float]]:
    """Return the time of `ping`, and the sensor's position and heading."""
    midnight = datetime(ping.Year, ping.Month, ping.Day, tzinfo=UTC).timestamp()
    time = midnight + 3600 * ping.Hour + 60 * ping.Minute + ping.Second + ping.HSeconds / 100
    names = (
        ("vessel_longitude", "vessel_latitude") if header.NavUnits == _NAV_UNITS_DEGREES else ("easting", "northing")
    )
    position = ping.SensorXcoordinate, ping.SensorYcoordinate
    ancillary = dict(zip(names, position if any(position) else (math.nan, math.nan), strict=True))  # 0, 0 is no fix
    return time, ancillary | {"heading": ping.SensorHeading}


def _parse_beams(packet: bytes, header: Any) -> Ping:
    ping_header = XTFPingHeader.from_buffer_copy(packet)
    time, ancillary = _parse_navigation(ping_header, header)
    ping = BEAM_DECODERS[ping_header.HeaderType](packet, ping_header, time)
    ping.ancillary |= ancillary
    ping.part_name += str(ping_header.SubChannelNumber + 1)
    return ping


def _parse_traces(packet: bytes, header: Any) -> Iterator[_Trace]:
    """Yield the channels of a sonar `packet`. pyxtf would take their sample types from the sidescan channels, in order."""
    ping, offset = XTFPingHeader.from_buffer_copy(packet), ctypes.sizeof(XTFPingHeader)
    time, ancillary = _parse_navigation(ping, header)
    channels = set[int]()
    for index in range(ping.NumChansToFollow):
        trace_header = XTFPingChanHeader.from_buffer_copy(packet, offset)
        # Some programs leave every ChannelNumber 0.
        channels.add(channel := index if trace_header.ChannelNumber in channels else trace_header.ChannelNumber)
        info, offset = header.ChanInfo[channel], offset + ctypes.sizeof(trace_header)
        samples = np.frombuffer(packet, _get_sample_dtype(info), trace_header.NumSamples or info.Reserved, offset)
        offset += samples.nbytes
        if abs(weight := trace_header.Weight) > _MAX_WEIGHT:
            raise ValueError(f"a ping has the weight {weight}; expected from {-_MAX_WEIGHT} to {_MAX_WEIGHT}")
        if weight:
            samples = np.ldexp(samples.astype(get_exact_float_dtype(samples.dtype)), -weight)
        trace_ancillary = ancillary | {"slant_range": trace_header.SlantRange}
        yield _Trace(channel, time, ping.PingNumber, samples, trace_ancillary)


def _get_sample_dtype(info: Any) -> str:
    if info.SampleFormat == _IBM_FLOAT_FORMAT:
        raise ValueError("its samples are IBM floats, which are not supported")
    kind = "f" if info.SampleFormat == _IEEE_FLOAT_FORMAT else "u" if info.UniPolar else "i"
    return f"<{kind}{info.BytesPerSample}"


def _join_traces(part_name: str, channels: list[int], traces: list[_Trace]) -> Ping:
    """Return the ping that `traces` make up. A side whose packet was lost is NaN."""
    first_trace, samples_by_channel = traces[0], {trace.channel: trace.samples for trace in traces}
    missing_samples = np.full(len(first_trace.samples), np.nan, np.float32)
    samples = np.concatenate([samples_by_channel.get(channel, missing_samples) for channel in channels])
    return Ping(first_trace.time, samples, np.zeros(len(samples), np.bool_), first_trace.ancillary, part_name)
