"""Runs the jitter buffer's playout steps through a `Reconstructor`, and counts the filled samples."""

import copy
import logging
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from streamer import blocks
from streamer.containers.arrays import compute_initial_flags
from streamer.errors import InputError
from streamer.estimators.holdout import get_max_excerpt_shape
from streamer.flags import ALL_FLAGS, BLENDED, EXCLUDED, FILLED, REJECTED, UNFILLED
from streamer.profile import ChannelNote, Profile
from streamer.receiver.dropouts import add_layout_settings
from streamer.receiver.frame_queue import PlayoutStep
from streamer.receiver.stats import StreamStats
from streamer.receiver.timestamps import TimestampOutlierFilter
from streamer.repair.diagnostics import describe_channels
from streamer.repair.reconstructor import Reconstructor, repair_live
from streamer.repair.self_check import run_self_check
from streamer.types import Array, Block, Flags, Layout, Mask

log = logging.getLogger(__name__)

_CONTEXT_FRAMES = 1024  # the frames that a model is fitted to again when its stream gains a channel
_MAX_LOGGED_NOTES = 1024


class Concealer:
    """Fills the gaps of one session. If `profile` is None, frames pass through unchanged.

    Raises `InputError` if the profile does not support `layout`.
    """

    def __init__(self, profile: str | None, settings: Mapping[str, Any], layout: Layout, stats: StreamStats) -> None:
        self._stats, self._timestamp_filter = stats, TimestampOutlierFilter()
        self._profile, self._settings, self._layout = profile, settings, layout
        self._reconstructor: Reconstructor | None = None
        self._history: _BlockHistory | None = None
        self._inputs = _BlockHistory(_CONTEXT_FRAMES) if layout.revision else None
        self._logged_notes = set[ChannelNote]()
        if profile is not None:
            self._reconstructor = reconstructor = self._create_reconstructor(profile)
            if reconstructor.profile.get_traits(layout.channel_count).has_live_std:
                self._history = _BlockHistory(get_max_excerpt_shape(reconstructor.profile, reconstructor.channels)[0])

    def conceal_step(self, step: PlayoutStep) -> Block:
        """Return `step.output_block` with its gaps filled and its deadline set."""
        if self._layout.revision:
            step = self._align_layouts(step)
        original = step.output_block
        block = Block(original.layout, original.samples, original.flags, original.std, original.times, step.deadline)
        block.originals, block.exact_values = original.originals, original.exact_values
        excluded_count = 0
        if self._reconstructor is not None:
            excluded_count = self._repair_block(self._reconstructor, step, block)
        elif block.flags is not None:
            excluded_count = int(np.count_nonzero(block.flags & EXCLUDED))
            if self._profile is not None:
                block.flags = block.flags & np.uint8(ALL_FLAGS)
        if self._history is not None:
            self._history.append_block(block)
        self._update_stats(block, excluded_count)
        return block

    def run_self_check(self) -> dict[str, Any] | None:
        """Score a new online estimator on observed samples held out from the latest frames. Return None for audio."""
        if self._reconstructor is None or self._history is None or not self._history.blocks:
            return None
        profile, excerpt = self._reconstructor.profile, blocks.concatenate_blocks(list(self._history.blocks))
        assert excerpt.flags is not None
        result = run_self_check(partial(repair_live, profile), profile, excerpt.samples, excerpt.flags, excerpt.times)
        return None if result is None else result._asdict()

    def _create_reconstructor(self, profile: str) -> Reconstructor:
        layout = self._layout
        return Reconstructor(profile, channels=layout.channel_count, **add_layout_settings(self._settings, layout))

    def _align_layouts(self, step: PlayoutStep) -> PlayoutStep:
        """Return `step` with its blocks in the latest revision of the layout, which the reconstructor adopts too."""
        layouts = (block.layout for block in (step.output_block, *step.input_blocks))
        if (layout := max(self._layout, *layouts, key=attrgetter("revision"))) is not self._layout:
            self._layout = layout
            if self._reconstructor is not None:
                self._reconstructor = self._replace_reconstructor(self._reconstructor)
        return step._replace(
            input_blocks=[blocks.extend_block(block, layout) for block in step.input_blocks],
            output_block=blocks.extend_block(step.output_block, layout),
        )

    def _replace_reconstructor(self, previous: Reconstructor) -> Reconstructor | None:
        """Return a reconstructor for the current layout, with the recent and the pending frames of `previous`."""
        try:
            reconstructor = self._create_reconstructor(previous.profile.name)
        except InputError as error:
            log.warning("the stream continues unrepaired, because of its new channels: %s", error)
            return None
        if self._inputs and self._inputs.blocks:
            inputs = blocks.extend_block(blocks.concatenate_blocks(list(self._inputs.blocks)), self._layout)
            flags = compute_initial_flags(inputs.samples, None, inputs.flags, reconstructor.profile)
            released_flags = flags[: len(inputs) - previous.pending_frame_count]
            released_flags[released_flags & UNFILLED > 0] |= EXCLUDED  # so that they are not estimated again
            reconstructor.push(inputs.samples, flags=flags, times=inputs.times)
            reconstructor.pull(len(released_flags))
        return reconstructor

    def _repair_block(self, reconstructor: Reconstructor, step: PlayoutStep, block: Block) -> int:
        """Repair `block` in place, and return the number of its cells that were never samples."""
        if step.input_blocks:
            inputs = blocks.concatenate_blocks(step.input_blocks)
            times = self._timestamp_filter.filter_times(inputs)
            reconstructor.push(inputs.samples, flags=inputs.flags, times=times)
            if self._inputs:
                self._inputs.append_block(copy.replace(inputs, times=times), reconstructor.pending_frame_count)
        original, result = (
            step.output_block,
            reconstructor.pull(len(block) - step.excess_frames, ended=step.is_end_of_input),
        )
        if step.excess_frames:  # the result does not align with `original`, which is output as it arrived
            return 0
        block.samples, block.flags, block.std = result.values, result.flags, result.std
        if result.diagnostics.channel_notes:
            self._log_new_notes(reconstructor.profile, result.diagnostics.channel_notes)
        if step.was_presumed_lost:  # the reconstructor has filled frames that then arrived in time
            _restore_samples(
                block,
                original,
                compute_initial_flags(original.samples, None, original.flags, reconstructor.profile) & UNFILLED == 0,
            )
        elif original.std is not None and original.flags is not None:  # samples filled upstream keep their std
            _restore_samples(block, original, (original.flags == block.flags) & (original.flags & FILLED > 0))
        if original.flags is not None and (original.flags & REJECTED).any():
            block.originals = _collect_originals(original, original.flags)
        return result.diagnostics.excluded_count

    def _log_new_notes(self, profile: Profile, notes: Sequence[ChannelNote]) -> None:
        new_notes = [note for note in notes if note not in self._logged_notes]
        if new_notes and len(self._logged_notes) < _MAX_LOGGED_NOTES:
            self._logged_notes.update(new_notes)
            for message in describe_channels(new_notes, profile.get_channel_names(self._layout.channel_count)):
                log.info("%s", message)

    def _update_stats(self, block: Block, excluded_count: int) -> None:
        stats, flags = self._stats, block.flags
        stats.frames += len(block)
        if flags is not None and np.count_nonzero(flags):
            stats.samples_filled += int(np.count_nonzero(flags & FILLED))
            stats.samples_unfilled += int(np.count_nonzero(flags & UNFILLED)) - excluded_count
            stats.samples_blended += int(np.count_nonzero(flags & BLENDED))


class _BlockHistory:
    """The shortest sequence of the latest blocks that contains `frame_count` frames."""

    def __init__(self, frame_count: int) -> None:
        self.blocks: deque[Block] = deque()
        self._excess_frames = -frame_count

    def append_block(self, block: Block, extra_frames: int = 0) -> None:
        """Append `block`, and discard the oldest blocks that are not needed for `extra_frames` additional frames."""
        self.blocks.append(block)
        self._excess_frames += len(block)
        while self._excess_frames - extra_frames >= len(self.blocks[0]):
            self._excess_frames -= len(self.blocks.popleft())


def _collect_originals(block: Block, flags: Flags) -> Array:
    """Return the received values of the rejected samples of `block`, including those of an upstream repair."""
    values = block.samples.astype(np.promote_types(block.samples.dtype, np.float32))
    values[flags & (REJECTED | FILLED) != REJECTED] = np.nan
    return values if block.originals is None else np.where(np.isnan(block.originals), values, block.originals)


def _restore_samples(block: Block, original: Block, restore_mask: Mask) -> None:
    """Copy the samples, flags and standard deviations of `original` into `block` where `restore_mask` is set."""
    for target, source in ((block.samples, original.samples), (block.flags, original.flags), (block.std, original.std)):
        if target is not None:
            np.copyto(target, 0 if source is None else source, where=restore_mask, casting="unsafe")
