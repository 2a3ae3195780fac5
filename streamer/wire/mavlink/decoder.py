"""Decodes MAVLink into one stream for each message type, component and instance.

pymavlink's own parser skips the whole length that a corrupt header declares, and with it the valid frames that follow.
This one resumes at the next start byte.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from streamer.errors import InputError, MalformedPacket
from streamer.wire.fields import FieldOptions
from streamer.wire.fields.rows import ARRIVAL_TIME, LOG_TIME, Row, RowDecoder, RowStream, TimeColumn
from streamer.wire.framing import TRUNCATION_ERROR
from streamer.wire.mavlink.dialect import MESSAGE_CLASSES, compute_checksum, list_fields
from streamer.wire.url import Query, UrlQuery, parse_query

_START_BYTE = re.compile(rb"[\xfd\xfe]")
_V2_START, _V1_HEADER_BYTES, _V2_HEADER_BYTES, _CHECKSUM_BYTES = 0xFD, 6, 10, 2
_SIGNED_FLAG, _SIGNATURE_BYTES = 1, 13
_LOG_TIME_BYTES = 8  # before each frame of a .tlog: big-endian microseconds since 1970
_MAX_LOST_COUNT = 240  # a longer step of the 8-bit sequence number is a duplicated or reordered message
_AUTOPILOT_COMPONENT, _FIX_TYPE_2D = 1, 2
_TIME_FIELDS = "time_boot_ms,time_boot_us,time_usec,time_us,usec,timestamp"
_TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_FIX_FIELDS = {"lat", "lon", "alt", "alt_ellipsoid", "vel", "cog", "vn", "ve", "vd"}
_FRAMING_ERROR = "the bytes are not a MAVLink frame of a known type with a correct checksum"


class _Source(NamedTuple):
    """A stream, and where its rows are among a message's unpacked values."""

    stream: RowStream
    positions: list[int]
    time_position: int | None
    fix_position: int | None
    fix_channels: list[int]
    """The channels that are invalid without a satellite fix."""


class MavlinkDecoder(RowDecoder):
    """If `is_log`, the input is a .tlog, in which a timestamp precedes each frame."""

    def __init__(self, query: Query, options: FieldOptions, is_log: bool = False) -> None:
        super().__init__()
        parse_query(UrlQuery, query)
        if options.time and "+" in options.time:
            raise InputError("--time cannot combine the fields of a MAVLink message: list single fields")
        self._time_names = [name.strip() for name in (options.time or _TIME_FIELDS).split(",")]
        self._prefix_bytes = _LOG_TIME_BYTES if is_log else 0
        self._instance_positions: dict[int, int | None] = {}  # by message ID
        self._sources: dict[tuple[int, bytes, Any], _Source | None] = {}  # by message ID, sender and instance
        self._sequences: dict[bytes, tuple[int, int]] = {}  # by sender: its last number, and its lost messages

    def parse_bytes(self, data: bytes, is_final: bool) -> tuple[list[Row], int]:
        rows: list[Row] = []
        offset = 0  # the end of the last valid frame
        search_offset, pending_offset = self._prefix_bytes, len(data)
        while match := _START_BYTE.search(data, search_offset):
            start = match.start()
            end = self._parse_frame(data, start, rows)
            if end is None or end > len(data):
                search_offset, pending_offset = start + 1, min(pending_offset, start) if end else pending_offset
                if end and not is_final:
                    break
                continue
            if start - self._prefix_bytes > offset:
                self.report_error(_FRAMING_ERROR)
            offset, search_offset, pending_offset = end, end + self._prefix_bytes, len(data)
        if (pending_offset := max(pending_offset - self._prefix_bytes, offset)) > offset:
            self.report_error(_FRAMING_ERROR)
        if is_final and pending_offset < len(data):
            self.report_error(TRUNCATION_ERROR)
        return rows, pending_offset

    def _parse_frame(self, data: bytes, start: int, rows: list[Row]) -> int | None:
        """Return the end of the frame at `start`, or None if there is none. If it is complete, add its row to `rows`."""
        is_v2 = data[start] == _V2_START
        if (payload_start := start + (_V2_HEADER_BYTES if is_v2 else _V1_HEADER_BYTES)) > len(data):
            return payload_start
        length, flags = data[start + 1], data[start + 2] if is_v2 else 0
        sequence_offset = start + (4 if is_v2 else 2)  # the system, the component and the message ID follow it
        message_class = MESSAGE_CLASSES.get(int.from_bytes(data[sequence_offset + 3 : payload_start], "little"))
        if message_class is None or flags > _SIGNED_FLAG or (not is_v2 and length > message_class.unpacker.size):
            return None
        payload_end = payload_start + length
        if (end := payload_end + _CHECKSUM_BYTES + flags * _SIGNATURE_BYTES) > len(data):
            return end
        checksum = int.from_bytes(data[payload_end : payload_end + _CHECKSUM_BYTES], "little")
        if checksum != compute_checksum(message_class, data[start + 1 : payload_end]):
            return None
        # MAVLink 2 omits trailing zeros, and MAVLink 1 omits the extension fields.
        unpacker, sender = message_class.unpacker, data[sequence_offset + 1 : sequence_offset + 3]
        values = unpacker.unpack_from(data[payload_start:payload_end].ljust(unpacker.size, b"\0"))
        lost_total = self._count_losses(sender, data[sequence_offset])
        if source := self._find_source(message_class, sender, values):
            if source.time_position is not None:
                time = values[source.time_position]
            elif self._prefix_bytes:
                time = int.from_bytes(data[start - self._prefix_bytes : start]) / 1e6
            else:
                time = self.elapsed_seconds
            has_fix = source.fix_position is None or values[source.fix_position] >= _FIX_TYPE_2D
            numbers = [values[position] for position in source.positions]
            rows.append(Row(source.stream, time, numbers, () if has_fix else source.fix_channels, lost_total))
        return end

    def _count_losses(self, sender: bytes, sequence_number: int) -> int:
        """Return the number of messages that `sender` has lost, up to the one with `sequence_number`."""
        last_number, lost_total = self._sequences.get(sender, (sequence_number - 1, 0))
        if (lost_count := (sequence_number - last_number - 1) % 256) <= _MAX_LOST_COUNT:
            self._sequences[sender] = sequence_number, (lost_total := lost_total + lost_count)
        return lost_total

    def _find_source(self, message_class: Any, sender: bytes, values: Sequence[Any]) -> _Source | None:
        """Return the source of a message, or None if it has no channels or exceeds the limit on streams."""
        if (message_id := message_class.id) not in self._instance_positions:
            positions = {field.spec.name: field.position for field in list_fields(message_class)}
            self._instance_positions[message_id] = positions.get(message_class.instance_field)
        instance = None if (position := self._instance_positions[message_id]) is None else values[position]
        if isinstance(instance, bytes):
            instance = instance.partition(b"\0")[0].decode(errors="replace")
        if (key := (message_id, sender, instance)) not in self._sources:
            try:
                self._sources[key] = self._create_source(message_class, sender, instance, values)
            except MalformedPacket as error:
                self.errors.append(error)
        return self._sources.get(key)

    def _create_source(self, message_class: Any, sender: bytes, instance: Any, values: Sequence[Any]) -> _Source | None:
        fields = {field.spec.name: field for field in list_fields(message_class) if not field.is_text}
        time_column, time_position = LOG_TIME if self._prefix_bytes else ARRIVAL_TIME, None
        # A sender that has no clock leaves its timestamps at 0.
        if name := next((name for name in self._time_names if name in fields and values[fields[name].position]), None):
            spec, time_position, _ = fields.pop(name)
            time_column = TimeColumn(name, unit_seconds=_TIME_UNITS.get(spec.unit, 1.0))
        if not fields:
            return None
        specs = [field.spec for field in fields.values()]
        return _Source(
            self.create_stream(_list_names(message_class.msgname, sender, instance), specs, time_column),
            [field.position for field in fields.values()],
            time_position,
            fields["fix_type"].position if "fix_type" in fields else None,
            [channel for channel, name in enumerate(fields) if name in _FIX_FIELDS],
        )


def _list_names(type_name: str, sender: bytes, instance: int | str | None) -> list[str]:
    """Return the names that a stream may have, the shortest first."""
    system, component = sender
    instance_name = type_name if instance is None else f"{type_name}.{instance}"
    names = [type_name] * (not isinstance(instance, str)) + [instance_name, f"{instance_name}.{system}.{component}"]
    # Every component sends a heartbeat, but only the autopilot's describes the vehicle.
    return names[-1:] if type_name == "HEARTBEAT" and component != _AUTOPILOT_COMPONENT else names
