"""Describes an AR model by the eigenvalues of its mosaic covariance, for the diagnostics.

That covariance is a Toeplitz matrix, so its eigenvalues tend to the values of the power spectrum as the mosaic grows
(Szegő's theorem). The geometric mean of the spectrum is the excitation variance, which no predictor can explain.
"""

from typing import NamedTuple

import numpy as np

from streamer.estimators.audio.kernels.filters import compute_power
from streamer.profile import Spectrum
from streamer.types import Samples

_OVERSAMPLING = 64  # frequencies per eigenvalue, so that a narrow peak is not missed


class ARModel(NamedTuple):
    """A fitted model. It holds no samples, so a result that refers to it stays small."""

    coefficients: Samples
    signal_rms: float
    """About the mean, in the signal's units."""

    def compute_spectrum(self) -> Spectrum:
        """Return one eigenvalue per coefficient. A component is one with over twice the excitation variance."""
        coefficients = np.trim_zeros(self.coefficients)
        power_spectrum = 1 / (np.abs(np.fft.fft(coefficients, _OVERSAMPLING * len(coefficients))) ** 2 + 1e-30)
        eigenvalues = np.sort(power_spectrum.reshape(-1, _OVERSAMPLING).mean(1))[::-1]  # for unit excitation variance
        return Spectrum(eigenvalues / eigenvalues.mean() * np.square(self.signal_rms), int(np.sum(eigenvalues > 2)))


def create_ar_model(coefficients: Samples, standardized_signal: Samples, scale: float) -> ARModel:
    """Return the model whose `coefficients` were fitted to `standardized_signal`, which is a signal divided by `scale`."""
    return ARModel(coefficients, compute_power(standardized_signal) ** 0.5 * scale)
