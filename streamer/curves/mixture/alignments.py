"""Alignments of the training curves: unwarped, or with their phase removed.

The warps from registration overfit small features, and are undetermined where the curves are flat. A prior needs only
their systematic part, so two regularised sets are computed. *Smoothed* warps are a smooth fit to the registration,
weighted by the curves' slope. *Low-rank* warps have a few broad modes and free ends, and are refined by least squares.
"""

from typing import NamedTuple

import numpy as np

from streamer.curves.prior.covariance import VARIANCE_FLOOR, CovarianceKernel, evaluate_matern, fit_kernel
from streamer.curves.prior.registration import compute_karcher_warps, resample_cubic, resample_linear
from streamer.types import Samples

_SMOOTHED_LENGTH_SCALE, _LOW_RANK_LENGTH_SCALE = 0.15, 0.6
_MIN_REGISTRATION_POINTS, _MAX_REGISTRATION_POINTS = 50, 100
_MIN_PRECISION = 0.05
"""The relative precision of a registration where the mean curve is flat. It is about 1 at the mean absolute slope."""
_REGISTRATION_NOISE = 0.01
"""The noise variance of a registration at a relative precision of 1, divided by the number of nodes."""
_MODE_COUNT, _GAUSS_NEWTON_ITERATIONS = 8, 4
_EFFECTIVE_RESIDUAL_COUNT = 16
"""The approximate number of independent values in a curve's residual from the mean amplitude."""


class Alignment(NamedTuple):
    curves: Samples
    """(curves, nodes): the aligned curves."""
    displacements: Samples
    """(curves, nodes): each curve's warp minus the identity."""
    kernel: CovarianceKernel


def make_alignments(nodes: Samples, measured_curves: Samples, smooth_curves: Samples) -> dict[str, Alignment]:
    """Return the "measured", "smooth", "smoothed_warp" and "low_rank_warp" alignments of complete curves."""
    kernel, no_displacements = fit_kernel(nodes, measured_curves), np.zeros_like(measured_curves)
    alignments = {
        "measured": Alignment(measured_curves, no_displacements, kernel),
        "smooth": Alignment(smooth_curves, no_displacements, kernel),
    }
    identity, smoothed_displacements = np.linspace(0, 1, len(nodes)), _fit_smoothed_displacements(smooth_curves)
    for name, displacements in (
        ("smoothed_warp", smoothed_displacements),
        ("low_rank_warp", _fit_low_rank_displacements(smooth_curves, smoothed_displacements)),
    ):
        warps = np.maximum.accumulate(identity + displacements, axis=1)
        aligned_smooth, aligned_measured = resample_cubic(smooth_curves, warps), resample_cubic(measured_curves, warps)
        # Smoothing attenuates a sharp feature. After alignment, the mean residual restores it without the noise.
        alignments[name] = Alignment(
            aligned_smooth + (aligned_measured - aligned_smooth).mean(axis=0),
            warps - identity,
            fit_kernel(nodes, aligned_measured),
        )
    return alignments


def _fit_smoothed_displacements(curves: Samples) -> Samples:
    """Return the posterior mean of a Gaussian process with fixed ends, given the registration as noisy data."""
    node_count = curves.shape[1]
    identity = np.linspace(0, 1, node_count)
    positions = np.linspace(0, 1, np.clip(node_count, _MIN_REGISTRATION_POINTS, _MAX_REGISTRATION_POINTS))
    warps = resample_linear(
        compute_karcher_warps(resample_cubic(curves, positions), penalty=1.0, max_iterations=3), identity
    )
    absolute_slope = np.abs(np.gradient(resample_cubic(curves, warps).mean(axis=0)))
    precision = absolute_slope / (absolute_slope.mean() or 1.0) + _MIN_PRECISION
    precision[[0, -1]] = node_count
    covariance = evaluate_matern(np.abs(identity[:, None] - identity) / _SMOOTHED_LENGTH_SCALE)
    return (warps - identity) @ np.linalg.solve(
        covariance + np.diag(_REGISTRATION_NOISE * node_count / precision), covariance
    )


def _fit_low_rank_displacements(curves: Samples, initial_displacements: Samples) -> Samples:
    """Fit, by Gauss-Newton steps, the displacements that align `curves` to their mean up to an offset and a gain."""
    node_count = curves.shape[1]
    identity = np.linspace(0, 1, node_count)
    eigenvalues, eigenvectors = np.linalg.eigh(
        evaluate_matern(np.abs(identity[:, None] - identity) / _LOW_RANK_LENGTH_SCALE)
    )
    modes = (eigenvectors * np.sqrt(np.abs(eigenvalues))).T[-_MODE_COUNT:]
    coefficients = initial_displacements @ modes.T / eigenvalues[-_MODE_COUNT:]
    prior_variance = np.mean(initial_displacements**2) + VARIANCE_FLOOR
    for _ in range(_GAUSS_NEWTON_ITERATIONS):
        aligned_curves = resample_cubic(curves, identity + coefficients @ modes)
        mean = aligned_curves.mean(axis=0)
        nuisance_basis = np.linalg.qr(np.c_[np.ones(node_count), mean]).Q
        projector = np.eye(node_count) - nuisance_basis @ nuisance_basis.T
        residuals, jacobian = (aligned_curves - mean) @ projector, (modes * np.gradient(mean, identity)) @ projector
        ridge = (np.mean(residuals**2) + VARIANCE_FLOOR) * node_count / _EFFECTIVE_RESIDUAL_COUNT / prior_variance
        normal_matrix = jacobian @ jacobian.T + ridge * np.eye(len(modes))
        coefficients -= np.linalg.solve(normal_matrix, jacobian @ residuals.T + ridge * coefficients.T).T
        coefficients -= coefficients.mean(axis=0)
    return coefficients @ modes
