"""The corrections of `swath`, offline and live, and of `grid`, on crops of real sonar data and rasters.

A case's name starts with "offline" or "live". A "spiked" case has spikes in 0.5% of its observed samples, a "saturated"
case is clipped at its median, and a case with "holes" has gaps wider than a mosaic.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

import streamer
from streamer.estimators.surface.kernels import mosaics
from streamer.estimators.surface.swath import Swath
from streamer.types import Mask, Samples
from tools.ablation import Ablation, Case
from tools.bench.surfaces import FILL_ALL_SETTINGS, WARMUP_PINGS, fill_live, make_swath_masks

UNIT = "%"
_CROP_PINGS, _CROP_BEAMS, _CROP_SIDE = 96, 160, 128
_SPIKE_FRACTION, _SPIKE_STEPS = 0.005, (10, 300)  # the range of heights is in median steps


def load_cases(data_directory: Path, seed: int) -> dict[str, Case]:
    rng, cases = np.random.default_rng(seed), dict[str, Case]()
    for path in sorted((data_directory / "swath").glob("*.npy")):
        truth = np.load(path)[:_CROP_PINGS, :_CROP_BEAMS].astype(float)
        if len(truth) < 3 * WARMUP_PINGS:
            continue
        masks = dict(zip(("scattered", "runs", "pings"), make_swath_masks(truth.shape, rng), strict=True))
        inputs = {name: (truth, truth, mask) for name, mask in masks.items()}
        inputs["spiked"] = _add_spikes(truth, rng), truth, masks["scattered"]
        clipped_truth = truth.clip(max=np.nanmedian(truth))
        inputs["saturated"] = clipped_truth, clipped_truth, masks["scattered"]
        inputs["holes"] = truth, truth, ndimage.maximum_filter(rng.permutation(truth.size).reshape(truth.shape) < 8, 13)
        for pattern, arrays in inputs.items():
            for mode in "offline", "live":
                cases[f"{mode} swath {path.stem} {pattern}"] = partial(_run_case, mode, "swath", *arrays)
    for path in sorted((data_directory / "grids").glob("*.npy")):
        truth = np.load(path)[-_CROP_SIDE:, -_CROP_SIDE:].astype(float)
        patch_mask = ndimage.maximum_filter(rng.random(truth.shape) < 0.003, 7)
        masks = {"30%": rng.random(truth.shape) < 0.3, "80%": rng.random(truth.shape) < 0.8, "patches": patch_mask}
        for pattern, mask in masks.items() if np.isfinite(truth).any() else ():
            cases[f"offline grid {path.stem} {pattern}"] = partial(_run_case, "offline", "grid", truth, truth, mask)
    return cases


def _add_spikes(truth: Samples, rng: np.random.Generator) -> Samples:
    steps = np.abs(np.diff(truth))
    heights = np.median(steps[steps > 0]) * np.exp(rng.uniform(*np.log(_SPIKE_STEPS), truth.shape))
    return truth + heights * rng.choice([-1, 1], truth.shape) * (rng.random(truth.shape) < _SPIKE_FRACTION)


def _run_case(mode: str, profile: str, samples: Samples, truth: Samples, missing_mask: Mask) -> tuple[float, float]:
    samples, start_seconds = np.where(missing_mask, np.nan, samples), time.process_time()
    if mode == "live":
        values = fill_live(samples, 0)[0]
    else:
        values = streamer.fill(samples, profile=profile, **FILL_ALL_SETTINGS).values
    errors = (values - truth)[WARMUP_PINGS:][missing_mask[WARMUP_PINGS:]]
    return np.sqrt(np.nanmean(errors**2)), time.process_time() - start_seconds


def _make_ablation(name: str, target: str, replacement: Any, case_pattern: str = "*") -> Ablation:
    return Ablation(name, {f"streamer.estimators.{target}": replacement}, case_pattern)


def _is_unsupported(fills: mosaics.OverlapMeans) -> Mask:
    return fills.support == 0


_TRAINABLE_VARIOGRAMS = tuple(variogram._replace(has_fixed_shape=False) for variogram in Swath.preset.variograms)

ABLATIONS = [
    _make_ablation("Outlier patches", "outliers.surface._MIN_PATCH_STEPS", np.inf),
    _make_ablation("Single-sample spikes", "outliers.surface._MIN_SPIKE_STEPS", np.inf),
    _make_ablation("Keeping a spike adjacent to a gap", "outliers.surface._MIN_EXTENDED_FRACTION", 1.0),
    _make_ablation(
        "Halving the conditional covariance", "surface.kernels.training._CONDITIONAL_COVARIANCE_WEIGHT", 1.0
    ),
    _make_ablation("Jacobi's method", "surface.kernels.training.diagonalize_matrices", np.linalg.eigh),
    _make_ablation("Non-local means", "surface.calibration._MIN_NONLOCAL_WEIGHT", np.inf),
    _make_ablation("Shrinking the non-local weight", "surface.calibration._SHRINKAGE_STANDARD_ERRORS", 0.0),
    _make_ablation("Blending with linear interpolation", "surface.fallback.has_low_support", _is_unsupported),
    _make_ablation("Tempered responsibilities", "surface.estimator._INVERSE_TEMPERATURE", 1.0),
    _make_ablation("Roughness in the overlap weights", "surface.estimator._ROUGHNESS_EXPONENT", 0.0),
    _make_ablation("Discounting overlapping mosaics", "surface.estimator._SAMPLES_PER_INDEPENDENT_MOSAIC", 1e-9),
    _make_ablation("Slower eigenvector updates", "surface.kernels.training._EIGENVECTOR_PRIOR_STRENGTH", 1.0),
    _make_ablation(
        "The fixed-shape component",
        "surface.swath.Swath.preset",
        Swath.preset._replace(variograms=_TRAINABLE_VARIOGRAMS),
        "* swath *",
    ),
    _make_ablation("Frequent updates of a new model", "surface.online._REFIT_GROWTH_FRACTION", 1e9, "live *"),
]
