"""The corrections of `speech`, scored by PLCMOS on lost 20 ms packets."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamer.estimators.audio.speech_predictor import VoiceForecast
from streamer.types import Samples
from tools.ablation import Case
from tools.ablation.audio import do_nothing, get_lookaheads, make_ablation, repair_clip, return_argument
from tools.bench import time_call
from tools.bench.speech import PACKET_FRAMES, RATE, compute_plcmos, load_packets, make_lost_mask

UNIT = "MOS"


def load_cases(data_directory: Path, seed: int) -> dict[str, Case]:
    rng, cases = np.random.default_rng(seed), {}
    for index, path in enumerate(sorted((data_directory / "speech").glob("*.flac"))):
        packets = load_packets(path)
        missing_mask = np.repeat(make_lost_mask(rng, len(packets), (1.1, 2.5)[index % 2]), PACKET_FRAMES)
        for mode, lookahead in get_lookaheads(PACKET_FRAMES).items():
            repair = partial(repair_clip, "speech", RATE, packets.ravel(), missing_mask, PACKET_FRAMES, lookahead)
            cases[f"{mode}: {path.stem}"] = partial(_score_plcmos, repair)
    return cases


def _score_plcmos(repair: Callable[[], Samples]) -> tuple[float, float]:
    values, seconds = time_call(repair)
    return compute_plcmos(values), seconds


def _blend_by_cross_fade(
    forecast: VoiceForecast, *arguments: Any, blend: Any = VoiceForecast.blend_post_gap
) -> Samples:
    forecast._is_cross_fading = True
    return blend(forecast, *arguments)


def _omit_tail_correction(forecast: VoiceForecast, values: Samples, post_gap: Samples, _: int) -> Samples:
    return values[: len(values) - len(post_gap)] * forecast._scale + forecast._offset


_LIVE, _LOOKAHEAD, _PREDICTOR = "live:*", "*lookahead:*", "speech_predictor"
ABLATIONS = [
    make_ablation("The pitch slope", _LIVE, "kernels.pitch", _MAX_SLOPE=1e-9),
    make_ablation("The pitch glide", _LIVE, _PREDICTOR, _GLIDE_SLOPE=0.0),
    make_ablation("The trend between the last two periods", _LIVE, _PREDICTOR, _TREND_GAIN=0.0),
    make_ablation("Noise in the excitation", _LIVE, "kernels.voice", randomize_excitation=do_nothing),
    make_ablation("Tone detection", _LIVE, "tones", is_tone=do_nothing),
    make_ablation("The least-squares blend", _LIVE, f"{_PREDICTOR}.VoiceForecast", blend_post_gap=_blend_by_cross_fade),
    make_ablation("Limiting and fading", _LIVE, "envelope.FillEnvelope", apply_gain=return_argument),
    make_ablation("Restoring the gain in the blend", _LIVE, "envelope.FillEnvelope", restore_gain=return_argument),
    make_ablation("Backward synthesis", _LOOKAHEAD, _PREDICTOR, _PITCH_MARGIN_SECONDS=math.inf),
    make_ablation("Pitch interpolation", _LOOKAHEAD, "kernels.pitch", _MAX_LOG_PERIOD_RATIO=0.0),
    make_ablation("Power compensation in the cross-fade", _LOOKAHEAD, _PREDICTOR, _MAX_COMPENSATED_SECONDS=0.0),
    make_ablation(
        "The tail correction", _LOOKAHEAD, f"{_PREDICTOR}.VoiceForecast", _correct_tail=_omit_tail_correction
    ),
]
