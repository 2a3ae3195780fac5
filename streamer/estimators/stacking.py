"""Weights for a combination of estimators, fitted to their errors on the same hold-out samples (stacking).

If P holds the products of their errors, summed over those samples, the combination with weights w has the squared error
wᵀ P w. The weights are non-negative, so the combination stays within the range of the individual estimates.
"""

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.types import Samples

_MAX_SWEEPS, _TOLERANCE = 1000, 1e-10


def fit_stacking_weights(
    errors: Samples, ridges: Samples, prior_weights: Samples, penalties: Samples | float = 0.0
) -> Samples:
    """Return non-negative weights w with sum 1, for the candidates whose `errors` are (candidates, hold-out samples).

    They minimise |wᵀ `errors`|² + Σ `ridges` (w - `prior_weights`)² + Σ `penalties` w. Where the errors do not
    determine them, they stay at `prior_weights`, or uniform if those are all 0.
    """
    weights = prior_weights + (1 - prior_weights.sum()) / len(errors)
    _minimize_on_simplex(errors @ errors.T + np.diag(ridges), ridges * prior_weights - penalties / 2, weights)
    return weights


@jit_kernel
def _minimize_on_simplex(quadratic: Samples, linear: Samples, weights: Samples) -> None:
    """Minimise wᵀ `quadratic` w - 2 `linear`ᵀ w in place over non-negative `weights`, preserving their sum.

    This is pairwise coordinate descent: each step transfers the optimal weight between two entries.
    """
    weight_count = len(weights)
    for _ in range(_MAX_SWEEPS):
        total_change = 0.0
        for i in range(weight_count):
            for j in range(i):
                slope = linear[j] - linear[i]
                for k in range(weight_count):
                    slope += (quadratic[i, k] - quadratic[j, k]) * weights[k]
                curvature = quadratic[i, i] + quadratic[j, j] - 2 * quadratic[i, j]
                if curvature > 0:
                    step = min(max(slope / curvature, -weights[j]), weights[i])
                    weights[i] -= step
                    weights[j] += step
                    total_change += abs(step)
        if total_change < _TOLERANCE:
            return
