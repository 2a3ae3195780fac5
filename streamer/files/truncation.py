"""Finds the complete records of a binary file whose writing was interrupted, as by a power failure.

Such a file ends inside a record, or in zeros: a file system may store a file's size before its data.
"""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from streamer.errors import InputError

log = logging.getLogger(__name__)

_SECTOR_BYTES = 512
_CHUNK_BYTES = 1 << 16


def measure_written_size(path: Path) -> int:
    """Return the size of `path` without the sectors at its end that hold only zeros."""
    return min(-(-_measure_nonzero_size(path) // _SECTOR_BYTES) * _SECTOR_BYTES, path.stat().st_size)


def warn_of_truncation(path: Path) -> None:
    log.warning("%s: the file is truncated, so only its complete records are read", path)


def iter_records(
    path: Path, record_name: str, header_size: int, parse_size: Callable[[bytes], int], offset: int = 0
) -> Iterator[tuple[int, int, bytes]]:
    """Yield the offset, the size and the header of each complete record, starting at `offset`.

    `parse_size` returns the size of a record from its header, or 0 if the header is invalid.
    """
    file_size, written_size = path.stat().st_size, measure_written_size(path)
    with path.open("rb") as file:
        while file.seek(offset) < file_size:
            header = file.read(header_size)
            size = parse_size(header) if len(header) == header_size else 0
            if size < header_size and offset + header_size <= _measure_nonzero_size(path):
                raise InputError(f"{path}: no {record_name} at byte {offset}; the file is corrupt or in another format")
            if size < header_size or written_size < offset + size != file_size:
                warn_of_truncation(path)
                return
            yield offset, size, header
            offset += size


def _measure_nonzero_size(path: Path) -> int:
    """Return the offset after the last byte of `path` that is not zero."""
    with path.open("rb") as file:
        for offset in reversed(range(0, path.stat().st_size, _CHUNK_BYTES)):
            file.seek(offset)
            if chunk := file.read(_CHUNK_BYTES).rstrip(b"\0"):
                return offset + len(chunk)
    return 0
