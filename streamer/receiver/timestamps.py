"""Inserts and timestamps the frames that an instrument's timestamps skip, by the rule in `intervals`.

A live stream waits up to its latency for the frame after a long interval, and then decides without it. Frames are never
reordered.
"""

import math
from itertools import chain
from statistics import median

import numpy as np

from streamer.flags import UNFILLED
from streamer.receiver.intervals import (
    MAX_INSERTED_FRAMES,
    MAX_TIME_STEP_SECONDS,
    Anomaly,
    IntervalClassifier,
    get_first_time,
)
from streamer.receiver.stats import StreamStats
from streamer.repair.cycles import MAX_PERIOD
from streamer.types import Array, Block, Samples


class FrameInserter:
    """Inserts the frames of `gaps` into the arrays of a block whose first frame has the index `first_frame`."""

    def __init__(self, gaps: list[Anomaly], first_frame: int) -> None:
        self._indices = np.repeat([gap.frame - first_frame for gap in gaps], [len(gap.fractions) for gap in gaps])
        self._fractions = np.fromiter(chain.from_iterable(gap.fractions for gap in gaps), float)

    def insert_frames(self, block: Block, previous_time: float) -> Block:
        """Return `block` with the missing frames, flagged UNFILLED. `previous_time` is that of the frame before it."""
        flags = np.zeros(block.samples.shape, np.uint8) if block.flags is None else block.flags
        return Block(
            block.layout,
            self.insert_constant(block.samples),
            self.insert_constant(flags, UNFILLED),
            None if block.std is None else self.insert_constant(block.std),
            None if block.times is None else self.insert_interpolated(block.times, np.array([previous_time])),
            block.deadline,
            originals=None if block.originals is None else self.insert_constant(block.originals),
            exact_values=None
            if block.exact_values is None
            else np.insert(block.exact_values, self._indices, np.array(None)),
        )

    def insert_constant(self, array: Array, value: float = 0) -> Array:
        """Return `array` with `value` in the missing frames. The default is NaN for floats."""
        return np.insert(array, self._indices, value or (np.nan if array.dtype.kind == "f" else 0), axis=0)

    def insert_interpolated(self, array: Array, previous_array: Array, period: float = 0) -> Array:
        """Return `array`, which follows `previous_array` and may wrap at `period`, with linearly interpolated frames."""
        start = np.concatenate((previous_array[-1:], array))[self._indices]
        delta = array[self._indices] - start
        delta = (delta + period / 2) % period - period / 2 if period else delta
        return np.insert(array, self._indices, start + (delta.T * self._fractions).T, axis=0)


class TimestampGapDetector:
    """Detects and timestamps a live stream's missing frames. It must be given each frame of a session once, in order."""

    def __init__(self, stats: StreamStats, insert_missing: bool) -> None:
        self._stats, self._insert_missing = stats, insert_missing
        self._classifier = IntervalClassifier(MAX_PERIOD + 1)  # an earlier long interval may be the first of a cycle

    def needs_next_frame(self, block: Block) -> bool:
        """Return whether the frames to insert in `block` depend on the next interval."""
        if not self._insert_missing or block.times is None or block.layout.rate is not None:
            return False
        return self._classifier.is_long(
            block.times[-1] - (block.times[-2] if len(block) > 1 else self._classifier.last_time)
        )

    def process_block(self, block: Block, next_block: Block | None = None) -> Block:
        """Count the anomalies in `block.times`, and return `block`, with skipped frames inserted if that is enabled."""
        if block.times is None:
            return block
        if block.layout.rate is not None:  # with a rate, only the frame index determines what is missing
            self._classifier.last_time = float(block.times[-1])
            return block
        first_frame, previous_time = self._classifier.frame_count, self._classifier.last_time
        gaps: list[Anomaly] = []
        for anomaly in self._classifier.find_anomalies(block.times, next_block):
            self._stats.long_intervals += anomaly.kind in ("isolated gap", "outage")
            self._stats.backward_steps += anomaly.kind == "backward step"
            self._stats.time_jumps += anomaly.kind == "time jump"
            if anomaly.kind == "gap" and self._insert_missing:
                self._stats.frames_inserted += len(anomaly.fractions)
                gaps.append(anomaly)
        return FrameInserter(gaps, first_frame).insert_frames(block, previous_time) if gaps else block

    def interpolate_times(
        self, frame_count: int, rate: float | None, next_block: Block | None, gap_frames: int
    ) -> Samples | None:
        """Return timestamps for the first `frame_count` of the `gap_frames` missing frames before `next_block`.

        With a timestamp on only one side of the gap, extrapolate at `rate` or at the median interval. With none,
        return None.
        """
        previous_time, next_time = self._classifier.last_time, get_first_time(next_block)
        recent_intervals, gap_seconds = self._classifier.recent_intervals, next_time - previous_time
        if is_bounded := 0 <= gap_seconds / (gap_frames + 1) < MAX_TIME_STEP_SECONDS:
            interval = gap_seconds / (gap_frames + 1)
        else:
            interval = 1 / rate if rate else median([*filter(None, recent_intervals)] or [math.nan])
        if math.isnan(previous_time):
            if math.isnan(next_time):
                return None
            previous_time = next_time - interval * (gap_frames + 1)
        times = previous_time + interval * np.arange(1, frame_count + 1)
        if is_bounded and rate is None and gap_frames < MAX_INSERTED_FRAMES:  # follow any cycle, and keep its phase
            fractions = self._classifier.split_interval(gap_seconds, gap_frames + 1)
            times = previous_time + gap_seconds * fractions[:frame_count]
            recent_intervals.extend(np.diff(times, prepend=previous_time).tolist())
        self._classifier.last_time = float(times[-1])
        return times


class TimestampOutlierFilter:
    """Filters timestamps for the reconstructor: a jump of over a day is accepted only if the next frame confirms it."""

    def __init__(self) -> None:
        self._last_raw_time = self._last_accepted_time = math.nan

    def filter_times(self, block: Block) -> Samples | None:
        """Return `block.times` with each outlier replaced by the last accepted timestamp.

        Return None if `block` has no times, or has a rate, which gives more accurate frame positions.
        """
        if block.times is None or block.layout.rate is not None:
            return None
        filtered_times = []
        for time in block.times.tolist():
            is_outlier = (
                abs(time - self._last_raw_time) > MAX_TIME_STEP_SECONDS
                and abs(time - self._last_accepted_time) > MAX_TIME_STEP_SECONDS
            )
            self._last_raw_time, self._last_accepted_time = time, self._last_accepted_time if is_outlier else time
            filtered_times.append(self._last_accepted_time)
        return np.array(filtered_times)
