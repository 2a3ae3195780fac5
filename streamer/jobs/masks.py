"""Applies the user's mask files to the blocks of an input: one marks missing samples, the other those never to fill."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from streamer import files
from streamer.errors import InputError
from streamer.files.block import FileBlock, enumerate_blocks, get_flags, get_float_samples
from streamer.files.npy import StoredArray
from streamer.files.reader import RasterGeometry, Reader
from streamer.flags import EXCLUDED, UNFILLED
from streamer.types import Array, Mask

_MAX_OFFSET_CELLS = 0.05  # a file may store its coordinates in single precision


def apply_masks(reader: Reader, missing_path: Path | None, exclude_path: Path | None) -> Iterator[FileBlock]:
    """Return the blocks of `reader`, flagged UNFILLED and EXCLUDED where the respective mask is true.

    A mask that does not match the input raises `InputError` at once.
    """
    missing_mask, exclude_mask = (_open_mask(path, reader) if path else None for path in (missing_path, exclude_path))

    def flag_block(frame_slice: slice, block: FileBlock) -> FileBlock:
        if missing_mask is not None:
            block.flags = np.where(
                _select_cells(missing_mask, frame_slice, block), np.uint8(UNFILLED), get_flags(block)
            )
        if exclude_mask is not None:
            block.flags = get_flags(block) | _select_cells(exclude_mask, frame_slice, block) * np.uint8(EXCLUDED)
        return block

    return (flag_block(*slice_and_block) for slice_and_block in enumerate_blocks(reader))


def _select_cells(mask: StoredArray | Mask, frame_slice: slice, block: FileBlock) -> Mask:
    return np.nan_to_num(mask[frame_slice][:, : block.layout.channel_count]).astype(np.bool_)


def _open_mask(path: Path, reader: Reader) -> StoredArray | Mask:
    is_array = path.suffix.lower() == ".npy"
    mask = reader.arrange_mask(StoredArray(path, "biuf")) if is_array else _read_raster_mask(path, reader)
    valid_shapes = (reader.frame_count,), (reader.frame_count, reader.layout.channel_count)
    if mask.shape not in (*valid_shapes, (reader.frame_count, 1)):
        raise InputError(
            f"{path}: has shape {mask.shape}, but a mask for {reader.path.name} must be {valid_shapes[0]} or {valid_shapes[1]}"
        )
    return mask


def _read_raster_mask(path: Path, reader: Reader) -> Mask:
    """Return the nonzero cells of `path`, in the row and column order of `reader`. A no-data cell is false."""
    mask_reader = files.open_reader(path)
    mask = np.concatenate([np.nan_to_num(get_float_samples(block)) != 0 for block in mask_reader])
    shape = reader.frame_count or 0, reader.layout.channel_count
    if not (reader.geometry and mask_reader.geometry and sorted(mask.shape) == sorted(shape)):
        return mask
    corners, mask_corners = _compute_corners(reader.geometry, shape), _compute_corners(mask_reader.geometry, mask.shape)
    if reader.geometry.crs and mask_reader.geometry.crs not in ("", reader.geometry.crs):
        from streamer.files.rasters import transform_points

        mask_corners = transform_points(path, mask_corners, mask_reader.geometry.crs, reader.geometry.crs)
    a, b, _, d, e, _ = reader.geometry.transform
    tolerance = _MAX_OFFSET_CELLS * min(np.hypot(a, d), np.hypot(b, e))
    for axis, row_step, column_step in product((0, 1), (1, -1), (1, -1)):  # netCDF's rows often run south to north
        oriented_mask, oriented_corners = (
            array.swapaxes(0, axis)[::row_step, ::column_step] for array in (mask, mask_corners)
        )
        if oriented_mask.shape == shape and np.abs(oriented_corners - corners).max() <= tolerance:
            return oriented_mask
    mask_extent, extent = (
        " to ".join(f"({x:.9g}, {y:.9g})" for x, y in points[[0, 1], [0, 1]]) for points in (mask_corners, corners)
    )
    raise InputError(
        f"{path}: its georeferencing differs from that of {reader.path.name}: its cells run from {mask_extent}, "
        f"not from {extent}; resample the mask to the same grid"
    )


def _compute_corners(geometry: RasterGeometry, shape: tuple[int, ...]) -> Array:
    """Return the centres of the four corner cells, indexed by row, column and coordinate."""
    return np.dstack(geometry.compute_cell_centers(np.array([[0], [shape[0] - 1]]), np.array([0, shape[1] - 1])))
