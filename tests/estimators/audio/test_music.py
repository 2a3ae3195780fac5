"""Tests the music profile, and through it the online estimator and offline driver that both audio profiles use."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamer
from streamer import Flag, Reconstructor
from streamer.repair.offline import RepairedArrays

RATE, PACKET_LENGTH = 16000, 64
BLEND_LENGTH = RATE // 400
parametrize_modes = pytest.mark.parametrize("lookahead", [0, PACKET_LENGTH, None], ids=["live", "lookahead", "offline"])


def make_chord(sample_count=12800, seed=0, noise_std=0.003):
    """Return a sum of partials whose phases follow random walks, plus white noise."""
    rng = np.random.default_rng(seed)
    phases = np.cumsum(rng.uniform(0.04, 0.9, 12) + rng.normal(0, 0.004, (sample_count, 12)), axis=0)
    return (np.sin(phases) * rng.uniform(0.02, 0.1, 12)).sum(1) + rng.normal(0, noise_std, sample_count)


def make_gap_mask(sample_count, *runs):
    missing_mask = np.zeros(sample_count, bool)
    for start, gap_length in runs:
        missing_mask[start : start + gap_length] = True
    return missing_mask


def make_packet_loss_mask(sample_count, loss_fraction=0.1, packet_length=PACKET_LENGTH):
    packet_mask = np.random.default_rng(1).random(sample_count // packet_length) < loss_fraction
    packet_mask[: 2560 // packet_length] = packet_mask[-2:] = False
    return np.repeat(packet_mask, packet_length)


def repair_signal(samples, missing_mask, lookahead=0, packet_length=PACKET_LENGTH, rate=RATE, **settings):
    """Repair `samples` as a live stream, or offline if `lookahead` is None."""
    if lookahead is None:
        return streamer.fill(samples, missing_mask, profile="music", rate=rate, **settings)
    reconstructor = Reconstructor("music", rate=rate, channels=samples[0].size, lookahead=lookahead, **settings)
    results = [
        reconstructor.process(samples[i : i + packet_length], missing_mask[i : i + packet_length])
        for i in range(0, len(samples), packet_length)
    ]
    return concatenate_results([*results, reconstructor.flush()])


def concatenate_results(results):
    std = None if results[0].std is None else np.concatenate([result.std for result in results])
    return RepairedArrays(
        np.concatenate([result.values for result in results]), np.concatenate([result.flags for result in results]), std
    )


def compute_error_db(values, truth, scored_mask):
    return 10 * np.log10(np.sum((values - truth)[scored_mask] ** 2.0) / np.sum(truth[scored_mask] ** 2.0) + 1e-30)


def test_error_decreases_with_lookahead():
    signal, missing_mask = make_chord(), make_packet_loss_mask(12800)
    live_error_db, lookahead_error_db, offline_error_db = (
        compute_error_db(repair_signal(signal, missing_mask, lookahead).values, signal, missing_mask)
        for lookahead in (0, PACKET_LENGTH, None)
    )
    assert offline_error_db + 0.5 < lookahead_error_db + 0.3 < live_error_db < -18


@parametrize_modes
@pytest.mark.parametrize(
    ("rate", "packet_length"), [(8000, 160), (44100, 2205), (48000, 16), (48000, 960), (96000, 512)]
)
@pytest.mark.parametrize("frequency_hz", [100, 997, 3500])
def test_pure_tone_continues_in_phase(lookahead, rate, packet_length, frequency_hz):
    start = rate // 2 // packet_length * packet_length
    t = np.arange(start + 4 * packet_length)
    signal = np.rint(16000 * np.sin(2 * np.pi * frequency_hz / rate * t + 1)).astype(np.int16)
    missing_mask = make_gap_mask(len(signal), (start, packet_length))
    extended_mask = make_gap_mask(len(signal), (start, 2 * packet_length))
    result = repair_signal(signal, missing_mask, lookahead and packet_length, start + packet_length, rate)
    values = result.values.astype(float)
    assert compute_error_db(values, signal, missing_mask) < -40
    assert compute_error_db(values, signal, extended_mask) < -40


@parametrize_modes
@pytest.mark.parametrize("gap_length", [1, PACKET_LENGTH])
def test_silence_is_filled_with_exact_zeros_even_soon_after_a_sound(lookahead, gap_length):
    signal = np.r_[make_chord(3200) + 0.01, np.zeros(1600)]
    result = repair_signal(signal, make_gap_mask(len(signal), (3712, gap_length)), lookahead)
    assert np.array_equal(result.values, signal) and np.count_nonzero(result.flags) == gap_length


@parametrize_modes
@pytest.mark.parametrize(("scale", "offset"), [(2.0**31, 0), (1e-12, 0), (1, 100)])
def test_fills_are_equivariant_under_scale_and_offset(lookahead, scale, offset):
    signal, missing_mask = make_chord(6400), make_packet_loss_mask(6400) | make_gap_mask(6400, (1000, 1), (2000, 5))
    baseline = repair_signal(signal, missing_mask, lookahead, std=True)
    transformed_output = repair_signal(signal * scale + offset, missing_mask, lookahead, std=True)
    assert (transformed_output.values - offset) / scale == pytest.approx(baseline.values, abs=1e-5)
    assert transformed_output.std / scale == pytest.approx(baseline.std, abs=1e-5)


@parametrize_modes
@pytest.mark.parametrize("is_scattered", [False, True])
def test_std_covers_most_errors_and_is_not_overestimated(lookahead, is_scattered):
    signal = make_chord(noise_std=0.01)
    missing_mask = make_packet_loss_mask(len(signal), 0.2, 1) if is_scattered else make_packet_loss_mask(len(signal))
    result = repair_signal(signal, missing_mask, lookahead, std=True)
    z_scores = np.abs(result.values - signal)[missing_mask] / result.std[missing_mask]
    assert np.mean(z_scores < 1.96) > 0.92 and np.mean(z_scores > 0.5) > 0.2


@parametrize_modes
def test_scattered_fills_are_15_db_better_than_linear_interpolation(lookahead):
    signal, missing_mask, t = make_chord(6400), make_packet_loss_mask(6400, 0.3, 1), np.arange(6400)
    linear_error_db = compute_error_db(np.interp(t, t[~missing_mask], signal[~missing_mask]), signal, missing_mask)
    values = repair_signal(signal, missing_mask, lookahead).values
    assert compute_error_db(values, signal, missing_mask) < linear_error_db - 15


@parametrize_modes
@pytest.mark.parametrize("loss_fraction", [0.8, 0.97])
def test_fills_are_bounded_under_high_loss(lookahead, loss_fraction):
    signal = make_chord(5120)
    values = repair_signal(signal, make_packet_loss_mask(5120, loss_fraction, 1), lookahead).values
    assert np.abs(values).max() < 2 * np.abs(signal).max()


@parametrize_modes
@pytest.mark.parametrize(("loss_fraction", "packet_length"), [(0.98, 1), (0.85, 1), (0.9, 8)])
def test_fills_under_high_loss_are_no_worse_than_the_signal_mean(lookahead, loss_fraction, packet_length):
    rng = np.random.default_rng(0)
    signal = np.sin(np.cumsum(1.5 + rng.normal(0, 0.5, 12000)))  # the phase decorrelates within a few samples
    missing_mask = np.repeat(rng.random(len(signal) // packet_length) < loss_fraction, packet_length)
    result = repair_signal(signal + 5, missing_mask, lookahead, rate=4000, std=True)
    scored_mask = (result.flags == Flag.FILLED) & (np.arange(len(signal)) > 4000)
    assert compute_error_db(result.values - 5, signal, scored_mask) < 0.5
    assert np.mean(np.abs(result.values - 5 - signal)[scored_mask] < 1.96 * result.std[scored_mask]) > 0.8


@parametrize_modes
def test_high_loss_shrinks_only_the_unpredictable_channel(lookahead):
    rng = np.random.default_rng(0)
    samples = np.column_stack([np.sin(0.01 * np.arange(6400)), rng.normal(size=6400)])
    missing_mask = rng.random(6400) < 0.85
    values = repair_signal(samples, missing_mask, lookahead, rate=4000).values
    scored_mask = missing_mask & (np.arange(6400) > 2000)
    scored_mask[-50:] = False
    assert compute_error_db(values[:, 0], samples[:, 0], scored_mask) < -20 and np.std(values[scored_mask, 1]) < 0.5


@parametrize_modes
def test_onset_inside_a_gap_causes_no_overshoot(lookahead):
    t = np.arange(6400)
    signal = 0.001 * np.sin(0.05 * t) + (t > 4000) * np.sin(1.3 * t)
    assert np.abs(repair_signal(signal, make_gap_mask(6400, (3840, 256), (4160, 128)), lookahead).values).max() < 1.5


def test_only_extrapolated_gap_is_blended_and_only_for_blend_length():
    signal, missing_mask = make_chord(6400, noise_std=0.02), make_gap_mask(6400, (3200, 3 * PACKET_LENGTH))
    extrapolation_result, interpolation_result = (
        repair_signal(signal, missing_mask),
        repair_signal(signal, missing_mask, BLEND_LENGTH),
    )
    assert np.flatnonzero(extrapolation_result.flags == Flag.BLENDED).tolist() == list(range(3392, 3392 + BLEND_LENGTH))
    assert np.array_equal(
        extrapolation_result.values[extrapolation_result.flags == 0], signal[extrapolation_result.flags == 0]
    )
    assert np.array_equal(interpolation_result.values[~missing_mask], signal[~missing_mask])


@pytest.mark.parametrize("lookahead", [0, 5, PACKET_LENGTH, 1000])
@pytest.mark.parametrize("gap_length", [PACKET_LENGTH, 5 * PACKET_LENGTH + 7, 2000])
def test_fill_is_continuous_at_both_ends(lookahead, gap_length):
    t = np.arange(8000)
    signal = np.sin(0.03 * t + np.clip(t - 4000, 0, 64) / 32)  # the phase shifts by two radians inside the gap
    values = repair_signal(signal, make_gap_mask(8000, (3968, gap_length)), lookahead).values
    assert np.abs(np.diff(values)).max() < 0.15


@pytest.mark.parametrize("packet_length", [3, PACKET_LENGTH])
def test_long_gap_is_sustained_then_faded_then_unfilled(packet_length):
    signal = np.sin(0.1 * np.arange(10000))
    result = repair_signal(signal, make_gap_mask(10000, (4000, 5000)), packet_length=packet_length)
    peaks = np.abs(result.values[4000:8000]).reshape(25, -1).max(1)  # 10 ms each
    assert peaks[:5].min() > 0.8 and peaks.max() < 1.05 and (np.diff(peaks[6:]) < 0).all() and peaks[-1] < 0.1
    assert (result.flags[8000:9000] == Flag.UNFILLED).all() and np.array_equal(result.values[9000:], signal[9000:])


@parametrize_modes
def test_gap_after_an_unfilled_gap_is_filled_from_the_samples_between_them(lookahead):
    signal, missing_mask = make_chord(), make_gap_mask(12800, (1280, 6400), (10240, PACKET_LENGTH))
    values = repair_signal(signal, missing_mask, lookahead).values
    assert compute_error_db(values, signal, make_gap_mask(12800, (10240, PACKET_LENGTH))) < -12


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("outlier", [1e6, 1e30, 1.7e308])
def test_outlier_does_not_affect_later_fills(outlier):
    signal = make_chord(32000)
    missing_mask = make_packet_loss_mask(32000) & ~make_gap_mask(32000, (3200, PACKET_LENGTH))
    with_outlier = np.where(np.arange(32000) == 3260, outlier, signal)
    scored_mask = missing_mask & (np.arange(32000) > 24000)
    assert (
        compute_error_db(repair_signal(with_outlier, missing_mask).values, signal, scored_mask)
        < compute_error_db(repair_signal(signal, missing_mask).values, signal, scored_mask) + 1
    )


def test_offset_step_does_not_affect_later_fills():
    signal, missing_mask = make_chord(19200), make_packet_loss_mask(19200)
    step = 1000.0 * (np.arange(19200) > 3000)
    values = repair_signal(signal + step, missing_mask).values - step
    assert compute_error_db(values, signal, missing_mask & (np.arange(19200) > 12800)) < -18


@parametrize_modes
def test_stereo_image_is_preserved(lookahead):
    values = repair_signal(np.outer(make_chord(6400), [1, -0.4]), make_packet_loss_mask(6400), lookahead).values
    assert values[:, 1] == pytest.approx(-0.4 * values[:, 0], abs=1e-6)


@parametrize_modes
@pytest.mark.parametrize("delay", [0, 7])
def test_single_channel_gap_is_predicted_from_intact_channels(lookahead, delay):
    noise, other_noise = np.random.default_rng(0).normal(0, 0.1, (2, 6400))
    samples = np.column_stack([np.roll(noise, delay) - 0.5 * other_noise + 0.2 * make_chord(6400), noise, other_noise])
    missing_mask = np.outer(
        make_gap_mask(6400, (3200, PACKET_LENGTH), (3840, 20 * PACKET_LENGTH)), [True, False, False]
    )
    assert compute_error_db(repair_signal(samples, missing_mask, lookahead).values, samples, missing_mask) < -12


@parametrize_modes
def test_uncorrelated_channel_does_not_affect_fills(lookahead):
    samples = np.column_stack([make_chord(6400), np.random.default_rng(5).normal(size=6400)])
    missing_mask = make_packet_loss_mask(6400)
    stereo_values = repair_signal(samples, np.outer(missing_mask, [True, False]), lookahead).values[:, 0]
    assert np.array_equal(stereo_values, repair_signal(samples[:, 0], missing_mask, lookahead).values)


def test_gap_is_filled_when_its_regressor_channel_is_lost_mid_gap():
    samples = np.outer(make_chord(6400), [1, 0.5])
    missing_mask = np.column_stack(
        [make_gap_mask(6400, (3200, 3 * PACKET_LENGTH)), make_gap_mask(6400, (3264, PACKET_LENGTH))]
    )
    assert compute_error_db(repair_signal(samples, missing_mask).values, samples, missing_mask) < -15


@given(st.integers(0, 10000), st.sampled_from([7, 100, 1500]), st.sampled_from([0, 30, 2000]), st.integers(1, 2))
def test_random_pushes_and_pulls_give_complete_bounded_and_deterministic_fills(
    seed, max_block_length, lookahead, channel_count
):
    def run_stream():
        rng = np.random.default_rng(seed)
        reconstructor = Reconstructor("music", rate=RATE, channels=channel_count)
        results = []
        cursor = 0
        while cursor < len(samples):
            block = slice(cursor, cursor := cursor + rng.integers(1, max_block_length))
            reconstructor.push(samples[block], missing_mask[block])
            results.append(reconstructor.pull(max(reconstructor.pending_frame_count - rng.integers(lookahead + 1), 0)))
        return concatenate_results([*results, reconstructor.flush()])

    rng = np.random.default_rng(seed)
    samples = make_chord(1500, seed)[:, None] + rng.normal(0, 0.01, (1500, channel_count))
    runs = rng.integers((1, 1), (1200, 200), (channel_count, 4, 2)) // rng.choice(
        [1, 20], (channel_count, 4, 1), p=[0.7, 0.3]
    )
    missing_mask = np.column_stack([make_gap_mask(1500, *(channel_runs + 1)) for channel_runs in runs])
    result = run_stream()
    assert np.array_equal(result.flags == Flag.FILLED, missing_mask)
    assert np.abs(result.values).max() < 2 * np.abs(samples).max()
    assert np.array_equal(result.values[result.flags == 0], samples[result.flags == 0])
    assert np.array_equal(run_stream().values, result.values)


def test_memory_does_not_grow_with_the_stream():
    reconstructor = Reconstructor("music", rate=RATE, lookahead=256)
    signal = make_chord(4096)
    missing_mask = make_gap_mask(4096, (1000, 64), (2000, 3))
    tracemalloc.start()
    allocated_bytes = [
        (reconstructor.process(signal, missing_mask), tracemalloc.get_traced_memory()[0])[1] for _ in range(80)
    ]
    tracemalloc.stop()
    assert allocated_bytes[-1] < allocated_bytes[20] + 20_000


def test_long_period_is_predicted_only_with_a_longer_mosaic():
    signal = np.tile(np.random.default_rng(0).normal(size=1000), 24)
    missing_mask = make_gap_mask(len(signal), (23040, PACKET_LENGTH))
    short_error_db, long_error_db = (
        compute_error_db(repair_signal(signal, missing_mask, mosaic=mosaic).values, signal, missing_mask)
        for mosaic in (200, 2000)
    )
    assert long_error_db < -10 < short_error_db


def test_first_lost_packet_compiles_no_kernel():
    script = """
import gc, numba, numpy as np, streamer
def count_overloads():
    return sum(len(item.overloads) for item in gc.get_objects() if isinstance(item, numba.core.dispatcher.Dispatcher))
reconstructor = streamer.Reconstructor("music", rate=48000, channels=2, lookahead=128, std=True)
samples = np.sin(np.arange(40960.0) ** 1.1).repeat(2).reshape(-1, 2)
reconstructor.process(samples[:128])
initial_count = count_overloads()
samples[30000:30600] = samples[32000:32128, 0] = samples[35000:35003] = np.nan
for block in np.split(samples, 320):
    reconstructor.process(block)
raise SystemExit(count_overloads() - initial_count)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
