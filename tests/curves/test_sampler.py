"""The paper's sampler, against its equations, its prior, and data simulated from its model."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import approx_fprime

from streamer.curves.paper import unpack_states
from streamer.curves.paper.sampler import (
    SEGMENT_COUNT,
    FragmentModel,
    MarkovChain,
    _run_sweeps,
    compute_potential,
    draw_prior,
)

CELL_CENTERS = (np.arange(16) + 0.5) / 16
MODEL = FragmentModel(
    2 * np.sin(5 * CELL_CENTERS), 0.5 * np.cos(np.outer([0, 3, 7], CELL_CENTERS)), 0.5, 0.3, 3.0, 0.03, 20.0
)
POSITIONS = np.array([0, 0.1, 0.17, 0.3, 0.42, 0.5, 0.66, 1])


def compute_reference_curve(parameters, positions):
    srvf = MODEL.template + parameters[:3] @ MODEL.directions
    warp = np.interp(positions, np.linspace(0, 1, SEGMENT_COUNT + 1), np.r_[0, np.cumsum(np.exp(parameters[3:]))])
    return np.interp(
        warp / np.exp(parameters[3:]).sum(), np.linspace(0, 1, 17), np.r_[0, np.cumsum(srvf * abs(srvf))] / 16
    )


def test_potential_and_gradient_match_model_with_translation_integrated_out():
    rng = np.random.default_rng(0)
    values, parameter_draws = rng.normal(size=len(POSITIONS)), draw_prior(MODEL, 4, rng)[:, :-2].copy()

    def compute_reference_potential(parameters):
        covariance = MODEL.translation_variance + np.eye(len(POSITIONS)) / 7
        mean = MODEL.translation_mean + compute_reference_curve(parameters, POSITIONS)
        return (
            -stats.multivariate_normal.logpdf(values, mean, covariance)
            - stats.norm.logpdf(parameters[:3]).sum()
            - stats.loggamma.logpdf(parameters[3:], 20 / SEGMENT_COUNT).sum()
        )

    offsets = []
    for parameters in parameter_draws:
        gradient, residuals = np.empty(len(parameters)), np.empty(len(POSITIONS))
        energy = compute_potential(MODEL, POSITIONS, values, 7.0, parameters, gradient, residuals, np.empty((7, 40)))
        expected_gradient = approx_fprime(parameters, compute_reference_potential, 1e-7)
        np.testing.assert_allclose(gradient, expected_gradient, atol=1e-4, rtol=1e-4)
        offsets.append(energy - compute_reference_potential(parameters))
    assert np.ptp(offsets) < 1e-9


def test_sweeps_match_reference_implementation_of_four_documented_steps():
    rng, inverse_temperatures = np.random.default_rng(0), np.array([1, 0.8, 0.6])
    value_count, dimension = len(POSITIONS), 3 + SEGMENT_COUNT
    values = 0.5 + compute_reference_curve(np.zeros(dimension), POSITIONS) + rng.normal(0, 0.3, value_count)
    curvatures = rng.uniform(1, 9, dimension)
    replicas, step_sizes = draw_prior(MODEL, 3, rng) + np.eye(dimension + 2)[-1], np.full(3, 0.3)
    normals, uniforms, gammas = rng.normal(size=(8, 3, dimension + 1)), rng.random((8, 3, 3)), rng.gamma(7, size=(8, 3))
    states, adapted_step_sizes = np.empty((8, dimension + 2)), step_sizes.copy()
    _run_sweeps(
        MODEL,
        POSITIONS,
        values,
        curvatures,
        inverse_temperatures,
        replicas.copy(),
        adapted_step_sizes,
        True,
        normals.copy(),
        uniforms,
        gammas,
        states,
    )

    def evaluate_potential(parameters, precision):
        gradient = np.empty(dimension)
        return compute_potential(
            MODEL, POSITIONS, values, precision, parameters, gradient, np.empty(value_count), np.empty((7, 40))
        ), gradient

    for sweep in range(8):
        log_likelihoods = np.empty(3)
        for replica, state in enumerate(replicas):
            precision, (jitter, uniform, _) = inverse_temperatures[replica] / state[-1], uniforms[sweep, replica]
            step_lengths = step_sizes[replica] * (0.3 + 1.4 * jitter) / np.sqrt(1 + precision * curvatures)
            proposal, momentum = state[:dimension].copy(), normals[sweep, replica, :dimension].copy()
            initial_energy = evaluate_potential(proposal, precision)[0] + momentum @ momentum / 2
            for _ in range(16):
                momentum -= step_lengths * evaluate_potential(proposal, precision)[1] / 2
                proposal += step_lengths * momentum
                momentum -= step_lengths * evaluate_potential(proposal, precision)[1] / 2
            log_ratio = initial_energy - evaluate_potential(proposal, precision)[0] - momentum @ momentum / 2
            acceptance = min(np.exp(log_ratio), 1)
            state[:dimension] = proposal if uniform < acceptance else state[:dimension]
            step_sizes[replica] *= np.exp((acceptance - 0.7) * 2 / (10 + sweep) ** 0.6)

            residuals = values - compute_reference_curve(state[:dimension], POSITIONS)
            variance = 1 / (1 / MODEL.translation_variance + value_count * precision)
            mean = variance * (MODEL.translation_mean / MODEL.translation_variance + precision * residuals.sum())
            state[-2] = mean + np.sqrt(variance) * normals[sweep, replica, dimension]
            square_sum = np.sum((residuals - state[-2]) ** 2)
            state[-1] = (MODEL.noise_scale + inverse_temperatures[replica] * square_sum / 2) / gammas[sweep, replica]
            log_likelihoods[replica] = stats.norm.logpdf(residuals, state[-2], np.sqrt(state[-1])).sum()
        pair = [sweep % 2, sweep % 2 + 1]
        if np.log(uniforms[sweep, pair[0], 2]) < -np.diff(inverse_temperatures[pair]) * np.diff(log_likelihoods[pair]):
            replicas[pair] = replicas[pair[::-1]]
        np.testing.assert_allclose(states[sweep], replicas[0], atol=1e-6)
    np.testing.assert_allclose(adapted_step_sizes, step_sizes, atol=1e-6)


def test_unpacked_states_match_reference_curve():
    states = draw_prior(MODEL, 3, np.random.default_rng(0))
    expected = [state[-2] + compute_reference_curve(state[:-2], POSITIONS) for state in states]
    np.testing.assert_allclose(unpack_states(MODEL, states, POSITIONS).curve, expected)


def test_chain_without_data_samples_prior():
    chain = MarkovChain(MODEL, np.empty(0), np.empty(0), np.random.default_rng(0))
    chain.run_sweeps(200, is_burn_in=True)
    states = chain.run_sweeps(6000)[::4]
    warps = unpack_states(MODEL, states, np.array([0.2, 0.6])).phase
    draws_and_priors = [
        *((coefficient, stats.norm()) for coefficient in states.T[:3]),
        (warps[:, 0], stats.beta(4, 16)),
        (warps[:, 1], stats.beta(12, 8)),
        (states[:, -2], stats.norm(0.5, np.sqrt(0.3))),
        (states[:, -1], stats.invgamma(3, scale=0.03)),
    ]
    assert min(stats.kstest(draws, prior.cdf).pvalue for draws, prior in draws_and_priors) > 0.002


def test_step_sizes_adapt_only_during_burn_in():
    chain = MarkovChain(MODEL, POSITIONS, np.zeros(len(POSITIONS)), np.random.default_rng(0))
    initial_step_sizes = chain.step_sizes.copy()
    chain.run_sweeps(20, is_burn_in=True)
    adapted_step_sizes = chain.step_sizes.copy()
    chain.run_sweeps(20)
    assert (adapted_step_sizes != initial_step_sizes).all() and (chain.step_sizes == adapted_step_sizes).all()


def test_simulated_data_gives_uniform_ranks_and_nominal_coverage():
    rng, grid, ranks, coverage_masks = np.random.default_rng(0), np.linspace(0, 1, 11), [], []
    for true_state in draw_prior(MODEL, 240, rng):
        true_curve = true_state[-2] + compute_reference_curve(true_state[:-2], POSITIONS)
        chain = MarkovChain(MODEL, POSITIONS, rng.normal(true_curve, np.sqrt(true_state[-1])), rng)
        chain.run_sweeps(60, is_burn_in=True)
        states = np.vstack([true_state, chain.run_sweeps(199)])
        curves, _, phases = unpack_states(MODEL, states, grid)
        statistics = np.c_[states[:, :3], states[:, -2:], phases[:, 5], curves[:, [3, 8]]][::10]
        ranks.append(np.sum(statistics[1:] < statistics[0], axis=0))
        lower, upper = np.quantile(curves[1:], [0.025, 0.975], axis=0, method="weibull")
        coverage_masks.append((lower <= curves[0]) & (curves[0] <= upper))
    assert min(stats.chisquare(np.bincount(column // 4, minlength=5)).pvalue for column in np.transpose(ranks)) > 0.002
    assert np.mean(coverage_masks) == pytest.approx(0.95, abs=0.02)
