"""Reads the Generic Sensor Format. A beam or an entire ping is rejected if bit 0 of its flag is set."""

import os
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from streamer.errors import InputError, require_extra
from streamer.files.sonar.geodesy import locate_beams
from streamer.files.sonar.pings import Ping, PingReader
from streamer.files.truncation import iter_records
from streamer.times import parse_iso_date
from streamer.types import Z_SCORE_95, ChannelSpec

with require_extra("sonar", "a GSF file"):
    from GSFU.gsfu import NUM_REC_TYPES, GSFError, RecordType, gsf

_HEADER = struct.Struct(">II")  # the size of the record's data, and its type
_CHECKSUM_BIT, _TYPE_BITS = 1 << 31, (1 << 22) - 1
_IGNORE_BIT = 1


class GsfReader(PingReader):
    format_name = "GSF"
    quantity = ChannelSpec("depth", "m", attributes={"positive": "down", "long_name": "depth"})

    @staticmethod
    def decode_pings(path: Path) -> Iterator[Ping]:
        with _open_complete_records(path) as file:
            for _, offset, record in file.iter_records(RecordType.GSF_RECORD_SWATH_BATHYMETRY_PING):
                if record["Beams"]["Depth_m"] is not None:
                    yield _convert_record(record)
                elif record["NumberBeams"]:
                    raise InputError(f"{path}: the ping at byte {offset} has no depths, or they are compressed")


@contextmanager
def _open_complete_records(path: Path) -> Iterator[Any]:
    """Open `path`, or a copy of its complete records, since the library refuses a truncated file."""
    with ExitStack() as stack:
        stack.callback((file := gsf(str(path))).closeFile)
        try:
            file.index_file()
        except GSFError:
            complete_size = sum(size for _, size, _ in iter_records(path, "GSF record", _HEADER.size, _parse_size))
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="streamer-"))
            os.truncate(copy_path := shutil.copyfile(path, Path(directory, "complete.gsf")), complete_size)
            stack.callback((file := gsf(str(copy_path))).closeFile)
        yield file


def _parse_size(header: bytes) -> int:
    data_size, identifier = _HEADER.unpack(header)
    checksum_size = 4 if identifier & _CHECKSUM_BIT else 0
    return _HEADER.size + checksum_size + data_size if 0 < identifier & _TYPE_BITS < NUM_REC_TYPES else 0


def _convert_record(record: dict[str, Any]) -> Ping:
    beams = record["Beams"]
    depths = beams["Depth_m"]

    def get_beam_array(name: str, default_value: float) -> Any:
        return np.full(len(depths), default_value) if beams[name] is None else beams[name]

    longitude, latitude, heading = record["Longitude_deg"], record["Latitude_deg"], record["Heading_deg"]
    if abs(latitude) > 90 or abs(longitude) > 180:  # the null values are 91 and 181
        longitude = latitude = np.nan
    heading = np.nan if heading > 360 else heading  # the null value is 361
    across_track, along_track = get_beam_array("AcrossTrack_m", np.nan), get_beam_array("AlongTrack_m", 0.0)
    vendor_flags = get_beam_array("BeamFlags", 0).astype(np.uint8)
    ancillary = locate_beams(longitude, latitude, heading, across_track, along_track)
    ancillary |= {"ping_flag": np.uint16(record["PingFlags"] & 0xFFFF), "vendor_flag": vendor_flags}
    if (vertical_errors := beams["VerticalError_m"]) is not None:  # at 95% confidence; the null value is not positive
        ancillary["uncertainty"] = np.where(vertical_errors > 0, vertical_errors / Z_SCORE_95, np.nan)
    rejected_mask = (vendor_flags | ancillary["ping_flag"]) & _IGNORE_BIT > 0
    if beams["BeamFlags"] is None:  # only flags can show that the null depth, 0, is a measurement
        rejected_mask |= depths == 0
    return Ping(parse_iso_date(record["PingTime"]), depths, rejected_mask, ancillary)
