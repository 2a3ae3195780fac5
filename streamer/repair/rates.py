"""Separates the losses of a slower channel from the frames between its samples, which were never samples.

A channel has its *own rate* if its recent intervals are regular, and most of those that span other channels' samples
are no longer than the rest. Only the frames at which it was due are then losses. A channel that is almost never
observed in two consecutive frames also has its own rate, and if that is irregular, no loss can be identified.
A channel is sampled in *bursts* if it pauses for equal times that are longer than the bursts. A pause is no loss.
"""

from typing import NamedTuple

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.profile import ChannelNote
from streamer.types import Array, Mask, Samples

_RATE_NOTE = "sampled at its own rate, so the rows between its samples are not losses"

INTERVAL_COUNT = 16  # the recent intervals that give the rate
_MIN_INTERVAL_COUNT = 3  # fewer give no rate
_MIN_BURST_COUNT = 6
_MAX_INTERVAL_RATIO, _MIN_REGULAR_FRACTION = 1.5, 0.75  # between regular intervals, and of such intervals
_MIN_SPARSE_FRACTION = 0.97  # of intervals that span other samples, in a channel that is never in consecutive frames
_MULTIPLE_TOLERANCE = 0.1  # of an interval
_ALL, _SPANNING = range(2)  # the kinds of intervals: every one, and those that span other channels' samples


class RateState(NamedTuple):
    """What is known about the rates of a stream's channels. Positions and intervals are in median frame intervals."""

    intervals: Samples
    """A ring buffer of the latest intervals, by channel and kind."""
    interval_counts: Array
    last_positions: Samples
    """By channel, of the last observed sample and of the last loss."""
    spans_samples: Mask
    """Whether the channel's current interval spans a sample of another channel."""


def describe_rates(between_mask: Mask | None) -> list[ChannelNote]:
    """Return a note for each channel in `between_mask`, which marks the frames between a channel's samples."""
    channels = () if between_mask is None else np.flatnonzero(between_mask.any(axis=0)).tolist()
    return [ChannelNote(channel, _RATE_NOTE) for channel in channels]


def make_rate_state(channel_count: int) -> RateState:
    return RateState(
        np.zeros((channel_count, 2, INTERVAL_COUNT)),
        np.zeros((channel_count, 2), np.int64),
        np.full((channel_count, 2), np.nan),
        np.zeros(channel_count, np.bool_),
    )


def learn_initial_rates(state: RateState, missing_mask: Mask, positions: Samples) -> None:
    """Set `state` to the rates at the start of a complete input, by passing over it in reverse."""
    unused_mask = np.empty((0, 0), np.bool_)
    apply_rates(
        state,
        missing_mask[::-1].copy(),
        -positions[::-1],
        len(positions),
        True,
        0.0,
        False,
        False,
        unused_mask,
        unused_mask,
    )
    state.last_positions[:], state.spans_samples[:] = np.nan, False


@jit_kernel
def apply_rates(
    state: RateState,
    missing_mask: Mask,
    positions: Samples,
    frame_count: int,
    is_ended: bool,
    max_gap: float,
    is_duration: bool,
    is_live: bool,
    fill_mask: Mask,
    excluded_mask: Mask,
) -> None:
    """Advance `state` by `frame_count` frames, and overwrite both masks in the gaps of channels with their own rate.

    `max_gap` counts the channel's own samples, or frames if the user gave it as a duration. Later frames are lookahead.
    Empty masks are left unchanged.
    """
    available_count, channel_count = missing_mask.shape
    has_samples = np.zeros(available_count, np.bool_)
    for frame in range(available_count):
        for channel in range(channel_count):
            has_samples[frame] |= not missing_mask[frame, channel]
    for channel in range(channel_count):
        last_positions, start = state.last_positions[channel], 0
        while start < frame_count:
            if not missing_mask[start, channel]:
                _record_sample(state, channel, positions[start])
                start += 1
                continue
            stop = start
            while stop < available_count and missing_mask[stop, channel]:
                state.spans_samples[channel] |= has_samples[stop]
                stop += 1
            if len(fill_mask):
                interval, max_interval = _estimate_interval(state, channel, is_live)
                is_closed, interval_count = stop < available_count, 0.0
                span = positions[stop] - last_positions[0] if is_closed else np.inf
                if not interval and span > _estimate_pause(state, channel):
                    interval = max_interval = np.inf
                if is_closed and 0 < interval < np.inf:  # the losses are spaced evenly between the two sides
                    interval_count = max(np.floor(span / interval + 0.5), 1.0)
                    interval = max_interval = span / interval_count
                for frame in range(start, min(stop, frame_count) if interval else start):
                    # An open gap allows for jitter, so a frame is lost only once its sample is overdue.
                    elapsed = positions[frame] - last_positions[0] - (max_interval - interval)
                    due_count = np.floor((elapsed + 0.5) / interval)
                    due_position = last_positions[0] + due_count * interval
                    is_lost = (
                        due_count >= 1
                        and due_position > last_positions[1] + interval / 2
                        and not (is_closed and due_count >= interval_count)
                    )
                    if is_lost:
                        last_positions[1] = due_position
                    excluded_mask[frame, channel] = not is_lost
                    lost_count = interval_count - 1 if is_closed else np.inf if is_ended else due_count
                    fill_mask[frame, channel] = is_lost and lost_count * (interval if is_duration else 1.0) <= max_gap
            start = stop


@jit_kernel
def _record_sample(state: RateState, channel: int, position: float) -> None:
    interval = position - state.last_positions[channel, 0]
    if not np.isnan(interval):
        for kind in range(1 + state.spans_samples[channel]):
            state.intervals[channel, kind, state.interval_counts[channel, kind] % INTERVAL_COUNT] = interval
            state.interval_counts[channel, kind] += 1
    state.last_positions[channel, 0] = state.last_positions[channel, 1] = position
    state.spans_samples[channel] = False


@jit_kernel
def _estimate_pause(state: RateState, channel: int) -> float:
    """Return the minimum interval that separates two of the channel's bursts, or infinity if it has no bursts."""
    all_count, spanning_count = state.interval_counts[channel, _ALL], state.interval_counts[channel, _SPANNING]
    if spanning_count < _MIN_BURST_COUNT:
        return np.inf
    intervals = state.intervals[channel, _SPANNING, : min(spanning_count, INTERVAL_COUNT)]
    for pause in intervals:
        tolerance, equal_count = max(_MULTIPLE_TOLERANCE * pause, 0.5), 0
        for interval in intervals:
            equal_count += abs(interval - pause) < tolerance
        if equal_count >= _MIN_REGULAR_FRACTION * len(intervals) and pause - 1.5 > all_count / spanning_count:
            return pause - tolerance
    return np.inf


@jit_kernel
def _estimate_interval(state: RateState, channel: int, is_live: bool) -> tuple[float, float]:
    """Return the mean and the maximum of the channel's regular intervals.

    They are 0 if it does not have its own rate, and infinite if that rate is irregular or, live, not yet known.
    """
    all_count, spanning_count = state.interval_counts[channel, _ALL], state.interval_counts[channel, _SPANNING]
    if spanning_count < _MIN_INTERVAL_COUNT:
        is_unknown = all_count == spanning_count and state.spans_samples[channel] and is_live
        is_unknown &= not np.isnan(state.last_positions[channel, 0])
        return (np.inf, np.inf) if is_unknown else (0.0, 0.0)
    intervals = state.intervals[channel, _ALL, : min(all_count, INTERVAL_COUNT)]
    spanning_intervals = state.intervals[channel, _SPANNING, : min(spanning_count, INTERVAL_COUNT)]
    best_count, best_sum, best_maximum = 0, 0.0, 0.0
    for center in intervals:  # the mode, which unlike the median is not doubled by frequent losses
        regular_count, regular_sum, maximum = 0, 0.0, 0.0
        for interval in intervals:
            if center <= interval <= _MAX_INTERVAL_RATIO * center:
                regular_count, regular_sum, maximum = regular_count + 1, regular_sum + interval, max(maximum, interval)
        if regular_count > best_count:
            best_count, best_sum, best_maximum = regular_count, regular_sum, maximum
    mean_interval, is_sparse = best_sum / best_count, spanning_count >= _MIN_SPARSE_FRACTION * all_count
    short_count = multiple_count = 0
    for interval in spanning_intervals:
        ratio = interval / mean_interval
        short_count += ratio < _MAX_INTERVAL_RATIO
        multiple_count += ratio >= _MAX_INTERVAL_RATIO and abs(ratio - np.floor(ratio + 0.5)) < _MULTIPLE_TOLERANCE
    if is_sparse:  # a whole multiple of the interval is regular too, since it shows a loss
        is_regular = best_count + multiple_count >= _MIN_REGULAR_FRACTION * len(intervals)
        return (mean_interval, best_maximum) if is_regular and mean_interval else (np.inf, np.inf)
    is_regular = best_count >= _MIN_REGULAR_FRACTION * len(intervals) and 2 * short_count >= len(spanning_intervals)
    return (mean_interval, best_maximum) if is_regular else (0.0, 0.0)
