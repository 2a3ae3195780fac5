"""Copies a text table's data rows (its *body*) to a separate file, normalised to the one format that DuckDB reads."""

import copy
import csv
import logging
import re
from itertools import islice
from pathlib import Path
from typing import TextIO

from streamer import limits
from streamer.errors import InputError, escape_text
from streamer.files.column_names import make_ancillary_name
from streamer.files.encoding import PROBE_BYTES, detect_encoding
from streamer.files.tables.dialect import END_MARKER, Dialect, detect_dialect, detect_separator

log = logging.getLogger(__name__)

_MAX_PROBE_LINES = 500  # for dialect detection
_MAX_PROBE_CHARACTERS, _MIN_PROBE_LINES = 1 << 17, 20  # a wide table needs fewer lines
_CHUNK_CHARACTERS = 1 << 20
_FLAG_SUFFIX = make_ancillary_name("", "flag")
_QUOTED_TEXT = re.compile('"[^"]*"')
_CODE_FENCE = re.compile(r" *(```|~~~)[`~]*\w*\s*")
"""A Markdown code fence, which may surround a table that was copied from a web page or a chat."""


def extract_body(path: Path, text_path: Path, body_path: Path, has_header: bool, header_line: int | None) -> Dialect:
    """Copy the data rows of `text_path` to `body_path` in UTF-8 with LF line endings, and return the table's dialect.

    `text_path` is the input `path`, or its conversion to text.
    Space-aligned columns are converted to tab-separated ones. The last two parameters are `detect_dialect`'s.
    """
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_BYTES))
    with text_path.open("rb") as file:
        head = file.read(PROBE_BYTES)
    if (encoding := detect_encoding(head)) is None:
        raise InputError(f"{path}: not a text table in UTF-8, UTF-16 or Windows-1252")
    needs_bom = encoding != "utf-8" and not head.decode(encoding, "ignore").isascii()
    try:
        with text_path.open(encoding=encoding) as source, body_path.open("w", encoding="utf-8", newline="") as body:
            skipped_lines = list(islice(source, header_line - 1 if header_line else 0))
            lines = _read_probe_lines(source)
            separator = detect_separator([line for line in lines if not _CODE_FENCE.fullmatch(line)])
            if is_space_aligned := separator == " ":
                separator, lines = "\t", list(map(_convert_spaces_to_tabs, lines))
            lines = skipped_lines + lines
            dialect = detect_dialect(path, lines, separator, has_header, header_line)
            line_count, last_rows = _copy_rows(
                "".join(lines[dialect.first_data_line - 1 :]), source, body, is_space_aligned
            )
            body.write(last_rows := _trim_trailing_rows(_trim_truncated_row(path, last_rows, dialect), separator))
            line_count += last_rows.count("\n")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: starts as {encoding} text, but has invalid bytes later ({error.reason}); save it as UTF-8"
        ) from error
    except csv.Error as error:
        raise InputError(f"{path}: not a table: {error}") from error
    preamble = [line for line in dialect.preamble if not _CODE_FENCE.fullmatch(line)]
    return copy.replace(
        dialect, preamble=preamble, needs_bom=needs_bom, is_space_aligned=is_space_aligned, line_count=line_count
    )


def _read_probe_lines(source: TextIO) -> list[str]:
    lines, character_count = [], 0
    while line := source.readline(limits.MAX_ROW_BYTES):
        lines.append(line)
        character_count += len(line)
        if len(lines) >= (_MAX_PROBE_LINES if character_count < _MAX_PROBE_CHARACTERS else _MIN_PROBE_LINES):
            break
    return lines


def _copy_rows(pending_text: str, source: TextIO, body: TextIO, is_space_aligned: bool) -> tuple[int, str]:
    """Write `pending_text` and the rest of `source` to `body`, except for the last chunk, which needs trimming.

    Return the number of lines written, and that chunk.
    """
    line_count = 0
    while chunk := source.read(_CHUNK_CHARACTERS) + source.readline(limits.MAX_ROW_BYTES):
        if len(chunk) >= _CHUNK_CHARACTERS:
            body.write(pending_text)
            line_count, pending_text = line_count + pending_text.count("\n"), ""
        pending_text += _convert_spaces_to_tabs(chunk) if is_space_aligned else chunk
    return line_count, pending_text


def _trim_truncated_row(path: Path, text: str, dialect: Dialect) -> str:
    """Return `text` without the end of a row whose writing was interrupted, as by a crash or a full disk.

    Such a row is the last, has no line ending, and has fewer cells than all rows before it. Its last cell may be a
    truncated number. If the row lacks flags, none of its values is known to be a measurement.
    """
    *complete_lines, last_line = text.rsplit("\n", _MIN_PROBE_LINES + 1)[-_MIN_PROBE_LINES - 1 :]
    if not re.search(r"\d", last_line) or last_line.count('"') % 2:  # a quoted cell may span lines
        return text
    *cell_counts, last_count = (
        _QUOTED_TEXT.sub("", line).count(dialect.separator) + 1 for line in (*complete_lines, last_line) if line.strip()
    )
    if last_count >= min(cell_counts, default=len(dialect.header or ())):
        return text
    lacks_flags = any(name.endswith(_FLAG_SUFFIX) for name in (dialect.header or [])[last_count - 1 :])
    kept_length = 0 if lacks_flags else last_line.rfind(dialect.separator) + 1
    if ignored_text := last_line[kept_length:]:
        log.warning('%s: the last row is truncated, so "%s" is ignored', path, escape_text(ignored_text))
    return text[: len(text) - len(ignored_text)]


def _trim_trailing_rows(text: str, separator: str) -> str:
    """Return `text` without an end marker, a closing code fence, or the trailing empty rows that spreadsheets add."""
    if END_MARKER in text:
        text = re.split(rf"(?m)^{END_MARKER}\b", text)[0]
    end = len(text.rstrip(separator + " \n"))
    last_line_start = text.rfind("\n", 0, end) + 1
    if _CODE_FENCE.fullmatch(text, last_line_start, end):
        end = len(text[:last_line_start].rstrip(separator + " \n"))
    return text[:end] + text[end:].partition("\n")[0] + "\n" if end else ""


def _convert_spaces_to_tabs(text: str) -> str:
    if "\xa0" in text:  # between digits, a no-break space separates thousands
        text = re.sub(r"(?<!\d)\xa0|\xa0(?!\d)", " ", text)
    return re.sub(" +", "\t", re.sub(r"(?m)^(# )? *| +$", "", text))
