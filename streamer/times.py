"""The rules that convert dates, durations and time units to seconds, for files, containers and messages alike.

A date becomes Unix time. A date with no offset is in UTC, which neither skips nor repeats an hour.
"""

import math
import re
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamer.errors import InputError, escape_text
from streamer.types import Samples

DEFAULT_TIME_ZONE = UTC
"""The time zone of a date with no offset."""
UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECONDS_PER_DAY = 86_400
SECONDS_PER_UNIT = {
    **dict.fromkeys(("ns", "nsec", "nsecs", "nanos", "nanosec", "nanosecond", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "µs", "usec", "usecs", "micros", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), float(SECONDS_PER_DAY)),
}
_SECONDS_PER_SUFFIX = SECONDS_PER_UNIT | {"": 1.0, "m": 60.0}  # in a column's name, "m" would be metres


def parse_duration(text: str | float) -> float:
    """Convert `text`, such as 20ms, 1.5 s, 10min or 2h, to seconds. A number without a unit is in seconds."""
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e-\d+)?|\.\d+)\s*([a-z]*)\s*", str(text).lower())
    if not match or match[2] not in _SECONDS_PER_SUFFIX:
        raise InputError(f'"{escape_text(str(text))}" is not a duration, such as 20ms, 2s or 10min')
    return float(match[1]) * _SECONDS_PER_SUFFIX[match[2]]


def split_words(name: str) -> list[str]:
    """Return the words of `name` in lower case. Punctuation and camel case separate them: `TimeUS` has two."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name).lower())


def find_time_unit(column_name: str) -> float | None:
    """Return the duration in seconds of the last unit in `column_name`, or None if it has no unit."""
    if column_name == "%time":  # written by `rostopic echo -p`
        return 1e-9
    words = split_words(re.sub(r"(?i)(of|since)[ _-]?(day|week|year|\d.*)", "", column_name))
    return next((SECONDS_PER_UNIT[word] for word in reversed(words) if word in SECONDS_PER_UNIT), None)


def parse_time_unit(column_name: str) -> float:
    """Return the duration in seconds of the unit in `column_name`, or 1 if it has no unit."""
    return find_time_unit(column_name) or 1.0


def parse_iso_date(text: str) -> float:
    """Return the Unix time of the ISO 8601 date `text`, or NaN if it is not one. Slashes may replace its hyphens."""
    try:
        return convert_time(datetime.fromisoformat(text.strip().replace("/", "-")))
    except ValueError:
        return math.nan


def convert_time(time: Any) -> Any:
    """Return a date or a duration in seconds, NaN for None or pandas's NaT, and any other `time` unchanged."""
    if isinstance(time, datetime):
        return (time.replace(tzinfo=time.tzinfo or DEFAULT_TIME_ZONE) - UNIX_EPOCH).total_seconds()
    if isinstance(time, date):
        return convert_time(datetime(time.year, time.month, time.day))
    return time.total_seconds() if isinstance(time, timedelta) else math.nan if time is None else time


def convert_to_seconds(times: ArrayLike, frame_count: int) -> Samples:
    """Return `times`, which holds `frame_count` numbers, dates or durations, as float64 seconds."""
    if hasattr(getattr(times, "dtype", None), "tz"):  # pandas would convert dates with a time zone to objects
        times = np.asarray(times, "datetime64[ns]")
    try:
        array = np.asarray(times)
    except ValueError:
        raise InputError(f"times must be {frame_count} numbers or dates, one per frame") from None
    if array.dtype.kind == "O" and array.ndim == 1:
        array = np.array([convert_time(time) for time in array])
    if array.dtype.kind in "mM":
        # Months and years have no fixed length in seconds.
        fixed_unit = array.astype(f"{array.dtype.kind}8[D]") if array.dtype.name[-3:] in ("[M]", "[Y]") else array
        array = (fixed_unit - np.zeros((), fixed_unit.dtype)) / np.timedelta64(1, "s")
    if array.shape != (frame_count,) or array.dtype.kind not in "iuf":
        raise InputError(
            f"times must be {frame_count} numbers or dates, one per frame, not {array.dtype} of shape {array.shape}"
        )
    return array.astype(np.float64)
