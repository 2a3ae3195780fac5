import copy

import numpy as np
from numpy.testing import assert_allclose

from streamer.estimators.series.kernels import training
from streamer.estimators.series.kernels.slopes import decompose_series

CONFIG = training.TrainingConfig(mosaic_frames=6, regressor_count=1, component_count=None, ridge=None)


def simulate_series(frame_count=6000, missing_fraction=0.25):
    """Return a series whose slopes are AR(2) in channel 0, white in 1, and correlated with 0 at lag 0 in 2."""
    rng = np.random.default_rng(0)
    slopes = rng.normal(size=(3, frame_count))
    for frame in range(2, frame_count):
        slopes[0, frame] += 1.2 * slopes[0, frame - 1] - 0.6 * slopes[0, frame - 2]
    slopes[2] += 0.8 * slopes[0]
    samples = np.where(rng.random(slopes.shape) < missing_fraction, np.nan, slopes.cumsum(1))
    return decompose_series(samples, np.tile(np.arange(float(frame_count)), (3, 1)), np.zeros(3))


def test_coefficients_and_volatility_are_recovered_despite_gaps():
    model, mean_volatility, _ = training.fit_ar_model(simulate_series(), CONFIG)
    assert_allclose(model.coefficients[:2, 0], [[1, -1.2, 0.6, 0, 0], [1, 0, 0, 0, 0]], atol=0.1)
    assert model.source_channels[2].tolist() == [2, 0]
    assert_allclose(model.coefficients[2, :, :2], [[1, 0], [-0.8, 0]], atol=0.12)
    assert model.coefficients[0, 1, 0] == 0
    assert_allclose(mean_volatility, 1, atol=0.1)


def test_large_ridge_or_few_components_shrink_coefficients():
    series = simulate_series(600)
    assert np.abs(training.fit_ar_model(series, copy.replace(CONFIG, ridge=1e9))[0].coefficients[:, 0, 1:]).max() < 1e-4
    assert (
        abs(training.fit_ar_model(series, copy.replace(CONFIG, component_count=1))[0].coefficients[0, 0, 2] - 0.6) > 0.3
    )


def test_sparse_series_gets_short_identity_filter():
    model, *_ = training.fit_ar_model(simulate_series(600, missing_fraction=0.9), CONFIG)
    assert model.coefficients.tolist() == [[[1, 0, 0]]] * 3


def test_scatter_is_weighted_sum_of_outer_products_of_slopes_and_errors():
    slopes, error, weights = np.random.default_rng(0).random((3, 2, 30))
    channels, lags = np.array([[0, 0, 1], [1, 1, 0]]), np.array([0, 3, 1])
    frames = np.arange(4, 30) - lags[:, None]
    mosaics = np.array([series[channels[:, :, None], frames] for series in (slopes, error)])
    expected = np.einsum("scjt,ct,sckt->cjk", mosaics, weights[:, 4:], mosaics)
    assert_allclose(training._compute_scatter(slopes, error, weights, channels, lags, 4), expected)
