"""Stochastic imputation of fragments, which serve as training curves when too few curves are complete.

One Gaussian model is fitted to all the fragments. Its covariance is initialised to the maximum-likelihood kernel and
refined by expectation-maximisation (EM). Between two intervals that no curve spans, it remains that of the kernel.
Missing values are drawn from the model, since its conditional mean would understate their variance and roughness.
"""

import numpy as np

from streamer.curves.prior.covariance import apply_precision, fit_kernel
from streamer.types import Samples

_ITERATION_COUNT = 10
_KERNEL_PSEUDOCOUNT = 3.0
"""The weight of the kernel in each EM iteration, as a number of curves."""
_LOCAL_VALUE_COUNT = 10
"""The initial mean averages about this many values around each node."""


def impute_fragments(nodes: Samples, fragments: Samples, rng: np.random.Generator) -> Samples:
    """Return `fragments` with each NaN replaced by a conditional draw. Each fragment must have at least one value."""
    observed_mask, (curve_count, node_count) = ~np.isnan(fragments), fragments.shape
    values, initial_curves = np.nan_to_num(fragments), _compute_initial_curves(fragments)
    kernel, noise_variance = fit_kernel(nodes, initial_curves, observed_mask).compute_covariance(initial_curves)
    mean, covariance = initial_curves.mean(axis=0), kernel
    for _ in range(_ITERATION_COUNT):
        weighted_residuals, precision_sum = apply_precision(
            covariance + np.diag(noise_variance), values - mean, observed_mask
        )
        mean_update = np.linalg.solve(
            np.eye(node_count) + covariance @ precision_sum, covariance @ weighted_residuals.sum(axis=0)
        )
        scatter = (
            curve_count * covariance
            + covariance @ (weighted_residuals.T @ weighted_residuals - precision_sum) @ covariance
        )
        mean = mean + mean_update
        covariance = (scatter + _KERNEL_PSEUDOCOUNT * kernel) / (curve_count + _KERNEL_PSEUDOCOUNT)
        covariance = (covariance + covariance.T) / 2
    covariance += np.diag(noise_variance)
    draws = rng.multivariate_normal(mean, covariance, curve_count, check_valid="ignore", method="eigh")
    return np.where(
        observed_mask, values, draws + apply_precision(covariance, values - draws, observed_mask)[0] @ covariance
    )


def _compute_initial_curves(fragments: Samples) -> Samples:
    """Complete each fragment with a local mean of all `fragments`, plus linear interpolation of its residuals."""
    observed_mask, indices = ~np.isnan(fragments), np.arange(fragments.shape[1])
    value_counts, lags = observed_mask.sum(axis=0), np.abs(indices[:, None] - indices)
    counts_within_lag = np.array([np.bincount(row, value_counts, len(indices)).cumsum() for row in lags])
    radii = np.argmax(counts_within_lag >= min(_LOCAL_VALUE_COUNT, len(fragments)), axis=1)
    weights = np.maximum(1 - lags / (radii[:, None] + 1), 0)
    mean = weights @ np.nansum(fragments, axis=0) / (weights @ value_counts)
    masked_residuals = zip(fragments - mean, observed_mask, strict=True)
    return mean + np.array([np.interp(indices, indices[mask], residual[mask]) for residual, mask in masked_residuals])
