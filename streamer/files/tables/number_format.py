"""Recognises and parses numbers and missing-value markers in text cells."""

import re
from collections.abc import Iterable
from pathlib import Path

from streamer.containers.time.cells import MISSING_PATTERN, quote_sql
from streamer.errors import InputError, escape_text

_UNICODE_MINUS = "\u2212"
_BUOY_MARKER = "MM"
"""A missing value in the files of the National Data Buoy Center. In a header it names the month."""
_MISSING_REGEX = re.compile(MISSING_PATTERN)
_NUMBER_OR_DATE_REGEX = re.compile(
    r"""[-+\u2212(]? [.,]?\d [\d.,\s]* (e[-+]?\d+)? \)? | [-+]?inf(inity)?  # a number
    | (.*\s)? \W? \d+ ([-/.:,] | [ -][a-z]{3,9}[ -]) \d .*              # a date, a time, or a number within text
    """,
    re.IGNORECASE | re.VERBOSE,
)


def classify_cell(cell: str) -> str:
    """Return a one-character code for `cell`: "0" for a number or a date, "a" for text, and " " for a missing value."""
    cell = cell.strip()
    return " " if _MISSING_REGEX.fullmatch(cell.lower()) else "0" if _NUMBER_OR_DATE_REGEX.fullmatch(cell) else "a"


def classify_row(row: list[str]) -> str:
    """Return the `classify_cell` code of each cell of `row`."""
    codes = "".join(map(classify_cell, row))
    if "0" not in codes:
        return codes
    return "".join(" " if cell.strip() == _BUOY_MARKER else code for cell, code in zip(row, codes, strict=True))


def has_decimal_comma(path: Path, rows: Iterable[list[str]], separator: str) -> bool:
    """Return whether the numbers in `rows` use a decimal comma.

    A cell such as 1,234 is ambiguous. If every cell with a comma is, a decimal point in another cell or a semicolon as
    `separator` decides; otherwise `InputError` is raised.
    """
    cells = [cell.strip().lstrip("-+" + _UNICODE_MINUS) for row in rows for cell in row]
    comma_cells = [cell for cell in cells if "," in cell and re.fullmatch(r"[\d.\s]*,\d+([eE][-+]?\d+)?", cell)]
    if not comma_cells:
        return False
    if not all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell) for cell in comma_cells):
        return True
    if any(re.fullmatch(r"[\d,]*\.\d+", cell) for cell in cells):
        return False
    if separator != ";":
        raise InputError(
            f'{path}: the comma in "{escape_text(comma_cells[0])}" may be a decimal or a thousands separator; '
            "save the table with decimal points"
        )
    return True


def build_parse_number_sql(cell_sql: str, decimal_comma: bool) -> str:
    """Return SQL that parses the text `cell_sql` as a double: NaN if it is missing, and NULL if it is not a number.

    If DuckDB's own cast fails, thousands separators and the Unicode minus sign are tried.
    """
    normalized_sql = f"replace(replace({cell_sql}, '.', ' '), ',', '.')" if decimal_comma else cell_sql
    thousands_separators = ", \u00a0\u202f"
    grouped_pattern = rf" *[-{_UNICODE_MINUS}]?(\d*|[1-9]\d{{0,2}}([{thousands_separators}]\d{{3}})+)(\.\d+)? *"
    return f"""CASE WHEN {cell_sql} IS NULL THEN 'nan'::DOUBLE ELSE coalesce(
        try_cast({normalized_sql} AS DOUBLE),
        CASE WHEN regexp_full_match(lower(trim({cell_sql})), {quote_sql(MISSING_PATTERN)}) THEN 'nan'::DOUBLE
             WHEN trim({cell_sql}) = '{_BUOY_MARKER}' THEN 'nan'::DOUBLE
             WHEN regexp_full_match({normalized_sql}, '{grouped_pattern}')
             THEN try_cast(translate({normalized_sql}, '{_UNICODE_MINUS}{thousands_separators}', '-') AS DOUBLE)
             END) END"""
