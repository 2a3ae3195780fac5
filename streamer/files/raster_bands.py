"""Determines what each band of a GDAL dataset holds. Bands are numbered from 1.

A band's description is free text, so a band holds our flags, standard deviations or originals only if it has our tag.
"""

from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio.shutil
from rasterio.enums import ColorInterp
from rasterio.io import MemoryFile

from streamer.files.block import ANCILLARY_GETTERS
from streamer.flags import ALL_FLAGS, UNFILLED
from streamer.types import ChannelSpec

ANCILLARY_TAG = "STREAMER_ANCILLARY"
"""The key of a band's metadata whose value is its kind, a key of `ANCILLARY_GETTERS`."""
CATEGORICAL_TAGS = {"LAYER_TYPE": "thematic"}
"""GDAL's metadata for a band of classes."""

_TEXT_FIELD_TYPE = "2"  # GDAL's GFT_String


def find_ancillary_bands(dataset: Any) -> dict[str, int]:
    """Return, by kind, the bands that describe the first band's values. An uncertainty may be another program's."""
    kinds = {band: dataset.tags(band).get(ANCILLARY_TAG) for band in dataset.indexes[1:]}
    if not any(kinds.values()) and _is_untagged_output(dataset):
        kinds = dict(enumerate(dataset.descriptions[1:], 2))
    bands = {str(kind): band for band, kind in kinds.items() if kind in ANCILLARY_GETTERS}
    for band in kinds:
        if (dataset.descriptions[band - 1] or "").lower() == "uncertainty":
            bands.setdefault("uncertainty", band)
    return bands


def _is_untagged_output(dataset: Any) -> bool:
    """Return whether `dataset` has the exact form of the outputs of earlier releases, which had no tag."""
    descriptions = dataset.descriptions[1:]
    if descriptions[:2] != ("flag", "std") or not {*descriptions} <= ANCILLARY_GETTERS.keys():
        return False
    return np.isnan(dataset.nodata or 0) and all(
        np.isin(flags, range(ALL_FLAGS + 1)).all()
        and np.array_equal(flags.astype(int) & UNFILLED > 0, np.isnan(values))
        for values, flags in (dataset.read((1, 2), window=window) for _, window in dataset.block_windows(1))
    )


def create_band_spec(dataset: Any, band: int) -> ChannelSpec:
    bit_depth = int(dataset.tags(band, "IMAGE_STRUCTURE").get("NBITS", 0))
    is_bit_limited = bit_depth and dataset.dtypes[band - 1].startswith("uint") and not is_scaled(dataset, band)
    return ChannelSpec(
        dataset.descriptions[band - 1] or "",
        dataset.units[band - 1] or ("m" if dataset.driver == "BAG" else ""),
        type="categorical" if _is_categorical(dataset, band) else None,
        storage_range=(0, 2**bit_depth - 1) if is_bit_limited else (-np.inf, np.inf),
    )


def is_scaled(dataset: Any, band: int) -> bool:
    return (dataset.scales[band - 1], dataset.offsets[band - 1]) != (1, 0)


def get_band_tags(dataset: Any, band: int) -> dict[str, str]:
    """Return the tags of `band` that remain valid after a repair."""
    return {key: value for key, value in dataset.tags(band).items() if not key.startswith("STATISTICS_")}


def _is_categorical(dataset: Any, band: int) -> bool:
    return (
        dataset.colorinterp[band - 1] == ColorInterp.palette
        or CATEGORICAL_TAGS.items() <= dataset.tags(band).items()
        or has_class_names(dataset, band)
    )


def has_class_names(dataset: Any, band: int) -> bool:
    """Return whether `band` has names for its values. An attribute table of numbers is a histogram."""
    with MemoryFile(ext=".vrt") as file:  # rasterio has no other access to attribute tables and category names
        rasterio.shutil.copy(dataset, file.name, "VRT")
        element = ElementTree.fromstring(file.read()).findall("VRTRasterBand")[band - 1]
    paths = "CategoryNames", f"GDALRasterAttributeTable/FieldDefn[Type='{_TEXT_FIELD_TYPE}']"
    return any(element.find(path) is not None for path in paths)
