"""Interprets the CF attributes that describe a labelled variable's values, and finds the variables that qualify them."""

import copy
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from streamer.channels import is_validity_name
from streamer.containers.labeled.dimensions import Variable, is_text
from streamer.containers.labeled.structure import Structure
from streamer.containers.quality import QualityScheme, create_quality_scheme, find_quality_subject
from streamer.flags import Flag
from streamer.types import Array, ChannelSpec

FLAG_MEANINGS = " ".join(name.lower() for name in Flag.__members__)
"""The `flag_meanings` that mark a variable as holding our flags."""

_QUALITY_PATTERN = re.compile(r"(\b|_)qc(\b|_)|qartod|quality[ _](flag|control|code)|flag_w\b|woce", re.IGNORECASE)
_VALIDITY_SCHEME = create_quality_scheme({"flag_values": [0], "flag_meanings": "invalid"})


def parse_numbers(attributes: Mapping[Any, Any], *keys: str) -> Array:
    """Return the numbers in the `attributes` called `keys`. Some files store them as text."""
    numbers = []
    for key in keys:
        with suppress(ValueError):
            numbers += np.ravel(attributes.get(key, ())).astype(np.float64).tolist()
    return np.array(numbers)


def is_boolean(variable: Variable) -> bool:
    """Return whether `variable` is boolean. netCDF has no such type, so it stores a boolean as a byte."""
    if variable.dtype.itemsize != 1:
        return False
    if variable.dtype == np.bool_ or variable.get_attribute("dtype") == "bool":
        return True
    return variable.dtype.kind in "iu" and is_validity_name(variable.name) and not (variable.values > 1).any()


def create_channel_specs(
    variable: Variable, structure: Structure, packed_dtype: np.dtype[Any], packing: Mapping[Any, Any]
) -> tuple[ChannelSpec, ...]:
    """Return the specification of the unpacked `variable`, or one for each label if its channels have labels.

    It is stored as `packed_dtype`, with the `scale_factor`, `add_offset` and no-data values in `packing`.
    """
    scale, offset = float(packing.get("scale_factor", 1)), float(packing.get("add_offset", 0))
    spec = ChannelSpec(
        variable.name,
        variable.get_attribute("units"),
        type="categorical" if variable.attributes.keys() & {"flag_values", "flag_masks"} else None,
        valid_range=_parse_valid_range(variable.attributes, packed_dtype, scale, offset),
    )
    if is_boolean(variable):
        spec = copy.replace(spec, dtype=np.dtype(bool))
    elif packed_dtype.kind in "iu":
        low, high = np.iinfo(packed_dtype).min, np.iinfo(packed_dtype).max
        nodata = parse_numbers(packing, "_FillValue", "missing_value")
        storage_range = _unpack_range(low + (low in nodata), high - (high in nodata), scale, offset)
        spec = copy.replace(
            spec, dtype=packed_dtype if (scale, offset) == (1, 0) else None, storage_range=storage_range
        )
    kind, labels, _ = structure.channel_axis or (None, None, None)
    if kind == "label" and labels and is_text(labels) and not structure.is_surface:
        return tuple(copy.replace(spec, name=str(label).strip()) for label in labels.values.ravel().astype(str))
    return (spec,)


def _parse_valid_range(
    attributes: Mapping[Any, Any], packed_dtype: np.dtype[Any], scale: float, offset: float
) -> tuple[float, float]:
    """Return the valid range in physical units. CF 8.1 gives it in packed units, unless its type shows otherwise."""
    bounds = parse_numbers(attributes, "valid_range")
    low = max([*parse_numbers(attributes, "valid_min"), *bounds[:1]], default=-np.inf)
    high = min([*parse_numbers(attributes, "valid_max"), *bounds[1:]], default=np.inf)
    if not low < high:
        return -np.inf, np.inf
    keys = attributes.keys() & {"valid_range", "valid_min", "valid_max"}
    if packed_dtype.kind != "f" and any(np.asarray(attributes[key]).dtype.kind == "f" for key in keys):
        return float(low), float(high)
    return _unpack_range(low, high, scale, offset)


def _unpack_range(low: float, high: float, scale: float, offset: float) -> tuple[float, float]:
    low, high = sorted((low * scale + offset, high * scale + offset))
    return float(low), float(high)


def find_quality_variables(
    variable: Variable, variables: Mapping[str, Variable], conventions: str = ""
) -> Iterator[tuple[Variable, QualityScheme]]:
    """Yield those of `variables` that hold QC codes for `variable`, with their schemes.

    They are listed in its `ancillary_variables`, or named after it. `conventions` is the dataset's attribute.
    """
    ancillary_names = variable.get_attribute("ancillary_variables").split()
    lowercase_name = variable.name.lower()
    for name, other in variables.items():
        is_named_after = lowercase_name in name.lower() and (
            find_quality_subject(name, [variable.name])
            or (name.lower() == f"{lowercase_name}_quality" and "flag_meanings" in other.attributes)
        )
        if not (is_named_after or name in ancillary_names):
            continue
        meanings = other.get_attribute("flag_meanings")
        description = " ".join([name, *map(other.get_attribute, ("standard_name", "long_name", "conventions"))])
        has_codes = meanings != FLAG_MEANINGS if meanings else _QUALITY_PATTERN.search(description)
        if has_codes and {*other.dimensions} <= {*variable.dimensions}:
            yield other, create_quality_scheme(other.attributes, name, conventions)


def find_validity_variables(
    variable: Variable, variables: Mapping[str, Variable], declared_names: tuple[str, ...] = ()
) -> Iterator[tuple[Variable, QualityScheme]]:
    """Yield the validity fields that govern `variable` but cannot be channels beside it, with a scheme that fails 0.

    A boolean called SUBJECT_valid governs the variables whose names start with SUBJECT, or all if there is none. A
    field in `declared_names` governs the variables that have its dimensions.
    """
    for name, other in variables.items():
        is_governing = name in declared_names and {*other.dimensions} == {*variable.dimensions}
        if name not in declared_names and is_boolean(other) and is_validity_name(name):
            subject = name.lower().removesuffix("valid")[:-1]
            subjects = [key for key in {*variables, variable.name} - {name} if key.lower().startswith(subject)]
            is_governing = (variable.name in subjects or not subjects) and {*other.dimensions} <= {*variable.dimensions}
        if is_governing and other is not variable:
            yield other, _VALIDITY_SCHEME
