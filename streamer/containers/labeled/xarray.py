"""Converts DataArrays to (frames, channels) and back, by the rule in `structure`."""

import copy
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from streamer.containers import arrays
from streamer.containers.labeled import padding
from streamer.containers.labeled.attributes import (
    FLAG_MEANINGS,
    create_channel_specs,
    find_quality_variables,
    find_validity_variables,
    parse_numbers,
)
from streamer.containers.labeled.dimensions import Variable
from streamer.containers.labeled.structure import Dataset, Structure, align_array, compute_series_ids
from streamer.containers.quality import QualityScheme
from streamer.containers.request import ContainerConversion, FillRequest
from streamer.errors import InputError, escape_text
from streamer.flags import FILLED, REJECTED, UNFILLED, Flag
from streamer.times import convert_to_seconds
from streamer.types import Array, ChannelSpec

_UNWRITTEN_FLOAT = 9.969209968386869e36  # netCDF's default fill value, which xarray does not mask
_ANCILLARY_KEYS = "missing", "flags", "uncertainty", "exclude_mask"
_SURFACE_PROFILES = ("swath", "grid")


def convert_xarray(request: FillRequest) -> ContainerConversion:
    array, settings = request.samples, dict(request.settings)
    if isinstance(array, xr.Dataset):
        raise InputError('samples must be one variable of the Dataset, such as dataset["depth"]')
    if not all(isinstance(name, str) for name in array.dims):
        return _convert_with_text_dimensions(request)
    variable = _describe_variable(array, is_coordinate=False)
    coordinates = {
        str(name): _describe_variable(coordinate, is_coordinate=True) for name, coordinate in array.coords.items()
    }
    structure = _infer_structure(request, variable, coordinates, settings)
    frames = _FrameView(array, structure)
    settings["channel_specs"] = specs = _create_specs(array, variable, structure)
    missing, flags, uncertainty, exclude_mask = (
        _align_ancillary(key, getattr(request, key), array, structure) for key in _ANCILLARY_KEYS
    )
    quality_variables = list(find_quality_variables(variable, coordinates))
    validity_fields = settings.get("validity_fields") or {}
    settings["validity_fields"] = {key: name for key, name in validity_fields.items() if name not in coordinates}
    qualifiers = [*quality_variables, *find_validity_variables(variable, coordinates, tuple(validity_fields.values()))]
    if qualifiers or padding.has_padding(structure):
        flags = _compute_input_flags(array, structure, flags, specs[0].nodata, qualifiers)
    series_ids = structure.compute_frame_ids()
    if structure.series_dimensions:
        series_ids = compute_series_ids(np.arange(frames.series_count), series_ids, structure.frame_count)
    is_swath_or_grid = array.ndim == 2 and structure.default_profile == "grid"
    array_request = FillRequest(
        frames.flatten_array(array),
        frames.flatten_array(missing),
        request.profile or (None if is_swath_or_grid else structure.default_profile),
        _convert_times(request.times, array, structure, frames, coordinates),
        frames.flatten_array(flags),
        frames.flatten_array(uncertainty),
        settings,
        series_ids,
        exclude_mask=frames.flatten_array(exclude_mask),
    )

    def wrap_arrays(values: Any, flags: Any, std: Any) -> tuple[xr.DataArray, ...]:
        flag_attrs = {"flag_masks": np.array(list(Flag), np.uint8), "flag_meanings": FLAG_MEANINGS}
        # `dask.compute` fails if one result is also an input of its own coordinate, so the QC codes use another array.
        flag_array, fill_mask = (
            frames.restore_array(flags | 0, flag_attrs),
            frames.restore_array(flags & FILLED > 0, {}).variable,
        )
        repaired_array = frames.restore_array(values, array.attrs)
        repaired_array.encoding = array.encoding
        std_array = frames.restore_array(std, {key: value for key, value in array.attrs.items() if key == "units"})
        fill_codes = {
            other.name: _assign_fill_codes(array[other.name].variable, scheme, fill_mask)
            for other, scheme in quality_variables
            if {*other.dimensions} == {*variable.dimensions}
        }
        return tuple(result.assign_coords(fill_codes) for result in (repaired_array, flag_array, std_array))

    return ContainerConversion(array_request, wrap_arrays)


def _convert_with_text_dimensions(request: FillRequest) -> ContainerConversion:
    """Convert a DataArray whose dimension names are not all strings, and restore those names in the results."""
    names = {name: str(name) for name in request.samples.dims if not isinstance(name, str)}
    renamed_arrays: dict[str, Any] = {
        key: argument.rename({name: text for name, text in names.items() if name in argument.dims})
        for key in ("samples", *_ANCILLARY_KEYS)
        if isinstance(argument := getattr(request, key), xr.DataArray)
    }
    array_request, wrap_arrays = convert_xarray(request._replace(**renamed_arrays))
    original_names = {text: name for name, text in names.items()}
    return ContainerConversion(
        array_request, lambda *results: tuple(result.rename(original_names) for result in wrap_arrays(*results))
    )


class _FrameView:
    """Reshapes data that has the dimensions of `array` to (frames, channels) or (frames,), and back."""

    def __init__(self, array: xr.DataArray, structure: Structure) -> None:
        self._array = array
        unit_dimensions = [name for name in array.dims if name not in structure.dimensions]
        self._sizes = {name: array.sizes[name] for name in (*unit_dimensions, *structure.dimensions)}
        self._frame_sizes = {name: size for name, size in self._sizes.items() if name != structure.channel_dimension}
        self.series_count = math.prod(array.sizes[name] for name in structure.series_dimensions)

    def flatten_array(self, data: Any) -> Any:
        shape = math.prod(self._frame_sizes.values()), *list(self._sizes.values())[len(self._frame_sizes) :]
        return None if data is None else xr.as_variable(data).set_dims(self._sizes).data.reshape(shape)

    def flatten_per_frame(self, data: Any) -> Array:
        """Return one entry of `data`, which does not vary along the channels, per frame."""
        return data.set_dims(self._frame_sizes).values.ravel()

    def restore_array(self, data: Any, attrs: dict[Any, Any]) -> xr.DataArray:
        variable = xr.Variable(tuple(self._sizes), data.reshape(*self._sizes.values())).transpose(*self._array.dims)
        return xr.DataArray(variable, self._array.coords, name=self._array.name, attrs=attrs)


def _describe_variable(array: xr.DataArray, is_coordinate: bool) -> Variable:
    is_cftime = is_coordinate and array.dtype == object and array.size and hasattr(array.values.flat[0], "calendar")
    return Variable(
        str(array.name or ""),
        {str(name): size for name, size in array.sizes.items()},
        array.dtype,
        array.attrs | ({"axis": "T"} if is_cftime else {}),
        array.to_numpy,
        is_coordinate,
    )


def _infer_structure(
    request: FillRequest, variable: Variable, coordinates: dict[str, Variable], settings: dict[str, Any]
) -> Structure:
    """Return the structure of `variable`, and remove the options that determine it from `settings`."""
    time_name = request.times if isinstance(request.times, str) else None
    id_name = None if request.id_column is None else str(request.id_column)
    dimensions = settings.pop("dimensions", None) or ()
    dimensions = tuple(map(str.strip, dimensions.split(",")) if isinstance(dimensions, str) else dimensions)
    for key, name in {"times": time_name, "id_column": id_name}.items():
        if name is not None and not (name in coordinates and coordinates[name].sizes):
            raise InputError(f'{key}: there is no coordinate "{escape_text(name)}" along a dimension')
    if unknown_names := {*dimensions} - {*variable.sizes}:
        raise InputError(f'dimensions: there is no dimension "{escape_text(str(min(unknown_names)))}"')
    dataset = Dataset(coordinates, variable.get_attribute("featureType"), time_name, id_name, dimensions)
    if structure := dataset.infer_structure(variable, prefers_surface=request.profile in _SURFACE_PROFILES):
        return structure
    raise InputError(
        f"samples has no dimension of time or space among {tuple(variable.sizes)}; select one with dimensions="
    )


def _create_specs(array: xr.DataArray, variable: Variable, structure: Structure) -> tuple[ChannelSpec, ...]:
    """Return the channels' specifications. The result keeps the `encoding` of `array`, so a fill must fit its packing."""
    packed_dtype = np.dtype(array.encoding.get("dtype", array.dtype))
    if array.encoding.get("_Unsigned") == "true":
        packed_dtype = np.dtype(f"u{packed_dtype.itemsize}")
    nodata = parse_numbers(array.attrs, "_FillValue", "missing_value").tolist()
    if "source" in array.encoding and packed_dtype.kind == "f" and "_FillValue" not in array.encoding:
        nodata.append(_UNWRITTEN_FLOAT)
    specs = create_channel_specs(variable, structure, packed_dtype, array.encoding)
    return tuple(copy.replace(spec, nodata=tuple(nodata)) for spec in specs)


def _convert_times(
    times: Any, array: xr.DataArray, structure: Structure, frames: _FrameView, coordinates: dict[str, Variable]
) -> Any:
    """Return the time or level of every frame, if any. `times` is the argument of `fill`."""
    if times is not None and not isinstance(times, str):
        dimensions: Any = structure.frame_dimension
        seconds = convert_to_seconds(times, array.sizes[dimensions])
    elif position_variable := structure.position_variable:
        coordinate = array[position_variable.name].variable
        values: Any = coordinate.values.ravel()
        if values.size and hasattr(values[0], "calendar"):
            values = xr.CFTimeIndex(values).asi8 / 1e6
        dimensions = position_variable.dimensions
        seconds = convert_to_seconds(values, len(values)).reshape([array.sizes[name] for name in dimensions])
        for other, scheme in find_quality_variables(position_variable, coordinates):
            failed_mask = scheme.compute_flags(other.values) & REJECTED > 0
            seconds = np.where(align_array(failed_mask, tuple(other.sizes), dimensions), np.nan, seconds)
    else:
        return None
    return frames.flatten_per_frame(xr.Variable(dimensions, seconds))


def _align_ancillary(key: str, ancillary: Any, array: xr.DataArray, structure: Structure) -> xr.DataArray | None:
    """Return `ancillary`, the argument of `fill` named `key`, with the dimension names of `array`.

    An unlabelled array has either the shape of `array` or one entry per frame.
    """
    if ancillary is None:
        return None
    if not isinstance(ancillary, xr.DataArray):
        frame_shape = (array.sizes[structure.frame_dimension],)
        dimensions_by_shape: dict[Any, tuple[Hashable, ...]] = {
            frame_shape: (structure.frame_dimension,),
            array.shape: array.dims,
        }
        if (shape := np.shape(ancillary)) not in dimensions_by_shape:
            raise InputError(f"{key} must be shaped {' or '.join(map(str, dimensions_by_shape))}, not {shape}")
        ancillary = xr.DataArray(ancillary, dims=dimensions_by_shape[shape])
    try:
        return xr.align(ancillary, array, join="exact", copy=False)[0].broadcast_like(array).transpose(*array.dims)
    except ValueError as error:
        raise InputError(f"{key} must have the same dimensions and coordinates as samples") from error


def _compute_input_flags(
    array: xr.DataArray,
    structure: Structure,
    earlier_flags: xr.DataArray | None,
    nodata: tuple[float, ...],
    qualifiers: list[tuple[Variable, QualityScheme]],
) -> Any:
    """Return `earlier_flags` with those of missing samples, QC codes and padding added. Dask data stays lazy."""
    samples = array.variable
    dimensions = [structure.frame_dimension, *filter(None, [structure.channel_dimension])]
    is_reversed = padding.has_padding(structure) and padding.is_reversed(structure)

    def compute_flags(values: Array, input_flags: Array, *codes: Array) -> Array:
        missing_mask = ~np.isfinite(values) | (arrays.match_nodata(values, nodata) if nodata else False)
        flags = arrays.cast_flags(input_flags, "flags") | missing_mask * np.uint8(UNFILLED)
        if qualifiers:
            quality_flags = [scheme.compute_flags(code) for code, (_, scheme) in zip(codes, qualifiers, strict=True)]
            flags = np.where(flags, flags, np.maximum.reduce(quality_flags))
        if padding.has_padding(structure) and flags.any():
            series = flags.reshape(-1, *flags.shape[-len(dimensions) :], *[1] * (2 - len(dimensions)))
            flags = padding.exclude_padding(series, structure.is_surface, is_reversed).reshape(flags.shape)
        return flags

    inputs = [xr.Variable((), np.uint8(0)) if earlier_flags is None else earlier_flags.variable]
    inputs += [array[other.name].variable for other, _ in qualifiers]
    return xr.apply_ufunc(
        compute_flags,
        samples,
        *(variable.set_dims(samples.sizes) for variable in inputs),
        input_core_dims=[dimensions * padding.has_padding(structure)] * (1 + len(inputs)),
        output_core_dims=[dimensions * padding.has_padding(structure)],
        dask="parallelized",
        output_dtypes=[np.uint8],
        dask_gufunc_kwargs={"allow_rechunk": True},
    )


def _assign_fill_codes(codes: Any, scheme: QualityScheme, fill_mask: Any) -> Any:
    """Return the QC `codes` with the code of a fill at `fill_mask`."""
    fill_mask = fill_mask.squeeze([name for name in fill_mask.dims if name not in codes.dims])
    updated_codes = xr.apply_ufunc(
        scheme.update_codes, codes, fill_mask, dask="parallelized", output_dtypes=[codes.dtype]
    )
    return codes.copy(data=updated_codes.transpose(*codes.dims).data)
