"""Finds the columns that hold a table's times, for tables in files and in memory.

A name nominates a column and its values confirm it. Digits that have several readings, as 120000 is a count of seconds
or noon, get the one that spaces the rows most evenly.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Protocol

import numpy as np

from streamer.containers.columns import count_regular_steps, is_mostly_increasing, is_time_name, parse_part_name
from streamer.containers.time.date_text import DATE_PATTERN, DATETIME_PATTERN, TIME_OF_DAY_PATTERN
from streamer.containers.time.time_spec import (
    CALENDAR_PARTS,
    PART_SECONDS,
    ROUND_INTERVALS,
    TimeField,
    TimeSpec,
    is_in_range,
)
from streamer.times import SECONDS_PER_DAY, find_time_unit, split_words
from streamer.types import Samples

PROBE_ROW_COUNT = 1000
"""The number of leading rows from which a column's type is inferred."""

_DATE_PARTS, _CLOCK_PARTS = ("year", "month", "day"), ("hour", "minute", "second")
_CLOCK_LAYOUTS: tuple[tuple[str, ...], ...] = ("hour",), _CLOCK_PARTS[:2], _CLOCK_PARTS, ("second",)
"""The parts of a time of day that one number can hold."""
_NEXT_PARTS = {
    "year": ("month", "day_of_year"),
    "month": ("day",),
    **{part: (next_part,) for part, next_part in pairwise(_CLOCK_PARTS)},
    "second": ("millisecond", "microsecond", "nanosecond"),
}
"""The parts that can follow each part, within a date or within a time of day."""
_PART_BY_UNIT = {seconds: part for part, seconds in PART_SECONDS.items()}
_UNIX_TIME_RANGE = 5e8, 5e9  # 1985 to 2128
_SERIAL_DATE_RANGE, _DAY_NUMBER_RANGE = (25_569, 55_000), (25_569, 2_500_000)  # the latter includes Julian dates
_BLOCK_ROW_COUNT = 1 << 18
_MAX_SHORT_STEP, _MAX_SHORT_SECONDS = 20, SECONDS_PER_DAY / 12  # the former is in median steps
_MAX_ABBREVIATION_LENGTH = 3
_HOUR_OF_DAY_WORDS = ("hour", "hr", "hh", "stunde")  # alone, "h" and "hours" are usually measurements


class ColumnSource(Protocol):
    """The parts of a table that the search reads."""

    location: str
    """The prefix of messages."""
    column_names: Sequence[str]
    units: Sequence[str]

    def is_numeric(self, column: int) -> bool: ...

    def read_leading_cells(self, columns: Sequence[int]) -> list[list[str]]:
        """Return the cells of each of `columns` in the first `PROBE_ROW_COUNT` rows, as text, without missing ones."""

    def read_column(self, column: int, rows: slice = slice(None)) -> Samples:
        """Return the numbers of `column` in `rows`, with NaN for any other cell."""


class TimeSearch:
    """Lists the readings of `columns` as times. If `is_explicit`, the user named them, so any name is accepted."""

    def __init__(self, source: ColumnSource, columns: Sequence[int], is_explicit: bool) -> None:
        self._source, self._is_explicit = source, is_explicit
        self._numeric_columns = list(filter(source.is_numeric, columns))
        text_columns = [column for column in columns if not source.is_numeric(column)]
        self._text_cells = dict(zip(text_columns, source.read_leading_cells(text_columns), strict=True))
        self._named_columns = [
            column for column in self._numeric_columns if is_explicit or is_time_name(source.column_names[column])
        ]

    def iter_specs(self) -> Iterator[TimeSpec]:
        """Yield the readings, best first: a date with a time, an increasing number, a time of day, and a date."""
        datetimes = list(self._iter_datetimes())
        # A constant date, such as that of a deployment, does not order the rows.
        yield from (spec for spec in datetimes if len(set(self._text_cells.get(spec.columns[0], ()))) != 1)
        dates = list(chain(self._iter_dates(), datetimes if self._is_explicit else ()))
        date_columns = dates[0].columns if dates else ()
        clocks, counts = list[TimeSpec](), list[TimeSpec]()
        for spec in self._iter_undated_times(date_columns):
            (clocks if spec.kind == "time of day" else counts).append(spec)
        for date in dates[:1]:
            for clock in clocks:
                yield date._replace(
                    text_columns=date.text_columns + clock.text_columns, fields=date.fields + clock.fields
                )
        for spec in counts + clocks:
            if self._is_explicit or spec.text_columns or self._is_increasing(spec):
                yield spec
        yield from (date for date in dates + datetimes if len(date.parts) != 1 or self._is_explicit)

    def find_packed_columns(self) -> set[int]:
        """Return the columns that pack a date or a time of day into digits, which cannot be interpolated."""
        date_specs = chain(self._iter_datetimes(), self._iter_packed_dates(_DATE_PARTS), self._iter_short_dates())
        columns = {field.column for spec in date_specs for field in spec.fields}
        specs = (self._interpret_number(column, False) for column in self._named_columns if column not in columns)
        return columns | {spec.columns[0] for spec in specs if len(spec.parts) > 1 and self._is_increasing(spec)}

    def _iter_datetimes(self) -> Iterator[TimeSpec]:
        for column in self._match_text(DATETIME_PATTERN):
            yield TimeSpec("date", (column,), has_text_date=True)
        for part_count in (3, 2):
            yield from self._iter_packed_dates(_DATE_PARTS + _CLOCK_PARTS[:part_count])

    def _iter_dates(self) -> Iterator[TimeSpec]:
        for column in self._match_text(DATE_PATTERN):
            yield TimeSpec("date", (column,), has_text_date=True)
        yield from self._iter_packed_dates(_DATE_PARTS)
        for first_part in ("year", "month", "day_of_year"):
            fields = self._collect_fields(first_part, excluded_columns=())
            if len(fields) > 1 or (fields and first_part == "day_of_year"):
                yield TimeSpec("date" if first_part == "year" else "elapsed", fields=fields)
        yield from self._iter_short_dates()

    def _iter_packed_dates(self, parts: tuple[str, ...]) -> Iterator[TimeSpec]:
        """Yield the columns of dates such as 20240131. A counter that starts at one soon reaches an invalid date."""
        for column in self._named_columns:
            field = TimeField(column, parts)
            years = field.unpack_parts(self._read_probe(column))["year"]
            if 2 * (years >= 1900).sum() > len(years) and self._is_valid(field):
                yield TimeSpec("date", fields=(field,))

    def _iter_short_dates(self) -> Iterator[TimeSpec]:
        """Yield the columns of DDMMYY or YYMMDD, in the order that spans less time, if the values determine it."""
        for column in self._named_columns:
            if "date" in split_words(self._source.column_names[column]) and self._count_digits(column) == 6:
                fields = filter(self._is_valid, (TimeField(column, _DATE_PARTS), TimeField(column, _DATE_PARTS[::-1])))
                specs = [TimeSpec("date", fields=(field,)) for field in fields]
                spans = [np.nansum(abs(np.diff(spec.compute_seconds(self._source.read_column)))) for spec in specs]
                if specs and len(set(spans)) == len(spans):
                    yield specs[int(np.argmin(spans))]

    def _iter_undated_times(self, date_columns: tuple[int, ...]) -> Iterator[TimeSpec]:
        for column in self._match_text(TIME_OF_DAY_PATTERN):
            yield TimeSpec("time of day", (column,))
        field_groups = (self._collect_fields(first_part, date_columns) for first_part in _CLOCK_PARTS)
        if fields := next((fields for fields in field_groups if len(fields) > 1), ()):
            is_clock = fields[0].parts == ("hour",) and self._is_valid(fields[0])
            yield TimeSpec("time of day" if is_clock else "elapsed", fields=fields)
        used_columns = {*date_columns, *(field.column for field in fields)}
        for column in self._numeric_columns:
            _, word, qualifiers = parse_part_name(self._source.column_names[column])
            is_hour = bool(date_columns) and word in _HOUR_OF_DAY_WORDS and qualifiers <= {"minute", "min", "day"}
            if column not in used_columns and (is_hour or column in self._named_columns):
                yield self._interpret_number(column, is_hour or (self._is_explicit and bool(date_columns)))

    def _collect_fields(self, first_part: str, excluded_columns: tuple[int, ...]) -> tuple[TimeField, ...]:
        """Return the columns of `first_part` and of the shorter parts that follow it."""
        fields: tuple[TimeField, ...] = ()
        parts: tuple[str, ...] = (first_part,)
        while True:
            used_columns = {*excluded_columns, *(field.column for field in fields)}
            columns = [column for column in self._numeric_columns if column not in used_columns]
            candidates = [TimeField(column, (part,)) for part in parts for column in columns]
            named_fields = [field for field in candidates if self._has_name(field.column, field.parts[0])]
            if self._is_explicit and len(self._numeric_columns) + len(self._text_cells) > 1:
                named_fields += [
                    field
                    for field in candidates
                    if field.column == columns[0] and not parse_part_name(self._source.column_names[field.column]).parts
                ]
            if not (field := next((field for field in named_fields if self._is_next_field(fields, field)), None)):
                return fields
            fields, parts = (*fields, field), _NEXT_PARTS.get(field.parts[0], ())

    def _is_next_field(self, fields: tuple[TimeField, ...], field: TimeField) -> bool:
        """Return whether `field` is the next part of the time in `fields`, unlike a salinity named S or rain in mm."""
        if (fields or field.parts[0] in CALENDAR_PARTS) and not self._is_mostly_in_range(field):
            return False
        if self._is_explicit or not fields:
            return True
        _, word, qualifiers = parse_part_name(self._source.column_names[field.column])
        values, previous_values = self._read_probe(field.column), self._read_probe(fields[-1].column)
        if (
            qualifiers != parse_part_name(self._source.column_names[fields[0].column]).qualifiers
            or (previous_values % 1 > 0).any()
        ):
            return False
        if len(word) > _MAX_ABBREVIATION_LENGTH or (
            field.column == fields[-1].column + 1 and not (values % 1 > 0).any()
        ):
            return True
        steps = np.diff(values)[np.diff(previous_values) == 0]
        return bool(max((steps > 0).sum(), (steps < 0).sum()) > 0.9 * np.count_nonzero(steps) > 0)

    def _interpret_number(self, column: int, needs_clock: bool) -> TimeSpec:
        """Return the reading of `column` that spaces its rows most evenly: a count, or a time of day."""
        label, values = f"{self._source.column_names[column]} {self._source.units[column]}", self._read_probe(column)
        count_spec, layouts = _interpret_count(column, label, values), _CLOCK_LAYOUTS
        unit = find_time_unit(label)
        if unit and not (needs_clock and unit >= PART_SECONDS["hour"]):  # a column of hours may hold HHMM
            layouts = (count_spec.fields[0].parts,)
        if not (needs_clock or self._has_backward_step(column)):  # one part differs from a count only at midnight
            layouts = tuple(parts for parts in layouts if len(parts) > 1)
        fields = [field for parts in layouts if self._is_valid(field := TimeField(column, parts))]
        if not fields:
            return count_spec
        digit_count = self._count_digits(column)
        is_padded = digit_count >= 6 or (digit_count == 4 and np.nanmin(values) < 1000) or "hhmm" in label.lower()
        # Among equally even readings, the first is taken.
        specs = [TimeSpec("time of day", fields=(field,)) for field in fields]
        specs.sort(key=lambda spec: not (is_padded and 2 * len(spec.parts) == digit_count))
        if not needs_clock:
            specs.insert(int(is_padded and len(specs[0].parts) > 1), count_spec)
        values = self._source.read_column(column)
        return max(specs, key=lambda spec: _measure_evenness(spec.compute_seconds(lambda _: values)))

    def _match_text(self, pattern: str) -> list[int]:
        """Return the text columns in which at least half of the leading cells match `pattern`."""
        regex = re.compile(rf"[ ']*({pattern})[ ']*", re.IGNORECASE)
        return [
            column
            for column, cells in self._text_cells.items()
            if cells and 2 * sum(map(bool, map(regex.fullmatch, cells))) >= len(cells)
        ]

    def _is_valid(self, field: TimeField) -> bool:
        """Return whether every positive value of `field` is in range. A lost record may have 0 or a negative one."""
        leading_values = self._read_probe(field.column)
        if (leading_values < 0).sum() > len(leading_values) / 10:
            return False
        blocks = (values[values > 0] for values in self._iter_blocks(field.column))
        if len(field.parts) == 1:
            return all((values <= SECONDS_PER_DAY / PART_SECONDS[field.parts[0]]).all() for values in blocks)
        return all(is_in_range(*item).all() for values in blocks for item in field.unpack_parts(values).items())

    def _has_backward_step(self, column: int) -> bool:
        return any((np.diff(values[np.isfinite(values)]) < 0).any() for values in self._iter_blocks(column))

    def _is_mostly_in_range(self, field: TimeField) -> bool:
        values = self._read_probe(field.column)
        return bool(is_in_range(field.parts[0], values).sum() > 0.9 * np.isfinite(values).sum())

    def _is_increasing(self, spec: TimeSpec) -> bool:
        return is_mostly_increasing(self._source.column_names[spec.columns[0]], spec.compute_seconds(self._read_probe))

    def _has_name(self, column: int, part: str) -> bool:
        return part in parse_part_name(self._source.column_names[column]).parts

    def _count_digits(self, column: int) -> int:
        """Return the smallest number of digits before the decimal separator in the leading cells of `column`."""
        (cells,) = self._source.read_leading_cells([column])
        return min((len(match[0]) for cell in cells if (match := re.search(r"\d+", cell))), default=0)

    def _read_probe(self, column: int) -> Samples:
        return self._source.read_column(column, slice(PROBE_ROW_COUNT))

    def _iter_blocks(self, column: int) -> Iterator[Samples]:
        """Yield `column` in blocks that overlap by one row. The first is short, since most checks fail on it."""
        start, stop = 0, PROBE_ROW_COUNT
        while len(values := self._source.read_column(column, slice(start, stop))):
            yield values
            start, stop = stop - 1, stop + _BLOCK_ROW_COUNT


def _measure_evenness(seconds: Samples) -> tuple[int, int]:
    """Return the number of regular steps in `seconds`, then that of short forward steps. Both are 0 for uneven times."""
    steps = np.diff(seconds[np.isfinite(seconds)])
    forward_steps, regular_count = steps[steps > 0], count_regular_steps(seconds)
    if 3 * regular_count <= 2 * np.count_nonzero(steps):
        return 0, 0
    median_step = np.median(forward_steps)
    max_step = np.clip(_MAX_SHORT_SECONDS, 2 * median_step, _MAX_SHORT_STEP * median_step)
    return regular_count, int((forward_steps <= max_step).sum())


def infer_time_unit(label: str, typical_value: float) -> float | None:
    """Return the seconds per unit of a count: the unit in `label`, or the fraction of a second of a Unix time."""
    low, high = _UNIX_TIME_RANGE
    return find_time_unit(label) or next(
        (unit for unit in (1e-3, 1e-6, 1e-9) if low < typical_value * unit < high), None
    )


def _interpret_count(column: int, label: str, values: Samples) -> TimeSpec:
    """Return `column` as a count of the unit in `label`, or else of the unit that its leading `values` imply."""
    values = values[np.isfinite(values)]
    typical_value = np.median(values) if len(values) else 0.0
    unit = infer_time_unit(label, typical_value)
    if not unit and _DAY_NUMBER_RANGE[0] < typical_value < _DAY_NUMBER_RANGE[1] and _are_days(label, values):
        unit = SECONDS_PER_DAY
    is_serial = unit == SECONDS_PER_DAY and _SERIAL_DATE_RANGE[0] < typical_value < _SERIAL_DATE_RANGE[1]
    return TimeSpec("serial date" if is_serial else "elapsed", fields=(TimeField(column, (_PART_BY_UNIT[unit or 1],)),))


def _are_days(label: str, values: Samples) -> bool:
    """Return whether `values`, which have the magnitude of day numbers, are days rather than seconds.

    They are if `label` says so, or if their interval is round in seconds only when they are read as days.
    """
    if {"date", "datenum", "datetime", "serial", "excel"} & set(split_words(label)):
        return True
    steps = np.diff(values)
    if not (steps > 0).any():
        return False
    steps = steps[(steps >= 0) & (steps < 2.5 * np.median(steps[steps > 0]))]
    interval, rounding_error = steps.mean(), 2 * np.ptp(steps) / len(steps)
    if np.allclose(steps, float(f"{interval:.2g}"), rtol=1e-3, atol=0):
        return False
    return bool(np.isclose(interval, np.divide(ROUND_INTERVALS, SECONDS_PER_DAY), 0.005, rounding_error).any())
