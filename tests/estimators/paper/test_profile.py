import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import streamer
from streamer.estimators.eigenbasis import compute_eigenbasis
from streamer.estimators.paper.projection import TruncatedBasis, project_mosaics

FILL_ALL_SETTINGS = {"max_gap": math.inf, "extend_edges": True}
FRAME_INDICES = np.arange(4000)
CHORD = (
    0.3 * np.sin(0.31 * FRAME_INDICES)
    + 0.2 * np.sin(0.77 * FRAME_INDICES)
    + np.random.default_rng(0).normal(0, 0.01, 4000)
)
IMAGE = 100 + 2 * np.random.default_rng(0).normal(size=(40, 50)).cumsum(0).cumsum(1)


def add_gaps(truth, missing_fraction=0.3):
    return np.where(np.random.default_rng(1).random(truth.shape) < missing_fraction, np.nan, truth)


def repair_in_blocks(samples, missing_mask=None, block_frames=64, **settings):
    reconstructor = streamer.Reconstructor("paper", channels=samples[0].size, **settings)
    starts = range(0, len(samples), block_frames)
    results = [
        reconstructor.process(
            samples[start : start + block_frames],
            None if missing_mask is None else missing_mask[start : start + block_frames],
        )
        for start in starts
    ]
    return np.concatenate([result.values for result in [*results, reconstructor.flush()]])


@pytest.mark.parametrize(
    ("truth", "settings", "mosaic_shape", "component_count", "ridge"),
    [
        (CHORD, {}, (20, 1), 6, 0.6),
        (IMAGE, {}, (7, 7), 7, 0.006),
        (CHORD, {"mosaic": 12, "components": 4, "ridge": 0}, (12, 1), 4, 0),
        (CHORD, {"covariance": "mean_substitution", "dynamic": False}, (20, 1), 6, 0.6),
        (IMAGE, {"mosaic": (3, 5), "full_scale": 0.1}, (3, 5), 7, 0.06),
        (np.column_stack((CHORD, -CHORD)), {"rate": 8000}, (20, 1), 6, 0.6),
        (np.tile(CHORD, 70), {}, (20, 1), 6, 0.6),
    ],
)
def test_settings_and_defaults_match_the_paper(truth, settings, mosaic_shape, component_count, ridge):
    samples = add_gaps(truth).reshape(len(truth), -1)
    missing_mask = np.isnan(samples)
    mosaics = sliding_window_view(samples, mosaic_shape).reshape(-1, math.prod(mosaic_shape))
    observed_mask, mean = np.isfinite(mosaics) * 1.0, np.nanmean(mosaics, 0)
    centered_values = np.nan_to_num(mosaics - mean)
    pair_counts = len(observed_mask) if "covariance" in settings else observed_mask.T @ observed_mask
    covariance, alpha = centered_values.T @ centered_values / (pair_counts - 1), ridge * missing_mask.mean() ** 2
    basis, noise_floor = compute_eigenbasis(covariance), -np.linalg.eigvalsh(covariance).clip(max=0).mean()
    noise_variance = max(basis.eigenvalues[component_count:].mean(), noise_floor)
    truncated_basis = TruncatedBasis(
        mean, basis.eigenvalues[:component_count], basis.vectors[:, :component_count], noise_variance
    )
    expected_values, expected_std = project_mosaics(
        samples, missing_mask, mosaic_shape, truncated_basis, alpha, "dynamic" not in settings
    )
    result = streamer.fill(samples, profile="paper", **FILL_ALL_SETTINGS, **settings)
    assert_allclose(result.values[missing_mask], expected_values[missing_mask], atol=1e-6)
    assert_allclose(result.std[missing_mask], expected_std[missing_mask], atol=1e-6)


def test_error_is_within_equation_3_bounds_and_the_95_percent_interval():
    samples = add_gaps(CHORD)
    result = streamer.fill(samples, profile="paper", **FILL_ALL_SETTINGS)
    eigenvalues = np.linalg.eigvalsh(np.cov(sliding_window_view(CHORD, 20).T))[::-1]
    assert 0.3 * eigenvalues[6:].sum() / 19 < np.var(result.values - CHORD) < 0.01 * 0.3 * eigenvalues.sum() / 19
    assert np.mean((np.abs(result.values - CHORD) < 1.96 * result.std)[np.isnan(samples)]) > 0.9


@pytest.mark.parametrize(("lookahead", "max_error"), [(0, 0.06), (20, 0.02)])
def test_live_audio_fills_match_for_float_and_integer_input(lookahead, max_error):
    missing_mask = np.isnan(add_gaps(CHORD, 0.1))
    floats = repair_in_blocks(CHORD, missing_mask, lookahead=lookahead, **FILL_ALL_SETTINGS)
    assert np.std((floats - CHORD)[missing_mask][50:]) < max_error
    for dtype, scale in ((np.int16, 2**15), (np.int32, 2**31)):
        integers = repair_in_blocks(
            np.rint(CHORD * scale).astype(dtype), missing_mask, lookahead=lookahead, **FILL_ALL_SETTINGS
        )
        assert_allclose(integers[500:] / scale, floats[500:], atol=2e-3)


def test_live_model_adapts_to_pitch_change_and_recovers_from_outlier():
    truth = np.concatenate((CHORD, 0.4 * np.sin(1.9 * FRAME_INDICES)))
    samples = add_gaps(truth, 0.1)
    samples[1000] = 1e300
    assert (
        np.std((repair_in_blocks(samples, memory=300, refresh=100, lookahead=20, **FILL_ALL_SETTINGS) - truth)[-1000:])
        < 0.005
    )


def test_live_image_error_is_close_to_offline_error():
    offline = streamer.fill(add_gaps(IMAGE), profile="paper", **FILL_ALL_SETTINGS).values
    live = repair_in_blocks(add_gaps(IMAGE), block_frames=1, lookahead=6, **FILL_ALL_SETTINGS)
    assert np.std(offline - IMAGE) < 1.05 * np.std(live - IMAGE) < 1.5 * np.std(offline - IMAGE)


@pytest.mark.parametrize("shape", [(2,), (3,), (19,), (20,), (3, 3), (2, 30), (30, 2)])
def test_constant_input_smaller_than_a_mosaic_is_filled_with_the_constant(shape):
    samples = np.full(shape, 2.5)
    samples.flat[1] = np.nan
    assert (streamer.fill(samples, profile="paper", **FILL_ALL_SETTINGS).values == 2.5).all()
    assert (repair_in_blocks(samples, block_frames=1, **FILL_ALL_SETTINGS) == 2.5).all()


def test_std_covers_the_error_when_lemma_1_has_negative_eigenvalues():
    truth = CHORD[:460, None] * [0.01, 0.02, 0.01] + [2, 20, 350]
    samples = truth.copy()
    samples[100:112] = np.nan
    result = streamer.fill(samples, profile="paper", mosaic=20)
    assert np.mean(np.abs(result.values - truth)[100:112] < 1.96 * result.std[100:112]) > 0.8


def test_oversized_mosaic_raises_input_error():
    with pytest.raises(streamer.InputError, match="at most 1024"):
        streamer.fill(IMAGE, profile="paper", mosaic=(100, 100))
