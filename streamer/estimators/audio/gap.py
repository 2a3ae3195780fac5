"""One live gap in one channel: the samples that are played, and the estimate that is stored for later fits.

The two differ. The played fill is limited and faded, and uses only the post-gap samples that had arrived by then. The
channel's buffer stores the best estimate, which is solved again before the next model is fitted to it.
"""

from typing import NamedTuple

import numpy as np

from streamer.estimators.audio.cross_channel import CrossChannelPredictor
from streamer.estimators.audio.envelope import FillEnvelope
from streamer.estimators.audio.forecast import Forecast
from streamer.estimators.kernel import jit_kernel
from streamer.types import Mask, Samples

# An interpolation that used this fraction of the maximum post-gap length gains too little from a revision.
_SUFFICIENT_POST_GAP_FRACTION = 0.2


class PullWindow(NamedTuple):
    """One pull. Columns `start` to `stop` of `signals` are pulled, and any after them are lookahead."""

    signals: Samples
    """One row per channel, with NaN where a sample is missing and not yet filled."""
    origin_frame: int
    """The frame index of column 0."""
    start: int
    stop: int
    fill_mask: Mask | None
    intact_channels: list[int]
    """The channels that have no sample to fill."""


class OnlineGap:
    """A gap whose samples so far are frames `start_frame` to `stop_frame`.

    With a `cross_predictor`, `forecast` and `envelope` describe the channel minus its cross-channel prediction.
    """

    def __init__(
        self,
        channel: int,
        start_frame: int,
        forecast: Forecast,
        envelope: FillEnvelope,
        cross_predictor: CrossChannelPredictor | None,
    ) -> None:
        self._channel, self.start_frame, self.stop_frame = channel, start_frame, start_frame
        self.forecast, self.envelope, self.cross_predictor = forecast, envelope, cross_predictor
        self.interpolation: Samples | None = None
        self._post_gap_length = 0  # the number of post-gap samples that `interpolation` used

    def interpolate_remainder(self, window: PullWindow, stop: int, max_post_gap_length: int) -> None:
        """Switch from extrapolation to interpolation, now that the gap is known to end at column `stop`."""
        post_gap = self._get_post_gap(window, stop, max_post_gap_length)
        if len(post_gap):
            self._update_interpolation(
                window.origin_frame + stop - self.start_frame, post_gap, self.stop_frame - self.start_frame
            )

    def advance_fill(self, window: PullWindow, stop: int, with_std: bool) -> tuple[Samples, Samples | None]:
        """Store the estimate up to column `stop`, and return the samples to play and their standard deviations."""
        start, played_count = self.stop_frame - window.origin_frame, self.stop_frame - self.start_frame
        self.stop_frame, filled_count = window.origin_frame + stop, played_count + stop - start
        interpolated_count = 0 if self.interpolation is None else len(self.interpolation)
        estimate = (self.forecast.extrapolate_gap(filled_count) if self.interpolation is None else self.interpolation)[
            played_count:filled_count
        ]
        values, std = self.envelope.apply_gain(estimate, played_count, interpolated_count), None
        if with_std:
            std = np.hypot(
                self.forecast.compute_std(interpolated_count or filled_count, self._post_gap_length)[
                    played_count:filled_count
                ],
                values - estimate,
            )
        cross_prediction = self._store_estimate(window, start, self.envelope.clip_estimate(estimate))
        return values if cross_prediction is None else values + cross_prediction, std

    def compute_blend_correction(self, window: PullWindow, blend_length: int, max_post_gap_length: int) -> Samples:
        """Return what to add to the first `blend_length` post-gap samples, or to those buffered, to join the fill."""
        post_gap = self._get_post_gap(
            window, self.stop_frame - window.origin_frame, max(max_post_gap_length, blend_length)
        )
        if not len(post_gap):
            return post_gap
        return (
            self.envelope.restore_gain(
                self.forecast.blend_post_gap(self.stop_frame - self.start_frame, post_gap, blend_length), blend_length
            )
            - post_gap[:blend_length]
        )

    def revise_estimate(self, window: PullWindow, max_post_gap_length: int) -> None:
        """Solve the stored estimate again, if it used too few post-gap samples and more have arrived."""
        post_gap = self._get_post_gap(window, self.stop_frame - window.origin_frame, max_post_gap_length)
        if self._post_gap_length < min(len(post_gap), _SUFFICIENT_POST_GAP_FRACTION * max_post_gap_length):
            self._store_estimate(
                window,
                self.start_frame - window.origin_frame,
                self._update_interpolation(self.stop_frame - self.start_frame, post_gap, 0),
            )

    def has_missing_regressor(self, window: PullWindow, stop: int) -> bool:
        """Return whether a channel that `cross_predictor` reads is unavailable before column `stop`."""
        return self.cross_predictor is not None and not (
            set(self.cross_predictor.regressor_channels) <= set(window.intact_channels)
            and np.isfinite(
                self.cross_predictor.predict_samples(window.signals, self.stop_frame - window.origin_frame, stop)
            ).all()
        )

    def _update_interpolation(self, gap_length: int, post_gap: Samples, played_count: int) -> Samples:
        self.envelope.widen_bounds(post_gap)
        self.interpolation = self.envelope.clip_estimate(
            self.forecast.interpolate_gap(gap_length, post_gap, played_count)
        )
        self._post_gap_length = len(post_gap)
        return self.interpolation

    def _store_estimate(self, window: PullWindow, start: int, estimate: Samples) -> Samples | None:
        """Write `estimate` plus any cross-channel prediction from column `start` on, and return that prediction."""
        stop = start + len(estimate)
        cross_prediction = (
            None if self.cross_predictor is None else self.cross_predictor.predict_samples(window.signals, start, stop)
        )
        window.signals[self._channel, start:stop] = (
            estimate if cross_prediction is None else estimate + cross_prediction
        )
        return cross_prediction

    def _get_post_gap(self, window: PullWindow, start: int, max_length: int) -> Samples:
        """Return at most `max_length` samples from column `start`, up to the next missing sample."""
        post_gap = window.signals[self._channel, start : start + max_length]
        if self.cross_predictor is not None:
            post_gap = post_gap - self.cross_predictor.predict_samples(window.signals, start, start + len(post_gap))
        return post_gap[: find_missing_run(post_gap, 0, len(post_gap), 0)[0]]


@jit_kernel
def find_missing_run(signal: Samples, start: int, stop: int, length_threshold: int) -> tuple[int, int]:
    """Return the bounds of the first run of NaN that starts in `signal[start:stop]` and exceeds `length_threshold`.

    Return `(stop, stop)` if there is none.
    """
    while start < stop:
        run_stop = start
        while run_stop < len(signal) and np.isnan(signal[run_stop]):
            run_stop += 1
        if run_stop - start > length_threshold:
            return start, run_stop
        start = run_stop + 1
    return stop, stop
