"""Receipts, which record the inputs from which an output was computed.

A live run's file has the same form as a repair, but is the only copy of its measurements, so a file's content cannot show
that it may be replaced. A receipt is kept in the user's state directory, which leaves the output's bytes and directory
free of paths and times. A lost receipt costs only a backup or a repeated repair.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs


class Receipt(NamedTuple):
    inputs: dict[str, str]
    """The fingerprint of each input that existed, by resolved path."""
    options: str


def create_receipt(input_paths: Iterable[Path], options: str = "") -> Receipt:
    """Return the receipt of an output that is computed from the current content of `input_paths`."""
    return Receipt({str(path.resolve()): _get_fingerprint(path) for path in input_paths if path.is_file()}, options)


def save_receipt(output_path: Path, receipt: Receipt) -> None:
    with suppress(OSError):  # as in a read-only container
        receipt_path = _get_receipt_path(output_path)
        receipt_path.parent.mkdir(parents=True, exist_ok=True)
        receipt_path.write_text(json.dumps([_get_fingerprint(output_path), *receipt]))


def load_receipt(output_path: Path) -> Receipt | None:
    """Return the receipt of `output_path`, or None if it has none or has been modified since."""
    with suppress(OSError, ValueError):
        fingerprint, inputs, options = json.loads(_get_receipt_path(output_path).read_bytes())
        if fingerprint == _get_fingerprint(output_path):
            return Receipt(inputs, options)
    return None


def is_replaceable(output_path: Path, new_receipt: Receipt) -> bool:
    """Return whether `output_path` was computed from inputs that are unchanged, or that `new_receipt` has again."""
    if (receipt := load_receipt(output_path)) is None:
        return False
    current_inputs = create_receipt(map(Path, receipt.inputs)).inputs
    return all(
        path in new_receipt.inputs or current_inputs.get(path) == value for path, value in receipt.inputs.items()
    )


def _get_fingerprint(path: Path) -> str:
    """Include the time of the last status change, since a copy can preserve the size and the modification time."""
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _get_receipt_path(output_path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(output_path.resolve())).hexdigest()
    return platformdirs.user_state_path("streamer", appauthor=False) / "receipts" / f"{name}.json"
