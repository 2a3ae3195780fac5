"""Loads text and Parquet tables into DuckDB, which spills to disk, so a table may be larger than memory.

The SQL view `cells` has the file's columns as c0, c1, ...: unparsed text, or Parquet's own types. The SQL table
`numbers` has the same columns as doubles: NaN where a cell is missing, and NULL where it is not a number.
"""

import re
import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, compress, islice
from operator import add
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from streamer.channels import NodataEntry, find_channels, is_validity_name
from streamer.containers.columns import is_time_name
from streamer.containers.tabular.column_roles import BOOLEAN_WORDS
from streamer.containers.time.cells import quote_sql
from streamer.containers.time.time_search import PROBE_ROW_COUNT
from streamer.errors import InputError, StreamerError, escape_text
from streamer.files.column_names import replace_empty_names
from streamer.files.formats import find_format, load_handler
from streamer.files.reader import check_size
from streamer.files.tables.body import extract_body
from streamer.files.tables.dialect import Dialect
from streamer.files.tables.number_format import build_parse_number_sql
from streamer.files.tables.parquet_view import create_parquet_view
from streamer.files.tables.text_view import MIN_WIDE_COLUMNS, check_quotes_closed, create_text_view, iter_line_numbers
from streamer.times import DEFAULT_TIME_ZONE
from streamer.types import MAX_EXACT_INTEGER, Samples

_BASE_MEMORY_MB, _MEMORY_MB_PER_COLUMN = 250, 2  # DuckDB spills to disk above this limit
_MAX_PREAMBLE_ROWS = 30
_MAX_COLUMNS_PER_QUERY = 64  # query planning time is quadratic in the number of aggregates
_NUMERIC_SQL_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)")
_INTEGER_DTYPES = {
    f"{prefix}{sql_type}": np.dtype(f"{prefix.lower()}int{bit_count}")
    for prefix in ("", "U")
    for sql_type, bit_count in (("TINYINT", 8), ("SMALLINT", 16), ("INTEGER", 32), ("BIGINT", 64))
}


class Table:
    """A table's cells. Rows and columns are indexed from 0. Blank lines are rows only in a single-column table."""

    row_count: int

    def __init__(
        self,
        path: Path,
        has_header: bool = False,
        header_line: int | None = None,
        nodata: Sequence[NodataEntry] = (),
        validity_fields: Sequence[str] = (),
        stream_name: str | None = None,
    ) -> None:
        """Load `path`. `has_header` forces a header even if it is numeric. The others are as in `ReadOptions`."""
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        self.path, self.temp_directory = path, Path(tempfile.mkdtemp(prefix="streamer-"))
        weakref.finalize(self, shutil.rmtree, self.temp_directory, ignore_errors=True)
        self.body_path = self.temp_directory / "body"
        self.dialect: Dialect | None = None
        """None for Parquet."""
        self.has_key_value_metadata = False
        """Whether a Parquet file has metadata besides its schema."""
        self.rounded_names: list[str] = []
        """The Parquet columns that have more digits than DuckDB's types: wide decimals and legacy timestamps."""
        self._skips_empty_rows, self._nodata, self._validity_fields = False, nodata, validity_fields
        self.database = duckdb.connect(
            config={
                "threads": 1,
                "temp_directory": str(self.temp_directory / "spill"),
                "autoinstall_known_extensions": False,
                # The queries are simple scans, and on a wide table these optimiser passes take longer than the scan.
                "disabled_optimizers": "common_subexpressions, expression_rewriter, column_lifetime",
            }
        )
        self.run_query(f"SET TimeZone = '{DEFAULT_TIME_ZONE}'; SET enable_progress_bar = false")
        is_parquet = path.suffix.lower() == ".parquet"
        if is_parquet and header_line:
            raise InputError(f"{path}: --header-row does not apply to Parquet, which stores its column names")
        if is_parquet:
            view = create_parquet_view(self.run_query, path, self.temp_directory)
            raw_names, self.has_key_value_metadata, self.rounded_names = view
        else:
            raw_names = self._open_text(has_header, header_line, stream_name)
        self.column_names = tuple(name.strip().removeprefix("# ") for name in raw_names)
        units: list[str] = self.dialect.subheader_rows[0] if self.dialect and self.dialect.subheader_rows else []
        self.units = tuple(unit.strip(" []()-") for unit in units + [""] * (len(raw_names) - len(units)))
        self.sql_types = tuple(row[1] for row in self.run_query("DESCRIBE cells"))
        self.run_query(f"SET memory_limit = '{_BASE_MEMORY_MB + _MEMORY_MB_PER_COLUMN * len(raw_names)}MB'")
        self._parse_numbers()
        if self.dialect and self.row_count < self.dialect.line_count:
            check_quotes_closed(path, self.body_path, self.dialect)
        if self.dialect and self.dialect.is_space_aligned:
            self._check_row_lengths()
        if not self.row_count:
            raise InputError(f"{path}: the table has no rows")

    def run_query(self, sql: str) -> list[Any]:
        with self._translate_errors():
            return self.database.execute(sql).fetchall()

    def stream_query(self, sql: str, batch_size: int) -> Iterator[Any]:
        """Yield the result of `sql` as Arrow record batches of up to `batch_size` rows."""
        with self._translate_errors():
            yield from self.database.sql(sql).to_arrow_reader(batch_size)

    def aggregate_columns(
        self, columns: Sequence[int], build_sql: Callable[[str], str], from_clause: str = "numbers"
    ) -> list[Any]:
        """Return one aggregate for each of `columns`. `build_sql` maps a column's SQL name to the expression."""
        if len(columns) >= MIN_WIDE_COLUMNS and len({self.sql_types[column] for column in columns}) == 1:
            # Each query takes time in proportion to the table's width, so the columns are stacked for a single one.
            cell_list = ", ".join(f"c{column}" for column in columns)
            stacked_sql = f"SELECT unnest([{cell_list}]) AS cell, unnest(range({len(columns)})) AS i FROM {from_clause}"
            if rows := self.run_query(f"SELECT {build_sql('cell')} FROM ({stacked_sql}) GROUP BY i ORDER BY i"):
                return [result for (result,) in rows]
        select_lists = (
            ", ".join(build_sql(f"c{column}") for column in batch)
            for batch in batched(columns, _MAX_COLUMNS_PER_QUERY, strict=False)
        )
        return [result for sql in select_lists for result in self.run_query(f"SELECT {sql} FROM {from_clause}")[0]]

    def find_column(self, column_name: str) -> int:
        """Return the index of `column_name`. An exact match takes precedence over a case-insensitive one."""
        for names, key in (
            (self.column_names, column_name),
            ([name.lower() for name in self.column_names], column_name.lower()),
        ):
            if key in names:
                return names.index(key)
        raise InputError(
            f'{self.path}: no column "{escape_text(column_name)}"; '
            f"the columns are {escape_text(', '.join(self.column_names))}"
        )

    def describe_header(self) -> str:
        """Return the summary's phrase for the source of the column names."""
        if not self.dialect:
            return "column names from the Parquet schema"
        return f"header row {self.dialect.header_line}" if self.dialect.header_line else "no header row"

    def is_numeric(self, column: int) -> bool:
        """Return whether `column` has at least one number, and no more text cells than numbers."""
        return self.number_counts[column] >= max(self.text_counts[column], 1)

    def read_numbers(self, columns: Sequence[int], row_slice: slice = slice(None)) -> Samples:
        """Return `columns` with shape (rows, columns) and NaN for missing cells. Any other text raises `InputError`."""
        self.require_numbers(columns)
        return self.fetch_rows("numbers", [f"c{column}" for column in columns], row_slice)

    def read_text(self, column: int) -> list[str]:
        """Return the unparsed cells of `column`, without leading and trailing spaces."""
        return [cell for (cell,) in self.run_query(f"SELECT coalesce(trim(c{column}::VARCHAR), '') FROM cells")]

    def read_cell(self, row: int, column: int) -> str:
        return self.run_query(f"SELECT coalesce(c{column}::VARCHAR, '') FROM cells LIMIT 1 OFFSET {row}")[0][0]

    def format_location(self, row: int, column: int | None = None) -> str:
        """Return the file name, the line of `row` and the name of `column`, for a message. This rereads the file."""
        location = (
            f"line {next(islice(iter_line_numbers(self.body_path, self.dialect, self._skips_empty_rows), row, None))}"
            if self.dialect
            else f"row {row + 1}"
        )
        return f"{self.path}, {location}" + (
            "" if column is None else f', column "{escape_text(self.column_names[column])}"'
        )

    def require_numbers(self, columns: Sequence[int]) -> None:
        for column in columns:
            if self.text_counts[column]:
                ((row,),) = self.run_query(f"SELECT min(rowid) FROM numbers WHERE c{column} IS NULL")
                raise InputError(self.describe_first_text_cell(column) + self.format_header_hint(row))

    def format_header_hint(self, row: int) -> str:
        """Return the end of the message for an invalid cell in `row`, which may be part of an undetected preamble."""
        is_near_header = self.dialect and row < min(_MAX_PREAMBLE_ROWS, self.row_count / 2)
        return "; if the column names are on another line, pass --header-row" if is_near_header else ""

    def describe_first_text_cell(self, column: int) -> str:
        """Return an error message for the first cell of `column` that is neither a number nor missing."""
        ((row,),) = self.run_query(f"SELECT min(rowid) FROM numbers WHERE c{column} IS NULL")
        return f'{self.format_location(row, column)}: "{escape_text(self.read_cell(row, column))}" is not a number'

    def check_exact_as_double(self, columns: Sequence[int], hint: str) -> None:
        """Raise `InputError`, ending in `hint`, if `columns` contain an integer of up to 64 bits that a double rounds.

        Serial numbers and nanosecond timestamps are typical cases.
        """
        in_inexact_range = f"BETWEEN {MAX_EXACT_INTEGER} AND {2**64}"
        for column in compress(
            columns, self.aggregate_columns(columns, lambda cell: f"bool_or(abs({cell}) {in_inexact_range})")
        ):
            text_sql = f"cells.c{column}::VARCHAR"
            ((row,),) = self.run_query(
                rf"""SELECT min(numbers.rowid) FROM numbers POSITIONAL JOIN cells
                WHERE abs(numbers.c{column}) {in_inexact_range} AND regexp_full_match({text_sql}, ' *[-+]?\d+ *')
                    AND try_cast({text_sql} AS HUGEINT) <> try_cast(numbers.c{column} AS HUGEINT)"""
            )
            if row is not None:
                number = self.read_cell(row, column).strip()
                raise InputError(f"{self.format_location(row, column)}: this output would round {number}; {hint}")

    def fetch_rows(self, table_name: str, expressions: Sequence[str], row_slice: slice) -> Samples:
        """Evaluate the SQL `expressions` on `row_slice` of `table_name`. The result has shape (rows, expressions)."""
        start, stop, _ = row_slice.indices(self.row_count)
        select_list = ", ".join(f"{expression} AS f{index}" for index, expression in enumerate(expressions))
        with self._translate_errors():
            cursor = self.database.execute(
                f"SELECT {select_list} FROM {table_name} WHERE rowid >= {start} AND rowid < {stop}"
            )
            return np.array(list(cursor.fetchnumpy().values())).T

    def has_empty_rows(self) -> bool:
        """Return whether a text table has a row in which every cell is missing."""
        if not self.dialect or self.row_count in map(add, self.number_counts, self.text_counts, strict=False):
            return False
        all_missing = " AND ".join(f"isnan(c{column})" for column in range(len(self.column_names)))
        return bool(self.run_query(f"SELECT 1 FROM numbers WHERE {all_missing} LIMIT 1"))

    def skip_empty_rows(self) -> None:
        """Drop rows that contain only separators."""
        if self.dialect and self.has_empty_rows():
            self._skips_empty_rows = True
            create_text_view(self.run_query, self.body_path, self.dialect, skips_empty_rows=True)
            self._parse_numbers()

    def build_number_sql(self, column: int, cell_sql: str = "") -> str:
        """Return the SQL expression that computes `column` of `numbers` from `cells`, or from `cell_sql`.

        Text no-data values are missing, and the words for true and false are 1 and 0 in a validity field.
        """
        cell_sql = cell_sql or f"c{column}"
        name, text_sql, branches = self.column_names[column], f"trim({cell_sql}::VARCHAR)", []
        for key, value in self._nodata:
            if isinstance(value, str) and (not key or column in find_channels(key, self.column_names)):
                branches.append(f"WHEN {text_sql} = {quote_sql(value)} THEN 'nan'::DOUBLE")
        if is_validity_name(name) or name in self._validity_fields:
            branches += (
                f"WHEN lower({text_sql}) = '{word}' THEN {value}::DOUBLE" for word, value in BOOLEAN_WORDS.items()
            )
        parse_sql = self._build_parse_sql(column, cell_sql)
        return f"CASE {' '.join(branches)} ELSE {parse_sql} END" if branches else parse_sql

    def find_integer_dtypes(self, columns: Sequence[int]) -> dict[int, np.dtype[Any]]:
        """Return the dtype of each of `columns` that has an integer type, or whole numbers without a decimal point."""
        if not self.dialect:
            return {column: dtype for column in columns if (dtype := _INTEGER_DTYPES.get(self.sql_types[column]))}
        for from_clause, predicate in (
            (
                f"(FROM cells LIMIT {PROBE_ROW_COUNT})",
                r"NOT coalesce(bool_or(regexp_matches({0}, '[.,]\d|\d[.eE]')), false)",
            ),
            ("numbers", "bool_and(isnan({0}) OR ({0} = floor({0}) AND abs({0}) < 9e18)) AND bool_or(isfinite({0}))"),
        ):
            columns = list(compress(columns, self.aggregate_columns(columns, predicate.format, from_clause)))
        return dict.fromkeys(columns, np.dtype(np.int64))

    def _build_parse_sql(self, column: int, cell_sql: str) -> str:
        if _NUMERIC_SQL_TYPE.fullmatch(self.sql_types[column]):
            return f"coalesce({cell_sql}::DOUBLE, 'nan')"
        if not self.dialect:
            return f"CASE WHEN {cell_sql} IS NULL THEN 'nan'::DOUBLE END"
        if self.dialect.has_single_quotes and is_time_name(self.column_names[column]):  # such as '093000'
            cell_sql = f"replace({cell_sql}, '''', '')"
        return build_parse_number_sql(cell_sql, self.dialect.has_decimal_comma)

    def _open_text(self, has_header: bool, header_line: int | None, stream_name: str | None) -> list[str]:
        """Create the view `cells`, and return the column names."""
        check_size(self.path, self.path.stat().st_size, 1, np.dtype(np.uint8))
        text_path = self.path
        if converter := find_format(self.path).converter:
            load_handler(converter)(self.path, text_path := self.temp_directory / "text", stream_name)
        self.dialect = dialect = extract_body(self.path, text_path, self.body_path, has_header, header_line)
        check_size(self.path, 1, dialect.column_count, np.dtype(np.float64))
        create_text_view(self.run_query, self.body_path, dialect)
        if dialect.header is None:
            return replace_empty_names([""] * dialect.column_count)
        return dialect.header + [""] * (dialect.column_count - len(dialect.header))

    def _check_row_lengths(self) -> None:
        """Raise `InputError` for a short row in a space-aligned table, where a blank cell shifts later cells left.

        The last row is exempt, since it may be truncated.
        """
        last_column = max(filter(self.is_numeric, range(len(self.sql_types))), default=0)
        subquery = f"SELECT row_number() OVER () - 1 AS row_index, c{last_column} FROM cells"
        ((row,),) = self.run_query(
            f"SELECT min(row_index) FROM ({subquery}) WHERE c{last_column} IS NULL AND row_index < {self.row_count - 1}"
        )
        if row is not None:
            raise InputError(
                f"{self.format_location(row)}: has too few cells, and in a space-separated table the blank one "
                "cannot be identified; write NaN in it"
            )

    def _build_numbers_query(self) -> str:
        """Return the query for `numbers`.

        DuckDB allocates a vector for each node of each expression, which is about 1 MB for a column's parser. In a wide
        table, the columns that are parsed alike therefore share one parser, which is applied to a list of their cells.
        """
        columns_by_sql, expressions, lists = defaultdict[str, list[int]](list), {}, ["*"]
        for column in range(len(self.sql_types)):
            expressions[column] = self.build_number_sql(column)
            columns_by_sql[self.build_number_sql(column, "cell")].append(column)
        for list_index, (sql, columns) in enumerate(columns_by_sql.items()):
            if self.dialect and len(columns) >= MIN_WIDE_COLUMNS:
                cell_list = ", ".join(f"c{column}" for column in columns)
                lists.append(f"list_transform([{cell_list}], lambda cell: {sql}) AS list{list_index}")
                expressions |= {column: f"list{list_index}[{index}]" for index, column in enumerate(columns, 1)}
        select_list = ", ".join(f"{sql} AS c{column}" for column, sql in expressions.items())
        return f"SELECT {select_list} FROM (SELECT {', '.join(lists)} FROM cells)"

    def _parse_numbers(self) -> None:
        """Create the table `numbers`, and count the text cells and the numbers in each column."""
        columns = range(len(self.sql_types))
        ((self.row_count,),) = self.run_query(f"CREATE OR REPLACE TABLE numbers AS {self._build_numbers_query()}")
        self.text_counts: list[int] = self.aggregate_columns(columns, lambda cell: f"{self.row_count} - count({cell})")
        self.number_counts: list[int] = self.aggregate_columns(
            columns, lambda cell: f"count(nullif(isnan({cell}), true))"
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.InvalidInputException, duckdb.ConversionException) as error:
            reason = str(error).partition("Error: ")[2]
            if self.dialect and (match := re.match(r"CSV Error on Line: (\d+)\n.*\n+(.*)", reason)):
                line_number = self.dialect.first_data_line + int(match[1]) - 1
                raise InputError(f"{self.path}, line {line_number}: {escape_text(match[2])}") from error
            raise InputError(f"{self.path}: cannot be read as a table: {reason.splitlines()[0]}") from error
        except duckdb.Error as error:
            raise StreamerError(f"{self.path}: {str(error).splitlines()[0]}") from error
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # DuckDB converts a KeyboardInterrupt to this
                raise KeyboardInterrupt from None
            raise
