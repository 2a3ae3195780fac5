"""The model of Matuk, Chkrebtii and Kurtek, "Estimation of Sparsely Observed Signals with an Empirical Bayesian Model".

The training curves give the priors on a fragment's amplitude and translation; those on its phase and noise are diffuse.
Each fragment is sampled independently, by several chains whose convergence is checked. `sampler` implements one chain.
"""

import os
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np

from streamer.curves.paper.sampler import SEGMENT_COUNT, FragmentModel, MarkovChain
from streamer.curves.prior import Prior
from streamer.curves.prior.elastic import Draws
from streamer.curves.prior.registration import integrate_srvf, resample_linear
from streamer.types import Samples

CHAIN_COUNT = 4
MAX_RHAT, _TARGET_RHAT = 1.05, 1.03
RETAINED_STATE_COUNT = 1000
"""The states that are retained for each fragment, over all its chains."""
_CONCENTRATION = 20.0
MIN_SWEEPS, MAX_SWEEPS = RETAINED_STATE_COUNT // CHAIN_COUNT, 10_000
_LENGTH_FACTORS = (1, 2, 4, 8, 14, 24, 48)
"""Chains are extended to each of these multiples of `sweep_count` in turn, until R-hat is below `_TARGET_RHAT`."""
_RELAXED_LENGTH_FACTOR = 24
"""From this multiple on, an R-hat below `MAX_RHAT` is sufficient."""


def build_model(prior: Prior) -> FragmentModel:
    components, translations = prior.amplitudes.components, prior.amplitudes.starts
    # The model treats the variance that its principal components do not explain as noise.
    noise_scale = prior.smoother.noise_variance + prior.amplitudes.misfit + 1e-6
    return FragmentModel(
        components.mean,
        components.directions,
        translations.mean(),
        translations.var(ddof=1),
        1.0,
        noise_scale,
        _CONCENTRATION,
    )


def unpack_states(model: FragmentModel, states: Samples, positions: Samples) -> Draws:
    """Return the curve and phase of each of `states` at `positions`, and its amplitude at the model's cell edges."""
    coefficients, log_increments, translation, _ = np.split(states, [-SEGMENT_COUNT - 2, -2, -1], axis=1)
    amplitudes = translation + integrate_srvf(model.template + coefficients @ model.directions)
    knots = np.cumsum(np.c_[np.zeros(len(states)), np.exp(log_increments)], axis=1)
    phases = resample_linear(knots / knots[:, -1:], positions)
    return Draws(resample_linear(amplitudes, phases), amplitudes, phases)


class McmcPosterior:
    """The posterior of each of `fragments`, represented by the states of its chains."""

    def __init__(
        self, prior: Prior, fragments: Samples, sweep_count: int, seed: int, progress: Callable[[float, float], None]
    ) -> None:
        self._model, self._positions = build_model(prior), np.linspace(0, 1, fragments.shape[1])
        self.mean, self.lower, self.upper, self.rhat, self.ess = np.empty((5, *fragments.shape))
        self._states: list[Samples] = []
        with ThreadPoolExecutor(min(CHAIN_COUNT, os.process_cpu_count() or 1)) as executor:
            for row, fragment in enumerate(fragments):
                self._sample_fragment(row, fragment, sweep_count, np.random.default_rng([seed, row]), executor)
                progress(row + 1, len(fragments))

    def draw_curves(self, row: int, draw_count: int, rng: np.random.Generator) -> Samples:
        return self.draw_decomposed(row, draw_count, rng).curve

    def draw_decomposed(self, row: int, draw_count: int, rng: np.random.Generator) -> Draws:
        """Return the curve, amplitude and phase of `draw_count` random states of fragment `row`."""
        return unpack_states(self._model, rng.permutation(self._states[row])[:draw_count], self._positions)

    def _sample_fragment(
        self, row: int, fragment: Samples, sweep_count: int, rng: np.random.Generator, executor: Executor
    ) -> None:
        from arviz_stats.base import array_stats  # type: ignore[attr-defined]

        observed_mask = ~np.isnan(fragment)
        chains = [
            MarkovChain(self._model, self._positions[observed_mask], fragment[observed_mask], chain_rng)
            for chain_rng in rng.spawn(CHAIN_COUNT)
        ]
        list(executor.map(lambda chain: chain.run_sweeps(sweep_count // 2, is_burn_in=True), chains))
        runs: list[Samples] = []
        for length_factor in _LENGTH_FACTORS:
            while len(runs) < length_factor:
                runs.append(np.array(list(executor.map(lambda chain: chain.run_sweeps(sweep_count), chains))))
            # Chains that converge slowly may also need a longer burn-in, so the first quarter is discarded.
            trace = np.hstack(runs[length_factor // 4 :])
            thinned_indices = np.linspace(0, trace.shape[1] - 1, RETAINED_STATE_COUNT // CHAIN_COUNT).astype(int)
            states = trace[:, thinned_indices].reshape(RETAINED_STATE_COUNT, -1)
            curves = unpack_states(self._model, states, self._positions).curve
            # R-hat is undefined for a value that the prior fixes. Jitter gives it the R-hat of independent draws.
            values_by_chain = rng.normal(curves, 1e-9).T.reshape(len(fragment), CHAIN_COUNT, -1)
            self.rhat[row] = array_stats.rhat(values_by_chain)
            if self.rhat[row].max() < (_TARGET_RHAT if length_factor < _RELAXED_LENGTH_FACTOR else MAX_RHAT):
                break
        self.ess[row], self.mean[row] = array_stats.ess(values_by_chain), curves.mean(axis=0)
        self.lower[row], self.upper[row] = np.quantile(rng.normal(curves, np.sqrt(states[:, -1:])), [0.025, 0.975], 0)
        self._states.append(states)
