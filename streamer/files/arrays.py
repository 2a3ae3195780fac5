"""Reads and writes samples in NumPy's .npy format."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from streamer.files.block import FileBlock, get_exact_float_dtype, get_flags, get_std
from streamer.files.npy import AppendableArray, StoredArray, get_frame_shape
from streamer.files.reader import Reader, ReadOptions, check_size
from streamer.files.sidecars import SidecarReader, get_sidecar_path
from streamer.files.sink import write_with_stream_writer
from streamer.flags import UNFILLED
from streamer.types import Block, Layout


class ArrayReader(Reader):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._array = array = StoredArray(path, "iuf")
        check_size(path, array.frame_count, array.channel_count, array.dtype)
        self.layout = Layout(array.channel_count, array.dtype)
        self.frame_count, self.frame_shape = array.frame_count, array.shape[1:]
        self._sidecars = SidecarReader(path, array.frame_count, array.channel_count)

    def __iter__(self) -> Iterator[FileBlock]:
        for frame_slice in self.iter_block_slices():
            yield self._sidecars.attach_arrays(FileBlock(self.layout, self._array[frame_slice]), frame_slice)

    def describe_structure(self) -> list[str]:
        return ["no times", "frames along axis 0" + ", channels along axis 1" * bool(self.frame_shape)]


def write_array(path: Path, reader: Reader, blocks: Iterable[FileBlock]) -> None:
    write_with_stream_writer(path, reader, blocks, frame_shape=reader.frame_shape)


class ArrayWriter:
    def __init__(
        self, path: Path, layout: Layout, frame_count: int | None = None, frame_shape: tuple[int, ...] | None = None
    ) -> None:
        """Create the array at `path` and its sidecars. `frame_shape` overrides the shape that `layout` implies."""
        frame_shape = get_frame_shape(layout) if frame_shape is None else frame_shape
        self._channel_count = layout.channel_count
        dtype_by_path = {
            get_sidecar_path(path, "flags"): np.dtype(np.uint8),
            get_sidecar_path(path, "std"): get_exact_float_dtype(layout.dtype),
            path: layout.dtype,
        }
        with ExitStack() as stack:
            self._arrays = [
                stack.enter_context(closing(AppendableArray(*path_and_dtype, frame_shape)))
                for path_and_dtype in dtype_by_path.items()
            ]
            self._exit_stack = stack.pop_all()

    def can_append(self, block: Block) -> bool:
        return block.layout.channel_count == self._channel_count

    def add_columns(self, path: Path, block: Block) -> None:
        self._channel_count = block.layout.channel_count
        pad_values = {get_sidecar_path(path, "flags"): UNFILLED, get_sidecar_path(path, "std"): np.nan, path: np.nan}
        with ExitStack() as stack:
            for array, (array_path, pad_value) in zip(self._arrays, pad_values.items(), strict=True):
                stack.enter_context(array.add_channels(array_path, self._channel_count, pad_value))

    def write(self, block: Block) -> None:
        for array, frames in zip(self._arrays, (get_flags(block), get_std(block), block.samples), strict=True):
            array.append_frames(frames)

    def close(self) -> None:
        with self._exit_stack:
            for sidecar in self._arrays[:-1]:
                sidecar.limit_frames(self._arrays[-1].frame_count)
