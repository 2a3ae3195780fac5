"""The interface of every format's reader: metadata about the frames, and iteration over blocks in bounded memory."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streamer import limits
from streamer.blocks import concatenate_blocks
from streamer.channels import NodataEntry
from streamer.errors import InputError, StreamerError
from streamer.files.block import FileBlock
from streamer.files.metadata import Metadata, MetadataItems, select_present
from streamer.types import Array, Block, Layout

BLOCK_SAMPLES = 1 << 18
"""Samples per block: enough to amortise the overhead of a call, and few enough to fit in the CPU cache."""


@dataclass(frozen=True)
class ReadOptions:
    """User options that supply what cannot be inferred from the file."""

    columns: tuple[str, ...] = ()
    """The columns, variables or bands to read. By default, all that contain measurements."""
    time: str | None = None
    """The name of the time column or variable."""
    date_format: str | None = None
    """The `strptime` format of a table's dates."""
    stream: str | None = None
    """The name of the stream to read from a recording or a log."""
    timezone: str | None = None
    """The IANA zone of dates that have no offset. By default, UTC."""
    header_row: int | None = None
    """The 1-based line of a table that holds the column names."""
    id_column: str | None = None
    """The column or variable whose values separate series."""
    dimensions: tuple[str, ...] = ()
    """The dimensions to fill along. Each index of any other dimension is a separate series."""
    nodata: tuple[NodataEntry, ...] = ()
    """The profile's setting. A reader of text applies the entries whose value is text."""
    validity_fields: tuple[str, ...] = ()
    """The columns or variables that the user declared as validity fields. A reader includes them as channels."""

    def check_supported(self, path: Path, supported_options: Collection[str]) -> None:
        """Raise `InputError` if an option is set that the reader of `path` would ignore. The profile's settings never are."""
        for option in fields(self):
            if getattr(self, option.name) and option.name not in (*supported_options, "nodata", "validity_fields"):
                raise InputError(f"{path}: --{option.name.replace('_', '-')} does not apply to a {path.suffix} file")


class RasterGeometry(NamedTuple):
    """A raster's georeferencing."""

    transform: tuple[float, ...]
    """Affine coefficients a to f. A cell's corner is at x = a·column + b·row + c and y = d·column + e·row + f."""
    crs: str
    """The coordinate reference system as well-known text. Empty if unknown."""

    def compute_cell_centers(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        """Return the x and y coordinates of the centres of the cells at indices `rows` and `columns`."""
        a, b, c, d, e, f = self.transform
        return a * (columns + 0.5) + b * (rows + 0.5) + c, d * (columns + 0.5) + e * (rows + 0.5) + f


class Reader(ABC):
    """An iterable of blocks, which may be iterated more than once.

    A sample that the file marks as missing is flagged UNFILLED. One that it marks as invalid is also flagged REJECTED,
    and keeps its value. NaN is passed through. A block's `std` is the standard deviation of an earlier fill, or the
    measurement uncertainty.
    """

    supported_options: ClassVar[tuple[str, ...]] = ()
    """The fields of `ReadOptions` that it honours. Setting another is an error."""
    layout: Layout
    """The layout of the widest block. The beam count may change from ping to ping."""
    frame_count: int | None = None
    default_profile: str | None = None
    """The name of the default profile for this format."""
    repair_profile: str | None = None
    """The name of the profile in use, for output formats that record it."""
    ignored_channels: Sequence[int] = ()
    """The channels that the profile in use copies. A table gets no ancillary columns for them."""
    quantization_step: float | None = None
    """The quantisation step of audio samples, which dropout detection needs."""
    has_timestamps: bool = True
    """False if the blocks' times are another coordinate, such as the levels of a profile, whose steps are not checked."""
    part_name: str = ""
    """Identifies this part within its file."""
    geometry: RasterGeometry | None = None
    frame_shape: tuple[int, ...] | None = None
    """The shape of one frame in the file, if an array output is to keep it."""
    dimension_names: tuple[str, str] | None = None
    """The format's own names for the frame axis and the channel axis."""
    is_compressed: bool = True
    """False for a raster that is stored uncompressed, whose output then needs only fast compression."""
    skipped_columns: tuple[str, ...] = ()
    """The names of a table's columns that are not in its blocks."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path

    @classmethod
    def create_part_readers(cls, path: Path, options: ReadOptions) -> list[Self]:
        """Return a reader for each independently repaired part of `path`, the main part first."""
        return [cls(path, options)]

    @abstractmethod
    def __iter__(self) -> Iterator[FileBlock]: ...

    def describe_structure(self) -> list[str]:
        """Return phrases for the summary that state the header row, time column, series and axes that are used."""
        return []

    def list_metadata(self) -> MetadataItems:
        """Return what the input has besides its samples, so that the summary can name what an output omits."""
        layout, geometry = self.layout, self.geometry
        unit_metadata = Metadata.UNITS if layout.channels else Metadata.UNITS | Metadata.GEOTIFF
        candidates = [
            (layout.time_name, "the times" if self.has_timestamps else "the coordinates", Metadata.TIMES),
            (layout.rate and not layout.time_name, "the sample rate", Metadata.SAMPLE_RATE),
            (any(layout.names), "the channel names", Metadata.CHANNEL_NAMES),
            (any(spec.unit for spec in layout.channel_specs), "the units", unit_metadata),
            (geometry, "the georeferencing", Metadata.COORDINATES),
            (geometry and geometry.crs, "the coordinate system", Metadata.COORDINATE_SYSTEM),
        ]
        return select_present(candidates)

    def arrange_mask(self, mask: Any) -> Any:
        """Return `mask` as (frames, channels) if it has the shape in which the file stores the samples, or else unchanged."""
        return mask

    def read_all(self) -> Block:
        blocks = [block.pad_channels(self.layout) for block in self]
        return (
            concatenate_blocks(blocks)
            if blocks
            else Block(self.layout, np.empty((0, self.layout.channel_count), self.layout.dtype))
        )

    def iter_extra_detections(self) -> Iterator[Array]:
        """Yield a sonar's soundings that are not on its grid of beams."""
        return iter(())

    def check_lossless_cast(self) -> None:  # noqa: B027 - most formats have one dtype, which their blocks keep
        """Raise `InputError` if the blocks are floats that cannot represent every integer in the file."""

    def iter_block_slices(self) -> Iterator[slice]:
        """Yield the slice of frames of each block, for seekable formats."""
        return split_frames(self.frame_count or 0, self.layout.channel_count)


def split_frames(frame_count: int, channel_count: int) -> Iterator[slice]:
    """Yield the slices that divide `frame_count` frames of `channel_count` channels into blocks."""
    block_length = get_block_length(channel_count)
    return (slice(start, min(start + block_length, frame_count)) for start in range(0, frame_count, block_length))


def get_block_length(channel_count: int) -> int:
    """Return the number of frames in a block of `channel_count` channels."""
    return max(1, BLOCK_SAMPLES // channel_count)


def check_size(path: Path, frame_count: int, channel_count: int, dtype: np.dtype[np.generic]) -> None:
    """Raise `InputError` if the dimensions that `path` declares exceed the limits. Call it before decompressing."""
    if frame_count * channel_count * dtype.itemsize > limits.MAX_FILE_BYTES:
        raise InputError(
            f"{path}: {frame_count:,} by {channel_count:,} samples is over the limit of "
            f"{limits.MAX_FILE_BYTES >> 30} GiB"
        )
    if not 0 < channel_count <= limits.MAX_FILE_CHANNELS:
        raise InputError(
            f"{path}: has {channel_count:,} channels or columns; expected from 1 to {limits.MAX_FILE_CHANNELS:,}"
        )


@contextmanager
def translate_parse_errors(path: Path, format_name: str) -> Iterator[None]:
    """Convert a library's exceptions while it reads `path` to `InputError`.

    The catch is broad because each library raises its own exception types on a corrupt file, mostly undocumented.
    """
    try:
        yield
    except StreamerError, MemoryError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{path}: cannot be read as {format_name}: {reason}") from error
