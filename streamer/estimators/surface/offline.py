"""Fills a complete surface tile by tile, so that each region has its own mixture and memory use is bounded."""

from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np

from streamer.estimators.outliers.surface import mask_outliers
from streamer.estimators.surface.estimator import SurfaceEstimator
from streamer.estimators.surface.fallback import apply_fallback, fill_remaining
from streamer.estimators.surface.kernels.variograms import MixtureConfig
from streamer.estimators.surface.preset import SurfacePreset
from streamer.estimators.surface.roughness import scale_std_by_roughness
from streamer.estimators.surface.uniform_grid import make_uniform_grid
from streamer.profile import Estimate
from streamer.types import Mask, Samples

_TILE_SIDE = 400  # cells, for a square tile; a narrow surface has longer tiles of the same area
_MARGIN_CELLS = 24  # around the samples to fill; the margin is training data too


def estimate_missing(
    samples: Samples, fill_mask: Mask, positions: Samples | None, preset: SurfacePreset, config: MixtureConfig
) -> Estimate:
    """Implement `Profile.estimate_missing` for a surface. The spectrum is that of the tile with the most fills."""
    mask_outliers(samples)
    times = np.arange(float(len(samples))) if positions is None else positions
    std, pending_fills = np.zeros(samples.shape), []
    max_fill_count, compute_spectrum = 0, None
    for tile, interior in _iterate_tiles(fill_mask):
        tile_mask = np.zeros(samples[tile].shape, np.bool_)
        tile_mask[interior] = fill_mask[tile][interior]
        tile_config = config.limit_mosaic_shape(tile_mask.shape)
        grid, grid_mask = make_uniform_grid(
            samples[tile], tile_mask, None if positions is None else positions[tile[0]], tile_config.mosaic_shape[0]
        )
        estimator = SurfaceEstimator(preset, tile_config)
        estimator.fit_model(grid)
        estimator.calibrate_model(grid, grid_mask, lookahead_frames=len(grid))
        frames, channels = np.nonzero(tile_mask)
        # These index the whole surface, because linear interpolation may use samples outside the tile.
        flat_indices = (frames + tile[0].start) * samples.shape[1] + channels + tile[1].start
        values, fill_std = apply_fallback(estimator.fill_gaps(grid, grid_mask), samples, times, flat_indices, grid)
        std[tile][tile_mask] = scale_std_by_roughness(grid, grid_mask, values, fill_std)
        pending_fills.append((flat_indices, values))
        if len(values) > max_fill_count and (tile_spectrum := estimator.capture_spectrum()):
            max_fill_count, compute_spectrum = len(values), tile_spectrum
    for flat_indices, values in pending_fills:  # written last, so that no tile is trained on another's fills
        samples.put(flat_indices, values)
    fill_remaining(samples, std, fill_mask, times)
    return Estimate(samples, std, compute_spectrum=compute_spectrum)


def _iterate_tiles(fill_mask: Mask) -> Iterator[tuple[tuple[slice, slice], tuple[slice, slice]]]:
    """Yield each tile that has samples to fill, cropped to them plus a margin, and its interior without the margin."""
    height, width = fill_mask.shape
    column_count = max(round(width / max(_TILE_SIDE, _TILE_SIDE**2 / height)), 1)
    row_count = max(round(height * width / column_count / _TILE_SIDE**2), 1)
    for (top, bottom), (left, right) in product(_split_range(height, row_count), _split_range(width, column_count)):
        tile_mask = fill_mask[top:bottom, left:right]
        if tile_mask.any():
            (rows, interior_rows), (columns, interior_columns) = (
                _crop_axis(tile_mask.max(axis=1), top),
                _crop_axis(tile_mask.max(axis=0), left),
            )
            yield (rows, columns), (interior_rows, interior_columns)


def _split_range(length: int, part_count: int) -> Iterator[tuple[int, int]]:
    return pairwise(length * part // part_count for part in range(part_count + 1))


def _crop_axis(axis_mask: Mask, offset: int) -> tuple[slice, slice]:
    """Return the extent of `axis_mask`, which starts at `offset`, plus the margin, and the extent relative to that."""
    first_index, last_index = (offset + np.flatnonzero(axis_mask)[[0, -1]]).tolist()
    start = max(first_index - _MARGIN_CELLS, 0)
    return slice(start, last_index + 1 + _MARGIN_CELLS), slice(first_index - start, last_index + 1 - start)
