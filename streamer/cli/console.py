"""Terminal output. Progress and messages go to standard error, and external text is never interpreted as markup."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING

from streamer.errors import escape_text

if TYPE_CHECKING:
    from rich.console import Console


log = logging.getLogger("streamer")


@cache
def get_console() -> Console:
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_stderr(line: str) -> None:
    print(escape_text(line, max_length=2000), file=sys.stderr, flush=True)  # Rich prints this above any progress bar


class _StderrLogHandler(logging.Handler):
    is_json = False

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed terminal or a full disk must not stop a stream
            if self.is_json:
                print(_format_json_record(record), file=sys.stderr, flush=True)
            else:
                print_stderr(record.getMessage())


def _format_json_record(record: logging.LogRecord) -> str:
    timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
    entry = {"time": timestamp, "level": record.levelname.lower(), "message": record.getMessage()}
    return json.dumps(entry | {name: getattr(record, name) for name in ("stream", "stats") if hasattr(record, name)})


def configure_logging() -> None:
    log.addHandler(_StderrLogHandler())
    log.setLevel(logging.INFO)


def set_json_logging(is_enabled: bool) -> None:
    """Write each log record as one line of JSON, for a log collector, if `is_enabled`."""
    _StderrLogHandler.is_json = is_enabled


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[float, float | None], None]]:
    """Yield `report_progress(completed, total)`, which updates a progress bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda completed, total: None
        return
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=get_console(), transient=True) as progress_bar:
        task_id = progress_bar.add_task(escape(escape_text(description)), total=None)
        yield lambda completed, total: progress_bar.update(task_id, completed=completed, total=total)
