"""Which column separates a table's series. Each table is read both as a DataFrame and as a CSV file."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from streamer import Flag, InputError, files, fill
from streamer.containers.request import FillRequest
from streamer.containers.tabular.pandas import convert_pandas

ROWS = np.arange(480)
RNG = np.random.default_rng(3)
RANDOM_INDICES, NOISE = RNG.integers(0, 4, 480), RNG.normal(size=480)
NAMES = np.array(["kelp", "wrack", "dulse", "nori"])
WAVE = np.sin(ROWS / 40)


def make_table(**columns):
    return pd.DataFrame({"time": ROWS * 2.0} | columns)


def read_series_ids(directory, table, **options):
    """Return the series of the rows, numbered by first appearance, after checking that the two readers agree."""
    table.to_csv(directory / "in.csv", index=False)
    request = FillRequest(table, None, None, None, None, None, {}, **options)
    results = convert_pandas(request).array_request, files.read_file(directory / "in.csv", **options)
    in_memory, in_file = ([0] * len(table) if r.series_ids is None else pd.factorize(r.series_ids)[0] for r in results)
    assert list(in_memory) == list(in_file)
    return list(in_file)


SERIES_TABLES = {
    "random text": (make_table(k=NAMES[RANDOM_INDICES], x=WAVE + 3 * RANDOM_INDICES), RANDOM_INDICES),
    "random integer": (make_table(k=RANDOM_INDICES + 70, x=WAVE + 3 * RANDOM_INDICES, y=WAVE), RANDOM_INDICES),
    "large integer": (make_table(k=RANDOM_INDICES + 2**61, x=WAVE + 3 * RANDOM_INDICES), RANDOM_INDICES),
    "noisy levels": (make_table(k=ROWS % 3, x=NOISE + 12 * (ROWS % 3)), ROWS % 3),
    "equal means": (make_table(k=ROWS % 3, x=np.sin(ROWS / 40 + 2 * (ROWS % 3))), ROWS % 3),
    "shared times": (make_table(time=ROWS // 4, k=ROWS % 4, x=NOISE), ROWS % 4),
    "sensor depths": (make_table(time=ROWS // 3, k=ROWS % 3 * 2.5 + 0.25, x=WAVE - ROWS % 3), ROWS % 3),
    "many shared times": (make_table(time=ROWS // 40, k=ROWS % 40, x=WAVE + ROWS % 40), ROWS % 40),
    "restarting times": (make_table(time=ROWS % 6, k=ROWS // 6, x=NOISE), ROWS // 6),
    "consecutive casts": (make_table(k=ROWS // 240, p=ROWS % 240 + 0.5, y=NOISE), ROWS // 240),
    "casts with levels": (pd.DataFrame({"k": ROWS // 40, "p": ROWS % 40, "x": np.exp(ROWS % 40 / -20)}), ROWS // 40),
    "id and mode": (
        make_table(gear=np.where((ROWS % 3 == 0) & (ROWS > 200), "a", "b"), k=NAMES[ROWS % 3], x=WAVE + ROWS % 3 * 5),
        ROWS % 3,
    ),
    "two id columns": (make_table(time=ROWS // 6, k=NAMES[ROWS % 2], j=NAMES[ROWS % 3], x=NOISE), ROWS % 6),
}
SINGLE_SERIES_TABLES = {
    "recurring mode": make_table(k=NAMES[ROWS // 50 % 2], x=WAVE),
    "mode with a setpoint": make_table(k=ROWS // 160, x=WAVE, rpm=ROWS // 160 * 900 + NOISE),
    "flickering status": make_table(k=NAMES[RANDOM_INDICES], x=WAVE, y=NOISE),
    "status of spikes": make_table(k=np.where(NOISE > 1.5, "odd", "ok"), x=WAVE + (NOISE > 1.5) * 50 * NOISE[::-1]),
    "threshold alarm": make_table(k=np.where(NOISE > 0, "high", "low"), x=NOISE),
    "free text": make_table(k=[f"entry {row}" for row in ROWS], x=WAVE),
    "sparse note": make_table(k=np.where(ROWS % 97 == 0, "check", None), x=WAVE),
    "correlated integer": make_table(k=np.rint(3 * NOISE).astype(int), x=NOISE),
    "hour of day": make_table(k=ROWS % 24, x=np.sin(ROWS * np.pi / 12) + NOISE / 1000),
    "coarse clock": make_table(time=ROWS // 10, k=ROWS % 10, n=RNG.integers(0, 150, 480), x=WAVE),
    "fraction of a second": make_table(time=ROWS // 4, k=ROWS % 4 * 250, x=WAVE),
    "fractional setting": make_table(k=ROWS // 120 * 0.5, x=NOISE + ROWS // 120 * 30),
    "clock reset": make_table(time=ROWS % 333, k=NAMES[ROWS // 100 % 2], x=WAVE),
}


@pytest.mark.parametrize(("table", "expected_ids"), SERIES_TABLES.values(), ids=SERIES_TABLES)
def test_id_column_is_detected_whatever_its_name(tmp_path, table, expected_ids):
    assert read_series_ids(tmp_path, table) == list(pd.factorize(expected_ids)[0])


@pytest.mark.parametrize("table", SINGLE_SERIES_TABLES.values(), ids=SINGLE_SERIES_TABLES)
def test_other_columns_do_not_separate_series(tmp_path, table):
    assert not any(read_series_ids(tmp_path, table))


def test_id_that_first_changes_after_the_probed_rows_is_detected(tmp_path, monkeypatch):
    monkeypatch.setattr("streamer.containers.tabular.column_roles._PROBE_ROW_COUNT", 160)
    table = make_table(k=NAMES[ROWS // 400], x=WAVE + 9 * (ROWS // 400))
    assert read_series_ids(tmp_path, table) == list(ROWS // 400)


def test_id_column_option_overrides_the_detection(tmp_path):
    table = make_table(k=NAMES[ROWS % 2], leg=ROWS // 240, x=WAVE + ROWS % 2 * 5)
    assert read_series_ids(tmp_path, table, id_column="leg") == list(ROWS // 240)
    assert max(read_series_ids(tmp_path, table, id_column="k+leg")) == 3
    assert not any(read_series_ids(tmp_path, table, id_column="none"))
    with pytest.raises(InputError, match=r'--id-column.*no column "hull"'):
        fill(table, id_column="hull")


def test_ambiguous_id_error_names_the_option():
    table = pd.DataFrame({"site": ROWS // 24, "unit_id": ROWS % 24, "x": NOISE})
    with pytest.raises(InputError, match=r'"site" or "unit_id".*--id-column'):
        fill(table)


def test_index_level_separates_series_and_a_row_with_no_id_stays_unfilled():
    truth = WAVE + 7 * (ROWS % 2)
    index = pd.MultiIndex.from_arrays([ROWS // 2, np.where(ROWS == 99, None, NAMES[ROWS % 2])], names=["time", "k"])
    result = fill(pd.Series(np.where(np.isin(ROWS, [50, 99]), np.nan, truth), index))
    assert result.flags.iloc[[50, 99]].tolist() == [Flag.FILLED, Flag.UNFILLED]
    assert result.values.iloc[50] == pytest.approx(truth[50], abs=0.01)
    assert result.diagnostics.self_check.linear_error < 0.1 and not result.diagnostics.spikes


def test_id_column_names_a_coordinate_of_a_data_array():
    samples = xr.DataArray(np.where(ROWS == 50, np.nan, WAVE + 7 * (ROWS % 2)), {"k": ("row", ROWS % 2)}, "row")
    assert fill(samples, id_column="k").values[50] == pytest.approx(WAVE[50], abs=0.01)
