"""Writes the result of a query as delimited text, in bounded memory however many columns it has."""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

from streamer.containers.time.cells import quote_sql
from streamer.files.tables.table import Table

_MAX_COLUMNS_PER_COPY = 2048  # DuckDB allocates about 360 KiB for each column that it writes


def export_rows(table: Table, expressions: Sequence[str], from_clause: str, separator: str) -> Path:
    """Write the SQL `expressions` for each row of `from_clause` to a temporary file, and return its path."""
    part_paths: list[Path] = []
    for batch in batched(expressions, _MAX_COLUMNS_PER_COPY, strict=False):
        part_paths.append(table.temp_directory / f"rows{len(part_paths)}")
        table.run_query(
            f"COPY (SELECT {', '.join(batch)} FROM {from_clause}) TO {quote_sql(part_paths[-1])} "
            f"(FORMAT csv, HEADER false, SEP {quote_sql(separator)})"
        )
    if len(part_paths) == 1:
        return part_paths[0]
    with (path := table.temp_directory / "rows").open("wb") as output:
        for parts in zip(*map(_iter_rows, part_paths), strict=True):
            output.write(separator.encode().join(parts) + b"\n")
    return path


def _iter_rows(path: Path) -> Iterator[bytes]:
    """Yield each row without its line ending. A quoted cell may span lines."""
    with path.open("rb") as file:
        for row in file:
            while row.count(b'"') % 2:
                row += next(file)
            yield row.removesuffix(b"\n")
