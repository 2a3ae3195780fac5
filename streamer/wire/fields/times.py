"""Finds the timestamps of a message among its fields, by the rules for the time columns of a table."""

import logging
import math
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import time
from typing import Any, NamedTuple

import numpy as np

from streamer.containers.time.date_text import UTC_OFFSET_PATTERN
from streamer.containers.time.local_time import WallClock, load_zone
from streamer.containers.time.time_options import find_time_spec
from streamer.containers.time.time_search import infer_time_unit
from streamer.containers.time.time_spec import TimeSpec, unwrap_midnight
from streamer.errors import escape_text
from streamer.times import parse_iso_date
from streamer.types import Samples
from streamer.wire.fields import FieldOptions, Fields, format_value

log = logging.getLogger(__name__)

_DEFAULT_TIME_FIELDS = "t,time,timestamp"
_TIME_OF_DAY_REGEX = re.compile(r".{0,2}:|\d{6}(\.\d+)?$")
_UTC_OFFSET_REGEX = re.compile(rf"(:\d\d|T\d+)([.,]\d+)?{UTC_OFFSET_PATTERN}\s*$")


class FrameTimes(NamedTuple):
    name: str
    seconds: Samples
    has_dates: bool
    unit_seconds: float = 1.0
    numbers: tuple[float, ...] = ()
    """The timestamps as they were received, if `seconds` would not be written in the same way."""
    part_names: tuple[str, ...] = ()
    """The fields that were combined. They remain channels, which are never filled."""


class _MessageSource:
    """Presents the fields `column_names` of one message as a `ColumnSource` of one row."""

    location = "--time"

    def __init__(self, column_names: Sequence[str], values: Sequence[Any]) -> None:
        self.column_names, self._values = column_names, values
        self.units: Sequence[str] = [""] * len(values)

    def is_numeric(self, column: int) -> bool:
        return _is_number(self._values[column])

    def read_leading_cells(self, columns: Sequence[int]) -> list[list[str]]:
        return [[str(self._values[column])] for column in columns]

    def read_column(self, column: int, rows: slice = slice(None)) -> Samples:
        return np.array([self._values[column] if self.is_numeric(column) else math.nan], float)[rows]


class TimeParser:
    """Parses the timestamps of one stream."""

    def __init__(self, options: FieldOptions) -> None:
        setting = options.time or _DEFAULT_TIME_FIELDS
        self._names = list(dict.fromkeys([setting, *(name.strip() for name in setting.split(","))]))
        self._clock = WallClock(load_zone(options.timezone)) if options.timezone else None
        self._units: dict[str, float] = {}
        self._specs: dict[str, TimeSpec | None] = {}
        self._last_date = self._last_time_of_day = self._last_unwrapped_time = math.nan
        self._has_warned = False

    def pop_times(self, fields: Fields, frame_count: int) -> FrameTimes | None:
        """Return the timestamps in `fields`, or None if there are no valid ones. Remove a field that they replace."""
        for name in self._names:
            if name in fields:
                keys = [name]
            elif f"{name}.0" in fields and f"{name}.{frame_count}" not in fields:
                keys = [f"{name}.{frame}" for frame in range(frame_count)]
            elif "+" not in name or not set(keys := [key.strip() for key in name.split("+")]) <= fields.keys():
                continue
            values, times = [fields.get(key) for key in keys], None
            is_combined = not keys[0].startswith(name)
            if values[0] is not None and not (is_combined and None in values):
                with suppress(ValueError, OverflowError):
                    times = self._combine_fields(name, keys, values) if is_combined else self._parse_field(name, values)
                if times is None:
                    self._report_invalid(name, values if is_combined else values[0])
                    continue
            for key in () if is_combined or (not times and any(map(_is_number, values))) else keys:
                fields.pop(key, None)
            if times:
                padding = [math.nan] * (frame_count - len(times.seconds))
                return times._replace(seconds=np.append(times.seconds, padding)) if padding else times
        return None

    def _parse_field(self, name: str, values: list[Any]) -> FrameTimes | None:
        """Return the times of the field `name`, which has one of `values` per frame."""
        if type(values[0]) is str:
            if _TIME_OF_DAY_REGEX.match(values[0]):
                return FrameTimes(name, np.array([self._unwrap_time(_parse_time_of_day(v)) for v in values]), False)
            seconds = np.array([self._parse_date(value) if type(value) is str else math.nan for value in values])
            return None if math.isnan(seconds[0]) else FrameTimes(name, seconds, has_dates=True)
        if not _is_number(values[0]):
            return None
        if "hhmmss" in name.lower():
            return self._parse_field(name, [f"{value:013.6f}" if _is_number(value) else value for value in values])
        unit = self._units.get(name) or self._units.setdefault(name, infer_time_unit(name, values[0]) or 1.0)
        seconds = np.array([value * unit if _is_number(value) else math.nan for value in values])
        is_verbatim = (unit != 1 or type(values[0]) is int) and all(map(_is_number, values))
        return FrameTimes(name, seconds, False, unit, tuple(values) if is_verbatim else ())

    def _combine_fields(self, name: str, keys: list[str], values: list[Any]) -> FrameTimes | None:
        """Return the time whose parts are the `values` of the fields `keys`."""
        source = _MessageSource(keys, values)
        if not (spec := self._specs.get(name) or self._specs.setdefault(name, find_time_spec(source, name))):
            return None
        text = " ".join(str(values[column]) for column in spec.text_columns)
        if spec.has_text_date and not spec.fields:
            seconds = self._parse_date(text)
        else:
            text_seconds = parse_iso_date(text) if spec.has_text_date else _parse_time_of_day(text) if text else 0.0
            seconds = float(spec.compute_seconds(source.read_column, text_seconds)[0])
            if spec.kind == "date" and not _UTC_OFFSET_REGEX.search(text):
                seconds = self._convert_local_time(seconds)
            elif spec.kind == "time of day":
                seconds = self._unwrap_time(seconds)
        return (
            None
            if math.isnan(seconds)
            else FrameTimes("time", np.array([seconds]), spec.kind == "date", part_names=tuple(keys))
        )

    def _parse_date(self, text: str) -> float:
        seconds = parse_iso_date(text)
        return seconds if self._clock is None or _UTC_OFFSET_REGEX.search(text) else self._convert_local_time(seconds)

    def _convert_local_time(self, local_time: float) -> float:
        if self._clock is None or math.isnan(local_time):
            return local_time
        self._last_date = self._clock.convert_next_time(local_time, self._last_date)
        return self._last_date

    def _unwrap_time(self, time_of_day: float) -> float:
        step = np.diff(unwrap_midnight(np.array([self._last_time_of_day, time_of_day])))[0]
        if math.isfinite(time_of_day):
            self._last_time_of_day = time_of_day
            self._last_unwrapped_time = time_of_day if math.isnan(step) else round(self._last_unwrapped_time + step, 9)
        return self._last_unwrapped_time if math.isfinite(time_of_day) else math.nan

    def _report_invalid(self, name: str, value: Any) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                '"%s" is %s, which is not a valid time, so the time of its message is unknown',
                escape_text(name),
                format_value(value),
            )


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def _parse_time_of_day(text: Any) -> float:
    """Return the seconds since midnight of an ISO 8601 time, or raise `ValueError`."""
    return parse_iso_date(f"1970-01-01 {time.fromisoformat(str(text).strip())}")
