"""Reads rasters, and writes GeoTIFF and PNG, through GDAL. A row of cells is a frame.

An output GeoTIFF has the values in its first band, followed by bands with the descriptions "flag" and "std", and our tag. All bands
of a TIFF share one dtype, so it is the smallest float that represents the values exactly. The no-data value is NaN.
"""

import ctypes
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamer.containers.arrays import cast_flags
from streamer.errors import InputError, require_extra
from streamer.files.atomic import reraise_as_os_error
from streamer.files.block import (
    ANCILLARY_GETTERS,
    FileBlock,
    enumerate_blocks,
    get_exact_float_dtype,
    get_flags,
    get_float_samples,
    get_missing_value,
    list_ancillary_kinds,
)
from streamer.files.metadata import Metadata, MetadataItems, select_present
from streamer.files.npy import AppendableArray
from streamer.files.raster_drivers import RASTER_DRIVERS
from streamer.files.reader import RasterGeometry, Reader, ReadOptions, check_size, translate_parse_errors
from streamer.files.sidecars import SidecarReader, get_sidecar_path, tee_originals
from streamer.flags import UNFILLED
from streamer.types import Array, Layout

with require_extra("raster", "a raster"):
    import rasterio
    import rasterio.warp
    from rasterio.enums import ColorInterp, MaskFlags
    from rasterio.windows import Window

    from streamer.files import raster_bands

_CACHE_BYTES = 32 << 20


@contextmanager
def _configure_gdal() -> Iterator[None]:
    """Limit GDAL's cache, which defaults to 5% of memory, and allow images that are not georeferenced."""
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        yield


def _open_raster(path: Path) -> closing[Any]:
    """Open `path` for reading.

    The dataset is wrapped in `closing`, because its own context manager pushes a GDAL environment onto a stack, which a
    generator would pop out of order.
    """
    if {"BAG", "S102"}.intersection(drivers := RASTER_DRIVERS[path.suffix.lower()]):
        _disable_hdf5_error_output()
    with translate_parse_errors(path, " or ".join(drivers)), _configure_gdal():
        return closing(rasterio.DatasetReader(path.absolute(), driver=list(drivers)))


def _disable_hdf5_error_output() -> None:
    """Stop HDF5 from printing its error stack for a corrupt file. GDAL has no option for this."""
    with suppress(AttributeError):  # Windows does not resolve symbols through a library's dependencies
        ctypes.CDLL(rasterio._base.__file__).H5Eset_auto2(ctypes.c_int64(0), None, None)


class RasterReader(Reader):
    """Reads one band of a raster. Bands are numbered from 1."""

    default_profile, supported_options = "grid", ("columns",)

    def __init__(
        self, path: Path, options: ReadOptions, dataset: Any, band: int, ancillary_bands: dict[str, int]
    ) -> None:
        super().__init__(path, options)
        self._band, self.part_name, self.frame_count = band, f"band{band}", dataset.height
        self._ancillary_bands = ancillary_bands if band == 1 else {}
        self.is_compressed = dataset.compression is not None
        if not dataset.dtypes[band - 1].startswith(("int", "uint", "float")):
            raise InputError(f"{path}: band {band} has dtype {dataset.dtypes[band - 1]}; expected real numbers")
        dtype = np.dtype(np.float64 if raster_bands.is_scaled(dataset, band) else dataset.dtypes[band - 1])
        check_size(path, dataset.height, dataset.width, dtype)
        self.layout = Layout(dataset.width, dtype, quantity=raster_bands.create_band_spec(dataset, band))
        self.palette = dataset.colormap(band) if dataset.colorinterp[band - 1] == ColorInterp.palette else None
        (self.control_points, self.control_point_crs), self.rpcs = dataset.gcps, dataset.rpcs
        if dataset.crs or not dataset.transform.is_identity:
            self.geometry = RasterGeometry(tuple(dataset.transform)[:6], dataset.crs.to_wkt() if dataset.crs else "")
        self.tags, self.band_tags = dataset.tags(), raster_bands.get_band_tags(dataset, band)
        self._has_class_names = raster_bands.has_class_names(dataset, band)
        self._is_bag = dataset.driver == "BAG"
        self._sidecars = SidecarReader(path, dataset.height, dataset.width) if dataset.driver == "PNG" else None

    @classmethod
    def create_part_readers(cls, path: Path, options: ReadOptions) -> list[Self]:
        with _open_raster(path) as dataset, translate_parse_errors(path, dataset.driver), _configure_gdal():
            if dataset.driver == "PNG" and dataset.count > 2:
                raise InputError(f"{path}: is a colour image; only greyscale images and numeric grids can be filled")
            ancillary_bands = raster_bands.find_ancillary_bands(dataset)
            data_bands = [
                band
                for band in dataset.indexes
                if band not in ancillary_bands.values() and dataset.colorinterp[band - 1] != ColorInterp.alpha
            ]
            names_by_band = {band: {str(band), dataset.descriptions[band - 1]} for band in data_bands}
            selected_bands = [band for band, names in names_by_band.items() if names & {*options.columns}]
            if {*options.columns}.difference(*names_by_band.values()) or not data_bands:
                raise InputError(
                    f"{path}: no such band; the data bands are {', '.join(map(str, data_bands)) or 'none'}"
                )
            return [cls(path, options, dataset, band, ancillary_bands) for band in selected_bands or data_bands]

    def __iter__(self) -> Iterator[FileBlock]:
        with _open_raster(self.path) as dataset:
            for row_slice in self.iter_block_slices():
                with translate_parse_errors(self.path, dataset.driver), _configure_gdal():
                    block = self._read_block(dataset, row_slice)
                yield block

    def describe_structure(self) -> list[str]:
        ancillary_phrases = [f"{kind} from band {band}" for kind, band in self._ancillary_bands.items()]
        return ["no times", "filled along rows and columns", *ancillary_phrases]

    def list_metadata(self) -> MetadataItems:
        raster_formats = Metadata.GEOTIFF | Metadata.PNG
        candidates = [
            (self.control_points, "the control points", Metadata.NONE if self.geometry else raster_formats),
            (self.rpcs, "the RPCs", raster_formats),
            (self.palette, "the palette", Metadata.PNG if self.layout.dtype == np.uint8 else Metadata.NONE),
            (self._has_class_names, "the class names", Metadata.NONE),
            (self.tags.keys() - {"AREA_OR_POINT"}, "the tags", raster_formats),
            (self.band_tags, "the band's tags", Metadata.GEOTIFF),
            ("uncertainty" in self._ancillary_bands, "the uncertainty", Metadata.UNCERTAINTY),
            ("HAS_SUPERGRIDS" in self.tags, "the BAG's variable-resolution grids", Metadata.NONE),
            (self._is_bag, "the BAG's XML metadata", Metadata.NONE),
        ]
        return super().list_metadata() | select_present(candidates)

    def _read_block(self, dataset: Any, row_slice: slice) -> FileBlock:
        window = Window(0, row_slice.start, dataset.width, row_slice.stop - row_slice.start)
        samples = _read_band(dataset, self._band, window)
        ancillary = {kind: _read_ancillary_band(dataset, band, window) for kind, band in self._ancillary_bands.items()}
        block = FileBlock(self.layout, samples, std=ancillary.pop("std", None), ancillary_arrays=ancillary)
        if "flag" in ancillary:
            block.flags = cast_flags(np.nan_to_num(ancillary.pop("flag")), f'{self.path}: the band "flag"')
        if "uncertainty" in ancillary:
            block.std = ancillary["uncertainty"]
        if self._sidecars:
            self._sidecars.attach_arrays(block, row_slice)
        if MaskFlags.all_valid not in dataset.mask_flag_enums[self._band - 1]:
            missing_mask = dataset.read_masks(self._band, window=window) == 0
            block.flags = missing_mask * np.uint8(UNFILLED) | get_flags(block)
            samples[missing_mask] = get_missing_value(samples.dtype)
        return block


def _read_band(dataset: Any, band: int, window: Window) -> Any:
    """Return the values of `band`, with its own scale and offset applied."""
    if not raster_bands.is_scaled(dataset, band):
        return dataset.read(band, window=window)
    return (
        dataset.read(band, window=window, out_dtype=np.float64) * dataset.scales[band - 1] + dataset.offsets[band - 1]
    )


def _read_ancillary_band(dataset: Any, band: int, window: Window) -> Array:
    return np.where(dataset.read_masks(band, window=window), _read_band(dataset, band, window), np.float32(np.nan))


def transform_points(path: Path, points: Array, source_crs: str, target_crs: str) -> Array:
    """Return the `points` of `path`, whose last axis is x and y, in `target_crs`."""
    with translate_parse_errors(path, "a grid in the input's coordinate system"), _configure_gdal():
        return np.transpose(rasterio.warp.transform(source_crs, target_crs, *points.reshape(-1, 2).T)).reshape(
            points.shape
        )


def write_geotiff(path: Path, reader: Reader, blocks: Iterable[FileBlock]) -> None:
    first_block = next(blocks := iter(blocks))
    kinds = list_ancillary_kinds(first_block)
    # For an uncompressed input, run-length encoding is enough to shrink the flags.
    options: dict[str, Any] = {"compress": "deflate", "zlevel": 1} if reader.is_compressed else {"compress": "packbits"}
    options |= {"nodata": np.nan, "interleave": "band", "bigtiff": "if_safer"}
    with _create_raster(path, reader, 1 + len(kinds), get_exact_float_dtype(reader.layout.dtype), **options) as dataset:
        dataset.descriptions = band_names = [reader.layout.quantity.name or "value", *kinds]
        dataset.units = ["" if name == "flag" else reader.layout.quantity.unit for name in band_names]
        if isinstance(reader, RasterReader):
            dataset.update_tags(1, **reader.band_tags)
        if reader.layout.quantity.type == "categorical":
            dataset.update_tags(1, **raster_bands.CATEGORICAL_TAGS)
        for band, kind in enumerate(kinds, 2):
            dataset.update_tags(band, **{raster_bands.ANCILLARY_TAG: kind})
        for window, block in _assign_windows(dataset, chain([first_block], blocks)):
            for band, values in enumerate(
                [get_float_samples(block), *(ANCILLARY_GETTERS[name](block) for name in kinds)], 1
            ):
                dataset.write(values.astype(dataset.dtypes[0], copy=False)[None], [band], window=window)


def write_png(path: Path, reader: Reader, blocks: Iterable[FileBlock]) -> None:
    layout = reader.layout
    if layout.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{path.name}: PNG cannot hold {layout.dtype} samples exactly; write .tif instead")
    flags = AppendableArray(get_sidecar_path(path, "flags"), np.dtype(np.uint8), (layout.channel_count,))
    with closing(flags), _create_raster(path, reader, 1, layout.dtype, write_metadata_as_text=True) as dataset:
        if isinstance(reader, RasterReader) and reader.palette and layout.dtype == np.uint8:
            dataset.write_colormap(1, reader.palette)
        for window, block in _assign_windows(dataset, tee_originals(path, blocks)):
            flags.append_frames(get_flags(block))
            dataset.write(block.samples, 1, window=window)


def _assign_windows(dataset: Any, blocks: Iterable[FileBlock]) -> Iterator[tuple[Window, FileBlock]]:
    """Yield each of `blocks` with the window of `dataset` that it is to be written to."""
    for row_slice, block in enumerate_blocks(blocks):
        if row_slice.stop > dataset.height:
            raise InputError(f"{Path(dataset.name).name}: a raster cannot store inserted frames; write .nc instead")
        yield Window(0, row_slice.start, dataset.width, len(block)), block


@contextmanager
def _create_raster(path: Path, reader: Reader, band_count: int, dtype: np.dtype[Any], **options: Any) -> Iterator[Any]:
    if reader.geometry:
        options |= {"transform": rasterio.Affine(*reader.geometry.transform), "crs": reader.geometry.crs or None}
    if isinstance(reader, RasterReader):
        options["rpcs"] = reader.rpcs
        if reader.control_points and not reader.geometry:  # a GeoTIFF cannot have both
            options |= {"gcps": reader.control_points, "crs": reader.control_point_crs or rasterio.CRS()}
    (driver,), width = RASTER_DRIVERS[path.suffix.lower()], reader.layout.channel_count
    with reraise_as_os_error(rasterio.errors.RasterioError, rasterio._err.CPLE_BaseError), _configure_gdal():
        with rasterio.open(path, "w", driver, width, reader.frame_count, band_count, dtype=dtype, **options) as dataset:
            if isinstance(reader, RasterReader):
                dataset.update_tags(**reader.tags)
            yield dataset
        # GDAL only logs a failure of its last writes, so read the last row back.
        with rasterio.open(path, driver=driver) as dataset:
            dataset.read(window=Window(0, dataset.height - 1, width, 1))
