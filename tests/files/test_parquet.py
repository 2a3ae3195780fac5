import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamer.files.tables import parquet
from streamer.jobs.fill import FillOptions, fill_file

ROWS = np.delete(np.arange(90), [40, 41])
NANOSECONDS = 1_650_000_000_987_654_321 + ROWS * 2 * 10**9
SIGNAL, GAP_MASK = 20 + np.cos(ROWS / 11), ROWS == 60
COLUMNS = {
    "stamp": pa.array(NANOSECONDS, pa.timestamp("ns", "Asia/Tokyo")),
    "half": pa.array(SIGNAL.astype(np.float16), mask=GAP_MASK),
    "wide": pa.array([Decimal(f"{value:.40f}") for value in SIGNAL], pa.decimal256(50, 40), mask=GAP_MASK),
    "money": pa.array([Decimal(f"{value:.2f}") for value in SIGNAL], pa.decimal128(6, 2), mask=GAP_MASK),
    "small": pa.array((SIGNAL * 100).astype(np.uint16), mask=GAP_MASK),
    "elapsed": pa.array((SIGNAL * 1000).astype(int), pa.duration("ms")),
    "logged": pa.array(NANOSECONDS // 10**6, pa.timestamp("ms")),
    "site": pa.array(["pier"] * len(ROWS)).dictionary_encode(),
    "note": pa.array([f"n{row}" for row in ROWS], pa.large_string()),
    "pair": pa.array([[row, 1] for row in ROWS], pa.list_(pa.int8(), 2)),
    "nested": pa.array([{"a": [row], "b": "x"} for row in ROWS]),
    "key": pa.array([uuid.UUID(int=int(row)).bytes for row in ROWS], pa.uuid()),
    "digest": pa.array([b"ab"] * len(ROWS), pa.binary(2)),
    "empty": pa.nulls(len(ROWS)),
}


def run_fill(source, name="out.parquet", **options):
    summary = fill_file(source, source.with_name(name), FillOptions(self_check=False, **options))
    return source.with_name(name), "\n".join(summary.notes)


@pytest.mark.parametrize("insert_missing", [False, True])
def test_types_metadata_and_measured_cells_are_preserved(tmp_path, monkeypatch, insert_missing):
    monkeypatch.setattr(parquet, "_ROW_GROUP_CELLS", 700)
    fields = [pa.field(name, array.type, name != "stamp", {"about": name}) for name, array in COLUMNS.items()]
    table = pa.table(COLUMNS, pa.schema(fields, {"vessel": "Kestrel", "raw": b"\xff\0"}))
    pq.write_table(table, source := tmp_path / "in.parquet", row_group_size=25, compression="zstd")
    path, notes = run_fill(source, insert_missing=insert_missing)
    table, output = pq.read_table(source), pq.read_table(path).select(list(COLUMNS))
    assert output.schema.equals(table.schema, check_metadata=True) and "omits" not in notes
    assert pq.read_metadata(path).row_group(0).column(0).compression == "ZSTD"
    assert len(output) == len(ROWS) + 2 * insert_missing
    input_rows = output.take(ROWS) if insert_missing else output
    assert input_rows.filter(~GAP_MASK).to_pylist() == table.filter(~GAP_MASK).to_pylist()
    (filled_row,) = input_rows.filter(GAP_MASK).to_pylist()
    fills = [float(filled_row[name]) for name in ("half", "wide", "money")] + [filled_row["small"] / 100]
    assert fills == pytest.approx([SIGNAL[GAP_MASK][0]] * 4, abs=0.05)
    if insert_missing:
        assert output["site"][40].as_py() == "pier" and output["note"][40].as_py() is None
        assert output["stamp"][40].value == pytest.approx(NANOSECONDS[39] + 2 * 10**9, abs=1000)


def test_pandas_restores_its_index_and_dtypes(tmp_path):
    columns = {"x": np.where(GAP_MASK, np.nan, SIGNAL), "site": pd.Categorical(["a"] * len(ROWS))}
    frame = pd.DataFrame(columns, pd.to_datetime(NANOSECONDS, utc=True).rename("when"))
    frame.attrs["cruise"] = "K7"
    frame.to_parquet(source := tmp_path / "in.parquet")
    output = pd.read_parquet(run_fill(source)[0])
    pd.testing.assert_frame_equal(output[["x", "site"]][~GAP_MASK], frame[~GAP_MASK])
    assert output.attrs == frame.attrs and output.x_flag.tolist() == GAP_MASK.tolist()


def test_required_column_becomes_optional_only_if_a_cell_is_unfilled(tmp_path):
    columns = {"x": np.where(GAP_MASK, np.nan, SIGNAL), "y": np.where(ROWS == 0, np.nan, SIGNAL)}
    schema = pa.schema([pa.field(name, pa.float64(), nullable=False) for name in columns])
    pq.write_table(pa.table(columns, schema), source := tmp_path / "in.parquet")
    assert [field.nullable for field in pq.read_schema(run_fill(source)[0])][:2] == [False, True]


def test_text_output_keeps_nanoseconds_and_names_what_it_omits(tmp_path):
    table = pa.table({name: COLUMNS[name] for name in ("stamp", "wide")}, metadata={"vessel": "Kestrel"})
    pq.write_table(table, source := tmp_path / "in.parquet")
    path, notes = run_fill(source, "out.csv")
    assert (
        ".987654321" in path.read_text()
        and "omits the column types; the last digits of wide; the schema's metadata" in notes
    )


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_temporary_directory_named_like_a_partition_adds_no_column(tmp_path, monkeypatch, suffix):
    (directory := tmp_path / "year=2031").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    frame = pd.DataFrame({"x": np.where(GAP_MASK, np.nan, SIGNAL)})
    getattr(frame, f"to_{suffix}")(source := tmp_path / f"in.{suffix}", index=False)
    assert pq.read_schema(run_fill(source)[0]).names == ["x", "x_flag", "x_std"]
