"""Functions that create, concatenate and split blocks."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

import numpy as np

from streamer.flags import EXCLUDED, UNFILLED
from streamer.types import TIME_COLUMN, Array, Block, Layout, Samples


def make_missing_block(layout: Layout, frame_count: int, times: Samples | None = None) -> Block:
    """Return a block of `frame_count` frames in which every sample is flagged `UNFILLED`."""
    shape = frame_count, layout.channel_count
    samples = np.full(shape, np.nan if layout.dtype.kind == "f" else 0, layout.dtype)
    return Block(layout, samples, np.full(shape, UNFILLED, np.uint8), times=times)


def extend_block(block: Block, layout: Layout) -> Block:
    """Return `block` in a later revision of its layout. The added channels are empty, and are flagged `EXCLUDED`."""
    if block.layout is layout or not (added_count := layout.channel_count - block.layout.channel_count):
        return block if block.layout is layout else copy.replace(block, layout=layout)

    def pad_array(array: Array, pad_value: float = np.nan) -> Array:
        return np.hstack((array, np.full((len(block), added_count), pad_value, array.dtype)))

    flags = np.zeros(block.samples.shape, np.uint8) if block.flags is None else block.flags
    return copy.replace(
        block,
        layout=layout,
        samples=pad_array(block.samples),
        flags=pad_array(flags, UNFILLED | EXCLUDED),
        std=None if block.std is None else pad_array(block.std),
        originals=None if block.originals is None else pad_array(block.originals),
    )


def concatenate_blocks(blocks: Sequence[Block]) -> Block:
    """Concatenate one or more `blocks` of compatible layouts, in the latest revision among them."""
    if len(blocks) == 1:
        return blocks[0]
    if blocks[0].layout.revision:
        layout = max((block.layout for block in blocks), key=attrgetter("revision"))
        blocks = [extend_block(block, layout) for block in blocks]

    def concatenate_ancillary(arrays: list[Array | None], default_value: float | None, ndim: int) -> Array | None:
        template = next((array for array in arrays if array is not None), None)
        if template is None:
            return None
        return np.concatenate(
            [
                np.full(block.samples.shape[:ndim], default_value, template.dtype) if array is None else array
                for block, array in zip(blocks, arrays, strict=True)
            ]
        )

    return Block(
        blocks[0].layout,
        np.concatenate([block.samples for block in blocks]),
        concatenate_ancillary([block.flags for block in blocks], 0, 2),
        concatenate_ancillary([block.std for block in blocks], 0, 2),
        concatenate_ancillary([block.times for block in blocks], np.nan, 1),
        blocks[0].deadline,
        concatenate_ancillary([block.series_ids for block in blocks], 0, 1),
        concatenate_ancillary([block.originals for block in blocks], np.nan, 2),
        concatenate_ancillary([block.exact_values for block in blocks], None, 1),
    )


def rechunk_blocks(blocks: Iterable[Block], frame_count: int) -> Iterator[Block]:
    """Yield the frames of `blocks` in blocks of `frame_count` frames. The last block of each layout may be shorter."""
    remainder: list[Block] = []
    for block in blocks:
        if remainder and remainder[0].layout != block.layout:
            yield remainder.pop()
        pending_block = concatenate_blocks([*remainder, block])
        stop = len(pending_block) - len(pending_block) % frame_count
        for start in range(0, stop, frame_count):
            yield pending_block[start : start + frame_count]
        remainder = [pending_block[stop:]] if stop < len(pending_block) else []
    yield from remainder


def list_large_integer_channels(block: Block) -> set[str]:
    """Return the names of the channels that have a value only in `block.exact_values`."""
    frames = () if block.exact_values is None else block.exact_values
    channels = {column for values in frames if values for column in values} - {TIME_COLUMN}
    return {block.layout.channels[channel].name if block.layout.channels else "samples" for channel in channels}


def compute_series_order(series_ids: Array | None) -> Array | slice:
    """Return the frame indices that make each series consecutive. The series are in order of first appearance."""
    if series_ids is None:
        return slice(None)
    _, first_frames, series_indices = np.unique(series_ids, return_index=True, return_inverse=True)
    return np.argsort(first_frames[series_indices], kind="stable")


def has_missing_samples(block: Block) -> bool:
    """Return whether any sample of `block` is flagged or not finite, and is not `EXCLUDED`."""
    if block.flags is not None and np.count_nonzero(block.flags):
        return bool((((block.flags > 0) | ~np.isfinite(block.samples)) & (block.flags < EXCLUDED)).any())
    return block.samples.dtype.kind == "f" and int(np.count_nonzero(np.isfinite(block.samples))) < block.samples.size
