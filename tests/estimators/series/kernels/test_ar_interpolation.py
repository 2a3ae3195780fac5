import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamer.estimators.series.kernels.ar_interpolation import (
    VectorARModel,
    compute_innovations,
    compute_posterior,
    smooth_exponentially,
)
from streamer.estimators.series.kernels.slopes import decompose_series

CHANNEL_COUNT, FRAME_COUNT = 3, 40


def build_filter_matrix(model):
    """Return the dense matrix that maps all slopes to all innovations."""
    matrix = np.zeros((CHANNEL_COUNT, FRAME_COUNT, CHANNEL_COUNT, FRAME_COUNT))
    for channel, frame in np.ndindex(CHANNEL_COUNT, FRAME_COUNT):
        for source, source_channel in enumerate(model.source_channels[channel] if frame else ()):
            for lag in range(model.lag_counts[source]):
                source_frame = frame - lag if frame >= model.lag_counts[0] else frame + lag
                matrix[channel, frame, source_channel, source_frame] += model.coefficients[channel, source, lag]
    return matrix.reshape(CHANNEL_COUNT * FRAME_COUNT, -1)


@pytest.mark.parametrize(("sources", "lag_counts"), [([[0], [1], [2]], [4]), ([[0, 2], [1, 0], [2, 1]], [5, 2])])
def test_correction_and_variance_match_dense_weighted_least_squares(sources, lag_counts):
    rng, shape = np.random.default_rng(2), (CHANNEL_COUNT, FRAME_COUNT)
    coefficients = rng.normal(0, 0.3, (CHANNEL_COUNT, len(lag_counts), lag_counts[0]))
    coefficients[:, 0, 0] = 1
    model, weights = VectorARModel(np.array(sources), np.array(lag_counts), coefficients), rng.uniform(0.5, 2, shape)
    samples = np.where(rng.random(shape) < 0.3, np.nan, rng.normal(size=shape))
    samples[0, :2] = samples[1, -3:] = np.nan
    series = decompose_series(samples, rng.uniform(0.5, 2, shape).cumsum(1), np.zeros(CHANNEL_COUNT))

    slope_matrix = (np.eye(samples.size) - np.eye(samples.size, k=-1)) / series.intervals.reshape(-1, 1)
    slope_matrix[::FRAME_COUNT] = 0
    design = build_filter_matrix(model) @ slope_matrix[:, series.missing_mask.ravel()]
    baseline_innovations, weighted_design = (
        build_filter_matrix(model) @ series.slopes.ravel(),
        design.T * (weights * series.intervals).ravel(),
    )
    covariance = np.linalg.inv(weighted_design @ design)

    posterior = compute_posterior(model, series, weights, with_variance=True)
    assert_allclose(compute_innovations(model, series.slopes).ravel(), baseline_innovations, atol=1e-12)
    assert_allclose(
        posterior.correction[series.missing_mask], -covariance @ weighted_design @ baseline_innovations, rtol=1e-6
    )
    assert_allclose(posterior.variance[series.missing_mask], covariance.diagonal(), rtol=1e-6)
    assert_allclose(posterior.slopes.ravel(), series.slopes.ravel() + slope_matrix @ posterior.correction.ravel())
    assert not posterior.correction[~series.missing_mask].any()
    # An error drawn from unit signs has a weighted energy of exactly 1 per unknown.
    assert (weights * series.intervals * compute_innovations(model, posterior.slope_error) ** 2).sum() == pytest.approx(
        series.missing_mask.sum()
    )


def test_smoothing_is_two_sided_exponential_moving_average():
    values = np.random.default_rng(0).random((2, 30))
    window = 0.75 ** np.abs(np.subtract.outer(np.arange(1, 30), np.arange(30)))
    assert_allclose(smooth_exponentially(values), values[:, 1:] @ window / window.sum(0))
