"""Presents the body of a text table to DuckDB as the view `cells`, and relates its rows to the lines of the file."""

import csv
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from streamer import limits
from streamer.containers.time.cells import quote_sql
from streamer.errors import InputError
from streamer.files.tables.dialect import Dialect

MIN_WIDE_COLUMNS = 256
"""From this column count on, queries are written so that DuckDB's cost per column is as low as possible."""


def create_text_view(
    run_query: Callable[[str], list[Any]], body_path: Path, dialect: Dialect, skips_empty_rows: bool = False
) -> None:
    sql_names = [f"c{column}" for column in range(dialect.column_count)]
    # Testing the first cell avoids the concatenation for most rows.
    row_filter = f"CASE WHEN c0 >= '!' THEN true ELSE trim(concat({', '.join(sql_names)})) <> '' END"
    if not skips_empty_rows:  # drop only lines of spaces
        row_filter = "true" if dialect.column_count == 1 else f"c0 IS NULL OR c1 IS NOT NULL OR {row_filter}"
    scan_sql = f"""FROM read_csv(
            {quote_sql(body_path)}, columns = {dict.fromkeys(sql_names, "VARCHAR")},
            auto_detect = false, header = false, hive_partitioning = false,
            sep = {quote_sql(dialect.separator)}, quote = '"', escape = '"', new_line = '\\n', null_padding = true,
            parallel = false, max_line_size = {limits.MAX_ROW_BYTES}, buffer_size = {2 * limits.MAX_ROW_BYTES}
        )"""
    if (
        dialect.column_count >= MIN_WIDE_COLUMNS
        and not skips_empty_rows
        and not run_query(f"SELECT 1 {scan_sql} WHERE trim(c0) = '' AND c1 IS NULL LIMIT 1")
    ):
        row_filter = "true"  # it would drop nothing, and allocate two vectors per column in every query
    run_query(f"CREATE OR REPLACE VIEW cells AS {scan_sql} WHERE {row_filter}")


def iter_line_numbers(body_path: Path, dialect: Dialect, skips_empty_rows: bool) -> Iterator[int]:
    """Yield the number of the input line on which each row of `cells` ends."""
    with body_path.open(encoding="utf-8", newline="") as body:
        parser = csv.reader(body, delimiter=dialect.separator)
        for row in parser:
            if "".join(row).strip() or dialect.column_count == 1 or (len(row) > 1 and not skips_empty_rows):
                yield dialect.first_data_line + parser.line_num - 1


def check_quotes_closed(path: Path, body_path: Path, dialect: Dialect) -> None:
    """Raise `InputError` for an unterminated quote, after which DuckDB silently drops all rows.

    A blank line is appended to the body: an unterminated quote makes it part of the last row.
    """
    parsed_line_count = 0
    with body_path.open(encoding="utf-8", newline="") as body, suppress(csv.Error):
        parser = csv.reader(chain(body, "\n"), delimiter=dialect.separator, skipinitialspace=True)
        for _ in parser:
            if parser.line_num > dialect.line_count:
                break
            parsed_line_count = parser.line_num
    if parsed_line_count < dialect.line_count:
        raise InputError(f"{path}, line {dialect.first_data_line + parsed_line_count}: unterminated quote")
