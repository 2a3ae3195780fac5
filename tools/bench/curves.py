"""Curves: accuracy against tuned peers, the paper's three experiments, registration against fdasrsf, and scaling."""

import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from scipy.signal import find_peaks
from scipy.special import softmax
from scipy.stats import gmean

from streamer.curves import estimate
from streamer.curves.estimator import METHODS
from streamer.curves.prior.registration import register_curves, resample_linear
from streamer.curves.prior.smoothing import choose_smoother
from streamer.types import Samples
from tools.bench import BenchmarkRow, time_call

GAP_PATTERNS = ("start", "end", "middle", "sparse")
RIDGES = (1e-4, 1e-3, 0.01, 0.05, 0.3)
PEER_HYPERPARAMETERS = {  # each peer's candidates for (ridge, kernel_weight, length_scale, bandwidth)
    "PACE": list(product(RIDGES, [0.0], [1.0], [1.0])),
    "Gaussian process": list(product(RIDGES, [1.0], [0.05, 0.15, 0.5], [1.0])),
    "shrunk PACE": list(product(RIDGES, [0.05, 0.3], [0.05, 0.3], [1.0])),
    "kernel density": list(product(RIDGES, [0.1], [0.15], [0.03, 0.2])),
}


def run_suite(data_directory: Path, seed: int) -> Iterator[BenchmarkRow]:
    rng, paths = np.random.default_rng(seed), sorted((data_directory / "curves").glob("*.csv"))
    tables = {path.stem: np.genfromtxt(path, delimiter=",") for path in paths}
    complete_sets = {name: (table[0], table[1:][np.isfinite(table[1:]).all(axis=1)]) for name, table in tables.items()}
    warmup_curves = make_bimodal_curves(rng, 12)
    warmup_curves[0, :30] = np.nan
    for method in METHODS:
        estimate(warmup_curves, method=method, sweeps=250)

    for name, (grid, curves) in complete_sets.items():
        yield from measure_accuracy(name, grid, curves, rng)
    yield from measure_missing_peak(rng)
    yield from measure_sparse_heartbeat(complete_sets["ecg_beats"][1])
    yield from measure_tract_profiles(tables["dti_rcst"][1:], seed)
    yield from measure_registration("two peaks", make_bimodal_curves(rng, 20))
    for name, (_, curves) in complete_sets.items():
        yield from measure_registration(name, curves[:20])
    yield from measure_scaling(rng)


def make_bimodal_curves(rng: np.random.Generator, curve_count: int) -> Samples:
    """Return curves with two peaks, like those of the paper's first simulation."""
    grid, heights = np.linspace(0, 1, 101), rng.normal(1, 0.2, (2, curve_count, 1))
    warps = grid + rng.uniform(-0.45, 0.45, (curve_count, 1)) * grid * (1 - grid)
    peaks = np.exp(-0.5 * ((warps - np.reshape([0.27, 0.73], (2, 1, 1))) / 0.13) ** 2)
    return rng.normal(np.sum(heights * peaks, axis=0), 0.02)


def add_gaps(curves: Samples, pattern: str, rng: np.random.Generator) -> Samples:
    curve_count, point_count = curves.shape
    positions, gap_widths = np.linspace(0, 1, point_count), rng.uniform(0.2, 0.4, (curve_count, 1))
    stride = max(point_count // 10, 3)
    missing_masks = {
        "start": positions < gap_widths,
        "end": positions > 1 - gap_widths,
        "middle": np.abs(positions - rng.uniform(0.35, 0.65, (curve_count, 1))) < gap_widths / 2,
        "sparse": np.arange(point_count) % stride != rng.integers(stride, size=(curve_count, 1)),
    }
    return np.where(missing_masks[pattern], np.nan, curves)


def measure_accuracy(name: str, grid: Samples, curves: Samples, rng: np.random.Generator) -> Iterator[BenchmarkRow]:
    """Add gaps to a third of `curves` at a time, and compare with the best peer for each gap pattern."""
    curves, lags = rng.permutation(curves)[:75], np.abs(grid[:, None] - grid) / np.ptp(grid)
    errors, best_peer_errors, coverages, total_seconds = [], [], [], np.zeros(2)
    for pattern in GAP_PATTERNS:
        fragments = add_gaps(curves, pattern, rng)
        estimates = np.empty((3 + len(PEER_HYPERPARAMETERS), *curves.shape))
        for test_mask in np.arange(len(curves)) % 3 == np.arange(3)[:, None]:
            fit, seconds = time_call(estimate, np.where(test_mask[:, None], fragments, curves), grid)
            peer_estimates, peer_seconds = time_call(
                estimate_with_tuned_peers, curves[~test_mask], fragments[~test_mask], fragments[test_mask], lags
            )
            estimates[:, test_mask] = fit.lower[test_mask], fit.upper[test_mask], fit.mean[test_mask], *peer_estimates
            total_seconds += seconds, peer_seconds
        lower_offsets, upper_offsets, *residuals = (estimates - curves)[:, np.isnan(fragments)]
        error, *peer_errors = np.sqrt(np.mean(np.square(residuals), axis=1) / curves.var(axis=0).mean())
        errors.append(error)
        best_peer_errors.append(min(peer_errors))
        coverages.append(np.mean((lower_offsets <= 0) & (upper_offsets >= 0)))
    yield BenchmarkRow(f"{name}: error", "RMSE / std", gmean(errors), "best of 4 tuned peers", gmean(best_peer_errors))
    yield BenchmarkRow(f"{name}: coverage of the band", "%", 100 * np.mean(coverages), "nominal", 95)
    yield BenchmarkRow(f"{name}: time", "CPU s", total_seconds[0], "tuning all 4 peers", total_seconds[1])


def estimate_with_tuned_peers(
    train_curves: Samples, train_fragments: Samples, fragments: Samples, lags: Samples
) -> list[Samples]:
    """Return each peer's estimates of `fragments`, with hyperparameters chosen by five-fold cross-validation."""
    fold_masks = np.arange(len(train_curves)) % 5 == np.arange(5)[:, None]

    def compute_validation_error(hyperparameters: tuple[float, ...]) -> float:
        residuals = []
        for fold_mask in fold_masks:
            estimates = estimate_with_peer(train_curves[~fold_mask], train_fragments[fold_mask], lags, *hyperparameters)
            residuals.append((estimates - train_curves[fold_mask])[np.isnan(train_fragments[fold_mask])])
        return np.sum(np.concatenate(residuals) ** 2)

    return [
        estimate_with_peer(train_curves, fragments, lags, *min(candidates, key=compute_validation_error))
        for candidates in PEER_HYPERPARAMETERS.values()
    ]


def estimate_with_peer(train_curves: Samples, fragments: Samples, lags: Samples, *hyperparameters: float) -> Samples:
    """Return the conditional mean of each fragment under a Gaussian prior.

    With a bandwidth below 1, the prior is a mixture with one component for each training curve.
    """
    ridge, kernel_weight, length_scale, bandwidth = hyperparameters
    sample_covariance, scaled_lags = np.cov(train_curves.T), np.sqrt(3) * lags / length_scale
    variance = sample_covariance.diagonal().mean()
    std = np.sqrt(0.8 * sample_covariance.diagonal() + 0.2 * variance)
    covariance = bandwidth * (
        (1 - kernel_weight) * sample_covariance
        + kernel_weight * np.outer(std, std) * (1 + scaled_lags) * np.exp(-scaled_lags)
    )
    mean_curve = train_curves.mean(axis=0)
    centers = mean_curve + np.sqrt(1 - bandwidth) * (train_curves - mean_curve)[: None if bandwidth < 1 else 1]
    estimates = []
    for fragment, observed_mask in zip(fragments, np.isfinite(fragments), strict=True):
        residuals = (fragment - centers)[:, observed_mask].T
        noise_covariance = ridge * variance * np.eye(observed_mask.sum())
        coefficients = np.linalg.solve(covariance[np.ix_(observed_mask, observed_mask)] + noise_covariance, residuals)
        weights = softmax(-0.5 * np.sum(residuals * coefficients, axis=0))
        estimates.append(weights @ centers + covariance[:, observed_mask] @ (coefficients @ weights))
    return np.array(estimates)


def measure_missing_peak(rng: np.random.Generator) -> Iterator[BenchmarkRow]:
    curves = make_bimodal_curves(rng, 45)
    curves[:5, :50] = np.nan
    for method in METHODS:
        fit = estimate(curves, method=method)
        peak_counts = [len(find_peaks(draw, prominence=0.15)[0]) for row in range(5) for draw in fit.sample(row).curve]
        case = f"left peak missing, {method}: draws with two peaks"
        yield BenchmarkRow(case, "%", 100 * np.mean(np.equal(peak_counts, 2)))


def measure_sparse_heartbeat(beats: Samples) -> Iterator[BenchmarkRow]:
    """Estimate the R peak of eight `beats` from ten evenly spaced points, none of which is on the peak."""
    truth, observed_indices = beats[:8], np.linspace(0, beats.shape[1] - 1, 10).round().astype(int)
    curves = beats.copy()
    curves[:8] = np.nan
    curves[:8, observed_indices] = truth[:, observed_indices]
    base_levels, peak_indices = np.median(truth, axis=1, keepdims=True), truth.argmax(axis=1, keepdims=True)
    peak_heights = truth.max(axis=1, keepdims=True) - base_levels
    linear_ratios = (truth[:, observed_indices].max(axis=1, keepdims=True) - base_levels) / peak_heights
    for method in METHODS:
        fit = estimate(curves, method=method)
        draws = np.array([fit.sample(row).curve for row in range(8)])
        height_ratios = (draws.max(axis=2) - base_levels) / peak_heights
        position_errors = np.abs(draws.argmax(axis=2) - peak_indices)
        case = f"heartbeat from ten points, {method}: R peak's"
        yield BenchmarkRow(
            f"{case} height", "% of true", 100 * np.median(height_ratios), "linear", 100 * np.median(linear_ratios)
        )
        yield BenchmarkRow(f"{case} position error", "points of 100", np.median(position_errors))


def measure_tract_profiles(curves: Samples, seed: int) -> Iterator[BenchmarkRow]:
    case = f"{np.isnan(curves).any(axis=1).sum()} incomplete tract profiles"
    for method in METHODS:
        start_time = time.perf_counter()
        fit, cpu_seconds = time_call(estimate, curves, seed=seed, method=method)
        yield BenchmarkRow(f"{case}, {method}: time", "s", time.perf_counter() - start_time)
        yield BenchmarkRow(f"{case}, {method}: time on all cores", "CPU s", cpu_seconds)
    yield BenchmarkRow(f"{case}, paper: maximum R-hat", "", np.nanmax(fit.rhat))
    yield BenchmarkRow(f"{case}, paper: minimum effective sample size", "draws", np.nanmin(fit.ess))
    yield BenchmarkRow(
        "tract profiles: components B", "", len(fit.prior.amplitudes.components.variance_fractions), "the paper", 19
    )


def measure_registration(name: str, curves: Samples) -> Iterator[BenchmarkRow]:
    from fdasrsf import fdawarp

    grid = np.linspace(0, 1, curves.shape[1])
    curves = choose_smoother(grid, curves).smooth_curves(curves)
    warps, seconds = time_call(register_curves, curves)
    peer = fdawarp(curves.T.copy(), grid)
    _, peer_seconds = time_call(peer.srsf_align, parallel=False, verbose=False)
    variance, peer_variance = (
        np.trapezoid(aligned_curves.var(axis=0), grid) for aligned_curves in (resample_linear(curves, warps), peer.fn.T)
    )
    initial_variance = np.trapezoid(curves.var(axis=0), grid)
    yield BenchmarkRow(
        f"registering {name}: amplitude variance",
        "% of initial",
        100 * variance / initial_variance,
        "fdasrsf",
        100 * peer_variance / initial_variance,
    )
    yield BenchmarkRow(
        f"registering {name}: speed", "curves / CPU s", len(curves) / seconds, "fdasrsf", len(curves) / peer_seconds
    )


def measure_scaling(rng: np.random.Generator) -> Iterator[BenchmarkRow]:
    seconds = []
    for curve_count in 30, 300, 3000:
        curves = make_bimodal_curves(rng, curve_count)
        curves[::3] = add_gaps(curves[::3], "end", rng)
        seconds.append(time_call(estimate, curves)[1])
        if curve_count > 30:
            case = f"{curve_count:,} curves, a third truncated"
            yield BenchmarkRow(case, "CPU s", seconds[-1], "a tenth as many", seconds[-2])
