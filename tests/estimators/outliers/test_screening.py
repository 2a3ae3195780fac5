"""Undeclared no-data values and spikes are reported and kept, and bias no fill."""

import numpy as np
import pytest

from streamer import Flag, InputError, fill
from streamer.estimators.outliers import sentinels, series, surface

SURFACE_PROFILES = ["swath", "grid"]


def make_series(frame_count=400, seed=0):
    frame_indices, noise = np.arange(frame_count)[:, None], np.random.default_rng(seed).normal(size=(frame_count, 3))
    return [14.0, 1.5, -20.0] + np.sin(frame_indices / [31, 47, 19]) * [2, 0.3, 3] + 0.01 * noise


def make_seabed(seed=0):
    ping, beam = np.mgrid[:40, :48]
    return 50 + np.sin(ping / 9) + np.cos(beam / 7) + 0.02 * np.random.default_rng(seed).normal(size=ping.shape)


def find_surface_spikes(depths, threshold=surface.GROSS_THRESHOLD):
    return np.argwhere(surface.find_spikes(depths, np.zeros(depths.shape[1]), threshold)).tolist()


def make_samples(profile):
    return make_series() if profile == "sensors" else make_seabed()


@pytest.mark.parametrize("profile", ["sensors", *SURFACE_PROFILES])
@pytest.mark.parametrize("sentinel", [-32.768, 9999.0, -999.9, 1e6, 0.0, -3.4028235e38, -77.0])
def test_sentinel_is_reported_kept_and_excluded_from_the_fit(profile, sentinel):
    corrupted_samples = make_samples(profile)
    sentinel_mask = np.zeros(corrupted_samples.shape, bool)
    sentinel_mask[10:15, :2] = sentinel_mask[21:23, :2] = sentinel_mask[30, :2] = True
    corrupted_samples[sentinel_mask], corrupted_samples[15:18, :2] = sentinel, np.nan
    result = fill(corrupted_samples, profile=profile)

    assert (
        (result.values[sentinel_mask] == sentinel).all()
        and not result.flags[sentinel_mask].any()
        and not result.std[sentinel_mask].any()
    )
    assert np.abs(result.values - make_samples(profile))[15:18].max() < 0.2
    assert result.diagnostics["sentinels"] == [(sentinel, 16, 10, (0, 1))]
    assert f"--nodata {str(sentinel).removesuffix('.0')}" in result.diagnostics["notes"][0]


def test_reported_float32_sentinel_is_matched_when_passed_as_nodata():
    corrupted_samples = make_series().astype(np.float32)
    corrupted_samples[205, 1] = -32.768
    (sentinel,) = fill(corrupted_samples, profile="sensors").diagnostics["sentinels"]
    result = fill(corrupted_samples, profile="sensors", nodata=sentinel.value)
    assert sentinel.value == -32.768 and result.flags[205, 1] == Flag.FILLED and not result.diagnostics["notes"]


def test_two_sentinels_above_the_range_are_both_detected():
    corrupted_samples = make_series()
    corrupted_samples[50, 0], corrupted_samples[90, 0] = 9999, 1e6
    assert {sentinel.value for sentinel in fill(corrupted_samples, profile="sensors").diagnostics["sentinels"]} == {
        9999,
        1e6,
    }


def test_first_row_of_zeros_is_reported_with_all_channel_names():
    corrupted_samples = np.column_stack((make_series(), np.sin(np.arange(400) / 9)))
    corrupted_samples[0] = 0
    result = fill(corrupted_samples, profile="sensors", names=["depth", "speed", "pitch", "roll"])
    assert result.diagnostics["sentinels"] == [(0, 4, 0, (0, 1, 2, 3))]
    assert "depth, speed, pitch, roll, starting in the first row" in result.diagnostics["notes"][0]


def test_dropout_zeros_inside_the_signal_range_are_detected():
    speed = np.linspace(-1, 2, 600) + np.random.default_rng(0).normal(0, 0.01, 600)
    corrupted_samples = speed.copy()
    corrupted_samples[500:506], corrupted_samples[506:509] = 0, np.nan
    result = fill(corrupted_samples, profile="sensors")
    assert result.diagnostics["sentinels"] == [(0, 6, 500, (0,))]
    assert np.abs(result.values - speed)[506:509].max() < 0.05


def test_zeros_are_compared_with_nearest_observed_samples_across_gaps():
    speed = np.linspace(-1, 2, 600) + np.random.default_rng(0).normal(0, 0.01, 600)
    speed[[0, 200, 500, 502, 599]], speed[[1, 199, 201, 499, 501, 503, 505]] = 0, np.nan
    assert fill(speed, profile="sensors").diagnostics["sentinels"] == [(0, 4, 0, (0,))]


def test_long_run_of_zeros_is_detected_in_piecewise_constant_latitude():
    latitude = 47 + np.arange(2000) // 50 * 1e-4
    latitude[700:800] = 0
    assert fill(latitude, profile="sensors").diagnostics["sentinels"] == [(0, 100, 700, (0,))]


def test_gap_in_steady_state_is_filled_with_the_steady_value():
    revolutions = np.where(np.arange(600) // 100 % 2, 1500 + np.random.default_rng(0).normal(0, 3, 600), 0.0)
    revolutions[250:253] = np.nan
    result = fill(revolutions, profile="sensors")
    assert np.abs(result.values[250:253]).max() < 100 and not result.diagnostics["sentinels"]


def generate_clean_signals():
    rng, frames = np.random.default_rng(0), np.arange(2000)
    yield "quantized", "sensors", np.round(4.5 + 0.04 * rng.normal(size=2000), 1)
    yield "clipped", "sensors", (4e4 * np.sin(frames / 9) + 300 * rng.normal(size=2000)).clip(-32768, 32767)
    yield "switch", "sensors", frames // 7 % 2
    yield "counter", "sensors", frames
    yield "rain", "sensors", np.maximum(np.sin(frames / 40) + 0.1 * rng.normal(size=2000), 0)
    yield "step", "sensors", 100.0 * (frames > 900) + rng.normal(size=2000)
    yield "dives", "sensors", np.abs(frames % 300 - 150) * 0.1 + 1e-4 * rng.normal(size=2000)
    yield "exact dives", "sensors", np.abs(frames % 300 - 150) * 0.1
    yield "dive number", "sensors", np.where(frames // 40 % 2, frames // 80 + 1, 0)
    yield "constant", "sensors", np.zeros(50)
    yield "saturated", "swath", rng.rayleigh(15000, (60, 80)).clip(0, 32767).round()
    yield "cliff", "grid", make_seabed() + 30 * (np.arange(48) > 20)
    yield "cable", "grid", make_seabed() + 30 * np.eye(40, 48, 4) * (np.arange(48) % 43 > 0)


@pytest.mark.parametrize(
    ("name", "profile", "samples"), list(generate_clean_signals()), ids=lambda parameter: str(parameter)[:9]
)
def test_clean_signal_has_no_false_positives(name, profile, samples):
    diagnostics = fill(samples, profile=profile).diagnostics
    assert not diagnostics["sentinels"] and diagnostics["spikes"] <= 4 * (name == "cable")


def test_heading_that_wraps_at_zero_is_neither_spike_nor_sentinel():
    heading = np.round(359.7 + 0.15 * np.random.default_rng(1).normal(size=500), 1) % 360
    assert (heading == 0).any()
    assert not fill(heading, profile="sensors", names=["heading"], despike=True).flags.any()


@pytest.mark.parametrize("profile", ["sensors", *SURFACE_PROFILES])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1000, -4e6)])
def test_spike_is_kept_and_excluded_from_the_fit_at_any_scale_and_offset(profile, scale, offset):
    corrupted_samples = make_samples(profile)
    corrupted_samples[20, 1] += 17
    corrupted_samples[21:24, 1] = np.nan
    result = fill(corrupted_samples * scale + offset, profile=profile)
    assert result.values[20, 1] == corrupted_samples[20, 1] * scale + offset and result.flags[20, 1] == 0
    assert np.abs((result.values - offset) / scale - make_samples(profile))[21:24].max() < 0.15
    assert result.diagnostics["spikes"] == 1 and "--despike" in result.diagnostics["notes"][0]


@pytest.mark.parametrize("profile", ["sensors", *SURFACE_PROFILES])
def test_despike_rejects_spikes_and_fills_those_that_the_gap_rule_allows(profile):
    corrupted_samples, expected = make_samples(profile), np.zeros(make_samples(profile).shape, np.uint8)
    corrupted_samples[[0, 20, 21, 33], [0, 1, 1, 2]] += [9, 11, 12, -8]
    expected[[20, 21, 33], [1, 1, 2]], expected[0, 0] = Flag.REJECTED | Flag.FILLED, Flag.REJECTED | Flag.UNFILLED
    result = fill(corrupted_samples, profile=profile, despike=True)
    assert np.array_equal(result.flags, expected) and np.isnan(result.values[0, 0])
    assert np.nanmax(np.abs(result.values - make_samples(profile))) < 0.15


def test_spike_within_the_range_of_a_smooth_signal_is_excluded_from_the_fit():
    roll = 3 * np.sin(np.arange(600) / 10) + 1e-3 * np.random.default_rng(0).normal(size=600)
    corrupted_samples = roll + (np.arange(600) == 314)
    corrupted_samples[315:320] = np.nan
    result = fill(corrupted_samples, profile="sensors")
    assert result.diagnostics["spikes"] == 1 and np.abs(result.values - roll)[315:320].max() < 0.01


def test_spike_smaller_than_heave_is_detected():
    depths = make_seabed() + 9 * np.random.default_rng(1).normal(size=(40, 1))
    depths[20, 20] += 4
    assert find_surface_spikes(depths) == [[20, 20]]


def test_small_object_is_a_spike_only_at_the_despike_threshold():
    depths = make_seabed()
    depths[20, 20:22] -= 2
    assert [
        len(find_surface_spikes(depths, threshold))
        for threshold in (surface.GROSS_THRESHOLD, surface.DESPIKE_THRESHOLD)
    ] == [0, 2]


def test_despike_raises_input_error_for_audio():
    with pytest.raises(InputError, match="despike"):
        fill(np.zeros(100), profile="music", rate=8000, despike=True)


@pytest.mark.parametrize("frame", [0, 399])
def test_end_of_series_is_a_spike_only_at_the_despike_threshold(frame):
    samples = make_series()
    samples[frame, 0] += 9
    assert [
        np.argwhere(series.find_spikes(samples, np.zeros(3), threshold)).tolist()
        for threshold in (series.GROSS_THRESHOLD, series.DESPIKE_THRESHOLD)
    ] == [[], [[frame, 0]]]


def test_spike_between_two_gaps_in_noise_is_excluded_from_the_fit():
    noise = np.random.default_rng(0).normal(size=400)
    noise[198:203] = np.nan, np.nan, 25, np.nan, np.nan
    result = fill(noise, profile="sensors")
    assert result.diagnostics["spikes"] == 1 and np.abs(result.values[[198, 199, 201, 202]]).max() < 3


def test_despike_keeps_pulse_of_a_switch():
    assert not fill(1.0 * (np.arange(400) % 150 == 70), profile="sensors", despike=True).flags.any()


@pytest.mark.parametrize("region", [np.s_[20], np.s_[:, 20], np.s_[20:23, 20:23]])
def test_despike_keeps_offset_ping_beam_or_object(region):
    depths = make_seabed()
    depths[region] += 30
    depths[np.random.default_rng(0).random(depths.shape) < 0.2] = np.nan
    assert not find_surface_spikes(depths, surface.DESPIKE_THRESHOLD)


@pytest.mark.parametrize(("max_echo", "expected"), [(65_530, []), (600, [65_535])])
def test_integer_precheck_distinguishes_saturation_from_sentinel(max_echo, expected):
    echoes = np.random.default_rng(0).integers(500, 520, (40, 30), np.uint16)
    echoes[7, 7], echoes[[5, 15, 25], 3] = max_echo, 65_535
    assert [value for value, _ in sentinels.mask_extremes(echoes.astype(float))] == expected
    assert sentinels.may_have_extremes(np.split(echoes, 2)) == bool(expected)


def test_sparse_beams_of_ping_offset_by_heave_are_not_spikes():
    depths = make_seabed()
    depths[20] += 30
    depths[20, :-5] = depths[20, -3:-1] = np.nan
    assert not find_surface_spikes(depths)


def test_spikes_that_outnumber_the_steps_of_a_quantised_channel_bias_no_fill():
    expected = 0.01 * (np.arange(400) // 33)
    samples, spike_frames = expected.copy(), np.arange(10, 390, 20)
    samples[spike_frames] += 0.25
    samples[spike_frames + 1] = np.nan
    np.testing.assert_allclose(
        fill(samples, profile="sensors").values[spike_frames + 1], expected[spike_frames + 1], atol=0.02
    )


def test_despike_rejects_spikes_of_ten_median_steps_in_white_noise():
    samples, spike_frames = np.random.default_rng(0).normal(size=20_000), np.arange(50, 20_000, 100)
    samples[spike_frames] += 10 * np.median(np.abs(np.diff(samples)))
    rejected_mask = (fill(samples, profile="sensors", despike=True).flags & Flag.REJECTED) != 0
    assert rejected_mask[spike_frames].mean() > 0.97
    assert np.delete(rejected_mask, spike_frames).mean() < 0.001


def test_spike_between_gaps_on_a_smooth_curve_biases_no_fill():
    expected = np.sin(np.arange(600) / 6)
    samples, gap_frames = expected.copy(), [298, 299, 301, 302]
    samples[300] += 0.5
    samples[gap_frames] = np.nan
    np.testing.assert_allclose(fill(samples, profile="sensors").values[gap_frames], expected[gap_frames], atol=0.02)
