"""Fills a live stream from a periodically refreshed eigenbasis."""

import numpy as np

from streamer.estimators.history import FrameHistory
from streamer.estimators.kernel import limit_blas_threads
from streamer.estimators.paper import offline
from streamer.estimators.paper.model import PaperConfig, PcaModel
from streamer.profile import Estimate
from streamer.types import Mask


class OnlinePaperEstimator:
    """Updates its model every `config.refresh_frames` frames, and sooner for a gap near the start of the stream."""

    def __init__(self, config: PaperConfig, channel_count: int) -> None:
        self._config, self._overlap_frames = config, config.mosaic_shape[0] - 1
        self._model = PcaModel(config, config.mosaic_shape, config.memory_frames)
        self._history, self._fitted_count = FrameHistory(channel_count, config.refresh_frames + self._overlap_frames), 0
        self.push_frames = self._history.push_frames

    def pull_estimate(self, frame_count: int, fill_mask: Mask | None) -> Estimate | None:
        history = self._history
        start, history.pulled_count = history.pulled_count, history.pulled_count + frame_count
        if fill_mask is None and history.pulled_count - self._fitted_count < self._config.refresh_frames:
            return None
        window_start = max(start - self._overlap_frames, 0)
        window_stop = min(history.pulled_count + self._overlap_frames, history.pushed_count)
        with limit_blas_threads():
            if window_stop - self._fitted_count >= min(self._config.refresh_frames, self._fitted_count // 4):
                self._model.add_samples(
                    history.get_frames(max(self._fitted_count - self._overlap_frames, 0), window_stop)
                )
                self._fitted_count = window_stop
            if fill_mask is None:
                return None
            if window_stop <= self._overlap_frames:
                return self._estimate_before_first_mosaic(start, fill_mask)
            missing_fraction = self._model.moments.missing_fraction
            window = history.get_frames(window_start, window_stop)
            return self._model.compute_fills(window, start - window_start, fill_mask, missing_fraction)

    def _estimate_before_first_mosaic(self, start: int, fill_mask: Mask) -> Estimate | None:
        """Fill a stream that is still shorter than a mosaic with the offline estimator, which shortens the mosaic."""
        samples = self._history.get_frames(0, self._history.pushed_count).copy()
        if np.isnan(samples).all():
            return None
        estimate = offline.estimate_missing(self._config, samples, np.isnan(samples))
        assert estimate.std is not None
        frames = slice(start, start + len(fill_mask))
        return estimate._replace(values=estimate.values[frames], std=estimate.std[frames])
