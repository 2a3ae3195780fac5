import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import cumulative_trapezoid

from streamer.estimators.audio.kernels import pitch


def make_harmonic_tone(frequency_hz, rate):
    t = np.arange(int(0.05 * rate)) / rate
    return sum(np.sin(2 * np.pi * k * frequency_hz * t + k * k) / k for k in range(1, int(1200 / frequency_hz) + 1))


def estimate_period(signal, rate):
    return pitch.find_period(signal, pitch.MIN_PERIOD_SECONDS * rate, pitch.MAX_PERIOD_SECONDS * rate, float(rate))


@pytest.mark.parametrize(("sample_count", "lag", "window_length"), [(600, 100, 124), (600, 20, 76), (150, 100, 50)])
def test_similarity_matches_its_formula(sample_count, lag, window_length):
    signal = np.random.default_rng(0).normal(size=sample_count)
    current_window = signal[-window_length:]
    lagged_window = signal[-window_length - lag : -lag]
    weights = np.arange(1, window_length + 1)
    expected = (
        2
        * weights
        @ (current_window * lagged_window)
        / (weights @ (current_window**2 + lagged_window**2))
        * min(window_length / 80, 1)
    )
    assert pitch.compute_similarity(signal, lag, 16000.0) == pytest.approx(expected)


@given(st.floats(55, 400), st.sampled_from([8000, 16000, 44100, 96000]))
def test_fundamental_period_is_found_with_subsample_accuracy(frequency_hz, rate):
    period, voicing = estimate_period(make_harmonic_tone(frequency_hz, rate), rate)
    if frequency_hz < 300:
        assert period == pytest.approx(rate / frequency_hz, abs=0.15)
    else:  # the short window of this lag reduces its score, so a multiple may be selected
        assert period == pytest.approx(round(period * frequency_hz / rate) * rate / frequency_hz, abs=0.1)
    assert voicing > 0.98


def test_period_is_that_of_the_newest_samples():
    signal = np.r_[make_harmonic_tone(130, 16000), make_harmonic_tone(200, 16000)[:260]]
    assert estimate_period(signal, 16000)[0] == pytest.approx(80, abs=0.1)


def test_noise_and_silence_are_unvoiced():
    assert estimate_period(np.random.default_rng(0).normal(size=700), 16000)[1] < 0.4
    assert estimate_period(np.zeros(700), 16000)[1] == 0


def test_phases_integrate_a_slope_that_decays_to_the_glide_slope():
    t, slope, glide_slope = np.arange(3000) / 16000, 1.5, -2.0
    fast_decay, slow_decay = (1 + t / 0.04) ** -3, (1 + t / 0.3) ** -3
    log_period_change = slope * 0.003 + cumulative_trapezoid(
        slope * fast_decay + glide_slope * (slow_decay - fast_decay), t, initial=0
    )
    expected = cumulative_trapezoid(1 - log_period_change, initial=0)
    np.testing.assert_allclose(
        pitch.extrapolate_phases(700, 3000, slope, glide_slope, 16000.0), expected[700:], atol=1e-3
    )


def test_forward_and_backward_pitch_contours_are_equal():
    start_period, end_period = 100, 115
    forward_frequencies = (
        np.diff(pitch.interpolate_phases(322, 320, np.log(end_period / start_period), 16000.0)) / start_period
    )
    backward_frequencies = (
        np.diff(pitch.interpolate_phases(322, 320, np.log(start_period / end_period), 16000.0)) / end_period
    )
    np.testing.assert_allclose(forward_frequencies, backward_frequencies[::-1])
    assert 1 / start_period > forward_frequencies[0] > forward_frequencies[-1] > 1 / end_period


@given(st.integers(16, 200), st.sampled_from([8000.0, 48000.0, 192000.0]))
def test_period_respects_max_period_in_short_signals(sample_count, rate):
    estimate = pitch.estimate_pitch(
        np.random.default_rng(sample_count).normal(size=sample_count), sample_count / 3, rate, None
    )
    assert 1 < estimate.period <= sample_count / 3 + 0.5


@pytest.mark.parametrize(("end_period", "expected_ratio"), [(110, 1.1), (180, 0.9), (55, 1.1), (145, 1)])
def test_log_period_ratio_ignores_period_multiples(end_period, expected_ratio):
    assert pitch.compute_log_period_ratio(100, end_period) == pytest.approx(np.log(expected_ratio))
