"""Iterates over the runs of missing samples in one live channel, classifies each, and fills it.

A run is a short gap, a long gap, or *skipped*: outside `fill_mask`, and too long to fill only for later fits. No model
is fitted across a skipped run. Indices are columns of the window's `signals`, unless their names say `frame`.
"""

import numpy as np

from streamer.estimators.audio import cross_channel, short_gaps
from streamer.estimators.audio.cross_channel import CrossChannelPredictor, fit_cross_predictor
from streamer.estimators.audio.envelope import FADE_START_SECONDS, FillEnvelope
from streamer.estimators.audio.forecast import GapPredictor, create_forecast
from streamer.estimators.audio.gap import OnlineGap, PullWindow, find_missing_run
from streamer.estimators.audio.short_gaps import MAX_SHORT_GAP_LENGTH
from streamer.profile import Estimate
from streamer.types import Samples

_BLEND_SECONDS = 0.0025
_SHORT_GAP_BLOCK_LENGTH = 1024  # frames whose short gaps are solved together


class ChannelConcealer:
    """Conceals the missing samples of one channel."""

    def __init__(self, predictor: GapPredictor, channel: int) -> None:
        self._predictor, self._channel = predictor, channel
        self._blend_length = int(_BLEND_SECONDS * predictor.rate)
        self._max_unrequested_length = max(int(FADE_START_SECONDS * predictor.rate), MAX_SHORT_GAP_LENGTH)
        self.history_length = (
            max(predictor.max_history_length, short_gaps.HISTORY_LENGTH, cross_channel.HISTORY_LENGTH)
            + self._max_unrequested_length
        )
        """The number of frames before a pull that it may read."""
        # Between these frames the signal has no NaN, so models can be fitted to it.
        self._valid_start_frame = self._valid_stop_frame = 0
        self._last_gap: OnlineGap | None = None
        self._short_gaps = short_gaps.ShortGapInterpolator()
        self.is_blending = False
        """Whether the next frames pulled may have to be blended."""
        self.ar_model = self._short_gaps.ar_model
        """The model of the latest fill."""

    def conceal_gaps(self, window: PullWindow, output: Estimate) -> None:
        """Fill the missing samples of the pulled frames. Earlier, unrequested gaps are filled only for later fits."""
        signal, origin_frame = window.signals[self._channel], window.origin_frame
        self._valid_start_frame = max(self._valid_start_frame, origin_frame + window.start - self.history_length)
        cursor = max(self._valid_stop_frame, self._valid_start_frame) - origin_frame
        while cursor < window.stop:
            start, stop = find_missing_run(signal, cursor, window.stop, 0)
            if start == window.stop:
                break
            if self._is_skipped(window, start, stop):
                cursor = min(stop, window.stop)
                self._valid_start_frame, self._last_gap = origin_frame + cursor, None
            elif self._is_long_gap(origin_frame + start, origin_frame + stop):
                cursor = self._fill_long_gap(window, output, start, stop)
            else:
                cursor = self._fill_short_gaps(window, output, start)
        self._valid_stop_frame = origin_frame + window.stop
        if (
            find_missing_run(signal, max(self._valid_start_frame - origin_frame, window.start), window.stop, 0)[0]
            < window.stop
        ):  # a model overflowed, so discard the history
            self._valid_start_frame, self._last_gap = self._valid_stop_frame, None

    def blend_post_gap(self, window: PullWindow, output: Estimate) -> None:
        """Blend the pulled frames with the preceding fill, which was computed without post-gap samples."""
        gap, self.is_blending = self._last_gap, False
        if gap is None:
            return
        blend_start = gap.stop_frame - window.origin_frame
        blend_length = min(self._blend_length, gap.stop_frame - gap.start_frame)
        correction = gap.compute_blend_correction(window, blend_length, self._predictor.max_post_gap_length)
        start, stop = max(blend_start, window.start), min(blend_start + len(correction), window.stop)
        if start >= stop:
            return
        correction = correction[start - blend_start : stop - blend_start]
        output_index = (slice(start - window.start, stop - window.start), self._channel)
        output.values[output_index] = window.signals[self._channel, start:stop] + correction
        if output.blended_mask is not None:
            output.blended_mask[output_index] = correction != 0
        if output.std is not None:
            output.std[output_index] = np.abs(correction)
        self.is_blending = stop == window.stop < blend_start + blend_length

    def _is_skipped(self, window: PullWindow, start: int, stop: int) -> bool:
        if (
            stop - start <= self._max_unrequested_length
            and stop < window.stop
            and window.origin_frame + start > self._valid_start_frame
        ):
            return False
        pulled_rows = slice(max(start - window.start, 0), max(stop - window.start, 0))
        return window.fill_mask is None or not np.count_nonzero(window.fill_mask[pulled_rows, self._channel])

    def _is_long_gap(self, start_frame: int, stop_frame: int) -> bool:
        """Return whether these frames, with the part of their run in earlier pulls, form a long gap."""
        earlier_length = len(self._short_gaps.trailing_run) if self._short_gaps.trailing_run.stop == start_frame else 0
        return earlier_length + stop_frame - start_frame > MAX_SHORT_GAP_LENGTH or (
            self._last_gap is not None and self._last_gap.stop_frame == start_frame
        )

    def _fill_short_gaps(self, window: PullWindow, output: Estimate, start: int) -> int:
        """Fill the short gaps of one block from `start`, up to the next long gap, and return the block's stop index."""
        signal, valid_start = window.signals[self._channel], self._valid_start_frame - window.origin_frame
        context_stop = find_missing_run(
            signal, start, min(len(signal), start + 2 * _SHORT_GAP_BLOCK_LENGTH), MAX_SHORT_GAP_LENGTH
        )[0]
        stop = min(context_stop, window.stop, start + _SHORT_GAP_BLOCK_LENGTH)
        std = self._short_gaps.fill_gaps(
            signal[valid_start:context_stop],
            self._valid_start_frame,
            start - valid_start,
            stop - valid_start,
            output.std is not None,
        )
        self._write_output(window, output, start, signal[start:stop], std)
        self.ar_model = self._short_gaps.ar_model
        return stop

    def _fill_long_gap(self, window: PullWindow, output: Estimate, start: int, stop: int) -> int:
        """Fill the pulled part of the run from `start` to `stop`, and return that part's stop index."""
        gap, fill_stop, buffer_stop = self._last_gap, min(stop, window.stop), window.signals.shape[1]
        if gap is None or gap.stop_frame != window.origin_frame + start or gap.has_missing_regressor(window, fill_stop):
            gap = self._last_gap = self._create_gap(window, start, stop)
        may_blend = buffer_stop - window.stop < self._blend_length and stop == fill_stop
        is_too_late_to_interpolate = (
            may_blend and gap.stop_frame > gap.start_frame and stop - start < self._blend_length
        )
        if gap.interpolation is None and stop < buffer_stop and not is_too_late_to_interpolate:
            gap.interpolate_remainder(window, stop, self._predictor.max_post_gap_length)
        self._write_output(window, output, start, *gap.advance_fill(window, fill_stop, output.std is not None))
        self.ar_model = gap.forecast.get_ar_model()
        if gap.interpolation is None and may_blend and window.start < stop and window.fill_mask is not None:
            self.is_blending = bool(window.fill_mask[stop - 1 - window.start, self._channel])
            if self.is_blending and stop < window.stop:
                self.blend_post_gap(window, output)
        return fill_stop

    def _write_output(
        self, window: PullWindow, output: Estimate, start: int, values: Samples, std: Samples | None
    ) -> None:
        """Copy `values` and `std`, which begin at column `start`, into `output` where `window.fill_mask` is set."""
        skip_count = max(window.start - start, 0)
        if skip_count < len(values) and window.fill_mask is not None:
            output_index = slice(start + skip_count - window.start, start + len(values) - window.start), self._channel
            np.copyto(output.values[output_index], values[skip_count:], where=window.fill_mask[output_index])
            if output.std is not None and std is not None:
                np.copyto(output.std[output_index], std[skip_count:], where=window.fill_mask[output_index])

    def _create_gap(self, window: PullWindow, start: int, stop: int) -> OnlineGap:
        """Model a new gap, whose buffered part is columns `start` to `stop`."""
        predictor = self._predictor
        previous_gap = self._last_gap
        signal = window.signals[self._channel]
        start_frame = window.origin_frame + start
        if (
            predictor.needs_revision
            and previous_gap
            and previous_gap.start_frame >= self._valid_start_frame
            and 0 < start_frame - previous_gap.stop_frame < predictor.max_history_length
        ):
            previous_gap.revise_estimate(window, predictor.max_post_gap_length)
        history = signal[
            max(self._valid_start_frame - window.origin_frame, start - predictor.max_history_length) : start
        ]
        cross_predictor = None
        if not len(history):
            history = signal[stop : stop + 1] if stop < len(signal) else np.zeros(1)
        elif window.intact_channels and start >= window.start:
            cross_predictor, history = self._subtract_cross_prediction(window, history, start, min(stop, window.stop))
        frame_budget = (stop - start) / (len(window.signals) - len(window.intact_channels))
        forecast = create_forecast(
            predictor, history, start_frame, frame_budget, previous_gap.forecast if previous_gap else None
        )
        envelope = FillEnvelope(history, predictor.rate)
        if previous_gap and previous_gap.cross_predictor is cross_predictor:
            envelope.inherit_bounds(
                previous_gap.envelope, history[max(len(history) - (start_frame - previous_gap.stop_frame), 0) :]
            )
        return OnlineGap(self._channel, start_frame, forecast, envelope, cross_predictor)

    def _subtract_cross_prediction(
        self, window: PullWindow, history: Samples, start: int, stop: int
    ) -> tuple[CrossChannelPredictor | None, Samples]:
        """Return a gap's cross-channel predictor and the residual of `history`, or None and `history` unchanged."""
        valid_start = self._valid_start_frame - window.origin_frame
        lookahead_frames = window.signals.shape[1] - window.stop
        rate = self._predictor.rate
        cross_predictor = fit_cross_predictor(
            window.signals[:, valid_start:],
            self._channel,
            window.intact_channels,
            start - valid_start,
            lookahead_frames,
            rate,
        )
        if cross_predictor is not None:
            prediction = cross_predictor.predict_samples(window.signals, start - len(history), stop)
            finite_start = np.flatnonzero(np.isnan(prediction)).max(initial=-1) + 1
            if finite_start < len(history) // 2:
                return cross_predictor, history[finite_start:] - prediction[finite_start : len(history)]
        return None, history
