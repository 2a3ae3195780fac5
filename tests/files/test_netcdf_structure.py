"""Labelled N-dimensional data. Each test runs on a netCDF file, on a DataArray and on a Dask-backed DataArray."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from streamer import InputError, files, fill
from streamer.flags import EXCLUDED, FILLED, REJECTED, UNFILLED
from streamer.jobs.fill import FillOptions, fill_file

TIMES = pd.date_range("2023-05-01", periods=48, freq="min")
WAVE = np.sin(np.arange(48) / 7)
LEVELS = np.arange(48) * 2.0 + 4


def fill_dataset(directory, dataset, settings=None, **read_options):
    dataset.to_netcdf(directory / "in.nc")
    options = FillOptions(settings=settings or {}, read_options=read_options, self_check=False)
    summary = fill_file(directory / "in.nc", directory / "out.nc", options)
    return xr.load_dataset(directory / "out.nc"), summary


@pytest.fixture(params=["file", "xarray", "dask"])
def repair(request, tmp_path):
    """A function that repairs a DataArray, and returns its values and its flags."""

    def repair_array(array, extend_edges=False, **options):
        if request.param == "file":
            output, _ = fill_dataset(tmp_path, array.to_dataset(name="v"), {"extend_edges": extend_edges}, **options)
            return output.v, output.get("v_flag", xr.zeros_like(output.v, np.uint8))
        array = array.rename("v")
        result = fill(array.chunk(13) if request.param == "dask" else array, extend_edges=extend_edges, **options)
        return dask.compute(result.values, result.flags, scheduler="synchronous")

    return repair_array


def make_current(axis_name="gate", axis_values=None, axis_attributes=None):
    values = WAVE[:, None] * np.linspace(1, 0.6, 14)
    axis = axis_name, np.arange(14) + 1.5 if axis_values is None else axis_values, axis_attributes or {"units": "m"}
    return xr.DataArray(values, {"time": TIMES, axis_name: axis}, ("time", axis_name))


@pytest.mark.parametrize("seed", range(4))
def test_fills_do_not_depend_on_dimension_order_or_dimensions_of_length_one(repair, seed):
    generator = np.random.default_rng(seed)
    series = xr.DataArray(WAVE, {"time": TIMES})
    components, moorings = xr.DataArray([1, -2, 3], {"part": list("abc")}), xr.DataArray([0, 20], dims="mooring")
    profile = xr.DataArray(WAVE, {"z": LEVELS})
    array = [series * components + moorings, make_current() * components[:2], series + moorings, profile + moorings][
        seed
    ]
    array = (array + generator.normal(0, 0.01, array.shape)).where(generator.random(array.shape) > 0.05)
    expected_values, expected_flags = repair(array)
    assert (expected_flags == FILLED).any()
    expanded = array.expand_dims(lat=[54.0], extra=1)
    values, flags = repair(expanded.transpose(*generator.permutation(expanded.dims).tolist()))
    np.testing.assert_array_equal(flags.squeeze().transpose(*array.dims), expected_flags)
    np.testing.assert_allclose(values.squeeze().transpose(*array.dims), expected_values, atol=1e-9)


@pytest.mark.parametrize("coordinates", [{"k": list("pqr")}, {"k": [1, 2, 3]}, {}])
def test_component_is_filled_along_time_and_not_from_adjacent_components(repair, coordinates):
    expected = xr.DataArray(np.add.outer([5, -40, 6], WAVE), {"time": TIMES} | coordinates, ("k", "time"))
    array = expected.copy()
    array[1, 20] = np.nan
    np.testing.assert_allclose(repair(array)[0], expected, atol=0.05)


def test_station_without_measurements_stays_empty(repair):
    ids = "n", np.arange(11), {"cf_role": "timeseries_id"}
    array = xr.DataArray(WAVE[:, None] + np.arange(11), {"time": TIMES, "code": ids}, ("time", "n"))
    array[:, 4] = np.nan
    assert (repair(array)[1][:, 4] == UNFILLED).all()


@pytest.mark.parametrize("kind", ["time", "depth"])
def test_padding_of_an_incomplete_array_is_not_filled_even_with_extend_edges(repair, kind):
    positions = np.tile(LEVELS, (3, 1))
    positions[1, 44:] = np.nan
    attributes = {"units": "s since 2020-01-01"} if kind == "time" else {"positive": "down"}
    coordinates = {"p": (("e", "cast"), positions.T, attributes)}
    array = xr.DataArray(np.sin(positions.T / 15), coordinates, ("e", "cast"))
    array[10, 1] = np.nan
    values, flags = repair(array, extend_edges=True)
    assert np.argwhere(flags.values == FILLED).tolist() == [[10, 1]]
    assert values[10, 1] == pytest.approx(np.sin(LEVELS[10] / 15), abs=0.02)


@pytest.mark.parametrize(
    ("attributes", "options"),
    [({"instance_dimension": "unit"}, {}), ({"cf_role": "trajectory_id"}, {}), ({}, {"id_column": "owner"})],
)
def test_interleaved_series_are_filled_separately(repair, attributes, options):
    owners = np.tile([0, 1], 48)
    coordinates = {"time": ("obs", TIMES.repeat(2)), "owner": ("obs", owners, attributes)}
    expected = xr.DataArray(WAVE.repeat(2) + 30 * owners, coordinates, "obs")
    values, _ = repair(expected.where(np.arange(96) != 41), **options)
    np.testing.assert_allclose(values, expected, atol=0.02)


def test_gap_at_the_end_of_a_contiguous_ragged_profile_is_not_bridged(tmp_path):
    values = np.tile(WAVE, 2)
    values[[20, 46, 47]] = np.nan
    counts = "n", [48, 48], {"sample_dimension": "s"}
    dataset = xr.Dataset({"v": ("s", values), "count": counts, "bottom": ("n", [np.nan, 5.0])})
    output, summary = fill_dataset(tmp_path, dataset)
    assert output.v_flag[[20, 46, 47]].values.tolist() == [FILLED, UNFILLED, UNFILLED] and "bottom_flag" not in output
    assert 'no timestamps used; separate series by "count"; filled along "s"' in summary.notes


@pytest.mark.parametrize(
    ("axis_name", "axis_values", "attributes", "is_flipped"),
    [
        ("gate", None, {}, False),
        ("d", None, {"units": "metres"}, False),
        ("h", np.arange(14.0)[::-1] + 3, {"positive": "down"}, False),
        ("h", None, {"positive": "down"}, True),
    ],
)
def test_cells_past_the_last_measured_cell_are_not_filled(repair, axis_name, axis_values, attributes, is_flipped):
    cell_counts = np.tile([13, 10, 11, 10], 12)
    array = make_current(axis_name, axis_values, attributes).where(np.arange(14) < cell_counts[:, None])
    array[22], array[8, 4] = np.nan, np.nan
    cell_order = slice(None, None, -1 if is_flipped else 1)
    flags = repair(array.copy(data=array.values[:, cell_order]))[1].values[:, cell_order]
    assert np.argwhere(flags == FILLED).tolist() == [[8, 4], *([22, cell] for cell in range(10))]


@pytest.mark.parametrize(
    ("axis_name", "axis_values", "attributes"),
    [("beam", np.arange(14), {"units": "1"}), ("offset", np.arange(14.0) - 7, {"units": "m"})],
)
def test_outer_beams_are_filled(repair, axis_name, axis_values, attributes):
    array = make_current(axis_name, axis_values, attributes)
    array[15, 11:] = np.nan
    assert (repair(array)[1][15, 11:] == FILLED).all()


def test_ambiguous_axes_need_the_dimensions_option(repair):
    array = xr.DataArray(WAVE[:12, None, None] + np.zeros((9, 10)), dims=("a", "b", "c"))
    array[5, 3, 3] = array[:, 6, 6] = np.nan
    with pytest.raises(InputError, match="--dimensions"):
        repair(array)
    with pytest.raises(InputError, match='dimension "d"'):
        repair(array, dimensions=("d",))
    assert np.argwhere(repair(array, dimensions=("a",))[1].values == FILLED).tolist() == [[5, 3, 3]]


def test_record_without_a_timestamp_is_filled_and_is_no_time_anomaly(tmp_path):
    is_received = np.arange(48) != 17
    dataset = xr.Dataset({"v": ("time", np.where(is_received, WAVE, np.nan))}, {"time": TIMES.where(is_received)})
    output, summary = fill_dataset(tmp_path, dataset)
    assert output.v[17] == pytest.approx(WAVE[17], abs=0.01)
    assert summary.notes == ['time from "time"; one series; filled along "time"']


def make_quality_controlled_series(codes, attributes):
    """Return a wave whose samples 20 to 22 are wrong, and whose sample 23 is missing."""
    values = WAVE.copy()
    values[20:24] = 7, 7.5, 7.2, np.nan
    return xr.DataArray(values, {"time": TIMES, "v_QC": ("time", codes, attributes)}, "time")


@pytest.mark.parametrize(
    ("good_code", "failed_code", "fill_code", "attributes"),
    [
        (0, 2, 5, {"flag_values": [0, 2, 5], "flag_meanings": "good failed interpolated"}),
        (b"1", b"4", b"8", {"conventions": "Argo reference table 2"}),
        (1, 4, 4, {"standard_name": "aggregate_quality_flag", "references": "QARTOD"}),
    ],
)
def test_failed_samples_are_replaced_and_get_the_code_of_a_fill(repair, good_code, failed_code, fill_code, attributes):
    codes = np.full(48, good_code)
    codes[20:23] = failed_code
    values, flags = repair(make_quality_controlled_series(codes, attributes))
    np.testing.assert_allclose(values, WAVE, atol=0.05)
    assert flags[19:25].values.tolist() == [0, *[REJECTED | FILLED] * 3, FILLED, 0]
    assert values.v_QC[19:23].values.tolist() == [good_code, *[fill_code] * 3] and values.v_QC[23] != good_code


def test_interpolated_samples_are_kept_and_anchor_no_fill(repair):
    codes = np.ones(48, np.int8)
    codes[20:23] = 8
    array = make_quality_controlled_series(codes, {"conventions": "OceanSITES reference table 2"})
    values, _ = repair(array)
    assert values[20:23].values.tolist() == [7, 7.5, 7.2] and values[23] == pytest.approx(WAVE[23], abs=0.05)


def test_rejected_values_are_kept_through_a_second_repair(tmp_path):
    codes = np.ones(48, np.int8)
    codes[20:23] = 4
    first_output, _ = fill_dataset(tmp_path, make_quality_controlled_series(codes, {}).to_dataset(name="v"))
    assert first_output.v_original[20:23].values.tolist() == [7, 7.5, 7.2]
    xr.testing.assert_identical(fill_dataset(tmp_path, first_output)[0], first_output)


@pytest.mark.parametrize("array", [xr.DataArray(WAVE, {"time": TIMES}), make_current()])
def test_false_validity_variable_rejects_samples(repair, array):
    is_valid = xr.DataArray(np.arange(48) != 30, {"time": TIMES})
    values, flags = repair(array.where(is_valid, 50).assign_coords(fix_valid=is_valid))
    np.testing.assert_allclose(values, array, atol=0.05)
    assert (flags[30] == REJECTED | FILLED).all()


def test_padding_is_flagged_as_excluded_by_the_reader(tmp_path):
    array = xr.DataArray(np.tile(WAVE, (2, 1)), dims=("N_PROF", "N_LEVELS"))
    array[0, 45:] = np.nan
    array.to_dataset(name="DOXY").to_netcdf(tmp_path / "in.nc")
    block = files.read_file(tmp_path / "in.nc")
    assert np.flatnonzero(block.flags == UNFILLED | EXCLUDED).tolist() == [45, 46, 47]


def test_mask_has_the_stored_shape_and_a_text_output_numbers_the_series(tmp_path):
    xr.Dataset({"v": (("time", "buoy"), np.add.outer(WAVE, [0, 9]))}, {"time": TIMES}).to_netcdf(tmp_path / "in.nc")
    missing_mask = np.zeros((48, 2), bool)
    missing_mask[5, 1] = True
    np.save(tmp_path / "mask.npy", missing_mask)
    fill_file(tmp_path / "in.nc", tmp_path / "out.csv", FillOptions(mask=tmp_path / "mask.npy", self_check=False))
    (row,) = pd.read_csv(tmp_path / "out.csv").query("v_flag == 1").itertuples()
    assert (row.buoy, pd.Timestamp(row.time).minute) == (1, 5) and row.v == pytest.approx(9 + WAVE[5], abs=0.01)


def test_ensembles_called_profiles_are_filled_along_time(repair):
    array = make_current().swap_dims(time="profile")
    array[12] = np.nan
    assert (repair(array)[1][12] == FILLED).all()


def test_series_are_repaired_alike_in_one_block_and_in_many(tmp_path, monkeypatch):
    values = WAVE[:, None, None] + np.arange(6).reshape(3, 2)
    values[[9, 47, 0], [1, 1, 2], [0, 1, 0]] = np.nan
    dataset = xr.Dataset({"v": (("time", "site", "member"), values)}, {"time": TIMES})
    expected_output, _ = fill_dataset(tmp_path, dataset)
    monkeypatch.setattr("streamer.files.reader.BLOCK_SAMPLES", 50)
    xr.testing.assert_identical(fill_dataset(tmp_path, dataset)[0], expected_output)
    assert np.argwhere(expected_output.v_flag.values == FILLED).tolist() == [[9, 1, 0]]


def test_instruments_of_a_mooring_are_filled_along_time(repair):
    depths = "z", [3.0, 40, 700], {"positive": "down"}
    expected = xr.DataArray(np.add.outer(WAVE, [24, 19, 4]), {"time": TIMES, "z": depths}, ("time", "z"))
    array = expected.copy()
    array[20, 2] = array[5:, 1] = np.nan
    values, _ = repair(array)
    assert abs(values - expected)[20, 2] < 0.05 and values[5:, 1].isnull().all()


def test_dimension_with_text_labels_is_no_axis(repair):
    heights = "k", np.arange(10) * 30.0, {"positive": "up"}
    coordinates = {"time": TIMES, "elevation": heights, "title": ("k", list("abcdefghij"))}
    array = xr.DataArray(np.add.outer(WAVE, np.arange(10)), coordinates, ("time", "k"))
    array[:, 4] = np.nan
    assert repair(array)[0][:, 4].isnull().all()


@pytest.mark.parametrize("ids", [{"buoy": np.int32([71, 12])}, {"hull": np.array(["east", "west"])}], ids=str)
def test_undeclared_id_variable_separates_series(repair, ids):
    coordinates = {name: ("row", values.repeat(48)) for name, values in ids.items()}
    array = xr.DataArray(np.r_[WAVE, WAVE], coordinates | {"time": ("row", np.tile(TIMES, 2))}, "row")
    array[[20, 47, 48]] = np.nan
    assert repair(array)[1][[20, 47, 48]].values.tolist() == [FILLED, UNFILLED, UNFILLED]


def test_dimension_along_which_the_pressure_rises_has_padding(repair):
    pressures = np.tile(LEVELS, (10, 1))
    pressures[4, 30:] = np.nan
    coordinates = {"time": ("yo", TIMES[:10]), "p": (("yo", "k"), pressures, {"units": "dbar"})}
    array = xr.DataArray(np.sin(pressures / 15), coordinates, ("yo", "k"))
    array[2, 9] = np.nan
    assert np.argwhere(repair(array)[1].values == FILLED).tolist() == [[2, 9]]


def test_lost_ensemble_is_filled_although_the_file_declares_profiles(tmp_path):
    current = make_current("depth_cell").drop_vars("depth_cell")
    depths = current.dims, np.tile(LEVELS[:14], (48, 1)), {"positive": "down"}
    dataset = xr.Dataset({"u": current.where(current.time != TIMES[20])}, {"depth": depths})
    output, _ = fill_dataset(tmp_path, dataset.assign_attrs(featureType="trajectoryProfile"))
    np.testing.assert_allclose(output.u, current, atol=0.05)


def test_levels_of_a_model_with_unidentified_horizontal_dimensions_are_separate_grids(repair):
    grid = np.add.outer(WAVE[:12], WAVE[:14])
    expected = xr.DataArray(np.add.outer([[0, 9], [5, -4]], grid), {"time": TIMES[:2]}, ("time", "lev", "nj", "ni"))
    array = expected.copy()
    array[0, 0, 5, 6] = np.nan
    np.testing.assert_allclose(repair(array)[0], expected, atol=0.05)


def test_level_with_a_failed_code_does_not_space_the_samples(repair):
    pressures, codes = np.tile(LEVELS, (2, 1)), np.ones((2, 48), np.int8)
    expected = np.sin(pressures / 15)
    pressures[0, 20], codes[0, 20] = 900, 4
    dimensions = "cast", "level"
    coordinates = {"P": (dimensions, pressures, {"axis": "Z"}), "P_QC": (dimensions, codes)}
    array = xr.DataArray(expected.copy(), coordinates, dimensions)
    array[0, 19] = np.nan
    np.testing.assert_allclose(repair(array)[0], expected, atol=0.01)


def test_dimension_names_need_not_be_strings():
    array = xr.DataArray(np.add.outer(WAVE, [0, 5]), dims=(0, ("a", 1)))
    result = fill(array, profile="sensors", missing=array == array[9, 1])
    assert result.values.dims == array.dims and result.flags[9, 1] == FILLED


def test_cyclic_record_number_does_not_separate_series(repair):
    array = xr.DataArray(WAVE.copy(), {"time": TIMES, "message_id": ("time", np.arange(48) % 8)}, "time")
    array[3] = np.nan
    assert repair(array)[1][3] == FILLED


def test_results_of_one_chunk_with_quality_codes_can_be_computed_together():
    array = make_current().rename("u")
    array[20, 5] = np.nan
    result = fill(array.assign_coords(u_qc=(array.dims, np.ones(array.shape, np.int8))).chunk())
    values, flags = dask.compute(result.values, result.flags, scheduler="synchronous")
    assert flags[20, 5] == FILLED and values.u_qc[20, 5] == 9


def test_trajectories_are_spaced_by_their_times_and_not_by_their_depths(repair):
    dimensions, seconds = ("trajectory", "obs"), np.tile(LEVELS, (2, 1))
    coordinates = {
        "depth": (dimensions, 50 + 40 * np.cos(seconds / 3), {"positive": "down"}),
        "time": (dimensions, seconds, {"units": "seconds since 2021-06-01"}),
    }
    array = xr.DataArray(np.sin(seconds / 15), coordinates, dimensions)
    array[1, 20:23] = np.nan
    np.testing.assert_allclose(repair(array)[0], np.sin(seconds / 15), atol=0.005)
