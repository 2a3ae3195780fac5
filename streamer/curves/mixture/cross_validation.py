"""Cross-validates the candidates on training curves that are given the fragments' gaps.

Each *hold-out curve* is a training curve with one fragment's gaps, which every candidate estimates without training on
it. The errors determine the candidates' weights, and the width of the band at each node.
"""

from typing import NamedTuple

import numpy as np

from streamer.curves.prior.covariance import VARIANCE_FLOOR
from streamer.estimators.calibration import fit_std_scale
from streamer.estimators.stacking import fit_stacking_weights
from streamer.types import Z_SCORE_95, Array, Mask, Samples

_MIN_HOLDOUT_COUNT, _MAX_HOLDOUT_COUNT = 42, 120
_OVERSAMPLING = 8
"""The pairs drawn per hold-out curve, since a training curve that is a fragment may have no value in the gaps."""
_REFERENCE_COUNT, _DIFFICULTY_FLOOR = 5, 0.3
"""A hold-out curve's difficulty is the mean squared error of the `_REFERENCE_COUNT` best candidates, plus
`_DIFFICULTY_FLOOR` times that error's mean over all hold-out curves."""
_RIDGE_CURVES = 12
"""With this many curves, each candidate's individual error has the same weight in the loss as the ensemble's."""
_BASE_PENALTY, _COMPLEXITY_CURVES = 0.15, 2.5
"""A candidate's penalty is its loss times (`_BASE_PENALTY` + `_COMPLEXITY_CURVES` * complexity / curve count)."""
_MIN_WEIGHT = 0.01
_MAX_SKEW_FACTOR = 0.25
_CALIBRATION_BANDWIDTH, _CALIBRATION_PSEUDOCOUNT = 0.06, 20
"""The band's local scale is smoothed over `_CALIBRATION_BANDWIDTH` of the curve's length, and is shrunk towards 1 with
the weight `_CALIBRATION_PSEUDOCOUNT`."""
_MAX_EMPIRICAL_COUNT, _NORMAL_PSEUDOCOUNT = 12, 3
"""The maximum weight of the errors' 95th percentile, and the weight of `Z_SCORE_95`, as numbers of curves."""


class HoldoutCurves(NamedTuple):
    rows: Array
    """The index of each hold-out curve among the training curves."""
    holdout_mask: Mask


class BlendedMoments(NamedTuple):
    """The ensemble's predictive distribution of a measurement at each node."""

    mean: Samples
    variance: Samples
    skew_factor: Samples
    """For a skewed posterior, the band extends this fraction further above the mean, and less far below it."""


def select_holdout(observed_mask: Mask, missing_mask: Mask, rng: np.random.Generator) -> HoldoutCurves:
    """Pair rows of the training curves' `observed_mask` with rows of the fragments' `missing_mask`.

    Every row is used about equally often.
    """
    holdout_count = int(np.clip(len(observed_mask), _MIN_HOLDOUT_COUNT, _MAX_HOLDOUT_COUNT))
    rows = np.resize(rng.permutation(len(observed_mask)), _OVERSAMPLING * holdout_count)
    permutations = [rng.permutation(len(missing_mask)) for _ in range(0, len(rows), len(missing_mask))]
    holdout_mask = missing_mask[np.concatenate(permutations)[: len(rows)]]
    selected_indices = np.argsort(~(holdout_mask & observed_mask[rows]).any(axis=1), kind="stable")[:holdout_count]
    return HoldoutCurves(rows[selected_indices], holdout_mask[selected_indices])


def fit_weights(errors: Samples, complexities: Samples, curve_count: int) -> Samples:
    """Return the candidates' stacking weights.

    `errors` is (candidates, hold-out curves, nodes), from `curve_count` distinct training curves.
    """
    squared_errors = np.sum(errors**2, axis=2)
    # Without normalisation, the one or two most difficult curves would determine the weights.
    difficulty = squared_errors[np.argsort(squared_errors.sum(axis=1))[:_REFERENCE_COUNT]].mean(axis=0)
    scales = np.sqrt(difficulty + _DIFFICULTY_FLOOR * difficulty.mean() + VARIANCE_FLOOR**2)
    normalized_errors = (errors / scales[:, None]).reshape(len(errors), -1)
    losses = np.sum(normalized_errors**2, axis=1) + VARIANCE_FLOOR
    # With fewer curves the losses are noisier, so the ridge and the complexity penalty both increase.
    penalties = losses * (_BASE_PENALTY + _COMPLEXITY_CURVES * complexities / curve_count)
    ridges = losses * _RIDGE_CURVES / curve_count
    weights = fit_stacking_weights(normalized_errors, ridges, np.zeros(len(errors)), penalties)
    weights[weights < _MIN_WEIGHT] = 0
    return weights / weights.sum()


def blend_moments(moments: Samples, weights: Samples) -> BlendedMoments:
    """Combine `moments`, which has each candidate's mean, mean square and mean cube, with `weights`."""
    mean, mean_square, mean_cube = np.tensordot(weights, moments, 1)
    variance = np.maximum(mean_square - mean**2, VARIANCE_FLOOR)
    skewness = (mean_cube - 3 * mean * variance - mean**3) / variance**1.5
    return BlendedMoments(mean, variance, _MAX_SKEW_FACTOR * np.tanh(skewness / 2))


def calibrate_band(prediction: BlendedMoments, truth: Samples, scored_mask: Mask, curve_count: int) -> Samples:
    """Return the half-width at each node, in standard deviations, that covers 95% of the errors in `scored_mask`.

    It is shrunk towards `Z_SCORE_95` if `curve_count` is small.
    """
    errors, positions = truth - prediction.mean, np.linspace(0, 1, truth.shape[1])
    z_scores = (
        scored_mask * np.abs(errors) / np.sqrt(prediction.variance) / (1 + np.sign(errors) * prediction.skew_factor)
    )
    if not z_scores.any():
        return np.full(len(positions), Z_SCORE_95)
    smoothing_matrix = np.exp(-0.5 * ((positions[:, None] - positions) / _CALIBRATION_BANDWIDTH) ** 2)
    smoothing_matrix *= curve_count / len(truth) / smoothing_matrix.sum(axis=0)
    local_sums = z_scores.sum(axis=0) @ smoothing_matrix / z_scores[scored_mask].mean()
    local_counts = scored_mask.sum(axis=0) @ smoothing_matrix
    local_scale = (local_sums + _CALIBRATION_PSEUDOCOUNT) / (local_counts + _CALIBRATION_PSEUDOCOUNT)
    empirical_count = min(curve_count, _MAX_EMPIRICAL_COUNT)
    std_scale = fit_std_scale((z_scores / local_scale)[scored_mask], empirical_count, 1.0, _NORMAL_PSEUDOCOUNT)
    return Z_SCORE_95 * std_scale * local_scale
