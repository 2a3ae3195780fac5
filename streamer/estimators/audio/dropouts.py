"""Finds the dropouts in a recording that has no mask: runs of exact zeros that cannot be part of the sound.

A loud signal crosses zero but does not stay there, and real silence has a gradual decay on at least one side. A run is
therefore a dropout if the signal is far above one quantisation step both just before it and just after it.
"""

import numpy as np

from streamer.runs import find_runs
from streamer.types import Array, Mask, Samples

_MIN_DROPOUT_LENGTH = 8  # samples; a slow zero crossing produces shorter runs
_SIDE_LENGTH = 16  # samples on each side whose magnitude is tested
_MIN_MAGNITUDE_STEPS = 8  # the minimum median magnitude of those samples, in quantisation steps
_BATCH_SIZE = 1 << 16  # runs tested at a time, and samples inspected to find which bits are in use


def may_have_dropouts(samples: Array) -> bool:
    """Return whether a channel has four consecutive zeros: a dropout split between two blocks has that many in one."""
    zero_mask = samples == 0
    zero_pair_mask = zero_mask[:-1] & zero_mask[1:]
    return bool((zero_pair_mask[:-2] & zero_pair_mask[2:]).any())


def find_dropouts(samples: Array, quantization_step: float) -> Mask:
    """Return the mask of dropouts in (frames, channels) `samples`. `quantization_step` is in the samples' units."""
    dropout_mask = np.zeros(samples.shape, np.bool_)
    for signal, channel_mask in zip(samples.T, dropout_mask.T, strict=True):
        runs = np.column_stack(find_runs(signal == 0))
        runs = runs[(runs[:, 1] - runs[:, 0] >= _MIN_DROPOUT_LENGTH) & (runs[:, 0] > 0) & (runs[:, 1] < len(signal))]
        threshold = _MIN_MAGNITUDE_STEPS * _find_effective_step(signal, quantization_step) if len(runs) else 0.0
        for batch_start in range(0, len(runs), _BATCH_SIZE):
            batch, offsets = runs[batch_start : batch_start + _BATCH_SIZE], np.arange(_SIDE_LENGTH)
            left_indices, right_indices = batch[:, :1] - 1 - offsets, batch[:, 1:] + offsets
            for start, stop in batch[
                (_compute_median_magnitude(signal, left_indices) >= threshold)
                & (_compute_median_magnitude(signal, right_indices) >= threshold)
            ].tolist():
                channel_mask[start:stop] = True
    return dropout_mask


def _find_effective_step(signal: Array, quantization_step: float) -> float:
    """Return `quantization_step`, scaled up if the low bits are padding, as in 16-bit audio saved with 24 bits."""
    subsample = signal[:: len(signal) // _BATCH_SIZE + 1] / quantization_step
    used_bits = int(np.bitwise_or.reduce(np.rint(subsample[np.abs(subsample) < 2**53]).astype(np.int64)))
    return quantization_step * max(used_bits & -used_bits, 1)


def _compute_median_magnitude(signal: Array, indices: Array) -> Samples:
    """Return the median absolute value of `signal` at each row of `indices`."""
    return np.median(np.abs(signal.take(indices, mode="clip").astype(np.float64)), axis=1)
