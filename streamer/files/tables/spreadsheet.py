"""Converts one sheet of an Excel workbook to a text table, which is then read like any other."""

import csv
import logging
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

from streamer import limits
from streamer.errors import InputError, escape_text, format_names, require_extra
from streamer.files.column_names import escape_formula
from streamer.files.logs.reader import select_streams
from streamer.files.reader import ReadOptions, translate_parse_errors
from streamer.files.tables.number_format import classify_cell
from streamer.files.tables.reader import TableReader
from streamer.types import MAX_EXACT_INTEGER

with require_extra("excel", "an Excel workbook"):
    from python_calamine import CalamineWorkbook

log = logging.getLogger(__name__)


class SpreadsheetReader(TableReader):
    supported_options = (*TableReader.supported_options, "stream")


def convert_sheet(path: Path, text_path: Path, sheet_name: str | None) -> None:
    """Write the sheet `sheet_name`, by default the largest, to `text_path`. Each row keeps its number."""
    with translate_parse_errors(path, "an Excel workbook"):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.MAX_FILE_BYTES:
                raise InputError(f"{path}: decompresses to over the limit of {limits.MAX_FILE_BYTES:,} bytes")
        with CalamineWorkbook.from_path(path) as workbook:
            names = select_streams(path, workbook.sheet_names, ReadOptions(stream=sheet_name))
            sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
        sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
        rows = sheet.to_python()
    if other_names := [other.name for other in sheets if other is not sheet and other.height]:
        log.warning(
            '%s: using the largest sheet, "%s"; --stream selects another: %s',
            path,
            escape_text(sheet.name),
            format_names(other_names),
        )
    columns = map(_format_column, zip(*rows, strict=True))
    with text_path.open("w", encoding="utf-8", newline="") as text_file:
        text_file.write("\n" * (sheet.start or (0, 0))[0])
        csv.writer(text_file, delimiter="\t", lineterminator="\n").writerows(zip(*columns, strict=True))


def _format_column(cells: tuple[Any, ...]) -> list[str]:
    has_times = datetime in set(map(type, cells))  # the library returns a time of midnight as a date
    return [
        _format_cell(datetime.combine(cell, time()) if has_times and type(cell) is date else cell) for cell in cells
    ]


def _format_cell(cell: Any) -> str:
    if type(cell) is float:  # a workbook stores integers as doubles
        return str(int(cell) if cell.is_integer() and abs(cell) < MAX_EXACT_INTEGER else cell)
    if type(cell) is str:
        return escape_formula(cell) if classify_cell(cell) == "a" else cell
    return str(cell.total_seconds() if isinstance(cell, timedelta) else cell)
