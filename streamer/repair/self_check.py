"""Cross-validates a repair on its own input: holds out observed samples, and compares their fills with their values.

Holding out many samples at once would overestimate the error, so a short input is evaluated in several rounds.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from streamer.containers.arrays import view_as_frames
from streamer.estimators import baselines, calibration, holdout
from streamer.estimators.outliers import screening
from streamer.flags import BLENDED, FILLED, UNFILLED
from streamer.profile import Profile
from streamer.repair.offline import RepairedArrays, split_series
from streamer.repair.positions import compute_positions
from streamer.types import Array, Flags, Mask, Samples

type RepairFunction = Callable[[Samples, Samples | None], RepairedArrays]
"""Takes (frames, channels) with NaN where missing, and the frames' times. Returns every frame, repaired."""

_TARGET_SAMPLE_COUNT, _MAX_ROUNDS = 500, 5
_MAX_SERIES_COUNT = 16  # each is repaired separately in every round


class SelfCheck(NamedTuple):
    """The count and root-mean-square errors of the hold-out samples, and the fraction inside the 95% interval."""

    samples: int
    error: float
    linear_error: float
    coverage: float
    relative: bool = False
    """Whether the errors are the mean over channels of error / standard deviation, as for a series with mixed units."""

    def __str__(self) -> str:
        format_spec, unit = (".2%", " of a channel's standard deviation") if self.relative else (".3g", "")
        return (
            f"self-check on {self.samples:,} hold-out samples: error {self.error:{format_spec}}{unit}, "
            f"against {self.linear_error:{format_spec}} for linear interpolation; "
            f"{self.coverage:.0%} lie inside the 95% interval"
        )


class HoldoutSet:
    """An excerpt whose observed samples are the ground truth. Earlier fills, sentinels and spikes are excluded.

    The masks and results that its methods take and return are (rounds, frames, channels).
    """

    def __init__(
        self,
        profile: Profile,
        values: Array,
        flags: Flags,
        times: Samples | None = None,
        series_ids: Array | None = None,
    ) -> None:
        values, flags = view_as_frames(values), view_as_frames(flags)
        if series_ids is not None:
            frames = _select_series_frames(series_ids, flags)
            values, flags, series_ids = values[frames], flags[frames], series_ids[frames]
            times = None if times is None else times[frames]
        filled_mask = flags & FILLED > 0
        window = holdout.select_excerpt(filled_mask if filled_mask.any() else flags == 0, profile)
        self.gap_mask = filled_mask[window]
        self.traits = profile.get_traits(values.shape[1])
        self._truth = screening.make_working_copy(values[window], flags[window] & (FILLED | UNFILLED | BLENDED) > 0)
        starts = () if series_ids is None else np.flatnonzero(np.diff(series_ids[window[0]])) + 1
        self._series = [
            (frame_slice, None if times is None else times[window[0]][frame_slice])
            for frame_slice in starmap(slice, pairwise([0, *starts, None]))
        ]
        for frame_slice, _ in self._series:
            screening.mask_outliers(self._truth[frame_slice], profile)
        self._periods = profile.infer_angle_periods(self._truth)
        self._unwrapped = self._truth.copy()
        for channel in np.flatnonzero(self._periods):
            observed_mask = np.isfinite(signal := self._unwrapped[:, channel])
            signal[observed_mask] = np.unwrap(signal[observed_mask], period=self._periods[channel])
        self.is_relative = not self.traits.has_common_unit and values.shape[1] > 1
        self._channel_std = self._compute_channel_std() if self.is_relative else None

    def draw_holdout_mask(self, make_mask: Callable[[], Mask]) -> Mask:
        """Return one mask from `make_mask` per round, until `_TARGET_SAMPLE_COUNT` or `_MAX_ROUNDS` is reached."""
        round_masks: list[Mask] = []
        while len(round_masks) < _MAX_ROUNDS and np.count_nonzero(round_masks) < _TARGET_SAMPLE_COUNT:
            round_masks.append(make_mask() & np.isfinite(self._truth))
        return np.array(round_masks)

    def repair_holdout(self, repair: RepairFunction, holdout_mask: Mask) -> tuple[RepairedArrays, Mask]:
        """Run `repair` with `holdout_mask` removed, and return its result and the mask of samples to score.

        Those are the hold-out samples that were filled, each only in the first round that holds it out.
        """
        results = [
            repair(np.where(round_mask[frame_slice], np.nan, self._truth[frame_slice]), times)[:3]
            for round_mask in holdout_mask
            for frame_slice, times in self._series
        ]
        values, flags, std = (
            np.concatenate(arrays).reshape(holdout_mask.shape) for arrays in zip(*results, strict=True)
        )
        score_mask = holdout_mask & (holdout_mask.cumsum(axis=0) == 1) & (flags & FILLED > 0)
        return RepairedArrays(values, flags, std), score_mask

    def compute_error(self, fills: Samples, score_mask: Mask) -> float:
        """Return the root-mean-square error of `fills`, the estimates at `score_mask`, as defined by `SelfCheck`."""
        squared_errors = np.nan_to_num(self._compute_residuals(fills, score_mask)) ** 2
        if self._channel_std is None:
            return float(np.sqrt(squared_errors.mean()))
        channels = np.nonzero(score_mask)[-1]
        scored_channels = np.unique(channels[self._channel_std[channels] > 0])
        errors = (
            np.sqrt(np.bincount(channels, squared_errors)[scored_channels] / np.bincount(channels)[scored_channels])
            / self._channel_std[scored_channels]
        )
        return float(errors.mean()) if len(scored_channels) else 0.0

    def compute_coverage(self, result: RepairedArrays, score_mask: Mask) -> float:
        """Return the fraction of `score_mask` whose true value lies in the 95% interval."""
        fills = result.values[score_mask]
        rounding_std = 1e-12 * np.abs(fills)
        return calibration.compute_coverage(
            self._compute_residuals(fills, score_mask), result.std[score_mask] + rounding_std
        )

    def compute_baseline_error(
        self, interpolator: baselines.Interpolator, holdout_mask: Mask, score_mask: Mask
    ) -> float:
        """Return the error of `interpolator`. On a surface, it is the smallest error of the three directions."""
        round_fills = []
        for observed_mask, fill_mask in zip(np.isfinite(self._truth) & ~holdout_mask, score_mask, strict=True):
            for frames, times in self._series:
                arguments = self._unwrapped[frames], observed_mask[frames], fill_mask[frames], compute_positions(times)
                round_fills.append(baselines.interpolate_along_axes(interpolator, *arguments, self.traits.gap_axes))
        return min(self.compute_error(fills, score_mask) for fills in np.hstack(round_fills))

    def _compute_channel_std(self) -> Samples:
        """Return each channel's standard deviation about the means of its series."""
        series = (np.ma.masked_invalid(self._unwrapped[frame_slice]) for frame_slice, _ in self._series)
        return np.ma.concatenate([samples - samples.mean(axis=0) for samples in series]).std(axis=0).filled(0)

    def _compute_residuals(self, fills: Samples, score_mask: Mask) -> Samples:
        """Return `fills` minus the true values. An angle's residual is wrapped to within half a period of 0."""
        truth, periods = (
            np.broadcast_to(array, score_mask.shape)[score_mask] for array in (self._truth, self._periods)
        )
        return fills - truth - periods * np.rint((fills - truth) / np.where(periods, periods, np.inf))


def _select_series_frames(series_ids: Array, flags: Flags) -> Array:
    """Return the frames of the series with the most fills, or else the most frames, one series after another."""
    series = sorted(
        split_series(series_ids), key=lambda frames: (np.count_nonzero(flags[frames] & FILLED), len(frames))
    )
    return np.concatenate(series[-_MAX_SERIES_COUNT:])


def run_self_check(
    repair: RepairFunction,
    profile: Profile,
    values: Array,
    flags: Flags,
    times: Samples | None = None,
    series_ids: Array | None = None,
) -> SelfCheck | None:
    """Score `repair` on a bounded excerpt of the repaired `values`, with hold-out gaps shaped like the real gaps.

    Return None if too few samples are observed. The excerpt of a wide surface has fewer channels than `values`.
    """
    if not values.size:
        return None
    holdout_set, rng = HoldoutSet(profile, values, flags, times, series_ids), np.random.default_rng(0)
    holdout_mask = holdout_set.draw_holdout_mask(
        partial(holdout.make_gap_pattern_mask, holdout_set.gap_mask, rng, holdout_set.traits.gap_axes)
        if holdout_set.gap_mask.any()
        else partial(holdout.make_frame_mask, holdout_set.gap_mask.shape, rng, holdout_set.traits.typical_gap_frames)
    )
    result, score_mask = holdout_set.repair_holdout(repair, holdout_mask)
    if not score_mask.any():
        return None
    return SelfCheck(
        int(np.count_nonzero(score_mask)),
        holdout_set.compute_error(result.values[score_mask], score_mask),
        holdout_set.compute_baseline_error(baselines.interpolate_linear, holdout_mask, score_mask),
        holdout_set.compute_coverage(result, score_mask),
        holdout_set.is_relative,
    )
