"""Smoothing, registration and fPCA, which both methods use."""

from itertools import pairwise
from math import gcd

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import make_smoothing_spline

from streamer.curves.prior.elastic import Amplitudes, compute_principal_components
from streamer.curves.prior.registration import (
    align_to_template,
    compute_srvf,
    integrate_srvf,
    invert_warps,
    register_curves,
    resample_cubic,
    resample_linear,
)
from streamer.curves.prior.smoothing import choose_smoother

GRID = np.linspace(0, 1, 81)


def evaluate_peaks(t):
    return np.exp(-(((t - 0.3) / 0.12) ** 2)) + 0.7 * np.exp(-(((t - 0.7) / 0.1) ** 2))


def test_smoother_matches_scipy_gcv_spline_on_nonuniform_knots():
    rng = np.random.default_rng(0)
    knots = np.cumsum(rng.uniform(0.5, 1.5, 60))
    curve = rng.normal(np.sin(knots / 5), 0.2)
    smoother = choose_smoother(knots, np.array([curve, -curve]))
    np.testing.assert_allclose(smoother.smooth_curves(curve), make_smoothing_spline(knots, curve)(knots), atol=0.01)


def test_smoother_estimates_noise_variance():
    curves = np.random.default_rng(0).normal(evaluate_peaks(GRID), 0.05, (30, len(GRID)))
    assert choose_smoother(GRID, curves).noise_variance == pytest.approx(0.05**2, rel=0.1)


def test_spike_common_to_all_curves_is_not_treated_as_noise():
    noise_free_curve = evaluate_peaks(GRID) + 0.3 * (np.arange(len(GRID)) == 40)
    curves = np.random.default_rng(0).normal(noise_free_curve, 0.05, (30, len(GRID)))
    smoother = choose_smoother(GRID, curves)
    assert smoother.denoise_curves(curves)[:, 40].mean() == pytest.approx(noise_free_curve[40], abs=0.04)
    assert smoother.noise_variance == pytest.approx(0.05**2, rel=0.15)


def test_srvf_is_signed_square_root_of_slope_and_is_invertible():
    np.testing.assert_allclose(compute_srvf(np.array([1.0, 3.0, -1.5])), [2, -3])
    np.testing.assert_allclose(
        integrate_srvf(compute_srvf(evaluate_peaks(GRID))), evaluate_peaks(GRID) - evaluate_peaks(0), atol=1e-12
    )


def test_cubic_resampling_is_exact_for_parabola_and_linear_matches_numpy():
    positions = np.random.default_rng(0).uniform(0.02, 0.98, 30)
    np.testing.assert_allclose(resample_cubic(GRID[None] ** 2, positions)[0], positions**2)
    np.testing.assert_allclose(
        resample_linear(evaluate_peaks(GRID)[None], positions)[0], np.interp(positions, GRID, evaluate_peaks(GRID))
    )


@given(st.lists(st.floats(0.01, 1), min_size=3, max_size=20), st.floats(-0.2, 0.2))
def test_inverse_warp_matches_numpy_interpolation(increments, offset):
    warp = offset + np.cumsum([0, *increments]) / sum(increments)
    identity = np.linspace(0, 1, len(warp))
    np.testing.assert_allclose(invert_warps(warp[None])[0], np.interp(identity, warp, identity), atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_dynamic_programming_matches_exhaustive_search(seed):
    cell_count, rng = 7, np.random.default_rng(seed)
    curve, template = rng.normal(size=(1, cell_count + 1)), rng.normal(size=cell_count)
    steps = [(a, b) for a in range(1, 7) for b in range(1, 7) if gcd(a, b) == 1]

    def enumerate_paths(i, j):
        if i == j == cell_count:
            yield [(i, j)]
        yield from (
            [(i, j), *suffix]
            for a, b in steps
            if max(i + a, j + b) <= cell_count
            for suffix in enumerate_paths(i + a, j + b)
        )

    def compute_distance(warp):
        fine_grid = np.linspace(0, 1, cell_count * 60 + 1)
        fine_warp = np.interp(fine_grid, np.linspace(0, 1, cell_count + 1), warp)
        cells = ((fine_warp[1:] + fine_warp[:-1]) / 2 * cell_count).astype(int)
        warped_srvf = compute_srvf(curve[0])[cells] * np.sqrt(np.diff(fine_warp) / fine_grid[1])
        return np.mean((np.repeat(template, 60) - warped_srvf) ** 2)

    min_distance = min(
        compute_distance(np.interp(range(cell_count + 1), *np.transpose(path)) / cell_count)
        for path in enumerate_paths(0, 0)
    )
    assert compute_distance(align_to_template(curve, template)[0]) == pytest.approx(min_distance, rel=1e-5)


def test_registration_recovers_warps_whose_mean_is_identity():
    expected_warps = GRID + np.linspace(-0.5, 0.5, 9)[:, None] * GRID * (1 - GRID)
    curves = evaluate_peaks(invert_warps(expected_warps))
    warps = register_curves(curves)
    assert np.abs(warps - expected_warps)[:, 12:68].max() < 0.015
    assert resample_cubic(curves, warps).var(axis=0).mean() < 0.002 * curves.var(axis=0).mean()
    np.testing.assert_allclose(warps.mean(axis=0), GRID, atol=0.003)


def test_principal_components_are_minimal_set_that_explains_variance_fraction():
    rows = np.random.default_rng(0).normal(size=(200, 6)) * [5, 3, 2, 0.5, 0.3, 0.1]
    eigenvalues = np.linalg.eigvalsh(np.cov(rows.T))[::-1]
    components = compute_principal_components(rows, 0.95)
    assert len(components.variance_fractions) == 3
    np.testing.assert_allclose(np.sum(components.directions**2, axis=1), eigenvalues[:3])
    np.testing.assert_allclose(components.scores.var(axis=0, ddof=1), 1)


def test_curves_that_differ_in_gain_and_phase_have_one_dominant_amplitude_mode():
    rng = np.random.default_rng(0)
    curves = rng.uniform(0.3, 2, (20, 1)) * evaluate_peaks(GRID + rng.uniform(-0.4, 0.4, (20, 1)) * GRID * (1 - GRID))
    variance_fractions = Amplitudes(curves).components.variance_fractions
    assert variance_fractions[0] > 0.9 and all(larger >= smaller for larger, smaller in pairwise(variance_fractions))
    assert compute_principal_components(compute_srvf(curves), 0.95).variance_fractions[0] < 0.7
