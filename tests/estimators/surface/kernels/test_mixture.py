"""The mixture's posterior against a reference implementation that uses covariances and SciPy's density."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_t

from streamer.estimators.surface.kernels.centrosymmetric import get_half_size, get_packed_indices
from streamer.estimators.surface.kernels.lanes import LANE_COUNT
from streamer.estimators.surface.kernels.mixture import MixtureComponents, condition_mosaics

DEGREES_OF_FREEDOM = 4.0


def make_random_mixture(size, rng):
    """Return centrosymmetric covariances, mixture weights, and their mixture with the level unconstrained."""
    factors = rng.normal(size=(LANE_COUNT, size, 2 * size)) * rng.uniform(0.1, 0.2, (LANE_COUNT, 1, 1))
    covariances = factors @ factors.mT
    covariances += covariances[:, ::-1, ::-1]
    centering_matrix = np.eye(size) - 1 / size
    precisions = np.linalg.pinv(centering_matrix @ covariances @ centering_matrix, hermitian=True, rtol=1e-10)
    weights = rng.dirichlet(np.full(LANE_COUNT, 5))
    log_weights = np.log(weights) + 0.5 * np.log(np.linalg.eigvalsh(precisions)[:, 1:]).sum(axis=1)
    same_half, opposite_half = (
        precisions[:, : get_half_size(size), : get_half_size(size)],
        precisions[:, ::-1][:, : get_half_size(size), : get_half_size(size)],
    )
    return (
        covariances,
        weights,
        MixtureComponents.from_precisions(
            np.array((same_half + opposite_half, same_half - opposite_half)) / 2, log_weights
        ),
    )


def compute_reference_posterior(covariances, weights, mosaic, missing_mask, inverse_temperature):
    """Condition on the differences from one observed sample, which do not depend on the level."""
    anchor, *observed_cells = np.flatnonzero(~missing_mask)
    differences = np.eye(len(mosaic))
    differences[:, anchor] -= 1
    observations = mosaic[observed_cells] - mosaic[anchor]
    means, conditionals, scale_factors, log_evidence = [], [], [], []
    for covariance in differences @ covariances @ differences.T:
        observed_covariance, cross_covariance = (
            covariance[np.ix_(observed_cells, observed_cells)],
            covariance[missing_mask][:, observed_cells],
        )
        gain = cross_covariance @ np.linalg.inv(observed_covariance)
        means.append(mosaic[anchor] + gain @ observations)
        conditionals.append(covariance[np.ix_(missing_mask, missing_mask)] - gain @ cross_covariance.T)
        scale_factors.append(
            (DEGREES_OF_FREEDOM + observations @ np.linalg.solve(observed_covariance, observations))
            / (DEGREES_OF_FREEDOM + len(observations))
        )
        log_evidence.append(multivariate_t(shape=observed_covariance, df=DEGREES_OF_FREEDOM).logpdf(observations))
    responsibilities = softmax(inverse_temperature * (np.log(weights) + log_evidence))
    mean = responsibilities @ means
    variance = responsibilities @ (np.einsum("k,kii->ki", scale_factors, np.array(conditionals)) + (means - mean) ** 2)
    return mean, variance, responsibilities, scale_factors, responsibilities[:, None, None] * conditionals


@pytest.mark.parametrize(("size", "inverse_temperature"), [(15, 1.0), (16, 0.5)])
def test_posterior_matches_student_t_mixture_with_unconstrained_level(size, inverse_temperature):
    rng = np.random.default_rng(size)
    covariances, weights, mixture = make_random_mixture(size, rng)
    # Every number of missing samples, with each pattern twice in succession.
    missing_mask = np.repeat([rng.permutation(size) < missing_count for missing_count in range(size - 1)], 2, axis=0)
    truth = rng.normal(size=missing_mask.shape)
    mosaics = np.where(missing_mask, 0, truth).astype(np.float32)
    posterior = condition_mosaics(
        mixture, mosaics, missing_mask, DEGREES_OF_FREEDOM, inverse_temperature, with_covariance=True
    )

    summed_covariance = np.zeros((LANE_COUNT, size, size))
    for index, gap_mask in enumerate(missing_mask):
        mean, variance, responsibilities, scale_factors, conditionals = compute_reference_posterior(
            covariances, weights, truth[index], gap_mask, inverse_temperature
        )
        np.testing.assert_allclose(mosaics[index, gap_mask], mean, atol=1e-3)
        np.testing.assert_allclose(posterior.variances[index, gap_mask], variance, rtol=2e-3)
        np.testing.assert_allclose(posterior.responsibilities[index], responsibilities, atol=1e-3)
        np.testing.assert_allclose(posterior.scale_factors[index], scale_factors, rtol=1e-3)
        summed_covariance[np.ix_(range(LANE_COUNT), gap_mask, gap_mask)] += conditionals
    packed_matrices = [
        np.bincount(get_packed_indices(size).ravel(), np.tril(matrix).ravel(), len(posterior.conditional_covariance))
        for matrix in summed_covariance
    ]
    np.testing.assert_allclose(posterior.conditional_covariance.T, packed_matrices, atol=4e-3)
    np.testing.assert_array_equal(mosaics[~missing_mask], truth[~missing_mask].astype(np.float32))


def test_mosaic_estimate_is_independent_of_its_batch():
    rng = np.random.default_rng(1)
    mixture, missing_mask = make_random_mixture(12, rng)[2], rng.random((250, 12)) < 0.2
    full_batch = np.where(missing_mask, 0, rng.normal(size=missing_mask.shape)).astype(np.float32)
    partial_batch = full_batch[190:].copy()
    condition_mosaics(mixture, full_batch, missing_mask, DEGREES_OF_FREEDOM)
    condition_mosaics(mixture, partial_batch, missing_mask[190:], DEGREES_OF_FREEDOM)
    np.testing.assert_allclose(full_batch[190:], partial_batch, atol=1e-5)
