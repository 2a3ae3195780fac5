"""Builds the grid that mosaics are extracted from: frames at uniform intervals."""

import numpy as np

from streamer.types import Mask, Samples

_MIN_INTERVAL_COUNT = 8  # to estimate the nominal interval


def make_uniform_grid(
    frames: Samples, mask: Mask, positions: Samples | None, mosaic_height: int
) -> tuple[Samples, Mask]:
    """Return `frames` and `mask` with empty frames inserted in long intervals, so that no mosaic spans a long jump."""
    if positions is not None and len(positions) > 1:
        intervals = np.diff(positions)
        # The upper quartile, because a sonar that sends two swaths per ping has every other interval near 0.
        nominal_interval = (
            max(np.sort(intervals)[3 * len(intervals) // 4], 1.0) if len(intervals) >= _MIN_INTERVAL_COUNT else 1.0
        )
        rows = np.append(0, np.rint(intervals / nominal_interval).clip(1, mosaic_height).cumsum()).astype(np.int64)
        if rows[-1] >= len(rows):
            grid = np.full((rows[-1] + 1, frames.shape[1]), np.nan)
            grid_mask = np.zeros(grid.shape, np.bool_)
            grid[rows], grid_mask[rows] = frames, mask
            return grid, grid_mask
    return np.ascontiguousarray(frames), np.ascontiguousarray(mask)
