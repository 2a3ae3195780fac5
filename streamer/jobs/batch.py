"""Repairs many files into one directory, in local processes or on a Dask cluster.

Each output is written atomically. An output that exists is therefore complete, and a task whose worker crashed can be
run again.
"""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import NamedTuple

from streamer.errors import InputError, StreamerError, require_extra
from streamer.files.atomic import create_directory
from streamer.files.formats import find_format, find_output_format, is_bag_directory, is_output_format, require_format
from streamer.files.outputs import OutputGuard
from streamer.files.receipts import load_receipt, save_receipt
from streamer.files.sidecars import is_sidecar, list_data_paths
from streamer.jobs.fill import FillOptions, fill_file
from streamer.jobs.summary import FillSummary
from streamer.jobs.workers import map_in_processes

_CONNECT_TIMEOUT_SECONDS = 10
_WORKER_LOCK = threading.Lock()  # a Dask worker may have several threads, and the netCDF library is not thread-safe

type TaskOutcome = FillSummary | StreamerError


class FillTask(NamedTuple):
    source: Path
    output: Path

    def is_up_to_date(self, options: FillOptions) -> bool:
        """Return whether `output` is an unmodified repair of `source`, as that is now, with `options`."""
        return load_receipt(self.output) == options.create_receipt(self.source)


def plan_tasks(sources: list[Path], output_directory: Path, suffix: str | None) -> list[FillTask]:
    """Create `output_directory`, and return a task for each input file.

    A directory in `sources` stands for its files in supported formats. A sidecar is read with its data file, and has
    no task.
    """
    tasks: dict[tuple[str, str], FillTask] = {}
    input_paths = dict.fromkeys(file for path in sources for file in _list_input_files(path))
    guard = OutputGuard(path for source in input_paths for path in list_data_paths(source))
    for source in input_paths:
        output_suffix = suffix or find_format(source).default_output_suffix or source.suffix
        output = output_directory / f"{_get_stem(source)}.{output_suffix.lstrip('.')}"
        if suffix:
            require_format(output, "write", is_output_format)
        guard.check_not_input(*list_data_paths(output))  # a task knows only its own input
        # Outputs with the same stem also conflict if both have sidecars, whatever their suffixes.
        output_key = output.stem, "flags" if find_format(output).sidecars else output.suffix
        if output_key in tasks:
            raise InputError(
                f"the outputs of {tasks[output_key].source} and {source} would overwrite each other "
                f"in {output_directory}"
            )
        tasks[output_key] = FillTask(source, output)
    if not tasks:
        raise InputError(f"no input file was found in {', '.join(map(str, sources))}")
    if not output_directory.is_dir() and (output_directory.exists() or is_output_format(find_format(output_directory))):
        raise InputError(f"{output_directory} names a file, but with several inputs OUT must be a directory")
    create_directory(output_directory)
    return list(tasks.values())


def _get_stem(source: Path) -> str:
    """Return the name of `source` without the suffixes of formats: dive.csv.gz and line.gsf.mb121 have two."""
    if source.is_dir():
        return source.resolve().name
    is_nested = source.suffix.lower().startswith((".gz", ".mb")) and find_output_format(Path(source.stem)).reader
    return Path(source.stem).stem if is_nested else source.stem


def _list_input_files(source: Path) -> list[Path]:
    """Skip a directory's dotfiles: macOS adds a ._NAME metadata file for each file copied to a memory card."""
    paths = [source]
    if source.is_dir() and not is_bag_directory(source):
        paths = [file for file in source.glob("[!.]*") if find_format(file).reader]
        paths = [file for file in paths if is_bag_directory(file) or not file.is_dir()]
    return sorted(file for file in paths if not is_sidecar(file))


def _run_task(task: FillTask, options: FillOptions) -> TaskOutcome:
    try:
        return fill_file(task.source, task.output, options)
    except StreamerError as error:
        message = error if task.source.name in str(error) else f"{task.source}: {error}"
        return type(error)(str(message))
    except Exception as error:  # noqa: BLE001 - one file's failure must not stop the other tasks
        return StreamerError(f"{task.source}: {type(error).__name__}: {error}")


def run_locally(tasks: list[FillTask], options: FillOptions, job_count: int | None) -> Iterator[TaskOutcome]:
    """Run `tasks` in up to `job_count` processes, by default one per core, and yield each outcome when it is ready."""
    job_count = min(job_count or os.process_cpu_count() or 1, len(tasks))
    if job_count <= 1:
        yield from (_run_task(task, options) for task in tasks)
        return
    for task, outcome in map_in_processes(partial(_run_task_in_worker, options=options), tasks, job_count):
        yield outcome or StreamerError(f"{task.source}: the worker process terminated unexpectedly")


def run_on_cluster(tasks: list[FillTask], options: FillOptions, scheduler_address: str) -> Iterator[TaskOutcome]:
    """Run `tasks` on a Dask cluster, whose workers must be able to access the files at the same paths."""
    with require_extra("dask", "--scheduler"):
        import distributed

    try:
        client = distributed.Client(scheduler_address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot connect to a Dask scheduler at {scheduler_address}: {error}") from error
    with client:
        future_to_task = {
            client.submit(partial(_run_task_in_worker, FillTask(*map(Path.absolute, task)), options), pure=False): task
            for task in tasks
        }
        for future in distributed.as_completed(future_to_task, loop=client.loop):
            if future.status == "finished":
                if isinstance(outcome := future.result(), FillSummary) and outcome.receipt:
                    save_receipt(outcome.output, outcome.receipt)  # a worker has its own state directory
                yield outcome
            else:
                cause = "the task was cancelled" if future.cancelled() else repr(future.exception())
                yield StreamerError(f"{future_to_task[future].source}: {cause}")


def _run_task_in_worker(task: FillTask, options: FillOptions) -> TaskOutcome:
    """Run one task, and return its warnings in the summary's notes, because the user cannot see a worker's log."""
    log, warning_handler = logging.getLogger("streamer"), BufferingHandler(sys.maxsize)
    warning_handler.setLevel(logging.WARNING)
    with _WORKER_LOCK:
        log.addHandler(warning_handler)
        outcome = _run_task(task, options)
        log.removeHandler(warning_handler)
    if isinstance(outcome, FillSummary):
        outcome.notes[:0] = [record.getMessage() for record in warning_handler.buffer]
    return outcome
