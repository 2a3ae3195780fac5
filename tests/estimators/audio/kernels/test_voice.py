import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import convolution_matrix, solve_toeplitz

from streamer.estimators.audio.kernels import voice

COEFFICIENTS = np.array([1.0, -1.2, 0.9, -0.3, 0.1])


def make_noise(sample_count, seed=0):
    return np.random.default_rng(seed).normal(size=sample_count)


def test_repetition_continues_a_fractional_period_at_any_phase():
    period, phases = 37.3, np.arange(300) * 1.07
    repeated_signal = voice.repeat_period(np.sin(2 * np.pi * np.arange(100) / period), period, phases, 0, 0.0)
    np.testing.assert_allclose(repeated_signal, np.sin(2 * np.pi * (100 + phases) / period), atol=2e-4)


def test_repetition_extrapolates_the_difference_between_the_last_two_periods():
    excitation, t = make_noise(100), np.arange(5, 70)
    source_indices = 68 + (t + 2) % 30
    expected = excitation[source_indices] + 0.25 * np.minimum((t + 1) / 30, 1) * (
        excitation[source_indices] - excitation[source_indices - 30]
    )
    np.testing.assert_allclose(voice.repeat_period(excitation, 30.0, t.astype(float), 5, 0.25), expected)


@given(st.integers(11, 60), st.floats(0.4, 1))
def test_repetition_reads_within_the_bounds_of_the_excitation(sample_count, period_fraction):
    excitation = np.r_[np.full(8, np.nan), np.ones(sample_count), np.full(8, np.nan)][8:-8]
    period = period_fraction * (voice.get_max_period(excitation) + 0.5)
    np.testing.assert_allclose(voice.repeat_period(excitation, period, np.arange(0, 200, 0.13), 0, 0.2), 1)


def test_randomization_fades_to_white_noise_independently_of_block_boundaries():
    complete, tail, reseeded_excitation = np.ones(4000), np.ones(3000), np.ones(4000)
    voice.randomize_excitation(complete, 0, 0.01, 7)
    voice.randomize_excitation(tail, 1000, 0.01, 7)
    voice.randomize_excitation(reseeded_excitation, 0, 0.01, 8)
    periodic_gain = 1 / (1 + 0.01 * np.arange(1, 4000))
    signs = (complete[1:] - periodic_gain) / (0.7 * np.sqrt(1 - periodic_gain**2))
    np.testing.assert_allclose(abs(signs), 1)
    assert max(abs(np.mean(signs)), *(abs(np.mean(signs[lag:] * signs[:-lag])) for lag in range(1, 40))) < 0.07
    np.testing.assert_allclose(tail, complete[1000:])
    assert not np.allclose(reseeded_excitation, complete)


def test_attenuation_starts_at_decay_rate_and_converges():
    gain, t = np.ones(500), np.arange(100, 600)
    voice.attenuate_excitation(gain, 100, 0.01, 200.0)
    np.testing.assert_allclose(gain, 1 / (1 + 0.01 * t / (1 + t / 200)))


@pytest.mark.parametrize("sample_count", [60, 200])
def test_amplitude_slope_is_the_exponent_of_a_decaying_signal(sample_count):
    signal = np.resize(make_noise(40), sample_count) * np.exp(-0.004 * np.arange(sample_count))
    assert voice.compute_amplitude_slope(signal, 40) == pytest.approx(-0.004)


@pytest.mark.parametrize("blend_length", [2, 4, 9])
def test_blend_is_the_least_squares_match_to_both_excitations(blend_length):
    history, fill, received_samples = make_noise(4), make_noise(20, 1), make_noise(20, 2)
    backward_filter = convolution_matrix(COEFFICIENTS[::-1], 24, "valid")
    target_excitation = np.r_[
        (backward_filter @ np.r_[history, fill])[:4], (backward_filter @ np.r_[history, received_samples])[4:]
    ]
    expected = np.linalg.lstsq(
        backward_filter[:, 4 : 4 + blend_length], target_excitation - backward_filter @ np.r_[history, received_samples]
    )[0]
    np.testing.assert_allclose(
        solve_toeplitz(*voice.build_blend_equations(COEFFICIENTS, fill - received_samples, blend_length)), expected
    )
