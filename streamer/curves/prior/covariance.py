"""A smooth parametric covariance, which regularises the sample covariance of a small set of curves.

It is a weighted sum of terms. Each term is a stationary kernel, from rough and short to smooth and long, multiplied
along the curve by a *scale function*: a constant, the curves' standard deviation, their local roughness, or the slope
of their mean, which is the first-order effect of a warp. The weights are fitted by maximum likelihood, and most of them
converge to zero.
"""

from typing import NamedTuple

import numpy as np

from streamer.types import Array, Mask, Samples

_ITERATION_COUNT = 12
VARIANCE_FLOOR = 1e-9
"""The white-noise variance, relative to the curves' variance, that keeps every covariance matrix invertible."""
_CONSTANT, _STD, _ROUGHNESS, _SLOPE = range(4)
"""The indices of the scale functions."""


class CovarianceKernel(NamedTuple):
    correlations: Samples
    """(scale functions, nodes, nodes): the weighted sum of the stationary kernels under each scale function."""
    noise_weights: Samples
    """(scale functions,): the weight of white noise under each scale function."""

    def compute_covariance(self, curves: Samples) -> tuple[Samples, Samples]:
        """Return the noise-free covariance and each node's noise variance, with the scale functions of `curves`."""
        scales = _compute_scale_functions(curves)
        return (
            np.einsum("pi,pij,pj->ij", scales, self.correlations, scales),
            self.noise_weights @ scales**2 + VARIANCE_FLOOR,
        )


def evaluate_matern(lags: Samples) -> Samples:
    """Return the Matérn correlation of smoothness 3/2 at `lags`, which are in units of the length scale."""
    return (1 + np.sqrt(3) * lags) * np.exp(-np.sqrt(3) * lags)


def fit_kernel(nodes: Samples, curves: Samples, observed_mask: Mask | None = None) -> CovarianceKernel:
    """Return the maximum-likelihood kernel for `curves`, whose variance must be about 1.

    Values outside `observed_mask` affect the mean and the scale functions, but are left out of the likelihood.
    """
    kernels, scale_indices = _make_stationary_kernels(nodes)
    scales, node_count = _compute_scale_functions(curves)[scale_indices], len(nodes)
    terms = (kernels * scales[:, :, None] * scales[:, None, :]).reshape(len(kernels), -1)
    residuals = (curves - curves.mean(axis=0)) * np.sqrt(len(curves) / (len(curves) - 1))
    weights = np.full(len(terms), 1 / len(terms))
    for _ in range(_ITERATION_COUNT):
        covariance = (weights @ terms).reshape(node_count, node_count) + VARIANCE_FLOOR * np.eye(node_count)
        weighted_residuals, precision_sum = apply_precision(covariance, residuals, observed_mask)
        # The likelihood is stationary where each term's quadratic form equals its expectation, so multiplying the
        # weight by their ratio is a fixed-point iteration.
        quadratic_forms = np.maximum(terms @ (weighted_residuals.T @ weighted_residuals).ravel(), 0)
        weights *= quadratic_forms / np.maximum(terms @ precision_sum.ravel(), VARIANCE_FLOOR)
    weights_by_scale = weights * (scale_indices == np.arange(scale_indices.max() + 1)[:, None])
    white_noise_mask = kernels.sum(axis=(1, 2)) == node_count
    return CovarianceKernel(
        np.tensordot(weights_by_scale * ~white_noise_mask, kernels, 1), weights_by_scale @ white_noise_mask
    )


def apply_precision(covariance: Samples, residuals: Samples, observed_mask: Mask | None) -> tuple[Samples, Samples]:
    """Return each curve's observed `residuals` times their precision matrix, and the sum of those matrices.

    Both are zero-padded at the nodes outside `observed_mask`. None means that every value is observed.
    """
    if observed_mask is None:
        precision = np.linalg.inv(covariance)
        return residuals @ precision, len(residuals) * precision
    weighted_residuals, precision_sum = np.zeros_like(residuals), np.zeros_like(covariance)
    for weighted_residual, residual, row_mask in zip(weighted_residuals, residuals, observed_mask, strict=True):
        submatrix = np.ix_(row_mask, row_mask)
        precision = np.linalg.inv(covariance[submatrix])
        weighted_residual[row_mask] = precision @ residual[row_mask]
        precision_sum[submatrix] += precision
    return weighted_residuals, precision_sum


def _make_stationary_kernels(nodes: Samples) -> tuple[Samples, Array]:
    """Return the stationary kernels on `nodes` in [0, 1], and the index of each kernel's scale function."""
    lags, white_noise = np.abs(nodes[:, None] - nodes), np.eye(len(nodes))
    matern_short, matern_medium, matern_long = (evaluate_matern(lags / length) for length in (0.04, 0.15, 0.6))
    gaussian_short, gaussian_long = (np.exp(-0.5 * np.minimum(lags / length, 20) ** 2) for length in (0.018, 0.06))
    exponential, constant = np.exp(-lags / 0.3), np.ones_like(lags)
    groups = {
        _CONSTANT: (white_noise, exponential, gaussian_short, matern_short, matern_medium, matern_long, constant),
        _STD: (white_noise, exponential, gaussian_long, matern_medium, matern_long, constant),
        _ROUGHNESS: (white_noise, gaussian_short, matern_short, gaussian_long, matern_medium),
        _SLOPE: (matern_short, matern_medium, matern_long),
    }
    return np.concatenate(list(groups.values())), np.repeat(list(groups), [len(group) for group in groups.values()])


def _compute_scale_functions(curves: Samples) -> Samples:
    """Return the scale functions of `curves` as (scale functions, nodes), each with a mean square of about 1."""
    mean = curves.mean(axis=0)
    residuals = curves - mean
    variance, roughness = residuals.var(axis=0), np.gradient(residuals, axis=1).var(axis=0)
    squares = np.array(
        [np.ones(len(mean)), _smooth_binomial(variance), _smooth_binomial(roughness), np.gradient(mean) ** 2]
    )
    return np.sqrt(squares / (squares.mean(axis=1, keepdims=True) + VARIANCE_FLOOR**2))


def _smooth_binomial(values: Samples) -> Samples:
    return np.convolve(np.r_[values[1::-1], values, values[:-3:-1]], np.array([1, 4, 6, 4, 1]) / 16, "valid")
