"""Statistics of a repair. Each is computed when it is first read."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from streamer.blocks import compute_series_order
from streamer.containers.arrays import view_as_frames
from streamer.errors import format_names
from streamer.estimators import holdout
from streamer.estimators.outliers import screening, spikes
from streamer.estimators.outliers.sentinels import Sentinel, describe_sentinels, round_to_dtype
from streamer.flags import FILLED, UNFILLED
from streamer.plotting.overview import Overview
from streamer.profile import ChannelNote, Profile, Spectrum
from streamer.repair.offline import repair_excerpt
from streamer.repair.self_check import SelfCheck, run_self_check
from streamer.types import Array, Flags, Mask, Samples

_KEYS = ("profile", "share_missing", "sentinels", "spikes", "notes", "eigenvalues", "bounds", "limit", "self_check")


def describe_channels(notes: Iterable[ChannelNote], channel_names: Sequence[str]) -> list[str]:
    """Return one message for each distinct text in `notes`, which starts with the channels that it applies to."""
    channels_by_text: dict[str, set[int]] = {}
    for channel, text in notes:
        channels_by_text.setdefault(text, set()).update(() if channel is None else [channel])
    messages = []
    for text, channels in channels_by_text.items():
        names = [channel_names[channel] if channel_names else f"channel {channel}" for channel in sorted(channels)]
        messages.append(f"{format_names(names, len(channel_names) or 8)}: {text}" if names else text)
    return messages


def locate_sentinels(sentinels: list[Sentinel], series_order: Array | slice) -> list[Sentinel]:
    """Return `sentinels`, which were found in the frames `series_order`, with the input's frame indices."""
    if isinstance(series_order, slice):
        return sentinels
    return [sentinel._replace(frame=int(series_order[sentinel.frame])) for sentinel in sentinels]


class LazySpectrum:
    """Calls `compute_spectrum` on first use. It is pickled as its value, because a model may not be picklable."""

    def __init__(self, compute_spectrum: Callable[[], Spectrum]) -> None:
        self._compute_spectrum = compute_spectrum

    @cached_property
    def value(self) -> Spectrum:
        return self._compute_spectrum()

    def __getstate__(self) -> dict[str, Spectrum]:
        return {"value": self.value}

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Diagnostics(Mapping[str, Any]):
    """Statistics of the repaired `values`, which are referenced and not copied. Each key is also an attribute."""

    def __init__(
        self,
        profile: Profile,
        values: ArrayLike,
        flags: ArrayLike,
        times: Samples | None = None,
        std: ArrayLike | None = None,
        spectrum: LazySpectrum | None = None,
        excluded_mask: Mask | None = None,
        channel_notes: Sequence[ChannelNote] = (),
        series_ids: Array | None = None,
    ) -> None:
        self._profile, self._repaired, self._times, self._std = profile, (values, flags), times, std
        self._model_spectrum, self.channel_notes, self._series_ids = spectrum, channel_notes, series_ids
        self.excluded_count = 0 if excluded_mask is None else int(np.count_nonzero(excluded_mask))
        """The number of empty cells that were never samples."""

    def __getitem__(self, key: str) -> Any:
        if key not in _KEYS:
            raise KeyError(key)
        return getattr(self, key)

    def __contains__(self, key: object) -> bool:
        return key in _KEYS

    def __iter__(self) -> Iterator[str]:
        return iter(_KEYS)

    def __len__(self) -> int:
        return len(_KEYS)

    def __repr__(self) -> str:
        return f"Diagnostics({', '.join(_KEYS)})"

    @property
    def profile(self) -> str:
        return self._profile.name

    @cached_property
    def share_missing(self) -> float:
        """The fraction of samples that have no measured value, η."""
        missing_count = int(np.count_nonzero(self._flags & (FILLED | UNFILLED))) - self.excluded_count
        return missing_count / max(self._flags.size - self.excluded_count, 1)

    @cached_property
    def sentinels(self) -> list[Sentinel]:
        """Probable no-data values that were not declared."""
        sentinels = screening.mask_sentinels(self._copy_measurements(), self._profile)
        return round_to_dtype(locate_sentinels(sentinels, self._series_order), self._values.dtype)

    @cached_property
    def spikes(self) -> int:
        """The number of gross spikes among the measurements."""
        samples = self._copy_measurements()
        screening.mask_sentinels(samples, self._profile)
        return screening.mask_spikes(samples, self._profile)

    @cached_property
    def notes(self) -> list[str]:
        """One-line messages for the user about channel types, unfilled gaps, sentinels and spikes."""
        names = self._profile.get_channel_names(self._values.shape[1])
        notes = describe_channels(self.channel_notes, names) + describe_sentinels(self.sentinels, names)
        if (self._flags & FILLED).any() and not self._profile.despike:
            notes += spikes.describe_spikes(self.spikes)
        return notes

    @property
    def eigenvalues(self) -> Samples:
        """The eigenvalues of the model's mosaic covariance, in descending order."""
        return self._spectrum.eigenvalues

    @property
    def bounds(self) -> tuple[float, float]:
        """Equation 3: the lower and upper bounds on the error variance of a truncated basis, over all samples."""
        return self._spectrum.compute_error_bounds(self.share_missing)

    @property
    def limit(self) -> float:
        """Equation 4: the missing fraction above which a mosaic has too few observed samples for its components."""
        return self._spectrum.compute_validity_limit()

    @cached_property
    def self_check(self) -> SelfCheck | None:
        """The errors of the same offline repair on hold-out samples."""
        return run_self_check(
            partial(repair_excerpt, self._profile),
            self._profile,
            self._values,
            self._flags,
            self._times,
            self._series_ids,
        )

    def build_overview(self) -> Overview:
        """Return the data for `Result.plot`: the channels with their names and times.

        Sentinels are excluded, because they would dominate the axis range.
        """
        order = self._series_order
        samples = screening.make_working_copy(self._values, self._flags & UNFILLED > 0)[order]
        screening.mask_sentinels(samples, self._profile)
        profile, channel_count = self._profile, self._values.shape[1]
        overview = Overview(
            channel_count,
            profile.name,
            profile.get_channel_names(channel_count),
            profile.rate,
            profile.get_traits(channel_count).gap_axes,
        )
        std, times = (None if array is None else np.asarray(array)[order] for array in (self._std, self._times))
        overview.add_frames(samples, self._flags[order], std, times)
        return overview

    @cached_property
    def _values(self) -> Array:
        return view_as_frames(np.asarray(self._repaired[0]))

    @cached_property
    def _flags(self) -> Flags:
        return view_as_frames(np.asarray(self._repaired[1]))

    @cached_property
    def _series_order(self) -> Array | slice:
        return compute_series_order(self._series_ids)

    def _copy_measurements(self) -> Samples:
        """Return the measured samples, one series after another."""
        return screening.make_working_copy(self._values, self._flags & (FILLED | UNFILLED) > 0)[self._series_order]

    @cached_property
    def _spectrum(self) -> Spectrum:
        if self._model_spectrum:
            return self._model_spectrum.value
        compute_spectrum = self._refit_excerpt()
        return compute_spectrum() if compute_spectrum else Spectrum(np.zeros(0), 0)

    def _refit_excerpt(self) -> Callable[[], Spectrum] | None:
        """Run the profile's estimator on an excerpt, with hold-out gaps. This serves a result that has no model."""
        if not self._values.size:
            return None
        samples = self._copy_measurements()
        samples = samples[holdout.select_excerpt(np.isfinite(samples), self._profile)].copy()
        gap_frames = self._profile.get_traits(samples.shape[1]).typical_gap_frames
        samples[holdout.make_frame_mask(samples.shape, np.random.default_rng(0), gap_frames)] = np.nan
        return repair_excerpt(self._profile, samples, None).compute_spectrum
