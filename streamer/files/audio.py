"""Writes audio files through libsndfile. Integer samples stay integers, so measured samples are bit-exact."""

from contextlib import closing
from pathlib import Path

import numpy as np
import soundfile

from streamer import limits
from streamer.errors import InputError
from streamer.files.atomic import reraise_as_os_error
from streamer.files.block import get_flags
from streamer.files.flac import FlacHeader
from streamer.files.npy import AppendableArray, get_frame_shape
from streamer.files.sidecars import get_sidecar_path
from streamer.types import Block, Layout

SAMPLE_FORMATS = {
    "PCM_16": ("int16", 0),
    "PCM_24": ("int32", 24),
    "PCM_32": ("int32", 0),
    "FLOAT": ("float32", 0),
    "DOUBLE": ("float64", 0),
}
"""The dtype and `Layout.bit_depth` of each writable libsndfile subtype. Any other subtype is read as 16-bit PCM."""
_MAX_WAV_BYTES = (1 << 32) - (1 << 16)  # a WAV's size fields are 32-bit, and include the header
_MAX_FLAC_CHANNELS, _MAX_FLAC_RATE = 8, 655_350
_SFC_SET_ADD_PEAK_CHUNK, _SFC_SET_UPDATE_HEADER_AUTO = 0x1050, 0x1061
_WRITE_ERRORS = soundfile.LibsndfileError, AssertionError  # soundfile reports a short write by an assertion


class AudioWriter:
    def __init__(self, path: Path, layout: Layout, frame_count: int | None = None) -> None:
        container, subtype = path.suffix[1:].upper(), _select_subtype(path, layout)
        if not layout.rate or layout.rate != round(layout.rate):
            raise InputError(
                f"{path.name}: audio requires an integer sample rate, but the rate is {layout.rate or 'unknown'}; "
                "write .npy or .csv instead"
            )
        max_channels = _MAX_FLAC_CHANNELS if container == "FLAC" else limits.MAX_AUDIO_CHANNELS
        if layout.channel_count > max_channels:
            raise InputError(
                f"{path.name}: {container} supports at most {max_channels} channels, not {layout.channel_count}"
            )
        if container == "FLAC" and layout.rate > _MAX_FLAC_RATE:
            raise InputError(
                f"{path.name}: FLAC output supports at most {_MAX_FLAC_RATE} Hz, not {layout.rate:.0f}; write .wav instead"
            )
        max_wav_frames = _MAX_WAV_BYTES // (layout.channel_count * (layout.bit_depth // 8 or layout.dtype.itemsize))
        if container == "WAV" and (frame_count or 0) > max_wav_frames:
            container = "RF64"
        self._frame_count, self._max_frames = 0, max_wav_frames if container == "WAV" else np.inf
        self._flags = AppendableArray(get_sidecar_path(path, "flags"), np.dtype(np.uint8), get_frame_shape(layout))
        with reraise_as_os_error(*_WRITE_ERRORS):
            self._file = soundfile.SoundFile(
                path, "w", round(layout.rate), layout.channel_count, subtype, format=container
            )
        # soundfile has no public API to update the header's length on each write. Other programs need it after a crash.
        soundfile._snd.sf_command(self._file._file, _SFC_SET_UPDATE_HEADER_AUTO, soundfile._ffi.NULL, 1)
        if container == "WAV":  # a float WAV's PEAK chunk has a timestamp, so two runs would write different bytes
            soundfile._snd.sf_command(self._file._file, _SFC_SET_ADD_PEAK_CHUNK, soundfile._ffi.NULL, 0)
        self._flac_header = FlacHeader(path) if container == "FLAC" else None

    def can_append(self, block: Block) -> bool:
        return self._frame_count + len(block) <= self._max_frames

    def write(self, block: Block) -> None:
        self._flags.append_frames(get_flags(block))
        with reraise_as_os_error(*_WRITE_ERRORS):
            self._file.write(block.samples)
        self._frame_count += len(block)
        if self._flac_header:
            self._flac_header.commit_frames(self._frame_count)

    def close(self) -> None:
        with closing(self._flags), reraise_as_os_error(*_WRITE_ERRORS):
            with self._file:
                if not self._flac_header and self._frame_count < self._flags.frame_count:  # the last write failed
                    self._file.truncate(self._frame_count)
            stored_count = self._flac_header.finish_file(self._frame_count) if self._flac_header else self._frame_count
            self._flags.limit_frames(stored_count)
            if stored_count < self._frame_count:  # libsndfile does not report the failure of FLAC's last write
                raise OSError("the disk may be full (incomplete write)")


def _select_subtype(path: Path, layout: Layout) -> str:
    """Return the libsndfile subtype that stores samples of `layout` losslessly in the format of `path`."""
    subtype = next(
        (name for name, encoding in SAMPLE_FORMATS.items() if encoding == (layout.dtype.name, layout.bit_depth)), None
    )
    if subtype is None or not soundfile.check_format(path.suffix[1:], subtype):
        suggested_suffix = ".wav" if subtype else ".npy"
        raise InputError(
            f"{path.name}: this format cannot hold {layout.dtype} samples exactly; write {suggested_suffix} instead"
        )
    return subtype
