"""Describes the fields of MAVLink's messages as channels. The dialect is `all`, which includes ArduPilot's and PX4's."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import resources
from itertools import accumulate
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from streamer.errors import require_extra
from streamer.types import ChannelSpec, ChannelType

with require_extra("mavlink", "MAVLink"):
    from pymavlink.dialects.v20 import all as dialect

MESSAGE_CLASSES: dict[int, Any] = dialect.mavlink_map

# Consecutive messages of these types are commands or unrelated items, and not the samples of a signal.
_EVENT_TYPES = re.compile(
    r"(COMMAND|PARAM|MISSION(?!_CURRENT)|LOG|LOGGING|REMOTE_LOG|FILE|REQUEST|SET|ADSB|AIS)_.*|.*_(ACK|RTCM_DATA|VERSION)"
    r"|STATUSTEXT|TIMESYNC|PING|TUNNEL|SERIAL_CONTROL|ENCAPSULATED_DATA|DATA\d+"
)
_CODE_FIELDS = re.compile(r"(.*_)?(id|mode|flags|type)|target(_system|_component)?|port|buttons\d?")
_LONGITUDE_FIELDS = re.compile(r"(.*_)?(lon|lng|longitude)(_int)?")
_LIMIT_NAME = re.compile(r"(U?INT\d+)_(MIN|MAX)")


class Field(NamedTuple):
    """A scalar field, or one element of an array."""

    spec: ChannelSpec
    position: int
    """Its index among the unpacked values, which are in wire order."""
    is_text: bool


def compute_checksum(message_class: Any, data: bytes) -> int:
    """Return the checksum of the header and payload in `data`, which exclude the start byte."""
    return dialect.x25crc(data + bytes((message_class.crc_extra,))).crc


@cache
def list_fields(message_class: Any) -> list[Field]:
    """Return the fields of `message_class` in the order of its definition. An array's elements are `NAME.INDEX`."""
    return list(_iter_fields(message_class))


def _iter_fields(message_class: Any) -> Iterator[Field]:
    positions = [0, *accumulate(message_class.lengths)]
    for name, type_name, order in zip(
        message_class.fieldnames, message_class.fieldtypes, message_class.orders, strict=True
    ):
        length, unit = message_class.lengths[order], message_class.fieldunits_by_name.get(name, "")
        channel_type = _get_channel_type(message_class, name)
        period = None
        if unit.startswith("degE"):  # scaled degrees
            period = 360 * 10.0 ** int(unit[4:]) if _LONGITUDE_FIELDS.fullmatch(name) else 0.0
        for element in range(length):
            spec = ChannelSpec(
                name if length == 1 else f"{name}.{element}",
                unit,
                () if channel_type else _get_nodata(message_class.msgname, name, type_name),
                period,
                type=channel_type,
                dtype=np.dtype(type_name.partition("_")[0]) if "int" in type_name else None,
            )
            yield Field(spec, positions[order] + element, type_name == "char")


def _get_channel_type(message_class: Any, name: str) -> ChannelType | None:
    if _EVENT_TYPES.fullmatch(message_class.msgname):
        return "ignore"
    is_code = name in message_class.fieldenums_by_name or name in message_class.fielddisplays_by_name
    return "categorical" if is_code or _CODE_FIELDS.fullmatch(name) else None


def _get_nodata(message_name: str, field_name: str, type_name: str) -> tuple[float, ...]:
    """Return the value that the definition declares as `invalid`. `[VALUE]` applies to each element of an array."""
    text = _read_invalid_values().get((message_name, field_name), "")
    if text == "[0]" and type_name == "float":  # a quaternion is unknown only if all of its components are 0
        return ()
    if match := _LIMIT_NAME.fullmatch(text := text.strip("[]")):
        return (float(getattr(np.iinfo(match[1].lower()), match[2].lower())),)
    with suppress(ValueError):
        if math.isfinite(value := float.fromhex(text) if text.startswith("0x") else float(text)):
            return (value,)
    return ()


@cache
def _read_invalid_values() -> dict[tuple[str, str], str]:
    """Return the attribute `invalid` by message and field. The generated classes omit it, but their sources are shipped."""
    return {
        (message.attrib["name"], field.attrib["name"]): field.attrib["invalid"]
        for file in resources.files("pymavlink.dialects.v20").iterdir()
        if file.name.endswith(".xml") and b" invalid=" in (source := file.read_bytes())
        for message in ElementTree.fromstring(source).iter("message")
        for field in message.iterfind("field[@invalid]")
    }
