"""Falls back to linear interpolation where mosaics have too few samples: inside a wide gap, or before the first fit."""

import numpy as np

from streamer.estimators.surface.kernels.brownian_bridge import estimate_variance_rates, interpolate_linear
from streamer.estimators.surface.kernels.mosaics import OverlapMeans
from streamer.types import Array, Mask, Samples

_CROSSOVER_SUPPORT = 0.03  # the support at which the two models are weighted by their variances alone
_MAX_FALLBACK_SUPPORT = 0.3  # the support at which the linear estimate has 1/1000 of that weight, and is skipped


def has_low_support(fills: OverlapMeans) -> Mask:
    """Return the mask of `fills` whose support is low enough for linear interpolation to contribute."""
    return fills.support < _MAX_FALLBACK_SUPPORT


def apply_fallback(
    fills: OverlapMeans, samples: Samples, positions: Samples, flat_indices: Array, grid: Samples
) -> tuple[Samples, Samples]:
    """Return the values and standard deviations at `flat_indices` of `samples`, given the `fills` from `grid`."""
    values, variances = fills.values.copy(), fills.variances.copy()
    fallback_indices = np.flatnonzero(has_low_support(fills))
    if len(fallback_indices):
        linear_estimate = interpolate_linear(
            samples, positions, flat_indices[fallback_indices], estimate_variance_rates(grid)
        )
        values[fallback_indices], variances[fallback_indices] = _blend_estimates(
            OverlapMeans._make(field[fallback_indices] for field in fills), *linear_estimate
        )
    return values, np.sqrt(variances)


def fill_remaining(samples: Samples, std: Samples, fill_mask: Mask, positions: Samples) -> None:
    """Interpolate from other fills, in place, the samples that have no observed sample in their frame or channel."""
    remaining_mask = fill_mask & np.isnan(samples)
    if remaining_mask.any():
        flat_indices = np.flatnonzero(remaining_mask)
        values, variances = interpolate_linear(samples, positions, flat_indices, estimate_variance_rates(samples))
        source_std, _ = interpolate_linear(
            np.where(np.isnan(samples), np.nan, std), positions, flat_indices, (1.0, 1.0)
        )
        samples[remaining_mask], std[remaining_mask] = values, np.sqrt(variances + source_std**2)


def _blend_estimates(fills: OverlapMeans, linear_values: Samples, linear_variances: Samples) -> tuple[Samples, Samples]:
    """Return the mean and variance of a mixture of both estimates. The linear weight falls as the support cubed."""
    values, variances, support = fills
    mosaic_only_mask = np.isnan(linear_values) & (support > 0)
    linear_values, linear_variances = (
        np.where(mosaic_only_mask, values, linear_values),
        np.where(mosaic_only_mask, variances, linear_variances),
    )
    linear_weight, differences = np.ones(len(linear_values)), linear_values - values
    np.divide(
        variances,
        variances + linear_variances * (support / _CROSSOVER_SUPPORT) ** 3,
        out=linear_weight,
        where=variances > 0,
    )
    return (
        values + linear_weight * differences,
        (1 - linear_weight) * (variances + linear_weight * differences**2) + linear_weight * linear_variances,
    )
