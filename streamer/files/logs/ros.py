"""Reads ROS 1 and ROS 2 bags. Each topic is a stream, and each number in its messages is a channel."""

import copy
import logging
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from streamer import limits
from streamer.errors import InputError, format_names, require_extra
from streamer.files.logs.columns import format_location, stack_columns
from streamer.files.logs.reader import LogReader, select_streams
from streamer.files.reader import ReadOptions
from streamer.flags import EXCLUDED, REJECTED, UNFILLED
from streamer.types import Array, Block, Flags, Samples

with require_extra("logs", "a ROS bag"):
    from rosbags.highlevel import AnyReader
    from rosbags.interfaces import Nodetype
    from rosbags.typesys import Stores, get_typestore

log = logging.getLogger(__name__)

_RECOVERY_COMMANDS = {".bag": "rosbag reindex", ".db3": "sqlite3 FILE .recover", ".mcap": "mcap recover"}
_ROS2_SUFFIXES = ".db3", ".mcap"
_DTYPE_NAMES = {"byte": "int8", "char": "uint8", "octet": "uint8"}  # the other numeric types have NumPy's names
_STAMP_NAMES, _FRAME_ID_NAME = ("header.stamp.sec", "header.stamp.nanosec"), "header.frame_id"
_FIX_TYPE, _POSITION_NAMES = "sensor_msgs/msg/NavSatFix", ("latitude", "longitude", "altitude")
_NO_FIX = -1
_MIN_UNIX_TIME = 1e8  # a simulation's clock starts at 0


class RosBagReader(LogReader):
    format_name = "ROS bag"

    @classmethod
    def decode_streams(cls, path: Path, options: ReadOptions) -> dict[str, Block]:
        # A recorder writes the metadata when it stops, so a crash leaves only the storage files.
        storage_paths = sorted(file for file in path.glob("[!.]*") if file.suffix in _ROS2_SUFFIXES)
        paths = storage_paths if storage_paths and not _has_metadata(path) else [path]
        try:
            with AnyReader(paths, default_typestore=get_typestore(Stores.LATEST)) as bag:
                return _decode_topics(path, bag, options)
        except InputError:
            raise
        except Exception as error:  # each storage library has its own exception types
            command = _RECOVERY_COMMANDS.get((storage_paths or paths)[-1].suffix.lower(), "ros2 bag reindex")
            reason = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
            raise InputError(
                f"{path}: cannot be read as a ROS bag: {reason}; if its recording was interrupted, run `{command}`"
            ) from error


def _has_metadata(directory: Path) -> bool:
    return (path := directory / "metadata.yaml").is_file() and path.stat().st_size > 0


def _decode_topics(path: Path, bag: Any, options: ReadOptions) -> dict[str, Block]:
    definitions, types = bag.typestore.fielddefs, {name: topic.msgtype for name, topic in bag.topics.items()}
    names = select_streams(path, types, options)
    if unknown_names := [name for name in names if types[name] not in definitions]:
        log.warning("%s: has no single message definition for %s, so it is omitted", path, format_names(unknown_names))
    topics = {name: _Topic(definitions, types[name]) for name in names if name not in unknown_names}
    topics = {name: topic for name, topic in topics.items() if topic.has_numbers}
    if not (connections := [connection for connection in bag.connections if connection.topic in topics]):
        return {}
    for connection, nanoseconds, payload in bag.messages(connections):
        topic = topics[connection.topic]
        topic.rows.append(topic.get_fields(bag.deserialize(payload, connection.msgtype)))
        topic.arrival_nanoseconds.append(nanoseconds)
    return {name: topic.build_block(format_location(path, name)) for name, topic in topics.items() if topic.rows}


class _Topic:
    """Collects the fields of one topic's messages."""

    def __init__(self, definitions: Any, type_name: str) -> None:
        self._type_name, self._dtypes = type_name, dict(_list_fields(definitions, type_name))
        self.has_numbers = bool(self._dtypes.keys() - {*_STAMP_NAMES, _FRAME_ID_NAME})
        self.get_fields = attrgetter("__msgtype__", *self._dtypes)  # with several names, it returns a tuple
        self.rows: list[tuple[Any, ...]] = []
        self.arrival_nanoseconds: list[int] = []

    def build_block(self, location: str) -> Block:
        fields = dict(zip(self._dtypes, list(zip(*self.rows, strict=True))[1:], strict=True))
        frame_ids = fields.pop(_FRAME_ID_NAME, ())
        columns = dict[str, Array]()
        for name, values in fields.items():
            if isinstance(values[0], np.ndarray):
                columns |= {f"{name}[{index}]": column for index, column in enumerate(_stack_arrays(values).T)}
            else:
                columns[name] = np.array(values, self._dtypes[name])
        times = self._select_times(columns)
        block = stack_columns(location, columns, times, "time")
        specs = [
            copy.replace(spec, type="ignore") if spec.name in _STAMP_NAMES else spec for spec in block.layout.channels
        ]
        block.layout = copy.replace(block.layout, channels=tuple(specs), has_dates=bool(times.min() > _MIN_UNIX_TIME))
        if (flags := self._compute_flags(block, columns)).any():
            block.flags = flags
        if len(set(frame_ids)) > 1:  # several sensors publish to this topic
            block.series_ids = np.unique(frame_ids, return_inverse=True)[1]
            block.layout = copy.replace(block.layout, series_name="series")
        return block

    def _compute_flags(self, block: Block, columns: dict[str, Array]) -> Flags:
        """Exclude infinity, which is out of range (REP 117) or past an array's end, and reject a position with no fix."""
        flags = np.isinf(block.samples) * np.uint8(UNFILLED | EXCLUDED)
        if self._type_name == _FIX_TYPE:
            no_fix_mask = np.outer(columns["status.status"] == _NO_FIX, np.isin(block.layout.names, _POSITION_NAMES))
            flags[no_fix_mask & np.isfinite(block.samples)] = REJECTED | UNFILLED
        return flags

    def _select_times(self, columns: dict[str, Array]) -> Samples:
        """Return the stamps in the headers, or the recorder's times if the publisher did not set every stamp."""
        if columns.keys() >= set(_STAMP_NAMES):
            seconds, nanoseconds = map(columns.__getitem__, _STAMP_NAMES)
            if (stamps := seconds + nanoseconds / 1e9)[1:].all() and stamps[0] != stamps[-1]:
                return stamps
        return np.array(self.arrival_nanoseconds) / 1e9


def _list_fields(definitions: Any, type_name: str, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the path and the dtype of each number and numeric array in a message, and of its frame's name.

    A variable number of bytes is an encoded payload, such as an image, and is omitted.
    """
    for name, (kind, detail) in definitions[type_name][1]:
        if kind == Nodetype.NAME:
            yield from _list_fields(definitions, detail, f"{prefix}{name}.")
            continue
        element_kind, element = (kind, detail) if kind == Nodetype.BASE else detail[0]
        if element_kind != Nodetype.BASE or name == "structure_needs_at_least_one_member":
            continue
        dtype = _DTYPE_NAMES.get(element[0], element[0])
        is_payload = kind == Nodetype.SEQUENCE and dtype in ("int8", "uint8")
        if prefix + name == _FRAME_ID_NAME or not (is_payload or dtype.endswith("string")):
            yield prefix + name, dtype


def _stack_arrays(arrays: tuple[Array, ...]) -> Array:
    """Return `arrays` as rows, which are padded with infinity if their lengths differ."""
    lengths = np.array(list(map(len, arrays)))
    if lengths.max() > limits.MAX_CHANNELS:
        return np.empty((len(arrays), 0))
    values = np.concatenate(arrays)
    if lengths.min() == lengths.max():
        return values.reshape(len(arrays), lengths[0])
    rows = np.full((len(arrays), lengths.max()), np.inf)
    rows[np.arange(lengths.max()) < lengths[:, None]] = values
    return rows
