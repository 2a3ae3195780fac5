"""The interface through which an audio profile models one gap in one channel.

`history` is the signal before a gap, and `post_gap` is the signal after it. A fill computed from `history` alone is an
*extrapolation*, and one computed from both is an *interpolation*.
"""

from typing import Protocol

import numpy as np

from streamer.estimators.audio.linear_prediction import LinearForecast
from streamer.estimators.audio.spectrum import ARModel
from streamer.types import Samples

_MIN_HISTORY_LENGTH = 16
_MIN_SILENCE_SECONDS = 0.01
# An AR model whose interpolation still joins the post-gap samples smoothly.
_HOLD_COEFFICIENTS = np.array([[1.0, -0.99]])


class Forecast(Protocol):
    """The model of one gap, indexed from its first sample, in the signal's units.

    `post_gap` is never empty, and has no NaN.
    """

    def extrapolate_gap(self, sample_count: int) -> Samples:
        """Return the first `sample_count` samples, from the history alone. A shorter result is a prefix of a longer."""

    def interpolate_gap(self, gap_length: int, post_gap: Samples, played_count: int) -> Samples:
        """Return all `gap_length` samples. Those from `played_count` on must continue the extrapolation smoothly."""

    def blend_post_gap(self, gap_length: int, post_gap: Samples, blend_length: int) -> Samples:
        """Return a replacement for `post_gap[:blend_length]` that joins the extrapolated gap smoothly to the signal."""

    def compute_std(self, gap_length: int, post_gap_length: int) -> Samples:
        """Return the standard deviations of all `gap_length` samples, given `post_gap_length` samples after them."""

    def get_ar_model(self) -> ARModel:
        """Return the AR model that has the greatest weight in the fill so far."""


class GapPredictor(Protocol):
    """The part of concealment that is specific to a profile."""

    rate: float
    max_history_length: int
    """The maximum number of samples that it uses before a gap."""
    max_post_gap_length: int
    """The maximum number of samples that it uses after a gap."""
    needs_revision: bool
    """Whether a live gap should be solved again, from both sides, before the next model is fitted across it."""

    def fit_forecast(
        self, history: Samples, frame_index: int, frame_budget: float, previous_forecast: Forecast | None
    ) -> Forecast:
        """Model the gap that starts at `frame_index`. `history` is a view of at least 16 finite samples, not all equal.

        `frame_budget` is the gap's length so far, in frames, divided by the number of channels that have the gap. It
        measures both the computation that the gap justifies and the time available. `previous_forecast` is that of
        this channel's previous gap.
        """


def create_forecast(
    predictor: GapPredictor, history: Samples, frame_index: int, frame_budget: float, previous_forecast: Forecast | None
) -> Forecast:
    """Return `predictor`'s forecast, or one that holds the last sample if `history` is too short or ends in silence."""
    if len(history) < _MIN_HISTORY_LENGTH or _is_constant(history[-get_min_silence_length(predictor.rate) :]):
        return LinearForecast(_HOLD_COEFFICIENTS, 0.0, np.zeros(1), history[-1], 1.0)
    return predictor.fit_forecast(history, frame_index, frame_budget, previous_forecast)


def get_min_silence_length(rate: float) -> int:
    """Return the number of consecutive equal samples that count as silence."""
    return max(int(_MIN_SILENCE_SECONDS * rate), _MIN_HISTORY_LENGTH)


def _is_constant(samples: Samples) -> bool:
    """Return whether all `samples` are equal. Comparing the endpoints first rejects most signals without a scan."""
    return bool(samples[0] == samples[-1] and (samples == samples[0]).all())
