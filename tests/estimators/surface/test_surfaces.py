"""Swaths and grids, offline and online, on synthetic seabeds with known ground truth."""

import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from threadpoolctl import threadpool_limits

import streamer
from streamer.errors import InputError
from streamer.estimators.surface.swath import Swath

FILL_ALL = {"max_gap": math.inf, "extend_edges": True}


def make_seabed(ping_count=96, beam_count=64, seed=0, noise_std=0.02):
    """Return smooth hills on a slope, with a heave that every beam of a ping shares."""
    rng = np.random.default_rng(seed)
    hills = 10 * gaussian_filter(rng.normal(size=(ping_count, beam_count)), 3)
    return (
        50
        + hills
        + 0.05 * np.arange(beam_count)
        + rng.normal(0, 0.1, (ping_count, 1))
        + noise_std * rng.normal(size=hills.shape)
    )


def add_gaps(truth, missing_fraction=0.25):
    return np.where(np.random.default_rng(1).random(truth.shape) < missing_fraction, np.nan, truth)


def fill_offline(samples, **options):
    result = streamer.fill(samples, **{"profile": "swath"} | FILL_ALL | options)
    return result.values, result.std


def fill_online(samples, lookahead=2, times=None, **options):
    stream = streamer.Reconstructor("swath", channels=samples.shape[1], lookahead=lookahead, **FILL_ALL | options)
    blocks = [slice(frame, frame + 1) for frame in range(len(samples))]
    results = [stream.process(samples[block], times=None if times is None else times[block]) for block in blocks]
    results.append(stream.flush())
    return np.vstack([result.values for result in results]), np.vstack([result.std for result in results])


offline_and_online = pytest.mark.parametrize("fill_surface", [fill_offline, fill_online])


def interpolate_linear(samples):
    """Interpolate each channel along the frame axis."""
    frames = np.arange(len(samples))
    return np.transpose([np.interp(frames, frames[np.isfinite(beam)], beam[np.isfinite(beam)]) for beam in samples.T])


def compute_rms_error(values, truth, selection):
    return np.sqrt(np.mean((values - truth)[selection] ** 2))


def test_error_is_lower_offline_than_online_than_linear():
    samples = add_gaps(truth := make_seabed())
    fills = (
        fill_offline(samples)[0],
        fill_online(samples)[0],
        interpolate_linear(samples.T).T,
        interpolate_linear(samples),
    )
    errors = [compute_rms_error(values, truth, np.isnan(samples)) for values in fills]
    assert errors[0] < errors[1] < min(errors[2:]) and errors[0] < 0.7 * min(errors[2:])


@offline_and_online
def test_missing_pings_of_rolling_sonar_have_lower_error_than_linear(fill_surface):
    truth = make_seabed() * 0.1 + np.sin(np.arange(96) / 4)[:, None] * np.linspace(-1, 1, 64)
    samples = truth.copy()
    samples[[20, 31, 32, 45, 58, 59, 70, 83]] = np.nan
    assert compute_rms_error(fill_surface(samples)[0], truth, np.isnan(samples)) < 0.7 * compute_rms_error(
        interpolate_linear(samples), truth, np.isnan(samples)
    )


def test_grid_reconstructs_ridges_in_any_direction():
    y, x = np.mgrid[:80, :80]
    samples = add_gaps(truth := np.tanh(3 * np.sin(np.hypot(y + 9, x + 20) / 2.5)), 0.5)
    missing_mask = np.isnan(samples)
    assert compute_rms_error(fill_offline(samples, profile="grid")[0], truth, missing_mask) < 0.2 * compute_rms_error(
        interpolate_linear(samples), truth, missing_mask
    )


@offline_and_online
def test_intervals_cover_95_percent_and_widen_at_noisy_outer_beams(fill_surface):
    samples = add_gaps(truth := make_seabed(200, noise_std=np.where(np.arange(64) < 16, 0.2, 0.02)))
    (values, std), missing_mask = fill_surface(samples), np.isnan(samples)
    assert 0.92 < np.mean((np.abs(values - truth) < 1.96 * std)[missing_mask]) < 0.985
    assert np.median(std[:, :12][missing_mask[:, :12]]) > 4 * np.median(std[:, 24:][missing_mask[:, 24:]])


@offline_and_online
def test_std_grows_towards_center_of_gap(fill_surface):
    samples = make_seabed()
    samples[50:80] = np.nan
    edge_std, inner_std, center_std = np.median(fill_surface(samples)[1][[50, 52, 64]], axis=1)
    assert 0 < 1.3 * edge_std < inner_std < center_std


@offline_and_online
@pytest.mark.parametrize(("region", "offset"), [(np.s_[40, 30], 8), (np.s_[40:42, 30:32], -1e9), (np.s_[40], 1e300)])
def test_outliers_do_not_corrupt_fills_in_other_pings(fill_surface, region, offset):
    samples = add_gaps(truth := make_seabed())
    samples[region] = truth[region]
    corrupted_samples, missing_mask = samples.copy(), np.isnan(samples)
    corrupted_samples[region] += offset
    values = fill_surface(corrupted_samples)[0]
    np.testing.assert_array_equal(values[region], corrupted_samples[region])
    assert compute_rms_error(values, truth, missing_mask) < 1.1 * compute_rms_error(
        fill_surface(samples)[0], truth, missing_mask
    )


def test_online_model_recovers_from_long_run_of_corrupt_frames():
    samples = add_gaps(truth := make_seabed(260))
    corrupted_samples, late_gap_mask = samples.copy(), np.isnan(samples) & (np.arange(260) > 200)[:, None]
    corrupted_samples[30:110] += np.random.default_rng(2).normal(0, 1e12, (80, 64))
    assert compute_rms_error(fill_online(corrupted_samples)[0], truth, late_gap_mask) < 1.2 * compute_rms_error(
        fill_online(samples)[0], truth, late_gap_mask
    )


@offline_and_online
@pytest.mark.parametrize(("unit", "offset"), [(1e3, 4e6), (1e-9, 0)])
def test_result_is_invariant_to_unit_and_offset(fill_surface, unit, offset):
    samples = add_gaps(make_seabed(40, 32))
    (values, std), (converted_values, converted_std) = fill_surface(samples), fill_surface(samples * unit + offset)
    np.testing.assert_allclose((converted_values - offset) / unit, values, atol=1e-4, rtol=0)
    np.testing.assert_allclose(converted_std / unit, std, rtol=1e-2)


@offline_and_online
def test_result_is_bit_identical_for_any_thread_count(fill_surface):
    samples = add_gaps(make_seabed(40, 32))
    with threadpool_limits(1):
        expected = fill_surface(samples)
    with threadpool_limits(2):
        np.testing.assert_array_equal(fill_surface(samples), expected)


@offline_and_online
def test_pings_across_long_time_jump_are_not_neighbors(fill_surface):
    samples = np.vstack((make_seabed(40), make_seabed(40, seed=1)))
    times = np.arange(80.0) + 5000 * (np.arange(80) >= 40)
    samples[39:41, 10:54:2] = np.nan
    shifted_samples = samples.copy()
    shifted_samples[:40] += 1
    np.testing.assert_allclose(
        fill_surface(shifted_samples, times=times)[0][40], fill_surface(samples, times=times)[0][40], atol=0.01
    )


@pytest.mark.parametrize("memory", [128, 10_000])
def test_online_model_is_kept_through_complete_pings(memory):
    later_samples = make_seabed(300)
    later_samples[-1, ::4] = np.nan
    after_low_noise, after_high_noise = (
        fill_online(np.vstack((add_gaps(make_seabed(50, noise_std=noise_std)), later_samples)), memory=memory)[1]
        for noise_std in (0.01, 0.3)
    )
    assert not np.allclose(after_low_noise[-1], after_high_noise[-1], rtol=0.01)


@pytest.mark.parametrize("is_online", [False, True])
def test_spectrum_has_noise_variance_as_floor_and_few_signal_components(is_online):
    samples, profile = add_gaps(make_seabed(noise_std=0.2), 0.05), Swath()
    if is_online:
        (estimator := profile.create_online_estimator(64)).push_frames(samples, None)
        estimate = estimator.pull_estimate(len(samples), np.isnan(samples))
    else:
        estimate = profile.estimate_missing(samples, np.isnan(samples), None)
    eigenvalues, component_count = estimate.compute_spectrum()
    assert len(eigenvalues) == (63 if is_online else 81) and (np.diff(eigenvalues) <= 0).all()
    assert 2 <= component_count <= 20 and np.median(eigenvalues) == pytest.approx(0.2**2, rel=0.4)


@pytest.mark.parametrize("complete_count", [0, 150])
def test_online_model_is_reset_after_outage(complete_count):
    later_samples = np.vstack((make_seabed(150)[:complete_count], add_gaps(make_seabed(40))))
    times = np.arange(90.0 + complete_count) + 1e5 * (np.arange(90 + complete_count) >= 50)
    after_low_noise, after_high_noise = (
        fill_online(np.vstack((add_gaps(make_seabed(50, noise_std=noise_std)), later_samples)), times=times)[0]
        for noise_std in (0.01, 0.3)
    )
    np.testing.assert_allclose(after_low_noise[60:], after_high_noise[60:], atol=1e-3, rtol=0)


@offline_and_online
@given(
    height=st.integers(1, 13),
    width=st.integers(1, 13),
    missing_fraction=st.floats(0, 0.9),
    amplitude=st.sampled_from([0, 1]),
)
def test_tiny_and_constant_surfaces_get_bounded_fills(fill_surface, height, width, missing_fraction, amplitude):
    truth = 7 + amplitude * make_seabed(height, width)
    samples = add_gaps(truth, missing_fraction)
    samples[0, 0] = truth[0, 0]
    values, std = fill_surface(samples)
    assert np.isfinite(std).all() and np.abs(values - truth).max() <= 2 * np.ptp(truth)


def test_plane_is_filled_exactly_across_tiles_and_wide_gaps():
    truth = np.add.outer(0.3 * np.arange(700), -0.2 * np.arange(700))
    samples = truth.copy()
    samples[300:400, 320:380], samples[5::97, 3::89] = np.nan, np.nan
    np.testing.assert_allclose(fill_offline(samples, profile="grid")[0], truth, atol=0.02)


def test_empty_margin_stays_unfilled_and_does_not_degrade_fills():
    samples = add_gaps(truth := make_seabed(), 0.05)
    padded_values = np.pad(samples, 500, constant_values=np.nan)
    result = streamer.fill(padded_values, profile="grid")
    filled_mask = (result.flags == streamer.Flag.FILLED)[500:-500, 500:-500]
    assert filled_mask.sum() == (result.flags == streamer.Flag.FILLED).sum() > 250
    assert compute_rms_error(result.values[500:-500, 500:-500], truth, filled_mask) < 0.04


@settings(max_examples=12)
@given(st.lists(st.tuples(st.integers(0, 120), st.floats(0, 1)), min_size=1, max_size=5))
def test_any_push_and_pull_sizes_fill_every_gap(calls):
    samples = add_gaps(truth := make_seabed(sum(frame_count for frame_count, _ in calls) + 12, 12), 0.1)
    stream, pushed_count, results = streamer.Reconstructor("swath", channels=12, **FILL_ALL), 12, []
    stream.push(samples[:12])
    for frame_count, pull_fraction in calls:
        stream.push(samples[pushed_count : pushed_count + frame_count])
        pushed_count += frame_count
        results.append(stream.pull(round(pull_fraction * stream.pending_frame_count)))
    values = np.vstack([result.values for result in (*results, stream.flush())])
    assert compute_rms_error(values, truth, np.isnan(samples)) < 0.1


def test_online_memory_is_bounded():
    stream, block, allocated_bytes = streamer.Reconstructor("swath", channels=64), make_seabed(500), []
    block[250, 30] = np.nan
    tracemalloc.start()
    for _ in range(12):
        stream.process(block)
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert allocated_bytes[-1] < allocated_bytes[3] + block.nbytes


@pytest.mark.parametrize(
    "setting", [{"mosaic": (3, 5)}, {"components": 4}, {"ridge": 3}, {"memory": 4}, {"refresh": 4}]
)
def test_each_setting_takes_effect(setting):
    samples = add_gaps(truth := make_seabed(40, 32))
    values = fill_online(samples, **setting)[0]
    assert (
        not np.array_equal(values, fill_online(samples)[0])
        and compute_rms_error(values, truth, np.isnan(samples)) < 0.15
    )


@pytest.mark.parametrize("setting", [{"mosaic": (40, 40)}, {"components": 0}, {"ridge": math.nan}, {"refresh": 0}])
def test_invalid_setting_is_named_in_error(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        fill_offline(make_seabed(), **setting)


@offline_and_online
@pytest.mark.parametrize("height_steps", [12, 20])
def test_moderate_spike_does_not_bias_adjacent_fill(fill_surface, height_steps):
    samples = add_gaps(truth := make_seabed(), 0.05)
    spikes, adjacent = np.s_[12::8, 6::12], np.s_[12::8, 7::12]
    samples[12::8], samples[adjacent] = truth[12::8], np.nan
    corrupted_samples = samples.copy()
    corrupted_samples[spikes] += height_steps * np.median(np.abs(np.diff(truth)))
    assert compute_rms_error(fill_surface(corrupted_samples)[0], truth, adjacent) < 3.5 * compute_rms_error(
        fill_surface(samples)[0], truth, adjacent
    )


@offline_and_online
def test_recurring_returns_are_filled_from_similar_pings(fill_surface):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(12, 64))[rng.integers(12, size=160)] + rng.normal(0, 0.02, (160, 64))
    samples = add_gaps(truth, 0.15)
    assert (
        compute_rms_error(fill_surface(samples)[0], truth, np.isnan(samples) & (np.arange(160) > 80)[:, None])
        < 0.7 * truth.std()
    )


def test_rarely_observed_outer_beam_is_filled_online_from_its_last_sample():
    samples = make_seabed(40)
    samples[:, :24] = np.nan
    samples[15, :4] = 30 + np.arange(4) / 50
    assert np.abs(fill_online(samples, lookahead=0)[0][30, :4] - 30).max() < 0.5 * (50 - 30)
