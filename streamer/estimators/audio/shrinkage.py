"""Shrinks fills towards the signal's mean where so much is missing that the AR models are unreliable.

A model that is fitted mostly to fills treats them as signal, and extrapolates unpredictable components at full
amplitude. That is less accurate than silence. So under *high loss* the signal is filled a second time, with some
received runs held out. Fills are then shrunk by the gain 1 / (1 + (distance / length_scale)^2), where the distance is
that to the nearest received sample, and the length scale is the one with the least error on the hold-out samples.
"""

import math
from collections.abc import Callable

import numpy as np

from streamer.estimators.audio.online import OnlineAudioEstimator
from streamer.profile import Estimate
from streamer.types import Array, Mask, Samples

# Loss is high where more than this fraction of a window of this duration is to be filled.
_HIGH_LOSS_FRACTION, _LOSS_WINDOW_SECONDS = 0.75, 0.5
_HOLDOUT_INTERVAL = 3  # one in this many received runs is held out
_MAX_DISTANCE = 1 << 14  # frames; greater distances are clipped to this
_LENGTH_SCALES = np.append(math.inf, 2.0 ** np.arange(12, -3, -1))  # frames
_MEMORY_SECONDS = 2.0  # the time constant of the live hold-out statistics

# Holding samples out degrades the fills, so the longest length scale within this factor of the least error is selected.
_ERROR_TOLERANCE = 1.02


def fill_with_shrinkage(
    fill_gaps: Callable[[Samples, Mask], Estimate], samples: Samples, fill_mask: Mask, rate: float
) -> Estimate:
    """Return `fill_gaps(samples, fill_mask)`, which must fill in place, with the fills shrunk where loss is high."""
    window_count = max(int(len(samples) / max(_LOSS_WINDOW_SECONDS * rate, 1)), 1)
    window_length = -(-len(samples) // window_count)
    window_mask = np.array(
        [
            fill_mask[start : start + window_length].mean(0) > _HIGH_LOSS_FRACTION
            for start in range(0, len(samples), window_length)
        ]
    )
    if not window_mask.any():
        return fill_gaps(samples, fill_mask)
    first_window, last_window = np.flatnonzero(window_mask.any(1))[[0, -1]]
    span = slice(first_window * window_length, (last_window + 1) * window_length)
    calibration = _ShrinkageCalibration(samples.shape[1])
    received_samples, estimate = samples[span].copy(), fill_gaps(samples, fill_mask)
    high_loss_mask = np.repeat(window_mask[first_window : last_window + 1], window_length, axis=0)[
        : len(received_samples)
    ]
    holdout_mask = calibration.select_holdout(received_samples) & high_loss_mask
    holdout_fills = np.where(holdout_mask, np.nan, received_samples)
    fill_gaps(holdout_fills, fill_mask[span] | holdout_mask)
    calibration.score_holdout(received_samples, holdout_mask, holdout_fills)
    calibration.shrink_fills(
        samples[span],
        None if estimate.std is None else estimate.std[span],
        _compute_distances(np.isnan(received_samples), _MAX_DISTANCE),
        fill_mask[span] & high_loss_mask,
    )
    return estimate


class ShrinkageEstimator:
    """Wraps the online estimator from `create_estimator()`, and shrinks its fills in channels with high loss.

    While loss is high, a second such estimator fills the same stream with runs held out.
    """

    def __init__(self, create_estimator: Callable[[], OnlineAudioEstimator], rate: float, channel_count: int) -> None:
        self._create_estimator, self._rate, self._estimator = create_estimator, rate, create_estimator()
        self.push_frames = self._estimator.push_frames
        self._pulled_count = self._averaged_count = 0  # frames pulled, and frames included in `_missing_fractions`
        self._missing_fractions = [0.0] * channel_count  # exponential moving averages of `fill_mask`
        self._holdout_state: tuple[OnlineAudioEstimator, _ShrinkageCalibration] | None = None

    def pull_estimate(self, frame_count: int, fill_mask: Mask | None) -> Estimate | None:
        self._pulled_count += frame_count
        if fill_mask is not None or self._holdout_state is not None:
            high_loss_mask = self._detect_high_loss(fill_mask)
            if any(high_loss_mask):
                shape = frame_count, len(high_loss_mask)
                return self._pull_with_shrinkage(
                    np.zeros(shape, np.bool_) if fill_mask is None else fill_mask, np.array(high_loss_mask)
                )
            self._holdout_state = None
        return self._estimator.pull_estimate(frame_count, fill_mask)

    def _detect_high_loss(self, fill_mask: Mask | None) -> list[bool]:
        """Add the frames being pulled to the moving averages, and return whether each channel has high loss."""
        memory = _LOSS_WINDOW_SECONDS * self._rate
        elapsed_frames = self._pulled_count - self._averaged_count
        self._averaged_count = self._pulled_count
        decay, total_weight = math.exp(-elapsed_frames / memory), -math.expm1(-self._pulled_count / memory)
        missing_counts = [0] * len(self._missing_fractions) if fill_mask is None else np.add.reduce(fill_mask).tolist()
        self._missing_fractions = [
            decay * fraction + (1 - decay) * missing_count / elapsed_frames
            for fraction, missing_count in zip(self._missing_fractions, missing_counts, strict=True)
        ]
        return [fraction > _HIGH_LOSS_FRACTION * total_weight for fraction in self._missing_fractions]

    def _pull_with_shrinkage(self, fill_mask: Mask, high_loss_mask: Mask) -> Estimate | None:
        (history, pending), frame_count = self._estimator.get_buffered_frames(), len(fill_mask)
        if self._holdout_state is None:
            self._holdout_state = self._create_estimator(), _ShrinkageCalibration(len(high_loss_mask))
            self._holdout_state[0].push_frames(history, None)
            self._holdout_state[0].pull_estimate(len(history), None)
        (holdout_estimator, calibration), received_samples = self._holdout_state, pending[:frame_count]
        distances = _compute_distances(
            np.isnan(pending[: frame_count + _MAX_DISTANCE]), calibration.frames_since_received
        )[:frame_count]
        calibration.decay_statistics(math.exp(-frame_count / (_MEMORY_SECONDS * self._rate)))
        holdout_mask = calibration.select_holdout(received_samples) & high_loss_mask
        holdout_estimator.push_frames(np.where(holdout_mask, np.nan, received_samples), None)
        holdout_estimate = holdout_estimator.pull_estimate(frame_count, fill_mask | holdout_mask)
        calibration.score_holdout(
            received_samples, holdout_mask, received_samples if holdout_estimate is None else holdout_estimate.values
        )
        estimate = self._estimator.pull_estimate(frame_count, fill_mask)
        if estimate is not None:
            calibration.shrink_fills(estimate.values, estimate.std, distances, fill_mask & high_loss_mask)
        return estimate


class _ShrinkageCalibration:
    """Accumulates the hold-out error of each length scale in each channel.

    For each consecutive block of frames, with NaN where missing, call `select_holdout` and then `score_holdout`.
    """

    def __init__(self, channel_count: int) -> None:
        self.frames_since_received, self._frames_since_retained = np.zeros((2, channel_count))
        """The frames since each channel's last received sample, and since its last that was not held out."""
        self._run_counts = np.zeros(channel_count, np.int64)
        self._received_sums, self._received_counts, self._scored_counts = np.zeros((3, channel_count))
        self._squared_errors = np.zeros((len(_LENGTH_SCALES), channel_count))

    def select_holdout(self, frames: Samples) -> Mask:
        """Add `frames` to the mean, and return the mask of the received runs to hold out."""
        missing_mask = np.isnan(frames)
        run_numbers = self._run_counts + np.cumsum(
            np.vstack((self.frames_since_received > 0, missing_mask[:-1])) & ~missing_mask, axis=0
        )
        self._run_counts = run_numbers[-1]
        self.frames_since_received = _count_frames_since_observed(missing_mask, self.frames_since_received)[-1]
        self._received_sums += np.sum(frames, 0, where=~missing_mask)
        self._received_counts += np.sum(~missing_mask, 0)
        return ~missing_mask & (run_numbers % _HOLDOUT_INTERVAL == 1)

    def score_holdout(self, frames: Samples, holdout_mask: Mask, fills: Samples) -> None:
        """Add the squared error of `fills` at `holdout_mask`, after shrinkage with each length scale."""
        unobserved_mask, scored_mask = np.isnan(frames) | holdout_mask, holdout_mask & np.isfinite(fills)
        distances = _compute_distances(unobserved_mask, self._frames_since_retained)[scored_mask]
        channel_indices = np.nonzero(scored_mask)[1]
        self._frames_since_retained = _count_frames_since_observed(unobserved_mask, self._frames_since_retained)[-1]
        means = self._compute_means()[channel_indices]
        centered_fills, centered_truth = fills[scored_mask] - means, frames[scored_mask] - means
        for length_scale, errors in zip(_LENGTH_SCALES, self._squared_errors, strict=True):
            errors += np.bincount(
                channel_indices,
                (_compute_gains(distances, length_scale) * centered_fills - centered_truth) ** 2,
                len(errors),
            )
        self._scored_counts += scored_mask.sum(0)

    def decay_statistics(self, decay: float) -> None:
        for sums in (self._received_sums, self._received_counts, self._scored_counts, self._squared_errors):
            sums *= decay

    def shrink_fills(self, fills: Samples, std: Samples | None, distances: Samples, shrink_mask: Mask) -> None:
        """Shrink `fills` in place at `shrink_mask`, and add (1 - gain) times the signal's variance to `std` squared."""
        length_scales = _LENGTH_SCALES[
            np.argmax(self._squared_errors <= _ERROR_TOLERANCE * self._squared_errors.min(0), axis=0)
        ]
        shrinkage, means = 1 - _compute_gains(distances, length_scales), self._compute_means()
        np.subtract(fills, shrinkage * (np.where(shrink_mask, fills, means) - means), out=fills, where=shrink_mask)
        if std is not None:
            # The shortest length scale shrinks fills almost to the mean, so its error estimates the signal's variance.
            variance = self._squared_errors[-1] / np.maximum(self._scored_counts, 1)
            np.hypot(std, np.sqrt(shrinkage * variance), out=std, where=shrink_mask)

    def _compute_means(self) -> Samples:
        return self._received_sums / np.maximum(self._received_counts, 1e-300)


def _count_frames_since_observed(missing_mask: Mask, initial_distance: Samples | float) -> Samples:
    """Return each sample's distance from the last observed one. `initial_distance` is that of the preceding frame."""
    frame_numbers: Array = np.arange(1, len(missing_mask) + 1)[:, None]
    return np.minimum(
        frame_numbers - np.maximum.accumulate(np.where(missing_mask, -initial_distance, frame_numbers)), _MAX_DISTANCE
    )


def _compute_distances(missing_mask: Mask, initial_distance: Samples | float) -> Samples:
    """Return each sample's distance from the nearest observed one on either side."""
    return np.minimum(
        _count_frames_since_observed(missing_mask, initial_distance),
        _count_frames_since_observed(missing_mask[::-1], _MAX_DISTANCE)[::-1],
    )


def _compute_gains(distances: Samples, length_scales: Samples) -> Samples:
    return 1 / (1 + (distances / length_scales) ** 2)
