"""Fills Dask arrays lazily, in overlapping tiles.

Each tile is repaired with a margin longer than any fillable gap, so the gap rule has both ends of every such gap and
the estimator has context across the tile boundary. Tiles are large enough to fit a model, whatever the chunk size.
"""

import math
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from streamer.containers import arrays
from streamer.containers.dask import convert_dask, map_tiles
from streamer.containers.request import FillRequest
from streamer.estimators.registry import create_profile
from streamer.profile import Profile
from streamer.repair.diagnostics import Diagnostics
from streamer.repair.offline import repair_frames, repair_series, split_series
from streamer.repair.positions import compute_positions, convert_max_gap
from streamer.repair.result import Result
from streamer.times import convert_to_seconds
from streamer.types import Array, Samples

_MIN_TILE_LENGTHS = {1: 1 << 16, 2: 512}  # along each gap axis, by the number of such axes


def fill_lazily(request: FillRequest) -> Result[da.Array]:
    profile = create_profile(request.profile, request.settings)
    frames, ancillary_arrays = convert_dask(request)
    times = None if request.times is None else convert_to_seconds(request.times, len(frames))
    if request.series_ids is None:
        profile, positions = convert_max_gap(profile, times), compute_positions(times)
        frame_arrays, gap_frames = {"positions": positions}, _count_gap_frames(profile, frames, positions)
    else:
        frame_arrays = {"times": times, "series_ids": request.series_ids}
        series_times = [None] if times is None else [times[indices] for indices in split_series(request.series_ids)]
        gap_frames = max(
            _count_gap_frames(convert_max_gap(profile, t), frames, compute_positions(t)) for t in series_times
        )
    ancillary_arrays |= {
        name: da.from_array(array[:, None]) for name, array in frame_arrays.items() if array is not None
    }
    margins, tile_sizes = _compute_tiling(profile, frames, gap_frames)
    values, flags, std = map_tiles(
        partial(_repair_tile, profile), request.samples, ancillary_arrays, margins, tile_sizes
    )
    return Result(values, flags, std, Diagnostics(profile, values, flags, times, std))


def _count_gap_frames(profile: Profile, frames: da.Array, positions: Samples | None) -> float:
    """Return the most frames that a fillable gap and the samples at its ends can span in a series at `positions`."""
    gap_span = profile.get_max_gap(frames.shape[1]) + 2
    if positions is None:
        return gap_span
    return int((np.searchsorted(positions, positions + gap_span, "right") - np.arange(len(positions))).max())


def _compute_tiling(profile: Profile, frames: da.Array, gap_frames: float) -> tuple[tuple[int, ...], tuple[Any, ...]]:
    """Return the margin and the tile sizes along each axis. If `max_gap` is infinite, there is one tile."""
    channel_count = frames.shape[1]
    traits = profile.get_traits(channel_count)
    min_tile_length = _MIN_TILE_LENGTHS[len(traits.gap_axes)]
    margins, tile_sizes = [], []
    for axis, gap_span in enumerate((gap_frames, profile.get_max_gap(channel_count, axis=1) + 2)):
        length, margin = frames.shape[axis], gap_span + traits.context_length if axis in traits.gap_axes else math.inf
        tile_count = max(int(length // max(min_tile_length, frames.chunksize[axis], 4 * margin)), 1)
        margins.append(math.ceil(margin) if tile_count > 1 else 0)
        tile_sizes.append(tuple(np.diff(np.arange(tile_count + 1) * length // tile_count).tolist()))
    return tuple(margins), tuple(tile_sizes)


def _repair_tile(profile: Profile, frames: Array, ancillary_arrays: dict[str, Array]) -> tuple[Array, Array, Array]:
    missing, input_flags, measurement_std, positions = map(
        ancillary_arrays.get, ("missing", "flags", "uncertainty", "positions")
    )
    flags = arrays.compute_initial_flags(frames, missing, input_flags, profile)
    arrays.exclude_samples(flags, ancillary_arrays.get("exclude_mask"))
    if "series_ids" in ancillary_arrays:
        times, series_ids = (
            ancillary_arrays[key][:, 0] if key in ancillary_arrays else None for key in ("times", "series_ids")
        )
        return repair_frames(profile, np.asarray(frames), flags, times, measurement_std, series_ids)[:3]
    if positions is not None:
        positions = positions[:, 0] - positions[0, 0]
    return repair_series(profile, np.asarray(frames), flags, positions, measurement_std)[:3]
