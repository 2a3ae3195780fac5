"""Converts Dask arrays to overlapping NumPy tiles and back, lazily."""

import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from streamer.containers import arrays
from streamer.containers.request import FillRequest
from streamer.errors import InputError
from streamer.types import Array

_ANCILLARY_DTYPE_KINDS = {"missing": "b", "exclude_mask": "biu", "flags": "iu", "uncertainty": "iuf"}

type TileRepair = Callable[[Array, dict[str, Array]], tuple[Array, Array, Array]]
"""Takes a tile's frames and its ancillary arrays by name, and returns its values, flags and standard deviations."""


def convert_dask(request: FillRequest) -> tuple[Any, dict[str, Any]]:
    """Validate `request` without computing it, and return its frames and ancillary arrays with two dimensions."""
    if math.isnan(request.samples.size):
        raise InputError("the Dask array's shape is unknown: call compute_chunk_sizes() first")
    placeholder = arrays.validate_samples(_make_placeholder(request.samples))
    ancillary_arrays = {}
    for name, dtype_kinds in _ANCILLARY_DTYPE_KINDS.items():
        if (ancillary := getattr(request, name)) is not None:
            ancillary = da.asarray(ancillary)
            arrays.validate_aligned_array(name, _make_placeholder(ancillary), placeholder, dtype_kinds)
            ancillary_arrays[name] = arrays.view_as_frames(ancillary)
    return arrays.view_as_frames(request.samples), ancillary_arrays


def map_tiles(
    repair_tile: TileRepair,
    samples: Any,
    ancillary_arrays: dict[str, Any],
    margins: tuple[int, ...],
    tile_sizes: tuple[Any, ...],
) -> tuple[da.Array, ...]:
    """Apply `repair_tile` to tiles that overlap by `margins`, and return its three arrays chunked like `samples`."""
    frames = arrays.view_as_frames(samples)
    record_dtype = np.dtype([("values", samples.dtype), ("flags", np.uint8), ("std", np.float64)])
    records = da.map_overlap(
        _repair_into_records,
        *(da.broadcast_to(array, frames.shape).rechunk(tile_sizes) for array in (frames, *ancillary_arrays.values())),
        depth=margins,
        boundary="none",
        meta=np.empty((0, 0), record_dtype),
        repair_tile=repair_tile,
        ancillary_names=tuple(ancillary_arrays),
        record_dtype=record_dtype,
    )
    return tuple(
        (records[field][:, 0] if samples.ndim == 1 else records[field]).rechunk(samples.chunks)
        for field in ("values", "flags", "std")
    )


def _make_placeholder(array: da.Array) -> Array:
    """Return a NumPy array with the shape and dtype of `array` that allocates no memory, for validation."""
    return np.broadcast_to(np.zeros((), array.dtype), array.shape)


def _repair_into_records(
    frames: Array,
    *ancillary_arrays: Array,
    repair_tile: TileRepair,
    ancillary_names: tuple[str, ...],
    record_dtype: np.dtype[Any],
) -> Array:
    """Pack the results of `repair_tile` into one structured array, since `map_overlap` has a single output."""
    records = np.empty(frames.shape, record_dtype)
    records["values"], records["flags"], records["std"] = repair_tile(
        frames, dict(zip(ancillary_names, ancillary_arrays, strict=True))
    )
    return records
