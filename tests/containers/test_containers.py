"""`fill` returns pandas, xarray and Dask input in the same container type."""

import math

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from streamer import Flag, InputError, fill
from streamer.estimators.series.sensors import Sensors
from streamer.estimators.surface.grid import Grid
from streamer.profile import SURFACE_TRAITS, Traits
from streamer.repair import lazy


def make_wave(frame_count=120, channel_count=1):
    frame_indices = np.arange(frame_count)[:, None]
    return (
        10
        + np.sin(frame_indices / 7 + np.arange(channel_count) / 9)
        + 0.02 * np.random.default_rng(0).normal(size=(frame_count, channel_count))
    )


@pytest.fixture
def dive_table():
    table = pd.DataFrame(
        {
            "note": ["ok", None] * 60,
            "depth": make_wave()[:, 0].astype(np.float32),
            "pings": pd.array(np.arange(120) * 3, "Int32"),
            "id": 2**60 + np.arange(120),
            "locked": np.arange(120) % 2 == 0,
        },
        index=pd.date_range("2026-03-29", periods=120, freq="min", tz="Europe/Lisbon", name="when"),
    )
    table.iloc[50:53, 1], table.iloc[[0, 70], 2] = np.nan, pd.NA
    table.attrs["units"] = {"depth": "m"}
    return table


def test_dataframe_keeps_its_index_dtypes_units_and_non_numeric_columns(dive_table):
    original = dive_table.copy()
    result = fill(dive_table)
    pd.testing.assert_frame_equal(dive_table, original)
    pd.testing.assert_series_equal(result.values.dtypes, dive_table.dtypes)
    pd.testing.assert_frame_equal(result.values.mask(result.flags > 0), dive_table.mask(result.flags > 0))
    assert result.values.attrs == result.std.attrs == dive_table.attrs
    assert result.flags.sum().to_dict() == {"note": 0, "depth": 3, "pings": Flag.UNFILLED + 1, "id": 0, "locked": 0}
    assert (result.flags == Flag.FILLED).to_numpy().sum() == (result.flags.depth & Flag.FILLED).sum() + 1
    assert result.values.pings.iloc[70] == 210 and result.values.pings.iloc[0] is pd.NA
    np.testing.assert_allclose(result.values.depth, make_wave()[:, 0], atol=0.1)
    assert result.std.index.equals(dive_table.index) and (result.std.depth.iloc[50:53] > 0).all()


@pytest.mark.parametrize("name", ["heading", None, ("imu", "heading")])
def test_series_result_matches_array_result_with_same_channel_name(name):
    series = pd.Series((355 + np.arange(12.0)) % 360, list("abcdefghijkl"), name=name).mask(lambda values: values < 1)
    result, expected = fill(series), fill(series.to_numpy(), profile="sensors", names=[str(name)])
    for field in ("values", "flags", "std"):
        pd.testing.assert_series_equal(
            getattr(result, field), pd.Series(getattr(expected, field), series.index, name=name)
        )


@pytest.mark.parametrize(
    "time_source", ["dates", "zoned", "durations", "periods", "floats", "column", "named", "array", "level", "days"]
)
def test_times_are_detected_and_long_outage_is_not_filled(time_source):
    seconds = np.arange(120.0) + 500 * (np.arange(120) > 80)
    table, dates = pd.DataFrame({"depth": make_wave()[:, 0]}), pd.to_datetime(seconds, unit="s")
    table.iloc[[30, 80]] = np.nan
    indexes = {"dates": dates, "zoned": dates.tz_localize("Asia/Tokyo"), "durations": dates - dates[0]}
    indexes["level"] = pd.MultiIndex.from_arrays([["dive"] * 120, dates])
    indexes["days"] = pd.to_datetime(seconds, unit="D").date
    table = table.set_axis(
        (indexes | {"periods": dates.to_period("s"), "floats": seconds}).get(time_source, table.index)
    )
    table = table.assign(**{"column": {"t_s": seconds}, "named": {"clock": seconds}}.get(time_source, {}))
    result = fill(table, times={"named": "clock", "array": seconds}.get(time_source))
    assert result.flags.depth.iloc[[30, 80]].tolist() == [Flag.FILLED, Flag.UNFILLED]


def test_flag_columns_of_earlier_repair_are_read_and_updated():
    table = pd.DataFrame({"depth": make_wave()[:, 0], "depth_flag": 0, "depth_std": 0.0})
    table.iloc[20], table.iloc[60] = (77.0, Flag.FILLED, 0.5), (np.nan, Flag.UNFILLED, np.nan)
    result = fill(table)
    assert result.values.iloc[20].tolist() == [77, Flag.FILLED, 0.5] and result.flags.depth[20] == Flag.FILLED
    assert result.values.depth_flag[60] == Flag.FILLED and result.values.depth_std[60] == result.std.depth[60] > 0


def test_vendor_quality_codes_are_not_read_as_flags():
    table = pd.DataFrame({"depth": make_wave()[:, 0], "depth_flag": 1})
    table.iloc[60] = np.nan, 9
    result = fill(table)
    assert result.flags.to_numpy().sum() == 1 and result.values.depth_flag.equals(table.depth_flag)


def test_mask_may_cover_a_subset_of_columns_and_nodata_is_matched_per_dtype(dive_table):
    dive_table.iloc[90, 1] = np.float32(-32.768)
    result = fill(dive_table, dive_table[["pings"]].eq(30), nodata=-32.768)
    assert (
        result.flags.pings.iloc[10] == result.flags.depth.iloc[90] == Flag.FILLED and result.flags.depth.iloc[10] == 0
    )


def test_invalid_dataframe_raises_specific_input_error(dive_table):
    with pytest.raises(InputError, match="no numeric column"):
        fill(dive_table[["note"]])
    with pytest.raises(InputError, match="same index"):
        fill(dive_table, dive_table.isna().iloc[::-1])
    with pytest.raises(InputError, match='no column "clock"'):
        fill(dive_table, times="clock")
    assert fill(dive_table.iloc[:0]).values.shape == (0, 5)


def test_data_array_keeps_its_labels_and_is_filled_along_time_in_any_axis_order():
    samples, dates = make_wave(channel_count=3), pd.to_datetime(np.arange(120) + 500 * (np.arange(120) > 80), unit="s")
    samples[[30, 80], 1], samples[50, 2] = -999, 7
    coords = {"axis": list("xyz"), "time": dates, "site": "A"}
    array = xr.DataArray(samples.T, coords, ("axis", "time"), "speed", {"units": "m/s", "_FillValue": -999})
    missing_mask = xr.DataArray(np.arange(120) == 9, {"time": dates})
    result = fill(array, missing_mask, nodata=7)
    expected = fill(samples, missing_mask.values, profile="sensors", times=dates.values, nodata=[-999, 7])
    xr.testing.assert_identical(result.values, array.copy(data=expected.values.T))
    assert result.flags.sel(axis="y")[[9, 30, 80]].values.tolist() == [Flag.FILLED, Flag.FILLED, Flag.UNFILLED]
    assert result.std.attrs == {"units": "m/s"} and result.flags.flag_meanings == "filled unfilled blended rejected"


def test_frame_axis_is_the_named_coordinate_and_never_a_channel_coordinate():
    samples = make_wave(channel_count=2)
    samples[30] = np.nan
    beams = xr.DataArray(samples, {"travel_time": ("beam", [1.0, 2.0])}, ("ping", "beam"))
    assert fill(beams, profile="sensors").flags[30].values.tolist() == [Flag.FILLED] * 2
    casts = xr.DataArray(samples.T, {"depth": np.arange(120)}, ("cast", "depth"))
    assert fill(casts, times="depth").flags[:, 30].values.tolist() == [Flag.FILLED] * 2


def test_numpy_mask_uses_the_axis_order_of_the_data_array():
    array, missing_mask = xr.DataArray(make_wave(9, 9), dims=("channel", "time")), np.zeros((9, 9), bool)
    missing_mask[2, 5] = True
    assert np.array_equal(fill(array, missing_mask).flags, missing_mask)


def test_invalid_data_array_raises_specific_input_error():
    grid = xr.DataArray(make_wave(9, 9), {"y": range(9)}, ("y", "x"))
    with pytest.raises(InputError, match="profile is required"):
        fill(grid)
    with pytest.raises(InputError, match="one variable"):
        fill(grid.to_dataset(name="depth"), profile="grid")
    with pytest.raises(InputError, match="same dimensions and coordinates"):
        fill(grid, grid.isnull()[::-1], profile="grid")


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(lazy, "_MIN_TILE_LENGTHS", {1: 300, 2: 48})
    monkeypatch.setattr(Sensors, "get_traits", lambda self, channel_count: Traits(context_length=4))
    monkeypatch.setattr(Grid, "get_traits", lambda self, channel_count: SURFACE_TRAITS._replace(context_length=4))
    with dask.config.set(scheduler="synchronous"):
        yield


def test_dask_array_is_filled_lazily():
    def raise_if_computed(block):
        raise AssertionError

    array = xr.DataArray(da.ones(500, chunks=100).map_blocks(raise_if_computed, meta=np.empty(0)), dims="time")
    result = fill(array, array > 2)
    assert result.values.chunks == result.flags.chunks == array.chunks and "not yet computed" in repr(result)


@pytest.mark.parametrize("options", [{}, {"extend_edges": True}, {"max_gap": math.inf}, {"times": True}])
def test_gap_rule_is_exact_across_series_chunks(small_tiles, options):
    samples, missing_mask = make_wave(1200, 4), np.zeros((1200, 4), bool)
    missing_mask[299:319, 0] = missing_mask[299:320, 1] = missing_mask[581:601, 2] = True
    missing_mask[500:950, 3] = missing_mask[:5, 0] = True
    if "times" in options:
        options = {"times": np.cumsum(np.where((np.arange(1200) > 850) & (np.arange(1200) < 960), 0.01, 1))}
        missing_mask[855:955, 0] = True
    eager = fill(samples, missing_mask, profile="sensors", **options)
    lazy_result = fill(da.from_array(samples, (100, 1)), da.from_array(missing_mask, 77), profile="sensors", **options)
    values, flags = dask.compute(lazy_result.values, lazy_result.flags)
    assert np.array_equal(flags, eager.flags) and np.array_equal(values[~missing_mask], samples[~missing_mask])


def test_chunked_grid_error_at_tile_boundary_is_close_to_unchunked_error(small_tiles):
    truth = make_wave(120, 120).astype(np.float32)
    missing_mask = np.random.default_rng(1).random(truth.shape) < 0.1
    missing_mask[57:63, 20:100] = missing_mask[20:100, 57:63] = missing_mask[:12, :70] = True
    eager = fill(truth, missing_mask, profile="grid")
    lazy_result = fill(da.from_array(truth, 30), missing_mask, profile="grid")
    values, flags = dask.compute(lazy_result.values, lazy_result.flags)
    assert np.array_equal(flags, eager.flags) and values.dtype == np.float32
    assert np.nanstd((values - truth)[57:63]) < 1.2 * np.nanstd((eager.values - truth)[57:63])


@pytest.mark.parametrize("is_indexed", [False, True])
def test_outage_is_detected_from_iso_8601_strings(is_indexed):
    frame_indices = np.arange(300)
    depth = np.where((frame_indices == 50) | (frame_indices == 200), np.nan, np.sin(frame_indices / 9))
    table = pd.DataFrame(
        {"time": pd.to_datetime(frame_indices + 5000 * (frame_indices > 200), unit="s").astype(str), "depth": depth}
    )
    flags = fill(table.set_index("time") if is_indexed else table).flags["depth"]
    assert flags.iloc[[50, 200]].tolist() == [Flag.FILLED, Flag.UNFILLED]
