import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamer.estimators.eigenbasis import compute_eigenbasis
from streamer.profile import Spectrum

ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0]


def make_covariance(*eigenvalues):
    return ROTATION * eigenvalues @ ROTATION.T


def test_eigenvalues_are_descending_and_clipped_at_zero():
    basis = compute_eigenbasis(make_covariance(2, 8, -1, 4, 1))
    assert_allclose(basis.eigenvalues, [8, 4, 2, 1, 0], atol=1e-12)
    assert_allclose(np.abs(basis.vectors), np.abs(ROTATION[:, [1, 3, 0, 4, 2]]))


def test_stacked_covariances_are_decomposed_independently():
    eigenvalues, vectors = compute_eigenbasis(
        np.array([make_covariance(1, 2, 3, 4, 5), make_covariance(9, 7, 5, 3, 1)])
    )
    assert_allclose(eigenvalues, [[5, 4, 3, 2, 1], [9, 7, 5, 3, 1]])
    assert_allclose(np.abs(vectors), np.abs([ROTATION[:, ::-1], ROTATION]))


def test_error_bounds_match_equation_3_and_validity_limit_matches_equation_4():
    basis = compute_eigenbasis(make_covariance(8, 4, 2, 1, 1))
    assert Spectrum(basis.eigenvalues, 2).compute_error_bounds(0.3) == pytest.approx((0.3 * 4 / 4, 0.3 * 16 / 4))
    assert Spectrum(basis.eigenvalues, 2).compute_validity_limit() == pytest.approx(3 / 5)
    assert basis.compute_residual_variance(2) == pytest.approx(4 / 3)
