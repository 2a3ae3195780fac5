"""Detects sentinels: undeclared no-data values that an instrument wrote instead of a measurement.

A signal reaches its extremes in steps of typical size, so even a clipped signal has samples close to its limit. A
sentinel is isolated: it is the minimum or the maximum, and many median steps from every other value. That is sufficient
for a conventional no-data value such as 9999; any other value must also recur. Zero may lie inside a signal's range,
and is then detected by the jumps to and from it.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamer.errors import escape_text, format_names
from streamer.runs import find_runs
from streamer.types import Array, Mask, Samples

_MIN_SEPARATION_STEPS = 10  # the distance from a sentinel to any other value, in median steps
_MIN_RUN_COUNT = 3  # separate runs of a value that is not conventional
_MIN_STATE_FRAMES = 16  # a value with a longer mean run may be a state of the instrument
_MIN_CODE_FRAMES, _MAX_CODE_COUNT = 4, 8  # the mean run of a code, and the number of codes in a channel
_MIN_NONZERO_COUNT = 12  # the non-zero samples needed to detect a jump to zero
_STEP_SAMPLE_COUNT = 1 << 14  # the size of the subsample that gives the median step
_STEP_SEGMENT_LENGTH = 64  # consecutive samples in each segment of that subsample
_CONVENTIONAL_PATTERN = re.compile(  # matches the magnitude, formatted to seven significant digits
    r"""  9\.99+8?0*e\+\d+                                       # 999, 9999.9, 99998
    | 1\.0+e\+(0[6-9]|[1-9]\d+)                                 # a million, and larger powers of ten
    | (3\.276[78]|6\.553[56]|2\.147484|4\.294967)0*e\+\d+       # 16-bit and 32-bit limits, in any decimal unit
    | (3\.40282\d|1\.70141\d)e\+38 | 9\.96921\de\+36 | 1\.797693e\+308  # float limits; Surfer's and netCDF's defaults
    """,
    re.VERBOSE,
)


class Sentinel(NamedTuple):
    """A probable no-data value."""

    value: float
    samples: int
    """The number of samples equal to `value`."""
    frame: int
    """The index of the first frame that contains it."""
    channels: tuple[int, ...]
    """The indices of the channels that contain it."""


def make_sentinel(value: float, sentinel_mask: Mask) -> Sentinel:
    """Describe the samples equal to `value`, given their `sentinel_mask` of (frames, channels)."""
    channels = tuple(np.flatnonzero(sentinel_mask.any(axis=0)).tolist())
    value += 0.0  # -0.0 is reported as 0
    return Sentinel(
        value, int(np.count_nonzero(sentinel_mask)), int(sentinel_mask.argmax()) // sentinel_mask.shape[1], channels
    )


def compute_median_step(signal: Samples) -> float:
    """Return the median absolute difference between consecutive observed samples of `signal`, or 0 if there is none.

    Differences of 0 are excluded, so that quantised data gives its resolution.
    """
    if len(signal) > _STEP_SAMPLE_COUNT:
        signal = (
            signal[: len(signal) // _STEP_SEGMENT_LENGTH * _STEP_SEGMENT_LENGTH]
            .reshape(-1, _STEP_SEGMENT_LENGTH)[:: max(len(signal) // _STEP_SAMPLE_COUNT, 1)]
            .ravel()
        )
    observed_values = signal[np.isfinite(signal)]
    steps = np.abs(observed_values[1:] - observed_values[:-1])
    steps = steps[steps > 0]
    return float(np.partition(steps, len(steps) // 2)[len(steps) // 2]) if len(steps) else 0.0


def may_have_extremes(chunks: Sequence[Array]) -> bool:
    """Return False only if `mask_extremes` would find nothing in `chunks`, the parts of a surface with no gaps.

    It copies no chunk, and reads most chunks only for their minimum and maximum.
    """
    for find_extreme in (np.min, np.max):
        extremes = [find_extreme(chunk) for chunk in chunks]
        value = find_extreme(extremes)
        matching_chunks = [chunk for chunk, extreme in zip(chunks, extremes, strict=True) if extreme == value]
        is_candidate = (
            _is_conventional(float(value))
            or sum(np.count_nonzero(chunk == value) for chunk in matching_chunks) >= _MIN_RUN_COUNT
        )
        if is_candidate and not any(
            _has_close_integer(chunk, int(value)) for chunk in matching_chunks if chunk.dtype.kind != "f"
        ):
            return True
    return False


def _has_close_integer(integers: Array, value: int) -> bool:
    """Return whether another of `integers` is too close for `value` to be isolated. Their median step is at least 1."""
    return bool(
        (
            (integers >= value - _MIN_SEPARATION_STEPS)
            & (integers <= value + _MIN_SEPARATION_STEPS)
            & (integers != value)
        ).any()
    )


def mask_extremes(samples: Samples, period: float = 0.0) -> Iterator[tuple[float, Mask]]:
    """Set to NaN each sentinel outside the range of `samples`, a surface or one channel, and yield its value and mask.

    `period` is the period of an angle, or 0.
    """
    for extremum, is_within in ((np.fmin, np.less_equal), (np.fmax, np.greater_equal)):
        while not np.isnan(value := float(extremum.reduce(samples, axis=None))):
            is_conventional, value_mask = _is_conventional(value), samples == value
            if not is_conventional and (np.count_nonzero(value_mask) < _MIN_RUN_COUNT or abs(value) < period):
                break
            samples[value_mask] = np.nan
            radius = _MIN_SEPARATION_STEPS * compute_median_step(samples.ravel())
            is_isolated = not is_within(samples, value + radius if extremum is np.fmin else value - radius).any()
            if not is_isolated or (
                np.isnan(samples).all()
                if is_conventional
                else not (radius and _is_recurrent(samples, value_mask, value))
            ):
                samples[value_mask] = value
                break
            yield value, value_mask


def mask_zeros(signal: Samples) -> Mask | None:
    """Set to NaN the runs of zeros that `signal` jumps to and from, and return their mask, or None."""
    if not len(zero_indices := np.flatnonzero(signal == 0)):
        return None
    signed_zeros, signal[zero_indices] = signal[zero_indices], np.nan
    excluded_mask, median_step = np.isnan(signal), compute_median_step(signal)
    second_before, before, after, second_after = _get_neighbors(signal, excluded_mask, zero_indices)
    jump = np.fmin(np.abs(before), np.abs(after))
    local_step = np.fmax(np.fmax(np.abs(before - second_before), np.abs(after - second_after)), median_step)
    sentinel_mask = np.zeros(len(signal), np.bool_)
    sentinel_mask[zero_indices] = (jump > _MIN_SEPARATION_STEPS * local_step) & ~(np.sign(before) == -np.sign(after))
    signal[zero_indices] = signed_zeros
    if not median_step or not sentinel_mask.any() or np.count_nonzero(~excluded_mask) < _MIN_NONZERO_COUNT:
        return None
    if _is_steady_state(np.isfinite(signal), sentinel_mask) or _is_zero_a_discrete_level(
        signal, signal[~excluded_mask], median_step
    ):
        return None
    signal[sentinel_mask] = np.nan
    return sentinel_mask


def _is_conventional(value: float) -> bool:
    return bool(_CONVENTIONAL_PATTERN.fullmatch(f"{abs(value):.6e}"))


def _get_neighbors(signal: Samples, excluded_mask: Mask, frame_indices: Array) -> Samples:
    """Return four rows: the two samples before each of `frame_indices` and the two after, skipping `excluded_mask`.

    A neighbour beyond either end of `signal` is NaN.
    """
    edges = np.column_stack(find_runs(excluded_mask)).ravel()

    def find_next(frame_indices: Array, direction: int) -> Array:
        edge_counts = np.searchsorted(edges, frame_indices + direction, "right")  # odd inside an excluded run
        return np.where(
            edge_counts % 2,
            edges.take(edge_counts, mode="clip") if direction > 0 else edges[edge_counts - 1] - 1,
            frame_indices + direction,
        )

    before, after = find_next(frame_indices, -1), find_next(frame_indices, 1)
    indices = np.array([find_next(before, -1), before, after, find_next(after, 1)])
    return np.where((indices >= 0) & (indices < len(signal)), signal.take(indices, mode="clip"), np.nan)


def _is_zero_a_discrete_level(signal: Samples, nonzero: Samples, median_step: float) -> bool:
    """Return whether `signal` is piecewise constant, with a level close to zero, as a mode or a dive number is."""
    zero_mask = signal == 0
    run_count, change_count = np.count_nonzero(zero_mask[1:] > zero_mask[:-1]), np.count_nonzero(np.diff(nonzero))
    is_piecewise_constant = (
        np.count_nonzero(zero_mask) > _MIN_STATE_FRAMES * run_count and len(nonzero) > _MIN_STATE_FRAMES * change_count
    )
    return bool(is_piecewise_constant and np.abs(nonzero).min() <= median_step)


def _is_recurrent(samples: Samples, value_mask: Mask, value: float) -> bool:
    """Return whether `value` occurs in several runs and is not a steady state. On a surface, one run of 0 suffices."""
    run_count = np.count_nonzero(value_mask[1:] > value_mask[:-1])
    return (
        (run_count >= _MIN_RUN_COUNT or (value == 0 and samples.ndim > 1))
        and not _is_steady_state(np.isfinite(samples) | value_mask, value_mask)
        and not (samples.ndim == 1 and _is_code(samples, value_mask))
    )


def _is_code(signal: Samples, value_mask: Mask) -> bool:
    """Return whether `signal` switches between a few codes, and holds the one at `value_mask` as it does the others."""
    other_values, match_mask = signal[np.isfinite(signal)], value_mask[np.isfinite(signal) | value_mask]
    other_run_frames = len(other_values) / (np.count_nonzero(np.diff(other_values)) + 1)
    run_frames = match_mask.sum() / len(find_runs(match_mask)[0])
    return bool(
        min(other_run_frames, run_frames) >= max(_MIN_CODE_FRAMES, other_run_frames / 3)
        and len(np.unique(other_values)) < _MAX_CODE_COUNT
    )


def _is_steady_state(observed_mask: Mask, value_mask: Mask) -> bool:
    """Return whether the value at `value_mask` has long runs and occurs on both sides of a gap.

    Examples are a stopped motor's 0 rpm and an image's black background. The value is then the best fill for that gap,
    so the estimator needs it.
    """
    flat_mask = observed_mask.T.ravel()
    match_mask, pre_gap_mask = value_mask.T.ravel()[flat_mask], ~np.roll(flat_mask, -1)[flat_mask]
    repeat_mask = match_mask[:-1] & match_mask[1:]
    run_count = match_mask.sum() - repeat_mask.sum()
    mean_run_frames = match_mask.sum() / flat_mask.mean() / run_count
    return bool(mean_run_frames > _MIN_STATE_FRAMES and (repeat_mask & pre_gap_mask[:-1]).any())


def merge_sentinels(sentinels: Iterable[Sentinel]) -> list[Sentinel]:
    """Merge the entries of `sentinels` that have the same value."""
    by_value: dict[float, Sentinel] = {}
    for new_sentinel in sentinels:
        merged_sentinel = by_value.get(new_sentinel.value, new_sentinel._replace(samples=0))
        channels = tuple(sorted({*merged_sentinel.channels, *new_sentinel.channels}))
        by_value[new_sentinel.value] = Sentinel(
            new_sentinel.value,
            merged_sentinel.samples + new_sentinel.samples,
            min(merged_sentinel.frame, new_sentinel.frame),
            channels,
        )
    return list(by_value.values())


def round_to_dtype(sentinels: Iterable[Sentinel], dtype: np.dtype[np.generic]) -> list[Sentinel]:
    """Round each value to the shortest decimal that identifies it in `dtype`: -32.768, not -32.76800155639648."""
    return [sentinel._replace(value=float(str(dtype.type(sentinel.value)))) for sentinel in sentinels]


def describe_sentinels(sentinels: Iterable[Sentinel], channel_names: Sequence[str] = ()) -> list[str]:
    """Return one message for the user per distinct value in `sentinels`."""
    messages = []
    for value, sample_count, first_frame, channels in merge_sentinels(sentinels):
        names = [channel_names[channel] for channel in channels if channel < len(channel_names)]
        names_text = f" of {format_names(names)}" if names else ""
        row_text = "the first row" if first_frame == 0 else f"row {first_frame + 1:,}"
        location = (
            f"1 sample{names_text}, in {row_text}"
            if sample_count == 1
            else f"{sample_count:,} samples{names_text}, starting in {row_text}"
        )
        # The value may be a measurement in another channel, so the option names the channels unless it is in all.
        messages.append(_describe_sentinel(value, f": {location}", names if len(names) < len(channel_names) else ()))
    return messages


def describe_live_sentinel(value: float, channel_names: Sequence[str] = ()) -> str:
    """Return a message that is the same for each occurrence of `value`, so that a stream reports it once."""
    return _describe_sentinel(value, "", channel_names)


def _describe_sentinel(value: float, location: str, channel_names: Sequence[str]) -> str:
    value_text = str(value).removesuffix(".0")
    argument = shlex.quote(f"{escape_text(','.join(channel_names))}={value_text}") if channel_names else value_text
    return (
        f"{'zero' if value == 0 else value_text} looks like a no-data value{location}. "
        f"It was kept unchanged; if it denotes missing data, give --nodata {argument}"
    )
