"""Lost packets and samples in music, scored by the signal-to-noise ratio of the missing samples.

The peers are the most accurate classical methods, of order 1024 and compiled like streamer's kernels. The live peer is
Burg extrapolation. The offline peer is Janssen's method, which alternately fits an AR model and solves for the gaps.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg

import streamer
from streamer.estimators.kernel import jit_kernel
from streamer.runs import find_runs
from streamer.types import Mask, Samples
from tools.bench import BenchmarkRow, time_call

RATE, SCATTERED_RATE, CLIP_SECONDS, LOSS_RATE = 44_100, 8192, 2, 0.1
LOSS_PATTERNS = {  # (packet_frames, mean_burst_length)
    "128-frame packets": (128, 1.0),
    "256-frame packets in bursts": (256, 2.5),
}
AR_ORDER, HISTORY_FRAMES = 1024, 8192

type FillMethod = Callable[[Samples, Mask], Samples]


def run_suite(data_directory: Path, seed: int) -> Iterator[BenchmarkRow]:
    rng, paths = np.random.default_rng(seed), sorted((data_directory / "music").glob("*.flac"))
    clips = [load_clip(path, RATE) for path in paths]
    for name, (packet_frames, mean_burst_length) in LOSS_PATTERNS.items():
        inputs = [(clip, make_missing_mask(rng, len(clip), packet_frames, mean_burst_length)) for clip in clips]
        for case, lookahead in ((f"live, {name}", 0), (f"live, one packet of lookahead, {name}", packet_frames)):
            live, burg = _make_live_method(packet_frames, lookahead), _make_burg_method(packet_frames, lookahead)
            yield from _compare_methods(case, inputs, RATE, live, "Burg 1024", burg)
        offline = _make_offline_method(RATE)
        yield from _compare_methods(f"offline, {name}", inputs, RATE, offline, "Janssen 1024", _fill_gaps_janssen)

    low_rate_clips = [load_clip(path, SCATTERED_RATE) for path in paths]
    inputs = [(clip, np.pad(rng.random(len(clip) - 2) < 0.3, 1)) for clip in low_rate_clips]
    case, offline = "offline, 30% of single samples at 8192 Hz", _make_offline_method(SCATTERED_RATE)
    yield from _compare_methods(case, inputs, SCATTERED_RATE, offline, "Janssen 64", _fill_scattered_janssen)

    for channel_count, packet_frames in ((8, 128), (1, 16)):
        yield _measure_packet_time(rng, np.concatenate(clips), channel_count, packet_frames)


def _compare_methods(
    case: str,
    inputs: list[tuple[Samples, Mask]],
    rate: int,
    streamer_method: FillMethod,
    peer_name: str,
    peer_method: FillMethod,
) -> Iterator[BenchmarkRow]:
    scores = np.empty((len(inputs), 2, 2))
    for method in (streamer_method, peer_method):
        method(*inputs[0])  # compiles the kernels
    for (truth, missing_mask), clip_scores in zip(inputs, scores, strict=True):
        for method, score in zip((streamer_method, peer_method), clip_scores, strict=True):
            repaired, seconds = time_call(method, np.where(missing_mask, 0, truth), missing_mask)
            score[:] = (
                np.sum(truth[missing_mask] ** 2) / np.sum((repaired - truth)[missing_mask] ** 2),
                1000 * seconds * rate / len(truth),
            )
    snr_db, cpu_ms = 10 * np.log10(scores[..., 0]).mean(0), scores[..., 1].mean(0)
    yield BenchmarkRow(case, "SNR, dB", snr_db[0], peer_name, snr_db[1])
    yield BenchmarkRow(case, "CPU ms per second", cpu_ms[0], peer_name, cpu_ms[1])


def _measure_packet_time(
    rng: np.random.Generator, music: Samples, channel_count: int, packet_frames: int, rate: int = 48_000
) -> BenchmarkRow:
    """Measure the 99th percentile of the processing time per packet, with 5% packet loss."""
    frames = np.column_stack([part[: 3 * rate] for part in np.array_split(music, channel_count)])
    process = streamer.Reconstructor("music", rate=rate, channels=channel_count).process
    seconds = [
        time_call(process, frames[start : start + packet_frames], np.full(packet_frames, rng.random() < 0.05))[1]
        for start in range(0, len(frames) - packet_frames, packet_frames)
    ]
    case = f"99th percentile of a {packet_frames}-frame packet, {channel_count} x 48 kHz"
    duration_ms = 1000 * packet_frames / rate
    return BenchmarkRow(case, "ms", 1000 * np.quantile(seconds, 0.99), "the packet's duration", duration_ms)


def load_clip(path: Path, rate: int) -> Samples:
    samples, file_rate = soundfile.read(path, always_2d=True)
    clip = soxr.resample(samples.mean(1), file_rate, rate)[: CLIP_SECONDS * rate // 256 * 256]
    return clip / (2 * np.abs(clip).max())


def make_missing_mask(rng: np.random.Generator, frame_count: int, packet_frames: int, mean_burst_length: float) -> Mask:
    """Drop bursts of packets of geometric length, except at both ends of the clip, where the peers need context."""
    lost_mask, index = np.zeros(frame_count // packet_frames, np.bool_), HISTORY_FRAMES // packet_frames
    while (index := index + rng.geometric(LOSS_RATE / (1 - LOSS_RATE) / mean_burst_length)) < len(lost_mask):
        burst_length = rng.geometric(1 / mean_burst_length)
        lost_mask[index : index + burst_length], index = True, index + burst_length
    lost_mask[-2 * AR_ORDER // packet_frames :] = False
    return np.repeat(lost_mask, packet_frames)


def _make_live_method(packet_frames: int, lookahead: int) -> FillMethod:
    def conceal_gaps(samples: Samples, missing_mask: Mask) -> Samples:
        reconstructor = streamer.Reconstructor("music", rate=RATE, lookahead=lookahead)
        results = [
            reconstructor.process(samples[i : i + packet_frames], missing_mask[i : i + packet_frames])
            for i in range(0, len(samples), packet_frames)
        ]
        return np.concatenate([result.values for result in (*results, reconstructor.flush())])

    return conceal_gaps


def _make_offline_method(rate: int) -> FillMethod:
    return lambda samples, missing_mask: streamer.fill(samples, missing_mask, profile="music", rate=rate).values


def _make_burg_method(packet_frames: int, lookahead: int) -> FillMethod:
    """Return a method that extrapolates each gap, and then re-estimates its last packet from the following packet.

    The re-estimate is used as history for later gaps, and is also output if `lookahead` is not 0.
    """

    def conceal_gaps(samples: Samples, missing_mask: Mask) -> Samples:
        signal, causal_output = samples.copy(), samples.copy()
        for start, stop in zip(*find_runs(missing_mask), strict=True):
            coefficients = _fit_burg(signal[start - HISTORY_FRAMES : start], AR_ORDER)
            _extrapolate_gap(coefficients, signal, start, stop)
            causal_output[start:stop] = signal[start:stop]
            errors = np.convolve(signal[stop - packet_frames - AR_ORDER : stop + packet_frames], coefficients, "valid")
            jacobian = linalg.toeplitz(coefficients[: 2 * packet_frames], np.zeros(packet_frames))
            signal[stop - packet_frames : stop] -= np.linalg.solve(jacobian.T @ jacobian, jacobian.T @ errors)
        return signal if lookahead else causal_output

    return conceal_gaps


def _fill_gaps_janssen(samples: Samples, missing_mask: Mask) -> Samples:
    signal, gaps = samples.copy(), list(zip(*find_runs(missing_mask), strict=True))
    for start, stop in gaps:
        _extrapolate_gap(_fit_burg(signal[start - HISTORY_FRAMES : start], AR_ORDER), signal, start, stop)
    for start, stop in 2 * gaps:
        coefficients = _fit_burg(signal[start - 3 * AR_ORDER : stop + 3 * AR_ORDER], AR_ORDER)
        signal[start:stop], autocorrelation = 0, np.correlate(coefficients, coefficients, "full")
        first_column = np.pad(autocorrelation[AR_ORDER:], (0, stop - start))[: stop - start]
        first_column[0] *= 1 + 1e-10
        signal[start:stop] = linalg.solve_toeplitz(
            first_column, -np.convolve(signal[start - AR_ORDER : stop + AR_ORDER], autocorrelation, "valid")
        )
    return signal


def _fill_scattered_janssen(samples: Samples, missing_mask: Mask, order: int = 64, block_frames: int = 1024) -> Samples:
    signal = np.interp(np.arange(len(missing_mask)), np.flatnonzero(~missing_mask), samples[~missing_mask])
    for start in 5 * list(range(0, len(signal), block_frames)):
        window_start = max(start - block_frames // 2, 0)
        window = slice(window_start, start + 3 * block_frames // 2)
        coefficients, missing_indices = _fit_burg(signal[window], order), np.flatnonzero(missing_mask[window])
        autocorrelation = np.correlate(coefficients, coefficients, "full")
        neighbor_indices = sliding_window_view(np.append(missing_indices, np.full(order, 2 * len(signal))), order + 1)
        band = np.append(autocorrelation[order:], 0)[np.minimum(neighbor_indices.T - missing_indices, order + 1)]
        band[0] *= 1 + 1e-9
        rhs = -np.convolve(samples[window], autocorrelation, "same")[missing_indices]
        values = linalg.solveh_banded(band, rhs, lower=True)
        block_mask = (start <= window_start + missing_indices) & (window_start + missing_indices < start + block_frames)
        signal[window_start + missing_indices[block_mask]] = values[block_mask]
    return signal


@jit_kernel
def _fit_burg(signal: Samples, order: int) -> Samples:
    """Return the `order + 1` coefficients of the prediction-error filter."""
    forward_errors, backward_errors, coefficients = signal.copy(), signal.copy(), np.zeros(order + 1)
    coefficients[0] = 1.0
    for stage in range(1, order + 1):
        forward, backward, correlation, energy = forward_errors[stage:], backward_errors[:-stage], 0.0, 1e-30
        for i in range(len(forward)):
            correlation += forward[i] * backward[i]
            energy += forward[i] ** 2 + backward[i] ** 2
        reflection = -2 * correlation / energy
        for i in range(len(forward)):
            forward[i], backward[i] = forward[i] + reflection * backward[i], backward[i] + reflection * forward[i]
        for j in range(stage // 2 + 1):
            coefficients[j], coefficients[stage - j] = (
                coefficients[j] + reflection * coefficients[stage - j],
                coefficients[stage - j] + reflection * coefficients[j],
            )
    return coefficients


@jit_kernel
def _extrapolate_gap(coefficients: Samples, signal: Samples, start: int, stop: int) -> None:
    weights = coefficients[:0:-1].copy()
    for i in range(start, stop):
        signal[i] = min(max(-np.dot(weights, signal[i - len(weights) : i]), -1.0), 1.0)
