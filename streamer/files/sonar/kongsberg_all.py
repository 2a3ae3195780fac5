"""Reads Kongsberg's .all format, as specified in "EM datagram formats" (document 850-160692).

Each XYZ 88 datagram is one swath of one sonar head. The vessel's positions are in datagrams of their own.
"""

import logging
import struct
from bisect import bisect
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamer.files.sonar.geodesy import locate_beams
from streamer.files.sonar.pings import Ping, PingReader
from streamer.files.sonar.positions import wrap_longitude
from streamer.files.truncation import iter_records
from streamer.types import ChannelSpec

log = logging.getLogger(__name__)

_HEADER = struct.Struct("<IBc2xII2xH")  # length, start byte, type, date as YYYYMMDD, milliseconds, serial number
_START_BYTE, _END_BYTE = 2, 3  # the second precedes a checksum of two bytes
_POSITION = struct.Struct("<ii8xB")  # latitude, longitude, and the positioning system's descriptor
_ACTIVE_SYSTEM_BIT = 0x80
_SWATH = struct.Struct("<H2xfH10x")  # heading in centidegrees, transducer depth, beam count
_BEAM_DTYPE = np.dtype(
    {
        "names": ["depth", "across_track", "along_track", "detection", "cleaning"],
        "formats": ["<f4", "<f4", "<f4", "u1", "i1"],
        "offsets": [0, 4, 8, 16, 17],
        "itemsize": 20,
    }
)
_INVALID_DETECTION_BIT = 0x80
_MAX_FIX_AGE_SECONDS = 10


class _Fix(NamedTuple):
    time: float
    longitude: float
    latitude: float


class KongsbergAllReader(PingReader):
    format_name = "Kongsberg XYZ 88"
    quantity = ChannelSpec("depth", "m", attributes={"positive": "down", "long_name": "depth below the transducer"})

    @staticmethod
    def decode_pings(path: Path) -> Iterator[Ping]:
        fixes, swaths = dict[float, _Fix](), []
        with path.open("rb") as file:
            for offset, size, header in iter_records(path, "Kongsberg datagram", _HEADER.size, _parse_size):
                _, _, datagram_type, date, milliseconds, serial_number = _HEADER.unpack(header)
                if datagram_type == b"X":
                    swaths.append((offset, size, _convert_time(date, milliseconds), f"head{serial_number}"))
                elif datagram_type == b"P":
                    file.seek(offset + _HEADER.size)
                    latitude, longitude, descriptor = _POSITION.unpack(file.read(_POSITION.size))
                    if descriptor & _ACTIVE_SYSTEM_BIT and abs(latitude := latitude / 2e7) <= 90:
                        time = _convert_time(date, milliseconds)
                        fixes[time] = _Fix(time, longitude / 1e7, latitude)
            track = sorted(fixes.values())
            for offset, size, time, part_name in swaths:
                file.seek(offset + _HEADER.size)
                if (body := file.read(size - _HEADER.size))[-3] == _END_BYTE:
                    yield _convert_swath(body, _interpolate_fix(track, time), part_name)
                else:
                    log.warning("%s: the datagram at byte %d is truncated or corrupt, so it is omitted", path, offset)


def _parse_size(header: bytes) -> int:
    length, start_byte, *_ = _HEADER.unpack(header)
    return 4 + length if start_byte == _START_BYTE else 0  # the length excludes its own field


def _convert_time(date: int, milliseconds: int) -> float:
    return datetime(date // 10_000, date // 100 % 100, date % 100, tzinfo=UTC).timestamp() + milliseconds / 1000


def _interpolate_fix(track: list[_Fix], time: float) -> _Fix:
    """Return the position at `time` on the line through the two adjacent fixes, or NaN if neither is recent."""
    index = max(min(bisect(track, (time,)), len(track) - 1), 1)
    if not any(abs(fix.time - time) <= _MAX_FIX_AGE_SECONDS for fix in track[index - 1 : index + 1]):
        return _Fix(time, np.nan, np.nan)
    start, stop = track[index - 1], track[min(index, len(track) - 1)]
    fraction = (time - start.time) / (stop.time - start.time or np.inf)
    longitude = start.longitude + fraction * wrap_longitude(np.array(stop.longitude - start.longitude))
    return _Fix(time, float(wrap_longitude(longitude)), start.latitude + fraction * (stop.latitude - start.latitude))


def _convert_swath(body: bytes, fix: _Fix, part_name: str) -> Ping:
    centidegrees, transducer_depth, beam_count = _SWATH.unpack_from(body)
    beams = np.frombuffer(body, _BEAM_DTYPE, beam_count, _SWATH.size)
    ancillary = locate_beams(
        fix.longitude, fix.latitude, centidegrees / 100, beams["across_track"], beams["along_track"]
    )
    ancillary |= {"water_level": -transducer_depth, "vendor_flag": beams["detection"]}
    rejected_mask = (beams["detection"] & _INVALID_DETECTION_BIT > 0) | (beams["cleaning"] < 0)
    return Ping(fix.time, beams["depth"], rejected_mask, ancillary, part_name)
