"""Classifies the intervals between an instrument's timestamps, which can reveal lost frames.

One rule serves live streams and files. An interval is *long* if it spans several intervals of a cycle (`repair.cycles`).
Without a cycle, it is long if it exceeds `LONG_INTERVAL_RATIO` times the recent median, and neither jitter nor a coarse
clock explains it. Frames are missing from a long interval unless it follows or precedes another, which indicates a change
of rate, or the next frame shows that only a timestamp was late. A long interval is reported only once the next interval
shows that it was *isolated*.
"""

import math
from collections import deque
from collections.abc import Sequence
from itertools import islice, pairwise, starmap
from operator import add
from statistics import median_high
from typing import Literal, NamedTuple

import numpy as np

from streamer.repair import cycles
from streamer.repair.cycles import LONG_INTERVAL_RATIO, MAX_PERIOD, WINDOW_LENGTH
from streamer.times import SECONDS_PER_DAY
from streamer.types import Array, Block, Mask, Samples

MAX_TIME_STEP_SECONDS = SECONDS_PER_DAY
"""A larger difference between consecutive timestamps is a time jump."""

MAX_INSERTED_FRAMES = 100
"""An interval of more frames than this is treated as an outage or a change of ping rate, and nothing is inserted."""

_MEDIAN_LENGTH, _DEFICIT_LENGTH = 15, 4
_MIN_CYCLE_GAP_RATIO = 0.85  # a gap in a cycle spans at least two consecutive intervals, less the timing error
_JITTER_MARGIN = 2.5  # jitter lengthens an interval by less than this multiple of what it has shortened recent ones by
_SIMILARITY_TOLERANCE = 0.2
_ROUNDING_MARGIN = 1e-3  # so that 3 ticks among intervals of 2 are not long, however their timestamps are rounded
_MIN_REGULAR_FRACTION = 0.7  # of the distances between recurring intervals; a lost frame disturbs two
_MIN_PAUSE_RATIO, _MIN_PAUSE_COUNT = 3.5, 4  # of the pauses between bursts: over the median, and per window
_BURST_RATIO = 0.25  # a frame that follows within this fraction of the median was queued behind a late one

type AnomalyKind = Literal["gap", "isolated gap", "outage", "backward step", "time jump"]
"""Frames are inserted at a gap. An isolated long interval is an isolated gap, or an outage if it is too long for that."""


class Anomaly(NamedTuple):
    kind: AnomalyKind
    frame: int
    """The index in the stream of the frame that ends the interval."""
    fractions: Sequence[float] = ()
    """The time of each missing frame, as a fraction of the interval."""


class _Measurement(NamedTuple):
    """One entry per interval."""

    step_counts: Samples
    """The number of nominal intervals that it spans, which is 1 unless it is long."""
    catch_up_limits: Samples
    """If the next interval is shorter than this, the timestamp between them was late, and no frame is missing."""
    periods: Array


class IntervalClassifier:
    """Applies the rule to consecutive blocks of times. No interval is long until `min_interval_count` are known.

    After the first `WINDOW_LENGTH` intervals, the results do not depend on the lengths of the blocks.
    """

    def __init__(self, min_interval_count: int = 0) -> None:
        self.frame_count, self.last_time = 0, math.nan
        self.recent_intervals = deque[float](maxlen=cycles.HISTORY_LENGTH)
        self._min_interval_count = min_interval_count
        self._is_after_long_interval = False
        self._unconfirmed: tuple[Anomaly, float] | None = None  # the last interval's report, and its catch-up limit

    def is_long(self, interval: float) -> bool:
        """Return whether `interval` would be long if it were the next one."""
        if not 0 < interval < math.inf or self._is_short(interval):
            return False
        return bool(self._measure_intervals(np.array([*self.recent_intervals, interval]), 1).step_counts[0] > 1)

    def find_anomalies(self, times: Samples, next_block: Block | None) -> list[Anomaly]:
        """Return the anomalies that the next `times` reveal. An isolated interval may be in an earlier block.

        `next_block` holds the frames after `times`, if they are available.
        """
        first_frame, previous_time = self.frame_count, self.last_time
        self.frame_count, self.last_time = first_frame + len(times), float(times[-1])
        if len(times) == 1 and self._has_no_anomaly(interval := self.last_time - previous_time, interval):
            self.recent_intervals.append(interval)  # a live frame avoids NumPy's overhead
            return []
        with np.errstate(invalid="ignore", over="ignore"):
            intervals = np.diff(times, prepend=previous_time)
        if self._has_no_anomaly(intervals.min(), intervals.max()):
            self.recent_intervals.extend(intervals[-cycles.HISTORY_LENGTH :].tolist())
            return []
        anomalies = [
            Anomaly(kind, first_frame + index)
            for kind, mask in _find_invalid_steps(intervals).items()
            for index in np.flatnonzero(mask).tolist()
        ]
        if len(indices := np.flatnonzero((intervals >= 0) & (intervals < np.inf))):
            next_interval = get_first_time(next_block) - self.last_time
            anomalies += self._find_long_intervals(intervals[indices], first_frame + indices, next_interval)
        return anomalies

    def split_interval(self, interval: float, step_count: int) -> Samples:
        """Return the times of the `step_count - 1` frames within the next `interval`, as fractions of it."""
        intervals = np.array([*self.recent_intervals, interval])
        return np.array(_split_interval(intervals, len(intervals) - 1, cycles.find_periods(intervals)[-1], step_count))

    def _is_short(self, interval: float) -> bool:
        """Return whether the next `interval` is certainly not long. This is much faster than measuring it."""
        recent = self.recent_intervals
        if interval <= LONG_INTERVAL_RATIO * min(recent, default=math.inf):
            return True
        min_pair_seconds = min(starmap(add, pairwise(recent)), default=0)
        return interval < _MIN_CYCLE_GAP_RATIO * min_pair_seconds and interval <= LONG_INTERVAL_RATIO * median_high(
            islice(reversed(recent), _MEDIAN_LENGTH)
        )

    def _has_no_anomaly(self, min_interval: float, max_interval: float) -> bool:
        """Return whether the next intervals, which lie between these two, certainly reveal no anomaly."""
        return (
            not self._is_after_long_interval
            and 0 <= max_interval <= min(LONG_INTERVAL_RATIO * min_interval, MAX_TIME_STEP_SECONDS)
            and self._is_short(max_interval)
        )

    def _measure_intervals(self, intervals: Samples, new_count: int) -> _Measurement:
        """Measure the last `new_count` of `intervals`."""
        first_index, periods = len(intervals) - new_count, cycles.find_periods(intervals)
        step_counts, catch_up_limits = np.ones(len(intervals)), np.zeros(len(intervals))
        if len(intervals) >= self._min_interval_count:
            min_interval = intervals.min(where=intervals > 0, initial=np.inf)  # no median is smaller
            indices = np.flatnonzero((intervals > LONG_INTERVAL_RATIO * min_interval) & (periods == 1))
            if len(indices := indices[indices >= max(first_index, 2)]):
                step_counts[indices], catch_up_limits[indices] = _count_even_steps(intervals, indices)
            if periods[first_index:].max() > 1:
                cycle_step_counts = cycles.count_cycle_steps(intervals, periods, first_index)
                np.fmax(step_counts[first_index:], cycle_step_counts, out=step_counts[first_index:])
        return _Measurement(step_counts[first_index:], catch_up_limits[first_index:], periods[first_index:])

    def _find_long_intervals(self, intervals: Samples, frames: Array, next_interval: float) -> list[Anomaly]:
        """Return the gaps and the isolated long intervals. `frames` has the frame that ends each of `intervals`."""
        history = np.concatenate((self.recent_intervals, intervals))
        step_counts, catch_up_limits, periods = self._measure_intervals(history, len(intervals))
        self.recent_intervals.extend(intervals[-cycles.HISTORY_LENGTH :].tolist())
        long_mask, anomalies = step_counts > 1, []
        if self._unconfirmed and not long_mask[0] and intervals[0] >= self._unconfirmed[1]:
            anomalies.append(self._unconfirmed[0])
        first_mask = long_mask & ~np.concatenate(([self._is_after_long_interval], long_mask[:-1]))
        self._is_after_long_interval, self._unconfirmed = bool(long_mask[-1]), None
        for index in np.flatnonzero(first_mask).tolist():
            report = Anomaly("outage", int(frames[index]))
            if (step_count := int(step_counts[index])) <= MAX_INSERTED_FRAMES:
                history_index = len(history) - len(intervals) + index
                fractions = _split_interval(history, history_index, periods[index], step_count)
                report = Anomaly("isolated gap", report.frame, fractions)
            if index + 1 < len(intervals):
                if is_gap := not long_mask[index + 1] and intervals[index + 1] >= catch_up_limits[index]:
                    anomalies.append(report)
            else:
                self._unconfirmed = report, catch_up_limits[index]
                is_gap = not (0 <= next_interval < catch_up_limits[index] or self.is_long(next_interval))
            if is_gap and report.fractions:
                anomalies.append(Anomaly("gap", report.frame, report.fractions))
        return anomalies


def get_first_time(block: Block | None) -> float:
    return math.nan if block is None or block.times is None else float(block.times[0])


def _find_invalid_steps(intervals: Samples) -> dict[AnomalyKind, Mask]:
    return {"time jump": np.abs(intervals) > MAX_TIME_STEP_SECONDS, "backward step": intervals < 0}


def _split_interval(intervals: Samples, index: int, period: int, step_count: int) -> list[float]:
    """Return the fractions of `intervals[index]` that divide it into `step_count` steps, which follow any cycle."""
    if period > 1:
        offsets = np.resize(cycles.fit_cycle(intervals, index, period).intervals, step_count).cumsum()
        if offsets[-1]:
            return list(offsets[:-1] / offsets[-1])
    return [step / step_count for step in range(1, step_count)]


@np.errstate(over="ignore")
def _count_even_steps(intervals: Samples, indices: Array) -> tuple[Samples, Samples]:
    """Return the step counts and the catch-up limits of `intervals[indices]`, for evenly spaced frames."""
    padded_intervals = np.concatenate((np.full(WINDOW_LENGTH, np.nan), intervals))
    windows = np.lib.stride_tricks.sliding_window_view(padded_intervals, WINDOW_LENGTH)  # row i precedes interval i
    recent = np.sort(windows[indices, -_MEDIAN_LENGTH:])
    rows, known_counts = np.arange(len(indices)), np.minimum(indices, _MEDIAN_LENGTH)
    zero_counts = np.count_nonzero(recent == 0, axis=1)
    medians = recent[rows, np.minimum((known_counts + zero_counts) // 2, _MEDIAN_LENGTH - 1)]  # of the positive ones
    ratios = intervals[indices] / np.where(medians > 0, medians, np.inf)
    step_counts, catch_up_limits = np.ones(len(indices)), np.zeros(len(indices))
    if not len(rows := np.flatnonzero(ratios > LONG_INTERVAL_RATIO + _ROUNDING_MARGIN)):
        return step_counts, catch_up_limits
    indices, medians, ratios = indices[rows], medians[rows, None], np.minimum(ratios[rows], 2 * MAX_INSERTED_FRAMES)
    # If most frames repeat a timestamp, the median is the clock's tick, and a zero interval is not jitter.
    is_spacing_resolved = 2 * zero_counts[rows] < known_counts[rows]
    surrounding_ratios = windows[cycles.get_window_bounds(indices, len(intervals))[1]] / medians
    is_explained = _is_recurring(surrounding_ratios, ratios) | is_spacing_resolved & _is_jitter(
        surrounding_ratios, windows[indices, -_DEFICIT_LENGTH:] / medians, ratios
    )
    step_counts[rows] = np.where(is_explained, 1, np.rint(ratios))
    has_limit = is_spacing_resolved & (ratios <= MAX_INSERTED_FRAMES)
    catch_up_limits[rows] = np.maximum(1 + LONG_INTERVAL_RATIO - ratios, _BURST_RATIO) * medians[:, 0] * has_limit
    return step_counts, catch_up_limits


def _is_jitter(windows: Samples, preceding: Samples, ratios: Samples) -> Mask:
    """Return whether timing errors explain each of `ratios`. All arguments are intervals over their median.

    Jitter shortens intervals as well, which a loss never does. An interval may also make up for `preceding` short ones.
    """
    dips = np.minimum(np.minimum(windows[:, :-2], windows[:, 2:]), 1) - windows[:, 1:-1]
    second_dips, max_dips = np.partition(np.fmax(dips, 0), -2)[:, -2:].T
    jitter = np.where(np.isnan(windows[:, 0]), max_dips, second_dips)  # a full window may have one outlier
    deficits = np.fmax.reduce((1 - preceding[:, ::-1]).cumsum(axis=1), axis=1, initial=0)
    return np.logical_or(ratios <= 1 + _JITTER_MARGIN * jitter, ratios - deficits <= LONG_INTERVAL_RATIO)


def _is_recurring(windows: Samples, ratios: Samples) -> Mask:
    """Return whether intervals like each of `ratios` recur in its window in a way that random losses do not.

    A coarse clock doubles every k-th or (k + 1)-th interval. Bursts are separated by equal intervals of many frames.
    """
    similar_mask = np.abs(windows / ratios[:, None] - 1) < _SIMILARITY_TOLERANCE
    similar_counts, known_counts = similar_mask.sum(axis=1), np.isfinite(windows).sum(axis=1)
    rows, columns = np.nonzero(similar_mask & (similar_counts >= known_counts // (MAX_PERIOD + 1))[:, None])
    is_same_row, distance_counts = np.diff(rows) == 0, np.zeros((len(windows), WINDOW_LENGTH), np.uint8)
    np.add.at(distance_counts, (rows[1:][is_same_row], np.diff(columns)[is_same_row]), 1)
    regular_counts = (distance_counts[:, 1:MAX_PERIOD] + distance_counts[:, 2 : MAX_PERIOD + 1]).max(axis=1)
    run_counts = np.count_nonzero(similar_mask[:, 1:] > similar_mask[:, :-1], axis=1) + similar_mask[:, 0]
    is_regular = (run_counts > 1) & (regular_counts >= _MIN_REGULAR_FRACTION * (similar_counts - 1))
    return np.logical_or(is_regular, (ratios > _MIN_PAUSE_RATIO) & (run_counts >= _MIN_PAUSE_COUNT))
