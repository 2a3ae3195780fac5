"""`streamer.curves.estimate`, through its public interface."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.signal import find_peaks

from streamer import Flag, InputError
from streamer.curves import estimate, paper
from streamer.curves.paper import sampler

GRID = np.linspace(0, 1, 41)
NOISE_STD = 0.02


def make_curves(curve_count, t=GRID, seed=0):
    """Return noise-free curves with two peaks, which vary in height and phase. `t` may have one row per curve."""
    rng = np.random.default_rng(seed)
    warps, heights = (
        t + rng.uniform(-0.5, 0.5, (curve_count, 1)) * t * (1 - t),
        rng.normal(1, 0.15, (2, curve_count, 1)),
    )
    return np.sum(heights * np.exp(-(((warps - np.reshape([0.28, 0.72], (2, 1, 1))) / 0.13) ** 2)), axis=0)


def add_noise(curves):
    return np.random.default_rng(1).normal(curves, NOISE_STD)


def compute_rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def compute_coverage(fit, truth, holdout_mask):
    return np.mean(((fit.lower <= truth) & (truth <= fit.upper))[holdout_mask])


NOISE_FREE = make_curves(60)
MEASURED = add_noise(NOISE_FREE)
HOLDOUT_MASK = (np.arange(60)[:, None] >= 36) & ((np.arange(41) + np.arange(60)[:, None]) % 6 > 0)
SPARSE = np.where(HOLDOUT_MASK, np.nan, MEASURED)
TRUNCATED = np.where((np.arange(30)[:, None] == 0) & (GRID < 0.5), np.nan, MEASURED[:30])


@pytest.fixture(scope="module")
def fit():
    return estimate(SPARSE, GRID, draws=40)


@pytest.fixture(scope="module", params=["mixture", "paper"])
def truncated_fit(request):
    return estimate(TRUNCATED, GRID, method=request.param, sweeps=250)


def test_error_on_warped_curves_is_below_that_of_optimal_gaussian_estimate(fit):
    population = add_noise(make_curves(3000, seed=5))
    mean, covariance = population.mean(axis=0), np.cov(population.T)
    gaussian_estimate = [
        mean + covariance[:, mask] @ np.linalg.solve(covariance[mask][:, mask], (row - mean)[mask])
        for row, mask in zip(SPARSE, ~HOLDOUT_MASK, strict=True)
    ]
    assert compute_rms((fit.mean - MEASURED)[HOLDOUT_MASK]) < compute_rms((gaussian_estimate - MEASURED)[HOLDOUT_MASK])
    assert 0.92 < compute_coverage(fit, MEASURED, HOLDOUT_MASK) < 0.985


def test_noise_free_low_rank_curves_are_recovered_almost_exactly():
    curves = np.random.default_rng(0).normal(size=(20, 3)) @ np.sin(np.outer([2, 5, 9], GRID))
    fit = estimate(np.where((np.arange(20)[:, None] < 3) & (GRID > 0.6), np.nan, curves), GRID)
    assert compute_rms(fit.mean - curves) < 0.005


def test_measurements_are_unchanged_and_mean_is_denoised_at_observed_points(fit):
    assert np.array_equal(fit.flags, HOLDOUT_MASK * Flag.FILLED)
    assert np.array_equal([fit.curve(row).value for row in range(60)], SPARSE, equal_nan=True)
    assert compute_rms((fit.mean - NOISE_FREE)[:36]) < 0.95 * NOISE_STD
    assert compute_rms((fit.mean - NOISE_FREE)[36:][~HOLDOUT_MASK[36:]]) < NOISE_STD


def test_fragments_noisier_than_training_curves_are_denoised():
    noisy_curves = SPARSE + np.random.default_rng(2).normal(0, 0.1, SPARSE.shape) * (np.arange(60)[:, None] >= 36)
    assert compute_rms((estimate(noisy_curves, GRID).mean - NOISE_FREE)[36:][~HOLDOUT_MASK[36:]]) < 0.08


def test_every_curve_has_draws_that_are_calibrated_for_noise_free_curve(fit):
    assert fit.draws.shape == fit.amplitude.shape == fit.phase.shape == (60, 40, 41)
    assert 0.7 < compute_rms(((fit.draws.mean(axis=1) - NOISE_FREE) / fit.draws.std(axis=1))[HOLDOUT_MASK]) < 1.3
    assert np.array_equal(fit.draws[-1], fit.sample(-1).curve)


def test_draws_contain_unobserved_peak(truncated_fit):
    draws = truncated_fit.sample(0).curve
    assert np.mean([len(find_peaks(draw, prominence=0.2)[0]) == 2 for draw in draws]) > 0.9
    assert compute_coverage(truncated_fit, MEASURED[:30], np.isnan(TRUNCATED)) > 0.9


def test_draw_equals_amplitude_composed_with_phase(truncated_fit):
    curves, amplitudes, phases = truncated_fit.sample(0)
    assert (np.diff(phases) >= 0).all() and np.allclose(phases[:, [0, -1]], [0, 1])
    compositions = [np.interp(phase, GRID, amplitude) for phase, amplitude in zip(phases, amplitudes, strict=True)]
    assert compute_rms(compositions - curves) < 0.025


def test_paper_method_reports_convergence_and_is_independent_of_thread_count(monkeypatch):
    fit = estimate(TRUNCATED, GRID, method="paper", sweeps=250)
    assert fit.mixed and fit.rhat[0] < 1.05 and fit.ess[0] > 50 and np.isnan(fit.rhat[1:]).all()
    monkeypatch.setattr(paper.os, "process_cpu_count", lambda: 1)
    assert np.array_equal(estimate(TRUNCATED, GRID, method="paper", sweeps=250).upper, fit.upper)


def test_warning_identifies_curve_whose_chains_have_not_mixed(monkeypatch, caplog):
    def inflate_curvatures(rotation, curvatures):
        return rotation, curvatures + 1e12

    compute_preconditioner = sampler._compute_preconditioner
    monkeypatch.setattr(paper, "_LENGTH_FACTORS", (1,))
    monkeypatch.setattr(
        "streamer.curves.paper.sampler._compute_preconditioner",
        lambda *args: inflate_curvatures(*compute_preconditioner(*args)),
    )
    assert not estimate(TRUNCATED[::-1], GRID, method="paper", sweeps=250).mixed
    assert "have not mixed for 1 of 1 curves" in caplog.text and "row 29" in caplog.text


def test_result_is_equivariant_to_units_and_column_order(fit):
    order = np.random.default_rng(0).permutation(41)
    transformed_fit = estimate((4000 + 1e-3 * SPARSE)[:, order], (7 + 100 * GRID)[order])
    np.testing.assert_allclose((transformed_fit.upper - 4000) * 1e3, fit.upper[:, order], atol=1e-4)


def test_pickled_prior_estimates_one_new_curve(fit):
    new_curve = add_noise(make_curves(1, seed=9))
    new_fit = estimate(new_curve[:, 2::4], GRID[2::4], prior=pickle.loads(pickle.dumps(fit.prior)))
    assert np.array_equal(new_fit.grid, GRID) and compute_rms(new_fit.mean - new_curve) < 2 * NOISE_STD
    with pytest.raises(InputError, match=r"row 0 spans 0 to 2, outside the prior's 0 to 1"):
        estimate(new_curve, 2 * GRID, prior=fit.prior)


def test_prior_is_fitted_to_fragments_when_no_curve_is_complete():
    holdout_mask = np.abs(GRID - np.random.default_rng(0).uniform(0, 1, (60, 1))) < 0.15
    fit = estimate(np.where(holdout_mask, np.nan, MEASURED), GRID)
    baseline_error = compute_rms((MEASURED - MEASURED.mean(axis=0))[holdout_mask])
    assert compute_rms((fit.mean - MEASURED)[holdout_mask]) < 0.5 * baseline_error
    assert compute_coverage(fit, MEASURED, holdout_mask) > 0.9


def test_curves_with_individual_grids_keep_their_points():
    points = np.random.default_rng(0).random((40, 25))
    points[0, 1] = points[0, 0]
    values = add_noise(make_curves(40, points))
    fit = estimate(
        [row[: 25 - index % 5] for index, row in enumerate(values)],
        [row[: 25 - index % 5] for index, row in enumerate(points)],
    )
    curve = fit.curve(0)
    assert sorted(zip(curve.t[curve.flag == 0], curve.value[curve.flag == 0], strict=True)) == sorted(
        zip(points[0], values[0], strict=True)
    )
    assert compute_rms(fit.mean - make_curves(40, fit.grid)) < 0.05


def test_detail_of_long_curves_is_interpolated_across_short_gaps():
    rng = np.random.default_rng(0)
    curves = np.cumsum(rng.normal(size=(12, 1200)), axis=1)
    holdout_mask = rng.random(curves.shape) < 0.02
    fit = estimate(np.where(holdout_mask, np.nan, curves))
    assert compute_rms((fit.mean - curves)[holdout_mask]) < 0.9 and compute_coverage(fit, curves, holdout_mask) > 0.93


def test_point_missing_from_every_curve_is_unfilled():
    fit = estimate(np.where(GRID > 0.9, np.nan, TRUNCATED), GRID)
    assert (fit.flags[:, GRID > 0.9] == Flag.UNFILLED).all() and np.isnan(fit.mean[:, GRID > 0.9]).all()
    assert np.isfinite(fit.mean[:, GRID <= 0.9]).all() and np.isfinite(fit.curve(0).mean[GRID <= 0.9]).all()


@pytest.mark.parametrize(("columns", "outlier_value"), [(30, 1e4), (slice(None), -9999)])
def test_outlier_curve_is_reported_and_does_not_affect_other_curves(columns, outlier_value, caplog):
    curves = TRUNCATED.copy()
    curves[9, columns] = outlier_value
    actual, expected = estimate(curves, GRID), estimate(np.delete(TRUNCATED, 9, axis=0), GRID)
    np.testing.assert_allclose([actual.mean[0], actual.upper[0]], [expected.mean[0], expected.upper[0]], atol=1e-9)
    assert "outliers in 1 curves, such as row 9" in caplog.text


def test_data_frame_column_names_are_grid_and_na_is_missing():
    fit = estimate(pd.DataFrame(TRUNCATED, columns=GRID**2, dtype="Float64"))
    assert np.array_equal(fit.grid, GRID**2) and np.array_equal(fit.mean, estimate(TRUNCATED, GRID**2).mean)


def test_curve_without_values_is_estimated_as_prior(caplog):
    fit = estimate(np.vstack([MEASURED[:30], np.full(41, np.inf)]), GRID)
    assert compute_rms(fit.mean[30] - MEASURED[:30].mean(axis=0)) < 0.05 and "row 30" in caplog.text
    assert np.mean((fit.lower[30] < MEASURED[30:]) & (MEASURED[30:] < fit.upper[30])) > 0.88


@pytest.mark.parametrize("method", ["mixture", "paper"])
@pytest.mark.parametrize("levels", [np.zeros(8), np.full(8, 3.3), np.arange(8.0)])
def test_constant_curves_stay_constant(levels, method):
    curves = np.outer(levels, np.ones(10))
    curves[3, 6:] = np.nan
    fit = estimate(curves, method=method, sweeps=250)
    np.testing.assert_allclose(fit.mean, np.outer(levels, np.ones(10)), atol=0.01)
    assert np.isfinite(fit.sample(3)).all() and (fit.lower <= fit.upper).all()


@pytest.mark.parametrize(
    ("curves", "options", "message"),
    [
        (MEASURED[:4], {}, "4 curves have values, and 5 are needed"),
        (MEASURED[:, :4], {}, "values at 4 points"),
        ([], {}, "no curves"),
        (MEASURED[0], {}, "one curve per row"),
        ([*MEASURED[:6], MEASURED[6, :30]], {}, "row 6 has 30 values for 41 points"),
        ([*MEASURED[:6], ["a"] * 41], {"names": "ABCDEFG"}, 'curve "G" must contain numbers'),
        (MEASURED, {"grid": np.r_[GRID[:40], 0.5]}, "contains 0.5 more than once"),
        (MEASURED, {"grid": np.r_[GRID[:40], np.nan]}, "contains nan"),
        (MEASURED, {"method": "spline"}, "should be 'mixture' or 'paper'"),
        (MEASURED * 1j, {}, "row 0 must contain numbers: complex values are not supported"),
        (MEASURED, {"prior": MEASURED}, "prior = .*should be an instance of Prior"),
        (MEASURED, {"draws": 0}, "draws = 0: input should be greater than or equal to 1"),
    ],
)
def test_invalid_input_raises_error_that_states_cause(curves, options, message):
    with pytest.raises(InputError, match=message):
        estimate(curves, **options)


def test_numeric_string_column_names_are_grid_with_or_without_prior():
    fit = estimate(pd.DataFrame(TRUNCATED, columns=[repr(t) for t in (GRID**2).tolist()]))
    assert np.array_equal(fit.grid, GRID**2)
    reversed_table = pd.DataFrame(TRUNCATED[:1, ::-1], columns=GRID[::-1] ** 2)
    forward_fit = estimate(TRUNCATED[:1], prior=fit.prior)
    assert np.array_equal(estimate(reversed_table, prior=fit.prior).mean, forward_fit.mean[:, ::-1])
