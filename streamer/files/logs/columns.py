"""Builds the block of a stream from one array per field."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from streamer.errors import escape_text
from streamer.types import MAX_EXACT_INTEGER, Array, Block, ChannelSpec, Layout

log = logging.getLogger(__name__)

_FLOAT64 = np.dtype(np.float64)


def stack_columns(
    location: str,
    columns: Mapping[str, Array],
    times: Array | None,
    time_name: str,
    time_unit: float = 1.0,
    units: Mapping[str, str] = {},
) -> Block:
    """Return `columns` as the channels of a block of doubles. `time_unit` is the seconds per unit of `times`.

    A column that a double would round, such as a 64-bit serial number, is omitted with a warning that names `location`.
    """
    specs = []
    for name, values in columns.items():
        if values.dtype.kind in "iu" and values.dtype.itemsize == 8 and _has_large_integer(values):
            log.warning('%s: "%s" has integers above 2**53, so it is omitted', location, escape_text(name))
        else:
            specs.append(
                ChannelSpec(name, units.get(name, ""), dtype=None if values.dtype.kind == "f" else values.dtype)
            )
    layout = Layout(len(specs), _FLOAT64, channels=tuple(specs), time_name=time_name, time_unit=time_unit)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        samples = np.array([columns[spec.name] for spec in specs], _FLOAT64).T
    return Block(layout, samples, times=None if times is None else times * time_unit)


def format_location(path: Path, stream_name: str) -> str:
    return f'{path}, stream "{escape_text(stream_name)}"'


def make_instance_name(type_name: str, instance: object, instance_count: int) -> str:
    """Return the name of the stream of one of the sensors that log the message `type_name`, such as IMU[1]."""
    return f"{type_name}[{instance}]" if instance_count > 1 else type_name


def _has_large_integer(values: Array) -> bool:
    return bool(((values > MAX_EXACT_INTEGER) | (values < -MAX_EXACT_INTEGER)).any())
