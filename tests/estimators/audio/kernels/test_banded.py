"""Compares the interpolation of scattered samples with the Gaussian conditional under the process's covariance."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import toeplitz

from streamer.estimators.audio.kernels import banded

SAMPLE_COUNT = 60
POLES = [0.9 * np.exp(0.4j), 0.9 * np.exp(-0.4j), 0.8 * np.exp(2j), 0.8 * np.exp(-2j), 0.5]
COEFFICIENTS = np.poly(POLES).real
COVARIANCE = toeplitz(np.fft.irfft(np.abs(np.fft.rfft(COEFFICIENTS, 4096)) ** -2)[:SAMPLE_COUNT])


@given(st.sets(st.integers(0, SAMPLE_COUNT - 1), min_size=1, max_size=40))
def test_values_and_covariance_match_gaussian_conditional(missing_indices):
    missing_indices, signal = np.array(sorted(missing_indices)), np.random.default_rng(0).normal(size=SAMPLE_COUNT)
    observed_indices = np.setdiff1d(np.arange(SAMPLE_COUNT), missing_indices)
    gain = COVARIANCE[np.ix_(missing_indices, observed_indices)] @ np.linalg.inv(
        COVARIANCE[np.ix_(observed_indices, observed_indices)]
    )
    expected_covariance = (
        COVARIANCE[np.ix_(missing_indices, missing_indices)]
        - gain @ COVARIANCE[np.ix_(observed_indices, missing_indices)]
    )
    expected = signal.copy()
    expected[missing_indices], signal[missing_indices] = gain @ signal[observed_indices], np.nan

    band = banded.compute_covariance_band(banded.interpolate_samples(COEFFICIENTS, signal, missing_indices))
    assert signal == pytest.approx(expected, abs=1e-6)
    for k in range(band.shape[1]):
        assert band[: len(missing_indices) - k, k] == pytest.approx(expected_covariance.diagonal(k), abs=1e-6)


def test_bandwidth_is_max_missing_count_within_one_filter_length():
    band = banded.interpolate_samples(COEFFICIENTS, np.ones(SAMPLE_COUNT), np.array([3, 20, 22, 25, 26, 50]))
    assert band.shape == (6, 3)


def test_interpolation_indexes_within_bounds():
    compiled_result = np.cos(np.arange(SAMPLE_COUNT))
    interpreted_result = np.cos(np.arange(SAMPLE_COUNT))
    missing_indices = np.array([0, 5, 30, 54, 59])
    banded.interpolate_samples(COEFFICIENTS, compiled_result, missing_indices)
    # NumPy checks array bounds, and numba does not.
    banded.interpolate_samples.__wrapped__(COEFFICIENTS, interpreted_result, missing_indices)
    assert compiled_result == pytest.approx(interpreted_result)
