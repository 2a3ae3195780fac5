"""Keeps the length in a FLAC file's header valid while libsndfile writes it. RFC 9639, section 8.2, has the layout.

libsndfile stores the length only on closing, and cannot read a file to its end without it.
"""

import struct
from pathlib import Path

_BLOCK_SIZE_OFFSET, _LENGTH_OFFSET = 10, 18
_LENGTH_WORD = struct.Struct(">Q")  # the frame count is its low 36 bits
_LENGTH_MASK = (1 << 36) - 1


class FlacHeader:
    def __init__(self, path: Path) -> None:
        self._file = path.open("r+b", buffering=0)
        self._frame_count = self._file_size = 0

    def commit_frames(self, frame_count: int) -> None:
        """Store the length that is on disk after the encoder has accepted `frame_count` frames in total."""
        self._file.seek(_BLOCK_SIZE_OFFSET)
        if block_size := int.from_bytes(self._file.read(2)):
            # The encoder writes a block once it has the first frame of the next one.
            self._frame_count, self._file_size = (frame_count - 1) // block_size * block_size, self._file.seek(0, 2)
            self._write_length()

    def finish_file(self, frame_count: int) -> int:
        """Return the frames in the file, after the encoder has closed it with `frame_count` frames.

        If a write has failed, the encoder has not stored that length, and the file is truncated to the last commit.
        """
        with self._file:
            if not frame_count or self._read_length_word() & _LENGTH_MASK == frame_count:
                return frame_count
            self._write_length()
            self._file.truncate(self._file_size)
            return self._frame_count

    def _read_length_word(self) -> int:
        self._file.seek(_LENGTH_OFFSET)
        return int.from_bytes(self._file.read(_LENGTH_WORD.size))

    def _write_length(self) -> None:
        word = self._read_length_word() & ~_LENGTH_MASK | self._frame_count
        self._file.seek(_LENGTH_OFFSET)
        self._file.write(_LENGTH_WORD.pack(word))
