"""Fits sixteen mixture components to mosaics that have missing samples, by expectation-maximisation.

Each mixture component starts from a variogram. An iteration completes a batch of mosaics under the current mixture,
adds the conditional covariance of the filled samples, and moves each component towards the covariance of the mosaics
that it is responsible for. Fewer parameters need fewer mosaics: a component's scale adapts after one mosaic, its
eigenvalues after a few, and its eigenvectors only after many. A mosaic's weight is inversely proportional to its scale
factor, so an outlier has no more influence than an inlier.

Every eigenvector is even or odd about the mosaic's centre, as `centrosymmetric` explains.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamer.estimators.eigenbasis import compute_eigenbasis, make_spectrum
from streamer.estimators.surface.kernels.centrosymmetric import (
    compute_sum_and_difference,
    get_half_size,
    split_even_odd,
)
from streamer.estimators.surface.kernels.jacobi import diagonalize_matrices
from streamer.estimators.surface.kernels.lanes import LANE_COUNT
from streamer.estimators.surface.kernels.mixture import MixtureComponents, MosaicPosterior, condition_mosaics
from streamer.estimators.surface.kernels.variograms import MixtureConfig
from streamer.profile import Spectrum
from streamer.types import Array, Mask, Samples

DEGREES_OF_FREEDOM = 4.0
"""Of every mixture component's Student's t distribution."""

# The weight of a mixture component's current state, as an equivalent number of independent mosaics.
_EIGENVALUE_PRIOR_STRENGTH, _EIGENVECTOR_PRIOR_STRENGTH = 1.0, 30.0
_CONDITIONAL_COVARIANCE_WEIGHT = 0.5  # at 1, which is exact EM, a few iterations do not converge from a poor start
_PRIOR_MOSAIC_COUNT = 0.5  # added to each component's count, for its mixture weight
_MIN_RESPONSIBILITY = 0.02  # for a mosaic to contribute to a mixture component
_MAX_CONDITION_NUMBER = 1e6  # that can be solved in float32
_MIN_EIGENVALUE = 1e-7  # in units of the squared value scale
_SCALE_INVARIANT_DEGREES_OF_FREEDOM = 1e-6  # so few that the responsibilities do not depend on a mosaic's scale
_EPSILON = 1e-20


class _ParityBasis(NamedTuple):
    """The even eigenvectors of every mixture component, or the odd ones."""

    eigenvalues: Samples
    """(LANE_COUNT, K)."""
    vectors: Samples
    """(LANE_COUNT, half_size, K): the first half of each eigenvector."""


class MixtureState(NamedTuple):
    """A fitted mixture, as the diagnostics need it."""

    bases: list[_ParityBasis]
    mosaic_counts: Samples
    config: MixtureConfig
    value_scale: float

    def compute_spectrum(self) -> Spectrum:
        """Return the spectrum of `compute_covariance`. Its components are those above the noise floor."""
        return make_spectrum(compute_eigenbasis(self.compute_covariance()).eigenvalues, self.config.rank)

    def compute_covariance(self) -> Samples:
        """Return the components' regularised scale matrices, averaged by their mixture weights, in the data's unit."""
        size = math.prod(self.config.mosaic_shape)
        half_cells = np.minimum(np.arange(size), np.arange(size)[::-1])
        even, odd = (basis.vectors[:, half_cells] for basis in self.bases)
        vectors = np.concatenate((even, odd * np.sign((size - 1) / 2 - np.arange(size))[:, None]), axis=2)
        weights = self.mosaic_counts + _PRIOR_MOSAIC_COUNT
        covariances = vectors * _regularize_eigenvalues(self.bases, self.config)[:, None] @ vectors.mT
        return self.value_scale**2 * np.average(covariances, axis=0, weights=weights)


class MixtureTrainer:
    """Holds each mixture component's eigenbasis. `mixture` is the same model, in the form that conditions mosaics."""

    def __init__(self, config: MixtureConfig, mosaics: Array, missing_mask: Mask) -> None:
        """Scale the initial variograms to `mosaics`, which are overwritten."""
        self._config, self._mosaic_counts = config, np.zeros(LANE_COUNT)
        self._trainable_mask = np.array([[not variogram.has_fixed_shape] for variogram in config.variograms])
        bases, unscaled_eigenvalues = _build_initial_mixture(config)
        noise_variances = condition_mosaics(
            unscaled_eigenvalues, mosaics, missing_mask, _SCALE_INVARIANT_DEGREES_OF_FREEDOM
        ).compute_noise_variances(unscaled_eigenvalues)
        ranks = [int(variogram.roughness_quantile * len(noise_variances)) for variogram in config.variograms]
        scales = (np.sort(noise_variances)[ranks] + _MIN_EIGENVALUE) / unscaled_eigenvalues.noise_variances
        self._bases = [_ParityBasis(basis.eigenvalues * scales[:, None], basis.vectors) for basis in bases]
        self.mixture = _build_mixture(self._bases, self._mosaic_counts, config)

    def update_mixture(self, mosaics: Array, missing_mask: Mask, mosaic_weight: float, history_weight: float) -> None:
        """Run one iteration, which overwrites `mosaics`.

        `mosaic_weight` is below 1 if the mosaics overlap heavily, and `history_weight` discounts earlier mosaics. The
        new covariances are projected on the current eigenbases, so that their scales, diagonals and off-diagonal
        entries can each have their own learning rate.
        """
        posterior = condition_mosaics(self.mixture, mosaics, missing_mask, DEGREES_OF_FREEDOM, with_covariance=True)
        eigenvectors = [basis.vectors.astype(np.float32) for basis in self._bases]
        projections = [
            vectors.mT @ covariance @ vectors
            for vectors, covariance in zip(eigenvectors, _compute_covariances(mosaics, posterior), strict=True)
        ]
        powers = [np.abs(projection.diagonal(axis1=1, axis2=2), dtype=np.float64) for projection in projections]
        power_ratios = np.hstack(powers) / _regularize_eigenvalues(self._bases, self._config)
        scale_ratio = power_ratios.mean(axis=1, keepdims=True) + _EPSILON

        new_counts, old_counts = (
            mosaic_weight * posterior.responsibilities.sum(axis=0, dtype=np.float64)[:, None],
            history_weight * self._mosaic_counts[:, None],
        )
        scale_update = scale_ratio ** (new_counts / (new_counts + old_counts + 1))
        eigenvalue_rate = self._trainable_mask * new_counts / (new_counts + old_counts + _EIGENVALUE_PRIOR_STRENGTH)
        eigenvector_rate = self._trainable_mask * new_counts / (new_counts + old_counts + _EIGENVECTOR_PRIOR_STRENGTH)
        for parity, (basis, projection, power) in enumerate(zip(self._bases, projections, powers, strict=True)):
            blend = (eigenvector_rate / scale_ratio / 2)[:, None] * (projection + projection.mT)
            diagonal = np.einsum("kii->ki", blend)
            diagonal[:] = (1 - eigenvalue_rate) * basis.eigenvalues + eigenvalue_rate * power / scale_ratio
            eigenvalues, rotation = diagonalize_matrices(blend)
            eigenvalues = np.maximum(scale_update * np.abs(eigenvalues), _MIN_EIGENVALUE**2)
            self._bases[parity] = _ParityBasis(eigenvalues, basis.vectors @ rotation)
        self._mosaic_counts = (old_counts + new_counts).ravel()
        self.mixture = _build_mixture(self._bases, self._mosaic_counts, self._config)

    def capture_state(self, value_scale: float) -> MixtureState:
        """Return the current mixture, which later updates do not change. No array is copied."""
        return MixtureState(list(self._bases), self._mosaic_counts, self._config, value_scale)


def _compute_covariances(completed_mosaics: Array, posterior: MosaicPosterior) -> Array:
    """Return the covariances of each mixture component's even and odd parts, (2, LANE_COUNT, half_size, half_size).

    Only the symmetric part of each matrix is meaningful.
    """
    parts, weights = split_even_odd(completed_mosaics), posterior.responsibilities / posterior.scale_factors
    half_size = parts.shape[2]
    # Doubled, because one triangle represents both.
    packed_matrices = 2 * _CONDITIONAL_COVARIANCE_WEIGHT * posterior.conditional_covariance.reshape(2, -1, LANE_COUNT)
    packed_matrices[0, :: half_size + 1] /= 2
    part_covariances = compute_sum_and_difference(packed_matrices, out=np.empty_like(packed_matrices))
    scatters = np.ascontiguousarray(part_covariances.mT).reshape(2, LANE_COUNT, half_size, half_size)
    for lane, member_mask in enumerate(posterior.responsibilities.T > _MIN_RESPONSIBILITY):
        members = parts.compress(member_mask, axis=1)
        scatters[:, lane] += (members * weights[member_mask, lane, None]).mT @ members
    scatters /= weights.sum(axis=0)[:, None, None] + _EPSILON
    return scatters


def _regularize_eigenvalues(bases: list[_ParityBasis], config: MixtureConfig) -> Samples:
    """Return the eigenvalues, (LANE_COUNT, N - 1), after applying `config.rank`, `config.ridge` and the floors."""
    eigenvalues = np.hstack([basis.eigenvalues for basis in bases])
    ascending_eigenvalues = np.sort(eigenvalues)
    if config.rank is not None and config.rank < ascending_eigenvalues.shape[1]:
        truncated_eigenvalues = ascending_eigenvalues[:, : -config.rank]
        eigenvalues = np.where(
            eigenvalues <= truncated_eigenvalues[:, -1:], truncated_eigenvalues.mean(axis=1, keepdims=True), eigenvalues
        )
    return (
        eigenvalues
        + config.ridge * ascending_eigenvalues[:, ascending_eigenvalues.shape[1] // 2, None]
        + ascending_eigenvalues[:, -1:] / _MAX_CONDITION_NUMBER
        + _MIN_EIGENVALUE
    )


def _build_mixture(bases: list[_ParityBasis], mosaic_counts: Samples, config: MixtureConfig) -> MixtureComponents:
    eigenvalues = _regularize_eigenvalues(bases, config)
    eigenvectors = [basis.vectors.astype(np.float32) for basis in bases]
    part_eigenvalues = np.hsplit(eigenvalues.astype(np.float32), [eigenvectors[0].shape[2]])
    precisions = np.array(
        [
            vectors / variances[:, None] @ vectors.mT
            for vectors, variances in zip(eigenvectors, part_eigenvalues, strict=True)
        ]
    )
    return MixtureComponents.from_precisions(
        precisions, np.log(mosaic_counts + _PRIOR_MOSAIC_COUNT) - 0.5 * np.log(eigenvalues).sum(axis=1)
    )


@lru_cache(maxsize=8)
def _build_initial_mixture(config: MixtureConfig) -> tuple[list[_ParityBasis], MixtureComponents]:
    """Return the eigenbases of the unscaled variograms, and their mixture.

    Alternate DCT basis vectors span the even mosaics whose level is 0, and the odd mosaics.
    """
    size, bases = config.mosaic_shape[0] * config.mosaic_shape[1], []
    dct_basis = np.cos(np.pi / size * np.outer(np.arange(size) + 0.5, np.arange(size))) * np.sqrt(2 / size)
    covariances = np.array([variogram.compute_covariance(config.mosaic_shape) for variogram in config.variograms])
    for subspace in dct_basis[:, 2::2], dct_basis[:, 1::2]:
        eigenvalues, rotation = np.linalg.eigh(subspace.T @ covariances @ subspace)
        bases.append(_ParityBasis(eigenvalues, subspace[: get_half_size(size)] @ rotation))
    return bases, _build_mixture(bases, np.zeros(LANE_COUNT), config)
