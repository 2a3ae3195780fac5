"""Validity fields, QC codes, integer columns and no-data text mean the same in every kind of table."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from click.testing import CliRunner

from streamer import Flag, files, fill
from streamer.channels import assign_validity_fields
from streamer.cli import command_group
from streamer.types import ChannelSpec

ROWS = np.arange(150)
WAVE = (4 + np.sin(ROWS / 20)).round(4)
BAD_MASK = (ROWS >= 110) & (ROWS < 114)
REPLACED = Flag.REJECTED | Flag.FILLED


def run_fill(directory, table, *arguments, input_name="in.csv", output_name="out.csv"):
    source, output = directory / input_name, directory / output_name
    (table.to_csv if source.suffix == ".csv" else table.to_parquet)(source, index=False)
    result = CliRunner().invoke(command_group, ["fill", str(source), str(output), "--no-check", *arguments])
    assert result.exit_code == 0, (result.output, result.exception)
    return {".csv": pd.read_csv, ".parquet": pd.read_parquet}.get(output.suffix, files.read_file)(output)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("u v valid", {"valid": "u v"}),
        ("valid u v", {"valid": "u v"}),
        ("u fix_valid w lock_valid", {"fix_valid": "u", "lock_valid": "w"}),
        ("u range range_valid w valid", {"valid": "u range w", "range_valid": "range"}),
        ("b1 b1_amp b10 b1_valid", {"b1_valid": "b1 b1_amp"}),
        ("velx vely z vel_valid", {"vel_valid": "velx vely"}),
        ("z beam.0.u beam.0.valid beam.1.u beam.1.valid", {"beam.0.valid": "beam.0.u", "beam.1.valid": "beam.1.u"}),
        ("u invalid", {}),
    ],
)
def test_validity_field_governs_the_channels_named_like_it_or_else_beside_it(names, expected):
    names = names.split()
    specs = [ChannelSpec(name, dtype=np.dtype(bool) if name.endswith("valid") else None) for name in names]
    assignment = assign_validity_fields(specs, {})
    assert {names[field]: " ".join(np.take(names, channels)) for field, channels in assignment.items()} == expected


@pytest.mark.parametrize("words", [(True, False), (1, 0), ("Yes", "no"), ("T", "F")])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_invalid_samples_are_replaced_and_kept_as_originals(tmp_path, words, suffix):
    table = pd.DataFrame(
        {"t": ROWS, "surge": np.where(BAD_MASK, -7.5, WAVE), "lock_valid": np.where(BAD_MASK, *words[::-1])}
    )
    output = run_fill(tmp_path, table, input_name=f"in.{suffix}")
    assert list(output) == [*table, "surge_flag", "surge_std", "surge_original"]
    assert (output.surge_flag == REPLACED * BAD_MASK).all() and (output.surge_original[BAD_MASK] == -7.5).all()
    np.testing.assert_allclose(output.surge, WAVE, atol=0.01)
    result = fill(table)
    assert (result.flags.surge == output.surge_flag).all() and result.values.lock_valid.equals(table.lock_valid)


def test_selected_columns_keep_only_their_own_validity_fields(tmp_path):
    table = pd.DataFrame({"a": WAVE, "b": WAVE, "a_valid": ~BAD_MASK, "ok": ROWS != 30})
    assert (run_fill(tmp_path, table, "--columns", "a").a_flag == REPLACED * BAD_MASK).all()
    assert list(run_fill(tmp_path, table, "--columns", "b")) == list(table)
    output = run_fill(tmp_path, table, "--columns", "b", "--validity-field", "b=ok", output_name="out.parquet")
    assert np.flatnonzero(output.b_flag).tolist() == [30] and output.ok.tolist() == table.ok.tolist()


def test_original_that_is_rejected_after_the_first_block_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr("streamer.files.reader.BLOCK_SAMPLES", 60)
    run_fill(tmp_path, pd.DataFrame({"a": WAVE, "valid": ~BAD_MASK}), output_name="out.tif")
    originals = [block.ancillary_arrays["original"] for block in files.open_reader(tmp_path / "out.tif")]
    assert np.concatenate(originals)[BAD_MASK, 0].tolist() == WAVE[BAD_MASK].tolist()


@pytest.mark.parametrize(
    ("name", "good_code", "fill_code"), [("sal_qc", 1, 4), ("SAL_FLAG_W", 2, 4), ("sal_flag", 1, 4)]
)
def test_sample_that_failed_qc_is_rejected_and_the_codes_are_not_interpolated(tmp_path, name, good_code, fill_code):
    codes = pd.array(np.where(BAD_MASK, 4, good_code), "Int64")
    codes[20] = pd.NA
    table = pd.DataFrame({"sal": np.where(BAD_MASK, 0.25, WAVE), name: codes})
    output, result = run_fill(tmp_path, table), fill(table)
    assert (output.filter(regex="^sal_(repair_)?flag").iloc[:, -1] == REPLACED * BAD_MASK).all()
    assert (result.flags.sal == REPLACED * BAD_MASK).all() and (output.sal_original[BAD_MASK] == 0.25).all()
    for repaired in (output, result.values):
        np.testing.assert_allclose(repaired.sal, WAVE, atol=0.01)
        assert pd.isna(repaired[name][20]) and (repaired[name][BAD_MASK] == fill_code).all()


def test_integer_column_is_written_as_integers_with_a_positive_std(tmp_path):
    counts = pd.array(np.rint(1000 * WAVE), "Int64")
    counts[BAD_MASK] = pd.NA
    table = pd.DataFrame({"t": ROWS, "counts": counts, "odometer": np.where(BAD_MASK, np.nan, 1e15 + 0.5 * ROWS)})
    for name in ("out.csv", "out.parquet"):
        output = run_fill(tmp_path, table, output_name=name)
        assert output.counts.dtype == np.int64 and (output.filter(like="_std")[BAD_MASK] > 0).all(axis=None)


def test_nodata_applies_only_to_the_named_column_and_may_be_text(tmp_path):
    table = pd.DataFrame({"swell": np.where(ROWS % 3 == 1, "XX", WAVE.astype(str)), "a": ROWS + 0.5, "b": ROWS + 0.5})
    output = run_fill(tmp_path, table, "--nodata", "swell=XX", "--nodata", "b=77.5")
    flags = fill(table, nodata={"swell": "XX", "b": 77.5}).flags
    assert "a_flag" not in output and not flags.a.any()
    assert np.flatnonzero(output.b_flag).tolist() == np.flatnonzero(flags.b).tolist() == [77]
    assert ((output.swell_flag > 0) == (ROWS % 3 == 1)).all() and (flags.swell == output.swell_flag).all()


def test_ignored_column_is_copied_without_ancillary_columns(tmp_path):
    table = pd.DataFrame({"a": WAVE, "b": WAVE}).mask(pd.Series(BAD_MASK), axis=0).assign(t=ROWS)
    output = run_fill(tmp_path, table, "--channel-type", "b=ignore")
    assert list(output) == [*table, "a_flag", "a_std"] and output.b.equals(table.b)


@pytest.mark.parametrize("convert", [pa.Table.from_pandas, pl.from_pandas])
def test_arrow_and_polars_tables_give_the_results_of_pandas_in_their_own_type(convert):
    level = pd.array(np.rint(100 * WAVE + 900 * (ROWS % 2)), "Int16")
    level[[0, 60]] = pd.NA
    table = pd.DataFrame(
        {
            "when": pd.to_datetime(ROWS // 2 + 9000 * (ROWS > 111), unit="s", utc=True) + pd.Timedelta(days=19000),
            "rig": pd.Categorical(np.where(ROWS % 2, "fore", "aft")),
            "level": level,
            "tilt": np.where(BAD_MASK | (ROWS == 30), np.nan, WAVE).astype(np.float32),
            "tilt_valid": ROWS != 80,
        }
    )
    expected, result = fill(table), fill(samples := convert(table))
    assert expected.flags.tilt[[30, 80, 111]].tolist() == [Flag.FILLED, REPLACED, Flag.UNFILLED]
    assert result.values.schema == samples.schema and result.values.equals(convert(expected.values))
    assert result.flags.equals(convert(expected.flags)) and "filled" in repr(result)
    np.testing.assert_array_equal(np.asarray(result.std), expected.std)
    column_result = fill(samples["tilt"], times=samples["when"])
    assert type(column_result.values) is type(samples["tilt"]) and np.asarray(column_result.flags)[111] == Flag.UNFILLED


def test_polars_needs_neither_pandas_nor_pyarrow():
    script = (
        "import sys; sys.modules.update(pandas=None, pyarrow=None); import polars, streamer;"
        "table = polars.DataFrame({'time': ['2031-05-01', '2031-05-02'], 'x': [1.5, None]});"
        "assert streamer.fill(table).values.equals(table)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_sample_is_rejected_by_each_field_that_governs_it_unless_one_is_declared():
    table = pd.DataFrame({"sway": WAVE, "swayValid": ROWS != 40, "valid": ROWS != 75, "lock": ROWS != 90})
    assert np.flatnonzero(fill(table).flags.sway).tolist() == [40, 75]
    assert np.flatnonzero(fill(table, validity_fields={"sway": "lock"}).flags.sway).tolist() == [90]


@pytest.mark.parametrize("codes", [[1], [1, 9], [1, 2]])
def test_earlier_fills_stay_flagged_in_a_column_with_no_measurement(tmp_path, codes):
    flags = np.resize(codes, len(ROWS))
    table = pd.DataFrame({"oxygen": WAVE, "oxygen_std": 0.03}).mask(pd.Series(flags == 2), axis=0)
    table.assign(oxygen_flag=flags).to_csv(tmp_path / "in.csv", index=False)
    assert files.read_file(tmp_path / "in.csv").flags[:, 0].tolist() == flags.tolist()


@pytest.mark.parametrize("good_code", [1, 2])
def test_vendor_codes_beside_an_uncertainty_are_not_read_as_repair_flags(good_code):
    codes = np.where(BAD_MASK, 4, good_code) * (ROWS > 5)
    flags = fill(pd.DataFrame({"oxygen": WAVE, "oxygen_flag": codes, "oxygen_std": 0.03})).flags
    assert (flags.oxygen == REPLACED * BAD_MASK).all()


def test_index_that_pandas_stored_in_parquet_is_not_a_channel(tmp_path):
    pd.DataFrame({"oxygen": WAVE}, index=ROWS**2).to_parquet(tmp_path / "in.parquet")
    assert files.read_file(tmp_path / "in.parquet").layout.names == ("oxygen",)
