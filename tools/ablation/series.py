"""The `sensors` profile on vehicle and instrument logs, offline and live. A case's error is relative to each channel."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
from numba import njit
from scipy.stats import gmean

import streamer
from streamer.estimators.series.kernels import ensemble, slopes
from streamer.estimators.stacking import fit_stacking_weights
from streamer.types import Mask, Samples
from tools.ablation import Ablation, Case
from tools.bench.sensors import FILL_ALL_SETTINGS, LOSS_PATTERNS, WARMUP_ROW_COUNT, load_series, make_missing_mask

UNIT = "%"

_LONG_ROW_COUNT, _SHORT_ROW_COUNT = 3000, 1200
_LIVE_MODES = {"forecast": (0, 2), "lookahead": (8, 8)}  # (lookahead, block_frames)
_ENSEMBLE, _ESTIMATOR = ensemble.__name__, "streamer.estimators.series.estimator"


def load_cases(data_directory: Path, seed: int) -> dict[str, Case]:
    """Return every loss pattern of each log offline, and one pattern for each live mode, which costs more."""
    rng, cases = np.random.default_rng(seed), {}
    for log_index, (log_name, table) in enumerate(load_series(data_directory / "logs", _LONG_ROW_COUNT)):
        truth, times = table.to_numpy(), table.index.to_numpy(float)
        masks = [(name, make_missing_mask(rng, truth.shape, *pattern)) for name, pattern in LOSS_PATTERNS.items()]
        for pattern_name, missing_mask in masks:
            cases[f"offline {log_name} {pattern_name}"] = partial(_run_case, _fill_offline, truth, times, missing_mask)
        # One channel has a tenth of the rate of the others.
        slow_mask = masks[0][1].copy()
        slow_mask[:, rng.integers(truth.shape[1])] = np.arange(len(truth)) % 10 > 0
        arrays = truth[:_SHORT_ROW_COUNT], times[:_SHORT_ROW_COUNT], slow_mask[:_SHORT_ROW_COUNT]
        cases[f"offline {log_name} slow channel"] = partial(_run_case, _fill_offline, *arrays)
        # A series of several hundred thousand rows has this interval between its scheduled fits.
        fill_with_rare_fits = partial(_fill_offline, refresh=8192)
        cases[f"offline {log_name} rare fits"] = partial(_run_case, fill_with_rare_fits, truth, times, masks[1][1])
        for mode_index, (mode_name, mode) in enumerate(_LIVE_MODES.items()):
            pattern_name, missing_mask = masks[(seed + log_index + mode_index) % len(masks)]
            arrays = truth[:_SHORT_ROW_COUNT], times[:_SHORT_ROW_COUNT], missing_mask[:_SHORT_ROW_COUNT]
            cases[f"live {mode_name} {log_name} {pattern_name}"] = partial(
                _run_case, partial(_fill_live, *mode), *arrays
            )
    return cases


def _fill_offline(samples: Samples, times: Samples, refresh: int | None = None) -> Samples:
    return streamer.fill(samples, profile="sensors", times=times, refresh=refresh, **FILL_ALL_SETTINGS).values


def _fill_live(lookahead: int, block_frames: int, samples: Samples, times: Samples) -> Samples:
    stream = streamer.Reconstructor("sensors", channels=samples.shape[1], lookahead=lookahead, **FILL_ALL_SETTINGS)
    blocks = (slice(start, start + block_frames) for start in range(0, len(samples), block_frames))
    results = [stream.process(samples[block], times=times[block]) for block in blocks]
    return np.vstack([result.values for result in [*results, stream.flush()]])


def _run_case(
    fill_series: Callable[[Samples, Samples], Samples], truth: Samples, times: Samples, missing_mask: Mask
) -> tuple[float, float]:
    """Return the geometric mean of the channels' RMS errors, and the CPU seconds."""
    _fill_offline(np.array([0, math.nan, 1, 0]), np.arange(4.0))  # compiles any patched kernel
    start_time = time.process_time()
    errors = fill_series(np.where(missing_mask, np.nan, truth), times) - truth
    seconds = time.process_time() - start_time
    rmse = np.sqrt(np.mean(errors[WARMUP_ROW_COUNT:] ** 2, axis=0, where=missing_mask[WARMUP_ROW_COUNT:]))
    # The floor keeps a channel that is constant in every gap from dominating the ratio.
    return gmean(rmse + 1e-3 * np.diff(truth, axis=0).std(0)), seconds


def _exclude_candidates(*candidate_indices: int) -> dict[str, Any]:
    def fit_remaining_weights(errors: Samples, ridges: Samples, prior_weights: Samples) -> Samples:
        penalties = 1e30 * np.isin(np.arange(len(errors)), candidate_indices)
        return fit_stacking_weights(errors, ridges, prior_weights, penalties)

    return {f"{_ENSEMBLE}.fit_stacking_weights": fit_remaining_weights}


def _replace_kernel_globals(**replacements: Any) -> dict[str, Any]:
    """Return the patch that recompiles the decomposition into slopes, and its callees, with other global values."""

    def recompile_kernel(kernel: Any) -> Any:
        code, namespace = kernel.__wrapped__.__code__, kernel.__wrapped__.__globals__ | replacements
        callees = {
            name: recompile_kernel(namespace[name])
            for name in code.co_names
            if type(namespace.get(name)) is type(kernel)
        }
        if not replacements.keys() & code.co_names and all(namespace[name] is callees[name] for name in callees):
            return kernel
        return njit(FunctionType(code, namespace | callees), error_model="numpy")

    return {f"{slopes.__name__}._decompose_channels": recompile_kernel(slopes._decompose_channels)}


ABLATIONS = [
    Ablation("stacking", _exclude_candidates(1, 2, 3)),
    Ablation("linear candidate", _exclude_candidates(1)),
    Ablation("spline candidate", _exclude_candidates(2)),
    Ablation("repeated-row candidate", _exclude_candidates(3)),
    Ablation("second hold-out set", {f"{_ENSEMBLE}._HOLDOUT_SET_COUNT": 1}),
    Ablation("prior on the stacking weights", {f"{_ENSEMBLE}._PRIOR_WEIGHTS_STRENGTH": 0.0}),
    Ablation("shrinkage to the value range", {f"{_ENSEMBLE}._shrink_correction": lambda *arguments: arguments[:2]}),
    Ablation("timestamp jitter test", {f"{_ENSEMBLE}.measure_roughness": lambda samples, _: np.zeros(len(samples))}),
    Ablation(
        "local volatility weights",
        {f"{_ENSEMBLE}.compute_precision_weights": lambda std: np.ones(std.shape) / std.mean(1, keepdims=True) ** 2},
    ),
    Ablation("refit on a change of volatility", {f"{_ESTIMATOR}._MAX_VOLATILITY_CHANGE": math.inf}, "* rare fits"),
    Ablation("early refit of a short history", {f"{_ESTIMATOR}._MATURE_FRACTION": 0.0}, "live *"),
    Ablation("longer context for sparse channels", {f"{_ESTIMATOR}._MIN_CONTEXT_KNOTS": 0}),
    Ablation("new model after an outage", {f"{_ESTIMATOR}._MIN_OUTAGE_FRAMES": math.inf}, "offline *"),
    Ablation("jumps and spikes", _replace_kernel_globals(_JUMP_RATIO=1e100)),
    Ablation("frequent jumps as training data", _replace_kernel_globals(_MAX_RARE_FRACTION=1e9)),
    Ablation("higher jump threshold across a gap", _replace_kernel_globals(_GAP_INTERVAL_RATIO=1e100)),
    Ablation("extrapolation of a straight line", _replace_kernel_globals(_LINEARITY_TOLERANCE=-1.0), "live forecast *"),
]
