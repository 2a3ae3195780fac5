"""Repairs a stream block by block."""

from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamer.containers import arrays
from streamer.errors import InputError
from streamer.estimators.history import FrameHistory
from streamer.estimators.kernel import jit_kernel
from streamer.estimators.registry import create_profile
from streamer.flags import BLENDED, FILLED, UNFILLED
from streamer.profile import ChannelNote, Estimate, Profile
from streamer.repair.diagnostics import Diagnostics, LazySpectrum
from streamer.repair.gaps import GapRule
from streamer.repair.guard import RangeGuard
from streamer.repair.merge import merge_fills, pop_excluded_mask, select_valid_fills
from streamer.repair.offline import RepairedArrays
from streamer.repair.positions import TimeNormalizer
from streamer.repair.rates import describe_rates
from streamer.repair.result import Result
from streamer.times import convert_to_seconds
from streamer.types import Array, Flags, Mask, Samples


def create_live_profile(name: str, settings: dict[str, Any]) -> Profile:
    """Return the profile `name` with `settings`, or raise an `InputError` if they are invalid for a live stream."""
    profile = create_profile(name, settings)
    if (profile.rate or 0) > (max_rate := profile.get_traits(1).max_live_rate):
        raise InputError(f"rate must be at most {max_rate} for a live {name} stream, not {profile.rate:g}")
    if profile.despike:
        raise InputError("despike needs samples on both sides of a spike, so it works offline only: use fill")
    return profile


class Reconstructor:
    """Fills the gaps of one live stream. Output lags input by exactly `lookahead` frames.

    Any other keyword is a setting of the profile, as for `fill`.

    >>> reconstructor = Reconstructor("music", rate=48000, channels=2, lookahead=128)
    >>> reconstructor.process(np.zeros((512, 2))).values.shape, reconstructor.flush().values.shape
    ((384, 2), (128, 2))
    """

    _time_normalizer: TimeNormalizer | None
    _spectrum: LazySpectrum | None
    """That of the latest model that made a fill."""

    def __init__(self, profile: str, *, channels: int = 1, lookahead: int = 0, **settings: Any) -> None:
        self.profile = create_live_profile(profile, settings)
        max_channels = self.profile.get_traits(1).max_live_channels
        if not isinstance(channels, int | np.integer) or not 0 < channels <= max_channels:
            raise InputError(f"channels must be an integer from 1 to {max_channels}, not {channels!r}")
        if not isinstance(lookahead, int | np.integer) or lookahead < 0:
            raise InputError(f"lookahead must be a non-negative integer number of frames, not {lookahead!r}")
        self.channels, self.lookahead = int(channels), int(lookahead)
        self._traits = self.profile.get_traits(self.channels)
        self._has_invalid_values = self.profile.has_invalid_values(self.channels)
        self._has_std = self._traits.has_live_std or self.profile.std or self.profile.max_std is not None
        self._is_one_dimensional = channels == 1  # results have as many dimensions as the last block
        self._reset_stream(np.dtype(np.float64))
        # Compile the kernels before the first gap.
        empty_mask, _ = self._gap_rule.classify_samples(np.zeros((0, channels), np.uint8), np.empty(0), 0, False)
        self._guard.push_frames(empty_frames := np.empty(empty_mask.shape))
        self._guard.find_outliers(empty_frames, empty_mask)
        _is_all_finite(np.zeros((1, 1)))

    @property
    def pending_frame_count(self) -> int:
        """The number of frames pushed and not yet pulled."""
        return self._history.pushed_count - self._history.pulled_count

    def process(
        self,
        block: ArrayLike,
        missing: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
        flags: ArrayLike | None = None,
    ) -> Result[Array]:
        """Append a `block` of any length, and return all pending frames but the last `lookahead`, repaired."""
        self.push(block, missing, times=times, flags=flags)
        return self.pull(max(self.pending_frame_count - self.lookahead, 0))

    def flush(self) -> Result[Array]:
        """End the stream and return the pending frames, repaired. Any later block starts a new stream."""
        result = self.pull(self.pending_frame_count, ended=True)
        self._reset_stream(self._history.dtype)
        return result

    def push(
        self,
        block: ArrayLike,
        missing: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
        flags: ArrayLike | None = None,
    ) -> None:
        """Append `block` to the pending frames. With `pull`, this replaces `process` when the lookahead varies."""
        array = arrays.validate_samples(block)
        frames = arrays.view_as_frames(array)
        if frames.shape[1] != self.channels and len(frames):
            raise InputError(f"block must be shaped (frames, {self.channels}), not {array.shape}")
        samples, initial_flags = frames.astype(np.float64, order="C"), None
        if (  # most blocks have nothing to flag, and this test is much faster than computing their flags
            flags is not None
            or array is not block  # it may be a masked array
            or self._has_invalid_values
            or (missing is not None and np.count_nonzero(arrays.validate_aligned_array("missing", missing, array, "b")))
            or not _is_all_finite(samples)
        ):
            initial_flags = arrays.compute_initial_flags(block, missing, flags, self.profile)
        seconds = None if times is None else convert_to_seconds(times, len(frames))
        history = self._history
        if frames.dtype != history.dtype and (len(frames) or not self.pending_frame_count):
            dtype = np.result_type(frames, history.dtype) if self.pending_frame_count else frames.dtype
            history.reallocate_frames(len(frames), dtype)
        if len(frames) or not self.pending_frame_count:  # an empty list says nothing about the pending frames
            self._is_one_dimensional = array.ndim == 1 and self.channels == 1
        if not len(frames):
            return
        if seconds is not None and self._time_normalizer is None:
            self._time_normalizer = TimeNormalizer(history.pushed_count)
        positions = None
        if self._time_normalizer is not None:
            positions = self._time_normalizer.convert_times(
                np.full(len(frames), np.nan) if seconds is None else seconds
            )
        if self._time_normalizer is None and (initial_flags is None or not initial_flags.all()):
            self.profile.with_frame_interval(None)  # raises if `max_gap` needs timestamps; lost frames may have none
        if initial_flags is not None:
            np.putmask(samples, initial_flags & (UNFILLED | FILLED) > 0, np.nan)
        history.push_frames(frames, positions, initial_flags)
        self._guard.push_frames(samples)
        self._online_estimator.push_frames(samples, positions)

    def pull(self, count: int, *, ended: bool = False) -> Result[Array]:
        """Repair and return the oldest `count` pending frames, with all later pending frames as lookahead.

        `ended` means that nothing more will be pushed, so that a gap that is still open is at the end of the stream.
        """
        history = self._history
        start, stop = history.pulled_count, history.pulled_count + count
        if not start <= stop <= history.pushed_count:
            raise InputError(
                f"count must be from 0 to {self.pending_frame_count}, the number of pending frames, not {count}"
            )
        values, flags = history.get_frames(start, stop), history.get_flags(start, stop)
        fill_mask = excluded_mask = estimate = None
        notes: list[ChannelNote] = []
        if (start < history.flagged_stop and np.count_nonzero(flags)) or self._gap_rule.needs_complete_frames:
            fill_mask, between_mask = self._apply_gap_rule(count, ended)
            notes = describe_rates(between_mask)
            excluded_mask = pop_excluded_mask(flags, between_mask)
        elif count:
            positions = history.get_positions(stop - 1, stop)
            self._gap_rule.skip_frames(stop - 1 if positions is None else positions[0])
        history.pulled_count = stop
        std = np.zeros(values.shape) if self._has_std else None
        if count:
            estimate = self._online_estimator.pull_estimate(
                count, fill_mask if fill_mask is not None and np.count_nonzero(fill_mask) else None
            )
        if fill_mask is not None:
            notes += self._merge_estimate(values, flags, std, fill_mask, estimate)
        if estimate is not None:
            _merge_blended(values, flags, std, estimate)
            if estimate.compute_spectrum:
                self._spectrum = LazySpectrum(estimate.compute_spectrum)
        if self._is_one_dimensional:
            values, flags, std = values[:, 0], flags[:, 0], None if std is None else std[:, 0]
        return Result(
            values,
            flags,
            std,
            Diagnostics(self.profile, values, flags, None, std, self._spectrum, excluded_mask, notes),
        )

    def _reset_stream(self, dtype: np.dtype[np.generic]) -> None:
        self._online_estimator = self.profile.create_online_estimator(self.channels)
        self._gap_rule = GapRule(self.profile, self.channels)
        self._history = FrameHistory(self.channels, dtype=dtype)
        self._guard = RangeGuard(self.profile, self.channels)
        self._time_normalizer = None
        self._spectrum = None

    def _apply_gap_rule(self, frame_count: int, is_ended: bool) -> tuple[Mask, Mask | None]:
        """Classify the samples of the next `frame_count` frames, with all pending frames as lookahead."""
        span = self._history.pulled_count, self._history.pushed_count
        flags, positions = self._history.get_flags(*span), self._history.get_positions(*span)
        if self._time_normalizer is not None:
            self._gap_rule.update_max_gap(self.profile.with_frame_interval(self._time_normalizer.frame_interval))
        positions = np.arange(*span, dtype=float) if positions is None else positions
        return self._gap_rule.classify_samples(flags, positions, frame_count, is_ended)

    def _merge_estimate(
        self, values: Array, flags: Flags, std: Samples | None, fill_mask: Mask, estimate: Estimate | None
    ) -> list[ChannelNote]:
        if estimate is None:
            valid_mask, fills, notes = np.zeros_like(fill_mask), np.empty(0), list[ChannelNote]()
        else:
            valid_mask, notes = select_valid_fills(estimate, fill_mask, self.profile, self._guard, values.dtype)
            fills = estimate.values[valid_mask]
        if std is not None:
            std[flags & (FILLED | UNFILLED) > 0] = np.nan  # the standard deviation of an earlier fill is unknown
            if estimate is not None and estimate.std is not None:
                np.copyto(std, estimate.std, where=valid_mask)
        merge_fills(values, flags, fills, valid_mask, self._traits)
        return notes


def _merge_blended(values: Array, flags: Flags, std: Samples | None, estimate: Estimate) -> None:
    """Write and flag the measured samples that the online estimator cross-faded with the preceding fill."""
    if estimate.blended_mask is not None and np.count_nonzero(estimate.blended_mask):
        blended_mask = estimate.blended_mask & (flags == 0)
        values[blended_mask] = arrays.cast_estimates(estimate.values[blended_mask], values.dtype)
        flags[blended_mask] = BLENDED
        if std is not None and estimate.std is not None:
            np.copyto(std, estimate.std, where=blended_mask)


def repair_live(profile: Profile, samples: Samples, times: Samples | None) -> RepairedArrays:
    """Stream `samples` through a new `Reconstructor`, in blocks of the default gap length, one block as lookahead."""
    settings = {setting.name: getattr(profile, setting.name) for setting in fields(profile)} | {
        "max_std": None,
        "std": True,
    }
    block_frames = max(profile.get_traits(samples.shape[1]).typical_gap_frames, 4)
    reconstructor = Reconstructor(profile.name, channels=samples.shape[1], lookahead=block_frames, **settings)
    spans = (slice(start, start + block_frames) for start in range(0, len(samples), block_frames))
    results = [reconstructor.process(samples[span], times=None if times is None else times[span]) for span in spans]
    results.append(reconstructor.flush())
    values, flags, std = (
        np.concatenate([getattr(result, field) for result in results]) for field in ("values", "flags", "std")
    )
    return RepairedArrays(values, flags, std)


@jit_kernel
def _is_all_finite(frames: Samples) -> bool:
    flat_samples, is_finite = frames.ravel(), True
    for i in range(len(flat_samples)):
        is_finite &= abs(flat_samples[i]) < np.inf
    return is_finite
