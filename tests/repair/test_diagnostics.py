"""Diagnostics, and the self-check with its hold-out masks and baselines."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest

from streamer import Flag, Reconstructor, fill
from streamer.estimators import baselines, holdout
from streamer.estimators.registry import create_profile
from streamer.repair.offline import RepairedArrays
from streamer.repair.self_check import run_self_check

SENSORS_PROFILE = create_profile("sensors", {})


def make_wave(frame_count=3000, channel_count=1):
    frame_indices = np.arange(frame_count)[:, None]
    return np.sin(frame_indices / 3 + np.arange(channel_count)) + 0.02 * np.random.default_rng(0).normal(
        size=(frame_count, channel_count)
    )


def repair_with_fixed_error(truth, error, std, samples, times):
    """Fill each NaN in `samples` with `truth` plus `error`, and report `std` for it."""
    missing_mask = np.isnan(samples)
    return RepairedArrays(
        np.where(missing_mask, truth + error, samples), missing_mask.astype(np.uint8), missing_mask * std
    )


def test_paper_reports_the_eigenvalues_bounds_and_limit_of_its_configured_mosaic():
    samples = make_wave(600)[:, 0]
    samples[np.random.default_rng(1).random(600) < 0.25] = np.nan
    mosaics = np.lib.stride_tricks.sliding_window_view(samples, 10)
    centered_values, observed_mask = np.nan_to_num(mosaics - np.nanmean(mosaics, axis=0)), np.isfinite(mosaics) * 1.0
    eigenvalues = np.linalg.eigvalsh(centered_values.T @ centered_values / (observed_mask.T @ observed_mask - 1))[
        ::-1
    ].clip(0)
    missing_fraction = np.isnan(samples).mean()

    diagnostics = fill(samples, profile="paper", mosaic=10, components=3).diagnostics
    assert diagnostics["share_missing"] == missing_fraction and diagnostics["limit"] == pytest.approx(0.7)
    np.testing.assert_allclose(diagnostics["eigenvalues"], eigenvalues, atol=1e-9)
    assert diagnostics["bounds"] == pytest.approx(
        (missing_fraction * eigenvalues[3:].sum() / 9, missing_fraction * eigenvalues.sum() / 9)
    )


@pytest.mark.parametrize("profile", ["music", "speech", "sensors", "swath", "grid", "paper"])
@pytest.mark.parametrize("shape", [(0,), (1,), (5, 3), (200, 2)])
@pytest.mark.parametrize("missing_slice", [np.s_[2:3], np.s_[:]])
def test_every_entry_can_be_read_after_pickling(profile, shape, missing_slice):
    samples = np.random.default_rng(0).normal(size=shape)
    samples[missing_slice] = np.nan
    entries = dict(pickle.loads(pickle.dumps(fill(samples, profile=profile, rate=8000))).diagnostics)
    assert entries["share_missing"] == np.isnan(samples).sum() / max(samples.size, 1)
    assert np.isfinite(entries["eigenvalues"]).all() and entries["bounds"][0] <= entries["bounds"][1]


@pytest.mark.parametrize("profile", ["music", "speech", "sensors", "swath", "grid", "paper"])
@pytest.mark.parametrize("mode", ["offline", "live", "complete"])
def test_spectrum_of_a_noisy_tone_has_few_components(profile, mode):
    channel_count = 12 if profile in ("swath", "grid") else 1
    frames, rng = np.arange(4000 // channel_count)[:, None], np.random.default_rng(0)
    samples = np.sin(frames / 3 + np.arange(channel_count) / 5) + rng.normal(0, 0.05, (len(frames), channel_count))
    samples[-40 : -40 if mode == "complete" else -20 if channel_count == 1 else -38] = np.nan
    if mode == "live":
        reconstructor = Reconstructor(profile, channels=channel_count, rate=8000)
        result = [reconstructor.process(block) for block in np.array_split(samples, 100)][-1]
    else:
        result = fill(samples, profile=profile, rate=8000)
    eigenvalues, (lower_bound, upper_bound) = result.diagnostics["eigenvalues"], result.diagnostics["bounds"]
    assert (np.diff(eigenvalues) <= 0).all() and eigenvalues[: len(eigenvalues) // 4].sum() > 0.5 * eigenvalues.sum()
    assert 0 < result.diagnostics["limit"] < 1
    assert 0 < lower_bound < upper_bound or not result.flags.any()


def test_entry_is_computed_once_and_only_when_read(monkeypatch):
    calls = []
    monkeypatch.setattr("streamer.repair.diagnostics.run_self_check", lambda *arguments: calls.append(1))
    result = fill(make_wave(), profile="sensors")
    assert "self_check" in result.diagnostics and repr(result) and repr(result.diagnostics) and not calls
    assert result.diagnostics["self_check"] is result.diagnostics["self_check"] and calls == [1]


@pytest.mark.parametrize(("std", "coverage"), [(0.26, 1.0), (0.25, 0.0)])
def test_self_check_reports_error_and_coverage_of_the_repair_function(std, coverage):
    truth = make_wave()
    check = run_self_check(
        partial(repair_with_fixed_error, truth, 0.5, std), SENSORS_PROFILE, truth, np.zeros(truth.shape, np.uint8)
    )
    assert check.error == pytest.approx(0.5) and check.coverage == coverage and 500 < check.samples < 600
    assert f"error 0.5, against {check.linear_error:.3g} for linear" in str(check)


def test_self_check_baseline_matches_pandas_linear_interpolation():
    def repair_with_pandas(samples, times):
        values = pd.DataFrame(samples, times).interpolate("index").to_numpy()
        return RepairedArrays(values, np.isnan(samples).astype(np.uint8), np.zeros(samples.shape))

    truth, times = make_wave(channel_count=3) * [1, 10, 100], np.cumsum(np.random.default_rng(0).uniform(1, 2, 3000))
    check = run_self_check(repair_with_pandas, SENSORS_PROFILE, truth, np.zeros(truth.shape, np.uint8), times)
    assert check.error == pytest.approx(check.linear_error) and check.relative and check.coverage == 0


def test_self_check_wraps_angle_residuals():
    heading = (np.arange(2000.0)[:, None] * 31) % 360
    profile = create_profile("sensors", {"names": ["heading"]})
    check = run_self_check(
        partial(repair_with_fixed_error, heading, 359, 1), profile, heading, np.zeros(heading.shape, np.uint8)
    )
    assert check.error == pytest.approx(1) and check.linear_error < 1e-6


def test_self_check_error_predicts_the_error_in_real_gaps():
    truth = make_wave()
    missing_mask = np.repeat(np.random.default_rng(2).random(500) < 0.06, 6)
    result = fill(truth, missing_mask, profile="sensors")
    check = result.diagnostics["self_check"]
    true_error = np.sqrt(np.mean((result.values - truth)[result.flags == 1] ** 2))
    assert true_error / 2 < check.error < min(2 * true_error, check.linear_error / 3) and check.coverage > 0.85


def test_self_check_uses_a_bounded_excerpt_around_gaps_and_excludes_earlier_fills():
    missing_times, truth = [], make_wave(100_000)
    flags = np.zeros(truth.shape, np.uint8)
    flags[70_000:70_005] = Flag.FILLED
    run_self_check(
        lambda samples, times: (
            missing_times.append(times[np.isnan(samples[:, 0])]) or repair_with_fixed_error(0, 0, 1, samples, times)
        ),
        SENSORS_PROFILE,
        truth,
        flags,
        np.arange(1e5),
    )
    assert np.ptp(missing_times[0]) < 5000 and set(range(70_000, 70_005)) < set(missing_times[0])


def test_gap_pattern_mask_copies_gap_lengths_and_channels_and_adds_adjacent_samples():
    gap_mask = np.zeros((2000, 6), bool)
    gap_mask[np.arange(100, 2000, 200)[:, None] + np.arange(7), 4] = True
    holdout_mask = holdout.make_gap_pattern_mask(gap_mask, np.random.default_rng(0), gap_axes=(0,))
    edges = np.flatnonzero(np.diff(holdout_mask[:, 4], prepend=False, append=False))
    assert np.median(np.diff(edges)[::2]) == 7 and holdout_mask.sum() == holdout_mask[:, 4].sum()
    assert 4 <= holdout_mask[99::200, 4].sum() + holdout_mask[107::200, 4].sum() < 20


def test_run_mask_has_requested_length_and_fraction_and_excludes_both_ends():
    holdout_mask = holdout.make_run_mask((1000, 3), np.random.default_rng(0), 5, 0.5)
    edges = np.flatnonzero(np.diff(holdout_mask.T, prepend=False, append=False))
    assert set(np.diff(edges)[::2]) == {5} and holdout_mask.mean() == 0.5 and not holdout_mask[[0, -1]].any()


def test_baselines_match_pandas_and_are_exact_on_a_plane():
    values, observed_mask = make_wave(60, 2), np.random.default_rng(0).random((60, 2)) < 0.7
    observed_mask[[0, -1]] = True
    table = pd.DataFrame(np.where(observed_mask, values, np.nan))
    for interpolator, expected in (
        (baselines.interpolate_hold, table.ffill()),
        (baselines.interpolate_linear, table.interpolate()),
        (baselines.interpolate_spline, table.interpolate("cubicspline", bc_type="natural")),
    ):
        np.testing.assert_allclose(
            baselines.interpolate_along_frames(interpolator, values, observed_mask, ~observed_mask),
            expected.values[~observed_mask],
        )

    plane, fill_mask = np.add.outer(np.arange(9.0), 10 * np.arange(7.0)), np.pad(np.eye(7, 5, dtype=bool)[::-1], 1)
    for fills in baselines.interpolate_along_axes(
        baselines.interpolate_linear, plane, ~fill_mask, fill_mask, None, (0, 1)
    ):
        np.testing.assert_allclose(fills, plane[fill_mask])
