"""Fills a complete series."""

from collections.abc import Iterator

import numpy as np

from streamer.estimators.series.config import SeriesConfig
from streamer.estimators.series.estimator import MAX_CONTEXT_FRAMES, SeriesEstimator
from streamer.estimators.series.window import SeriesFills, SeriesWindow, assemble_estimate
from streamer.profile import Estimate
from streamer.runs import find_runs
from streamer.types import Mask, Samples

_SCHEDULED_FIT_COUNT = 64  # for a long series; changes of volatility trigger additional fits


def estimate_missing(config: SeriesConfig, samples: Samples, fill_mask: Mask, positions: Samples | None) -> Estimate:
    """Implement `Profile.estimate_missing` for a series whose channels are all continuous."""
    window, std = SeriesWindow(samples, positions, 0), np.zeros(samples.shape)
    estimator = SeriesEstimator(
        config,
        samples.shape[1],
        config.refresh_frames or max(config.memory_frames, len(samples) // _SCHEDULED_FIT_COUNT),
    )
    long_gap_fills = list(_interpolate_long_gaps(window, fill_mask)) if len(samples) > MAX_CONTEXT_FRAMES else []
    model_mask = fill_mask.copy() if long_gap_fills else fill_mask
    for linear_fills in long_gap_fills:
        model_mask[linear_fills.region] = False
    model_fills = list(estimator.fill_gaps(window, model_mask, 0))  # evaluated first, so no fill becomes model input
    assemble_estimate(long_gap_fills, fill_mask, samples, std)
    return assemble_estimate(model_fills, model_mask, samples, std)


def _interpolate_long_gaps(window: SeriesWindow, fill_mask: Mask) -> Iterator[SeriesFills]:
    """Yield a linear interpolation of each gap that is longer than `MAX_CONTEXT_FRAMES`."""
    for channel in range(fill_mask.shape[1]):
        signal, column = window.samples[:, channel], slice(channel, channel + 1)
        gap_bounds = np.column_stack(find_runs(np.isnan(signal)))
        for start, stop in gap_bounds[np.diff(gap_bounds)[:, 0] > MAX_CONTEXT_FRAMES]:
            if not fill_mask[start:stop, channel].any():
                continue
            context = window.slice_frames(start - MAX_CONTEXT_FRAMES, stop + MAX_CONTEXT_FRAMES, column)
            (values,), positions = context.copy_transposed()
            times, observed_mask = np.arange(float(len(values))) if positions is None else positions, ~np.isnan(values)
            if observed_mask.any():
                gap_times = times[start - context.start : stop - context.start][fill_mask[start:stop, channel]]
                fills, std = _interpolate_random_walk(gap_times, times[observed_mask], values[observed_mask])
                yield SeriesFills((slice(start, stop), column), fills, std)


def _interpolate_random_walk(times: Samples, knot_times: Samples, knot_values: Samples) -> tuple[Samples, Samples]:
    """Return the mean and standard deviation at `times` of a random walk that has `knot_values` at `knot_times`."""
    padded_times = np.concatenate(([-np.inf], knot_times, [np.inf]))
    right_indices = np.searchsorted(padded_times, times).clip(1)
    effective_steps = 1 / (
        1 / (times - padded_times[right_indices - 1] + 1) + 1 / (padded_times[right_indices] - times + 1)
    )
    step_variance = np.sum(np.diff(knot_values) ** 2) / max(len(knot_values) - 1, 1)
    return np.interp(times, knot_times, knot_values), np.sqrt(step_variance * effective_steps)
