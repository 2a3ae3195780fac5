"""Describes how a table stores its times, and converts their numeric columns to seconds.

A time is the sum of *parts*, such as a year, an hour or a count of milliseconds. A numeric column holds one part, or
several as pairs of decimal digits, as HHMMSS does. Text columns are parsed in `date_text`.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from streamer.times import SECONDS_PER_DAY
from streamer.types import Mask, Samples

CALENDAR_PARTS = ("year", "month", "day", "day_of_year")
PART_SECONDS = {
    "days": float(SECONDS_PER_DAY),
    "hour": 3600.0,
    "minute": 60.0,
    "second": 1.0,
    "millisecond": 1e-3,
    "microsecond": 1e-6,
    "nanosecond": 1e-9,
}
"""The parts that have a fixed duration, in descending order."""
SERIAL_EPOCH = -25_569 * SECONDS_PER_DAY
"""The Unix time of day 0 of a spreadsheet's serial dates, 30 December 1899."""
ROUND_INTERVALS = (
    *(0.01, 0.02, 0.05, 0.1, 0.125, 0.2, 0.25, 0.5),
    *(unit * count for unit in (1, 60) for count in (1, 2, 3, 4, 5, 6, 10, 15, 20, 30)),
    3600,
)
"""The intervals that loggers are set to, in seconds."""

_PART_RANGES = {
    "year": (0, 2200),
    "month": (1, 13),
    "day": (1, 32),
    "day_of_year": (0, 367),
    "hour": (0, 24.001),  # some loggers write midnight as 24:00
    "minute": (0, 60),
    "second": (0, 60.001),
    "millisecond": (0, 1e3),
    "microsecond": (0, 1e6),
    "nanosecond": (0, 1e9),
}
_CENTURY_PIVOT = 69  # as in POSIX, a two-digit year from this is in the 1900s
_MAX_DECIMALS = 9


class TimeField(NamedTuple):
    """A numeric column, and the parts that it holds from its first digits to its last."""

    column: int
    parts: tuple[str, ...]

    def unpack_parts(self, values: Samples) -> dict[str, Samples]:
        parts = {}
        with np.errstate(invalid="ignore"):
            for part in reversed(self.parts[1:]):
                values, remainder = np.divmod(values, 100)
                parts[part] = remainder.round(6)
        return {self.parts[0]: values} | parts


class TimeSpec(NamedTuple):
    """The columns that hold a table's times."""

    kind: Literal["date", "time of day", "serial date", "elapsed"]
    text_columns: tuple[int, ...] = ()
    """A date, a time of day, one column with both, or a date and then a time of day."""
    fields: tuple[TimeField, ...] = ()
    has_text_date: bool = False

    @property
    def columns(self) -> tuple[int, ...]:
        field_columns = tuple(field.column for field in self.fields)
        return self.text_columns + field_columns if self.has_text_date else field_columns + self.text_columns

    @property
    def parts(self) -> list[str]:
        return [part for field in self.fields for part in field.parts]

    @property
    def unit_seconds(self) -> float | None:
        """The unit of a time that is one count of it, or None for any other time."""
        is_count = self.kind in ("elapsed", "serial date") and len(self.parts) == 1
        return PART_SECONDS.get(self.parts[0]) if is_count else None

    def compute_seconds(self, read_numbers: Callable[[int], Samples], text_seconds: Samples | float = 0.0) -> Samples:
        """Return the sum of `text_seconds` and the fields. It is NaN where a part is missing or out of its range."""
        parts = {
            part: values
            for field in self.fields
            for part, values in field.unpack_parts(read_numbers(field.column)).items()
        }
        seconds = text_seconds + (_convert_calendar(parts) if parts.keys() & CALENDAR_PARTS else 0.0)
        for index, part in enumerate(filter(parts.__contains__, PART_SECONDS)):
            is_bounded = index > 0 or (part == "hour" and self.kind in ("date", "time of day"))
            values = np.where(is_in_range(part, parts[part]), parts[part], np.nan) if is_bounded else parts[part]
            seconds = seconds + values * PART_SECONDS[part]
        seconds = mask_placeholder_times(np.asarray(seconds))
        if self.kind == "time of day":
            seconds = unwrap_midnight(seconds)
        if parts and (unit := PART_SECONDS.get(last_part := self.parts[-1], SECONDS_PER_DAY)) > 1:
            seconds = _remove_rounding(seconds, unit * _find_resolution(parts[last_part]))
        return seconds


def is_in_range(part: str, values: Samples) -> Mask:
    low, high = _PART_RANGES[part]
    return (values >= low) & (values < high)


def unwrap_midnight(seconds: Samples) -> Samples:
    """Return the times of day `seconds`, a day later after each decrease of over 12 hours.

    An increase of over 23 hours is a step back across midnight, as interleaved clocks or reversed rows have.
    """
    valid_indices = np.flatnonzero(np.isfinite(seconds))
    steps, day_steps = np.diff(seconds[valid_indices]) / SECONDS_PER_DAY, np.zeros(len(seconds))
    day_steps[valid_indices[1:]] = (steps < -1 / 2).astype(float) - (steps > 23 / 24)
    return seconds + SECONDS_PER_DAY * day_steps.cumsum()


def mask_placeholder_times(seconds: Samples) -> Samples:
    """Return `seconds` with NaN for times such as 0 and -999 on lost records, across which the clock runs on."""
    if not len(seconds) or not (seconds[(seconds > 0).argmax() :] <= 0).any():
        return seconds
    positive_indices, candidate_indices = np.flatnonzero(seconds > 0), np.flatnonzero(seconds <= 0)
    neighbor_times = np.concatenate(([np.nan], seconds[positive_indices], [np.nan]))
    ranks = positive_indices.searchsorted(candidate_indices)
    seconds = seconds.copy()
    seconds[candidate_indices[neighbor_times[ranks] < neighbor_times[ranks + 1]]] = np.nan
    return seconds


def _convert_calendar(parts: dict[str, Samples]) -> Samples:
    """Return the Unix time of the calendar `parts`. With no year, they are in 1970, or in 1972 if they need a leap day."""
    ones = np.ones_like(next(iter(parts.values())))
    month, day = parts.get("month", ones), parts.get("day", parts.get("day_of_year", ones))
    has_leap_day = ((month == 2) & (day >= 29) | (day >= 366)).any()
    year = parts.get("year", ones * (1972 if has_leap_day else 1970))
    valid_mask = np.all([is_in_range(part, parts[part]) for part in parts.keys() & CALENDAR_PARTS], axis=0)
    valid_mask &= (year > 0) | (day > 0)  # a lost record may be all zeros
    year = np.where(year < 100, year + np.where(year < _CENTURY_PIVOT, 2000, 1900), year)
    months = np.where(valid_mask, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("datetime64[M]")
    return np.where(valid_mask, months.astype("datetime64[D]").astype(float) + day - 1, np.nan) * SECONDS_PER_DAY


def _find_resolution(values: Samples) -> float:
    """Return the value of the last decimal that `values` were rounded to, or 0 for integers and unrounded values."""
    decimals = next((n for n in range(_MAX_DECIMALS + 1) if not (abs(values.round(n) - values) > 1e-10).any()), 0)
    return 10.0**-decimals if decimals else 0.0


def _remove_rounding(seconds: Samples, resolution: float) -> Samples:
    """Return the times on a round interval that `seconds` were rounded from, or `seconds` if there are none.

    Days with five decimals have a `resolution` of 0.864 s, so rows at 1 Hz step by one unit or two, like lost rows.
    """
    valid_times, tolerance = seconds[np.isfinite(seconds)], 1.001 * resolution
    if not (resolution and len(valid_times)):
        return seconds
    for interval in (interval for interval in ROUND_INTERVALS if tolerance < interval < 20 * resolution):
        # The times are near a grid if their phases leave the rest of its period empty.
        phases = np.sort(valid_times % interval)
        spacings = np.diff(phases, append=phases[0] + interval)
        if spacings.max() >= interval - tolerance:
            is_aligned = np.minimum(phases, interval - phases).max() <= tolerance / 2
            phase = 0.0 if is_aligned else phases[spacings.argmax()] + (spacings.max() + interval) / 2
            return phase + np.round((seconds - phase) / interval) * interval
    return seconds
