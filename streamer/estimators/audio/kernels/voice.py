"""The source-filter model of a voice.

A low-order analysis filter removes the resonances of the vocal tract, and outputs the *excitation*: one pulse per
period for voiced speech, noise for unvoiced speech. The most likely continuation has zero excitation, and decays within
milliseconds. To sustain a voice, the last period of its excitation is repeated through the synthesis filter.
"""

import math

import numpy as np

from streamer.estimators.audio.kernels.filters import compute_power
from streamer.estimators.kernel import jit_kernel
from streamer.types import Samples

_INTERPOLATION_MARGIN = 3  # samples at the end of the excitation where cubic interpolation would read out of bounds
_NOISE_GAIN = 0.7  # relative to the excitation that the noise replaces


def get_max_period(excitation: Samples) -> float:
    """Return the maximum period that `repeat_period` can read, with a margin for the pitch search to round it up."""
    return len(excitation) - _INTERPOLATION_MARGIN - 3.0


@jit_kernel
def repeat_period(excitation: Samples, period: float, phases: Samples, start: int, trend_gain: float) -> Samples:
    """Return the periodic extension of the last `period` of `excitation`, sampled at `phases` after its end.

    `phases[0]` belongs to sample `start` of the gap. The difference between the last two periods is added, with a gain
    that rises to `trend_gain` over the gap's first period.
    """
    repeated_signal = np.empty(len(phases))
    for i in range(len(phases)):
        position = len(excitation) + phases[i] - period * np.ceil((phases[i] + _INTERPOLATION_MARGIN) / period)
        repeated_signal[i] = _interpolate_cubic(excitation, position)
        if len(excitation) > 2 * period + _INTERPOLATION_MARGIN + 1:
            repeated_signal[i] += (
                trend_gain
                * min((start + i + 1) / period, 1.0)
                * (repeated_signal[i] - _interpolate_cubic(excitation, position - period))
            )
    return repeated_signal


@jit_kernel
def _interpolate_cubic(samples: Samples, position: float) -> float:
    """Return the Catmull-Rom interpolation of `samples` at the fractional index `position`."""
    i = int(position)
    x, y0, y1, y2, y3 = position - i, samples[i - 1], samples[i], samples[i + 1], samples[i + 2]
    return y1 + x / 2 * (y2 - y0 + x * (2 * y0 - 5 * y1 + 4 * y2 - y3 + x * (3 * (y1 - y2) + y3 - y0)))


@jit_kernel
def randomize_excitation(excitation: Samples, start: int, noise_rate: float, seed: int) -> None:
    """Cross-fade `excitation`, which begins at sample `start` of the gap, in place into noise with the same envelope.

    The original has the gain 1 / (1 + noise_rate t) at sample t of the gap. The noise is the excitation itself with
    random signs, so channels with the same `seed` keep their balance.
    """
    for i in range(len(excitation)):
        bits = np.uint64(seed + start + i) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
        sign, periodic_gain = 1.0 if bits >> np.uint64(63) else -1.0, 1 / (1 + noise_rate * (start + i))
        excitation[i] *= periodic_gain + sign * _NOISE_GAIN * math.sqrt(1 - periodic_gain * periodic_gain)


@jit_kernel
def attenuate_excitation(excitation: Samples, start: int, decay_rate: float, time_constant: float) -> None:
    """Attenuate `excitation`, which begins at sample `start` of the gap, in place.

    The gain initially falls by `decay_rate` per sample, and converges to 1 / (1 + decay_rate time_constant).
    """
    for i in range(len(excitation)):
        t = float(start + i)
        excitation[i] *= (time_constant + t) / (time_constant + t + decay_rate * time_constant * t)


@jit_kernel
def compute_amplitude_slope(signal: Samples, period: int) -> float:
    """Return the change in log amplitude, per sample, between the last two periods of `signal`."""
    window_length = min(period, len(signal) - period)
    newer_energy = compute_power(signal[-window_length:]) * window_length + 1e-30
    older_energy = compute_power(signal[-window_length - period : -period]) * window_length + 1e-30
    return math.log(newer_energy / older_energy) / (2 * period)


@jit_kernel
def build_blend_equations(coefficients: Samples, mismatch: Samples, blend_length: int) -> tuple[Samples, Samples]:
    """Return the Toeplitz system (first row, right-hand side) for the `blend_length` values to add after a fill.

    `mismatch` is the continuation of the fill minus the received samples after the gap. Filtered backwards in time,
    the joined signal should have the fill's excitation before the end of the gap, and the received excitation after
    it. The system's solution is the least-squares match to both.
    """
    order = len(coefficients) - 1
    first_row, rhs = np.zeros(blend_length), np.zeros(blend_length)
    for lag in range(order + 1):
        tail, excitation_error = coefficients[lag:], 0.0
        for i in range(min(len(tail), len(mismatch)) if lag else 0):
            excitation_error += tail[i] * mismatch[i]
        for i in range(min(len(tail), blend_length)):
            rhs[i] += excitation_error * tail[i]
            first_row[i] += tail[0] * tail[i]
    return first_row, rhs
