"""Combines the AR fill of a series with simpler interpolators, weighted by their errors on hold-out samples.

The candidates are these corrections to the baseline:

0. that of the fitted AR model;
1. zero, which is linear interpolation;
2. that of a cubic spline;
3. correction 0, but constant in frames where the other channels repeat their values, as they do when a logger
   samples faster than its instrument updates.

The hold-out samples follow the gap pattern of the series. They also calibrate the standard deviations, so that 95% of
errors lie within 1.96 standard deviations.
"""

import numpy as np

from streamer.estimators.calibration import fit_std_scale
from streamer.estimators.series.kernels.ar_interpolation import VectorARModel, compute_posterior, estimate_volatility
from streamer.estimators.series.kernels.slopes import SlopeDecomposition, decompose_series, measure_roughness
from streamer.estimators.series.kernels.training import TrainingConfig, compute_precision_weights, fit_ar_model
from streamer.estimators.stacking import fit_stacking_weights
from streamer.runs import find_channel_runs
from streamer.types import Mask, Samples

# Each prior has a strength, as an equivalent number of hold-out gaps.
_PRIOR_WEIGHTS, _PRIOR_WEIGHTS_STRENGTH = np.array([1.0, 0, 0, 0]), 2.0
_PRIOR_STD_SCALE, _PRIOR_STD_SCALE_STRENGTH = 1.5, 8.0
_FORECAST_STD_SCALE = 1.15  # a forecast's volatility is estimated from one side only
_HOLDOUT_SET_COUNT = 2
_MAX_HOLDOUT_RUN_FRAMES, _HOLDOUT_SPACING = 20, 4  # the spacing is in observed frames per hold-out frame
_MAX_NORMALIZED_ERROR = 1e6  # in standard deviations
_MAX_NORMALIZED_SLOPE = 1e9  # in multiples of the RMS slope of the training data
_MAX_RELATIVE_STD = 4.0  # in multiples of the range of a channel's values
_PRIOR_CHANNEL_COUNT = 0.3  # the weight of the mean fraction of changed channels in each frame's own fraction


class StackedEnsemble:
    """A model fitted to `samples`, which is (channels, frames) with NaN where missing, that fills similar series."""

    def __init__(self, samples: Samples, positions: Samples | None, config: TrainingConfig) -> None:
        channel_count = len(samples)
        self._uses_timestamps = np.ones((channel_count, 1), np.bool_)
        if positions is not None:
            self._uses_timestamps[:, 0] = measure_roughness(samples, positions) <= measure_roughness(
                samples, _snap_to_uniform_times(positions)
            )
        series = decompose_series(samples, self._compute_sample_times(samples, positions), np.zeros(channel_count))
        self._max_increments, self._slope_scale = series.max_increments, _compute_signed_rms(series.slopes)
        self._ar_model, self._mean_volatility, self.spectra = fit_ar_model(self._normalize_slopes(series)[0], config)
        self._weights, self._std_scale = self._fit_weights(samples, positions, series.missing_mask)
        self.volatility_change = 0.0
        """The largest absolute log ratio between the volatilities of the last series filled and the training data."""

    def fill_gaps(self, samples: Samples, positions: Samples | None) -> tuple[Samples, Samples]:
        """Return estimates and standard deviations, valid where `samples` is NaN in a channel that is not all NaN.

        `samples` must be at least as long as two mosaics, or as the training data.
        """
        series, corrections, std = self._compute_candidates(samples, positions)
        # The hold-out samples test only interpolation, and the simple candidates extrapolate poorly.
        interior_mask = _mark_interior(series.missing_mask)
        values = series.baseline + np.where(
            interior_mask, np.einsum("ck,kct->ct", self._weights, corrections), corrections[0]
        )
        std *= np.where(interior_mask, self._std_scale, _FORECAST_STD_SCALE * self._std_scale)
        return values, np.maximum(np.sqrt(std**2 + series.jump_variance), np.spacing(np.abs(values)))

    def _compute_sample_times(self, samples: Samples, positions: Samples | None) -> Samples:
        """Return each channel's sample times: `positions`, or uniform times if those made the channel smoother."""
        if positions is None:
            return np.arange(float(samples.shape[1])) + np.zeros((len(samples), 1))
        return np.where(self._uses_timestamps, positions, _snap_to_uniform_times(positions))

    def _normalize_slopes(self, series: SlopeDecomposition) -> tuple[SlopeDecomposition, Samples]:
        """Return `series` with each channel's slopes divided by a scale, and those scales.

        A channel that was constant in the training data takes its scale from `series`.
        """
        scale = (
            self._slope_scale
            if self._slope_scale.all()
            else np.where(self._slope_scale != 0, self._slope_scale, _compute_signed_rms(series.slopes))
        )
        slopes = (series.slopes / np.where(scale != 0, scale, 1)).clip(-_MAX_NORMALIZED_SLOPE, _MAX_NORMALIZED_SLOPE)
        return series._replace(slopes=slopes), scale

    def _compute_candidates(
        self, samples: Samples, positions: Samples | None
    ) -> tuple[SlopeDecomposition, Samples, Samples]:
        """Return the decomposed series, each candidate's correction, and the first candidate's standard deviation."""
        series, scale = self._normalize_slopes(
            decompose_series(samples, self._compute_sample_times(samples, positions), self._max_increments)
        )
        model, mean_volatility, unit_weights = self._ar_model, self._mean_volatility, np.ones(samples.shape)
        volatility = estimate_volatility(
            model, series, compute_posterior(model, series, unit_weights / mean_volatility**2), mean_volatility
        )
        weights = compute_precision_weights(volatility)
        posterior = compute_posterior(model, series, weights, with_variance=True)
        self.volatility_change = float(np.abs(np.log(volatility.mean(1, keepdims=True) / mean_volatility)).max())

        # A cubic spline is the AR fill that predicts each slope to equal the previous one.
        channels, coefficients = model.source_channels[:, :1].copy(), np.tile([1.0, -1.0], (len(samples), 1, 1))
        spline = compute_posterior(
            VectorARModel(channels, model.lag_counts[:1].clip(max=2), coefficients), series, unit_weights
        )
        repeat_correction = _compute_repeat_correction(
            samples, series.missing_mask, (series.slopes * series.intervals).cumsum(1)
        )
        correction, std = _shrink_correction(
            posterior.correction * scale, np.sqrt(posterior.variance * weights) * volatility * np.abs(scale), series
        )
        corrections = np.array(
            [correction, np.zeros(samples.shape), spline.correction * scale, correction + repeat_correction * scale]
        )
        return series, corrections, std

    def _fit_weights(self, samples: Samples, positions: Samples | None, missing_mask: Mask) -> tuple[Samples, Samples]:
        """Return each channel's stacking weights, and the scale factor for its standard deviations."""
        error_sets, holdout_masks = [], []
        for seed in range(_HOLDOUT_SET_COUNT):
            holdout_mask = _make_holdout_mask(missing_mask, seed)
            series, corrections, std = self._compute_candidates(np.where(holdout_mask, np.nan, samples), positions)
            holdout_masks.append(holdout_mask & (std > 0))
            with np.errstate(all="ignore"):
                error_sets.append((series.baseline - samples + corrections) / np.sqrt(std**2 + series.jump_variance))
        holdout_mask = np.hstack(holdout_masks)
        errors = (
            np.where(holdout_mask, np.concatenate(error_sets, axis=2), 0)
            .clip(-_MAX_NORMALIZED_ERROR, _MAX_NORMALIZED_ERROR)
            .transpose(1, 0, 2)
        )
        gap_counts = np.count_nonzero(holdout_mask[:, 1:] > holdout_mask[:, :-1], axis=1)

        weights, std_scale = np.tile(_PRIOR_WEIGHTS, (len(samples), 1)), np.full((len(samples), 1), _PRIOR_STD_SCALE)
        for channel in np.flatnonzero(gap_counts):
            residuals = errors[channel][:, holdout_mask[channel]]
            ridge = _PRIOR_WEIGHTS_STRENGTH / gap_counts[channel] * np.sum(residuals**2, axis=1).min()
            weights[channel] = fit_stacking_weights(residuals, np.full(len(residuals), ridge), _PRIOR_WEIGHTS)
            std_scale[channel] = fit_std_scale(
                weights[channel] @ residuals, gap_counts[channel], _PRIOR_STD_SCALE, _PRIOR_STD_SCALE_STRENGTH
            )
        return weights, std_scale


def _snap_to_uniform_times(positions: Samples) -> Samples:
    """Return the sample times if sampling was uniform, apart from skipped frames, and `positions` has only jitter."""
    return np.maximum(np.rint(np.diff(positions, prepend=positions[0])), 1).cumsum()


def _compute_signed_rms(slopes: Samples) -> Samples:
    """Return each channel's RMS with the sign of its first non-zero slope, so that fills are invariant to negation."""
    first_slopes = np.take_along_axis(slopes, (slopes != 0).argmax(1, keepdims=True), axis=1)
    return np.copysign(np.sqrt((slopes**2).mean(1, keepdims=True)), first_slopes)


def _shrink_correction(correction: Samples, std: Samples, series: SlopeDecomposition) -> tuple[Samples, Samples]:
    """Return `correction`, shrunk towards 0 where it or `std` exceeds the channel's range, and its standard deviation.

    The AR synthesis filter can be unstable, and its coefficients may have been fitted while the channel was constant.
    """
    value_range = np.maximum(np.ptp(series.baseline, axis=1), series.max_increments)[:, None] + np.finfo(float).tiny
    std = np.hypot(std, np.maximum(np.abs(correction) - value_range, 0))
    return (
        correction * (value_range / np.hypot(value_range, std)) ** 2,
        np.minimum(std, _MAX_RELATIVE_STD * value_range),
    )


def _mark_interior(missing_mask: Mask) -> Mask:
    """Return the mask of samples that have an observed sample both before and after them."""
    observed_counts = (~missing_mask).cumsum(1)
    return (observed_counts > ~missing_mask) & (observed_counts < observed_counts[:, -1:])


def _make_holdout_mask(missing_mask: Mask, seed: int) -> Mask:
    """Select observed samples, with the same run lengths and fraction of whole frames as `missing_mask`.

    The frames are divided into slots, and each channel has one run at a random offset in each slot.
    """
    (channel_count, frame_count), rng = missing_mask.shape, np.random.default_rng(seed)
    _, starts, stops = find_channel_runs(missing_mask.T)
    gap_lengths = np.minimum(stops - starts, _MAX_HOLDOUT_RUN_FRAMES) if len(starts) else np.ones(1, np.int64)
    gap_lengths = np.minimum(gap_lengths, max(frame_count // 8, 1))
    run_lengths = gap_lengths[rng.integers(len(gap_lengths), size=frame_count // _HOLDOUT_SPACING + 1)]
    slot_lengths = run_lengths + int(_HOLDOUT_SPACING * (gap_lengths.mean() + 1))
    whole_frame_mask = rng.random(len(slot_lengths)) * missing_mask.sum() < channel_count * missing_mask.all(0).sum()
    offsets = np.where(whole_frame_mask, rng.random(len(slot_lengths)), rng.random((channel_count, len(slot_lengths))))
    run_starts = slot_lengths.cumsum() - slot_lengths + (offsets * (slot_lengths - run_lengths)).astype(np.int64)
    slot_indices = np.repeat(np.arange(len(slot_lengths)), slot_lengths)[:frame_count]
    index_in_run = np.arange(frame_count) - run_starts[:, slot_indices]
    return (
        (index_in_run >= 0) & (index_in_run < run_lengths[slot_indices]) & ~missing_mask & _mark_interior(missing_mask)
    )


def _compute_repeat_correction(samples: Samples, missing_mask: Mask, levels: Samples) -> Samples:
    """Return the correction that distributes each gap's change in `levels` among its frames.

    A frame's portion is proportional to the fraction of the observed channels that changed in that frame. The
    correction is valid only between two observed samples of a channel.
    """
    pair_mask = ~(missing_mask[:, 1:] | missing_mask[:, :-1])
    observed_counts, changed_counts = pair_mask.sum(0), (pair_mask & (samples[:, 1:] != samples[:, :-1])).sum(0)
    prior_changed_count = _PRIOR_CHANNEL_COUNT * (changed_counts.sum() + 1) / (observed_counts.sum() + 1)
    intervals = np.ones(samples.shape)
    intervals[:, 1:] = (changed_counts + prior_changed_count) / (observed_counts + _PRIOR_CHANNEL_COUNT)
    # The channels are concatenated on one time axis. This is not a kernel, because under fast-math LLVM's vector and
    # scalar versions of this interpolation round differently, and the arrays' addresses select between them.
    times, observed_mask = intervals.cumsum().reshape(samples.shape), ~missing_mask
    return np.interp(times, times[observed_mask], levels[observed_mask]) - levels
