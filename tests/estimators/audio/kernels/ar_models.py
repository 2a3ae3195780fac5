"""Test signals, and a NumPy reference implementation of Burg's method."""

import numpy as np
from hypothesis import strategies as st
from scipy.linalg import toeplitz

orders = st.sampled_from([1, 2, 5, 30, 31, 32, 33, 64, 70])
seeds = st.integers(0, 1000)


def make_noisy_tones(sample_count, seed):
    t = np.arange(sample_count)
    return np.sin(0.3 * t) + 0.5 * np.sin(1.1 * t + 1) + 0.3 * np.random.default_rng(seed).normal(size=sample_count)


def make_mosaics(signal, mosaic_length):
    """Return one mosaic per sample of `signal`, newest sample first, with zeros before the signal."""
    return toeplitz(signal, np.r_[signal[0], np.zeros(mosaic_length - 1)])


def fit_reference_burg(signal, order, ridge=0.0):
    """Return the AR coefficients and the excitation energy."""
    coefficients = np.ones(1)
    for mosaic_length in range(2, order + 2):
        mosaics, forward_filter = make_mosaics(signal, mosaic_length), np.r_[coefficients, 0]
        covariance, backward_filter = (
            mosaics.T @ mosaics + ridge * (signal @ signal) * np.eye(mosaic_length),
            forward_filter[::-1],
        )
        energy = forward_filter @ covariance @ forward_filter + backward_filter @ covariance @ backward_filter
        coefficients = forward_filter - 2 * (forward_filter @ covariance @ backward_filter) / energy * backward_filter
    return (
        coefficients,
        (coefficients @ covariance @ coefficients + coefficients[::-1] @ covariance @ coefficients[::-1]) / 2,
    )
