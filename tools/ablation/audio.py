"""The corrections of `music`, and those of `speech` that refine the waveform, scored by the SNR of the missing samples."""

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
import numpy as np
import soundfile

import streamer
from streamer.estimators.audio import linear_prediction, music, music_predictor, offline, short_gaps
from streamer.estimators.audio.kernels import lattice
from streamer.estimators.audio.short_gaps import ShortGapInterpolator
from streamer.types import Mask, Samples
from tools.ablation import Ablation, Case
from tools.bench import speech, time_call
from tools.bench.music import RATE, SCATTERED_RATE, load_clip, make_missing_mask

UNIT = "dB"
_PACKAGE = "streamer.estimators.audio"
_PACKET_PATTERNS = (128, 1.0), (256, 2.5), (882, 1.5)  # (packet_frames, mean_burst_length)


def load_cases(data_directory: Path, seed: int) -> dict[str, Case]:
    rng, cases = np.random.default_rng(seed), {}

    def add_cases(name: str, profile: str, rate: int, truth: Samples, mask: Mask, packet_frames: int) -> None:
        for mode, lookahead in get_lookaheads(packet_frames).items():
            repair = partial(repair_clip, profile, rate, truth[: len(mask)], mask, packet_frames, lookahead)
            cases[f"{mode}, {name}"] = partial(_score_snr, repair, truth[: len(mask)], mask)

    song_paths = sorted((data_directory / "songs").glob("*.ogg"))
    for index, path in enumerate([*sorted((data_directory / "music").glob("*.flac")), *song_paths]):
        clip, (packet_frames, burst_length) = load_clip(path, RATE), _PACKET_PATTERNS[index % 3]
        mask = make_missing_mask(rng, len(clip), packet_frames, burst_length)
        add_cases(f"packets: {path.stem}", "music", RATE, clip, mask, packet_frames)
        clip = load_clip(path, SCATTERED_RATE)[:SCATTERED_RATE]
        if index % 2 == 0:
            mask = np.pad(rng.random(len(clip) - 2) < (0.1, 0.3, 0.5)[index % 3], 1)
            add_cases(f"scattered: {path.stem}", "music", SCATTERED_RATE, clip, mask, 64)
        elif index % 4 == 1:
            mask = np.pad(rng.random(len(clip) - 2) < (0.8, 0.85, 0.95)[index % 3], 1)
            add_cases(f"scattered, high loss: {path.stem}", "music", SCATTERED_RATE, clip, mask, 64)
    for path in song_paths:
        frames, rate = soundfile.read(path, RATE, start=10 * RATE, always_2d=True)
        mask = np.outer(make_missing_mask(rng, len(frames), 256, 1.5), [True, False])
        add_cases(f"one channel: {path.stem}", "music", rate, frames[:, [0, -1]], mask, 256)
    for path in (speech_paths := sorted((data_directory / "speech").glob("*.flac"))):
        clip = load_clip(path, speech.RATE)
        add_cases(
            f"speech, 4 ms: {path.stem}", "speech", speech.RATE, clip, make_missing_mask(rng, len(clip), 64, 1.2), 64
        )
    for index, path in enumerate(speech_paths):
        packets = speech.load_packets(path)
        mask = np.repeat(speech.make_lost_mask(rng, len(packets), (1.1, 2.5)[index % 2]), speech.PACKET_FRAMES)
        add_cases(f"speech, 20 ms: {path.stem}", "speech", speech.RATE, packets.ravel(), mask, speech.PACKET_FRAMES)
    return cases


def get_lookaheads(packet_frames: int) -> dict[str, int | None]:
    return {"live": 0, "live with lookahead": packet_frames, "offline": None}


def repair_clip(
    profile: str, rate: int, truth: Samples, missing_mask: Mask, packet_frames: int, lookahead: int | None
) -> Samples:
    """Return `truth` with the samples in `missing_mask` filled: live, or offline if `lookahead` is None."""
    if lookahead is None:
        return streamer.fill(truth, missing_mask, profile=profile, rate=rate).values
    reconstructor = streamer.Reconstructor(profile, rate=rate, channels=truth[0].size, lookahead=lookahead)
    results = [
        reconstructor.process(truth[i : i + packet_frames], missing_mask[i : i + packet_frames])
        for i in range(0, len(truth), packet_frames)
    ]
    return np.concatenate([result.values for result in (*results, reconstructor.flush())])


def _score_snr(repair: Callable[[], Samples], truth: Samples, missing_mask: Mask) -> tuple[float, float]:
    values, seconds = time_call(repair)
    return 10 * np.log10(np.sum(truth[missing_mask] ** 2) / np.sum((values - truth)[missing_mask] ** 2)), seconds


def make_ablation(name: str, case_pattern: str, module: str, *kernel_names: str, **replacements: Any) -> Ablation:
    """Return an ablation that replaces attributes of `module`, a module or class in the audio package.

    `kernel_names` are the kernels of `module` that read those attributes, and their callers. They are compiled again.
    """
    for kernel_name in kernel_names:
        function = getattr(import_module(f"{_PACKAGE}.{module}"), kernel_name).__wrapped__
        replacements[kernel_name] = numba.njit(function, fastmath={"contract", "reassoc"}, error_model="numpy")
    return Ablation(name, {f"{_PACKAGE}.{module}.{key}": value for key, value in replacements.items()}, case_pattern)


def return_argument(_: Any, values: Samples, *__: Any) -> Samples:
    return values


def do_nothing(*_: Any) -> None:
    pass


def _standardize_by_uniform_mean(samples: Samples) -> tuple[Samples, float, float]:
    centered_values = samples - samples.mean()
    scale = max(np.abs(centered_values).mean(), 1e-300)
    return centered_values / scale, samples.mean(), scale


def _make_abrupt_window(length: int, memory: float) -> Samples:
    return lattice._normalize_energy(np.exp(np.arange(length, 0.0, -1) / (-2 * memory)))


def _average_without_post_gap_weights(
    coefficients: Samples,
    history: Samples,
    predictions: Samples,
    post_gap: Samples,
    scores: Samples,
    log_error_ratios: Samples,
    *arguments: Any,
    average: Callable[..., Samples] = linear_prediction._average_interpolations,
) -> Samples:
    average(coefficients, history, predictions, post_gap, scores, log_error_ratios, *arguments)
    uninformed_scores = scores - 2 * log_error_ratios
    return average(coefficients, history, predictions, post_gap, uninformed_scores, log_error_ratios, *arguments)


def _fit_without_previous_forecast(*arguments: Any, fit: Any = music_predictor.MusicPredictor.fit_forecast) -> Any:
    return fit(*arguments[:-1], None)


def _run_backward_pass_at_start_only(
    filler: Any,
    signal: Samples,
    std: Samples,
    gaps: list[list[int]],
    *arguments: Any,
    run_pass: Callable[..., None] = offline._SegmentFiller._run_backward_pass,
) -> None:
    sufficient_length = filler._predictor.max_history_length // 4
    run_pass(filler, signal, std, [gap for gap in gaps if gap[0] < sufficient_length], *arguments)


def _fill_without_revision(
    interpolator: ShortGapInterpolator, *arguments: Any, fill_gaps: Any = ShortGapInterpolator.fill_gaps
) -> Samples | None:
    interpolator._filled_frames = interpolator._filled_frames[:0]
    return fill_gaps(interpolator, *arguments)


def _get_unlimited_bounds(samples: Samples, compute_bounds: Any = short_gaps.compute_fill_bounds) -> short_gaps.Bounds:
    lower, upper = compute_bounds(samples)
    return lower - 1000, upper + 1000


_LIVE, _LOOKAHEAD, _OFFLINE = "live*packets*", "*lookahead, packets*", "offline, packets*"
_VOICE, _PREDICTOR, _ENVELOPE = "live*speech, 20 ms*", "music_predictor", "envelope.FillEnvelope"
ABLATIONS = [
    make_ablation("The stationary model", _LIVE, _PREDICTOR, _INITIAL_SCORES=np.array([50, -0.5, 0.5])),
    make_ablation("The modulation model", _LIVE, _PREDICTOR, _INITIAL_SCORES=np.array([0, 50, 0.5])),
    make_ablation("The onset model", _LIVE, _PREDICTOR, _INITIAL_SCORES=np.array([0, -0.5, 50])),
    make_ablation("Unequal initial scores", _LIVE, _PREDICTOR, _INITIAL_SCORES=np.zeros(3)),
    make_ablation(
        "Scores from earlier gaps", _LIVE, f"{_PREDICTOR}.MusicPredictor", fit_forecast=_fit_without_previous_forecast
    ),
    make_ablation("Scores from more than one earlier gap", _LIVE, _PREDICTOR, _SCORE_DECAY=0),
    make_ablation("The onset model's penalty on a pure tone", _LIVE, _PREDICTOR, _PURE_TONE_RESIDUAL_POWER=0),
    make_ablation("The smoothing model", _LIVE, _PREDICTOR, _SMOOTHING_MODEL=music_predictor._ARModelSize(0, 100)),
    make_ablation("The sparse models' larger ridge", _LIVE, _PREDICTOR, _SPARSE_RIDGE=1e-6),
    make_ablation("Smaller models for short gaps", _LIVE, _PREDICTOR, _MIN_SIZE_FACTOR=1),
    make_ablation(
        "A memory that shrinks faster than the mosaic",
        _LIVE,
        _PREDICTOR,
        _MEMORY_EXPONENT=1,
        _compute_model_sizes=music_predictor._compute_model_sizes.__wrapped__,
    ),
    make_ablation("The second fit of an interpolation", _LOOKAHEAD, _PREDICTOR, _MIN_REFIT_SECONDS=math.inf),
    make_ablation("A short post-gap in the first interpolation", _LIVE, _PREDICTOR, _BASE_POST_GAP_LENGTH=480),
    make_ablation(
        "Extrapolating ahead for the revision",
        "live, packets*",
        f"{_PREDICTOR}._MusicForecast",
        extrapolate_gap=linear_prediction.LinearForecast.extrapolate_gap,
    ),
    make_ablation("Revising the previous gap", _LIVE, f"{_PREDICTOR}.MusicPredictor", needs_revision=False),
    make_ablation("Skipping a needless revision", _LOOKAHEAD, "gap", _SUFFICIENT_POST_GAP_FRACTION=1),
    make_ablation(
        "Weights from the post-gap error",
        _LIVE,
        "linear_prediction",
        _average_interpolations=_average_without_post_gap_weights,
    ),
    make_ablation(
        "Skipping models of low weight", _LIVE, "linear_prediction", _MIN_WEIGHT=1e-9, _MIN_REVISION_WEIGHT=1e-9
    ),
    make_ablation(
        "The fallback for an overshooting interpolation",
        _LIVE,
        "linear_prediction",
        "_correct_prediction",
        "_average_interpolations",
        _MAX_POWER_RATIO=1e30,
    ),
    make_ablation(
        "The transition from extrapolation to interpolation",
        _LOOKAHEAD,
        "linear_prediction.LinearForecast",
        _smooth_transition=return_argument,
    ),
    make_ablation("The parabolic mean", _LIVE, "kernels.lattice", standardize_signal=_standardize_by_uniform_mean),
    make_ablation("The window's smooth start", _LIVE, "kernels.lattice", make_exponential_window=_make_abrupt_window),
    make_ablation("Autocorrelation by FFT", _OFFLINE, "kernels.filters", _MAX_DIRECT_PRODUCTS=math.inf),
    make_ablation("Limiting and fading the played fill", _LIVE, _ENVELOPE, apply_gain=return_argument),
    make_ablation("Clipping the stored estimate", _LIVE, _ENVELOPE, clip_estimate=return_argument),
    make_ablation("Bounds from the previous gap", _LIVE, _ENVELOPE, inherit_bounds=do_nothing),
    make_ablation("Bounds from the post-gap", _LIVE, _ENVELOPE, widen_bounds=do_nothing),
    make_ablation("Headroom", _LIVE, "envelope", "_compute_mean_and_bounds", _HEADROOM_FRACTION=0.0),
    make_ablation(
        "Offline: the backward pass",
        _OFFLINE,
        "offline._SegmentFiller",
        _run_backward_pass=_run_backward_pass_at_start_only,
    ),
    make_ablation("Offline: the short two-sided fit", _OFFLINE, "music", _REFIT_WINDOWS=music._REFIT_WINDOWS[1:]),
    make_ablation("Offline: the medium two-sided fit", _OFFLINE, "music", _REFIT_WINDOWS=music._REFIT_WINDOWS[::2]),
    make_ablation("Offline: the long two-sided fit", _OFFLINE, "music", _REFIT_WINDOWS=music._REFIT_WINDOWS[:2]),
    make_ablation("Offline: weights from the posterior variance", _OFFLINE, "refit", _WEIGHT_EXPONENT=0),
    make_ablation(
        "Offline: the two-sided fit of speech", "offline, speech, 4 ms*", "speech", _MAX_REFIT_GAP_FRACTION=0
    ),
    make_ablation("Offline: clipping", "offline, scattered*", "offline", compute_fill_bounds=_get_unlimited_bounds),
    make_ablation("Short gaps: clipping", "live*scattered*", "short_gaps", compute_fill_bounds=_get_unlimited_bounds),
    make_ablation(
        "Short gaps: revision", "live*scattered:*", "short_gaps.ShortGapInterpolator", fill_gaps=_fill_without_revision
    ),
    make_ablation(
        "Short gaps: the rising order",
        "offline, scattered:*",
        "short_gaps_offline",
        _ITERATION_MODEL_SIZES=[(128, 1536)] * 4,
    ),
    make_ablation(
        "Short gaps: the small final model", "offline, scattered:*", "short_gaps_offline", _SMALL_MODEL_SIZE=(256, 3000)
    ),
    make_ablation(
        "Short gaps: the large final model", "offline, scattered:*", "short_gaps_offline", _LARGE_MODEL_SIZE=(96, 768)
    ),
    make_ablation(
        "Short gaps: including adjacent longer runs",
        "offline, scattered*",
        "short_gaps_offline",
        select_short_gaps=lambda runs: runs[:, 1] - runs[:, 0] <= short_gaps.MAX_SHORT_GAP_LENGTH,
    ),
    make_ablation("Shrinkage", "*high loss*", "shrinkage", _HIGH_LOSS_FRACTION=2),
    make_ablation("Shrinkage: the error tolerance", "*high loss*", "shrinkage", _ERROR_TOLERANCE=1),
    make_ablation("Cross-channel prediction", "*one channel*", "cross_channel", _MAX_REGRESSOR_CHANNELS=0),
    make_ablation("Cross-channel: the minimum correlation", "*one channel*", "cross_channel", _MIN_CORRELATION=0),
    make_ablation("Speech: bandwidth expansion", _VOICE, "speech_predictor", _BANDWIDTH_EXPANSION_HZ=1e-9),
    make_ablation(
        "Speech: the pitch estimate's delay", _VOICE, "kernels.pitch", "extrapolate_phases", _ESTIMATE_DELAY_SECONDS=0.0
    ),
    make_ablation(
        "Speech: the octave penalty", _VOICE, "kernels.pitch", "_find_best_lag", "find_period", _OCTAVE_PENALTY=0.0
    ),
    make_ablation(
        "Speech: the short window's penalty",
        "*lookahead, speech, 20 ms*",
        "kernels.pitch",
        "compute_similarity",
        "_find_best_lag",
        "find_period",
        _RELIABLE_WINDOW_SECONDS=1e-9,
    ),
    make_ablation("Speech: the constant amplitude decay", _VOICE, "speech_predictor", _DECAY_RATE=0.0),
    make_ablation(
        "Speech: the measured amplitude decay", _VOICE, "kernels.voice", compute_amplitude_slope=lambda *_: 0.0
    ),
    make_ablation(
        "Speech: no power compensation in long gaps",
        "offline, speech, 20 ms*",
        "speech_predictor",
        _MAX_COMPENSATED_SECONDS=math.inf,
    ),
]
