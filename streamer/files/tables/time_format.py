"""Writes the times of inserted rows as the table's other rows spell theirs.

The spelling is read from the *shapes* of a column, which are its distinct cells once every digit is replaced with 0.
They show its quotes, its zero padding and its number of decimals.
"""

import re
from typing import NamedTuple

from streamer.containers.time.cells import quote_sql
from streamer.containers.time.date_text import UTC_OFFSET_PATTERN, build_text_sql
from streamer.containers.time.time_spec import CALENDAR_PARTS, PART_SECONDS, TimeField
from streamer.files.tables.table import Table
from streamer.files.tables.times import TimeColumn
from streamer.times import SECONDS_PER_DAY

_MICROS_PER_DAY = SECONDS_PER_DAY * 10**6
_CALENDAR_FUNCTIONS = dict(zip(CALENDAR_PARTS, ("year", "month", "day", "dayofyear"), strict=True))
_NUMERIC_DIRECTIVE = re.compile(r"%-?([YymdHIMSj])")
_OFFSET_SUFFIX = rf":\d\d(?:[.,]\d+)?({UTC_OFFSET_PATTERN})$"
_FALLBACK_FORMAT = "%Y-%m-%d %H:%M:%S"
_MAX_DECIMALS = 12


class _Spelling(NamedTuple):
    shapes: list[str]
    digit_count: int
    """The number of digits that every cell starts with, or 1 if that varies."""
    decimal_count: int
    """The largest number of decimals of a number, or of the seconds in text."""
    has_fixed_decimals: bool
    decimal_separator: str

    def add_quotes(self, text_sql: str) -> str:
        prefix, suffix = ("'" if self.shapes[0][index] == "'" else "" for index in (0, -1))
        return f"concat({quote_sql(prefix)}, {text_sql}, {quote_sql(suffix)})"

    def format_number(self, number_sql: str) -> str:
        width = self.digit_count + bool(self.decimal_count) + self.decimal_count
        sql = f"printf('%0{width}.{self.decimal_count}f', ({number_sql})::DOUBLE)"
        if not self.has_fixed_decimals:
            sql = rf"regexp_replace({sql}, '\.?0*$', '')"
        return self.add_quotes(f"replace({sql}, '.', '{self.decimal_separator}')")


def build_format_time_sql(table: Table, time_column: TimeColumn, seconds_sql: str) -> dict[int, str]:
    """Return, for each column of `time_column`, SQL for its cell at the time `seconds_sql`."""
    spec = time_column.spec
    spellings = {column: _read_spelling(table, column, column in spec.text_columns) for column in spec.columns}
    local_sql, offset_sql = build_local_time_sql(time_column, seconds_sql), "''"
    if spec.unit_seconds:
        (column,) = spec.columns
        return {column: spellings[column].format_number(f"{local_sql} / {spec.unit_seconds}::DOUBLE")}
    if time_column.dates.has_utc_offset:
        local_sql, offset_sql = _build_offset_sql(table, time_column, seconds_sql)
    formats = _find_text_formats(table, time_column) if spec.text_columns else {}

    # Rounding comes first, so that 59.9999 s carries into the minute.
    last_column = spec.columns[-1]
    last_part = _get_last_part(formats[last_column]) if last_column in formats else spec.parts[-1]
    unit_micros = PART_SECONDS.get(last_part, SECONDS_PER_DAY) * 1e6
    resolution = max(1, round(unit_micros / 10 ** spellings[last_column].decimal_count))
    local_sql += f" + {15 * SECONDS_PER_DAY}" * (last_part == "month")
    micros_sql = f"(round(({local_sql}) * 1e6 / {resolution})::BIGINT * {resolution})"
    day_sql = f"(floor(({micros_sql} - {int(_has_hour_24(table, time_column))}) / {_MICROS_PER_DAY})::BIGINT * {_MICROS_PER_DAY})"
    if spec.kind == "elapsed" and not set(spec.parts) & set(CALENDAR_PARTS):
        day_sql = "0"

    cells = {
        column: spellings[column].add_quotes(
            _build_strftime_sql(date_format, spellings[column], micros_sql if column == last_column else day_sql)
            + f" || {offset_sql}" * (column == last_column)
        )
        for column, date_format in formats.items()
    }
    part_sql = _build_part_sql(spec.parts, day_sql, f"({micros_sql} - {day_sql})", is_last=last_column not in formats)
    for field in spec.fields:
        cells[field.column] = spellings[field.column].format_number(
            _build_field_sql(field, part_sql, spellings[field.column])
        )
    return cells


def build_local_time_sql(time_column: TimeColumn, seconds_sql: str) -> str:
    """Return SQL that converts `seconds_sql` back to the table's wall clock."""
    if not (clock := time_column.clock):
        return seconds_sql
    timestamp_sql = f"to_timestamp(nullif({seconds_sql}, 'nan'::DOUBLE) - {clock.shift} + {clock.origin})"
    return f"(epoch(timezone({quote_sql(clock.zone)}, {timestamp_sql})) - {clock.origin})"


def _read_spelling(table: Table, column: int, is_text: bool) -> _Spelling:
    cell_sql = f"trim(c{column}::VARCHAR)"
    rows = table.run_query(
        f"SELECT translate({cell_sql}, '123456789', '000000000') AS shape FROM cells "
        f"WHERE {cell_sql} GLOB '*[0-9]*' GROUP BY shape ORDER BY count(*) DESC, shape"
    )
    shapes = [shape for (shape,) in rows]
    digit_counts = {len(re.findall("0+", shape)[0]) for shape in shapes}
    fractions = [re.search(r"0:00:00([.,]0+)" if is_text else r"([.,]0+)", shape) for shape in shapes]
    decimal_counts = {len(match[1]) - 1 if match else 0 for match in fractions}
    if not is_text and any("e" in shape.lower() for shape in shapes):
        decimal_counts = {0, _MAX_DECIMALS}
    return _Spelling(
        shapes,
        max(digit_counts) if len(digit_counts) == 1 else 1,
        min(max(decimal_counts), _MAX_DECIMALS),
        len(decimal_counts) == 1,
        next((match[1][0] for match in fractions if match), "."),
    )


def _find_text_formats(table: Table, time_column: TimeColumn) -> dict[int, str]:
    """Return the `strftime` format of each text column, without a fraction of a second or a UTC offset."""
    spec = time_column.spec
    formats = [re.sub(r"[.,]%[fgn]| ?%z", "", date_format) for date_format in time_column.dates.formats]
    example_sql = rf"regexp_replace({build_text_sql(spec)}, '(:\d\d)([.,]\d+)?({UTC_OFFSET_PATTERN})?$', '\1')"
    checks = ", ".join(f"try_strptime(example, {quote_sql(date_format)}) IS NOT NULL" for date_format in formats)
    (matches,) = table.run_query(
        f"SELECT {checks} FROM (SELECT {example_sql} AS example FROM cells POSITIONAL JOIN times "
        "WHERE isfinite(seconds) LIMIT 1)"
    )
    date_format = formats[matches.index(True)] if any(matches) else _FALLBACK_FORMAT
    date_format = date_format if spec.has_text_date else date_format.partition(" ")[2]
    if len(spec.text_columns) == 1:
        return {spec.text_columns[0]: date_format}
    separator = " (?=%-?[HI])" if len(spec.text_columns) == 2 else " "
    return dict(zip(spec.text_columns, re.split(separator, date_format), strict=False))


def _get_last_part(date_format: str) -> str:
    directives = (("second", "STX"), ("minute", "M"), ("hour", "HI"))
    return next((part for part, letters in directives if re.search(f"%-?[{letters}]", date_format)), "day")


def _build_strftime_sql(date_format: str, spelling: _Spelling, micros_sql: str) -> str:
    """Return SQL that formats `micros_sql` with `date_format`, and with the padding and decimals of `spelling`."""
    directives = _NUMERIC_DIRECTIVE.findall(date_format)
    for shape in spelling.shapes:
        for directive, digits in zip(directives, re.findall("0+", shape), strict=False):
            if len(digits) == 1 and directive != "Y":
                date_format = date_format.replace(f"%{directive}", f"%-{directive}")
    timestamp_sql = f"make_timestamp({micros_sql})"
    head, seconds, tail = date_format.partition("%S")
    sql = f"strftime({timestamp_sql}, {quote_sql(head + seconds)})"
    if spelling.decimal_count:
        fraction_sql = f"rpad(strftime({timestamp_sql}, '%f'), {spelling.decimal_count}, '0')"
        sql += f" || '{spelling.decimal_separator}' || {fraction_sql}"
    return f"{sql} || strftime({timestamp_sql}, {quote_sql(tail)})" if tail else sql


def _build_offset_sql(table: Table, time_column: TimeColumn, seconds_sql: str) -> tuple[str, str]:
    """Return SQL for `seconds_sql` in the UTC offset of the preceding row, and for that offset as text."""
    table.run_query(
        f"""CREATE OR REPLACE TABLE utc_offsets AS
        SELECT seconds AS start, regexp_extract({build_text_sql(time_column.spec)}, '{_OFFSET_SUFFIX}', 1) AS suffix
        FROM cells POSITIONAL JOIN times WHERE isfinite(seconds)
        QUALIFY suffix IS DISTINCT FROM lag(suffix) OVER (ORDER BY seconds)"""
    )
    suffix_sql = f"(SELECT arg_max(suffix, start) FROM utc_offsets WHERE start <= {seconds_sql})"
    return (
        f"({seconds_sql} - epoch(('1970-01-01 00:00:00' || replace({suffix_sql}, ' +', '+'))::TIMESTAMPTZ))",
        suffix_sql,
    )


def _has_hour_24(table: Table, time_column: TimeColumn) -> bool:
    """Return whether the table writes midnight as hour 24 of the day that it ends."""
    return time_column.spec.kind != "elapsed" and any(
        table.run_query(f"SELECT 1 FROM numbers WHERE c{column} = {24 * 100 ** (len(parts) - 1)} LIMIT 1")
        for column, parts in time_column.spec.fields
        if parts[0] == "hour"
    )


def _build_part_sql(parts: list[str], day_sql: str, remainder_sql: str, is_last: bool) -> dict[str, str]:
    """Return SQL for each of `parts`, given the start of the day and the microseconds since then.

    If `is_last`, no text follows the parts, so the last one takes the remainder as its fraction.
    """
    part_sql = {}
    for part in parts:
        unit_micros = PART_SECONDS.get(part, SECONDS_PER_DAY) * 1e6
        if part in CALENDAR_PARTS:
            part_sql[part] = f"{_CALENDAR_FUNCTIONS[part]}(make_timestamp({day_sql}))"
        else:
            part_sql[part] = f"floor({remainder_sql} / {unit_micros})"
            remainder_sql = f"({remainder_sql} % {max(1, round(unit_micros))})"
        if is_last and part == parts[-1] and part not in ("year", "month"):
            part_sql[part] += f" + {remainder_sql} / {unit_micros}"
    return part_sql


def _build_field_sql(field: TimeField, part_sql: dict[str, str], spelling: _Spelling) -> str:
    """Return SQL for the number that packs the parts of `field`."""
    has_short_year = len(re.findall("0+", spelling.shapes[0])[0]) <= 2 * len(field.parts)
    return " + ".join(
        f"({part_sql[part]}{' % 100' * (part == 'year' and has_short_year)}) * {100.0**index}"
        for index, part in enumerate(reversed(field.parts))
    )
