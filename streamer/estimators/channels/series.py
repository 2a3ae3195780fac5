"""Makes a series continuous for its estimator, and converts the estimator's fills back to each channel's type."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.estimators.channels import discontinuities
from streamer.estimators.channels.model import ChannelModel, estimate_hold_std, estimate_step_std, infer_model
from streamer.estimators.channels.quaternions import QuaternionTrack, find_quaternions
from streamer.estimators.channels.wrapping import infer_wrapping
from streamer.profile import ChannelNote, Estimate
from streamer.types import Array, ChannelSpec, Mask, Samples

_MAX_COMPONENT = 1.001  # of a unit quaternion, after rounding


class _Knots(NamedTuple):
    """The observed samples of one channel."""

    frames: Array
    values: Samples


def _extract_knots(signal: Samples) -> _Knots:
    frame_indices = np.flatnonzero(np.isfinite(signal))
    return _Knots(frame_indices, signal[frame_indices])


def infer_periods(specs: Sequence[ChannelSpec], samples: Samples) -> Samples:
    """Return the period of each angle in `samples`, and 0 for the other channels."""
    wrappings = (
        infer_wrapping(spec, values, np.diff(frame_indices), may_count=False)
        for spec, (frame_indices, values) in zip(specs, map(_extract_knots, samples.T), strict=True)
    )
    return np.array([wrapping.period if wrapping else 0.0 for wrapping in wrappings])


class TypedSeries:
    """Consecutive frames, and the models of their channels.

    It modifies `samples`: angles and counters are unwrapped, quaternions lose their sign changes, and the channels that
    are not interpolated become NaN.
    """

    def __init__(self, specs: Sequence[ChannelSpec], samples: Samples, positions: Samples | None) -> None:
        self._positions = np.arange(float(len(samples))) if positions is None else positions
        self._knots = list(map(_extract_knots, samples.T))
        self._models = [
            infer_model(spec, values, np.diff(frame_indices))
            for spec, (frame_indices, values) in zip(specs, self._knots, strict=True)
        ]
        self._quaternions = {group: QuaternionTrack(samples[:, group]) for group in self._find_groups(specs, samples)}
        for group, track in self._quaternions.items():
            samples[:, group] *= track.signs
            for channel in group:
                reason = "its type is declared" if specs[channel].group else "the squares of the four sum to 1"
                self._models[channel] = ChannelModel("quaternion", reason)
                self._knots[channel] = _extract_knots(samples[:, channel])
        self.interpolated_mask = np.array([model.type not in ("categorical", "ignore") for model in self._models])
        """The channels that the estimator fills."""
        samples[:, ~self.interpolated_mask] = np.nan
        for channel, model in enumerate(self._models):
            if model.wrapping:
                samples[model.wrapping.mark_out_of_range(samples[:, channel]), channel] = np.nan
                frame_indices, values = self._knots[channel] = _extract_knots(samples[:, channel])
                samples[frame_indices, channel] = values[:] = np.unwrap(values, period=model.wrapping.period)

    def constrain_fills(self, estimate: Estimate, fill_mask: Mask, first_frame: int, fills_jumps: bool) -> Estimate:
        """Convert the fills of `estimate` in place, and return it with notes. Its first row is frame `first_frame`.

        A fill in a gap with a discontinuity becomes NaN, or if `fills_jumps` is set, its `std` covers both sides.
        """
        values, std = estimate.values, estimate.std
        assert std is not None
        notes = [ChannelNote(index, model.describe_type()) for index, model in enumerate(self._models) if model.reason]
        channel_gaps, jump_row_mask = {}, np.zeros(len(fill_mask), np.bool_)
        for channel in np.flatnonzero(fill_mask.any(axis=0)).tolist():
            rows, knots = np.flatnonzero(fill_mask[:, channel]), self._knots[channel]
            if not len(knots.frames):
                values[rows, channel] = np.nan
                continue
            gaps = channel_gaps[channel] = _Gaps(self._models[channel], knots, self._positions, rows, first_frame)
            jump_row_mask[rows[gaps.scores > 1]] |= self._models[channel].type == "continuous"
        for channel, gaps in channel_gaps.items():
            fills, fill_std = gaps.constrain_fills(values[gaps.rows, channel], std[gaps.rows, channel])
            jump_mask = gaps.scores > np.where(jump_row_mask[gaps.rows], discontinuities.MIN_SUSPECT_SCORE, 1)
            if fills_jumps:
                fill_std[jump_mask] = discontinuities.cover_both_sides(fills, fill_std, gaps.sides)[jump_mask]
            elif jump_mask.any():
                fills[jump_mask] = np.nan
                notes.append(ChannelNote(channel, discontinuities.DISCONTINUITY_NOTE))
            values[gaps.rows, channel], std[gaps.rows, channel] = self._models[channel].project_values(fills), fill_std
        for group, track in self._quaternions.items():
            rows = np.flatnonzero(fill_mask[:, group].any(axis=1))
            fills, group_mask = values[region := np.ix_(rows, group)], fill_mask[np.ix_(rows, group)]
            projected_fills = track.project_fills(first_frame + rows, fills, group_mask)
            values[region] = np.where(np.isnan(projected_fills) & fills_jumps, fills, projected_fills)
        wrapping_mask = np.array([bool(model.wrapping) or model.type == "quaternion" for model in self._models])
        return estimate._replace(notes=[*estimate.notes, *notes], wrapping_mask=wrapping_mask)

    def _find_groups(self, specs: Sequence[ChannelSpec], samples: Samples) -> list[tuple[int, ...]]:
        """Return the channels of each declared or detected quaternion."""
        candidates = [
            channel
            for channel, (spec, knots) in enumerate(zip(specs, self._knots, strict=True))
            if spec.type is None and len(knots.values) and np.abs(knots.values).max() <= _MAX_COMPONENT
        ]
        return [*dict.fromkeys(spec.group for spec in specs if spec.group), *find_quaternions(samples, candidates)]


class _Gaps:
    """The samples to fill in one channel, which are in `rows`, and the knots on the two sides of each."""

    def __init__(self, model: ChannelModel, knots: _Knots, positions: Samples, rows: Array, first_frame: int) -> None:
        self.rows, self._model, self._knots = rows, model, knots
        left_indices = knots.frames.searchsorted(first_frame + rows) - 1
        indices = left_indices + np.arange(2)[:, None]
        exists_mask = (indices >= 0) & (indices < len(knots.frames))
        self.sides = np.where(exists_mask, knots.values.take(indices, mode="clip"), np.nan)
        """The values before and after each sample's gap, or NaN at an edge."""
        self._distances = np.where(
            exists_mask, np.abs(knots.frames.take(indices, mode="clip") - first_frame - rows), np.inf
        )
        rises = self.sides[1] - self.sides[0]
        if model.type == "categorical":
            self.scores = np.where(np.abs(rises) > 0, np.inf, 0)
        else:
            self.scores = discontinuities.score_gaps(positions[knots.frames], knots.values, left_indices)
            self.scores[(rises < 0) & (model.type == "counter")] = np.inf

    def constrain_fills(self, fills: Samples, std: Samples) -> tuple[Samples, Samples]:
        """Return the fills and standard deviations that are consistent with both sides."""
        values, (left, right) = self._knots.values, self.sides
        if self._model.type == "categorical":
            nearest_sides = np.where(self._distances[0] <= self._distances[1], left, right)
            return nearest_sides, estimate_hold_std(values, 1 / (1 / self._distances).sum(axis=0))
        std = np.maximum(std, estimate_step_std(values, right - left, self._distances, self._model.is_integer))
        if self._model.type == "counter":
            increments = np.diff(values) / np.diff(self._knots.frames)
            min_increment = np.floor(increments[increments >= 0].min(initial=np.inf if len(increments) else 0))
            min_rises = min_increment * np.where(np.isnan(self.sides), np.nan, self._distances)
            return np.fmin(np.fmax(fills, left + min_rises[0]), right - min_rises[1]), std
        if self._model.type == "continuous" and values.min() >= 0:  # a forecast may cross zero for the first time
            fills = np.where(np.isnan(left + right), fills, np.maximum(fills, 0))
        return fills, std
