"""Converts wall-clock times to Unix time across daylight-saving changes.

A *local time* is the number of seconds from 1970-01-01 00:00 on the wall clock. In spring the clock skips an hour. In
autumn it repeats one, and only the order of the rows tells the two passes apart.
"""

import math
from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import product
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from streamer.containers.time.time_search import ColumnSource
from streamer.containers.time.time_spec import SERIAL_EPOCH, TimeSpec
from streamer.errors import InputError, escape_text
from streamer.runs import find_runs
from streamer.times import SECONDS_PER_DAY, split_words
from streamer.types import Mask, Samples

_HOUR, _WEEK = 3600, 7 * SECONDS_PER_DAY
_MAX_REORDER_SECONDS = 60
_WINDOW_START, _WINDOW_LENGTH = 3 * SECONDS_PER_DAY - 3 * _HOUR, 9 * _HOUR  # weekly, from Saturday 21:00
_CHANGE_RESOLUTION = 900  # clocks change at a multiple of this many seconds
_STEP_TOLERANCES = _HOUR / 12, _HOUR  # a rule that explains a step exactly is preferred to one that implies lost rows
_COMMON_RULES = (
    "Europe/Berlin",
    "Europe/London",
    "Europe/Helsinki",
    "America/New_York",
    "America/Santiago",
    "Australia/Sydney",
    "Pacific/Auckland",
)
"""One zone for each common daylight-saving rule. All of them change in the night from Saturday to Sunday."""


class WallClock(NamedTuple):
    """The relation between a table's local times and its times in seconds."""

    zone: ZoneInfo
    shift: float = 0.0
    """Added to each time. An inferred clock's true offset is unknown, so its first time is taken to be UTC."""
    origin: float = 0.0
    """The local time that the table's times count from, if it is not 1970."""
    is_inferred: bool = False

    def convert_times(self, local_times: Samples) -> Samples:
        """Return `local_times` in seconds. Raise `InputError` for one that the clock skipped."""
        offsets, skipped_mask = _compute_offsets(local_times + self.origin, self.zone)
        if skipped_mask.any():
            raise InputError(
                f"{_make_datetime(local_times[skipped_mask][0] + self.origin)} does not exist in the timezone {self.zone}, which "
                "skips that hour for daylight saving; if the clock was not changed, use a fixed zone such as Etc/GMT-1"
            )
        return local_times - offsets + self.shift

    def convert_next_time(self, local_time: float, previous_time: float) -> float:
        """Return one `local_time` of a live stream in seconds. `previous_time` is the last result, or NaN.

        In a repeated hour, the first pass is taken unless that would be a step back. A skipped time gives NaN.
        """
        first_time, second_time = (local_time - _get_offset(local_time, self.zone, fold) for fold in (0, 1))
        if first_time > second_time:
            return math.nan
        return second_time if first_time < previous_time - _MAX_REORDER_SECONDS else first_time


def select_clock(
    source: ColumnSource,
    spec: TimeSpec,
    timezone: str | None,
    has_utc_offset: bool,
    read_times: Callable[[str], Samples],
) -> WallClock | None:
    """Return the clock of the times `spec` of `source`, or None if they need no conversion.

    Without a `timezone`, the clock is inferred from `read_times`, which returns at least the first time and those that
    the SQL condition in its argument selects.
    """
    zone, origin = load_zone(timezone) if timezone else None, SERIAL_EPOCH * (spec.kind == "serial date")
    if spec.kind not in ("date", "serial date"):
        if zone:
            name = escape_text(source.column_names[spec.columns[0]])
            raise InputError(f'{source.location}: a timezone needs dates, but the column "{name}" has none')
        return None
    if has_utc_offset:
        return None
    if zone:
        return WallClock(zone, origin=origin)
    labels = (f"{source.column_names[column]} {source.units[column]}" for column in spec.columns)
    if {"utc", "gmt"} & set(split_words(" ".join(labels))):
        return None
    window_sql = f"(seconds + {origin - _WINDOW_START}) % {_WEEK} < {_WINDOW_LENGTH}"
    return _infer_clock(read_times(window_sql) + origin, origin)


def load_zone(timezone: str) -> ZoneInfo:
    try:
        return ZoneInfo(str(timezone))
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise InputError(
            f'timezone "{escape_text(str(timezone))}" is not an IANA zone, such as Europe/Berlin or UTC'
        ) from None


def _infer_clock(local_times: Samples, origin: float) -> WallClock | None:
    """Return a clock whose daylight-saving changes explain an hour that `local_times` skip or repeat, if there is one."""
    local_times = local_times[np.isfinite(local_times)]
    first_times = local_times[:1]
    local_times = local_times[(local_times - _WINDOW_START) % _WEEK < _WINDOW_LENGTH]
    steps = np.diff(local_times)
    if not steps.any() or abs(interval := np.median(steps[steps != 0])) > 2 * _HOUR:
        return None
    irregular_mask = abs(steps - interval) >= _HOUR / 2
    if not (irregular_mask & (abs(steps) < _WINDOW_LENGTH)).any():
        return None
    for tolerance, zone in product(_STEP_TOLERANCES, map(ZoneInfo, _COMMON_RULES)):
        offsets, skipped_mask = _compute_offsets(local_times, zone)
        residuals = abs(steps - np.diff(offsets) - interval)
        is_explained = (irregular_mask & (residuals < np.minimum(tolerance, abs(steps - interval)))).any()
        if is_explained and not skipped_mask.any():
            return WallClock(zone, _get_offset(first_times[0], zone, fold=0), origin, is_inferred=True)
    return None


def _compute_offsets(local_times: Samples, zone: ZoneInfo) -> tuple[Samples, Mask]:
    """Return the UTC offset of each of `local_times` in seconds, and a mask of those that `zone` skips."""
    valid_indices = np.flatnonzero(np.isfinite(local_times))
    if np.sign(np.diff(local_times[valid_indices])).sum() < 0:
        valid_indices = valid_indices[::-1]
    times = local_times[valid_indices]
    periods, period_indices = np.unique(times // _CHANGE_RESOLUTION * _CHANGE_RESOLUTION, return_inverse=True)
    before, after = (np.array([_get_offset(time, zone, fold) for time in periods])[period_indices] for fold in (0, 1))
    offsets, skipped_mask = np.zeros(len(local_times)), np.zeros(len(local_times), np.bool_)
    offsets[valid_indices], skipped_mask[valid_indices] = before, before < after
    for start, stop in zip(*find_runs(before > after), strict=True):
        second_pass = slice(start + _count_first_pass(times[start:stop]), stop)
        offsets[valid_indices[second_pass]] = after[second_pass]
    return offsets, skipped_mask


def _count_first_pass(times: Samples) -> int:
    """Return how many of `times`, which are all in one repeated hour, precede the change of the clock."""
    steps = np.diff(times)
    if not steps.any():  # hourly rows
        return (len(times) + 1) // 2
    return int(steps.argmin()) + 1 if steps.min() < 0 else len(times)


def _get_offset(local_time: float, zone: ZoneInfo, fold: int) -> float:
    return (zone.utcoffset(_make_datetime(local_time).replace(fold=fold)) or timedelta()).total_seconds()


def _make_datetime(local_time: float) -> datetime:
    return datetime(1970, 1, 1) + timedelta(seconds=local_time)
