import numpy as np
import pytest

import streamer
from streamer import Flag, fill

ROWS, COLUMNS = np.mgrid[:80, :32]
NOISE = np.random.default_rng(0).normal(size=ROWS.shape)
MISSING_MASK = (np.random.default_rng(1).random(ROWS.shape) < 0.08) & (ROWS > 15) & (ROWS < 78)


def test_direction_field_is_filled_along_shorter_arc(repair):
    truth = (COLUMNS - 16 + 6 * np.sin(ROWS / 8) + 0.3 * NOISE) % 360
    result = repair(np.where(MISSING_MASK, np.nan, truth), "swath")
    fills = result.values[MISSING_MASK]
    assert np.abs((fills - truth[MISSING_MASK] + 180) % 360 - 180).max() < 3 and 0 <= fills.min() <= fills.max() < 360


def test_classes_are_filled_only_where_their_neighbours_agree(repair):
    truth = np.array([11, 42, 90])[(COLUMNS + ROWS // 4) // 12 % 3]
    result = repair(np.where(MISSING_MASK, np.nan, truth), "grid")
    filled_mask = result.flags == Flag.FILLED
    assert filled_mask.sum() > MISSING_MASK.sum() / 2 and (result.values == truth)[filled_mask].all()
    assert (result.std[filled_mask] > 0).all()


def test_saturated_surface_is_not_filled_past_its_bound(repair):
    truth = np.maximum(5 * np.sin(ROWS / 5) * np.cos(COLUMNS / 4) + 0.2 * NOISE, 0)
    assert np.nanmin(repair(np.where(MISSING_MASK, np.nan, truth), "swath").values) == 0


def test_lost_pings_between_two_levels_are_unfilled(repair):
    samples = 30 + np.sin(ROWS / 9) + np.cos(COLUMNS / 7) + 0.02 * NOISE + 25 * (ROWS > 40)
    samples[[20, 40, 41]] = np.nan
    flags = repair(samples, "swath").flags
    assert (flags[20] == Flag.FILLED).all() and (flags[40:42] == Flag.UNFILLED).all()


def test_pings_of_sentinels_do_not_anchor_fill(repair):
    truth = 30 + np.sin(ROWS / 19) + np.cos(COLUMNS / 7) + 0.01 * NOISE
    samples = truth.copy()
    samples[36:40], samples[40] = -9999, np.nan
    assert repair(samples, "swath").values[40] == pytest.approx(truth[40], abs=0.2)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_hole_that_hides_a_step_edge_is_unfilled(repair, is_transposed):
    truth = 0.1 * np.sin(ROWS / 9) + 0.005 * NOISE + np.where(COLUMNS > 15, 3, -7)
    samples = truth.copy()
    samples[30:42, 14:17] = samples[50:53, 4:7] = samples[60, 16] = np.nan
    flags = repair(samples.T, "grid").flags.T if is_transposed else repair(samples, "grid").flags
    assert (flags[30:42, 14:17] == Flag.UNFILLED).all()
    assert (flags[50:53, 4:7] == Flag.FILLED).all() and flags[60, 16] == Flag.FILLED


def test_positive_surface_gets_no_negative_fill(repair):
    truth = np.exp(3 * np.sin(ROWS / 2) + 3 * np.cos(COLUMNS / 2) + 0.3 * NOISE)
    assert np.nanmin(repair(np.where(MISSING_MASK, np.nan, truth), "swath").values) >= 0


def test_wrap_of_a_direction_field_is_neither_a_spike_nor_an_error():
    truth = (COLUMNS / 4 - 2 + NOISE) % 360
    truth[40, 20] = 120
    result = fill(np.where(MISSING_MASK & (ROWS != 40), np.nan, truth), profile="grid", despike=True)
    assert np.argwhere(result.flags & Flag.REJECTED).tolist() == [[40, 20]]
    assert result.diagnostics.self_check.error < 3


def test_clipping_level_is_not_taken_for_a_live_sentinel():
    truth = np.where(abs(COLUMNS - 16) < 3, 32767, 12000 + 9000 * np.sin(ROWS / 5) + 20 * NOISE)
    result = streamer.Reconstructor("swath", channels=32).process(np.where(ROWS == 60, np.nan, truth))
    assert result.values[60, 16] == pytest.approx(32767, rel=0.05)
