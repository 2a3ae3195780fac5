"""Reads PX4's ULog. Each instance of each topic is a stream."""

import io
import logging
import os
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from streamer.channels import is_validity_name
from streamer.errors import require_extra
from streamer.files.logs.columns import format_location, make_instance_name, stack_columns
from streamer.files.logs.reader import LogReader, select_streams
from streamer.files.reader import ReadOptions
from streamer.files.truncation import measure_written_size, warn_of_truncation
from streamer.types import Block

with require_extra("logs", "a ULog file"):
    from pyulog import ULog

log = logging.getLogger(__name__)

_FILE_HEADER_BYTES, _MESSAGE_HEADER_BYTES = 16, 3


class _LogBuffer(io.BytesIO):
    """Stays at its end if the library would return from there to data that it has already retried.

    After a corrupt header, the library seeks back by the size of a message, even if the file ended before it.
    """

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._size, self._retry_offset = len(data), -1

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_CUR and self.tell() == self._size:
            if self._size + offset <= self._retry_offset:
                return self._size
            self._retry_offset = self._size + offset
        return super().seek(offset, whence)


class UlogReader(LogReader):
    format_name = "ULog"

    @classmethod
    def decode_streams(cls, path: Path, options: ReadOptions) -> dict[str, Block]:
        data = path.read_bytes()
        is_complete = _is_complete(data)
        with redirect_stdout(io.StringIO()):  # the library prints its warnings
            ulog = ULog(_LogBuffer(data if is_complete else data[: measure_written_size(path)]))
        if ulog.file_corruption:
            log.warning("%s: the file is truncated or corrupt, so only its intact records are read", path)
        elif not is_complete:
            warn_of_truncation(path)
        instance_counts = Counter(topic.name for topic in ulog.data_list)
        topics = {
            make_instance_name(topic.name, topic.multi_id, instance_counts[topic.name]): topic
            for topic in ulog.data_list
        }
        return {
            name: _convert_topic(format_location(path, name), topics[name])
            for name in select_streams(path, topics, options)
        }


def _is_complete(data: bytes) -> bool:
    """Return whether `data` ends with a whole message. The library ignores an incomplete one without a sign."""
    offset, max_offset = _FILE_HEADER_BYTES, len(data) - _MESSAGE_HEADER_BYTES
    while offset <= max_offset and (size := data[offset] | data[offset + 1] << 8):
        offset += _MESSAGE_HEADER_BYTES + size
    return offset == len(data)


def _convert_topic(location: str, topic: Any) -> Block:
    types = {
        field.field_name: field.type_str
        for field in topic.field_data
        if field.type_str != "char" and field.field_name != "timestamp" and "_padding" not in field.field_name
    }
    number_names = [name for name, type_name in types.items() if type_name != "bool"]
    columns = {name: topic.data[name] for name in types}
    for name in types.keys() - number_names:
        # PX4 sorts fields by size, so a validity field can govern channels by its name, but not by its position.
        subject = name.removesuffix("valid").removesuffix("_")
        if not is_validity_name(name) or any(number_name.startswith(subject) for number_name in number_names):
            columns[name] = columns[name].astype(np.bool_)
    return stack_columns(location, columns, topic.data["timestamp"], "timestamp", 1e-6)
