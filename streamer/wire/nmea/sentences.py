"""Describes the fields of NMEA sentences as channels."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from streamer.errors import require_extra
from streamer.types import ChannelSpec

with require_extra("nmea", "NMEA 0183"):
    import pynmeagps as nmea

__all__ = ["Payload", "SentenceFormat", "describe_sentence", "identify_sentence", "nmea"]

type Payload = Sequence[str]
"""The fields after a sentence's address."""

_MOTION_DEFINITIONS = {
    "PRDID": dict.fromkeys(("pitch", "roll", "heading"), nmea.DE),
    "PSXN23": {"msgId": nmea.ST} | dict.fromkeys(("roll", "pitch", "heading", "heave"), nmea.DE),
}
_VARIANT_FIELDS = {"MWV": slice(1, 4, 2), "RPM": slice(2), "PSXN": slice(1), "XDR": slice(3, None, 4)}
"""The fields that say what a sentence of one type measures, such as relative or true wind."""
_LIST_TYPES = {"GSV", "TXT", "TTM", "TLL", "WPL", "RTE", "ALR", "ALF", "ALC"}
"""Consecutive sentences of these types describe different objects, so they are never filled."""

_NAMES = {"lat": "latitude", "lon": "longitude"}
_BEARING_NAMES = re.compile(r"cog[tm]?|heading[TM]?|headt|hdg[TM]|trueHdg|dir[TM]|angle")
_UNITS = {
    "latitude": "degrees_north",
    "longitude": "degrees_east",
    "depthf": "ft",
    "depthfath": "fathom",
    "temp": "degC",
    "rot": "degree/min",
    "speedM": "m/s",
    "diffAge": "s",
    "sogk": "km/h",
    "spdK": "km/h",
    **dict.fromkeys(("alt", "sep", "depth", "depthm", "offset", "heave", "stdLat", "stdLong", "stdAlt"), "m"),
    **dict.fromkeys(("spd", "sogn", "spdN", "speedN", "longwaterspd", "transwaterspd"), "knot"),
    **dict.fromkeys(("longgroundspd", "transgroundspd"), "knot"),
    **dict.fromkeys(("roll", "pitch", "mv", "deviation", "variation", "stbdangle", "portangle"), "degree"),
}
_TRANSDUCER_UNITS = {"AD": "degree", "CC": "degC", "DM": "m", "HP": "%", "IA": "A", "PB": "bar", "PP": "Pa", "UV": "V"}
_STATUS_NAMES = re.compile(r"valid|(.*spd|stbd|port)?status")
_NO_FIX_PATTERNS = {"quality": re.compile("0+"), "posMode": re.compile("N+"), "mi": re.compile("V")}


class Channel(NamedTuple):
    spec: ChannelSpec
    position: int
    parse_value: Callable[[Payload], float]


class ValidityRule(NamedTuple):
    """The `channels` are invalid if the field at `position` matches `pattern`."""

    position: int
    pattern: re.Pattern[str]
    channels: list[int]


class SentenceFormat(NamedTuple):
    field_count: int
    channels: list[Channel]
    validity_rules: Sequence[ValidityRule] = ()
    time_position: int | None = None
    parse_date: Callable[[Payload], Any] | None = None
    """It returns a `date`, or an empty string."""


def identify_sentence(address: str, payload: Payload) -> tuple[str, tuple[str, ...]]:
    """Return a sentence's type, without its talker, and the fields that tell it from others of that type."""
    if not address.startswith("P"):
        return address[2:], tuple(payload[_VARIANT_FIELDS.get(address[2:], slice(0))])
    if address + payload[0] in _MOTION_DEFINITIONS or address[1:] + payload[0] in nmea.NMEA_PAYLOADS_GET_PROP:
        return address + payload[0], ()
    return address + "".join(payload[_VARIANT_FIELDS.get(address, slice(0))]), (str(len(payload)),)


def describe_sentence(type_name: str, payload: Payload) -> SentenceFormat:
    """Return the format of the sentences that `identify_sentence` does not tell from this one."""
    if type_name == "XDR":
        return _describe_transducers(payload)
    definition = _MOTION_DEFINITIONS.get(type_name) or nmea.NMEA_PAYLOADS_GET.get(type_name)
    if not definition and type_name.startswith("P"):
        definition = nmea.NMEA_PAYLOADS_GET_PROP.get(type_name[1:])
    fields = _list_fields(definition) if definition else _guess_fields(payload)
    names, kinds = [name for name, _ in fields], [kind for _, kind in fields]
    channels = [channel for position in range(len(fields)) if (channel := _describe_field(type_name, fields, position))]
    parse_date: Callable[[Payload], Any] | None = None
    if date_kind := next((kind for kind in kinds if kind in (nmea.DT, nmea.DM)), None):
        parse_date = partial(_parse_date, kinds.index(date_kind), date_kind)
    elif type_name == "ZDA":
        parse_date = _parse_zda_date
    time_position = kinds.index(nmea.TM) if nmea.TM in kinds else None
    return SentenceFormat(len(fields), channels, _list_validity_rules(names, channels), time_position, parse_date)


def _list_fields(definition: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the name and the kind of each field, up to any group that repeats a variable number of times."""
    fields: list[tuple[str, str]] = []
    for name, kind in takewhile(lambda item: type(item[1]) is str or type(item[1][0]) is int, definition.items()):
        if type(kind) is str:
            fields.append((_NAMES.get(name, name), kind))
        else:  # a satellite's number is not a signal
            fields += [(name, nmea.ST)] * (kind[0] * len(kind[1]))
    return fields


def _guess_fields(payload: Payload) -> list[tuple[str, str]]:
    return [
        (f"field_{number:02}", nmea.ST if text and math.isnan(_parse_number(0, [text])) else nmea.DE)
        for number, text in enumerate(payload, 1)
    ]


def _describe_field(type_name: str, fields: list[tuple[str, str]], position: int) -> Channel | None:
    """Return the channel of the field at `position`, or None if it is text or a time."""
    (name, kind), (next_name, next_kind) = [*fields, ("", "")][position : position + 2]
    if _STATUS_NAMES.fullmatch(name) and kind in (nmea.CH, nmea.ST):
        return Channel(
            ChannelSpec(name, type="ignore", dtype=np.dtype(bool)), position, partial(_parse_status, position)
        )
    if kind not in (nmea.DE, nmea.IN, nmea.LA, nmea.LN):
        return None
    is_bearing = bool(_BEARING_NAMES.fullmatch(name))
    spec = ChannelSpec(
        name,
        "degree" if is_bearing else _UNITS.get(name, ""),
        period=360.0 if is_bearing else 0.0 if kind == nmea.LA else None,
        type="ignore" if type_name in _LIST_TYPES else "categorical" if name in ("quality", "diffStation") else None,
        dtype=np.dtype(np.int64) if kind == nmea.IN else None,
    )
    parse_value = partial(_parse_coordinate if kind in (nmea.LA, nmea.LN) else _parse_number, position)
    is_signed = next_kind in (nmea.LAD, nmea.LND) or next_name.endswith("EW")
    return Channel(spec, position, partial(_parse_signed, parse_value, position + 1) if is_signed else parse_value)


def _describe_transducers(payload: Payload) -> SentenceFormat:
    """Return the format of an XDR sentence, which has a type, a value, a unit and a name for each transducer."""
    channels = [
        Channel(
            ChannelSpec(name or f"data_{index + 1:02}", _TRANSDUCER_UNITS.get(kind + unit, "")),
            4 * index + 1,
            partial(_parse_number, 4 * index + 1),
        )
        for index, (kind, unit, name) in enumerate(zip(payload[::4], payload[2::4], payload[3::4], strict=False))
    ]
    return SentenceFormat(len(payload), channels)


def _list_validity_rules(names: list[str], channels: list[Channel]) -> list[ValidityRule]:
    """A status governs the measurements since the previous status or, if there are none, those after it."""
    measured = {channel.position: index for index, channel in enumerate(channels) if channel.spec.dtype is None}
    rules = [
        ValidityRule(position, _NO_FIX_PATTERNS[name], list(measured.values()))
        for position, name in enumerate(names)
        if name in _NO_FIX_PATTERNS
    ]
    for status in (channel.position for channel in channels if channel.spec.dtype == np.bool_):
        positions = [position for position in measured if position < status] or list(measured)
        rules.append(ValidityRule(status, _NO_FIX_PATTERNS["mi"], list(map(measured.pop, positions))))
    return rules


def _parse_number(position: int, payload: Payload) -> float:
    try:
        return float(payload[position] or "nan")
    except ValueError:
        return math.nan


def _parse_coordinate(position: int, payload: Payload) -> float:
    """Return degrees and decimal minutes as degrees."""
    degrees, minutes = divmod(_parse_number(position, payload), 100)
    return round(degrees + minutes / 60, 10)


def _parse_signed(parse_value: Callable[[Payload], float], sign_position: int, payload: Payload) -> float:
    return -parse_value(payload) if payload[sign_position] in ("S", "W") else parse_value(payload)


def _parse_status(position: int, payload: Payload) -> float:
    return float(payload[position] != "V") if payload[position] else math.nan


def _parse_date(position: int, kind: str, payload: Payload) -> Any:
    return nmea.date2utc(payload[position], kind)


def _parse_zda_date(payload: Payload) -> Any:
    return nmea.date2utc(payload[1] + payload[2] + payload[3][-2:], nmea.DT)
