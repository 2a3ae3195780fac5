"""Swaths and grids: offline and live accuracy against interpolation and inpainting, calibration, speed and scaling."""

import math
import tracemalloc
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.stats import gmean
from skimage import data as sample_images
from skimage.restoration import inpaint_biharmonic

import streamer
from streamer.estimators import baselines
from streamer.types import Mask, Samples
from tools.bench import BenchmarkRow, time_call

FILL_ALL_SETTINGS: dict[str, Any] = {"max_gap": math.inf, "extend_edges": True}
MAX_PINGS, MAX_BEAMS, MAX_GRID_SIDE = 160, 512, 256  # each file is cropped to these
WARMUP_PINGS = 8  # not scored live
LOOKAHEAD_PINGS = 2


def run_suite(data_directory: Path, seed: int) -> Iterator[BenchmarkRow]:
    rng = np.random.default_rng(seed)
    streamer.Reconstructor("swath")  # compiles the kernels
    yield from _measure_swaths(data_directory / "swath", rng)
    yield from _measure_grids(data_directory / "grids", rng)
    yield from _measure_ping_rate(rng)
    yield from _measure_scaling(rng)


def _measure_swaths(directory: Path, rng: np.random.Generator) -> Iterator[BenchmarkRow]:
    scores = defaultdict(list)
    for path in sorted(directory.glob("*.npy")):
        truth = np.load(path)[:MAX_PINGS, :MAX_BEAMS].astype(float)
        if len(truth) < 3 * WARMUP_PINGS:
            continue
        cases = [_compare_methods(truth, mask & np.isfinite(truth)) for mask in make_swath_masks(truth.shape, rng)]
        error_ratio = gmean([case["offline"] for case in cases])
        yield BenchmarkRow(f"{path.stem}, offline", "RMSE / peer's", error_ratio, "best of four", 1)
        for case in cases:
            for key, score in case.items():
                scores[key].append(score)
    for key, description, peer_name in (
        ("offline", "offline", "best of four"),
        ("lookahead", f"{LOOKAHEAD_PINGS} pings of lookahead", "best of four, offline"),
        ("live", "no lookahead", "better of hold and across-track linear"),
    ):
        yield BenchmarkRow(f"all swaths, {description}", "RMSE / peer's", gmean(scores[key]), peer_name, 1)
    for mode in ("offline", "live"):
        yield BenchmarkRow(f"swaths inside the 95% interval, {mode}", "%", 100 * np.mean(scores[f"{mode} coverage"]))
    yield BenchmarkRow("one swath, offline, median", "time / peer's", np.median(scores["time"]), "biharmonic", 1)


def make_swath_masks(shape: tuple[int, ...], rng: np.random.Generator) -> Iterator[Mask]:
    """Yield three masks of missing samples: single beams, runs of eight beams, and whole pings."""
    yield rng.random(shape) < 0.3
    yield ndimage.maximum_filter1d(rng.random(shape) < 0.028, 8)
    ping_mask = rng.random(shape[0]) < 0.15
    ping_mask[[0, -1]], ping_mask[len(ping_mask) // 2] = False, True
    yield np.repeat(ping_mask[:, None], shape[1], axis=1)


def _compare_methods(truth: Samples, missing_mask: Mask) -> dict[str, float]:
    """Return the error ratios to the best peer for this case, the coverages, and the time ratio to biharmonic."""
    samples = np.where(missing_mask, np.nan, truth)
    after_warmup_mask = missing_mask & (np.arange(len(missing_mask)) >= WARMUP_PINGS)[:, None]
    biharmonic, peer_seconds = time_call(_fill_biharmonic, samples)
    across_track = _fill_along_frames(baselines.interpolate_linear, samples.T).T
    along_track = _fill_along_frames(baselines.interpolate_linear, samples)
    offline_peers = biharmonic, across_track, along_track, _fill_gaussian(samples)
    last_values = _fill_along_frames(baselines.interpolate_hold, samples)
    causal_peers = last_values, np.where(np.isnan(samples).all(axis=1, keepdims=True), last_values, across_track)
    offline, seconds = time_call(streamer.fill, samples, profile="swath", **FILL_ALL_SETTINGS)
    (live, live_std), (with_lookahead, _) = fill_live(samples, 0), fill_live(samples, LOOKAHEAD_PINGS)

    def compute_error_ratio(values: Samples, peer_estimates: tuple[Samples, ...], scored_mask: Mask) -> float:
        peer_rmse = min(_compute_rmse(estimates, truth, scored_mask) for estimates in peer_estimates)
        return _compute_rmse(values, truth, scored_mask) / peer_rmse

    return {
        "offline": compute_error_ratio(offline.values, offline_peers, missing_mask),
        "lookahead": compute_error_ratio(with_lookahead, offline_peers, after_warmup_mask),
        "live": compute_error_ratio(live, causal_peers, after_warmup_mask),
        "offline coverage": np.mean((np.abs(offline.values - truth) <= 1.96 * offline.std)[missing_mask]),
        "live coverage": np.mean((np.abs(live - truth) <= 1.96 * live_std)[after_warmup_mask]),
        "time": seconds / peer_seconds,
    }


def _measure_grids(directory: Path, rng: np.random.Generator) -> Iterator[BenchmarkRow]:
    grids = {path.stem: np.load(path) for path in sorted(directory.glob("*.npy"))}
    time_ratios, coverages = [], []
    for name, grid in (grids | {name: getattr(sample_images, name)() for name in ("camera", "brick", "coins")}).items():
        truth, errors = grid[:MAX_GRID_SIDE, :MAX_GRID_SIDE].astype(float), []
        if np.isnan(truth).any():
            continue
        patch_mask = ndimage.maximum_filter(rng.random(truth.shape) < 0.002, 7)
        for missing_mask in rng.random(truth.shape) < 0.3, rng.random(truth.shape) < 0.6, patch_mask:
            samples = np.where(missing_mask, np.nan, truth)
            peer_values, peer_seconds = time_call(_fill_biharmonic, samples)
            result, seconds = time_call(streamer.fill, samples, profile="grid", **FILL_ALL_SETTINGS)
            errors.append([_compute_rmse(values, truth, missing_mask) for values in (result.values, peer_values)])
            time_ratios.append(seconds / peer_seconds)
            coverages.append(np.mean((np.abs(result.values - truth) <= 1.96 * result.std)[missing_mask]))
        psnr, peer_psnr = 20 * np.log10(np.ptp(truth) / gmean(errors))
        yield BenchmarkRow(f"{name}, missing cells", "PSNR, dB", psnr, "biharmonic", peer_psnr)
    yield BenchmarkRow("grids inside the 95% interval", "%", 100 * np.mean(coverages))
    yield BenchmarkRow("one grid, median", "time / peer's", np.median(time_ratios), "biharmonic", 1)


def _measure_ping_rate(rng: np.random.Generator) -> Iterator[BenchmarkRow]:
    samples = _make_terrain((500, MAX_BEAMS), 0.2, rng)
    for lookahead in 0, LOOKAHEAD_PINGS:
        seconds = time_call(fill_live, samples, lookahead)[1]
        case = f"live, {MAX_BEAMS} beams, 20% missing, lookahead {lookahead}"
        yield BenchmarkRow(case, "pings/s", len(samples) / seconds)


def _measure_scaling(rng: np.random.Generator) -> Iterator[BenchmarkRow]:
    small_grid_seconds = time_call(streamer.fill, _make_terrain((1265, 1265), 0.05, rng), profile="grid")[1]
    large_grid = _make_terrain((4000, 4000), 0.05, rng)
    seconds = time_call(streamer.fill, large_grid, profile="grid")[1]
    tracemalloc.start()  # in a separate run, because tracing adds overhead
    streamer.fill(large_grid, profile="grid")
    peak_bytes = tracemalloc.get_traced_memory()[1] + large_grid.nbytes
    tracemalloc.stop()
    yield BenchmarkRow("4,000 x 4,000 grid, 5% missing", "s", seconds, "a tenth of the cells", small_grid_seconds)
    yield BenchmarkRow("4,000 x 4,000 grid, peak array memory", "MB", peak_bytes / 1e6)


def _make_terrain(shape: tuple[int, int], missing_fraction: float, rng: np.random.Generator) -> Samples:
    heights = 10 * ndimage.gaussian_filter(rng.normal(size=shape), 3) + rng.normal(0, 0.02, shape)
    heights[rng.random(shape) < missing_fraction] = np.nan
    return heights


def fill_live(samples: Samples, lookahead: int) -> tuple[Samples, Samples]:
    reconstructor = streamer.Reconstructor("swath", channels=samples.shape[1], lookahead=lookahead, **FILL_ALL_SETTINGS)
    results = [*(reconstructor.process(ping[None]) for ping in samples), reconstructor.flush()]
    return np.vstack([result.values for result in results]), np.vstack([result.std for result in results])


def _compute_rmse(values: Samples, truth: Samples, scored_mask: Mask) -> float:
    """Return the RMS error over `scored_mask`. A sample that a peer left as NaN is replaced by the mean of `values`."""
    fills = values[scored_mask]
    return np.sqrt(np.mean((np.nan_to_num(fills, nan=np.nanmean(values)) - truth[scored_mask]) ** 2))


def _fill_along_frames(method: Callable[..., Samples], samples: Samples) -> Samples:
    values, missing_mask = samples.copy(), np.isnan(samples)
    values[missing_mask] = baselines.interpolate_along_frames(method, samples, ~missing_mask, missing_mask)
    return values


def _fill_gaussian(samples: Samples) -> Samples:
    """Return the Gaussian-weighted mean of the observed samples around each cell."""
    weighted_sum, total_weight = (
        ndimage.gaussian_filter(array, 1.5) for array in (np.nan_to_num(samples), 1.0 * np.isfinite(samples))
    )
    return np.divide(weighted_sum, total_weight, out=np.full(samples.shape, np.nan), where=total_weight > 0)


def _fill_biharmonic(samples: Samples) -> Samples:
    return inpaint_biharmonic(np.nan_to_num(samples), np.isnan(samples))
