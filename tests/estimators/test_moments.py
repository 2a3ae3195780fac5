import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from streamer.estimators.moments import MaskedMoments


def make_samples_with_gaps(shape, missing_fraction=0.3, seed=0):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(shape) < missing_fraction, np.nan, rng.normal(size=shape).cumsum(0))


def compute_reference_moments(samples, mosaic_shape, memory_frames=np.inf):
    """Return Lemma 1's mean, sum of products and pair counts, and the total weight of the mosaics."""
    windows = sliding_window_view(samples, mosaic_shape)
    ages = np.arange(len(windows))[::-1, None] + np.zeros(windows.shape[1])
    weights = np.exp(-ages.reshape(-1, 1) / memory_frames)
    mosaics = windows.reshape(len(weights), -1)
    observed_mask = np.isfinite(mosaics) * 1.0
    mean = np.nansum(weights * mosaics, 0) / (weights * observed_mask).sum(0)
    centered_values = np.nan_to_num(mosaics - mean)
    return (
        mean,
        (weights * centered_values).T @ centered_values,
        (weights * observed_mask).T @ observed_mask,
        weights.sum(),
    )


@pytest.mark.parametrize("memory_frames", [np.inf, 40])
@pytest.mark.parametrize(
    ("input_shape", "mosaic_shape"), [((9000, 1), (20, 1)), ((60, 11), (3, 4)), ((61, 12), (4, 3))]
)
def test_mean_and_covariance_match_lemma_1(input_shape, mosaic_shape, memory_frames):
    samples, moments = make_samples_with_gaps(input_shape), MaskedMoments(mosaic_shape, memory_frames)
    moments.add_samples(samples)
    mean, products, pair_counts, total_weight = compute_reference_moments(samples, mosaic_shape, memory_frames)
    assert_allclose(moments.compute_mean(), mean)
    assert_allclose(moments.compute_covariance(), products / (pair_counts - 1), atol=1e-9)
    assert moments.missing_fraction == pytest.approx(1 - pair_counts.diagonal().mean() / total_weight)


def test_mean_substitution_matches_the_sample_covariance_of_substituted_mosaics():
    samples, moments = make_samples_with_gaps((200, 1)), MaskedMoments((6, 1))
    moments.add_samples(samples)
    mosaics = sliding_window_view(samples[:, 0], 6)
    substituted_mosaics = np.where(np.isnan(mosaics), np.nanmean(mosaics, 0), mosaics)
    assert_allclose(moments.compute_covariance(mean_substitution=True), np.cov(substituted_mosaics.T))


@given(st.lists(st.integers(1, 119), unique=True, max_size=6))
def test_moments_are_independent_of_block_boundaries(split_indices):
    samples, moments = make_samples_with_gaps((120, 3)), MaskedMoments((5, 2), memory_frames=30)
    for start, stop in zip([0, *sorted(split_indices)], [*sorted(split_indices), 120], strict=True):
        moments.add_samples(samples[max(start - 4, 0) : stop])
    _, products, pair_counts, _ = compute_reference_moments(samples, (5, 2), memory_frames=30)
    assert_allclose(moments.compute_covariance(), products / (pair_counts - 1), atol=1e-9)


def test_large_offset_does_not_reduce_covariance_precision():
    samples, moments, offset_moments = make_samples_with_gaps((300, 1)), MaskedMoments((4, 1)), MaskedMoments((4, 1))
    moments.add_samples(samples)
    offset_moments.add_samples(samples + 1e9)
    assert_allclose(offset_moments.compute_covariance(), moments.compute_covariance(), rtol=1e-5)


def test_elements_never_observed_together_have_zero_covariance():
    samples, moments = make_samples_with_gaps((100, 1), missing_fraction=0), MaskedMoments((2, 1))
    samples[::2] = np.nan
    moments.add_samples(samples)
    assert moments.compute_covariance()[0, 1] == 0 < moments.compute_covariance()[0, 0]


def test_extreme_outlier_is_discarded_by_the_next_batch():
    samples, moments = make_samples_with_gaps((300, 1)), MaskedMoments((4, 1), memory_frames=1000)
    moments.add_samples(np.where(np.arange(300)[:, None] == 7, 1e300, samples))
    moments.add_samples(samples)
    _, products, pair_counts, _ = compute_reference_moments(samples, (4, 1), memory_frames=1000)
    assert_allclose(moments.compute_covariance(), products / (pair_counts - 1))
