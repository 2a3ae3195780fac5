"""Selects the excerpt of a long input that best represents its gaps, in one pass and with bounded memory."""

import copy
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from streamer.blocks import compute_series_order, rechunk_blocks
from streamer.estimators import holdout
from streamer.files.block import enumerate_blocks
from streamer.flags import FILLED, UNFILLED
from streamer.jobs.profile_selection import flag_missing
from streamer.jobs.windows import WINDOW_SAMPLES
from streamer.profile import Profile
from streamer.types import Block, Layout

_MIN_MEASURED_PER_MISSING = 4  # further missing samples do not raise the score: too few are left to evaluate on


class ExcerptSelector:
    """Finds the block with the most missing samples among enough measured ones.

    After `scan_blocks` is exhausted, `block` is that excerpt, and `start_frame` is the index of its first frame.
    """

    def __init__(self, profile: Profile, layout: Layout, quantization_step: float | None = None) -> None:
        """`quantization_step` is an audio file's, and is used to detect its unflagged dropouts."""
        shape = 0, layout.channel_count
        self.block, self.start_frame = Block(layout, np.empty(shape, layout.dtype), np.empty(shape, np.uint8)), 0
        self._profile, self._quantization_step, self._best_score = profile, quantization_step, (-1, 0, 0)

    def scan_blocks(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yield the frames of `blocks`, rechunked to the excerpt's length and with every missing sample flagged.

        Interleaved series are regrouped, so that each has long runs of frames.
        """
        excerpt_length = holdout.get_max_excerpt_shape(self._profile, self.block.layout.channel_count)[0]
        for frame_slice, block in enumerate_blocks(rechunk_blocks(_group_series(blocks), excerpt_length)):
            flags = flag_missing(block, self._profile, self._quantization_step)
            block, missing_mask = copy.replace(block, flags=flags), flags & (FILLED | UNFILLED) > 0
            nonzero_count = int(np.count_nonzero(block.samples[~missing_mask]))  # digital silence is uninformative
            filled_count, missing_count = (
                min(int(np.count_nonzero(mask)), nonzero_count // _MIN_MEASURED_PER_MISSING)
                for mask in (flags & FILLED, missing_mask)
            )
            score = filled_count, missing_count, nonzero_count
            if score > self._best_score:
                self.block, self.start_frame, self._best_score = block, frame_slice.start, score
            yield block


def _group_series(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield the frames of `blocks`, sorted by series within each window."""
    for (layout, has_series), group in groupby(blocks, lambda block: (block.layout, block.series_ids is not None)):
        if not has_series:
            yield from group
        else:
            for block in rechunk_blocks(group, max(WINDOW_SAMPLES // layout.channel_count, 1)):
                yield block[compute_series_order(block.series_ids)]
