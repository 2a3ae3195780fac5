"""Derives a grid's georeferencing from its CF coordinates and grid mapping."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from streamer.errors import require_extra
from streamer.files.netcdf.variables import get_attribute, is_numeric, read_floats
from streamer.files.reader import RasterGeometry

_SPACING_TOLERANCE = 0.01  # relative to the cell size; coordinates are often stored in single precision


def infer_geometry(variable: Any, dimensions: tuple[str, ...]) -> RasterGeometry | None:
    """Return the georeferencing of `variable`, or None unless `dimensions`, y and then x, have uniform coordinates."""
    siblings, axes = variable.group().variables, []
    for dimension in dimensions:
        if dimension not in siblings or siblings[dimension].ndim != 1 or not is_numeric(siblings[dimension]):
            return None
        centers = read_floats(siblings[dimension])
        spacing = (centers[-1] - centers[0]) / max(len(centers) - 1, 1)
        if not spacing or not np.allclose(np.diff(centers), spacing, rtol=_SPACING_TOLERANCE, atol=0):
            return None
        axes.append((spacing, centers[0] - spacing / 2))
    (cell_height, top), (cell_width, left) = axes
    mapping = siblings.get(get_attribute(variable, "grid_mapping").partition(":")[0])  # as in "crs: x y" (CF 5.6)
    is_geographic = re.match(r"degrees?_?e", get_attribute(siblings[dimensions[1]], "units"), re.IGNORECASE)
    crs = _read_crs(mapping) or ("EPSG:4326" if is_geographic else "")
    return RasterGeometry((cell_width, 0.0, left, 0.0, cell_height, top), crs)


def _read_crs(mapping: Any) -> str:
    """Return the well-known text of the grid mapping variable `mapping`, or "" if it is None or defines no CRS."""
    if wkt := get_attribute(mapping, "crs_wkt") or get_attribute(mapping, "spatial_ref"):
        return wkt
    if get_attribute(mapping, "grid_mapping_name"):
        with require_extra("netcdf", "a georeferenced netCDF file"):
            import pyproj

        with suppress(pyproj.exceptions.CRSError, KeyError):  # an unknown projection, or one that lacks a parameter
            return pyproj.CRS.from_cf(mapping.__dict__).to_wkt()
    return ""
