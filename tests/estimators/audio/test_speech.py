import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import butter, sosfilt

import streamer
from streamer import Flag
from streamer.estimators.audio.kernels import pitch
from streamer.estimators.audio.speech_predictor import SpeechPredictor
from streamer.repair.offline import RepairedArrays

RATE, PACKET_LENGTH = 16000, 320
parametrize_modes = pytest.mark.parametrize("mode", ["live", "lookahead", "offline"])


def make_vowel(rate=RATE, duration_seconds=0.4, frequency_hz=140, slope=0.0, noise_level=0.04, seed=0):
    """Return harmonics shaped by three formants, with a log period that grows by `slope` per second."""
    t = np.arange(int(duration_seconds * rate)) / rate
    pitch_contour_hz = frequency_hz * np.exp(-slope * (t - duration_seconds / 2))
    phase, harmonic_sum = 2 * np.pi * np.cumsum(pitch_contour_hz) / rate, np.zeros(len(t))
    for k in range(1, int(3000 / frequency_hz)):
        amplitude = sum(
            1 / (i + 1) / (1 + ((k * pitch_contour_hz - formant_hz) / 150) ** 2)
            for i, formant_hz in enumerate((500, 1400, 2500))
        )
        harmonic_sum += amplitude * np.cos(k * phase + 0.1 * k * k)
    return 0.1 * (harmonic_sum / harmonic_sum.std() + noise_level * np.random.default_rng(seed).normal(size=len(t)))


def make_utterance(seed=0):
    """Return syllables of random pitch and amplitude, separated by unvoiced noise."""
    rng, parts = np.random.default_rng(seed), []
    for _ in range(14):
        syllable = make_vowel(
            duration_seconds=rng.uniform(0.12, 0.25),
            frequency_hz=rng.uniform(100, 240),
            slope=rng.normal(),
            noise_level=0.1,
        )
        parts += [syllable * np.hanning(len(syllable)) ** 0.7 * rng.uniform(0.3, 1), 0.006 * rng.normal(size=900)]
    return np.concatenate(parts)


def make_gap_mask(samples, start, gap_length):
    return (np.arange(len(samples)) >= start) & (np.arange(len(samples)) < start + gap_length)


def make_packet_loss_mask(samples, packet_length=PACKET_LENGTH, seed=0):
    packet_mask = np.random.default_rng(seed).random(len(samples) // packet_length + 1) < 0.12
    packet_mask[: 1000 // packet_length] = packet_mask[-2:] = False
    return np.repeat(packet_mask, packet_length)[: len(samples)]


def repair_signal(samples, missing_mask, mode="live", rate=RATE, packet_length=PACKET_LENGTH, **settings):
    if mode == "offline":
        return streamer.fill(samples, missing_mask, profile="speech", rate=rate, **settings)
    lookahead = packet_length if mode == "lookahead" else 0
    reconstructor = streamer.Reconstructor(
        "speech", rate=rate, channels=samples[0].size, lookahead=lookahead, **settings
    )
    results = [
        reconstructor.process(samples[i : i + packet_length], missing_mask[i : i + packet_length])
        for i in range(0, len(samples), packet_length)
    ] + [reconstructor.flush()]
    attributes = zip(*((result.values, result.flags, result.std) for result in results), strict=True)
    return RepairedArrays(*(None if arrays[0] is None else np.concatenate(arrays) for arrays in attributes))


def compute_rms(signal):
    return np.sqrt(np.mean(signal**2))


def compute_error_db(values, truth, scored_mask):
    return 20 * np.log10(compute_rms((values - truth)[scored_mask]) / compute_rms(truth[scored_mask]) + 1e-15)


@parametrize_modes
@pytest.mark.parametrize("rate", [8000, 22050, 96000])
@pytest.mark.parametrize("frequencies_hz", [(50,), (440,), (3100.7,), (697, 1209)])
def test_tone_continues_in_phase_with_no_click(frequencies_hz, rate, mode):
    t, packet_length = np.arange(rate // 5) / rate, rate // 50
    signal = np.round(sum(9000 * np.sin(2 * np.pi * frequency_hz * t + 1) for frequency_hz in frequencies_hz))
    values = repair_signal(
        signal.astype(np.int16), make_gap_mask(signal, 5 * packet_length, packet_length), mode, rate, packet_length
    ).values
    assert compute_error_db(values, signal, make_gap_mask(signal, 5 * packet_length, packet_length + rate // 400)) < -40


@parametrize_modes
@pytest.mark.parametrize("vowel_length", [0, 1500])
def test_digital_silence_stays_exactly_silent(mode, vowel_length):
    signal = np.r_[make_vowel()[:vowel_length], np.zeros(3200)]
    assert not repair_signal(signal, make_gap_mask(signal, 1920, 640), mode).values[vowel_length:].any()


@pytest.mark.parametrize(("mode", "max_error_db"), [("live", -12), ("lookahead", -14), ("offline", -14)])
@pytest.mark.parametrize("rate", [8000, 16000, 48000, 96000])
@pytest.mark.parametrize("slope", [-0.5, 0.5])
def test_gliding_vowel_is_predicted_at_any_rate(slope, rate, mode, max_error_db):
    signal, packet_length = make_vowel(rate, 0.2, slope=slope), rate // 50
    missing_mask = make_gap_mask(signal, 5 * packet_length, packet_length)
    values = repair_signal(signal, missing_mask, mode, rate, packet_length).values
    assert compute_error_db(values, signal, missing_mask) < max_error_db


@pytest.mark.parametrize("slope", [-1.0, 1.0])
def test_pitch_slope_keeps_its_sign_in_the_fill(slope):
    signal = make_vowel(slope=slope)
    values = repair_signal(signal, make_gap_mask(signal, 3200, 1280)).values
    initial_period, final_period = (pitch.find_period(values[:stop], 90.0, 140.0, 16000.0)[0] for stop in (3200, 4400))
    assert 0.04 < np.log(final_period / initial_period) * slope < 0.2


def test_live_fill_sustains_its_amplitude_without_overshoot_and_then_fades():
    signal = make_vowel(duration_seconds=0.6)
    fill = repair_signal(signal, make_gap_mask(signal, 3200, 4160)).values[3200:7200]
    assert 0.6 * compute_rms(signal) < compute_rms(fill[:960]) < compute_rms(signal)
    assert abs(fill).max() < 1.05 * abs(signal).max()
    assert compute_rms(fill[-320:]) < 0.1 * compute_rms(signal)


def test_fill_of_a_decaying_voice_continues_to_decay():
    signal, missing_mask = make_vowel(), make_gap_mask(make_vowel(), 3200, PACKET_LENGTH)
    decaying_signal = signal * np.exp(-np.maximum(np.arange(len(signal)) - 2800, 0) / 400)
    fill = repair_signal(decaying_signal, missing_mask).values[missing_mask]
    assert compute_rms(fill) < 0.75 * compute_rms(decaying_signal[3086:3200])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["lookahead", "offline"])
def test_voice_that_stops_inside_a_gap_fades_into_the_silence(mode):
    signal = np.r_[make_vowel()[:1760] * 2e9, np.zeros(1440)].astype(np.int32)
    fill = repair_signal(signal, make_gap_mask(signal, 1600, PACKET_LENGTH), mode).values[1600:1920] / 2e9
    assert compute_rms(fill[:100]) > 0.06 and compute_rms(fill[-20:]) < 0.01


def test_fill_of_unvoiced_noise_is_not_periodic():
    for seed in range(5):
        signal = np.random.default_rng(seed).normal(size=3200)
        fill = repair_signal(signal, make_gap_mask(signal, 1600, 960)).values[1600:2560]
        assert np.correlate(fill, fill, "full")[960 + 30 :].max() < 0.35 * (fill @ fill)
        assert 0.45 < compute_rms(fill) < 1.1


def test_interpolation_between_uncorrelated_vowels_preserves_power():
    rms_ratios = []
    for seed in range(8):
        signal = np.r_[make_vowel(frequency_hz=110 + 3 * seed)[:1760], make_vowel(frequency_hz=165 + 5 * seed)[:1440]]
        values = repair_signal(signal, make_gap_mask(signal, 1600, PACKET_LENGTH), "lookahead").values
        rms_ratios.append(compute_rms(values[1700:1820]) / compute_rms(signal))
    assert np.mean(rms_ratios) > 0.8


@pytest.mark.parametrize("mode", ["live", "lookahead"])
@pytest.mark.parametrize("packet_length", [16, 80, PACKET_LENGTH])
def test_gap_boundaries_add_little_high_frequency_energy(mode, packet_length):
    signal = sosfilt(butter(10, 2500, fs=RATE, output="sos"), make_utterance())[:16000]
    missing_mask = make_packet_loss_mask(signal)
    values = repair_signal(signal, missing_mask, mode, packet_length=packet_length).values
    highpass = butter(8, 5000, "high", fs=RATE, output="sos")
    assert compute_rms(sosfilt(highpass, values)) < 0.12 * compute_rms(sosfilt(highpass, signal * ~missing_mask))


def test_least_squares_blend_has_less_error_than_a_cross_fade():
    signal, blend_error, cross_fade_error = make_utterance(), 0, 0
    for start in range(1000, len(signal) - 1000, 700):
        forecast = SpeechPredictor(RATE).fit_forecast(signal[start - 672 : start], start, 0, None)
        post_gap = signal[start + 320 :][:320]
        blend_error += np.sum((forecast.blend_post_gap(320, post_gap, 40) - post_gap[:40]) ** 2)
        cross_fade_error += np.sum(((forecast.extrapolate_gap(360)[320:] - post_gap[:40]) * np.linspace(1, 0, 40)) ** 2)
    assert blend_error < cross_fade_error


def test_shorter_extrapolation_is_a_prefix_of_a_longer_one():
    signal = make_utterance()[:2000]
    incremental_forecast, batch_forecast = (
        SpeechPredictor(RATE).fit_forecast(signal[-672:], 2000, 0, None) for _ in range(2)
    )
    for sample_count in range(1, 1000, 37):
        np.testing.assert_allclose(
            incremental_forecast.extrapolate_gap(sample_count),
            batch_forecast.extrapolate_gap(1000)[:sample_count],
            atol=1e-12,
        )


@pytest.mark.parametrize("packet_length", [32, 160, PACKET_LENGTH])
def test_error_decreases_with_lookahead(packet_length):
    signal = make_utterance()
    missing_mask = make_packet_loss_mask(signal, packet_length)
    live_error_db, lookahead_error_db, offline_error_db = (
        compute_error_db(
            repair_signal(signal, missing_mask, mode, packet_length=packet_length).values, signal, missing_mask
        )
        for mode in parametrize_modes.args[1]
    )
    assert offline_error_db < lookahead_error_db < live_error_db < -1


@parametrize_modes
def test_std_covers_most_errors_and_correlates_with_their_magnitude(mode):
    signal = make_utterance()
    missing_mask = make_packet_loss_mask(signal)
    result = repair_signal(signal, missing_mask, mode, std=True)
    error, std = abs(result.values - signal)[missing_mask], result.std[missing_mask]
    assert 0.9 < np.mean(error < 1.96 * std) < 0.995
    assert error[std > np.median(std)].mean() > 1.5 * error[std < np.median(std)].mean()


@parametrize_modes
@pytest.mark.parametrize(("scale", "offset"), [(1.0, 0.0), (-32768.0, 0.0), (1e-30, 0.0), (1000.0, 4e4)])
def test_fills_are_deterministic_and_equivariant_under_scale_and_offset(mode, scale, offset):
    signal = make_utterance()[:12800]
    missing_mask = make_packet_loss_mask(signal)
    baseline = repair_signal(signal, missing_mask, mode).values
    transformed_output = repair_signal(signal * scale + offset, missing_mask, mode).values
    np.testing.assert_allclose((transformed_output - offset) / scale, baseline, rtol=0, atol=0 if scale == 1 else 1e-6)


@parametrize_modes
def test_panned_voice_keeps_its_channel_ratio(mode):
    samples = make_utterance()[:12800, None] * [1, -0.3]
    values = repair_signal(samples, make_packet_loss_mask(samples), mode).values
    np.testing.assert_allclose(values[:, 1], -0.3 * values[:, 0], atol=1e-6)


def test_two_channels_of_one_voice_stay_in_phase():
    for seed in range(8):
        samples = np.c_[make_vowel(seed=seed, noise_level=0.1)[5:], make_vowel(seed=seed + 10, noise_level=0.1)[:-5]]
        left, right = repair_signal(samples, make_gap_mask(samples, 3200, 960)).values[3200:4160].T
        assert np.corrcoef(left[:-5], right[5:])[0, 1] > 0.8


def test_channels_with_different_speakers_are_filled_independently():
    samples = np.c_[make_vowel(frequency_hz=120), make_vowel(frequency_hz=205)]
    missing_mask = make_gap_mask(samples, 3200, PACKET_LENGTH)
    np.testing.assert_array_equal(
        repair_signal(samples, missing_mask).values[:, 1], repair_signal(samples[:, 1], missing_mask).values
    )


@given(st.integers(0, 1 << 30), st.sampled_from([100, 8000, 44100, 768_000]), st.sampled_from([0, 5, 300]))
def test_random_blocks_and_losses_give_bounded_fills_and_preserve_measured_samples(seed, rate, lookahead):
    rng = np.random.default_rng(seed)
    signal = (make_vowel(duration_seconds=0.2, seed=seed) * 2e9).astype(np.int32)
    run_lengths = np.exp(rng.uniform(0, 6, 200)).astype(int)
    missing_mask = np.repeat(np.arange(200) % 2 == 1, run_lengths)[: len(signal)]
    reconstructor = streamer.Reconstructor("speech", rate=rate, lookahead=lookahead, std=True, max_gap=1000)
    split_indices = np.sort(rng.integers(len(signal), size=20))
    results = [
        *map(
            reconstructor.process, np.split(signal, split_indices), np.split(missing_mask, split_indices), strict=False
        ),
        reconstructor.flush(),
    ]
    values, flags, std = (
        np.concatenate([getattr(result, name) for result in results]) for name in ("values", "flags", "std")
    )
    np.testing.assert_array_equal(values[flags == 0], signal[flags == 0])
    np.testing.assert_array_equal(flags & (Flag.FILLED | Flag.UNFILLED) > 0, missing_mask)
    assert (flags[: np.flatnonzero(~missing_mask)[-1] - lookahead] != Flag.UNFILLED).all()
    assert np.isfinite(std[flags == Flag.FILLED]).all()
    assert abs(values).max() < 2.0 * abs(signal).max()


def test_no_kernel_is_compiled_after_a_stream_starts(tmp_path):
    signal = np.r_[make_utterance()[:20000], np.zeros(20000), np.sin(np.arange(20000) / 9)]
    np.save(
        tmp_path / "utterance.npy",
        np.where(make_packet_loss_mask(signal, 960) | make_gap_mask(signal, 5000, 3), np.nan, signal),
    )
    script = """if True:
        import gc, numpy as np, streamer
        reconstructors = [streamer.Reconstructor("speech", rate=48000, lookahead=length, std=True) for length in (0, 960)]
        kernel_type = type(streamer.estimators.audio.kernels.voice.repeat_period)
        kernels = [item.compiled for item in gc.get_objects() if type(item) is kernel_type]
        initial_counts = [len(kernel.signatures) for kernel in kernels]
        for reconstructor in reconstructors:
            for block in np.split(np.load("utterance.npy"), range(960, 60000, 960)):
                reconstructor.process(block)
        assert [len(kernel.signatures) for kernel in kernels] == initial_counts
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
