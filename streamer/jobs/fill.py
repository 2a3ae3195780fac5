"""Repairs one file: reads each of its parts in blocks, and fills and writes them one window at a time."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, pairwise, starmap
from pathlib import Path
from typing import Any

import numpy as np

from streamer import files
from streamer.blocks import concatenate_blocks, has_missing_samples
from streamer.containers.arrays import exclude_samples
from streamer.errors import InputError, escape_text
from streamer.estimators.audio.dropouts import may_have_dropouts
from streamer.estimators.registry import PROFILES
from streamer.files.block import FileBlock, get_exact_float_dtype, get_flags
from streamer.files.formats import find_format, find_output_format, is_output_format, load_handler, require_format
from streamer.files.outputs import OutputGuard
from streamer.files.part_paths import make_part_path
from streamer.files.reader import Reader
from streamer.files.receipts import Receipt, create_receipt
from streamer.files.sidecars import list_data_paths
from streamer.flags import ALL_FLAGS, EXCLUDED, FILLED, REJECTED
from streamer.jobs import ProgressCallback
from streamer.jobs.masks import apply_masks
from streamer.jobs.profile_selection import check_channel_names, flag_missing, select_profile
from streamer.jobs.summary import FillSummary
from streamer.jobs.timestamps import TimestampChecker
from streamer.jobs.windows import RepairWindow, count_series_frames, split_into_windows
from streamer.repair import offline
from streamer.repair.positions import convert_max_gap
from streamer.types import Array, Block, Flags


@dataclass(frozen=True)
class FillOptions:
    """The options of `fill_file`."""

    profile: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    read_options: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments for `files.open_parts`."""
    mask: Path | None = None
    exclude_mask: Path | None = None
    insert_missing: bool = False
    include_fills: bool = False
    """Whether an output format that omits filled samples by default, such as XYZ, includes them."""
    self_check: bool = True

    def list_input_paths(self, source: Path) -> list[Path]:
        return [*list_data_paths(source), *filter(None, (self.mask, self.exclude_mask))]

    def create_receipt(self, source: Path) -> Receipt:
        """Return the receipt of a repair of `source`, which omits the option that affects only the summary."""
        return create_receipt(self.list_input_paths(source), repr(copy.replace(self, self_check=True)))


def fill_file(
    source: Path, output: Path, options: FillOptions, report_progress: ProgressCallback = lambda completed, total: None
) -> FillSummary:
    """Repair `source`, and write `output` atomically.

    If the output format can store only one part, each further part is written to NAME.PART.SUFFIX.
    """
    require_format(output, "write", is_output_format, find_output_format(output, find_format(source)))
    summary = FillSummary(source, output, receipt=options.create_receipt(source))
    with (
        OutputGuard(options.list_input_paths(source)) as guard,
        guard.write_files(output, summary.receipt) as temp_path,
    ):
        _write_parts(temp_path, options, summary, report_progress)
    summary.finalize_notes(options.self_check)
    return summary


def _write_parts(
    temp_path: Path, options: FillOptions, summary: FillSummary, report_progress: ProgressCallback
) -> None:
    """Write the repair of `summary.source` to `temp_path`, which is the temporary path of `summary.output`."""
    source, output = summary.source, summary.output
    input_format = find_format(source)
    rewriter, output_format = (
        input_format.rewriters.get(output.suffix.lower()),
        find_output_format(output, input_format),
    )
    parts = files.open_parts(source, **options.read_options)
    if not (total_frame_count := sum(part.frame_count or 0 for part in parts)):
        raise InputError(f"{source}: contains no samples")
    write_part = load_handler(
        rewriter or require_format(output, f"write {source.name} as", lambda entry: entry.writer).writer
    )
    if output_format.omits_fills:
        write_part = partial(write_part, include_fills=options.include_fills)

    check_channel_names(parts, options.profile, options.settings)
    omitted_names = [
        name
        for part in parts
        for name, kind in part.list_metadata().items()
        if not kind & output_format.stored_metadata
    ]
    part_paths = [output] * len(parts) if rewriter else _list_part_paths(parts, output)
    for part, part_path in zip(parts, part_paths, strict=True):
        if part_path != output:
            summary.notes.append(f"{escape_text(part.part_name)} was written to {part_path}")
        summary.add_structure(part.describe_structure())
        if not rewriter:
            part.check_lossless_cast()
        repairer = _PartRepairer(part, options, summary)
        blocks = repairer.repair_blocks(lambda: report_progress(summary.frame_count, total_frame_count))
        write_part(temp_path.with_name(part_path.name), part, blocks)
    if omitted_names:
        summary.notes.append(f"{output} omits {'; '.join(map(escape_text, dict.fromkeys(omitted_names)))}")
    if output_format.omits_fills and summary.filled_count and not options.include_fills:
        summary.notes.append(
            f"{output.suffix[1:].upper()} output omits filled samples; --include-fills adds them, with their flags"
        )


def _list_part_paths(parts: list[Reader], output: Path) -> list[Path]:
    """Return the output path of each part. The main part has `output` itself, unless it is one of a log's streams."""
    paths = [] if len(parts) > 1 and find_format(parts[0].path).has_streams else [output]
    for part in parts[len(paths) :]:
        paths.append(make_part_path(output, part.part_name, paths))
    return paths


class _PartRepairer:
    """Repairs one part of a file, and adds its counts and notes to `summary`."""

    def __init__(self, reader: Reader, options: FillOptions, summary: FillSummary) -> None:
        self._reader, self._summary, layout = reader, summary, reader.layout
        if not (profile_name := options.profile or reader.default_profile):
            raise InputError(
                f"{reader.path}: has no default profile; specify --profile as one of {', '.join(PROFILES)}"
            )
        self._profile = select_profile(profile_name, layout, options.settings)
        reader.repair_profile = profile_name
        if self._profile.rate and not layout.rate:
            reader.layout = copy.replace(layout, rate=self._profile.rate)
        self._margin_profile = self._profile
        if self._profile.max_gap_seconds is not None:  # the windows' margins need it in frames
            times, series_ids = next(((block.times, block.series_ids) for block in reader), (None, None))
            self._margin_profile = convert_max_gap(self._profile, times)
            if series_ids is None:  # otherwise each series has its own interval
                self._profile = self._margin_profile
        self._input_blocks = apply_masks(reader, options.mask, options.exclude_mask)
        slices = self._profile.get_channel_slices(layout.channel_count)
        self._may_reject = self._profile.despike or any(spec.validity_channels for _, spec in slices)
        reader.ignored_channels = [
            channel for run, spec in slices if spec.type == "ignore" for channel in range(run.start, run.stop)
        ]
        self._timestamp_checker = TimestampChecker(options.insert_missing)
        self._frame_count = 0

    def repair_blocks(self, report_progress: Callable[[], None]) -> Iterator[FileBlock]:
        """Yield the repaired blocks, and call `report_progress` after each window."""
        input_blocks = self._input_blocks
        if self._reader.has_timestamps:
            block_pairs: Iterable[Any] = pairwise(chain(input_blocks, [None]))
            input_blocks = starmap(self._timestamp_checker.process_block, block_pairs)
        count_input = partial(count_series_frames, self._reader)
        for window in split_into_windows(input_blocks, self._compute_margin, count_input):
            for input_block, repaired_block in zip(window.core, self._repair_window(window), strict=True):
                ancillary = input_block.ancillary_arrays | self._collect_rejected_values(input_block, repaired_block)
                yield FileBlock.from_block(repaired_block, ancillary).pad_channels(self._reader.layout)
            report_progress()
        self._summary.notes += self._timestamp_checker.format_notes()

    def _compute_margin(self, channel_count: int) -> float:
        """Return, in frames, the longest fillable gap, plus one sample at each end of it, plus the model's context."""
        profile = self._margin_profile
        return profile.get_max_gap(channel_count) + 2 + profile.get_traits(channel_count).context_length

    def _repair_window(self, window: RepairWindow) -> list[Block]:
        """Return the repaired core of `window`, split at the same block boundaries."""
        first_frame = self._frame_count
        self._frame_count += sum(map(len, window.core))
        if (repair := self._fill_gaps([*window.before, *window.core, *window.after])) is None:
            self._summary.add_complete_window(self._profile, window.core, first_frame)
            return [
                Block(block.layout, block.samples, _get_output_flags(block), None, block.times, None, block.series_ids)
                for block in window.core
            ]
        boundaries = list(accumulate(map(len, window.core), initial=sum(map(len, window.before))))
        (repaired_block, result), core = repair, slice(boundaries[0], boundaries[-1])
        excluded_count = 0 if result.excluded_mask is None else int(np.count_nonzero(result.excluded_mask[core]))
        self._summary.add_repaired_window(
            self._profile, repaired_block[core], first_frame, excluded_count, result.notes
        )
        return [repaired_block[start:stop] for start, stop in pairwise(boundaries)]

    def _fill_gaps(self, blocks: list[Block]) -> tuple[Block, offline.RepairedArrays] | None:
        """Return `blocks` concatenated and repaired, and the repair's result, or None if no sample is missing."""
        profile, quantization_step = self._profile, self._reader.quantization_step
        may_have_gaps = (
            has_missing_samples(block) or (quantization_step and may_have_dropouts(block.samples)) for block in blocks
        )
        if not (profile.despike or profile.has_invalid_values(blocks[0].layout.channel_count) or any(may_have_gaps)):
            return None
        merged_block = concatenate_blocks(blocks)
        flags = flag_missing(merged_block, profile, quantization_step)
        if not (profile.despike or np.count_nonzero(flags)):
            return None
        exclude_samples(flags, None if merged_block.flags is None else merged_block.flags >= EXCLUDED)
        times, series_ids = merged_block.times, merged_block.series_ids
        result = offline.repair_frames(profile, merged_block.samples, flags, times, merged_block.std, series_ids)
        if merged_block.layout.bit_depth:
            _round_to_24_bits(result.values, flags)
        return Block(merged_block.layout, result.values, flags, result.std, times, series_ids=series_ids), result

    def _collect_rejected_values(self, block: FileBlock, repaired_block: Block) -> dict[str, Array]:
        """Return the ancillary array "original": the values of `block` that this or an earlier repair rejected.

        A writer may fix its set of arrays at the first block, so this one is returned if a later block may need it.
        """
        may_have_rejections = self._may_reject or block.ancillary_arrays.keys() & {"vendor_flag", "original"}
        if not (may_have_rejections or (repaired_block.flags is not None and (repaired_block.flags & REJECTED).any())):
            return {}
        rejected_mask = (
            (get_flags(repaired_block) & REJECTED > 0) & (get_flags(block) & FILLED == 0) & np.isfinite(block.samples)
        )
        nan = get_exact_float_dtype(block.layout.dtype).type(np.nan)
        previous_values = np.where(get_flags(block) & REJECTED, block.ancillary_arrays.get("original", nan), nan)
        return {"original": np.where(rejected_mask & np.isnan(previous_values), block.samples, previous_values)}


def _get_output_flags(block: Block) -> Array | None:
    """Return the flags of a block that needs no repair. An empty cell that was never a sample is still flagged."""
    return block.flags & np.uint8(ALL_FLAGS) if block.flags is not None and block.flags.any() else None


def _round_to_24_bits(values: Array, flags: Flags) -> None:
    """Round the fills in place. The writer keeps the top three bytes of each int32, which would truncate them."""
    filled_mask, half_step = flags & FILLED > 0, 1 << 7
    values[filled_mask] = (np.minimum(values[filled_mask], np.iinfo(np.int32).max - half_step) + half_step) >> 8 << 8
