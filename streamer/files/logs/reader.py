"""The base class of the log readers.

A log interleaves named streams, such as message types or topics. Each is a part of the file, with its own channels and
times. The log is decoded once, when it is opened.
"""

import copy
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from streamer.channels import check_channels_exist, find_channels
from streamer.errors import InputError, escape_text, format_names
from streamer.files.block import FileBlock, get_originals
from streamer.files.metadata import Metadata, MetadataItems
from streamer.files.reader import Reader, ReadOptions, translate_parse_errors
from streamer.flags import REJECTED
from streamer.types import Block


class LogReader(Reader):
    """Reads one stream. A subclass implements `decode_streams`, and its registry record sets `has_streams`."""

    supported_options: ClassVar[tuple[str, ...]] = ("stream", "columns")
    format_name: ClassVar[str]
    default_profile: str | None = "sensors"

    def __init__(self, path: Path, options: ReadOptions, stream_name: str, block: Block) -> None:
        super().__init__(path, options)
        self.part_name, self._block = stream_name, block
        self.layout, self.frame_count = block.layout, len(block)
        self._has_rejections = block.flags is not None and bool((block.flags & REJECTED).any())

    @classmethod
    @abstractmethod
    def decode_streams(cls, path: Path, options: ReadOptions) -> Mapping[str, Block]:
        """Return all frames of each stream, by name. It may omit the streams that `select_streams` does not return."""

    @classmethod
    def create_part_readers(cls, path: Path, options: ReadOptions) -> list[Self]:
        """The main part is the stream that has the most samples."""
        with translate_parse_errors(path, cls.format_name):
            blocks = {name: block for name, block in cls.decode_streams(path, options).items() if block.samples.size}
        if not blocks:
            raise InputError(f"{path}: contains no {cls.format_name} messages with numeric fields")
        blocks = {name: blocks[name] for name in select_streams(path, blocks, options)}
        if options.columns:
            channel_names = [name for block in blocks.values() for name in block.layout.names]
            check_channels_exist(str(path), options.columns, channel_names)
            blocks = {name: _select_channels(block, options) for name, block in blocks.items()}
        streams = sorted(blocks.items(), key=lambda stream: -stream[1].samples.size)
        return [cls(path, options, name, block) for name, block in streams if block.samples.size]

    def __iter__(self) -> Iterator[FileBlock]:
        for frames in self.iter_block_slices():
            block = FileBlock.from_block(self._block[frames], {})
            block.samples = np.ascontiguousarray(block.samples)
            if self._has_rejections:  # a writer fixes its arrays at the first block
                block.ancillary_arrays["original"] = get_originals(block)
            yield block

    def list_metadata(self) -> MetadataItems:
        return super().list_metadata() | {f"the other {self.format_name} fields and records": Metadata.NONE}


def select_streams(path: Path, stream_names: Collection[str], options: ReadOptions) -> list[str]:
    """Return the `stream_names` that `options` selects: IMU selects IMU[0] and IMU[1] too.

    Raise `InputError`, which lists them, if it selects none.
    """
    names = [name for name in stream_names if options.stream in (None, name, name.partition("[")[0])]
    if options.stream is not None and not names:
        raise InputError(
            f'{path} has no stream named "{escape_text(options.stream)}": '
            f"--stream must be one of {format_names(sorted(stream_names), len(stream_names))}"
        )
    return names


def _select_channels(block: Block, options: ReadOptions) -> Block:
    """Return the channels of `block` in `options.columns`. If it has any, its validity fields are kept too."""
    specs, names = block.layout.channels, block.layout.names
    selected = {channel for name in options.columns for channel in find_channels(name, names)}
    if selected:
        selected.update(channel for name in options.validity_fields for channel in find_channels(name, names))
        selected.update(member for channel in list(selected) for member in specs[channel].group)
        selected.update(field for channel in list(selected) for field in specs[channel].validity_channels)
    channels = sorted(selected)
    selected_specs = tuple(
        copy.replace(
            spec,
            group=tuple(map(channels.index, spec.group)),
            validity_channels=tuple(map(channels.index, spec.validity_channels)),
        )
        for spec in map(specs.__getitem__, channels)
    )
    arrays: dict[str, Any] = {
        name: np.ascontiguousarray(array[:, channels])
        for name in ("samples", "flags", "std", "originals")
        if (array := getattr(block, name)) is not None
    }
    return copy.replace(
        block,
        layout=copy.replace(block.layout, channel_count=len(channels), channels=selected_specs),
        exact_values=None,
        **arrays,
    )
