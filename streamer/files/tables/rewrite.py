"""Rewrites a table with its fills. Every other cell is copied from the input, not formatted from its parsed value."""

import shutil
from collections import Counter
from collections.abc import Iterable
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamer.containers.tabular.column_roles import QualityColumn
from streamer.containers.time.cells import quote_sql
from streamer.errors import InputError, escape_text
from streamer.files.block import FileBlock
from streamer.files.column_names import escape_formula, format_csv_row, make_ancillary_name, replace_empty_names
from streamer.files.tables.dialect import END_MARKER, Dialect
from streamer.files.tables.reader import TableReader
from streamer.files.tables.repairs import TableRepairs
from streamer.files.tables.table import Table
from streamer.files.tables.text_export import export_rows
from streamer.files.tables.time_format import build_local_time_sql
from streamer.flags import FILLED, REJECTED, UNFILLED


class _OutputColumn(NamedTuple):
    name: str
    sql: str
    unit: str = ""


class _CaseExpression(NamedTuple):
    """An SQL CASE with one branch. Each field is an SQL expression."""

    condition: str
    then: str
    otherwise: str

    def build_sql(self) -> str:
        return f"CASE WHEN {self.condition} THEN {self.then} ELSE {self.otherwise} END"


def write_table(path: Path, reader: TableReader, blocks: Iterable[FileBlock]) -> None:
    write_output = _write_parquet if path.suffix.lower() == ".parquet" else _write_text
    write_output(path, reader, TableRepairs(reader, blocks))


def _build_output_columns(
    reader: TableReader, repairs: TableRepairs, input_columns: list[_OutputColumn], decimal_separator: str | None
) -> list[_OutputColumn]:
    """Return `input_columns` with the fills applied, followed by any new ancillary columns.

    `decimal_separator` is None for Parquet output.
    """
    table, output_columns = reader.table, list(input_columns)
    names, name_counts = replace_empty_names(table.column_names), Counter(table.column_names)
    for column in repairs.flagged_columns:
        value_sql, ancillary_cases = _build_repair_sql(reader, column, input_columns[column].sql, decimal_separator)
        output_columns[column] = input_columns[column]._replace(sql=value_sql)
        if quality := reader.ancillary.quality.get(column):
            code_column = input_columns[quality.column]
            code_sql = _build_fill_code_sql(table, column, quality, code_column.sql)
            output_columns[quality.column] = code_column._replace(sql=code_sql)
        if column not in repairs.rejected_columns:
            del ancillary_cases["original"]
        for kind, case in ancillary_cases.items():
            if (ancillary_index := reader.ancillary.by_kind[kind].get(column)) is not None:
                existing_column = input_columns[ancillary_index]
                merged_sql = case._replace(otherwise=existing_column.sql).build_sql()
                output_columns[ancillary_index] = existing_column._replace(sql=merged_sql)
                continue
            name, ancillary_name = names[column], make_ancillary_name(names[column], kind)
            if kind == "flag" and name_counts[ancillary_name]:  # a vendor's QC codes
                ancillary_name = make_ancillary_name(name, "repair_flag")
            if name_counts[name] > 1 or name_counts[ancillary_name]:
                duplicate_name = escape_text(name if name_counts[name] > 1 else ancillary_name)
                raise InputError(f'{table.path}: "{duplicate_name}" would name two columns; rename one')
            output_columns.append(
                _OutputColumn(ancillary_name, case.build_sql(), "" if kind == "flag" else table.units[column])
            )
    return output_columns


def _build_fill_code_sql(table: Table, column: int, quality: QualityColumn, cell_sql: str) -> str:
    """Return the SQL for the QC codes of `column`, in which a fill has its scheme's code for one."""
    code_sql = f"coalesce(nullif({table.build_number_sql(quality.column)}, 'nan'::DOUBLE), -1)"
    codes = np.array([-1, *(code for (code,) in table.run_query(f"SELECT DISTINCT {code_sql} FROM cells"))])
    branches = " ".join(
        f"WHEN f{column} & {FILLED} > 0 AND {code_sql} = {code} THEN '{fill_code}'"
        for code, fill_code in zip(codes, quality.scheme.compute_fill_codes(codes), strict=True)
    )
    return f"CASE {branches} ELSE {cell_sql} END"


def _build_repair_sql(
    reader: TableReader, column: int, cell_sql: str, decimal_separator: str | None
) -> tuple[str, dict[str, _CaseExpression]]:
    """Return the SQL for the repaired cell of `column`, and an expression for each kind of ancillary column.

    `cell_sql` is the input cell. An earlier fill is copied unchanged.
    """
    table, flag_sql = reader.table, f"f{column}"
    is_filled, is_unfilled, is_rejected = (f"{flag_sql} & {bit} > 0" for bit in (FILLED, UNFILLED, REJECTED))
    if (flag_column := reader.ancillary.by_kind["flag"].get(column)) is not None:
        was_filled = f"{table.build_number_sql(flag_column)} IN ({FILLED}, {FILLED | REJECTED})"
        is_filled += f" AND NOT ({was_filled} AND isfinite({table.build_number_sql(column)}))"
        is_rejected += f" AND NOT ({was_filled})"

    def format_number(sql: str) -> str:
        return {None: sql, ".": f"{sql}::VARCHAR", ",": f"replace({sql}::VARCHAR, '.', ',')"}[decimal_separator]

    if not table.dialect and not decimal_separator:
        fill_sql = f"v{column}::{table.sql_types[column]}"
    else:
        is_integer = reader.layout.channels[reader.channel_columns.index(column)].dtype is not None
        fill_sql = format_number(f"v{column}::BIGINT" if is_integer else f"v{column}")
    default_sql = cell_sql if decimal_separator else _CaseExpression(is_unfilled, "NULL", cell_sql).build_sql()
    return _CaseExpression(is_filled, fill_sql, default_sql).build_sql(), {
        "flag": _CaseExpression("true", format_number(flag_sql), "NULL"),
        "std": _CaseExpression(f"{is_filled} OR {is_unfilled}", format_number(f"s{column}"), format_number("0")),
        "original": _CaseExpression(is_rejected, cell_sql, "NULL"),
    }


def _build_text_sql(table: Table, column: int) -> str:
    """Return SQL for `column` as text. Parquet strings are new to a CSV, so any that resembles a formula is escaped."""
    if table.dialect or table.sql_types[column] != "VARCHAR":
        return f"c{column}::VARCHAR"
    return rf"regexp_replace(c{column}, '^(\s*[=+@\t\r-])', '''\1')"


def _build_typed_sql(reader: TableReader, repairs: TableRepairs) -> list[str]:
    """Return SQL for each column. Text input is cast to integer, double or timestamp where that is lossless."""
    table, time_column = reader.table, reader.time_column
    expressions = [f"c{column}" for column in range(len(table.column_names))]
    if not table.dialect:
        return expressions
    inserted_time_columns = time_column.columns if time_column and repairs.inserted_row_count else ()
    dtypes = dict(zip(reader.channel_columns, (spec.dtype for spec in reader.layout.channels), strict=True))
    modified_columns = {*repairs.flagged_columns, *inserted_time_columns}
    numeric_columns = [column for column, text_count in enumerate(table.text_counts) if not text_count]
    integer_columns = _find_integer_columns(
        table, [column for column in numeric_columns if column not in modified_columns]
    )
    table.check_exact_as_double(
        [column for column in numeric_columns if column not in integer_columns], "write .csv instead"
    )
    for column in numeric_columns:
        number_sql = table.build_number_sql(column) if repairs.inserted_row_count else f"n{column}"
        sql_type = {"b": "BOOLEAN", "i": "BIGINT", "f": "DOUBLE"}[np.dtype(dtypes.get(column)).kind]
        expressions[column] = (
            f"c{column}::BIGINT" if column in integer_columns else f"nullif({number_sql}, 'nan'::DOUBLE)::{sql_type}"
        )
    if time_column and time_column.has_dates and len(time_column.columns) == 1:
        has_submicroseconds = rf"regexp_matches(c{time_column.columns[0]}, ':\d\d[.,]\d{{7}}')"
        if not table.run_query(f"SELECT 1 FROM cells WHERE {has_submicroseconds} LIMIT 1"):
            local_sql = build_local_time_sql(time_column, "seconds")
            expressions[time_column.columns[0]] = f"make_timestamp(try_cast(round({local_sql} * 1e6) AS BIGINT))"
    return expressions


def _find_integer_columns(table: Table, columns: list[int]) -> set[int]:
    """Return those of `columns` in which every cell is empty or an integer literal that fits in 64 bits."""
    predicate = (
        r"bool_and({0} IS NULL OR (regexp_full_match({0}, ' *-?\d+ *') AND try_cast({0} AS BIGINT) IS NOT NULL))"
    )
    return set(compress(columns, table.aggregate_columns(columns, predicate.format, "cells")))


def _write_parquet(path: Path, reader: TableReader, repairs: TableRepairs) -> None:
    table = reader.table
    if not (table.dialect or repairs.flagged_columns):
        shutil.copyfile(table.path, path)
        return
    input_columns = list(
        map(_OutputColumn, replace_empty_names(table.column_names), _build_typed_sql(reader, repairs), strict=False)
    )
    columns = _build_output_columns(reader, repairs, input_columns, decimal_separator=None)
    if not table.dialect:
        from streamer.files.tables.parquet import merge_parquet  # only this needs Arrow, which is slow to import

        merge_parquet(path, table, repairs, [column.name for column in columns], [column.sql for column in columns])
        return
    ((name, name_count),) = Counter(column.name.lower() for column in columns).most_common(1)
    if name_count > 1:  # DuckDB would rename one column, which would then not match its flag column
        raise InputError(
            f'{table.path}: {name_count} columns are named "{escape_text(name)}" ignoring case, '
            "but Parquet output requires unique names; rename them"
        )
    select_list = ", ".join(column.sql + ' AS "' + column.name.replace('"', '""') + '"' for column in columns)
    from_clause = repairs.build_from_clause(include_parsed=True)
    table.run_query(f"COPY (SELECT {select_list} FROM {from_clause}) TO {quote_sql(path.absolute())} (FORMAT parquet)")


def _write_text(path: Path, reader: TableReader, repairs: TableRepairs) -> None:
    """Write delimited text in UTF-8, with the input's preamble, units and decimal separator."""
    table, dialect = reader.table, reader.table.dialect
    separator, decimal_separator = _select_separator(path, table), "," if dialect and dialect.has_decimal_comma else "."
    input_header = dialect.header if dialect and dialect.header else []
    names = [*input_header, *map(escape_formula, table.column_names[len(input_header) :])]
    input_columns = [_OutputColumn(name, _build_text_sql(table, column)) for column, name in enumerate(names)]
    columns = _build_output_columns(reader, repairs, input_columns, decimal_separator)
    header_lines = (
        _format_header_lines(dialect, columns, separator)
        if dialect
        else [format_csv_row([column.name for column in columns], separator)]
    )

    body_path = table.body_path
    if (
        repairs.flagged_columns
        or not dialect
        or (dialect.separator, dialect.line_count) != (separator, table.row_count)
    ):
        from_clause = repairs.build_from_clause(include_parsed=False)
        body_path = export_rows(table, [column.sql for column in columns], from_clause, separator)
    with path.open("wb") as output, body_path.open("rb") as body:
        output.write("".join(header_lines).encode())
        shutil.copyfileobj(body, output)
        if dialect and dialect.is_woce_exchange:
            output.write(f"{END_MARKER}\n".encode())


def _format_header_lines(dialect: Dialect, columns: list[_OutputColumn], separator: str) -> list[str]:
    """Return the lines above the data. A table that had no header gets one only if columns were added."""
    added_units = [column.unit for column in columns[dialect.column_count :]]
    preamble = [line for line in dialect.preamble if separator == dialect.separator or "sep=" not in line[:5]]
    header = [format_csv_row([column.name for column in columns], separator)] if dialect.header or added_units else []
    subheaders = [
        format_csv_row(row + [""] * (dialect.column_count - len(row)) + added_units, separator)
        for row in dialect.subheader_rows
    ]
    return ["\ufeff" * dialect.needs_bom, *preamble, *header, *subheaders]


def _select_separator(path: Path, table: Table) -> str:
    """Return the input's separator, unless the suffix of `path` implies another. Decimal commas rule out a comma."""
    suffix, dialect = path.suffix.lower(), table.dialect
    if suffix == ".tsv":
        return "\t"
    if dialect and (suffix in (table.path.suffix.lower(), ".txt") or dialect.has_decimal_comma):
        return dialect.separator
    return ","
