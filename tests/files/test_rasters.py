import json
import subprocess

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import xarray as xr
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from streamer import InputError, files
from streamer.jobs.fill import FillOptions, fill_file

TRANSFORM = rasterio.Affine(2, 0, 500_000, 0, -2, 6_000_000)
SEABED = (-40 + np.sin(np.arange(48) / 7) + np.cos(np.arange(40) / 5)[:, None]).astype(np.float32)
FLAGS = np.zeros(SEABED.shape, np.uint8)
FLAGS[:, :6], FLAGS[20:23, 20:24], FLAGS[5:15, 30:40] = 2, 1, 2  # a margin, a small gap and a large gap


def write_geotiff(path, *bands, nodata=-9999, **properties):
    with rasterio.open(path, "w", "GTiff", 48, 40, len(bands), "EPSG:32631", TRANSFORM, bands[0].dtype, nodata) as file:
        file.write(np.where(FLAGS, bands[0].dtype.type(nodata), bands))
        for name, value in properties.items():
            setattr(file, name, value)
    return path


def fill_raster(source, name, **options):
    fill_file(source, source.with_name(name), FillOptions(self_check=False, **options))
    return source.with_name(name)


def read_bands(path):
    with rasterio.open(path) as file:
        return dict(zip(file.descriptions, file.read(), strict=True))


def test_small_gap_is_filled_and_nodata_margin_stays_unfilled(tmp_path):
    repaired_bands = read_bands(fill_raster(write_geotiff(tmp_path / "a.tif", SEABED), "out.tif"))
    assert list(repaired_bands) == ["value", "flag", "std"] and np.array_equal(repaired_bands["flag"], FLAGS)
    assert np.array_equal(repaired_bands["value"][FLAGS == 0], SEABED[FLAGS == 0])
    np.testing.assert_allclose(repaired_bands["value"], np.where(FLAGS == 2, np.nan, SEABED), atol=0.05)
    assert np.array_equal(repaired_bands["std"] > 0, FLAGS == 1)
    np.testing.assert_equal(read_bands(fill_raster(tmp_path / "out.tif", "again.tif")), repaired_bands)


@pytest.mark.needs("gdalinfo")
@pytest.mark.parametrize(("name", "dataset_template"), [("out.tif", "{}"), ("out.nc", "NETCDF:{}:value")])
def test_gdal_reads_the_input_georeferencing_from_the_output(tmp_path, name, dataset_template):
    path = fill_raster(write_geotiff(tmp_path / "a.tif", SEABED), name)
    info = json.loads(subprocess.check_output(["gdalinfo", "-json", dataset_template.format(path)]))
    assert tuple(info["geoTransform"]) == TRANSFORM.to_gdal() and "UTM zone 31N" in info["coordinateSystem"]["wkt"]


def test_netcdf_and_xyz_coordinates_are_cell_centers(tmp_path):
    source = write_geotiff(tmp_path / "a.tif", SEABED)
    assert xr.load_dataset(fill_raster(source, "out.nc")).value.sel(x=500_021, y=5_999_997) == SEABED[1, 10]
    points = np.loadtxt(fill_raster(source, "out.xyz"))
    assert len(points) == np.count_nonzero(FLAGS == 0) and points[0, :2].tolist() == [500_013, 5_999_999]
    with rasterio.open(fill_raster(tmp_path / "out.nc", "back.tif")) as round_trip:
        assert (
            round_trip.transform == TRANSFORM
            and round_trip.crs.to_epsg() == 32631
            and np.array_equal(round_trip.read(2), FLAGS)
        )


def test_bag_uncertainty_contributes_to_fill_std(tmp_path):
    rasterio.shutil.copy(
        write_geotiff(tmp_path / "a.tif", SEABED, np.full_like(SEABED, 0.4), nodata=1e6), tmp_path / "a.bag", "BAG"
    )
    repaired_bands = read_bands(fill_raster(tmp_path / "a.bag", "out.tif"))
    assert np.array_equal(repaired_bands["flag"], FLAGS) and (repaired_bands["std"][FLAGS == 1] >= 0.4).all()
    np.testing.assert_array_equal(
        repaired_bands["uncertainty"], np.where(FLAGS, repaired_bands["std"], np.float32(0.4))
    )


def test_scaled_integers_are_filled_in_physical_units(tmp_path):
    packed_values = np.rint(SEABED * 100).astype(np.int16)
    repaired_bands = read_bands(fill_raster(write_geotiff(tmp_path / "a.tif", packed_values, scales=[0.01]), "out.tif"))
    np.testing.assert_allclose(repaired_bands["value"], np.where(FLAGS == 2, np.nan, SEABED), atol=0.05)


def test_every_band_is_repaired_unless_one_is_selected(tmp_path):
    source = write_geotiff(tmp_path / "a.tif", SEABED, 2 * SEABED)
    fill_raster(source, "out.tif")
    np.testing.assert_equal(
        read_bands(tmp_path / "out.band2.tif"),
        read_bands(fill_raster(source, "b.tif", read_options={"columns": ("2",)})),
    )


def test_transparent_pixels_of_a_grayscale_image_are_missing(tmp_path):
    gray = ((SEABED + 43) * 40).astype(np.uint8)
    Image.fromarray(np.dstack((gray, np.where(FLAGS, 0, 255).astype(np.uint8)))).save(tmp_path / "a.png")
    repaired_pixels = np.array(Image.open(fill_raster(tmp_path / "a.png", "out.png")))
    assert np.array_equal(repaired_pixels[FLAGS == 0], gray[FLAGS == 0]) and np.array_equal(
        files.read_file(tmp_path / "out.png").flags, FLAGS
    )
    np.testing.assert_allclose(repaired_pixels[FLAGS == 1], gray[FLAGS == 1], atol=3)


def test_color_image_raises(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="is a colour image"):
        files.read_file(tmp_path / "a.png")


def test_vrt_references_to_other_files_are_not_followed(tmp_path):
    rasterio.shutil.copy(write_geotiff(tmp_path / "private.tif", SEABED), tmp_path / "a.tif", "VRT")
    with pytest.raises(InputError, match="cannot be read as GTiff"):
        files.read_file(tmp_path / "a.tif")


def test_file_whose_decompressed_size_exceeds_the_limit_raises(tmp_path):
    options = {"tiled": True, "blockxsize": 4096, "blockysize": 4096, "sparse_ok": True}
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 200_000, 200_000, 1, None, TRANSFORM, "float32", **options).close()
    with pytest.raises(InputError, match="over the limit of 64 GiB"):
        files.open_reader(tmp_path / "a.tif")


def test_truncated_bag_prints_a_single_error_line(run_cli, tmp_path):
    source = tmp_path / "a.bag"
    rasterio.shutil.copy(
        write_geotiff(tmp_path / "a.tif", SEABED, np.full_like(SEABED, 0.4), nodata=1e6), source, "BAG"
    )
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    (line,) = run_cli("fill", source, "out.tif", exit_code=2).stderr.splitlines()
    assert "cannot be read as BAG" in line


def test_nodata_margin_of_an_integer_grid_is_nan_in_netcdf(tmp_path):
    heights = (10 * SEABED).astype(np.int16)
    values = xr.load_dataset(fill_raster(write_geotiff(tmp_path / "a.tif", heights), "out.nc"))["value"].values
    assert np.array_equal(np.isnan(values), FLAGS == 2) and np.array_equal(values[FLAGS == 0], heights[FLAGS == 0])


def test_band_that_is_selected_twice_is_read_once(tmp_path):
    source = write_geotiff(tmp_path / "a.tif", SEABED, SEABED, descriptions=("depth", "other"))
    assert [part.part_name for part in files.open_parts(source, columns=("1", "1", "depth"))] == ["band1"]
    with pytest.raises(InputError, match="no such band"):
        files.open_parts(source, columns=("1", "3"))


@pytest.mark.parametrize("descriptions", [("z", "FLAG", "count"), ("z", "flag", "std"), ("z", "original", "flag")])
def test_foreign_bands_are_data_whatever_their_descriptions(tmp_path, descriptions):
    codes = np.full_like(SEABED, 2)
    source = write_geotiff(tmp_path / "a.tif", SEABED, codes, codes, nodata=np.nan, descriptions=descriptions)
    assert len(files.open_parts(source)) == 3
    assert np.array_equal(read_bands(fill_raster(source, "out.tif"))["flag"], FLAGS)


def test_output_without_our_tag_keeps_its_flags(tmp_path):
    bands = read_bands(fill_raster(write_geotiff(tmp_path / "a.tif", SEABED), "out.tif"))
    with rasterio.open(tmp_path / "old.tif", "w", "GTiff", 48, 40, 3, None, TRANSFORM, "float32", np.nan) as file:
        file.write(np.array([*bands.values()]))
        file.descriptions = tuple(bands)
    (part,) = files.open_parts(tmp_path / "old.tif")
    assert np.array_equal(part.read_all().flags, FLAGS)


def test_uncertainty_has_its_own_scale_and_offset(tmp_path):
    bands = np.rint(SEABED * 10).astype(np.int16), np.full(SEABED.shape, 150, np.int16)
    properties = {"descriptions": ("z", "Uncertainty"), "scales": (0.1, 0.002), "offsets": (0, 0.05)}
    repaired_bands = read_bands(fill_raster(write_geotiff(tmp_path / "a.tif", *bands, **properties), "out.tif"))
    np.testing.assert_allclose(repaired_bands["uncertainty"][FLAGS == 0], 0.35)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("crs", [rasterio.CRS.from_epsg(4326), rasterio.CRS()], ids=["WGS 84", "no CRS"])
def test_control_points_and_rpcs_are_preserved(tmp_path, crs):
    points = [
        GroundControlPoint(row, column, 8 + column / 99, 54 - row / 77) for row, column in [(0, 0), (9, 3), (2, 40)]
    ]
    coefficients = [1.0] + [0.0] * 19
    rpcs = RPC(0, 90, 54, 1, coefficients, coefficients, 20, 20, 8, 1, coefficients, coefficients, 24, 24)
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 48, 40, 1, crs, dtype="float32", gcps=points, rpcs=rpcs
    ) as file:
        file.write(SEABED, 1)
    with (
        rasterio.open(tmp_path / "a.tif") as source,
        rasterio.open(fill_raster(tmp_path / "a.tif", "out.tif")) as output,
    ):
        assert [point.asdict() for point in output.gcps[0]] == [point.asdict() for point in source.gcps[0]] != []
        assert output.gcps[1] == source.gcps[1] and output.rpcs == source.rpcs is not None


def test_palette_image_is_categorical_and_keeps_its_palette(tmp_path):
    image = Image.fromarray(np.uint8(SEABED > -40) * 3, "P")
    image.putpalette(range(12))
    image.save(tmp_path / "a.png")
    assert Image.open(fill_raster(tmp_path / "a.png", "out.png")).getpalette()[:12] == list(range(12))
    for path in tmp_path / "a.png", fill_raster(tmp_path / "a.png", "out.tif"):
        assert files.open_reader(path).layout.quantity.type == "categorical"
    assert files.open_reader(tmp_path / "a.png").layout.quantity.storage_range == (0, 3)


@pytest.mark.parametrize(("field_type", "expected_type"), [(2, "categorical"), (0, None)], ids=["names", "counts"])
def test_attribute_table_of_names_is_categorical(tmp_path, field_type, expected_type):
    source = write_geotiff(tmp_path / "a.tif", SEABED.astype(np.int16))
    (tmp_path / "a.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><GDALRasterAttributeTable><FieldDefn index="0"><Name>A</Name>'
        f'<Type>{field_type}</Type><Usage>0</Usage></FieldDefn><Row index="0"><F>7</F></Row>'
        "</GDALRasterAttributeTable></PAMRasterBand></PAMDataset>"
    )
    assert files.open_reader(source).layout.quantity.type == expected_type


@pytest.mark.parametrize(
    "option", [{"header_row": 2}, {"id_column": "a"}, {"dimensions": ("x",)}, {"time": "t"}], ids=str
)
def test_option_that_does_not_apply_raises(tmp_path, option):
    with pytest.raises(InputError, match=f"--{next(iter(option)).replace('_', '-')} does not apply to a .tif file"):
        files.open_parts(write_geotiff(tmp_path / "a.tif", SEABED), **option)
