"""Fits the mixture to one region of a surface, calibrates it on hold-out samples, and fills gaps with it."""

import math
from collections.abc import Callable

import numpy as np

from streamer.estimators.outliers.sentinels import compute_median_step
from streamer.estimators.surface.calibration import HoldoutCalibration, compute_clipped_corrections
from streamer.estimators.surface.kernels.mixture import MosaicPosterior, condition_mosaics
from streamer.estimators.surface.kernels.mosaics import (
    MIN_OBSERVED_COUNT,
    MosaicBatch,
    OverlapMeans,
    average_overlaps,
    extract_mosaics,
    find_centered_corners,
    find_covering_corners,
)
from streamer.estimators.surface.kernels.nonlocal_means import estimate_nonlocal_means
from streamer.estimators.surface.kernels.training import DEGREES_OF_FREEDOM, MixtureTrainer
from streamer.estimators.surface.kernels.variograms import MixtureConfig
from streamer.estimators.surface.preset import SurfacePreset
from streamer.profile import Spectrum
from streamer.types import Array, Mask, Samples

_SCALING_MOSAIC_COUNT = 150  # mosaics used to scale the initial variograms
_MIN_SAMPLES_PER_MOSAIC = 6  # observed samples for each mosaic in a training batch
_SAMPLES_PER_INDEPENDENT_MOSAIC = 25  # observed samples that count as one independent mosaic
_MAX_HOLDOUT_COUNT = 300  # hold-out samples scored per calibration
_MAX_HOLDOUT_PER_FRAME = 50  # samples of one frame share its heave, so their errors are correlated
_HOLDOUT_FRACTION = 0.04  # of a large grid; small, so that the missing fraction barely changes
_INVERSE_TEMPERATURE = 0.5  # on the log evidence; at 1, a single mixture component takes nearly all the responsibility
_ROUGHNESS_EXPONENT = 0.7  # offsets part of the inverse-variance weighting, so that flat mosaics do not blur an edge
_MAX_NOISE_VARIANCE = 1e6  # in units of the squared value scale; a larger one comes from corrupt data
_MAX_SCALE_RATIO = 30.0  # a larger change of the value scale indicates a different surface


class SurfaceEstimator:
    """The model of one region. Each method takes a `grid`: evenly spaced frames, with NaN where missing."""

    def __init__(self, preset: SurfacePreset, config: MixtureConfig) -> None:
        self._preset, self._config, self._mosaic_shape = preset, config, config.mosaic_shape
        self._trainer: MixtureTrainer | None = None
        self._value_scale, self._calibration, self._rng = 0.0, HoldoutCalibration(), np.random.default_rng(0)

    @property
    def uses_nonlocal_means(self) -> bool:
        """Whether non-local means contributes to the fills, which then benefit from frames outside any mosaic."""
        return self._calibration.nonlocal_weight > 0

    def capture_spectrum(self) -> Callable[[], Spectrum] | None:
        """Return a function that computes the spectrum of the current mixture, or None before the first fit."""
        return None if self._trainer is None else self._trainer.capture_state(self._value_scale).compute_spectrum

    def fit_model(self, grid: Samples, history_weight: float = 0.0) -> None:
        """Update the mixture, weighting earlier grids by `history_weight`. A constant or tiny `grid` is ignored."""
        value_scale, observed_indices = compute_median_step(grid.ravel()), np.flatnonzero(np.isfinite(grid))
        if not value_scale or len(grid) < self._mosaic_shape[0] or math.prod(self._mosaic_shape) <= MIN_OBSERVED_COUNT:
            return
        batch_sizes: tuple[int, ...] = (self._preset.update_batch_size,)
        if self._trainer is None or self._is_stale(self._trainer, value_scale):
            mosaics, missing_mask = self._sample_mosaics(grid, observed_indices, _SCALING_MOSAIC_COUNT, value_scale)
            if not len(mosaics):
                return
            self._trainer, self._value_scale, self._calibration = (
                MixtureTrainer(self._config, mosaics, missing_mask),
                value_scale,
                HoldoutCalibration(),
            )
            batch_sizes, history_weight = self._preset.initial_batch_sizes, 0.0
        for batch_size in batch_sizes:
            mosaic_count = min(batch_size, len(observed_indices) // _MIN_SAMPLES_PER_MOSAIC + 1)
            mosaics, missing_mask = self._sample_mosaics(grid, observed_indices, mosaic_count, self._value_scale)
            if len(mosaics):
                mosaic_weight = min(len(observed_indices) / _SAMPLES_PER_INDEPENDENT_MOSAIC / len(mosaics), 1)
                self._trainer.update_mixture(mosaics, missing_mask, mosaic_weight, history_weight)

    def calibrate_model(self, grid: Samples, gap_mask: Mask, lookahead_frames: int) -> None:
        """Calibrate on hold-out samples in the pattern of `gap_mask`, each filled with `lookahead_frames`."""
        if self._trainer is None or len(grid) < self._mosaic_shape[0]:
            return
        (height, width), rows_below = self._mosaic_shape, min(lookahead_frames, self._mosaic_shape[0] // 2)
        holdout_mask = self._make_holdout_mask(grid, gap_mask, first_frame=height - 1 - rows_below)
        max_count = min(_MAX_HOLDOUT_COUNT, _MAX_HOLDOUT_PER_FRAME * int(np.count_nonzero(holdout_mask.any(axis=1))))
        masked_grid, flat_indices = (
            np.where(holdout_mask, np.nan, grid),
            self._sample_stratified(np.flatnonzero(holdout_mask), max_count),
        )
        centers = flat_indices + (rows_below - (height - 1) // 2) * grid.shape[1]
        batch, posterior = self._solve_mosaics(
            self._trainer, masked_grid, find_centered_corners(centers, grid.shape, self._mosaic_shape)
        )

        flat_indices = flat_indices[batch.kept_indices]
        rows, columns = np.divmod(flat_indices - batch.corners, grid.shape[1])
        cells = np.arange(len(flat_indices)), rows * width + columns
        fills = batch.levels + self._value_scale * batch.samples[cells].astype(np.float64)
        std = self._value_scale * np.sqrt(posterior.variances[cells], dtype=np.float64)
        nonlocal_values = estimate_nonlocal_means(masked_grid, flat_indices, self._value_scale, lookahead_frames)
        self._calibration.add_holdout(grid.ravel()[flat_indices], fills, std, nonlocal_values)

    def fill_gaps(self, grid: Samples, fill_mask: Mask) -> OverlapMeans:
        """Return the estimates for `fill_mask`, in row-major order."""
        if self._trainer is None or len(grid) < self._mosaic_shape[0]:
            return OverlapMeans._make(np.zeros((3, np.count_nonzero(fill_mask))))
        batch, posterior = self._solve_mosaics(
            self._trainer, grid, find_covering_corners(fill_mask, self._mosaic_shape, self._preset.strides)
        )
        weights = posterior.compute_noise_variances(self._trainer.mixture) ** _ROUGHNESS_EXPONENT
        values, variances, support = average_overlaps(
            batch, posterior.variances, weights, self._mosaic_shape, self._value_scale, fill_mask
        )
        if self.uses_nonlocal_means:
            nonlocal_values = estimate_nonlocal_means(grid, np.flatnonzero(fill_mask), self._value_scale, len(grid))
            values += self._calibration.nonlocal_weight * compute_clipped_corrections(
                values, np.sqrt(variances), nonlocal_values
            )
        return OverlapMeans(values, variances * self._calibration.std_scale**2, support)

    def _is_stale(self, trainer: MixtureTrainer, value_scale: float) -> bool:
        """Return whether the surface has changed, or a mixture component was scaled to corrupt data.

        Such a component would never again be responsible for a mosaic, so training could not correct it.
        """
        return (
            not 1 / _MAX_SCALE_RATIO < value_scale / self._value_scale < _MAX_SCALE_RATIO
            or trainer.mixture.noise_variances.max() > _MAX_NOISE_VARIANCE
        )

    def _solve_mosaics(
        self, trainer: MixtureTrainer, grid: Samples, corners: Array
    ) -> tuple[MosaicBatch, MosaicPosterior]:
        batch = extract_mosaics(grid, corners, self._mosaic_shape, self._value_scale)
        return batch, condition_mosaics(
            trainer.mixture, batch.samples, batch.missing_mask, DEGREES_OF_FREEDOM, _INVERSE_TEMPERATURE
        )

    def _sample_mosaics(
        self, grid: Samples, observed_indices: Array, mosaic_count: int, value_scale: float
    ) -> tuple[Array, Mask]:
        """Return at most `mosaic_count` mosaics centred on `observed_indices`, and their missing mask.

        Of each pair of candidates the more complete is kept, since it is more informative and cheaper to solve.
        """
        corners = find_centered_corners(
            self._sample_stratified(observed_indices, 2 * mosaic_count), grid.shape, self._mosaic_shape
        )
        batch = extract_mosaics(grid, corners, self._mosaic_shape, value_scale)
        missing_counts = np.count_nonzero(batch.missing_mask, axis=1)
        selected_indices = np.arange(0, len(missing_counts) - 1, 2) + (missing_counts[1::2] < missing_counts[:-1:2])
        return batch.samples[selected_indices], batch.missing_mask[selected_indices]

    def _make_holdout_mask(self, grid: Samples, gap_mask: Mask, first_frame: int) -> Mask:
        """Return the gaps of a subset of frames, each shifted to the next frame, from `first_frame` on.

        A sensor loses samples where measurement is difficult, so those adjacent to a gap are the most representative.
        """
        candidate_mask = np.roll(gap_mask, 1, axis=0) & np.isfinite(grid)
        candidate_mask[:first_frame] = False
        fraction = max(_HOLDOUT_FRACTION * grid.size, _MAX_HOLDOUT_COUNT) / max(
            int(np.count_nonzero(candidate_mask)), 1
        )
        candidate_frames, holdout_mask = np.flatnonzero(candidate_mask.any(axis=1)), np.zeros(grid.shape, np.bool_)
        selected_frames = self._sample_stratified(candidate_frames, math.ceil(fraction * len(candidate_frames)))
        holdout_mask[selected_frames] = candidate_mask[selected_frames]
        return holdout_mask

    def _sample_stratified(self, indices: Array, max_count: int) -> Array:
        """Return at most `max_count` of `indices`, one at random from each of that many equal strata."""
        if len(indices) <= max_count:
            return indices
        return indices[
            ((np.arange(max_count) + self._rng.random(max_count)) * (len(indices) / max_count)).astype(np.int64)
        ]
