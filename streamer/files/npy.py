"""Incremental reading and writing of arrays in NumPy's .npy format."""

import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from streamer.errors import InputError
from streamer.files.atomic import write_atomically
from streamer.files.reader import split_frames, translate_parse_errors
from streamer.types import Array, Layout


class StoredArray:
    """A read-only .npy file of frames. `dtype_kinds` lists the permitted values of `dtype.kind`."""

    def __init__(self, path: Path, dtype_kinds: str) -> None:
        self.path = path
        array = self._open_memmap()
        if array.dtype.kind not in dtype_kinds or array.ndim not in (1, 2):
            expected_kind = "numbers" if "f" in dtype_kinds else "booleans or integers"
            raise InputError(
                f"{path}: has dtype {array.dtype} and shape {array.shape}; "
                f"expected {expected_kind} with shape (frames,) or (frames, channels)"
            )
        self.shape, self.dtype = array.shape, array.dtype.newbyteorder("=")
        self.frame_count, self.channel_count = len(array), array.shape[1] if array.ndim == 2 else 1

    def __getitem__(self, frame_slice: slice) -> Array:
        """Return a 2-D copy of `frame_slice`. Each call maps the file again, so that its pages do not stay resident."""
        return np.array(self._open_memmap()[frame_slice], self.dtype, order="C").reshape(-1, self.channel_count)

    def _open_memmap(self) -> Array:
        with translate_parse_errors(self.path, "a NumPy array"):
            return np.lib.format.open_memmap(self.path, "r")


class AppendableArray:
    """An .npy file that is valid after every `append_frames`. NumPy pads the header so that the shape can grow."""

    def __init__(self, path: Path, dtype: np.dtype[Any], frame_shape: tuple[int, ...]) -> None:
        self._file: IO[bytes] = path.open("wb")
        self._dtype, self._frame_shape, self.frame_count = dtype, frame_shape, 0
        with ExitStack() as cleanup:
            cleanup.push(self._file)  # closes the file if the header cannot be written
            self._write_header()
            cleanup.pop_all()

    def append_frames(self, frames: Array) -> None:
        if _is_broadcast_zero(frames):  # most flags and standard deviations are zero, so the file can be sparse
            self._file.truncate(self._file.tell() + frames.size * self._dtype.itemsize)
        else:
            self._file.write(np.ascontiguousarray(frames, self._dtype).data)
        self.frame_count += len(frames)
        self._write_header()

    @contextmanager
    def add_channels(self, path: Path, channel_count: int, pad_value: float) -> Iterator[None]:
        """Pad the frames of the file, which is now at `path`, to `channel_count` channels.

        The padded copy is written on entry and replaces the file on exit, so that several files can change together.
        """
        self._file.close()
        stored_array, self._frame_shape, self.frame_count = StoredArray(path, "iuf"), (channel_count,), 0
        padding = (0, 0), (0, channel_count - stored_array.channel_count)
        with write_atomically(path) as temp_path:
            with temp_path.open("wb") as self._file:
                self._write_header()
                for frame_slice in split_frames(stored_array.frame_count, channel_count):
                    self.append_frames(np.pad(stored_array[frame_slice], padding, constant_values=pad_value))
            yield
        self._file = path.open("r+b")
        self._file.seek(0, 2)

    def limit_frames(self, frame_count: int) -> None:
        """Drop the frames after the first `frame_count`, which belong to a write that failed in another file."""
        if frame_count < self.frame_count and not self._file.closed:
            self.frame_count = frame_count
            self._write_header()

    def close(self) -> None:
        self._file.close()

    def _write_header(self) -> None:
        self._file.seek(0)
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self.frame_count, *self._frame_shape)}
        np.lib.format.write_array_header_1_0(self._file, header)
        self._file.seek(0, 2)


def _is_broadcast_zero(array: Array) -> bool:
    """Return whether `array` is a single zero broadcast to its shape. This takes constant time."""
    return not any(array.strides) and not any(array.flat[:1].tobytes())


def get_frame_shape(layout: Layout) -> tuple[int, ...]:
    """Return the shape of one frame on disk. A single channel is written as a 1-D array, as soundfile returns it."""
    return () if layout.channel_count == 1 else (layout.channel_count,)


class Spool:
    """A sequence of arrays in a temporary file. Iteration yields them in insertion order."""

    def __init__(self) -> None:
        # Unbuffered, or NumPy would copy each array on every write and read.
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - closed by the finalizer below
        self._offsets: list[int] = []
        weakref.finalize(self, self._file.close)

    def append_array(self, array: Array) -> None:
        self._offsets.append(self._file.seek(0, 2))
        np.save(self._file, array)

    def __iter__(self) -> Iterator[Array]:
        for offset in self._offsets:
            self._file.seek(offset)
            yield np.load(self._file)
