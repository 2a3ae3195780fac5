"""Finds the times of the rows of a table in memory, in its columns or its index, by the rules of table files."""

import logging
import re
from collections.abc import Sequence

import numpy as np

from streamer.containers.columns import is_time_name
from streamer.containers.tabular.column import Column
from streamer.containers.time.date_text import parse_dates
from streamer.containers.time.local_time import select_clock
from streamer.containers.time.time_options import find_secondary_times, find_time_spec
from streamer.containers.time.time_search import PROBE_ROW_COUNT
from streamer.containers.time.time_spec import TimeSpec, mask_placeholder_times
from streamer.errors import InputError
from streamer.times import DEFAULT_TIME_ZONE
from streamer.types import Samples

_SECOND = np.timedelta64(1, "s")
_QUOTED_NUMBER_PATTERN = re.compile(r"'?(\d*\.?\d+)'?")

log = logging.getLogger(__name__)


class _TimeSource:
    """Adapts a list of columns to `ColumnSource`."""

    location = "times"

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = list(map(_parse_quoted_times, columns))
        self.column_names: Sequence[str] = [column.name for column in columns]
        self.units: Sequence[str] = [column.unit for column in columns]

    def is_numeric(self, column: int) -> bool:
        return self.columns[column].is_numeric

    def read_leading_cells(self, columns: Sequence[int]) -> list[list[str]]:
        return [list(filter(None, self.columns[column].format_cells(PROBE_ROW_COUNT))) for column in columns]

    def read_column(self, column: int, rows: slice = slice(None)) -> Samples:
        return self.columns[column].read_numbers(rows)

    def find_spec(self) -> TimeSpec | None:
        """Return the detected times. A column of durations is one whatever its name."""
        durations = (index for index, column in enumerate(self.columns) if column.values.dtype.kind == "m")
        return find_time_spec(self, None) or next((TimeSpec("elapsed", (index,)) for index in durations), None)

    def read_times(self, spec: TimeSpec, timezone: str | None) -> Samples:
        if len(spec.columns) == 1 and self.columns[spec.columns[0]].values.dtype.kind in "mM":
            return self._convert_typed_column(spec, timezone)
        text_seconds, has_utc_offset = self._parse_text(spec) if spec.text_columns else (0.0, False)
        seconds = spec.compute_seconds(self.read_column, text_seconds)
        clock = select_clock(self, spec, timezone, has_utc_offset, lambda _: seconds)
        return clock.convert_times(seconds) if clock else seconds

    def _convert_typed_column(self, spec: TimeSpec, timezone: str | None) -> Samples:
        """Return dates or durations as seconds from the earliest, which keeps more digits than Unix time does."""
        _, values, null_mask, _, has_utc_offset = self.columns[spec.columns[0]]
        if null_mask.all():
            return np.full(len(values), np.nan)
        origin = values[~null_mask].min()
        seconds = np.where(null_mask, np.nan, (values - origin) / _SECOND)
        if values.dtype.kind == "m":
            spec = spec._replace(kind="elapsed")
        else:
            unix_times = mask_placeholder_times(seconds + (origin - np.datetime64(0, "s")) / _SECOND)
            seconds = np.where(np.isnan(unix_times), np.nan, seconds)
        clock = select_clock(self, spec, timezone, has_utc_offset, lambda _: unix_times)
        return seconds + (clock.convert_times(unix_times) - unix_times).round() if clock else seconds

    def _parse_text(self, spec: TimeSpec) -> tuple[Samples, bool]:
        """Return the seconds of the text columns of `spec`, with NaN for invalid cells, and whether they have offsets."""
        import duckdb  # only text needs it

        cells = {f"c{index}": self.columns[index].format_cells() for index in spec.text_columns}
        with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
            database.register("cells", cells).execute(f"SET TimeZone = '{DEFAULT_TIME_ZONE}'")
            dates = parse_dates(lambda sql: database.execute(sql).fetchall(), spec, None, self.location)
            (seconds,) = database.execute("SELECT coalesce(seconds, 'nan') FROM times").fetchnumpy().values()
        if dates.warning:
            log.warning("%s", dates.warning)
        if len(seconds) and np.isnan(seconds).all():
            raise InputError(f"times must be {len(seconds)} numbers or dates; convert this text to dates")
        return np.asarray(seconds), dates.has_utc_offset


def _parse_quoted_times(column: Column) -> Column:
    """Return `column` as numbers if it is text with times such as '093000'. Any other cell is then null."""
    if column.values.dtype.kind != "O" or not is_time_name(column.name):
        return column
    leading_cells = list(filter(None, column.values[:PROBE_ROW_COUNT]))
    if not (leading_cells and all(map(_QUOTED_NUMBER_PATTERN.fullmatch, leading_cells))):
        return column
    matches = map(_QUOTED_NUMBER_PATTERN.fullmatch, column.values)
    numbers = np.array([float(match[1]) if match else np.nan for match in matches])
    return column._replace(values=numbers, null_mask=np.isnan(numbers))


def find_times(
    columns: Sequence[Column], index_levels: Sequence[Column], times: Column | str | None, timezone: str | None
) -> tuple[Samples | None, tuple[int, ...]]:
    """Return the times of the rows, and the indices of the time columns in `columns` followed by `index_levels`.

    `times` holds the times, or names their columns. None detects them.
    """
    if isinstance(times, str):
        source = _TimeSource([*columns, *index_levels])
        spec = find_time_spec(source, times)
        assert spec
        return source.read_times(spec, timezone), (*spec.columns, *find_secondary_times(source, spec.columns))

    column_source, level_source = _TimeSource(columns), _TimeSource(index_levels)
    column_spec, level_spec = column_source.find_spec(), level_source.find_spec()
    time_columns = column_spec.columns if column_spec else ()
    time_columns += tuple(find_secondary_times(column_source, time_columns))
    time_columns += tuple(len(columns) + level for level in level_spec.columns) if level_spec else ()
    if times is not None:
        return _convert_time_column(times._replace(name="times"), timezone), time_columns
    if level_spec:
        return level_source.read_times(level_spec, timezone), time_columns
    if column_spec:
        return column_source.read_times(column_spec, timezone), time_columns
    if timezone:
        raise InputError("timezone needs dates, but samples has none; name their column with times")
    if len(index_levels) == 1 and index_levels[0].values.dtype.kind == "f":
        index = index_levels[0].read_numbers()
        return index if (np.diff(index) >= 0).all() else None, ()
    return None, ()


def _convert_time_column(times: Column, timezone: str | None) -> Samples:
    if times.is_numeric and not timezone:
        return times.read_numbers()
    source = _TimeSource([times])
    spec = find_time_spec(source, times.name)
    assert spec
    return source.read_times(spec, timezone)
