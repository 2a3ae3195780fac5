"""A minimal profile, which fills each gap with the mean of its channel."""

import numpy as np

from streamer.estimators.history import FrameHistory
from streamer.profile import Estimate, Profile


class Mean(Profile):
    def estimate_missing(self, samples, fill_mask, positions):
        std = np.broadcast_to(np.nanstd(samples, axis=0), samples.shape).copy()
        np.copyto(samples, np.nanmean(samples, axis=0), where=fill_mask)
        return Estimate(samples, std)

    def create_online_estimator(self, channel_count):
        return OnlineMeanEstimator(self, channel_count)


class OnlineMeanEstimator:
    def __init__(self, profile, channel_count):
        self._profile, self._history = profile, FrameHistory(channel_count, context_frames=100)
        self.push_frames = self._history.push_frames

    def pull_estimate(self, frame_count, fill_mask):
        start = self._history.pulled_count
        self._history.pulled_count += frame_count
        if fill_mask is None:
            return None
        window = self._history.get_frames(max(start - 100, 0), start + frame_count).copy()
        values, std, *_ = self._profile.estimate_missing(window, np.isnan(window), None)
        return Estimate(values[-frame_count:], std[-frame_count:])
