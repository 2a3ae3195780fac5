"""The profile for sonar data: a frame is a ping, and its channels are beams."""

import math
from typing import ClassVar

from streamer.estimators.surface.kernels.variograms import InitialVariogram
from streamer.estimators.surface.preset import SurfacePreset
from streamer.estimators.surface.profile import SurfaceProfile

_SMOOTH = InitialVariogram(1.9, sample_noise=0.3)
_CORRELATED_WITHIN_PING = InitialVariogram(1.7, anisotropy=8, sample_noise=0.01, frame_noise=1)
_CORRELATED_WITHIN_BEAM = InitialVariogram(1.3, angle=math.pi / 2, anisotropy=8, sample_noise=0.5, channel_noise=2)
_NOISY = InitialVariogram(1.0, sample_noise=20, frame_noise=1, channel_noise=1)
_SCALED_VARIOGRAMS = [
    variogram._replace(roughness_quantile=quantile)
    for quantile in (0.15, 0.5, 0.8, 0.97)
    for variogram in (_SMOOTH, _CORRELATED_WITHIN_PING, _CORRELATED_WITHIN_BEAM, _NOISY)
]
# Where pings differ greatly, as with false detections at the swath's edge, this keeps a jump from being fitted as a
# slope.
_UNCORRELATED_PINGS = InitialVariogram(
    1.0, roughness_quantile=0.9, anisotropy=4, sample_noise=0.05, frame_noise=60, has_fixed_shape=True
)


class Swath(SurfaceProfile):
    """The initial mixture components model four types of sonar return, each at four levels of roughness."""

    preset: ClassVar[SurfacePreset] = SurfacePreset(
        variograms=(_UNCORRELATED_PINGS, *_SCALED_VARIOGRAMS[1:]),
        mosaic_shape=(9, 9),
        initial_batch_sizes=(300, 500, 1700),
        update_batch_size=300,
        strides=(2, 4),
    )
