import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamer.estimators.series.kernels import ensemble
from streamer.estimators.series.kernels.training import TrainingConfig


def test_holdout_mask_selects_observed_samples_in_the_gap_pattern():
    missing_mask = np.tile(np.arange(1000) % 100 >= 95, (3, 1))
    holdout_mask = ensemble._make_holdout_mask(missing_mask, 0)
    assert (
        not (holdout_mask & missing_mask).any()
        and (holdout_mask == holdout_mask[0]).all()
        and 0.1 < holdout_mask.mean() < 0.2
    )
    assert np.median(np.diff(np.flatnonzero(np.diff(holdout_mask[0], prepend=False, append=False)))[::2]) == 5


def test_repeat_correction_changes_in_frames_where_other_channels_change():
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(3, 20)).cumsum(1).repeat(rng.integers(1, 4, 20), axis=1)
    missing_mask = rng.random(samples.shape) < 0.3
    missing_mask[0, :2] = missing_mask[1, -2:] = True
    observed_mask = ~(missing_mask[:, 1:] | missing_mask[:, :-1])
    changed_mask = observed_mask & (np.diff(samples) != 0)
    changed_fraction = (changed_mask.sum() + 1) / (observed_mask.sum() + 1)
    times = np.r_[0, (changed_mask.sum(0) + 0.3 * changed_fraction) / (observed_mask.sum(0) + 0.3)].cumsum()
    levels = rng.normal(size=samples.shape)
    for correction, level, gap_mask in zip(
        ensemble._compute_repeat_correction(samples, missing_mask, levels), levels, missing_mask, strict=True
    ):
        expected = np.interp(times, times[~gap_mask], level[~gap_mask], np.nan, np.nan) - level
        assert_allclose(correction[np.isfinite(expected)], expected[np.isfinite(expected)], atol=1e-12)


@pytest.mark.parametrize(("channel_count", "frame_count"), [(1, 70), (1, 140), (2, 140)])
def test_candidates_do_not_depend_on_memory_addresses(channel_count, frame_count):
    # LLVM selects a vector or a scalar loop by comparing addresses, and under fast-math the two may round differently.
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(channel_count, frame_count)).cumsum(1).round()
    samples[:, 2:14] = samples[:, -18:-1] = np.nan
    model, allocations, outputs = ensemble.StackedEnsemble(samples, None, TrainingConfig(9, 1, None, None)), [], set()
    for _ in range(400):
        allocations += [np.empty(frame_count + extra_length) for extra_length in rng.integers(16, size=40)]
        allocations = [array for array in allocations if rng.random() < 0.6]  # shuffles the allocator's free lists
        _, corrections, std = model._compute_candidates(samples.copy(), None)
        outputs.add(corrections.tobytes() + std.tobytes())
    assert len(outputs) == 1
