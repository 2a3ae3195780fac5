"""Compares the components that the audio profiles share with NumPy reference implementations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter, lfiltic
from scipy.special import softmax

from streamer.estimators.audio.envelope import FillEnvelope, apply_cross_fade
from streamer.estimators.audio.gap import find_missing_run
from streamer.estimators.audio.linear_prediction import LinearForecast
from tests.estimators.audio.kernels.ar_models import fit_reference_burg, make_mosaics, make_noisy_tones

OFFSET, SCALE, RATE = 3.0, 2.0, 1000.0


def extrapolate_reference(coefficients, history, sample_count):
    return lfilter([1], coefficients, np.zeros(sample_count), zi=lfiltic([1], coefficients, history[::-1]))[0]


def compute_reference_correction(coefficients, post_gap_error, gap_length):
    filter_matrix = make_mosaics(
        np.r_[coefficients, np.zeros(gap_length + len(post_gap_error))][: gap_length + len(post_gap_error)],
        gap_length + len(post_gap_error),
    )
    return np.linalg.lstsq(filter_matrix[:, :gap_length], -filter_matrix[:, gap_length:] @ post_gap_error)[0]


def make_smoothstep(sample_count):
    x = np.arange(1, sample_count + 1) / (sample_count + 1)
    return 3 * x**2 - 2 * x**3


def make_forecast(scores):
    history = make_noisy_tones(300, 0)
    coefficients = np.array([np.pad(fit_reference_burg(history, order)[0], (0, 16 - order)) for order in (16, 12, 14)])
    forecast = LinearForecast(coefficients, 1.0, history, OFFSET, SCALE)
    forecast.scores += scores
    return forecast, history


def test_extrapolation_is_the_weighted_mean_of_the_models_for_any_call_order():
    forecast, history = make_forecast(scores := np.array([0.2, 1.0, -0.4]))
    expected = (
        softmax(-scores)
        @ [extrapolate_reference(coefficients, history, 90) for coefficients in forecast.coefficients]
        * SCALE
        + OFFSET
    )
    for sample_count in (5, 40, 20, 90):
        assert forecast.extrapolate_gap(sample_count) == pytest.approx(expected[:sample_count])


@pytest.mark.parametrize(("played_count", "min_weight"), [(0, 0.12), (40, 0.3)])
@pytest.mark.parametrize("scores", [(0.0, 0.1, 0.0), (0.0, 0.9, 0.0), (0.3, 0.0, 9.0), (0.0, 9.0, 9.0)])
def test_interpolation_weights_least_squares_fills_by_score_and_post_gap_error(scores, played_count, min_weight):
    forecast, history = make_forecast(scores)
    forecast.extrapolate_gap(played_count)
    post_gap = make_noisy_tones(360, 0)[340:]
    predictions = np.array([extrapolate_reference(coefficients, history, 60) for coefficients in forecast.coefficients])
    post_gap_errors = post_gap - predictions[:, 40:]
    log_error_ratios = np.log(np.mean(post_gap_errors**2, 1) / np.mean(post_gap_errors**2, 1).min())
    weights = softmax(-(scores + 2 * log_error_ratios))
    fills = predictions[:, :40] + [
        compute_reference_correction(*arguments, 40)
        for arguments in zip(forecast.coefficients, post_gap_errors, strict=True)
    ]
    expected = np.average(fills, 0, weights * (weights >= min_weight)) * SCALE + OFFSET
    assert forecast.interpolate_gap(40, post_gap * SCALE + OFFSET, 0) == pytest.approx(expected)
    assert forecast.log_error_ratios == pytest.approx(log_error_ratios)


def test_overshooting_interpolation_corrects_only_its_last_samples():
    coefficients, post_gap = np.poly([0.99, 0.99, 0.99]), np.array([1.0, -1.0, 1.0])
    interpolation = LinearForecast(coefficients[None], 1.0, np.full(8, 0.1), 0.0, 1.0).interpolate_gap(100, post_gap, 0)
    prediction = extrapolate_reference(coefficients, np.full(8, 0.1), 103)
    assert interpolation == pytest.approx(
        prediction[:100]
        + np.r_[np.zeros(68), compute_reference_correction(coefficients, post_gap - prediction[100:], 32)],
        rel=1e-3,
    )


def test_cross_fade_is_a_smoothstep():
    outgoing, incoming = make_noisy_tones(12, 0), make_noisy_tones(12, 1)
    assert apply_cross_fade(outgoing, incoming, 9) == pytest.approx(
        outgoing + np.r_[make_smoothstep(9), 1, 1, 1] * (incoming - outgoing)
    )


def test_fill_is_clipped_to_the_adjacent_range_plus_headroom():
    envelope = FillEnvelope(np.r_[100, np.tile([1.0, 5.0], 23)], RATE)
    assert envelope.clip_estimate(np.array([-9.0, 2.0, 9.0])) == pytest.approx([0.7, 2, 5.3])


@pytest.mark.parametrize("sign", [-1, 1])
def test_extrapolation_gain_never_rises_after_limiting_or_fading(sign):
    envelope, t = FillEnvelope(np.tile([1.0, 5.0], 23), RATE), np.arange(270)
    centered_values = np.where(t == 30, 4.6 * sign, np.sin(t))
    gains = np.minimum(np.where(t < 30, 1, 0.5), np.clip((250 - t) / 190, 0, 1))
    values = np.r_[
        envelope.apply_gain(3 + centered_values[:100], 0, 0), envelope.apply_gain(3 + centered_values[100:], 100, 0)
    ]
    assert values == pytest.approx(3 + centered_values * gains)


def test_interpolation_gain_fades_mid_gap_and_returns_to_one_at_the_end():
    envelope, t = FillEnvelope(np.tile([1.0, 5.0], 23), RATE), np.arange(1, 400)
    envelope.apply_gain(np.array([7.6]), 0, 0)
    gains = np.minimum(0.5 + 0.5 * t / 399, np.clip((250 - np.minimum(t, 399 - t)) / 190, 0, 1))
    assert envelope.apply_gain(np.full(399, 4.0), 1, 400) == pytest.approx(3 + gains)


@given(st.lists(st.booleans(), min_size=1, max_size=30), st.integers(0, 2), st.data())
def test_first_missing_run_above_length_threshold_is_found(missing_mask, length_threshold, data):
    start, stop = sorted(data.draw(st.integers(0, len(missing_mask))) for _ in range(2))
    runs = start + np.flatnonzero(np.diff(missing_mask[start:], prepend=False, append=False)).reshape(-1, 2)
    expected = next(
        (
            (run_start, run_stop)
            for run_start, run_stop in runs
            if run_start < stop and run_stop - run_start > length_threshold
        ),
        (stop, stop),
    )
    assert find_missing_run(np.where(missing_mask, np.nan, 0), start, stop, length_threshold) == expected
