"""Extracts overlapping mosaics from a grid, and averages their estimates where they overlap."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.types import Array, Mask, Samples

MIN_OBSERVED_COUNT = 3
"""The observed samples that a mosaic needs: one for its level, and two to distinguish the mixture components."""

MAX_NORMALIZED_VALUE = 1e9
"""In units of the value scale, from the level. Its square, times any entry of Λ, is finite in float32."""


class MosaicBatch(NamedTuple):
    """M mosaics of N samples each, in row-major order."""

    kept_indices: Array
    """The index of each mosaic among those requested."""
    corners: Array
    """The flat index of each mosaic's first sample."""
    levels: Samples
    """The mean of each mosaic's observed samples."""
    samples: Array
    """(M, N) in float32: the difference from the level in units of the value scale, or 0 where missing."""
    missing_mask: Mask


class OverlapMeans(NamedTuple):
    """Weighted means over the mosaics that contain each sample to fill. All three are 0 where there is no mosaic."""

    values: Samples
    variances: Samples
    support: Samples
    """The fraction of those mosaics' samples that are observed."""


def find_centered_corners(flat_indices: Array, grid_shape: tuple[int, ...], mosaic_shape: tuple[int, int]) -> Array:
    """Return the corners of the mosaics centred on `flat_indices`, shifted where necessary to lie inside the grid."""
    frames, channels = np.divmod(flat_indices, grid_shape[1])
    tops = np.minimum(np.maximum(frames - mosaic_shape[0] // 2, 0), grid_shape[0] - mosaic_shape[0])
    lefts = np.minimum(np.maximum(channels - mosaic_shape[1] // 2, 0), grid_shape[1] - mosaic_shape[1])
    return tops * grid_shape[1] + lefts


def find_covering_corners(fill_mask: Mask, mosaic_shape: tuple[int, int], strides: tuple[int, int]) -> Array:
    """Return the corners of a staggered lattice of mosaics that covers `fill_mask`."""
    frame_stride, channel_stride = (
        min(stride, (side + 1) // 2) for stride, side in zip(strides, mosaic_shape, strict=True)
    )
    frames, corner_mask = np.flatnonzero(fill_mask.any(axis=1)), np.zeros(fill_mask.shape, np.bool_)
    _mark_lattice(fill_mask, frames[0], frames[-1], *mosaic_shape, frame_stride, channel_stride, corner_mask)
    return np.flatnonzero(corner_mask)


def extract_mosaics(grid: Samples, corners: Array, mosaic_shape: tuple[int, int], value_scale: float) -> MosaicBatch:
    """Return the mosaics at `corners`, in units of `value_scale`, except those with too few observed samples."""
    mosaic_size = mosaic_shape[0] * mosaic_shape[1]
    buffers = MosaicBatch(
        np.empty(len(corners), np.int64),
        corners.copy(),
        np.empty(len(corners)),
        np.empty((len(corners), mosaic_size), np.float32),
        np.empty((len(corners), mosaic_size), np.bool_),
    )
    kept_count = _gather_mosaics(grid.ravel(), _get_cell_offsets(grid.shape[1], mosaic_shape), value_scale, *buffers)
    return MosaicBatch._make(buffer[:kept_count] for buffer in buffers)


def average_overlaps(
    batch: MosaicBatch,
    variances: Array,
    weights: Array,
    mosaic_shape: tuple[int, int],
    value_scale: float,
    fill_mask: Mask,
) -> OverlapMeans:
    """Average the filled mosaics at `fill_mask`, each weighted by its `weights` entry over the sample's variance."""
    flat_indices = np.flatnonzero(fill_mask)
    sum_rows = np.full(fill_mask.size, -1, np.int32)
    sum_rows[flat_indices] = np.arange(len(flat_indices))
    sums = np.zeros((len(flat_indices), 4))
    _accumulate_overlaps(
        _get_cell_offsets(fill_mask.shape[1], mosaic_shape), value_scale, *batch[1:], variances, weights, sum_rows, sums
    )
    return OverlapMeans._make(sums[:, 1:].T / np.maximum(sums[:, 0], np.finfo(float).tiny))


@lru_cache(maxsize=16)
def _get_cell_offsets(channel_count: int, mosaic_shape: tuple[int, int]) -> Array:
    """Return the flat offsets of a mosaic's samples from its corner."""
    return (np.arange(mosaic_shape[0])[:, None] * channel_count + np.arange(mosaic_shape[1])).ravel()


@jit_kernel
def _mark_lattice(
    fill_mask: Mask,
    first_frame: int,
    last_frame: int,
    height: int,
    width: int,
    frame_stride: int,
    channel_stride: int,
    corner_mask: Mask,
) -> None:
    """Set `corner_mask` for each mosaic of the lattice that overlaps `fill_mask`.

    A mosaic that would cross an edge is shifted inside, so that edges are covered as often as the interior.
    """
    for lattice_row, frame in enumerate(
        range(first_frame - 3 * frame_stride // 2, last_frame + 2 * frame_stride, frame_stride)
    ):
        top = min(max(frame - height // 2, 0), fill_mask.shape[0] - height)
        for channel in range(
            lattice_row * (channel_stride // 2) % channel_stride - channel_stride,
            fill_mask.shape[1] + channel_stride,
            channel_stride,
        ):
            left = min(max(channel - width // 2, 0), fill_mask.shape[1] - width)
            for row in range(max(top, first_frame), min(top + height, last_frame + 1)):
                for column in range(left, left + width):
                    corner_mask[top, left] |= fill_mask[row, column]
                if corner_mask[top, left]:
                    break


@jit_kernel
def _gather_mosaics(
    flat_grid: Samples,
    cell_offsets: Array,
    value_scale: float,
    kept_indices: Array,
    corners: Array,
    levels: Samples,
    samples: Array,
    missing_mask: Mask,
) -> int:
    """Write the mosaics that are kept to the front of every output array, and return their number."""
    kept_count, values = 0, np.empty(len(cell_offsets))
    for mosaic, corner in enumerate(corners):
        for cell in range(len(cell_offsets)):
            values[cell] = flat_grid[corner + cell_offsets[cell]]
        level, observed_count = 0.0, 0
        for cell in range(len(cell_offsets)):
            missing_mask[kept_count, cell] = is_missing = np.isnan(values[cell])
            level += 0.0 if is_missing else values[cell]
            observed_count += not is_missing
        if observed_count >= MIN_OBSERVED_COUNT:
            level /= observed_count
            for cell in range(len(cell_offsets)):
                normalized_value = min(
                    max((values[cell] - level) / value_scale, -MAX_NORMALIZED_VALUE), MAX_NORMALIZED_VALUE
                )
                samples[kept_count, cell] = 0.0 if missing_mask[kept_count, cell] else normalized_value
            kept_indices[kept_count], corners[kept_count], levels[kept_count] = mosaic, corner, level
            kept_count += 1
    return kept_count


@jit_kernel
def _accumulate_overlaps(
    cell_offsets: Array,
    value_scale: float,
    corners: Array,
    levels: Samples,
    samples: Array,
    missing_mask: Mask,
    variances: Array,
    weights: Array,
    sum_rows: Array,
    sums: Samples,
) -> None:
    """Accumulate in `sums` the total weight, then each weighted field of `OverlapMeans`.

    `sum_rows` maps a flat index to its row of `sums`, or to -1 if that sample is not to be filled.
    """
    missing_cells = np.empty(len(cell_offsets) + 1, np.int64)
    for mosaic in range(len(corners)):
        missing_count = 0
        for cell in range(len(cell_offsets)):
            missing_cells[missing_count] = cell
            missing_count += missing_mask[mosaic, cell]
        for i in range(missing_count):
            cell = missing_cells[i]
            row, variance = sum_rows[corners[mosaic] + cell_offsets[cell]], float(variances[mosaic, cell])
            if row >= 0 and variance > 0:
                weight = weights[mosaic] / variance
                sums[row, 0] += weight
                sums[row, 1] += weight * (levels[mosaic] + value_scale * samples[mosaic, cell])
                sums[row, 2] += weight * variance * value_scale * value_scale
                sums[row, 3] += weight * (1 - missing_count / len(cell_offsets))
