"""Reads ArduPilot's DataFlash log. Each instance of each message type is a stream.

The library indexes the file and parses its message formats. The messages of a type are then converted as one array.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import closing, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamer.errors import InputError, require_extra
from streamer.files.logs.columns import format_location, make_instance_name, stack_columns
from streamer.files.logs.reader import LogReader
from streamer.files.reader import ReadOptions
from streamer.files.truncation import measure_written_size
from streamer.types import Array, Block

with require_extra("mavlink", "an ArduPilot log"):
    from pymavlink.DFReader import FORMAT_TO_STRUCT, DFReader_binary

log = logging.getLogger(__name__)

_FORMAT_MESSAGE_HEADER = b"\xa3\x95\x80"
_TIME_UNITS = {"TimeUS": 1e-6, "TimeMS": 1e-3}
_TEXT_CODES = "nNZ"


class _Index(DFReader_binary):  # type: ignore[misc]
    init_arrays_fast = DFReader_binary.init_arrays  # the compiled indexer's messages cannot be redirected

    def init_clock(self) -> None:
        """Skip the search for a GPS time, which parses every message of a log that has none."""


class DataFlashReader(LogReader):
    format_name = "ArduPilot DataFlash"

    @classmethod
    def decode_streams(cls, path: Path, options: ReadOptions) -> dict[str, Block]:
        data = np.fromfile(path, np.uint8)
        if data[: len(_FORMAT_MESSAGE_HEADER)].tobytes() != _FORMAT_MESSAGE_HEADER:
            raise InputError(f"{path}: not an ArduPilot log, which is the only .bin format that is supported")
        with (
            open(os.devnull, "w") as null_file,  # the library prints a line for each byte that it skips
            redirect_stdout(null_file),
            redirect_stderr(null_file),
            closing(_Index(str(path))) as index,
        ):
            messages = [(entry, np.array(index.offsets[entry.type], int)) for entry in index.formats.values()]
        if sum(entry.len * len(offsets) for entry, offsets in messages) != len(data):
            log.warning("%s: the file is truncated or corrupt, so only its intact records are read", path)
            data = data[: measure_written_size(path)]
        streams = dict[str, Block]()
        for message_format, offsets in messages:
            if len(offsets := offsets[offsets + message_format.len <= len(data)]) and _is_series(message_format):
                records = sliding_window_view(data, message_format.len)[offsets].view(_create_dtype(message_format))
                streams.update(_split_instances(path, message_format, records[:, 0]))
        return streams


def _is_series(message_format: Any) -> bool:
    """Return whether a type holds timed measurements. A parameter or a unit is identified by text instead."""
    codes = dict(zip(message_format.columns, message_format.format, strict=False))
    has_text = any(code in _TEXT_CODES for name, code in codes.items() if name != message_format.instance_field)
    return bool(codes.keys() & _TIME_UNITS) and not has_text and message_format.name != "MULT"


def _create_dtype(message_format: Any) -> np.dtype[Any]:
    codes = (FORMAT_TO_STRUCT[code][0] for code in message_format.format)
    formats = (f"S{code[:-1]}" if code.endswith("s") else f"<{code}" for code in codes)
    return np.dtype([("", f"V{len(_FORMAT_MESSAGE_HEADER)}"), *zip(message_format.columns, formats, strict=True)])


def _split_instances(path: Path, message_format: Any, records: Array) -> Iterator[tuple[str, Block]]:
    if not (field := message_format.instance_field):
        yield message_format.name, _convert_records(path, message_format, records)
        return
    for instance in (instances := np.unique(records[field]).tolist()):
        label = instance.decode(errors="replace") if isinstance(instance, bytes) else instance
        block = _convert_records(path, message_format, records[records[field] == instance])
        yield make_instance_name(message_format.name, label, len(instances)), block


def _convert_records(path: Path, message_format: Any, records: Array) -> Block:
    time_name = next(name for name in message_format.columns if name in _TIME_UNITS)
    columns = {
        name: records[name] if multiplier is None else records[name] / round(1 / multiplier)
        for name, multiplier in zip(message_format.columns, message_format.msg_mults, strict=True)
        if name != time_name and records.dtype[name].kind != "S"
    }
    units = {name: message_format.get_unit(name) for name in columns if name != message_format.instance_field}
    location = format_location(path, message_format.name)
    return stack_columns(location, columns, records[time_name], time_name, _TIME_UNITS[time_name], units)
