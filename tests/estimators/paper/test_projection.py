import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamer.estimators.eigenbasis import compute_eigenbasis
from streamer.estimators.paper.projection import TruncatedBasis, project_mosaics


def compute_reference_projection(samples, mosaic_shape, mean, basis, component_count, alpha, is_dynamic):
    """Solve equation 5 one mosaic at a time, with the paper's explicit matrices."""
    mosaic_size, totals = len(mean), np.zeros((3, *samples.shape))
    difference, noise_variance = np.diff(np.eye(mosaic_size), axis=0), basis.eigenvalues[component_count:].mean()
    for top, left in np.ndindex(samples.shape[0] - mosaic_shape[0] + 1, samples.shape[1] - mosaic_shape[1] + 1):
        window = np.s_[top : top + mosaic_shape[0], left : left + mosaic_shape[1]]
        mosaic, observed_mask = np.nan_to_num(samples[window].ravel()), np.isfinite(samples[window].ravel())
        if not is_dynamic and observed_mask.sum() <= component_count:
            continue
        active_count = max(min(component_count, observed_mask.sum() - 1), 0)
        vectors = basis.vectors[:, :active_count]
        selection_matrix = np.diag(observed_mask * 1.0)
        missing = np.diag(~observed_mask * 1.0)
        weight = vectors / basis.eigenvalues[:active_count] @ vectors.T
        gamma, delta = difference @ missing @ vectors, difference @ (selection_matrix @ mosaic + missing @ mean)
        scores = np.linalg.solve(
            vectors.T @ selection_matrix @ weight @ selection_matrix @ vectors + alpha**2 * gamma.T @ gamma,
            vectors.T @ selection_matrix @ weight @ selection_matrix @ (mosaic - mean) - alpha**2 * gamma.T @ delta,
        )
        posterior = np.diag(basis.eigenvalues[:component_count])
        posterior[:active_count, :active_count] = np.linalg.inv(
            vectors.T @ selection_matrix @ vectors / noise_variance + np.diag(1 / basis.eigenvalues[:active_count])
        )
        variance = noise_variance + np.diag(
            basis.vectors[:, :component_count] @ posterior @ basis.vectors[:, :component_count].T
        )
        totals[:, *window] += np.reshape([np.ones(mosaic_size), vectors @ scores + mean, variance], (3, *mosaic_shape))
    totals[0][totals[0] == 0] = np.nan
    return totals[1] / totals[0], np.sqrt(totals[2] / totals[0])


@pytest.mark.parametrize("is_dynamic", [True, False])
@pytest.mark.parametrize("alpha", [0, 0.4])
@pytest.mark.parametrize(("input_shape", "mosaic_shape"), [((150, 1), (9, 1)), ((14, 13), (3, 4))])
def test_fills_and_std_match_the_reference_equations(input_shape, mosaic_shape, alpha, is_dynamic):
    rng = np.random.default_rng(1)
    samples = np.where(rng.random(input_shape) < 0.45, np.nan, rng.normal(size=input_shape))
    samples[2:12, :5] = np.nan
    factor = rng.normal(size=(np.prod(mosaic_shape), 30))
    reference_arguments = (
        mosaic_shape,
        rng.normal(size=np.prod(mosaic_shape)),
        compute_eigenbasis(factor @ factor.T / 9),
        3,
        alpha,
        is_dynamic,
    )
    fill_mask = np.isnan(samples) & (rng.random(input_shape) < 0.3)
    _, mean, basis = reference_arguments[:3]
    truncated_basis = TruncatedBasis(mean, basis.eigenvalues[:3], basis.vectors[:, :3], basis.eigenvalues[3:].mean())
    outputs = project_mosaics(samples, fill_mask, mosaic_shape, truncated_basis, alpha, is_dynamic)
    for actual, expected in zip(outputs, compute_reference_projection(samples, *reference_arguments), strict=True):
        assert_allclose(actual[fill_mask], expected[fill_mask], rtol=1e-4, atol=1e-5)
