"""Readers and writers for audio, tables, arrays, vendor formats and recordings.

Every format is read as blocks by a `Reader`, selected from the registry in `formats`. A format's library is
imported on first use.
"""

import logging
from os import PathLike
from pathlib import Path
from typing import Any

from streamer.errors import InputError, escape_text
from streamer.files.formats import find_format, is_bag_directory, load_handler, require_format
from streamer.files.outputs import OutputGuard
from streamer.files.reader import Reader, ReadOptions
from streamer.files.sink import FileSink
from streamer.types import Block

__all__ = ["Reader", "open_parts", "open_reader", "open_sink", "read_file", "select_main_part"]

log = logging.getLogger(__name__)


def open_parts(path: str | PathLike[str], **options: Any) -> list[Reader]:
    """Return a reader for each independently repaired part of the file, the main part first.

    `options` are the fields of `ReadOptions`.
    """
    path = Path(path)
    if not (path.is_file() or is_bag_directory(path)):
        raise InputError(f"{path}: {'is a directory, not a file' if path.is_dir() else 'no such file'}")
    file_format = require_format(path, "read", lambda entry: entry.reader, find_format(path))
    reader_class: type[Reader] = load_handler(file_format.reader)
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path}: the file is empty")
    read_options = ReadOptions(**options)
    read_options.check_supported(path, reader_class.supported_options)
    return reader_class.create_part_readers(path, read_options)


def open_reader(path: str | PathLike[str], **options: Any) -> Reader:
    """Return the reader of the file's main part."""
    return select_main_part(open_parts(path, **options))


def select_main_part(parts: list[Reader]) -> Reader:
    """Return the first of a file's `parts`. If it is one of several streams, log which."""
    main_part = parts[0]
    if len(parts) > 1 and find_format(main_part.path).has_streams:
        log.warning(
            "%s has %d streams: using the largest, %s; --stream selects another",
            main_part.path,
            len(parts),
            escape_text(main_part.part_name),
        )
    return main_part


def read_file(path: str | PathLike[str], **options: Any) -> Block:
    """Return all frames of the file's main part as one block."""
    return open_reader(path, **options).read_all()


def open_sink(path: str | PathLike[str], guard: OutputGuard | None = None) -> FileSink:
    """Return a sink that streams blocks and their flags to `path`. The file is created with the first frame.

    `guard` has reserved `path`. By default the sink has its own, which it closes.
    """
    file_format = require_format(Path(path), "stream to", lambda entry: entry.stream_writer)
    return FileSink(Path(path), load_handler(file_format.stream_writer), guard)
