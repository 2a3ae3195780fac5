import numpy as np
import pytest
import rasterio
import rasterio.shutil

from streamer import InputError, files

HEIGHTS = np.arange(121 * 121, dtype=np.int16).reshape(121, 121) % 500 - 100


@pytest.mark.parametrize(
    ("suffix", "driver"),
    [
        (".grd", "GSAG"),
        (".grd", "GS7BG"),
        (".grd", "netCDF"),
        (".img", "HFA"),
        (".img", "ENVI"),
        (".bil", "EHdr"),
        (".dt0", "DTED"),
        (".gpkg", "GPKG"),
        (".sdat", "SAGA"),
        (".bt", "BT"),
    ],
)
def test_raster_is_read_with_its_values_and_cell_size(tmp_path, suffix, driver):
    transform = rasterio.Affine(1 / 120, 0, 10 - 1 / 240, 0, -1 / 120, 21 + 1 / 240)
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 121, 121, 1, "EPSG:4326", transform, "int16") as dataset:
        dataset.write(HEIGHTS, 1)
    rasterio.shutil.copy(tmp_path / "a.tif", path := tmp_path / f"b{suffix}", driver=driver)
    reader = files.open_reader(path)
    assert np.array_equal(reader.read_all().samples, HEIGHTS)
    assert reader.geometry.transform == pytest.approx(tuple(transform)[:6])


def test_virtual_raster_is_refused_under_another_suffix(tmp_path):
    band = '<VRTRasterBand dataType="Byte" band="1"/>'
    (path := tmp_path / "a.img").write_text(f'<VRTDataset rasterXSize="4" rasterYSize="4">{band}</VRTDataset>')
    with pytest.raises(InputError, match="cannot be read as HFA or ENVI"):
        files.open_parts(path)
