"""Chooses the dimensions along which a labelled variable is filled, whatever their storage order.

The variable is rearranged as (frames, channels). Its frames run along time if possible. Its channels are the second
axis of a surface, or the components of a series. Each index of any other dimension is a separate series.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

import numpy as np

from streamer.containers.columns import is_time_name
from streamer.containers.labeled.dimensions import (
    MAX_COMPONENT_COUNT,
    Dimension,
    DimensionKind,
    Variable,
    classify_dimension,
    get_axis_kind,
    is_time_variable,
    may_hold_levels,
)
from streamer.errors import InputError, escape_text
from streamer.types import Array

_AXIS_ORDER = {kind: rank for rank, kind in enumerate(get_args(DimensionKind.__value__))}
_AXIS_ORDER["unknown"] = _AXIS_ORDER["continuous"]
_MIN_LEVEL_MONOTONICITY = 0.9
_PROFILE_KINDS = "instance", "time", "record", "unknown"


class Structure(NamedTuple):
    frame_dimension: str
    frame_axis: Dimension
    channel_dimension: str | None
    channel_axis: Dimension | None
    series_dimensions: tuple[str, ...]
    is_surface: bool
    """Whether adjacent channels are adjacent in space."""
    frame_count: int
    """The length of the frame dimension."""

    @property
    def dimensions(self) -> tuple[str, ...]:
        """The order of dimensions in which the variable is reshaped to (frames, channels)."""
        return *self.series_dimensions, self.frame_dimension, *filter(None, [self.channel_dimension])

    @property
    def position_variable(self) -> Variable | None:
        """The variable that gives the spacing of the frames: their times, or the levels of a profile."""
        kind, coordinate, _ = self.frame_axis
        return coordinate if kind == "time" or (kind == "vertical" and not self.is_surface) else None

    @property
    def series_names(self) -> tuple[str, ...]:
        """The dimensions and the variable that separate the series."""
        id_variable = self.frame_axis.id_variable
        return *self.series_dimensions, *([id_variable.name] if id_variable else [])

    @property
    def default_profile(self) -> str:
        if not self.is_surface:
            return "sensors"
        return "swath" if self.frame_axis.kind == "time" else "grid"

    def compute_frame_ids(self) -> Array | None:
        """Return the series of each index of the frame dimension, or None if it is not divided into series."""
        if (variable := self.frame_axis.id_variable) is None:
            return None
        values = variable.values.ravel()
        if "sample_dimension" in variable.attributes:
            return np.searchsorted(np.nan_to_num(values).clip(0).cumsum(), np.arange(self.frame_count), "right")
        return np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)[1]

    def describe_axes(self) -> list[str]:
        """Return phrases that state the time, the series and the axes."""
        kind, coordinate, _ = self.frame_axis
        axes = [self.frame_dimension, *[self.channel_dimension] * self.is_surface]
        phrases = [
            f"time from {_quote_names([coordinate.name])}" if kind == "time" and coordinate else "no timestamps used",
            f"separate series by {_quote_names(self.series_names)}" if self.series_names else "one series",
            f"filled along {_quote_names(axes)}",
        ]
        if self.channel_dimension and not self.is_surface:
            phrases.append(f"channels along {_quote_names([self.channel_dimension])}")
        return phrases


@dataclass
class Dataset:
    """Variables that share dimensions, and the user's choices that override what is inferred from them."""

    variables: Mapping[str, Variable]
    feature_type: str = ""
    """CF's `featureType`."""
    time_name: str | None = None
    id_name: str | None = None
    fill_dimensions: tuple[str, ...] = ()
    _dimensions: dict[str, Dimension] = field(default_factory=dict)

    def infer_structure(self, variable: Variable, prefers_surface: bool = False) -> Structure | None:
        """Return the structure of `variable`, or None if it has no dimension that can be filled along.

        With `prefers_surface`, a dimension of unknown meaning is taken for an axis. Raise `InputError` if the axes are
        ambiguous.
        """
        dimensions = self._classify_dimensions(variable)
        if self.fill_dimensions:
            axes = [name for name in self.fill_dimensions if name in dimensions]
        else:
            axes = _select_axes(variable, dimensions, prefers_surface)
        if len(axes) > 2:
            raise InputError(
                f"{_quote_names([variable.name or 'samples'])} could be filled along any of {_quote_names(axes)}; "
                "select one or two with --dimensions, or dimensions= in Python"
            )
        if not axes and (
            unit_axes := [name for name in variable.sizes if name not in dimensions and is_time_name(name)]
        ):
            axes, dimensions[unit_axes[0]] = unit_axes[:1], Dimension("time")  # a single record
        if not axes:
            return None
        frame_dimension, *channel_dimensions = sorted(axes, key=lambda name: _AXIS_ORDER[dimensions[name].kind])
        other_dimensions = [name for name in dimensions if name not in axes]
        if len(axes) == 1 and not self.fill_dimensions:
            is_profile = dimensions[frame_dimension].kind == "vertical"
            component_kinds = ("label",) if is_profile else ("label", "unknown", "vertical")
            channel_dimensions = [name for name in other_dimensions if dimensions[name].kind in component_kinds]
        channel_dimension = channel_dimensions[0] if len(channel_dimensions) == 1 else None
        return Structure(
            frame_dimension,
            dimensions[frame_dimension],
            channel_dimension,
            dimensions.get(channel_dimension or ""),
            tuple(sorted(name for name in other_dimensions if name != channel_dimension)),
            is_surface=len(axes) == 2,
            frame_count=variable.sizes[frame_dimension],
        )

    def _classify_dimensions(self, variable: Variable) -> dict[str, Dimension]:
        """Return the dimensions of `variable`, without those of length 1 unless it has no other."""
        names = variable.dimensions or tuple(variable.sizes)[:1]
        for name in {*names} - self._dimensions.keys():
            self._dimensions[name] = classify_dimension(
                name, variable.sizes[name], self.variables.values(), self.time_name, self.id_name
            )
        dimensions = {name: self._dimensions[name] for name in names}
        dimensions |= self._find_curvilinear_axes(dimensions)
        dimensions |= self._find_level_dimension(variable, dimensions)
        dimensions |= self._find_timed_instances(dimensions)
        if any(dimensions[name].kind == "time" for name in dimensions.keys() & self.fill_dimensions):
            return dimensions
        if self.feature_type.lower() == "point" and not (self.time_name or self.id_name):
            return dict.fromkeys(dimensions, Dimension("instance"))
        if element := self._find_element_dimension(variable, dimensions):
            return _mark_instances(dimensions, *element)
        if self.feature_type.lower() in ("profile", "trajectoryprofile") and not self.time_name:
            for name, dimension in dimensions.items():
                if dimension.kind == "vertical":
                    return _mark_instances(dimensions, name, dimension)
        return _keep_one_time_dimension(variable, dimensions, self.time_name)

    def _find_timed_instances(self, dimensions: dict[str, Dimension]) -> dict[str, Dimension]:
        """Return the instance `dimensions` that are time axes after all: the user's choices, and an ADCP's ensembles.

        Ensembles are often called profiles or cycles, but unlike casts they have a range axis.
        """
        has_ensembles = not self.feature_type and any(dimension.kind == "range" for dimension in dimensions.values())
        return {
            name: Dimension("time", times)
            for name, (kind, times, _) in dimensions.items()
            if kind == "instance" and times
            if name in self.fill_dimensions or (has_ensembles and re.search("prof|cycle", name.lower()))
        }

    def _find_curvilinear_axes(self, dimensions: dict[str, Dimension]) -> dict[str, Dimension]:
        """Return the two unknown `dimensions` that a two-dimensional longitude spans (CF 5.2) as y and x, if any."""
        unknown_names = {name for name, dimension in dimensions.items() if dimension.kind == "unknown"}
        for other in self.variables.values() if not self.feature_type and len(dimensions) > 2 else ():
            if len(other.dimensions) == 2 and {*other.dimensions} <= unknown_names and get_axis_kind(other) == "x":
                return dict(zip(other.dimensions, (Dimension("y"), Dimension("x")), strict=True))
        return {}

    def _find_level_dimension(self, variable: Variable, dimensions: dict[str, Dimension]) -> dict[str, Dimension]:
        """Return as vertical the unidentified one of two `dimensions` along which a pressure or a depth is monotonic."""
        if len(dimensions) != 2 or not all(d.kind in _PROFILE_KINDS for d in dimensions.values()):
            return {}
        names = [
            name
            for name, dimension in dimensions.items()
            if dimension.kind in ("record", "unknown") and variable.sizes[name] > MAX_COMPONENT_COUNT
        ]
        for other in self.variables.values() if names else ():
            if {*other.dimensions} == dimensions.keys() and may_hold_levels(other):
                monotonicity, name = max((_measure_monotonicity(other, name), name) for name in names)
                if monotonicity >= _MIN_LEVEL_MONOTONICITY:
                    return {name: Dimension("vertical")}
        return {}

    def _find_element_dimension(
        self, variable: Variable, dimensions: dict[str, Dimension]
    ) -> tuple[str, Dimension] | None:
        """Return the element dimension of an incomplete array (CF 9.3.2), whose features have their own coordinates."""
        kinds = {dimension.kind for dimension in dimensions.values()}
        has_profiles = "profile" in self.feature_type.lower() or ("instance" in kinds and "time" not in kinds)
        has_profiles &= not {"time", "range"} <= kinds  # an ADCP's ensembles are often declared as profiles
        candidates: list[tuple[DimensionKind, Variable]] = []
        for other in self.variables.values():
            if len(other.dimensions) < 2 or not {*other.dimensions} <= dimensions.keys():
                continue
            if other.name == self.time_name:
                candidates = [("time", other)]
                break
            if is_time_variable(other) and not kinds & {"x", "y", "continuous"}:
                if not any(dimension.kind == "time" and dimension.coordinate for dimension in dimensions.values()):
                    candidates.append(("time", other))
            elif has_profiles and not self.time_name and other.is_declared_coordinate and may_hold_levels(other):
                candidates.append(("vertical", other))
        if not candidates:
            return None
        preferred_kind = "vertical" if "profile" in self.feature_type.lower() else "time"  # a glider has both
        kind, coordinate = max(
            candidates, key=lambda entry: (len(entry[1].dimensions), entry[0] == preferred_kind, entry[1].is_coordinate)
        )
        names = [
            name for name in coordinate.dimensions if dimensions[name].kind in (kind, "record", "unknown", "range")
        ]
        if len(names) > 1:
            names = [max(names, key=lambda name: (_measure_monotonicity(coordinate, name), variable.sizes[name]))]
        return (names[0], Dimension(kind, coordinate)) if names else None


def align_array(array: Array, dimensions: Sequence[str], target_dimensions: Sequence[str]) -> Array:
    """Return `array`, which has `dimensions`, arranged to broadcast against an array that has `target_dimensions`.

    Any of its dimensions that is not in `target_dimensions` must have length 1.
    """
    array = array[*(slice(None) if name in target_dimensions else 0 for name in dimensions), ...]
    kept_dimensions = [name for name in dimensions if name in target_dimensions]
    array = array.transpose([kept_dimensions.index(name) for name in target_dimensions if name in dimensions])
    return array[tuple(slice(None) if name in dimensions else None for name in target_dimensions)]


def compute_series_ids(series_indices: Array, frame_ids: Array | None, frame_count: int) -> Array:
    """Return an id per frame for consecutive series of `frame_count` frames, each of which `frame_ids` may subdivide."""
    if frame_ids is None:
        return series_indices.repeat(frame_count)
    return np.add.outer(series_indices * (frame_ids.max() + 1), frame_ids).ravel()


def _select_axes(variable: Variable, dimensions: dict[str, Dimension], prefers_surface: bool) -> list[str]:
    """Return the dimensions along which adjacent samples are related. More than two means that the choice is ambiguous."""

    def select_kinds(*kinds: DimensionKind) -> list[str]:
        return [name for name, dimension in dimensions.items() if dimension.kind in kinds]

    if len(horizontal_axes := select_kinds("y")[:1] + select_kinds("x")[:1]) == 2:
        return horizontal_axes
    sequence_axes = select_kinds("time") or select_kinds("record")
    spatial_axes = select_kinds("y", "vertical", "range", "continuous", "x")
    unknown_axes = [name for name in select_kinds("unknown") if variable.sizes[name] > MAX_COMPONENT_COUNT]
    if sequence_axes:  # a few levels are a mooring's instruments, and the levels of a stack of grids are separate
        spatial_axes = [
            name
            for name in spatial_axes
            if dimensions[name].kind != "vertical"
            or (len(unknown_axes) < 2 and (prefers_surface or variable.sizes[name] > MAX_COMPONENT_COUNT))
        ]
    known_count = len(sequence_axes + spatial_axes)
    if prefers_surface and known_count < 2:
        spatial_axes += unknown_axes or select_kinds("unknown")
    elif not spatial_axes and (len(unknown_axes) > 1 or not sequence_axes):
        spatial_axes = unknown_axes
    elif known_count == 1 and not select_kinds("time", "record", "vertical"):
        spatial_axes += unknown_axes
    axes = spatial_axes if len(spatial_axes) > 1 else sequence_axes + spatial_axes
    return [name for name in dimensions if name in axes] or select_kinds("unknown")[:1]


def _mark_instances(dimensions: dict[str, Dimension], element_name: str, element: Dimension) -> dict[str, Dimension]:
    """Return `dimensions` with `element` at `element_name`, and those that enumerate its features marked as instances."""
    coordinate_dimensions = element.coordinate.dimensions if element.coordinate else ()
    return {
        name: Dimension("instance")
        if name in coordinate_dimensions or dimension.kind in ("time", "record")
        else dimension
        for name, dimension in dimensions.items()
    } | {element_name: element}


def _keep_one_time_dimension(
    variable: Variable, dimensions: dict[str, Dimension], time_name: str | None
) -> dict[str, Dimension]:
    """Return `dimensions` with all time dimensions but one, such as that of the stations' launch dates, as instances."""
    ranks = {
        name: (
            bool(coordinate and coordinate.name == time_name),
            bool(coordinate and coordinate.is_dimension_coordinate),
            name.lower() == "time",
            variable.sizes[name],
        )
        for name, (kind, coordinate, _) in dimensions.items()
        if kind == "time"
    }
    return dimensions | dict.fromkeys(sorted(ranks, key=ranks.__getitem__)[:-1], Dimension("instance"))


def _measure_monotonicity(coordinate: Variable, dimension: str) -> float:
    """Return how consistently `coordinate` rises or falls along `dimension`, from 0 to 1."""
    values = np.moveaxis(coordinate.values, list(coordinate.sizes).index(dimension), 0)
    rise_count, fall_count = int((values[1:] > values[:-1]).sum()), int((values[1:] < values[:-1]).sum())
    return abs(rise_count - fall_count) / max(rise_count + fall_count + int((values[1:] == values[:-1]).sum()), 1)


def _quote_names(names: Sequence[str | None]) -> str:
    return " and ".join(f'"{escape_text(str(name))}"' for name in names)
