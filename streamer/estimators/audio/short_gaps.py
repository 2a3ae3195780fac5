"""Live gaps that are too short, and possibly too many, to model individually. All buffered ones are solved together."""

import numpy as np

from streamer.estimators.audio.kernels import banded, lattice
from streamer.estimators.audio.spectrum import ARModel, create_ar_model
from streamer.types import Array, Samples

type Bounds = tuple[float, float]

MAX_SHORT_GAP_LENGTH = 12
"""In samples. A longer run of missing samples is a long gap, and has its own model."""

HISTORY_LENGTH = 2400
"""The number of samples before a short gap to which its AR model is fitted."""

_ORDER, _MEMORY, _RIDGE = 96, 700, 1e-7
_REFIT_INTERVAL = 128  # samples for which one model is reused
_MIN_HISTORY_LENGTH = 8  # samples; with no more than this, short gaps are interpolated linearly

# Fills have less excitation than the true samples. For 95% coverage on real music, the variance is multiplied by a
# constant factor, and divided by a power of the observed fraction.
_VARIANCE_FACTOR, _OBSERVED_FRACTION_EXPONENT, _MIN_OBSERVED_FRACTION = 1.7, 1.5, 0.1


def compute_std(band: Samples, excitation_variance: float, missing_fraction: float) -> Samples:
    """Return the standard deviations of the samples for which `banded.interpolate_samples` returned `band`."""
    inflation = _VARIANCE_FACTOR / max(1 - missing_fraction, _MIN_OBSERVED_FRACTION) ** _OBSERVED_FRACTION_EXPONENT
    return np.sqrt(np.abs(banded.compute_covariance_band(band)[:, 0]) * (excitation_variance * inflation))


def compute_fill_bounds(samples: Samples) -> Bounds:
    """Return the range of `samples` plus headroom. If most are missing, unclipped fills can be far outside it."""
    minimum, maximum = np.fmin.reduce(samples), np.fmax.reduce(samples)
    return minimum - (maximum - minimum) / 4, maximum + (maximum - minimum) / 4


class ShortGapInterpolator:
    """Holds one channel's low-order AR model, and the frame indices that it filled most recently."""

    def __init__(self) -> None:
        self.ar_model = ARModel(np.array([1.0, -1.0]), 0.0)
        self._variance = 0.0
        self._scale = 1.0
        self._last_fit_frame = -_REFIT_INTERVAL
        self._offset: float | None = None
        self._filled_frames: Array = np.empty(0, np.int64)
        self.trailing_run = range(0)
        """The missing frames at the end of the last fill. Their run may continue, and become a long gap."""

    def fill_gaps(self, signal: Samples, origin_frame: int, start: int, stop: int, with_std: bool) -> Samples | None:
        """Fill `signal[start:stop]` given the rest of `signal`, and return its standard deviations if `with_std`.

        `signal` starts at `origin_frame`. Gaps just before `start` are solved again, with the samples received since.
        """
        if (
            origin_frame + start - self._last_fit_frame >= min(_REFIT_INTERVAL, start // 4)
            and start > _MIN_HISTORY_LENGTH
        ):
            history, self._offset, self._scale = lattice.standardize_signal(
                signal[max(start - HISTORY_LENGTH, 0) : start]
            )
            window = lattice.make_exponential_window(len(history), _MEMORY)
            coefficients, self._variance = lattice.fit_ar_model(history, window, min(_ORDER, start // 4), _RIDGE)
            self.ar_model = create_ar_model(coefficients, history, self._scale)
            self._last_fit_frame = origin_frame + start
        order = len(self.ar_model.coefficients) - 1
        context_start = max(start - 2 * order, 0)
        context = signal[context_start : stop + order]
        new_indices = np.flatnonzero(np.isnan(context))
        self._update_trailing_run(new_indices + (origin_frame + context_start), origin_frame + stop)
        revised_indices = self._filled_frames[self._filled_frames >= origin_frame + max(start - order, order)] - (
            origin_frame + context_start
        )
        missing_indices = np.concatenate((revised_indices, new_indices))
        bounds = compute_fill_bounds(context) if len(new_indices) < len(context) else (0, 0)
        offset = sum(bounds) / 2 if self._offset is None else self._offset
        centered_values = context - offset
        band = banded.interpolate_samples(self.ar_model.coefficients, centered_values, missing_indices)
        missing_indices = missing_indices[: np.searchsorted(missing_indices, stop - context_start)]
        context[missing_indices] = (centered_values[missing_indices] + offset).clip(*bounds)
        self._filled_frames = missing_indices + (origin_frame + context_start)
        if not with_std:
            return None
        std = np.zeros(len(context))
        std[missing_indices] = (
            compute_std(band, self._variance, len(band) / len(context))[: len(missing_indices)] * self._scale
        )
        return std[start - context_start : stop - context_start]

    def _update_trailing_run(self, missing_frames: Array, stop_frame: int) -> None:
        """Update `trailing_run` for a fill of `missing_frames` that ends at `stop_frame`."""
        tail = missing_frames[missing_frames < stop_frame][-MAX_SHORT_GAP_LENGTH:]
        start_frame = stop_frame - int(np.count_nonzero(tail == np.arange(stop_frame - len(tail), stop_frame)))
        self.trailing_run = range(
            self.trailing_run.start if self.trailing_run.stop == start_frame else start_frame, stop_frame
        )
