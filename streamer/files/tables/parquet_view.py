"""Presents a Parquet file to DuckDB as the view `cells`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamer.containers.time.cells import quote_sql
from streamer.files.reader import check_size


class ParquetView(NamedTuple):
    """The column names, and the attributes of `Table` that have the other fields' names."""

    column_names: list[str]
    has_key_value_metadata: bool
    rounded_names: list[str]


def create_parquet_view(run_query: Callable[[str], list[Any]], path: Path, temp_directory: Path) -> ParquetView:
    """Create the view `cells`, and describe it."""
    # DuckDB treats a path as a glob pattern, so it reads a link with a fixed name.
    (link := temp_directory / "table.parquet").symlink_to(path.resolve())
    scan_sql = f"FROM read_parquet({quote_sql(link)}, hive_partitioning = false)"
    names = [row[0] for row in run_query(f"DESCRIBE {scan_sql}")]
    ((row_count,),) = run_query(f"SELECT num_rows FROM parquet_file_metadata({quote_sql(link)})")
    check_size(path, row_count, len(names), np.dtype(np.float64))
    sql_names = ", ".join(f"c{column}" for column in range(len(names)))
    run_query(f"CREATE VIEW cells({sql_names}) AS {scan_sql}")
    has_key_value_metadata = bool(
        run_query(f"FROM parquet_kv_metadata({quote_sql(link)}) WHERE key NOT IN ('ARROW:schema', 'pandas')")
    )
    is_rounded = "precision > 38 OR type = 'INT96'"
    rounded_names = [
        name for (name,) in run_query(f"SELECT name FROM parquet_schema({quote_sql(link)}) WHERE {is_rounded}")
    ]
    # DuckDB appends _N to a name that differs from another only in case.
    schema_names = {name for (name,) in run_query(f"SELECT name FROM parquet_schema({quote_sql(link)})")}
    names = [name if name in schema_names else name.rpartition("_")[0] for name in names]
    return ParquetView(names, has_key_value_metadata, rounded_names)
