"""Predicts music across a gap with three AR models, weighted by their errors on the samples after recent gaps.

Most of the power of music is at low frequencies, so its partials are fitted to the signal decimated to about a third
of 44.1 kHz. Such a model is *sparse*: its coefficients are applied `stride` samples apart, so it spans the same
duration for a ninth of the computation. A second model, at the full rate, is fitted to the sparse model's residual.

- *Stationary*: a sparse model with a long memory, and a low-order second model that only keeps the fill smooth.
- *Modulation*: the same sparse model, and a high-order second model with a short memory, for glides and beats.
- *Onset*: like the first, but with a memory so short that the previous note has little weight once the next begins.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamer.estimators.audio.forecast import Forecast
from streamer.estimators.audio.kernels import filters, lattice, posterior
from streamer.estimators.audio.linear_prediction import LinearForecast
from streamer.estimators.audio.spectrum import ARModel
from streamer.types import Samples

_DECIMATED_RATE, _MAX_STRIDE = 14700.0, 13
_MAX_FULL_RATE_ORDER = 640
_FIT_LENGTH_MEMORIES = 3.1  # the length of history that a fit reads, as a multiple of its memory

# Fractions of the stationary model's mosaic length and memory.
_ONSET_MOSAIC_FRACTION, _ONSET_MEMORY_FRACTION = 1 / 3.5, 1 / 7
_MODULATION_MOSAIC_FRACTION, _MODULATION_MEMORY_FRACTION = 1 / 5.5, 1 / 13
_MAX_POST_GAP_FRACTION = 1 / 4  # of the mosaic length

# A sparse model needs to fit only the strong partials. The full-rate models must fit the smoothness of the signal too,
# or an interpolation would join the post-gap samples with a click.
_SPARSE_RIDGE, _FULL_RATE_RIDGE = 2e-4, 1e-6

# Smaller models fill a short gap equally well, and a short gap allows less time to fit them. `size_factor` is their
# fraction of the full size: the cube root of the ratio of `frame_budget` to this duration.
_FULL_SIZE_BUDGET_SECONDS = 0.009
_SIZE_STEP_COUNT, _MIN_SIZE_FACTOR = 10, 0.2  # few distinct sizes, so that their windows can be cached
_MEMORY_EXPONENT = 1.5  # of `size_factor`: a long gap gains more from a long memory than from a long mosaic
_MIN_REFIT_SECONDS = 0.005  # a shorter gap gains too little from a second fit
_BASE_POST_GAP_LENGTH = 96  # a first interpolation reads this plus a quarter of the gap length; more adds little

_INITIAL_SCORES = np.array([0.0, -0.5, 0.5])
_SCORE_DECAY = 0.75  # the fraction of a score that is retained from one gap to the next
# If the sparse residual has less power than this, as for a pure tone, the onset model gets at least this score.
_PURE_TONE_RESIDUAL_POWER, _PURE_TONE_ONSET_SCORE = 1e-5, 5.0

# Factors on the variance of a stationary signal, calibrated so that 1.96 standard deviations cover 95% of the errors in
# real music.
_ONE_SIDED_FACTOR, _TWO_SIDED_FACTOR = 3.0, 3.4


class _ARModelSize:
    """One AR model's order and memory, and the `fit_length` of history that it is fitted to, all in samples."""

    def __init__(self, order: float, memory: float) -> None:
        self.order, self._memory, self.fit_length = math.ceil(order), memory, int(_FIT_LENGTH_MEMORIES * memory) + 4

    def fit_coefficients(self, signal: Samples, ridge: float) -> Samples:
        signal = signal[-self.fit_length :]
        window = lattice.make_exponential_window(len(signal), self._memory)
        return lattice.fit_ar_model(signal, window, min(self.order, len(signal) // 3), ridge)[0]


_SMOOTHING_MODEL = _ARModelSize(16, 100)


class _MusicModelSizes(NamedTuple):
    """The sizes of the three models. `stationary` and `onset` count samples that are `stride` apart."""

    stride: int
    stationary: _ARModelSize
    onset: _ARModelSize
    modulation: _ARModelSize


@lru_cache(maxsize=32)
def _compute_model_sizes(rate: float, mosaic_length: float, memory: float, size_factor: float) -> _MusicModelSizes:
    stride = min(max(round(rate / _DECIMATED_RATE), 1), _MAX_STRIDE)
    mosaic_length, memory = size_factor * mosaic_length, size_factor**_MEMORY_EXPONENT * memory
    return _MusicModelSizes(
        stride,
        _ARModelSize(mosaic_length / stride, memory / stride),
        _ARModelSize(_ONSET_MOSAIC_FRACTION * mosaic_length / stride, _ONSET_MEMORY_FRACTION * memory / stride),
        _ARModelSize(
            min(_MODULATION_MOSAIC_FRACTION * mosaic_length, size_factor * _MAX_FULL_RATE_ORDER),
            _MODULATION_MEMORY_FRACTION * memory,
        ),
    )


class MusicPredictor:
    """The `GapPredictor` for music. `mosaic_length` and `memory` are the full-size stationary model's, in frames.

    `with_refit` enables a second fit for each interpolation. Offline that is redundant, because a better one follows.
    """

    needs_revision = True

    def __init__(self, rate: float, mosaic_length: int, memory: float, with_refit: bool) -> None:
        self.rate, self._mosaic_length, self._memory = rate, mosaic_length, memory
        self._min_refit_length = _MIN_REFIT_SECONDS * rate if with_refit else math.inf
        full_sizes = _compute_model_sizes(rate, mosaic_length, memory, 1.0)
        self.max_history_length = full_sizes.stationary.fit_length * full_sizes.stride
        self.max_post_gap_length = int(_MAX_POST_GAP_FRACTION * mosaic_length)

    def fit_forecast(
        self, history: Samples, frame_index: int, frame_budget: float, previous_forecast: Forecast | None
    ) -> Forecast:
        size_factor = math.cbrt(min(frame_budget / (_FULL_SIZE_BUDGET_SECONDS * self.rate), 1))
        size_factor = max(math.ceil(size_factor * _SIZE_STEP_COUNT) / _SIZE_STEP_COUNT, _MIN_SIZE_FACTOR)
        return _MusicForecast(
            _compute_model_sizes(self.rate, self._mosaic_length, self._memory, size_factor),
            history,
            self._min_refit_length,
            previous_forecast,
        )


class _MusicForecast(LinearForecast):
    """The three AR models of one gap. Their scores are updated from those of `previous_forecast`."""

    def __init__(
        self, sizes: _MusicModelSizes, history: Samples, min_refit_length: float, previous_forecast: Forecast | None
    ) -> None:
        signal, offset, scale = lattice.standardize_signal(history[-sizes.stationary.fit_length * sizes.stride :])
        self._sizes = sizes
        self._stationary_coefficients = sizes.stationary.fit_coefficients(
            filters.decimate_signal(signal, sizes.stride), _SPARSE_RIDGE
        )
        signal = signal[
            -max(
                len(self._stationary_coefficients) * sizes.stride + sizes.modulation.fit_length,
                sizes.onset.fit_length * sizes.stride,
            ) :
        ]
        coefficients, residual_power = self._fit_models(signal)
        super().__init__(coefficients, 0.0, signal, offset, scale)
        self.scores += _INITIAL_SCORES
        if isinstance(previous_forecast, _MusicForecast):
            self.scores += (
                _SCORE_DECAY * (previous_forecast.scores - _INITIAL_SCORES) + previous_forecast.log_error_ratios
            )
        if residual_power < _PURE_TONE_RESIDUAL_POWER:
            self.scores[-1] = max(self.scores[-1], _PURE_TONE_ONSET_SCORE)
        self._min_refit_length = min_refit_length
        self._refitted_model: ARModel | None = None

    def extrapolate_gap(self, sample_count: int) -> Samples:
        # The revision of this gap will need further samples, and one call computes them faster than two.
        if sample_count > self._predictions.shape[1]:
            self._predict_samples(sample_count + _get_initial_post_gap_length(sample_count))
        return super().extrapolate_gap(sample_count)

    def interpolate_gap(self, gap_length: int, post_gap: Samples, played_count: int) -> Samples:
        """Interpolate the gap. If it is long and not yet played, repeat with models fitted through `post_gap`."""
        estimate = super().interpolate_gap(
            gap_length, post_gap[: _get_initial_post_gap_length(gap_length)], played_count
        )
        if self._extrapolated_count >= gap_length or gap_length < self._min_refit_length:
            return estimate
        signal = np.concatenate((self._history, (np.concatenate((estimate, post_gap)) - self._offset) / self._scale))
        refitted_forecast = LinearForecast(self._fit_models(signal)[0], 0.0, self._history, self._offset, self._scale)
        refitted_forecast.scores = self.scores + self.log_error_ratios
        estimate, self._refitted_model = (
            refitted_forecast.interpolate_gap(gap_length, post_gap, 0),
            refitted_forecast.get_ar_model(),
        )
        return self._smooth_transition(estimate, played_count)

    def get_ar_model(self) -> ARModel:
        return self._refitted_model or super().get_ar_model()

    def compute_std(self, gap_length: int, post_gap_length: int) -> Samples:
        coefficients = np.trim_zeros(self._get_best_coefficients())
        excitation = filters.apply_analysis_filter(
            coefficients, self._history, min(self._sizes.modulation.order, len(self._history)), 1
        )
        variance = filters.compute_power(excitation) * (_TWO_SIDED_FACTOR if post_gap_length else _ONE_SIDED_FACTOR)
        return (
            np.sqrt(posterior.compute_unit_variance(coefficients, gap_length, post_gap_length) * variance) * self._scale
        )

    def _fit_models(self, signal: Samples) -> tuple[Samples, float]:
        """Return the stationary, modulation and onset coefficients as rows, and the power of the sparse residual."""
        sizes, stride, stationary = self._sizes, self._sizes.stride, self._stationary_coefficients
        onset = sizes.onset.fit_coefficients(filters.decimate_signal(signal, stride), _SPARSE_RIDGE)
        valid_length = len(signal) - (len(stationary) - 1) * stride  # outputs for which the filter lies within `signal`
        residual = filters.apply_analysis_filter(
            stationary, signal, min(max(sizes.modulation.fit_length, _SMOOTHING_MODEL.fit_length), valid_length), stride
        )
        smoothing_model = _SMOOTHING_MODEL.fit_coefficients(residual, _FULL_RATE_RIDGE)
        modulation = sizes.modulation.fit_coefficients(residual, _FULL_RATE_RIDGE)
        coefficients = np.zeros(
            (3, max(len(stationary), len(onset)) * stride + max(len(modulation), len(smoothing_model)))
        )
        filters.cascade_filters(stationary, stride, smoothing_model, coefficients[0])
        filters.cascade_filters(stationary, stride, modulation, coefficients[1])
        filters.cascade_filters(onset, stride, smoothing_model, coefficients[2])
        return coefficients, filters.compute_power(residual)


def _get_initial_post_gap_length(gap_length: int) -> int:
    return _BASE_POST_GAP_LENGTH + gap_length // 4
