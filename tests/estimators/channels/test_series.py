import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import streamer
from streamer import Flag

FRAMES = np.arange(400)
GAP = slice(198, 204)


def remove_gap(values, gap=GAP):
    samples = np.array(values, float)
    samples[gap] = np.nan
    return samples


def add_noise(values, std, seed=0):
    return values + np.random.default_rng(seed).normal(0, std, np.shape(values))


def make_quaternions(yaw, pitch):
    return Rotation.from_euler("zy", np.c_[yaw, pitch]).as_quat(canonical=True)


@pytest.mark.parametrize(
    "truth",
    [
        add_noise(np.sin(FRAMES / 30) + 40 * (FRAMES > 200), 0.01),
        add_noise(FRAMES % 100 * 1.7, 0.05),
        np.where((FRAMES > 185) & (FRAMES < 201), 185, FRAMES) * 0.31 + 0.01 * np.sin(FRAMES) * (abs(FRAMES - 193) > 8),
        np.where(FRAMES > 200, FRAMES - 190, FRAMES + 5000),
    ],
    ids=["step", "next cast", "stale value", "counter reset"],
)
def test_gap_with_discontinuity_is_unfilled_and_reported_once(repair, truth):
    result = repair(remove_gap(remove_gap(truth), slice(320, 323)))
    assert (result.flags[GAP] == Flag.UNFILLED).all() and (result.flags[320:323] == Flag.FILLED).all()
    assert sum("two sides differ" in note for note in result.notes) == 1


@pytest.mark.parametrize("noise_std", [0, 0.01], ids=["categorical", "continuous"])
def test_extend_edges_fills_discontinuity_with_interval_that_covers_both_sides(repair, noise_std):
    result = repair(remove_gap(add_noise(3.0 + 9 * (FRAMES > 200), noise_std)), extend_edges=True)
    for side in 3, 12:
        assert (np.abs(result.values[GAP] - side) <= 1.96 * result.std[GAP] + 3 * noise_std + 1e-9).all()


def test_start_of_next_cast_leaves_correlated_channel_unfilled_too(repair):
    depth = FRAMES % 100.0 * 2.1
    samples = remove_gap(add_noise(np.c_[depth, 4 + 20 * np.exp(-depth / 42)], 0.01), slice(192, 200))
    assert (repair(samples).flags[192:200] == Flag.UNFILLED).all()


def test_spike_beside_gap_is_no_discontinuity(repair):
    truth = add_noise(np.sin(FRAMES / 30), 0.01)
    samples = remove_gap(truth)
    samples[GAP.start - 1] += 7
    assert repair(samples).values[GAP] == pytest.approx(truth[GAP], abs=0.1)


@pytest.mark.parametrize(
    ("period", "lower_bound"), [(360, 0), (360, -180), (36000, 0), (math.tau, 0), (math.tau, -math.pi)]
)
def test_unnamed_angle_is_recognised_by_wrap_inside_gap(repair, period, lower_bound):
    turns = add_noise((FRAMES - 200.5) / 2000, 1e-5)
    result = repair(remove_gap(lower_bound + turns % 1 * period))
    fills = (result.values[GAP] - lower_bound) / period
    assert ((fills >= 0) & (fills < 1)).all() and np.abs((fills - turns[GAP] + 0.5) % 1 - 0.5).max() < 1e-3
    assert any("angle, because it wraps" in note for note in result.notes)


def test_noisy_direction_near_north_is_filled_near_north(repair):
    directions = add_noise(np.zeros(400), 25).round() % 360
    fills = repair(np.where(FRAMES % 9 == 8, np.nan, directions)).values[107::9]
    assert (np.abs(fills - 180) > 120).all() and (fills == fills.round()).all() and fills.max() < 360


@pytest.mark.parametrize("name", ["roll", "phase", "heading"])
def test_small_range_is_not_taken_for_radians(repair, name):
    truth = 3.05 * np.sin(2 * np.pi * (FRAMES - 201) / 26)
    samples = remove_gap(truth, gap := slice(196, 207))
    assert repair(samples, names=[name]).values[gap] == pytest.approx(truth[gap], abs=0.1)


def test_depth_with_declared_unit_is_never_an_angle(repair):
    result = repair(remove_gap(FRAMES % 200 * 1.8 + 0.01 * np.sin(FRAMES)), units=["dbar"])
    assert (result.flags[GAP] == Flag.UNFILLED).all()


@pytest.mark.parametrize("missing_components", [[0, 1, 2, 3], [2], [0, 3]])
def test_quaternion_is_filled_as_rotation_across_sign_change(repair, missing_components):
    truth = make_quaternions(np.pi + (FRAMES - 200.5) / 150, 0.4 * np.sin(FRAMES / 50)).round(5)
    samples = np.c_[np.sin(FRAMES / 20), truth]
    samples[GAP, 1 + np.array(missing_components)] = np.nan
    fills = repair(samples).values[GAP, 1:]
    assert np.linalg.norm(fills, axis=1) == pytest.approx(1, abs=1e-4)
    assert fills == pytest.approx(truth[GAP], abs=1e-3)


def test_declared_quaternion_keeps_its_scale(repair):
    truth = 16384 * make_quaternions(np.pi + (FRAMES - 200.5) / 150, FRAMES / 900)
    result = repair(remove_gap(truth), names=list("abcd"), channel_types={"a,b,c,d": "quaternion"})
    assert result.values[GAP] == pytest.approx(truth[GAP], abs=5)


@pytest.mark.parametrize("levels", [(0, 1), (5, 23), (0.25, 0.75)])
def test_category_is_held_where_both_sides_agree_and_is_otherwise_unfilled(repair, levels):
    result = repair(remove_gap(remove_gap(np.where(FRAMES > 200, *levels)), slice(100, 104)))
    assert (result.values[100:104] == levels[1]).all() and (result.std[100:104] > 1e-4).all()
    assert (result.flags[GAP] == Flag.UNFILLED).all()


def test_rapidly_changing_code_takes_only_observed_values(repair):
    codes = np.random.default_rng(0).choice([2, 7, 19], 400)
    assert set(repair(np.where(FRAMES % 11 == 10, np.nan, codes)).values[100:]) == {2, 7, 19}


@pytest.mark.parametrize(("modulus", "first_value"), [(256, 56), (65536, 65335), (100, 0), (60, 39), (2**32, 7)])
def test_sequence_number_is_filled_exactly(repair, modulus, first_value):
    truth = (first_value + FRAMES) % modulus
    times = np.random.default_rng(0).uniform(0.7, 1.3, 400).cumsum()
    assert repair(remove_gap(truth), times=times).values.tolist() == truth.tolist()


def test_cumulative_count_never_decreases(repair):
    truth = np.random.default_rng(0).poisson(3, 400).cumsum()
    values = repair(np.where(FRAMES % 13 > 8, np.nan, truth)).values[30:390]
    assert (np.diff(values) >= 0).all() and (values == values.round()).all()


def test_saturating_channels_are_not_filled_past_their_bounds(repair):
    cycle = np.sin(FRAMES / 4.1)
    truth = np.c_[np.maximum(add_noise(800 * cycle, 30), 0), np.minimum(add_noise(90 - 20 * cycle, 1), 99.5)]
    values = repair(np.where((FRAMES[:, None] % 19 > 13) & (FRAMES[:, None] > 50), np.nan, truth)).values
    assert np.nanmin(values[:, 0]) == 0 and np.nanmax(values[:, 1]) == 99.5


def test_fill_beyond_range_of_integer_type_has_std_that_covers_true_value():
    truth = 140 * np.sin(FRAMES / 10)
    result = streamer.fill(truth.clip(-128, 127).round().astype(np.int8), abs(truth) > 126, profile="sensors")
    assert (np.abs(result.values - truth) <= 2 * result.std + 0.5)[result.flags == Flag.FILLED].all()


def test_ignored_channel_is_neither_filled_nor_counted_as_missing():
    samples = remove_gap(np.c_[np.sin(FRAMES / 9), np.cos(FRAMES / 9)])
    result = streamer.fill(samples, profile="sensors", channel_types={1: "ignore"})
    assert result.flags[GAP].tolist() == [[Flag.FILLED, Flag.UNFILLED]] * 6
    assert result.diagnostics["share_missing"] == 6 / 794


def test_continuous_type_overrides_inferred_category(repair):
    samples = remove_gap(FRAMES // 67, slice(199, 203))
    assert 2 < repair(samples, channel_types={0: "continuous"}).values[200] < 3


@pytest.mark.parametrize("sentinel", [-9999, 1e6])
def test_run_of_sentinels_does_not_anchor_fill(repair, sentinel):
    truth = add_noise(8 + np.sin(FRAMES / 40), 0.005)
    samples = remove_gap(truth)
    samples[GAP.start - 6 : GAP.start] = sentinel
    result = repair(samples)
    assert result.values[GAP] == pytest.approx(truth[GAP], abs=0.1) and result.values[GAP.start - 1] == sentinel
    assert any("give --nodata" in note for note in result.notes)


def test_forecast_after_drop_to_zero_is_unfilled_until_zero_is_known_to_be_a_level():
    samples = remove_gap(remove_gap(np.where(FRAMES < 190, add_noise(900 + FRAMES, 1), 0)), slice(300, 303))
    stream = streamer.Reconstructor("sensors")
    values = np.concatenate([stream.process(frame).values for frame in samples[:, None]])
    assert np.isnan(values[GAP]).all() and values[300:303] == pytest.approx(0, abs=1)


def test_value_far_outside_valid_range_is_kept_and_does_not_anchor_fill(repair):
    truth = add_noise(8 + np.sin(FRAMES / 40), 0.005)
    samples = remove_gap(truth)
    samples[185:198] = add_noise(np.full(13, 70), 1)
    result = repair(samples, channel_specs=(streamer.types.ChannelSpec(valid_range=(-2, 35)),))
    assert (
        result.values[GAP] == pytest.approx(truth[GAP], abs=0.1) and (result.values[185:198] == samples[185:198]).all()
    )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"channel_types": {"c": "angle"}}, 'no channel "c"'),
        ({"channel_types": {"a": "vector"}}, "continuous"),
        ({"channel_types": {"a,b": "quaternion"}}, "needs 4 channels"),
        ({"nodata": {"c": 9}}, 'no channel "c"'),
    ],
)
def test_invalid_channel_setting_raises_input_error(keywords, message):
    with pytest.raises(streamer.InputError, match=message):
        streamer.fill(np.ones((9, 2)), profile="sensors", names=["a", "b"], **keywords)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32), is_live=st.booleans())
def test_no_fill_of_mixed_table_is_impossible_for_its_channel(seed, is_live):
    rng = np.random.default_rng(seed)

    def draw_smooth():
        return np.sin(FRAMES / rng.uniform(15, 60) + rng.uniform(0, 7))

    period, slow_step = rng.choice([360, 36000, math.tau]), rng.integers(2, 12)
    codes = rng.choice(40, 4, replace=False)
    truth = {
        "level": add_noise(50 + 5 * draw_smooth(), 0.01, seed),
        "angle": (0.3 * draw_smooth() + FRAMES / 300) % 1 * period,
        "code": codes[rng.integers(0, 4, 8)].repeat(50),
        "count": (FRAMES + rng.integers(256)) % 256,
        "flux": np.maximum(100 * draw_smooth(), 0),
        "slow": np.where(FRAMES % slow_step, np.nan, 3 * draw_smooth()),
        **dict(zip("wxyz", make_quaternions(FRAMES / 40, 0.5 * draw_smooth()).T, strict=True)),
        "governed": add_noise(20 + draw_smooth(), 0.01, seed),
        "lock": np.ones(400),
    }
    keys = rng.permutation(list(truth)).tolist()
    samples = np.column_stack([truth[key] for key in keys])
    for start in rng.choice(np.arange(70, 390), 14):
        samples[start : start + rng.integers(1, 8), rng.random(len(keys)) < rng.choice([0.3, 1])] = np.nan
    sentinel_start, invalid_start = rng.integers(70, 380, 2)
    samples[sentinel_start : sentinel_start + 4, keys.index("level")] = -9999
    samples[invalid_start : invalid_start + 6, [keys.index("governed"), keys.index("lock")]] = 0
    keywords = {"validity_fields": {keys.index("governed"): keys.index("lock")}}
    if is_live:
        stream = streamer.Reconstructor("sensors", channels=len(keys), lookahead=30, **keywords)
        results = [*map(stream.process, np.split(samples, 20)), stream.flush()]
    else:
        results = [streamer.fill(samples, profile="sensors", **keywords)]
    values, flags, std = (
        np.concatenate([getattr(result, name) for result in results]) for name in ("values", "flags", "std")
    )
    filled_mask = flags & Flag.FILLED > 0
    fills = {key: values[filled_mask[:, channel], channel] for channel, key in enumerate(keys)}
    errors = {key: fills[key] - truth[key][filled_mask[:, channel]] for channel, key in enumerate(keys)}
    assert filled_mask.sum() > 100 and (std[filled_mask] > 0).all()
    assert (values[flags == 0] == samples[flags == 0]).all()
    assert (np.abs(np.concatenate([errors["level"], errors["governed"], errors["slow"]])) < 1.5).all()
    assert ((fills["angle"] >= 0) & (fills["angle"] < period)).all()
    assert (np.abs((errors["angle"] / period + 0.5) % 1 - 0.5) < 0.02).all()
    assert not errors["code"].any() and not errors["count"].any() and (fills["flux"] >= 0).all()
    quaternions = values[:, [keys.index(key) for key in "wxyz"]]
    alignments = np.abs((quaternions * np.column_stack([truth[key] for key in "wxyz"])).sum(axis=1))
    assert alignments[np.isfinite(alignments)] == pytest.approx(1, abs=2e-3)


def test_fractional_setting_gets_one_of_its_values(repair):
    truth = np.array([12.5, 100, 25, 200, 50, 12.5, 200, 25])[FRAMES // 15 % 8]
    result = repair(remove_gap(truth))
    assert (result.values[GAP] == truth[GAP]).all()


def test_large_code_is_not_taken_for_a_sentinel(repair):
    truth = np.array([0, 8, 2048, 2, 2048, 8])[FRAMES // 12 % 6]
    result = repair(remove_gap(truth, slice(192, 198)), extend_edges=True)
    assert (result.values[195:198] == 2048).all()


def test_channel_that_mostly_rests_at_its_bound_is_continuous(repair):
    truth = np.maximum(np.rint(90 * np.cos((FRAMES - 212) / 40) - 50), 0) * (abs(FRAMES - 212) < 60) * 3
    result = repair(remove_gap(truth, slice(185, 189)))
    np.testing.assert_allclose(result.values[185:189], truth[185:189], atol=6)


def test_std_covers_a_step_anywhere_in_the_gap_of_a_quantised_channel(repair):
    truth = np.round(7 + 0.1 * ((FRAMES + 1) // 40), 1)
    result = repair(remove_gap(truth))
    assert (np.abs(result.values - truth)[GAP] < 3 * result.std[GAP]).all()


def test_integer_fill_on_an_exact_ramp_is_not_certain(repair):
    assert (repair(remove_gap(5000 - 3 * FRAMES)).std[GAP] > 0.01).all()
