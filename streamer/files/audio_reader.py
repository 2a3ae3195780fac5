"""Reads audio files through libsndfile, to their actual end, and carries their metadata to an audio output."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import soundfile

from streamer.errors import InputError
from streamer.files.audio import SAMPLE_FORMATS
from streamer.files.audio_chunks import ChunkedFile, is_chunked
from streamer.files.block import FileBlock
from streamer.files.flac_blocks import FlacFile
from streamer.files.formats import find_output_format
from streamer.files.metadata import MetadataItems
from streamer.files.reader import Reader, ReadOptions, check_size, get_block_length, translate_parse_errors
from streamer.files.sidecars import SidecarReader
from streamer.files.sink import write_with_stream_writer
from streamer.types import Layout

log = logging.getLogger(__name__)

_QUANTIZATION_STEPS = {"ULAW": 8, "ALAW": 16, "FLOAT": 2**-23, "DOUBLE": 2**-23}
"""The smallest quantisation step of each subtype for which it is not 1. Floats are assumed to come from 24-bit PCM."""
_UNKNOWN_LENGTH = (1 << 63) - 1


class _SequentialSoundFile(soundfile.SoundFile):  # type: ignore[misc]
    """Stops soundfile from seeking after each read, which fails in a FLAC file of unknown length."""

    def seekable(self) -> bool:
        return False


class AudioReader(Reader):
    default_profile = "music"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        with translate_parse_errors(path, "audio"):
            with path.open("rb") as header:
                self.container: ChunkedFile | FlacFile | None = (
                    ChunkedFile(path) if is_chunked(header.read(4)) else None
                )
            with self._open_samples() as file:
                dtype, bit_depth = SAMPLE_FORMATS.get(file.subtype, SAMPLE_FORMATS["PCM_16"])
                self.layout = Layout(file.channels, np.dtype(dtype), file.samplerate, bit_depth=bit_depth)
                self.quantization_step = _QUANTIZATION_STEPS.get(file.subtype, 1)  # padding bits are detected later
                frame_count, is_flac = file.frames, file.format == "FLAC"
            if is_flac:
                self.container = FlacFile(path)
            self.frame_count = frame_count = self._count_frames() if frame_count == _UNKNOWN_LENGTH else frame_count
        if isinstance(self.container, ChunkedFile) and self.container.stated_size != self.container.data_size:
            log.warning(
                "%s: the header states %d bytes of audio, but the file has %d; all %d frames are read",
                path,
                self.container.stated_size,
                self.container.data_size,
                frame_count,
            )
        check_size(path, frame_count, self.layout.channel_count, self.layout.dtype)
        self._sidecars = SidecarReader(path, frame_count, self.layout.channel_count)

    def __iter__(self) -> Iterator[FileBlock]:
        with translate_parse_errors(self.path, "audio"), self._open_samples() as file:
            for frame_slice in self.iter_block_slices():
                samples = file.read(frame_slice.stop - frame_slice.start, self.layout.dtype.name, always_2d=True)
                if len(samples) < frame_slice.stop - frame_slice.start:
                    raise InputError(
                        f"{self.path}: ends after {frame_slice.start + len(samples)} of {self.frame_count} frames"
                    )
                yield self._sidecars.attach_arrays(FileBlock(self.layout, samples), frame_slice)

    def list_metadata(self) -> MetadataItems:
        return super().list_metadata() | (self.container.list_metadata() if self.container else {})

    @contextmanager
    def _open_samples(self) -> Iterator[soundfile.SoundFile]:
        patched_file = self.container.open_patched_file() if isinstance(self.container, ChunkedFile) else None
        with patched_file or nullcontext(self.path) as source, _SequentialSoundFile(source) as file:
            yield file

    def _count_frames(self) -> int:
        """Decode a file whose header has no frame count. Only its last encoded frame may be incomplete."""
        layout = self.layout
        with self.path.open("rb") as source, _SequentialSoundFile(source) as file:
            try:
                while len(file.read(get_block_length(layout.channel_count), layout.dtype.name)):
                    check_size(self.path, file.tell(), layout.channel_count, layout.dtype)
            except soundfile.LibsndfileError:
                if source.read(1):
                    raise
                log.warning("%s: is truncated; its %d complete frames are read", self.path, file.tell())
            return file.tell()


def rewrite_audio(path: Path, reader: AudioReader, blocks: Iterable[FileBlock]) -> None:
    """Write an audio file with the metadata of the input that its format can store."""
    write_with_stream_writer(path, reader, blocks)
    stored_metadata = find_output_format(path).stored_metadata
    if reader.container and any(kind & stored_metadata for kind in reader.container.list_metadata().values()):
        samples_path = path.replace(path.with_suffix(".samples"))
        with path.open("wb") as output:
            reader.container.copy_metadata(samples_path, output)
        samples_path.unlink()
