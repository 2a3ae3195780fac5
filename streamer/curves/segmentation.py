"""Splits a stream of blocks into curves. A sample with any flag is treated as missing, so no fill is training data."""

from collections.abc import Iterable, Iterator
from itertools import chain, count, pairwise
from typing import NamedTuple

import numpy as np

from streamer import limits
from streamer.errors import InputError, escape_text
from streamer.types import Array, Block, Layout, Samples

_WINDOW_FRAMES = 1 << 16
"""The frames of a series that are searched together for the boundaries between curves."""
_MIN_PROMINENCE_FRACTION = 0.25
"""The minimum prominence of a turning point, as a fraction of the column's range."""


class RawCurve(NamedTuple):
    """One named curve, before validation."""

    name: str
    points: Samples
    values: Samples


class SegmentationOptions(NamedTuple):
    """How a series is split into curves. With neither `length` nor `split_on`, each frame is a curve."""

    length: int | None = None
    """The frames per curve."""
    split_on: str | None = None
    """A column of curve IDs, or one with a turning point between curves, such as a glider's pressure."""
    column: str | None = None
    """The column of values."""
    against: str | None = None
    """The column of points. The default is `split_on` if it has turning points, else the frame index in the curve."""

    @property
    def is_series(self) -> bool:
        return bool(self.length or self.split_on)


def segment_blocks(blocks: Iterable[Block], segmentation: SegmentationOptions) -> Iterator[RawCurve]:
    """Return a lazy iterator over the curves in `blocks`, split as `segmentation` specifies."""
    if segmentation.is_series:
        return _segment_series(blocks, segmentation)
    frames = chain.from_iterable(map(_mask_flagged_samples, blocks))
    return (RawCurve(str(index), np.arange(len(frame), dtype=float), frame) for index, frame in enumerate(frames))


def _mask_flagged_samples(block: Block) -> Samples:
    samples = block.samples.astype(float)
    return samples if block.flags is None else np.where(block.flags > 0, np.nan, samples)


def _segment_series(blocks: Iterable[Block], segmentation: SegmentationOptions) -> Iterator[RawCurve]:
    remainder, curve_indices, has_ids = np.empty((0, 3)), count(), None
    for window, is_last in _iterate_windows(blocks, segmentation):
        values, points, split_values = (series := np.vstack([remainder, window])).T
        if segmentation.length:
            starts = np.arange(segmentation.length, len(series), segmentation.length)
        else:
            has_ids = _is_id_column(split_values) if has_ids is None else has_ids
            starts = _find_value_changes(split_values) if has_ids else _find_turning_points(split_values)
        has_turning_points = bool(segmentation.split_on) and not has_ids
        boundaries = [0, *starts, *[len(series)] * is_last]
        for start, stop in pairwise(boundaries):
            name = f"{np.nanmax(split_values[start:stop]):.15g}" if has_ids else str(next(curve_indices))
            if segmentation.against or has_turning_points:
                curve_points = (points if segmentation.against else split_values)[start:stop]
                finite_mask = np.isfinite(curve_points)
                yield RawCurve(name, curve_points[finite_mask], values[start:stop][finite_mask])
            else:
                yield RawCurve(name, np.arange(stop - start, dtype=float), values[start:stop].copy())
        remainder = series[boundaries[-1] :]
        if len(remainder) > limits.MAX_CURVE_POINTS:
            raise InputError(
                f"a curve exceeds the limit of {limits.MAX_CURVE_POINTS:,} frames: check --length or --split-on"
            )


def _iterate_windows(blocks: Iterable[Block], segmentation: SegmentationOptions) -> Iterator[tuple[Samples, bool]]:
    """Yield each window of frames, with the columns from `_select_channels`, and whether it is the last."""
    chunks: list[Samples] = []
    frame_count = 0
    for block in blocks:
        if frame_count >= _WINDOW_FRAMES:
            yield np.vstack(chunks), False
            chunks, frame_count = [], 0
        chunks.append(_mask_flagged_samples(block)[:, _select_channels(block.layout, segmentation)])
        frame_count += len(block)
    if frame_count:
        yield np.vstack(chunks), True


def _select_channels(layout: Layout, segmentation: SegmentationOptions) -> list[int]:
    """Return the channel indices of `column`, `against` and `split_on`. An unset one repeats that of `column`."""
    names = layout.names or tuple(f"channel_{channel + 1}" for channel in range(layout.channel_count))
    lowercase_names, name_list = [name.lower() for name in names], escape_text(", ".join(names))
    for name in segmentation.column, segmentation.against, segmentation.split_on:
        if name and name.lower() not in lowercase_names:
            raise InputError(f'there is no measurement column "{escape_text(name)}"; the columns are {name_list}')
    unused_names = [
        name
        for name in lowercase_names
        if name not in ((segmentation.against or "").lower(), (segmentation.split_on or "").lower())
    ]
    if not segmentation.column and len(unused_names) != 1:
        raise InputError(f"select the column of values with --column: the columns are {name_list}")
    value_column = segmentation.column or unused_names[0]
    return [
        lowercase_names.index((name or value_column).lower())
        for name in (value_column, segmentation.against, segmentation.split_on)
    ]


def _is_id_column(column: Samples) -> bool:
    """Return whether `column` consists of runs of integers that, unlike a coarsely quantised depth, never recur."""
    finite_values = column[np.isfinite(column)]
    run_count = len(_find_value_changes(finite_values)) + 1
    return (
        np.array_equal(finite_values, np.rint(finite_values))
        and run_count == len(np.unique(finite_values)) <= len(finite_values) / 2
    )


def _find_value_changes(column: Samples) -> Array:
    finite_indices = np.flatnonzero(np.isfinite(column))
    return finite_indices[1:][np.diff(column[finite_indices]) != 0]


def _find_turning_points(column: Samples) -> Array:
    from scipy.signal import find_peaks

    finite_indices = np.flatnonzero(np.isfinite(column))
    if not len(finite_indices):
        return finite_indices
    finite_values = column[finite_indices]
    min_prominence = _MIN_PROMINENCE_FRACTION * np.ptp(finite_values)
    maxima, minima = (find_peaks(sign * finite_values, prominence=min_prominence)[0] for sign in (1, -1))
    # Peaks of equal height all have full prominence, even if only noise separates them. Keep the first.
    turning_points = [0]
    for extremum in np.union1d(maxima, minima):
        if abs(finite_values[extremum] - finite_values[turning_points[-1]]) >= min_prominence:
            turning_points.append(extremum)
    return finite_indices[turning_points[1:]]
