"""The counts and notes that describe the repair of one file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from streamer.blocks import compute_series_order, concatenate_blocks
from streamer.estimators.outliers import screening, spikes
from streamer.estimators.outliers.sentinels import Sentinel, describe_sentinels, round_to_dtype
from streamer.files.block import get_flags
from streamer.files.receipts import Receipt
from streamer.flags import FILLED, REJECTED, UNFILLED
from streamer.profile import ChannelNote, Profile
from streamer.repair.diagnostics import Diagnostics, describe_channels, locate_sentinels
from streamer.types import Block, Samples


@dataclass
class FillSummary:
    source: Path
    output: Path
    receipt: Receipt | None = None
    frame_count: int = 0
    sample_count: int = 0
    filled_count: int = 0
    unfilled_count: int = 0
    rejected_count: int = 0
    excluded_count: int = 0
    """The empty cells that were never samples. No other count includes them."""
    notes: list[str] = field(default_factory=list)
    _channel_notes: dict[tuple[str, ...], dict[ChannelNote, None]] = field(default_factory=dict)
    _spike_count: int = 0
    _sentinels: dict[tuple[str, ...], list[Sentinel]] = field(default_factory=dict)
    _max_filled_count: int = 0
    _self_check_window: tuple[Profile, Block] | None = None

    def __str__(self) -> str:
        prefix = f"{self.source} -> {self.output}: "
        if not (missing_count := self.filled_count + self.unfilled_count):
            return prefix + f"nothing missing in {self.sample_count:,} samples"
        rejected_text = f", {self.rejected_count:,} of them rejected" * bool(self.rejected_count)
        return prefix + (
            f"{missing_count:,} of {self.sample_count:,} samples missing{rejected_text}; "
            f"{self.filled_count:,} filled, {self.unfilled_count:,} left unfilled"
        )

    def add_structure(self, descriptions: Sequence[str]) -> None:
        """Note how a part of the file was interpreted, unless an earlier part has the same description."""
        if descriptions and (note := "; ".join(descriptions)) not in self.notes:
            self.notes.append(note)

    def add_complete_window(self, profile: Profile, blocks: Sequence[Block], first_frame: int) -> None:
        """Count a window that has no missing samples, and screen it for sentinel values."""
        self.frame_count += sum(map(len, blocks))
        self.sample_count += sum(block.samples.size for block in blocks)
        chunks, layout = [block.samples for block in blocks], blocks[0].layout
        if screening.may_have_sentinels(chunks, profile, layout.channel_count):
            self._screen_block(profile, concatenate_blocks(blocks), first_frame)

    def add_repaired_window(
        self, profile: Profile, block: Block, first_frame: int, excluded_count: int, notes: Sequence[ChannelNote]
    ) -> None:
        """Count a repaired window, and screen it for sentinel values and spikes.

        The window with the most filled samples is retained for the self-check.
        """
        flags = get_flags(block)
        filled_count, unfilled_count, rejected_count = (
            int(np.count_nonzero(flags & flag)) for flag in (FILLED, UNFILLED, REJECTED)
        )
        self.frame_count += len(block)
        self.sample_count += block.samples.size - excluded_count
        self.excluded_count += excluded_count
        self.filled_count += filled_count
        self.unfilled_count += unfilled_count - excluded_count
        self.rejected_count += rejected_count
        self._channel_notes.setdefault(profile.get_channel_names(block.layout.channel_count), {}).update(
            dict.fromkeys(notes)
        )
        if screening.get_filter_name(profile, block.layout.channel_count):
            measured_samples = self._screen_block(profile, block, first_frame)
            if filled_count and not profile.despike:
                self._spike_count += screening.mask_spikes(measured_samples, profile)
        if filled_count > self._max_filled_count:
            self._max_filled_count, self._self_check_window = filled_count, (profile, block)

    def finalize_notes(self, self_check: bool) -> None:
        """Append the channel notes, the sentinels, the spikes and the optional self-check to `notes`, and release the retained window."""
        if self.excluded_count:
            self.notes.append(f"{self.excluded_count:,} empty cells were never samples, and are not counted as missing")
        for channel_names, channel_notes in self._channel_notes.items():
            self.notes += describe_channels(channel_notes, channel_names)
        for channel_names, sentinels in self._sentinels.items():
            self.notes += describe_sentinels(sentinels, channel_names)
        self.notes += spikes.describe_spikes(self._spike_count)
        if self_check and self._self_check_window:
            profile, block = self._self_check_window
            if result := Diagnostics(
                profile, block.samples, get_flags(block), block.times, series_ids=block.series_ids
            ).self_check:
                self.notes.append(str(result))
        self._self_check_window = None

    def _screen_block(self, profile: Profile, block: Block, first_frame: int) -> Samples:
        """Record the sentinels of `block`, and return its other measurements, one series after another."""
        order = compute_series_order(block.series_ids)
        samples = screening.make_working_copy(block.samples, get_flags(block) & (FILLED | UNFILLED) > 0)[order]
        sentinels = locate_sentinels(screening.mask_sentinels(samples, profile), order)
        self._sentinels.setdefault(profile.get_channel_names(block.layout.channel_count), []).extend(
            sentinel._replace(frame=first_frame + sentinel.frame)
            for sentinel in round_to_dtype(sentinels, block.layout.dtype)
        )
        return samples
