"""Which samples of a surface are masked as outliers, and which are kept."""

import numpy as np
import pytest

from streamer.estimators.outliers.surface import _estimate_typical_step, mask_outliers


def detect_offset_region(region, offset):
    """Add `offset` to `region` of a noisy slope. Return the mask of outliers detected, and the mask of `region`."""
    rng = np.random.default_rng(0)
    surface = rng.normal(size=(30, 40)) + 0.5 * np.arange(40)
    offset_mask = np.zeros(surface.shape, bool)
    offset_mask[region] = True
    surface[offset_mask] += offset
    mask_outliers(surface)
    return np.isnan(surface), offset_mask


@pytest.mark.parametrize(
    ("region", "offset"),
    [
        (np.s_[12, 20], 50),
        (np.s_[0, 0], -50),
        (np.s_[29, 39], 50),
        (np.s_[10:13, 20:23], 9999),
        (np.s_[15], -1e30),
        (np.s_[28], 9999),
        (np.s_[:, 7], 9999),
        (np.s_[5:20], 1e200),
    ],
)
def test_spikes_patches_and_single_frames_are_masked(region, offset):
    np.testing.assert_array_equal(*detect_offset_region(region, offset))


@pytest.mark.parametrize(
    ("region", "offset"),
    [(np.s_[12, 20], 3), (np.s_[12, 20:22], 20), (np.s_[15:], 9999), (np.s_[10:, 20:], 9999), (np.s_[29], 9999)],
)
def test_small_offsets_step_edges_and_jump_in_last_frame_are_kept(region, offset):
    assert not detect_offset_region(region, offset)[0].any()


@pytest.mark.parametrize(("spike_width", "is_kept"), [(1, False), (2, True)])
def test_spike_adjacent_to_gap_is_kept_only_if_other_spikes_extend(spike_width, is_kept):
    surface = np.random.default_rng(0).normal(size=(30, 40))
    surface[5::6, 10 : 10 + spike_width] += 20
    surface[12, 30], surface[12, 31] = 20, np.nan
    mask_outliers(surface)
    assert np.isfinite(surface[12, 30]) == is_kept


def test_high_spike_adjacent_to_gap_is_masked_even_if_other_spikes_extend():
    surface = np.random.default_rng(0).normal(size=(30, 40)) + 30 * np.random.default_rng(1).normal(size=(30, 1))
    surface[5::6, 10:12] += 20
    surface[12, 30], surface[12, 31] = surface[12, 30] + 70, np.nan
    mask_outliers(surface)
    assert np.isnan(surface[12, 30])


def find_reference_patches(surface, min_height):
    """Return the mask of patches, testing one sample at a time."""
    (height, width), patch_mask = surface.shape, np.zeros(surface.shape, bool)
    for (frame, channel), sample in np.ndenumerate(surface):
        top, bottom = max(frame - (3 if frame < height - 1 else 1), 0), min(frame + 3, height - 1)
        window = surface[top : bottom + 1, max(channel - 4, 0) : channel + 5]
        for row, shift in (top, -4), (top, 0), (frame, -4), (frame, 4), (bottom, 0), (bottom, 1):
            if (
                0 <= channel + shift < width
                and (jump := abs(sample - (reference := surface[row, channel + shift]))) > min_height
            ):
                match_count = np.sum(np.abs(window - reference) <= jump / 15)
                patch_mask[frame, channel] |= match_count >= max(0.76 * (np.isfinite(window).sum() - 1), 3)
    return patch_mask


def find_reference_spikes(surface, min_height):
    """Return the indices of spikes, testing one sample at a time."""
    padded_values, spikes_by_gap_count, side_extensions = np.pad(surface, 7, constant_values=np.nan), ([], [], []), []

    def compute_quartiles(frame, channel, center, radius=2):
        rows, columns = frame + np.r_[-radius:0, 1 : radius + 1], center + np.r_[-radius - 1 : -1, 2 : radius + 2]
        differences = (
            padded_values[frame, channel]
            - padded_values[rows, channel, None]
            - padded_values[frame, columns]
            + padded_values[rows][:, columns]
        )
        differences = np.sort(differences[np.isfinite(differences)])
        return (
            differences[[len(differences) // 4, -1 - len(differences) // 4]]
            if len(differences) >= 3
            else compute_quartiles(frame, channel, center, 5)
            if radius == 2
            else np.full(2, np.nan)
        )

    for frame, channel in np.argwhere(np.isfinite(padded_values)):
        lower, upper = compute_quartiles(frame, channel, channel)
        steps = [
            step
            for step in padded_values[frame, [channel - 2, channel + 2]] - padded_values[frame, channel]
            if np.isfinite(step)
        ]
        threshold = 1.5 * min_height if np.isnan(padded_values[frame, [channel - 1, channel + 1]]).all() else min_height
        if max(lower, -upper) > max(threshold, 2 * (upper - lower)) and (not steps or abs(np.mean(steps)) > min_height):
            height_ratios = np.array([compute_quartiles(frame, channel + side, channel).sum() for side in (-1, 1)]) / (
                lower + upper
            )
            extended_mask = height_ratios >= 1 / 3
            side_extensions.extend(extended_mask[np.isfinite(height_ratios) & ~extended_mask[::-1]])
            if not extended_mask.any():
                is_high = max(lower, -upper) >= 6 * min_height
                spikes_by_gap_count[0 if is_high else np.isnan(height_ratios).sum()].append((frame - 7, channel - 7))
    return spikes_by_gap_count[0] + (
        spikes_by_gap_count[1] + spikes_by_gap_count[2] if sum(side_extensions) <= 0.2 * len(side_extensions) else []
    )


@pytest.mark.parametrize("seed", range(8))
def test_masked_samples_match_reference(seed):
    rng, shape = np.random.default_rng(seed), (22, 36)
    offsets = (rng.random(shape) < 0.05) * rng.uniform(-30, 30, shape)
    surface = rng.normal(size=shape) + offsets + (seed % 2) * rng.random(shape) * np.roll(offsets, 1, axis=1)
    surface += (rng.random(shape) < (0.01, 0.17)[seed // 4]) * rng.uniform(30, 200, shape)
    surface[rng.random(shape) < 0.15] = np.nan
    expected, typical_step = surface.copy(), _estimate_typical_step(surface)
    expected[find_reference_patches(surface, 24 * typical_step)] = np.nan
    for index in find_reference_spikes(expected, 4 * typical_step):
        expected[index] = np.nan
    mask_outliers(surface)
    np.testing.assert_array_equal(surface, expected)


@pytest.mark.parametrize(("height", "is_kept"), [(10, True), (20, False)])
def test_spike_between_two_gaps_has_higher_threshold(height, is_kept):
    surface = np.random.default_rng(0).normal(size=(30, 40))
    surface[12, 29:32] = np.nan, height, np.nan
    mask_outliers(surface)
    assert np.isfinite(surface[12, 30]) == is_kept


@pytest.mark.parametrize("direction", [1, -1])
def test_patch_detection_does_not_wrap_around_edges(direction):
    surface = np.random.default_rng(0).normal(size=(30, 40)) + 1000 * (np.arange(40) < 10)
    surface[10:13, 38:] += 1000
    surface = surface[:, ::direction].copy()
    mask_outliers(surface)
    assert np.argwhere(np.isnan(surface[:, ::direction])).tolist() == [
        [frame, channel] for frame in (10, 11, 12) for channel in (38, 39)
    ]
