"""The posterior mean and variance of one gap under an AR model, given the samples on both sides.

The mean minimises the excitation energy. The matrix of its normal equations has the same structure as the covariance C
in `lattice`, with the AR coefficients as the signal, so a recursion solves them exactly in O(gap_length^2).
"""

import numpy as np
from numpy import uint64

from streamer.estimators.audio.kernels.filters import (
    apply_analysis_filter,
    compute_correlation,
    compute_impulse_response,
    pad_with_zeros,
    reverse_tail,
)
from streamer.estimators.kernel import jit_kernel
from streamer.types import Samples

MAX_SOLVE_LENGTH = 4096
"""The maximum number of samples in one system. Post-gap samples carry no information about samples further away."""

_PADDING = 32  # zeros after each array; vectorised loops run into them, and so need no scalar remainder loop
_RIDGE = 1e-13  # just larger than the rounding error


def compute_unit_variance(coefficients: Samples, gap_length: int, post_gap_length: int) -> Samples:
    """Return the variance of each sample of a gap, given `post_gap_length` samples and unit excitation variance."""
    variance = np.cumsum(compute_impulse_response(coefficients, gap_length) ** 2)
    if post_gap_length:
        tail_variance = np.empty(min(gap_length, MAX_SOLVE_LENGTH))
        compute_correction(coefficients, np.zeros(post_gap_length), len(tail_variance), tail_variance)
        # The solve treats all samples before the tail as observed, which is accurate only near the end of the gap.
        if len(tail_variance) < gap_length:
            tail_variance[: len(tail_variance) // 2] = variance[-len(tail_variance)]
        variance[-len(tail_variance) :] = tail_variance
    return variance


@jit_kernel
def compute_correction(coefficients: Samples, post_gap_error: Samples, gap_length: int, variance: Samples) -> Samples:
    """Return the correction that turns `gap_length` extrapolated samples into the least-squares interpolation.

    `post_gap_error` is observed minus extrapolated, for the samples after the gap. Unless `variance` is empty, it
    receives the variance of each corrected sample, for unit excitation variance.
    """
    total_length = gap_length + len(post_gap_error)
    excitation = apply_analysis_filter(coefficients[: len(post_gap_error)], post_gap_error, len(post_gap_error), 1)
    rhs = reverse_tail(compute_correlation(excitation, coefficients[1:], gap_length, 1), gap_length)
    for i in range(gap_length):
        rhs[i] = -rhs[i]
    first_row = compute_correlation(coefficients[:total_length], coefficients[:total_length], gap_length, 1)
    first_row[0] *= 1 + _RIDGE
    return solve_covariance_system(first_row, pad_with_zeros(coefficients, 0, total_length), rhs, variance)


@jit_kernel
def solve_covariance_system(first_row: Samples, signal: Samples, rhs: Samples, variance: Samples) -> Samples:
    """Solve C x = `rhs`, for the C defined by `first_row` and the end of `signal`.

    C^-1 is the sum, over all orders, of the outer product of the exact backward prediction-error filter divided by its
    error energy. Unless `variance` is empty, it receives the diagonal of C^-1. The sum stops early if C is not positive
    definite after rounding.
    """
    size = len(first_row)
    capacity = size + _PADDING + 2
    padded_row = pad_with_zeros(first_row, 0, capacity)
    newest = pad_with_zeros(reverse_tail(signal, size), 0, capacity)
    padded_rhs = pad_with_zeros(rhs, 0, capacity)
    # `gain` is C^-1 newest, which moves the backward filter one sample back in time.
    # `conversion_factor` is 1 - newest . gain.
    forward_vector, backward_vector, gain = np.zeros(capacity), np.zeros(capacity), np.zeros(capacity)
    solution, diagonal = np.zeros(capacity), np.zeros(capacity)
    forward_vector[0] = backward_vector[size] = conversion_factor = (
        1.0  # `backward` is right-aligned, and grows leftwards
    )
    forward_energy = backward_energy = first_row[0]
    error, lagged_backward, lagged_gain, projection = newest[0], padded_row[1], 0.0, padded_rhs[0]
    for order in range(size):
        loop_length, shift, one = uint64((order // _PADDING + 1) * _PADDING), uint64(size - order), uint64(1)
        weight, downdate_step = 1 / backward_energy, error / conversion_factor
        for i in range(loop_length):
            solution[i] += projection * weight * backward_vector[shift + i]
        for i in range(loop_length if len(variance) else uint64(0)):
            diagonal[i] += weight * backward_vector[shift + i] ** 2
        cross_term = lagged_backward + downdate_step * lagged_gain
        downdated_energy = backward_energy - downdate_step * error
        if not cross_term * cross_term < forward_energy * downdated_energy:
            break
        forward_reflection = -cross_term / downdated_energy
        backward_reflection = -cross_term / forward_energy
        gain_step = error * weight
        forward_energy = forward_energy + forward_reflection * cross_term
        backward_energy = downdated_energy + backward_reflection * cross_term
        conversion_factor = conversion_factor - gain_step * error
        lagged_gain = lagged_gain + gain_step * lagged_backward
        backward_vector[size - order - 1] = backward_reflection
        error = backward_reflection * newest[0]
        lagged_backward = backward_reflection * padded_row[1]
        projection = backward_reflection * padded_rhs[0]
        for i in range(loop_length):
            downdated_backward = backward_vector[shift + i] + downdate_step * gain[i]
            gain[i] += gain_step * backward_vector[shift + i]
            next_backward = downdated_backward + backward_reflection * forward_vector[i + one]
            forward_vector[i + one] += forward_reflection * downdated_backward
            backward_vector[shift + i] = next_backward
            error += newest[i + one] * next_backward
            lagged_backward += padded_row[i + one + one] * next_backward
            projection += padded_rhs[i + one] * next_backward
    for i in range(len(variance)):
        variance[i] = diagonal[i]
    return solution[:size]
