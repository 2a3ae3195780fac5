"""Selects the training data and decides when to refit. Offline and online use differ only in the available frames.

Frames are split into segments at outages, and channels into groups. A group is filled one chunk of frames at a time,
from a window around the chunk. Its model is refitted only when there is a gap to fill and the current model has expired
or no longer matches the data.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.estimators.series.config import SeriesConfig
from streamer.estimators.series.kernels.ensemble import StackedEnsemble
from streamer.estimators.series.kernels.training import RidgeSpectra, TrainingConfig
from streamer.estimators.series.window import SeriesFills, SeriesWindow
from streamer.types import Mask, Samples

MAX_CONTEXT_FRAMES = 1024
"""The maximum number of frames by which a window extends beyond its chunk, on each side."""

_MIN_CONTEXT_FRAMES, _MIN_CONTEXT_KNOTS = 64, 12  # frames and observed samples on each side of a chunk, if available
_MAX_GROUP_CHANNELS = 12  # channels modelled jointly; the cost per channel is quadratic in this
_MIN_OUTAGE_FRAMES = 256  # a longer run of frames with no sample invalidates every model
_MAX_VOLATILITY_CHANGE = math.log(1.5)  # a larger log ratio of volatilities triggers a refit
# A model fitted to less than _MATURE_FRACTION of `memory` expires when its history grows by 1 / _GROWTH_DIVISOR.
_GROWTH_DIVISOR, _MATURE_FRACTION = 4, 0.8


class SeriesEstimator:
    """The models of one stream, since its last outage."""

    def __init__(self, config: SeriesConfig, channel_count: int, refresh_frames: int) -> None:
        self.max_gap = config.max_gap
        group_size = math.ceil(channel_count / math.ceil(channel_count / _MAX_GROUP_CHANNELS))
        slices = [slice(first_index, first_index + group_size) for first_index in range(0, channel_count, group_size)]
        self._groups = [(channels, _ChannelGroup(config, refresh_frames)) for channels in slices]
        self._chunk_frames, self._segment_start = min(config.memory_frames, refresh_frames), 0

    def fill_gaps(self, window: SeriesWindow, fill_mask: Mask, mask_start: int) -> Iterator[SeriesFills]:
        """Yield the fills for `fill_mask`, whose first row is frame `mask_start` of the stream."""
        window = window.slice_frames(self._segment_start, window.stop)
        outage_end_mask = _mark_outage_ends(
            window.samples, window.positions, max(_MIN_OUTAGE_FRAMES, self.max_gap + 2.0)
        )
        for start, stop in pairwise(
            [window.start, *(window.start + np.flatnonzero(outage_end_mask)).tolist(), window.stop]
        ):
            rows = range(max(start - mask_start, 0), min(stop - mask_start, len(fill_mask)))
            if not rows or not fill_mask[rows.start : rows.stop].any():
                continue
            for channels, group in self._groups:
                if start > window.start:
                    self._segment_start = start
                    group.expire_model()
                yield from self._fill_group(
                    group, window.slice_frames(start, stop, channels), fill_mask, mask_start, rows, channels
                )

    def _fill_group(
        self,
        group: _ChannelGroup,
        segment: SeriesWindow,
        fill_mask: Mask,
        mask_start: int,
        rows: range,
        channels: slice,
    ) -> Iterator[SeriesFills]:
        chunk_frames = math.ceil(len(rows) / max(len(rows) // self._chunk_frames, 1))
        for start in rows[::chunk_frames]:
            gap_rows = start + np.flatnonzero(fill_mask[start : min(start + chunk_frames, rows.stop), channels].any(1))
            if len(gap_rows):
                region = slice(gap_rows[0], gap_rows[-1] + 1), channels
                (values, std), spectra = group.fill_chunk(
                    segment,
                    fill_mask[region].max(0),
                    mask_start + gap_rows[0],
                    mask_start + gap_rows[-1] + 1,
                )
                yield SeriesFills(region, values.T[fill_mask[region]], std.T[fill_mask[region]], spectra)


class _ChannelGroup:
    """Adjacent channels that are modelled jointly, and their current model."""

    def __init__(self, config: SeriesConfig, refresh_frames: int) -> None:
        self._config, self._refresh_frames = config, refresh_frames
        self._min_context_frames = max(_MIN_CONTEXT_FRAMES, 2 * config.training.mosaic_frames)
        self.expire_model()

    def expire_model(self) -> None:
        self._last_fit_frame, self._lifetime_frames = 0, np.zeros(_MAX_GROUP_CHANNELS)

    def fill_chunk(
        self, segment: SeriesWindow, channel_mask: Mask, start: int, stop: int
    ) -> tuple[Samples, RidgeSpectra | None]:
        """Return the values and `std` from frame `start` to `stop`, as (2, channels, frames), and the model's spectra.

        Only the channels in `channel_mask` are valid. One that has no observed sample nearby is NaN.
        """
        lookback_frames = self._count_context_frames(
            segment.slice_frames(start - MAX_CONTEXT_FRAMES, start).samples[::-1], channel_mask
        )
        window = segment.slice_frames(
            start - lookback_frames,
            stop
            + self._count_context_frames(segment.slice_frames(stop, stop + MAX_CONTEXT_FRAMES).samples, channel_mask),
        )
        series, positions = window.copy_transposed()
        estimates, channel_mask = np.full((2, *series.shape), np.nan), channel_mask & ~np.isnan(series).all(1)
        if channel_mask.any():
            if stop - self._last_fit_frame >= self._lifetime_frames[np.flatnonzero(channel_mask)].min():
                self._fit_model(segment, window, start)
            estimates[:, self._modeled_mask] = self._model.fill_gaps(series[self._modeled_mask], positions)
            if (
                start - self._last_fit_frame >= self._config.memory_frames // 2
                and self._model.volatility_change > _MAX_VOLATILITY_CHANGE
            ):
                self._fit_model(segment, window, start)
                estimates[:, self._modeled_mask] = self._model.fill_gaps(series[self._modeled_mask], positions)
        return estimates[
            :, :, lookback_frames : lookback_frames + stop - start
        ], self._model.spectra if channel_mask.any() else None

    def _count_context_frames(self, context: Samples, channel_mask: Mask) -> int:
        """Return how many frames of `context`, nearest first, give each channel in `channel_mask` enough knots."""
        frame_count = self._min_context_frames
        while (
            frame_count < len(context)
            and (~np.isnan(context[:frame_count])).sum(0)[channel_mask].min() < _MIN_CONTEXT_KNOTS
        ):
            frame_count *= 2
        return min(frame_count, len(context))

    def _fit_model(self, segment: SeriesWindow, window: SeriesWindow, current_frame: int) -> None:
        """Fit a model to `window`, extended to `memory` frames. A model of a short history expires early."""
        frame_count = max(self._config.memory_frames, len(window.samples))
        start = max(min((window.start + window.stop - frame_count) // 2, segment.stop - frame_count), segment.start)
        series, positions = segment.slice_frames(start, start + frame_count).copy_transposed()
        observed_mask = ~np.isnan(series)
        self._modeled_mask = observed_mask.any(1)
        self._model = StackedEnsemble(series[self._modeled_mask], positions, self._config.training)
        history_frames = self._modeled_mask * (series.shape[1] - observed_mask.argmax(1))
        self._last_fit_frame = current_frame
        self._lifetime_frames = np.where(
            history_frames > _MATURE_FRACTION * self._config.memory_frames,
            self._refresh_frames,
            np.minimum(history_frames // _GROWTH_DIVISOR, self._refresh_frames),
        )


@jit_kernel
def _mark_outage_ends(samples: Samples, positions: Samples | None, max_interval: float) -> Mask:
    """Return the mask of non-empty frames that are more than `max_interval` after the previous non-empty frame."""
    outage_end_mask, previous_frame = np.zeros(len(samples), np.bool_), 0
    for frame in range(len(samples)):
        for channel in range(samples.shape[1]):
            if not np.isnan(samples[frame, channel]):
                outage_end_mask[frame] = (
                    frame - previous_frame if positions is None else positions[frame] - positions[previous_frame]
                ) > max_interval
                previous_frame = frame
                break
    return outage_end_mask


@cache
def compile_kernels() -> None:
    """Run every kernel once, so that compilation does not delay the first gap."""
    samples, positions = np.array([[0, 1, 3, 2, np.nan, 5, 4, 7, 6, 9, 8, 12]]), np.arange(12.0)
    StackedEnsemble(samples, positions, TrainingConfig(3, 0, None, None)).fill_gaps(samples, positions)
    for optional_positions in (None, positions):
        _mark_outage_ends(samples.reshape(-1, 1), optional_positions, 1.0)
