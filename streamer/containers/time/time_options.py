"""Selects a table's times: the columns that `--time` names, or else the best that the search finds."""

from collections.abc import Collection

from streamer.containers.columns import is_time_name
from streamer.containers.time.date_text import is_time_of_day_format
from streamer.containers.time.time_search import ColumnSource, TimeSearch
from streamer.containers.time.time_spec import TimeSpec
from streamer.errors import InputError, escape_text


def find_time_spec(source: ColumnSource, time_names: str | None, date_format: str | None = None) -> TimeSpec | None:
    """Return the times of `source`, or None if it has none. `time_names` is the value of `--time`."""
    if time_names is None:
        search = TimeSearch(source, range(len(source.column_names)), is_explicit=False)
        spec = next(search.iter_specs(), None)
    else:
        spec = _interpret_columns(source, _resolve_names(source, time_names), date_format)
    return _apply_date_format(source, spec, date_format) if date_format else spec


def find_secondary_times(source: ColumnSource, time_columns: Collection[int]) -> set[int]:
    """Return the columns, other than `time_columns`, whose numbers are times such as 202401312359 and not channels."""
    columns = [c for c in range(len(source.column_names)) if c not in time_columns and source.is_numeric(c)]
    return TimeSearch(source, columns, is_explicit=False).find_packed_columns()


def _apply_date_format(source: ColumnSource, spec: TimeSpec | None, date_format: str) -> TimeSpec | None:
    """Return `spec` with the columns that `date_format` describes as text. Without one, a time's name selects it."""
    named_columns = [column for column, name in enumerate(source.column_names) if is_time_name(name)]
    if not (columns := spec.columns if spec else tuple(named_columns[:1])):
        return None
    if is_time_of_day_format(date_format):
        return TimeSpec("time of day", columns[-1:])
    if spec and spec.has_text_date and "%H" not in date_format:
        return spec
    return TimeSpec("date", columns, has_text_date=True)


def _resolve_names(source: ColumnSource, time_names: str) -> list[int]:
    """Return the columns of the first alternative in `time_names`, such as "date+time,t", that `source` has."""
    names = list(source.column_names)
    column_by_name = {name.lower(): names.index(name) for name in reversed(names)}
    column_by_name |= {name: names.index(name) for name in names}
    for alternative in (time_names, *time_names.split(",")):
        for selected_names in ([alternative], alternative.split("+")):
            keys = [name if name in column_by_name else name.strip().lower() for name in selected_names]
            if all(key in column_by_name for key in keys):
                return [column_by_name[key] for key in keys]
    raise InputError(
        f'{source.location}: there is no column "{escape_text(time_names)}"; '
        f"the columns are {escape_text(', '.join(names))}"
    )


def _interpret_columns(source: ColumnSource, columns: list[int], date_format: str | None) -> TimeSpec:
    """Return the reading of `columns`, which the user named. A date and a time of day imply one another."""
    if len(columns) == 1 and not source.is_numeric(columns[0]):
        detected_spec = find_time_spec(source, None)
        if (
            detected_spec
            and detected_spec.text_columns == detected_spec.columns
            and columns[0] in detected_spec.columns
        ):
            return detected_spec
    specs = TimeSearch(source, columns, is_explicit=True).iter_specs()
    if spec := next((spec for spec in specs if set(spec.columns) == set(columns)), None):
        return spec
    if date_format or not any(map(source.is_numeric, columns)):  # parsing reports the first invalid cell
        return TimeSpec("date", tuple(columns), has_text_date=True)
    names = escape_text("+".join(source.column_names[column] for column in columns))
    raise InputError(
        f'{source.location}: the columns "{names}" do not form a time; name them from the longest unit to the '
        "shortest, as in year+month+day+hour"
    )
