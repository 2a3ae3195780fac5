"""Fills the short and long gaps of a complete recording, each from both sides.

A long gap's initial estimate comes from the profile's predictor, run forwards and backwards in time, and `refit`
refines it. Every step reads only the samples near one gap, so the time is linear in the length of the recording, and
the recording is not copied.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from streamer.estimators.audio import short_gaps_offline
from streamer.estimators.audio.cross_channel import fit_cross_predictor
from streamer.estimators.audio.envelope import FADE_START_SECONDS, FillEnvelope, apply_cross_fade
from streamer.estimators.audio.forecast import Forecast, GapPredictor, create_forecast, get_min_silence_length
from streamer.estimators.audio.kernels import posterior
from streamer.estimators.audio.refit import TwoSidedFit
from streamer.estimators.audio.short_gaps import Bounds, compute_fill_bounds
from streamer.estimators.audio.spectrum import ARModel
from streamer.profile import Estimate
from streamer.runs import find_runs
from streamer.types import Array, Mask, Samples


def fill_recording(samples: Samples, fill_mask: Mask, predictor: GapPredictor, refit: TwoSidedFit) -> Estimate:
    """Write estimates into `samples` where `fill_mask` is set, and return them with their standard deviations."""
    signals, std, missing_mask = samples.T, np.zeros(samples.shape), np.isnan(samples)
    filler, long_gaps = _SegmentFiller(predictor, refit), []
    for channel in np.flatnonzero(fill_mask.any(0)).tolist():
        for segment, runs in _split_segments(
            missing_mask[:, channel], fill_mask[:, channel], FADE_START_SECONDS * predictor.rate
        ):
            runs = _fill_silence(signals[channel, segment], runs, get_min_silence_length(predictor.rate))
            short_mask = short_gaps_offline.select_short_gaps(runs)
            filler.fill_gaps(
                signals[channel, segment], std[segment, channel], runs[short_mask], runs[~short_mask], segment.start
            )
            long_gaps += [(channel, *gap) for gap in (runs[~short_mask] + segment.start).tolist()]
    for (channel, start, stop), (next_channel, next_start, _) in pairwise([*long_gaps, (-1, 0, 0)]):
        if intact_channels := np.flatnonzero(~missing_mask[start:stop].any(0)).tolist():
            # The channel's next gap is excluded, because it has not been refilled from the other channels yet.
            context_stop = next_start if next_channel == channel else len(samples)
            filler.refill_from_channels(
                signals[:, :context_stop], std[:, channel], channel, intact_channels, start, stop
            )
    return Estimate(samples, std, None, filler.ar_model.compute_spectrum if filler.ar_model else None)


def _split_segments(
    missing_mask: Mask, fill_mask: Mask, max_unrequested_length: float
) -> Iterator[tuple[slice, Array]]:
    """Yield each segment between the runs that stay unfilled, with the (start, stop) of the runs to fill inside it.

    An interior run outside `fill_mask` is filled too if it is no longer than `max_unrequested_length`, so that models
    can be fitted across it.
    """
    starts, stops = find_runs(missing_mask)
    runs = np.column_stack((starts, stops))
    requested_mask = np.logical_or.reduceat(fill_mask, starts)
    skipped_indices = np.flatnonzero(
        ~requested_mask & ((stops - starts > max_unrequested_length) | (starts == 0) | (stops == len(missing_mask)))
    )
    for left_run, right_run in zip([-1, *skipped_indices], [*skipped_indices, len(runs)], strict=True):
        if requested_mask[left_run + 1 : right_run].any() and not np.array_equal(runs[0], (0, len(missing_mask))):
            segment_start = int(stops[left_run]) if left_run >= 0 else 0
            yield (
                slice(segment_start, starts[right_run] if right_run < len(runs) else len(missing_mask)),
                runs[left_run + 1 : right_run] - segment_start,
            )


def _fill_silence(signal: Samples, runs: Array, silence_length: int) -> Array:
    """Fill each run that has one constant value for `silence_length` samples on both sides, and return the others."""
    edge_values = signal[np.where(runs[:, 0] > 0, runs[:, 0] - 1, runs[:, 1] % len(signal))]
    silent_indices = np.arange(len(runs))
    for distance in range(silence_length):
        neighbors = signal[(runs[silent_indices] + (-1 - distance, distance)).clip(0, len(signal) - 1)]
        silent_indices = silent_indices[((neighbors == edge_values[silent_indices, None]) | np.isnan(neighbors)).all(1)]
        if not len(silent_indices):
            return runs
    signal[short_gaps_offline.expand_runs(runs[silent_indices])] = np.repeat(
        edge_values[silent_indices], runs[silent_indices, 1] - runs[silent_indices, 0]
    )
    return np.delete(runs, silent_indices, axis=0)


class _SegmentFiller:
    """Fills gaps in place. Each `signal` is one segment of one channel, and each gap is a (start, stop) pair in it."""

    def __init__(self, predictor: GapPredictor, refit: TwoSidedFit) -> None:
        self._predictor, self._refit = predictor, refit
        self._context_length = max(
            predictor.max_history_length, predictor.max_post_gap_length, refit.windows[-1].side_length
        )
        self.ar_model: ARModel | None = None
        """The model of the latest fill."""

    def fill_gaps(self, signal: Samples, std: Samples, short_gaps: Array, long_gaps: Array, origin_frame: int) -> None:
        """Write the fills into `signal`, which starts at `origin_frame`, and their standard deviations into `std`."""
        bounds = compute_fill_bounds(signal)
        short_gaps_offline.interpolate_linear(signal, short_gaps)
        self._run_forward_pass(signal, std, long_gaps.tolist(), origin_frame, bounds)
        self._run_backward_pass(signal, std, long_gaps.tolist(), origin_frame, bounds)
        if len(short_gaps):
            self.ar_model = short_gaps_offline.refine_estimates(
                signal, std, short_gaps_offline.expand_runs(short_gaps), bounds
            )
        for start, stop in long_gaps.tolist():
            if self._refit.is_applicable(signal, start, stop):
                values, std[start:stop], self.ar_model = self._refit.refine_gap(signal, start, stop)
                signal[start:stop] = values.clip(*bounds)

    def refill_from_channels(
        self, signals: Samples, std: Samples, channel: int, intact_channels: list[int], start: int, stop: int
    ) -> None:
        """Fill frames `start` to `stop` of `channel` again, as a prediction from `intact_channels` plus a residual."""
        cross_predictor = fit_cross_predictor(
            signals, channel, intact_channels, start, self._context_length, self._predictor.rate
        )
        if cross_predictor is None:
            return
        context_start = max(start - self._context_length, 0)
        context_stop = min(stop + self._context_length, signals.shape[1])
        prediction = cross_predictor.predict_samples(signals, context_start, context_stop)
        residual = signals[channel, context_start:context_stop] - prediction
        missing_indices = context_start + np.flatnonzero(np.isnan(residual))
        valid_start = missing_indices[missing_indices < stop].max(initial=context_start - 1) + 1
        valid_stop = missing_indices[missing_indices >= stop].min(initial=context_stop)
        if valid_start < start:
            gap_slice = slice(start - context_start, stop - context_start)
            gaps = np.array([[start - valid_start, stop - valid_start]])
            residual[gap_slice] = np.nan
            self.fill_gaps(
                residual[valid_start - context_start : valid_stop - context_start],
                std[valid_start:valid_stop],
                gaps[:0],
                gaps,
                int(valid_start),
            )
            signals[channel, start:stop] = residual[gap_slice] + prediction[gap_slice]

    def _run_forward_pass(
        self, signal: Samples, std: Samples, gaps: list[list[int]], origin_frame: int, bounds: Bounds
    ) -> None:
        """Estimate each gap from its history, as a live stream with unlimited lookahead would."""
        forecast = None
        for start, stop in gaps:
            if start:
                values, forecast, post_gap_length = self._estimate_gap(signal, start, stop, origin_frame, forecast)
                signal[start:stop] = values.clip(*bounds)
                if not self._refit.is_applicable(signal, start, stop):
                    std[start:stop] = forecast.compute_std(stop - start, post_gap_length)

    def _run_backward_pass(
        self, signal: Samples, std: Samples, gaps: list[list[int]], origin_frame: int, bounds: Bounds
    ) -> None:
        """Cross-fade each gap with its time-reversed estimate, or use only that if the gap has too little history."""
        forecast, sufficient_length = None, self._predictor.max_history_length // 4
        for start, stop in reversed(gaps):
            gap_length = stop - start
            future_length = len(signal) - stop
            is_refitted = self._refit.is_applicable(signal, start, stop)
            is_backward_only = start < min(future_length, sufficient_length)
            if is_backward_only or (
                future_length >= min(start, sufficient_length)
                and (is_refitted or gap_length > posterior.MAX_SOLVE_LENGTH)
            ):
                values, forecast, post_gap_length = self._estimate_gap(
                    signal[::-1], future_length, future_length + gap_length, origin_frame, forecast
                )
                values = values[::-1].clip(*bounds)
                signal[start:stop] = (
                    values
                    if is_backward_only
                    else apply_cross_fade(np.ascontiguousarray(signal[start:stop]), values, gap_length)
                )
                if not is_refitted:
                    backward_std = forecast.compute_std(gap_length, post_gap_length)[::-1]
                    std[start:stop] = backward_std if is_backward_only else np.minimum(std[start:stop], backward_std)

    def _estimate_gap(
        self, signal: Samples, start: int, stop: int, origin_frame: int, previous_forecast: Forecast | None
    ) -> tuple[Samples, Forecast, int]:
        """Return a gap's values under a model of its history, that forecast, and the post-gap length that it used."""
        history = signal[max(start - self._predictor.max_history_length, 0) : start]
        post_gap = signal[stop : stop + self._predictor.max_post_gap_length]
        history = np.ascontiguousarray(history[np.flatnonzero(np.isnan(history)).max(initial=-1) + 1 :])
        post_gap = np.ascontiguousarray(post_gap[: np.flatnonzero(np.isnan(post_gap)).min(initial=len(post_gap))])
        forecast = create_forecast(self._predictor, history, origin_frame + start, math.inf, previous_forecast)
        envelope, self.ar_model = FillEnvelope(history, self._predictor.rate), forecast.get_ar_model()
        if not len(post_gap):
            return envelope.apply_gain(forecast.extrapolate_gap(stop - start), 0, 0), forecast, 0
        envelope.widen_bounds(post_gap)
        return envelope.clip_estimate(forecast.interpolate_gap(stop - start, post_gap, 0)), forecast, len(post_gap)
