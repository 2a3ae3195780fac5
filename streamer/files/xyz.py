"""Writes XYZ text: one line per sounding or cell, with its x, y and value.

Programs that read XYZ treat every point as a measurement, so fills are omitted unless `include_fills` is set. Each line
then also has the point's flag and standard deviation.
"""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import numpy as np

from streamer.errors import InputError
from streamer.files.block import FileBlock, enumerate_blocks, get_flags, get_std
from streamer.files.reader import Reader
from streamer.files.rows import format_numbers
from streamer.files.sonar.positions import compute_beam_positions
from streamer.flags import FILLED, UNFILLED
from streamer.types import Array

log = logging.getLogger(__name__)

_DEGREE_DECIMALS = 9  # a resolution of 0.1 mm


def write_xyz(path: Path, reader: Reader, blocks: Iterable[FileBlock], include_fills: bool = False) -> None:
    unlocated_count = np.intp(0)
    with path.open("w", encoding="ascii", newline="") as file:
        for row_slice, block in enumerate_blocks(blocks):
            flags = get_flags(block)
            output_mask = flags & (UNFILLED if include_fills else UNFILLED | FILLED) == 0
            if reader.geometry:
                rows, columns = np.nonzero(output_mask)
                x, y = reader.geometry.compute_cell_centers(rows + row_slice.start, columns)
            elif "longitude" in block.ancillary_arrays:
                x, y = (degrees[output_mask].round(_DEGREE_DECIMALS) for degrees in compute_beam_positions(block))
            else:
                raise InputError(f"{reader.path}: XYZ is written from a multibeam file or a georeferenced grid only")
            ancillary_columns = (
                [flags[output_mask], get_std(block)[output_mask].astype(np.float32)] if include_fills else []
            )
            unlocated_count += np.count_nonzero(~np.isfinite(x + y))
            _write_points(file, x, y, block.samples[output_mask], *ancillary_columns)
        for detections in reader.iter_extra_detections():
            accepted_detections = detections[~detections["rejected"]]
            ancillary_columns = [np.zeros(len(accepted_detections), np.uint8)] * 2 * include_fills
            _write_points(
                file,
                accepted_detections["longitude"].round(_DEGREE_DECIMALS),
                accepted_detections["latitude"].round(_DEGREE_DECIMALS),
                accepted_detections["depth"],
                *ancillary_columns,
            )
    if unlocated_count:
        log.warning("%s omits %d soundings that have no position; .nc output keeps them", path.name, unlocated_count)


def _write_points(file: TextIO, *columns: Array) -> None:
    """Write one line per point. The first two `columns` are x and y; a point is skipped unless both are finite."""
    finite_mask = np.isfinite(columns[0] + columns[1])
    cells = (np.where(np.isnan(column), "nan", format_numbers(column))[finite_mask].tolist() for column in columns)
    file.writelines(" ".join(point) + "\n" for point in zip(*cells, strict=True))
