"""Writes a repaired Parquet table with the schema of its input.

DuckDB converts the types that it lacks, such as half floats and 256-bit decimals. So it supplies only the cells that
the repair changed or added, and Arrow copies all others from the input.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamer.files.reader import translate_parse_errors
from streamer.files.tables.repairs import TableRepairs
from streamer.files.tables.table import Table
from streamer.types import Mask

_ROW_GROUP_CELLS = 1 << 20
_MAX_DICTIONARY_BYTES = 1 << 16  # a column of measurements has too many distinct values to gain from a dictionary
_CODEC_NAMES = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}  # as Arrow's writer names them


def merge_parquet(path: Path, table: Table, repairs: TableRepairs, names: list[str], expressions: list[str]) -> None:
    """Write `table` to `path` with the columns `names`, the table's own first. `expressions` has the SQL of each."""
    input_count = len(table.column_names)
    is_inserted = "sort_key <> floor(sort_key)" if repairs.inserted_row_count else "false"
    change_sql = {
        column: f"{is_inserted} OR ({sql}) IS DISTINCT FROM c{column}"
        for column, sql in enumerate(expressions[:input_count])
        if repairs.inserted_row_count or sql != f"c{column}"
    }
    select_list = [
        f"{is_inserted} AS is_inserted",
        *(f"{sql} AS is_changed{column}" for column, sql in change_sql.items()),
        *(f"{expressions[column]} AS value{column}" for column in (*change_sql, *range(input_count, len(names)))),
    ]
    from_clause = repairs.build_from_clause(include_parsed=False)
    with translate_parse_errors(table.path, "Parquet"):
        source = pq.ParquetFile(table.path, pre_buffer=False)
    with source, ExitStack() as stack:
        fields = list(source.schema_arrow)
        for column in change_sql:
            null_query = f"SELECT 1 FROM {from_clause} WHERE ({expressions[column]}) IS NULL LIMIT 1"
            if not fields[column].nullable and table.run_query(null_query):
                fields[column] = fields[column].with_nullable(True)
        row_count = max(1, _ROW_GROUP_CELLS // len(names))
        batches = table.stream_query(f"SELECT {', '.join(select_list)} FROM {from_clause}", row_count)
        input_rows, writer = _RowSource(source, row_count), None
        for batch in batches:
            inserted_mask = batch["is_inserted"].to_numpy(zero_copy_only=False)
            arrays = input_rows.read_rows(len(batch) - batch["is_inserted"].true_count).columns
            for column in change_sql:
                arrays[column] = _merge_cells(
                    arrays[column], inserted_mask, batch[f"value{column}"], batch[f"is_changed{column}"]
                )
            added_arrays = {names[column]: batch[f"value{column}"] for column in range(input_count, len(names))}
            schema = pa.schema(
                [*fields, *(pa.field(name, array.type) for name, array in added_arrays.items())],
                _get_key_value_metadata(source),
            )
            writer = writer or stack.enter_context(_create_writer(path, schema, source))
            writer.write_table(pa.table([*arrays, *added_arrays.values()], schema=schema))


class _RowSource:
    """Reads a Parquet file in order, any number of rows at a time."""

    def __init__(self, source: pq.ParquetFile, batch_size: int) -> None:
        self._batches = source.iter_batches(batch_size, use_threads=False)
        self._buffer = pa.Table.from_batches([], source.schema_arrow)

    def read_rows(self, row_count: int) -> pa.Table:
        while len(self._buffer) < row_count:
            self._buffer = pa.concat_tables([self._buffer, pa.table(next(self._batches))])
        rows, self._buffer = self._buffer[:row_count], self._buffer[row_count:]
        return rows


def _merge_cells(input_cells: Any, inserted_mask: Mask, values: Any, is_changed: Any) -> Any:
    """Return `values` where `is_changed`, and elsewhere `input_cells`, which lacks the rows of `inserted_mask`."""
    new_cells = values.filter(is_changed)
    if new_cells.null_count == len(new_cells):
        new_cells = pa.nulls(len(new_cells), input_cells.type)
    indices = np.cumsum(~inserted_mask) - 1
    indices[is_changed.to_numpy(zero_copy_only=False)] = len(input_cells) + np.arange(len(new_cells))
    return pa.chunked_array([*input_cells.chunks, new_cells.cast(input_cells.type, safe=False)]).take(indices)


def _get_key_value_metadata(source: pq.ParquetFile) -> dict[bytes, bytes]:
    return {key: value for key, value in (source.metadata.metadata or {}).items() if key != b"ARROW:schema"}


def _create_writer(path: Path, schema: pa.Schema, source: pq.ParquetFile) -> pq.ParquetWriter:
    """Return a writer with the compression of `source`, and with its legacy timestamp encoding if it has that."""
    codec = source.metadata.row_group(0).column(0).compression
    has_int96 = any(column.physical_type == "INT96" for column in source.schema)
    return pq.ParquetWriter(
        path,
        schema,
        compression=_CODEC_NAMES.get(codec, codec),
        use_deprecated_int96_timestamps=has_int96,
        dictionary_pagesize_limit=_MAX_DICTIONARY_BYTES,
    )
