"""The default method's closed forms, against reference implementations in NumPy and SciPy."""

import copy

import numpy as np
import pytest
from scipy import special, stats

from streamer.curves.mixture.conditioning import STUDENT_DOF, WarpMixture, condition_mixture, draw_posterior
from streamer.curves.prior.covariance import evaluate_matern, fit_kernel
from streamer.curves.prior.imputation import impute_fragments
from streamer.curves.prior.nodes import estimate_detail, snap_to_nodes

NODES = np.linspace(0, 1, 30)
COVARIANCE = evaluate_matern(np.abs(NODES[:, None] - NODES) / 0.15)


def make_mixture(component_count):
    rng = np.random.default_rng(0)
    positions = 29 * NODES ** rng.uniform(0.9, 1.1, (component_count, 1))
    return WarpMixture(rng.normal(0, 0.05, (component_count, 30)), positions, COVARIANCE, np.linspace(0.02, 0.1, 30))


def make_fragment(observed_count):
    return np.where(np.random.default_rng(1).permutation(30) < observed_count, np.sin(6 * NODES), np.nan)


def compute_reference_posterior(mixture, fragment, extra_variance):
    """Yield each component's log density, posterior mean and posterior scale matrix, as a Student-t process."""
    observed_mask = np.isfinite(fragment)
    for mean, positions in zip(mixture.means, mixture.positions, strict=True):
        interpolation_matrix = np.maximum(1 - np.abs(positions[:, None] - np.arange(30)), 0)
        prior = interpolation_matrix @ COVARIANCE @ interpolation_matrix.T
        marginal = (prior + np.diag(mixture.noise_variance + extra_variance))[observed_mask][:, observed_mask]
        residual = (fragment - mean)[observed_mask]
        gain = prior[:, observed_mask] @ np.linalg.inv(marginal)
        scale = (STUDENT_DOF + residual @ np.linalg.solve(marginal, residual)) / (STUDENT_DOF + observed_mask.sum())
        log_density = stats.multivariate_t.logpdf(residual, shape=marginal, df=STUDENT_DOF)
        yield log_density, mean + gain @ residual, scale * (prior - gain @ prior[observed_mask])


@pytest.mark.parametrize(("component_count", "observed_count"), [(4, 3), (4, 10), (1, 27)])
def test_posterior_is_weighted_sum_of_student_t_conditionals(component_count, observed_count):
    mixture, fragment = make_mixture(component_count), make_fragment(observed_count)
    log_densities, means, covariances = map(
        np.array, zip(*compute_reference_posterior(mixture, fragment, 0.03), strict=True)
    )
    weights, variances = special.softmax(0.7 * log_densities), np.einsum("kii->ki", covariances)
    posterior = condition_mixture(mixture, fragment[None], np.ones((1, 30), bool), 0.03)
    np.testing.assert_allclose(posterior.weights[0], weights)
    expected = weights @ np.array([means, means**2 + variances, means**3 + 3 * means * variances])
    np.testing.assert_allclose(posterior.moments[:, 0], expected, atol=1e-10)


@pytest.mark.parametrize("observed_count", [15, 20, 27])
@pytest.mark.parametrize("offset_scale", [1, 5, 12])
def test_only_components_that_pass_screening_have_weight(observed_count, offset_scale):
    mixture, fragment = make_mixture(30), make_fragment(observed_count)
    offsets = offset_scale * mixture.means * np.linspace(0.2, 1, 30)[:, None]
    mixture = copy.replace(mixture, means=np.sin(6 * NODES) + offsets)
    screening_count, inverse_temperature = min(observed_count, 20), 0.7 * np.sqrt(10 / observed_count)
    screening_ranks = ((np.arange(screening_count) + 0.5) * observed_count // screening_count).astype(int)
    screening_mask = np.isin(np.arange(30), np.flatnonzero(np.isfinite(fragment))[screening_ranks])
    screening_scores, exact_scores = (
        inverse_temperature * np.array([score for score, _, _ in compute_reference_posterior(mixture, values, 0.0)])
        for values in (np.where(screening_mask, fragment, np.nan), fragment)
    )
    shortlist_mask = screening_scores >= (
        screening_scores.max() + np.log(0.02)
        if observed_count == screening_count
        else max(screening_scores.max() + 2 * np.log(0.02), np.sort(screening_scores)[-8])
    )
    posterior = condition_mixture(mixture, fragment[None], np.zeros((1, 30), bool), 0.0)
    expected_weights = special.softmax(np.where(shortlist_mask, exact_scores, -np.inf))
    np.testing.assert_allclose(posterior.weights[0], expected_weights, atol=1e-12)
    constant = stats.multivariate_t.logpdf(np.zeros(observed_count), shape=np.eye(observed_count), df=STUDENT_DOF)
    expected_evidence = special.logsumexp(exact_scores[shortlist_mask], b=1 / 30) / inverse_temperature - constant
    assert posterior.log_evidence[0] == pytest.approx(expected_evidence)


def test_single_row_of_positions_is_broadcast_to_all_components():
    mixture, fragments = make_mixture(12), np.array([make_fragment(25), make_fragment(8)])
    variants = (copy.replace(mixture, positions=mixture.positions[[0] * row_count]) for row_count in (1, 12))
    posteriors = (condition_mixture(variant, fragments, np.isnan(fragments), 0.0) for variant in variants)
    for actual, expected in zip(*posteriors, strict=True):
        np.testing.assert_allclose(actual, expected)


def test_evidence_ratio_between_noise_variances_matches_student_t_density():
    mixture, fragment = make_mixture(1), make_fragment(25)
    actual = [
        condition_mixture(mixture, fragment[None], np.zeros((1, 30), bool), variance).log_evidence[0]
        for variance in (0.0, 0.5)
    ]
    expected = [next(compute_reference_posterior(mixture, fragment, variance))[0] for variance in (0.0, 0.5)]
    assert np.diff(actual) == pytest.approx(np.diff(expected))


def test_dense_fragment_puts_its_weight_on_matching_component():
    mixture = copy.replace(make_mixture(20), means=np.sin(np.outer(np.arange(20), NODES)) * 5)
    fragment = np.where(NODES < 0.9, mixture.means[13], np.nan)
    assert condition_mixture(mixture, fragment[None], np.isnan(fragment[None]), 0.0).weights[0, 13] > 0.99


def test_draws_have_posterior_mean_and_covariance():
    mixture, fragment = make_mixture(1), make_fragment(6)
    ((_, mean, scale_matrix),) = compute_reference_posterior(mixture, fragment, 0.03)
    draws = draw_posterior(mixture, fragment, 0.03, 20_000, np.random.default_rng(0))
    np.testing.assert_allclose(draws.mean(axis=0), mean, atol=0.02)
    np.testing.assert_allclose(np.cov(draws.T), scale_matrix * (STUDENT_DOF + 6) / (STUDENT_DOF + 4), atol=0.025)


@pytest.mark.parametrize("observed_fraction", [1.0, 0.6])
def test_fitted_kernel_recovers_true_covariance_and_noise(observed_fraction, monkeypatch):
    monkeypatch.setattr("streamer.curves.prior.covariance._ITERATION_COUNT", 50)
    rng = np.random.default_rng(0)
    curves = rng.multivariate_normal(np.zeros(30), COVARIANCE + 0.1 * np.eye(30), 150)
    observed_mask = rng.random(curves.shape) < observed_fraction if observed_fraction < 1 else None
    covariance, noise_variance = fit_kernel(NODES, curves, observed_mask).compute_covariance(curves)
    assert np.abs(covariance - COVARIANCE).mean() < 0.08
    # White noise and the shortest kernel are nearly indistinguishable, so they are checked together.
    second_differences = np.diff(np.eye(30), 2)
    actual, expected = (
        np.trace(second_differences.T @ matrix @ second_differences)
        for matrix in (covariance + np.diag(noise_variance), COVARIANCE + np.eye(30) / 10)
    )
    assert actual == pytest.approx(expected, rel=0.1) and 0.05 < noise_variance.mean() < 0.12


def test_imputation_preserves_observed_values_mean_and_variance():
    rng = np.random.default_rng(0)
    curves = rng.multivariate_normal(3 * np.sin(6 * NODES), COVARIANCE + 0.01 * np.eye(30), 120)
    observed_mask = np.abs(NODES - rng.random((120, 1))) < 0.3
    imputed_curves = impute_fragments(NODES, np.where(observed_mask, curves, np.nan), rng)
    assert np.array_equal(imputed_curves[observed_mask], curves[observed_mask])
    assert np.abs(imputed_curves.mean(axis=0) - curves.mean(axis=0)).max() < 0.35
    assert imputed_curves.var(axis=0).mean() == pytest.approx(1, rel=0.2)


def test_snapping_is_exact_for_linear_curve_and_gives_nan_at_empty_nodes():
    positions = np.array([0.0, 0.22, 0.27, 0.3, 0.8, 1.0])
    np.testing.assert_allclose(snap_to_nodes(positions, 4 * positions, 5), [0, 1, np.nan, 3, 4])


def test_detail_matches_conditional_of_ar1_process():
    indices = np.arange(12)
    covariance = 0.8 ** np.abs(indices[:, None] - indices)
    observed_mask = (indices < 3) | (indices > 5) & (indices < 10)
    residuals = np.random.default_rng(0).multivariate_normal(np.zeros(12), covariance, 20_000)
    residuals[0, ~observed_mask] = np.nan
    gain = covariance[~observed_mask][:, observed_mask] @ np.linalg.inv(covariance[observed_mask][:, observed_mask])
    mean, variance = estimate_detail(residuals)
    np.testing.assert_allclose(mean[0, ~observed_mask], gain @ residuals[0, observed_mask], atol=0.03)
    expected_variance = 1 - np.diag(gain @ covariance[observed_mask][:, ~observed_mask])
    np.testing.assert_allclose(variance[0, ~observed_mask], expected_variance, atol=0.03)
