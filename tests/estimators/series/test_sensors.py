import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal

import streamer
from streamer import Flag
from streamer.estimators.series.sensors import Sensors
from streamer.repair.offline import RepairedArrays

FILL_ALL = {"max_gap": math.inf, "extend_edges": True}


def make_vehicle_series(frame_count=600, seed=0):
    """Return roll and heave as sums of sine waves, and depth as a noisy random walk."""
    rng, times = np.random.default_rng(seed), np.arange(frame_count)[:, None]
    waves = np.sin(times[:, :, None] * rng.uniform(0.08, 0.2, (2, 4)) + rng.uniform(0, 7, (2, 4))).sum(2)
    depth = rng.normal(0, 0.05, (frame_count, 1)).cumsum(0) + rng.normal(0, 0.2, (frame_count, 1))
    return np.hstack((waves + rng.normal(0, 1e-3, waves.shape), depth))


def add_gaps(truth, missing_fraction=0.15, whole_frames=False, seed=1):
    missing_mask = (
        np.random.default_rng(seed).random((len(truth), 1) if whole_frames else truth.shape) < missing_fraction
    )
    missing_mask[[0, -1]] = False
    return np.where(missing_mask, np.nan, truth)


def fill_offline(samples, times=None, **settings):
    return streamer.fill(samples, profile="sensors", times=times, **settings)


def fill_online(samples, times=None, lookahead=4, block_frames=8, **settings):
    stream = streamer.Reconstructor("sensors", channels=samples[0].size, lookahead=lookahead, **settings)
    blocks = [slice(start, start + block_frames) for start in range(0, len(samples), block_frames)]
    results = [stream.process(samples[block], times=None if times is None else times[block]) for block in blocks] + [
        stream.flush()
    ]
    return RepairedArrays(
        *(np.concatenate([getattr(result, name) for result in results]) for name in ("values", "flags", "std"))
    )


def interpolate_linear(samples, times=None):
    times = np.arange(len(samples)) if times is None else times
    signals = samples.reshape(len(samples), -1).T
    return np.transpose(
        [np.interp(times, times[np.isfinite(signal)], signal[np.isfinite(signal)]) for signal in signals]
    ).reshape(samples.shape)


def compute_rms(errors):
    return np.sqrt(np.mean(errors**2, axis=0))


def make_intermittent_series(signal_type, seed):
    """Return channels that are constant and then change, like a vehicle's switches and thrusters."""
    rng, times = np.random.default_rng(seed), np.arange(400)[:, None]
    return {
        "pulses": 1.0 * (rng.random((400, 3)) < 0.02),
        "switches": np.sign(np.sin(times * rng.uniform(0.02, 0.3, 3))),
        "onset": np.sin(0.2 * times) * (times > 133) + rng.normal(0, 1e-6, (400, 3)),
    }[signal_type]


offline_and_online = pytest.mark.parametrize("fill_series", [fill_offline, fill_online])


@pytest.mark.parametrize("seed", range(3))
def test_missing_frames_have_lower_error_offline_than_online_than_linear(seed):
    truth = make_vehicle_series(seed=seed)
    samples = add_gaps(truth, 0.1, whole_frames=True, seed=seed)
    errors = [
        compute_rms(values - truth)
        for values in (
            fill_offline(samples).values,
            fill_online(samples, block_frames=1).values,
            interpolate_linear(samples),
        )
    ]
    assert (errors[1] < [0.5, 0.5, 1] * errors[2]).all() and (errors[0] < 1.02 * errors[1]).all()


@pytest.mark.parametrize("signal_type", ["pulses", "switches", "onset"])
def test_online_fills_stay_bounded_when_constant_channel_changes(signal_type):
    for seed in range(20, 40):
        truth = make_intermittent_series(signal_type, seed)
        missing_mask = np.repeat(np.random.default_rng(seed).random((100, 1 + 2 * (seed % 2))) < 0.4, 4, axis=0)
        values = fill_online(np.where(missing_mask, np.nan, truth), lookahead=0).values
        assert np.nanmax(np.abs(values - truth)) < 2 * np.ptp(truth)


def test_forecast_has_lower_error_than_zero_order_hold():
    truth = make_vehicle_series()
    samples = add_gaps(truth, whole_frames=True)
    hold_estimate = samples[np.maximum.accumulate(np.arange(600) * np.isfinite(samples[:, 0]))]
    assert (
        compute_rms(fill_online(samples, lookahead=0, block_frames=1).values - truth)
        < [0.2, 0.2, 0.95] * compute_rms(hold_estimate - truth)
    ).all()


@offline_and_online
def test_single_channel_gap_is_reconstructed_from_regressor_channel(fill_series):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(500, 6)).cumsum(0)
    truth[:, 1] = 100 - 3 * truth[:, 4] + rng.normal(0, 0.02, 500)
    samples = truth.copy()
    samples[300:315, 1] = samples[400:415, 4] = np.nan
    assert np.abs(fill_series(samples).values - truth).max() < 0.2
    assert np.abs(fill_series(samples, partners=0).values - truth).max() > 2


def test_fill_reproduces_frames_that_logger_repeats():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(300, 4)).cumsum(0).repeat(rng.integers(1, 4, 300), axis=0)
    samples = add_gaps(truth)
    assert (
        compute_rms(fill_offline(samples).values - truth) < 0.9 * compute_rms(interpolate_linear(samples) - truth)
    ).all()


@offline_and_online
def test_std_is_calibrated_and_tracks_volatility(fill_series):
    rng, volatile_mask = np.random.default_rng(0), np.arange(2400) % 400 < 200
    truth = (rng.normal(size=(2400, 2)) * np.where(volatile_mask, 10, 1)[:, None]).cumsum(0)
    result = fill_series(add_gaps(truth, whole_frames=True))
    filled_mask = result.flags[:, 0] == Flag.FILLED
    assert 0.92 < np.mean((np.abs(result.values - truth) < 1.96 * result.std)[filled_mask]) < 0.98
    assert np.median(result.std[filled_mask & volatile_mask]) > 6 * np.median(result.std[filled_mask & ~volatile_mask])


@offline_and_online
def test_result_is_invariant_to_channel_unit_and_offset(fill_series):
    samples, units, offsets = add_gaps(make_vehicle_series(300)), np.array([1e-9, -1000, 3]), np.array([0, 4e6, -4000])
    original, converted_result = fill_series(samples), fill_series(samples * units + offsets)
    assert_allclose((converted_result.values - offsets) / units, original.values, atol=1e-6)
    assert_allclose(converted_result.std / np.abs(units), original.std, atol=1e-6)


@offline_and_online
@pytest.mark.parametrize("frame_count", [4, 12, 200])
def test_unevenly_sampled_straight_line_is_filled_exactly(fill_series, frame_count):
    times = np.random.default_rng(0).choice([0, 0.3, 1, 1.1, 2.5], frame_count, p=[0.1, 0.2, 0.3, 0.2, 0.2]).cumsum()
    samples = add_gaps(truth := 7 - 0.3 * times, 0.2)
    samples[2] = np.nan
    assert_allclose(
        (
            fill_online(samples, times, block_frames=frame_count)
            if fill_series is fill_online
            else fill_series(samples, times)
        ).values,
        truth,
    )


def test_uneven_times_are_used_when_accurate_and_ignored_when_jitter():
    times = np.arange(400) + np.random.default_rng(0).uniform(-0.4, 0.4, 400)
    for truth in (np.sin(times / 8), np.sin(np.arange(400) / 8)):
        samples = add_gaps(truth)
        assert compute_rms(fill_offline(samples, times).values - truth) < 0.15 * compute_rms(
            interpolate_linear(samples, times) - truth
        )


@offline_and_online
@pytest.mark.parametrize("height", [3, 1e4, -1e300])
@pytest.mark.parametrize("frames", [[199], [203], [197, 198], [205]])
def test_spike_does_not_corrupt_adjacent_or_later_fills(fill_series, height, frames):
    truth = make_vehicle_series(320)[:, :2]
    samples = truth.copy()
    samples[200:203] = samples[300:303] = np.nan
    samples[frames, 0] += height
    result = fill_series(samples)
    assert np.abs(result.values - truth)[result.flags > 0].max() < 0.05
    assert_array_equal(result.values[frames], samples[frames])


@offline_and_online
@pytest.mark.parametrize("height", [10, 1e6])
def test_fills_adjacent_to_step_do_not_ring(fill_series, height):
    truth = make_vehicle_series(300)[:, 0] + height * (np.arange(300) >= 200)
    samples = truth.copy()
    samples[[196, 197, 204, 205]] = np.nan
    assert np.abs(fill_series(samples).values - truth).max() < 0.05


@offline_and_online
def test_constant_quantized_sparse_and_empty_channels_do_not_degrade_other_channels(fill_series):
    wave, frames = make_vehicle_series()[:, 0], np.arange(600)
    truth = np.column_stack((wave, np.full(600, 4.8), np.rint(frames / 70), np.sin(frames / 40), wave))
    samples = add_gaps(truth)
    samples[frames % 10 > 0, 3], samples[::10, 3], samples[:, 4] = np.nan, truth[::10, 3], np.nan
    result = fill_series(samples, extend_edges=True, **{"lookahead": 25} if fill_series is fill_online else {})
    errors, baseline = (
        compute_rms((result.values - truth)[100:590, :4]),
        compute_rms((interpolate_linear(samples[:, :4]) - truth[:, :4])[100:590]),
    )
    assert (errors <= [0.2, 1, 2.1, 0.3] * baseline).all() and (result.values[:, 2] % 1 == 0).all()
    assert np.isnan(result.values[:, 4]).all() and (result.flags[:, 4] == Flag.UNFILLED).all()
    assert (result.std[result.flags == Flag.FILLED] > 0).all()


@offline_and_online
@pytest.mark.parametrize("outage_type", ["empty_frames", "time_jump"])
def test_outage_is_left_unfilled_and_resets_model(fill_series, outage_type):
    later_samples, empty_frames = (
        add_gaps(make_vehicle_series(96)),
        np.full((400 if outage_type == "empty_frames" else 0, 3), np.nan),
    )
    results = []
    for earlier_samples in (make_vehicle_series(304, seed=5), 1000 * np.random.default_rng(0).normal(size=(304, 3))):
        samples = np.vstack((add_gaps(earlier_samples), empty_frames, later_samples))
        times = (
            np.arange(len(samples)) + 3600.0 * (np.arange(len(samples)) >= 304) if outage_type == "time_jump" else None
        )
        results.append(fill_series(samples, times))
    assert_array_equal(results[0].values[-96:], results[1].values[-96:])
    assert (
        np.isfinite(results[0].values[-96:]).all() and np.isnan(results[0].values[324 : 304 + len(empty_frames)]).all()
    )


@pytest.mark.parametrize("gap_frames", [300, 1100, 5000])
def test_long_gap_is_filled_when_allowed_and_std_grows_towards_its_center(gap_frames):
    truth = np.random.default_rng(0).normal(size=gap_frames + 400).cumsum()
    samples = np.where((np.arange(len(truth)) - 200) // gap_frames == 0, np.nan, truth)
    for result in (fill_offline(samples, **FILL_ALL), fill_online(samples, block_frames=100, **FILL_ALL)):
        assert (np.abs(result.values - truth) <= 5 * result.std).all()
        assert result.std[200 + gap_frames // 2] > 3 * result.std[200]


def test_model_adapts_when_long_series_changes():
    frames = np.arange(8000)
    truth = np.where(frames < 4000, np.random.default_rng(0).normal(size=8000), np.sin(frames / 2))
    assert compute_rms((fill_offline(add_gaps(truth)).values - truth)[6000:]) < 1e-3


def test_hundreds_of_channels_are_filled():
    truth = np.hstack([make_vehicle_series(80, seed)[:, :2] for seed in range(125)])
    samples = add_gaps(truth)
    assert compute_rms((fill_offline(samples).values - truth).ravel()) < 0.2 * compute_rms(
        (interpolate_linear(samples) - truth).ravel()
    )


@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=14), elements=st.floats() | st.just(np.nan)),
    st.booleans(),
)
def test_any_small_series_gets_finite_fills_in_each_observed_channel(samples, has_times):
    times = np.random.default_rng(0).integers(3, size=len(samples)).cumsum() if has_times else None
    observed_mask = np.isfinite(samples)
    for result in (fill_offline(samples, times, **FILL_ALL), fill_online(samples, times, lookahead=14, **FILL_ALL)):
        assert_array_equal(result.values[observed_mask], samples[observed_mask])
        assert (
            np.isfinite(result.values[:, observed_mask.any(0)]).all()
            and np.isfinite(result.std[:, observed_mask.any(0)]).all()
        )


@settings(max_examples=12)
@given(st.lists(st.tuples(st.sampled_from([1, 7, 90, 2500]), st.floats(0, 1)), min_size=1, max_size=3))
def test_any_push_and_pull_sizes_give_accurate_fills(calls):
    truth, stream, results = np.sin(np.arange(7600) / 9), streamer.Reconstructor("sensors"), []
    samples, pushed_count = np.where(np.arange(7600) % 41 == 40, np.nan, truth), 0
    for frame_count, pull_fraction in calls:
        stream.push(samples[pushed_count : (pushed_count := pushed_count + frame_count)])
        results.append(stream.pull(int(pull_fraction * stream.pending_frame_count)))
    stream.push(samples[pushed_count : (pushed_count := pushed_count + 2 + (pushed_count % 41 == 39))])
    assert_allclose(
        np.concatenate([result.values for result in [*results, stream.flush()]]), truth[:pushed_count], atol=2e-3
    )


def test_stream_is_deterministic_and_its_memory_is_bounded():
    samples, stream = add_gaps(make_vehicle_series(2000), 0.002), streamer.Reconstructor("sensors", channels=3)
    assert_array_equal(fill_online(samples).values, fill_online(samples).values)
    tracemalloc.start()
    for _ in range(100):
        stream.process(make_vehicle_series(2000))
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert allocated_bytes < 2e6


def estimate_offline(profile, samples):
    return profile.estimate_missing(samples.copy(), np.isnan(samples), None)


def estimate_online(profile, samples):
    estimator = profile.create_online_estimator(samples.shape[1])
    estimator.push_frames(samples.copy(), None)
    return estimator.pull_estimate(len(samples), np.isnan(samples))


@pytest.mark.parametrize("estimate_series", [estimate_offline, estimate_online])
@pytest.mark.parametrize("tone_count", [1, 2])
def test_spectrum_retains_two_components_per_tone(estimate_series, tone_count):
    tones = np.sin(np.arange(600)[:, None] * [0.5, 1.3][:tone_count]).sum(1, keepdims=True)
    samples = add_gaps(tones + np.random.default_rng(0).normal(0, 1e-3, tones.shape), 0.02)
    eigenvalues, component_count = estimate_series(Sensors(ridge=1e-2), samples).compute_spectrum()
    assert component_count == 2 * tone_count and len(eigenvalues) == Sensors().mosaic - 2
    assert (np.diff(eigenvalues) <= 0).all() and 0 < eigenvalues[component_count:].sum() < 1e-3 * eigenvalues.sum()


@pytest.mark.parametrize("settings", [{}, {"components": 3}, {"mosaic": 2, "partners": 0}])
def test_spectrum_has_suppressed_components(settings):
    eigenvalues, component_count = estimate_offline(
        Sensors(**settings), add_gaps(make_vehicle_series())
    ).compute_spectrum()
    assert component_count < len(eigenvalues) and component_count <= settings.get("components", math.inf)


def test_linear_fill_of_long_gap_has_no_spectrum():
    samples = np.where(np.arange(1500) // 1200 == 0, np.nan, 1.0)[:, None]
    assert estimate_offline(Sensors(**FILL_ALL), samples).compute_spectrum is None
