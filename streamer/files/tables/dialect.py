"""Detects a text table's dialect: its separator, its decimal separator, its header and its first data row."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from streamer.errors import InputError
from streamer.files.tables.header import HeaderSearch, Row
from streamer.files.tables.number_format import has_decimal_comma

END_MARKER = "END_DATA"
"""The line that follows the data of a WOCE exchange file."""
_MIN_SEPARATOR_LINES = 10


@dataclass(frozen=True)
class Dialect:
    separator: str
    has_decimal_comma: bool
    preamble: list[str]
    """The lines above the header, such as titles and comments."""
    header: Row | None
    header_line: int | None
    """The line number of the header, counted from 1."""
    subheader_rows: list[Row]
    """The rows between the header and the data. The first contains the units."""
    column_count: int
    first_data_line: int
    """The line number of the first data row, counted from 1."""
    has_single_quotes: bool
    """Whether any leading data cell starts with a single quote, which the CSV parser keeps."""
    needs_bom: bool = False
    """Whether UTF-8 output needs a byte-order mark for a spreadsheet to display it as it displayed the input."""
    is_space_aligned: bool = False
    """Whether the columns were separated by runs of spaces, which were converted to tabs."""
    line_count: int = 0
    """The number of data lines, including blank ones."""

    @property
    def is_woce_exchange(self) -> bool:
        return bool(self.preamble and re.match(r"(CTD|BOTTLE),\d{8}", self.preamble[0]))


def detect_separator(lines: list[str]) -> str:
    """Return the first candidate separator that most of `lines` contain outside quotes.

    Only the last quarter of many `lines` counts, since the rest may be a preamble. Tab and semicolon take precedence
    over comma, which may be a decimal separator.
    """
    if hint := re.match(r'"?sep=(.)', "".join(lines[:1])):
        return hint[1]
    unquoted_lines = [re.sub(r'"[^"]*"', "x", line).strip(" \n") for line in lines if line.strip() and line[0] != "#"]
    unquoted_lines = unquoted_lines[-max(len(unquoted_lines) // 4, _MIN_SEPARATOR_LINES) :]
    return next(
        (
            separator
            for separator in "\t;,| "
            if 2 * sum(separator in line for line in unquoted_lines) > len(unquoted_lines)
        ),
        ",",
    )


def detect_dialect(path: Path, lines: list[str], separator: str, has_header: bool, header_line: int | None) -> Dialect:
    """Return the dialect of a table that starts with `lines`.

    `has_header` forces a header, even a numeric one. `header_line` is its 1-based line number, if the user gave it.
    """
    skipped_count = header_line - 1 if header_line else 0
    parser = csv.reader(lines[skipped_count:], delimiter=separator, skipinitialspace=True)
    rows, line_offsets = [], [skipped_count]
    for row in parser:
        rows.append(row)
        line_offsets.append(skipped_count + parser.line_num)
    if header_line and not (rows and any(rows[0])):
        raise InputError(f"{path}: --header-row {header_line} is a blank line, or is past the end of the file")
    if not any(rows):
        raise InputError(f"{path}: the table has no rows")
    search = HeaderSearch(path, rows, line_offsets)
    header_index, data_index = (0, search.skip_subheaders(0)) if header_line else search.find_header(has_header)
    start_index = data_index if header_index is None else header_index
    return Dialect(
        separator,
        has_decimal_comma(path, rows[data_index:], separator),
        lines[: line_offsets[start_index]],
        None if header_index is None else rows[header_index],
        None if header_index is None else line_offsets[header_index] + 1,
        [row for row in rows[start_index + 1 : data_index] if any(row)],
        max(map(len, rows[start_index:])),
        line_offsets[data_index] + 1,
        any(cell.startswith("'") for row in rows[data_index:] for cell in row),
    )
