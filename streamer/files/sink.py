"""Writes blocks through a format's `StreamWriter`, either from a live stream or as a repaired file."""

import logging
import threading
from collections.abc import Iterable
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from streamer.blocks import concatenate_blocks
from streamer.errors import InputError
from streamer.files.atomic import translate_write_errors
from streamer.files.backups import get_part_path, rename_with_sidecars
from streamer.files.block import FileBlock
from streamer.files.formats import find_output_format, load_handler
from streamer.files.outputs import OutputGuard
from streamer.files.reader import BLOCK_SAMPLES, Reader, split_frames
from streamer.files.sidecars import OriginalsWriter, tee_originals
from streamer.types import Block, Layout, Sink

log = logging.getLogger(__name__)

_MAX_PENDING_BLOCKS = 4096  # each block has a memory overhead, regardless of its sample count
_MAX_REWRITE_BYTES = 256 << 20  # a larger file is rotated when its stream gains a column


class StreamWriter(Protocol):
    """Writes one file of one layout, and its flags. The output stays valid if the process is killed after a `write`."""

    def __init__(self, path: Path, layout: Layout, frame_count: int | None = None) -> None:
        """Create the file. `frame_count` is the total number of frames to be written, if known."""

    def can_append(self, block: Block) -> bool:
        """Return whether the format allows `block` to be appended to this file."""

    def write(self, block: Block) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class ExtensibleWriter(StreamWriter, Protocol):
    def add_columns(self, path: Path, block: Block) -> None:
        """Rewrite the file, which is now at `path`, with the columns that `block` needs. They are empty so far."""


def write_with_stream_writer(path: Path, reader: Reader, blocks: Iterable[FileBlock], **writer_options: Any) -> None:
    writer_class = load_handler(find_output_format(path).stream_writer)
    with closing(writer_class(path, reader.layout, reader.frame_count, **writer_options)) as writer:
        for block in tee_originals(path, blocks):
            if not writer.can_append(block):
                raise InputError(f"{path.name}: exceeds the size limit of this format; write .w64 or .npy instead")
            writer.write(block)


class FileSink(Sink):
    """Writes blocks to a file, and continues in NAME.2.ext and so on at a new layout, a long outage or its size limit.

    If the layout only gains channels, the file is rewritten with them instead.

    A block may be a single frame, so blocks are written in batches. They are buffered by reference until the next
    `flush`, so the caller must not reuse their arrays.
    """

    def __init__(self, path: Path, writer_class: type[StreamWriter], guard: OutputGuard | None) -> None:
        """An existing file at `path` is backed up when the first frame is written."""
        self._writer_class, self._guard, self._owns_guard = writer_class, guard or OutputGuard(), guard is None
        if self._owns_guard:
            self._guard.reserve_path(path)
        self._base_path, self._path = path, path
        self._writer: StreamWriter | None = None
        self._layout: Layout | None = None
        self._pending_blocks: list[Block] = []
        self._pending_sample_count = 0
        self._originals, self._part_numbers = OriginalsWriter(), list[int]()
        self._path_lock, self._rotation_reason = threading.RLock(), ""

    def write(self, block: Block) -> None:
        if not len(block):
            return
        if block.layout is not self._layout:
            if self._layout is not None and self._layout != block.layout:
                self.flush()
                if not (self._layout.is_compatible(block.layout) and isinstance(self._writer, ExtensibleWriter)):
                    self._rotate_file("the stream's layout changed")
            self._layout = block.layout
        self._pending_blocks.append(block)
        self._pending_sample_count += block.samples.size
        if (
            self._writer is None
            or self._pending_sample_count >= BLOCK_SAMPLES
            or len(self._pending_blocks) >= _MAX_PENDING_BLOCKS
        ):
            self.flush()

    def mark_outage(self) -> None:
        self._rotate_file("an outage is too long to write")
        self._layout = None

    def flush(self) -> None:
        """Write the buffered blocks to the operating system."""
        if not self._pending_blocks:
            return
        block, self._pending_blocks, self._pending_sample_count = concatenate_blocks(self._pending_blocks), [], 0
        with self._path_lock:
            if self._writer and not self._writer.can_append(block):
                self._extend_or_rotate_file(block)
            with translate_write_errors(self._path):
                self._writer = self._writer or self._open_part(block.layout)
                if find_output_format(self._path).sidecars:
                    self._originals.write_block(self._path, FileBlock.from_block(block, {}))
                for frame_slice in split_frames(len(block), block.layout.channel_count):
                    self._writer.write(block[frame_slice])  # bounds how far a kill leaves the sidecars ahead

    def back_up_earlier_file(self) -> None:
        """Back up any file that had the sink's path, without waiting for the first frame. Any thread may call this."""
        if not self._part_numbers:  # tested first, because the lock is held while a write blocks
            with self._path_lock:
                if not self._part_numbers:
                    self._guard.back_up_path(self._base_path)

    def rename_files(self, path: Path) -> None:
        """Continue as if the sink had been opened at the reserved `path`. Any thread may call this."""
        with self._path_lock, translate_write_errors(path):
            old_paths = [get_part_path(self._base_path, number) for number in self._part_numbers]
            self._base_path = self._path = path
            self._part_numbers = []
            for old_path in old_paths:
                self._select_part_path()
                rename_with_sidecars(old_path, self._path)

    def close(self) -> None:
        with self._guard if self._owns_guard else nullcontext():
            self._close_part()

    def _close_part(self) -> None:
        try:
            self.flush()
        finally:
            writer, self._writer = self._writer, None
            if writer:
                with translate_write_errors(self._path), closing(self._originals):
                    writer.close()

    def _extend_or_rotate_file(self, block: Block) -> None:
        path, writer = self._path, self._writer
        if isinstance(writer, ExtensibleWriter) and path.is_file() and path.stat().st_size <= _MAX_REWRITE_BYTES:
            with translate_write_errors(path):
                writer.add_columns(path, block)
        else:
            self._rotate_file(f"cannot append to {path}")

    def _rotate_file(self, reason: str) -> None:
        with self._path_lock:
            self._close_part()
            self._originals, self._rotation_reason = OriginalsWriter(), reason

    def _open_part(self, layout: Layout) -> StreamWriter:
        self._select_part_path()
        if len(self._part_numbers) > 1:
            log.warning("%s: continuing in %s", self._rotation_reason, self._path)
        return self._writer_class(self._path, layout)

    def _select_part_path(self) -> None:
        """Reserve and vacate the path of the next part. It skips the numbers that an input or another run has."""
        number = 1
        if self._part_numbers:
            if self._path != self._base_path:
                self._guard.release_path(self._path)
            number = self._part_numbers[-1] + 1
            while not self._guard.try_reserve_path(get_part_path(self._base_path, number)):
                number += 1
        self._path = get_part_path(self._base_path, number)
        self._guard.back_up_path(self._path)
        self._part_numbers.append(number)
