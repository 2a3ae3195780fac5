"""Converts the tables and columns of Arrow and Polars to columns and back, through Narwhals."""

from functools import partial
from typing import Any

import narwhals as nw
import numpy as np

from streamer.containers.request import ContainerConversion, FillRequest
from streamer.containers.tabular.column import Column
from streamer.containers.tabular.table import ALIGNED_ARGUMENTS, TableConverter
from streamer.errors import InputError, escape_text
from streamer.types import Array, Flags


def convert_arrow(request: FillRequest) -> ContainerConversion:
    samples = nw.from_native(request.samples, eager_only=True, allow_series=True)
    is_series, times = isinstance(samples, nw.Series), _wrap_native(request.times)
    table = samples.to_frame() if is_series else samples
    if isinstance(times, nw.Series):
        times = _read_column(times)
    elif np.ndim(times) == 1:
        times = Column.from_array("times", np.asarray(times))
    aligned: dict[str, Any] = {key: _align_ancillary(key, getattr(request, key), table) for key in ALIGNED_ARGUMENTS}
    columns = list(map(_read_column, table.iter_columns()))
    converter = TableConverter(request._replace(times=times, **aligned), len(table), columns, (), is_series)
    return ContainerConversion(converter.array_request, partial(_build_outputs, table, converter, is_series))


def _wrap_native(argument: Any) -> Any:
    return nw.from_native(argument, eager_only=True, allow_series=True, pass_through=True)


def _read_column(series: nw.Series[Any]) -> Column:
    dtype, null_mask = series.dtype, series.is_null().to_numpy()
    if dtype.is_integer() or dtype.is_float() or dtype.is_boolean():
        values = series.fill_null(False if dtype.is_boolean() else 0).to_numpy()
    elif dtype in (nw.Datetime, nw.Date, nw.Duration):
        values = series.to_numpy()
    else:
        values = np.array(["" if cell is None else str(cell) for cell in series.to_list()], object)
    return Column(series.name, values, null_mask, has_utc_offset=bool(getattr(dtype, "time_zone", None)))


def _build_outputs(
    table: nw.DataFrame[Any], converter: TableConverter, is_series: bool, values: Array, flags: Flags, std: Array
) -> tuple[Any, ...]:
    """Return the three arrays in the input's type, and shaped like it."""
    backend, output = table.implementation, table
    for column in converter.update_columns(values, flags, std).values():
        cells = nw.from_dict({"value": column.values, "is_valid": ~column.null_mask}, backend=backend)
        output = output.with_columns(cells.select(nw.when("is_valid").then("value").alias(column.name))[column.name])
    flag_table, std_table = (
        nw.from_dict(dict(zip(table.columns, converter.expand_channels(array).T, strict=True)), backend=backend)
        for array in (flags, std)
    )
    return tuple((result[:, 0] if is_series else result).to_native() for result in (output, flag_table, std_table))


def _align_ancillary(key: str, argument: Any, table: nw.DataFrame[Any]) -> Any:
    """Return the `argument` of `fill` named `key`. A table becomes an array like `table`, with 0 for a null."""
    ancillary = _wrap_native(argument)
    if isinstance(ancillary, nw.Series):
        return _read_column(ancillary).values
    if not isinstance(ancillary, nw.DataFrame):
        return argument
    if unknown_names := [name for name in ancillary.columns if name not in table.columns]:
        raise InputError(f'{key} has a column "{escape_text(unknown_names[0])}" that is not in samples')
    default_values = np.zeros(len(ancillary), np.bool_)
    return np.column_stack(
        [
            _read_column(ancillary[name]).values if name in ancillary.columns else default_values
            for name in table.columns
        ]
    )
