import numpy as np
import pytest
from scipy import stats

from streamer.estimators.calibration import compute_coverage, fit_std_scale


@pytest.mark.parametrize("distribution", [stats.norm(scale=0.3), stats.laplace(scale=2), stats.t(3)])
def test_scaled_interval_covers_95_percent_of_new_errors(distribution):
    holdout_errors, new_errors = distribution.rvs((2, 20_000), random_state=0)
    std_scale = fit_std_scale(holdout_errors, len(holdout_errors), prior_scale=1.5, prior_count=8)
    assert std_scale == pytest.approx(distribution.ppf(0.975) / stats.norm.ppf(0.975), rel=0.03)
    assert compute_coverage(new_errors, np.full(len(new_errors), std_scale)) == pytest.approx(0.95, abs=0.005)


def test_prior_keeps_scale_positive_when_every_error_is_zero():
    assert fit_std_scale(np.zeros(50), sample_count=6, prior_scale=2.0, prior_count=2) == pytest.approx(0.5)
