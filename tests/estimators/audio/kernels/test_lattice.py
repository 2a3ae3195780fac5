import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.estimators.audio.kernels import filters, lattice, posterior
from tests.estimators.audio.kernels.ar_models import fit_reference_burg, make_noisy_tones, orders, seeds


def fit_recent_samples(signal, order, memory, ridge):
    return lattice.fit_ar_model(signal, lattice.make_exponential_window(len(signal), memory), order, ridge)


def test_standardized_signal_has_zero_weighted_mean_and_unit_mean_magnitude():
    signal, t = 5 * make_noisy_tones(50, 0) + 100, np.arange(50)
    standardized_signal, offset, scale = lattice.standardize_signal(signal)
    assert offset == pytest.approx(np.average(signal, weights=(t + 1) * (50 - t)), abs=1e-9)
    assert np.abs(standardized_signal).mean() == pytest.approx(
        1
    ) and standardized_signal * scale + offset == pytest.approx(signal)


def test_tapered_window_is_flat_between_quarter_sines_and_has_unit_energy():
    expected = np.sin(np.pi / 2 * np.array([1 / 4, 3 / 4, 1, 1, 1, 7 / 8, 5 / 8]))
    assert lattice.make_tapered_window(2, 3, 2, 4) == pytest.approx(expected / np.linalg.norm(expected))


@given(orders, seeds, st.sampled_from([0.0, 0.01]))
def test_fit_minimizes_forward_and_backward_errors_at_each_stage(order, seed, ridge):
    signal = make_noisy_tones(200, seed)
    coefficients, energy = lattice.fit_ar_model(signal, np.ones(200), order, ridge)
    expected, expected_energy = fit_reference_burg(signal, order, ridge)
    assert coefficients == pytest.approx(expected, abs=1e-9) and energy == pytest.approx(expected_energy)


def test_fit_recovers_the_current_ar_process_after_a_change_point():
    noise, signal = np.random.default_rng(0).normal(size=30000), np.zeros(30000)
    for t in range(2, len(signal)):
        signal[t] = 2 * noise[t] + (1.2 if t > 15000 else -1.2) * signal[t - 1] - 0.7 * signal[t - 2]
    coefficients, variance = fit_recent_samples(signal, 2, 2000, 0.0)
    assert coefficients == pytest.approx([1, -1.2, 0.7], abs=0.04) and variance == pytest.approx(4, rel=0.1)


def test_model_of_a_growing_signal_is_stable():
    coefficients, _ = fit_recent_samples(make_noisy_tones(300, 1) * 1.05 ** np.arange(300), 20, 100, 1e-9)
    assert np.abs(np.roots(coefficients)).max() < 1


def test_model_of_silence_is_the_identity_filter():
    assert fit_recent_samples(np.zeros(100), 3, 50, 1e-6)[0].tolist() == [1, 0, 0, 0]


def test_short_fit_minimizes_weighted_forward_and_backward_errors_at_each_stage():
    signal, weights, expected = make_noisy_tones(200, 0), make_noisy_tones(200, 1) ** 2, np.ones(1)
    for stage in range(1, 8):
        padded_values = np.r_[expected, 0]
        forward_errors, backward_errors = (
            np.convolve(signal, padded_values, "valid"),
            np.convolve(signal, padded_values[::-1], "valid"),
        )
        reflection = (
            -2
            * weights[stage:]
            @ (forward_errors * backward_errors)
            / (weights[stage:] @ (forward_errors**2 + backward_errors**2))
        )
        expected = padded_values + reflection * padded_values[::-1]
    np.testing.assert_allclose(lattice.fit_short_signal(signal, weights, 7), expected, atol=1e-6)


@given(st.floats(0, 3), st.floats(0.97, 1.05))
def test_short_fit_is_stable_even_for_a_growing_tone(angular_frequency, growth_factor):
    t = np.arange(120)
    coefficients = lattice.fit_short_signal(growth_factor**t * np.cos(angular_frequency * t), np.ones(120), 12)
    assert abs(np.roots(coefficients)).max() < 1 + 1e-6


def test_results_do_not_depend_on_memory_alignment():
    signal, results = make_noisy_tones(3000, 0), set()
    for offset in range(8):
        shifted_samples = np.r_[np.zeros(offset), signal][offset:]
        coefficients, _ = fit_recent_samples(shifted_samples, 500, 800, 1e-6)
        prediction = filters.extrapolate_signal(coefficients, shifted_samples, 99)
        results.add(
            prediction.tobytes()
            + posterior.compute_correction(coefficients, shifted_samples[:50], 99, np.empty(0)).tobytes()
        )
    assert len(results) == 1
