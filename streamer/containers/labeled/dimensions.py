"""Classifies the dimensions of labelled data, from a description that a netCDF file and a DataArray both provide.

CF attributes take precedence over a dimension's name. A dimension that neither of them identifies is "unknown".
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from streamer.containers.columns import is_time_name
from streamer.containers.tabular.series_detection import IdCandidate, detect_id_columns, has_id_name
from streamer.types import Array

type DimensionKind = Literal[
    "time", "record", "y", "vertical", "range", "continuous", "x", "unknown", "label", "instance"
]
"""A "record" dimension counts pings or rows that have no timestamps, and "range" is the distance from an instrument.

A "label" dimension lists components, and an "instance" dimension lists independent features, such as stations.
"""

MAX_COMPONENT_COUNT = 8
"""A dimension this short is taken for components, such as an ADCP's beams, unless it is an axis of time or space."""

_KIND_PATTERNS: dict[DimensionKind, str] = {
    "continuous": "beam|across|acrosstrack|along|alongtrack|angle|sample|pixel|col|column|frequency|wavelength",
    "vertical": "(z|depth|height|altitude|level|lev|layer|pressure|pres)(?! cell)",
    "range": "range|bin|cell|gate|distance|dist",
    "instance": "station|stn|site|platform|buoy|mooring|gauge|float|vehicle|trajectory|traj|profile|prof|cast|dive|"
    "cycle|timeseries|location|member|realization|instance",
    "x": "x|lon|longitude|easting",
    "y": "y|lat|latitude|northing",
    "record": "ping|frame|record|ensemble|ens|obs|observation|row|scan|index",
}
_AXIS_PATTERNS: dict[DimensionKind, re.Pattern[str]] = {
    "x": re.compile(r"x|degrees?_?e(ast)?|(grid_)?longitude|projection_x_coordinate"),
    "y": re.compile(r"y|degrees?_?n(orth)?|(grid_)?latitude|projection_y_coordinate"),
    "vertical": re.compile(r"z|depth|height|altitude"),
}
_PRESSURE_PATTERN = re.compile(r"pres(sure)?|d(eci)?bars?", re.IGNORECASE)
_LENGTH_UNIT_PATTERN = re.compile(r"[ckm]?m|(centi|kilo|milli)?met(er|re)s?|ft|feet", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Variable:
    """A netCDF variable, or a DataArray or one of its coordinates."""

    name: str
    sizes: Mapping[str, int]
    """The length of each dimension, in storage order."""
    dtype: np.dtype[Any]
    attributes: Mapping[Any, Any]
    read_values: Callable[[], Array]
    is_coordinate: bool = False

    @cached_property
    def values(self) -> Array:
        return self.read_values()

    @cached_property
    def dimensions(self) -> tuple[str, ...]:
        """The dimensions whose length is not 1."""
        return tuple(name for name, size in self.sizes.items() if size != 1)

    @property
    def is_dimension_coordinate(self) -> bool:
        return self.dimensions == (self.name,)

    @property
    def is_declared_coordinate(self) -> bool:
        """Whether it is a coordinate, or has an `axis` attribute although no variable lists it, as in Argo files."""
        return self.is_coordinate or "axis" in self.attributes

    def get_attribute(self, name: str) -> str:
        return str(self.attributes.get(name, ""))


class Dimension(NamedTuple):
    kind: DimensionKind
    coordinate: Variable | None = None
    """The times, vertical positions or labels along the dimension."""
    id_variable: Variable | None = None
    """The variable that divides the dimension into series: their ids, or the counts of a contiguous ragged array."""


def is_time_variable(variable: Variable) -> bool:
    if variable.dtype.kind not in "iuf":
        return variable.dtype.kind in "mM" or (variable.dtype == object and variable.get_attribute("axis") == "T")
    return (
        " since " in variable.get_attribute("units")
        or variable.get_attribute("axis") == "T"
        or variable.name.lower() == "time"
    )


def is_text(variable: Variable) -> bool:
    return variable.dtype.kind in "OSUT" and all(isinstance(value, str | bytes) for value in variable.values.flat)


def get_axis_kind(variable: Variable) -> DimensionKind | None:
    """Return the spatial axis that the attributes of `variable` declare (CF chapter 4), if any."""
    if "positive" in variable.attributes:
        return "vertical"
    texts = [variable.get_attribute(key).lower() for key in ("axis", "units", "standard_name")]
    return next((kind for kind, pattern in _AXIS_PATTERNS.items() if any(map(pattern.fullmatch, texts))), None)


def may_hold_levels(variable: Variable) -> bool:
    """Return whether `variable` is a pressure, or a coordinate that is declared or named as a vertical one."""
    return variable.dtype.kind in "iuf" and (
        any(map(_PRESSURE_PATTERN.fullmatch, (variable.name, variable.get_attribute("units"))))
        or (variable.is_declared_coordinate and (get_axis_kind(variable) or _match_kind(variable.name)) == "vertical")
    )


def classify_dimension(
    name: str, size: int, variables: Collection[Variable], time_name: str | None, id_name: str | None
) -> Dimension:
    """Classify the dimension `name` of a dataset of `variables`. `time_name` and `id_name` are the user's choices."""
    vectors = sorted((v for v in variables if v.dimensions == (name,)), key=lambda v: (v.name != name, v.name))
    named_kind = _match_kind(name) or "unknown"
    id_variable = _find_id_variable(name, vectors, variables, id_name)
    time_variable = _find_time_variable(vectors, time_name, named_kind)
    if not id_variable and named_kind != "instance" and (time_variable or named_kind == "record"):
        id_variable = _detect_id_variable(vectors, time_variable)
    if time_variable and time_variable.name == time_name:
        return Dimension("time", time_variable, None if id_variable and _has_unique_ids(id_variable) else id_variable)
    if (
        (id_variable and _has_unique_ids(id_variable))
        or any("sample_dimension" in vector.attributes for vector in vectors)
        or any(variable.get_attribute("instance_dimension") == name for variable in variables)
        or (named_kind == "instance" and not id_variable and not (time_variable and time_variable.name == name))
    ):
        return Dimension("instance", time_variable)
    if time_variable or is_time_name(name):
        return Dimension("time", time_variable, id_variable)
    for vector in vectors:
        if vector.name == name and (is_text(vector) or "flag_meanings" in vector.attributes):
            return Dimension("label", vector)
    has_locations = {"x", "y"} <= {get_axis_kind(vector) or _match_kind(vector.name) for vector in vectors}
    has_time_axis = any(variable.dimensions and is_time_variable(variable) for variable in variables)
    if has_locations and named_kind not in ("record", "x", "y") and has_time_axis:
        return Dimension("instance")
    if named_kind == "unknown" and not id_variable and name not in (vector.name for vector in vectors):
        for vector in vectors:
            if is_text(vector) and _has_unique_ids(vector):  # CF 6.1
                return Dimension("label", vector)
    kind, coordinate = _classify_axis(vectors, named_kind, is_ragged=id_variable is not None)
    if kind == "continuous" and size <= MAX_COMPONENT_COUNT:
        kind = "unknown"
    return Dimension(kind, coordinate, id_variable)


def _match_kind(text: str) -> DimensionKind | None:
    """Return the kind that a word of `text` denotes, in the singular or the plural, and with or without a prefix n."""
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", text)).lower()
    return next((kind for kind, pattern in _KIND_PATTERNS.items() if re.search(rf"\bn?({pattern})s?\b", words)), None)


def _find_id_variable(
    name: str, vectors: list[Variable], variables: Collection[Variable], id_name: str | None
) -> Variable | None:
    candidates = (
        [vector for vector in vectors if vector.name == id_name]
        or [variable for variable in variables if variable.get_attribute("sample_dimension") == name]
        or [vector for vector in vectors if "instance_dimension" in vector.attributes]
        or [vector for vector in vectors if vector.get_attribute("cf_role") == "profile_id"]
        or [vector for vector in vectors if vector.get_attribute("cf_role").endswith("_id")]
    )
    return next(iter(candidates), None)


def _detect_id_variable(vectors: list[Variable], time_variable: Variable | None) -> Variable | None:
    """Return the one of `vectors` that separates series without declaring it, by the rule for a table's columns.

    If the times already rise, it must be named after a kind of feature: a `packet_id` may only count the records.
    """
    vectors = [v for v in vectors if (v.dtype.kind in "iu" and has_id_name(v.name)) or is_text(v)]
    if not vectors:
        return None
    times = time_variable.values.ravel().astype(np.float64) if time_variable and time_variable.dtype != object else None
    if time_variable and (times is None or not (np.diff(times) <= 0).any()):
        vectors = [vector for vector in vectors if _match_kind(vector.name) == "instance"]
    candidates = {
        index: IdCandidate(vector.name, codes.astype(np.float64), is_text=vector.dtype.kind not in "iu")
        for index, vector in enumerate(vectors)
        if (codes := np.unique(vector.values.ravel(), return_inverse=True)[1]).any()
    }
    indices = detect_id_columns(candidates, times, {})
    return vectors[max(indices, key=lambda index: candidates[index].values.max())] if indices else None


def _has_unique_ids(variable: Variable) -> bool:
    return "sample_dimension" not in variable.attributes and len(set(variable.values.flat)) == variable.values.size


def _find_time_variable(vectors: list[Variable], time_name: str | None, named_kind: DimensionKind) -> Variable | None:
    """Return the one of `vectors` that holds timestamps. A `travel_time` along the beams does not."""
    candidates = (
        [vector for vector in vectors if vector.name == time_name]
        or list(filter(is_time_variable, vectors))
        or [
            vector
            for vector in vectors
            if vector.is_coordinate and vector.dtype.kind in "iuf" and is_time_name(vector.name)
            if named_kind in ("record", "unknown")
        ]
    )
    return max(
        candidates, key=lambda v: (v.is_dimension_coordinate, v.get_attribute("standard_name") == "time"), default=None
    )


def _classify_axis(
    vectors: list[Variable], named_kind: DimensionKind, is_ragged: bool
) -> tuple[DimensionKind, Variable | None]:
    """Return the kind of a dimension that is neither time nor categorical, and the coordinate that shows it."""
    for vector in vectors:
        if vector.dtype.kind not in "iuf" or not vector.is_declared_coordinate:
            continue
        declared_kind = get_axis_kind(vector)
        if declared_kind and vector.is_dimension_coordinate:
            return declared_kind, vector
        kind = declared_kind or _match_kind(vector.name) or _match_kind(vector.get_attribute("long_name"))
        if is_ragged and kind == "vertical":
            return kind, vector
        values, unit = vector.values.ravel().astype(np.float64), vector.get_attribute("units")
        if named_kind == "record" or abs(np.sign(np.diff(values)).sum()) != len(values) - 1:
            continue
        if named_kind not in ("unknown", "instance") and (vector.is_dimension_coordinate or kind != "vertical"):
            return named_kind, vector
        if kind in ("x", "y", "vertical", "range", "continuous"):
            return kind, vector
        if _LENGTH_UNIT_PATTERN.fullmatch(unit) and values[0] * values[-1] >= 0:
            return "range", vector
        if unit not in ("", "1", "count") or (values % 1).any():
            return "continuous", vector
    return "record" if named_kind == "instance" else named_kind, None
