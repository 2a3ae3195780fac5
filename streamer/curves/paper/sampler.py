"""Metropolis-within-Gibbs for the paper's model of one fragment. `docs/method/curves.md` derives each step.

    y = T + Q⁻¹(μ + Σ c U)(γ(t)) + ε

A state is one vector, which holds in order:

- the coefficients c, divided by their prior standard deviations;
- the logarithms of `SEGMENT_COUNT` gamma variables. Normalised to sum to 1, the variables are Dirichlet, and are the
  increments of the warp γ over equal segments of [0, 1];
- the translation T;
- the noise variance σ².

A sweep updates c and γ jointly by a Metropolis step, with a Hamiltonian proposal and T integrated out, and then draws T
and σ² from their conditionals. Features can be matched in more than one way, so the posterior is multimodal. Each chain
therefore uses parallel tempering: it has replicas at increasing temperatures, and adjacent ones may swap states.
"""

from typing import NamedTuple

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.types import Samples

SEGMENT_COUNT = 5
_INVERSE_TEMPERATURES = np.array([1.0, 0.82, 0.66, 0.51, 0.37, 0.24])
"""The exponent of each replica's likelihood. Only the first replica's states are returned."""
_LEAPFROG_STEP_COUNT = 16
_TARGET_ACCEPTANCE = 0.7


class FragmentModel(NamedTuple):
    template: Samples
    """μ: the mean SRVF, with one value per cell."""
    directions: Samples
    """(B, cells): each principal component U, times the standard deviation of its coefficient."""
    translation_mean: float
    translation_variance: float
    """The normal prior on T."""
    noise_shape: float
    noise_scale: float
    """The inverse-gamma prior on σ²."""
    concentration: float
    """θ: at a knot t, the warp has mean t and variance t (1 - t) / (θ + 1)."""


def draw_prior(model: FragmentModel, state_count: int, rng: np.random.Generator) -> Samples:
    """Draw `state_count` independent states from the prior."""
    return np.c_[
        rng.standard_normal((state_count, len(model.directions))),
        np.log(rng.gamma(model.concentration / SEGMENT_COUNT, size=(state_count, SEGMENT_COUNT))),
        rng.normal(model.translation_mean, np.sqrt(model.translation_variance), state_count),
        model.noise_scale / rng.gamma(model.noise_shape, size=state_count),
    ]


class MarkovChain:
    """One chain for the posterior given `values` at `positions` in [0, 1]. It starts from a draw of the prior."""

    def __init__(self, model: FragmentModel, positions: Samples, values: Samples, rng: np.random.Generator) -> None:
        self._rotation, self._curvatures = _compute_preconditioner(model, positions)
        self._model = model._replace(directions=self._rotation @ model.directions)
        self._positions, self._values, self._rng = positions, values, rng
        self._replicas = draw_prior(model, len(_INVERSE_TEMPERATURES), rng)
        self.step_sizes = np.full(len(_INVERSE_TEMPERATURES), 0.1)
        # With a small initial σ², the chain could not leave its initial state.
        self._replicas[:, -1] += np.sum((values - model.translation_mean) ** 2) / (len(values) + 1)

    def run_sweeps(self, sweep_count: int, is_burn_in: bool = False) -> Samples:
        """Return the state after each of the next `sweep_count` sweeps. Step sizes adapt only if `is_burn_in`."""
        shape, rng = (sweep_count, len(_INVERSE_TEMPERATURES)), self._rng
        states = np.empty((sweep_count, self._replicas.shape[1]))
        target = self._model, self._positions, self._values, self._curvatures, _INVERSE_TEMPERATURES
        normals, uniforms = rng.standard_normal((*shape, len(self._curvatures) + 1)), rng.random((*shape, 3))
        gammas = rng.gamma(self._model.noise_shape + _INVERSE_TEMPERATURES * len(self._values) / 2, size=shape)
        _run_sweeps(*target, self._replicas, self.step_sizes, is_burn_in, normals, uniforms, gammas, states)
        states[:, : len(self._rotation)] = states[:, : len(self._rotation)] @ self._rotation
        return states


def _compute_preconditioner(model: FragmentModel, positions: Samples) -> tuple[Samples, Samples]:
    """Return a rotation of c, which preserves its prior, and the likelihood's curvature in each coordinate at σ² = 1.

    Both are approximations from the curve's derivatives at the prior mean. They affect only the step lengths.
    """
    slopes = model.template**2 + np.sum(model.directions**2, axis=0)
    jacobian = np.cumsum(2 * np.sqrt(slopes) * model.directions, axis=1) / len(slopes)
    jacobian = jacobian[:, np.rint(positions * (len(slopes) - 1)).astype(int)]
    jacobian -= jacobian.sum(axis=1, keepdims=True) / max(len(positions), 1)
    eigenvalues, eigenvectors = np.linalg.eigh(jacobian @ jacobian.T)
    warp_curvature = len(positions) * np.mean(slopes**2) * (0.4 / SEGMENT_COUNT) ** 2
    return eigenvectors.T, np.r_[np.abs(eigenvalues) + 0.002 * len(positions), np.full(SEGMENT_COUNT, warp_curvature)]


@jit_kernel
def _run_sweeps(
    model: FragmentModel,
    positions: Samples,
    values: Samples,
    curvatures: Samples,
    inverse_temperatures: Samples,
    replicas: Samples,
    step_sizes: Samples,
    is_burn_in: bool,
    normals: Samples,
    uniforms: Samples,
    gammas: Samples,
    states: Samples,
) -> None:
    """Advance `replicas` by one sweep per row of `states`, and write the first replica's state into that row.

    `normals`, `uniforms` and `gammas` are the random variates, indexed by sweep and replica. `normals` is overwritten.
    """
    value_count, dimension = len(values), len(curvatures)
    proposal, gradient, step_lengths = np.empty(dimension), np.empty(dimension), np.empty(dimension)
    log_likelihoods = np.empty(len(inverse_temperatures))
    residuals, proposed_residuals = np.empty(value_count), np.empty(value_count)
    scratch = np.empty((7, len(model.template) + value_count + SEGMENT_COUNT))
    for sweep in range(len(states)):
        for replica in range(len(inverse_temperatures)):
            state, momentum, uniform = replicas[replica], normals[sweep, replica], uniforms[sweep, replica]
            precision = inverse_temperatures[replica] / state[-1]
            step_size = step_sizes[replica] * (0.3 + 1.4 * uniform[0])
            initial_energy = final_energy = 0.0
            for i in range(dimension):
                # The posterior narrows with σ. This step holds σ fixed, so the step lengths may depend on it.
                proposal[i], step_lengths[i] = state[i], step_size / np.sqrt(1 + precision * curvatures[i])
                initial_energy += momentum[i] ** 2 / 2
            initial_energy += compute_potential(
                model, positions, values, precision, proposal, gradient, residuals, scratch
            )
            for leapfrog_step in range(_LEAPFROG_STEP_COUNT):
                for i in range(dimension):
                    momentum[i] -= (1.0 if leapfrog_step else 0.5) * step_lengths[i] * gradient[i]
                    proposal[i] += step_lengths[i] * momentum[i]
                final_energy = compute_potential(
                    model, positions, values, precision, proposal, gradient, proposed_residuals, scratch
                )
                if not np.isfinite(final_energy):
                    break
            for i in range(dimension):
                final_energy += (momentum[i] - 0.5 * step_lengths[i] * gradient[i]) ** 2 / 2
            acceptance = np.exp(min(initial_energy - final_energy, 0.0)) if np.isfinite(final_energy) else 0.0
            if uniform[1] < acceptance:
                residuals, proposed_residuals = proposed_residuals, residuals
                for i in range(dimension):
                    state[i] = proposal[i]
            if is_burn_in:
                step_sizes[replica] *= np.exp((acceptance - _TARGET_ACCEPTANCE) * 2 / (10 + sweep) ** 0.6)

            variance = model.translation_variance / (1 + model.translation_variance * precision * value_count)
            offset = variance * precision * residuals.sum() + np.sqrt(variance) * momentum[dimension]
            square_sum = 0.0
            for residual in residuals:
                square_sum += (residual - offset) ** 2
            state[-2] = model.translation_mean + offset
            state[-1] = (model.noise_scale + inverse_temperatures[replica] * square_sum / 2) / gammas[sweep, replica]
            log_likelihoods[replica] = -(value_count * np.log(state[-1]) + square_sum / state[-1]) / 2

        for replica in range(sweep % 2, len(inverse_temperatures) - 1, 2):
            log_swap_ratio = (inverse_temperatures[replica] - inverse_temperatures[replica + 1]) * (
                log_likelihoods[replica + 1] - log_likelihoods[replica]
            )
            if np.log(uniforms[sweep, replica, 2]) < log_swap_ratio:
                for i in range(dimension + 2):
                    replicas[replica, i], replicas[replica + 1, i] = replicas[replica + 1, i], replicas[replica, i]
        for i in range(dimension + 2):
            states[sweep, i] = replicas[0, i]


@jit_kernel
def compute_potential(
    model: FragmentModel,
    positions: Samples,
    values: Samples,
    precision: float,
    parameters: Samples,
    gradient: Samples,
    residuals: Samples,
    scratch: Samples,
) -> float:
    """Return the negative log density of `parameters`, a state's c and γ, given 1 / σ² = `precision`.

    Its gradient is written into `gradient`, and the residuals of `values` at the prior mean of T into `residuals`.
    `scratch` has seven rows. A name that ends in `_adjoint` is the energy's derivative with respect to that quantity.
    """
    directions, alpha = model.directions, model.concentration / SEGMENT_COUNT
    (mode_count, cell_count), value_count = directions.shape, len(values)
    srvf, amplitude, warped_positions, knots, increments = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    amplitude_adjoint, knot_adjoint = scratch[5], scratch[6]
    for cell in range(cell_count):
        srvf[cell], amplitude_adjoint[cell + 1] = model.template[cell], 0.0
    energy = 0.0
    for mode in range(mode_count):
        coefficient = parameters[mode]
        energy += coefficient**2 / 2
        for cell in range(cell_count):
            srvf[cell] += coefficient * directions[mode, cell]
    integral = amplitude[0] = amplitude_adjoint[0] = 0.0
    for cell in range(cell_count):
        integral += srvf[cell] * abs(srvf[cell]) / cell_count
        amplitude[cell + 1] = integral
    normalizer = knots[0] = knot_adjoint[0] = 0.0
    for segment in range(SEGMENT_COUNT):
        increments[segment] = np.exp(parameters[mode_count + segment])
        energy += increments[segment] - alpha * parameters[mode_count + segment]
        normalizer += increments[segment]
        knots[segment + 1], knot_adjoint[segment + 1] = normalizer, 0.0
    if not 1e-100 < normalizer < 1e100:
        return np.inf

    residual_sum = square_sum = 0.0
    for point in range(value_count):
        segment = min(int(positions[point] * SEGMENT_COUNT), SEGMENT_COUNT - 1)
        fraction = positions[point] * SEGMENT_COUNT - segment
        warped_positions[point] = (knots[segment] + fraction * increments[segment]) * cell_count / normalizer
        cell = min(int(warped_positions[point]), cell_count - 1)
        fitted_value = amplitude[cell] + (warped_positions[point] - cell) * (amplitude[cell + 1] - amplitude[cell])
        residuals[point] = residual = values[point] - model.translation_mean - fitted_value
        residual_sum += residual
        square_sum += residual**2
    prior_variance = model.translation_variance
    offset = residual_sum * precision * prior_variance / (1 + precision * prior_variance * value_count)

    # Reverse-mode differentiation of the steps above.
    normalizer_adjoint = 0.0
    for point in range(value_count):
        segment = min(int(positions[point] * SEGMENT_COUNT), SEGMENT_COUNT - 1)
        cell = min(int(warped_positions[point]), cell_count - 1)
        adjoint, fraction = precision * (offset - residuals[point]), positions[point] * SEGMENT_COUNT - segment
        amplitude_adjoint[cell] += adjoint * (1 + cell - warped_positions[point])
        amplitude_adjoint[cell + 1] += adjoint * (warped_positions[point] - cell)
        adjoint *= srvf[cell] * abs(srvf[cell]) / normalizer
        knot_adjoint[segment] += adjoint * (1 - fraction)
        knot_adjoint[segment + 1] += adjoint * fraction
        normalizer_adjoint -= adjoint * warped_positions[point] / cell_count
    suffix_sum = normalizer_adjoint
    for segment in range(SEGMENT_COUNT - 1, -1, -1):
        suffix_sum += knot_adjoint[segment + 1]
        gradient[mode_count + segment] = increments[segment] * (1 + suffix_sum) - alpha
    suffix_sum = 0.0
    for cell in range(cell_count - 1, -1, -1):  # overwrites `srvf` with its adjoint
        suffix_sum += amplitude_adjoint[cell + 1]
        srvf[cell] = suffix_sum * 2 * abs(srvf[cell]) / cell_count
    for mode in range(mode_count):
        derivative = parameters[mode]
        for cell in range(cell_count):
            derivative += srvf[cell] * directions[mode, cell]
        gradient[mode] = derivative
    return energy + precision * (square_sum - offset * residual_sum) / 2
