"""Parses dates and times of day that are written as text, with DuckDB.

The text is in the columns c0, c1, ... of the SQL relation `cells`, and the result in the SQL table `times`.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from streamer.containers.time.cells import MISSING_PATTERN, quote_sql
from streamer.containers.time.time_spec import TimeSpec
from streamer.errors import InputError, escape_text

DATE_FORMAT_HINT = 'write dates as 2024-01-31, or give `streamer fill` a --date-format such as "%d/%m/%Y %H:%M:%S"'
UTC_OFFSET_PATTERN = r" ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)"
TIME_OF_DAY_PATTERN = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?(z|[-+]\d\d(:?\d\d)?)?)?( [ap]m)?"
DATE_PATTERN = (
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{4}[-/]\d\d?[-/]\d|\d{1,2}[ -][a-z]{3,9}[ -]\d{2,4}|[a-z]{3,9} \d{1,2},? \d{4}"
)
DATETIME_PATTERN = rf"({DATE_PATTERN})[t ]+\d.*|\d{{8}}t\d{{6}}.*"

_TIME_FORMATS = (
    " %H:%M:%S.%f",
    " %H:%M:%S",
    " %H:%M",
    "",
    " %I:%M:%S %p",
    " %I:%M %p",
    " %H:%M:%S.%f%z",
    " %H:%M:%S%z",
)
_DAY_FIRST_FORMATS, _MONTH_FIRST_FORMATS = ("%d/%m/%y", "%d/%m/%Y", "%d-%m-%Y"), ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y")
_UNAMBIGUOUS_DATE_FORMATS = (
    "%d.%m.%y",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%y",
    "%d-%b-%Y",
    "%b %d %Y",
    "%b %d, %Y",
    "%Y-%m-%d",
    "%Y/%m/%d",
)
_ISO_FORMATS = ("%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M", "%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ")
_ZERO_DATE_PATTERN = r"0+[-/.]0+[-/.]0+\b.*"  # written on a lost record

type QueryRunner = Callable[[str], list[Any]]


class ParsedDates(NamedTuple):
    formats: tuple[str, ...] = ()
    """The `strptime` formats that the cells may have."""
    has_utc_offset: bool = False
    warning: str = ""


def is_time_of_day_format(date_format: str) -> bool:
    """Return whether the `strptime` format `date_format` has no date directive."""
    return bool(re.fullmatch(r"(%-?[HIMSTXfgp]|[^%])+", date_format))


def build_text_sql(spec: TimeSpec, strip_quotes: bool = True) -> str:
    """Return SQL for the text columns of `spec` as one string. A time of day alone gets the date 1970-01-01."""
    characters_sql = ", " + quote_sql(" '") if strip_quotes else ""
    sql = " || ' ' || ".join(f"trim(c{column}::VARCHAR{characters_sql})" for column in spec.text_columns)
    return f"({sql})" if spec.has_text_date else f"('1970-01-01 ' || {sql})"


def parse_dates(run_query: QueryRunner, spec: TimeSpec, date_format: str | None, location: str) -> ParsedDates:
    """Create `times`, whose column `seconds` is NaN where the text of `spec` is missing and NULL where it is invalid.

    Without a `date_format`, dates such as 01/02/2024 are parsed both day first and month first. The order that parses
    more rows is used. `location` is the prefix of messages.
    """
    text_sql = build_text_sql(spec, strip_quotes=False)
    examples = [row[0] for row in run_query(f"SELECT {text_sql} FROM cells WHERE {text_sql} GLOB '*[1-9]*' LIMIT 100")]
    example = examples[0].replace("'", "") if examples else ""
    text_sql = build_text_sql(spec, strip_quotes=any("'" in text for text in examples))  # stripping is slow
    if date_format:
        formats: tuple[str, ...] = (date_format if spec.has_text_date else f"%Y-%m-%d {date_format}",)
    else:
        formats = _list_formats(_DAY_FIRST_FORMATS)
        if any(re.search(r":\d\d,\d", text) for text in examples):
            text_sql = rf"regexp_replace({text_sql}, '(:\d\d),', '\1.')"
    month_first_formats = _list_formats(_MONTH_FIRST_FORMATS)
    seconds_sql = _build_seconds_sql(spec, text_sql, formats, accept_iso=not date_format)
    month_first_sql = "NULL::DOUBLE"
    if not date_format and re.match(r"\d\d?[/-]\d", example):
        month_first_sql = _build_seconds_sql(spec, text_sql, month_first_formats, accept_iso=True)
    run_query(f"CREATE TABLE times AS SELECT {seconds_sql} AS seconds, {month_first_sql} AS month_first FROM cells")
    offset_sql = "nullif(seconds - month_first, 'nan'::DOUBLE)"
    ((row_count, parsed_count, month_first_count, min_offset, max_offset),) = run_query(
        f"SELECT count(*), count(seconds), count(month_first), min({offset_sql}), max({offset_sql}) FROM times"
    )
    has_utc_offset = bool(re.search(rf":\d\d([.,]\d+)?{UTC_OFFSET_PATTERN}$|\dZ$", example))
    if month_first_count > parsed_count:
        run_query("ALTER TABLE times DROP seconds; ALTER TABLE times RENAME month_first TO seconds")
        return ParsedDates(month_first_formats, has_utc_offset)
    if month_first_count == parsed_count == row_count and (min_offset or max_offset):
        message = f'{location}: "{escape_text(example)}" may have its day or its month first'
        if max_offset - min_offset > 1:  # in seconds; the intervals between rows then depend on the order
            raise InputError(f"{message}; {DATE_FORMAT_HINT}")
        warning = f"{message}; it is parsed day first, and the order does not affect the fills"
        return ParsedDates(formats, has_utc_offset, warning)
    return ParsedDates(formats, has_utc_offset)


def _build_seconds_sql(spec: TimeSpec, text_sql: str, formats: tuple[str, ...], accept_iso: bool) -> str:
    """Return SQL for the Unix time of `text_sql`. With `accept_iso`, ISO 8601 is tried before `formats`."""
    missing_sql = quote_sql(f"{MISSING_PATTERN}|{_ZERO_DATE_PATTERN}")
    is_missing = " OR ".join(
        f"regexp_full_match(lower(trim(c{column}::VARCHAR, ' ''')), {missing_sql})" for column in spec.text_columns
    )
    iso_sql = f"CASE WHEN regexp_matches({text_sql}, '^[1-9]\\d{{3}}') THEN try_cast({text_sql} AS TIMESTAMPTZ) END"
    return f"""coalesce(
        epoch_us({iso_sql if accept_iso else "NULL::TIMESTAMP"}) / 1e6,
        epoch_us(try_strptime({text_sql}, [{", ".join(map(quote_sql, formats))}])) / 1e6,
        CASE WHEN {text_sql} IS NULL OR {is_missing} THEN 'nan'::DOUBLE END)"""


def _list_formats(ambiguous_formats: tuple[str, ...]) -> tuple[str, ...]:
    """Return every supported date-time format, with `ambiguous_formats` (day first or month first) tried first."""
    dates = (*ambiguous_formats, *_UNAMBIGUOUS_DATE_FORMATS)
    return (*(date + time for date in dates for time in _TIME_FORMATS), *_ISO_FORMATS)
