"""Finds repeating patterns in the intervals between timestamps.

A *cycle* is a sequence of unequal intervals that repeats, such as the short and the long interval of a dual-swath sonar.
Its *period* is its number of intervals, and a *phase* is an index into it. An interval is compared with its *window*:
the `WINDOW_LENGTH` intervals that end with it, or at the start of a stream, the first ones that are known.
"""

import math
from bisect import bisect_left
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamer.types import Array, Mask, Samples

LONG_INTERVAL_RATIO = 1.5
"""Intervals within this ratio count as equal. A lossless DVL can alternate between 3.0 and 3.9 s."""

MAX_PERIOD = 8
WINDOW_LENGTH = 6 * MAX_PERIOD
HISTORY_LENGTH = WINDOW_LENGTH + MAX_PERIOD
"""The number of earlier intervals that a result can depend on."""

_MIN_UNEQUAL_FRACTION = 0.2  # of adjacent intervals; one long interval in `MAX_PERIOD` gives 0.25
_MIN_MISMATCH_REDUCTION = 3  # how much rarer unequal intervals must be a period apart than adjacent
_MAX_CYCLE_COUNT = 1e12  # in one interval, so that a corrupt timestamp cannot overflow
_REPEAT_TOLERANCE = 0.15  # of an interval, or of the mean interval if that is longer


class Cycle(NamedTuple):
    intervals: list[float]
    tolerance: float
    """The largest timing error, in seconds."""

    def rotate_to(self, phase: int) -> Cycle:
        return Cycle(self.intervals[phase:] + self.intervals[:phase], self.tolerance)

    def may_be_rounding(self) -> bool:
        """Return whether a coarse clock could give this cycle to evenly spaced frames. Its phase would then slip."""
        tick = max(self.intervals) - min(self.intervals)
        return not tick or all(abs(math.remainder(interval, tick)) <= 1e-4 * tick for interval in self.intervals)

    def count_steps(self, interval: float) -> tuple[int, float]:
        """Return how many of the cycle's intervals, from its first, sum to `interval`, and the error of that sum."""
        offsets = list(accumulate(self.intervals))
        interval = min(interval, _MAX_CYCLE_COUNT * offsets[-1])
        cycle_count, remainder = divmod(max(interval - self.tolerance, 0), offsets[-1])
        index = bisect_left(offsets, remainder)
        error = abs(cycle_count * offsets[-1] + offsets[index] - interval)
        if error <= self.tolerance:
            return int(cycle_count) * len(offsets) + index + 1, error
        if interval <= LONG_INTERVAL_RATIO * max(self.intervals):  # the rate has changed
            return 1, abs(interval - offsets[0])
        return max(round(interval / offsets[-1]), 1) * len(offsets), error


def get_window_bounds(indices: Array, interval_count: int) -> tuple[Array, Array]:
    """Return the start and the stop of the window of each of `indices`."""
    stops = np.maximum(indices + 1, min(WINDOW_LENGTH, interval_count))
    return np.maximum(stops - WINDOW_LENGTH, 0), stops


def find_periods(intervals: Samples) -> Array:
    """Return the period of the cycle in the window of each of `intervals`, or 1 where there is none."""
    count = len(intervals)
    periods = np.ones(count, np.intp)
    if count < 4 or intervals.max() <= LONG_INTERVAL_RATIO * intervals.min():
        return periods
    mean_intervals = np.convolve(intervals, np.full(MAX_PERIOD, 1 / MAX_PERIOD))[:count]

    def compute_unequal_fractions(lag: int, starts: Array, stops: Array) -> Samples:
        tolerance = LONG_INTERVAL_RATIO - 1 if lag == 1 else _REPEAT_TOLERANCE
        unequal_mask = _are_unequal(intervals[lag:], intervals[:-lag], tolerance, mean_intervals[lag:])
        totals = np.concatenate(([0], unequal_mask.cumsum()))
        return (totals[stops - lag] - totals[starts]) / (stops - lag - starts)

    starts, stops = get_window_bounds(np.arange(count), count)
    adjacent_fractions = compute_unequal_fractions(1, starts, stops)
    if len(indices := np.flatnonzero(adjacent_fractions >= _MIN_UNEQUAL_FRACTION)):
        starts, stops = starts[indices], stops[indices]
        best_fractions = adjacent_fractions[indices] / _MIN_MISMATCH_REDUCTION
        for period in range(2, min(MAX_PERIOD, count // 2) + 1):
            fractions = compute_unequal_fractions(period, starts, stops)
            periods[indices[fractions < best_fractions]] = period
            best_fractions = np.minimum(best_fractions, fractions / 2)  # a multiple of a period fits about as well
    return periods


def fit_cycle(intervals: Samples, index: int, period: int) -> Cycle:
    """Return the cycle in the window of `intervals[index]`, rotated to the phase at which that interval starts."""
    start, stop = map(int, get_window_bounds(np.array(index), len(intervals)))
    distances = np.abs(np.arange(start + period, stop + 1) - index)
    runs = sliding_window_view(intervals[start:stop], period)[distances.argsort(kind="stable")]
    runs = runs[runs.any(axis=1)]
    durations = runs.sum(axis=1)
    typical_duration = np.sort(durations)[(len(runs) - 1) // 2]
    mean_interval = typical_duration / period
    runs = runs[np.abs(durations - typical_duration) <= mean_interval / 2]  # those without a lost frame
    equal_mask = ~_are_unequal(runs[:, None], runs, _REPEAT_TOLERANCE, mean_interval).any(axis=2)
    runs = runs[equal_mask[equal_mask.sum(axis=1).argmax()]]  # those at the most common phase
    typical_run = np.median(runs[:5], axis=0)  # of the nearest, because a ping rate follows the depth
    deviation = np.sort(np.abs(runs - typical_run).max(axis=1))[3 * len(runs) // 4]
    cycle = Cycle(typical_run.tolist(), max(4 * deviation, typical_run.min() / 2, 1e-4 * mean_interval))
    first_index = max(index - period - 2, start)
    nearby_intervals = intervals[first_index : min(index + period + 1, stop)].tolist()
    _, phases = min(_track_phases(cycle, phase, nearby_intervals) for phase in range(period))
    return cycle.rotate_to(phases[index - first_index])


def _track_phases(cycle: Cycle, phase: int, intervals: list[float]) -> tuple[float, list[int]]:
    """Return how poorly `intervals` fit `cycle` if they start at `phase`, and the phase at which each one starts."""
    cost, phases = 0.0, []
    for interval in intervals:
        phases.append(phase)
        step_count, error = cycle.rotate_to(phase).count_steps(interval)
        cost += error + (step_count - 1) * cycle.tolerance
        if step_count == 1 and error > cycle.tolerance:  # resynchronise
            phase = cycle.intervals.index(min(cycle.intervals, key=lambda expected: abs(expected - interval)))
        phase = (phase + step_count) % len(cycle.intervals)
    return cost, phases


def count_cycle_steps(intervals: Samples, periods: Array, first_index: int) -> Samples:
    """Return the number of its cycle's intervals that each of `intervals` spans, from `first_index` on.

    The count is 1 unless frames are missing, and NaN where `periods` has no cycle.
    """
    step_counts = np.where(periods > 1, 1.0, np.nan)
    indices = first_index + np.flatnonzero(periods[first_index:] > 1)
    # Fitting is slow, so it is skipped where an interval is no longer than those at its phase in the previous cycles.
    earlier_intervals = intervals[np.maximum(indices - np.arange(1, 7)[:, None] * periods[indices], 0)]
    excess_seconds = intervals[indices] - earlier_intervals[:2].min(axis=0) * (indices >= 2 * periods[indices])
    noise_seconds = np.sort(np.abs(np.diff(earlier_intervals, axis=0)), axis=0)[1]
    min_intervals = intervals[np.maximum(indices - np.arange(MAX_PERIOD)[:, None], 0)].min(axis=0)
    for index in indices[excess_seconds > np.maximum(min_intervals / 2, 4 * noise_seconds)].tolist():
        cycle = fit_cycle(intervals, index, periods[index])
        if not cycle.may_be_rounding() or intervals[index] > max(cycle.intervals) + cycle.tolerance:
            step_counts[index] = cycle.count_steps(intervals[index])[0]
    return step_counts[first_index:]


def _are_unequal(first: Samples, second: Samples, tolerance: float, mean_interval: Samples | float) -> Mask:
    """Return where the intervals differ by over `tolerance` times the shorter, and by more than timing noise."""
    return np.abs(first - second) > np.maximum(tolerance * np.minimum(first, second), _REPEAT_TOLERANCE * mean_interval)
