"""The method of Oliveira and Gomes (2009) as published, with a setting for each of its design choices."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
from annotated_types import Interval
from pydantic import BeforeValidator

from streamer import limits
from streamer.estimators.paper import offline
from streamer.estimators.paper.model import PaperConfig
from streamer.estimators.paper.online import OnlinePaperEstimator
from streamer.profile import SURFACE_TRAITS, Estimate, OnlineEstimator, Profile, Traits, declare_setting
from streamer.types import Mask, Samples


class _PaperDefaults(NamedTuple):
    mosaic_shape: tuple[int, int]
    component_count: int
    ridge: float
    memory_frames: float
    refresh_frames: int


_SIGNAL_DEFAULTS = _PaperDefaults(
    mosaic_shape=(20, 1), component_count=6, ridge=0.6, memory_frames=8000, refresh_frames=1000
)
_IMAGE_DEFAULTS = _PaperDefaults(
    mosaic_shape=(7, 7), component_count=7, ridge=0.006, memory_frames=64, refresh_frames=8
)

type SideLength = Annotated[int, Interval(ge=1)]


def _convert_to_shape(mosaic: object) -> object:
    sides = mosaic if isinstance(mosaic, list | tuple) else (mosaic,)
    return (*sides, 1) if len(sides) == 1 else sides


@dataclass(frozen=True, kw_only=True)
class Paper(Profile):
    """Projects each mosaic onto its leading principal components. Frames are assumed to be evenly spaced."""

    mosaic: Annotated[tuple[SideLength, SideLength], BeforeValidator(_convert_to_shape)] | None = None
    """Frames by channels. One number, N, means N frames of one channel. None selects 20, or 7 by 7 for an image."""
    components: int | None = declare_setting(None, ge=1)
    """The number of principal components, n. None selects 6, or 7 for an image."""
    covariance: Literal["lemma1", "mean_substitution"] = "lemma1"
    dynamic: bool = True
    """Whether a mosaic with too few observed samples uses fewer components. Otherwise it is skipped."""
    ridge: float | None = declare_setting(None, ge=0, allow_inf_nan=False)
    """Equation 5's alpha is `ridge` times the squared missing fraction, so 0 gives equation 2.

    None selects 0.6, or 0.006 for an image.
    """
    full_scale: float | None = declare_setting(None, gt=0, allow_inf_nan=False)
    """The unit of the samples in equation 5. None selects 1, or 2**15 or 2**31 for an integer-valued signal."""
    memory: float | None = declare_setting(None, ge=2)
    """Live, the frames over which a mosaic's weight decays by a factor of e. None selects 8,000, or 64 for an image."""
    refresh: int | None = declare_setting(None, ge=1, le=limits.MAX_HISTORY_FRAMES)
    """Live, the frames between updates of the eigenbasis. None selects 1,000, or 8 for an image."""

    def __post_init__(self) -> None:
        if self.mosaic and math.prod(self.mosaic) > limits.MAX_MOSAIC_SAMPLES:
            raise ValueError(
                f"mosaic must have at most {limits.MAX_MOSAIC_SAMPLES} samples, not {math.prod(self.mosaic)}"
            )

    def get_mosaic_shape(self, channel_count: int) -> tuple[int, int]:
        """Return (frames, channels). By default, one channel, or a few with a `rate`, is a signal; more is an image."""
        is_signal = channel_count == 1 or (self.rate is not None and channel_count < _IMAGE_DEFAULTS.mosaic_shape[1])
        height, width = self.mosaic or (_SIGNAL_DEFAULTS if is_signal else _IMAGE_DEFAULTS).mosaic_shape
        return height, min(width, channel_count)

    def get_traits(self, channel_count: int) -> Traits:
        """Outliers are not screened, so that the method runs as it was published."""
        height, width = self.get_mosaic_shape(channel_count)
        traits = SURFACE_TRAITS if width > 1 else Traits()
        return traits._replace(default_max_gap=max(height, width), screens_outliers=False)

    def estimate_missing(self, samples: Samples, fill_mask: Mask, positions: Samples | None) -> Estimate:
        return offline.estimate_missing(self._make_config(samples.shape[1]), samples, fill_mask)

    def create_online_estimator(self, channel_count: int) -> OnlineEstimator:
        # Compile the kernels before the first gap.
        Paper().estimate_missing(np.array([[0.0], [np.nan]]), np.array([[False], [True]]), None)
        return OnlinePaperEstimator(self._make_config(channel_count), channel_count)

    def _make_config(self, channel_count: int) -> PaperConfig:
        mosaic_shape = self.get_mosaic_shape(channel_count)
        defaults = _IMAGE_DEFAULTS if mosaic_shape[1] > 1 else _SIGNAL_DEFAULTS
        return PaperConfig(
            mosaic_shape=mosaic_shape,
            component_count=self.components or defaults.component_count,
            substitutes_mean=self.covariance == "mean_substitution",
            is_dynamic=self.dynamic,
            ridge=defaults.ridge if self.ridge is None else self.ridge,
            full_scale=self.full_scale,
            memory_frames=self.memory or defaults.memory_frames,
            refresh_frames=self.refresh or defaults.refresh_frames,
        )
