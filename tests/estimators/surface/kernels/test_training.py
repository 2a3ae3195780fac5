"""Mixture components fitted to incomplete mosaics, against the covariance that the mosaics were drawn from."""

import numpy as np
import pytest

from streamer.estimators.surface.kernels.centrosymmetric import get_packed_indices
from streamer.estimators.surface.kernels.lanes import LANE_COUNT
from streamer.estimators.surface.kernels.training import MixtureTrainer
from streamer.estimators.surface.kernels.variograms import InitialVariogram, MixtureConfig

MOSAIC_SHAPE, MOSAIC_SIZE = (3, 4), 12
CENTERING = np.eye(MOSAIC_SIZE) - 1 / MOSAIC_SIZE
TRUE_COVARIANCE = (
    CENTERING
    @ InitialVariogram(1.6, angle=0.7, anisotropy=3, sample_noise=0.2).compute_covariance(MOSAIC_SHAPE)
    @ CENTERING
)


def draw_mosaics(rng, mosaic_count, missing_fraction):
    """Draw from Student's t, with the model's degrees of freedom."""
    mosaics = rng.multivariate_normal(np.zeros(MOSAIC_SIZE), TRUE_COVARIANCE, mosaic_count) / np.sqrt(
        rng.chisquare(4, (mosaic_count, 1)) / 4
    )
    missing_mask = rng.random(mosaics.shape) < missing_fraction
    missing_mask[missing_mask.sum(axis=1) > MOSAIC_SIZE - 3] = False
    return np.where(missing_mask, 0, mosaics).astype(np.float32), missing_mask


def fit_covariance(
    ridge=0.0, rank=None, has_fixed_shape=False, iteration_count=8, outlier_gain=0.0, missing_fraction=0.0
):
    """Return the first mixture component's covariance. All components start equal, so they stay equal."""
    rng = np.random.default_rng(0)
    trainer = MixtureTrainer(
        MixtureConfig(
            (InitialVariogram(1.0, has_fixed_shape=has_fixed_shape),) * LANE_COUNT, MOSAIC_SHAPE, ridge, rank
        ),
        *draw_mosaics(rng, 200, 0.3),
    )
    for _ in range(iteration_count):
        mosaics, missing_mask = draw_mosaics(rng, 8000, missing_fraction)
        mosaics[:10] *= 1 + outlier_gain
        trainer.update_mixture(mosaics, missing_mask, mosaic_weight=1, history_weight=0)
    return np.linalg.pinv(trainer.mixture.packed_precision[get_packed_indices(MOSAIC_SIZE), 0].astype(float), rtol=1e-5)


def compute_variance_ratios(covariance, reference):
    return np.sort(np.linalg.eigvals(np.linalg.pinv(reference, rtol=1e-8) @ covariance).real)[1:]


def test_covariance_is_recovered_from_complete_mosaics():
    np.testing.assert_allclose(compute_variance_ratios(fit_covariance(), TRUE_COVARIANCE), 1, rtol=0.12)


def test_model_fitted_with_a_third_missing_predicts_nearly_as_well_as_true_covariance():
    def compute_prediction_std(covariance):
        """Return the RMS error of predicting each cell from all the others."""
        precision = np.linalg.pinv(covariance, rtol=1e-5)
        residual_filters = precision / precision.diagonal()[:, None]
        return np.sqrt(np.mean(np.diagonal(residual_filters @ TRUE_COVARIANCE @ residual_filters.T)))

    assert compute_prediction_std(fit_covariance(missing_fraction=0.3)) < 1.03 * compute_prediction_std(TRUE_COVARIANCE)


@pytest.mark.parametrize("mosaic_shape", [(3, 4), (3, 3)])
def test_captured_covariance_inverts_the_precision_and_survives_updates(mosaic_shape):
    size, config = np.prod(mosaic_shape), MixtureConfig((InitialVariogram(1.0),) * LANE_COUNT, mosaic_shape, 0.1, None)
    mosaics, missing_mask = (array[:, :size].copy() for array in draw_mosaics(np.random.default_rng(0), 500, 0))
    trainer = MixtureTrainer(config, mosaics, missing_mask)
    state, precision = trainer.capture_state(2.0), trainer.mixture.packed_precision[get_packed_indices(size), 0]
    trainer.update_mixture(mosaics, missing_mask, mosaic_weight=1, history_weight=0)
    np.testing.assert_allclose(state.compute_covariance() @ precision / 4, np.eye(size) - 1 / size, atol=1e-4)


def test_few_outlier_mosaics_do_not_affect_covariance():
    np.testing.assert_allclose(compute_variance_ratios(fit_covariance(outlier_gain=1e6), TRUE_COVARIANCE), 1, rtol=0.15)


def test_fixed_shape_component_adapts_only_its_scale():
    scales = compute_variance_ratios(
        fit_covariance(has_fixed_shape=True, iteration_count=2),
        CENTERING @ InitialVariogram(1.0).compute_covariance(MOSAIC_SHAPE) @ CENTERING,
    )
    np.testing.assert_allclose(scales, scales.mean(), rtol=1e-3)


def test_ridge_and_rank_regularize_eigenvalues():
    def compute_spectrum(**settings):
        eigenvalues = np.linalg.eigvalsh(fit_covariance(iteration_count=0, **settings))[1:]
        return eigenvalues / eigenvalues.sum()

    unregularized_eigenvalues = compute_spectrum()
    regularized_eigenvalues = unregularized_eigenvalues + 2 * np.median(unregularized_eigenvalues)
    np.testing.assert_allclose(
        compute_spectrum(ridge=2), regularized_eigenvalues / regularized_eigenvalues.sum(), rtol=1e-3
    )
    np.testing.assert_allclose(
        compute_spectrum(rank=3),
        [unregularized_eigenvalues[:-3].mean()] * 8 + list(unregularized_eigenvalues[-3:]),
        rtol=1e-3,
    )
