"""Recordings: received messages and their arrival times, in MCAP. `docs/recordings.md` specifies the format.

The receiver's output depends only on its configuration and its arrivals, so only those are stored. The writer uses
no chunks, so that everything flushed before a crash is readable. Other tools may chunk, compress and reorder the records.
"""

import copy
import json
import logging
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from mcap import records
from mcap.exceptions import McapError
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.writer import IndexType, Writer
from pydantic import BaseModel, Field, NonNegativeInt

from streamer import limits
from streamer.errors import InputError, escape_text
from streamer.files.bounded_file import BoundedFile
from streamer.receiver.config import StreamConfig
from streamer.receiver.feed import FeedOutput, FeedReceiver, extract_blocks
from streamer.types import Block, Message
from streamer.wire import get_message_format

log = logging.getLogger(__name__)

FORMAT_VERSION = 2

_VERSION1_FORMATS = {"rtp": "rtp", "gnuradio": "gnuradio", "json": "json", "": "json"}  # by scheme; `-` has none
_MCAP_PROFILE, _HEADER_NAME, _TRAILER_NAME = "streamer", "streamer.run", "streamer.end"
_SCHEMA = b"uint8 sender_bytes; char sender[sender_bytes]; uint8 payload[];  // log_time is the arrival"
_MAX_CHUNK_BYTES = 256 << 20
_PARSE_ERRORS = (McapError, struct.error, ValueError, KeyError, OverflowError)


class Arrival(NamedTuple):
    stream_index: int
    """An index into the run's stream configurations."""
    time_ns: int
    """The arrival time on the receiver's clock."""
    message: Message


class _RecordingHeader(BaseModel):
    plans: list[StreamConfig] = Field(min_length=1, max_length=limits.MAX_STREAMS)
    epoch_ns: int
    """The offset that converts the receiver's clock to Unix time."""


class RecordingTrailer(BaseModel):
    time_ns: NonNegativeInt
    arrivals: NonNegativeInt
    """The number of arrivals, including any that were not recorded."""
    discarded: list[NonNegativeInt]
    """For each stream, the number of messages dropped from the full queue before they reached the receiver."""


class RecordingWriter:
    def __init__(self, file: IO[bytes], configs: Sequence[StreamConfig], epoch_ns: int) -> None:
        self._epoch_ns = epoch_ns
        self._writer = Writer(file, use_chunking=False, index_types=IndexType.METADATA, enable_data_crcs=True)
        self._writer.start(profile=_MCAP_PROFILE)
        header = {"plans": [config.model_dump() for config in configs], "epoch_ns": epoch_ns}
        self._writer.add_metadata(_HEADER_NAME, {"version": str(FORMAT_VERSION), "json": json.dumps(header)})
        schema_id = self._writer.register_schema("streamer.Arrival", "text/plain", _SCHEMA)
        self._channel_ids = [
            self._writer.register_channel(config.name, "application/octet-stream", schema_id, {"stream": str(index)})
            for index, config in enumerate(configs)
        ]

    def write_arrival(self, arrival_index: int, arrival: Arrival) -> None:
        """Append `arrival`. `arrival_index` counts all arrivals, so that a reader can detect a dropped record."""
        sender, log_time = arrival.message.sender_address.encode(), arrival.time_ns + self._epoch_ns
        data = b"".join((bytes([len(sender)]), sender, arrival.message.payload))
        self._writer.add_message(
            self._channel_ids[arrival.stream_index], log_time, data, log_time, arrival_index % 2**32
        )

    def write_trailer(self, trailer: RecordingTrailer) -> None:
        self._writer.add_metadata(_TRAILER_NAME, {"json": trailer.model_dump_json()})
        self._writer.finish()


class Recording:
    """An iterable of the arrivals in a recording."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.trailer: RecordingTrailer | None = None
        """The trailer, if the file has one. Set by iteration."""
        self.inexact_reason: str | None = None
        """Why a replay cannot be exact, or None if the recording is complete. Set by iteration."""
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        try:
            metadata = next(
                record.metadata
                for record in self._read_top_level_records()
                if isinstance(record, records.Metadata) and record.name == _HEADER_NAME
            )
            if (version := metadata["version"]) not in ("1", str(FORMAT_VERSION)):
                raise InputError(f"{path}: a recording of version {escape_text(version)} needs a newer streamer")
            header = _RecordingHeader.model_validate(json.loads(metadata["json"]))
            self.configs = list(map(_upgrade_version1_config, header.plans)) if version == "1" else header.plans
        except InputError:
            raise
        except (*_PARSE_ERRORS, StopIteration, RecursionError):
            raise InputError(f"{path}: not a recording made by `streamer run --record`") from None
        self.epoch_ns = header.epoch_ns

    def select_stream(self, stream_name: str | None) -> tuple[int, StreamConfig]:
        """Return the index and configuration of the feed `stream_name`, which may be None if there is only one.

        If the only feed has named streams, `stream_name` may instead select one of those.
        """
        names, first_config = [config.name for config in self.configs], self.configs[0]
        if stream_name in names or (stream_name is None and len(names) == 1):
            index = 0 if stream_name is None else names.index(stream_name)
            return index, self.configs[index]
        if len(names) == 1 and get_message_format(first_config.format).has_named_streams:
            return 0, first_config.model_copy(update={"name": stream_name, "selected_stream": stream_name})
        raise InputError(f"{self.path}: choose one of its streams with --stream: {escape_text(', '.join(names))}")

    def __iter__(self) -> Iterator[Arrival]:
        stream_by_channel, record_count, arrival_count = dict[int, int](), 0, 0
        times_ns = [0] * len(self.configs)  # each stream has its own monotonic clock
        self.trailer = self.inexact_reason = None
        try:
            for record in self._read_records():
                if isinstance(record, records.Message):
                    stream_index, data = stream_by_channel[record.channel_id], record.data
                    record_count += 1
                    sequence_offset = (record.sequence - arrival_count + 2**31) % 2**32 - 2**31
                    arrival_count += max(0, 1 + sequence_offset)
                    times_ns[stream_index] = max(times_ns[stream_index], record.log_time - self.epoch_ns)
                    payload_offset = 1 + data[0]
                    message = Message(
                        self.configs[stream_index].name, data[payload_offset:], data[1:payload_offset].decode()
                    )
                    is_complete = arrival_count <= record_count
                    self.inexact_reason = None if is_complete else "some records were lost during recording"
                    yield Arrival(stream_index, times_ns[stream_index], message)
                elif isinstance(record, records.Channel):
                    stream_by_channel[record.id] = range(len(self.configs))[int(record.metadata["stream"])]
                elif isinstance(record, records.Metadata) and record.name == _TRAILER_NAME:
                    self.trailer = RecordingTrailer.model_validate_json(record.metadata["json"])
        except (*_PARSE_ERRORS, IndexError):
            self.inexact_reason = "the file is corrupt" if self.trailer else "the file is truncated"
        else:
            if (lost_count := (self.trailer.arrivals if self.trailer else arrival_count) - record_count) > 0:
                self.inexact_reason = f"{lost_count} records were lost during recording"

    def _read_records(self) -> Iterator[Any]:
        for record in self._read_top_level_records():
            if isinstance(record, records.Chunk):
                yield from breakup_chunk(_decompress_chunk(record), validate_crc=True)
            else:
                yield record

    def _read_top_level_records(self) -> Iterator[Any]:
        with BoundedFile(self.path, _MAX_CHUNK_BYTES) as file:
            yield from StreamReader(
                file, emit_chunks=True, validate_crcs=True, record_size_limit=_MAX_CHUNK_BYTES
            ).records


def _decompress_chunk(chunk: records.Chunk) -> records.Chunk:
    """Return `chunk` uncompressed. The mcap library would not limit its size."""
    if not chunk.compression:
        return chunk
    if chunk.uncompressed_size > _MAX_CHUNK_BYTES:
        raise ValueError(f"a chunk has {chunk.uncompressed_size} bytes, but the limit is {_MAX_CHUNK_BYTES}")
    import pyarrow  # slow to import

    try:
        data = pyarrow.decompress(chunk.data, chunk.uncompressed_size, chunk.compression, asbytes=True)
    except OSError as error:
        raise ValueError(str(error)) from error
    return copy.replace(chunk, data=data, compression="")


def _upgrade_version1_config(config: StreamConfig) -> StreamConfig:
    """Add the message format, which version 1 implied by the URL's scheme."""
    parts = urlsplit(config.url)
    if format_name := _VERSION1_FORMATS.get(parts.scheme):
        query = {key: value for key, value in parse_qsl(parts.query, keep_blank_values=True) if key != "key"}
        return config.model_copy(update={"format": format_name, "format_query": query})
    return config


def read_received_blocks(
    path: Path, stream_name: str | None = None, mark_outage: Callable[[], None] = lambda: None
) -> Iterator[Block]:
    """Yield the received frames of `stream_name`, in order and unrepaired, including packets that arrived late."""
    return extract_blocks(_reorder_arrivals(Recording(Path(path)), stream_name), mark_outage)


def _reorder_arrivals(recording: Recording, stream_name: str | None) -> Iterator[FeedOutput]:
    stream_index, config = recording.select_stream(stream_name)
    overrides = {"profile": None, "sink_type": "file", "latency": limits.MAX_LATENCY_SECONDS}
    feed, now = FeedReceiver(config.model_copy(update=overrides)), -math.inf
    for arrival in recording:
        if arrival.stream_index == stream_index:
            now = arrival.time_ns / 1e9
            yield from feed.receive_message(arrival.message, now)
    yield from feed.end_sessions(now)
    if recording.inexact_reason:
        log.warning("%s: %s", recording.path, recording.inexact_reason)
