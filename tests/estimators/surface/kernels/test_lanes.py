"""Lane arithmetic against NumPy's."""

import numpy as np
from numba import njit

from streamer.estimators.surface.kernels.lanes import (
    LANE_COUNT,
    allocate_rows,
    approximate_exp,
    approximate_log,
    copysign,
    load_row,
    make_lanes,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    sqrt,
    store_row,
)


@njit(cache=True)
def _apply_every_operation(rows, out):
    x, y = load_row(rows, 0), load_row(rows, 1)
    store_row(out, 0, (x + y) * (x - y) / y)
    store_row(out, 1, maximum(x, y))
    store_row(out, 2, sqrt(x))
    store_row(out, 3, make_lanes(reduce_sum(x)))
    store_row(out, 4, make_lanes(reduce_max(y)))
    store_row(out, 5, approximate_log(load_row(rows, 2)))
    store_row(out, 6, approximate_exp(load_row(rows, 3)))
    store_row(out, 7, minimum(x, y))
    store_row(out, 8, copysign(x, x - y))


def test_every_operation_matches_numpy():
    rows, out = allocate_rows(4), allocate_rows(9)
    rows[:2] = np.random.default_rng(0).uniform(1, 9, (2, LANE_COUNT))
    rows[2:] = np.geomspace(1e-30, 1e30, LANE_COUNT), np.linspace(-30, 0, LANE_COUNT)
    _apply_every_operation(rows, out)
    x, y, log_inputs, exp_inputs = rows.astype(float)
    expected = np.broadcast_arrays((x + y) * (x - y) / y, np.maximum(x, y), np.sqrt(x), x.sum(), y.max())
    np.testing.assert_allclose(out[:5], expected, rtol=1e-5)
    np.testing.assert_allclose(out[5], np.log(log_inputs), atol=2e-5)
    np.testing.assert_allclose(out[6], np.exp(exp_inputs), rtol=3e-3)
    np.testing.assert_array_equal(out[7:], [np.minimum(x, y), np.copysign(x, x - y)])


def test_rows_are_aligned_to_cache_lines():
    assert all(allocate_rows(row_count).ctypes.data % 64 == 0 for row_count in range(1, 20))
