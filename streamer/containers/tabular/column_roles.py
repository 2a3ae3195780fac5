"""Assigns each column of a table its role: channel, id, validity field, QC codes, or output of an earlier repair.

Tables in files and in memory share these rules.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from streamer.channels import assign_validity_fields, find_channels, is_validity_name
from streamer.containers.columns import VALID_FLAG_VALUES
from streamer.containers.quality import QualityScheme, create_quality_scheme, find_quality_subject
from streamer.containers.tabular.series_detection import IdCandidate, detect_id_columns, has_id_name
from streamer.errors import InputError, escape_text
from streamer.flags import FILLED
from streamer.types import Array, ChannelSpec, Flags, Samples

BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "off"), 0.0),
}
"""The values of a validity field's text cells, in lower case."""

_PROBE_ROW_COUNT, _LEVEL_PROBE_COUNT = 1 << 15, 1 << 10
_MAX_PROBE_CHANNELS, _MAX_PROBE_CANDIDATES = 16, 32
_MAX_CODE_COUNT = 32

type ColumnMap = dict[int, int]
"""Maps the index of a data column to that of one of its ancillary columns."""


class RoleSource(Protocol):
    """The parts of a table that determine the roles of its columns."""

    @property
    def column_names(self) -> Sequence[str]: ...

    @property
    def row_count(self) -> int: ...

    def has_text(self, column: int) -> bool:
        """Return whether any cell of `column` is neither a number nor missing."""

    def list_values(self, column: int, max_count: int) -> set[float]:
        """Return up to `max_count` of the distinct numbers in `column`."""

    def read_labels(self, column: int, row_slice: slice) -> Samples:
        """Return the numbers of `column`, or one number for each distinct text. NaN is an empty cell."""

    def find_first_change(self, column: int) -> int:
        """Return the first row whose label differs from that of row 0, or 0 if there is none."""

    def read_times(self, row_slice: slice) -> Samples | None: ...


class QualityColumn(NamedTuple):
    column: int
    scheme: QualityScheme


class AncillaryColumns(NamedTuple):
    """The columns that describe the samples of another column."""

    by_kind: dict[str, ColumnMap]
    """The "flag" and "original" columns of an earlier repair, and the "std" columns."""
    quality: dict[int, QualityColumn]
    """A vendor's QC codes, by data column."""

    def list_columns(self) -> set[int]:
        repair_columns = {column for column_map in self.by_kind.values() for column in column_map.values()}
        return repair_columns | {entry.column for entry in self.quality.values()}


def find_ancillary_columns(source: RoleSource, name_prefixes: Sequence[str]) -> AncillaryColumns:
    """Find the ancillary columns. The names of those that we write start with their column's `name_prefixes` entry."""
    names = source.column_names
    column_by_name = {name: column for column, name in enumerate(names) if not source.has_text(column)}

    def find_by_suffix(suffix: str) -> ColumnMap:
        ancillary_names = enumerate(f"{prefix}_{suffix}" for prefix in name_prefixes)
        return {column: column_by_name[name] for column, name in ancillary_names if name in column_by_name}

    std = find_by_suffix("std")
    flags = {
        column: flag_column
        for column, flag_column in (find_by_suffix("flag") | find_by_suffix("repair_flag")).items()
        if column in std and _has_repair_flags(source, column, flag_column, std[column])
    }
    originals = {column: original for column, original in find_by_suffix("original").items() if column in flags}
    quality, flag_columns = {}, set(flags.values())
    for name, column in column_by_name.items():
        if column not in flag_columns and (subject := find_quality_subject(name, names)):
            codes = source.list_values(column, _MAX_CODE_COUNT + 1)
            if len(codes) <= _MAX_CODE_COUNT and all(code.is_integer() for code in codes):
                quality[names.index(subject)] = QualityColumn(column, create_quality_scheme({}, name))
    return AncillaryColumns({"flag": flags, "std": std, "original": originals}, quality)


def _has_repair_flags(source: RoleSource, column: int, flag_column: int, std_column: int) -> bool:
    """Return whether we wrote `flag_column`, which is assumed unless the table contradicts it.

    QC schemes use the same numbers, but give 1 or 2 to a measurement. In our tables a measurement has the flag 0, a
    fill has a value, and no other flagged sample has a `std`.
    """
    if not source.list_values(flag_column, len(VALID_FLAG_VALUES) + 1) <= set(VALID_FLAG_VALUES):
        return False
    measured_count, is_contradicted = 0, False
    for start in range(0, source.row_count, _PROBE_ROW_COUNT):
        rows = slice(start, start + _PROBE_ROW_COUNT)
        values, flags, std = (source.read_labels(index, rows) for index in (column, flag_column, std_column))
        if ((flags == 0) & (std == 0)).any():
            return True
        measured_count += int(np.count_nonzero(flags == 0))
        is_contradicted |= bool(np.where(flags % 2 == FILLED, np.isnan(values), (flags > 0) & (std > 0)).any())
    is_named_by_us = source.column_names[flag_column].endswith("_repair_flag")
    return is_named_by_us or not is_contradicted or 2 * measured_count > source.row_count


def apply_quality_codes(flags: Flags, samples: Array, codes: Array, scheme: QualityScheme) -> None:
    """Update one channel's `flags` from its QC `codes`. An earlier repair's flags take precedence."""
    np.copyto(flags, scheme.compute_flags(codes), where=(flags == 0) & np.isfinite(samples))


def find_boolean_fields(source: RoleSource, columns: Collection[int]) -> set[int]:
    """Return those of `columns` that have the name of a validity field, and only the values 0 and 1."""
    return {
        column
        for column in columns
        if is_validity_name(source.column_names[column])
        and not source.has_text(column)
        and source.list_values(column, 3) <= {0, 1}
    }


def add_validity_columns(
    specs: Mapping[int, ChannelSpec], selected_columns: list[int], field_names: Sequence[str]
) -> list[int]:
    """Return `selected_columns` with the validity fields that govern them, and with those in `field_names`.

    `specs` describes all numeric columns. The result is then in the table's order, which relates fields to channels.
    """
    columns, names = list(specs), [spec.name for spec in specs.values()]
    fields = {columns[channel] for name in field_names for channel in find_channels(name, names)}
    for field, channels in assign_validity_fields(list(specs.values()), {}).items():
        if any(columns[channel] in selected_columns for channel in channels):
            fields.add(columns[field])
    return sorted(fields.union(selected_columns)) if fields else selected_columns


def resolve_id_columns(names: Sequence[str], id_column: str) -> list[int]:
    """Return the columns that `id_column` names: one, several joined with +, or none for "none" and ""."""
    column_by_name = {name.lower(): column for column, name in enumerate(names)}
    column_by_name |= {name: column for column, name in enumerate(names)}
    if id_column not in names and id_column.lower() in ("", "none"):
        return []
    for parts in ([id_column], id_column.split("+")):
        keys = [part if part in column_by_name else part.strip().lower() for part in parts]
        if all(key in column_by_name for key in keys):
            return [column_by_name[key] for key in keys]
    raise InputError(
        f'--id-column (id_column in Python): there is no column "{escape_text(id_column)}"; '
        f"the columns are {escape_text(', '.join(names))}"
    )


def find_id_columns(
    source: RoleSource, columns: Sequence[int], channel_columns: Sequence[int], index_columns: Collection[int] = ()
) -> list[int]:
    """Return those of `columns` that separate series, judging by a bounded number of rows.

    The rows are the leading ones, and those around the first change of each column that is constant in them.
    """
    names, row_slices = source.column_names, [slice(0, _PROBE_ROW_COUNT)]
    is_label = {
        column: source.has_text(column) or column in index_columns or has_id_name(names[column]) for column in columns
    }
    candidate_columns = []
    for column in sorted(columns, key=lambda column: not is_label[column])[:_MAX_PROBE_CANDIDATES]:
        labels = source.read_labels(column, row_slices[0])
        if len(labels) and (is_label[column] or _may_be_labels(labels)):
            candidate_columns.append(column)
            if source.row_count > _PROBE_ROW_COUNT and (labels == labels[0]).all():
                row = source.find_first_change(column)
                row_slices.append(slice(max(row - _PROBE_ROW_COUNT // 8, 0), row + _PROBE_ROW_COUNT // 8))
    if not candidate_columns:
        return []
    row_slices = _merge_slices(row_slices)

    def read_probe(column: int) -> Samples:
        return np.concatenate([source.read_labels(column, row_slice) for row_slice in row_slices])

    candidates = {
        column: IdCandidate(names[column], read_probe(column), source.has_text(column), column in index_columns)
        for column in candidate_columns
    }
    times = [times for row_slice in row_slices if (times := source.read_times(row_slice)) is not None]
    channels = {column: read_probe(column) for column in channel_columns[:_MAX_PROBE_CHANNELS]}
    return detect_id_columns(candidates, np.concatenate(times) if times else None, channels)


def _may_be_labels(values: Samples) -> bool:
    """Return whether `values` are integers or only a few numbers, such as the depths of moored sensors."""
    values = values[np.isfinite(values)]
    return bool((values == np.rint(values)).all()) or len(set(values[:_LEVEL_PROBE_COUNT].tolist())) <= _MAX_CODE_COUNT


def _merge_slices(row_slices: list[slice]) -> list[slice]:
    merged_slices: list[slice] = []
    for row_slice in sorted(row_slices, key=lambda row_slice: row_slice.start):
        if merged_slices and row_slice.start <= merged_slices[-1].stop:
            merged_slices[-1] = slice(merged_slices[-1].start, max(merged_slices[-1].stop, row_slice.stop))
        else:
            merged_slices.append(row_slice)
    return merged_slices
