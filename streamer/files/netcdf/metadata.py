"""Lists the contents of a netCDF file that its readers do not pass on, and that only a copy of the file keeps."""

import posixpath
from collections.abc import Iterator
from typing import Any

from streamer.files.metadata import Metadata, MetadataItems, select_present
from streamer.files.netcdf.ancillary import find_ancillary_variables
from streamer.files.netcdf.parts import Part


def list_file_metadata(root: Any, parts: list[Part]) -> MetadataItems:
    """Return the metadata of the open dataset `root` that is in none of `parts`."""
    read_variables, has_uncertainty = set(), False
    for part in parts:
        if position_variable := part.structure.position_variable:
            read_variables.add(root[part.paths[position_variable.name]])
        for variable in (root[data_variable.path] for data_variable in part.variables):
            ancillary, siblings = find_ancillary_variables(variable), variable.group().variables
            has_uncertainty |= "uncertainty" in ancillary
            read_variables.update((variable, *ancillary.values()))
            if part.structure.is_surface:  # these are reported as the georeferencing
                read_variables.update(map(siblings.get, (*variable.dimensions, getattr(variable, "grid_mapping", ""))))
    other_names = [
        posixpath.join(variable.group().path, variable.name).lstrip("/")
        for variable in _iter_variables(root)
        if variable not in read_variables
    ]
    return select_present(
        [
            (has_uncertainty, "the uncertainty", Metadata.UNCERTAINTY),
            (other_names, f"the variables {', '.join(other_names)}", Metadata.NETCDF),
            (any(item.ncattrs() for item in (root, *_iter_variables(root))), "the attributes", Metadata.NETCDF),
        ]
    )


def _iter_variables(group: Any) -> Iterator[Any]:
    yield from group.variables.values()
    for subgroup in group.groups.values():
        yield from _iter_variables(subgroup)
