import netCDF4
import numpy as np
import pyproj
import pytest
import rasterio
import xarray as xr

from streamer import InputError, files, fill
from streamer.jobs.fill import FillOptions, fill_file

HOURS = np.arange(60.0)
SINE = np.sin(HOURS / 6)


def add_gaps(values, *index):
    values = np.array(values)
    values[index] = np.nan
    return values


def fill_to_netcdf(directory, source_name="in.nc", **options):
    fill_file(directory / source_name, directory / "out.nc", FillOptions(self_check=False, **options))
    return xr.load_dataset(directory / "out.nc")


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_only_missing_values_change_and_values_below_valid_min_are_preserved(tmp_path, file_format):
    dataset = xr.Dataset(
        {
            "pressure": ("time", SINE, {"valid_min": 0.0}),
            "packed": ("time", add_gaps(10 + SINE, 30)),
            "course": ("time", add_gaps((HOURS * 2 - 40) % 360, 20), {"units": "degrees"}),
            "course_flag": ("time", np.ones(60, np.int8)),
        },
        {"time": ("time", HOURS, {"units": "hours since 2024-01-31"})},
        {"title": "dive"},
    )
    packing = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 10.0, "_FillValue": -32768}
    dataset.to_netcdf(tmp_path / "in.nc", format=file_format, encoding={"packed": packing})
    input_dataset, repaired_dataset = xr.load_dataset(tmp_path / "in.nc"), fill_to_netcdf(tmp_path)
    assert set(repaired_dataset) - set(input_dataset) == {
        "packed_flag",
        "packed_std",
        "course_repair_flag",
        "course_std",
    }
    xr.testing.assert_equal(
        repaired_dataset[list(input_dataset)].drop_isel(time=[20, 30]), input_dataset.drop_isel(time=[20, 30])
    )
    assert repaired_dataset.packed[30] == pytest.approx(10 + SINE[30], abs=0.01) and repaired_dataset.title == "dive"
    assert abs((repaired_dataset.course[20] + 180) % 360 - 180) < 0.5
    assert (
        np.flatnonzero(repaired_dataset.packed_flag).tolist()
        == np.flatnonzero(repaired_dataset.packed_std).tolist()
        == [30]
    )
    reloaded_block = files.read_file(tmp_path / "out.nc")
    assert reloaded_block.flags.sum() == 2 and reloaded_block.times[1] == np.datetime64("2024-01-31T01", "s").astype(
        int
    )


@pytest.mark.parametrize(
    ("units", "expected_second_time"),
    [
        ("hour since 1970-01-02", 90000),
        ("Day since 1970-01-01", 86400),
        ("min since launch", 60),
        ("months since 2000-01-01", 1),
    ],
)
def test_times_are_dates_only_if_unit_and_origin_are_supported(tmp_path, units, expected_second_time):
    xr.Dataset({"x": ("time", SINE)}, {"time": ("time", HOURS, {"units": units})}).to_netcdf(tmp_path / "in.nc")
    block = files.read_file(tmp_path / "in.nc")
    assert block.times[1] == expected_second_time and block.layout.has_dates == ("1970" in units)


@pytest.mark.parametrize("missing_value", [np.nan, 1e20, 65536, 0.5])
def test_missing_value_not_representable_in_integer_dtype_matches_nothing(tmp_path, missing_value):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as dataset:
        dataset.createDimension("row", 5)
        dataset.createVariable("x", "i2", ("row",))[:] = [2, 1, 0, 1, 2]
        dataset["x"].setncattr("missing_value", missing_value)
    assert files.read_file(tmp_path / "in.nc").flags is None


def test_flags_of_a_result_saved_through_xarray_are_read(tmp_path):
    result = fill(xr.DataArray(add_gaps(SINE, 30), dims="row"))
    xr.Dataset({"x": result.values, "x_flag": result.flags, "x_std": result.std}).to_netcdf(tmp_path / "in.nc")
    block = files.read_file(tmp_path / "in.nc")
    assert block.layout.names == ("x",) and np.flatnonzero(block.flags).tolist() == [30]


def test_unknown_time_variable_raises(tmp_path):
    xr.Dataset({"x": ("row", SINE), "clock": ("row", HOURS)}).to_netcdf(tmp_path / "in.nc")
    assert files.read_file(tmp_path / "in.nc", time="clock").times.tolist() == HOURS.tolist()
    with pytest.raises(InputError, match='no variable "clok"'):
        files.read_file(tmp_path / "in.nc", time="clok")


def test_swaths_grid_stacks_and_groups_are_all_repaired(tmp_path):
    surface = SINE[:30, None] + SINE[:24]
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as dataset:
        for name, length in {"time": None, "y": 30, "x": 24, "band": 2}.items():
            dataset.createDimension(name, length)
        dataset.createVariable("time", "f8", "time")[:] = HOURS[:30]
        dataset.createGroup("adcp").createVariable("east", "f4", ("time", "x"))[:] = add_gaps(surface, 9, 9)
        dataset.createVariable("height", "f8", ("band", "y", "x"))[:] = np.ma.masked_invalid(
            add_gaps([surface, -surface], 1, 5, 5)
        )
    assert [part.default_profile for part in files.open_parts(tmp_path / "in.nc")] == ["grid", "grid", "swath"]
    repaired_dataset = fill_to_netcdf(tmp_path)
    np.testing.assert_allclose(repaired_dataset.height, [surface, -surface], atol=0.02)
    assert np.argwhere(repaired_dataset.height_flag.values).tolist() == [[1, 5, 5]]
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "out.nc", group="adcp").east, surface, atol=0.02)


def test_standard_error_variable_contributes_to_fill_std(tmp_path):
    standard_error = "time", np.full(60, 0.7), {"standard_name": "depth standard_error"}
    depth = "time", add_gaps(SINE, 30), {"ancillary_variables": "error"}
    xr.Dataset({"depth": depth, "error": standard_error}).to_netcdf(tmp_path / "in.nc")
    repaired_dataset = fill_to_netcdf(tmp_path)
    assert (
        repaired_dataset.depth_std[30] == repaired_dataset.error[30] >= 0.7
        and repaired_dataset.error[29] == 0.7
        and repaired_dataset.depth_std[29] == 0
    )


def test_table_is_written_with_one_variable_per_column(tmp_path):
    rows = "".join(f"2024-01-31 00:{i:02}:00,{'' if i == 9 else i},{-i}\n" for i in range(30))
    (tmp_path / "in.csv").write_text("when,Depth (m),1/x\n" + rows)
    repaired_dataset = fill_to_netcdf(tmp_path, "in.csv")
    assert (
        repaired_dataset.Depth_m.long_name == "Depth (m)"
        and repaired_dataset.Depth_m_flag[9] == 1
        and repaired_dataset.channel_1_x[9] == -9
    )
    assert repaired_dataset.Depth_m.time[9] == np.datetime64("2024-01-31T00:09")


def test_unknown_variable_error_lists_the_data_variables(tmp_path):
    xr.Dataset({"depth": ("time", SINE)}).to_netcdf(tmp_path / "in.nc")
    with pytest.raises(InputError, match='no variable "dept" to repair; the data variables are depth'):
        files.read_file(tmp_path / "in.nc", columns=("dept",))


def test_variable_named_like_an_ancillary_column_keeps_its_values_in_a_table(tmp_path):
    xr.Dataset({"x": ("row", add_gaps(SINE, 30)), "x_std": ("row", -HOURS)}).to_netcdf(tmp_path / "in.nc")
    fill_file(tmp_path / "in.nc", tmp_path / "out.csv", FillOptions(self_check=False))
    assert (tmp_path / "out.csv").read_text().startswith("x,x_std_,x_flag,x_std,x_std__flag,x_std__std\n")
    reloaded_block = files.read_file(tmp_path / "out.csv")
    assert np.array_equal(reloaded_block.samples[:, 1], -HOURS) and np.argwhere(reloaded_block.std).tolist() == [
        [30, 0]
    ]


@pytest.mark.parametrize("invalid_flag", [-1, 257])
def test_flag_outside_the_range_of_a_byte_is_rejected(tmp_path, invalid_flag):
    xr.Dataset({"depth": ("time", add_gaps(SINE, 30))}).to_netcdf(tmp_path / "in.nc")
    dataset = fill_to_netcdf(tmp_path)
    dataset["depth_flag"] = dataset.depth_flag.astype(np.int16)
    dataset.depth_flag[5] = invalid_flag
    dataset.to_netcdf(tmp_path / "edited.nc")
    with pytest.raises(InputError, match=f'"depth_flag" must hold values from 0 to 255, not {invalid_flag}'):
        files.read_file(tmp_path / "edited.nc")


def test_channel_specs_follow_cf_attributes(tmp_path):
    variables = {
        "level": ("time", SINE, {"valid_range": np.int16([-2000, 3000])}),
        "mode": ("time", np.ones(60, np.int8), {"flag_values": [1, 2], "flag_meanings": "dive climb"}),
    }
    packing = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 1.0, "_FillValue": -32768}
    xr.Dataset(variables).to_netcdf(tmp_path / "in.nc", encoding={"level": packing})
    level, mode = files.open_reader(tmp_path / "in.nc").layout.channels
    assert level.valid_range == pytest.approx((-1, 4)) and level.storage_range == pytest.approx((-31.767, 33.767))
    assert (level.dtype, mode.dtype, mode.type) == (None, np.int8, "categorical")


def test_unwritten_cells_are_missing_in_a_variable_that_declares_only_missing_value(tmp_path):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as dataset:
        dataset.createDimension("time", 9)
        dataset.createVariable("x", "i4", "time").missing_value = -1
        dataset["x"][:7] = [5, 6, -1, 8, 9, 10, 11]
    assert np.flatnonzero(files.read_file(tmp_path / "in.nc").flags).tolist() == [2, 7, 8]


def test_foreign_flag_variable_is_not_interpreted_or_changed(tmp_path):
    codes = np.arange(60, dtype=np.int8) % 10
    depth = "time", add_gaps(SINE, 30), {"ancillary_variables": "depth_flag"}
    xr.Dataset({"depth": depth, "depth_flag": ("time", codes)}).to_netcdf(tmp_path / "in.nc")
    repaired_dataset = fill_to_netcdf(tmp_path)
    assert np.flatnonzero(repaired_dataset.depth_repair_flag).tolist() == [30]
    assert np.array_equal(repaired_dataset.depth_flag, codes)


def test_grid_stored_as_x_by_y_keeps_its_axes_and_a_crs_given_by_parameters(tmp_path):
    crs_attributes = {key: value for key, value in pyproj.CRS(32719).to_cf().items() if key != "crs_wkt"}
    coordinates = {
        "e": ("e", 3e5 + HOURS[:12], {"standard_name": "projection_x_coordinate"}),
        "n": ("n", 7e6 - HOURS[:10], {"standard_name": "projection_y_coordinate"}),
    }
    heights = SINE[:12, None] + 2 * SINE[:10]
    variables = {"height": (("e", "n"), heights, {"grid_mapping": "utm"}), "utm": ((), 0, crs_attributes)}
    xr.Dataset(variables, coordinates).to_netcdf(tmp_path / "in.nc")
    fill_file(tmp_path / "in.nc", tmp_path / "out.tif", FillOptions(self_check=False))
    with rasterio.open(tmp_path / "out.tif") as raster:
        assert raster.read(1)[raster.index(3e5 + 11, 7e6 - 3)] == heights[11, 3] and raster.crs.to_epsg() == 32719


def test_failed_sample_that_stays_unfilled_gets_the_declared_fill_value(tmp_path):
    codes = np.where(HOURS == 59, 4, 1).astype(np.int8)
    dataset = xr.Dataset({"x": ("time", SINE), "x_qc": ("time", codes), "n_valid": ("time", HOURS.astype(np.int8))})
    dataset.to_netcdf(tmp_path / "in.nc", encoding={"x": {"_FillValue": 999.0}})
    repaired_dataset = fill_to_netcdf(tmp_path)
    assert np.flatnonzero(repaired_dataset.x_flag).tolist() == [59] and repaired_dataset.x_original[59] == SINE[59]
    assert xr.load_dataset(tmp_path / "out.nc", mask_and_scale=False).x[59] == 999
