"""Jacobi's method against LAPACK."""

import numpy as np
import pytest

from streamer.estimators.surface.kernels.jacobi import diagonalize_matrices
from streamer.estimators.surface.kernels.lanes import LANE_COUNT


@pytest.mark.parametrize("size", [1, 2, 9])
@pytest.mark.parametrize("scale", [1e-14, 1.0, 1e18])
def test_eigenvalues_are_accurate_at_condition_number_1e6(size, scale):
    rng = np.random.default_rng(size)
    samples = rng.normal(size=(LANE_COUNT, size, 2000)) * rng.permutation(np.geomspace(1e-3, 1, size))[:, None]
    covariances = scale * samples @ samples.mT
    eigenvalues, vectors = diagonalize_matrices(covariances)
    np.testing.assert_allclose(np.sort(eigenvalues), np.linalg.eigvalsh(covariances), rtol=1e-4)
    whitening_matrix = vectors / np.sqrt(eigenvalues)[:, None]
    assert np.abs(whitening_matrix.mT @ covariances @ whitening_matrix - np.eye(size)).max() < 1e-3
    assert np.abs(vectors.mT @ vectors - np.eye(size)).max() < 1e-11


def test_identity_matrix_is_not_rotated():
    eigenvalues, vectors = diagonalize_matrices(np.tile(np.eye(3), (LANE_COUNT, 1, 1)))
    np.testing.assert_allclose(eigenvalues, 1, rtol=1e-6)
    assert (vectors == np.eye(3)).all()
