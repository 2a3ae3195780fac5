"""Scales standard deviations so that the 95% interval contains 95% of the hold-out errors, and measures that coverage."""

import numpy as np

from streamer.types import Z_SCORE_95, Samples


def fit_std_scale(z_scores: Samples, sample_count: float, prior_scale: float, prior_count: float) -> float:
    """Return the factor on the standard deviations that puts 95% of the hold-out errors inside the 95% interval.

    `z_scores` are those errors, at least one, in unscaled standard deviations. Their quantile is the order statistic of
    split conformal prediction (Lei et al., 2018). It is averaged with `prior_scale`, with the weights `sample_count`,
    which is the number of independent errors, and `prior_count`.
    """
    rank = min(int(0.95 * (len(z_scores) + 1)), len(z_scores) - 1)
    empirical_scale = np.partition(np.abs(z_scores), rank)[rank] / Z_SCORE_95
    return float((sample_count * empirical_scale + prior_count * prior_scale) / (sample_count + prior_count))


def compute_coverage(residuals: Samples, std: Samples) -> float:
    """Return the fraction of `residuals` that lie inside the 95% interval."""
    return float(np.mean(np.abs(residuals) <= Z_SCORE_95 * std))
