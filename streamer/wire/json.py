"""Decodes one JSON object per message, a format meant for scripts. The object has one or both of two forms:

    {"t": 12.5, "depth": 3.1, "heading": null}      one frame, with a channel for each number or boolean
    {"index": 7, "samples": [3.1, null, 3.3]}       one frame of unnamed channels, or a list of such frames

`null` is a missing sample. `index` is the first frame's index, from which lost messages are detected. Each `type` of
message has its own series, and each series has a stream for each form. The form that arrives first has the series' name,
and the other has a suffix.
"""

import logging
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from pydantic_core import from_json

from streamer import limits
from streamer.channels import override_specs
from streamer.errors import MalformedPacket, escape_text
from streamer.flags import REJECTED, UNFILLED
from streamer.types import Message, Packet
from streamer.wire import FIELDS_SUFFIX
from streamer.wire.fields import FieldOptions, Fields, format_value
from streamer.wire.fields.blocks import NUMBER_TYPES, BlockBuilder, get_field_specs
from streamer.wire.fields.message_types import TypeSplitter
from streamer.wire.fields.series import Record
from streamer.wire.fields.times import FrameTimes, TimeParser
from streamer.wire.numbering import IndexTracker, SharedIndexDetector
from streamer.wire.url import Query, UrlQuery, parse_query

log = logging.getLogger(__name__)

_LINE_BOUNDARY = re.compile(rb"(?<=\})[\r\n]+(?=\{)")  # a datagram may hold several objects, one per line
_SAMPLES_KEY = "samples"
_SAMPLE_TYPES = {*NUMBER_TYPES, type(None)}


class JsonDecoder:
    """A `FieldDecoder`."""

    def __init__(self, query: Query, options: FieldOptions | None = None) -> None:
        parse_query(UrlQuery, query)
        self._options = options or FieldOptions()
        self._splitter, self._shared_index_detector = TypeSplitter(self._options), SharedIndexDetector()
        self._series: dict[str, _Series] = {}
        self._has_logged_text = False
        self.errors: list[MalformedPacket] = []
        self.field_names, self.unselected_names = set[str](), self._splitter.unselected_types

    @property
    def main_stream_name(self) -> str:
        return self._splitter.main_name

    def decode_message(self, message: Message, arrival_time: float) -> list[Packet]:
        text = message.payload.removeprefix(b"\xef\xbb\xbf").strip()
        if not text:
            return []
        if len(lines := _LINE_BOUNDARY.split(text)) == 1:
            return self._decode_line(text)
        packets = []
        for line in lines:
            try:
                packets += self._decode_line(line)
            except MalformedPacket as error:
                self.errors.append(error)
        return packets

    def flush_packets(self) -> list[Packet]:
        packets = self._decode_records(self._splitter.flush_records())
        return packets + [packet for series in self._series.values() for packet in series.flush_packets()]

    def _decode_line(self, text: bytes) -> list[Packet]:
        record = _parse_record(text)
        if len(self.field_names) < limits.MAX_CHANNELS:
            self.field_names.update(record.fields, [_SAMPLES_KEY] * (record.frames is not None))
        return self._decode_records(self._splitter.split_record(record))

    def _decode_records(self, records: Iterable[tuple[str, Record]]) -> list[Packet]:
        packets = []
        for name, record in records:
            try:
                packets += self._decode_record(name, record)
            except MalformedPacket as error:
                self.errors.append(error)
        return packets

    def _decode_record(self, name: str, record: Record) -> list[Packet]:
        if name not in self._series:
            if len(self._series) >= limits.MAX_STREAMS:
                raise MalformedPacket(f"the feed has over {limits.MAX_STREAMS} ids")
            self._series[name] = _Series(name, self._options)
        fields, frame_index = dict(record.fields), None
        if type(fields.get("index")) is int and 0 <= fields["index"] < 2**62:
            source, frame_index = (name, record.frames is None), fields.pop("index")
            if self._shared_index_detector.is_shared(source, frame_index, len(record.frames or [[]])):
                frame_index = None
        packets = self._series[name].decode_fields(fields, record, frame_index)
        if not self._has_logged_text and (text_names := [key for key in fields if type(fields[key]) is str]):
            self._has_logged_text = True
            log.info('text is not written to the output, as in the field "%s"', escape_text(text_names[0]))
        return packets


class _Series:
    """Turns the messages of one series into the packets of its two streams."""

    def __init__(self, name: str, options: FieldOptions) -> None:
        self._name, self._validity_fields, self._time_parser = name, dict(options.validity_fields), TimeParser(options)
        self._unnamed_builder, self._named_builder = BlockBuilder(), BlockBuilder()
        self._trackers: dict[str, IndexTracker] = {}  # by the suffix of the form

    def decode_fields(self, fields: Fields, record: Record, frame_index: int | None) -> list[Packet]:
        """Return the packets of `record`, whose `fields` no longer include its `frame_index`."""
        frames = record.frames
        times = self._time_parser.pop_times(fields, len(frames) if frames else 1)
        rate = None if frames is None else _parse_rate(fields.pop("rate", None))
        numbers = self._named_builder.select_numbers(fields)
        if frames is None and _SAMPLES_KEY in self._trackers and numbers.pop(_SAMPLES_KEY, 0) is None:
            frames = [[]]
        if frames is not None and numbers and not any(frames) and not self._unnamed_builder.layout.channel_count:
            self._get_tracker(_SAMPLES_KEY)  # the ping has no known shape yet, but its form has arrived first
            frames, times, frame_index = None, _get_first_time(times), None
        if frames is None:
            block = self._named_builder.build_named_frame(numbers, times)
            return self._get_tracker(FIELDS_SUFFIX).number_block(block, frame_index, record.digest)
        block = self._unnamed_builder.build_unnamed_frames(frames, rate, times)
        if numbers and self._are_samples_invalid(numbers):
            rejected_flags = np.where(np.isfinite(block.samples), np.uint8(REJECTED | UNFILLED), np.uint8(0))
            block.flags = rejected_flags if block.flags is None else block.flags | rejected_flags
        named_block = self._named_builder.build_named_frame(numbers, _get_first_time(times)) if numbers else None
        if (tracker := self._get_tracker(_SAMPLES_KEY)).is_duplicate(frame_index, record.digest):
            named_block = None
        packets = tracker.number_block(block, frame_index, record.digest)
        if named_block is not None:
            # The index counts the frames of `samples`, and other messages may have no named numbers.
            packets += self._get_tracker(FIELDS_SUFFIX).number_block(named_block, None, record.digest)
        return packets

    def flush_packets(self) -> Iterator[Packet]:
        return (packet for tracker in self._trackers.values() for packet in tracker.flush_packets())

    def _are_samples_invalid(self, numbers: Fields) -> bool:
        specs = override_specs(get_field_specs(numbers | {_SAMPLES_KEY: math.nan}), (), {}, self._validity_fields)
        return any(numbers[specs[channel].name] == 0 for channel in specs[-1].validity_channels)

    def _get_tracker(self, suffix: str) -> IndexTracker:
        if suffix not in self._trackers:
            name = ".".join(filter(None, (self._name, suffix))) if self._trackers else self._name
            self._trackers[suffix] = IndexTracker(name)
        return self._trackers[suffix]


def _parse_record(text: bytes) -> Record:
    try:
        message = from_json(text)
    except ValueError as error:
        raise MalformedPacket(f"invalid JSON: {escape_text(str(error))}") from None
    if not isinstance(message, dict):
        raise MalformedPacket(
            f'a JSON message must be an object, such as {{"t": 12.5, "depth": 3.1}}, not {format_value(message)}'
        )
    if (frames := _parse_frames(message.get(_SAMPLES_KEY))) is not None:
        del message[_SAMPLES_KEY]
    fields: Fields = {}
    _flatten_fields(message, "", fields, limits.MAX_CHANNELS + len(frames or ()))
    return Record(fields, frames, hash(text))


def _flatten_fields(container: dict[str, Any] | list[Any], prefix: str, fields: Fields, max_count: int) -> None:
    """Add each scalar in `container` to `fields` under its path. {"v": [1, 2]} has the paths "v.0" and "v.1"."""
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        name = f"{prefix}{key}"
        while name in fields:  # a key may itself contain a full stop
            name += "_"
        if len(name.encode()) > limits.MAX_NAME_BYTES:
            raise MalformedPacket(f"channel name {format_value(name)} is longer than {limits.MAX_NAME_BYTES} bytes")
        if isinstance(value, dict | list):
            _flatten_fields(value, f"{name}.", fields, max_count)
        elif len(fields) < max_count:
            fields[name] = value
        else:
            raise MalformedPacket(f"a JSON message must have at most {limits.MAX_CHANNELS} fields")


def _parse_frames(samples: Any) -> list[list[Any]] | None:
    """Return `samples` as a list of frames, or None if it is neither a frame nor a list of frames. Text is missing."""
    if not isinstance(samples, list):
        return None
    is_nested = any(type(item) is list for item in samples[:1] + samples[-1:])
    frames = [[] if frame is None else frame for frame in samples] if is_nested else [samples]
    if not all(type(frame) is list for frame in frames):
        return None
    if len(frames) * max(map(len, frames)) > limits.MAX_MESSAGE_BYTES:
        raise MalformedPacket(f'the frames of "samples" must have at most {limits.MAX_MESSAGE_BYTES} values, if padded')
    value_types = {value_type for frame in frames for value_type in set(map(type, frame))}
    if value_types <= _SAMPLE_TYPES:
        return frames
    if value_types & {list, dict} or value_types == {str}:
        return None
    return [[None if type(value) is str else value for value in frame] for frame in frames]


def _parse_rate(rate: Any) -> float | None:
    if rate is None:
        return None
    if type(rate) not in (int, float) or not 0 < rate <= limits.MAX_RATE:
        raise MalformedPacket(
            f'"rate" must be above 0 and at most {limits.MAX_RATE:.0f} frames per second, not {format_value(rate)}'
        )
    return float(rate)


def _get_first_time(times: FrameTimes | None) -> FrameTimes | None:
    return times and times._replace(seconds=times.seconds[:1], numbers=times.numbers[:1])
