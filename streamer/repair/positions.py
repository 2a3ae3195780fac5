"""Converts the times of unevenly spaced frames to positions, whose unit is the median interval."""

import numpy as np

from streamer.profile import Profile
from streamer.repair import cycles
from streamer.types import Array, Samples

_MEDIAN_INTERVAL_COUNT = 31  # the window of the live median; a sonar's ping rate changes with depth
_WARMUP_INTERVAL_COUNT, _HYSTERESIS_RATIO = 8, 1.3  # after warm-up, the unit changes only by at least this ratio


def compute_positions(times: Samples | None) -> Samples | None:
    """Return the positions of all frames of an input, in median intervals. `times` may be in descending order."""
    return None if times is None or not len(times) else TimeNormalizer().convert_times(_make_ascending(times))


def convert_max_gap(profile: Profile, times: Samples | None) -> Profile:
    """Return `profile` with the frame interval of `times`, if its `max_gap` is a duration."""
    if times is None:
        return profile.with_frame_interval(None)
    if profile.max_gap_seconds is None or not len(times):
        return profile
    normalizer = TimeNormalizer()
    normalizer.convert_times(_make_ascending(times))
    return profile.with_frame_interval(normalizer.frame_interval)


def _make_ascending(times: Samples) -> Samples:
    return -times if np.sign(np.diff(times[np.isfinite(times)])).sum() < 0 else times


class TimeNormalizer:
    """Converts a stream's times to positions. A backward or unknown time step is one interval, so order is preserved.

    If most frames repeat a timestamp, the clock's resolution is too coarse to give their spacing. They are then treated
    as evenly spaced, and only skipped clock ticks are gaps. The frames of a cycle are evenly spaced too, at its mean
    interval.
    """

    def __init__(self, first_position: float = 0.0) -> None:
        self._last_position, self._recent_intervals, self._unit_interval = first_position - 1.0, np.empty(0), 1.0
        self._last_time, self._last_time_index = np.nan, -1  # the index is relative to the next block's first frame
        self._timed_count = self._tick_count = 0  # the frames with a timestamp, and those with a changed one
        self._frames_per_tick = 1.0
        self._raw_intervals = np.empty(0)  # the recent ones, before any cycle is evened out

    @property
    def frame_interval(self) -> float:
        """The seconds per unit of position."""
        return self._unit_interval / self._frames_per_tick

    def convert_times(self, times: Samples) -> Samples:
        """Return the positions of the next frames, at least one. The first frame is at `first_position`."""
        timed_indices = np.flatnonzero(np.isfinite(times))
        valid_times = np.concatenate(([self._last_time], times[timed_indices]))
        frame_indices = np.concatenate(([self._last_time_index], timed_indices))
        elapsed_seconds, spans = valid_times[1:] - valid_times[:-1], frame_indices[1:] - frame_indices[:-1]
        cycle_indices, cycle_steps = self._even_out_cycles(elapsed_seconds, spans)
        intervals = np.concatenate((self._recent_intervals, (elapsed_seconds / spans)[elapsed_seconds > 0]))
        median = float(np.median(intervals)) if len(intervals) else 1.0
        if (
            len(self._recent_intervals) < _WARMUP_INTERVAL_COUNT
            or not 1 / _HYSTERESIS_RATIO < median / self._unit_interval < _HYSTERESIS_RATIO
        ):
            self._unit_interval = median  # jitter in the unit would appear as noise in the signal
        steps = np.ones(len(times))
        steps[timed_indices] = np.where(
            elapsed_seconds >= 0, np.maximum(elapsed_seconds / self._unit_interval - (spans - 1), 0), 1.0
        )
        self._timed_count += len(timed_indices)
        self._tick_count += int(np.count_nonzero(elapsed_seconds))
        self._frames_per_tick = 1.0
        if 0 < 2 * self._tick_count <= self._timed_count and 2 * len(cycle_indices) <= len(timed_indices):
            self._frames_per_tick = self._timed_count / self._tick_count
            steps = 1 + self._frames_per_tick * np.maximum(np.rint(steps) - 1, 0)
        steps[timed_indices[cycle_indices]] = cycle_steps
        positions = self._last_position + steps.cumsum()
        self._last_position, self._recent_intervals = positions[-1], intervals[-_MEDIAN_INTERVAL_COUNT:]
        self._last_time, self._last_time_index = valid_times[-1], frame_indices[-1] - len(times)
        return positions

    def _even_out_cycles(self, elapsed_seconds: Samples, spans: Array) -> tuple[Array, Samples]:
        """Set the `elapsed_seconds` in a cycle to its mean interval, and return their indices and their steps.

        `spans` has the number of frames that each of `elapsed_seconds` covers.
        """
        indices = np.flatnonzero((elapsed_seconds >= 0) & (elapsed_seconds < np.inf) & (spans == 1))
        first_index = len(self._raw_intervals)
        intervals = np.concatenate((self._raw_intervals, elapsed_seconds[indices]))
        self._raw_intervals = intervals[-cycles.HISTORY_LENGTH :]
        periods = cycles.find_periods(intervals)
        if not len(cycle_indices := np.flatnonzero(periods[first_index:] > 1)):
            return cycle_indices, np.empty(0)
        step_counts = cycles.count_cycle_steps(intervals, periods, first_index)[cycle_indices]
        periods, offsets = periods[first_index + cycle_indices], np.concatenate(([0], intervals.cumsum()))
        stops = np.maximum(first_index + cycle_indices + 1, periods)
        elapsed_seconds[indices[cycle_indices]] = (offsets[stops] - offsets[stops - periods]) / periods
        return indices[cycle_indices], step_counts
