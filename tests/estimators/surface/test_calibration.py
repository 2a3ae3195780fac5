"""The scale of the standard deviations and the weight of non-local means, as estimated from hold-out samples."""

import math

import numpy as np
import pytest

from streamer.estimators.surface.calibration import HoldoutCalibration


def make_calibration(errors, nonlocal_values, std=1.0):
    calibration = HoldoutCalibration()
    calibration.add_holdout(errors, np.zeros(len(errors)), np.full(len(errors), std), nonlocal_values)
    return calibration


def test_std_scale_matches_true_error_scale():
    errors = np.random.default_rng(0).normal(size=1500)
    assert make_calibration(errors, np.full(1500, np.nan), std=0.5).std_scale == pytest.approx(2, rel=0.07)


def test_nonlocal_weight_minimizes_error_and_std_scale_matches_residual():
    nonlocal_values, noise = np.random.default_rng(0).normal(size=(2, 1500))
    calibration = make_calibration(0.6 * nonlocal_values + 0.8 * noise, nonlocal_values, std=1.25)
    assert calibration.nonlocal_weight == pytest.approx(0.6, abs=0.08)
    assert calibration.std_scale == pytest.approx(0.8 / 1.25, rel=0.12)


@pytest.mark.parametrize("sample_count", [20, 1500])
def test_uninformative_nonlocal_values_rarely_get_weight(sample_count):
    holdout_sets = np.random.default_rng(0).normal(size=(40, 2, sample_count))
    assert sum(make_calibration(*holdout_set).nonlocal_weight > 0 for holdout_set in holdout_sets) <= 20 / math.sqrt(
        sample_count
    )
