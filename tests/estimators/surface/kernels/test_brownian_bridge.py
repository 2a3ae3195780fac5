"""The baseline model against NumPy's interpolation and the variance of a Brownian bridge."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.estimators.surface.kernels.brownian_bridge import estimate_variance_rates, interpolate_linear


def compute_reference_bridge(positions, values, position, rate):
    observed_mask = np.isfinite(values)
    left, right = (
        np.flatnonzero(observed_mask & (positions < position))[-1:],
        np.flatnonzero(observed_mask & (positions > position))[:1],
    )
    endpoints = np.concatenate((left, right))
    if not len(endpoints):
        return None
    distances = np.abs(positions[endpoints] - position)
    if len(endpoints) == 2:
        rate = (rate + np.diff(values[endpoints])[0] ** 2 / distances.sum()) / 2
    return np.interp(position, positions[endpoints], values[endpoints]), rate / (1 / distances).sum()


@given(st.integers(0, 999), st.floats(0.2, 0.9))
def test_fill_is_inverse_variance_weighted_mean_of_both_axes(seed, missing_fraction):
    rng = np.random.default_rng(seed)
    samples = np.where(rng.random((8, 7)) < missing_fraction, np.nan, rng.normal(size=(8, 7)))
    positions, (frames, channels) = rng.uniform(0.6, 3, 8).cumsum(), np.nonzero(np.isnan(samples))
    results = interpolate_linear(samples, positions, np.flatnonzero(np.isnan(samples)), (2.0, 0.5))
    for frame, channel, value, variance in zip(frames, channels, *results, strict=True):
        vertical = compute_reference_bridge(positions, samples[:, channel], positions[frame], 2.0)
        estimates = [
            estimate
            for estimate in (vertical, compute_reference_bridge(np.arange(7), samples[frame], channel, 0.5))
            if estimate
        ]
        if not estimates:
            assert np.isnan(value)
            continue
        means, variances = np.transpose(estimates)
        mean = np.average(means, weights=1 / variances)
        between_variance = np.average((means - mean) ** 2, weights=1 / variances)
        assert (value, variance) == pytest.approx((mean, 1 / (1 / variances).sum() + between_variance))


def test_variance_rates_of_random_walks_are_recovered_despite_gaps():
    rng = np.random.default_rng(0)
    surface = 3 * rng.normal(size=(2000, 1)).cumsum(axis=0) + rng.normal(size=500).cumsum()
    surface[rng.random(surface.shape) < 0.5] = np.nan
    assert estimate_variance_rates(surface) == pytest.approx((9, 1), rel=0.15)


def test_variance_rates_are_mean_squared_increments_per_unit_distance():
    def compute_rates(signals):
        return np.hstack(
            [
                np.diff(signal[indices := np.flatnonzero(np.isfinite(signal))]) ** 2 / np.diff(indices)
                for signal in signals
            ]
        )

    rng = np.random.default_rng(0)
    surface = np.where(rng.random((9, 10)) < 0.4, np.nan, rng.normal(size=(9, 10)))
    vertical, horizontal = compute_rates(surface.T), compute_rates(surface)
    pooled_rate = np.append(vertical, horizontal).mean()
    assert estimate_variance_rates(surface) == pytest.approx(
        (np.append(vertical, pooled_rate).mean(), np.append(horizontal, pooled_rate).mean())
    )
