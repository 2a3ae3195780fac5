"""Reads a table as frames. Its numeric columns are the channels; its time and text columns are not."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from streamer.containers.tabular.column_roles import (
    add_validity_columns,
    apply_quality_codes,
    find_ancillary_columns,
    find_boolean_fields,
    find_id_columns,
    resolve_id_columns,
)
from streamer.containers.time.time_search import PROBE_ROW_COUNT
from streamer.errors import InputError, escape_text
from streamer.files.block import FileBlock, get_originals
from streamer.files.column_names import escape_formula, replace_empty_names
from streamer.files.metadata import Metadata, MetadataItems, select_present
from streamer.files.reader import Reader, ReadOptions
from streamer.files.sidecars import open_originals_sidecar
from streamer.files.tables.series import TableRoleSource, create_series_table, describe_series
from streamer.files.tables.table import Table
from streamer.files.tables.times import describe_time_column, find_row_label_columns, find_time_column, get_time_name
from streamer.types import Array, ChannelSpec, Flags, Layout

log = logging.getLogger(__name__)

_WOCE_NODATA = -999.0


class TableReader(Reader):
    supported_options: ClassVar[tuple[str, ...]] = (
        "columns",
        "time",
        "date_format",
        "timezone",
        "header_row",
        "id_column",
    )
    default_profile = "sensors"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.table = table = Table(
            path,
            header_line=options.header_row,
            stream_name=options.stream,
            nodata=options.nodata,
            validity_fields=options.validity_fields,
        )
        self.time_column = find_time_column(table, options)
        self.frame_count, self._column_names = table.row_count, replace_empty_names(table.column_names)

        time_columns = self.time_column.columns if self.time_column else ()
        source = TableRoleSource(table, self._column_names, time_columns)
        self.ancillary = find_ancillary_columns(source, list(map(escape_formula, self._column_names)))
        columns = sorted(set(range(len(self._column_names))) - {*time_columns, *self.ancillary.list_columns()})
        self.boolean_columns = find_boolean_fields(source, columns)
        selected_columns = list(dict.fromkeys(map(table.find_column, options.columns)))
        self.id_columns = self._find_id_columns(source, columns, selected_columns, options)
        self.series_count = create_series_table(table, self.id_columns)
        label_columns = {*self.id_columns, *find_row_label_columns(table, time_columns)}
        columns = [column for column in columns if column not in label_columns]
        if selected_columns:
            specs = {column: self._create_spec(column) for column in filter(table.is_numeric, columns)}
            selected_columns = add_validity_columns(specs, selected_columns, options.validity_fields)
        self.channel_columns = selected_columns or self._select_numeric_columns(columns)
        """The column index of each channel."""
        table.require_numbers(self.channel_columns)

        self._has_quality_codes = bool(self.ancillary.quality.keys() & self.channel_columns)
        dtypes = table.find_integer_dtypes(self.channel_columns)
        channels = tuple(self._create_spec(column, dtypes.get(column)) for column in self.channel_columns)
        has_dates = bool(self.time_column and self.time_column.has_dates)
        self.layout = Layout(
            len(channels),
            np.dtype(np.float64),
            channels=channels,
            time_name=get_time_name(table, self.time_column),
            has_dates=has_dates,
        )
        flags, originals = self.ancillary.by_kind["flag"], self.ancillary.by_kind["original"]
        repair_columns = {columns.get(column) for columns in self.ancillary.by_kind.values() for column in flags}
        read_columns = {*self.channel_columns, *time_columns, *repair_columns}
        self.skipped_columns = tuple(
            name for column, name in enumerate(table.column_names) if name and column not in read_columns
        )
        self._originals = (
            open_originals_sidecar(path, table.row_count, len(channels)) if flags and not originals else None
        )

    def __iter__(self) -> Iterator[FileBlock]:
        for rows in self.iter_block_slices():
            samples = self.table.read_numbers(self.channel_columns, rows)
            block = FileBlock(self.layout, samples, self._read_flags(samples, rows), self._read_ancillary("std", rows))
            if self.time_column:
                block.times = self.table.fetch_rows("times", ["seconds"], rows)[:, 0]
            if self.series_count > 1:
                block.series_ids = self.table.fetch_rows("series", ["series_id"], rows)[:, 0]
            originals = self._originals[rows] if self._originals else self._read_ancillary("original", rows)
            if originals is not None or self._has_quality_codes:  # a writer fixes its arrays at the first block
                block.ancillary_arrays["original"] = get_originals(block) if originals is None else originals
            yield block

    def check_lossless_cast(self) -> None:
        self.table.check_exact_as_double(self.channel_columns, "write a table, or exclude the column with --columns")

    def describe_structure(self) -> list[str]:
        series = describe_series([self._column_names[column] for column in self.id_columns], self.series_count)
        return [self.table.describe_header(), describe_time_column(self.table, self.time_column), series]

    def list_metadata(self) -> MetadataItems:
        table, dialect = self.table, self.table.dialect
        has_title = dialect and any(line.strip() and "sep=" not in line[:5] for line in dialect.preamble)
        candidates = [
            (self.skipped_columns, f"the columns {', '.join(self.skipped_columns)}", Metadata.OTHER_COLUMNS),
            (any(table.units), "the units", Metadata.UNITS | Metadata.TEXT_TABLE),
            (has_title, "the lines above the header", Metadata.TEXT_TABLE),
            (dialect and dialect.subheader_rows[1:], "the rows below the units", Metadata.TEXT_TABLE),
            (not dialect, "the column types", Metadata.PARQUET),
            (table.rounded_names, f"the last digits of {', '.join(table.rounded_names)}", Metadata.PARQUET),
            (table.has_key_value_metadata, "the schema's metadata", Metadata.PARQUET),
        ]
        return super().list_metadata() | select_present(candidates)

    def _read_ancillary(self, kind: str, row_slice: slice) -> Array | None:
        column_map = self.ancillary.by_kind[kind]
        if not column_map.keys() & self.channel_columns:
            return None
        default_sql = "'nan'::DOUBLE" if kind == "original" else "0::DOUBLE"
        return self.table.fetch_rows(
            "numbers",
            [f"c{column_map[column]}" if column in column_map else default_sql for column in self.channel_columns],
            row_slice,
        )

    def _read_flags(self, samples: Array, row_slice: slice) -> Flags | None:
        """Return the flags of an earlier repair, with the samples that failed QC rejected."""
        stored_flags = self._read_ancillary("flag", row_slice)
        if stored_flags is None and not self._has_quality_codes:
            return None
        flags = np.nan_to_num(np.zeros(samples.shape) if stored_flags is None else stored_flags).astype(np.uint8)
        for channel, column in enumerate(self.channel_columns):
            if quality := self.ancillary.quality.get(column):
                codes = self.table.read_numbers([quality.column], row_slice)[:, 0]
                apply_quality_codes(flags[:, channel], samples[:, channel], codes, quality.scheme)
        return flags

    def _find_id_columns(
        self, source: TableRoleSource, columns: list[int], selected_columns: list[int], options: ReadOptions
    ) -> list[int]:
        reserved_columns = {*selected_columns, *self.boolean_columns}
        columns = [column for column in columns if self._column_names[column] not in options.validity_fields]
        try:
            if options.id_column is None:
                channel_columns = [c for c in columns if not source.has_text(c) and c not in self.boolean_columns]
                return find_id_columns(source, [c for c in columns if c not in reserved_columns], channel_columns)
            id_columns = resolve_id_columns(self._column_names, options.id_column)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from error
        if set(id_columns) & set(selected_columns):
            raise InputError(f"{self.path}: --columns cannot select the column that --id-column names")
        return id_columns

    def _create_spec(self, column: int, dtype: np.dtype[Any] | None = None) -> ChannelSpec:
        dtype = np.dtype(bool) if column in self.boolean_columns else dtype
        nodata = (_WOCE_NODATA,) if self.table.dialect and self.table.dialect.is_woce_exchange else ()
        return ChannelSpec(self._column_names[column], self.table.units[column], nodata, dtype=dtype)

    def _select_numeric_columns(self, columns: list[int]) -> list[int]:
        """Return those of `columns` that are mostly numbers. Warn or raise if another appears malformed."""
        table, numeric_columns = self.table, []
        for column in columns:
            if table.is_numeric(column) or (column in self.ancillary.by_kind["flag"] and not table.text_counts[column]):
                numeric_columns.append(column)
            elif table.dialect and table.number_counts[column] and self._has_decorated_numbers(column):
                raise InputError(table.describe_first_text_cell(column))
            elif table.dialect and (table.number_counts[column] or self._has_decorated_numbers(column)):
                log.warning("%s, so the column is treated as text", table.describe_first_text_cell(column))
            elif table.column_names[column] and not table.text_counts[column]:
                log.warning('%s, column "%s": has no values', self.path, escape_text(table.column_names[column]))
        if not numeric_columns:
            raise InputError(f"{self.path}: no column contains numbers to repair")
        if (
            table.dialect
            and table.dialect.header
            and numeric_columns[-1] >= (header_length := len(table.dialect.header))
        ):
            log.warning(
                "%s: some rows have more cells than the %d in the header, so the column names may be misaligned",
                self.path,
                header_length,
            )
        return numeric_columns

    def _has_decorated_numbers(self, column: int) -> bool:
        """Return whether most cells of `column` are numbers with a unit or unsupported sign: "4.5 m", "(4.5)"."""
        pattern = r"[^\pL\d]?[\d,]*\d[.,]\d+ ?\D{0,6}|-?\d+( \D{1,4}|%|°\D?)"
        ((match_fraction,),) = self.table.run_query(
            f"SELECT avg(regexp_full_match(trim(c{column}), '{pattern}')::INT) "
            f"FROM (FROM cells LIMIT {PROBE_ROW_COUNT})"
        )
        return (match_fraction or 0) > 0.5
