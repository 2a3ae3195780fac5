"""The candidate priors that the default method combines. Each is a `WarpMixture` built from the training curves.

No single prior suits every kind of curve. Spectra have almost no noise and a few dominant principal components; tissue
profiles vary like a stationary process; heartbeats and growth spurts vary in phase; gestures form clusters. So the
candidates span three families (unwarped, nearest-neighbour and warped), each with several amounts of shrinkage.

In this module, a *component* is a mixture component. A principal component is always written "principal component".
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from streamer.curves.mixture.alignments import Alignment
from streamer.curves.mixture.conditioning import WarpMixture
from streamer.curves.prior import Prior
from streamer.curves.prior.covariance import VARIANCE_FLOOR, evaluate_matern
from streamer.curves.prior.elastic import compute_principal_components
from streamer.curves.prior.registration import invert_warps, resample_cubic
from streamer.types import Mask, Samples

_TAPER_LENGTH_SCALE = 0.35
_VARIANCE_POOLING = 0.2
"""The shrinkage of each node's variance towards the mean variance, for a candidate with a `length_scale`."""
_NEIGHBOR_COUNT, _NEIGHBOR_WEIGHT = 3, 0.4
"""A clustered component is centred this fraction of the way from its curve to the mean of its nearest neighbours."""
_RESIDUAL_WARP_FRACTION = 0.01
"""The fraction of the warps' variance that is added in directions that the training warps do not span."""
_WARP_INFLATION = 1.1
"""The standard deviation of the components' warps, relative to that of the training warps."""
_COPY_WEIGHT, _INNOVATION_WEIGHT = 0.8, 0.6
"""Components beyond one per curve mix a training curve and a new warp with these weights, whose squares sum to 1."""
_HALF_COUPLING_FRACTION, _MIN_COUPLING_FRACTION = 0.6, 0.1
"""The regression of amplitude on a principal component of the warps is halved if that explains
`_HALF_COUPLING_FRACTION` of their variance, and is dropped unless it explains more than `_MIN_COUPLING_FRACTION`."""
_KRONECKER_STEPS = np.r_[(np.sqrt(5) - 1) / 2, np.sqrt([2, 3, 5, 7])]
"""The irrational steps of the low-discrepancy sequence that covers the warps' principal components uniformly."""


class Candidate(NamedTuple):
    alignment: str
    """A key of the result of `make_alignments`."""
    shrinkage: float
    """The weight of the kernel in the covariance. The sample covariance has the remaining weight."""
    taper: float = 0.0
    """The fraction of the sample covariance that decays with distance."""
    nugget: float = 0.0
    """White noise in addition to the measurement noise, as a fraction of the variance."""
    phase_fraction: float = 1.0
    """The fraction of the warps' variance that is within components. The remainder is between components."""
    amplitude_fraction: float = 1.0
    """The fraction of the aligned curves' variance that is within components. Below 1, each is near one training curve."""
    is_clustered: bool = False
    """Whether the covariance within a component is that of training curves about their nearest neighbours.
    `amplitude_fraction` then scales only the kernel."""
    length_scale: float = 0.0
    """If nonzero, a Matérn kernel of this length scale, with no long-range correlation, replaces the fitted kernel."""

    @property
    def complexity(self) -> float:
        """How closely the candidate fits the sample. Warps add 1, since registration used the hold-out curves."""
        return 1 - self.shrinkage + (self.phase_fraction < 1)


CANDIDATES = (
    Candidate("measured", shrinkage=1e-4, nugget=1e-7),
    Candidate("smooth", shrinkage=0.1, taper=1.0, nugget=0.003),
    Candidate("smooth", shrinkage=1.0),
    Candidate("smooth", shrinkage=1.0, nugget=0.01, length_scale=0.05),
    Candidate("smooth", shrinkage=1.0, nugget=0.3, length_scale=0.15),
    Candidate("smooth", shrinkage=0.1, nugget=0.05, amplitude_fraction=0.03),
    Candidate("smooth", shrinkage=0.1, nugget=0.03, amplitude_fraction=0.02, is_clustered=True),
    Candidate("smooth", shrinkage=0.01, nugget=0.3, amplitude_fraction=0.3, is_clustered=True),
    Candidate("smoothed_warp", shrinkage=0.03, nugget=0.002, phase_fraction=0.01),
    Candidate("smoothed_warp", shrinkage=0.5, phase_fraction=0.004),
    Candidate("smoothed_warp", shrinkage=0.2, nugget=0.05, phase_fraction=0.02, amplitude_fraction=0.25),
    Candidate("low_rank_warp", shrinkage=0.03, nugget=0.002, phase_fraction=0.01),
    Candidate("low_rank_warp", shrinkage=0.5, phase_fraction=0.004),
    Candidate("low_rank_warp", shrinkage=0.2, nugget=0.05, phase_fraction=0.02, amplitude_fraction=0.25),
)


class MixtureBuilder:
    """Builds mixtures from the training curves in `training_mask`. A warped one has `component_count` components."""

    def __init__(
        self,
        prior: Prior,
        alignments: dict[str, Alignment],
        training_mask: Mask,
        component_count: int,
        rng: np.random.Generator,
    ) -> None:
        self._component_count, self._rng, self._noise_variance = component_count, rng, prior.smoother.noise_variance
        self._lags = np.abs(prior.nodes[:, None] - prior.nodes)
        self._taper = evaluate_matern(self._lags / _TAPER_LENGTH_SCALE)
        self._stats = {name: _AlignmentStats(alignment, training_mask) for name, alignment in alignments.items()}

    def build_mixture(self, candidate: Candidate) -> WarpMixture:
        stats, is_warped = self._stats[candidate.alignment], candidate.phase_fraction < 1
        make_components = self._make_warped_components if is_warped else self._make_unwarped_components
        means, positions, residuals = make_components(stats, candidate)
        sample_covariance = residuals.T @ residuals / (len(residuals) - 1)
        variances, kernel = sample_covariance.diagonal(), stats.kernel
        if candidate.length_scale:
            std = np.sqrt(variances + _VARIANCE_POOLING * (variances.mean() - variances))
            kernel = np.outer(std, std) * evaluate_matern(self._lags / candidate.length_scale)
        taper = 1 - candidate.taper + candidate.taper * self._taper
        covariance = (1 - candidate.shrinkage) * sample_covariance * taper
        covariance += candidate.shrinkage * candidate.amplitude_fraction * kernel
        if is_warped:
            scaled_slope = stats.slope * _RESIDUAL_WARP_FRACTION * np.mean(stats.displacements**2)
            covariance += np.outer(stats.slope, scaled_slope) * self._taper
        # The sample covariance of unsmoothed curves already includes their noise.
        noise_variance = (
            candidate.shrinkage * stats.noise_variance
            if candidate.alignment == "measured"
            else np.maximum(stats.noise_variance, self._noise_variance)
        )
        nugget = candidate.nugget * (variances + np.sort(variances)[len(variances) // 2]) / 2
        return WarpMixture(means, positions, covariance, noise_variance + nugget + VARIANCE_FLOOR)

    def _make_unwarped_components(
        self, stats: _AlignmentStats, candidate: Candidate
    ) -> tuple[Samples, Samples, Samples]:
        """Return the components' means and positions, and a sample of the residuals within a component."""
        curves, node_count = stats.centered_curves, len(stats.mean)
        if candidate.is_clustered:
            gram_matrix = curves @ curves.T
            neighbor_indices = np.argsort(gram_matrix.diagonal() - 2 * gram_matrix, axis=1)[:, 1 : _NEIGHBOR_COUNT + 1]
            centers = curves + _NEIGHBOR_WEIGHT * (curves[neighbor_indices].mean(axis=1) - curves)
            residuals = (curves[:, None] - curves[neighbor_indices]).reshape(-1, node_count) / np.sqrt(2)
        else:
            centers = (
                np.sqrt(1 - candidate.amplitude_fraction) * curves[: None if candidate.amplitude_fraction < 1 else 1]
            )
            residuals = np.sqrt(candidate.amplitude_fraction) * curves
        return stats.mean + centers, np.arange(node_count, dtype=float)[None], residuals

    def _make_warped_components(self, stats: _AlignmentStats, candidate: Candidate) -> tuple[Samples, Samples, Samples]:
        """Return the same arrays as `_make_unwarped_components`, with a different warp for each component.

        Within a component the warp varies little, so its effect is linearised as slope times displacement.
        """
        (curve_count, node_count), component_count = stats.centered_curves.shape, self._component_count
        phase_fraction, amplitude_fraction = candidate.phase_fraction, candidate.amplitude_fraction
        scores, coupled_amplitudes = stats.phase_regression
        indices, offsets = np.arange(component_count)[:, None], self._rng.random(len(_KRONECKER_STEPS))
        quantiles = np.hstack(((indices + 0.5) / component_count, (indices * _KRONECKER_STEPS + offsets) % 1))
        quantiles = quantiles.clip(0.005, 0.995)
        # Each component is a linear combination of the training curves, with one row of `weights`.
        weights = _WARP_INFLATION * ndtri(quantiles[:, : scores.shape[1]]) @ scores.T / (curve_count - 1)
        if amplitude_fraction < 1:
            copies = np.eye(curve_count)[np.arange(component_count) % curve_count]
            perturbed_copies = _COPY_WEIGHT * copies + _INNOVATION_WEIGHT * self._rng.permutation(weights)
            weights = np.vstack((np.eye(curve_count), perturbed_copies))[:component_count]
        warps = stats.mean_warp + np.sqrt(1 - phase_fraction) * weights @ stats.displacements
        positions, uncoupled_amplitudes = (
            invert_warps(np.maximum.accumulate(warps, axis=1)),
            stats.centered_curves - coupled_amplitudes,
        )
        centers = weights @ (
            np.sqrt(1 - phase_fraction) * coupled_amplitudes + np.sqrt(1 - amplitude_fraction) * uncoupled_amplitudes
        )
        means = resample_cubic(stats.mean + centers, positions)
        residuals = (
            np.sqrt(phase_fraction) * (coupled_amplitudes - stats.displacements * stats.slope)
            + np.sqrt(amplitude_fraction) * uncoupled_amplitudes
        )
        return means, positions * (node_count - 1), residuals


class _AlignmentStats:
    """The statistics of the curves in `training_mask` that all candidates with one `alignment` share."""

    def __init__(self, alignment: Alignment, training_mask: Mask) -> None:
        curves, displacements = alignment.curves[training_mask], alignment.displacements[training_mask]
        identity_warp = np.linspace(0, 1, alignment.curves.shape[1])
        self.kernel, self.noise_variance = alignment.kernel.compute_covariance(curves)
        self.mean, self.mean_warp = curves.mean(axis=0), identity_warp + displacements.mean(axis=0)
        self.centered_curves, self.displacements = curves - self.mean, displacements - displacements.mean(axis=0)
        self.slope = np.gradient(self.mean, identity_warp[1])

    @cached_property
    def phase_regression(self) -> tuple[Samples, Samples]:
        """Each curve's scores on the warps that change the mean most, and the amplitude that they predict."""
        _, _, scores, explained_fractions = compute_principal_components(self.displacements * self.slope, 0.999)
        coupling_factors = (
            explained_fractions
            / (explained_fractions + _HALF_COUPLING_FRACTION)
            * (explained_fractions > _MIN_COUPLING_FRACTION)
        )
        return (
            scores[:, : len(_KRONECKER_STEPS) + 1],
            scores * coupling_factors @ (scores.T @ self.centered_curves) / (len(scores) - 1),
        )
