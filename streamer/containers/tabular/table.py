"""Converts the columns of a table in memory to the arrays of a repair, and the repaired arrays back to columns."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from streamer.channels import find_channels, is_validity_name
from streamer.containers import arrays
from streamer.containers.columns import is_index_name
from streamer.containers.request import FillRequest
from streamer.containers.tabular import column_roles
from streamer.containers.tabular.column import Column
from streamer.containers.tabular.column_times import find_times
from streamer.containers.tabular.series_detection import combine_labels
from streamer.errors import InputError
from streamer.estimators.registry import create_profile
from streamer.flags import FILLED, REJECTED, UNFILLED
from streamer.profile import Profile
from streamer.times import convert_to_seconds
from streamer.types import Array, ChannelSpec, Flags, Samples

ALIGNED_ARGUMENTS = "missing", "flags", "uncertainty", "exclude_mask"
"""The arguments of `fill` that may have one value per cell."""


class _RoleSource:
    """Adapts a list of columns to `RoleSource`."""

    def __init__(self, columns: Sequence[Column], row_count: int, times: Samples | None) -> None:
        self.column_names, self.row_count = [column.name for column in columns], row_count
        self._columns, self._times = columns, times
        self._get_labels = cache(lambda column: columns[column].compute_labels())

    def has_text(self, column: int) -> bool:
        return not self._columns[column].is_numeric

    def list_values(self, column: int, max_count: int) -> set[float]:
        values = np.unique(self._get_labels(column))
        return set(values[~np.isnan(values)][:max_count].tolist())

    def read_labels(self, column: int, row_slice: slice) -> Samples:
        return self._get_labels(column)[row_slice]

    def find_first_change(self, column: int) -> int:
        values = self._columns[column].values
        return int(np.argmax(values != values[0]))

    def read_times(self, row_slice: slice) -> Samples | None:
        return None if self._times is None else self._times[row_slice]


class TableConverter:
    """`array_request` is the request for the channels among `columns`, and `update_columns` applies its result."""

    def __init__(
        self,
        request: FillRequest,
        row_count: int,
        columns: Sequence[Column],
        index_levels: Sequence[Column],
        is_series: bool,
    ) -> None:
        """`request.times` is a `Column` or a name. If `is_series`, the one column is a channel whatever its name."""
        self._shape, profile_name = (row_count, len(columns)), request.profile or "sensors"
        profile, names = create_profile(profile_name, request.settings), [column.name for column in columns]
        self._columns = [_parse_column(column, index, names, profile) for index, column in enumerate(columns)]
        times, time_columns = _find_table_times(request, self._columns, index_levels, is_series)
        source = _RoleSource([*self._columns, *index_levels], row_count, times)
        self._ancillary = column_roles.find_ancillary_columns(source, names)
        indices = sorted(set(range(len(columns))) - {*time_columns, *self._ancillary.list_columns()})
        boolean_columns = set() if is_series else column_roles.find_boolean_fields(source, indices)
        numeric_columns = [index for index in indices if self._columns[index].is_numeric]
        if request.id_column is None:
            levels = sorted(set(range(len(columns), len(source.column_names))) - {*time_columns})
            declared_names = {*profile.channel_types, *profile.validity_fields.values()}
            candidates = [i for i in indices if not (is_series or i in boolean_columns or names[i] in declared_names)]
            signals = [index for index in numeric_columns if index not in boolean_columns]
            declared_levels = levels if len(index_levels) > 1 else ()
            id_columns = column_roles.find_id_columns(source, candidates + levels, signals, declared_levels)
        else:
            id_name = "" if request.id_column is False else str(request.id_column)
            id_columns = column_roles.resolve_id_columns(source.column_names, id_name)
        self._channel_columns = [i for i in numeric_columns if i not in id_columns and not is_index_name(names[i])]
        if not self._channel_columns and row_count:
            raise InputError("samples has no numeric column to fill: convert text with pandas.to_numeric or a cast")

        specs = tuple(self._create_spec(index, index in boolean_columns) for index in self._channel_columns)
        settings = request.settings | {"channel_specs": specs}
        self._specs = create_profile(profile_name, settings).get_channel_specs(len(specs))
        samples, missing_mask = self._stack_channels()
        missing, flags, uncertainty, exclude_mask = (
            self._select_channels(getattr(request, key)) for key in ALIGNED_ARGUMENTS
        )
        if missing is not None:
            missing_mask |= arrays.validate_aligned_array("missing", missing, samples, "b")
        self.array_request = FillRequest(
            samples,
            missing_mask,
            profile_name,
            times,
            self._read_flags(flags, samples, missing_mask),
            self._read_ancillary("std") if uncertainty is None else uncertainty,
            settings,
            _compute_series_ids([[*self._columns, *index_levels][index] for index in id_columns]),
            exclude_mask=exclude_mask,
            other_names=source.column_names,
        )

    def expand_channels(self, array: Array) -> Array:
        """Return `array`, which is (frames, channels), with the table's shape. Other columns are 0."""
        expanded = np.zeros(self._shape, array.dtype)
        expanded[:, self._channel_columns] = array
        return expanded

    def update_columns(self, values: Array, flags: Flags, std: Samples) -> dict[int, Column]:
        """Return the columns that the repair changes, by index: channels, and their existing ancillary columns."""
        updates: dict[int, Column] = {}

        def update_column(index: int | None, mask: Array, numbers: Array) -> None:
            if index is not None and mask.any():
                updates[index] = _replace_cells(self._columns[index], mask, numbers[mask].astype(np.float64))

        for channel in np.flatnonzero(flags.any(axis=0)):
            if self._specs[channel].type == "ignore":
                continue
            index, channel_flags, by_kind = self._channel_columns[channel], flags[:, channel], self._ancillary.by_kind
            measurements = self._columns[index].read_numbers()
            was_filled = self._read_column(by_kind["flag"].get(index)).astype(np.uint8) & FILLED > 0
            changed_mask = np.where(channel_flags & UNFILLED, ~np.isnan(measurements), channel_flags > 0)
            update_column(index, changed_mask, np.where(channel_flags & UNFILLED, np.nan, values[:, channel]))
            update_column(by_kind["flag"].get(index), channel_flags > 0, channel_flags)
            update_column(by_kind["std"].get(index), channel_flags > 0, std[:, channel])
            rejected_mask = (channel_flags & REJECTED > 0) & ~was_filled & np.isfinite(measurements)
            update_column(by_kind["original"].get(index), rejected_mask, measurements)
            if quality := self._ancillary.quality.get(index):
                codes = quality.scheme.compute_fill_codes(self._columns[quality.column].read_numbers())
                update_column(quality.column, channel_flags & FILLED > 0, codes)
        return updates

    def _create_spec(self, index: int, is_boolean: bool) -> ChannelSpec:
        name, values, _, unit, _ = self._columns[index]
        dtype = np.dtype(bool) if is_boolean else values.dtype if values.dtype.kind in "iu" else None
        return ChannelSpec(name, unit, dtype=dtype)

    def _stack_channels(self) -> tuple[Array, Array]:
        """Return the channels in one dtype, and their missing mask. No-data values are matched in each one's dtype."""
        columns = [self._columns[index] for index in self._channel_columns]
        dtype = np.result_type(*(column.values for column in columns)) if columns else float
        samples = np.empty((self._shape[0], len(columns)), dtype)
        missing_mask = np.zeros(samples.shape, np.bool_)
        for channel, (column, spec) in enumerate(zip(columns, self._specs, strict=True)):
            samples[:, channel], missing_mask[:, channel] = column.values, column.null_mask
            if spec.nodata:
                missing_mask[:, channel] |= arrays.match_nodata(column.values, spec.nodata)
        return samples, missing_mask

    def _select_channels(self, argument: Any) -> Array | None:
        """Return `argument` of `fill` as an array. If it has the table's shape, only the channels are kept."""
        if argument is None:
            return None
        array = np.asarray(argument)
        return array[:, self._channel_columns] if array.shape == self._shape else array

    def _read_flags(self, given_flags: Array | None, samples: Array, missing_mask: Array) -> Array | None:
        """Return `given_flags`, or else those of an earlier repair, with the samples that failed QC rejected."""
        if given_flags is None and (stored_flags := self._read_ancillary("flag")) is not None:
            given_flags = stored_flags.astype(np.uint8)
        if not self._ancillary.quality:
            return given_flags
        flags = arrays.compute_initial_flags(samples, missing_mask, given_flags)
        for channel, index in enumerate(self._channel_columns):
            if (quality := self._ancillary.quality.get(index)) and self._specs[channel].type != "ignore":
                codes = self._columns[quality.column].read_numbers()
                column_roles.apply_quality_codes(flags[:, channel], samples[:, channel], codes, quality.scheme)
        return flags

    def _read_ancillary(self, kind: str) -> Samples | None:
        """Return each channel's ancillary column of `kind`, as (frames, channels), or None if no channel has one."""
        column_map = self._ancillary.by_kind[kind]
        if not column_map.keys() & self._channel_columns:
            return None
        return np.column_stack([self._read_column(column_map.get(index)) for index in self._channel_columns])

    def _read_column(self, index: int | None) -> Samples:
        return np.zeros(self._shape[0]) if index is None else np.nan_to_num(self._columns[index].read_numbers())


def _find_table_times(
    request: FillRequest, columns: Sequence[Column], index_levels: Sequence[Column], is_series: bool
) -> tuple[Samples | None, tuple[int, ...]]:
    """Return the result of `find_times`, with indices into `columns` followed by `index_levels`."""
    times = str(request.times) if np.isscalar(request.times) else request.times
    if not isinstance(times, Column | str | None):
        raise InputError("times must be a column name, or one number or date per row")
    seconds, time_columns = find_times(() if is_series else columns, index_levels, times, request.timezone)
    if seconds is not None:
        seconds = convert_to_seconds(seconds, len(columns[0].values) if columns else len(seconds))
    return seconds, tuple(column + is_series for column in time_columns)


def _parse_column(column: Column, index: int, names: Sequence[str], profile: Profile) -> Column:
    """Return `column` as numbers if it is a validity field, or if its only text is a no-data value."""
    numbers_by_text = {
        value.lower(): np.nan
        for key, value in profile.nodata
        if isinstance(value, str) and (not key or index in find_channels(key, names))
    }
    if is_validity_name(column.name) or column.name in profile.validity_fields.values():
        numbers_by_text |= column_roles.BOOLEAN_WORDS
        if column.values.dtype == np.bool_:
            return column._replace(values=column.values.astype(np.uint8))
    return column.parse_text(numbers_by_text)


def _compute_series_ids(id_columns: Sequence[Column]) -> Array | None:
    """Return one integer per row, or None if there is one series. A row with no id is in none: its id is unique."""
    if not id_columns:
        return None
    labels = [column.compute_labels() for column in id_columns]
    null_mask = np.isnan(labels).any(axis=0)
    series_ids = combine_labels(labels)
    if len(np.unique(series_ids[~null_mask])) < 2:
        return None
    return np.where(null_mask, -1 - np.arange(len(series_ids)), series_ids)


def _replace_cells(column: Column, mask: Array, numbers: Samples) -> Column:
    """Return `column` with `numbers` at `mask`, in its own dtype. NaN gives a null."""
    values, null_mask = column.values.copy(), column.null_mask.copy()
    values[mask] = arrays.cast_estimates(numbers if values.dtype.kind == "f" else np.nan_to_num(numbers), values.dtype)
    null_mask[mask] = np.isnan(numbers)
    return column._replace(values=values, null_mask=null_mask)
