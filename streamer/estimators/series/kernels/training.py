"""Fits a vector AR model to a series that has gaps.

Each channel has its own mosaic of slopes. In the eigenbasis of the mosaics' covariance, ridge regression of the newest
slope on the others costs one division per component, so a grid of ridges is evaluated and the one with the highest
marginal likelihood is kept. The mosaic is first scaled by a prior on the coefficients, so that long lags and regressor
channels shrink most.

The initial covariance uses only complete mosaics, which must be short to be common. Expectation-maximisation then
extends it to the full mosaic length: each iteration fills the gaps, and refits the model to the fills and their error.
Mosaics are down-weighted where the series is volatile, so that short bursts do not dominate the fit.
"""

from typing import NamedTuple

import numpy as np

from streamer.estimators.eigenbasis import compute_eigenbasis, make_spectrum
from streamer.estimators.kernel import jit_kernel
from streamer.estimators.series.kernels.ar_interpolation import (
    SeriesPosterior,
    VectorARModel,
    compute_innovations,
    compute_posterior,
    estimate_volatility,
)
from streamer.estimators.series.kernels.slopes import SlopeDecomposition
from streamer.profile import Spectrum
from streamer.types import Array, Mask, Samples

_INITIAL_LAG_COUNT, _REGRESSOR_LAG_COUNT = 3, 8
_EM_ITERATION_COUNT = 3
_MIN_OBSERVED_FRACTION = 0.08  # of slopes; any aliased model fits a sparser channel, so its coefficients stay 0
# The independent term of the prior: the exponent of its decay with lag, and its standard deviation for a regressor.
_LAG_DECAY_EXPONENT, _REGRESSOR_PRIOR_STD = 1.5, 0.3
# The correlated term: its decay per lag, its standard deviation for a regressor, and its correlation per lag.
_CORRELATED_DECAY, _REGRESSOR_CORRELATED_STD, _LAG_CORRELATION = 0.85, 0.2, 0.98
_RIDGE_GRID = np.logspace(-5, 5, 21)  # in units of the predicted slope's variance


class TrainingConfig(NamedTuple):
    mosaic_frames: int
    regressor_count: int
    """The number of other channels in each channel's mosaic."""
    component_count: int | None
    """The number of eigenvectors to keep, or None for all."""
    ridge: float | None
    """None selects the ridge with the highest marginal likelihood."""


class RidgeSpectra(NamedTuple):
    """Each channel's eigenvalues, for the prior-scaled slopes that it is regressed on, and its regularisation."""

    eigenvalues: Samples
    retained_mask: Mask
    """The components that are not truncated and whose eigenvalue exceeds the ridge, so that their gain exceeds 1/2."""

    def compute_mean_spectrum(self) -> Spectrum:
        return make_spectrum(self.eigenvalues.mean(0), round(float(self.retained_mask.sum(1).mean())))


def fit_ar_model(series: SlopeDecomposition, config: TrainingConfig) -> tuple[VectorARModel, Samples, RidgeSpectra]:
    """Return the AR model of `series`, whose slopes have a power of about 1, each channel's mean volatility and spectra."""
    channel_count, frame_count = series.slopes.shape
    channels, observed_counts = np.arange(channel_count)[:, None], _mark_complete(series.missing_mask, 1).sum(1)
    dense_mask = observed_counts > _MIN_OBSERVED_FRACTION * frame_count
    # Coefficients that must stay 0 would only increase the bandwidth of the normal equations.
    lag_count = min(config.mosaic_frames - 1 if dense_mask.any() else _INITIAL_LAG_COUNT, (frame_count + 3) // 4)
    regressor_count = min(config.regressor_count, max(int(dense_mask.sum()) - 1, 0))

    model, posterior = _fit_initial_model(
        series, _MosaicRegression(channels, [min(lag_count, _INITIAL_LAG_COUNT)], observed_counts, config)
    )
    univariate = _MosaicRegression(channels, [lag_count], observed_counts, config)
    model = univariate.fit_model(posterior, series.intervals / estimate_volatility(model, series, posterior))
    posterior, weights = _update_posterior(model, series, posterior)

    regressor_channels = _select_regressors(
        compute_innovations(model, posterior.slopes) * np.sqrt(weights) * dense_mask[:, None], regressor_count
    )
    multivariate = _MosaicRegression(
        np.hstack((channels, regressor_channels)),
        [lag_count] + [min(lag_count, _REGRESSOR_LAG_COUNT)] * regressor_count,
        observed_counts,
        config,
    )
    for _ in range(_EM_ITERATION_COUNT):
        posterior, weights = _update_posterior(multivariate.fit_model(posterior, weights), series, posterior)
    model = multivariate.fit_model(posterior, weights)
    return model, estimate_volatility(model, series, posterior).mean(1, keepdims=True), multivariate.spectra


def _fit_initial_model(
    series: SlopeDecomposition, regression: _MosaicRegression
) -> tuple[VectorARModel, SeriesPosterior]:
    """Return a model fitted to the complete mosaics only, and the posterior under it."""
    complete_mask, zeros = _mark_complete(series.missing_mask, _INITIAL_LAG_COUNT), np.zeros(series.missing_mask.shape)
    model = regression.fit_model(
        SeriesPosterior(zeros, series.slopes, zeros, complete_mask, zeros), complete_mask * series.intervals
    )
    energy = (complete_mask * compute_innovations(model, series.slopes) ** 2).sum(1, keepdims=True)
    precision = (complete_mask.sum(1, keepdims=True) + 1e-6) / (energy + 1e-6)
    return model, compute_posterior(model, series, precision + zeros)


def compute_precision_weights(volatility: Samples) -> Samples:
    """Return the weights of the innovations. `volatility` is a noisy estimate, so it is shrunk towards its mean."""
    return 1 / (volatility * volatility.mean(1, keepdims=True))


def _update_posterior(
    model: VectorARModel, series: SlopeDecomposition, posterior: SeriesPosterior
) -> tuple[SeriesPosterior, Samples]:
    """Run the expectation step. Return the new posterior, and the mosaics' weights for the maximisation step."""
    posterior = compute_posterior(
        model, series, compute_precision_weights(estimate_volatility(model, series, posterior))
    )
    return posterior, series.intervals / estimate_volatility(model, series, posterior)


def _select_regressors(innovations: Samples, regressor_count: int) -> Array:
    """Return, for each channel, the other channels whose `innovations` correlate most with its own."""
    gram = innovations @ innovations.T
    similarity = np.abs(gram) / (np.sqrt(gram.diagonal()) + 1e-100)
    np.fill_diagonal(similarity, -1)
    return np.argsort(-similarity, axis=1, kind="stable")[:, :regressor_count]


def _mark_complete(missing_mask: Mask, lag_count: int) -> Samples:
    """Return 1.0 where a sample and the `lag_count` samples before it are all observed, and otherwise 0.0."""
    complete_mask = np.where(missing_mask, 0.0, 1.0)
    for lag in range(1, lag_count + 1):
        complete_mask[:, lag:] *= ~missing_mask[:, :-lag]
    return complete_mask


class _MosaicRegression:
    """Regresses the first slope of each channel's mosaic on the others.

    A mosaic holds `lag_counts` slopes of each of its `source_channels`. `observed_counts` is each channel's number of
    slopes that have an observed sample at both ends, which bounds the effective sample size.
    """

    def __init__(
        self, source_channels: Array, lag_counts: list[int], observed_counts: Samples, config: TrainingConfig
    ) -> None:
        self._source_channels, self._lag_counts = source_channels, np.array(lag_counts)
        self._observed_counts, self._config = observed_counts, config
        # The source index, lag and channel of each element of a mosaic.
        self._sources, self._lags = (
            indices.copy() for indices in np.nonzero(np.arange(lag_counts[0]) < self._lag_counts[:, None])
        )
        self._channels = source_channels[:, self._sources].copy()
        self._prior_factor = _compute_prior_factor(self._sources[1:], self._lags[1:])
        self.spectra = RidgeSpectra(np.zeros((1, 1)), np.zeros((1, 1), np.bool_))
        """Those of the last model fitted. A mosaic of one slope has nothing to regress on, so it keeps these zeros."""

    def fit_model(self, posterior: SeriesPosterior, weights: Samples) -> VectorARModel:
        """Run the maximisation step."""
        channel_count, frame_count = weights.shape
        coefficients = np.zeros((channel_count, len(self._lag_counts), self._lag_counts[0]))
        coefficients[:, 0, 0] = 1
        if len(self._prior_factor):
            scatter = _compute_scatter(
                posterior.slopes, posterior.slope_error, weights, self._channels, self._lags, self._lag_counts[0]
            )
            norms = np.sqrt(scatter.diagonal(axis1=1, axis2=2))[:, :, None] + 1e-100
            norms = np.maximum(norms, norms[:, :1])  # otherwise a regressor near 0 would get a very large coefficient
            # At lag 0 a channel is predicted only from lower channels, or two channels would predict each other.
            allowed_mask = (self._lags > 0) | (self._channels < np.arange(channel_count)[:, None])
            dense_mask = self._observed_counts > _MIN_OBSERVED_FRACTION * frame_count
            allowed_mask &= dense_mask[:, None] & dense_mask[self._channels]
            transform = (allowed_mask[:, :, None] / norms)[:, 1:] * self._prior_factor
            covariance, cross_covariance = (
                transform.mT @ scatter[:, 1:, 1:] @ transform,
                transform.mT @ scatter[:, 1:, :1] / norms[:, :1],
            )
            sample_counts = np.minimum(
                np.count_nonzero(weights[:, self._lag_counts[0] :], axis=1), self._observed_counts
            ).clip(1)
            solution, self.spectra = _solve_ridge(covariance, cross_covariance, sample_counts, self._config)
            predictor = transform @ solution * norms[:, :1]
            coefficients[:, self._sources[1:], self._lags[1:]] = -predictor[:, :, 0]
        return VectorARModel(self._source_channels, self._lag_counts, coefficients)


def _compute_prior_factor(sources: Array, lags: Array) -> Samples:
    """Return the Cholesky factor of the prior covariance of the coefficients.

    It is the sum of two terms. One is independent for each coefficient, and smaller at long lags. The other is
    correlated across the lags of a source and decays exponentially, which models the mean reversion of a noisy channel.
    """
    target_mask = sources == 0
    independent_std = np.where(
        target_mask, np.maximum(lags, 1) ** -_LAG_DECAY_EXPONENT, _REGRESSOR_PRIOR_STD / (lags + 1)
    )
    correlated_std = np.where(target_mask, 1, _REGRESSOR_CORRELATED_STD) * _CORRELATED_DECAY**lags
    correlation = (sources[:, None] == sources) * _LAG_CORRELATION ** np.abs(lags[:, None] - lags)
    return np.linalg.cholesky(np.diag(independent_std**2) + correlation * np.outer(correlated_std, correlated_std))


def _solve_ridge(
    covariance: Samples, cross_covariance: Samples, sample_counts: Array, config: TrainingConfig
) -> tuple[Samples, RidgeSpectra]:
    """Return each channel's ridge coefficients, for a target of variance 1 with `sample_counts` observations."""
    all_eigenvalues, vectors = compute_eigenbasis(covariance)
    eigenvalues, vectors = all_eigenvalues[:, : config.component_count], vectors[:, :, : config.component_count]
    scores = (cross_covariance.mT @ vectors)[:, 0]
    ridges = (_RIDGE_GRID if config.ridge is None else np.array([config.ridge])) / sample_counts[:, None]
    regularized_eigenvalues = eigenvalues[:, None, :] + ridges[:, :, None]
    residual_variance = np.maximum(1 - (scores[:, None, :] ** 2 / regularized_eigenvalues).sum(2), 1e-14)
    deviance = sample_counts[:, None] * np.log(residual_variance) + np.log(
        regularized_eigenvalues / ridges[:, :, None]
    ).sum(2)
    best_eigenvalues = regularized_eigenvalues[np.arange(len(sample_counts)), deviance.argmin(1)]
    spectra = RidgeSpectra(all_eigenvalues, 2 * eigenvalues > best_eigenvalues)
    return vectors @ (scores / best_eigenvalues)[:, :, None], spectra


@jit_kernel
def _compute_scatter(
    slopes: Samples, slope_error: Samples, weights: Samples, channels: Array, lags: Array, first_frame: int
) -> Samples:
    """Return each channel's weighted sum of the outer products of its mosaics, from `first_frame` on.

    Element j of channel c's mosaic is channel `channels[c, j]` at lag `lags[j]`.
    """
    (channel_count, mosaic_size), frame_count = channels.shape, slopes.shape[1] - first_frame
    scatter, weighted_signal, weighted_error = (
        np.empty((channel_count, mosaic_size, mosaic_size)),
        np.empty(frame_count),
        np.empty(frame_count),
    )
    for channel in range(channel_count):
        frame_weights = weights[channel, first_frame:]
        for j in range(mosaic_size):
            for k in range(j, -1, -1):
                signal = slopes[channels[channel, k], first_frame - lags[k] :]
                error = slope_error[channels[channel, k], first_frame - lags[k] :]
                if k == j:
                    for frame in range(frame_count):
                        weighted_signal[frame] = frame_weights[frame] * signal[frame]
                        weighted_error[frame] = frame_weights[frame] * error[frame]
                running_sum = 0.0
                for frame in range(frame_count):
                    running_sum += weighted_signal[frame] * signal[frame] + weighted_error[frame] * error[frame]
                scatter[channel, j, k] = scatter[channel, k, j] = running_sum
    return scatter
