"""Finds the variables to repair in a netCDF file, and groups them into parts.

Series that have the same structure are the channels of one part. A surface, or a variable that has its own channel
dimension, is a part by itself.
"""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamer.containers.labeled.attributes import find_quality_variables, find_validity_variables, is_boolean
from streamer.containers.labeled.dimensions import Variable, get_axis_kind, is_time_variable
from streamer.containers.labeled.structure import Dataset, Structure
from streamer.containers.quality import QualityScheme
from streamer.errors import InputError, escape_text
from streamer.files.netcdf.ancillary import find_ancillary_variables
from streamer.files.netcdf.variables import get_attribute, is_numeric, read_floats
from streamer.files.reader import ReadOptions

_CODE_NAME_PATTERN = re.compile(r"_(qc|flags?)$", re.IGNORECASE)


class Qualifier(NamedTuple):
    """A QC variable or a validity field."""

    path: str
    scheme: QualityScheme
    takes_fill_codes: bool


class DataVariable(NamedTuple):
    path: str
    description: Variable
    qualifiers: list[Qualifier]


class Part(NamedTuple):
    structure: Structure
    variables: list[DataVariable]
    paths: Mapping[str, str]
    """The path of each of `siblings`."""
    siblings: Mapping[str, Variable]
    """The variables that the part's group can refer to, by name."""
    position_qualifiers: list[Qualifier]
    """The QC variables of the frames' times or levels."""

    def is_separated_by(self, name: str) -> bool:
        """Return whether the variable `name` identifies this part's series."""
        dimensions = self.siblings[name].dimensions if name in self.siblings else ()
        return len(dimensions) == 1 and bool({name, *dimensions} & {*self.structure.series_names})


def find_parts(root: Any, options: ReadOptions) -> list[Part]:
    """Return the parts of the open dataset `root`. Raise `InputError` if it lacks something that `options` names."""
    parts = list(_find_group_parts(root, {}, {}, options))
    names = [variable.description.name for part in parts for variable in part.variables]
    if unknown_names := {*options.columns} - {*names}:
        all_parts = _find_group_parts(root, {}, {}, ReadOptions(time=options.time))
        available_names = ", ".join(variable.description.name for part in all_parts for variable in part.variables)
        raise InputError(
            f'no variable "{escape_text(min(unknown_names))}" to repair; '
            f"the data variables are {escape_text(available_names) or 'none'}"
        )
    if unknown_names := {*options.dimensions} - {
        name for part in parts for name in part.variables[0].description.sizes
    }:
        raise InputError(f'--dimensions: no variable to repair has a dimension "{escape_text(min(unknown_names))}"')
    if not parts:
        raise InputError("no variable has measurements along time or space; --dimensions selects another dimension")
    if options.time and not any((v := part.structure.position_variable) and v.name == options.time for part in parts):
        raise InputError(f'--time: no variable "{escape_text(options.time)}" on the frame dimension')
    if options.id_column and not any(part.is_separated_by(options.id_column) for part in parts):
        raise InputError(f'--id-column: no 1-D variable "{escape_text(options.id_column)}" separates the data')
    return parts


def _find_group_parts(
    group: Any, parent_variables: dict[str, Variable], parent_paths: dict[str, str], options: ReadOptions
) -> Iterator[Part]:
    """Yield the parts of `group` and its subgroups. A group inherits the variables on its ancestors' dimensions."""
    variables = {name: v for name, v in parent_variables.items() if not v.sizes.keys() & group.dimensions.keys()}
    variables |= (own_variables := _describe_variables(group))
    paths = parent_paths | {name: f"{group.path.rstrip('/')}/{name}" for name in own_variables}
    dataset = Dataset(
        variables, _get_inherited_attribute(group, "featureType"), options.time, options.id_column, options.dimensions
    )
    conventions = _get_inherited_attribute(group, "Conventions")
    candidates = _select_data_variables(group, own_variables, options)
    quality_variables = {v: list(find_quality_variables(v, own_variables, conventions)) for v in candidates}
    quality_names = {other.name for entries in quality_variables.values() for other, _ in entries}
    candidates = [variable for variable in candidates if variable.name not in quality_names]

    for structure, channels in _group_by_structure(dataset, candidates, options):
        data_variables = []
        for variable in channels:
            qualifiers = [
                Qualifier(paths[other.name], scheme, {*other.dimensions} == {*variable.dimensions})
                for other, scheme in quality_variables[variable]
            ] + [
                Qualifier(paths[other.name], scheme, takes_fill_codes=False)
                for other, scheme in find_validity_variables(variable, own_variables, options.validity_fields)
                if other not in channels
            ]
            data_variables.append(DataVariable(paths[variable.name], variable, qualifiers))
        if not all(map(is_boolean, channels)):
            positions = structure.position_variable
            position_qualifiers = [
                Qualifier(paths[other.name], scheme, takes_fill_codes=False)
                for other, scheme in (find_quality_variables(positions, variables, conventions) if positions else ())
            ]
            yield Part(structure, data_variables, paths, variables, position_qualifiers)
    for subgroup in group.groups.values():
        yield from _find_group_parts(subgroup, variables, paths, options)


def _group_by_structure(
    dataset: Dataset, variables: list[Variable], options: ReadOptions
) -> list[tuple[Structure, list[Variable]]]:
    """Return the structure and the variables of each part. A validity field is a channel only of a part of series."""
    members: dict[tuple[Structure, str], list[Variable]] = {}
    for variable in variables:
        is_validity_field = is_boolean(variable) or variable.name in options.validity_fields
        if options.columns and variable.name not in options.columns and not is_validity_field:
            continue
        structure = dataset.infer_structure(variable, prefers_surface="repair_profile" in variable.attributes)
        if structure is None or _is_structural(variable, structure):
            continue
        if structure.channel_dimension is None:
            members.setdefault((structure, ""), []).append(variable)
        elif not is_validity_field:
            members[structure, variable.name] = [variable]
    return [(structure, channels) for (structure, _), channels in members.items()]


def _describe_variables(group: Any) -> dict[str, Variable]:
    """Describe the variables of `group`. A character array whose last dimension has no numbers is an array of strings."""
    coordinate_names = _find_referenced_names(group, "coordinates") | {*group.dimensions}
    numeric_dimensions = {name for v in group.variables.values() if is_numeric(v) for name in v.dimensions}
    descriptions = {}
    for name, variable in group.variables.items():
        sizes, dtype = dict(zip(variable.dimensions, variable.shape, strict=True)), np.dtype(variable.dtype)
        if len(sizes) != variable.ndim or not (is_numeric(variable) or dtype.kind in "SU"):
            continue
        read_values = partial(read_floats, variable) if is_numeric(variable) else partial(variable.__getitem__, ...)
        if dtype == "S1" and sizes and variable.dimensions[-1] not in numeric_dimensions:
            sizes.popitem()
            read_values = partial(_read_strings, variable)
        descriptions[name] = Variable(name, sizes, dtype, variable.__dict__, read_values, name in coordinate_names)
    return descriptions


def _read_strings(variable: Any) -> Any:
    return np.strings.decode(
        np.ascontiguousarray(variable[...]).view(f"S{variable.shape[-1]}")[..., 0], errors="replace"
    )


def _select_data_variables(group: Any, variables: dict[str, Variable], options: ReadOptions) -> list[Variable]:
    """Return the numeric `variables` of `group`, except coordinates, times, codes and ancillary data."""
    ancillary_names = _find_referenced_names(group, "ancillary_variables", "bounds")
    ancillary_names |= {other.name for name in variables for other in find_ancillary_variables(group[name]).values()}

    def is_data(variable: Variable) -> bool:
        is_axis = tuple(variable.sizes) in ((), (variable.name,), ("extra_detection",)) or is_time_variable(variable)
        is_ancillary = variable.name in ancillary_names or (variable.is_coordinate and len(variable.dimensions) > 1)
        return variable.name in options.validity_fields or not (
            is_axis or is_ancillary or _CODE_NAME_PATTERN.search(variable.name)
        )

    return [v for v in variables.values() if v.dtype.kind in "iuf" and all(v.sizes.values()) and is_data(v)]


def _is_structural(variable: Variable, structure: Structure) -> bool:
    """Return whether `variable` locates or identifies the frames of `structure`, and is therefore not repaired."""
    kind, coordinate, id_variable = structure.frame_axis
    is_level = kind == "vertical" and "axis" in variable.attributes and get_axis_kind(variable) == "vertical"
    return is_level or variable in (coordinate, id_variable) or "cf_role" in variable.attributes


def _find_referenced_names(group: Any, *keys: str) -> set[str]:
    return {
        name for variable in group.variables.values() for key in keys for name in get_attribute(variable, key).split()
    }


def _get_inherited_attribute(group: Any, name: str) -> str:
    return get_attribute(group, name) or (_get_inherited_attribute(group.parent, name) if group.parent else "")
