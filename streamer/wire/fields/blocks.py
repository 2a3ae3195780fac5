"""Builds the blocks of one stream from its messages, in a layout that grows as they reveal channels."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamer import limits
from streamer.channels import is_validity_name
from streamer.containers.quality import QualityScheme, create_quality_scheme, find_quality_subject
from streamer.containers.tabular.column_roles import apply_quality_codes
from streamer.errors import MalformedPacket
from streamer.flags import EXCLUDED, UNFILLED
from streamer.types import MAX_EXACT_INTEGER, TIME_COLUMN, Block, ChannelSpec, Layout, Mask
from streamer.wire.fields import Fields
from streamer.wire.fields.times import FrameTimes

NUMBER_TYPES = (bool, int, float)
"""From the narrowest to the widest."""

_CHANNEL_DTYPES = {bool: np.dtype(bool), int: np.dtype(np.int64)}
_FLOAT64 = np.dtype(np.float64)


class BlockBuilder:
    """A channel that has appeared stays in the layout, and its dtype is the widest that its values have had."""

    def __init__(self, quantity: ChannelSpec | None = None) -> None:
        self.layout = Layout(0, _FLOAT64, quantity=quantity or ChannelSpec())
        self._types: dict[str, type | None] = {}  # by channel name; None until the channel has a number
        self._text_names, self._time_parts = set[str](), set[str]()
        self._quality_fields: dict[
            str, tuple[int, QualityScheme]
        ] = {}  # the channel that each describes, and its codes

    def select_numbers(self, fields: Fields) -> Fields:
        """Return the `fields` that are numbers, and those that are null unless they have had text."""
        numbers = {name: value for name, value in fields.items() if type(value) in NUMBER_TYPES}
        if len(numbers) == len(fields):
            return numbers
        if len(self._text_names) < limits.MAX_CHANNELS:
            self._text_names.update(name for name in fields.keys() - numbers if fields[name] is not None)
        return {
            name: value
            for name, value in fields.items()
            if name in numbers or (value is None and name not in self._text_names)
        }

    def build_named_frame(self, numbers: Fields, times: FrameTimes | None) -> Block:
        """Return `numbers` as one frame. A channel that is not among them is missing."""
        types = self._types
        self._time_parts.update(times.part_names if times else ())
        changed_types = {
            name: new_type
            for name, value in numbers.items()
            if (old_type := types.get(name, ...)) is not type(value)
            and (new_type := _widen_type(types.get(name), name, value)) is not old_type
        }
        if not 0 < len(types := types | changed_types if changed_types else types) <= limits.MAX_CHANNELS:
            raise MalformedPacket(f"a JSON stream must have from 1 to {limits.MAX_CHANNELS} numeric fields")
        if changed_types:
            self._types = types
            self._quality_fields = {
                name: (list(types).index(subject), create_quality_scheme({}, name))
                for name, kind in types.items()
                if kind is int and (subject := find_quality_subject(name, types))
            }
            ignored_names = self._time_parts | self._quality_fields.keys()
            specs = tuple(
                ChannelSpec(
                    name, dtype=_CHANNEL_DTYPES.get(kind or float), type="ignore" if name in ignored_names else None
                )
                for name, kind in types.items()
            )
            self._revise_layout(channel_count=len(specs), channels=specs)
        block = self._build_block([[numbers.get(name) for name in types]], times)
        if self._quality_fields:
            self._apply_quality_codes(block)
        return block

    def build_unnamed_frames(self, frames: list[list[Any]], rate: float | None, times: FrameTimes | None) -> Block:
        """Return `frames`, which may differ in length. The channels past a frame's end are not losses.

        An empty frame is wholly missing.
        """
        lengths, rate = list(map(len, frames)), rate or self.layout.rate
        previous_count = self.layout.channel_count if rate == self.layout.rate else 0  # a new rate is a restart
        if not 0 < (channel_count := max(previous_count, max(lengths))) <= limits.MAX_CHANNELS:
            raise MalformedPacket(
                f'a frame of "samples" must have from 1 to {limits.MAX_CHANNELS} values, not {channel_count}'
            )
        if rate != self.layout.rate or channel_count != self.layout.channel_count:
            self._revise_layout(channel_count=channel_count, rate=rate)
        if min(lengths) == channel_count:
            return self._build_block(frames, times)
        block = self._build_block([frame + [None] * (channel_count - len(frame)) for frame in frames], times)
        ends = np.array([length or channel_count for length in lengths])
        _exclude_samples(block, np.arange(channel_count) >= ends[:, None])
        return block

    def _apply_quality_codes(self, block: Block) -> None:
        """Flag the samples of the one frame in `block` by its QC codes."""
        block.flags = np.zeros(block.samples.shape, np.uint8) if block.flags is None else block.flags
        block.originals = np.full(block.samples.shape, np.nan)  # an output then has their columns from its start
        names = list(self._types)
        for name, (channel, scheme) in self._quality_fields.items():
            apply_quality_codes(
                block.flags[:, channel], block.samples[:, channel], block.samples[:, names.index(name)], scheme
            )

    def _revise_layout(self, **changes: Any) -> None:
        self.layout = copy.replace(self.layout, revision=self.layout.revision + 1, **changes)

    def _build_block(self, frames: list[list[Any]], times: FrameTimes | None) -> Block:
        if times and not self.layout.time_name:
            self._revise_layout(time_name=times.name, has_dates=times.has_dates, time_unit=times.unit_seconds)
        block = convert_frames(self.layout, frames)
        if self.layout.time_name:
            block.times = times.seconds if times else np.full(len(frames), np.nan)
        if times and (times.name, times.has_dates) == (self.layout.time_name, self.layout.has_dates):
            for frame, number in enumerate(times.numbers):
                if times.unit_seconds != 1 or number != times.seconds[frame].item():  # the double cannot reproduce it
                    _set_exact_value(block, frame, TIME_COLUMN, number)
        return block


def convert_frames(layout: Layout, frames: Sequence[Sequence[Any]]) -> Block:
    """Return `frames` as doubles. An integer that is too large for that is kept in `exact_values` instead."""
    try:
        samples = np.array(frames, _FLOAT64)
        if not np.count_nonzero(np.abs(samples) >= MAX_EXACT_INTEGER):
            return Block(layout, samples)
    except OverflowError:
        pass
    values = np.array(frames, object)
    large_mask = np.array([list(map(_is_large_integer, frame)) for frame in frames])
    block = Block(layout, np.where(large_mask, np.nan, values).astype(_FLOAT64))
    _exclude_samples(block, large_mask)
    for frame, channel in np.argwhere(large_mask).tolist():
        _set_exact_value(block, frame, channel, values[frame, channel])
    return block


def get_field_specs(numbers: Fields) -> Sequence[ChannelSpec]:
    """Return the specifications that `numbers` would have as the first message of a stream."""
    return [
        ChannelSpec(name, dtype=_CHANNEL_DTYPES.get(_widen_type(None, name, value) or float))
        for name, value in numbers.items()
    ]


def _widen_type(old_type: type | None, name: str, value: Any) -> type | None:
    """Return the type of the channel `name` once it has had `value`. A validity field may be written as 0 and 1."""
    if type(value) not in NUMBER_TYPES:
        return old_type
    new_type = bool if value in (0, 1) and is_validity_name(name) else type(value)
    return max(old_type or bool, new_type, key=NUMBER_TYPES.index)


def _is_large_integer(value: Any) -> bool:
    return type(value) is int and abs(value) > MAX_EXACT_INTEGER


def _exclude_samples(block: Block, excluded_mask: Mask) -> None:
    flags = excluded_mask * np.uint8(UNFILLED | EXCLUDED)
    block.flags = flags if block.flags is None else block.flags | flags


def _set_exact_value(block: Block, frame: int, column: int, value: float) -> None:
    if block.exact_values is None:
        block.exact_values = np.full(len(block), None)
    if block.exact_values[frame] is None:
        block.exact_values[frame] = {}
    block.exact_values[frame][column] = value
