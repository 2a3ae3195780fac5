"""A fill's standard deviation scales with the roughness of its nearest neighbours."""

import numpy as np

import streamer
from streamer.estimators.surface.roughness import scale_std_by_roughness


def test_scaling_matches_its_definition_cell_by_cell():
    rng = np.random.default_rng(0)
    truth, fill_mask = rng.standard_t(2, (14, 17)), rng.random((14, 17)) < 0.3
    truth[5, 6], fill_mask[5, 6] = np.nan, False
    std = rng.uniform(0.5, 2, fill_mask.sum())
    padded_values, stencil = np.pad(truth, 1, "reflect"), np.outer([1, -2, 1], [1, -2, 1]) / 4
    roughness = np.full(truth.shape, np.nan)
    for row, column in np.argwhere(~fill_mask):
        roughness[row, column] = abs(np.sum(stencil * padded_values[row : row + 3, column : column + 3]))

    expected = []
    for index, fill_std in zip(np.argwhere(fill_mask), std, strict=True):
        distances = np.abs(np.moveaxis(np.indices(truth.shape), 0, -1) - index).max(axis=-1)
        wide_mean = np.nanmean(roughness[distances <= 4])
        local_mean = np.nanmean([*roughness[distances <= 1], wide_mean, wide_mean])
        expected.append(fill_std * ((local_mean + fill_std / 20) / (wide_mean + fill_std / 20)) ** 0.4)
    np.testing.assert_allclose(
        scale_std_by_roughness(np.where(fill_mask, np.nan, truth), fill_mask, truth[fill_mask], std), expected
    )


def test_slopes_heave_and_beam_patterns_do_not_change_std():
    rng = np.random.default_rng(0)
    truth, fill_mask = rng.normal(size=(20, 1)) + rng.normal(size=30), rng.random((20, 30)) < 0.3
    std = np.full(fill_mask.sum(), 0.1)
    np.testing.assert_allclose(
        scale_std_by_roughness(np.where(fill_mask, np.nan, truth), fill_mask, truth[fill_mask], std), std
    )


def test_fill_in_small_noisy_patch_has_larger_std_than_fill_outside():
    noise_std = np.ones((120, 120))
    patch_slices, background_slices = np.s_[6::12, 6::12], np.s_[9::12, 9::12]
    noise_std[np.ix_(*[np.isin(np.arange(120) % 12, (5, 6, 7))] * 2)] = 4
    samples = np.random.default_rng(0).normal(0, noise_std)
    samples[patch_slices] = samples[background_slices] = np.nan
    std = streamer.fill(samples, profile="swath").std
    assert np.median(std[patch_slices]) > 1.3 * np.median(std[background_slices])
