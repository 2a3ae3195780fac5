"""Interprets messages that consist of named fields: which are channels, which is the time, and which is the id."""

import reprlib
from typing import Any, NamedTuple

from streamer.errors import escape_text

type Fields = dict[str, Any]
"""The scalars of one message, by path."""


class FieldOptions(NamedTuple):
    """The user's settings of the same names."""

    time: str | None = None
    timezone: str | None = None
    id_column: str | None = None
    validity_fields: tuple[tuple[str | int, str | int], ...] = ()
    selected_stream: str | None = None
    selected_type: str | None = None


def format_value(value: Any) -> str:
    """Return an abbreviated representation of a field's `value` of any size, for an error message."""
    return escape_text(reprlib.repr(value))
