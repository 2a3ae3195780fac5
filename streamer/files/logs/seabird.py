"""Reads Sea-Bird's converted data file: a header that ends in *END*, and then one line of numbers per scan."""

import copy
import re
from pathlib import Path

import numpy as np

from streamer.errors import InputError, escape_text
from streamer.files.column_names import deduplicate_names
from streamer.files.encoding import detect_encoding
from streamer.files.logs.columns import stack_columns
from streamer.files.logs.reader import LogReader
from streamer.files.reader import ReadOptions
from streamer.files.truncation import warn_of_truncation
from streamer.flags import REJECTED, UNFILLED
from streamer.types import Array, Block, Samples

_CELL_WIDTH = 11
_BOOKKEEPING_NAME = re.compile(r"flag|scan|nbin|time[A-Z]\w*")
"""The columns that are not measurements. They are copied."""


class SeabirdReader(LogReader):
    format_name, supported_options = "Sea-Bird", ("columns",)

    @classmethod
    def decode_streams(cls, path: Path, options: ReadOptions) -> dict[str, Block]:
        encoding = detect_encoding(path.read_bytes().rstrip(b"\0")) or "cp1252"
        header, end_marker, body = path.read_text(encoding, "replace").replace("\xa0", " ").partition("*END*")
        settings = dict(re.findall(r"(?m)^# *(.+?) *= *(.*?) *$", header))
        descriptions = [text.partition(":") for key, text in settings.items() if re.fullmatch(r"name \d+", key)]
        if not (end_marker and descriptions):
            raise InputError(f'{path}: not a Sea-Bird file: expected "# name" lines, and then *END*')
        if settings.get("file_type") == "binary":
            raise InputError(f"{path}: is binary; convert it to ASCII with Translate in SBE Data Processing")
        names = deduplicate_names([name for name, _, _ in descriptions])
        units = {name: _parse_unit(text) for name, (_, _, text) in zip(names, descriptions, strict=True)}
        rows = _parse_rows(path, body, len(names), first_line=header.count("\n") + 1)
        bad_mask = rows == float(settings.get("bad_flag", "nan"))
        columns = dict(zip(names, np.where(bad_mask, np.nan, rows).T, strict=True))
        times = _compute_times(columns, settings.get("interval", ""))
        block = stack_columns(str(path), columns, times, "" if times is None else "time", units=units)
        is_copied = np.array([bool(_BOOKKEEPING_NAME.fullmatch(name)) for name in names])
        specs = (
            copy.replace(spec, type="ignore" if is_copied[channel] else None)
            for channel, spec in enumerate(block.layout.channels)
        )
        block.layout = copy.replace(block.layout, channels=tuple(specs))
        if "flag" in names and (bad_scans := bad_mask[:, names.index("flag")]).any():  # as Loop Edit marks them
            block.flags = (bad_scans[:, None] & ~is_copied & ~bad_mask) * np.uint8(REJECTED | UNFILLED)
            block.samples[:, is_copied] = rows[:, is_copied]
        return {"": block}

    def describe_structure(self) -> list[str]:
        return ["times in seconds since the first scan" if self.layout.time_name else "no times"]


def _parse_unit(description: str) -> str:
    """Return the unit in a column's `description`, such as "deg C" in "Temperature [ITS-90, deg C]"."""
    return "".join(re.findall(r"([^\[\],]*)\]", description)[-1:]).strip()


def _parse_rows(path: Path, body: str, column_count: int, first_line: int) -> Samples:
    lines, rows = body.rstrip("\0\x1a").split("\n"), []
    if lines[-1].strip() and len(lines) > 1 and len(lines[-1]) < (len(lines[-2]) or _CELL_WIDTH * column_count):
        warn_of_truncation(path)
        lines.pop()
    for line_number, line in enumerate(lines, first_line):
        if not (cells := line.split()):
            continue
        if len(cells) < column_count:  # a number that fills its cell touches the previous one
            cells = [line[start : start + _CELL_WIDTH] for start in range(0, len(line.rstrip()), _CELL_WIDTH)]
        try:
            rows.append([float(cell) for cell, _ in zip(cells, range(column_count), strict=True)])
        except ValueError:
            raise InputError(
                f'{path}, line {line_number}: expected {column_count} numbers, but got "{escape_text(line.strip())}"'
            ) from None
    return np.array(rows).reshape(-1, column_count)


def _compute_times(columns: dict[str, Array], interval: str) -> Array | None:
    """Return the seconds since the first scan, or None if the rows are bins of pressure or depth."""
    unit, _, step = interval.partition(":")
    if unit != "seconds":
        return None
    if "timeS" in columns:
        return columns["timeS"]
    if "scan" in columns and "nbin" not in columns:  # the scan count shows where rows were removed
        scans = columns["scan"]
        if len(scans) > 1 and np.median(np.diff(scans)) == 1:
            return (scans - 1) * float(step)
    return np.arange(len(next(iter(columns.values())))) * float(step)
