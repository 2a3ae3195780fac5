"""Mosaic extraction and averaging against NumPy's sliding windows."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from streamer.estimators.surface.kernels import mosaics

MOSAIC_SHAPE = 3, 4


def make_grid_and_corners():
    rng = np.random.default_rng(0)
    grid = np.where(rng.random((9, 11)) < 0.65, np.nan, rng.normal(100, 5, (9, 11)))
    return grid, np.arange(99).reshape(9, 11)[:7, :8].ravel()


def test_extracted_mosaics_are_centered_and_scaled_windows():
    grid, corners = make_grid_and_corners()
    windows = sliding_window_view(grid, MOSAIC_SHAPE).reshape(-1, 12)
    kept_mask = np.isfinite(windows).sum(axis=1) >= 3
    batch, windows = mosaics.extract_mosaics(grid, corners, MOSAIC_SHAPE, 2.0), windows[kept_mask]
    assert 0 < len(windows) < len(corners)
    np.testing.assert_array_equal(batch.kept_indices, np.flatnonzero(kept_mask))
    np.testing.assert_array_equal(batch.missing_mask, np.isnan(windows))
    np.testing.assert_allclose(batch.samples, np.nan_to_num(windows - np.nanmean(windows, 1)[:, None]) / 2, atol=1e-6)


def test_overlaps_are_averaged_by_weight_over_variance():
    (grid, corners), rng = make_grid_and_corners(), np.random.default_rng(1)
    batch, fill_mask = (
        mosaics.extract_mosaics(grid, corners, MOSAIC_SHAPE, 2.0),
        np.isnan(grid) & (rng.random(grid.shape) < 0.7),
    )
    batch.samples[:], variances = rng.uniform(1, 2, (2, *batch.missing_mask.shape)).astype(np.float32)
    weights, sums = rng.uniform(1, 2, len(variances)).astype(np.float32), np.zeros((4, *grid.shape))
    for index, (top, left) in enumerate(zip(*np.divmod(batch.corners, 11), strict=True)):
        fields = (
            1,
            batch.levels[index] + 2 * batch.samples[index],
            4 * variances[index],
            1 - batch.missing_mask[index].mean(),
        )
        weighted_fields = np.array(np.broadcast_arrays(*fields)) * weights[index] / variances[index]
        sums[:, top : top + 3, left : left + 4] += weighted_fields.reshape(4, *MOSAIC_SHAPE)
    expected = sums[1:, fill_mask] / np.maximum(sums[0, fill_mask], 1e-300)
    np.testing.assert_allclose(
        mosaics.average_overlaps(batch, variances, weights, MOSAIC_SHAPE, 2.0, fill_mask), expected, rtol=1e-5
    )


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 20), st.integers(0, 20), st.integers(0, 999))
def test_lattice_covers_fill_mask_and_every_mosaic_overlaps_it(height, width, extra_rows, extra_columns, seed):
    fill_mask = np.random.default_rng(seed).random((height + extra_rows, width + extra_columns)) < 0.03
    fill_mask[-1, -1], covered_mask = True, np.zeros(fill_mask.shape, bool)
    for top, left in zip(
        *np.divmod(mosaics.find_covering_corners(fill_mask, (height, width), (3, 4)), fill_mask.shape[1]), strict=True
    ):
        window = np.s_[top : top + height, left : left + width]
        assert fill_mask[window].shape == (height, width) and fill_mask[window].any()
        covered_mask[window] = True
    assert covered_mask[fill_mask].all()


def test_lattice_is_staggered_and_shifted_inside_edges():
    expected = {
        np.clip(frame - 2, 0, 15) * 30 + np.clip(channel - 4, 0, 22)
        for row, frame in enumerate(range(-3, 23, 2))
        for channel in range(row % 2 * 2 - 4, 34, 4)
    }
    assert mosaics.find_covering_corners(np.ones((20, 30), bool), (5, 8), (2, 4)).tolist() == sorted(expected)
