"""The profile interface: a frozen set of settings that can estimate missing samples, offline and online.

A profile receives only C-contiguous float64 arrays of (frames, channels), with NaN for every sample that it must not
be fitted to. `streamer.repair` handles input validation, dtypes, flags and the gap rule for all profiles.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property
from itertools import chain, groupby
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from streamer import limits
from streamer.channels import NodataEntry, check_channels_exist, override_specs
from streamer.errors import InputError
from streamer.types import ChannelSpec, ChannelType, Mask, Samples

type _ResolvedChannels = tuple[tuple[ChannelSpec, ...], list[tuple[slice, ChannelSpec]]]


class Spectrum(NamedTuple):
    """The mosaic covariance of a fitted model, as the diagnostics report it."""

    eigenvalues: Samples
    """In descending order, one per sample of a mosaic."""
    component_count: int
    """The number of components that the model treats as signal. Regularisation suppresses the others as noise."""

    def compute_error_bounds(self, missing_fraction: float) -> tuple[float, float]:
        """Return the bounds of Oliveira and Gomes's equation 3 on the error variance over all samples."""
        scale = missing_fraction / max(len(self.eigenvalues) - 1, 1)
        return scale * float(self.eigenvalues[self.component_count :].sum()), scale * float(self.eigenvalues.sum())

    def compute_validity_limit(self) -> float:
        """Return their equation 4: the missing fraction at which a mosaic averages `component_count` samples."""
        return max(1 - self.component_count / len(self.eigenvalues), 0.0) if len(self.eigenvalues) else 0.0


class ChannelNote(NamedTuple):
    """A message for the user about how a channel was treated."""

    channel: int | None
    """None for a whole surface."""
    text: str


class Estimate(NamedTuple):
    """An estimator's output.

    Only the samples in `fill_mask` or `blended_mask` are read. A NaN in `values` leaves its sample unfilled.
    """

    values: Samples
    std: Samples | None
    blended_mask: Mask | None = None
    """The measured samples that a live estimator cross-faded with the preceding fill."""
    compute_spectrum: Callable[[], Spectrum] | None = None
    """Describes the model that made the fills. It is called at most once, at any later time, if a user asks."""
    notes: Sequence[ChannelNote] = ()
    wrapping_mask: Mask | None = None
    """The channels that wrap, so that a fill may rightly be far outside the range of its neighbours."""


class OnlineEstimator(Protocol):
    """A profile's state for one live stream. Its memory is bounded, and its output depends only on the calls made."""

    def push_frames(self, frames: Samples, positions: Samples | None) -> None:
        """Append the next `frames`, at least one. The estimator may keep or overwrite the array."""

    def pull_estimate(self, frame_count: int, fill_mask: Mask | None) -> Estimate | None:
        """Return the estimate for the oldest `frame_count` frames not yet pulled. Any later frames are lookahead.

        `fill_mask` marks the samples to fill, and is None if there are none. Returning None changes no sample.
        """


class Traits(NamedTuple):
    """What generic code needs to know about a profile. The defaults describe a sensor series."""

    gap_axes: tuple[int, ...] = (0,)
    """The axes along which adjacent samples are related, so that a gap may be filled: 0 is frames and 1 is channels."""
    default_max_gap: float = 20
    context_length: float = 1024
    """The frames or cells that the estimator needs beyond the end of a gap, for input that is repaired in chunks."""
    typical_gap_frames: int = 3
    """The gap length to assume when scoring data that has no gaps."""
    max_excerpt_shape: tuple[int, int] = (4096, limits.MAX_FILE_CHANNELS)
    """The frames and channels that are enough to score a repair."""
    max_excerpt_samples: int = 1 << 17
    has_channel_rates: bool = False
    """Whether a channel may be sampled less often than the frames are."""
    has_common_unit: bool = False
    """Whether all channels are in one unit, so that their errors can be pooled."""
    unfilled_value: float = math.nan
    """The value of an unfilled floating-point sample."""
    outlier_filter: Literal["series", "surface"] | None = "series"
    """The module of `estimators.outliers` that finds sentinels and spikes. None if a spike may be part of the signal."""
    screens_outliers: bool = True
    """Whether `outlier_filter` is applied without `despike`."""
    has_live_std: bool = True
    """Whether a live stream gets standard deviations and a self-check by default. They cost CPU time."""
    max_live_channels: int = limits.MAX_CHANNELS
    max_live_rate: float = limits.MAX_RATE
    is_audible: bool = False
    """Whether the samples are a waveform, which a report can play and in which a run of zeros is a dropout."""
    alternatives: tuple[str, ...] = ()
    """The other profiles for the same type of data, which `streamer evaluate` also scores."""


SURFACE_TRAITS = Traits(
    gap_axes=(0, 1),
    default_max_gap=8,
    context_length=32,
    max_excerpt_shape=(1 << 17, 512),
    has_common_unit=True,
    outlier_filter="surface",
    alternatives=("swath", "grid"),
)
"""The traits of data whose adjacent channels are adjacent in space."""


def declare_setting(default: Any = MISSING, **constraints: Any) -> Any:
    """Return a dataclass field whose `constraints`, keywords of pydantic's `Field`, `create_profile` enforces."""
    return field(default=default, metadata=constraints)


@dataclass(frozen=True, kw_only=True)
class Profile(ABC):
    """The settings that all profiles share.

    It is not a pydantic model, because importing pydantic takes as long as copying a file that has nothing to fill.
    """

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "arbitrary_types_allowed": True}

    rate: float | None = declare_setting(None, gt=0, le=limits.MAX_RATE)
    """Frames per second."""
    max_gap: float | None = declare_setting(None, ge=0)
    """The maximum length of a gap that is filled, in frames or cells. None selects the profile's default."""
    max_gap_seconds: float | None = field(default=None, repr=False, metadata={"ge": 0})
    """`max_gap`, if `create_profile` was given a duration. It applies along the frames only."""
    frame_interval: float | None = field(default=None, repr=False)
    """The seconds per frame that the timestamps give. See `with_frame_interval`."""
    extend_edges: bool = False
    """Fill gaps that have no observed sample at one end."""
    max_std: float | None = declare_setting(None, gt=0)
    """Leave a sample unfilled if its standard deviation exceeds this."""
    std: bool = False
    """Compute standard deviations for live audio too."""
    nodata: tuple[NodataEntry, ...] = ()
    """Values that denote a missing sample. `create_profile` accepts every form that `parse_nodata` does."""
    channel_types: dict[str | int, ChannelType] = field(default_factory=dict, hash=False)
    """The types of channels, by name or index. A key may list several channels, with commas."""
    validity_fields: dict[str | int, str | int] = field(default_factory=dict, hash=False)
    """Maps channels, as in `channel_types`, to the channel that is 0 where they are invalid."""
    despike: bool = False
    """Reject and fill spikes. Offline only."""
    names: tuple[str, ...] = ()
    """The channel names, used in messages and to detect angles."""
    units: tuple[str, ...] = ()
    """The channel units, used to detect angles."""
    channel_specs: tuple[ChannelSpec, ...] = field(default=(), repr=False)
    """The input's own description of its channels: one entry per channel, or one for all. It is not a user's setting."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def get_channel_specs(self, channel_count: int) -> tuple[ChannelSpec, ...]:
        """Return one specification per channel: `channel_specs`, overridden by the user's settings."""
        return self._resolve_channels(channel_count)[0]

    def get_channel_slices(self, channel_count: int) -> list[tuple[slice, ChannelSpec]]:
        """Return the runs of channels that have equal specifications, so that a surface is processed as one array."""
        return self._resolve_channels(channel_count)[1]

    def get_channel_names(self, channel_count: int) -> tuple[str, ...]:
        """Return one name per channel, or none if the channels have no individual names."""
        names = tuple(spec.name for spec in self.get_channel_specs(channel_count))
        return names if any(names) and (self.names or len(self.channel_specs) == channel_count) else ()

    def check_channel_names(self, names: Sequence[str]) -> None:
        """Raise `InputError` if a setting refers to a channel that is not in `names`."""
        check_channels_exist("nodata", (name for name, _ in self.nodata if name), names)
        check_channels_exist("channel_types", self.channel_types, names)
        check_channels_exist("validity_fields", chain(*self.validity_fields.items()), names)

    def has_invalid_values(self, channel_count: int) -> bool:
        """Return whether a finite sample may be missing, because of a no-data value or a validity field."""
        return any(spec.nodata or spec.validity_channels for _, spec in self.get_channel_slices(channel_count))

    def _override_specs(self, specs: Sequence[ChannelSpec]) -> tuple[ChannelSpec, ...]:
        return override_specs(specs, self.nodata, self.channel_types, self.validity_fields)

    def _resolve_channels(self, channel_count: int) -> _ResolvedChannels:
        if channel_count not in self._resolved_channels:
            specs = list(self.channel_specs)
            if len(specs) != channel_count:
                specs = [specs[0] if specs else ChannelSpec()] * channel_count
            for channel, name in enumerate(self.names[:channel_count]):
                specs[channel] = copy.replace(specs[channel], name=name or specs[channel].name)
            for channel, unit in enumerate(self.units[:channel_count]):
                specs[channel] = copy.replace(specs[channel], unit=unit or specs[channel].unit)
            resolved_specs, slices = self._override_specs(specs), list[tuple[slice, ChannelSpec]]()
            for spec, group in groupby(resolved_specs):
                start = slices[-1][0].stop if slices else 0
                slices.append((slice(start, start + len(list(group))), spec))
            self._resolved_channels[channel_count] = resolved_specs, slices
        return self._resolved_channels[channel_count]

    @cached_property
    def _resolved_channels(self) -> dict[int, _ResolvedChannels]:
        return {}

    def infer_angle_periods(self, samples: Samples) -> Samples:
        """Return the period at which each channel of `samples` wraps, or 0 for a channel that is not an angle."""
        return np.zeros(samples.shape[1])

    def get_traits(self, channel_count: int) -> Traits:
        """Return the traits of this profile for data with `channel_count` channels."""
        return Traits()

    @abstractmethod
    def estimate_missing(self, samples: Samples, fill_mask: Mask, positions: Samples | None) -> Estimate:
        """Write estimates into `samples` at `fill_mask`, and return that array with its standard deviations.

        At least one sample is observed and at least one is in `fill_mask`. A sample in `fill_mask` that is left NaN is
        flagged unfilled, and writes outside `fill_mask` are ignored. `positions` holds the coordinates of unevenly
        spaced frames, in median intervals, and is non-decreasing.
        """

    @abstractmethod
    def create_online_estimator(self, channel_count: int) -> OnlineEstimator:
        """Return a new online estimator, with every kernel that it needs already compiled."""

    def get_max_gap(self, channel_count: int, axis: int = 0) -> float:
        """Return the length of the longest fillable gap along `axis`. A duration is infinite until it can be converted."""
        if self.max_gap_seconds is None or axis:
            return self.get_traits(channel_count).default_max_gap if self.max_gap is None else self.max_gap
        rate = 1 / self.frame_interval if self.frame_interval else self.rate
        return self.max_gap_seconds * rate if rate else math.inf

    def with_frame_interval(self, frame_interval: float | None) -> Profile:
        """Return this profile for frames `frame_interval` seconds apart, or with None, for frames without timestamps."""
        if self.max_gap_seconds is None:
            return self
        if frame_interval is None and not self.rate:
            raise InputError(
                f"max_gap is a duration, {self.max_gap_seconds:g}s, but the input has neither timestamps nor a rate: "
                "name the timestamps with --time (times in Python), set rate, or give max_gap as a number of frames"
            )
        return copy.replace(self, frame_interval=frame_interval)


SHARED_SETTINGS = frozenset(setting.name for setting in fields(Profile))
OPTION_SETTINGS = ("max_gap", "max_std", "nodata", "channel_types", "validity_fields")
"""The settings that have their own command-line options, and may therefore be at the top level of a config file."""
