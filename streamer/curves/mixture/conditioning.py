"""A prior on curves that can be conditioned in closed form: a mixture of warped copies of one Gaussian process.

Each mixture component has its own mean curve and its own warp. All share one covariance of aligned curves, which each
component evaluates at its warped positions. Conditioning on a fragment weights the components by their likelihood, and
gives each a Gaussian posterior. A random scale makes each a Student-t process, so a poor fit widens the band.

Curves are rows of values at the nodes, with NaN for a missing value.
"""

from typing import NamedTuple

import numpy as np

from streamer.curves.prior.registration import resample_linear
from streamer.estimators.kernel import jit_kernel
from streamer.types import Array, Mask, Samples

STUDENT_DOF = 8.0
"""The degrees of freedom of the Student-t process."""
_MAX_INVERSE_TEMPERATURE, _TEMPERING_POINTS = 0.7, 10
"""The exponent of a component's likelihood. Beyond this many observed points, it falls as 1 / √points.

The components are a coarse sample of all warps, so many points would otherwise put all the weight on one of them.
"""
_SCREENING_POINTS, _SHORTLIST_FACTOR = 20, 1.6
"""Components are first ranked on this many of a fragment's points. If it has more, only the best
`_SHORTLIST_FACTOR` √components are evaluated on all of them."""
_MIN_RELATIVE_WEIGHT = 0.02
"""A component with less than this fraction of the maximum weight is dropped."""


class WarpMixture(NamedTuple):
    means: Samples
    """(components, nodes)"""
    positions: Samples
    """(components, nodes), or one row for all: the fractional index of each node among the rows of `covariance`."""
    covariance: Samples
    """(nodes, nodes)"""
    noise_variance: Samples
    """(nodes,): the variance of a measurement about the noise-free curve."""


class ConditionedMixture(NamedTuple):
    moments: Samples
    """(3, curves, nodes): the mean, mean square and mean cube of the noise-free curve."""
    weights: Samples
    """(curves, components)"""
    log_evidence: Samples
    """(curves,): the log density of the observed values, up to a constant that depends on their number."""


def condition_mixture(
    mixture: WarpMixture, fragments: Samples, fill_mask: Mask, extra_variance: float
) -> ConditionedMixture:
    """Return the posterior of `fragments` at the nodes in `fill_mask`.

    `extra_variance` is the fragments' noise variance in excess of `mixture.noise_variance`.
    """
    fragment_count, node_count = fragments.shape
    posterior = ConditionedMixture(
        np.zeros((3, fragment_count, node_count)),
        np.zeros((fragment_count, len(mixture.means))),
        np.zeros(fragment_count),
    )
    padded_covariance = np.pad(mixture.covariance, (0, 1))  # interpolation at the last node reads one further
    # Each row lists a fragment's observed nodes, and then its nodes in `fill_mask`.
    observed_mask = ~np.isnan(fragments)
    listed_mask = np.hstack((observed_mask, fill_mask))
    node_lists = np.argsort(~listed_mask, axis=1, kind="stable") % node_count
    _condition_fragments(
        WarpMixture(mixture.means, mixture.positions, padded_covariance, mixture.noise_variance + extra_variance),
        fragments,
        node_lists,
        observed_mask.sum(axis=1),
        listed_mask.sum(axis=1),
        posterior,
    )
    return posterior


def draw_posterior(
    mixture: WarpMixture, fragment: Samples, extra_variance: float, draw_count: int, rng: np.random.Generator
) -> Samples:
    """Draw curves from the posterior of `fragment`, by Matheron's rule: prior draws get the same update as the mean."""
    observed_mask, node_count = ~np.isnan(fragment), len(fragment)
    weights = condition_mixture(mixture, fragment[None], np.zeros((1, node_count), bool), extra_variance).weights[0]
    components = rng.choice(len(weights), draw_count, p=weights)
    noise_variance = mixture.noise_variance[observed_mask] + extra_variance
    eigenvalues, eigenvectors = np.linalg.eigh(mixture.covariance)
    factor, curves = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T, np.empty((draw_count, node_count))
    for component in np.unique(components):
        mean, positions = mixture.means[component], mixture.positions[component % len(mixture.positions)]
        draw_mask = components == component
        warped_factor = resample_linear(factor, positions / (node_count - 1)).T
        prior_draws = rng.standard_normal((draw_mask.sum(), node_count)) @ warped_factor.T
        noise = np.sqrt(noise_variance) * rng.standard_normal((len(prior_draws), len(noise_variance)))
        noisy_draws = prior_draws[:, observed_mask] + noise
        residual = fragment[observed_mask] - mean[observed_mask]
        cross_covariance = warped_factor[observed_mask] @ warped_factor.T
        coefficients = np.linalg.solve(
            cross_covariance[:, observed_mask] + np.diag(noise_variance), np.vstack([residual, noisy_draws]).T
        ).T
        chi_squares = rng.chisquare(STUDENT_DOF + len(noise_variance), (len(prior_draws), 1))
        scales = np.sqrt((STUDENT_DOF + residual @ coefficients[0]) / chi_squares)
        curves[draw_mask] = (
            mean + coefficients[0] @ cross_covariance + scales * (prior_draws - coefficients[1:] @ cross_covariance)
        )
    return curves


@jit_kernel
def _condition_fragments(
    mixture: WarpMixture,
    fragments: Samples,
    node_lists: Array,
    observed_counts: Array,
    listed_counts: Array,
    posterior: ConditionedMixture,
) -> None:
    """Write the posterior of `fragments` into `posterior`, which must be zero-initialised."""
    (component_count, node_count), is_warped = mixture.means.shape, len(mixture.positions) > 1
    screening_nodes = np.empty(_SCREENING_POINTS, np.int64)
    factor = np.empty((node_count + 1, 2 * node_count))
    means, variances = np.empty(2 * node_count), np.empty(2 * node_count)
    screening_scores, log_determinant = np.empty(component_count), 0.0
    for row in range(len(fragments)):
        fragment, weights, moments = fragments[row], posterior.weights[row], posterior.moments
        nodes, observed_count = node_lists[row, : listed_counts[row]], observed_counts[row]
        screening_count = min(observed_count, _SCREENING_POINTS)
        inverse_temperature = _MAX_INVERSE_TEMPERATURE * np.sqrt(
            _TEMPERING_POINTS / max(observed_count, _TEMPERING_POINTS)
        )
        for point in range(screening_count):
            screening_nodes[point] = nodes[(2 * point + 1) * observed_count // (2 * screening_count)]
        for component in range(component_count):
            if is_warped or not component:
                log_determinant = _factorize_covariance(
                    mixture, component, screening_nodes[:screening_count], screening_count, factor, variances
                )
            mahalanobis_squared = _condition_means(
                mixture.means[component], fragment, screening_nodes[:screening_count], screening_count, factor, means
            )
            screening_scores[component] = _compute_log_density(log_determinant, mahalanobis_squared, screening_count)

        # Components are visited in descending order of score. Sums are relative to the running maximum of the log
        # weights, so that none overflows.
        is_exact = observed_count == screening_count
        min_score = screening_scores.max() + (
            np.log(_MIN_RELATIVE_WEIGHT) / inverse_temperature * (1 if is_exact else 2)
        )
        max_log_weight, weight_sum = -np.inf, 0.0
        for rank in range(
            component_count if is_exact else min(int(_SHORTLIST_FACTOR * np.sqrt(component_count)), component_count)
        ):
            component = int(screening_scores.argmax())
            if screening_scores[component] < min_score:
                break
            screening_scores[component] = -np.inf
            if is_warped or not rank:
                log_determinant = _factorize_covariance(mixture, component, nodes, observed_count, factor, variances)
            mahalanobis_squared = _condition_means(
                mixture.means[component], fragment, nodes, observed_count, factor, means
            )
            log_weight = inverse_temperature * _compute_log_density(
                log_determinant, mahalanobis_squared, observed_count
            )
            variance_scale = (STUDENT_DOF + mahalanobis_squared) / (STUDENT_DOF + observed_count)
            decay, weight = np.exp(min(max_log_weight - log_weight, 0.0)), np.exp(min(log_weight - max_log_weight, 0.0))
            max_log_weight = max(max_log_weight, log_weight)
            weight_sum = weight_sum * decay + weight
            fraction = weight / weight_sum
            weights *= 1 - fraction
            weights[component] = fraction
            for point in range(observed_count, len(nodes)):
                node, mean, variance = nodes[point], means[point], variance_scale * max(variances[point], 0.0)
                moments[0, row, node] += fraction * (mean - moments[0, row, node])
                moments[1, row, node] += fraction * (mean**2 + variance - moments[1, row, node])
                moments[2, row, node] += fraction * (mean * (mean**2 + 3 * variance) - moments[2, row, node])
        posterior.log_evidence[row] = (max_log_weight + np.log(weight_sum / component_count)) / inverse_temperature


@jit_kernel
def _compute_log_density(log_determinant: float, mahalanobis_squared: float, value_count: int) -> float:
    """Return the Student-t log density of `value_count` values, up to a constant."""
    return -0.5 * (log_determinant + (STUDENT_DOF + value_count) * np.log1p(mahalanobis_squared / STUDENT_DOF))


@jit_kernel
def _factorize_covariance(
    mixture: WarpMixture, component: int, nodes: Array, observed_count: int, factor: Samples, variances: Samples
) -> float:
    """Write into `factor` the first `observed_count` rows of the upper Cholesky factor of the covariance of `nodes`.

    The remaining nodes' conditional variances are written into `variances`, and the last row of `factor` is scratch
    space. Return the log determinant of the covariance of the observed nodes, `nodes[:observed_count]`.
    """
    _, component_positions, covariance, noise_variance = mixture
    listed_count, positions, log_determinant = len(nodes), factor[-1], 0.0
    for point in range(listed_count):
        positions[point] = component_positions[component % len(component_positions), nodes[point]]
    for point in range(observed_count, listed_count):
        variances[point] = _interpolate_bilinear(covariance, positions[point], positions[point])
    for i in range(observed_count):
        row, column_positions, row_position = factor[i, i:listed_count], positions[i:listed_count], positions[i]
        for j in range(len(row)):
            row[j] = _interpolate_bilinear(covariance, row_position, column_positions[j])
        row[0] += noise_variance[nodes[i]]
        for k in range(0, i - 3, 4):  # unrolled by four rows, since the loop is otherwise memory-bound
            a, b, c, d = factor[k, i:], factor[k + 1, i:], factor[k + 2, i:], factor[k + 3, i:]
            a0, b0, c0, d0 = a[0], b[0], c[0], d[0]
            for j in range(len(row)):
                row[j] -= a0 * a[j] + b0 * b[j] + c0 * c[j] + d0 * d[j]
        for k in range(i - i % 4, i):
            a = factor[k, i:]
            a0 = a[0]
            for j in range(len(row)):
                row[j] -= a0 * a[j]
        row[0] = max(row[0], noise_variance[nodes[i]])
        log_determinant += np.log(row[0])
        scale, gains = 1 / np.sqrt(row[0]), factor[i, observed_count:listed_count]
        fill_variances = variances[observed_count:]
        for j in range(len(row)):
            row[j] *= scale
        for j in range(len(gains)):
            fill_variances[j] -= gains[j] ** 2
    return log_determinant


@jit_kernel
def _condition_means(
    prior_mean: Samples, fragment: Samples, nodes: Array, observed_count: int, factor: Samples, means: Samples
) -> float:
    """Write into `means` the mean at each of `nodes`, conditioned on the observed values that precede it.

    Return the squared Mahalanobis distance of the observed values: the sum of their squared standardised innovations.
    """
    listed_count, mahalanobis_squared = len(nodes), 0.0
    for point in range(listed_count):
        means[point] = prior_mean[nodes[point]]
    for i in range(observed_count):
        gains, remaining_means = factor[i, i + 1 : listed_count], means[i + 1 :]
        innovation = (fragment[nodes[i]] - means[i]) / factor[i, i]
        mahalanobis_squared += innovation**2
        for j in range(len(gains)):
            remaining_means[j] += gains[j] * innovation
    return mahalanobis_squared


@jit_kernel
def _interpolate_bilinear(covariance: Samples, row: float, column: float) -> float:
    """Return `covariance` at the fractional indices `row` and `column`, which must be less than the last index."""
    i, j, one = np.uint32(row), np.uint32(column), np.uint32(1)
    row_fraction, column_fraction = row - i, column - j
    upper = covariance[i, j] + column_fraction * (covariance[i, j + one] - covariance[i, j])
    lower = covariance[i + one, j] + column_fraction * (covariance[i + one, j + one] - covariance[i + one, j])
    return upper + row_fraction * (lower - upper)
