"""Increases the standard deviation of a fill whose nearest neighbours are rough, and decreases it if they are smooth.

The model has one scale factor per mosaic, but false detections and speckle occur in smaller patches. Roughness is the
magnitude of the *mixed difference*: the second difference along both axes in turn, which is 0 for slopes, heave and
beam patterns. Where the observed samples adjacent to a fill are rougher than those within a mosaic's radius, the fill's
error is larger too.
"""

import numpy as np

from streamer.types import Mask, Samples

_RATIO_EXPONENT = 0.4  # below 1, because the roughness ratio is estimated from few samples
_PRIOR_STRENGTH = 2.0  # the weight of the wide window's mean in the local mean, as a number of samples
_ROUGHNESS_FLOOR = 0.05  # as a fraction of the fill's standard deviation; suppresses rounding errors


def scale_std_by_roughness(grid: Samples, fill_mask: Mask, values: Samples, std: Samples) -> Samples:
    """Return `std` scaled by the relative roughness around each fill. `values` and `std` follow `fill_mask`."""
    filled_grid = grid.copy()
    filled_grid[fill_mask] = values
    roughness = np.abs(np.diff(np.diff(np.pad(filled_grid, 1, "reflect"), 2, axis=0), 2, axis=1)) / 4
    valid_mask = np.isfinite(roughness) & ~fill_mask
    box_sums = _sum_3x3(np.pad((np.where(valid_mask, roughness, 0.0), valid_mask), ((0, 0), (4, 4), (4, 4))), 1)
    (local_sum, local_count), (wide_sum, wide_count) = (
        box_sums[:, 3:-3, 3:-3][:, fill_mask],
        _sum_3x3(box_sums, 3)[:, fill_mask],
    )
    wide_mean = wide_sum / np.maximum(wide_count, 1)
    local_mean = (local_sum + _PRIOR_STRENGTH * wide_mean) / (local_count + _PRIOR_STRENGTH)
    floor = _ROUGHNESS_FLOOR * std + np.finfo(float).tiny
    return std * ((local_mean + floor) / (wide_mean + floor)) ** _RATIO_EXPONENT


def _sum_3x3(planes: Samples, dilation: int) -> Samples:
    """Return the sums of 3 by 3 cells spaced `dilation` apart. Cumulative sums would lose precision to one outlier."""
    rows = planes[:, : -2 * dilation] + planes[:, dilation:-dilation] + planes[:, 2 * dilation :]
    return rows[..., : -2 * dilation] + rows[..., dilation:-dilation] + rows[..., 2 * dilation :]
