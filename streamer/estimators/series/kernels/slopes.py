"""Decomposes a series into a baseline and its slopes, excluding spikes and jumps from the slopes.

The baseline interpolates the knots linearly, and a fill is the baseline plus a *correction*, which is 0 at every knot.
The correction is computed from the slopes alone, so it is invariant to a channel's offset, and a slope can be replaced
without moving any knot.
"""

from typing import NamedTuple

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.estimators.outliers.knots import (
    MIN_INTERVAL,
    Knots,
    compute_time_fraction,
    find_inlier_knots,
    find_knots,
)
from streamer.types import Mask, Samples

_LINEARITY_TOLERANCE = 1e-4  # a channel whose slopes vary by less than this fraction is extrapolated linearly
_MAX_JUMP_STD = 6.0  # the standard deviation added by an unconfirmed jump, in multiples of the largest increment


class SlopeDecomposition(NamedTuple):
    """Entry t of `slopes` and `intervals` describes the segment from frame t - 1 to frame t."""

    baseline: Samples
    """NaN in a channel that has no knot."""
    slopes: Samples
    intervals: Samples
    missing_mask: Mask
    """The missing samples, and the spikes."""
    jump_variance: Samples
    """The variance due to the unknown position of a jump within its gap."""
    max_increments: Samples
    """Each channel's largest absolute difference between consecutive knots."""


def decompose_series(samples: Samples, sample_times: Samples, max_increments: Samples) -> SlopeDecomposition:
    """Decompose `samples`, given each channel's `sample_times` and its `max_increments` in earlier data.

    A jump at the first or last knot cannot be tested for reversal. It is treated as a spike if it exceeds twice every
    other increment.
    """
    intervals = np.ones(samples.shape)
    np.maximum(sample_times[:, 1:] - sample_times[:, :-1], MIN_INTERVAL, out=intervals[:, 1:])
    zeros = np.zeros((2, *samples.shape))
    series = SlopeDecomposition(
        np.full(samples.shape, np.nan), zeros[0], intervals, np.isnan(samples), zeros[1], max_increments.copy()
    )
    _decompose_channels(samples, sample_times, series)
    return series


@jit_kernel
def measure_roughness(samples: Samples, sample_times: Samples) -> Samples:
    """Return each channel's total relative error when every knot is interpolated linearly from its two neighbours.

    Each knot contributes at most 1, so no outlier dominates.
    """
    totals = np.zeros(len(samples))
    for channel in range(len(samples)):
        signal, left, middle = samples[channel], -1, -1
        for right in range(len(signal)):
            if np.isnan(signal[right]):
                continue
            if left >= 0:
                rise = signal[right] - signal[left]
                error = abs(
                    signal[left] + rise * compute_time_fraction(sample_times, left, middle, right) - signal[middle]
                )
                totals[channel] += error / (error + abs(rise)) if error else 0.0
            left, middle = middle, right
    return totals


@jit_kernel
def _decompose_channels(samples: Samples, sample_times: Samples, series: SlopeDecomposition) -> None:
    for channel in range(len(samples)):
        signal, times, missing_mask = samples[channel], sample_times[channel], series.missing_mask[channel]
        knots = find_inlier_knots(signal, times, missing_mask, 1.0)
        if not len(knots.frames):
            continue

        max_increment, last_index = series.max_increments[channel], len(knots.frames) - 1
        for knot in range(2, last_index):
            max_increment = max(max_increment, abs(knots.values[knot] - knots.values[knot - 1]))
        series.max_increments[channel] = max_increment
        is_first_spike, is_last_spike = (
            last_index > 1 and abs(knots.jumps[1]) > 2 * max_increment,
            abs(knots.jumps[last_index]) > 2 * max_increment,
        )
        if is_last_spike:  # later frames may show that it was a step
            for frame in range(knots.frames[last_index], len(missing_mask)):
                series.jump_variance[channel, frame] = (
                    min(abs(knots.jumps[last_index]) / 2, _MAX_JUMP_STD * max_increment) ** 2
                )
        if is_first_spike or is_last_spike:
            missing_mask[knots.frames[0]], missing_mask[knots.frames[last_index]] = is_first_spike, is_last_spike
            knots = find_knots(signal, times, missing_mask, 1.0)
        _interpolate_knots(
            knots, times, series.baseline[channel], series.slopes[channel], series.jump_variance[channel]
        )


@jit_kernel
def _interpolate_knots(
    knots: Knots, sample_times: Samples, baseline: Samples, slopes: Samples, jump_variance: Samples
) -> None:
    """Write one channel's `baseline`, `slopes` and `jump_variance`."""
    frames, times, values = knots.frames, knots.times, knots.values
    drift = _find_constant_slope(knots.slopes[1:])
    for frame in range(frames[0] + 1):
        baseline[frame] = values[0] + drift * (sample_times[frame] - times[0])
    for knot in range(1, len(frames)):
        for frame in range(frames[knot - 1] + 1, frames[knot] + 1):
            fraction = compute_time_fraction(sample_times, frames[knot - 1], frame, frames[knot])
            baseline[frame] = (1 - fraction) * (values[knot - 1] - values[knot]) + values[knot]
            slopes[frame] = 0.0 if drift else knots.slopes[knot]
            jump_variance[frame] = knots.jumps[knot] ** 2 * fraction * (1 - fraction)
    for frame in range(frames[-1] + 1, len(sample_times)):
        baseline[frame] = values[-1] + drift * (sample_times[frame] - times[-1])


@jit_kernel
def _find_constant_slope(slopes: Samples) -> float:
    """Return the slope of a channel that is a straight line, and otherwise 0."""
    for slope in slopes:
        if abs(slope - slopes[0]) > _LINEARITY_TOLERANCE * abs(slopes[0]):
            return 0.0
    return slopes[0] if len(slopes) > 1 else 0.0
