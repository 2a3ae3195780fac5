"""Jumps, spikes and the baseline, against a NumPy reference implementation, on signals with many borderline cases."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamer.estimators.outliers.knots import compute_time_fraction, find_inlier_knots, find_knots, mark_spikes
from streamer.estimators.series.kernels.slopes import decompose_series, measure_roughness


def make_irregular_signal(seed):
    """Return a sine wave with gaps, spikes and steps of every size, and its uneven and repeated times."""
    rng = np.random.default_rng(seed)
    frame_count = rng.choice([9, 10, 11, 14, 30, 150, 500])
    times = rng.choice([0, 0.6, 1, 1.3], frame_count, p=[0.01, 0.2, 0.6, 0.19]).cumsum()
    spikes, steps = (rng.random((2, frame_count)) < [[0.05], [0.02]]) * rng.standard_cauchy((2, frame_count))
    spikes[[0, -1]] = rng.standard_cauchy(2)
    values = np.sin(times / 5) + rng.normal(0, 0.02, frame_count) + steps.cumsum()
    values += np.convolve(spikes, np.ones(rng.integers(1, 4)))[:frame_count]
    return np.where(rng.random(frame_count) < 0.15, np.nan, values.round(rng.choice([1, 9]))), times


def compute_trimmed_mean(values):
    magnitudes, upper_bound = np.abs(values[values != 0]), np.inf
    while len(inliers := magnitudes[magnitudes < upper_bound]) >= 8:
        if 5 * inliers.mean() > 0.8 * upper_bound:
            return inliers.mean()
        upper_bound = 5 * inliers.mean()
    return 0.0


def compute_reference_segments(values, times):
    """Return the model's slope, the trend and the jump of each segment between knots."""
    intervals, slopes = np.diff(times), [0.0]
    for rise, interval in zip(np.diff(values), intervals, strict=True):
        slopes.append(rise / interval if interval > 1e-3 else slopes[-1])
    slopes = np.array(slopes[1:])
    changes = np.abs(np.diff(slopes)) * (np.abs(np.diff(slopes)) > 1e-6 * np.abs(slopes[1:]))
    segments, mean_change = np.array([slopes, 0 * slopes, 0 * slopes]), compute_trimmed_mean(changes)
    for i in range(len(slopes) if len(values) >= 10 else 0):
        radius = min(3, i, len(slopes) - 1 - i)
        trend = np.median(slopes[i - radius : i + radius + 1] if radius else [0, *(slopes[-2:] if i else slopes[:2])])
        threshold = abs(slopes[i] - trend) / 6
        if intervals[i] > 1.5 * intervals.mean():
            threshold = (threshold - abs(trend) / 2) * intervals.mean() / intervals[i]
        window = changes[np.argsort(np.abs(np.arange(len(changes)) - (i - 1)))[:21]]
        is_abrupt = changes[max(i - 1, 0) : i + 1].max() > 3 * mean_change and threshold > mean_change + 1e-6 * abs(
            trend
        )
        if is_abrupt and np.sum(window > threshold) < min(8, len(window) // 2):
            is_rare = np.sum(changes > threshold) < 8 + 0.02 * len(changes) or abs(
                slopes[i]
            ) > 1e4 * compute_trimmed_mean(slopes)
            segments[:, i] = trend if is_rare else slopes[i], trend, (slopes[i] - trend) * intervals[i]
    return segments


def find_reference_spikes(knots):
    frames, times, values, slopes, trends, jumps = knots
    spike_mask = np.zeros(len(frames), bool)
    for width in 1, 2, 3:
        for left, right in enumerate(range(width + 1, len(frames))):
            jump_knot, span = max(right, left + 1, key=lambda knot: abs(jumps[knot])), slice(left, right + 1)
            axis = times[span] if times[right] > times[left] else np.arange(width + 2)
            heights = np.abs(values[span] - np.interp(axis - axis[0], [0, np.ptp(axis)], values[[left, right]]))
            trend = slopes[[left, right + 1]].mean() if left and right + 1 < len(frames) else trends[jump_knot]
            residual, size = abs(values[right] - values[left] - trend * np.ptp(times[span])), abs(jumps[jump_knot])
            is_reversed = (
                residual < size / 2 if slopes[jump_knot] == trends[jump_knot] else width == 1 and residual < size / 5
            )
            if (
                size
                and is_reversed
                and heights[1:-1].min() >= size / 2
                and not spike_mask[jump_knot - 1 : jump_knot + 1].any()
            ):
                spike_mask[left + 1 : right] = True
    return frames[spike_mask]


@pytest.mark.parametrize("seeds", np.arange(240).reshape(4, -1))
def test_jumps_and_spikes_match_reference(seeds):
    for values, times in map(make_irregular_signal, seeds):
        missing_mask = np.isnan(values)
        knots = find_knots(values, times, missing_mask)
        assert_allclose(
            np.array(knots[3:])[:, 1:],
            compute_reference_segments(values[~missing_mask], times[~missing_mask]),
            atol=1e-9,
        )
        expected = find_reference_spikes(knots)
        assert mark_spikes(knots, missing_mask) == bool(len(expected))
        assert_array_equal(np.flatnonzero(missing_mask & ~np.isnan(values)), expected)


@pytest.mark.parametrize("seeds", np.arange(240).reshape(4, -1))
def test_baseline_interpolates_remaining_knots_and_jumps_add_variance(seeds):
    for values, times in map(make_irregular_signal, seeds):
        times, missing_mask, variance = times + 0.01 * np.arange(len(times)), np.isnan(values), np.zeros(len(times))
        knots = find_inlier_knots(values, times, missing_mask, 1.0)
        max_increment = np.abs(np.diff(knots.values[1:-1])).max(initial=0.1)
        missing_mask[knots.frames[[0, -1]]] = np.abs(knots.jumps[[1, -1]]) > 2 * max_increment
        variance[knots.frames[-1] :] = (
            missing_mask[knots.frames[-1]] * min(abs(knots.jumps[-1]) / 2, 6 * max_increment) ** 2
        )
        knots, slopes = find_knots(values, times, missing_mask), np.zeros(len(times))
        interior = np.arange(knots.frames[0], knots.frames[-1]) + 1
        right_index = np.searchsorted(knots.frames, interior)
        fraction = (times[interior] - knots.times[right_index - 1]) / np.diff(knots.times)[right_index - 1]
        slopes[interior], variance[interior] = (
            knots.slopes[right_index],
            knots.jumps[right_index] ** 2 * fraction * (1 - fraction),
        )

        series = decompose_series(values[None], times[None], np.array([0.1]))
        assert_array_equal(series.missing_mask[0], missing_mask)
        assert_allclose(series.baseline[0], np.interp(times, knots.times, knots.values), atol=1e-9)
        assert_allclose([series.slopes[0], series.jump_variance[0]], [slopes, variance], atol=1e-9)
        assert series.max_increments[0] == max_increment


def test_straight_line_is_extrapolated_at_both_ends_and_has_zero_residual_slopes():
    times = np.array([1.0, 2, 4, 5, 5.5, 7, 9, 10])
    series = decompose_series(np.where([0, 0, 1, 0, 1, 1, 0, 0], 3 - 2 * times, np.nan)[None], times[None], np.zeros(1))
    assert_allclose(series.baseline[0], 3 - 2 * times)
    assert not series.slopes.any()


def test_frames_with_equal_times_are_treated_as_evenly_spaced():
    assert compute_time_fraction(np.zeros(9), 2, 3, 6) == 0.25


def test_roughness_sums_relative_interpolation_error_of_each_knot():
    rng = np.random.default_rng(0)
    times, values, observed_mask = rng.uniform(0.5, 2, 40).cumsum(), rng.normal(size=40), rng.random(40) < 0.7
    observed_mask[0] = True
    x, y = times[observed_mask], values[observed_mask]
    rises = y[2:] - y[:-2]
    errors = np.abs(y[:-2] + rises * (x[1:-1] - x[:-2]) / (x[2:] - x[:-2]) - y[1:-1])
    assert_allclose(
        measure_roughness(np.where(observed_mask, values, np.nan)[None], times),
        np.sum(errors / (errors + np.abs(rises))),
    )
