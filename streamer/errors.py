"""The exception types, by origin. Each message is one line: what is wrong, where, and what to do."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class StreamerError(Exception):
    """An operation failed at run time: a full disk, a failed sink, a disconnected device. Commands exit with 1."""


class InputError(StreamerError, ValueError):
    """The user's array, file, address or setting is invalid. Commands exit with 2."""


class MalformedPacket(StreamerError):
    """A peer's message violates its format or a limit. It is counted, and the stream continues."""


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Convert a failed import of an optional library to an `InputError` with the command that installs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f'{purpose} needs {error.name}: in your checkout, run pip install ".[{extra}]"') from error


def format_names(names: Sequence[str], max_count: int = 8) -> str:
    """Return the first `max_count` of the user's `names`, escaped, as a list for a message."""
    return ", ".join(map(escape_text, names[:max_count])) + ", …" * (len(names) > max_count)


def escape_text(text: str, max_length: int = 200) -> str:
    """Return untrusted `text` made safe for a terminal or a log: truncated, and with control characters escaped."""
    escaped_text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:max_length])
    return escaped_text + "…" * (len(text) > max_length)
