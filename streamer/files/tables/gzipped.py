"""Decompresses a gzipped text table."""

import gzip
import zlib
from pathlib import Path

from streamer import limits
from streamer.errors import InputError
from streamer.files.truncation import warn_of_truncation

_CHUNK_BYTES = 1 << 20


def decompress_table(path: Path, text_path: Path, stream_name: str | None) -> None:
    """Write the content of `path` to `text_path`. Of a truncated file, write the complete lines."""
    with gzip.open(path) as source, text_path.open("wb") as text_file:
        line_end = 0
        try:
            while chunk := source.read1(_CHUNK_BYTES):
                if (index := max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))) >= 0:
                    line_end = text_file.tell() + index + 1
                if (size := text_file.tell() + len(chunk)) > limits.MAX_FILE_BYTES:
                    raise InputError(f"{path}: decompresses to over the limit of {limits.MAX_FILE_BYTES:,} bytes")
                if size - line_end > limits.MAX_ROW_BYTES:
                    raise InputError(f"{path}: not a text table: has a line of over {limits.MAX_ROW_BYTES:,} bytes")
                text_file.write(chunk)
        except EOFError:
            warn_of_truncation(path)
            text_file.truncate(line_end)
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path}: cannot be read as gzip: {error}") from error
