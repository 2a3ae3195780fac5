"""Writes blocks as delimited text: the time, each channel, and then each channel's flag, std and any originals."""

from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from streamer.files.atomic import write_atomically
from streamer.files.block import get_flags, get_std
from streamer.files.column_names import (
    deduplicate_names,
    escape_formula,
    format_csv_row,
    make_ancillary_name,
)
from streamer.files.formats import find_output_format
from streamer.flags import ALL_FLAGS, UNFILLED
from streamer.times import parse_time_unit
from streamer.types import MAX_EXACT_INTEGER, TIME_COLUMN, Array, Block, Layout

_MAX_TIMESTAMP = 253402300800.0  # the year 10000, in Unix time


class _Columns(NamedTuple):
    """What determines the columns of a file."""

    has_times: bool
    channel_count: int
    original_channels: tuple[int, ...]
    """The channels that have a column for the values of their rejected samples."""

    def list_keys(self) -> list[tuple[int, str]]:
        """Return the channel and the kind of each column, in the file's order."""
        channels, original_channels = range(self.channel_count), set(self.original_channels)
        return [
            *[(TIME_COLUMN, "value")] * self.has_times,
            *((channel, "value") for channel in channels),
            *(
                (channel, kind)
                for channel in channels
                for kind in ("flag", "std", "original")[: 2 + (channel in original_channels)]
            ),
        ]


class RowWriter:
    def __init__(self, path: Path, layout: Layout, frame_count: int | None = None) -> None:
        self._layout, self._separator = layout, find_output_format(path).separator
        self._file: IO[bytes] = path.open("wb", buffering=0)
        self._columns = _Columns(False, 0, ())
        self._header = ""
        """Empty until it is written."""

    def can_append(self, block: Block) -> bool:
        """Return False if `block` needs a column that is not in the header."""
        return not self._header or self._merge_columns(block) == self._columns

    def add_columns(self, path: Path, block: Block) -> None:
        self._file.close()
        old_indices = {key: index for index, key in enumerate(self._columns.list_keys())}
        # Each old row gets two more cells, from which the new columns are copied: an empty one, and a flag.
        suffix = f"{self._separator}{self._separator}{UNFILLED}"
        get_cells = itemgetter(
            *(old_indices.get(key, -1 if key[1] == "flag" else -2) for key in self._merge_columns(block).list_keys())
        )
        with (
            write_atomically(path) as temp_path,
            path.open(encoding="utf-8", newline="") as old_file,
            temp_path.open("wb") as self._file,
        ):
            old_file.read(len(self._header))
            self._write_header(block)
            for line in old_file:
                cells = (line.rstrip("\n") + suffix).split(self._separator)
                self._append_lines(self._separator.join(get_cells(cells)) + "\n")
        self._file = path.open("ab", buffering=0)

    def write(self, block: Block) -> None:
        if not self._header:
            self._write_header(block)
        flags, channel_count = get_flags(block), block.layout.channel_count
        cells = np.full((len(block), 3 * channel_count), "0", object)
        value_cells = cells[:, :channel_count]
        flag_cells, std_cells = cells[:, channel_count::2], cells[:, channel_count + 1 :: 2]
        value_cells[:] = _format_samples(block.samples, block.layout)
        value_cells[flags & UNFILLED > 0] = ""
        flag_cells[flags > 0] = format_numbers(flags[flags > 0] & ALL_FLAGS)
        std = get_std(block)
        std_cells[std != 0] = _format_std(std[std != 0])
        time_cells = _format_times(block) if self._columns.has_times else None
        for frame, exact_values in enumerate(() if block.exact_values is None else block.exact_values):
            for column, value in (exact_values or {}).items():
                if column != TIME_COLUMN:
                    value_cells[frame, column], flag_cells[frame, column], std_cells[frame, column] = (
                        str(value),
                        "0",
                        "0",
                    )
                elif time_cells is not None:
                    time_cells[frame] = str(value)
        if channels := list(self._columns.original_channels):
            originals = "" if block.originals is None else _format_samples(block.originals, block.layout)[:, channels]
            cells = np.insert(cells, channel_count + 2 + 2 * np.array(channels), originals, axis=1)
        if time_cells is not None:
            cells = np.column_stack((time_cells, cells))
        if block.layout.series_name and block.series_ids is not None:
            cells = np.column_stack((cells, format_numbers(block.series_ids)))
        self._append_lines("\n".join(map(self._separator.join, cells.tolist())) + "\n")

    def close(self) -> None:
        with self._file:
            if not self._header:
                self._write_header(Block(self._layout, np.empty((0, self._layout.channel_count))))

    def _merge_columns(self, block: Block) -> _Columns:
        """Return the file's columns, together with those that `block` needs."""
        layout, original_channels = block.layout, set(self._columns.original_channels)
        if block.originals is not None:
            is_number = np.array([spec.dtype != np.bool_ for spec in layout.channel_specs])
            original_channels.update(np.flatnonzero(is_number | np.isfinite(block.originals).any(axis=0)).tolist())
        has_times = self._columns.has_times or block.times is not None or bool(layout.time_name)
        return _Columns(has_times, layout.channel_count, tuple(sorted(original_channels)))

    def _write_header(self, block: Block) -> None:
        self._columns, layout = self._merge_columns(block), block.layout
        time_names = [layout.time_name or "time"] * self._columns.has_times
        names = deduplicate_names(
            [*time_names, *(layout.names or (f"channel_{channel + 1}" for channel in range(layout.channel_count)))]
        )
        cells = [
            escape_formula(name) if kind == "value" else make_ancillary_name(name, kind)
            for channel, kind in self._columns.list_keys()
            for name in [names[channel + len(time_names)]]
        ]
        cells += [escape_formula(layout.series_name)] * bool(layout.series_name)
        self._header = format_csv_row(cells, self._separator)
        self._append_lines(self._header)

    def _append_lines(self, text: str) -> None:
        """Write `text`. If that fails, remove its last partial line, whose fills would lack their flags."""
        data, written_count = text.encode(errors="replace"), 0
        try:
            while written_count < len(data):
                written_count += self._file.write(data[written_count:])
        except OSError:
            with suppress(OSError):  # a pipe or a device cannot be truncated
                self._file.truncate(self._file.tell() - len(data[:written_count].rpartition(b"\n")[2]))
            raise


def _format_samples(samples: Array, layout: Layout) -> Array:
    """Return the cells of `samples`, with no decimal point in a whole number whose channel may be an integer one.

    A packet or an array of doubles does not declare such channels. A layout that has revisions does.
    """
    cells = format_numbers(samples)
    if samples.dtype == np.float64:
        integer_mask = (np.abs(samples) <= MAX_EXACT_INTEGER) & (np.rint(samples) == samples)
        integer_mask &= (samples != 0) | ~np.signbit(samples)
        if layout.revision:
            integer_mask &= [spec.dtype is not None for spec in layout.channel_specs]
        cells[integer_mask] = format_numbers(samples[integer_mask].astype(np.int64))
    return cells


def _format_std(std: Array) -> Array:
    """Return the cells of the non-zero `std`, in single precision unless that would underflow or overflow."""
    cells, limits = np.empty(std.shape, object), np.finfo(np.float32)
    single_mask = (std >= limits.tiny) & (std <= limits.max)
    cells[single_mask] = format_numbers(std[single_mask].astype(np.float32))
    cells[~single_mask] = format_numbers(std[~single_mask])
    return cells


def _format_times(block: Block) -> Array:
    layout, times = block.layout, np.full(len(block), np.nan) if block.times is None else block.times
    if not layout.has_dates:
        unit_seconds = layout.time_unit or parse_time_unit(layout.time_name)
        # Rounding to 15 significant digits removes the floating-point error of the division.
        return format_numbers(
            times if unit_seconds == 1 else np.array([float(f"{time / unit_seconds:.15g}") for time in times.tolist()])
        )
    valid_mask = np.abs(times) < _MAX_TIMESTAMP
    dates = np.rint(np.where(valid_mask, times, 0) * 1e6).astype("datetime64[us]")
    return np.where(valid_mask, np.datetime_as_string(dates, timezone="UTC"), "").astype(object)


def format_numbers(numbers: Array) -> Array:
    """Return for each of `numbers` the shortest string that round-trips in its dtype. NaN gives an empty string."""
    if numbers.dtype.kind == "f" and numbers.dtype.itemsize < 8:
        cells = numbers.astype(str).astype(object)
    else:  # Python's `str` is faster than NumPy's, but formats every float as a double
        cells = np.array(list(map(str, numbers.ravel().tolist())), object).reshape(numbers.shape)
    cells[np.isnan(numbers)] = ""
    return cells
