import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.estimators.audio.kernels import posterior
from tests.estimators.audio.kernels.ar_models import fit_reference_burg, make_mosaics, make_noisy_tones, orders, seeds


@given(orders, seeds)
def test_solver_matches_dense_solution_and_inverse_diagonal(size, seed):
    signal, rhs, variance = make_noisy_tones(200, seed), make_noisy_tones(size, seed + 1), np.empty(size)
    covariance = make_mosaics(signal, size).T @ make_mosaics(signal, size)
    assert posterior.solve_covariance_system(covariance[0], signal, rhs, variance) == pytest.approx(
        np.linalg.solve(covariance, rhs)
    )
    assert variance == pytest.approx(np.linalg.inv(covariance).diagonal())


@given(orders, st.integers(1, 80), st.integers(1, 80))
def test_correction_is_the_least_squares_fill(order, gap_length, post_gap_length):
    coefficients = fit_reference_burg(make_noisy_tones(200, 0), order)[0]
    post_gap_error = make_noisy_tones(post_gap_length, 1)
    variance = np.empty(gap_length)
    filter_matrix = make_mosaics(
        np.r_[coefficients, np.zeros(gap_length + post_gap_length)][: gap_length + post_gap_length],
        gap_length + post_gap_length,
    )
    missing_columns, observed_columns = filter_matrix[:, :gap_length], filter_matrix[:, gap_length:]
    expected = np.linalg.lstsq(missing_columns, -observed_columns @ post_gap_error)[0]
    assert posterior.compute_correction(coefficients, post_gap_error, gap_length, variance) == pytest.approx(
        expected, abs=1e-8
    )
    assert variance == pytest.approx(np.linalg.inv(missing_columns.T @ missing_columns).diagonal())


@pytest.mark.parametrize("post_gap_length", [0, 1, 30])
def test_random_walk_variance_is_linear_or_a_brownian_bridge(post_gap_length):
    step_counts = np.arange(1, 21)
    expected = step_counts * (21 - step_counts) / 21 if post_gap_length else step_counts
    assert posterior.compute_unit_variance(np.array([1.0, -1.0]), 20, post_gap_length) == pytest.approx(expected)
