"""Reads and writes tables of curves.

A wide table has one curve per row, and its column names are the grid points. A long table has one measurement per row,
in the columns curve, t and value.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streamer.curves.fit import Curve
from streamer.curves.segmentation import RawCurve
from streamer.errors import InputError, escape_text
from streamer.files.column_names import escape_formula, format_csv_row
from streamer.files.tables.table import Table
from streamer.types import Samples

log = logging.getLogger(__name__)

OUTPUT_COLUMN_NAMES = ("curve", *Curve._fields)
_NUMERIC_NAME_PATTERN = re.compile(
    r"""(?P<prefix> \D*?)
    (?P<number> (?:(?<!\w)[-+])? \d+ (?:[.,\s]\d{3})* (?:[.,]\d+)? (?:e[-+]?\d+)?)
    (?P<suffix> \D*)""",
    re.IGNORECASE | re.VERBOSE,
)
"""A column name with one number, such as 12.5, "12,5 m" or depth_12."""


def read_curves(path: Path) -> list[RawCurve]:
    """Return the curves in the wide or long table at `path`."""
    table = Table(path, has_header=True)
    if {"curve", "t", "value"} <= {column_name.lower() for column_name in table.column_names}:
        return _read_long_table(table)
    return _read_wide_table(table)


def format_curve_rows(name: str, curve: Curve, separator: str) -> Iterator[str]:
    """Yield the lines of `curve` in a long table, whose columns are `OUTPUT_COLUMN_NAMES`."""
    row_prefix = format_csv_row([escape_formula(name)], separator)[:-1] + separator
    for row in zip(*(column.tolist() for column in curve), strict=True):
        yield row_prefix + separator.join(map(repr, row)).replace("nan", "") + "\n"


def _read_curve_names(table: Table, column: int) -> list[str]:
    """Return the names in `column` with whitespace normalised, so that a no-break space does not split a curve."""
    names = [" ".join(name.split()) for name in table.read_text(column)]
    if names and names[-1].lower() in ("total", "sum"):
        raise InputError(f"{table.format_location(table.row_count - 1)}: a row of totals is not a curve; remove it")
    return names


def _read_long_table(table: Table) -> list[RawCurve]:
    table.skip_empty_rows()
    name_column, t_column, value_column = map(table.find_column, OUTPUT_COLUMN_NAMES[:3])
    names, (points, values) = _read_curve_names(table, name_column), table.read_numbers([t_column, value_column]).T
    # In streamer's own output, the fills must not become measurements.
    if set(OUTPUT_COLUMN_NAMES) <= set(table.column_names):
        values = np.where(table.read_numbers([table.find_column("flag")])[:, 0] > 0, np.nan, values)
    rows_by_name: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        if not name:
            raise InputError(f"{table.format_location(row, name_column)}: the curve has no name")
        rows_by_name.setdefault(name, []).append(row)
    if not np.isfinite(points).all():
        raise InputError(f"{table.format_location(int(np.isfinite(points).argmin()), t_column)}: the point is missing")
    return [RawCurve(name, points[rows], values[rows]) for name, rows in rows_by_name.items()]


def _read_wide_table(table: Table) -> list[RawCurve]:
    points_by_column = _parse_grid(table)
    grid_columns, grid = list(points_by_column), np.array(list(points_by_column.values()))
    nonempty_columns = (
        column for column in range(len(table.column_names)) if table.number_counts[column] or table.text_counts[column]
    )
    other_columns = [column for column in nonempty_columns if column not in points_by_column]
    if invalid_names := [
        table.column_names[column] for column in other_columns if grid_columns[0] < column < grid_columns[-1]
    ]:
        raise InputError(f'{table.path}: the column name "{escape_text(invalid_names[0])}" is not a point of the grid')
    # Column names that are not monotonic are more likely the first curve of a table with no header.
    if (unordered_indices := np.flatnonzero(np.diff(grid) * np.sign(grid[-1] - grid[0]) <= 0)).size:
        name_pair = " and ".join(
            f'"{escape_text(table.column_names[column])}"'
            for column in grid_columns[unordered_indices[0] : unordered_indices[0] + 2]
        )
        raise InputError(
            f"{table.path}: the column names {name_pair} repeat or are out of order; they must be the grid points"
        )
    names = _read_row_names(table, other_columns) if other_columns else list(map(str, range(table.row_count)))
    return [RawCurve(name, grid, values) for name, values in zip(names, table.read_numbers(grid_columns), strict=True)]


def _parse_grid(table: Table) -> dict[int, float]:
    """Return the point of each column whose name is a number with the most common prefix and suffix."""
    matches = [
        _NUMERIC_NAME_PATTERN.fullmatch(column_name.replace("\u2212", "-")) for column_name in table.column_names
    ]
    affix_counts = Counter(match.group("prefix", "suffix") for match in matches if match)
    if max(affix_counts.values(), default=0) < 2:
        raise InputError(
            f"{table.path}: the column names must be the grid points, or curve, t and value, not "
            f"{escape_text(', '.join(table.column_names))}; to split a series into curves, use --length or --split-on"
        )
    ((common_affixes, _),) = affix_counts.most_common(1)
    return {
        column: _parse_point(match["number"], table)
        for column, match in enumerate(matches)
        if match and match.group("prefix", "suffix") == common_affixes
    }


def _read_row_names(table: Table, other_columns: list[int]) -> list[str]:
    """Return a unique name for each row, from the first of `other_columns`, which are not grid points."""
    table.skip_empty_rows()
    if other_columns[1:]:
        ignored_names = escape_text(", ".join(table.column_names[column] for column in other_columns[1:]))
        log.warning("%s: ignoring columns that are not grid points: %s", table.path, ignored_names)
    if not table.text_counts[other_columns[0]] and not _is_row_counter(table.read_numbers(other_columns[:1])[:, 0]):
        log.warning(
            '%s: the numbers in column "%s" are used as curve names; '
            "if they are measurements, the column name must be their grid point",
            table.path,
            escape_text(table.column_names[other_columns[0]]),
        )
    names = _read_curve_names(table, other_columns[0])
    if len(set(names) - {""}) == table.row_count:
        return names
    log.warning("%s: curve names are missing or repeated, so the row index is appended to each", table.path)
    return [f"{name} {row}".strip() for row, name in enumerate(names)]


def _is_row_counter(values: Samples) -> bool:
    return bool(np.array_equal(values, np.rint(values)) and (np.diff(values) > 0).all())


def _parse_point(text: str, table: Table) -> float:
    """Parse `text`, the number in a column name. The dialect of `table` determines the thousands separator."""
    separator = "." if table.dialect and table.dialect.has_decimal_comma else ","
    if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{separator}]\d{{3}})+([^{separator}]\d+)?", text):
        text = text.replace(separator, "")
    try:
        return float(re.sub(r"\s", "", text).replace(",", "."))
    except ValueError:
        raise InputError(f'{table.path}: the column name "{escape_text(text)}" is not a number') from None
