"""Copies the metadata blocks of a FLAC file (RFC 9639, section 8), which libsndfile does not preserve."""

import shutil
from pathlib import Path
from typing import IO

from streamer.files.metadata import Metadata, MetadataItems

_SIGNATURE = b"fLaC"
_STREAM_INFO, _VORBIS_COMMENT, _IS_LAST = 0, 4, 0x80
_BLOCK_NAMES = {2: "the application blocks", _VORBIS_COMMENT: "the tags", 5: "the cue sheet", 6: "the pictures"}
"""By type, the blocks that remain valid in a re-encoded file. A seek table does not."""
_ID3_HEADER_LENGTH = 10


class FlacFile:
    """The metadata of the FLAC file at `path`."""

    def __init__(self, path: Path) -> None:
        self._blocks, block_type = list[tuple[int, bytes]](), 0
        with path.open("rb") as file:
            self._id3_tag = _read_id3_tag(file)
            file.read(len(_SIGNATURE))
            while not block_type & _IS_LAST:
                block_type, body_size = file.read(1)[0], int.from_bytes(file.read(3))
                self._blocks.append((block_type & ~_IS_LAST, file.read(body_size)))
            self._audio_offset = file.tell()

    def list_metadata(self) -> MetadataItems:
        names = [
            _BLOCK_NAMES[block_type]
            for block_type, body in self._blocks
            if block_type in _BLOCK_NAMES and (block_type != _VORBIS_COMMENT or _count_comments(body))
        ]
        return dict.fromkeys(names + ["the tags"] * bool(self._id3_tag), Metadata.FLAC)

    def copy_metadata(self, samples_path: Path, output: IO[bytes]) -> None:
        """Write to `output` the FLAC file at `samples_path`, with this file's metadata."""
        target = FlacFile(samples_path)
        blocks = [block for block in target._blocks if block[0] == _STREAM_INFO]
        blocks += [block for block in self._blocks if block[0] in _BLOCK_NAMES]
        output.write(self._id3_tag + _SIGNATURE)
        for number, (block_type, body) in enumerate(blocks, 1):
            output.write(bytes([block_type | _IS_LAST * (number == len(blocks))]) + len(body).to_bytes(3) + body)
        with samples_path.open("rb") as file:
            file.seek(target._audio_offset)
            shutil.copyfileobj(file, output)


def _count_comments(body: bytes) -> int:
    """Return the number of fields in a Vorbis comment. It follows the encoder's name."""
    count_offset = 4 + int.from_bytes(body[:4], "little")
    return int.from_bytes(body[count_offset : count_offset + 4], "little")


def _read_id3_tag(file: IO[bytes]) -> bytes:
    """Read the ID3v2 tag with which some programs prefix the file, if there is one. Its size has 7 bits per byte."""
    if not (header := file.read(_ID3_HEADER_LENGTH)).startswith(b"ID3"):
        file.seek(0)
        return b""
    return header + file.read(sum(byte << 7 * index for index, byte in enumerate(reversed(header[-4:]))))
