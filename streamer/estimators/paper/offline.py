"""Fills a complete array from one eigenbasis."""

import math

import numpy as np

from streamer.estimators.paper.model import PaperConfig, PcaModel
from streamer.profile import Estimate
from streamer.types import Mask, Samples

_CHUNK_SAMPLES = 1 << 18


def estimate_missing(config: PaperConfig, samples: Samples, fill_mask: Mask) -> Estimate:
    """Write fills into `samples` at `fill_mask`, and return that array with its standard deviations."""
    height, width = config.mosaic_shape
    height = min(height, len(samples))
    model = PcaModel(config, (height, width), math.inf)
    chunk_frames = max(_CHUNK_SAMPLES // samples.shape[1], 4 * height)
    for start in range(0, len(samples), chunk_frames):
        model.add_samples(samples[start : start + chunk_frames + height - 1])
    missing_fraction = float(np.isnan(samples).mean())

    std, fills = np.zeros(samples.shape), []
    for start in range(0, len(samples), chunk_frames):
        chunk, window_start = slice(start, start + chunk_frames), max(start - height + 1, 0)
        if fill_mask[chunk].any():
            window = samples[window_start : start + chunk_frames + height - 1]
            estimate = model.compute_fills(window, start - window_start, fill_mask[chunk], missing_fraction)
            std[chunk] = estimate.std
            fills.append(estimate.values[fill_mask[chunk]])
    samples[fill_mask] = np.concatenate(fills)
    return estimate._replace(values=samples, std=std)
