"""Stores a table's repairs in its DuckDB database.

The SQL table `repairs` has one row per frame, and columns only for channels with a flagged sample. For column N they
are fN, vN and sN: the flag, the fill and its standard deviation. The SQL table `inserted` has the rows to insert.
"""

from collections.abc import Iterable

import numpy as np

from streamer.files.block import FileBlock, enumerate_blocks, get_std
from streamer.files.npy import Spool
from streamer.files.tables.reader import TableReader
from streamer.files.tables.time_format import build_format_time_sql
from streamer.flags import FILLED, REJECTED
from streamer.types import Array, Samples

_ENTRY_DTYPE = np.dtype([("frame", "i4"), ("column", "i4"), ("flag", "u1"), ("fill", "f8"), ("std", "f8")])
"""One flagged sample of a block."""
_STD_SIGNIFICANT_DIGITS = 4
_MIN_RELATIVE_STD = 1e-12  # relative to the fill, whose further digits are rounding error
_MAX_EXACT_DECIMALS = 22  # 10**22 is the largest power of ten that a double represents exactly


class TableRepairs:
    def __init__(self, reader: TableReader, blocks: Iterable[FileBlock]) -> None:
        """Store the repairs in `blocks`. They are spooled first, since the set of columns is known only at the end."""
        self._reader, self._table = reader, reader.table
        self.rejected_columns: set[int] = set()
        """The columns that have a rejected sample."""
        self.inserted_row_count = 0
        self._table.run_query(
            "CREATE OR REPLACE TABLE inserted(sort_key DOUBLE, frame BIGINT, seconds DOUBLE, series_id BIGINT)"
        )
        spool, block_lengths, flagged_columns = Spool(), [], set()
        for frame_slice, block in enumerate_blocks(blocks):
            spool.append_array(entries := _extract_entries(block, reader))
            flagged_columns.update(entries["column"].tolist())
            self.rejected_columns.update(entries["column"][entries["flag"] & REJECTED > 0].tolist())
            self._record_inserted_rows(block, frame_slice.start)
            block_lengths.append(len(block))
        self.flagged_columns: list[int] = sorted(flagged_columns)
        """The columns that have a flagged sample."""
        if self.flagged_columns:
            schema = ", ".join(
                f"f{column} UTINYINT, v{column} DOUBLE, s{column} DOUBLE" for column in self.flagged_columns
            )
            self._table.run_query(f"CREATE OR REPLACE TABLE repairs({schema})")
            for entries, block_length in zip(spool, block_lengths, strict=True):
                self._insert_arrays("repairs", self._densify_entries(entries, block_length))

    def build_from_clause(self, include_parsed: bool) -> str:
        """Return an SQL FROM clause that joins the cells, with any inserted rows, to their repairs.

        `include_parsed` adds the time as `seconds`, and the numeric value of column N as nN.
        """
        table, time_column, clause = self._table, self._reader.time_column, "cells"
        if time_column and (include_parsed or self.inserted_row_count):
            clause += " POSITIONAL JOIN (SELECT seconds FROM times)"
        if include_parsed:
            clause += f" POSITIONAL JOIN numbers AS parsed({', '.join(f'n{j}' for j in range(len(table.sql_types)))})"
        if time_column and self.inserted_row_count:
            time_sql = build_format_time_sql(table, time_column, "seconds")
            time_cells = ", ".join(
                f"({sql})::{table.sql_types[column]} AS c{column}" for column, sql in time_sql.items()
            )
            table.run_query(
                f"""CREATE OR REPLACE TABLE merged AS FROM (
                    SELECT row_number() OVER () AS sort_key, * FROM {clause}
                    UNION ALL BY NAME SELECT *, {time_cells}
                    FROM inserted JOIN ({self._build_constant_cells_sql(time_column.columns)}) USING (series_id)
                ) ORDER BY sort_key, frame"""
            )
            clause = "merged"
        return f"{clause} POSITIONAL JOIN repairs" if self.flagged_columns else clause

    def _build_constant_cells_sql(self, time_columns: Iterable[int]) -> str:
        """Return a query for each series' constant cells, such as its id, which its inserted rows repeat."""
        reader, table = self._reader, self._table
        excluded_columns = {*time_columns, *reader.channel_columns, *reader.ancillary.list_columns()}
        select_list = ["series_id" if reader.series_count > 1 else "0 AS series_id", "count(*) AS row_count"]
        for column in sorted(set(range(len(table.sql_types))) - excluded_columns):
            is_constant = f"count(c{column}) = count(*) AND min(c{column}) = max(c{column})"
            cell_sql = (
                f"any_value(c{column})"
                if column in reader.id_columns
                else f"CASE WHEN {is_constant} THEN min(c{column}) END"
            )
            select_list.append(f"{cell_sql} AS c{column}")
        from_clause = "cells POSITIONAL JOIN series GROUP BY series_id" if reader.series_count > 1 else "cells"
        return f"SELECT {', '.join(select_list)} FROM {from_clause}"

    def _record_inserted_rows(self, block: FileBlock, start_frame: int) -> None:
        """Add the inserted rows of `block` to `inserted`, with a `sort_key` midway between the adjacent row numbers."""
        if "inserted" in block.ancillary_arrays and block.times is not None:
            indices = np.flatnonzero(block.ancillary_arrays["inserted"])
            preceding_row_counts = start_frame - self.inserted_row_count + indices - np.arange(len(indices))
            series_ids = np.zeros_like(indices) if block.series_ids is None else block.series_ids[indices]
            rows = {"sort_key": preceding_row_counts + 0.5, "frame": start_frame + indices}
            self._insert_arrays("inserted", rows | {"seconds": block.times[indices], "series_id": series_ids})
            self.inserted_row_count += len(indices)

    def _densify_entries(self, entries: Array, frame_count: int) -> dict[str, Array]:
        """Return one block's sparse `entries` as the dense columns of `repairs`. DuckDB reads NaN as NULL."""
        shape = len(self.flagged_columns), frame_count
        indices = np.searchsorted(self.flagged_columns, entries["column"]), entries["frame"]
        flags, fills, std = np.zeros(shape, np.uint8), np.full(shape, np.nan), np.full(shape, np.nan)
        flags[indices], fills[indices], std[indices] = entries["flag"], entries["fill"], entries["std"]
        arrays: dict[str, Array] = {}
        for column, column_flags, column_fills, column_std in zip(self.flagged_columns, flags, fills, std, strict=True):
            arrays |= {f"f{column}": column_flags, f"v{column}": column_fills, f"s{column}": column_std}
        return arrays

    def _insert_arrays(self, table_name: str, arrays: dict[str, Array]) -> None:
        self._table.database.register("arrays", arrays)
        self._table.run_query(f"INSERT INTO {table_name} FROM arrays")
        self._table.database.unregister("arrays")


def _extract_entries(block: FileBlock, reader: TableReader) -> Array:
    """Return the flagged samples of `block` as `_ENTRY_DTYPE`, except in the ignored channels."""
    if block.flags is None:
        return np.empty(0, _ENTRY_DTYPE)
    flagged_mask = block.flags > 0
    flagged_mask[:, list(reader.ignored_channels)] = False
    indices = frame_indices, channel_indices = np.nonzero(flagged_mask)
    columns, flags = np.take(reader.channel_columns, channel_indices), block.flags[indices]
    fills, std = np.where(flags & FILLED, _round_fills(block.samples[indices], get_std(block)[indices]), np.nan)
    return np.rec.fromarrays([frame_indices, columns, flags, fills, std], _ENTRY_DTYPE)


def _round_fills(fills: Samples, std: Samples) -> Samples:
    """Return `fills` and `std` as the two rows of an array. A fill has no more decimals than its rounded `std`."""
    unrounded_values, magnitudes = np.array([fills, std]), np.array([np.fmax(std, _MIN_RELATIVE_STD * abs(fills)), std])
    with np.errstate(divide="ignore"):
        decimals = _STD_SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(magnitudes))
    scale = 10 ** decimals.clip(0, _MAX_EXACT_DECIMALS)
    return np.where(decimals > _MAX_EXACT_DECIMALS, unrounded_values, np.rint(unrounded_values * scale) / scale)
