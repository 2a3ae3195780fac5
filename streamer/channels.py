"""Applies the user's settings to the channel specifications that a reader or parser produced."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from streamer.errors import InputError, escape_text
from streamer.types import ChannelSpec, ChannelType

type NodataEntry = tuple[str, float | str]
"""The name of a channel, or "" for every channel, and a value that denotes a missing sample in it."""

_QUATERNION_LENGTH = 4
_VALIDITY_NAME_PATTERN = re.compile(
    r"(?P<parent>.*\.)?(?:(?P<subject>.*)(?:[ _-]|(?<=[a-z\d])(?<![Ii]n)(?<![Nn]ot)(?=Va)))?(?i:valid)"
)


def parse_nodata(setting: Any) -> tuple[NodataEntry, ...]:
    """Parse a number, a text that may start with `NAME=`, a mapping from names to values, or a list of these."""
    if isinstance(setting, Mapping):
        return tuple((str(name), value) for name, values in setting.items() for _, value in parse_nodata(values))
    if isinstance(setting, str):
        name, _, text = setting.rpartition("=")
        try:
            return ((name.strip(), float(text)),)
        except ValueError:
            return ((name.strip(), text.strip()),)
    if isinstance(setting, Iterable) and getattr(setting, "shape", None) != ():
        return tuple(entry for item in setting for entry in ([item] if type(item) is tuple else parse_nodata(item)))
    return (("", setting),)


def find_channels(key: str | int, names: Sequence[str]) -> list[int]:
    """Return the channels that `key` selects: a name, an index, or several with commas. An unknown one is omitted."""
    if channels := [channel for channel, name in enumerate(names) if name == key]:
        return channels
    if "," in (text := str(key)):
        return [channel for part in text.split(",") for channel in find_channels(part.strip(), names)]
    return [int(text)] if text.isdecimal() and int(text) < len(names) else []


def check_channels_exist(setting_name: str, keys: Iterable[str | int], names: Sequence[str]) -> None:
    """Raise `InputError` if one of `keys`, as for `find_channels`, refers to a channel that is not in `names`."""
    for key in keys:
        for part in [key] if key in names else str(key).split(","):
            if not find_channels(str(part).strip(), names):
                raise InputError(f'{setting_name}: there is no channel "{escape_text(str(part).strip())}"')


def override_specs(
    specs: Sequence[ChannelSpec],
    nodata: Sequence[NodataEntry],
    channel_types: Mapping[str | int, ChannelType],
    validity_fields: Mapping[str | int, str | int],
) -> tuple[ChannelSpec, ...]:
    """Return `specs` with the profile's settings of the same names applied. Unknown channel names are ignored."""
    specs, names = list(specs), [spec.name for spec in specs]

    def update_specs(channels: Iterable[int], **changes: Any) -> None:
        for channel in channels:
            specs[channel] = copy.replace(specs[channel], **changes)

    for key, value in nodata:
        for channel in find_channels(key, names) if key else range(len(specs)):
            if not isinstance(value, str):  # only a reader of text can match text
                update_specs([channel], nodata=(*specs[channel].nodata, value))
    for field_channel, channels in assign_validity_fields(specs, validity_fields).items():
        for channel in channels:
            update_specs([channel], validity_channels=tuple(sorted({*specs[channel].validity_channels, field_channel})))
        update_specs([field_channel], type="ignore", validity_channels=())
    for channel_key, channel_type in channel_types.items():
        channels = find_channels(channel_key, names)
        if channel_type == "quaternion" and channels and len(set(channels)) != _QUATERNION_LENGTH:
            raise InputError(f'channel_types: a quaternion needs 4 channels, not "{escape_text(str(channel_key))}"')
        update_specs(channels, type=channel_type, group=tuple(channels) if channel_type == "quaternion" else ())
    return tuple(specs)


def is_validity_name(name: str) -> bool:
    """Return whether a boolean channel called `name` is a validity field by default."""
    return bool(_VALIDITY_NAME_PATTERN.fullmatch(name))


def assign_validity_fields(
    specs: Sequence[ChannelSpec], validity_fields: Mapping[str | int, str | int]
) -> dict[int, list[int]]:
    """Map each validity field's channel to the channels that it governs. A declared field replaces the others.

    A boolean called SUBJECT_valid governs the channels in its object whose names start with SUBJECT. If there are none,
    or if it is called `valid`, it governs the channels of its object that lie between it and the adjacent such fields:
    those before it, or those after it if the object starts with a validity field.
    """
    names = [spec.name for spec in specs]
    declared = dict[int, list[int]]()
    for key, field in validity_fields.items():
        for field_channel in find_channels(field, names):
            declared.setdefault(field_channel, []).extend(find_channels(key, names))
    numbers = [channel for channel, spec in enumerate(specs) if spec.dtype != np.bool_ and channel not in declared]
    by_name, fields_by_parent = dict[int, list[int]](), dict[str, list[int]]()
    for channel, spec in enumerate(specs):
        if (
            spec.dtype == np.bool_
            and channel not in declared
            and (match := _VALIDITY_NAME_PATTERN.fullmatch(spec.name))
        ):
            parent = match["parent"] or ""
            if match["subject"] and (named := _match_subject(parent + match["subject"], names, numbers)):
                by_name[channel] = named
            else:
                fields_by_parent.setdefault(parent, []).append(channel)
    by_position = dict[int, list[int]]()
    for parent, field_channels in fields_by_parent.items():
        fields = np.array(field_channels)
        members = np.array([channel for channel in numbers if names[channel].startswith(parent)], int)
        owners = fields.take(fields.searchsorted(members) - (fields[0] < members).all(), mode="clip")
        by_position |= {int(field): members[owners == field].tolist() for field in fields}
    declared_channels = {channel for channels in declared.values() for channel in channels}
    return {
        field: [channel for channel in channels if channel not in declared_channels]
        for field, channels in (by_position | by_name).items()
    } | declared


def _match_subject(subject: str, names: Sequence[str], channels: list[int]) -> list[int]:
    """Return the `channels` whose names start with `subject`. Whole words are preferred: `x1` does not select `x10`."""
    for pattern in (rf"{re.escape(subject)}(?![^\W_])", re.escape(subject)):
        if matches := [channel for channel in channels if re.match(pattern, names[channel], re.IGNORECASE)]:
            return matches
    return []
