"""Predicts a channel that has a gap from the channels that do not.

The channel is split into a *cross-channel prediction*, which is a weighted sum of the other channels, each slightly
delayed, and a residual. Only the residual has to be concealed, since the prediction is available throughout the gap.

The weights are fitted to the whitened channels, so that they cancel the unpredictable components, not the loudest.
"""

from typing import NamedTuple

import numpy as np

from streamer.estimators.audio.kernels import filters, lattice
from streamer.types import Samples

HISTORY_LENGTH = 3072
"""The number of frames before a gap to which the weights are fitted."""

_AR_ORDER, _AR_RIDGE = 96, 1e-4  # of the whitening filter
_WEIGHT_RIDGE = 1e-6  # channels may be copies of each other
_MAX_DELAY_SECONDS, _MAX_DELAY_FRAMES = 0.001, 96  # by which one channel leads or lags another
_MAX_REGRESSOR_CHANNELS = 8  # those nearest in index are used
_MIN_CORRELATION = 0.15  # of the whitened channels; a weaker one can arise by chance


class _RegressionTerm(NamedTuple):
    channel: int
    delay: int
    offset: float
    weight: float


class CrossChannelPredictor:
    """The sum, over its terms, of `weight * (signals[channel, t - delay] - offset)`."""

    def __init__(self, terms: list[_RegressionTerm]) -> None:
        self._terms = terms
        self.regressor_channels = sorted({term.channel for term in terms})

    def predict_samples(self, signals: Samples, start: int, stop: int) -> Samples:
        """Return the prediction for columns `start` to `stop` of (channels, frames) `signals`.

        It is NaN where a sample that it needs is missing or outside `signals`.
        """
        prediction = np.zeros(stop - start)
        for channel, delay, offset, weight in self._terms:
            term_start = max(start, delay)
            samples = signals[channel, term_start - delay : max(stop - delay, 0)]
            prediction[: term_start - start] = prediction[term_start - start + len(samples) :] = np.nan
            prediction[term_start - start : term_start - start + len(samples)] += weight * (samples - offset)
        return prediction


def fit_cross_predictor(
    signals: Samples, channel: int, intact_channels: list[int], gap_start: int, lookahead_frames: int, rate: float
) -> CrossChannelPredictor | None:
    """Fit a predictor of `channel` to the columns before `gap_start`. Return None if no useful one exists.

    The predictor reads `intact_channels` at most `lookahead_frames` ahead.
    """
    max_lag = min(int(_MAX_DELAY_SECONDS * rate) + 1, _MAX_DELAY_FRAMES)
    history_columns = slice(max(gap_start - HISTORY_LENGTH, 0), gap_start)
    fit_length = gap_start - history_columns.start - _AR_ORDER - 2 * max_lag
    if fit_length < 4 * _AR_ORDER:
        return None
    history, _, target_scale = lattice.standardize_signal(np.ascontiguousarray(signals[channel, history_columns]))
    coefficients, _ = lattice.fit_ar_model(
        history, lattice.make_exponential_window(len(history), HISTORY_LENGTH), _AR_ORDER, _AR_RIDGE
    )
    max_lead = min(max_lag, lookahead_frames)
    target = filters.apply_analysis_filter(coefficients, history, fit_length + max_lag + max_lead, 1)[
        max_lag : max_lag + fit_length
    ]
    terms, regressors = [], []
    for candidate in sorted(intact_channels, key=lambda candidate: abs(candidate - channel))[:_MAX_REGRESSOR_CHANNELS]:
        signal, offset, scale = lattice.standardize_signal(np.ascontiguousarray(signals[candidate, history_columns]))
        whitened_signal = filters.apply_analysis_filter(coefficients, signal, fit_length + max_lag + max_lead, 1)
        correlation = np.abs(filters.compute_correlation(target, whitened_signal, max_lag + max_lead + 1, 1))
        best_shift = int(np.argmax(correlation))
        if correlation[best_shift] > _MIN_CORRELATION * np.sqrt(np.sum(target**2) * np.sum(whitened_signal**2)):
            for shift in range(max(best_shift - 1, 0), min(best_shift + 2, len(correlation))):
                terms.append(_RegressionTerm(candidate, max_lag - shift, offset, target_scale / scale))
                regressors.append(whitened_signal[shift : shift + fit_length])
    if not terms:
        return None
    weights = _fit_weights(regressors, target)
    return CrossChannelPredictor(
        [term._replace(weight=term.weight * weight) for term, weight in zip(terms, weights, strict=True)]
    )


def _fit_weights(regressors: list[Samples], target: Samples) -> Samples:
    """Return the ridge regression weights of `target` on `regressors`."""
    design = np.array([*regressors, target])
    # BLAS is avoided because its rounding depends on memory alignment.
    products = np.array([np.sum(design * row, axis=1) for row in design])
    gram, rhs = products[:-1, :-1], products[-1, :-1]
    return np.linalg.solve(gram + np.diag(_WEIGHT_RIDGE * gram.diagonal()), rhs)
