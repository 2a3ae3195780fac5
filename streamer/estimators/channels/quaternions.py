"""Finds quaternions among the channels, and fills them as rotations: q and -q are the same, and the norm is constant."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations

import numpy as np

from streamer.types import Array, Mask, Samples

_NORM_TOLERANCE = 2e-3  # of the squared norm; components that are rounded to three decimals are within it
_PROBE_FRAMES, _MIN_FRAMES, _MIN_UNIT_FRACTION = 64, 4, 0.9
_MAX_COMBINED_CHANNELS = 14  # among more candidates, the components must be adjacent


def find_quaternions(samples: Samples, candidates: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Yield each set of four of the channels `candidates` whose squares sum to 1 in nearly every frame."""
    if len(candidates) < 4:
        return
    frames = samples[:, candidates]
    observed_counts = np.isfinite(frames).sum(axis=1)
    frames = frames[observed_counts >= 4]
    squares, groups = frames[:: len(frames) // _PROBE_FRAMES + 1] ** 2, _list_groups(len(candidates))
    errors = np.abs(squares[:, groups].sum(axis=2) - 1)
    unit_counts, frame_counts = (errors < _NORM_TOLERANCE).sum(axis=0), np.isfinite(errors).sum(axis=0)
    match_indices = np.flatnonzero((frame_counts >= _MIN_FRAMES) & (unit_counts >= _MIN_UNIT_FRACTION * frame_counts))
    used_indices = set[int]()
    for group in groups[match_indices[np.nanmean(errors[:, match_indices], axis=0).argsort(kind="stable")]].tolist():
        if used_indices.isdisjoint(group) and (squares[:, group] % 1 > 0).any():  # one-hot switches also have norm 1
            used_indices.update(group)
            yield tuple(candidates[index] for index in group)


@cache
def _list_groups(channel_count: int) -> Array:
    """Return the sets of four indices to test, the most compact first."""
    if channel_count > _MAX_COMBINED_CHANNELS:
        return np.arange(channel_count - 3)[:, None] + np.arange(4)
    return np.array(sorted(combinations(range(channel_count), 4), key=lambda group: group[-1] - group[0]))


class QuaternionTrack:
    """The observed quaternions of one sensor. `components` is (frames, 4), with NaN where a sample is missing."""

    def __init__(self, components: Samples) -> None:
        self._components, complete_mask = components, np.isfinite(components).all(axis=1)
        self.signs = np.ones((len(components), 1))
        """Multiplying each frame by its sign makes the components continuous."""
        self._norm, self._norm_tolerance, self._positive_component = 1.0, _NORM_TOLERANCE, None
        if not len(knots := components[complete_mask]):
            return
        flip_mask = np.einsum("ij,ij->i", knots[1:], knots[:-1]) < 0
        knot_signs = np.cumprod(np.concatenate(([1.0], 1.0 - 2 * flip_mask)))
        previous_indices = np.maximum(complete_mask.cumsum() - 1, 0)
        is_opposite = np.nansum(components * knots[previous_indices], axis=1) < 0
        self.signs[:, 0] = knot_signs[previous_indices] * (1 - 2 * is_opposite)
        norms = np.linalg.norm(knots, axis=1)
        self._norm = float(np.median(norms))
        self._norm_tolerance = float(np.quantile(np.abs(norms - self._norm), _MIN_UNIT_FRACTION))
        if flip_mask.any() and (nonnegative_mask := knots.min(axis=0) >= 0).any():  # the logger's sign convention
            self._positive_component = int(np.argmax(np.where(nonnegative_mask, knots.max(axis=0), -1)))

    def project_fills(self, frame_indices: Array, fills: Samples, fill_mask: Mask) -> Samples:
        """Return the continuous `fills` of these frames, with the logger's sign and norm, or NaN if one is unknown."""
        components = np.where(fill_mask, fills * self.signs[frame_indices], self._components[frame_indices])
        measured_squares, filled_squares = ((components**2 * mask).sum(axis=1) for mask in (~fill_mask, fill_mask))
        scales = np.sqrt(np.maximum(self._norm**2 - measured_squares, 0) / np.maximum(filled_squares, 1e-300))
        is_whole = fill_mask.all(axis=1)
        # The norm determines a small component poorly, so a partial fill is kept if its norm is as good as the data's.
        is_accurate = np.abs(np.sqrt(measured_squares + filled_squares) - self._norm) <= self._norm_tolerance
        scales[is_accurate & ~is_whole] = 1
        if self._positive_component is not None:
            scales[is_whole & (components[:, self._positive_component] < 0)] *= -1
        return components * scales[:, None]
