"""Detects the character encoding of text files."""

from pathlib import Path

import chardet

from streamer import limits
from streamer.errors import InputError

PROBE_BYTES = 1 << 18
"""The length of the start of a file from which its encoding is detected."""
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def detect_encoding(data: bytes) -> str | None:
    """Return the codec of `data`, the start of a file, or None unless it is UTF-8, UTF-16 or Windows-1252 text."""
    return chardet.detect(
        data, max_bytes=PROBE_BYTES, compat_names=False, include_encodings=_ENCODINGS, no_match_encoding=None
    )["encoding"]


def read_text_file(path: Path) -> str:
    """Return the decoded text of a small hand-written file, such as a settings or SDP file."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.stat().st_size > limits.MAX_SETTINGS_BYTES:
        raise InputError(
            f"{path}: has {path.stat().st_size} bytes, but a settings file may have {limits.MAX_SETTINGS_BYTES} at most"
        )
    if (encoding := detect_encoding(path.read_bytes())) is None:
        raise InputError(f"{path}: not a text file")
    return path.read_text(encoding, "replace")
