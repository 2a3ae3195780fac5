"""Reads a part of a netCDF file: series whose frames are concatenated, or one surface of a stack."""

import copy
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamer import limits
from streamer.containers.arrays import cast_flags
from streamer.containers.labeled import padding
from streamer.containers.labeled.attributes import create_channel_specs
from streamer.containers.labeled.structure import align_array, compute_series_ids
from streamer.errors import InputError, escape_text
from streamer.files.block import FileBlock, check_exact_as_double
from streamer.files.metadata import Metadata, MetadataItems, select_present
from streamer.files.netcdf.ancillary import find_ancillary_variables, open_dataset
from streamer.files.netcdf.geometry import infer_geometry
from streamer.files.netcdf.metadata import list_file_metadata
from streamer.files.netcdf.parts import DataVariable, Part, find_parts
from streamer.files.netcdf.slabs import Slab, split_into_slabs
from streamer.files.netcdf.variables import Packing, get_attribute, parse_time_units
from streamer.files.reader import Reader, ReadOptions, check_size, translate_parse_errors
from streamer.flags import FILLED, REJECTED, UNFILLED
from streamer.types import Array, ChannelSpec, Flags, Layout, Samples


class VariableReader(Reader):
    supported_options = ("columns", "time", "id_column", "dimensions")
    frame_count: int

    def __init__(self, path: Path, options: ReadOptions, dataset: Any, part: Part) -> None:
        """Read `part` of the open `dataset`. For a stack of surfaces, `_split_stack` gives the readers to use."""
        super().__init__(path, options)
        self.structure, self.variables = structure, variables = part.structure, part.variables
        first_variable, sizes = dataset[variables[0].path], variables[0].description.sizes
        stack_dimensions = structure.series_dimensions if structure.is_surface else ()
        self._stack_sizes = {name: size for name, size in sizes.items() if name in stack_dimensions}
        self._stack_index: dict[str, int] = {}
        self._file_metadata: MetadataItems = {}
        self._sizes = {name: sizes[name] for name in structure.dimensions if name not in stack_dimensions}
        channel_count = sizes.get(structure.channel_dimension or "", 1)
        self.frame_count = math.prod(self._sizes.values()) // channel_count
        dtype = np.result_type(*(Packing(dataset[variable.path]).dtype for variable in variables))
        check_size(path, math.prod(sizes.values()) // channel_count, channel_count * len(variables), dtype)

        position_variable = structure.position_variable
        self._time_path = position_variable and part.paths[position_variable.name]
        self._time_qualifiers = part.position_qualifiers
        self._time_origin, self._time_unit = parse_time_units(dataset[self._time_path] if self._time_path else None)
        self.has_timestamps = structure.frame_axis.kind == "time"
        self._frame_ids = structure.compute_frame_ids()
        self._is_reversed = padding.has_padding(structure) and padding.is_reversed(structure)

        specs = tuple(
            spec
            for variable_path, description, _ in variables
            for spec in create_channel_specs(
                description, structure, Packing(dataset[variable_path]).packed_dtype, description.attributes
            )
        )
        has_names = len(specs) == channel_count * len(variables)
        self.layout = Layout(
            channel_count * len(variables),
            dtype,
            float(getattr(first_variable.group(), "frames_per_second", 0)) or None,
            channels=specs if has_names else (),
            time_name=position_variable.name if position_variable else "",
            has_dates=self._time_origin is not None,
            quantity=ChannelSpec() if has_names else specs[0],
            series_name="_".join(name for name in structure.series_names if name not in stack_dimensions),
        )
        part_path = f"{first_variable.group().path}/{'_'.join(structure.dimensions)}"
        self.part_name = (variables[0].path if structure.channel_dimension else part_path).lstrip("/")
        self.default_profile = get_attribute(first_variable, "repair_profile") or structure.default_profile
        if structure.is_surface and not self.has_timestamps:
            self.geometry = infer_geometry(first_variable, tuple(self._sizes))

    @classmethod
    def create_part_readers(cls, path: Path, options: ReadOptions) -> list[Self]:
        with translate_parse_errors(path, "netCDF"), open_dataset(path) as dataset:
            try:
                parts = find_parts(dataset, options)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            readers = [reader for part in parts for reader in cls(path, options, dataset, part)._split_stack()]
            for reader in readers[:1]:
                reader._file_metadata = list_file_metadata(dataset, parts)
        return sorted(readers, key=lambda reader: -reader.frame_count * reader.layout.channel_count)

    def _split_stack(self) -> Iterator[Self]:
        """Yield a reader for each surface of the stack, or one reader if the part is not a stack."""
        if math.prod(self._stack_sizes.values()) > limits.MAX_FILE_CHANNELS:
            raise InputError(
                f'{self.path}: "{escape_text(self.part_name)}" is a stack of over {limits.MAX_FILE_CHANNELS:,} grids'
            )
        for index in np.ndindex(*self._stack_sizes.values()):
            reader = copy.copy(self)
            reader._stack_index = dict(zip(self._stack_sizes, index, strict=True))
            reader.part_name = "_".join([self.part_name, *map(str, index)])
            yield reader

    def describe_structure(self) -> list[str]:
        return self.structure.describe_axes()

    def list_metadata(self) -> MetadataItems:
        series_metadata = Metadata.TEXT_TABLE | Metadata.NETCDF
        series_items = select_present([(self.layout.series_name, "the boundaries of the series", series_metadata)])
        return super().list_metadata() | series_items | self._file_metadata

    def arrange_mask(self, mask: Any) -> Any:
        stored_sizes = {name: size for name, size in self.variables[0].description.sizes.items() if name in self._sizes}
        if len(mask.shape) == 1 or mask.shape != tuple(stored_sizes.values()):
            return mask
        return align_array(mask[:], tuple(stored_sizes), tuple(self._sizes)).reshape(self.frame_count, -1)

    def iter_slabs(self) -> Iterator[Slab]:
        """Yield the slab of each block."""
        has_channels = self.structure.channel_dimension is not None
        return split_into_slabs(self._sizes, has_channels, self._stack_index, len(self.variables))

    def __iter__(self) -> Iterator[FileBlock]:
        with translate_parse_errors(self.path, "netCDF"), open_dataset(self.path) as dataset:
            variables = [_OpenVariable(dataset, variable) for variable in self.variables]
            ancillary_kinds = ("original",) if self.layout.names else ("original", "uncertainty")
            has_quality_codes = any(variable.qualifiers for variable in self.variables)
            for slab in self.iter_slabs():
                variable_arrays = [variable.read_arrays(self.path, slab) for variable in variables]
                samples, flags, std = (_stack_channels(variable_arrays, key, 0) for key in ("samples", "flags", "std"))
                ancillary = {
                    key: array
                    for key in ancillary_kinds
                    if (array := _stack_channels(variable_arrays, key, np.nan)) is not None
                }
                if has_quality_codes:  # a writer fixes its arrays at the first block, and a later one may have failures
                    ancillary.setdefault("original", np.full(samples.shape, np.nan, np.float32))
                yield FileBlock(
                    self.layout,
                    samples,
                    None if flags is None else self._exclude_padding(flags),
                    std,
                    self._read_times(dataset, slab),
                    series_ids=self._compute_series_ids(slab),
                    ancillary_arrays=ancillary,
                )

    def _read_times(self, dataset: Any, slab: Slab) -> Samples | None:
        if not self._time_path:
            return None
        variable = dataset[self._time_path]
        times = Packing(variable).unpack_floats(slab.read_per_frame(variable)) * self._time_unit
        for path, scheme, _ in self._time_qualifiers:
            times[scheme.compute_flags(_read_codes(slab, dataset[path])[:, 0]) & REJECTED > 0] = np.nan
        return times + (self._time_origin or 0)

    def _compute_series_ids(self, slab: Slab) -> Array | None:
        if self.structure.is_surface or not self.structure.series_dimensions:
            return None if self._frame_ids is None else self._frame_ids[slab.outer_slice]
        series_length = self._sizes[self.structure.frame_dimension]
        series_count = slab.frame_count // series_length
        first_series = series_count // (slab.outer_slice.stop - slab.outer_slice.start) * slab.outer_slice.start
        return compute_series_ids(first_series + np.arange(series_count), self._frame_ids, series_length)

    def _exclude_padding(self, flags: Flags) -> Flags:
        if not padding.has_padding(self.structure):
            return flags
        is_surface = self.structure.is_surface
        series_shape = -1, len(flags) if is_surface else self._sizes[self.structure.frame_dimension], flags.shape[1]
        return padding.exclude_padding(flags.reshape(series_shape), is_surface, self._is_reversed).reshape(flags.shape)

    def check_lossless_cast(self) -> None:
        """Check the integer variables of a series, which are promoted to floats if any other variable is a float."""
        with translate_parse_errors(self.path, "netCDF"), open_dataset(self.path) as dataset:
            for variable in (dataset[entry.path] for entry in self.variables):
                if (packing := Packing(variable)).dtype.kind != self.layout.dtype.kind == "f":
                    for slab in self.iter_slabs():
                        check_exact_as_double(
                            packing.unpack_values(slab.read(variable))[0],
                            f'{self.path}: "{escape_text(variable.name)}"',
                        )


class _OpenVariable:
    """A variable of measurements. Its packing and ancillary variables are cached, since attributes are slow to read."""

    def __init__(self, dataset: Any, data_variable: DataVariable) -> None:
        self._variable = variable = dataset[data_variable.path]
        self._packing, self._ancillary = Packing(variable), find_ancillary_variables(variable)
        self._qualifiers = [(dataset[qualifier.path], qualifier.scheme) for qualifier in data_variable.qualifiers]

    def read_arrays(self, path: Path, slab: Slab) -> dict[str, Array]:
        """Return the "samples" in `slab`, and those of "flags", "std", "uncertainty" and "original" that exist."""
        samples, missing_mask = self._packing.unpack_values(slab.read(self._variable))
        flags = missing_mask.view(np.uint8) * np.uint8(UNFILLED)
        if (flag_variable := self._ancillary.get("flag")) is not None:
            flags |= cast_flags(
                np.nan_to_num(slab.read(flag_variable)), f'{path}: the variable "{escape_text(flag_variable.name)}"'
            )
        if self._qualifiers:
            quality_flags = [scheme.compute_flags(_read_codes(slab, variable)) for variable, scheme in self._qualifiers]
            np.copyto(flags, np.maximum.reduce(quality_flags), where=flags == 0)
        arrays = {
            kind: Packing(ancillary).unpack_floats(slab.read(ancillary))
            for kind, ancillary in self._ancillary.items()
            if kind != "flag"
        }
        if "uncertainty" in arrays:
            arrays["std"] = np.where(flags & FILLED, arrays.get("std", np.nan), arrays["uncertainty"])
        return arrays | {"samples": samples} | ({"flags": flags} if np.count_nonzero(flags) else {})


def _read_codes(slab: Slab, variable: Any) -> Array:
    """Return the QC codes of `variable` in `slab`. Numbers are returned as floats, with NaN where there is no code."""
    codes = slab.read(variable)
    return Packing(variable).unpack_floats(codes) if codes.dtype.kind in "iuf" else codes


def _stack_channels(variable_arrays: list[dict[str, Array]], key: str, default_value: float) -> Any:
    """Return the arrays `key` of all variables side by side, with `default_value` for a variable that lacks it.

    Return None if every variable lacks it.
    """
    if not any(key in arrays for arrays in variable_arrays):
        return None
    if len(variable_arrays) == 1:
        return variable_arrays[0][key]
    default_array = np.full(variable_arrays[0]["samples"].shape, default_value, np.min_scalar_type(default_value))
    return np.array([arrays.get(key, default_array)[:, 0] for arrays in variable_arrays]).T
