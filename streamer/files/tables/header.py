"""Finds a text table's header and its first data row.

The tables are mostly numeric, which resolves what a general CSV sniffer cannot. The header is a row of text above the
numeric columns. *Subheaders*, such as units or a logger's processing codes, may follow it, and everything before it is
a preamble. The search therefore starts at the data and moves up for as long as a row is a subheader of the one above.
"""

import re
from bisect import bisect
from itertools import pairwise
from pathlib import Path

from streamer.containers.columns import is_time_name
from streamer.errors import InputError
from streamer.files.tables.number_format import classify_row

_UNIT = re.compile(
    r"[\[(].*[\])]|.*[°/%^].*|[kcmdµunh]?(m|s|g|l|v|a|pa|hz|bar|t)|deg.*|rad\w*|sec\w*|met(er|re)s?|[ckf1-]|db|kn\w*|"
    r"ft|psu|pp[mbt]|ntu|utc|ts|rn|counts?|volts?|celsius|min|h|yr|mo|dy|hr|mn|y{2,4}\W.*|hh:.*",
    re.IGNORECASE,
)
_MIN_NUMERIC_HEADER_CELLS = 6  # a shorter row is often increasing by chance
_MAX_METADATA_ROWS = 8  # more rows of numbers are data, whatever follows them
_KEY_VALUE_CELLS = 2

type Row = list[str]


class HeaderSearch:
    """Classifies the leading `rows` of the table at `path`. `line_offsets` has the number of lines before each."""

    def __init__(self, path: Path, rows: list[Row], line_offsets: list[int]) -> None:
        self._path, self._rows, self._line_offsets = path, rows, line_offsets
        row_codes = ["" if _is_comment(row) else classify_row(row) for row in rows]
        self._widths = [len(codes.rstrip()) for codes in row_codes]
        data_codes = [codes for codes in row_codes if "0" in codes]
        data_codes = data_codes[len(data_codes) // 2 :]  # a preamble may contain numbers too
        column_codes = ["".join(codes[j : j + 1] for codes in data_codes) for j in range(max(self._widths))]
        self._numeric_columns = [
            j for j, codes in enumerate(column_codes) if 0 < 2 * codes.count("0") >= codes.count("a")
        ] or list(range(len(column_codes)))
        self._signatures = ["".join(codes[j : j + 1] for j in self._numeric_columns) for codes in row_codes]
        """For each row, the `classify_cell` codes of its cells in the numeric columns."""

    def find_header(self, has_header: bool) -> tuple[int | None, int]:
        """Return the index of the header, or None, and that of the first data row. `has_header` forces a header."""
        header_index, data_index = self._search_header(has_header)
        return header_index, data_index if header_index is None else self._skip_dashes(data_index)

    def _search_header(self, has_header: bool) -> tuple[int | None, int]:
        rows, signatures = self._rows, self._signatures
        if (numeric_index := self._find_first_numeric_row()) is None:
            header_index = next((i for i, signature in enumerate(signatures) if "a" in signature), 0)
            return header_index, header_index + 1
        text_indices = [i for i in range(numeric_index) if self._is_text_row(i)]
        data_index = text_indices[-1] + 1 if text_indices else 0
        wide_indices = list(filter(self._is_wide, text_indices))
        # The header may have text and numbers, as "time,10,20,30" and "date,PM 2.5" do.
        index = numeric_index - 1
        is_mixed = index >= 0 and "0" in signatures[index]
        if is_mixed and (
            not wide_indices or (self._has_time_name(index) and _compute_unit_fraction(rows[index]) < 0.5)
        ):
            return index, numeric_index
        if wide_indices:
            return self._ascend_to_header(wide_indices[-1]), data_index
        if has_header or (
            _is_numeric_header(rows[numeric_index])
            and not any(map(_is_numeric_header, rows[numeric_index + 1 : numeric_index + 3]))
        ):
            return numeric_index, numeric_index + 1
        if numeric_index - 1 in text_indices and len(rows[numeric_index - 1]) < len(rows[numeric_index]):
            raise InputError(
                f"{self._path}, line {self._line_offsets[numeric_index] + 1}: has {len(rows[numeric_index])} cells, "
                f"but the header has {len(rows[numeric_index - 1])}; if the commas are decimal commas, save the table "
                "with semicolon separators or decimal points, and otherwise pass --header-row"
            )
        return None, next(i for i in range(data_index, numeric_index + 1) if signatures[i])

    def skip_subheaders(self, header_index: int) -> int:
        """Return the index of the first data row below the header at `header_index`."""
        data_index = header_index + 1
        for index in range(data_index, len(self._rows)):
            if "0" in self._signatures[index]:
                return self._skip_dashes(data_index)
            if self._is_text_row(index):
                data_index = index + 1
        return header_index + 1

    def _skip_dashes(self, index: int) -> int:
        """Return the index after `index` if that row has only dashes. Below a header, it states that there are no units."""
        is_dashes = index + 1 < len(self._rows) and {cell.strip() for cell in self._rows[index]} - {""} == {"-"}
        return index + is_dashes

    def _find_first_numeric_row(self) -> int | None:
        """Return the index of the first row of numbers that is not in the preamble.

        If every row has some text among its numbers, it is the first row that starts with a number.
        """
        min_length = min(max(map(len, self._rows)), 2)
        indices = [i for i, row in enumerate(self._rows) if len(row) >= min_length and "0" in self._signatures[i]]
        indices = [i for i in indices if "a" not in self._signatures[i]] or [
            i for i in indices if self._signatures[i].startswith("0")
        ]
        if not indices:
            return None
        names_indices = [i for i in range(indices[-1]) if set(self._signatures[i]) == {"a"} and self._is_wide(i)]
        preamble_end = max((i for i in names_indices if self._follows_metadata(i, indices)), default=-1)
        return next(i for i in indices if i > preamble_end)

    def _follows_metadata(self, index: int, numeric_indices: list[int]) -> bool:
        """Return whether the rows of numbers above `index` are few, and have another shape than the rest."""
        upper_count = bisect(numeric_indices, index)
        data_widths = {self._widths[i] for i in (index, *numeric_indices[upper_count:])}
        upper_widths = {self._widths[i] for i in numeric_indices[:upper_count]}
        return upper_count <= _MAX_METADATA_ROWS and upper_widths.isdisjoint(data_widths)

    def _ascend_to_header(self, index: int) -> int:
        """Return the index of the header, which is the text row at `index` or the row that it is a subheader of."""
        upper_index = next((i for i in reversed(range(index)) if self._widths[i]), None)
        if upper_index is None or "a" not in self._signatures[upper_index]:
            return index
        if self._is_subheader(index, upper_index):
            return self._ascend_to_header(upper_index)
        # A sparse row of units may lie between the header and a further subheader.
        is_key_value = len(self._rows[index]) <= _KEY_VALUE_CELLS and self._rows[index][0].strip()
        if not is_key_value and _compute_unit_fraction(self._rows[upper_index]) >= 0.5:
            header_index = self._ascend_to_header(upper_index)
            if header_index < upper_index and len(self._get_names(header_index)) >= len(self._get_names(index)):
                return header_index
        return index

    def _is_subheader(self, index: int, upper_index: int) -> bool:
        """Return whether the row at `index` describes the names in the row at `upper_index`."""
        upper_names, names = self._get_names(upper_index), self._get_names(index)
        upper_has_time, has_time = map(self._has_time_name, (upper_index, index))
        unit_fraction = _compute_unit_fraction(self._rows[index])
        if len(upper_names) < len(names):
            return False
        if unit_fraction == 1 or (unit_fraction >= 0.5 and upper_has_time >= has_time):
            return True
        if not self._is_text_row(upper_index) or has_time > upper_has_time:
            return False
        is_aligned = self._widths[upper_index] == self._widths[index] > _KEY_VALUE_CELLS
        if len(set(upper_names)) > len(set(names)):
            return is_aligned or len(names) < len(self._numeric_columns)
        if not is_aligned or upper_has_time > has_time or _compute_unit_fraction(self._rows[upper_index]) >= 0.5:
            return is_aligned
        if len(set(upper_names)) == len(set(names)) == len(self._numeric_columns) and upper_index == index - 1:
            raise InputError(
                f"{self._path}: line {self._line_offsets[upper_index] + 1} or line {self._line_offsets[index] + 1} "
                "may hold the column names; select one with --header-row"
            )
        return False

    def _get_names(self, index: int) -> list[str]:
        """Return the non-empty cells of the row at `index` in the numeric columns."""
        row = self._rows[index]
        return [row[j] for j in self._numeric_columns if j < len(row) and row[j].strip()]

    def _has_time_name(self, index: int) -> bool:
        """Return whether the row at `index` names a time. One such as T or sec counts only above the first numbers."""
        return any(
            is_time_name(cell) and (j == self._numeric_columns[0] or not _UNIT.fullmatch(cell.strip()))
            for j, cell in enumerate(self._rows[index])
        )

    def _is_text_row(self, index: int) -> bool:
        return "a" in self._signatures[index] and "0" not in self._signatures[index]

    def _is_wide(self, index: int) -> bool:
        """Return whether the row at `index` spans the table, unlike a title, or is a row of units."""
        row = self._rows[index]
        return (
            2 * self._signatures[index].count("a") > len(self._numeric_columns)
            or len(set(row)) == max(map(len, self._rows[index:]))
            or (index > 0 and self._ascend_to_header(index) < index)
        )


def _is_comment(row: Row) -> bool:
    return len(row) == 1 and row[0].startswith("# ")


def _compute_unit_fraction(row: Row) -> float:
    """Return the fraction of the non-empty cells of `row` that are units."""
    cells = [cell.strip() for cell in row if cell.strip()]
    return sum(bool(_UNIT.fullmatch(cell)) for cell in cells) / len(cells)


def _is_numeric_header(row: Row) -> bool:
    """Return whether `row` could be a header of increasing numbers, such as depths or wavelengths."""
    try:
        return len(row) >= _MIN_NUMERIC_HEADER_CELLS and all(a < b for a, b in pairwise(map(float, row[1:])))
    except ValueError:
        return False
