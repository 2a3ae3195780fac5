"""Writes a new netCDF file: one variable per named channel, or one 2-D variable for a swath or a grid."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from streamer.errors import InputError, require_extra
from streamer.files.block import (
    ANCILLARY_GETTERS,
    FileBlock,
    enumerate_blocks,
    get_exact_float_dtype,
    get_float_samples,
    list_ancillary_kinds,
)
from streamer.files.netcdf.ancillary import (
    add_ancillary_variable,
    add_variable,
    append_to_attribute,
    open_writable_dataset,
)
from streamer.files.reader import RasterGeometry, Reader
from streamer.files.sonar.positions import compute_beam_positions
from streamer.types import Array, ChannelSpec

_MAX_NAME_LENGTH = 200  # netCDF allows 256, and an ancillary variable's name adds a suffix
_CF_ATTRIBUTES: dict[str, dict[str, str]] = {
    "time": {"units": "seconds since 1970-01-01T00:00:00Z", "standard_name": "time"},
    "longitude": {"units": "degrees_east", "standard_name": "longitude"},
    "latitude": {"units": "degrees_north", "standard_name": "latitude"},
    "vessel_longitude": {"units": "degrees_east"},
    "vessel_latitude": {"units": "degrees_north"},
    "heading": {"units": "degree", "standard_name": "platform_orientation"},
    "water_level": {"units": "m", "long_name": "depth of the water line below the reference point"},
    "vendor_flag": {"long_name": "the sonar's own beam flag, detection type or quality"},
    "beam_angle": {"units": "degree", "long_name": "angle from the array's axis, positive to starboard"},
    "ping_flag": {"long_name": "GSF ping flag"},
    "rejected": {"long_name": "whether the sonar rejected the detection"},
    **{name: {"units": "m"} for name in ("depth", "easting", "northing", "slant_range")},
}


def write_netcdf(path: Path, reader: Reader, blocks: Iterable[FileBlock]) -> None:
    with open_writable_dataset(path, "w") as dataset:
        dataset.setncatts({"Conventions": "CF-1.11", "source": f"{reader.path.name}, repaired by streamer"})
        variables = _add_data_variables(dataset, reader)
        for frame_slice, block in enumerate_blocks(blocks):
            _write_block(dataset, reader, variables, frame_slice, block)
        for detections in reader.iter_extra_detections():
            _append_extra_detections(dataset, detections)


def _add_data_variables(dataset: Any, reader: Reader) -> list[Any]:
    """Create and return a variable for each named channel, or else one variable for all channels."""
    layout = reader.layout
    frame_axis, channel_axis = reader.dimension_names or (
        ("y", "x") if reader.default_profile == "grid" else ("frame", "channel")
    )
    frame_dimension = dataset.createDimension(frame_axis, reader.frame_count if frame_axis == "y" else None)
    if layout.rate:
        dataset.frames_per_second = layout.rate
    if layout.channels:
        return [
            _add_data_variable(dataset, spec, layout.dtype, (frame_dimension,), {"long_name": spec.name})
            for spec in layout.channels
        ]
    dimensions = frame_dimension, dataset.createDimension(channel_axis, layout.channel_count)
    # A georeferenced grid needs NaN for missing cells, since 0 would be read as a depth.
    dtype = get_exact_float_dtype(layout.dtype) if reader.geometry else layout.dtype
    variable = _add_data_variable(dataset, layout.quantity, dtype, dimensions, {})
    if reader.repair_profile:
        variable.repair_profile = reader.repair_profile
    if reader.geometry:
        _add_georeferencing(dataset, variable, reader.geometry)
    return [variable]


def _add_data_variable(
    dataset: Any, spec: ChannelSpec, dtype: np.dtype[Any], dimensions: tuple[Any, ...], attributes: dict[str, str]
) -> Any:
    """Create and return the variable of `spec`. Its name is CF-compliant, and cannot collide with an ancillary name."""
    name = re.sub(r"\W+", "_", spec.name, flags=re.ASCII).strip("_")[:_MAX_NAME_LENGTH] or "value"
    name = name if name[0].isalpha() else f"channel_{name}"
    reserved_names = {*dataset.variables, *dataset.dimensions, "time", "crs"}
    while name in reserved_names or name.rpartition("_")[2] in ANCILLARY_GETTERS:
        name += "_"
    variable = add_variable(dataset, name, dtype, dimensions)
    variable.setncatts(attributes | ({"units": spec.unit} if spec.unit else {}) | dict(spec.attributes))
    return variable


def _write_block(dataset: Any, reader: Reader, variables: list[Any], frame_slice: slice, block: FileBlock) -> None:
    """Write `block` to the data `variables`. An ancillary array's variable is created when a block first has it."""
    ancillary = {kind: ANCILLARY_GETTERS[kind](block) for kind in list_ancillary_kinds(block)}
    shared_arrays = {
        name: array for name, array in block.ancillary_arrays.items() if name not in (*ancillary, "inserted")
    }
    if "longitude" in shared_arrays:
        shared_arrays["longitude"], shared_arrays["latitude"] = compute_beam_positions(block)
    if block.times is not None:
        shared_arrays["time"] = block.times

    for name, array in shared_arrays.items():
        if name not in dataset.variables:
            attributes = {"units": "s"} if name == "time" and not reader.layout.has_dates else _CF_ATTRIBUTES[name]
            add_variable(dataset, name, array.dtype, variables[0].get_dims()[: array.ndim]).setncatts(attributes)
            attribute_name = "coordinates" if name in ("time", "longitude", "latitude") else "ancillary_variables"
            for variable in variables:
                append_to_attribute(variable, attribute_name, name)
        dataset[name][frame_slice] = array
    samples = get_float_samples(block) if reader.geometry else block.samples
    for channel, variable in enumerate(variables):
        prefix, channel_index = (f"{variable.name}_", channel) if reader.layout.channels else ("", slice(None))
        variable[frame_slice] = samples[:, channel_index]
        for kind, array in ancillary.items():
            if prefix + kind not in dataset.variables:
                add_ancillary_variable(variable, kind, prefix + kind, block.layout.dtype)
            dataset[prefix + kind][frame_slice] = array[:, channel_index]


def _add_georeferencing(dataset: Any, variable: Any, geometry: RasterGeometry) -> None:
    with require_extra("netcdf", "a georeferenced netCDF file"):
        import pyproj

    if geometry.transform[1] or geometry.transform[3]:
        raise InputError("a rotated grid cannot be described by netCDF coordinate axes: write .tif instead")
    crs = pyproj.CRS(geometry.crs) if geometry.crs else None
    axis_attributes = {axis.get("axis"): axis for axis in crs.cs_to_cf()} if crs else {}
    rows, columns = (np.arange(len(dataset.dimensions[name])) for name in "yx")
    for name, centers in (
        ("x", geometry.compute_cell_centers(rows[:1], columns)[0]),
        ("y", geometry.compute_cell_centers(rows, columns[:1])[1]),
    ):
        attributes = axis_attributes.get(name.upper(), {"axis": name.upper()})
        add_variable(dataset, name, np.float64, (dataset.dimensions[name],), **attributes)[:] = centers
    if crs:
        dataset.createVariable("crs", np.int32).setncatts(crs.to_cf())
        variable.grid_mapping = "crs"


def _append_extra_detections(dataset: Any, detections: Array) -> None:
    if "extra_detection" not in dataset.dimensions:
        dimension = dataset.createDimension("extra_detection", None)
        for name in detections.dtype.names or ():
            dtype = np.uint8 if name == "rejected" else detections.dtype[name]
            attributes = {key: value for key, value in _CF_ATTRIBUTES[name].items() if key != "standard_name"}
            add_variable(dataset, f"extra_{name}", dtype, (dimension,)).setncatts(attributes)
    start = len(dataset.dimensions["extra_detection"])
    for name in detections.dtype.names or ():
        dataset[f"extra_{name}"][start : start + len(detections)] = detections[name]
