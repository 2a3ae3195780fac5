"""Finds the series in a table file. The SQL table `series` has the `series_id` of each row, if there are several."""

from collections.abc import Sequence
from functools import cached_property

from streamer.containers.time.time_search import PROBE_ROW_COUNT
from streamer.errors import escape_text
from streamer.files.tables.table import Table
from streamer.types import MAX_EXACT_INTEGER, Samples


class TableRoleSource:
    """Adapts a `Table` to `RoleSource`."""

    def __init__(self, table: Table, column_names: Sequence[str], time_columns: Sequence[int]) -> None:
        self.column_names, self.row_count = column_names, table.row_count
        self._table, self._time_columns = table, time_columns

    def has_text(self, column: int) -> bool:
        return self._table.text_counts[column] > 0

    def list_values(self, column: int, max_count: int) -> set[float]:
        sql = f"SELECT DISTINCT c{column} FROM numbers WHERE NOT isnan(c{column}) LIMIT {max_count}"
        return {value for (value,) in self._table.run_query(sql)}

    def read_labels(self, column: int, row_slice: slice) -> Samples:
        return self._table.fetch_rows(self._get_table_name(column), [f"c{column}"], row_slice)[:, 0]

    def find_first_change(self, column: int) -> int:
        name = self._get_table_name(column)
        sql = f"SELECT rowid FROM {name} WHERE c{column} <> (SELECT c{column} FROM {name} LIMIT 1) LIMIT 1"
        return next((row for (row,) in self._table.run_query(sql)), 0)

    def read_times(self, row_slice: slice) -> Samples | None:
        return self._table.fetch_rows("times", ["seconds"], row_slice)[:, 0] if self._time_columns else None

    def _get_table_name(self, column: int) -> str:
        return self._text_hashes if column in self._hashed_columns else "numbers"

    @cached_property
    def _hashed_columns(self) -> list[int]:
        """The columns of text, and those of integers that a double would round."""
        columns = [column for column in range(len(self.column_names)) if column not in self._time_columns]
        is_large_sql = f"bool_or(abs({{0}}) BETWEEN {MAX_EXACT_INTEGER} AND {2**64})"
        large_flags = self._table.aggregate_columns(
            columns, is_large_sql.format, f"(FROM numbers LIMIT {PROBE_ROW_COUNT})"
        )
        return [
            column for column, is_large in zip(columns, large_flags, strict=True) if is_large or self.has_text(column)
        ]

    @cached_property
    def _text_hashes(self) -> str:
        """Create an SQL table with a 53-bit hash of each cell of `_hashed_columns`, and return its name."""
        select_list = ", ".join(
            f"CASE WHEN {_build_label_sql(column)} IS NULL THEN 'nan'::DOUBLE "
            f"ELSE hash({_build_label_sql(column)}) >> 11 END AS c{column}"
            for column in self._hashed_columns
        )
        self._table.run_query(f"CREATE TABLE text_hashes AS SELECT {select_list} FROM cells")
        return "text_hashes"


def create_series_table(table: Table, id_columns: Sequence[int]) -> int:
    """Create the SQL table `series`, and return the number of series. A row with no id is in none: its id is unique."""
    if not id_columns:
        return 1
    labels = [
        _build_label_sql(column)
        if table.text_counts[column]
        else f"CASE WHEN NOT isnan({table.build_number_sql(column)}) THEN {_build_label_sql(column)} END"
        for column in id_columns
    ]
    table.run_query(
        f"""CREATE TABLE series AS SELECT CASE WHEN {" OR ".join(f"{label} IS NULL" for label in labels)}
            THEN -row_number() OVER () ELSE (hash([{", ".join(labels)}]) >> 1)::BIGINT END AS series_id FROM cells"""
    )
    return table.run_query("SELECT count(DISTINCT series_id) FROM series WHERE series_id >= 0")[0][0]


def describe_series(id_names: Sequence[str], series_count: int) -> str:
    """Return the summary's phrase for the series."""
    if series_count <= 1:
        return "one series"
    return f'{series_count:,} series by "{escape_text("+".join(id_names))}"'


def _build_label_sql(column: int) -> str:
    return f"nullif(trim(c{column}::VARCHAR), '')"
