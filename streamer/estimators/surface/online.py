"""Fills a surface as its frames arrive.

Complete frames are only stored. When there is a gap to fill, the mixture is updated from the frames received since the
last update, however long ago that was. The fill is computed from observed samples only, so that errors do not accumulate from frame to frame.
"""

import math

import numpy as np

from streamer.estimators.channels.surface import TypedSurface
from streamer.estimators.history import FrameHistory
from streamer.estimators.kernel import limit_blas_threads
from streamer.estimators.outliers import screening, sentinels
from streamer.estimators.outliers.surface import mask_outliers
from streamer.estimators.surface.estimator import SurfaceEstimator
from streamer.estimators.surface.fallback import apply_fallback, fill_remaining, has_low_support
from streamer.estimators.surface.kernels.variograms import MixtureConfig
from streamer.estimators.surface.preset import SurfacePreset
from streamer.estimators.surface.uniform_grid import make_uniform_grid
from streamer.profile import ChannelNote, Estimate, Profile
from streamer.types import Mask, Samples

_CHUNK_FRAMES = 32  # frames filled at once, and also the maximum lookahead
_MAX_TRAINING_FRAMES = 64  # past frames in one update
_REFIT_GROWTH_FRACTION = 1 / 3  # a new model is updated whenever its history has grown by this fraction
_LOOKBACK_FRAMES = 32  # past frames available to non-local means and linear interpolation
_MAX_GAP_FRAMES = 1024  # that can be filled, however large `max_gap` is


class OnlineSurfaceEstimator:
    """The `OnlineEstimator` of a surface. Frame indices count from the start of the stream."""

    def __init__(
        self,
        profile: Profile,
        channel_count: int,
        preset: SurfacePreset,
        config: MixtureConfig,
        memory_frames: float,
        refresh_frames: int,
    ) -> None:
        self._profile, self._preset, self._config = profile, preset, config
        self._spec, max_gap = profile.get_channel_specs(channel_count)[0], profile.get_max_gap(channel_count)
        self._memory_frames, self._refresh_frames = memory_frames, refresh_frames
        self._estimator, self._mosaic_height = SurfaceEstimator(preset, config), config.mosaic_shape[0]
        self._history_frames = max(
            _MAX_TRAINING_FRAMES + self._mosaic_height, math.ceil(min(max_gap + 1, _MAX_GAP_FRAMES))
        )
        self._history = FrameHistory(channel_count, self._history_frames)
        self._model_start = self._model_stop = 0  # the range of frames that the estimator has been trained on
        self.push_frames = self._history.push_frames

    def pull_estimate(self, frame_count: int, fill_mask: Mask | None) -> Estimate | None:
        mask_start, estimate = self._history.pulled_count, None
        if fill_mask is None:
            self._reset_model_after_jump(mask_start, mask_start + frame_count)
        else:
            values, std = np.empty(fill_mask.shape), np.zeros(fill_mask.shape)
            surface, notes = self._screen_window(mask_start, mask_start + frame_count)
            with limit_blas_threads():
                for offset in range(0, frame_count, _CHUNK_FRAMES):
                    chunk, start = slice(offset, offset + _CHUNK_FRAMES), mask_start + offset
                    self._reset_model_after_jump(start, start + len(fill_mask[chunk]))
                    if fill_mask[chunk].any():
                        values[chunk], std[chunk] = self._fill_chunk(start, fill_mask[chunk])
            estimate = Estimate(values, std, compute_spectrum=self._estimator.capture_spectrum(), notes=notes)
            estimate = surface.constrain_fills(
                estimate, fill_mask, mask_start - self._window_start, self._profile.extend_edges
            )
        self._history.pulled_count += frame_count
        return estimate

    def _screen_window(self, start: int, stop: int) -> tuple[TypedSurface, list[ChannelNote]]:
        """Store a copy, without sentinels, of all frames that are needed to fill those from `start` to `stop`."""
        self._window_start = max(start - self._history_frames, 0)
        span = self._window_start, min(stop + _CHUNK_FRAMES, self._history.pushed_count)
        self._window = (frames := self._history.get_frames(*span)).copy()
        values = [sentinel.value for sentinel in screening.mask_sentinels(self._window, self._profile)]
        if values:  # in a short window a clipping level is isolated too, so a sentinel must be a whole range away
            minimum, maximum = np.fmin.reduce(self._window, None), np.fmax.reduce(self._window, None)
            signal_values = [value for value in values if 2 * minimum - maximum < value < 2 * maximum - minimum]
            np.copyto(self._window, frames, where=np.isin(frames, signal_values))
            values = [value for value in values if value not in signal_values]
        surface = TypedSurface(self._spec, self._window, self._history.get_positions(*span))
        return surface, [ChannelNote(None, sentinels.describe_live_sentinel(value)) for value in values]

    def _fill_chunk(self, start: int, fill_mask: Mask) -> tuple[Samples, Samples]:
        """Return the values and standard deviations for `fill_mask`, whose first row is frame `start`."""
        stop = start + len(fill_mask)
        window_stop = min(stop + _CHUNK_FRAMES, self._history.pushed_count)
        self._refit_if_due(start, stop, window_stop)
        context_start = self._find_context_start(start)
        lookback_start = min(context_start, max(start - _LOOKBACK_FRAMES, self._model_start))
        window_start = lookback_start if self._estimator.uses_nonlocal_means else context_start
        frames, positions = self._read_window(window_start, window_stop)
        window_mask = np.zeros(frames.shape, np.bool_)
        window_mask[start - window_start : stop - window_start] = fill_mask
        fills = self._estimator.fill_gaps(*make_uniform_grid(frames, window_mask, positions, self._mosaic_height))

        if window_start > lookback_start and has_low_support(fills).any():
            window_start, (frames, positions) = lookback_start, self._read_window(lookback_start, window_stop)
        chunk, flat_indices = (
            slice(start - window_start, stop - window_start),
            np.flatnonzero(fill_mask) + (start - window_start) * fill_mask.shape[1],
        )
        times = np.arange(float(len(frames))) if positions is None else positions
        values, std = frames[chunk].copy(), np.zeros(fill_mask.shape)
        values[fill_mask], std[fill_mask] = apply_fallback(fills, frames, times, flat_indices, frames)
        fill_remaining(values, std, fill_mask, times[chunk])
        return values, std

    def _find_context_start(self, start: int) -> int:
        """Return the first frame that mosaics need: one mosaic height before `start` and any empty frames before it."""
        oldest_frame = max(start - self._history_frames, 0)
        while start > oldest_frame and np.isnan(self._history.get_frames(start - 1, start)).all():
            start -= 1
        return max(start - self._mosaic_height, oldest_frame)

    def _refit_if_due(self, start: int, stop: int, window_stop: int) -> None:
        """Update the model for the chunk from `start` to `stop`, if it is due. A new model is due more often."""
        training_stop = min(window_stop, stop + self._mosaic_height)
        oldest_frame = max(start - _MAX_TRAINING_FRAMES, self._model_start)
        elapsed_frames = training_stop - self._model_stop
        if (
            elapsed_frames < min(self._refresh_frames, _REFIT_GROWTH_FRACTION * (self._model_stop - self._model_start))
            or training_stop - self._model_start < self._mosaic_height
        ):
            return
        training_start = max(min(self._model_stop, start) - self._mosaic_height, oldest_frame)
        frames, positions = self._read_window(training_start, training_stop)
        grid, gap_mask = make_uniform_grid(frames, np.isnan(frames), positions, self._mosaic_height)
        self._estimator.fit_model(
            grid, history_weight=math.exp(-elapsed_frames / min(self._memory_frames, training_stop - self._model_start))
        )
        self._estimator.calibrate_model(grid, gap_mask, lookahead_frames=window_stop - stop + (stop - start) // 2)
        self._model_stop = training_stop

    def _reset_model_after_jump(self, start: int, stop: int) -> None:
        """Discard the model if a frame from `start` to `stop` is more than `memory_frames` after its predecessor."""
        positions = self._history.get_positions(max(start - 1, 0), stop)
        if positions is None or not len(positions) or positions[-1] - positions[0] <= self._memory_frames:
            return
        if len(jump_indices := np.flatnonzero(np.diff(positions) > self._memory_frames)):
            self._estimator = SurfaceEstimator(self._preset, self._config)
            self._model_start = self._model_stop = max(start, 1) + int(jump_indices[-1])

    def _read_window(self, start: int, stop: int) -> tuple[Samples, Samples | None]:
        """Return a copy of the frames from `start` to `stop`, with outliers masked, and their positions."""
        frames = self._window[start - self._window_start : stop - self._window_start].copy()
        mask_outliers(frames)
        return frames, self._history.get_positions(start, stop)
