"""The mean and covariance of mosaics with missing samples (Oliveira and Gomes, Lemma 1).

A mosaic is a window of (frames, channels), stacked frame by frame into a vector x of N samples; l is 1 where x is
observed. With x set to 0 elsewhere, one sum is sufficient for the lemma: that of z zᵀ, where z is x followed by l. Its
blocks are the products x xᵀ, the sums x lᵀ and the pair counts l lᵀ. The sum can be decayed and accumulated
indefinitely, and centred afterwards on the current mean.
"""

import math

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.types import Samples

_BATCH_SAMPLES = 1 << 16  # samples stacked at once, so that they fit in the CPU cache
_MAX_MAGNITUDE = 1e100  # sums of its square are still finite
_MAX_POWER_RATIO = 1e12  # accumulated power this far above a new batch's comes from an outlier, and is discarded


class MaskedMoments:
    """Accumulates mosaics of `shape`. A mosaic's weight decays by a factor of e every `memory_frames` frames."""

    def __init__(self, shape: tuple[int, int], memory_frames: float = math.inf) -> None:
        self.shape, self.size = shape, shape[0] * shape[1]
        self.total_weight = 0.0
        """The number of mosaics, M, after decay."""
        self._decay = math.exp(-1 / memory_frames)
        self._origin = 0.0  # subtracted before summing, because a large offset would cancel the variance's digits
        self._sums = np.zeros((2 * self.size, 2 * self.size))

    def add_samples(self, samples: Samples) -> None:
        """Accumulate the mosaics that lie entirely in `samples`, which is (frames, channels) with NaN where missing.

        To include every mosaic of a stream, repeat the last `shape[0] - 1` frames at the start of the next call.
        """
        height, width = self.shape
        row_count, mosaics_per_row = len(samples) - height + 1, samples.shape[1] - width + 1
        if mosaics_per_row < 1:
            return
        max_batch_rows = max(_BATCH_SAMPLES // (mosaics_per_row * self.size), 1)
        for start in range(0, row_count, max_batch_rows):
            batch_rows = min(max_batch_rows, row_count - start)
            row_weights = self._decay ** np.arange(batch_rows - 1.0, -1, -1)
            self._add_batch(
                samples[start : start + batch_rows + height - 1], row_weights, mosaics_per_row, self._decay**batch_rows
            )

    @property
    def missing_fraction(self) -> float:
        """The fraction of the mosaics' samples that were missing, η."""
        return 1 - float(self._pair_counts.trace()) / (self.size * self.total_weight) if self.total_weight else 0.0

    def compute_mean(self) -> Samples:
        """Return Lemma 1 (i). An element of the mosaic that was never observed gets the mean of the others."""
        return self._origin + self._compute_mean_offset()

    def compute_covariance(self, mean_substitution: bool = False) -> Samples:
        """Return Lemma 1 (ii), or section 4.1's biased estimate if `mean_substitution`.

        Only the former can have negative eigenvalues. Two elements observed together at most once have covariance 0.
        """
        offset, pair_counts = self._compute_mean_offset(), self._pair_counts
        cross_term = self._sums[: self.size, self.size :] * offset
        scatter = (
            self._sums[: self.size, : self.size] - cross_term - cross_term.T + pair_counts * np.outer(offset, offset)
        )
        degrees_of_freedom = np.full_like(pair_counts, self.total_weight - 1) if mean_substitution else pair_counts - 1
        return np.divide(scatter, degrees_of_freedom, out=np.zeros_like(scatter), where=degrees_of_freedom > 0.5)

    @property
    def _pair_counts(self) -> Samples:
        return self._sums[self.size :, self.size :]

    def _compute_mean_offset(self) -> Samples:
        """Return the mean mosaic minus `_origin`."""
        totals, counts = self._sums.diagonal(self.size), self._pair_counts.diagonal()
        overall_mean = totals.sum() / counts.sum() if counts.any() else 0.0
        return np.divide(totals, counts, out=np.full(self.size, overall_mean), where=counts > 0)

    def _add_batch(self, samples: Samples, row_weights: Samples, mosaics_per_row: int, decay: float) -> None:
        """Multiply the sums by `decay`, and add the mosaics in `samples`."""
        observed_values = samples[np.isfinite(samples)].clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        if len(observed_values):
            past_count, past_energy = self._pair_counts.trace(), self._sums.diagonal()[: self.size].sum()
            if not past_count or 0 < observed_values.var() * past_count * _MAX_POWER_RATIO < past_energy:
                self._origin, decay = float(np.median(observed_values)), 0.0 if past_count else decay
        stacked_mosaics = np.empty((len(row_weights) * mosaics_per_row, 2 * self.size))
        _stack_mosaics(samples, *self.shape, self._origin, np.sqrt(row_weights), stacked_mosaics)
        self._sums = decay * self._sums + stacked_mosaics.T @ stacked_mosaics
        self._sums[np.abs(self._sums) < 1e-200] = 0  # denormals are slow
        self.total_weight = decay * self.total_weight + mosaics_per_row * float(row_weights.sum())


@jit_kernel
def _stack_mosaics(
    samples: Samples, height: int, width: int, origin: float, gains: Samples, stacked_mosaics: Samples
) -> None:
    """Write each mosaic's z, multiplied by the entry of `gains` for its row of mosaics, as a row of `stacked_mosaics`."""
    size, mosaics_per_row = height * width, len(stacked_mosaics) // len(gains)
    for mosaic in range(len(stacked_mosaics)):
        top, left, gain = mosaic // mosaics_per_row, mosaic % mosaics_per_row, gains[mosaic // mosaics_per_row]
        for frame in range(height):
            for channel in range(width):
                sample, index = samples[top + frame, left + channel] - origin, frame * width + channel
                is_observed = not np.isnan(sample)
                stacked_mosaics[mosaic, index] = (
                    gain * min(max(sample, -_MAX_MAGNITUDE), _MAX_MAGNITUDE) if is_observed else 0.0
                )
                stacked_mosaics[mosaic, size + index] = gain if is_observed else 0.0
