"""Estimates the pitch period at the end of a signal, and extrapolates the pitch contour.

A lag is scored by the similarity of the newest samples to those one lag earlier:

    similarity = 2 sum(w x[t] x[t - lag]) / sum(w (x[t]^2 + x[t - lag]^2)),

which is 1 for exact repetition and about 0 for noise. The weight w rises linearly to the newest sample, over a window
that grows with the lag, so that a high-pitched voice is not scored on samples many periods old.

A pitch contour is represented by *phases*: for each new sample, its position in the periodic extension of the last
period, in samples. At a constant pitch they are 0, 1, 2 and so on. A *slope* is the derivative of the period's
logarithm, per second.
"""

import math
from typing import NamedTuple

import numpy as np

from streamer.estimators.audio.kernels.filters import decimate_signal
from streamer.estimators.kernel import jit_kernel
from streamer.types import Samples

MIN_PERIOD_SECONDS, MAX_PERIOD_SECONDS = 0.002, 0.0205  # the range includes 50 Hz mains hum
_WINDOW_SECONDS, _WINDOW_PERIODS = 0.004, 0.6  # the window length is their sum
_RELIABLE_WINDOW_SECONDS = 0.005  # a shorter window often matches by chance, so its score is reduced in proportion
_COARSE_SEARCH_RATE = 8000  # the period found at this rate is then refined at the full rate
_OCTAVE_PENALTY = 0.02  # every multiple of a period is also a period, but the shortest repeats the newest samples

_SLOPE_INTERVAL_SECONDS, _MAX_SLOPE = 0.0075, 5.0  # a slope comes from two periods measured this interval apart
_MAX_PERIOD_CHANGE = 0.08  # the fraction by which the earlier of those periods may differ
_MAX_LOG_PERIOD_RATIO = 0.25  # two periods with a smaller log ratio may belong to one voice

# Another channel's period is used if its dissimilarity is below this factor times the best one, plus this margin.
_REFERENCE_FACTOR, _REFERENCE_MARGIN = 1.5, 0.02

_ESTIMATE_DELAY_SECONDS = 0.003  # a measured period describes the signal this long before its newest sample
_SLOPE_DECAY_SECONDS, _GLIDE_DECAY_SECONDS = 0.02, 0.15


class PitchEstimate(NamedTuple):
    period: float
    """In samples."""
    voicing: float
    """The similarity at `period`, from 0 to 1."""
    slope: float


def estimate_pitch(signal: Samples, max_period: float, rate: float, reference: PitchEstimate | None) -> PitchEstimate:
    """Return the pitch at the end of `signal`, with a period of at most `max_period`.

    The period and slope of `reference`, which is another channel's pitch, are preferred if they fit about as well.
    """
    max_period = min(MAX_PERIOD_SECONDS * rate, max_period)
    period, voicing = find_period(signal, min(MIN_PERIOD_SECONDS * rate, max_period), max_period, rate)
    if reference is not None and reference.period <= max_period:
        reference_voicing = find_period(signal, reference.period, reference.period, rate)[1]
        if 1 - reference_voicing < _REFERENCE_FACTOR * (1 - voicing) + _REFERENCE_MARGIN:
            return reference._replace(voicing=min(reference.voicing, voicing))
    earlier_signal = signal[: -int(_SLOPE_INTERVAL_SECONDS * rate)]
    earlier_period, earlier_voicing = find_period(
        earlier_signal, (1 - _MAX_PERIOD_CHANGE) * period, (1 + _MAX_PERIOD_CHANGE) * period, rate
    )
    slope = min(max(math.log(period / earlier_period) / _SLOPE_INTERVAL_SECONDS, -_MAX_SLOPE), _MAX_SLOPE)
    return PitchEstimate(period, voicing, slope * min(voicing, earlier_voicing))


@jit_kernel
def compute_similarity(signal: Samples, lag: int, rate: float) -> float:
    window_length = min(int(_WINDOW_SECONDS * rate + _WINDOW_PERIODS * lag), len(signal) - lag)
    current_window, lagged_window = signal[len(signal) - window_length :], signal[len(signal) - window_length - lag :]
    cross_term = energy = 0.0
    for i in range(window_length):
        weight = float(np.int32(i + 1))  # the conversion of 32-bit integers vectorises
        cross_term += weight * current_window[i] * lagged_window[i]
        energy += weight * (current_window[i] * current_window[i] + lagged_window[i] * lagged_window[i])
    return 2 * cross_term / energy * min(window_length / (_RELIABLE_WINDOW_SECONDS * rate), 1.0) if energy > 0 else 0.0


@jit_kernel
def find_period(signal: Samples, min_lag: float, max_lag: float, rate: float) -> tuple[float, float]:
    """Return the best period from `min_lag` to `max_lag`, to a fraction of a sample, and its voicing."""
    stride = max(round(rate / _COARSE_SEARCH_RATE), 1)
    coarse_lag = (
        _find_best_lag(decimate_signal(signal, stride), min_lag / stride, max_lag / stride, rate / stride)[0] * stride
    )
    coarse_lag = min(max(coarse_lag, min_lag), max_lag)
    return _find_best_lag(signal, max(coarse_lag - stride, min_lag), min(coarse_lag + stride, max_lag), rate)


@jit_kernel
def _find_best_lag(signal: Samples, min_lag: float, max_lag: float, rate: float) -> tuple[float, float]:
    """Return the lag and similarity of the best candidate: a local maximum, or either end of the range.

    Each candidate is refined, by at most half a sample, to the maximum of a parabola through three lags.
    """
    first_lag, last_lag = max(int(min_lag), 2), int(max_lag)
    best_score, period, voicing = -np.inf, float(first_lag), 0.0
    left = center = 0.0  # the similarities at `lag - 1` and `lag`
    for lag in range(first_lag - 2, last_lag + 1):
        right = compute_similarity(signal, lag + 1, rate)
        if lag == first_lag or (lag > first_lag and left <= center and (right <= center or lag == last_lag)):
            slope, second_difference = (right - left) / 2, left - 2 * center + right
            offset = min(max(-slope / second_difference, -0.5), 0.5) if second_difference < 0 else 0.0
            peak = center + offset * (slope + offset * second_difference / 2)
            score = peak - _OCTAVE_PENALTY * math.log2(lag / first_lag)
            if score > best_score:
                best_score, period, voicing = score, lag + offset, peak
        left, center = center, right
    return period, min(max(voicing, 0.0), 1.0)


@jit_kernel
def extrapolate_phases(start: int, stop: int, slope: float, glide_slope: float, rate: float) -> Samples:
    """Return the phases of samples `start` to `stop` of a gap.

    The measured `slope` decays to `glide_slope`, which decays more slowly to zero.
    """
    phases = np.empty(stop - start)
    for i in range(len(phases)):
        t = (start + i) / rate
        fast_term, slow_term = _integrate_decay(t, _SLOPE_DECAY_SECONDS), _integrate_decay(t, _GLIDE_DECAY_SECONDS)
        phases[i] = (
            t - slope * (_ESTIMATE_DELAY_SECONDS * t + fast_term) - glide_slope * (slow_term - fast_term)
        ) * rate
    return phases


@jit_kernel
def _integrate_decay(t: float, time_constant: float) -> float:
    """Return the double integral, from 0 to `t`, of (1 + t / (2 time_constant))^-3."""
    return t * t / (2 + t / time_constant)


def compute_log_period_ratio(start_period: float, end_period: float) -> float:
    """Return log(`end_period` / `start_period`), where either may be a multiple of the true period; 0 if unrelated."""
    log_ratios = [math.log(end_period / start_period * multiple) for multiple in (1, 2, 1 / 2, 3, 1 / 3)]
    return next((log_ratio for log_ratio in log_ratios if abs(log_ratio) < _MAX_LOG_PERIOD_RATIO), 0.0)


def interpolate_phases(sample_count: int, gap_length: int, log_period_ratio: float, rate: float) -> Samples:
    """Return the first `sample_count` phases of a gap across which the log period grows by `log_period_ratio`."""
    delay = _ESTIMATE_DELAY_SECONDS * rate
    increments = np.exp((np.arange(sample_count) + delay) * (-log_period_ratio / (gap_length + 2 * delay)))
    return np.cumsum(increments) - increments
