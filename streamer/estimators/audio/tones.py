"""Dial tones, keypad tones and mains hum in a speech stream. Unlike a voice, they must continue exactly in phase."""

from functools import lru_cache

import numpy as np

from streamer.estimators.audio.kernels import filters, lattice
from streamer.estimators.audio.linear_prediction import LinearForecast
from streamer.types import Samples

_MIN_TONE_VOICING = 0.9995  # higher than that of any voice
_TEST_SECONDS, _MAX_RELATIVE_ERROR = 0.01, 0.01  # no voice can be extrapolated so far with so little error energy
_MAX_ORDER = 512


def is_tone(signal: Samples, voicing: float, order: int, rate: float) -> bool:
    """Return whether the standardised `signal` repeats exactly, or an AR model of `order` predicts its last samples."""
    if voicing > _MIN_TONE_VOICING:
        return True
    test_length = min(int(_TEST_SECONDS * rate), len(signal) // 2)
    coefficients, tail = lattice.fit_short_signal(signal, _make_taper(len(signal)), order), signal[-test_length:]
    error = tail - filters.extrapolate_signal(coefficients, signal[:-test_length], test_length)
    return bool(error @ error < _MAX_RELATIVE_ERROR * (tail @ tail))


def fit_forecast(history: Samples) -> LinearForecast:
    """Fit an AR model to `history`, of an order high enough to keep every tone in phase."""
    signal, offset, scale = lattice.standardize_signal(history)
    coefficients = lattice.fit_short_signal(signal, _make_taper(len(signal)), min(_MAX_ORDER, len(signal) // 3))
    variance = float(np.var(filters.apply_analysis_filter(coefficients, signal, len(signal) - len(coefficients), 1)))
    return LinearForecast(coefficients[None], variance, signal, offset, scale)


@lru_cache(maxsize=8)
def _make_taper(length: int) -> Samples:
    """Return error weights under which a tone's phase at the ends of the signal does not bias its fitted frequency."""
    return np.hanning(length)
