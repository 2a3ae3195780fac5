"""Describes the parts of a file: their rates, their channels and their gaps."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from streamer import files
from streamer.blocks import compute_series_order
from streamer.files.block import get_flags
from streamer.files.reader import Reader
from streamer.flags import EXCLUDED, FILLED, UNFILLED
from streamer.jobs.profile_selection import flag_missing, select_profile
from streamer.jobs.timestamps import TimestampChecker
from streamer.profile import Profile
from streamer.repair.offline import apply_gap_rule, split_series
from streamer.repair.positions import compute_positions
from streamer.runs import find_channel_runs
from streamer.times import UNIX_EPOCH
from streamer.types import Array, Block, Flags, Samples

_MAX_UNIX_TIME = 2.5e11  # before the year 10000


@dataclass
class ChannelInfo:
    """Describes one named channel, or all channels if they measure one quantity."""

    name: str
    unit: str
    missing_count: int
    """The samples that are empty or rejected."""
    gap_count: int
    max_gap_frames: int
    filled_count: int
    """The samples that an earlier repair filled."""


@dataclass
class PartInfo:
    name: str
    phrases: list[str]
    """The size, the rate and the time span."""
    notes: list[str]
    """How the file was interpreted, and the anomalies in its timestamps."""
    channels: list[ChannelInfo]


def describe_file(path: Path, read_options: Mapping[str, Any], settings: Mapping[str, Any]) -> Iterator[PartInfo]:
    """Yield the description of each part of `path`. `settings` are a profile's, such as `nodata`."""
    return (_describe_part(part, settings) for part in files.open_parts(path, **read_options))


def _describe_part(reader: Reader, settings: Mapping[str, Any]) -> PartInfo:
    profile = select_profile(reader.default_profile, reader.layout, settings)
    gap_counter, checker, time_span = _GapCounter(reader.layout.channel_count), TimestampChecker(False), _TimeSpan()
    blocks: Any = chain((block.pad_channels(reader.layout) for block in reader if len(block)), [None])
    for block, next_block in pairwise(blocks):
        gap_counter.add_block(block, _flag_losses(block, profile, reader.quantization_step))
        if reader.has_timestamps:
            checker.process_block(block, next_block)
            time_span.add_block(block)
    phrases = [_format_count(reader.frame_count or 0, "frame"), _format_count(reader.layout.channel_count, "channel")]
    phrases += time_span.format_phrases(reader)
    notes = [*filter(None, reader.describe_structure()), *checker.format_notes()]
    return PartInfo(reader.part_name, phrases, notes, gap_counter.list_channels(reader))


def _flag_losses(block: Block, profile: Profile, quantization_step: float | None) -> Flags:
    """Return the flags of `block`, with `EXCLUDED` for the empty cells that were never samples."""
    flags: Array = flag_missing(block, profile, quantization_step) | (get_flags(block) & EXCLUDED)
    if profile.get_traits(block.layout.channel_count).has_channel_rates:
        for frames in [np.arange(len(block))] if block.series_ids is None else split_series(block.series_ids):
            positions = compute_positions(None if block.times is None else block.times[frames])
            if (between_mask := apply_gap_rule(profile, flags[frames], positions)[1]) is not None:
                flags[frames] |= between_mask * np.uint8(EXCLUDED)
    return flags


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class _GapCounter:
    """Counts each channel's runs of missing samples, which may continue from one block to the next."""

    def __init__(self, channel_count: int) -> None:
        self._missing_counts, self._filled_counts, self._gap_counts, self._max_lengths, self._open_lengths = np.zeros(
            (5, channel_count), np.int64
        )

    def add_block(self, block: Block, flags: Flags) -> None:
        missing_mask = flags & (UNFILLED | EXCLUDED) == UNFILLED
        channels, starts, stops = find_channel_runs(missing_mask[compute_series_order(block.series_ids)])
        continued_lengths = np.where(starts == 0, self._open_lengths[channels], 0)
        lengths, is_open = stops - starts + continued_lengths, stops == len(block)
        self._missing_counts += missing_mask.sum(axis=0)
        self._filled_counts += np.count_nonzero(flags & FILLED, axis=0)
        np.add.at(self._gap_counts, channels, continued_lengths == 0)
        np.maximum.at(self._max_lengths, channels, lengths)
        self._open_lengths[:] = 0
        self._open_lengths[channels[is_open]] = lengths[is_open]

    def list_channels(self, reader: Reader) -> list[ChannelInfo]:
        specs = reader.layout.channel_specs
        return [
            ChannelInfo(
                spec.name or "all",
                spec.unit,
                int(self._missing_counts[channels].sum()),
                int(self._gap_counts[channels].sum()),
                int(self._max_lengths[channels].max()),
                int(self._filled_counts[channels].sum()),
            )
            for index, spec in enumerate(specs)
            for channels in [slice(index, index + 1) if reader.layout.channels else slice(None)]
        ]


class _TimeSpan:
    """Collects the range of the timestamps, and each block's median interval."""

    def __init__(self) -> None:
        self._start, self._stop, self._last_times = np.inf, -np.inf, np.empty(0)
        self._intervals, self._weights = list[float](), list[int]()

    def add_block(self, block: Block) -> None:
        if block.times is None:
            return
        times: Samples = block.times[compute_series_order(block.series_ids)]
        if not len(times := times[np.isfinite(times)]):
            return
        self._start, self._stop = min(self._start, times.min()), max(self._stop, times.max())
        times = np.concatenate((self._last_times, times))
        lag = min(2, len(times) - 1)  # a dual-swath sonar alternates between two intervals
        if lag:
            self._intervals.append(float(np.median(np.abs(times[lag:] - times[:-lag]))) / lag)
            self._weights.append(len(times) - lag)
        self._last_times = times[-2:]

    def format_phrases(self, reader: Reader) -> Iterator[str]:
        if rate := reader.layout.rate:
            yield f"{rate:,.6g} Hz"
            yield f"{(reader.frame_count or 0) / rate:,.3f} s"
        elif self._intervals:
            if interval := np.quantile(self._intervals, 0.5, weights=self._weights, method="inverted_cdf"):
                yield f"{1 / interval:,.4g} Hz" if interval <= 1 else f"one frame every {interval:,.6g} s"
            yield f"{self._stop - self._start:,.3f} s"
        if reader.layout.has_dates and 0 <= self._start < _MAX_UNIX_TIME:
            yield f"from {UNIX_EPOCH + timedelta(seconds=self._start):%Y-%m-%d %H:%M:%S} UTC"
