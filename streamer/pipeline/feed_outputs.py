"""Opens the output of each stream of one feed, when the stream first produces output."""

import logging
import math
import re
from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import chain, count
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from streamer import files
from streamer.blocks import list_large_integer_channels
from streamer.errors import escape_text
from streamer.files.formats import find_output_format
from streamer.files.outputs import OutputGuard
from streamer.files.sidecars import SIDECAR_NAMES
from streamer.files.sink import FileSink
from streamer.pipeline.output_stage import OutputStage
from streamer.receiver.stream import SessionEnd
from streamer.transports.endpoint import Endpoint
from streamer.transports.keys import ZmqCredentials
from streamer.transports.network import EncodingSink
from streamer.types import Block, Sink
from streamer.wire import is_fields_stream

log = logging.getLogger(__name__)

_MAX_LABEL_LENGTH = 64


class FeedOutputs(ExitStack):
    """A context manager that writes the main stream to `target`, and each named stream of `out.csv` to `out.NAME.csv`.

    If a named stream is the only one when the feed ends, its file is renamed to `target`. A `target` that is not a file
    carries only the first stream. Once `get_main_name` returns a name, the main stream's file has it too.
    """

    def __init__(
        self,
        target: Endpoint,
        stream_name: str,
        credentials: ZmqCredentials,
        guard: OutputGuard,
        is_stop_requested: Callable[[], bool] = lambda: False,
        get_main_name: Callable[[], str] = str,
        is_only_feed: bool = True,
    ) -> None:
        super().__init__()
        self._target, self._guard, self._is_stop_requested = target, guard, is_stop_requested
        self._is_only_feed = is_only_feed
        self._named_sinks: list[FileSink] = []
        self._stages: dict[str, OutputStage | None] = {}  # None for a stream that `target` cannot carry
        self._paths: list[Path] = []  # those of the named streams
        self.callback(self._rename_only_stream)
        self._get_main_name, self._is_main_renamed = get_main_name, False
        self._refused_channels: set[str] = set()
        self._main_sink = _open_sink(target, stream_name, credentials, guard)
        self._main_stage = self._start_stage(self._main_sink)

    @property
    def has_failed(self) -> bool:
        return self._main_stage.has_failed or any(stage.has_failed for stage in self._stages.values() if stage)

    def enqueue_output(self, name: str, output: Block | SessionEnd, release_time: float = math.inf) -> None:
        """Queue `output` for the stream whose key in `FeedReceiver.streams` is `name`."""
        if name not in self._stages:
            self._stages[name] = self._open_stage(name)
        if stage := self._stages[name]:
            if isinstance(output, Block) and output.exact_values is not None and not self._is_table(name):
                self._report_large_integers(output)
            stage.enqueue_output(output, release_time, may_block=self._is_only_feed and len(self._stages) == 1)

    def end_input(self) -> None:
        """Let every sink finish and close, without waiting for any."""
        for stage in filter(None, (self._main_stage, *self._stages.values())):
            stage.end_input()

    def get_stats(self, name: str) -> dict[str, Any]:
        stage = self._stages.get(name) if self._stages else self._main_stage
        return stage.get_stats() if stage else {"frames_dropped": 0}

    def _start_stage(self, sink: Sink) -> OutputStage:
        return self.enter_context(closing(OutputStage(sink, self._target.transport.sink_type, self._is_stop_requested)))

    def _open_stage(self, name: str) -> OutputStage | None:
        if isinstance(self._main_sink, FileSink) and not self._is_main_renamed and (main_name := self._get_main_name()):
            self._is_main_renamed = True
            self._paths.append(self._choose_path(main_name))
            log.info('the feed has several ids, so "%s" is written to %s', escape_text(main_name), self._paths[-1])
            self._main_sink.rename_files(self._paths[-1])
        if self._target.is_file and name:
            if isinstance(self._main_sink, FileSink):
                self._main_sink.back_up_earlier_file()  # otherwise it would pass for an output of this run
            self._paths.append(self._choose_path(name))
            log.info('writing the stream "%s" to %s', escape_text(name), self._paths[-1])
            self._named_sinks.append(files.open_sink(self._paths[-1], self._guard))
            return self._start_stage(self._named_sinks[-1])
        if self._target.is_file or not (self._main_stage in self._stages.values() or is_fields_stream(name)):
            return self._main_stage
        advice = "write to a file" if is_fields_stream(name) else "choose with --stream, and --id-column for an id"
        log.warning('%s carries one stream, so "%s" is not sent: %s', self._target, escape_text(name), advice)
        return None

    def _choose_path(self, name: str) -> Path:
        """Reserve a path for the stream `name` that differs from every other one, even on a case-insensitive disk."""
        base_path, label = Path(self._target.url), re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_")[:_MAX_LABEL_LENGTH]
        used_labels = {"", *SIDECAR_NAMES, *(path.suffixes[-2][1:].lower() for path in self._paths)}
        suffix = ".csv" if is_fields_stream(name) and not self._is_table("") else base_path.suffix
        # A number alone would name a file that continues the main stream, unless that has a name too.
        paths = (
            base_path.with_suffix(f".{candidate}{suffix}")
            for candidate in chain([label], (f"{label}_{number}" for number in count(2)))
            if candidate.lower() not in used_labels and (self._is_main_renamed or not candidate.isdecimal())
        )
        return next(filter(self._guard.try_reserve_path, paths))

    def _is_table(self, name: str) -> bool:
        """Return whether the stream `name` is written as text. Named numbers beside samples always are."""
        return self._target.is_file and (
            is_fields_stream(name) or bool(find_output_format(Path(self._target.url)).separator)
        )

    def _report_large_integers(self, block: Block) -> None:
        for name in sorted(list_large_integer_channels(block) - self._refused_channels):
            self._refused_channels.add(name)
            log.warning(
                '"%s" has integers above 2**53, which %s would round, so they are left unfilled: write a .csv file',
                escape_text(name),
                self._target,
            )

    def _rename_only_stream(self) -> None:
        if len(self._stages) == len(self._named_sinks) == 1 and not self._is_main_renamed and self._paths[0].is_file():
            self._named_sinks[0].rename_files(Path(self._target.url))
            log.info("the feed had one stream, so %s was renamed to %s", self._paths[0], self._target.url)


def _open_sink(target: Endpoint, stream_name: str, credentials: ZmqCredentials, guard: OutputGuard) -> Sink:
    if target.is_file:
        return files.open_sink(target.url, guard)
    if target.transport.sink:
        return resolve_name(target.transport.sink)(target)
    return EncodingSink(target, stream_name, credentials)
