import dask.array as da
import numpy as np
import pytest
import rasterio
import xarray as xr

from streamer import InputError, files, fill
from streamer.jobs.fill import FillOptions, fill_file

TRANSFORM = rasterio.Affine(5, 0, 400_000, 0, -5, 5_000_000)
DEPTHS = (np.sin(np.arange(36) / 6) + np.cos(np.arange(30) / 8)[:, None]).astype(np.float32)
DEPTHS[4:7, 5:8] = DEPTHS[20:22, 25:28] = np.nan
DEPTHS[9, 9] = 80  # a structure, which is not a spike
LAND_MASK = np.zeros(DEPTHS.shape, np.bool_)
LAND_MASK[2:12, 3:12] = True
EXPECTED_FLAGS = np.isnan(DEPTHS) * (1 + LAND_MASK)


def write_raster(path, values, transform=TRANSFORM, crs="EPSG:32633"):
    with rasterio.open(path, "w", "GTiff", *values.shape[::-1], 1, crs, transform, values.dtype) as file:
        file.write(values, 1)
    return path


def fill_with_mask(mask_path, crs="EPSG:32633"):
    source, output = write_raster(mask_path.with_name("grid.tif"), DEPTHS, crs=crs), mask_path.with_name("out.tif")
    fill_file(source, output, FillOptions(settings={"despike": True}, exclude_mask=mask_path, self_check=False))
    return files.read_file(output)


def check_result(values, flags):
    assert np.array_equal(flags, EXPECTED_FLAGS)
    np.testing.assert_array_equal(values[LAND_MASK], DEPTHS[LAND_MASK])


def test_array_file_excludes_cells(tmp_path):
    np.save(tmp_path / "land.npy", LAND_MASK)
    block = fill_with_mask(tmp_path / "land.npy")
    check_result(block.samples, block.flags)


@pytest.mark.parametrize("is_south_up", [False, True])
def test_raster_excludes_cells_in_either_row_order(tmp_path, is_south_up):
    transform = rasterio.Affine(5, 0, 400_000, 0, 5, 5_000_000 - 150) if is_south_up else TRANSFORM
    mask_path = write_raster(tmp_path / "land.tif", LAND_MASK[:: 1 - 2 * is_south_up] * np.uint8(255), transform)
    block = fill_with_mask(mask_path, crs="EPSG:32633+5703")
    check_result(block.samples, block.flags)


@pytest.mark.parametrize(
    ("row_count", "options", "message"),
    [
        (29, {}, r"has shape \(29, 36\)"),
        (30, {"transform": rasterio.Affine(5, 0, 400_005, 0, -5, 5_000_000)}, "georeferencing differs"),
        (30, {"crs": "EPSG:32634"}, "georeferencing differs"),
    ],
)
def test_mask_of_another_grid_raises(tmp_path, row_count, options, message):
    with pytest.raises(InputError, match=message):
        fill_with_mask(write_raster(tmp_path / "land.tif", LAND_MASK[:row_count].astype(np.uint8), **options))


@pytest.mark.parametrize("convert", [np.asarray, da.from_array, xr.DataArray])
def test_exclude_mask_argument_excludes_cells(convert):
    exclude_mask = xr.DataArray(LAND_MASK).T if convert is xr.DataArray else LAND_MASK.astype(np.uint8)
    result = fill(convert(DEPTHS), profile="grid", exclude_mask=exclude_mask, despike=True)
    check_result(np.asarray(result.values), np.asarray(result.flags))


def test_exclude_mask_argument_of_another_shape_raises():
    with pytest.raises(InputError, match="exclude_mask must be shaped"):
        fill(DEPTHS, profile="grid", exclude_mask=LAND_MASK.T)
