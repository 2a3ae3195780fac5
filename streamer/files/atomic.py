"""Atomic writes, and errors that name an output that cannot be written."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamer.errors import InputError, StreamerError

_MAX_NAME_LENGTH = 200  # with a prefix and a suffix added, still within the file systems' limit of 255


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a directory: specify a file")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no directory {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: permission denied")


def create_directory(path: Path, mode: int = 0o777) -> None:
    try:
        path.mkdir(mode, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create the directory {path}: {error.strerror}") from None


def get_hidden_path(path: Path, suffix: str) -> Path:
    """Return .NAME.`suffix` beside `path`. It is deterministic, so that the next run removes what a killed one left."""
    return path.with_name(f".{path.name[:_MAX_NAME_LENGTH]}.{suffix}")


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` to a `StreamerError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise StreamerError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def reraise_as_os_error(*error_types: type[Exception]) -> Iterator[None]:
    """Convert `error_types`, by which a library reports a failed write without its cause, to `OSError`."""
    try:
        yield
    except error_types as error:
        raise OSError(f"the disk may be full ({str(error) or 'incomplete write'})") from error


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same file name in a hidden directory, and rename it to `path` on success.

    Sidecars written to that directory are moved first, so that an output never exists without its flags. If `path` is
    a symbolic link, its target is replaced.
    """
    check_writable(path)
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a device or a pipe: specify a regular file")
    resolved_path = path.resolve()
    staging_directory = get_hidden_path(resolved_path, "partial")
    with translate_write_errors(path):
        try:
            staging_directory.mkdir(exist_ok=True)
            temp_path = Path(tempfile.mkdtemp(dir=staging_directory), path.name)
            yield temp_path
            sidecars = [sidecar for sidecar in temp_path.parent.iterdir() if sidecar != temp_path]
            if sidecars and temp_path.exists():
                resolved_path.unlink(missing_ok=True)
            for sidecar in sidecars:
                shutil.move(sidecar, path.with_name(sidecar.name))
            if temp_path.exists():  # a log's streams each have a file of their own instead
                temp_path.replace(resolved_path)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
