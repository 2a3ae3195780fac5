"""Fills any number of short gaps in a recording, by alternating AR fits and interpolations, block by block.

The order rises with each iteration, because a high-order model would overfit the errors of the early fills.
"""

import numpy as np

from streamer.estimators.audio.kernels import banded, lattice
from streamer.estimators.audio.short_gaps import MAX_SHORT_GAP_LENGTH, Bounds, compute_std
from streamer.estimators.audio.spectrum import ARModel, create_ar_model
from streamer.types import Array, Mask, Samples

_BLOCK_LENGTH = 768  # frames that share an AR model

# Each model's order, and the number of frames that it is fitted to on each side of a block's centre.
_ITERATION_MODEL_SIZES = (32, 1024), (32, 1024), (64, 1024), (128, 1536)
_SMALL_MODEL_SIZE, _LARGE_MODEL_SIZE = (96, 768), (256, 3000)  # the final iteration averages these two models
_RIDGE = 1e-9


def select_short_gaps(runs: Array) -> Mask:
    """Return the mask of the (start, stop) `runs` to fill here: short ones, and slightly longer ones near another."""
    lengths, close_mask = runs[:, 1] - runs[:, 0], runs[1:, 0] - runs[:-1, 1] <= MAX_SHORT_GAP_LENGTH
    return (lengths <= MAX_SHORT_GAP_LENGTH) | (
        (lengths <= 3 * MAX_SHORT_GAP_LENGTH) & (np.append(close_mask, False) | np.append(False, close_mask))
    )


def expand_runs(runs: Array) -> Array:
    """Return every index inside the (start, stop) `runs`."""
    lengths = runs[:, 1] - runs[:, 0]
    return np.repeat(runs[:, 1] - np.cumsum(lengths), lengths) + np.arange(lengths.sum())


def interpolate_linear(signal: Samples, runs: Array) -> None:
    """Fill the `runs` of `signal` by linear interpolation, as the initial estimate."""
    if len(runs):
        edge_indices: Array = (runs - (1, 0)).ravel()
        edge_indices = edge_indices[(edge_indices >= 0) & (edge_indices < len(signal))]
        missing_indices = expand_runs(runs)
        signal[missing_indices] = np.interp(missing_indices, edge_indices, signal[edge_indices])


def refine_estimates(signal: Samples, std: Samples, missing_indices: Array, bounds: Bounds) -> ARModel:
    """Refine `signal` at the ascending `missing_indices`, write their `std`, and return the last block's model."""
    block_starts = np.unique(missing_indices // _BLOCK_LENGTH) * _BLOCK_LENGTH
    blocks = list(
        zip(
            block_starts.tolist(),
            map(slice, *np.searchsorted(missing_indices, (block_starts, block_starts + _BLOCK_LENGTH)), strict=False),
            strict=True,
        )
    )
    for model_size in _ITERATION_MODEL_SIZES:
        for block_start, block_slice in blocks:
            signal[missing_indices[block_slice]] = _solve_block(
                signal, missing_indices, block_start, block_slice, model_size, None
            )[0].clip(*bounds)
    for block_start, block_slice in blocks:
        small_model_values, _ = _solve_block(signal, missing_indices, block_start, block_slice, _SMALL_MODEL_SIZE, std)
        large_model_values, ar_model = _solve_block(
            signal, missing_indices, block_start, block_slice, _LARGE_MODEL_SIZE, None
        )
        signal[missing_indices[block_slice]] = ((small_model_values + large_model_values) / 2).clip(*bounds)
    return ar_model


def _solve_block(
    signal: Samples,
    missing_indices: Array,
    block_start: int,
    block_slice: slice,
    model_size: tuple[int, int],
    std: Samples | None,
) -> tuple[Samples, ARModel]:
    """Return the values at `missing_indices[block_slice]`, which lie in the block at `block_start`, and their model.

    Unless `std` is None, it receives their standard deviations.
    """
    order, side_length = model_size
    center = (block_start + min(block_start + _BLOCK_LENGTH, len(signal))) // 2
    context_start, context_stop = max(center - side_length, 0), min(center + side_length, len(signal))
    context, offset, scale = lattice.standardize_signal(np.ascontiguousarray(signal[context_start:context_stop]))
    order = min(order, (context_stop - context_start) // 4)
    coefficients, variance = lattice.fit_ar_model(
        context,
        lattice.make_tapered_window(center - context_start, 0, context_stop - center, side_length),
        order,
        _RIDGE,
    )
    # The missing samples just outside the block are solved too, or their current errors would be treated as signal.
    solve_start, solve_stop = np.searchsorted(
        missing_indices,
        (max(block_start - order // 2, context_start), min(block_start + _BLOCK_LENGTH + order // 2, context_stop)),
    )
    solve_indices = missing_indices[solve_start:solve_stop] - context_start
    result_slice = slice(block_slice.start - solve_start, block_slice.stop - solve_start)
    band = banded.interpolate_samples(coefficients, context, solve_indices)
    if std is not None:
        std[missing_indices[block_slice]] = (
            compute_std(band, variance, len(solve_indices) / (_BLOCK_LENGTH + order))[result_slice] * scale
        )
    return context[solve_indices[result_slice]] * scale + offset, create_ar_model(coefficients, context, scale)
