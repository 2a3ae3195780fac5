"""Names ancillary columns, and quotes CSV rows."""

import csv
import io
import re
from collections.abc import Sequence


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    is_formula = re.match(r"\s*[=+\-@]|[\t\r]", cell) and not re.fullmatch(r"[-+]?[\d.]+", cell)
    return f"'{cell}" if is_formula else cell


def make_ancillary_name(column_name: str, ancillary_kind: str) -> str:
    """Return the name of the ancillary column of `column_name`. `ancillary_kind` is "flag", "std" or "original"."""
    return escape_formula(f"{column_name}_{ancillary_kind}")


def replace_empty_names(column_names: Sequence[str]) -> list[str]:
    """Return `column_names` with each empty name replaced by column_N, where N counts from 1."""
    return [name or f"column_{number}" for number, name in enumerate(column_names, 1)]


def deduplicate_names(column_names: Sequence[str]) -> list[str]:
    """Return `column_names` with underscores appended to any that collides with another, or with an ancillary name."""
    reserved_names = {f"{name}_{kind}" for name in column_names for kind in ("flag", "std", "original")}
    unique_names = []
    for name in column_names:
        while name in reserved_names:
            name += "_"
        reserved_names.add(name)
        unique_names.append(name)
    return unique_names


def format_csv_row(cells: list[str], separator: str) -> str:
    """Return `cells` as one line. A cell with any common separator is quoted, since a spreadsheet may expect any."""
    # `csv` also quotes a cell that contains any character of the line terminator.
    line, terminator = io.StringIO(), ",;|\t\r\n".replace(separator, "")
    csv.writer(line, delimiter=separator, lineterminator=terminator).writerow(cells)
    return line.getvalue().removesuffix(terminator) + "\n"
