"""Identifies the numeric columns that hold times or flags, for tables in files and in memory."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamer.flags import BLENDED, FILLED, REJECTED, UNFILLED
from streamer.times import split_words
from streamer.types import Array

VALID_FLAG_VALUES = (0, FILLED, UNFILLED, BLENDED, REJECTED, REJECTED | FILLED, REJECTED | UNFILLED)
"""A column with any other value holds a vendor's quality codes."""

_TIME_NAME_PATTERN = re.compile(
    r"(\w+ ){0,3}(t|times?|(time|tm)?stamp|date(time|num)?|epoch|elapsed|utc|zeit|(unix|gps|up)time|time[mnu]?s"
    r"|hhmm(ss)?|(yy)?yymmdd(hhmm(ss)?)?|ddmmyy)( .*)?|s|secs?|seconds( .*)?|millis|micros"
)
"""Matches the words of a name, joined with spaces."""
_AMBIGUOUS_TIME_NAMES = "T", "S", "s"
_MIN_REGULAR_FRACTION = 0.7
_PART_WORDS = {
    "year": "year yr yy yyyy jahr",
    "month": "month mon mo mm monat",
    "day": "day dd dy tag",
    "day_of_year": "doy jday yday yearday julianday dayofyear",
    "hour": "hour hours hr hrs hh h stunde",
    "minute": "minute minutes min mins mn mi mm m",
    "second": "second seconds sec secs ss s sekunde",
    "millisecond": "millisecond milliseconds millis msec ms",
    "microsecond": "microsecond microseconds micros usec us",
    "nanosecond": "nanosecond nanoseconds nanos nanosec nsec nsecs ns",
}
_NEUTRAL_WORDS = frozenset(("utc", "gmt", "local", "lst", "time", "date", "of"))


class PartName(NamedTuple):
    """A column name's reference to a part of a time. `mm` may be a month or a minute."""

    parts: tuple[str, ...]
    word: str
    qualifiers: frozenset[str]
    """The name's other words, which the columns of one time share: `gps_hour` and `gps_min`, but not `temp_min`."""


@lru_cache(maxsize=4096)
def parse_part_name(name: str) -> PartName:
    words = re.sub(r"(julian|year) day|day of (the )?year", "doy", " ".join(split_words(name))).split()
    for word in words:
        if parts := tuple(part for part, part_words in _PART_WORDS.items() if word in part_words.split()):
            return PartName(parts, word, frozenset(words) - {word} - _NEUTRAL_WORDS)
    return PartName((), "", frozenset())


def is_time_name(name: str) -> bool:
    return bool(_TIME_NAME_PATTERN.fullmatch(" ".join(split_words(name))))


def is_index_name(name: str) -> bool:
    """Return whether `name` is the one that Arrow and Parquet give to an unnamed level of a pandas index."""
    return bool(re.fullmatch(r"__index_level_\d+__", name))


def count_regular_steps(values: Array) -> int:
    """Return how many steps between consecutive `values` are within a quarter of the median forward step."""
    steps = np.diff(values[np.isfinite(values)])
    forward_steps = steps[steps > 0]
    return int((abs(forward_steps / np.median(forward_steps) - 1) < 0.25).sum()) if len(forward_steps) else 0


def is_mostly_increasing(column_name: str, values: Array) -> bool:
    """Return whether `values` increase like timestamps, which may occasionally step backwards, or restart.

    This distinguishes a time column from a travel time, or from a temperature named T or a salinity named S.
    """
    steps = np.diff(values[np.isfinite(values)])
    backward_count, forward_count = int((steps < 0).sum()), int((steps > 0).sum())
    if forward_count <= backward_count:
        return False
    if column_name in _AMBIGUOUS_TIME_NAMES:
        is_regular = count_regular_steps(values) >= _MIN_REGULAR_FRACTION * (forward_count + backward_count)
        return is_regular and not np.isnan(values).any()
    return backward_count <= max(1, len(steps) / 20) or count_regular_steps(values) >= _MIN_REGULAR_FRACTION * len(
        steps
    )
