"""Detects jumps and spikes among one channel's *knots*, which are its observed samples.

A *jump* is a slope that differs from the neighbouring slopes far more than they differ from each other. It is replaced
by their median, so the baseline contains the jump and the AR model does not ring. Where jumps are frequent they are
kept as training data. A *spike* is a jump that is reversed within a few knots. Those knots are treated as missing.

Gaps, noise and nearby spikes can hide a spike's jumps. A knot is therefore also a spike if it is far outside the
*envelope* of its neighbours: their range, trimmed of the highest and lowest. It is tested both with and without the
local trend, because on a noisy channel the error of the trend widens the envelope. Curvature widens it too,
so a knot is also a spike if it and its two neighbours are far from their chords, and the next knots are not.
"""

from typing import NamedTuple

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.types import Array, Mask, Samples

_JUMP_RATIO = 6.0  # minimum deviation of a jump from the trend, in multiples of the mean slope change
# A jump needs fewer than _MIN_COUNT comparable slope changes in the local window. A mean needs _MIN_COUNT values.
_LOCAL_WINDOW_KNOTS, _MIN_COUNT = 21, 8
_WIDE_WINDOW_KNOTS, _MAX_RARE_FRACTION = 1024, 0.02  # jumps are frequent if more of the wide window is comparable
_EXTREME_SLOPE_RATIO = 1e4  # a jump of this multiple of the mean slope is replaced even where jumps are frequent
_RELATIVE_TOLERANCE = 1e-6  # a smaller relative slope change is rounding error
# Across more than _GAP_INTERVAL_RATIO mean intervals, a slope may change by _GAP_SLOPE_RATIO times its magnitude.
_GAP_INTERVAL_RATIO, _GAP_SLOPE_RATIO = 1.5, 3.0
# The trimmed mean drops values above _TRIM_RATIO times itself, until an iteration retains _CONVERGENCE_RATIO of it.
_TRIM_RATIO, _CONVERGENCE_RATIO = 5.0, 0.8
_TREND_RADIUS = 3
_MAX_SPIKE_KNOTS = 3
_ENVELOPE_RADIUS, _ENVELOPE_TRIM = 5, 2  # knots on each side, and the highest and lowest of them that are dropped
# The minimum distance of a spike from the envelope: in its widths, and in mean distances of a knot from its chord.
_MIN_ENVELOPE_WIDTHS, _MIN_CHORD_DISTANCES = 3.0, 8.0
# Where a channel is mostly constant, spikes dominate the mean chord distance. It is therefore limited to this multiple
# of the mean step of the median-filtered channel.
_MAX_CHORD_STEPS = 2.0
_MIN_NEIGHBOR_DISTANCE_RATIO = 6.0  # of the chord distances adjacent to a spike on a smooth curve, to the next ones
MIN_INTERVAL = 1e-3  # frames closer than this are treated as having the same timestamp
_MAX_MAGNITUDE = 1e100  # sums of its square are still finite


class Knots(NamedTuple):
    """The observed samples of one channel. The last three fields describe the segment from the previous knot."""

    frames: Array
    times: Samples
    values: Samples
    slopes: Samples
    trends: Samples
    """At a jump, the median of the neighbouring slopes."""
    jumps: Samples
    """At a jump, the change in value in excess of the trend. Otherwise 0."""


@jit_kernel
def compute_time_fraction(times: Samples, left: int, index: int, right: int) -> float:
    """Return the position of `times[index]` between `times[left]` and `times[right]`, from 0 to 1."""
    duration = times[right] - times[left]
    return (times[index] - times[left]) / duration if duration > 0 else (index - left) / (right - left)


@jit_kernel
def find_inlier_knots(signal: Samples, sample_times: Samples, missing_mask: Mask, threshold_factor: float) -> Knots:
    """Set `missing_mask` at the spikes of `signal`, and return the remaining knots."""
    knots = find_knots(signal, sample_times, missing_mask, threshold_factor)
    if _mark_envelope_outliers(knots, missing_mask, threshold_factor):
        knots = find_knots(signal, sample_times, missing_mask, threshold_factor)
    for _ in range(_MAX_SPIKE_KNOTS):  # a large spike can mask an adjacent smaller one
        if not mark_spikes(knots, missing_mask):
            break
        knots = find_knots(signal, sample_times, missing_mask, threshold_factor)
    return knots


@jit_kernel
def find_knots(signal: Samples, sample_times: Samples, missing_mask: Mask, threshold_factor: float = 1.0) -> Knots:
    """Return the knots outside `missing_mask`. `threshold_factor` scales the minimum size of a jump."""
    frames, rows, knot_count = np.empty(len(signal), np.int64), np.zeros((5, len(signal))), 0
    for frame in range(len(signal)):
        frames[knot_count], rows[0, knot_count] = frame, sample_times[frame]
        rows[1, knot_count] = min(max(signal[frame], -_MAX_MAGNITUDE), _MAX_MAGNITUDE)
        knot_count += not missing_mask[frame]
    knots = Knots(
        frames[:knot_count],
        rows[0][:knot_count],
        rows[1][:knot_count],
        rows[2][:knot_count],
        rows[3][:knot_count],
        rows[4][:knot_count],
    )
    _find_jumps(knots, threshold_factor * _JUMP_RATIO)
    return knots


@jit_kernel
def _find_jumps(knots: Knots, jump_ratio: float) -> None:
    """Compute the `slopes`, `trends` and `jumps` of `knots` in place. A rare jump's slope is replaced by its trend."""
    _, times, values, slopes, trends, jumps = knots
    knot_count, raw_slopes, slope_changes = len(times), np.zeros(len(times)), np.zeros(len(times) + 1)
    for knot in range(1, knot_count):
        interval = times[knot] - times[knot - 1]
        slopes[knot] = raw_slopes[knot] = (
            (values[knot] - values[knot - 1]) / interval if interval > MIN_INTERVAL else raw_slopes[knot - 1]
        )
        change = abs(raw_slopes[knot] - raw_slopes[knot - 1])
        slope_changes[knot] = change if knot > 1 and change > _RELATIVE_TOLERANCE * abs(raw_slopes[knot]) else 0.0
    if knot_count < _MIN_COUNT + 2:
        return

    mean_change, mean_interval = _compute_trimmed_mean(slope_changes), (times[-1] - times[0]) / (knot_count - 1)
    extreme_slope = _EXTREME_SLOPE_RATIO * _compute_trimmed_mean(raw_slopes)
    for knot in range(1, knot_count):
        if max(slope_changes[knot], slope_changes[knot + 1]) <= jump_ratio / 2 * mean_change:
            continue
        trend, interval = _compute_trend(raw_slopes[1:], knot - 1), times[knot] - times[knot - 1]
        # A slope change above `threshold` is comparable to this one.
        threshold = abs(raw_slopes[knot] - trend) / jump_ratio
        if interval > _GAP_INTERVAL_RATIO * mean_interval:
            threshold = (threshold - _GAP_SLOPE_RATIO * abs(trend) / jump_ratio) * mean_interval / interval
        match_count, window_size = _count_above(slope_changes[2:knot_count], knot - 2, _LOCAL_WINDOW_KNOTS, threshold)
        if threshold > mean_change + _RELATIVE_TOLERANCE * abs(trend) and match_count < min(
            _MIN_COUNT, window_size // 2
        ):
            trends[knot], jumps[knot] = trend, (raw_slopes[knot] - trend) * interval
            match_count, window_size = _count_above(
                slope_changes[2:knot_count], knot - 2, _WIDE_WINDOW_KNOTS, threshold
            )
            if match_count < _MIN_COUNT + _MAX_RARE_FRACTION * window_size or abs(raw_slopes[knot]) > extreme_slope:
                slopes[knot] = trend


@jit_kernel
def _count_above(values: Samples, center: int, width: int, threshold: float) -> tuple[int, int]:
    """Return how many of the `width` values nearest to `center` exceed `threshold`, and how many were examined."""
    start = max(min(center - width // 2, len(values) - width), 0)
    window, match_count = values[start : start + width], 0
    for i in range(len(window)):
        match_count += window[i] > threshold
    return match_count, len(window)


@jit_kernel
def _compute_trimmed_mean(values: Samples) -> float:
    """Return the mean magnitude of `values`, excluding outliers and zeros, which dominate a quantised channel."""
    upper_bound = np.inf
    while True:
        running_sum, inlier_count = 0.0, 0
        for i in range(len(values)):
            is_inlier = 0 < abs(values[i]) < upper_bound
            running_sum, inlier_count = running_sum + (abs(values[i]) if is_inlier else 0.0), inlier_count + is_inlier
        if inlier_count < _MIN_COUNT:
            return 0.0
        if _TRIM_RATIO * running_sum / inlier_count > _CONVERGENCE_RATIO * upper_bound:
            return running_sum / inlier_count
        upper_bound = _TRIM_RATIO * running_sum / inlier_count


@jit_kernel
def _compute_trend(slopes: Samples, center: int) -> float:
    """Return the median of the `slopes` around `center`. At either end, 0 replaces the absent neighbour."""
    radius = min(_TREND_RADIUS, center, len(slopes) - 1 - center)
    if not radius:
        neighbor = slopes[1 if center == 0 else center - 1]
        return min(max(slopes[center], min(neighbor, 0.0)), max(neighbor, 0.0))
    window, median = slopes[center - radius : center + radius + 1], np.inf
    for candidate in window:
        rank = 0
        for slope in window:
            rank += slope <= candidate
        if 2 * rank > len(window):
            median = min(median, candidate)
    return median


@jit_kernel
def mark_spikes(knots: Knots, missing_mask: Mask) -> bool:
    """Set `missing_mask` at the knots of each spike, narrowest first, and return whether there was any spike."""
    frames, jumps, has_spikes = knots.frames, knots.jumps, False
    for width in range(1, _MAX_SPIKE_KNOTS + 1):
        for left in range(len(frames) - width - 1):
            right = left + width + 1
            jump_knot = left + 1 if abs(jumps[left + 1]) > abs(jumps[right]) else right
            if (
                jumps[jump_knot]
                and not (missing_mask[frames[jump_knot - 1]] or missing_mask[frames[jump_knot]])
                and _is_spike(knots, left, jump_knot, right)
            ):
                for knot in range(left + 1, right):
                    missing_mask[frames[knot]] = has_spikes = True
    return has_spikes


@jit_kernel
def _is_spike(knots: Knots, left: int, jump_knot: int, right: int) -> bool:
    """Return whether the knots `left` and `right` follow the trend, and every knot between them deviates from it."""
    _, times, values, slopes, trends, jumps = knots
    jump_size, rise = abs(jumps[jump_knot]), values[right] - values[left]
    for knot in range(left + 1, right):
        if abs(values[knot] - values[left] - rise * compute_time_fraction(times, left, knot, right)) < jump_size / 2:
            return False
    trend = (slopes[left] + slopes[right + 1]) / 2 if left > 0 and right < len(times) - 1 else trends[jump_knot]
    residual = abs(rise - trend * (times[right] - times[left]))
    if slopes[jump_knot] != trends[jump_knot]:  # where jumps are frequent, most excursions are real, so be stricter
        return right - left == 2 and residual < jump_size / 5
    return residual < jump_size / 2


@jit_kernel
def _mark_envelope_outliers(knots: Knots, missing_mask: Mask, threshold_factor: float) -> bool:
    """Set `missing_mask` at each knot that is far outside its neighbours' envelope, and return whether there was any."""
    frames, times, values = knots.frames, knots.times, knots.values
    distances, offsets, has_spikes = np.zeros(len(times)), np.empty(2 * _ENVELOPE_RADIUS + 1), False
    filtered_steps, previous_median = np.zeros(len(times)), np.nan
    for knot in range(1, len(times) - 1):
        rise = (values[knot + 1] - values[knot - 1]) * compute_time_fraction(times, knot - 1, knot, knot + 1)
        distance = abs(values[knot] - values[knot - 1] - rise)
        distances[knot] = distance if distance > _RELATIVE_TOLERANCE * abs(rise) else 0.0
        before, after = values[knot - 1], values[knot + 1]
        median = min(max(values[knot], min(before, after)), max(before, after))
        filtered_steps[knot], previous_median = median - previous_median, median
    max_distance = _MAX_CHORD_STEPS * _compute_trimmed_mean(filtered_steps) or np.inf
    min_height = threshold_factor * _MIN_CHORD_DISTANCES * min(_compute_trimmed_mean(distances), max_distance)
    for knot in range(_ENVELOPE_RADIUS, len(times) - _ENVELOPE_RADIUS):
        if not distances[knot] > min_height / 2 > 0:
            continue
        outer_distance = max(distances[knot - 3], distances[knot - 2], distances[knot + 2], distances[knot + 3])
        if distances[knot] > max(min_height, distances[knot - 1], distances[knot + 1]) and (
            min(distances[knot - 1], distances[knot + 1])
            > threshold_factor * _MIN_NEIGHBOR_DISTANCE_RATIO * outer_distance
        ):
            missing_mask[frames[knot]] = has_spikes = True
        for trend in _compute_trend(knots.slopes, knot), 0.0:
            for i in range(len(offsets)):  # an insertion sort, which compiles much faster than `sort`
                rank, neighbor = i, knot - _ENVELOPE_RADIUS + i
                offset = values[neighbor] - values[knot] - trend * (times[neighbor] - times[knot])
                while rank and offsets[rank - 1] > offset:
                    offsets[rank], rank = offsets[rank - 1], rank - 1
                offsets[rank] = offset
            lower, upper = offsets[_ENVELOPE_TRIM], offsets[-1 - _ENVELOPE_TRIM]
            if max(lower, -upper) > max(min_height, threshold_factor * _MIN_ENVELOPE_WIDTHS * (upper - lower)):
                missing_mask[frames[knot]] = has_spikes = True
    return has_spikes
