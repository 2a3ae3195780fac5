"""The settings that the `swath` and `grid` profiles share."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from annotated_types import Interval

from streamer import limits
from streamer.estimators.channels import discontinuities
from streamer.estimators.channels.surface import TypedSurface
from streamer.estimators.kernel import limit_blas_threads
from streamer.estimators.surface.kernels.variograms import MixtureConfig
from streamer.estimators.surface.preset import SurfacePreset
from streamer.profile import SURFACE_TRAITS, Estimate, OnlineEstimator, Profile, Traits, declare_setting
from streamer.types import Mask, Samples

_ONLINE_MOSAIC_HEIGHT = 7  # with little lookahead, a mosaic with more frames adds cost but little accuracy

MosaicSide = Annotated[int, Interval(ge=1, le=limits.MAX_SURFACE_MOSAIC_SIDE)]


@dataclass(frozen=True, kw_only=True)
class SurfaceProfile(Profile):
    """A profile for data whose adjacent channels are adjacent in space."""

    preset: ClassVar[SurfacePreset]

    mosaic: tuple[MosaicSide, MosaicSide] | None = None
    """The mosaic shape, as (frames, channels). None selects the profile's default."""
    components: int | None = declare_setting(None, ge=1)
    """The number of eigenvalues that each mixture component keeps; the rest become white noise. None keeps all."""
    ridge: float = declare_setting(0.001, ge=0, le=1e6)
    """Added to every eigenvalue of a mixture component, as a fraction of their median."""
    memory: float = declare_setting(128, ge=2)
    """Live, the time constant of a mosaic's weight, in frames. A longer timestamp jump resets the model."""
    refresh: int = declare_setting(16, ge=1, le=limits.MAX_HISTORY_FRAMES)
    """Live, the number of frames between two updates of the model."""

    def get_traits(self, channel_count: int) -> Traits:
        return SURFACE_TRAITS

    def infer_angle_periods(self, samples: Samples) -> Samples:
        spec = self.get_channel_specs(samples.shape[1])[0]
        return np.full(samples.shape[1], TypedSurface(spec, samples, None).wrapping_period)

    def estimate_missing(self, samples: Samples, fill_mask: Mask, positions: Samples | None) -> Estimate:
        from streamer.estimators.surface import offline  # numba is imported only when there is a gap to fill

        surface = TypedSurface(self.get_channel_specs(samples.shape[1])[0], samples, positions)
        estimate = offline.estimate_missing(samples, fill_mask, positions, self.preset, self._make_config())
        return surface.constrain_fills(estimate, fill_mask, 0, self.extend_edges)

    def create_online_estimator(self, channel_count: int) -> OnlineEstimator:
        from streamer.estimators.surface.online import OnlineSurfaceEstimator

        # The first call compiles the mixture's kernels. The second is too small for mosaics, and compiles the fallback.
        warmup_samples = np.array([[0.0, 1.0, 3.0], [2.0, np.nan, 5.0]])
        with limit_blas_threads():
            for samples in warmup_samples.copy(), warmup_samples[1:]:
                type(self)().estimate_missing(samples, np.isnan(samples), None)
        discontinuities.compile_kernels()
        config = self._make_config().limit_mosaic_shape(
            (self.mosaic[0] if self.mosaic else _ONLINE_MOSAIC_HEIGHT, channel_count)
        )
        return OnlineSurfaceEstimator(self, channel_count, self.preset, config, self.memory, self.refresh)

    def _make_config(self) -> MixtureConfig:
        return MixtureConfig(
            self.preset.variograms, self.mosaic or self.preset.mosaic_shape, self.ridge, self.components
        )
