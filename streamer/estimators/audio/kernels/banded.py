"""Least-squares interpolation of scattered samples under an AR model.

The excitation energy of a signal x is x^T Q x, where Q[i, j] is the autocorrelation of the AR coefficients at lag
j - i, truncated near either end of x. The rows and columns of Q at the missing samples form a banded system, which
Cholesky factorisation solves in time proportional to their number. Takahashi's recursion then gives the band of its
inverse, which is their posterior covariance.

`band[i, k]` always couples missing samples i and i + k.
"""

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.types import Array, Samples


@jit_kernel
def interpolate_samples(coefficients: Samples, signal: Samples, missing_indices: Array) -> Samples:
    """Write the most likely values into `signal` at the ascending `missing_indices`, and return the factorised band.

    `signal` must be at least twice as long as the model's order.
    """
    missing_count, order, last_index = len(missing_indices), len(coefficients) - 1, len(signal) - 1
    partial_sums = _compute_partial_autocorrelations(coefficients)
    bandwidth, band_stop = 1, 0
    for i in range(missing_count):
        signal[missing_indices[i]] = 0.0
        while band_stop < missing_count and missing_indices[band_stop] - missing_indices[i] <= order:
            band_stop += 1
        bandwidth = max(bandwidth, band_stop - i)
    autocorrelation = np.empty(2 * order + 1)  # at lags from -order to order
    for lag in range(order + 1):
        autocorrelation[order - lag] = autocorrelation[order + lag] = partial_sums[order, lag]

    band, values = np.zeros((missing_count, bandwidth)), np.empty(missing_count)
    for i in range(missing_count):
        index, running_sum = missing_indices[i], 0.0
        for k in range(min(bandwidth, missing_count - i)):
            if missing_indices[i + k] - index <= order:
                band[i, k] = partial_sums[
                    min(order, index, last_index - missing_indices[i + k]), missing_indices[i + k] - index
                ]
        band[i, 0] *= 1 + 1e-11
        if order <= index <= last_index - order:
            neighborhood = signal[index - order :]
            for j in range(2 * order + 1):
                running_sum += autocorrelation[j] * neighborhood[j]
        else:
            for j in range(max(index - order, 0), min(index + order, last_index) + 1):
                running_sum += (
                    partial_sums[min(order, index, j, last_index - max(index, j)), abs(index - j)] * signal[j]
                )
        values[i] = -running_sum
    _solve_banded(band, values)
    for i in range(missing_count):
        signal[missing_indices[i]] = values[i]
    return band


@jit_kernel
def _compute_partial_autocorrelations(coefficients: Samples) -> Samples:
    """Return the matrix whose entry [i, lag] is the sum of `coefficients[k] * coefficients[k + lag]` over k <= i."""
    size = len(coefficients)
    partial_sums, running_sums = np.empty((size, size)), np.zeros(size)
    for i in range(size):
        tail = coefficients[i:]
        for lag in range(len(tail)):
            running_sums[lag] += tail[0] * tail[lag]
        for lag in range(size):
            partial_sums[i, lag] = running_sums[lag]
    return partial_sums


@jit_kernel
def _solve_banded(band: Samples, values: Samples) -> None:
    """Replace the right-hand side `values` with the solution, and `band` with its L D L^T factorisation.

    Column 0 of `band` then holds 1 / D, and the other columns hold L.
    """
    row_count, bandwidth = band.shape
    for i in range(row_count):
        inverse_pivot = 1 / band[i, 0] if band[i, 0] > 0 else 0.0
        for k in range(1, min(bandwidth, row_count - i)):
            factor, shift = band[i, k] * inverse_pivot, np.uint64(k)
            for j in range(np.uint64(bandwidth - k)):
                band[i + k, j] -= factor * band[i, shift + j]
            values[i + k] -= factor * values[i]
            band[i, k] = factor
        band[i, 0] = inverse_pivot
    for i in range(row_count - 1, -1, -1):
        running_sum = values[i] * band[i, 0]
        for k in range(1, min(bandwidth, row_count - i)):
            running_sum -= band[i, k] * values[i + k]
        values[i] = running_sum


@jit_kernel
def compute_covariance_band(band: Samples) -> Samples:
    """Return the band of the inverse of the system whose factorised `band` came from `interpolate_samples`."""
    row_count, bandwidth = band.shape
    # Each row holds both sides of the diagonal, which is in column `bandwidth - 1`, so every product is contiguous.
    inverse = np.zeros((row_count, 2 * bandwidth - 1))
    for i in range(row_count - 1, -1, -1):
        diagonal = band[i, 0]
        for k in range(1, min(bandwidth, row_count - i)):
            running_sum, shift = 0.0, np.uint64(bandwidth - 1 - k)
            for j in range(np.uint64(1), np.uint64(bandwidth)):
                running_sum -= band[i, j] * inverse[i + k, shift + j]
            inverse[i, bandwidth - 1 + k] = inverse[i + k, bandwidth - 1 - k] = running_sum
            diagonal -= band[i, k] * running_sum
        inverse[i, bandwidth - 1] = diagonal
    return inverse[:, bandwidth - 1 :]
