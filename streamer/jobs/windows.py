"""Splits a long input into overlapping windows, so that memory use does not grow with its length.

The margins are longer than any fillable gap. Both ends of such a gap are therefore inside the window, and the `max_gap`
rule gives the same flags as it would for the whole input.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from streamer.blocks import concatenate_blocks
from streamer.files.block import FileBlock
from streamer.repair.offline import split_series
from streamer.types import Block

WINDOW_SAMPLES = 1 << 21
_MIN_CORE_TO_MARGIN_RATIO = 4  # so that few frames are repaired twice
_MIN_PENDING_CORES = 1.5  # buffered before a core is emitted, so that the last window has enough training data


class RepairWindow(NamedTuple):
    """`core` is the blocks to repair. `before` and `after` are margins, which only provide context."""

    before: list[Block]
    core: list[FileBlock]
    after: list[Block]


def split_into_windows(
    blocks: Iterable[FileBlock], compute_margin: Callable[[int], float], count_input: Callable[[], Counter[int]]
) -> Iterator[RepairWindow]:
    """Yield windows whose cores partition `blocks`. No window spans a change in the channel count.

    `compute_margin(channel_count)` returns the margin in frames, which may be infinite. If the blocks have series ids,
    each series has its own margins, and `count_input()` returns `count_series_frames` of the whole input.
    """
    read_counts, count_input = Counter[int](), cache(count_input)
    for channel_count, group in groupby(blocks, attrgetter("layout.channel_count")):
        margin = compute_margin(channel_count)
        min_core_length = max(WINDOW_SAMPLES / channel_count, _MIN_CORE_TO_MARGIN_RATIO * margin)
        before: list[Block] = []
        pending_blocks: list[FileBlock] = []
        pending_length = 0
        for block in group:
            pending_blocks.append(block)
            pending_length += len(block)
            read_counts.update(count_series_frames([block]))
            if pending_length < _MIN_PENDING_CORES * min_core_length:
                continue
            block_count = core_length = 0
            while core_length < min_core_length:
                core_length, block_count = core_length + len(pending_blocks[block_count]), block_count + 1
            core, following_blocks = pending_blocks[:block_count], pending_blocks[block_count:]
            unread_counts = count_input() - read_counts if read_counts else read_counts
            if pending_length - core_length >= margin and _has_margins(core, following_blocks, margin, unread_counts):
                yield RepairWindow(before, core, _take_margin(following_blocks, math.ceil(margin), is_last=False))
                before = _take_margin([*before, *core], math.ceil(margin), is_last=True)
                before = _drop_ended_series(before, unread_counts + count_series_frames(following_blocks))
                pending_blocks, pending_length = following_blocks, pending_length - core_length
        yield RepairWindow(before, pending_blocks, [])


def count_series_frames(blocks: Iterable[FileBlock]) -> Counter[int]:
    """Return the number of input frames in each series. Blocks without series ids have none."""
    counts = Counter[int]()
    for block in blocks:
        if block.series_ids is None:
            continue
        inserted_mask = block.ancillary_arrays.get("inserted", np.zeros(len(block), np.bool_))
        series_ids, lengths = np.unique(block.series_ids[~inserted_mask], return_counts=True)
        counts.update(dict(zip(series_ids.tolist(), lengths.tolist(), strict=True)))
    return counts


def _has_margins(
    core: list[FileBlock], following_blocks: list[FileBlock], margin: float, unread_counts: Counter[int]
) -> bool:
    """Return whether `following_blocks` hold `margin` frames, or all the remaining ones, of each series in `core`."""
    following_counts = count_series_frames(following_blocks)
    return all(following_counts[series] >= margin or not unread_counts[series] for series in count_series_frames(core))


def _take_margin(blocks: Sequence[Block], frame_count: int, is_last: bool) -> list[Block]:
    """Return the first or the last `frame_count` frames of each series in `blocks`."""
    if blocks[0].series_ids is not None:
        block = concatenate_blocks(blocks)
        assert block.series_ids is not None
        frame_slice = slice(-frame_count, None) if is_last else slice(frame_count)
        indices = np.concatenate([indices[frame_slice] for indices in split_series(block.series_ids)])
        return [block[np.sort(indices)]]
    starts = accumulate(map(len, blocks), initial=frame_count - sum(map(len, blocks)) if is_last else 0)
    return [
        block[max(-start, 0) : frame_count - start]
        for block, start in zip(blocks, starts, strict=False)
        if -len(block) < start < frame_count
    ]


def _drop_ended_series(blocks: list[Block], remaining_counts: Counter[int]) -> list[Block]:
    return [
        block if block.series_ids is None else block[np.isin(block.series_ids, list(remaining_counts))]
        for block in blocks
    ]
