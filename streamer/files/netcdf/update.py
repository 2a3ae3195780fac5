"""Writes repairs into a copy of a netCDF file.

Only flagged samples change, and only variables with flagged samples gain ancillary variables. A fill also
changes its QC code.
"""

import math
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from streamer.containers.quality import QualityScheme
from streamer.errors import InputError
from streamer.files.block import FileBlock, get_originals, get_std
from streamer.files.netcdf.ancillary import add_ancillary_variable, find_ancillary_variables, open_writable_dataset
from streamer.files.netcdf.dataset import VariableReader
from streamer.files.netcdf.slabs import Slab
from streamer.files.netcdf.variables import Packing, is_numeric
from streamer.files.reader import split_frames
from streamer.flags import FILLED, REJECTED, UNFILLED
from streamer.types import Array, Flags, Mask


def update_netcdf(path: Path, reader: VariableReader, blocks: Iterable[FileBlock]) -> None:
    """Write the repaired `blocks` of one part into `path`. The call for the first part copies the input there."""
    if not path.exists():
        shutil.copyfile(reader.path, path)
    with open_writable_dataset(path, "r+") as dataset:
        for slab, block in zip(reader.iter_slabs(), blocks, strict=True):
            if "inserted" in block.ancillary_arrays:
                raise InputError(f"{reader.path}: frames cannot be inserted into a netCDF file; write .csv or .npy")
            if block.flags is None:
                continue
            arrays = block.samples, block.flags, get_std(block), get_originals(block)
            variable_arrays = zip(*(np.hsplit(array, len(reader.variables)) for array in arrays), strict=True)
            for variable, (samples, flags, std, originals) in zip(reader.variables, variable_arrays, strict=True):
                if flags.any():
                    fill_mask = _update_variable(dataset[variable.path], slab, samples, flags, std, originals)
                    for qualifier in variable.qualifiers:
                        if qualifier.takes_fill_codes and fill_mask.any():
                            _update_codes(dataset[qualifier.path], slab, qualifier.scheme, fill_mask)


def _update_variable(variable: Any, slab: Slab, samples: Array, flags: Flags, std: Array, originals: Array) -> Mask:
    """Write the repairs to `slab` of `variable`, and return the mask of the new fills.

    An earlier fill, ours or one that a QC code declares, is not rewritten, since repacking could change it.
    """
    packing, ancillary_by_kind = Packing(variable), find_ancillary_variables(variable)
    packed_values = slab.read(variable)
    missing_mask, unfilled_mask = packing.compute_missing_mask(packed_values), flags & UNFILLED > 0
    changed_mask = missing_mask | (packing.unpack_values(packed_values.copy())[0] != samples)
    earlier_flags = slab.read(ancillary_by_kind["flag"]) if "flag" in ancillary_by_kind else np.uint8(0)
    newly_flagged_mask = (flags & FILLED > 0) & (earlier_flags & FILLED == 0)
    fill_mask = ((flags & FILLED > 0) & changed_mask) | (newly_flagged_mask & (flags & REJECTED > 0))
    packed_values[fill_mask] = packing.pack_values(samples[fill_mask])
    if packed_values.dtype.kind == "f":
        packed_values[unfilled_mask & ~missing_mask] = getattr(variable, "_FillValue", np.nan)
    elif len(packing.nodata_values):
        packed_values[unfilled_mask & ~missing_mask] = packing.nodata_values[0]
    slab.write(variable, packed_values)

    updates = {
        "flag": (flags, flags > 0),
        "std": (std, fill_mask | unfilled_mask | newly_flagged_mask),
        "original": (originals, ~np.isnan(originals)),
    }
    if "uncertainty" in ancillary_by_kind and ancillary_by_kind["uncertainty"].dtype.kind == "f":
        updates["uncertainty"] = std, fill_mask
    for kind, (values, update_mask) in updates.items():
        if update_mask.any():
            ancillary = (
                ancillary_by_kind[kind]
                if kind in ancillary_by_kind
                else _add_default_ancillary(variable, kind, packing.dtype)
            )
            slab.write(ancillary, np.where(update_mask, values, slab.read(ancillary)))
    return fill_mask


def _update_codes(variable: Any, slab: Slab, scheme: QualityScheme, fill_mask: Mask) -> None:
    """Give the fills at `fill_mask` their code in the QC `variable`, or else its fill value."""
    codes, empty_code = slab.read(variable), -1
    if is_numeric(variable):
        packing = Packing(variable)
        codes[fill_mask & packing.compute_missing_mask(codes)] = 0  # so that its bits are not read as flags
        empty_code = next(iter(packing.nodata_values), empty_code)
    slab.write(variable, scheme.update_codes(codes, fill_mask, empty_code))


def _add_default_ancillary(variable: Any, kind: str, dtype: np.dtype[Any]) -> Any:
    """Create an ancillary variable of `variable` that is all zero, or all NaN if `kind` is "original"."""
    prefix = variable.name
    while f"{prefix}_{kind}" in variable.group().variables:  # the file's own quality codes may use the name
        prefix += "_repair"
    ancillary = add_ancillary_variable(variable, kind, f"{prefix}_{kind}", dtype)
    if kind != "original":
        for frame_slice in split_frames(variable.shape[0], math.prod(variable.shape[1:])):
            ancillary[frame_slice] = 0
    return ancillary
