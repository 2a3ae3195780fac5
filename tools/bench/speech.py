"""Lost 20 ms packets in 16 kHz speech, scored by PLCMOS (predicted listener ratings) and ESTOI (intelligibility).

The peer is the neural concealer of Opus 1.5 if $OPUS_LIBRARY names a libopus built with it, and otherwise repeats the
last packet. Opus conceals only its own stream, so its scores and its time include decoding at 40 kb/s.
"""

import ctypes
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr
from pystoi import stoi
from speechmos import plcmos

import streamer
from streamer.types import Mask, Samples
from tools.bench import BenchmarkRow, time_call

RATE, PACKET_FRAMES, CLIP_SECONDS, LOSS_RATE = 16_000, 320, 8, 0.1

# From opus_defines.h.
_APPLICATION_VOIP, _SET_BITRATE, _SET_COMPLEXITY, _GET_LOOKAHEAD = 2048, 4002, 4010, 4027
_NEURAL_COMPLEXITY = 5


def run_suite(data_directory: Path, seed: int) -> Iterator[BenchmarkRow]:
    rng, opus_path = np.random.default_rng(seed), os.environ.get("OPUS_LIBRARY")
    peer_name = "Opus 1.5" if opus_path else "packet repetition"
    runs, within_interval = defaultdict(list), []
    for path in sorted((data_directory / "speech").glob("*.flac")):
        truth = load_packets(path)
        for mean_burst_length in (1, 3):
            lost_mask = make_lost_mask(rng, len(truth), mean_burst_length)
            peer_run = (
                _conceal_with_opus(opus_path, truth, lost_mask) if opus_path else _repeat_packets(truth, lost_mask)
            )
            runs[peer_name].append((truth, *peer_run))
            runs["live"].append((truth, *_conceal_live(truth, lost_mask, 0)))
            runs["live, one packet of lookahead"].append((truth, *_conceal_live(truth, lost_mask, PACKET_FRAMES)))
            missing_mask = np.repeat(lost_mask, PACKET_FRAMES)
            result, seconds = time_call(streamer.fill, truth.ravel(), missing_mask, profile="speech", rate=RATE)
            runs["offline"].append((truth, result.values, seconds))
            filled_mask = result.flags == streamer.Flag.FILLED
            within_interval.extend((abs(result.values - truth.ravel()) <= 1.96 * result.std)[filled_mask])

    # Scoring comes last, because the threads of PLCMOS keep busy-waiting and would inflate the CPU times.
    scores = {method: np.array([_compute_scores(*run) for run in runs[method]]) for method in runs}
    peer_scores = scores.pop(peer_name)
    for method, method_scores in scores.items():
        yield BenchmarkRow(method, "PLCMOS", method_scores[:, 0].mean(), peer_name, peer_scores[:, 0].mean())
        yield BenchmarkRow(method, "ESTOI, %", method_scores[:, 1].mean(), peer_name, peer_scores[:, 1].mean())
        yield BenchmarkRow(
            method, "times real time", np.median(method_scores[:, 2]), peer_name, np.median(peer_scores[:, 2])
        )
    yield BenchmarkRow("offline", "% within 1.96 std", 100 * np.mean(within_interval), "nominal", 95)


def load_packets(path: Path) -> Samples:
    """Return the start of a recording as (packet_count, PACKET_FRAMES), normalised to a peak of half full scale."""
    frames, file_rate = soundfile.read(path, always_2d=True)
    signal = soxr.resample(frames.mean(axis=1), file_rate, RATE)[: CLIP_SECONDS * RATE]
    return signal[: len(signal) // PACKET_FRAMES * PACKET_FRAMES].reshape(-1, PACKET_FRAMES) / (2 * abs(signal).max())


def make_lost_mask(rng: np.random.Generator, packet_count: int, mean_burst_length: float) -> Mask:
    """Return alternating runs of received and lost packets, of geometric length, with no loss at either end."""
    transition_probabilities = [LOSS_RATE / (1 - LOSS_RATE) / mean_burst_length, 1 / mean_burst_length]
    run_lengths = rng.geometric(transition_probabilities, (packet_count, 2))
    lost_mask = np.repeat(np.tile([False, True], packet_count), run_lengths.ravel())[:packet_count]
    lost_mask[:5] = lost_mask[-1] = False
    return lost_mask


def _compute_scores(truth: Samples, repaired: Samples, seconds: float) -> tuple[float, float, float]:
    """Return PLCMOS, ESTOI in percent, and the speed as a multiple of real time."""
    intelligibility = 100 * stoi(truth.ravel(), repaired.ravel(), RATE, extended=True)
    return compute_plcmos(repaired), intelligibility, truth.size / RATE / seconds


def compute_plcmos(repaired: Samples) -> float:
    np.random.seed(0)  # PLCMOS samples its simulated raters from the global generator
    return plcmos.run(repaired.ravel().clip(-1, 1), RATE)["plcmos"]


def _conceal_live(packets: Samples, lost_mask: Mask, lookahead: int) -> tuple[Samples, float]:
    reconstructor = streamer.Reconstructor("speech", rate=RATE, lookahead=lookahead)
    missing_mask = np.repeat(lost_mask[:, None], PACKET_FRAMES, axis=1)
    results, seconds = time_call(
        lambda: [*map(reconstructor.process, packets, missing_mask, strict=False), reconstructor.flush()]
    )
    return np.concatenate([result.values for result in results]), seconds


def _repeat_packets(packets: Samples, lost_mask: Mask) -> tuple[Samples, float]:
    return time_call(lambda: packets[np.maximum.accumulate(np.arange(len(packets)) * ~lost_mask)])


def _conceal_with_opus(library_path: str, packets: Samples, lost_mask: Mask) -> tuple[Samples, float]:
    opus = ctypes.CDLL(library_path)
    encoder = ctypes.create_string_buffer(opus.opus_encoder_get_size(1))
    decoder = ctypes.create_string_buffer(opus.opus_decoder_get_size(1))
    delay_frames = ctypes.c_int()
    if any(
        (
            opus.opus_encoder_init(encoder, RATE, 1, _APPLICATION_VOIP),
            opus.opus_encoder_ctl(encoder, _SET_BITRATE, 40_000),
            opus.opus_encoder_ctl(encoder, _GET_LOOKAHEAD, ctypes.byref(delay_frames)),
            opus.opus_decoder_init(decoder, RATE, 1),
            opus.opus_decoder_ctl(decoder, _SET_COMPLEXITY, _NEURAL_COMPLEXITY),
        )
    ):
        raise SystemExit(f"OPUS_LIBRARY={library_path} is not libopus 1.5 or later")

    # The input is advanced by the codec's delay, so that both methods lose the same samples.
    shifted_packets = np.roll(packets, -delay_frames.value).astype(np.float32)
    payloads, buffer = [], ctypes.create_string_buffer(1275)
    for samples, is_lost in zip(shifted_packets, lost_mask, strict=True):
        byte_count = opus.opus_encode_float(encoder, samples.ctypes, PACKET_FRAMES, buffer, len(buffer))
        payloads.append((None, 0) if is_lost else (buffer.raw, byte_count))
    decoded = np.empty_like(shifted_packets)
    calls = [
        (decoder, *payload, output.ctypes, PACKET_FRAMES, 0) for payload, output in zip(payloads, decoded, strict=True)
    ]
    seconds = time_call(lambda: [opus.opus_decode_float(*arguments) for arguments in calls])[1]
    return decoded.astype(np.float64), seconds
