"""`FileBlock`, and accessors that give writers its flags, standard deviations and ancillary arrays, with defaults.

An *ancillary array* accompanies the samples, and has one entry per frame or per sample. Besides the flags and standard
deviations of every block, a file may have "original", the values of rejected samples; "uncertainty", the measurement
uncertainty; "inserted", a mask of the frames inserted at timestamp gaps; and a sonar's positions and vendor flags.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamer.errors import InputError
from streamer.flags import FILLED, UNFILLED
from streamer.types import MAX_EXACT_INTEGER, Array, Block, Flags, Layout


@dataclass(slots=True)
class FileBlock(Block):
    ancillary_arrays: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def from_block(cls, block: Block, ancillary_arrays: dict[str, Array]) -> FileBlock:
        arrays = block.samples, block.flags, block.std, block.times
        if block.originals is not None:
            ancillary_arrays = {"original": block.originals} | ancillary_arrays
        return cls(block.layout, *arrays, series_ids=block.series_ids, ancillary_arrays=ancillary_arrays)

    def pad_channels(self, layout: Layout) -> FileBlock:
        """Return these frames padded to the channel count of `layout`. The added channels are flagged UNFILLED."""
        if not (pad_width := layout.channel_count - self.layout.channel_count):
            return self

        def pad_array(array: Array, pad_value: float | None = None) -> Array:
            pad_value = pad_value or get_missing_value(array.dtype)
            return np.pad(array, ((0, 0), (0, pad_width)), constant_values=pad_value) if array.ndim == 2 else array

        std = None if self.std is None else pad_array(self.std)
        ancillary_arrays = {name: pad_array(array) for name, array in self.ancillary_arrays.items()}
        return FileBlock(
            layout,
            pad_array(self.samples),
            pad_array(get_flags(self), UNFILLED),
            std,
            self.times,
            series_ids=self.series_ids,
            ancillary_arrays=ancillary_arrays,
        )


def enumerate_blocks[B: Block](blocks: Iterable[B]) -> Iterator[tuple[slice, B]]:
    """Yield each of the consecutive `blocks` with the slice of frames that it covers."""
    frame_slice = slice(0, 0)
    for block in blocks:
        frame_slice = slice(frame_slice.stop, frame_slice.stop + len(block))
        yield frame_slice, block


def get_missing_value(dtype: np.dtype[Any]) -> float:
    """Return the placeholder for a missing sample of `dtype`."""
    return np.nan if dtype.kind == "f" else 0


def get_exact_float_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the smallest float dtype that represents values of `dtype` exactly.

    No float is exact for all 64-bit integers: see `check_exact_as_double`.
    """
    return np.promote_types(dtype, np.float32)


def check_exact_as_double(values: Array, source_name: str) -> None:
    """Raise `InputError`, naming `source_name`, if `values` has an integer that a cast to double would round."""
    if values.dtype.kind != "f" and values.dtype.itemsize == 8:
        for value in values[np.abs(values.astype(np.float64)) >= MAX_EXACT_INTEGER].tolist():
            if float(value) != value:
                raise InputError(
                    f"{source_name} contains {value}, which this output would round; write the input's format instead"
                )


def get_flags(block: Block) -> Flags:
    return np.broadcast_to(np.uint8(0), block.samples.shape) if block.flags is None else block.flags


def get_std(block: Block) -> Array:
    """Return `block.std`. If it is None, return NaN (unknown) for filled and unfilled samples, and 0 for the rest."""
    if block.std is not None:
        return block.std
    if block.flags is None:
        return np.broadcast_to(0.0, block.samples.shape)
    return np.where(block.flags & (FILLED | UNFILLED), np.nan, 0.0)


def get_originals(block: FileBlock) -> Array:
    """Return the original values of rejected samples, and NaN elsewhere."""
    if "original" in block.ancillary_arrays:
        return block.ancillary_arrays["original"]
    return np.full(block.samples.shape, np.nan, get_exact_float_dtype(block.layout.dtype))


def get_uncertainty(block: FileBlock) -> Array:
    """Return the measurement uncertainty of each measured sample, and the standard deviation of each fill."""
    return np.where(get_flags(block) & (FILLED | UNFILLED), get_std(block), block.ancillary_arrays["uncertainty"])


ANCILLARY_GETTERS: dict[str, Callable[[FileBlock], Array]] = {
    "flag": get_flags,
    "std": get_std,
    "uncertainty": get_uncertainty,
    "original": get_originals,
}
"""By kind, the arrays that a format stores beside each repaired sample."""


def list_ancillary_kinds(block: FileBlock) -> list[str]:
    """Return the keys of `ANCILLARY_GETTERS` that `block` has. Every block has flags and standard deviations."""
    return [kind for kind in ANCILLARY_GETTERS if kind in ("flag", "std", *block.ancillary_arrays)]


def get_float_samples(block: Block) -> Array:
    """Return the samples as floats, with NaN where they are flagged UNFILLED."""
    check_exact_as_double(block.samples, "the input")
    float_samples = block.samples.astype(get_exact_float_dtype(block.layout.dtype), copy=False)
    return float_samples if block.flags is None else np.where(block.flags & UNFILLED, np.nan, float_samples)
