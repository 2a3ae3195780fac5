import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.estimators.audio.kernels import filters
from tests.estimators.audio.kernels.ar_models import fit_reference_burg, make_mosaics, make_noisy_tones, orders


@pytest.mark.parametrize(
    ("sample_count", "lag_count"), [(5, 9), (100, 33), (4000, 400), (4096, 513), (4097, 514), (700, 2049), (30000, 50)]
)
def test_autocorrelation_is_the_first_row_of_the_covariance(sample_count, lag_count):
    signal = make_noisy_tones(sample_count, 0)
    assert filters.compute_autocorrelation(signal, lag_count) == pytest.approx(
        signal @ make_mosaics(signal, lag_count), abs=1e-8
    )


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("weight_count", [0, 1, 31, 32, 33, 100])
def test_correlation_matches_dot_products_across_strip_boundaries(weight_count, stride):
    weights, signal = make_noisy_tones(weight_count, 0), make_noisy_tones(300, 1)
    windows = np.r_[signal, np.zeros(400)][np.arange(250)[:, None] + stride * np.arange(weight_count)]
    for output_length in (1, 32, 33, 64, 65, 96, 97, 193, 250):
        assert filters.compute_correlation(weights, signal, output_length, stride) == pytest.approx(
            windows[:output_length] @ weights, abs=1e-10
        )


@given(orders, st.integers(1, 5), st.integers(1, 70))
def test_cascade_is_the_convolution_of_both_filters(order, stride, dense_length):
    sparse = make_noisy_tones(order + 1, 0)
    dense = make_noisy_tones(dense_length, 1)
    upsampled_coefficients = np.zeros(order * stride + 1)
    upsampled_coefficients[::stride], coefficients = sparse, np.zeros(order * stride + dense_length + 2)
    filters.cascade_filters(sparse, stride, dense, coefficients)
    assert coefficients == pytest.approx(np.r_[np.convolve(upsampled_coefficients, dense), 0, 0], abs=1e-10)


@given(orders, st.integers(1, 4), st.integers(1, 150))
def test_analysis_filter_convolves_with_strided_coefficients(order, stride, output_length):
    coefficients = make_noisy_tones(order + 1, 0)
    signal = make_noisy_tones(150, 1)
    upsampled_coefficients = np.zeros(order * stride + 1)
    upsampled_coefficients[::stride] = coefficients
    assert filters.apply_analysis_filter(coefficients, signal, output_length, stride) == pytest.approx(
        np.convolve(signal, upsampled_coefficients)[150 - output_length : 150]
    )


@given(orders, st.integers(1, 100), st.integers(0, 150))
def test_extrapolation_has_zero_excitation(order, history_length, sample_count):
    coefficients, history = fit_reference_burg(make_noisy_tones(200, 0), order)[0], make_noisy_tones(history_length, 1)
    signal = np.r_[history, filters.extrapolate_signal(coefficients, history, sample_count)]
    assert np.convolve(signal, coefficients)[history_length : history_length + sample_count] == pytest.approx(
        np.zeros(sample_count), abs=1e-10
    )


def test_extrapolation_decays_to_zero_without_denormals():
    values = filters.extrapolate_signal(np.array([1.0, -0.5]), np.ones(1), 1100)
    assert values[0] == 0.5 and np.abs(values[values != 0]).min() > 1e-200


@given(orders, st.integers(0, 150))
def test_synthesis_filter_inverts_analysis_filter(order, history_length):
    coefficients, signal = fit_reference_burg(make_noisy_tones(200, 0), order)[0], make_noisy_tones(200, 1)
    assert filters.apply_synthesis_filter(
        coefficients, signal[:history_length], np.convolve(signal, coefficients)[history_length:200]
    ) == pytest.approx(signal[history_length:])


def test_impulse_response_of_one_pole_is_geometric():
    assert filters.compute_impulse_response(np.array([1.0, -0.9]), 70) == pytest.approx(0.9 ** np.arange(70))


@pytest.mark.parametrize(("stride", "expected"), [(1, [0, 1, 2, 3, 4, 5, 6, 7]), (3, [9, 18]), (4, [6, 22]), (9, [])])
def test_decimation_is_aligned_with_the_last_sample(stride, expected):
    assert filters.decimate_signal(np.arange(8.0), stride).tolist() == expected


def test_power_is_the_mean_square():
    assert filters.compute_power(np.array([1.0, -2.0, 4.0])) == pytest.approx(7)
