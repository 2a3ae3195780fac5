"""The rules for every file that a command writes.

An output is refused only if it is one of the command's inputs, or if another run is writing it. A file that has its name
is renamed to a backup, unless it is empty, identical or *replaceable*: computed from inputs that still exist.
"""

import filecmp
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

import portalocker

from streamer.errors import InputError
from streamer.files import receipts
from streamer.files.atomic import check_writable, get_hidden_path, translate_write_errors, write_atomically
from streamer.files.backups import back_up_files, iter_later_parts
from streamer.files.formats import find_output_format
from streamer.files.sidecars import is_sidecar, list_data_paths, list_sidecar_owners, list_sidecars


class OutputConflict(InputError):
    """An output's path belongs to an input or to another output."""


class OutputGuard:
    """A context manager that holds the locks on one command's outputs. Any thread may use it."""

    def __init__(self, input_paths: Iterable[Path] = ()) -> None:
        """No output may be one of `input_paths`, even if that does not exist."""
        self._inputs = {key: path for path in input_paths for key in _identify_file(path)}
        self._locks: dict[Path, ExitStack] = {}
        self._locked_paths: set[Path] = set()
        self._mutex = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._mutex:
            for path in list(self._locks):
                self.release_path(path)

    def check_not_input(self, *paths: Path) -> None:
        """Raise `OutputConflict` if one of `paths` is an input, directly or through a symbolic or hard link."""
        for path in paths:
            if (input_path := self._find_input(path)) and is_sidecar(input_path):
                raise OutputConflict(f"an output and an input would share {input_path}: choose another name")
            if input_path:
                raise OutputConflict(f"{path} would overwrite the input {input_path}: choose another name")

    def reserve_path(self, path: Path, has_sidecars: bool = True) -> None:
        """Lock `path` until `release_path` or `close`. Raise `InputError` if it must not be written.

        `has_sidecars` is False for a file that has none whatever its suffix, such as a plot.
        """
        paths = list_data_paths(path) if has_sidecars else [path]
        self.check_not_input(*paths)
        check_writable(path)
        # Formats with another suffix share the flags sidecar, so it is locked too.
        keys = [] if is_stream(path) else [locked_path.resolve() for locked_path in paths[:2]]
        with self._mutex, ExitStack() as locks, translate_write_errors(path):
            for key in keys:
                if key in self._locked_paths:
                    raise OutputConflict(f"{key} would be written twice: each output needs a unique path")
                try:
                    locks.enter_context(portalocker.TemporaryFileLock(get_hidden_path(key, "lock")))
                except portalocker.AlreadyLocked:
                    raise OutputConflict(f"another run is writing {key}: stop it, or choose another name") from None
                self._locked_paths.add(key)
                locks.callback(self._locked_paths.remove, key)
            self._locks[path] = locks.pop_all()

    def try_reserve_path(self, path: Path) -> bool:
        """Reserve `path` unless that is an `OutputConflict`, and return whether it was reserved."""
        with suppress(OutputConflict):
            self.reserve_path(path)
            return True
        return False

    def release_path(self, path: Path) -> None:
        with self._mutex:
            self._locks.pop(path, ExitStack()).close()

    def back_up_path(self, path: Path) -> None:
        """Vacate the reserved `path` and its sidecars, before they are written in place."""
        if not is_stream(path):
            owners = self._list_owners(path) if find_output_format(path).sidecars else []
            with translate_write_errors(path):
                self._back_up_files(path, [*filter(_has_content, [path]), *owners, *list_sidecars(path)])

    @contextmanager
    def write_files(self, path: Path, receipt: receipts.Receipt | None, has_sidecars: bool = True) -> Iterator[Path]:
        """Reserve `path`, and yield a temporary path for it. Each file in that directory becomes an output on success.

        `receipt` is None if the outputs cannot be computed again, and so must never be replaced.
        """
        self.reserve_path(path, has_sidecars)
        with write_atomically(path) as temp_path:
            yield temp_path
            temp_paths = {path.with_name(file.name): file for file in sorted(temp_path.parent.iterdir())}
            output_paths = [output for output in temp_paths if output == path or not is_sidecar(output)]
            self.check_not_input(*temp_paths)
            for output_path in output_paths:
                if output_path != path:
                    self.reserve_path(output_path, has_sidecars)
            if not temp_path.exists():  # an earlier file would pass for one of these outputs
                self.back_up_path(path)
            for output_path in output_paths:
                self._vacate_path(output_path, temp_paths[output_path], receipt)
        if receipt:
            for output_path in output_paths:
                receipts.save_receipt(output_path, receipt)

    def _vacate_path(self, path: Path, temp_path: Path, receipt: receipts.Receipt | None) -> None:
        """Back up or remove the files that `temp_path` and its sidecars supersede."""
        new_sidecars = {path.with_name(sidecar.name): sidecar for sidecar in list_sidecars(temp_path)}
        changed_sidecars = [old for old, new in new_sidecars.items() if old.exists() and not _is_identical(old, new)]
        sidecars = [sidecar for sidecar in list_sidecars(path) if not self._find_input(sidecar)]
        owners = self._list_owners(path)
        is_expendable = (
            not _has_content(path)
            or (receipt and receipts.is_replaceable(path, receipt))
            or (_is_identical(path, temp_path) and not changed_sidecars and set(sidecars) <= new_sidecars.keys())
        )
        old_paths = [] if is_expendable else [path]
        if owners and not changed_sidecars:  # the owners keep the sidecars that they share
            self._back_up_files(path, old_paths, copied_paths=sidecars)
        elif owners:
            self._back_up_files(path, [*old_paths, *owners, *list_sidecars(owners[0])])
        elif is_expendable and path.exists():
            for sidecar in sidecars:
                sidecar.unlink()
        else:
            self._back_up_files(path, [*old_paths, *sidecars])

    def _back_up_files(self, path: Path, moved_paths: list[Path], copied_paths: Iterable[Path] = ()) -> None:
        """If `path` is moved, its later parts are too, except those that are in use or are repairs of other files."""
        later_parts = iter_later_parts(path) if path in moved_paths and find_output_format(path).stream_writer else ()
        parts = [part for part in later_parts if not receipts.load_receipt(part) and self._is_unused(part)]
        part_files = [file for part in parts for file in (part, *list_sidecars(part))]
        moved_files = [file for file in (*moved_paths, *part_files) if not self._find_input(file)]
        back_up_files(path.stem, moved_files, list(copied_paths))

    def _is_unused(self, path: Path) -> bool:
        if is_unused := os.access(path, os.W_OK) and self.try_reserve_path(path):
            self.release_path(path)
        return is_unused

    def _list_owners(self, path: Path) -> list[Path]:
        return [owner for owner in list_sidecar_owners(path) if not self._find_input(owner)]

    def _find_input(self, path: Path) -> Path | None:
        return next((self._inputs[key] for key in _identify_file(path) if key in self._inputs), None)


@contextmanager
def write_output(
    path: Path, input_paths: Iterable[Path] = (), options: str = "", is_reproducible: bool = True
) -> Iterator[Path]:
    """Yield a temporary path for `path`, which is computed from `input_paths` with `options`, and publish it on success."""
    input_paths = list(input_paths)
    receipt = receipts.create_receipt(input_paths, options) if is_reproducible else None
    with OutputGuard(input_paths) as guard, guard.write_files(path, receipt, has_sidecars=False) as temp_path:
        yield temp_path


def is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe or a device. /dev/stdout is one even if the shell redirects it to a file."""
    return path.parent in (Path("/dev"), Path("/dev/fd")) or (path.exists() and not path.is_file())


def _identify_file(path: Path) -> list[object]:
    """Return keys of which any other path to the same regular file has at least one. A pipe or a device has none."""
    if not path.exists():
        return [os.path.realpath(path)]
    status = path.stat()
    return [os.path.realpath(path), (status.st_dev, status.st_ino)] if path.is_file() else []


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _is_identical(path: Path, other_path: Path) -> bool:
    return filecmp.cmp(path, other_path, shallow=False)
