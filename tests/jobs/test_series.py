"""A table file with several series is repaired, checked and evaluated one series at a time."""

import numpy as np
import pandas as pd
import pytest

from streamer import InputError
from streamer.jobs.evaluate import evaluate_file
from streamer.jobs.fill import FillOptions, fill_file
from streamer.report.data import summarize_file


def make_fleet(hulls, row_count=450):
    """Return interleaved rows of three vehicles, whose depths are 40 m apart."""
    rows = np.arange(row_count)
    depth = (40 * (rows % 3) + np.sin(rows / 60)).round(4)
    return pd.DataFrame({"t": rows // 3 * 5, "hull": np.take(hulls, rows % 3), "cruise": "JC9", "depth": depth})


def run_fill(directory, table, name="out.csv", **options):
    table.to_csv(directory / "in.csv", index=False)
    summary = fill_file(directory / "in.csv", directory / name, FillOptions(self_check=False, **options))
    read_output = {"csv": pd.read_csv, "parquet": pd.read_parquet, "npy": np.load}[name.partition(".")[2]]
    return read_output(directory / name), " ".join(summary.notes)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("hulls", [["ava", "bo", "cy"], [31, 7, 18]])
def test_inserted_rows_keep_their_id_and_the_row_order(tmp_path, hulls, name):
    fleet, lost_rows = make_fleet(hulls), [122, 125, 302]
    output, notes = run_fill(tmp_path, fleet.drop(lost_rows), name, insert_missing=True)
    pd.testing.assert_frame_equal(output[fleet.columns], fleet, check_dtype=False, atol=0.01)
    assert np.flatnonzero(output.depth_flag).tolist() == lost_rows and "hull_flag" not in output
    assert '3 series by "hull"' in notes and "inserted 3 rows" in notes and "first before row 127" in notes


def test_restarting_times_are_no_anomaly_and_no_fill_crosses_series(tmp_path):
    fleet = make_fleet(["ava", "bo", "cy"]).sort_values("hull", kind="stable", ignore_index=True)
    fleet.loc[[70, 149, 150], "depth"] = np.nan
    output, notes = run_fill(tmp_path, fleet)
    assert output.depth_flag[[70, 149, 150]].tolist() == [1, 2, 2] and "steps back" not in notes


def test_windows_give_the_same_flags_as_one_window(tmp_path, monkeypatch):
    rows = np.arange(3000)
    is_rare = rows % 150 == 7
    table = pd.DataFrame({"t": rows, "hull": np.where(is_rare, "rare", "main"), "x": np.sin(rows / 900) + 9 * is_rare})
    table.loc[is_rare & (rows // 150 % 5 > 1) | (rows % 211 == 9), "x"] = np.nan
    expected, _ = run_fill(tmp_path, table, settings={"max_gap": 3})
    monkeypatch.setattr("streamer.files.reader.BLOCK_SAMPLES", 100)
    monkeypatch.setattr("streamer.jobs.windows.WINDOW_SAMPLES", 300)
    output, _ = run_fill(tmp_path, table, settings={"max_gap": 3})
    assert output.x_flag.equals(expected.x_flag) and (output.x_flag[is_rare] == 1).sum() == 9


def test_output_that_cannot_store_the_id_says_so(tmp_path):
    output, notes = run_fill(tmp_path, make_fleet([31, 7, 18]), "out.npy")
    assert output.shape == (450,) and "the columns hull, cruise" in notes


def test_evaluate_and_report_do_not_mix_series(tmp_path):
    fleet = make_fleet(["ava", "bo", "cy"])
    fleet.loc[[100, 200], "depth"] = np.nan
    run_fill(tmp_path, fleet)
    result = evaluate_file(tmp_path / "in.csv", profile="sensors")
    assert max(score.error for score in result.profile_scores + result.baseline_scores) < 0.2
    report = summarize_file(tmp_path / "out.csv", None, {}, {}, lambda *_: None)
    assert np.count_nonzero(abs(np.diff(report.excerpt.block.samples[:, 0])) > 10) == 2


@pytest.mark.parametrize("settings", [{"nodata": "dept=-1"}, {"channel_types": {"dept": "angle"}}])
def test_setting_for_an_unknown_column_is_an_error_in_each_command(tmp_path, settings):
    run_fill(tmp_path, make_fleet([1, 2, 3]), settings={"channel_types": {"cruise": "ignore"}})
    for run_command in (
        lambda path: fill_file(path, tmp_path / "out.csv", FillOptions(settings=settings)),
        lambda path: evaluate_file(path, settings=settings),
        lambda path: summarize_file(path, None, {}, settings, lambda *_: None),
    ):
        with pytest.raises(InputError, match='no channel "dept"'):
            run_command(tmp_path / "in.csv")
