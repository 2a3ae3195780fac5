"""The masked moments of the mosaics, their eigenbasis, and the regularised projection onto it."""

from typing import NamedTuple

import numpy as np

from streamer.estimators.eigenbasis import compute_eigenbasis
from streamer.estimators.moments import MaskedMoments
from streamer.estimators.paper.projection import TruncatedBasis, project_mosaics
from streamer.profile import Estimate, Spectrum
from streamer.types import Mask, Samples


class PaperConfig(NamedTuple):
    """The settings of the `paper` profile, with their defaults resolved for one stream."""

    mosaic_shape: tuple[int, int]
    component_count: int
    substitutes_mean: bool
    is_dynamic: bool
    ridge: float
    full_scale: float | None
    memory_frames: float
    refresh_frames: int


class PcaModel:
    """The accumulated moments, and their eigenbasis, which is computed on demand."""

    def __init__(self, config: PaperConfig, mosaic_shape: tuple[int, int], memory_frames: float) -> None:
        self.moments = MaskedMoments(mosaic_shape, memory_frames)
        self._config = config
        self._basis: TruncatedBasis | None = None
        self._is_pcm, self._peak = config.mosaic_shape[1] == 1, 0.0

    def add_samples(self, samples: Samples) -> None:
        """Add the mosaics in `samples` to the moments, and invalidate the basis."""
        self.moments.add_samples(samples)
        self._basis = None
        if self._is_pcm:
            observed_values = samples[np.isfinite(samples)]
            self._is_pcm = bool((observed_values == np.rint(observed_values)).all())
            self._peak = np.abs(observed_values).max(initial=self._peak)

    def compute_fills(self, samples: Samples, start: int, fill_mask: Mask, missing_fraction: float) -> Estimate:
        """Return the fills and standard deviations for `fill_mask`, which covers `samples` from frame `start`."""
        config, frame_slice = self._config, slice(start, start + len(fill_mask))
        self._basis = self._basis or self._compute_basis()
        alpha = config.ridge * missing_fraction**2 / (config.full_scale or self._infer_full_scale())
        padded_mask = np.zeros(samples.shape, np.bool_)
        padded_mask[frame_slice] = fill_mask
        fills, std = project_mosaics(samples, padded_mask, self.moments.shape, self._basis, alpha, config.is_dynamic)
        spectrum = self._spectrum
        return Estimate(fills[frame_slice], std[frame_slice], compute_spectrum=lambda: spectrum)

    def _compute_basis(self) -> TruncatedBasis:
        covariance = self.moments.compute_covariance(self._config.substitutes_mean)
        basis = compute_eigenbasis(covariance)
        self._spectrum = Spectrum(basis.eigenvalues, self._config.component_count)
        # The negative eigenvalues measure Lemma 1's estimation error. A smaller noise variance is not identifiable.
        noise_floor = float(basis.eigenvalues.sum() - covariance.trace()) / len(covariance)
        noise_variance = max(basis.compute_residual_variance(self._config.component_count), noise_floor)
        return TruncatedBasis(
            self.moments.compute_mean(),
            basis.eigenvalues[: self._config.component_count],
            basis.vectors[:, : self._config.component_count],
            noise_variance,
        )

    def _infer_full_scale(self) -> float:
        """Return the full scale of PCM, or 1. Equation 5 depends on the unit, and the paper's audio lies within ±1."""
        return 1.0 if not self._is_pcm or self._peak <= 1 else 2.0**15 if self._peak <= 2**15 else 2.0**31
