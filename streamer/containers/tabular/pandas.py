"""Converts Series and DataFrames to columns and back."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from streamer.containers.request import ContainerConversion, FillRequest
from streamer.containers.tabular.column import Column
from streamer.containers.tabular.table import ALIGNED_ARGUMENTS, TableConverter
from streamer.errors import InputError, escape_text
from streamer.types import Array, Flags


def convert_pandas(request: FillRequest) -> ContainerConversion:
    if isinstance(request.samples, pd.DataFrame):
        return _convert_table(request, is_series=False)
    series = request.samples
    array_request, wrap_tables = _convert_table(request._replace(samples=series.to_frame()), is_series=True)
    return ContainerConversion(
        array_request, lambda *outputs: tuple(table.iloc[:, 0].rename(series.name) for table in wrap_tables(*outputs))
    )


def _convert_table(request: FillRequest, is_series: bool) -> ContainerConversion:
    table, times = request.samples, request.times
    columns = [_read_column(column, _get_unit(table, name)) for name, column in table.items()]
    levels = map(table.index.get_level_values, range(table.index.nlevels))
    index_levels = [_read_column(level, _get_unit(table, level.name)) for level in levels]
    if pd.api.types.is_list_like(times) and getattr(times, "ndim", 1) == 1:
        times = _read_column(pd.Index(times))
    aligned: dict[str, Any] = {key: _align_ancillary(key, getattr(request, key), table) for key in ALIGNED_ARGUMENTS}
    converter = TableConverter(request._replace(times=times, **aligned), len(table), columns, index_levels, is_series)
    return ContainerConversion(converter.array_request, partial(_build_tables, table, converter))


def _get_unit(table: pd.DataFrame, name: Hashable) -> str:
    """Return the unit of the column `name`. `attrs["units"]` is one unit for all columns, or a mapping by name."""
    units = table.attrs.get("units", {})
    return str(units.get(name, "") if isinstance(units, dict) else units)


def _read_column(column: pd.Series | pd.Index, unit: str = "") -> Column:
    index, null_mask = pd.Index(column, tupleize_cols=False), np.asarray(column.isna())
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    kind, has_utc_offset = index.dtype.kind, False
    if kind == "M":
        index = pd.DatetimeIndex(index)
        has_utc_offset = index.tz is not None
        values = (index.tz_convert(None) if has_utc_offset else index).to_numpy()
    elif kind == "m":
        values = pd.TimedeltaIndex(index).to_numpy()
    elif kind in "iufb":
        values = index.to_numpy(index[:0].to_numpy().dtype, na_value=np.nan if kind == "f" else 0)
    else:
        values = index.astype(str).to_numpy(object, na_value="")
    return Column(str(column.name), values, null_mask, unit, has_utc_offset)


def _build_tables(
    table: pd.DataFrame, converter: TableConverter, values: Array, flags: Flags, std: Array
) -> tuple[pd.DataFrame, ...]:
    """Return the three arrays as tables shaped like `table`."""
    output = table.copy()
    for index, column in converter.update_columns(values, flags, std).items():
        series, dtype = pd.Series(column.values), table.dtypes.iloc[index]
        is_nullable = not isinstance(dtype, np.dtype) and dtype.kind in "iuf"
        output.isetitem(index, (series.astype(dtype).mask(column.null_mask) if is_nullable else series).array)
    flag_table, std_table = (
        pd.DataFrame(converter.expand_channels(array), table.index, table.columns, copy=False) for array in (flags, std)
    )
    std_table.attrs = table.attrs
    return output, flag_table, std_table


def _align_ancillary(key: str, ancillary: Any, table: pd.DataFrame) -> Any:
    """Return `ancillary`, the argument of `fill` named `key`. A Series or DataFrame becomes an array like `table`."""
    if not isinstance(ancillary, pd.Series | pd.DataFrame):
        return ancillary
    if not ancillary.index.equals(table.index):
        raise InputError(f"{key} must have the same index as samples")
    if isinstance(ancillary, pd.DataFrame) and not ancillary.columns.equals(table.columns):
        if len(unknown_names := ancillary.columns.difference(table.columns)):
            raise InputError(f'{key} has a column "{escape_text(str(unknown_names[0]))}" that is not in samples')
        ancillary = ancillary.reindex(
            columns=table.columns, fill_value=False if key in ("missing", "exclude_mask") else 0
        )
    array = np.asarray(ancillary)
    is_nullable = array.dtype.kind == "O"  # NA counts as 0
    return np.array(ancillary.to_numpy(na_value=False).tolist()) if is_nullable else array
