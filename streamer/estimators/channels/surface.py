"""Converts the fills of a surface to the type of its quantity. The whole surface is one channel."""

import numpy as np

from streamer.estimators.channels import discontinuities
from streamer.estimators.channels.model import estimate_hold_std, infer_model
from streamer.estimators.channels.wrapping import wrap_differences
from streamer.profile import ChannelNote, Estimate
from streamer.types import Array, ChannelSpec, Mask, Samples


class TypedSurface:
    """The observed `samples` of a surface, and the model of their quantity. An estimator may then modify them."""

    def __init__(self, spec: ChannelSpec, samples: Samples, positions: Samples | None) -> None:
        self._samples, self._observed_mask = samples, np.isfinite(samples)
        self._positions = np.arange(float(len(samples))) if positions is None else positions
        self._values = samples[self._observed_mask]
        intervals = np.broadcast_to(1.0, max(len(self._values) - 1, 0))
        self._model = infer_model(spec, self._values, intervals, is_series=False)
        if self._model.type != "continuous":  # an estimator masks outliers, which are valid neighbours of these types
            self._samples = samples.copy()

    @property
    def wrapping_period(self) -> float:
        """The period of an angle whose values may lie on both sides of its wrap, or 0."""
        wrapping = self._model.wrapping
        return wrapping.period if wrapping and np.ptp(self._values) > wrapping.period / 2 else 0.0

    def constrain_fills(self, estimate: Estimate, fill_mask: Mask, first_frame: int, fills_jumps: bool) -> Estimate:
        """Do as `TypedSeries.constrain_fills` does. A surface that is never negative gets no negative fill."""
        values, std = estimate.values, estimate.std
        assert std is not None
        model, (rows, channels) = self._model, np.nonzero(fill_mask)
        notes = [ChannelNote(None, model.describe_type())] if model.reason else []
        if not len(self._values):
            return estimate
        frames, fills, fill_std = first_frame + rows, values[fill_mask], std[fill_mask]
        jump_mask = np.zeros(len(frames), np.bool_)
        if model.type == "categorical":
            sides, distances = self._find_neighbors(frames, channels)
            nearest_sides = np.take_along_axis(sides, distances.argmin(axis=0)[None], axis=0)[0]
            fills = np.where(np.isnan(nearest_sides), fills, nearest_sides)
            fill_std = estimate_hold_std(self._values, distances.min(axis=0).clip(max=len(self._values)))
            jump_mask = np.fmax.reduce(sides) > np.fmin.reduce(sides)
        elif period := self.wrapping_period:
            fills, fill_std = self._interpolate_angles(*self._find_neighbors(frames, channels), period)
        else:
            jump_mask = (self._score_frames(frames) > 1) | discontinuities.find_surface_jumps(
                self._positions, self._samples, self._observed_mask, frames, channels.copy()
            )
            if (fills < 0).any() and self._values.min() >= 0:
                fills = fills.clip(0)
        if jump_mask.any() and fills_jumps:
            sides = self._find_neighbors(frames, channels)[0]
            fill_std[jump_mask] = discontinuities.cover_both_sides(fills, fill_std, sides)[jump_mask]
        elif jump_mask.any():
            fills[jump_mask] = np.nan
            notes.append(ChannelNote(None, discontinuities.DISCONTINUITY_NOTE))
        values[fill_mask], std[fill_mask] = model.project_values(fills), fill_std
        return estimate._replace(notes=[*estimate.notes, *notes], wrapping_mask=np.array([bool(model.wrapping)]))

    def _score_frames(self, frames: Array) -> Samples:
        """Return the discontinuity score of the mean level across each of `frames`, or 0 if it has a sample."""
        has_samples = self._observed_mask.any(axis=1)
        if has_samples[frames].all():
            return np.zeros(len(frames))
        knot_frames = np.flatnonzero(has_samples)
        # Channels that drop out would move the mean, so it is accumulated from the changes that two frames share.
        changes, knot_mask = np.diff(self._samples[knot_frames], axis=0), self._observed_mask[knot_frames]
        shared_mask = knot_mask[1:] & knot_mask[:-1] & np.isfinite(changes)
        mean_changes = changes.sum(axis=1, where=shared_mask) / np.maximum(np.count_nonzero(shared_mask, axis=1), 1)
        left_indices = np.where(has_samples[frames], -1, knot_frames.searchsorted(frames) - 1)
        return discontinuities.score_gaps(
            self._positions[knot_frames], np.append(0, mean_changes.cumsum()), left_indices
        )

    def _find_neighbors(self, frames: Array, channels: Array) -> tuple[Samples, Samples]:
        """Return the nearest observed values in the four directions, or NaN, and their distances, or infinity."""
        sides, distances = [], []
        for samples, mask, lines, offsets in (
            (self._samples, self._observed_mask, frames, channels),
            (self._samples.T, self._observed_mask.T, channels, frames),
        ):
            knot_indices, flat_indices = np.flatnonzero(mask), lines * mask.shape[1] + offsets
            for shift in 1, 0:
                side_indices = knot_indices.take(knot_indices.searchsorted(flat_indices) - shift, mode="clip")
                side_lines, side_offsets = np.divmod(side_indices, mask.shape[1])
                sides.append(np.where(side_lines == lines, samples[side_lines, side_offsets], np.nan))
                distances.append(np.where(side_lines == lines, np.abs(side_offsets - offsets), np.inf))
        return np.array(sides), np.array(distances)

    def _interpolate_angles(self, sides: Samples, distances: Samples, period: float) -> tuple[Samples, Samples]:
        """Return the circular mean of `sides`, weighted by inverse distance, and its standard deviation."""
        weights = 1 / distances
        with np.errstate(divide="ignore", invalid="ignore"):  # a sample with no neighbour stays unfilled
            resultants = np.nansum(weights * np.exp(2j * np.pi / period * sides), axis=0) / weights.sum(axis=0)
            fills = np.angle(resultants) * period / (2 * np.pi)
            spreads = np.nansum(weights * wrap_differences(sides - fills, period) ** 2, axis=0) / weights.sum(axis=0)
        step_variance = np.mean(wrap_differences(np.diff(self._values), period) ** 2)
        return fills, np.sqrt(spreads + step_variance * distances.min(axis=0) / 2)
