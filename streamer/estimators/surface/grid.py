"""The profile for rasters and images: a frame is a row."""

import math
from typing import ClassVar

from streamer.estimators.surface.kernels.variograms import InitialVariogram
from streamer.estimators.surface.preset import SurfacePreset
from streamer.estimators.surface.profile import SurfaceProfile

_DIRECTION_COUNT = 14
_SMOOTH = InitialVariogram(1.7, sample_noise=0.02)
_NOISY_FLAT = InitialVariogram(1.0, roughness_quantile=0.2, sample_noise=0.5)
_DIRECTIONAL = [
    InitialVariogram(1.85, angle=math.pi * direction / _DIRECTION_COUNT, anisotropy=6, sample_noise=0.003)
    for direction in range(_DIRECTION_COUNT)
]


class Grid(SurfaceProfile):
    """The initial mixture components model smooth terrain, flat noise, and ridges or edges in fourteen directions."""

    preset: ClassVar[SurfacePreset] = SurfacePreset(
        variograms=(_SMOOTH, _NOISY_FLAT, *_DIRECTIONAL),
        mosaic_shape=(10, 10),
        initial_batch_sizes=(1500, 1500, 2500),
        update_batch_size=1000,
        strides=(3, 4),
    )
