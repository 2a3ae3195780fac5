"""Opens netCDF files, and creates and finds the ancillary variables of a repaired variable."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np

from streamer.containers.labeled.attributes import FLAG_MEANINGS
from streamer.errors import require_extra
from streamer.files.atomic import reraise_as_os_error
from streamer.files.block import get_exact_float_dtype
from streamer.files.netcdf.variables import get_attribute
from streamer.flags import Flag

with require_extra("netcdf", "a netCDF file"):
    import netCDF4

_LONG_NAMES = {
    "flag": "what happened to each sample of {}",
    "std": "standard deviation of each fill in {}",
    "original": "values of {} that were rejected",
    "uncertainty": "uncertainty of {}",
}
_MAX_CHUNK_SAMPLES, _MAX_CHUNK_FRAMES = 1 << 14, 1 << 12  # a chunk occupies its full size on disk, even in a short file
_CACHE_BYTES = 1 << 20


def open_dataset(path: Path, mode: Literal["r", "r+", "w"] = "r") -> Any:
    """Open `path` with automatic masking and scaling off: netCDF4 would mask real measurements below `valid_min`."""
    dataset = netCDF4.Dataset(path.absolute(), mode)
    dataset.set_auto_maskandscale(False)
    dataset.set_auto_chartostring(False)
    return dataset


@contextmanager
def open_writable_dataset(path: Path, mode: Literal["r+", "w"]) -> Iterator[Any]:
    with reraise_as_os_error(RuntimeError), open_dataset(path, mode) as dataset:
        yield dataset


def add_variable(
    group: Any, name: str, dtype: Any, dimensions: tuple[Any, ...], compress: bool = False, **attributes: Any
) -> Any:
    """Create and return the variable `name` in `group`. `dimensions` are `netCDF4.Dimension` objects, not names."""
    is_coordinate = [dimension.name for dimension in dimensions] == [name]
    variable = group.createVariable(
        name,
        np.float32 if dtype == np.float16 else dtype,
        dimensions,
        fill_value=np.nan if np.dtype(dtype).kind == "f" and not is_coordinate else False,
        compression="zlib" if compress else None,
        complevel=1,
        shuffle=False,  # the compressed variables are mostly zeros
        chunksizes=_compute_chunk_shape(dimensions),
        chunk_cache=_CACHE_BYTES,
    )
    variable.set_auto_maskandscale(False)
    variable.setncatts(attributes)
    return variable


def _compute_chunk_shape(dimensions: tuple[Any, ...]) -> list[int]:
    """Return a chunk shape that matches the write pattern: consecutive complete frames of one grid in a stack."""
    shape: list[Any] = [np.inf if dimension.isunlimited() else len(dimension) for dimension in dimensions]
    frame_shape = shape[-1:] if len(shape) > 1 and shape[-1] < np.inf else []
    *stack_shape, frame_count = shape[: len(shape) - len(frame_shape)]
    return [
        *[1] * len(stack_shape),
        min(frame_count, _MAX_CHUNK_FRAMES, max(_MAX_CHUNK_SAMPLES // math.prod(frame_shape), 1)),
        *frame_shape,
    ]


def add_ancillary_variable(parent: Any, kind: str, name: str, dtype: np.dtype[Any]) -> Any:
    """Create and return `name`, an ancillary variable of `parent`, whose samples have `dtype`.

    `kind` is "flag", "std", "original" or "uncertainty".
    """
    inherited_keys = ["coordinates", "grid_mapping"] + ["units"] * (kind != "flag")
    attributes = {key: parent.getncattr(key) for key in inherited_keys if key in parent.ncattrs()}
    attributes["long_name"] = _LONG_NAMES[kind].format(parent.name)
    if kind == "flag":
        dtype = np.dtype(np.uint8 if parent.group().data_model == "NETCDF4" else np.int8)
        attributes |= {"flag_masks": np.array(list(Flag), dtype), "flag_meanings": FLAG_MEANINGS}
    else:
        dtype = get_exact_float_dtype(dtype)
    append_to_attribute(parent, "ancillary_variables", name)
    return add_variable(parent.group(), name, dtype, parent.get_dims(), compress=kind != "uncertainty", **attributes)


def append_to_attribute(variable: Any, attribute_name: str, name: str) -> None:
    """Append `name` to the space-separated list in the attribute `attribute_name` of `variable`."""
    variable.setncattr(attribute_name, " ".join([*get_attribute(variable, attribute_name).split(), name]))


def find_ancillary_variables(variable: Any) -> dict[str, Any]:
    """Return the ancillary variables of `variable` by kind.

    "flag", "std" and "original" come from an earlier repair. "uncertainty" is the measurement uncertainty.
    """
    siblings, ancillary_by_kind = variable.group().variables, {}
    names, argo_error_name = get_attribute(variable, "ancillary_variables").split(), f"{variable.name}_ERROR"
    if (
        get_attribute(siblings.get(flag_name := f"{variable.name}_flag"), "flag_meanings") == FLAG_MEANINGS
        and flag_name not in names
    ):
        names += [flag_name, f"{variable.name}_std"]  # a `Result` saved through xarray does not list them
    if variable.name.endswith("_ADJUSTED"):  # Argo lists no ancillary variables
        names.append(argo_error_name)
    for name in names:
        if name not in siblings or sorted(siblings[name].dimensions) != sorted(variable.dimensions):
            continue
        ancillary, suffix = siblings[name], name.rpartition("_")[2]
        if get_attribute(ancillary, "flag_meanings") == FLAG_MEANINGS:
            ancillary_by_kind["flag"] = ancillary
        elif suffix in ("std", "original") and "flag" in ancillary_by_kind:
            ancillary_by_kind[suffix] = ancillary
        elif (
            suffix in ("std", "uncertainty")
            or name == argo_error_name
            or get_attribute(ancillary, "standard_name").endswith("standard_error")
        ):
            ancillary_by_kind["uncertainty"] = ancillary
    return ancillary_by_kind
