"""Reads a table's times into the column `seconds` of the SQL table `times`.

Dates and plain counts stay in DuckDB. A time that needs arithmetic across rows or columns passes through memory.
"""

import logging
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamer.containers.columns import is_index_name, is_time_name
from streamer.containers.time.cells import MISSING_PATTERN, quote_sql
from streamer.containers.time.date_text import DATE_FORMAT_HINT, ParsedDates, parse_dates
from streamer.containers.time.local_time import WallClock, select_clock
from streamer.containers.time.time_options import find_secondary_times, find_time_spec
from streamer.containers.time.time_search import PROBE_ROW_COUNT
from streamer.containers.time.time_spec import TimeSpec
from streamer.errors import InputError, escape_text
from streamer.files.reader import ReadOptions
from streamer.files.tables.table import Table
from streamer.times import find_time_unit, parse_time_unit
from streamer.types import Samples

log = logging.getLogger(__name__)

_KIND_DESCRIPTIONS = {"time of day": " as a time of day", "serial date": " as a serial date"}


class TimeColumn(NamedTuple):
    """The source of a table's times."""

    spec: TimeSpec
    dates: ParsedDates
    clock: WallClock | None = None

    @property
    def columns(self) -> tuple[int, ...]:
        return self.spec.columns

    @property
    def has_dates(self) -> bool:
        return self.spec.kind == "date"


class _TableSource:
    """Adapts a `Table` to `ColumnSource`."""

    def __init__(self, table: Table) -> None:
        self._table, self.location, self.is_numeric = table, str(table.path), table.is_numeric
        self.column_names: Sequence[str] = table.column_names
        self.units: Sequence[str] = table.units

    def read_leading_cells(self, columns: Sequence[int]) -> list[list[str]]:
        def build_sql(cell: str) -> str:
            is_missing = f"regexp_full_match(lower(trim({cell}::VARCHAR)), {quote_sql(MISSING_PATTERN)})"
            return f"coalesce(list({cell}::VARCHAR) FILTER (NOT {is_missing}), [])"

        return self._table.aggregate_columns(columns, build_sql, f"(FROM cells LIMIT {PROBE_ROW_COUNT})")

    def read_column(self, column: int, rows: slice = slice(None)) -> Samples:
        return self._table.fetch_rows("numbers", [f"coalesce(c{column}, 'nan')"], rows)[:, 0]


def find_time_column(table: Table, options: ReadOptions) -> TimeColumn | None:
    """Select the times of `table` and create the SQL table `times`. Return None if it has no times."""
    source = _TableSource(table)
    if not (spec := find_time_spec(source, options.time, options.date_format)):
        if options.timezone:
            raise InputError(f"{table.path}: --timezone needs dates, but no time column was found; pass --time")
        _warn_of_unparsed_times(table)
        return None
    dates = _load_times(table, spec, options.date_format)
    if table.has_empty_rows() and not _are_lost_records(_read_times(table)):
        table.skip_empty_rows()
        table.run_query("DROP TABLE times")
        dates = _load_times(table, spec, options.date_format)
    if dates.warning:
        log.warning("%s", dates.warning)
    clock = select_clock(source, spec, options.timezone, dates.has_utc_offset, partial(_select_times, table))
    if clock:
        _store_times(table, clock.convert_times(_read_times(table)))
    return TimeColumn(spec, dates, clock)


def find_row_label_columns(table: Table, time_columns: Sequence[int]) -> set[int]:
    """Return the columns that only label the rows: secondary times, and the index that pandas stored."""
    index_columns = {column for column, name in enumerate(table.column_names) if is_index_name(name)}
    return index_columns | find_secondary_times(_TableSource(table), time_columns)


def get_time_name(table: Table, time_column: TimeColumn | None) -> str:
    """Return the name of the times in other formats. For a count it states the unit, which a writer restores."""
    if not time_column:
        return ""
    spec, column = time_column.spec, time_column.columns[-1]
    name, unit = table.column_names[column], table.units[column]
    if not spec.unit_seconds:
        return "time" if spec.fields and (len(spec.columns) > 1 or find_time_unit(name)) else name
    name = f"{name} ({unit})" if unit else name
    return name if parse_time_unit(name) == spec.unit_seconds else f"{name} ({spec.parts[0]})"


def describe_time_column(table: Table, time_column: TimeColumn | None) -> str:
    """Return the summary's phrase for the source of the times."""
    if not time_column:
        return "no time column, so the rows are evenly spaced"
    names = escape_text("+".join(table.column_names[column] for column in time_column.columns))
    phrase = f'time column "{names}"{_KIND_DESCRIPTIONS.get(time_column.spec.kind, "")}'
    if not (clock := time_column.clock):
        return phrase
    if clock.is_inferred:
        return f"{phrase} in local time, since it follows a daylight-saving change (--timezone names the time zone)"
    return f"{phrase} in {clock.zone}"


def _warn_of_unparsed_times(table: Table) -> None:
    names = (name for name, text_count in zip(table.column_names, table.text_counts, strict=True) if text_count)
    if name := next(filter(is_time_name, names), None):
        log.warning(
            '%s, column "%s": cannot be parsed as times, so the rows are assumed to be evenly spaced; '
            "`streamer fill` accepts --time and --date-format",
            table.path,
            escape_text(name),
        )


def _load_times(table: Table, spec: TimeSpec, date_format: str | None) -> ParsedDates:
    """Create the SQL table `times`, with the times as they are written: no time zone is applied."""
    table.require_numbers([field.column for field in spec.fields])
    dates = ParsedDates()
    if spec.text_columns:
        dates = parse_dates(table.run_query, spec, date_format, str(table.path))
        _require_dates(table, spec)
        is_complete = spec.kind == "date" and not spec.fields
    elif is_complete := bool(spec.unit_seconds and spec.unit_seconds <= 1):
        seconds_sql = f"c{spec.columns[0]} * {spec.unit_seconds}::DOUBLE"
        table.run_query(f"CREATE TABLE times AS SELECT {seconds_sql} AS seconds FROM numbers")
    if not is_complete or _may_have_placeholders(table):
        text_seconds = _read_times(table) if spec.text_columns else 0.0
        _store_times(table, spec.compute_seconds(_TableSource(table).read_column, text_seconds))
    return dates


def _require_dates(table: Table, spec: TimeSpec) -> None:
    ((row,),) = table.run_query("SELECT min(rowid) FROM times WHERE seconds IS NULL")
    if row is not None:
        invalid_value = escape_text(" ".join(table.read_cell(row, column) for column in spec.text_columns))
        raise InputError(
            f'{table.format_location(row, spec.text_columns[0])}: "{invalid_value}" is not a time; '
            f"correct it, {DATE_FORMAT_HINT}{table.format_header_hint(row)}"
        )


def _may_have_placeholders(table: Table) -> bool:
    """Return whether a time that is not positive follows one that is."""
    sql = "SELECT max(rowid) FILTER (seconds <= 0) > min(rowid) FILTER (seconds > 0) FROM times"
    return bool(table.run_query(sql)[0][0])


def _are_lost_records(times: Samples) -> bool:
    """Return whether most runs of rows with no time lie in an interval that has room for just that many rows."""
    timed_indices = np.flatnonzero(np.isfinite(times))
    row_steps, time_steps = np.diff(timed_indices), abs(np.diff(times[timed_indices]))
    if not len(intervals := time_steps[(row_steps == 1) & (time_steps > 0)]):
        return False
    has_room = abs(time_steps / np.median(intervals) - row_steps) < 0.3 + 0.1 * row_steps
    return bool(2 * has_room[row_steps > 1].sum() > (row_steps > 1).sum())


def _read_times(table: Table) -> Samples:
    return table.fetch_rows("times", ["seconds"], slice(None))[:, 0]


def _select_times(table: Table, condition_sql: str) -> Samples:
    """Return the first time, followed by those that satisfy `condition_sql`."""
    is_first = "rowid = (SELECT min(rowid) FROM times WHERE isfinite(seconds))"
    cursor = table.database.execute(f"SELECT seconds FROM times WHERE {is_first} OR {condition_sql} ORDER BY rowid")
    return np.asarray(cursor.fetchnumpy()["seconds"])


def _store_times(table: Table, seconds: Samples) -> None:
    table.database.register("time_array", {"seconds": seconds})
    table.run_query("CREATE OR REPLACE TABLE times AS SELECT coalesce(seconds, 'nan') AS seconds FROM time_array")
    table.database.unregister("time_array")
