"""Reads and writes a hyperslab of a variable as (frames, channels), whatever the order of its dimensions."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from streamer.containers.labeled.structure import align_array
from streamer.files.reader import split_frames
from streamer.types import Array


class Slab:
    """A range of the first of a part's dimensions, and all of the others."""

    def __init__(
        self, sizes: Mapping[str, int], has_channels: bool, stack_index: Mapping[str, int], outer_slice: slice
    ) -> None:
        """`sizes` has the part's dimensions in order, and ends with that of its channels if it `has_channels`.

        `stack_index` selects one surface of a stack.
        """
        outer_dimension, *inner_dimensions = self._dimensions = tuple(sizes)
        self._index: dict[str, int | slice] = {
            **stack_index,
            **dict.fromkeys(sizes, slice(None)),
            outer_dimension: outer_slice,
        }
        self._shape = outer_slice.stop - outer_slice.start, *(sizes[name] for name in inner_dimensions)
        self._frame_shape = self._shape[: len(sizes) - has_channels]
        self.outer_slice, self.frame_count = outer_slice, math.prod(self._frame_shape)

    def read(self, variable: Any) -> Array:
        """Return the stored values of `variable` as (frames, channels), repeated along any dimension that it lacks."""
        return self._read_broadcast(variable, self._shape).reshape(self.frame_count, -1)

    def read_per_frame(self, variable: Any) -> Array:
        """Return one stored value of `variable`, which has no channel dimension, per frame."""
        return self._read_broadcast(variable, self._frame_shape).ravel()

    def write(self, variable: Any, frames: Array) -> None:
        """Store `frames` in `variable`, which has every dimension of the part."""
        index, dimensions = self._get_index(variable)
        variable[index] = align_array(frames.reshape(self._shape), self._dimensions, dimensions)

    def _read_broadcast(self, variable: Any, shape: tuple[int, ...]) -> Array:
        index, dimensions = self._get_index(variable)
        array = align_array(np.asarray(variable[index or ...]), dimensions, self._dimensions[: len(shape)])
        return np.ascontiguousarray(array) if array.shape == shape else np.broadcast_to(array, shape).copy()

    def _get_index(self, variable: Any) -> tuple[tuple[int | slice, ...], list[str]]:
        """Return the index of this slab in `variable`, and the dimensions that remain after indexing."""
        index = tuple(self._index.get(name, 0) for name in variable.dimensions)
        return index, [name for name in variable.dimensions if name in self._dimensions]


def split_into_slabs(
    sizes: Mapping[str, int], has_channels: bool, stack_index: Mapping[str, int], variable_count: int
) -> Iterator[Slab]:
    """Yield the slab of each block of a part that has `variable_count` variables."""
    outer_size, *inner_sizes = sizes.values()
    for outer_slice in split_frames(outer_size, math.prod(inner_sizes) * variable_count):
        yield Slab(sizes, has_channels, stack_index, outer_slice)
