"""Reads an Esri or GRASS ASCII grid, and rewrites it with its fills. The header and all other cells are copied verbatim.

GDAL would round the cells to single precision, and read any that is not a number as 0.
"""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import batched, chain, islice, takewhile
from pathlib import Path

import numpy as np

from streamer.errors import InputError
from streamer.files.block import FileBlock, get_flags, get_missing_value, get_std
from streamer.files.encoding import PROBE_BYTES, detect_encoding
from streamer.files.metadata import Metadata, MetadataItems, select_present
from streamer.files.npy import AppendableArray
from streamer.files.reader import (
    BLOCK_SAMPLES,
    RasterGeometry,
    Reader,
    ReadOptions,
    check_size,
    translate_parse_errors,
)
from streamer.files.rows import format_numbers
from streamer.files.sidecars import SidecarReader, get_sidecar_path, tee_originals
from streamer.flags import FILLED, UNFILLED
from streamer.types import Array, Layout

_HEADER_LINE = re.compile(
    r"\s*(?:(ncols|nrows|[xy]llc\w+|cellsize|d[xy]|nodata\w*|[a-z]+(?=:)):?\s*(\S+)\s*)?", re.IGNORECASE
)
_NON_INT32 = re.compile(r"[^-+\d\s]|\d{10}")
_NODATA_TOLERANCE = 1e-6  # relative; a header may print the lowest 32-bit float with more digits than the cells do
_MAX_HEADER_LINES = 100


class AsciiGridReader(Reader):
    default_profile, is_compressed = "grid", False
    frame_count: int

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.projection_path = path.with_suffix(".prj")
        with translate_parse_errors(path, "an ASCII grid"):
            with path.open("rb") as binary_file:
                self._encoding = detect_encoding(binary_file.read(PROBE_BYTES)) or "utf-8"
            with path.open(encoding=self._encoding, newline="") as file:
                matches = list(takewhile(bool, map(_HEADER_LINE.fullmatch, islice(file, _MAX_HEADER_LINES))))
            self.header_lines = [match[0] for match in matches if match]
            header = _Header((match[1].lower(), match[2]) for match in matches if match and match[1])
            self._nodata_text = header.get("nodata_value") or header.get("nodata") or header.get("null", "*")
            is_grass = "north" in header
            size_keys = ("rows", "cols") if is_grass else ("nrows", "ncols")
            self.frame_count, column_count = (int(header[key]) for key in size_keys)
            check_size(path, self.frame_count, column_count, np.dtype(np.float64))
            transform = _compute_grass_transform(header) if is_grass else _compute_esri_transform(header)
            self.geometry = RasterGeometry(transform, self._read_crs())
            self.layout = Layout(column_count, self._scan_cells(self.frame_count * column_count))
        self._sidecars = SidecarReader(path, self.frame_count, column_count)

    def __iter__(self) -> Iterator[FileBlock]:
        cells, layout = self.iter_cells(), self.layout
        for row_slice in self.iter_block_slices():
            with translate_parse_errors(self.path, "an ASCII grid"):
                values = self._parse_cells(islice(cells, (row_slice.stop - row_slice.start) * layout.channel_count))
            missing_mask = np.isnan(values := values.reshape(-1, layout.channel_count))
            samples = np.where(missing_mask, get_missing_value(layout.dtype), values).astype(layout.dtype)
            block = self._sidecars.attach_arrays(FileBlock(layout, samples), row_slice)
            block.flags = missing_mask * np.uint8(UNFILLED) | get_flags(block)
            yield block

    def iter_cells(self) -> Iterator[str]:
        """Yield the text of each cell. A row may span several lines."""
        with self.path.open(encoding=self._encoding) as file:
            yield from chain.from_iterable(map(str.split, islice(file, len(self.header_lines), None)))

    def describe_structure(self) -> list[str]:
        return ["an ASCII grid", "no times", "filled along rows and columns"]

    def list_metadata(self) -> MetadataItems:
        has_other_projection = self.projection_path.is_file() and not (self.geometry and self.geometry.crs)
        return super().list_metadata() | select_present([(has_other_projection, "the .prj file", Metadata.ASCII_GRID)])

    def _read_crs(self) -> str:
        """Return the well-known text in the .prj file, or "" if there is none or it has ArcInfo's older syntax."""
        text = self.projection_path.read_text("utf-8-sig", "replace").strip() if self.projection_path.is_file() else ""
        return text if re.match(r"\w+\[", text) else ""

    def _scan_cells(self, expected_count: int) -> np.dtype[np.generic]:
        """Check the number of cells, set `has_decimal_comma`, and return the dtype of the cells."""
        cell_count, has_decimals, self.has_decimal_comma = 0, False, False
        for cells in batched(self.iter_cells(), BLOCK_SAMPLES, strict=False):
            text = " ".join(cell for cell in cells if cell != self._nodata_text)
            cell_count, has_decimals = cell_count + len(cells), has_decimals or bool(_NON_INT32.search(text))
            self.has_decimal_comma |= "," in text
        if cell_count != expected_count:
            raise InputError(f"{self.path}: has {cell_count:,} cells, but its header specifies {expected_count:,}")
        return np.dtype(np.float64 if has_decimals else np.int32)

    def _parse_cells(self, cells: Iterable[str]) -> Array:
        """Return `cells` as doubles, with NaN for the no-data value."""
        nodata_text = self._nodata_text
        values = np.array([np.nan if cell == nodata_text else _parse_number(cell) for cell in cells])
        if re.match(r"[-+]?\.?\d", nodata_text):
            nodata = _parse_number(nodata_text)
            values[np.isclose(values, nodata, rtol=_NODATA_TOLERANCE * (abs(nodata) > 2**64), atol=0)] = np.nan
        return values


class _Header(dict[str, str]):
    def __missing__(self, key: str) -> str:
        raise ValueError(f"the header has no {key}")

    def get_number(self, key: str) -> float:
        return _parse_number(self[key])


def _compute_esri_transform(header: _Header) -> tuple[float, ...]:
    width, height = (header.get_number(key if key in header else "cellsize") for key in ("dx", "dy"))
    left, bottom = (
        header.get_number(f"{axis}llcenter") - size / 2
        if f"{axis}llcenter" in header
        else header.get_number(f"{axis}llcorner")
        for axis, size in (("x", width), ("y", height))
    )
    return width, 0.0, left, 0.0, -height, bottom + height * header.get_number("nrows")


def _compute_grass_transform(header: _Header) -> tuple[float, ...]:
    if "multiplier" in header and header.get_number("multiplier") != 1:
        raise ValueError("a multiplier is not supported")
    north, south, east, west, rows, columns = map(header.get_number, ("north", "south", "east", "west", "rows", "cols"))
    return (east - west) / columns, 0.0, west, 0.0, (south - north) / rows, north


def _parse_number(text: str) -> float:
    return float(text.replace(",", "."))


def write_ascii_grid(path: Path, reader: AsciiGridReader, blocks: Iterable[FileBlock]) -> None:
    frame_shape, input_cells = (reader.layout.channel_count,), reader.iter_cells()
    line_ending = reader.header_lines[0][len(reader.header_lines[0].rstrip("\r\n")) :]
    with (
        path.open("w", encoding="utf-8", newline="") as file,
        closing(AppendableArray(get_sidecar_path(path, "flags"), np.dtype(np.uint8), frame_shape)) as flags,
        closing(AppendableArray(get_sidecar_path(path, "std"), np.dtype(np.float64), frame_shape)) as std,
    ):
        file.writelines(reader.header_lines)
        for block in tee_originals(path, blocks):
            cells = np.array(list(islice(input_cells, block.samples.size)), object).reshape(block.samples.shape)
            fills = format_numbers(block.samples[filled_mask := get_flags(block) & FILLED > 0])
            cells[filled_mask] = [fill.replace(".", ",") for fill in fills] if reader.has_decimal_comma else fills
            file.writelines(" ".join(row) + line_ending for row in cells.tolist())
            flags.append_frames(get_flags(block))
            std.append_frames(get_std(block))
    if reader.projection_path.is_file():
        shutil.copyfile(reader.projection_path, path.with_suffix(".prj"))
