"""Limits the size of reads, for libraries that trust the length field of a corrupt record."""

from io import BufferedReader, FileIO
from pathlib import Path

from streamer import limits

MAX_RECORD_BYTES = limits.MAX_MESSAGE_BYTES + limits.MAX_SETTINGS_BYTES


class BoundedFile(BufferedReader):
    """A binary file whose `read` raises `ValueError` rather than allocate more than `max_read_bytes`."""

    def __init__(self, path: Path, max_read_bytes: int = MAX_RECORD_BYTES) -> None:
        super().__init__(FileIO(path))
        self._max_read_bytes = max_read_bytes

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or not 0 <= size <= self._max_read_bytes:
            raise ValueError(f"record length is {size} bytes, but must be from 0 to {self._max_read_bytes}")
        return super().read(size)
