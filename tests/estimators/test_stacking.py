import numpy as np
import pytest
from scipy.optimize import nnls

from streamer.estimators.stacking import fit_stacking_weights


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("error_range_decades", [0, 2])
def test_weights_match_constrained_least_squares_across_error_scales(seed, error_range_decades):
    rng, prior = np.random.default_rng(seed), np.eye(6)[2]
    errors = rng.normal(size=(6, 40)) + rng.normal(size=40) * rng.uniform(0, 3, (6, 1))
    errors *= np.logspace(0, error_range_decades, 6)[:, None]
    design_matrix = np.vstack((errors.T, 3 * np.eye(6), np.full(6, 1e6)))
    expected = nnls(design_matrix, np.concatenate((np.zeros(40), 3 * prior, [1e6])))[0]
    np.testing.assert_allclose(fit_stacking_weights(errors, np.full(6, 9.0), prior), expected, atol=1e-6)


def test_weights_converge_for_highly_correlated_errors():
    weights = fit_stacking_weights(np.full((2, 1), 1e3), np.array([3.0, 1.0]), np.zeros(2))
    np.testing.assert_allclose(weights, [0.25, 0.75])


def test_penalty_moves_weight_to_other_candidate():
    # The minimum of w² + (1 - w)² + w is at w = 1/4.
    weights = fit_stacking_weights(np.eye(2), np.zeros(2), np.zeros(2), np.array([1.0, 0.0]))
    np.testing.assert_allclose(weights, [0.25, 0.75])


def test_weights_equal_prior_when_every_candidate_is_exact():
    np.testing.assert_array_equal(fit_stacking_weights(np.zeros((3, 9)), np.zeros(3), np.eye(3)[1]), [0, 1, 0])
