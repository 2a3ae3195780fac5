"""Reads a recording or a repaired file in one pass, and keeps the bounded summary that a report shows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, takewhile
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from streamer.blocks import extend_block
from streamer.errors import InputError
from streamer.estimators.outliers import screening, sentinels
from streamer.files import open_parts, open_reader, select_main_part
from streamer.flags import REJECTED, UNFILLED
from streamer.jobs import ProgressCallback
from streamer.jobs.excerpt import ExcerptSelector
from streamer.jobs.profile_selection import check_channel_names, select_profile
from streamer.pipeline.playback import Playback
from streamer.pipeline.settings import RunSettings
from streamer.plotting.overview import Overview
from streamer.profile import Profile, Traits
from streamer.types import Block, Layout, Samples


@dataclass
class NetworkData:
    """The data that only a recording has: the receiver's statistics, and each packet's arrival time."""

    stream_name: str
    latency_seconds: float | None
    stats: dict[str, Any]
    delays: Samples
    """(packets, 2): each packet's arrival time, and its delay in excess of the minimum transit time, in seconds."""


@dataclass
class ReportData:
    profile: Profile
    layout: Layout
    overview: Overview
    excerpt: ExcerptSelector
    rejected_count: int = 0
    notes: list[str] = field(default_factory=list)
    network: NetworkData | None = None

    @property
    def traits(self) -> Traits:
        return self.profile.get_traits(self.layout.channel_count)


def summarize_file(
    path: Path,
    profile_name: str | None,
    read_options: Mapping[str, Any],
    settings: dict[str, Any],
    progress: ProgressCallback,
) -> ReportData:
    """Return the report data for the repaired file at `path`. `read_options` are the fields of `ReadOptions`."""
    check_channel_names(parts := open_parts(path, **read_options), profile_name, settings)
    reader = select_main_part(parts)
    profile = select_profile(profile_name or reader.default_profile, reader.layout, settings)
    return _summarize_blocks(
        reader, profile, reader.layout, reader.quantization_step, lambda done: progress(done, reader.frame_count or 0)
    )


def summarize_recording(
    path: Path, profile_name: str | None, stream_name: str | None, settings: dict[str, Any]
) -> ReportData:
    """Replay one stream of the recording at `path`, and return its report data."""
    overrides = RunSettings(profile=profile_name, settings=settings | {"std": True})
    playback = Playback(
        path, overrides if stream_name is None else overrides.model_copy(update={"stream": stream_name})
    )
    blocks = iter(playback)
    if (first_block := next(blocks, None)) is None:
        raise InputError(f"{path}: the recording contains no samples")
    layout, blocks = first_block.layout, chain([first_block], blocks)
    if layout.revision:  # later messages may add channels
        layout = max(layout, open_reader(path, stream=stream_name).layout, key=attrgetter("revision"))
        blocks = (
            extend_block(block, layout) if block.layout.revision <= layout.revision else block for block in blocks
        )
    matching_blocks = takewhile(
        lambda block: (block.layout.channel_count, block.layout.rate) == (layout.channel_count, layout.rate), blocks
    )
    profile = select_profile(playback.config.profile, layout, playback.config.settings)
    report = _summarize_blocks(matching_blocks, profile, layout, None, lambda done: None)
    if sum(map(len, blocks)):
        report.notes.append(
            "The sender changed its rate or channel count. The plots end there; the packet counts cover the whole run."
        )
    if playback.inexact_reason:
        report.notes.append(f"The replay may differ from the run's output: {playback.inexact_reason}.")
    report.network = NetworkData(
        playback.config.name, playback.config.latency, playback.receiver.get_stats(), playback.delays
    )
    return report


def _summarize_blocks(
    blocks: Iterable[Block],
    profile: Profile,
    layout: Layout,
    quantization_step: float | None,
    progress: Callable[[int], None],
) -> ReportData:
    overview = Overview(
        layout.channel_count, profile.name, layout.names, layout.rate, profile.get_traits(layout.channel_count).gap_axes
    )
    report = ReportData(profile, layout, overview, ExcerptSelector(profile, layout, quantization_step))
    all_sentinels: list[sentinels.Sentinel] = []
    for block in report.excerpt.scan_blocks(blocks):
        assert block.flags is not None
        values = screening.make_working_copy(block.samples, block.flags & UNFILLED > 0)
        block_sentinels = screening.mask_sentinels(values, profile)
        all_sentinels = sentinels.merge_sentinels(
            all_sentinels
            + [sentinel._replace(frame=sentinel.frame + overview.frame_count) for sentinel in block_sentinels]
        )
        overview.add_frames(values, block.flags, block.std, block.times)
        report.rejected_count += int(np.count_nonzero(block.flags & REJECTED))
        progress(overview.frame_count)
    descriptions = sentinels.describe_sentinels(sentinels.round_to_dtype(all_sentinels, layout.dtype), layout.names)
    report.notes += [f"{description}. It is not plotted here." for description in descriptions]
    return report
