"""The configuration and initial state of a mixture, before it is fitted to any data."""

from typing import NamedTuple

import numpy as np

from streamer.types import Samples


class InitialVariogram(NamedTuple):
    """The power variogram that initialises a mixture component: distance to `exponent`, plus three noise terms."""

    exponent: float
    roughness_quantile: float = 0.8
    """The quantile of the mosaics' roughness that sets the variogram's scale."""
    angle: float = 0.0
    """The direction, in radians from the channel axis, along which distances are divided by `anisotropy`."""
    anisotropy: float = 1.0
    sample_noise: float = 0.0
    frame_noise: float = 0.0
    channel_noise: float = 0.0
    has_fixed_shape: bool = False
    """Whether training changes only its scale."""

    def compute_covariance(self, mosaic_shape: tuple[int, int]) -> Samples:
        """Return a mosaic's covariance, up to a term for its level, to which every eigenvector is orthogonal."""
        frame_lags, channel_lags = (np.subtract.outer(axis, axis) for axis in np.indices(mosaic_shape).reshape(2, -1))
        lags = (channel_lags + 1j * frame_lags) * np.exp(-1j * self.angle)
        noise = (
            self.sample_noise * (lags != 0)
            + self.frame_noise * (frame_lags != 0)
            + self.channel_noise * (channel_lags != 0)
        )
        return -(np.hypot(lags.real / self.anisotropy, lags.imag) ** self.exponent + noise)


class MixtureConfig(NamedTuple):
    """The parameters of a mixture that training does not change."""

    variograms: tuple[InitialVariogram, ...]
    mosaic_shape: tuple[int, int]
    ridge: float
    """Added to every eigenvalue of a mixture component, as a fraction of their median."""
    rank: int | None
    """The number of eigenvalues that a mixture component keeps. The rest become white noise of the same total power."""

    def limit_mosaic_shape(self, max_shape: tuple[int, ...]) -> MixtureConfig:
        """Return a copy whose `mosaic_shape` is no larger than `max_shape`."""
        return self._replace(
            mosaic_shape=(min(self.mosaic_shape[0], max_shape[0]), min(self.mosaic_shape[1], max_shape[1]))
        )
