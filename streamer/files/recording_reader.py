"""Reads a recording as a file of samples: the received frames, with lost ones flagged and nothing repaired."""

import logging
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Self

from streamer.blocks import concatenate_blocks, extend_block, list_large_integer_channels
from streamer.errors import InputError, escape_text
from streamer.files.block import FileBlock
from streamer.files.metadata import Metadata, MetadataItems
from streamer.files.reader import Reader, ReadOptions, check_size, get_block_length
from streamer.files.recording import Recording, read_received_blocks
from streamer.types import Block, Layout

log = logging.getLogger(__name__)


class RecordingReader(Reader):
    """Reads one part of a recording: consecutive frames that share a layout."""

    supported_options = ("stream",)

    def __init__(self, path: Path, options: ReadOptions, part_index: int, layout: Layout, frame_count: int) -> None:
        super().__init__(path, options)
        check_size(path, frame_count, layout.channel_count, layout.dtype)
        self._stream_name, self._part_index, self.part_name = options.stream, part_index, str(part_index + 1)
        self.layout, self.frame_count = layout, frame_count
        self.default_profile = Recording(path).select_stream(options.stream)[1].profile

    @classmethod
    def create_part_readers(cls, path: Path, options: ReadOptions) -> list[Self]:
        readers, large_names = list[Self](), set[str]()
        for index, blocks in _group_by_layout(path, options.stream):
            layouts, frame_count = {}, 0
            for block in blocks:
                layouts[block.layout.revision], frame_count = block.layout, frame_count + len(block)
                large_names |= list_large_integer_channels(block)
            readers.append(cls(path, options, index, layouts[max(layouts)], frame_count))
        for name in sorted(large_names):
            log.warning(
                '%s: "%s" has integers above 2**53, which are left empty: replay it to a .csv file to get them',
                path,
                escape_text(name),
            )
        if not readers:
            raise InputError(f"{path}: the recording contains no frames")
        return readers

    def list_metadata(self) -> MetadataItems:
        return super().list_metadata() | {"the packets' arrival times": Metadata.NONE}

    def __iter__(self) -> Iterator[FileBlock]:
        _, blocks = next(islice(_group_by_layout(self.path, self._stream_name), self._part_index, None))
        pending_blocks: list[Block] = []
        pending_frame_count, block_length = 0, get_block_length(self.layout.channel_count)
        for block in blocks:
            pending_blocks.append(extend_block(block, self.layout))
            pending_frame_count += len(block)
            if pending_frame_count >= block_length:
                yield FileBlock.from_block(concatenate_blocks(pending_blocks), {})
                pending_blocks, pending_frame_count = [], 0
        if pending_blocks:
            yield FileBlock.from_block(concatenate_blocks(pending_blocks), {})


def _group_by_layout(path: Path, stream_name: str | None) -> Iterator[tuple[int, Iterator[Block]]]:
    """Yield the index and the blocks of each part. A part ends at a long outage or a new layout, but not at a revision."""
    part_index, layout = -1, None

    def mark_outage() -> None:
        nonlocal layout
        layout = None

    def get_part_index(block: Block) -> int:
        nonlocal part_index, layout
        if layout is None or not layout.is_compatible(block.layout):
            part_index, layout = part_index + 1, block.layout
        return part_index

    return groupby(filter(len, read_received_blocks(path, stream_name, mark_outage)), get_part_index)
