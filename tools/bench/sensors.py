"""Sensor series: accuracy against interpolation and a Kalman filter, calibration, speed and scaling."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from statsmodels.tsa.arima.model import ARIMA

import streamer
from streamer.estimators.calibration import compute_coverage
from streamer.types import Mask, Samples
from tools.bench import BenchmarkRow, time_call

FILL_ALL_SETTINGS: dict[str, Any] = {"max_gap": math.inf, "extend_edges": True}
LOSS_PATTERNS = {  # (missing_fraction, mean_gap_length, drops_rows)
    "samples": (0.2, 1.25, False),
    "runs": (0.1, 8, False),
    "rows": (0.1, 4, True),
}
ROW_COUNT = 1000
WARMUP_ROW_COUNT = 40
"""Not scored live: the Kalman filter is fitted to the whole series first, but streamer starts untrained."""


def run_suite(data_directory: Path, seed: int) -> Iterator[BenchmarkRow]:
    rng, scores = np.random.default_rng(seed), defaultdict(list)
    streamer.Reconstructor("sensors")  # compiles the kernels
    for name, table in load_series(data_directory / "logs", ROW_COUNT):
        truth = table.to_numpy()
        cases = [
            _compare_methods(truth, make_missing_mask(rng, truth.shape, *pattern)) for pattern in LOSS_PATTERNS.values()
        ]
        error_ratio = gmean([case["offline"] for case in cases])
        yield BenchmarkRow(f"{name}, offline", "RMSE / peer's", error_ratio, "best of four", 1)
        for case in cases:
            for key, score in case.items():
                scores[key].append(score)
    yield BenchmarkRow("all series, offline", "RMSE / peer's", gmean(scores["offline"]), "best of four", 1)
    for key, peer_name in ("live / hold", "hold the last value"), ("live / Kalman", "Kalman filter"):
        yield BenchmarkRow("all series, live, no lookahead", "RMSE / peer's", gmean(scores[key]), peer_name, 1)
    for mode in ("offline", "live"):
        yield BenchmarkRow(f"inside the 95% interval, {mode}", "%", 100 * np.mean(scores[f"{mode} coverage"]))
    yield BenchmarkRow(
        "one series, offline, median", "ms", np.median(scores["offline ms"]), "Kalman", np.median(scores["Kalman ms"])
    )
    yield BenchmarkRow("a frame with missing samples, live, median", "ms", np.median(scores["live ms"]))
    yield from _measure_scaling(rng)


def load_series(directory: Path, row_count: int) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the first `row_count` rows of each series' varying channels, indexed by time, with headings unwrapped."""
    for path in sorted(directory.glob("*.csv")):
        table = pd.read_csv(path, index_col=0, nrows=row_count).drop(columns="ping", errors="ignore").dropna()
        table = table[table.any(axis=1)]  # a row of zeros is a logger's placeholder, not a measurement
        angle_columns = table.columns[table.columns.str.contains("heading")]
        table[angle_columns] = np.unwrap(table[angle_columns], period=360, axis=0)
        varying_columns = table.columns[table.nunique() > 20]
        if len(varying_columns) and "aslogged" not in path.stem:
            yield path.stem, table[varying_columns].astype(float)


def make_missing_mask(
    rng: np.random.Generator, shape: tuple[int, ...], missing_fraction: float, mean_gap_length: float, drops_rows: bool
) -> Mask:
    """Return alternating observed and missing runs of geometric length, the same in every channel if `drops_rows`."""
    row_count, channel_count = shape
    missing_mask = np.zeros(shape, np.bool_)
    transition_probabilities = [missing_fraction / (1 - missing_fraction) / mean_gap_length, 1 / mean_gap_length]
    for channels in [slice(None)] if drops_rows else [slice(i, i + 1) for i in range(channel_count)]:
        run_lengths = rng.geometric(transition_probabilities, (row_count, 2)).ravel()
        missing_mask[:-1, channels] = np.repeat(np.arange(2 * row_count) % 2, run_lengths)[: row_count - 1, None]
    return missing_mask


def _compare_methods(truth: Samples, missing_mask: Mask) -> dict[str, float]:
    """Return the error ratios to the peers, the coverages and the timings.

    Each ratio is a geometric mean over channels. Offline, each channel is compared with its best peer.
    """
    table = pd.DataFrame(np.where(missing_mask, np.nan, truth))
    after_warmup_mask = missing_mask & (np.arange(len(truth)) >= WARMUP_ROW_COUNT)[:, None]
    (smoothed, filtered), kalman_seconds = time_call(_fill_kalman, table.to_numpy())
    offline, offline_seconds = time_call(streamer.fill, table.to_numpy(), profile="sensors", **FILL_ALL_SETTINGS)
    (live, live_std), live_seconds = time_call(_fill_live, table.to_numpy())
    # A channel that is constant in every gap is excluded, because its ratio would divide by 0.
    min_rmse = 1e-3 * np.diff(truth, axis=0).std(0)

    def compute_rmse(values: Any, scored_mask: Mask) -> Samples:
        return np.sqrt(np.mean((np.asarray(values) - truth) ** 2, axis=0, where=scored_mask))

    def compute_error_ratio(values: Samples, peer_estimates: list[Any], scored_mask: Mask) -> float:
        peer_rmse = np.min([compute_rmse(estimates, scored_mask) for estimates in peer_estimates], axis=0)
        return gmean(compute_rmse(values, scored_mask)[peer_rmse > min_rmse] / peer_rmse[peer_rmse > min_rmse])

    interpolated = [table.interpolate(method) for method in ("linear", "pchip", "cubicspline")]
    return {
        "offline": compute_error_ratio(offline.values, [*interpolated, smoothed], missing_mask),
        "live / hold": compute_error_ratio(live, [table.ffill()], after_warmup_mask),
        "live / Kalman": compute_error_ratio(live, [filtered], after_warmup_mask),
        "offline coverage": compute_coverage((offline.values - truth)[missing_mask], offline.std[missing_mask]),
        "live coverage": compute_coverage((live - truth)[missing_mask], live_std[missing_mask]),
        "offline ms": 1e3 * offline_seconds,
        "Kalman ms": 1e3 * kalman_seconds,
        "live ms": 1e3 * live_seconds / missing_mask.any(1).sum(),
    }


def _fill_kalman(samples: Samples) -> Samples:
    """Return the smoother's and the causal filter's estimates, under an ARIMA(2, 1, 1) fitted to each whole channel."""
    offset, scale = samples[0], np.nanstd(np.diff(samples, axis=0), axis=0)
    with warnings.catch_warnings(action="ignore"):
        models = [ARIMA(signal, order=(2, 1, 1)).fit(cov_type="none") for signal in ((samples - offset) / scale).T]
    estimates = [(model.smoother_results.smoothed_forecasts[0], model.fittedvalues) for model in models]
    return offset + scale * np.transpose(estimates, (1, 2, 0))


def _fill_live(samples: Samples) -> tuple[Samples, Samples]:
    reconstructor = streamer.Reconstructor("sensors", channels=samples.shape[1], **FILL_ALL_SETTINGS)
    results = [reconstructor.process(frame) for frame in samples[:, None]]
    return np.vstack([result.values for result in results]), np.vstack([result.std for result in results])


def _measure_scaling(rng: np.random.Generator) -> Iterator[BenchmarkRow]:
    def time_fill(row_count: int, channel_count: int) -> float:
        shape = row_count, channel_count
        series = np.where(rng.random(shape) < 0.05, np.nan, rng.normal(size=shape).cumsum(0))
        return time_call(streamer.fill, series, profile="sensors")[1]

    yield BenchmarkRow(
        "10,000,000 rows, 5% missing", "s", time_fill(10**7, 1), "a tenth of the rows", time_fill(10**6, 1)
    )
    yield BenchmarkRow(
        "300 channels, 5% missing", "s", time_fill(ROW_COUNT, 300), "a tenth of the channels", time_fill(ROW_COUNT, 30)
    )
