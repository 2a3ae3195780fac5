"""The baseline model of a surface: a random walk along each axis.

A missing sample is interpolated linearly between the nearest observed samples of its channel, and again between those
of its frame. Conditioned on samples at distances a and b, a random walk is a Brownian bridge, whose variance is
ab / (a + b) times its variance rate. The two estimates are weighted by their inverse variances. The model needs no
training and spans any distance, so it is the fallback for the mixture.
"""

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.types import Array, Samples

_COARSE_STRIDE = 4  # samples
_MIN_DISTANCE = 0.5  # in intervals; frames with equal timestamps still differ


def estimate_variance_rates(samples: Samples) -> tuple[float, float]:
    """Return the mean squared increment per unit distance: vertically (between frames) and horizontally.

    On a smooth surface the rate grows with distance, so it is measured at two strides and the larger is returned.
    """
    (vertical, horizontal), (coarse_vertical, coarse_horizontal) = (
        _measure_rates(samples),
        _measure_rates(samples[::_COARSE_STRIDE, ::_COARSE_STRIDE].copy()),
    )
    return max(vertical, coarse_vertical / _COARSE_STRIDE), max(horizontal, coarse_horizontal / _COARSE_STRIDE)


def interpolate_linear(
    samples: Samples, positions: Samples, flat_indices: Array, variance_rates: tuple[float, float]
) -> tuple[Samples, Samples]:
    """Return the values and variances at `flat_indices`. They are NaN where neither axis has an observed sample."""
    values, variances = np.empty((2, len(flat_indices)))
    _interpolate_both_axes(samples, positions, flat_indices, *variance_rates, values, variances)
    return values, variances


def _measure_rates(samples: Samples) -> tuple[float, float]:
    """Return the variance rate along each axis. An axis with no increments takes the rate of the other."""
    sums = np.zeros((2, 2))
    _sum_increments(samples, sums)
    (vertical_sum, vertical_count), (horizontal_sum, horizontal_count) = sums.tolist()
    pooled_rate = (vertical_sum + horizontal_sum) / max(vertical_count + horizontal_count, 1)
    return (vertical_sum + pooled_rate) / (vertical_count + 1), (horizontal_sum + pooled_rate) / (horizontal_count + 1)


@jit_kernel
def _sum_increments(samples: Samples, sums: Samples) -> None:
    """Accumulate in each axis's row of `sums` the squared increments divided by their distances, and their count."""
    previous_frames = np.empty(samples.shape[1], np.int64)
    for channel in range(len(previous_frames)):
        previous_frames[channel] = -1
    for frame in range(len(samples)):
        left = -1
        for channel in range(len(previous_frames)):
            sample, top = samples[frame, channel], previous_frames[channel]
            if np.isnan(sample):
                continue
            if top >= 0:
                sums[0, 0] += (sample - samples[top, channel]) ** 2 / (frame - top)
                sums[0, 1] += 1
            if left >= 0:
                sums[1, 0] += (sample - samples[frame, left]) ** 2 / (channel - left)
                sums[1, 1] += 1
            previous_frames[channel], left = frame, channel


@jit_kernel
def _interpolate_both_axes(
    samples: Samples,
    positions: Samples,
    flat_indices: Array,
    vertical_rate: float,
    horizontal_rate: float,
    values: Samples,
    variances: Samples,
) -> None:
    """Write `values` and `variances`. Gap bounds are cached, so ascending `flat_indices` search each gap once."""
    height, width = samples.shape
    gap_bounds = np.empty((width, 2), np.int64)
    for channel in range(width):
        gap_bounds[channel, 0] = gap_bounds[channel, 1] = -1
    cached_frame = left = right = -1
    for i in range(len(flat_indices)):
        frame, channel = flat_indices[i] // width, flat_indices[i] % width
        top, bottom = gap_bounds[channel, 0], gap_bounds[channel, 1]
        if not top < frame < bottom:
            top, bottom = frame - 1, frame + 1
            while top >= 0 and np.isnan(samples[top, channel]):
                top -= 1
            while bottom < height and np.isnan(samples[bottom, channel]):
                bottom += 1
            gap_bounds[channel, 0], gap_bounds[channel, 1] = top, bottom
        if not (frame == cached_frame and left < channel < right):
            cached_frame, left, right = frame, channel - 1, channel + 1
            while left >= 0 and np.isnan(samples[frame, left]):
                left -= 1
            while right < width and np.isnan(samples[frame, right]):
                right += 1

        start_value = end_value = np.nan
        start_distance = end_distance = 0.0
        if top >= 0:
            start_value, start_distance = samples[top, channel], positions[frame] - positions[top]
        if bottom < height:
            end_value, end_distance = samples[bottom, channel], positions[bottom] - positions[frame]
        vertical, vertical_variance = _evaluate_bridge(
            start_value, end_value, max(start_distance, _MIN_DISTANCE), max(end_distance, _MIN_DISTANCE), vertical_rate
        )
        start_value = samples[frame, left] if left >= 0 else np.nan
        end_value = samples[frame, right] if right < width else np.nan
        horizontal, horizontal_variance = _evaluate_bridge(
            start_value, end_value, float(channel - left), float(right - channel), horizontal_rate
        )

        if np.isnan(vertical) or np.isnan(horizontal):
            values[i], variances[i] = (
                (horizontal, horizontal_variance) if np.isnan(vertical) else (vertical, vertical_variance)
            )
        else:
            weight = vertical_variance / (vertical_variance + horizontal_variance) if vertical_variance else 0.0
            values[i] = vertical + weight * (horizontal - vertical)
            variances[i] = (1 - weight) * (vertical_variance + weight * (horizontal - vertical) ** 2)


@jit_kernel
def _evaluate_bridge(
    start_value: float, end_value: float, start_distance: float, end_distance: float, rate: float
) -> tuple[float, float]:
    """Return the mean and variance between two values, either of which may be NaN. A steep slope adds variance."""
    if np.isnan(start_value) or np.isnan(end_value):
        return (end_value, rate * end_distance) if np.isnan(start_value) else (start_value, rate * start_distance)
    length, rise = start_distance + end_distance, end_value - start_value
    local_rate = (rate + rise * rise / length) / 2
    return start_value + rise * start_distance / length, local_rate * start_distance * end_distance / length
