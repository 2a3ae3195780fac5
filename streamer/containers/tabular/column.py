"""`Column`, the form in which the rules for tables see a column of pandas, Arrow or Polars."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from streamer.types import MAX_EXACT_INTEGER, Array, Mask, Samples


class Column(NamedTuple):
    name: str
    values: Array
    """Numbers, booleans, dates, durations, or `str` objects for anything else. A null is 0, NaN, NaT or empty."""
    null_mask: Mask
    unit: str = ""
    has_utc_offset: bool = False
    """Whether the dates had a time zone. They are then in UTC."""

    @classmethod
    def from_array(cls, name: str, values: Array) -> Column:
        if values.dtype.kind in "iufbmM":
            return cls(name, values, np.isnan(values))
        cells = np.array(["" if cell is None else str(cell) for cell in values], object)
        return cls(name, cells, cells == "")

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "iuf"

    def read_numbers(self, rows: slice = slice(None)) -> Samples:
        """Return the numbers in `rows`, with NaN for a null."""
        return np.where(self.null_mask[rows], np.nan, self.values[rows].astype(np.float64))

    def format_cells(self, row_count: int | None = None) -> Array:
        """Return the first `row_count` cells, or all of them, as `str` objects, with None for a null."""
        values, null_mask = self.values[:row_count], self.null_mask[:row_count]
        if values.dtype.kind == "M" and ((days := values.astype("datetime64[D]")) == values)[~null_mask].all():
            values = days
        cells = values.copy() if values.dtype.kind == "O" else values.astype(str).astype(object)
        cells[null_mask] = None
        return cells

    def compute_labels(self) -> Samples:
        """Return the numbers, or one number for each distinct text or large integer. NaN is an empty cell."""
        kind = self.values.dtype.kind
        if kind != "O" and not (kind in "iu" and self.values.max(initial=0) > MAX_EXACT_INTEGER):
            return self.read_numbers()
        label_by_cell = {"": np.nan}
        labels = [label_by_cell.setdefault(cell, len(label_by_cell)) for cell in self.values.tolist()]
        return np.where(self.null_mask, np.nan, labels)

    def parse_text(self, numbers_by_text: Mapping[str, float]) -> Column:
        """Return the column as floats, if each cell is a number or, ignoring case, a key of `numbers_by_text`."""
        if self.values.dtype.kind == "O" and numbers_by_text:
            with suppress(ValueError):
                texts = (text.strip().lower() for text in self.values)
                numbers = np.array([numbers_by_text.get(text, text or "nan") for text in texts], np.float64)
                return self._replace(values=numbers, null_mask=np.isnan(numbers))
        return self
