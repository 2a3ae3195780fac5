"""Parses the chunked audio containers: WAV, RF64, Wave64 and AIFF.

libsndfile decodes their samples, but it trusts the stated size of the data chunk and does not preserve other chunks.
A recorder that crashed has not updated that size, so the audio ends where valid chunks resume, or else with the file.
"""

import re
import shutil
import struct
from collections.abc import Iterator
from io import FileIO
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from streamer.errors import InputError
from streamer.files.metadata import Metadata, MetadataItems

_CHUNK_NAMES = {
    **dict.fromkeys((b"LIST", b"list", b"id3 ", b"ID3 ", b"NAME", b"AUTH", b"ANNO", b"(c) ", b"COMT"), "the tags"),
    **dict.fromkeys((b"cue ", b"MARK"), "the cue points"),
    **{name: f"the {name.decode()} chunk" for name in (b"bext", b"iXML", b"axml", b"cart", b"smpl", b"_PMX")},
}
_DERIVED_IDS = {b"ds64", b"fmt ", b"fact", b"data", b"COMM", b"FVER", b"SSND", b"PEAK", b"levl", b"MD5 "}
"""The chunks that hold or describe the encoded samples. A repair invalidates them."""
_PADDING_IDS = {b"JUNK", b"junk", b"PAD ", b"FLLR"}
_KNOWN_ID = re.compile(b"|".join(map(re.escape, {*_CHUNK_NAMES, *_DERIVED_IDS, *_PADDING_IDS})))
_VALID_ID = re.compile(rb"[ -~]{4}")
_APPENDED_TAG = re.compile(rb"ID3[\2-\4]\0|APETAGEX|TAG.{125}\Z", re.DOTALL)
_MAX_PADDING_BYTES = 4096  # a file may be padded with zeros to a whole sector
_TRAILER_SEARCH_BYTES = 1 << 20
_MAX_CHUNK_COUNT = 10_000
_FORMAT_EXTENSIBLE = b"\xfe\xff"


class _Container(NamedTuple):
    metadata: Metadata
    """The output format that can take its chunks."""
    byte_order: Literal["little", "big"] = "little"
    id_length: int = 4
    size_length: int = 4
    alignment: int = 2
    size_bias: int = 0
    """What a size field counts besides the chunk's body."""

    @property
    def header_length(self) -> int:
        return self.id_length + self.size_length

    def encode_size(self, body_size: int) -> bytes:
        return min(body_size + self.size_bias, 256**self.size_length - 1).to_bytes(self.size_length, self.byte_order)

    def encode_chunk(self, chunk_id: bytes, body: bytes) -> bytes:
        return chunk_id + self.encode_size(len(body)) + body + bytes(-len(body) % self.alignment)


_CONTAINERS = {
    b"RIFF": _Container(Metadata.WAV),
    b"RF64": _Container(Metadata.WAV),
    b"riff": _Container(Metadata.W64, id_length=16, size_length=8, alignment=8, size_bias=24),
    b"RIFX": _Container(Metadata.NONE, "big"),
    b"FORM": _Container(Metadata.NONE, "big"),
}


class _Chunk(NamedTuple):
    chunk_id: bytes
    """Four characters, or in Wave64 a GUID that starts with them."""
    start: int
    """The offset of the body."""
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size


class ChunkedFile:
    """The chunks of the file at `path`, whose first four bytes satisfy `is_chunked`."""

    def __init__(self, path: Path) -> None:
        self._path, self._file_size = path, path.stat().st_size
        with path.open("rb") as file:
            self._signature = file.read(4)
            self._container = container = _CONTAINERS[self._signature]
            self._leading_chunks = list[_Chunk]()
            for chunk in self._iter_chunks(file, container.header_length + container.id_length):
                if chunk.chunk_id[:4] in (b"data", b"SSND"):
                    break
                self._leading_chunks.append(chunk)
            else:
                raise InputError(f"{path}: has no audio data chunk")
            if self._signature == b"RF64":
                chunk = chunk._replace(size=struct.unpack_from("<Q", self._read_body(file, b"ds64"), 8)[0])
            self.stated_size = chunk.size
            """The size of the data chunk according to the header."""
            self._data = chunk._replace(size=self._find_audio_end(file, chunk) - chunk.start)
            trailer_start = self._skip_padding(file, self._data.end)
            trailing_chunks = [c for c in self._iter_chunks(file, trailer_start) if c.end <= self._file_size]
            tag_start = self._skip_padding(file, trailing_chunks[-1].end) if trailing_chunks else trailer_start
            self._appended_tag = _read_range(file, tag_start, self._file_size) if _is_tag(file, tag_start) else b""
            self._chunks_before, self._chunks_after = (
                [
                    (chunk.chunk_id, _read_range(file, chunk.start, chunk.end))
                    for chunk in chunks
                    if chunk.chunk_id[:4] not in _DERIVED_IDS | _PADDING_IDS
                ]
                for chunks in (self._leading_chunks, trailing_chunks)
            )
            format_body = self._read_body(file, b"fmt ")
            self._extensible_format = format_body if format_body.startswith(_FORMAT_EXTENSIBLE) else b""

    @property
    def data_size(self) -> int:
        """The actual size of the data chunk."""
        return self._data.size

    def open_patched_file(self) -> IO[bytes] | None:
        """Return a view in which libsndfile finds all the audio and nothing else, or None if the file needs none."""
        container, data = self._container, self._data
        if data.size == self.stated_size and (container.metadata != Metadata.W64 or data.end == self._file_size):
            return None
        size_offset = data.start - container.size_length
        if self._signature == b"RF64":
            patches = {self._leading_chunks[0].start + 8: struct.pack("<Q", data.size)}
        elif self._signature in (b"RIFF", b"RIFX"):  # libsndfile reads such a header's file to its end, past 4 GiB too
            patches = {container.id_length: container.encode_size(8), size_offset: container.encode_size(0)}
        else:
            patches = {size_offset: container.encode_size(data.size)}
        return _PatchedFile(self._path, data.end, patches)

    def list_metadata(self) -> MetadataItems:
        names = [
            "the cue labels"
            if body.startswith(b"adtl")
            else _CHUNK_NAMES.get(chunk_id[:4], f"the {chunk_id[:4].decode('latin-1').strip()!a} chunk")
            for chunk_id, body in self._chunks_before + self._chunks_after
        ]
        items = dict.fromkeys(names + ["the tags"] * bool(self._appended_tag), self._container.metadata)
        if any(self._extensible_format[20:24]):
            items["the speaker layout"] = Metadata.WAV | Metadata.W64
        return items

    def copy_metadata(self, samples_path: Path, output: IO[bytes]) -> None:
        """Write to `output` the WAV or Wave64 file at `samples_path`, with as much of this file's metadata as it takes."""
        target = ChunkedFile(samples_path)
        container, data = target._container, target._data
        before, after, tag = self._chunks_before, self._chunks_after, self._appended_tag
        if container.metadata != self._container.metadata:
            before, after, tag = [], [], b""
        if container.metadata == Metadata.W64:  # libsndfile would read a trailing chunk as audio
            before, after, tag = before + after, [], b""
        with samples_path.open("rb") as file:
            output.write(file.read(container.header_length + container.id_length))
            for chunk in target._leading_chunks:
                body = _read_range(file, chunk.start, chunk.end)
                is_format = chunk.chunk_id.startswith(b"fmt ")
                output.write(container.encode_chunk(chunk.chunk_id, self._extend_format(body) if is_format else body))
            output.writelines(container.encode_chunk(*chunk) for chunk in before)
            file.seek(data.start - container.header_length)
            shutil.copyfileobj(file, output)
        output.writelines(container.encode_chunk(*chunk) for chunk in after)
        body_size = output.tell() - container.header_length
        output.write(tag)
        if target._signature == b"RF64":
            output.seek(target._leading_chunks[0].start)
            output.write(struct.pack("<Q", body_size))
        else:
            output.seek(container.id_length)
            output.write(container.encode_size(body_size))

    def _extend_format(self, body: bytes) -> bytes:
        """Return the format chunk `body` with the extension of this file's: its valid bits, speakers and sub-format."""
        if not (original := self._extensible_format):
            return body
        format_tag = body[24:26] if body.startswith(_FORMAT_EXTENSIBLE) else body[:2]
        valid_bits = original[18:20] if original[14:16] == body[14:16] else body[14:16]
        extension = valid_bits + original[20:24] + format_tag + original[26:40]
        return _FORMAT_EXTENSIBLE + body[2:16] + struct.pack("<H", len(extension)) + extension

    def _read_body(self, file: IO[bytes], chunk_id: bytes) -> bytes:
        chunks = (chunk for chunk in self._leading_chunks if chunk.chunk_id.startswith(chunk_id))
        return next((_read_range(file, chunk.start, chunk.end) for chunk in chunks), b"")

    def _iter_chunks(self, file: IO[bytes], offset: int) -> Iterator[_Chunk]:
        """Yield the chunks from `offset` on, until a header is invalid. The last may extend past the end of the file."""
        container = self._container
        for _ in range(_MAX_CHUNK_COUNT):
            if offset + container.header_length > self._file_size or _is_tag(file, offset):
                return
            header = _read_range(file, offset, offset + container.header_length)
            if container.id_length == 4 and not _VALID_ID.match(header):
                return
            size = max(0, int.from_bytes(header[container.id_length :], container.byte_order) - container.size_bias)
            yield (chunk := _Chunk(header[: container.id_length], offset + len(header), size))
            offset = self._skip_padding(file, chunk.end)

    def _skip_padding(self, file: IO[bytes], offset: int) -> int:
        """Return the offset of the chunk after one that ends at `offset`. Some programs omit the padding."""
        if offset >= self._file_size:
            return offset
        padding = -offset % self._container.alignment
        next_bytes = _read_range(file, offset, offset + padding + 4)
        is_unpadded = _is_tag(file, offset) or (
            _VALID_ID.match(next_bytes) and not _KNOWN_ID.match(next_bytes, padding)
        )
        return offset if is_unpadded else offset + padding

    def _find_audio_end(self, file: IO[bytes], data: _Chunk) -> int:
        if data.end <= self._file_size:
            offset = self._skip_padding(file, data.end)
            if (next_bytes := _read_range(file, offset, offset + 4)) in (self._signature, b"data"):
                raise InputError(f"{self._path}: a second recording starts at byte {offset}; split the file there")
            if _KNOWN_ID.match(next_bytes) or self._is_trailer(file, offset):
                return data.end
        search_start = max(data.start, self._file_size - _TRAILER_SEARCH_BYTES)
        matches = _KNOWN_ID.finditer(_read_range(file, search_start, self._file_size))
        offsets = (search_start + match.start() for match in matches)
        return next((offset for offset in offsets if self._is_trailer(file, offset)), self._file_size)

    def _is_trailer(self, file: IO[bytes], offset: int) -> bool:
        """Return whether the file has only whole chunks from `offset` on, and then at most a tag or padding."""
        for chunk in self._iter_chunks(file, offset):
            if chunk.end > self._file_size:
                return False
            offset = self._skip_padding(file, chunk.end)
        rest = _read_range(file, offset, offset + _MAX_PADDING_BYTES)
        return _is_tag(file, offset) or (len(rest) < _MAX_PADDING_BYTES and not any(rest))


def is_chunked(signature: bytes) -> bool:
    return signature in _CONTAINERS


def _read_range(file: IO[bytes], start: int, stop: int) -> bytes:
    file.seek(start)
    return file.read(stop - start)


def _is_tag(file: IO[bytes], offset: int) -> bool:
    """Return whether an ID3 or APE tag starts at `offset`. Tag editors append one outside any chunk."""
    return bool(_APPENDED_TAG.match(_read_range(file, offset, offset + 129)))


class _PatchedFile(FileIO):
    """The first `size` bytes of the file at `path`, with the bytes of `patches` substituted at their offsets."""

    def __init__(self, path: Path, size: int, patches: dict[int, bytes]) -> None:
        super().__init__(path)
        self._size = size
        self._patches = {offset + i: byte for offset, patch in patches.items() for i, byte in enumerate(patch)}

    def seek(self, offset: int, whence: int = 0, /) -> int:
        return super().seek(self._size + offset) if whence == 2 else super().seek(offset, whence)

    def readinto(self, buffer: Any, /) -> int:
        start, view = self.tell(), memoryview(buffer)
        byte_count = super().readinto(view[: max(0, self._size - start)]) or 0
        for offset, byte in self._patches.items():
            if start <= offset < start + byte_count:
                view[offset - start] = byte
        return byte_count
