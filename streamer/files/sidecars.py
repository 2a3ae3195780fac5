"""Sidecar files, which store the arrays that a file's own format cannot.

They are NAME.flags.npy, NAME.std.npy and NAME.original.npy. Their names omit the main file's suffix, so NAME.wav and
NAME.flac would share them. Each is then an *owner* of them.
"""

import logging
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import numpy as np

from streamer.containers.arrays import cast_flags
from streamer.errors import InputError
from streamer.files.block import FileBlock, get_originals
from streamer.files.formats import find_format, is_bag_directory, list_suffixes
from streamer.files.npy import AppendableArray, StoredArray, get_frame_shape
from streamer.files.reader import BLOCK_SAMPLES, split_frames
from streamer.flags import UNFILLED

log = logging.getLogger(__name__)

SIDECAR_NAMES = ("flags", "std", "original")

_PNG_COLOR_TYPE_OFFSET = 25  # this byte is 0 in a greyscale image


def get_sidecar_path(path: Path, sidecar_name: str) -> Path:
    """Return the path of a sidecar of `path`. `sidecar_name` is one of `SIDECAR_NAMES`."""
    return path.with_suffix(f".{sidecar_name}.npy")


class SidecarReader:
    """Reads those sidecars of a file that exist."""

    def __init__(self, path: Path, frame_count: int, channel_count: int) -> None:
        self._flags = _open_sidecar(path, "flags", "biu", frame_count, channel_count)
        self._std = (
            _open_sidecar(path, "std", "f", frame_count, channel_count) if "std" in find_format(path).sidecars else None
        )
        self._originals = open_originals_sidecar(path, frame_count, channel_count) if self._flags else None

    def attach_arrays(self, block: FileBlock, frame_slice: slice) -> FileBlock:
        """Attach `frame_slice` of each sidecar to `block`, and return it. Boolean flags mark missing samples."""
        if self._flags:
            flags = self._flags[frame_slice]
            block.flags = (
                flags * np.uint8(UNFILLED) if flags.dtype.kind == "b" else cast_flags(flags, str(self._flags.path))
            )
        if self._std:
            block.std = self._std[frame_slice]
        if self._originals:
            block.ancillary_arrays["original"] = self._originals[frame_slice]
        return block


def _open_sidecar(
    path: Path, sidecar_name: str, dtype_kinds: str, frame_count: int, channel_count: int
) -> StoredArray | None:
    if not (sidecar_path := get_sidecar_path(path, sidecar_name)).exists():
        return None
    array = StoredArray(sidecar_path, dtype_kinds)
    # Flags are written before samples, so a killed process may leave them one write longer.
    if (
        array.channel_count != channel_count
        or not 0 <= (array.frame_count - frame_count) * channel_count <= 2 * BLOCK_SAMPLES
    ):
        raise InputError(
            f"{sidecar_path} has shape {array.shape}, but {path.name} has {frame_count} frames of {channel_count} "
            "channels: remove it if it belongs to another file"
        )
    if array.frame_count > frame_count:
        log.warning("%s is %d frames longer than %s", sidecar_path, array.frame_count - frame_count, path.name)
    return array


def open_originals_sidecar(path: Path, frame_count: int, channel_count: int) -> StoredArray | None:
    """Return NAME.original.npy for `path`, or None if it does not exist or does not cover the file.

    It is written only if a sample was rejected, so it may be stale. It is longer than a file whose last write failed.
    """
    array = (
        StoredArray(get_sidecar_path(path, "original"), "f") if get_sidecar_path(path, "original").exists() else None
    )
    return array if array and array.frame_count >= frame_count and array.channel_count == channel_count else None


class OriginalsWriter:
    """Writes the originals sidecar of one file. It creates the sidecar with the first block that has originals."""

    def __init__(self) -> None:
        self._array: AppendableArray | None = None
        self._frame_count = self._channel_count = 0

    def write_block(self, path: Path, block: FileBlock) -> None:
        """Append the originals of `block`, the next block of the file at `path`."""
        sidecar_path, channel_count = get_sidecar_path(path, "original"), block.layout.channel_count
        if self._array is None and "original" in block.ancillary_arrays:
            self._array = AppendableArray(sidecar_path, get_originals(block).dtype, get_frame_shape(block.layout))
            for frame_slice in split_frames(self._frame_count, channel_count):
                self._array.append_frames(np.full((frame_slice.stop - frame_slice.start, channel_count), np.nan))
        elif self._array and channel_count > self._channel_count:
            with self._array.add_channels(sidecar_path, channel_count, np.nan):
                pass
        if self._array:
            self._array.append_frames(get_originals(block))
        self._frame_count, self._channel_count = self._frame_count + len(block), channel_count

    def close(self) -> None:
        if self._array:
            self._array.close()


def tee_originals(path: Path, blocks: Iterable[FileBlock]) -> Iterable[FileBlock]:
    """Yield `blocks` unchanged. If any sample is rejected, write its value to the originals sidecar of `path`."""
    with closing(OriginalsWriter()) as writer:
        for block in blocks:
            writer.write_block(path, block)
            yield block


def is_sidecar(path: Path) -> bool:
    return path.name.endswith(tuple(f".{name}.npy" for name in SIDECAR_NAMES))


def list_data_paths(path: Path) -> list[Path]:
    """Return `path` and the paths from which its sidecars are read, whether or not they exist; or a bag's files."""
    if is_bag_directory(path):
        return sorted(path.iterdir())
    return [path, *(get_sidecar_path(path, name) for name in SIDECAR_NAMES if find_format(path).sidecars)]


def list_sidecars(path: Path) -> list[Path]:
    """Return the existing sidecars of `path`. Delimited text can have originals, unless they go with others' flags."""
    has_originals = find_format(path).separator and not get_sidecar_path(path, "flags").exists()
    sidecar_paths = [get_sidecar_path(path, "original")] if has_originals else list_data_paths(path)[1:]
    return list(filter(Path.is_file, sidecar_paths))


def list_sidecar_owners(path: Path) -> list[Path]:
    """Return the other files that own the flags sidecar of `path`."""
    if not get_sidecar_path(path, "flags").exists():
        return []
    suffixes = list_suffixes(lambda entry: entry.sidecars)
    candidates = (path.with_suffix(variant) for suffix in suffixes for variant in (suffix, suffix.upper()))
    # On a case-insensitive disk, both variants are one file.
    owners = {candidate.stat().st_ino: candidate for candidate in filter(Path.is_file, candidates)}.values()
    others = (owner for owner in owners if not (path.exists() and owner.samefile(path)))
    return [owner for owner in others if find_format(owner).sidecars and not _is_color_png(owner)]


def _is_color_png(path: Path) -> bool:
    """Return whether `path` is a colour PNG. That is a plot, with no sidecars: only greyscale images are repaired."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".png" and file.read(_PNG_COLOR_TYPE_OFFSET + 1)[-1:] != b"\0"
