"""Renames files together with their sidecars, and names the parts and backups of a file."""

import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from itertools import count, takewhile
from pathlib import Path

from streamer.files.sidecars import list_sidecars

log = logging.getLogger(__name__)


def get_part_path(path: Path, part_number: int) -> Path:
    """Return the path of a part of a live run's output: `path` itself, then NAME.2.ext and so on."""
    return path if part_number == 1 else path.with_suffix(f".{part_number}{path.suffix}")


def iter_later_parts(path: Path) -> Iterator[Path]:
    """Yield the existing parts that continue `path`. They are consecutive, so NAME.2026.ext is not one."""
    return takewhile(Path.is_file, (get_part_path(path, number) for number in count(2)))


def rename_with_sidecars(old_path: Path, new_path: Path) -> None:
    for path in [*list_sidecars(old_path), *filter(Path.exists, [old_path])]:
        shutil.move(path, _replace_stem(path, old_path.stem, new_path.stem).resolve())


def back_up_files(stem: str, moved_paths: Sequence[Path], copied_paths: Sequence[Path] = ()) -> None:
    """Insert .backupN after `stem`, with which each name starts. N is the lowest number that is free for all of them.

    A symbolic link stays, so that it can be written through, and its target is moved.
    """
    if not moved_paths:
        return
    first_path = moved_paths[0]
    backup_stem = next(
        candidate
        for candidate in (f"{stem}.backup{number}" for number in count(1))
        if all(_is_vacant(_replace_stem(path, stem, candidate)) for path in (*moved_paths, *copied_paths))
    )
    for path in copied_paths:
        shutil.copyfile(path, _replace_stem(path, stem, backup_stem))
    for path in moved_paths:
        shutil.move(path.resolve(), _replace_stem(path, stem, backup_stem))
    log.warning("%s already existed, and was renamed to %s", first_path, _replace_stem(first_path, stem, backup_stem))


def _is_vacant(path: Path) -> bool:
    """Return whether a file at `path` would neither replace another, nor acquire another's sidecars or parts."""
    return not (os.path.lexists(path) or list_sidecars(path) or get_part_path(path, 2).exists())


def _replace_stem(path: Path, old_stem: str, new_stem: str) -> Path:
    return path.with_name(new_stem + path.name.removeprefix(old_stem))
