"""Cubic smoothing splines, with the penalty chosen by generalised cross-validation (GCV).

On fixed knots the spline's roughness is a quadratic form in its values (Reinsch). In that form's eigenbasis smoothing
only attenuates each coefficient, so one decomposition suffices to evaluate every penalty on every curve. The curves
come from one instrument and share one penalty, which is more stable than a separate estimate for each.
"""

from typing import NamedTuple

import numpy as np

from streamer.types import Samples

_PENALTY_COUNT = 200
_MIN_RESIDUAL_DOF_FRACTION = 0.02
"""The minimum residual degrees of freedom, as a fraction of the knots: at 0 the GCV score is 0 / 0."""


class Smoother(NamedTuple):
    basis: Samples
    """Orthonormal columns, from the smoothest to the roughest."""
    gains: Samples
    """The factor by which smoothing multiplies the coefficient of each column of `basis`."""
    noise_variance: float
    """The variance of a measurement about its smooth curve."""
    common_residual: Samples
    """The residual that is common to all curves, and so is not noise: a sharp feature, or one channel's bias."""

    @property
    def predictive_variance(self) -> Samples:
        """The variance of a new measurement about a smoothed curve, at each knot."""
        return self.noise_variance * (1 + self.basis**2 @ self.gains)

    def smooth_curves(self, curves: Samples) -> Samples:
        return (curves @ self.basis * self.gains) @ self.basis.T

    def denoise_curves(self, curves: Samples) -> Samples:
        """Return the smoothed `curves` plus the residual that is common to all curves."""
        return self.smooth_curves(curves) + self.common_residual

    def draw_errors(self, draw_count: int, rng: np.random.Generator) -> Samples:
        """Draw a noise-free curve minus its smoothed measurements, from the spline's posterior (Wahba)."""
        return (
            rng.standard_normal((draw_count, len(self.gains))) * np.sqrt(self.noise_variance * self.gains)
        ) @ self.basis.T


def choose_smoother(knots: Samples, curves: Samples) -> Smoother:
    """Return the smoother that minimises the GCV score over complete `curves`, which are measured at `knots`."""
    eigenvalues, basis = _decompose_roughness(knots)
    penalties = np.geomspace(1e-3 / eigenvalues[-1], 1e2 / eigenvalues[2], _PENALTY_COUNT)
    residual_gains = 1 - 1 / (1 + np.outer(penalties, eigenvalues))
    square_sums, residual_dof = residual_gains**2 @ np.mean((curves @ basis) ** 2, axis=0), residual_gains.sum(axis=1)
    best_index = np.where(
        residual_dof >= _MIN_RESIDUAL_DOF_FRACTION * len(knots), square_sums / residual_dof**2, np.inf
    ).argmin()
    residuals = (curves @ basis * residual_gains[best_index]) @ basis.T
    mean, total_variance = residuals.mean(axis=0), residuals.var(axis=0, ddof=1).sum()
    # James-Stein shrinkage keeps the mean residual only to the extent that it exceeds its sampling error.
    shrinkage = max(1 - total_variance / len(curves) / (mean @ mean or 1.0), 0.0)
    return Smoother(basis, 1 - residual_gains[best_index], total_variance / residual_dof[best_index], shrinkage * mean)


def _decompose_roughness(knots: Samples) -> tuple[Samples, Samples]:
    """Return the ascending eigenvalues, and the eigenvectors, of ∫ f''² for a natural cubic spline f on `knots`."""
    widths = np.diff(knots)
    second_differences = np.diff(np.diff(np.eye(len(knots)), axis=0) / widths[:, None], axis=0)
    gram_matrix = np.diag(widths[:-1] + widths[1:]) / 3 + (np.diag(widths[1:-1], 1) + np.diag(widths[1:-1], -1)) / 6
    # The square root's singular values stay accurate on very uneven knots, where the form's eigenvalues do not.
    _, singular_values, vectors = np.linalg.svd(np.linalg.solve(np.linalg.cholesky(gram_matrix), second_differences))
    return np.r_[0.0, 0.0, singular_values[::-1] ** 2], vectors[::-1].T
