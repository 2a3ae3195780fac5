"""Non-local means against a reference implementation that estimates one sample at a time."""

import numpy as np
import pytest

from streamer.estimators.surface.kernels.nonlocal_means import estimate_nonlocal_means


def compute_reference_estimate(grid, frame, channel, lookahead_frames):
    candidates = np.arange(max(frame - 64, 0) // 16 * 16, min(frame + min(lookahead_frames, 64) + 1, len(grid)))
    distances = np.abs(np.arange(grid.shape[1]) - channel)
    differences = grid[frame] - grid[candidates]
    proximity = np.isfinite(differences) * (distances <= 12) / np.maximum(distances, 1)
    differences = np.nan_to_num(differences)
    mismatch_sums, overlaps = (proximity * differences**2).sum(axis=1), proximity.sum(axis=1)
    valid_mask = (overlaps > 0) & np.isfinite(grid[candidates, channel])
    if not valid_mask.any():
        return np.nan
    # The kernel computes the mean mismatch over whole groups of sixteen frames.
    group_differences = grid[frame] - grid[candidates[0] : (candidates[-1] // 16 + 1) * 16]
    group_weights = np.isfinite(group_differences) * (distances <= 12) / np.maximum(distances, 1)
    mean_mismatch = np.average(np.nan_to_num(group_differences) ** 2, weights=group_weights)
    weights = ((overlaps + 0.15) / (mismatch_sums / mean_mismatch + 0.15)) ** 3 * (
        1 + 10 / np.maximum(np.abs(candidates - frame), 1)
    )
    offsets = np.average(differences[valid_mask], weights=proximity[valid_mask] ** 4, axis=1)
    return np.average(grid[candidates[valid_mask], channel] + offsets, weights=weights[valid_mask])


@pytest.mark.parametrize(("frame_count", "lookahead_frames"), [(20, 0), (37, 2), (170, 1000)])
def test_estimate_is_similarity_weighted_mean_of_candidate_frames(frame_count, lookahead_frames):
    rng = np.random.default_rng(frame_count)
    grid = np.where(rng.random((frame_count, 30)) < 0.3, np.nan, 4e6 + rng.normal(size=(frame_count, 30)))
    grid[5] = grid[:, 7] = np.nan
    flat_indices = rng.permutation(np.flatnonzero(np.isnan(grid)))[:200]
    expected = [
        compute_reference_estimate(grid, *divmod(flat_index, 30), lookahead_frames) for flat_index in flat_indices
    ]
    np.testing.assert_allclose(
        estimate_nonlocal_means(grid, flat_indices, 0.5, lookahead_frames), expected, rtol=0, atol=1e-4
    )
