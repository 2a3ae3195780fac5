"""Least-squares AR interpolation: fills all gaps jointly, so as to minimise the prediction errors of the slopes.

The AR model predicts each slope from the rest of its mosaic: the channel's earlier slopes, and the latest slopes of a
few regressor channels. The prediction error is the *innovation*. The maximum-likelihood correction to the baseline
minimises the weighted sum of squared innovations. Each innovation depends only on the missing samples in one mosaic, so
the normal equations, which are the summed precision matrices of all mosaics, are banded.

The first frames have no history. A stationary series is equally predictable in reverse, so they use backward
prediction.
"""

from typing import NamedTuple

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.estimators.series.kernels import skyline
from streamer.estimators.series.kernels.slopes import SlopeDecomposition
from streamer.types import Array, Mask, Samples

_SMOOTHING_DECAY = 0.75  # per frame, in the moving average of the innovation power
_MAX_INFERRED_FRACTION = 0.5  # of the innovation power that is inferred from the residual power
_MIN_RELATIVE_POWER = 0.005  # floor on the local innovation power, as a fraction of the mean power
_MIN_POWER = 1e-12  # absolute floor, for slopes normalised to a power of about 1
_UNDERFLOW_GUARD = 1e-200  # prevents denormals and 0 / 0 in a long run of zeros


class VectorARModel(NamedTuple):
    """A prediction-error filter for each channel.

    Channel c's innovation at frame t is the sum of `coefficients[c, s, lag] * slopes[source_channels[c, s], t - lag]`.
    """

    source_channels: Array
    """For each channel: the channel itself, then its regressor channels."""
    lag_counts: Array
    """The number of lags of each source. A series must have at least `2 * lag_counts[0] - 1` frames."""
    coefficients: Samples


class SeriesPosterior(NamedTuple):
    """The posterior distribution of a series, given its observed samples."""

    correction: Samples
    """The posterior mean minus the baseline."""
    slopes: Samples
    slope_error: Samples
    """One random draw of the error in `slopes`. It substitutes for their covariance in sums of squares."""
    weights: Samples
    """The precision weights that the posterior was computed with."""
    variance: Samples
    """The variance of `correction`, or 0 if it was not requested."""


def compute_posterior(
    model: VectorARModel, series: SlopeDecomposition, weights: Samples, with_variance: bool = False
) -> SeriesPosterior:
    """Solve for the missing samples. `weights` are the reciprocals of the innovation variances per unit interval."""
    unknowns = _index_unknowns(
        series.missing_mask, model.lag_counts[0], len(series.missing_mask) if len(model.lag_counts) > 1 else 1
    )
    matrix, solution = skyline.allocate_matrix(unknowns.first_columns), np.zeros(len(unknowns.first_columns))
    _assemble_normal_equations(
        model, unknowns, series.intervals, weights, compute_innovations(model, series.slopes), matrix, solution
    )
    skyline.factorize_cholesky(matrix)
    skyline.solve_lower(matrix, solution)
    skyline.solve_upper(matrix, solution)
    error_draw = _generate_signs(len(solution))
    skyline.solve_upper(matrix, error_draw)

    correction, error, variance = np.zeros((3, *series.missing_mask.shape))
    correction[series.missing_mask], error[series.missing_mask] = solution[unknowns.rows], error_draw[unknowns.rows]
    if with_variance:
        variance[series.missing_mask] = skyline.compute_inverse_diagonal(matrix)[unknowns.rows]
    slopes = series.slopes + _compute_slopes(correction, series.intervals)
    return SeriesPosterior(correction, slopes, _compute_slopes(error, series.intervals), weights, variance)


def estimate_volatility(
    model: VectorARModel, series: SlopeDecomposition, posterior: SeriesPosterior, mean_volatility: Samples | None = None
) -> Samples:
    """Return the local standard deviation of the innovations. `mean_volatility` is its mean per channel, if known.

    A fill absorbs a fraction of the innovation power, which `posterior.slope_error` measures. Where that fraction is
    small, the total power is inferred from the residual power. Inside a long gap little residual remains, so the power
    stays at the value that `posterior.weights` assumed.
    """
    residual_power, absorbed_power = (
        compute_innovations(model, slopes) ** 2 * series.intervals
        for slopes in (posterior.slopes, posterior.slope_error)
    )
    absorbed_fraction = smooth_exponentially(absorbed_power * posterior.weights)
    inferred_fraction = np.minimum(absorbed_fraction, _MAX_INFERRED_FRACTION)
    power = smooth_exponentially(residual_power + absorbed_power * (1 - inferred_fraction / absorbed_fraction)) / (
        1 - inferred_fraction
    )
    mean_volatility = np.sqrt(power).mean(1, keepdims=True) if mean_volatility is None else mean_volatility
    return np.sqrt(power + (_MIN_RELATIVE_POWER * mean_volatility**2 + _MIN_POWER))


@jit_kernel
def compute_innovations(model: VectorARModel, slopes: Samples) -> Samples:
    source_channels, lag_counts, coefficients = model
    innovations, warmup_frames = np.zeros(slopes.shape), lag_counts[0]
    for channel in range(len(slopes)):
        forward_errors = innovations[channel, warmup_frames:]
        for source in range(len(lag_counts)):
            signal = slopes[source_channels[channel, source]]
            for lag in range(lag_counts[source]):
                coefficient, lagged_signal = coefficients[channel, source, lag], signal[warmup_frames - lag :]
                for frame in range(1, warmup_frames):
                    innovations[channel, frame] += coefficient * signal[frame + lag]
                for frame in range(len(forward_errors)):
                    forward_errors[frame] += coefficient * lagged_signal[frame]
    return innovations


@jit_kernel
def smooth_exponentially(values: Samples) -> Samples:
    """Return the two-sided exponential moving average of each channel. Frame 0 has no slope, so it has no weight."""
    channel_count, frame_count = values.shape
    means, forward_weights = np.empty(values.shape), np.empty(frame_count)
    for channel in range(channel_count):
        running_sum = weight = 0.0
        for frame in range(frame_count):
            running_sum = _SMOOTHING_DECAY * running_sum + (frame > 0) * values[channel, frame] + _UNDERFLOW_GUARD
            weight = _SMOOTHING_DECAY * weight + (frame > 0) + np.sqrt(_UNDERFLOW_GUARD)
            means[channel, frame], forward_weights[frame] = running_sum, weight
        running_sum = weight = 0.0
        for frame in range(frame_count - 1, -1, -1):
            means[channel, frame] = (means[channel, frame] + running_sum) / (forward_weights[frame] + weight)
            running_sum = _SMOOTHING_DECAY * (running_sum + values[channel, frame] + _UNDERFLOW_GUARD)
            weight = _SMOOTHING_DECAY * (weight + 1)
    return means


class _UnknownIndex(NamedTuple):
    """The missing samples, listed channel by channel, and their rows in the normal equations."""

    offsets: Array
    """(channels, frames + 1): the number of unknowns listed before each sample, and before each channel's end."""
    frames: Array
    rows: Array
    first_columns: Array
    """For each row: the lowest row whose unknown shares a mosaic with it."""


@jit_kernel
def _index_unknowns(missing_mask: Mask, lag_count: int, group_size: int) -> _UnknownIndex:
    """Assign rows frame by frame, for `group_size` channels at a time, which keeps the bandwidth small."""
    channel_count, frame_count = missing_mask.shape
    offsets, unknown_count = np.empty((channel_count, frame_count + 1), np.int64), 0
    for channel in range(channel_count):
        for frame in range(frame_count):
            offsets[channel, frame] = unknown_count
            unknown_count += missing_mask[channel, frame]
        offsets[channel, frame_count] = unknown_count
    unknowns = _UnknownIndex(
        offsets, np.empty(unknown_count, np.int64), np.empty(unknown_count, np.int64), np.empty(unknown_count, np.int64)
    )
    first_rows, row = np.empty(frame_count, np.int64), 0
    for first_channel in range(0, channel_count, group_size):
        for frame in range(frame_count):
            first_rows[frame] = row
            for channel in range(first_channel, first_channel + group_size):
                if missing_mask[channel, frame]:
                    unknowns.frames[offsets[channel, frame]], unknowns.rows[offsets[channel, frame]] = frame, row
                    unknowns.first_columns[row] = first_rows[max(frame - lag_count, 0)]
                    row += 1
    return unknowns


@jit_kernel
def _assemble_normal_equations(
    model: VectorARModel,
    unknowns: _UnknownIndex,
    intervals: Samples,
    weights: Samples,
    baseline_innovations: Samples,
    matrix: skyline.SkylineMatrix,
    rhs: Samples,
) -> None:
    """Accumulate the normal equations of the correction into `matrix` and `rhs`."""
    source_channels, lag_counts, coefficients = model
    offsets, frames, rows, _ = unknowns
    _, row_offsets, entries = matrix
    term_rows, gradients = np.empty(len(frames), np.int64), np.empty(len(frames))
    for channel in range(len(source_channels)):
        for frame in range(1, intervals.shape[1]):
            term_count = 0
            for source in range(len(lag_counts)):
                source_channel = source_channels[channel, source]
                start = frame - lag_counts[source] if frame >= lag_counts[0] else frame - 1
                stop = start + lag_counts[source]
                for unknown in range(offsets[source_channel, start], offsets[source_channel, stop + 1]):
                    # Increasing a sample increases the slope before it and decreases the slope after it.
                    gap_frame, gradient = frames[unknown], 0.0
                    if gap_frame > start:
                        gradient += (
                            coefficients[channel, source, abs(frame - gap_frame)] / intervals[source_channel, gap_frame]
                        )
                    if gap_frame < stop:
                        gradient -= (
                            coefficients[channel, source, abs(frame - gap_frame - 1)]
                            / intervals[source_channel, gap_frame + 1]
                        )
                    term_rows[term_count], gradients[term_count] = rows[unknown], gradient
                    term_count += 1
            weight = weights[channel, frame] * intervals[channel, frame]
            for term in range(term_count):
                i, weighted_gradient = term_rows[term], weight * gradients[term]
                rhs[i] -= weighted_gradient * baseline_innovations[channel, frame]
                for other_term in range(term + 1):
                    j = term_rows[other_term]
                    entries[np.uint64(row_offsets[np.uint64(max(i, j))] + min(i, j))] += (
                        weighted_gradient * gradients[other_term]
                    )


@jit_kernel
def _generate_signs(length: int) -> Samples:
    """Return pseudorandom signs, the same on every call: the top bit of a linear congruential generator."""
    signs, state = np.empty(length), 1
    for i in range(length):
        state = (state * 1103515245 + 12345) % 2**31
        signs[i] = 1.0 if state >> 30 else -1.0
    return signs


@jit_kernel
def _compute_slopes(values: Samples, intervals: Samples) -> Samples:
    slopes = np.zeros(values.shape)
    for channel in range(len(values)):
        for frame in range(1, values.shape[1]):
            slopes[channel, frame] = (values[channel, frame] - values[channel, frame - 1]) / intervals[channel, frame]
    return slopes
