"""A forecast by linear prediction: the weighted mean of the most likely samples under a few AR models.

Each model has a *score*, where lower is better, and a weight proportional to exp(-score). Its *log error ratio* is the
logarithm of its squared prediction error on the post-gap samples, relative to that of the best model there.
"""

import numpy as np
from numpy import uint64

from streamer.estimators.audio.envelope import apply_cross_fade
from streamer.estimators.audio.kernels import posterior
from streamer.estimators.audio.kernels.filters import apply_synthesis_filter, compute_power, pad_with_zeros
from streamer.estimators.audio.spectrum import ARModel, create_ar_model
from streamer.estimators.kernel import jit_kernel
from streamer.types import Samples

_TRANSITION_LENGTH = 32  # samples in which an extrapolation can change to another signal without a click
_SCORING_LENGTH = 256  # post-gap samples on which log error ratios are measured
_MAX_POWER_RATIO = 1.2  # of an interpolation to the adjacent signal

# A model with a smaller weight is skipped, to save the cost of its interpolation. The second threshold applies if the
# gap has already been played, so that the result only serves later fits. The best of three models exceeds both.
_MIN_WEIGHT, _MIN_REVISION_WEIGHT = 0.12, 0.3


class LinearForecast:
    """A `Forecast` from one AR model per row of `coefficients`.

    The models describe `history = (signal - offset) / scale`. `variance` is the excitation variance of the first.
    """

    def __init__(self, coefficients: Samples, variance: float, history: Samples, offset: float, scale: float) -> None:
        self.coefficients = coefficients
        self.scores = np.zeros(len(coefficients))
        self.log_error_ratios = np.zeros(len(coefficients))
        self._variance, self._history, self._offset, self._scale = variance, history, offset, scale
        self._predictions = np.empty((len(coefficients), 0))  # each model's extrapolation, as far as it is computed
        self._extrapolated_count = 0  # the length of the longest extrapolation returned

    def extrapolate_gap(self, sample_count: int) -> Samples:
        self._extrapolated_count = max(self._extrapolated_count, sample_count)
        return _average_predictions(
            self._predict_samples(sample_count), self.scores, sample_count, self._offset, self._scale
        )

    def interpolate_gap(self, gap_length: int, post_gap: Samples, played_count: int) -> Samples:
        post_gap = (post_gap - self._offset) / self._scale
        predictions = self._predict_samples(gap_length + len(post_gap))
        min_weight = _MIN_WEIGHT if self._extrapolated_count < gap_length else _MIN_REVISION_WEIGHT
        values = _average_interpolations(
            self.coefficients,
            self._history,
            predictions,
            post_gap,
            self.scores,
            self.log_error_ratios,
            gap_length,
            min_weight,
        )
        return self._smooth_transition(values * self._scale + self._offset, played_count)

    def blend_post_gap(self, gap_length: int, post_gap: Samples, blend_length: int) -> Samples:
        blended_samples, blend_length = post_gap[:blend_length].copy(), min(blend_length, 2 * _TRANSITION_LENGTH)
        blended_samples[:blend_length] = apply_cross_fade(
            self.extrapolate_gap(gap_length + min(blend_length, len(post_gap)))[gap_length:], post_gap, blend_length
        )
        return blended_samples

    def compute_std(self, gap_length: int, post_gap_length: int) -> Samples:
        return (
            np.sqrt(posterior.compute_unit_variance(self.coefficients[0], gap_length, post_gap_length) * self._variance)
            * self._scale
        )

    def get_ar_model(self) -> ARModel:
        return create_ar_model(self._get_best_coefficients(), self._history, self._scale)

    def _get_best_coefficients(self) -> Samples:
        return self.coefficients[(self.scores + self.log_error_ratios).argmin()]

    def _predict_samples(self, sample_count: int) -> Samples:
        """Return at least `sample_count` standardised samples of each model's extrapolation, one row per model."""
        if sample_count > self._predictions.shape[1]:
            self._predictions = _extend_predictions(self.coefficients, self._history, self._predictions, sample_count)
        return self._predictions

    def _smooth_transition(self, interpolation: Samples, played_count: int) -> Samples:
        """Modify `interpolation` in place to continue from `played_count` extrapolated samples, and return it."""
        if played_count:
            transition = interpolation[played_count : played_count + _TRANSITION_LENGTH]
            transition[:] = apply_cross_fade(
                self.extrapolate_gap(played_count + len(transition))[played_count:], transition, len(transition)
            )
        return interpolation


@jit_kernel
def _compute_weights(scores: Samples) -> Samples:
    """Return the softmax of `-scores`."""
    weights = np.zeros(len(scores))
    for k in range(len(scores)):
        for other_score in scores:
            weights[k] += np.exp(scores[k] - other_score)
        weights[k] = 1 / weights[k]
    return weights


@jit_kernel
def _average_predictions(
    predictions: Samples, scores: Samples, sample_count: int, offset: float, scale: float
) -> Samples:
    values, weights = np.empty(sample_count), _compute_weights(scores)
    for t in range(sample_count):
        running_sum = 0.0
        for k in range(len(predictions)):
            running_sum += weights[k] * predictions[k, t]
        values[t] = running_sum * scale + offset
    return values


@jit_kernel
def _extend_predictions(coefficients: Samples, history: Samples, predictions: Samples, sample_count: int) -> Samples:
    """Return `predictions` with each row extrapolated to `sample_count` samples."""
    predicted_count, history_tail = predictions.shape[1], history[-coefficients.shape[1] :]
    extended_predictions = np.empty((len(coefficients), sample_count))
    filter_state = pad_with_zeros(history_tail, 0, len(history_tail) + predicted_count)
    for k in range(len(coefficients)):
        for t in range(uint64(predicted_count)):
            extended_predictions[k, t] = filter_state[uint64(len(history_tail)) + t] = predictions[k, t]
        new_samples = apply_synthesis_filter(coefficients[k], filter_state, np.zeros(sample_count - predicted_count))
        for t in range(sample_count - predicted_count):
            extended_predictions[k, predicted_count + t] = new_samples[t]
    return extended_predictions


@jit_kernel
def _average_interpolations(
    coefficients: Samples,
    history: Samples,
    predictions: Samples,
    post_gap: Samples,
    scores: Samples,
    log_error_ratios: Samples,
    gap_length: int,
    min_weight: float,
) -> Samples:
    """Return the mean of the models' interpolations, weighted by `scores` and by their errors on `post_gap`.

    Overwrites `log_error_ratios`.
    """
    errors = np.empty((len(coefficients), len(post_gap)))
    updated_scores = np.empty(len(coefficients))
    min_log_error = np.inf
    for k in range(len(coefficients)):
        for t in range(len(post_gap)):
            errors[k, t] = post_gap[t] - predictions[k, gap_length + t]
        log_error_ratios[k] = np.log(compute_power(errors[k, :_SCORING_LENGTH]) + 1e-30)
        min_log_error = min(min_log_error, log_error_ratios[k])
    for k in range(len(coefficients)):
        log_error_ratios[k] -= min_log_error
        updated_scores[k] = scores[k] + 2 * log_error_ratios[k]  # this gap is more informative than earlier gaps
    weights, values, total_weight = _compute_weights(updated_scores), np.zeros(gap_length), 0.0
    adjacent_power = max(compute_power(history[-2 * _SCORING_LENGTH :]), compute_power(post_gap))
    for k in range(len(coefficients)):
        if weights[k] >= min_weight:
            estimate = _correct_prediction(coefficients[k], predictions[k, :gap_length], errors[k], adjacent_power)
            total_weight += weights[k]
            for t in range(gap_length):
                values[t] += weights[k] / total_weight * (estimate[t] - values[t])
    return values


@jit_kernel
def _correct_prediction(
    coefficients: Samples, prediction: Samples, post_gap_error: Samples, adjacent_power: float
) -> Samples:
    """Return one model's interpolation: its `prediction` of the gap, corrected for `post_gap_error`.

    A note onset inside the gap makes the least-squares solution overshoot. Then only the last samples are corrected.
    """
    gap_length, estimate = len(prediction), np.empty(len(prediction))
    for solve_length in (min(gap_length, posterior.MAX_SOLVE_LENGTH), min(gap_length, _TRANSITION_LENGTH)):
        correction = posterior.compute_correction(coefficients, post_gap_error, solve_length, np.empty(0))
        for t in range(gap_length):
            estimate[t] = prediction[t] + (
                correction[t - gap_length + solve_length] if t >= gap_length - solve_length else 0.0
            )
        if compute_power(estimate) <= _MAX_POWER_RATIO * max(adjacent_power, compute_power(prediction)):
            break
    return estimate
