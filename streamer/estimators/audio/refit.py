"""Solves a gap in a recording again, under AR models that are fitted to both of its sides.

Fitting a model across a gap needs the fill, and the fill needs the model (Janssen, Veldhuis and Vries, 1986). Here
models of several orders are fitted across an initial estimate, each interpolates the gap, and the results are weighted
by their posterior variances. There is only one iteration, because further ones would fit the fill's own errors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.estimators.audio.kernels import filters, lattice, posterior
from streamer.estimators.audio.spectrum import ARModel, create_ar_model
from streamer.types import Samples

_RIDGE = 1e-8
_WEIGHT_EXPONENT = 3  # a model's weight is inversely proportional to this power of its posterior variance
_MIN_SIDE_LENGTH = 32  # samples; each side must also be longer than a quarter of the gap

# Factors on the posterior variance and on the variance between models. They are calibrated so that 1.96 standard
# deviations cover 95% of the errors in music.
_POSTERIOR_FACTOR, _DISAGREEMENT_FACTOR = 1.55, 3.1


class FitWindow(NamedTuple):
    """One two-sided fit: the model's order, and the number of frames that it is fitted to on each side of the gap."""

    order: int
    side_length: int


class TwoSidedFit(NamedTuple):
    """A profile's two-sided fits."""

    windows: Sequence[FitWindow]
    """From the shortest to the longest."""
    max_gap_length: float = posterior.MAX_SOLVE_LENGTH
    """A model that is fitted across a longer gap describes mostly the fill."""

    def is_applicable(self, signal: Samples, start: int, stop: int) -> bool:
        gap_length = stop - start
        return gap_length <= self.max_gap_length and min(start, len(signal) - stop) > max(
            gap_length // 4, _MIN_SIDE_LENGTH
        )

    def refine_gap(self, signal: Samples, start: int, stop: int) -> tuple[Samples, Samples, ARModel]:
        """Return new values, standard deviations and the best model for the initial estimate `signal[start:stop]`."""
        gap_length, max_side_length = stop - start, self.windows[-1].side_length
        context_start = max(start - max_side_length, 0)
        context, offset, scale = lattice.standardize_signal(
            np.ascontiguousarray(signal[context_start : stop + max_side_length])
        )
        solutions = [_solve_gap(context, start - context_start, gap_length, window) for window in self.windows]
        estimates, variances = np.array([solution[:2] for solution in solutions]).swapaxes(0, 1)
        mean_variances = variances.mean(1) + 1e-30
        weights = (mean_variances.min() / mean_variances) ** _WEIGHT_EXPONENT
        values = np.average(estimates, 0, weights)
        total_variance = np.average(
            _POSTERIOR_FACTOR * variances + _DISAGREEMENT_FACTOR * (estimates - values) ** 2, 0, weights
        )
        ar_model = create_ar_model(solutions[weights.argmax()][2], context, scale)
        return values * scale + offset, np.sqrt(total_variance) * scale, ar_model


def _solve_gap(signal: Samples, start: int, gap_length: int, window: FitWindow) -> tuple[Samples, Samples, Samples]:
    """Return the gap's posterior mean and variance under the AR model that `window` specifies, and its coefficients."""
    post_gap = signal[start + gap_length :]
    history_length, post_gap_length = min(window.side_length, start), min(window.side_length, len(post_gap))
    order = min(window.order, history_length, (history_length + post_gap_length) // 3)
    weights = lattice.make_tapered_window(history_length, gap_length, post_gap_length, window.side_length)
    coefficients, variance = lattice.fit_ar_model(
        signal[start - history_length : start + gap_length + post_gap_length], weights, order, _RIDGE
    )
    prediction = filters.extrapolate_signal(coefficients, signal[:start], gap_length + min(order, post_gap_length))
    unit_variance = np.empty(gap_length)
    correction = posterior.compute_correction(
        coefficients, post_gap[: len(prediction) - gap_length] - prediction[gap_length:], gap_length, unit_variance
    )
    return prediction[:gap_length] + correction, unit_variance * variance, coefficients
