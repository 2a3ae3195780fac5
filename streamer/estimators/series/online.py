"""Fills a series as its frames arrive."""

import numpy as np

from streamer.estimators.channels import discontinuities
from streamer.estimators.channels.series import TypedSeries
from streamer.estimators.history import FrameHistory
from streamer.estimators.kernel import limit_blas_threads
from streamer.estimators.outliers import screening, sentinels
from streamer.estimators.series.config import SeriesConfig
from streamer.estimators.series.estimator import MAX_CONTEXT_FRAMES, SeriesEstimator, compile_kernels
from streamer.estimators.series.window import SeriesWindow, assemble_estimate
from streamer.profile import ChannelNote, Estimate, Profile
from streamer.types import Mask, Samples


class OnlineSeriesEstimator:
    """The `OnlineEstimator` of a series. It only stores frames until there is a gap to fill."""

    def __init__(self, profile: Profile, config: SeriesConfig, channel_count: int) -> None:
        compile_kernels()
        discontinuities.compile_kernels()
        self._profile = profile
        self._estimator = SeriesEstimator(config, channel_count, config.refresh_frames or config.memory_frames // 4)
        self._history_frames = max(config.memory_frames, MAX_CONTEXT_FRAMES)
        self._history = FrameHistory(channel_count, self._history_frames)
        self._last_fills = np.full((3, channel_count), np.nan)  # rows: value, standard deviation, frame index
        self.push_frames = self._history.push_frames

    def pull_estimate(self, frame_count: int, fill_mask: Mask | None) -> Estimate | None:
        history = self._history
        mask_start, history.pulled_count = history.pulled_count, history.pulled_count + frame_count
        if fill_mask is None:
            return None
        start, stop = (
            max(mask_start - self._history_frames, 0),
            min(history.pulled_count + self._history_frames, history.pushed_count),
        )
        window = SeriesWindow(history.get_frames(start, stop).copy(), history.get_positions(start, stop), start)
        notes = self._mask_sentinels(window.samples, fill_mask := fill_mask.copy(), mask_start - start)
        series = TypedSeries(self._profile.get_channel_specs(fill_mask.shape[1]), window.samples, window.positions)
        values, std = np.full((2, *fill_mask.shape), np.nan)
        model_mask = fill_mask & series.interpolated_mask
        with limit_blas_threads():
            estimate = assemble_estimate(
                self._estimator.fill_gaps(window, model_mask, mask_start), model_mask, values, std
            )
        estimate = series.constrain_fills(
            estimate._replace(notes=notes), fill_mask, mask_start - start, self._profile.extend_edges
        )
        if self._estimator.max_gap > MAX_CONTEXT_FRAMES:
            self._hold_last_fills(values, std, mask_start, np.isnan(window.samples[-MAX_CONTEXT_FRAMES:]).all(axis=0))
        return estimate

    def _mask_sentinels(self, samples: Samples, fill_mask: Mask, first_frame: int) -> list[ChannelNote]:
        """Set the sentinels in `samples` to NaN, and return notes about them.

        Zeros that a channel has not yet left may be its new level, so the gap after them is cleared from `fill_mask`.
        """
        observed_mask = np.isfinite(samples)
        last_frames = len(samples) - 1 - observed_mask[::-1].argmax(axis=0)
        last_indices = last_frames, np.arange(len(last_frames))
        last_values = samples[last_indices]
        detected_sentinels = screening.mask_sentinels(samples, self._profile)
        if not self._profile.extend_edges:
            is_ambiguous = (last_values == 0) & np.isnan(samples[last_indices])
            fill_mask &= ~(is_ambiguous & (np.arange(len(fill_mask))[:, None] + first_frame > last_frames))
        names = self._profile.get_channel_names(samples.shape[1])
        return [
            ChannelNote(channel, sentinels.describe_live_sentinel(sentinel.value, names[channel : channel + 1]))
            for sentinel in detected_sentinels
            for channel in sentinel.channels
        ]

    def _hold_last_fills(self, values: Samples, std: Samples, start: int, channel_mask: Mask) -> None:
        """Repeat the last fill, with a growing `std`, in the channels whose gap is longer than `MAX_CONTEXT_FRAMES`."""
        last_fills = self._last_fills
        for frame, (frame_values, frame_std) in enumerate(zip(values, std, strict=True), start):
            np.copyto(
                last_fills, (frame_values, frame_std, np.full_like(frame_values, frame)), where=~np.isnan(frame_values)
            )
            held_std = last_fills[1] * np.sqrt(1 + (frame - last_fills[2]) / MAX_CONTEXT_FRAMES)
            frame_values[channel_mask], frame_std[channel_mask] = last_fills[0, channel_mask], held_std[channel_mask]
