import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streamer.estimators.series.kernels import skyline


@given(st.lists(st.integers(0, 6), max_size=25))
def test_solutions_and_variances_match_dense_algebra(bandwidths):
    rng, rows = np.random.default_rng(0), np.arange(len(bandwidths))
    first_columns = np.maximum.accumulate(np.maximum(rows - bandwidths, 0)).astype(np.int64)
    band_mask = (first_columns[:, None] <= rows) & (rows <= rows[:, None])
    factor = band_mask * rng.uniform(-1, 1, band_mask.shape) + 3 * np.eye(len(rows))
    dense, rhs = factor @ factor.T, rng.normal(size=len(rows))
    skyline_matrix, solution = skyline.allocate_matrix(first_columns), rhs.copy()
    skyline_matrix.entries[:] = dense[band_mask]

    skyline.factorize_cholesky(skyline_matrix)
    skyline.solve_lower(skyline_matrix, solution)
    assert_allclose(factor @ solution, rhs)
    skyline.solve_upper(skyline_matrix, solution)
    assert_allclose(dense @ solution, rhs)
    assert_allclose(skyline.compute_inverse_diagonal(skyline_matrix), np.linalg.inv(dense).diagonal())
