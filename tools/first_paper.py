"""Reproduces figures 6, 9 and 12 of Oliveira and Gomes (2009), with their baselines and streamer's default profiles.

    python -m tools.first_paper --data DIR [--out first_paper.png]

SNR follows the paper's definition: 10 log10 of a ratio of norms, which is half the conventional value.
"""

import argparse
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile
import soxr
from matplotlib.figure import Figure
from scipy.ndimage import uniform_filter
from skimage.data import camera

import streamer
from streamer.estimators.eigenbasis import compute_eigenbasis
from streamer.estimators.moments import MaskedMoments
from streamer.profile import Spectrum
from streamer.types import Samples

RATE, CLIP_FRAMES = 8192, 8000
MISSING_FRACTIONS = (0.02, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.98)
MOSAIC_FRAMES, COMPONENT_COUNT = 20, 6

type FillMethod = Callable[[Samples], Samples]


def make_profile_method(name: str, **settings: Any) -> FillMethod:
    return lambda samples: streamer.fill(samples, profile=name, max_gap=math.inf, extend_edges=True, **settings).values


def fill_local_mean(samples: Samples) -> Samples:
    """Fill with the mean of the observed samples in a window of 7, or with the global mean if the window has none."""
    observed_mask = np.isfinite(samples)
    observed_fraction, zero_filled_mean = (
        uniform_filter(array, 7, mode="constant") for array in (observed_mask * 1.0, np.nan_to_num(samples))
    )
    global_mean = np.full(samples.shape, np.nanmean(samples))
    local_mean = np.divide(zero_filled_mean, observed_fraction, out=global_mean, where=observed_fraction > 1e-6)
    return np.where(observed_mask, samples, local_mean)


def fill_papoulis_gerchberg(samples: Samples, cutoff: float, iteration_count: int) -> Samples:
    """Alternately band-limit and restore the observed samples. `cutoff` is in cycles per sample, along each axis."""
    frequencies = np.meshgrid(*map(np.fft.fftfreq, samples.shape), indexing="ij")
    passband_mask = np.abs(frequencies).max(0) <= cutoff
    missing_mask, estimate = np.isnan(samples), np.nan_to_num(samples)
    for _ in range(iteration_count):
        estimate[missing_mask] = np.fft.ifftn(passband_mask * np.fft.fftn(estimate)).real[missing_mask]
    return estimate


def make_baselines(cutoff: float) -> dict[str, FillMethod]:
    iterative_methods = {
        f"P-G {n}": partial(fill_papoulis_gerchberg, cutoff=cutoff, iteration_count=n) for n in (1, 50)
    }
    return {"zeros": np.nan_to_num, "averaging": fill_local_mean, **iterative_methods}


def compute_snr(truth: Samples, estimate: Samples) -> float:
    return 10 * np.log10(np.linalg.norm(truth) / np.linalg.norm(truth - estimate))


def sweep_missing_fraction(
    signals: list[Samples], compute_scores: Callable[[Samples, Samples], dict[str, float]], seed: int
) -> pd.DataFrame:
    """Return the mean of each score over `signals`, for each of `MISSING_FRACTIONS`."""
    rng = np.random.default_rng(seed)
    rows = [
        {"missing": fraction, **compute_scores(truth, np.where(rng.random(truth.shape) < fraction, np.nan, truth))}
        for fraction in MISSING_FRACTIONS
        for truth in signals
    ]
    return pd.DataFrame(rows).groupby("missing").mean()


def compute_method_snrs(methods: dict[str, FillMethod], truth: Samples, samples: Samples) -> dict[str, float]:
    return {name: compute_snr(truth, method(samples)) for name, method in methods.items()}


def compute_error_variances(truth: Samples, samples: Samples) -> dict[str, float]:
    """Return the error variances of figure 6 and the bounds of equation 3, in dB relative to the signal's variance."""
    moments = MaskedMoments((MOSAIC_FRAMES, 1))
    moments.add_samples(samples[:, None])
    spectrum = Spectrum(compute_eigenbasis(moments.compute_covariance()).eigenvalues, COMPONENT_COUNT)
    lower_bound, upper_bound = spectrum.compute_error_bounds(moments.missing_fraction)
    methods = {
        "eq. 2, fixed n": make_profile_method("paper", ridge=0, dynamic=False),
        "eq. 2": make_profile_method("paper", ridge=0),
        "eq. 2, substitution": make_profile_method("paper", ridge=0, covariance="mean_substitution"),
        "eq. 5": make_profile_method("paper"),
        "eq. 5, substitution": make_profile_method("paper", covariance="mean_substitution"),
    }
    variances = {name: np.mean((np.nan_to_num(method(samples)) - truth) ** 2) for name, method in methods.items()}
    return {
        name: 10 * math.log10(variance / truth.var())
        for name, variance in {"lower bound": lower_bound, **variances, "upper bound": upper_bound}.items()
    }


def load_clip(path: Path) -> Samples:
    """Return about one second from the middle of a recording, in mono, normalised to ±1."""
    samples, file_rate = soundfile.read(path, always_2d=True)
    signal = soxr.resample(samples.mean(1), file_rate, RATE)
    clip = signal[max((len(signal) - CLIP_FRAMES) // 2, 0) :][:CLIP_FRAMES]
    return clip / np.abs(clip).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="a directory that contains music/*.flac")
    parser.add_argument("--out", type=Path, help="the image file to write the three figures to")
    parser.add_argument("--seed", type=int, default=0, help="the random seed of the losses")
    options = parser.parse_args()
    clips = [load_clip(path) for path in sorted((options.data / "music").glob("*.flac"))]
    if not clips:
        parser.error(f"no FLAC file was found in {options.data / 'music'}")

    image = camera().astype(float)
    audio_methods = make_baselines(1300 / RATE) | {
        "paper": make_profile_method("paper"),
        "music": make_profile_method("music", rate=RATE),
    }
    image_methods = make_baselines(50 / len(image)) | {
        "paper": make_profile_method("paper"),
        "grid": make_profile_method("grid"),
    }
    experiments = {
        "Figure 6: error variance / signal variance, dB": (clips, compute_error_variances),
        "Figure 9: SNR on audio, dB": (clips, partial(compute_method_snrs, audio_methods)),
        "Figure 12: SNR on an image, dB": ([image], partial(compute_method_snrs, image_methods)),
    }
    figure = Figure((15, 4.5), layout="constrained")
    for axes, (title, (signals, compute_scores)) in zip(figure.subplots(1, 3), experiments.items(), strict=True):
        table = sweep_missing_fraction(signals, compute_scores, options.seed)
        print(f"{title}\n{table.round(1).to_string()}\n", flush=True)
        table.plot(ax=axes, title=title, marker=".", grid=True)
    figure.axes[0].axvline(1 - COMPONENT_COUNT / MOSAIC_FRAMES, color="black", linestyle=":")  # equation 4
    if options.out:
        figure.savefig(options.out)


if __name__ == "__main__":
    main()
