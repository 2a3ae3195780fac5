import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamer.estimators.series.kernels.slopes import decompose_series, measure_roughness

TIMES = np.arange(100.0)
WAVE = np.sin(TIMES / 7)


def decompose_signal(values, times=TIMES):
    return decompose_series(np.array([values]), np.array([times]), np.zeros(1))


def test_baseline_interpolates_knots_and_is_constant_beyond_them():
    rng = np.random.default_rng(0)
    times, observed_mask = rng.uniform(0.5, 2, 100).cumsum(), rng.random(100) < 0.6
    observed_mask[[0, 1, -1]] = False
    values = rng.normal(size=100)
    series, expected = (
        decompose_signal(np.where(observed_mask, values, np.nan), times),
        np.interp(times, times[observed_mask], values[observed_mask]),
    )
    assert_allclose(series.baseline[0], expected)
    assert_allclose(series.slopes[0, 1:], np.diff(expected) / np.diff(times))
    assert np.array_equal(series.missing_mask[0], ~observed_mask) and not series.jump_variance.any()


@pytest.mark.parametrize("frames", [[0], [40], [40, 41], [40, 41, 42], [40, 45], [99]])
@pytest.mark.parametrize("height", [5, -1e300])
def test_spike_knots_are_marked_missing(frames, height):
    series = decompose_signal(WAVE + height * np.isin(TIMES, frames))
    assert np.flatnonzero(series.missing_mask).tolist() == frames
    assert_allclose(series.baseline[0], WAVE, atol=0.2)


def test_spike_with_unequal_heights_is_marked_entirely():
    assert np.flatnonzero(
        decompose_signal(WAVE + 1000 * (TIMES == 40) + 200 * (TIMES == 41)).missing_mask
    ).tolist() == [40, 41]


def test_descent_before_final_spike_is_not_marked():
    values = WAVE.copy()
    values[66] += 0.6
    assert np.flatnonzero(decompose_signal(values[:67], TIMES[:67]).missing_mask).tolist() == [66]


def test_step_is_kept_in_baseline_and_removed_from_slopes():
    series = decompose_signal(values := WAVE + 50 * (TIMES >= 40))
    assert not series.missing_mask.any()
    assert_allclose(series.baseline[0], values, atol=1e-12)
    assert_allclose(series.slopes[0, 1:], np.diff(WAVE), atol=0.02)


def test_step_inside_gap_has_variance_of_uniformly_distributed_position():
    values = np.where(TIMES >= 42, 10.0, 0)
    values[40:43] = np.nan
    fractions = np.array([1, 2, 3]) / 4
    assert_allclose(decompose_signal(values).jump_variance[0, 40:43], 100 * fractions * (1 - fractions))


def test_slope_reversal_is_not_a_jump():
    values = np.abs(TIMES - 96)
    assert_allclose(decompose_signal(values).slopes[0, 1:], np.diff(values))


def test_roughness_is_computed_per_channel_and_is_zero_for_straight_lines():
    rng = np.random.default_rng(0)
    times, values = rng.uniform(0.5, 2, 100).cumsum(), rng.normal(size=100)
    observed_mask = rng.random(100) < 0.7
    x, y = times[observed_mask], values[observed_mask]
    errors = np.abs([np.interp(x[i], x[[i - 1, i + 1]], y[[i - 1, i + 1]]) - y[i] for i in range(1, len(x) - 1)])
    expected = np.sum(errors / (errors + np.abs(y[2:] - y[:-2])))
    samples = np.array([np.where(observed_mask, values, np.nan), 3 * times, np.zeros(100)])
    assert_allclose(measure_roughness(samples, times), [expected, 0, 0], atol=1e-9)
