"""The profile for vehicle and instrument logs: a few channels, each in its own unit, possibly unevenly sampled."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Interval

from streamer import limits
from streamer.channels import check_channels_exist, find_channels
from streamer.errors import InputError
from streamer.estimators.channels.series import TypedSeries, infer_periods
from streamer.estimators.series import offline
from streamer.estimators.series.config import SeriesConfig
from streamer.estimators.series.kernels.training import TrainingConfig
from streamer.estimators.series.online import OnlineSeriesEstimator
from streamer.profile import Estimate, OnlineEstimator, Profile, Traits, declare_setting
from streamer.types import ChannelSpec, Mask, Samples

Period = Annotated[float, Interval(ge=0, lt=np.inf)]


@dataclass(frozen=True, kw_only=True)
class Sensors(Profile):
    """Fills gaps with a vector AR model of the channels' slopes, combined with linear and spline interpolation."""

    mosaic: int = declare_setting(26, ge=2, le=128)
    """The number of frames in a mosaic. The default spans a day of hourly slopes."""
    partners: int = declare_setting(3, ge=0, le=8)
    """The number of other channels that are regressors in each channel's mosaic."""
    components: int | None = declare_setting(None, ge=1)
    """The number of eigenvectors to keep. None keeps all, so that only the ridge regularises."""
    ridge: float | None = declare_setting(None, gt=0, allow_inf_nan=False)
    """Added to each eigenvalue, in units of the slope variance divided by the number of mosaics.

    None selects the ridge with the highest marginal likelihood for each channel.
    """
    memory: int = declare_setting(1024, ge=16, le=limits.MAX_HISTORY_FRAMES)
    """The number of frames that a model is fitted to."""
    refresh: int | None = declare_setting(None, ge=1)
    """The maximum number of frames between two fits. None is `memory` / 4 live, and at least `memory` offline."""
    periods: Period | tuple[Period | None, ...] | dict[int | str, Period] | None = None
    """The period at which channels wrap, or 0 if they do not: one for all, one per channel, or by name or index.

    None infers it from each channel's unit, values and name.
    """

    def infer_angle_periods(self, samples: Samples) -> Samples:
        return infer_periods(self.get_channel_specs(samples.shape[1]), samples)

    def _override_specs(self, specs: Sequence[ChannelSpec]) -> tuple[ChannelSpec, ...]:
        """Return each channel's specification, with its `period` overridden by the setting `periods`."""
        specs = list(super()._override_specs(specs))
        names, channel_count = [spec.name for spec in specs], len(specs)
        periods = (self.periods,) * channel_count if not isinstance(self.periods, tuple | dict) else self.periods
        if isinstance(periods, tuple) and len(periods) != channel_count:
            raise InputError(
                f"periods must have one entry for each of the {channel_count} channels, not {len(periods)}"
            )
        for key, period in periods.items() if isinstance(periods, dict) else enumerate(periods):
            check_channels_exist("periods", [key], names)
            for channel in find_channels(key, names) if period is not None else ():
                specs[channel] = copy.replace(specs[channel], period=period)
        return tuple(specs)

    def get_traits(self, channel_count: int) -> Traits:
        return Traits(has_channel_rates=True, max_live_channels=limits.MAX_SENSOR_CHANNELS)

    def estimate_missing(self, samples: Samples, fill_mask: Mask, positions: Samples | None) -> Estimate:
        series = TypedSeries(self.get_channel_specs(samples.shape[1]), samples, positions)
        config = self._make_config(samples.shape[1])
        estimate = offline.estimate_missing(config, samples, fill_mask & series.interpolated_mask, positions)
        return series.constrain_fills(estimate, fill_mask, 0, self.extend_edges)

    def create_online_estimator(self, channel_count: int) -> OnlineEstimator:
        return OnlineSeriesEstimator(self, self._make_config(channel_count), channel_count)

    def _make_config(self, channel_count: int) -> SeriesConfig:
        training = TrainingConfig(self.mosaic, self.partners, self.components, self.ridge)
        return SeriesConfig(training, self.get_max_gap(channel_count), self.memory, self.refresh)
