"""What a file may have besides its samples. A reader lists what its input has, and a format's record what it stores."""

from collections.abc import Iterable
from enum import Flag, auto


class Metadata(Flag):
    """An item of metadata survives a repair if it shares a member with `FileFormat.stored_metadata`."""

    NONE = 0
    TIMES = auto()
    SAMPLE_RATE = auto()
    CHANNEL_NAMES = auto()
    UNITS = auto()
    UNCERTAINTY = auto()
    COORDINATES = auto()
    """The position of each cell of a grid."""
    COORDINATE_SYSTEM = auto()
    OTHER_COLUMNS = auto()
    """The columns of a table that are not channels."""

    # Each of these stands for whatever only that format's writer keeps.
    WAV = auto()
    W64 = auto()
    FLAC = auto()
    TEXT_TABLE = auto()
    PARQUET = auto()
    NETCDF = auto()
    GEOTIFF = auto()
    PNG = auto()
    ASCII_GRID = auto()
    XYZ = auto()


type MetadataItems = dict[str, Metadata]
"""The keys are the summary's names for the items."""


def select_present(candidates: Iterable[tuple[object, str, Metadata]]) -> MetadataItems:
    """Return the items of `candidates` whose first element is true. The others are the item's name and kind."""
    return {name: metadata for is_present, name, metadata in candidates if is_present}
