"""Validates the caller's curves, and puts them on one sorted grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamer import limits
from streamer.curves.prior import find_outlier_curves
from streamer.curves.prior.nodes import snap_to_nodes
from streamer.errors import InputError, escape_text
from streamer.types import Array, Mask, Samples

_MIN_GRID_POINTS = 50
"""The minimum size of the grid that is generated for curves with no common grid."""
_MAX_MAGNITUDE = 1e30
"""A larger value can only be a no-data sentinel."""


class MeasuredCurve(NamedTuple):
    """One input curve, sorted by point, with NaN for a missing value."""

    points: Samples
    values: Samples


class GriddedCurves(NamedTuple):
    grid: Samples
    curves: Samples
    """(curves, points), with NaN for a missing value. A measurement between grid points is snapped to the nearest."""
    measured_curves: list[MeasuredCurve]
    output_columns: Array
    """The indices that put `grid` in the caller's order."""
    outlier_mask: Mask
    """(curves,): the curves that are excluded from training."""


def preprocess_curves(curves: Any, grid: Any, names: Sequence[str] | None, prior_grid: Samples | None) -> GriddedCurves:
    """Return `curves` on `prior_grid` or, if that is None, on a grid derived from `grid`.

    `names` identify the rows in error messages.
    """
    if not np.iterable(curves) or isinstance(curves, str):
        raise InputError(f"curves must be a table with one curve per row, not {type(curves).__name__}")
    if hasattr(curves, "columns"):  # iterating over a DataFrame gives its column names, not its rows
        grid = _parse_column_points(curves.columns) if grid is None else grid
        curves = np.where(curves.isna(), np.nan, np.asarray(curves)) if hasattr(curves, "isna") else np.asarray(curves)
    rows = list(curves)
    if names is not None and len(names) != len(rows):
        raise InputError(f"there are {len(rows)} curves but {len(names)} names")
    labels = [format_curve_label(row, names) for row in range(len(rows))]
    rows = [_convert_to_vector(row, label) for row, label in zip(rows, labels, strict=True)]
    if not rows:
        raise InputError("there are no curves")
    if grid is None:
        grid = np.arange(len(rows[0])) if prior_grid is None else prior_grid
    curve_grids, input_grid = _resolve_grids(grid, labels)
    common_grid = np.sort(input_grid) if prior_grid is None else prior_grid
    output_columns = np.searchsorted(
        common_grid, input_grid if np.array_equal(np.sort(input_grid), common_grid) else common_grid
    )
    if len(rows) * len(common_grid) > limits.MAX_CURVE_VALUES:
        raise InputError(
            f"{len(rows):,} curves of {len(common_grid):,} points exceed the limit of "
            f"{limits.MAX_CURVE_VALUES:,} values"
        )
    measured_curves = [_validate_curve(*fields, common_grid) for fields in zip(curve_grids, rows, labels, strict=True)]
    snapped_curves = np.array([_snap_to_grid(curve, common_grid) for curve in measured_curves])
    return GriddedCurves(
        common_grid, snapped_curves, measured_curves, output_columns, find_outlier_curves(snapped_curves)
    )


def format_curve_label(row: int, names: Sequence[str] | None) -> str:
    """Return the text that identifies curve `row` in a message."""
    return f'curve "{escape_text(str(names[row]))}"' if names else f"row {row}"


def _parse_column_points(column_names: Any) -> Samples | None:
    """Return `column_names` as numbers, or None if they are not numeric or are the default 0, 1, 2, ...

    Numeric strings are accepted, since `pandas.read_csv` leaves column names as strings.
    """
    try:
        points = np.array([float(str(column_name)) for column_name in column_names])
    except ValueError:
        return None
    return None if np.array_equal(points, np.arange(len(points))) else points


def _convert_to_vector(values: Any, label: str) -> Samples:
    try:
        if np.iscomplexobj(values):
            raise TypeError("complex values are not supported")
        vector = np.ma.filled(np.asanyarray(values).astype(float), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{label} must contain numbers: {escape_text(str(error))}") from None
    if vector.ndim != 1:
        raise InputError(f"{label} has {vector.ndim} dimensions, not 1: pass a table with one curve per row")
    return vector


def _validate_points(grid: Any, label: str) -> Samples:
    points = _convert_to_vector(grid, label)
    if not np.isfinite(points).all():
        raise InputError(f"{label} contains {points[~np.isfinite(points)][0]}, but every point must be finite")
    return points


def _resolve_grids(grid: Any, labels: list[str]) -> tuple[list[Samples], Samples]:
    """Return each curve's points, and one grid for all curves. `grid` is one list of points, or one per curve."""
    if np.iterable(grid) and np.iterable(next(iter(grid), None)):
        grid = list(grid)
        if len(grid) != len(labels):
            raise InputError(f"there are {len(labels)} curves but {len(grid)} grids")
        curve_grids = [
            _validate_points(curve_grid, f"the grid of {label}") for curve_grid, label in zip(grid, labels, strict=True)
        ]
        return curve_grids, _make_common_grid(curve_grids)
    points = _validate_points(grid, "the grid")
    unique = np.unique_counts(points)
    if len(unique.values) < len(points):
        raise InputError(f"the grid contains {unique.values[unique.counts.argmax()]:.15g} more than once")
    return [points] * len(labels), points


def _make_common_grid(curve_grids: list[Samples]) -> Samples:
    """Return the union of `curve_grids` if they mostly coincide, or else a grid as dense as the denser ones."""
    all_points, grid_sizes = np.concatenate(curve_grids), [len(grid) for grid in curve_grids]
    union, point_count = np.unique(all_points), max(int(np.quantile(grid_sizes, 0.9)), _MIN_GRID_POINTS)
    if len(union) <= 1.5 * max(point_count, *grid_sizes):
        return union
    uniform_grid = np.linspace(union[0], union[-1], point_count)
    # The quantiles make the grid denser where the measurements are.
    return (uniform_grid + np.quantile(union, np.linspace(0, 1, point_count))) / 2


def _validate_curve(points: Samples, values: Samples, label: str, grid: Samples) -> MeasuredCurve:
    if len(points) != len(values):
        raise InputError(f"{label} has {len(values)} values for {len(points)} points: pass one grid per curve")
    order = np.argsort(points, kind="stable")
    points, values = points[order], np.where(np.isfinite(values), values, np.nan)[order]
    if len(points) and not grid[0] <= points[0] <= points[-1] <= grid[-1]:
        grid_range = f"{grid[0]:.15g} to {grid[-1]:.15g}"
        raise InputError(f"{label} spans {points[0]:.15g} to {points[-1]:.15g}, outside the prior's {grid_range}")
    if (sentinels := values[np.abs(values) > _MAX_MAGNITUDE]).size:
        raise InputError(
            f"{label} contains {sentinels[0]:g}, whose magnitude exceeds {_MAX_MAGNITUDE:g}: use NaN for missing values"
        )
    return MeasuredCurve(points, values)


def _snap_to_grid(curve: MeasuredCurve, grid: Samples) -> Samples:
    if np.array_equal(curve.points, grid):
        return curve.values
    points, values = (array[~np.isnan(curve.values)] for array in curve)
    return snap_to_nodes(np.interp(points, grid, np.linspace(0, 1, len(grid))), values, len(grid))
