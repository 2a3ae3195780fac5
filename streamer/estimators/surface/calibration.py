"""Uses hold-out errors to scale the mixture's standard deviations and to weight the non-local means correction."""

import numpy as np

from streamer.estimators.calibration import fit_std_scale
from streamer.types import Samples

_MAX_HOLDOUT_COUNT = 1500  # only the most recent hold-out samples are kept
_PRIOR_STRENGTH = 150  # of _PRIOR_STD_SCALE, as an equivalent number of hold-out samples
_PRIOR_STD_SCALE = 1.3  # errors have heavier tails than even Student's t
_STD_SCALE_BOUNDS = 0.5, 5.0
_ROBUST_LIMIT = 3.0  # in standard deviations: corrections are clipped to this, and larger residuals are down-weighted
_SHRINKAGE_STANDARD_ERRORS = 1.5  # a non-local weight within this many standard errors of 0 shrinks to 0
_MIN_NONLOCAL_WEIGHT = 0.15  # a smaller weight does not justify the cost of the search


class HoldoutCalibration:
    """Statistics of hold-out samples: observed samples that were masked and then filled."""

    def __init__(self) -> None:
        self.nonlocal_weight = 0.0
        """The weight on the non-local corrections that minimises the squared error, or 0 if it is not significant."""
        self.std_scale = _PRIOR_STD_SCALE
        """The factor on the standard deviation that puts 95% of errors inside the 95% interval."""
        self._history = np.empty((2, 0))  # rows: residuals and corrections, in standard deviations

    def add_holdout(self, truth: Samples, fills: Samples, std: Samples, nonlocal_values: Samples) -> None:
        """Update the calibration from more hold-out samples. `fills` and `std` are the mixture's estimates."""
        valid_mask = std > 0
        normalized_errors = (
            np.array((truth - fills, compute_clipped_corrections(fills, std, nonlocal_values)))[:, valid_mask]
            / std[valid_mask]
        )
        residuals, corrections = self._history = np.hstack((self._history, normalized_errors))[:, -_MAX_HOLDOUT_COUNT:]
        if sample_count := len(residuals):
            self.nonlocal_weight = _fit_nonlocal_weight(residuals, corrections)
            z_scores = residuals - self.nonlocal_weight * corrections
            std_scale = fit_std_scale(z_scores, sample_count, _PRIOR_STD_SCALE, _PRIOR_STRENGTH)
            self.std_scale = float(np.clip(std_scale, *_STD_SCALE_BOUNDS))


def compute_clipped_corrections(fills: Samples, std: Samples, nonlocal_values: Samples) -> Samples:
    """Return `nonlocal_values - fills`, soft-clipped at `_ROBUST_LIMIT` times `std`, or 0 where either is NaN."""
    differences, limit = nonlocal_values - fills, _ROBUST_LIMIT * std
    norm = np.hypot(differences, limit)
    return np.divide(differences * limit, norm, out=np.zeros(len(fills)), where=norm > 0)


def _fit_nonlocal_weight(residuals: Samples, corrections: Samples) -> float:
    """Return the robust regression slope of `residuals` on `corrections`, shrunk by its standard error."""
    weighted_corrections = corrections / (_ROBUST_LIMIT**2 + residuals**2)
    if (covariance := weighted_corrections @ residuals) <= 0:
        return 0.0
    shrinkage = _SHRINKAGE_STANDARD_ERRORS**2 * np.sum((weighted_corrections * residuals) ** 2) / covariance**2
    weight = min(float(covariance / (weighted_corrections @ corrections)), 1.0) * float(1 - shrinkage)
    return weight if weight >= _MIN_NONLOCAL_WEIGHT else 0.0
