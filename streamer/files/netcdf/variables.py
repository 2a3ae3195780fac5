"""Interprets a variable's CF attributes: its packing and its time units."""

from contextlib import suppress
from typing import Any

import numpy as np

from streamer.containers.arrays import cast_estimates
from streamer.errors import require_extra
from streamer.files.block import get_missing_value
from streamer.times import SECONDS_PER_UNIT, UNIX_EPOCH
from streamer.types import Array, Mask, Samples

with require_extra("netcdf", "a netCDF file"):
    import netCDF4

_GREGORIAN_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")


def get_attribute(variable: Any, name: str) -> str:
    """Return the attribute `name` of `variable` as a string, which is empty if there is no such attribute."""
    return str(getattr(variable, name, ""))


class Packing:
    """Converts between a variable's stored (packed) values and its physical values.

    A value outside `valid_min` or `valid_max` is treated as a measurement.
    """

    def __init__(self, variable: Any) -> None:
        kind, itemsize = variable.dtype.kind, variable.dtype.itemsize
        self._scale = float(getattr(variable, "scale_factor", 1))
        self._offset = float(getattr(variable, "add_offset", 0))
        is_unsigned = kind == "i" and get_attribute(variable, "_Unsigned").lower() == "true"
        self.packed_dtype = np.dtype(f"{'u' if is_unsigned else kind}{itemsize}")
        self._is_scaled = (self._scale, self._offset) != (1, 0)
        self.dtype = np.dtype(np.float64) if self._is_scaled else self.packed_dtype

        attribute_values: list[Any] = [
            variable.getncattr(key) for key in ("_FillValue", "missing_value") if key in variable.ncattrs()
        ]
        # In 8-bit types and uint16, netCDF's default fill value is a common measurement.
        if "_FillValue" not in variable.ncattrs() and itemsize > 1 and (kind, itemsize) != ("u", 2):
            attribute_values.append(netCDF4.default_fillvals[f"{kind}{itemsize}"])
        if (kind, itemsize) == ("i", 8):
            attribute_values.append(np.iinfo(np.int64).min)  # xarray writes NaT as this, and does not declare it
        self.nodata_values = np.hstack(
            [
                np.empty(0, variable.dtype),
                *(_cast_nodata(v, variable.dtype, self.packed_dtype) for v in attribute_values),
            ]
        )
        """The packed values that mark a missing sample."""

    def compute_missing_mask(self, packed_values: Array) -> Mask:
        missing_mask = ~np.isfinite(packed_values)
        for value in self.nodata_values[np.isfinite(self.nodata_values)]:
            missing_mask |= packed_values == value
        return missing_mask

    def unpack_values(self, packed_values: Array) -> tuple[Array, Mask]:
        """Return the physical values and the mask of missing ones, which are set to NaN, or to 0 for integers.

        `packed_values` may be modified in place.
        """
        values, missing_mask = (
            packed_values.astype(self.packed_dtype, copy=False),
            self.compute_missing_mask(packed_values),
        )
        if self._is_scaled:
            values = values.astype(np.float64) * self._scale + self._offset
        if missing_mask.any():
            values[missing_mask] = get_missing_value(values.dtype)
        return values, missing_mask

    def pack_values(self, values: Array) -> Array:
        """Return `values` packed for storage. An integer that would equal a no-data value is changed by 1."""
        unscaled_values = (values.astype(np.float64) - self._offset) / self._scale
        packed_values = cast_estimates(unscaled_values, self.packed_dtype).astype(self.packed_dtype)
        if self.packed_dtype.kind != "f":
            nodata_mask = self.compute_missing_mask(packed_values.astype(self.nodata_values.dtype))
            packed_values[nodata_mask] = np.where(
                packed_values[nodata_mask] > 0, packed_values[nodata_mask] - 1, packed_values[nodata_mask] + 1
            )
        return packed_values.astype(self.nodata_values.dtype)

    def unpack_floats(self, packed_values: Array) -> Samples:
        """Return `packed_values` unpacked to doubles, with NaN for missing values."""
        values, missing_mask = self.unpack_values(packed_values)
        return np.where(missing_mask, np.nan, values.astype(np.float64, copy=False))


def _cast_nodata(attribute_value: Any, dtype: np.dtype[Any], packed_dtype: np.dtype[Any]) -> Array:
    """Return the no-data values in `attribute_value` that the stored `dtype` can represent."""
    nodata = np.ravel(attribute_value)
    if dtype.kind != "f" and nodata.dtype.kind in "iuf":  # cast to an integer, NaN or 1e20 would match a measurement
        in_range_mask = (nodata >= np.iinfo(dtype).min) & (nodata <= np.iinfo(packed_dtype).max)
        nodata = nodata[in_range_mask & (nodata == np.floor(nodata))]
    return nodata.astype(dtype)


def read_floats(variable: Any) -> Samples:
    """Return all of `variable` unpacked to doubles, with NaN for missing values."""
    return Packing(variable).unpack_floats(variable[...])


def is_numeric(variable: Any) -> bool:
    return isinstance(variable.datatype, np.dtype) and variable.dtype.kind in "iuf"


def parse_time_units(time_variable: Any) -> tuple[float | None, float]:
    """Return the origin of `time_variable` in Unix time, and its unit in seconds.

    The origin is None unless the times are Gregorian dates.
    """
    unit, _, origin = get_attribute(time_variable, "units").partition(" since ")
    unit_seconds = SECONDS_PER_UNIT.get(unit.strip().lower())
    calendar: Any = get_attribute(time_variable, "calendar").lower() or "standard"
    if origin and unit_seconds and calendar in _GREGORIAN_CALENDARS:
        with suppress(ValueError):  # the origin is not a date, as in "seconds since launch"
            return -float(netCDF4.date2num(UNIX_EPOCH, f"seconds since {origin}", calendar)), unit_seconds
    return None, unit_seconds or 1.0
