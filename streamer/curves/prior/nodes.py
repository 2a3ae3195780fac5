"""The nodes, at which curves are modelled: the grid itself or, if it has too many points, a coarser grid.

A point's *position* is its rank in the grid, scaled to [0, 1]. Nodes have uniformly spaced positions, so they are dense
where the grid is. The *detail* of a long curve is its residual from the curve at the nodes. It is interpolated across
gaps as a first-order autoregressive process, AR(1).
"""

import numpy as np

from streamer.types import Samples

_MAX_NODES = 160
_VARIANCE_PSEUDOCOUNT = 5
"""The weight of the pooled variance of the detail at each point, as a number of curves."""


def snap_to_nodes(positions: Samples, values: Samples, node_count: int) -> Samples:
    """Return one curve at `node_count` nodes, from `values` at sorted `positions`.

    A node that is not the nearest node of any position is NaN.
    """
    curve = np.full(node_count, np.nan)
    if len(values):
        positions = positions * (node_count - 1)
        node_indices, bin_indices, bin_sizes = np.unique(
            np.rint(positions).astype(int), return_inverse=True, return_counts=True
        )
        curve[node_indices] = np.interp(
            node_indices, np.bincount(bin_indices, positions) / bin_sizes, np.bincount(bin_indices, values) / bin_sizes
        )
    return curve


def downsample_to_nodes(curves: Samples) -> Samples:
    """Return `curves`, which are on the grid, at the nodes."""
    if curves.shape[1] <= _MAX_NODES:
        return curves
    positions, observed_mask = np.linspace(0, 1, curves.shape[1]), ~np.isnan(curves)
    return np.array(
        [
            snap_to_nodes(positions[row_mask], curve[row_mask], _MAX_NODES)
            for curve, row_mask in zip(curves, observed_mask, strict=True)
        ]
    )


def estimate_detail(residuals: Samples) -> tuple[Samples, Samples]:
    """Return the conditional mean of the detail, and the variance of a measurement about that mean.

    `residuals` is (curves, points): the measurements minus the curves interpolated from the nodes, NaN where missing.
    """
    observed_mask, indices = ~np.isnan(residuals), np.arange(residuals.shape[1])
    value_counts, residuals = observed_mask.sum(axis=0), np.nan_to_num(residuals)
    mean = residuals.sum(axis=0) / (value_counts + 1)
    residuals = (residuals - mean) * observed_mask
    pooled_variance = np.sum(residuals**2) / max(value_counts.sum(), 1)
    square_sums = np.sum(residuals**2, axis=0)
    variances = (square_sums + _VARIANCE_PSEUDOCOUNT * pooled_variance) / (value_counts + _VARIANCE_PSEUDOCOUNT)
    pair_count = max(np.sum(observed_mask[:, 1:] & observed_mask[:, :-1]), 1)
    correlation = np.clip(
        np.sum(residuals[:, 1:] * residuals[:, :-1]) / pair_count / (pooled_variance or 1.0), 0, 0.999
    )

    left_indices = np.maximum.accumulate(np.where(observed_mask, indices, -np.inf), axis=1)
    right_indices = np.minimum.accumulate(np.where(observed_mask, indices, np.inf)[:, ::-1], axis=1)[:, ::-1]
    # An observed point is its own neighbour on both sides. A lag of 0.5 rather than 0 smooths out its noise.
    left_correlation = correlation ** np.maximum(indices - left_indices, 0.5)
    right_correlation = correlation ** np.maximum(right_indices - indices, 0.5)
    numerators = [left_correlation * (1 - right_correlation**2), right_correlation * (1 - left_correlation**2)]
    left_weights, right_weights = np.array(numerators) / (1 - (left_correlation * right_correlation) ** 2)
    left_values, right_values = (
        np.take_along_axis(residuals, neighbor_indices.clip(0, indices[-1]).astype(int), 1)
        for neighbor_indices in (left_indices, right_indices)
    )
    return (
        mean + left_weights * left_values + right_weights * right_values,
        variances * (1 - left_weights * left_correlation - right_weights * right_correlation),
    )
