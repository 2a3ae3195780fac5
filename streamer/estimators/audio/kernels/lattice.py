"""Fits high-order AR models without forming an N x N matrix.

The covariance of the mosaics that slide over a signal y, up to its newest sample y[n], is

    C[i, j] = sum over t <= n of y[t - i] y[t - j],    so that    C[i + 1, j + 1] = C[i, j] - y[n - i] y[n - j].

Its first row and the newest samples therefore determine C, and a lattice recursion turns them into AR coefficients in
O(N^2). Each stage minimises the forward and backward errors together, as in Burg's method, so the synthesis filter is
stable. The *ridge* is the power of white noise added to the signal, as a fraction of the signal's power.
"""

from functools import lru_cache

import numpy as np
from numpy import uint64

from streamer.estimators.audio.kernels.filters import (
    compute_autocorrelation,
    compute_power,
    pad_with_zeros,
    reverse_tail,
)
from streamer.estimators.kernel import jit_kernel
from streamer.types import Samples

_PADDING = 32  # zeros around each array; vectorised loops run into them, and so need no scalar remainder loop
_SHORT_SIGNAL_RIDGE = 1e-9


@jit_kernel
def standardize_signal(samples: Samples) -> tuple[Samples, float, float]:
    """Return `(samples - offset) / scale`, `offset` and `scale`. The first is centred and of order one in any unit."""
    sample_count, offset, scale = len(samples), 0.0, 0.0
    for i in range(sample_count):  # parabolic weights: incomplete periods of low partials would bias a uniform mean
        position = float(np.int32(i))  # few processors have a vector instruction that converts 64-bit integers
        offset += (samples[i] - samples[0]) * ((position + 1) * (sample_count - position))
    offset = offset * 6 / (sample_count * (sample_count + 1.0) * (sample_count + 2.0)) + samples[0]
    for i in range(sample_count):
        scale += abs(samples[i] - offset)
    scale = max(scale / sample_count, 1e-300)
    standardized_signal = np.empty(sample_count)
    for i in range(sample_count):
        standardized_signal[i] = (samples[i] - offset) / scale
    return standardized_signal, offset, scale


def fit_ar_model(signal: Samples, window: Samples, order: int, ridge: float) -> tuple[Samples, float]:
    """Return the AR coefficients and excitation variance of a standardised `signal`, under a unit-energy `window`."""
    windowed_signal = signal * window
    return _run_burg_recursion(compute_autocorrelation(windowed_signal, order + 1), windowed_signal, ridge)


@lru_cache(maxsize=32)
def make_exponential_window(length: int, memory: float) -> Samples:
    """Return a window whose energy decays by a factor of e for every `memory` samples before its end.

    Its first quarter rises smoothly from zero, because the model would fit an abrupt start as a click.
    """
    ages = np.arange(length, 0.0, -1)
    onset = np.minimum(4 - 4 * (ages - 1) / length, 1)
    return _normalize_energy(onset * onset * (3 - 2 * onset) * np.exp(ages / (-2 * memory)))


@lru_cache(maxsize=32)
def make_tapered_window(rise_length: int, flat_length: int, fall_length: int, full_fall_length: int) -> Samples:
    """Return a window of `flat_length` equal weights between a rising and a falling quarter sine.

    The falling one spans `full_fall_length` samples, and is truncated to `fall_length`.
    """
    rising, falling = (
        np.sin((np.arange(length) + 0.5) * (np.pi / 2 / max(length, 1))) for length in (rise_length, full_fall_length)
    )
    return _normalize_energy(np.concatenate((rising, np.ones(flat_length), falling[::-1][:fall_length])))


def _normalize_energy(window: Samples) -> Samples:
    return window / (compute_power(window) * len(window)) ** 0.5


@jit_kernel
def _run_burg_recursion(first_row: Samples, signal: Samples, ridge: float) -> tuple[Samples, float]:
    """Return the AR coefficients and excitation energy for the C defined by `first_row` and the end of `signal`.

    With J the exchange matrix, R = C + J C J sums the forward and backward errors. `product`, which is R times the
    coefficients, is updated with them, so each reflection coefficient follows without another pass over `signal`.
    """
    order = len(first_row) - 1
    capacity = order + 2 * _PADDING + 2
    newest = pad_with_zeros(reverse_tail(signal, order + 1), _PADDING, capacity)
    # `last_row` is the last row of R, reversed.
    coefficients, product, last_row = np.zeros(capacity), np.zeros(capacity), np.zeros(capacity)
    next_coefficients, next_product, signal_energy = np.zeros(capacity), np.zeros(capacity), first_row[0] * (1 + ridge)
    forward_error, backward_error = newest[_PADDING], newest[_PADDING + 1]
    cross_term = 2 * first_row[min(order, 1)]
    residual_energy = 2 * signal_energy
    energy = 2 * signal_energy - forward_error**2
    coefficients[_PADDING], product[_PADDING], product[_PADDING + 1], last_row[0] = 1.0, energy, cross_term, cross_term
    for stage in range(1, order + 1):
        if not abs(cross_term) < energy:
            break
        reflection, oldest_sample = -cross_term / energy, newest[_PADDING + stage]
        forward_error, dropped_error = (
            forward_error + reflection * backward_error,
            backward_error + reflection * forward_error,
        )
        residual_energy = energy + reflection * cross_term
        energy = residual_energy - dropped_error * dropped_error
        last_row[stage] = 2 * first_row[min(stage + 1, order)]
        first_index, last_index = uint64(_PADDING), uint64(_PADDING + stage)
        # A longer loop would read before the start of the padding.
        loop_length = uint64(((stage + 1) // (_PADDING // 2) + 1) * (_PADDING // 2))
        one, backward_error, corner_entry, cross_term = uint64(1), 0.0, 0.0, 0.0
        for i in range(loop_length):  # add a stage, and remove the one sample that the longer backward errors drop
            next_coefficients[first_index + i] = (
                coefficients[first_index + i] + reflection * coefficients[last_index - i]
            )
            next_product[first_index + i] = (
                product[first_index + i] + reflection * product[last_index - i] - dropped_error * newest[last_index - i]
            )
        for i in range(loop_length):  # append a row to R
            coefficient, entry = (
                next_coefficients[last_index - i],
                last_row[i] - oldest_sample * newest[last_index - one - i],
            )
            backward_error += coefficient * newest[first_index + one + i]
            corner_entry += coefficient * entry
            cross_term += coefficient * next_product[first_index + one + i]
            last_row[i] = entry
        next_product[_PADDING + stage + 1], cross_term = corner_entry, cross_term + corner_entry
        coefficients, product, next_coefficients, next_product = next_coefficients, next_product, coefficients, product
    return coefficients[_PADDING : _PADDING + order + 1], max(residual_energy, 0.0) / 2


@jit_kernel
def fit_short_signal(signal: Samples, weights: Samples, order: int) -> Samples:
    """Return the AR coefficients of `signal` by Burg's method with `weights` on the errors, in O(order x samples).

    `fit_ar_model` windows the signal itself, which modulates the amplitude of each partial. On a signal of only a few
    periods, it would fit that modulation too. This function cannot replace it either: at the orders of `music` it takes
    5 to 12 times as long.
    """
    sample_count = len(signal)
    forward_errors = np.empty(sample_count)
    backward_errors = np.empty(sample_count)
    coefficients = np.zeros(order + 1)
    noise_floor = 1e-100
    for i in range(sample_count):
        forward_errors[i] = backward_errors[i] = signal[i]
        noise_floor += _SHORT_SIGNAL_RIDGE * weights[i] * signal[i] ** 2
    coefficients[0] = 1.0
    for stage in range(1, order + 1):
        stage_forward, stage_weights = forward_errors[stage:], weights[stage:]
        cross_term = energy = 0.0
        for i in range(stage):
            cross_term += noise_floor * coefficients[i] * coefficients[stage - i]
            energy += 2 * noise_floor * coefficients[i] ** 2
        for i in range(len(stage_forward)):
            cross_term += stage_weights[i] * stage_forward[i] * backward_errors[i]
            energy += stage_weights[i] * (stage_forward[i] * stage_forward[i] + backward_errors[i] * backward_errors[i])
        reflection = -2 * cross_term / energy
        for i in range(len(stage_forward)):
            stage_forward[i], backward_errors[i] = (
                stage_forward[i] + reflection * backward_errors[i],
                backward_errors[i] + reflection * stage_forward[i],
            )
        for i in range(stage // 2 + 1):
            lower, upper = coefficients[i], coefficients[stage - i]
            coefficients[i], coefficients[stage - i] = lower + reflection * upper, upper + reflection * lower
    return coefficients
