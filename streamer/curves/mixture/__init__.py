"""The default method: a stacked ensemble of priors, each of which can be conditioned on a fragment in closed form.

`alignments` removes the phase from the training curves, and `candidates` builds the priors from the aligned curves.
`conditioning` computes each one's posterior, and `cross_validation` fits their weights and calibrates the band.
"""

from collections.abc import Callable

import numpy as np

from streamer.curves.mixture import cross_validation
from streamer.curves.mixture.alignments import make_alignments
from streamer.curves.mixture.candidates import CANDIDATES, Candidate, MixtureBuilder
from streamer.curves.mixture.conditioning import WarpMixture, condition_mixture, draw_posterior
from streamer.curves.prior import Prior
from streamer.curves.prior.covariance import VARIANCE_FLOOR
from streamer.curves.prior.elastic import Draws
from streamer.types import Z_SCORE_95, Array, Mask, Samples

_FOLD_COUNT, _NO_FOLD = 7, -1
_NOISE_COMPONENT_COUNT, _HOLDOUT_COMPONENT_COUNT, _FINAL_COMPONENT_COUNT = 24, 40, 160
"""The components per mixture when estimating the extra noise, when cross-validating, and for the final estimate."""
_BATCH_SIZE = 64
"""The fragments that are estimated at once."""
_EXTRA_NOISE_VARIANCES = np.array([0.0, 0.003, 0.01, 0.03, 0.06, 0.1, 0.2, 0.4, 1.0])
_NO_EXTRA_NOISE_LOG_ODDS = 2.0
"""The prior log odds of no extra noise, against each other value in `_EXTRA_NOISE_VARIANCES`."""
_NOISE_REFERENCE_CANDIDATES = (
    Candidate("measured", shrinkage=0.003, nugget=1e-4),
    Candidate("smooth", shrinkage=0.3),
    Candidate("low_rank_warp", shrinkage=0.4, taper=0.4, phase_fraction=0.04),
)
_IMPUTATION_INFLATION = 0.2
"""The band widens by this times the imputed fraction of the training values, which fit better than real ones."""
_MIN_DRAW_COUNT = 200
"""Enough draws to estimate their standard deviation."""


class EnsemblePosterior:
    """The posterior of each of `fragments`. `training_rows` has each fragment's row in `prior.curves`, or -1."""

    def __init__(
        self,
        prior: Prior,
        fragments: Samples,
        training_rows: Array,
        seed: int,
        progress: Callable[[float, float], None],
    ) -> None:
        self._prior, self._fragments, self._seed = prior, fragments, seed
        self._alignments = make_alignments(prior.nodes, prior.curves, prior.smoother.denoise_curves(prior.curves))
        self._folds = np.where(training_rows < 0, _NO_FOLD, training_rows % _FOLD_COUNT)
        rng = np.random.default_rng(seed)
        self._extra_variance = self._estimate_extra_variance(rng)
        weights, z_scores = self._cross_validate(rng)
        self._weights, candidates = weights[weights > 0], [CANDIDATES[index] for index in np.flatnonzero(weights)]
        self._mixtures = {
            fold: list(map(self._create_builder(fold, _FINAL_COMPONENT_COUNT).build_mixture, candidates))
            for fold in set(self._folds)
        }

        self.mean, self.lower, self.upper, self._std = np.empty((4, *fragments.shape))
        done_count = 0
        for fold, mixtures in self._mixtures.items():
            fold_rows = np.flatnonzero(self._folds == fold)
            for start in range(0, len(fold_rows), _BATCH_SIZE):
                self._estimate_batch(rows := fold_rows[start : start + _BATCH_SIZE], mixtures, z_scores)
                progress(done_count := done_count + len(rows), len(fragments))

    def draw_curves(self, row: int, draw_count: int, rng: np.random.Generator) -> Samples:
        """Draw fragment `row` from the candidates by weight, then shift and scale each node to match the band."""
        allocation = zip(
            self._mixtures[self._folds[row]],
            rng.multinomial(max(draw_count, _MIN_DRAW_COUNT), self._weights),
            strict=True,
        )
        curves = np.vstack(
            [
                draw_posterior(mixture, self._fragments[row], self._extra_variance, mixture_draw_count, rng)
                for mixture, mixture_draw_count in allocation
            ]
        )
        centered_curves = curves - curves.mean(axis=0)
        curves = self.mean[row] + centered_curves * self._std[row] / (curves.std(axis=0) + VARIANCE_FLOOR)
        return rng.permutation(curves)[:draw_count]

    def draw_decomposed(self, row: int, draw_count: int, rng: np.random.Generator) -> Draws:
        """Return the result of `draw_curves` with the amplitude and phase of each draw."""
        return self._prior.amplitudes.decompose_curves(self.draw_curves(row, draw_count, rng))

    def _create_builder(self, fold: int, component_count: int) -> MixtureBuilder:
        """Return a builder that is trained without the curves in `fold`."""
        training_mask = np.arange(len(self._prior.curves)) % _FOLD_COUNT != fold
        return MixtureBuilder(
            self._prior, self._alignments, training_mask, component_count, np.random.default_rng([self._seed, fold + 1])
        )

    def _estimate_extra_variance(self, rng: np.random.Generator) -> float:
        """Return the posterior mean of the fragments' noise variance in excess of the training curves'."""
        fragments = rng.permutation(self._fragments[self._folds == _NO_FOLD])[:_BATCH_SIZE]
        if not len(fragments):
            return 0.0
        builder, empty_mask = self._create_builder(_NO_FOLD, _NOISE_COMPONENT_COUNT), np.zeros(fragments.shape, bool)
        log_odds = np.array(
            [
                [
                    condition_mixture(reference_model, fragments, empty_mask, variance).log_evidence.sum()
                    for variance in _EXTRA_NOISE_VARIANCES
                ]
                for reference_model in map(builder.build_mixture, _NOISE_REFERENCE_CANDIDATES)
            ]
        )
        log_odds[:, 0] += _NO_EXTRA_NOISE_LOG_ODDS
        odds = np.exp(log_odds - log_odds.max()).sum(axis=0)
        return odds @ _EXTRA_NOISE_VARIANCES / odds.sum()

    def _cross_validate(self, rng: np.random.Generator) -> tuple[Samples, Samples]:
        """Return the candidates' weights, and the band's half-width at each node in standard deviations."""
        prior = self._prior
        rows, holdout_mask = cross_validation.select_holdout(prior.known, np.isnan(self._fragments), rng)
        truth, scored_mask, curve_count = prior.curves[rows], holdout_mask & prior.known[rows], len(np.unique(rows))
        curves_with_gaps = np.where(holdout_mask, np.nan, rng.normal(truth, np.sqrt(self._extra_variance)))
        moments = np.empty((len(CANDIDATES), 3, *truth.shape))
        for fold in np.unique(rows % _FOLD_COUNT):
            builder, fold_mask = self._create_builder(fold, _HOLDOUT_COMPONENT_COUNT), rows % _FOLD_COUNT == fold
            for candidate_moments, candidate in zip(moments, CANDIDATES, strict=True):
                candidate_moments[:, fold_mask] = self._compute_predictive_moments(
                    builder.build_mixture(candidate), curves_with_gaps[fold_mask], scored_mask[fold_mask]
                )
        complexities = np.array([candidate.complexity for candidate in CANDIDATES])
        weights = cross_validation.fit_weights((moments[:, 0] - truth) * scored_mask, complexities, curve_count)
        z_scores = cross_validation.calibrate_band(
            cross_validation.blend_moments(moments, weights), truth, scored_mask, curve_count
        )
        return weights, z_scores * (1 + _IMPUTATION_INFLATION * np.mean(~prior.known))

    def _compute_predictive_moments(self, mixture: WarpMixture, fragments: Samples, fill_mask: Mask) -> Samples:
        """Return the first three raw moments of a measurement, noise included, at the nodes in `fill_mask`."""
        moments = condition_mixture(mixture, fragments, fill_mask, self._extra_variance).moments
        moments[1] += mixture.noise_variance
        moments[2] += 3 * moments[0] * mixture.noise_variance
        return moments

    def _estimate_batch(self, rows: Array, mixtures: list[WarpMixture], z_scores: Samples) -> None:
        """Set `mean`, `lower`, `upper` and `_std` for the fragments in `rows`."""
        fragments, noise_variance = self._fragments[rows], self._prior.smoother.noise_variance
        observed_mask = ~np.isnan(fragments)
        moments = np.array(
            [self._compute_predictive_moments(mixture, fragments, np.ones_like(observed_mask)) for mixture in mixtures]
        )
        for (mean, mean_square, mean_cube), mixture in zip(moments, mixtures, strict=True):
            # A candidate's noise in excess of the instrument's is unmodelled signal, which an observed value reveals.
            excess_variance = np.maximum(mixture.noise_variance - noise_variance, 0)
            gain = observed_mask * excess_variance / (mixture.noise_variance + self._extra_variance)
            variance = (
                (1 - gain) ** 2 * (mean_square - mean**2 - mixture.noise_variance)
                + gain * (noise_variance + self._extra_variance)
                + noise_variance
            )
            mean += gain * np.nan_to_num(fragments - mean)
            mean_square[observed_mask] = (mean**2 + variance)[observed_mask]
            mean_cube[observed_mask] = (mean**3 + 3 * mean * variance)[observed_mask]
        mean, variance, skew_factor = cross_validation.blend_moments(moments, self._weights)
        half_width = np.where(observed_mask, Z_SCORE_95, z_scores) * np.sqrt(variance)
        self.mean[rows] = mean
        self.lower[rows] = mean - half_width * (1 - skew_factor)
        self.upper[rows] = mean + half_width * (1 + skew_factor)
        self._std[rows] = half_width / Z_SCORE_95 * np.sqrt(np.maximum(1 - noise_variance / variance, 0.01))
