"""The registry of file formats. To add a format, write its module and add one record to `FILE_FORMATS`."""

import codecs
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from streamer.errors import InputError
from streamer.files.metadata import Metadata
from streamer.files.raster_drivers import READ_ONLY_DRIVERS

_SIGNATURE_BYTES = 1024


class FileFormat(NamedTuple):
    """What generic code knows about a format. A *handler* is "MODULE:NAME", and `load_handler` imports it on first use."""

    suffixes: tuple[str, ...]
    reader: str = ""
    """The handler that is its `Reader` subclass."""
    writer: str = ""
    """The handler that writes a repaired file: a function of the output path, the reader and the repaired blocks."""
    stream_writer: str = ""
    """The handler that is its `StreamWriter` class, for live output."""
    rewriters: Mapping[str, str] = {}
    """By output suffix, the writers that preserve the rest of an input in this format. They take precedence."""
    default_output_suffix: str = ""
    """The suffix that a batch gives to the output of such an input, if it is not the input's own."""
    sidecars: tuple[str, ...] = ()
    """The arrays that it cannot store, and writes to sidecar files: "flags", and possibly "std"."""
    separator: str = ""
    """The default cell separator of delimited text."""
    is_table: bool = False
    converter: str = ""
    """The handler that converts it to a text table: a function of its path, the text's path and the stream's name."""
    is_recording: bool = False
    """Whether it holds the messages that a live run received."""
    has_streams: bool = False
    """Whether it is a log, whose parts are named streams."""
    is_capture: bool = False
    """Whether it holds network packets, which are replayed as RTP."""
    omits_fills: bool = False
    """Whether its writer omits filled samples, unless it is called with `include_fills=True`."""
    stored_metadata: Metadata = Metadata.NONE
    """What its writers keep besides the samples. The summary names the rest of an input's metadata."""
    signature: bytes = b""
    """A regular expression for the start of a file, which tells it from an earlier record with the same suffix."""


_STREAM_EXPORT = "sink:write_with_stream_writer"
_RASTER = "rasters:RasterReader"
_GEOREFERENCING = Metadata.COORDINATES | Metadata.COORDINATE_SYSTEM
_TABLE_METADATA = Metadata.TIMES | Metadata.CHANNEL_NAMES | Metadata.OTHER_COLUMNS
_AUDIO = FileFormat(
    (".rf64", ".aif", ".aiff"),
    "audio_reader:AudioReader",
    rewriters=dict.fromkeys((".wav", ".flac", ".w64"), "audio_reader:rewrite_audio"),
)
_TABLE = FileFormat(
    (".parquet",),
    "tables.reader:TableReader",
    rewriters=dict.fromkeys((".csv", ".tsv", ".txt", ".parquet"), "tables.rewrite:write_table"),
    is_table=True,
    stored_metadata=_TABLE_METADATA | Metadata.PARQUET,
)
_TEXT_TABLE = _TABLE._replace(
    writer=_STREAM_EXPORT, stream_writer="rows:RowWriter", stored_metadata=_TABLE_METADATA | Metadata.TEXT_TABLE
)
_LOG = FileFormat((), default_output_suffix=".csv", has_streams=True)
_ROS_BAG = _LOG._replace(reader="logs.ros:RosBagReader")
_JSON_LINES = _LOG._replace(suffixes=(".jsonl", ".ndjson"), reader="logs.feeds:JsonLinesReader")
_NMEA = _LOG._replace(suffixes=(".nmea",), reader="logs.feeds:NmeaReader")
_WRITABLE_AUDIO = _AUDIO._replace(writer=_STREAM_EXPORT, stream_writer="audio:AudioWriter", sidecars=("flags",))

FILE_FORMATS = [
    _WRITABLE_AUDIO._replace(suffixes=(".wav",), stored_metadata=Metadata.SAMPLE_RATE | Metadata.WAV),
    _WRITABLE_AUDIO._replace(suffixes=(".flac",), stored_metadata=Metadata.SAMPLE_RATE | Metadata.FLAC),
    _WRITABLE_AUDIO._replace(suffixes=(".w64",), stored_metadata=Metadata.SAMPLE_RATE | Metadata.W64),
    _AUDIO._replace(default_output_suffix=".wav"),
    _TEXT_TABLE._replace(suffixes=(".csv", ".txt"), separator=","),
    _TEXT_TABLE._replace(suffixes=(".tsv",), separator="\t"),
    _TABLE,
    _TABLE._replace(suffixes=(".gz",), converter="tables.gzipped:decompress_table", default_output_suffix=".csv"),
    _TABLE._replace(
        suffixes=(".xlsx", ".xlsm"),
        reader="tables.spreadsheet:SpreadsheetReader",
        converter="tables.spreadsheet:convert_sheet",
        default_output_suffix=".csv",
        has_streams=True,
    ),
    FileFormat((".npy",), "arrays:ArrayReader", "arrays:write_array", "arrays:ArrayWriter", sidecars=("flags", "std")),
    FileFormat(
        (".nc",),
        "netcdf.dataset:VariableReader",
        "netcdf.create:write_netcdf",
        rewriters={".nc": "netcdf.update:update_netcdf"},
        stored_metadata=_GEOREFERENCING
        | Metadata.TIMES
        | Metadata.SAMPLE_RATE
        | Metadata.CHANNEL_NAMES
        | Metadata.UNITS
        | Metadata.UNCERTAINTY
        | Metadata.NETCDF,
    ),
    FileFormat(
        (".tif", ".tiff"),
        _RASTER,
        "rasters:write_geotiff",
        stored_metadata=_GEOREFERENCING | Metadata.UNCERTAINTY | Metadata.GEOTIFF,
    ),
    FileFormat(
        (".asc", ".txt"),
        "ascii_grid:AsciiGridReader",
        rewriters=dict.fromkeys((".asc", ".txt"), "ascii_grid:write_ascii_grid"),
        sidecars=("flags", "std"),
        stored_metadata=_GEOREFERENCING | Metadata.ASCII_GRID,
        signature=rb"(?i)(\s*(ncols|nrows|[xy]llc\w+|cellsize|(north|south|east|west):)[ \t]*[-+.\d]\S*){2}",
    ),
    FileFormat(
        (".png",), _RASTER, "rasters:write_png", sidecars=("flags",), stored_metadata=_GEOREFERENCING | Metadata.PNG
    ),
    FileFormat(tuple(READ_ONLY_DRIVERS), _RASTER, default_output_suffix=".tif"),
    FileFormat(
        (".xyz",), writer="xyz:write_xyz", omits_fills=True, stored_metadata=Metadata.COORDINATES | Metadata.XYZ
    ),
    FileFormat((".gsf", ".mb121"), "sonar.gsf:GsfReader", default_output_suffix=".nc"),
    FileFormat((".kmall", ".mb261"), "sonar.kmall:KmallReader", default_output_suffix=".nc"),
    FileFormat((".all", ".mb58"), "sonar.kongsberg_all:KongsbergAllReader", default_output_suffix=".nc"),
    FileFormat((".xtf",), "sonar.xtf:XtfReader", default_output_suffix=".nc"),
    FileFormat((".mcap",), "recording_reader:RecordingReader", default_output_suffix=".npy", is_recording=True),
    _ROS_BAG._replace(suffixes=(".bag",), signature=b"#ROSBAG V"),
    _ROS_BAG._replace(suffixes=(".mcap",), signature=rb"(?s)\x89MCAP0\r\n\x01.{8}\x04\0\0\0ros2"),
    _ROS_BAG._replace(suffixes=(".db3",)),
    _LOG._replace(suffixes=(".bin",), reader="logs.dataflash:DataFlashReader"),
    _LOG._replace(suffixes=(".ulg",), reader="logs.ulog:UlogReader"),
    FileFormat((".cnv",), "logs.seabird:SeabirdReader", default_output_suffix=".csv"),
    _LOG._replace(suffixes=(".tlog",), reader="logs.feeds:TlogReader"),
    FileFormat((".json", ".log")),  # only a signature identifies these
    _JSON_LINES,
    _JSON_LINES._replace(suffixes=(".json", ".log", ".txt"), signature=rb'\s*\{ *".*\}\s*\n\{'),
    _NMEA,
    _NMEA._replace(suffixes=(".log", ".txt"), signature=rb"(?s).*\$[A-Z]{4,8},[ -~]*\*[0-9A-Fa-f]{2}[\r\n]"),
    FileFormat((".pcap", ".pcapng", ".cap"), is_capture=True),
]


def find_format(path: Path) -> FileFormat:
    """Return the format of the file at `path`, or a record with no handlers if it has none.

    It is the first record with the file's suffix, unless the file has the signature of a later one.
    """
    if is_bag_directory(path):
        return _ROS_BAG
    for entry in FILE_FORMATS:
        if entry.signature and path.suffix.lower() in entry.suffixes and re.match(entry.signature, _read_start(path)):
            return entry
    return find_output_format(path)


def is_bag_directory(path: Path) -> bool:
    """Return whether `path` is a ROS 2 bag, which is one input. An interrupted recording has no metadata."""
    return path.is_dir() and (
        b"rosbag2_bagfile_information" in _read_start(path / "metadata.yaml")
        or any((path / f"{path.resolve().name}_0{suffix}").is_file() for suffix in (".db3", ".mcap"))
    )


def find_output_format(path: Path, input_format: FileFormat | None = None) -> FileFormat:
    """Return the format in which `path` is to be written, whatever it contains now.

    If `input_format` shares the suffix of `path` with other formats, it takes precedence.
    """
    entries = [input_format, *FILE_FORMATS] if input_format else FILE_FORMATS
    return next((entry for entry in entries if path.suffix.lower() in entry.suffixes), FileFormat(()))


def _read_start(path: Path) -> bytes:
    """Return the first bytes of `path`, or none unless it is a readable regular file. UTF-16 becomes UTF-8."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return b""
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_BYTES)
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return start.decode("utf-16", "ignore").encode() if is_utf16 else start.removeprefix(codecs.BOM_UTF8)


def require_format(
    path: Path, operation: str, is_supported: Callable[[FileFormat], object], file_format: FileFormat | None = None
) -> FileFormat:
    """Return `file_format`, by default the output format of `path`.

    Raise `InputError`, with the verb `operation`, unless `is_supported` accepts it.
    """
    if not is_supported(file_format := file_format or find_output_format(path)):
        suffixes = " ".join(list_suffixes(is_supported))
        raise InputError(f"{path}: cannot {operation} this file type; the name must end in one of {suffixes}")
    return file_format


def list_suffixes(predicate: Callable[[FileFormat], object]) -> list[str]:
    """Return the suffixes of the formats that satisfy `predicate`."""
    return list(dict.fromkeys(suffix for entry in filter(predicate, FILE_FORMATS) for suffix in entry.suffixes))


def is_output_format(file_format: FileFormat) -> bool:
    """Return whether `fill` can write `file_format`, at least from an input of the same format."""
    return bool(file_format.writer or file_format.rewriters.keys() & file_format.suffixes)


def load_handler(handler: str) -> Any:
    """Import and return `handler`, whose module name is relative to this package."""
    return resolve_name(f"{__package__}.{handler}")
