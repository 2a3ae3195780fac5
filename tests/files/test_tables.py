import re
import signal
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from streamer import InputError, files
from streamer.files import reader
from streamer.files.column_names import format_csv_row
from streamer.files.encoding import PROBE_BYTES
from streamer.files.tables.table import Table
from streamer.jobs.fill import FillOptions, fill_file

CANONICAL = "time,depth,temp °C\n0.5,1234.5,-1.25\n1.5,,-1.5\n2.5,1236.25,-1.75\n"
SEMICOLON_SEPARATED = CANONICAL.replace(",", ";")
HEADER, BODY = CANONICAL.split("\n", 1)
DIALECT_VARIANTS = {
    "byte-order mark": CANONICAL.encode("utf-8-sig"),
    "utf-16": CANONICAL.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    **{f"{codec} without a byte-order mark": CANONICAL.encode(codec) for codec in ("utf-16-le", "utf-16-be")},
    "windows-1252": CANONICAL.encode("cp1252"),
    "cr line endings": CANONICAL.replace("\n", "\r"),
    "no final newline": CANONICAL.rstrip(),
    "decimal commas": SEMICOLON_SEPARATED.replace(".", ","),
    "thousands points": SEMICOLON_SEPARATED.replace(".", ",").replace("123", "1.23"),
    "thousands commas": SEMICOLON_SEPARATED.replace("123", "1,23"),
    "typographic minus": CANONICAL.replace("-", "\u2212"),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CANONICAL),
    "spaces after separators": CANONICAL.replace(",", ", "),
    "separator hint": "sep=;\n" + SEMICOLON_SEPARATED,
    "title": "Dive 12,,\n,,\n" + CANONICAL,
    "comments": "# Exported: 2024-01-31\n# Source: glider\n" + CANONICAL,
    "markdown fence": f"```csv\n{CANONICAL}```\n",
    "column groups above header": "Clock,Values,\n" + CANONICAL,
    "units row": f"{HEADER}\ns,m,degC\n{BODY}",
    "empty rows": CANONICAL.replace("\n1.5", "\n\n  \n,,\n1.5") + ",,\n\n",
    "trailing separators": CANONICAL.replace("\n", ",\n"),
    **{marker: CANONICAL.replace(",,", f",{marker},") for marker in ("NA", "n/a", "NaN", "null", "#DIV/0!", "-")},
}


def write_table(directory, text, name="in.csv"):
    (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return directory / name


def fill_table(directory, text, name="out.csv", **options):
    summary = fill_file(write_table(directory, text), directory / name, FillOptions(self_check=False, **options))
    return (directory / name).read_text().splitlines() if name.endswith("csv") else directory / name, summary


def make_rows(format_row, row_count=40, omitted_rows=()):
    return "".join(format_row(i) + "\n" for i in range(row_count) if i not in omitted_rows)


@pytest.mark.parametrize("text", DIALECT_VARIANTS.values(), ids=DIALECT_VARIANTS)
def test_dialect_variants_parse_like_the_canonical_table(tmp_path, text):
    block = files.read_file(write_table(tmp_path, text))
    assert block.layout.names == ("depth", "temp °C") and block.times.tolist() == [0.5, 1.5, 2.5]
    np.testing.assert_array_equal(block.samples, [[1234.5, -1.25], [np.nan, -1.5], [1236.25, -1.75]])


@pytest.mark.parametrize(
    ("text", "expected_names", "expected_samples"),
    [
        ("1,2\n3,\n", ("column_1", "column_2"), [[1, 2], [3, np.nan]]),
        ("x\n1\n\n3\n", ("x",), [[1], [np.nan], [3]]),
        ("x,y\n1,2\n,\n3,4\n", ("x", "y"), [[1, 2], [np.nan, np.nan], [3, 4]]),
        ("# x  y\n  1  2\n 30  4\n", ("x", "y"), [[1, 2], [30, 4]]),
        ("time,10,20\n0,5,6\n1,7,8\n", ("10", "20"), [[5, 6], [7, 8]]),
        ('T,note\n9,"a,\nb"\n7,c\n8,d\n', ("T",), [[9], [7], [8]]),
        ("Dive 12,\nt,v\n0,5\n1,6\n", ("v",), [[5], [6]]),
        ("t,PM 2.5,inflow\ns,ug/m3,l/s\n0,5,7\n1,6,8\n", ("PM 2.5", "inflow"), [[5, 7], [6, 8]]),
    ],
    ids=[
        "no header",
        "single column",
        "empty row",
        "space-aligned",
        "numeric header",
        "T is not a time column",
        "header resembles units",
        "header resembles numbers",
    ],
)
def test_header_is_distinguished_from_data_rows(tmp_path, text, expected_names, expected_samples):
    block = files.read_file(write_table(tmp_path, text))
    assert block.layout.names == expected_names
    np.testing.assert_array_equal(block.samples, expected_samples)


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M:%S.%f",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%y %I:%M:%S %p",
        "%d.%m.%Y %H:%M:%S",
        "%d %b %Y %H:%M:%S",
        "%Y-%m-%d,%H:%M:%S",
        "%Y%m%d,%H:%M:%S",
        "%Y%m%d%H%M%S",
    ],
)
def test_date_formats_are_parsed_and_inserted_rows_use_the_same_format(tmp_path, date_format):
    times = datetime(2024, 1, 31, 23, 59, 50, tzinfo=UTC).timestamp() + np.arange(40)
    header = "date,time,x\n" if "," in date_format else "when,x\n" if ":" in date_format else "time,x\n"
    formatted_times = [datetime.fromtimestamp(time, UTC).strftime(date_format) for time in times]
    lines, _ = fill_table(
        tmp_path, header + make_rows(lambda i: f"{formatted_times[i]},{i}", omitted_rows=[20]), insert_missing=True
    )
    assert files.read_file(tmp_path / "in.csv").times.tolist() == np.delete(times, 20).tolist()
    assert lines[21].startswith(formatted_times[20] + ",") and len(lines) == 41


def test_compact_dates_are_distinguished_from_a_counter(tmp_path):
    assert np.diff(files.read_file(write_table(tmp_path, "date,x\n20240131,1\n20240201,2\n")).times) == 86400
    assert np.diff(files.read_file(write_table(tmp_path, "time,x\n20240131,1\n20240132,2\n")).times) == 1


@pytest.mark.parametrize("date_format", ["%H%M%S", "%H:%M:%S"])
def test_time_of_day_with_explicit_format_wraps_at_midnight(tmp_path, date_format):
    formatted_times = [datetime.fromtimestamp(86390 + i, UTC).strftime(date_format) for i in range(40)]
    text = "time,x\n" + make_rows(lambda i: f"{formatted_times[i]},{i}", omitted_rows=[10])
    lines, _ = fill_table(tmp_path, text, insert_missing=True, read_options={"date_format": date_format})
    assert [line.partition(",")[0] for line in lines[1:]] == formatted_times


@pytest.mark.parametrize(
    ("text", "expected_warning"),
    [
        ("time,x\n00:01.5,1\n00:02.5,2\n", 'column "time": cannot be parsed as times'),
        ("time x\n2024-01-31 10:00:00 1\n2024-01-31 10:00:01 2\n", "more cells than the 2 in the header"),
        ("x,heading\n1,350°\n2,351°\n", '"350°" is not a number, so the column is treated as text'),
    ],
)
def test_possibly_misparsed_column_logs_a_warning(tmp_path, caplog, text, expected_warning):
    files.read_file(write_table(tmp_path, text))
    assert expected_warning in caplog.text


def test_utc_offsets_are_applied(tmp_path):
    text = "when,x\n2024-03-10T01:59:59-05:00,1\n2024-03-10T03:00:00-04:00,2\n2024-03-10T12:30:01+0530,3\n"
    assert (files.read_file(write_table(tmp_path, text)).times - 1710054000).tolist() == [-1, 0, 1]


def test_ambiguous_dates_require_a_date_format(tmp_path):
    path = write_table(tmp_path, "when,x\n01/02/2024,1\n01/03/2024,2\n")
    with pytest.raises(InputError, match=r'"01/02/2024" may have its day or its month first; .* --date-format'):
        files.read_file(path)
    assert np.diff(files.read_file(path, date_format="%m/%d/%Y").times) == 86400


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (
            "Dive\n" + CANONICAL.replace("\n2.5,1236.25", "\n\n2.5,n/a?"),
            'line 6, column "depth": "n/a?" is not a number',
        ),
        (CANONICAL.replace("1234.5", "about 1234.5") + "3,4,5\n", 'line 2, column "depth": "about 1234.5" is not'),
        (CANONICAL + "Total,2470.75,-4.5\n", 'line 5, column "time": "Total" is not a number'),
        ("x,y\n" + "1,2\n" * 600 + "1,2,3\n", "line 602: Expected Number of Columns: 2 Found: 3"),
        ("x\ty\n1,234\t2,500\n", 'the comma in "1,234" may be a decimal or a thousands separator'),
        ("x\n1,5\n2,5\n", "has 2 cells, but the header has 1"),
        ('x,note\n1,"a\nb"\n2,"c\n3,d\n4,e\n', "line 4: unterminated quote"),
        ("x   y   z\n1   2   3\n4       6\n7   8   9\n", "line 3: has too few cells"),
        ("x;y\n1,5;2,5\n0.125;3,5\n2,5;4,5\n", 'line 3, column "x": "0.125" is not a number'),
        (HEADER, "has no rows"),
        ("a,b\nx,y\n", "no column contains numbers"),
        (bytes(range(256)), "not a text table"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_malformed_table_error_names_the_cause(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=re.escape(expected_message)):
        files.read_file(write_table(tmp_path, text))


def test_cells_that_are_not_filled_are_copied_verbatim(tmp_path):
    def format_row(i):
        return f"2024-01-31 10:00:{i:02}.123456789;007;{'NA' if i in (0, 20) else f'{i},50'};1,0e3;=note"

    text = "Dive 12\nwhen;id;depth;scale;remark\n;;m;;\n" + make_rows(format_row)
    lines, _ = fill_table(tmp_path, text)
    assert lines[:3] == ["Dive 12", "when;id;depth;scale;remark;depth_flag;depth_std", ";;m;;;;m"]
    assert lines[3] == format_row(0) + ";2;"
    assert [line for line in lines[4:] if not line.endswith(";0;0")] == [lines[23]]
    assert [line.removesuffix(";0;0") for line in lines[4:23]] == [format_row(i) for i in range(1, 20)]
    *_, depth, _, _, flag, std = lines[23].split(";")
    assert float(depth.replace(",", ".")) == pytest.approx(20.5, abs=0.1) and flag == "1" and "." not in depth + std


def test_table_without_gaps_is_unchanged(tmp_path):
    text = CANONICAL.replace(",,", ",1235.00,")
    assert fill_table(tmp_path, text)[0] == text.splitlines()


def test_earlier_fills_are_preserved_when_the_output_is_filled_again(tmp_path):
    text = "t,x\n" + make_rows(lambda i: f"{i},{'' if i in (10, 20, 21, 22) else np.sin(i / 5).round(3)}")
    first_pass, _ = fill_table(tmp_path, text, settings={"max_gap": 1})
    second_pass, summary = fill_table(tmp_path, "\n".join(first_pass))
    assert second_pass[:21] == first_pass[:21] and second_pass[24:] == first_pass[24:] and summary.filled_count == 4
    assert [line.split(",")[2] for line in (*first_pass[21:24], *second_pass[21:24])] == list("222111")


def test_quality_code_column_is_not_read_as_repair_flags(tmp_path):
    text = "t,x,x_flag\n" + make_rows(lambda i: f"{i},{i},1")
    block = files.read_file(write_table(tmp_path, text))
    assert not block.flags.any() and block.layout.names == ("x",)
    lines, _ = fill_table(tmp_path, text.replace("\n9,9,", "\n9,,"))
    assert lines[0] == "t,x,x_flag,x_repair_flag,x_std" and lines[10].startswith("9,9,9,1,")
    assert files.read_file(tmp_path / "out.csv").flags[:, 0].tolist() == [i == 9 for i in range(40)]


def test_flag_columns_need_unique_column_names(tmp_path):
    rows = make_rows(lambda i: "," if i == 9 else f"{i},{-i}")
    fill_table(tmp_path, ",x\n" + rows)
    assert files.read_file(tmp_path / "out.csv").flags.tolist() == [[i == 9] * 2 for i in range(40)]
    with pytest.raises(InputError, match='"x" would name two columns'):
        fill_table(tmp_path, "x,x\n" + rows)


def test_despiking_preserves_the_original_cell(tmp_path):
    text = "t,x\n" + make_rows(lambda i: f"{i},{'55.50' if i == 60 else np.sin(i / 9).round(3)}", row_count=120)
    lines, _ = fill_table(tmp_path, text, settings={"despike": True})
    _, value, flag, _, original = lines[61].split(",")
    assert lines[0].endswith(",x_original") and (flag, original) == ("9", "55.50")
    assert float(value) == pytest.approx(np.sin(60 / 9), abs=0.02)


def test_parquet_preserves_its_types_and_index(tmp_path):
    index = pd.date_range("2024-01-31", periods=40, freq="s", unit="ns", name="when") + pd.Timedelta(7, "ns")
    counts = pd.array([None if i == 9 else 3 * i for i in range(40)], "Int16")
    data_frame = pd.DataFrame({"depth": np.arange(40, dtype="float32"), "count": counts, "note": "=x"}, index)
    data_frame.iloc[20, 0] = np.nan
    data_frame.to_parquet(tmp_path / "in[1].parquet")
    for name in ("out.parquet", "out.csv"):
        fill_file(tmp_path / "in[1].parquet", tmp_path / name, FillOptions(self_check=False))
    repaired_table = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(
        repaired_table[data_frame.columns].drop(index[[9, 20]]), data_frame.drop(index[[9, 20]])
    )
    assert repaired_table["count"].iloc[9] == 27 and repaired_table.depth.iloc[20] == pytest.approx(20, abs=0.1)
    assert repaired_table.depth_flag.dtype == np.uint8 and repaired_table.depth_flag.to_numpy().nonzero()[
        0
    ].tolist() == [20]
    assert set(pd.read_csv(tmp_path / "out.csv").note) == {"'=x"}


def test_text_table_is_written_as_typed_parquet(tmp_path):
    text = "when,id,x,note\n" + make_rows(lambda i: f"2024-01-31 10:00:{i:02},{2**60 + i},{'' if i == 5 else i / 2},ok")
    repaired_table = pd.read_parquet(fill_table(tmp_path, text, "out.parquet")[0])
    assert [dtype.kind for dtype in repaired_table.dtypes] == list("MifOuf")
    assert repaired_table.id[7] == 2**60 + 7 and repaired_table.when[7] == pd.Timestamp("2024-01-31 10:00:07")
    assert repaired_table.x[5] == pytest.approx(2.5, abs=0.05)


def test_parquet_output_raises_for_column_names_that_differ_only_in_case(tmp_path):
    with pytest.raises(InputError, match='2 columns are named "t" ignoring case'):
        fill_table(tmp_path, "t,T\n0,5\n1,\n2,4\n", "out.parquet")
    pd.read_csv(tmp_path / "in.csv").to_parquet(tmp_path / "in.parquet")
    assert files.read_file(tmp_path / "in.parquet").layout.names == ("T",)


def test_large_integers_in_a_column_with_a_gap_are_exact_or_raise(tmp_path):
    text = "t,id\n" + make_rows(lambda i: f"{i},{'' if i == 5 else 2**60 + 1001 * i}")
    assert fill_table(tmp_path, text)[0][2] == f"1,{2**60 + 1001},0,0"
    with pytest.raises(InputError, match=f'line 3, column "id": this output would round {2**60 + 1001}'):
        fill_table(tmp_path, text, "out.parquet")


def test_columns_whose_first_gaps_are_in_different_blocks_all_get_flag_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_SAMPLES", 700)
    expected = np.sin(np.arange(100)[:, None] / 9 + np.arange(70)).round(4)
    missing_mask = np.zeros(expected.shape, bool)
    missing_mask[[5, 45, 46, 95], [69, 0, 69, 30]] = True
    lines, _ = fill_table(
        tmp_path, pd.DataFrame(np.where(missing_mask, np.nan, expected)).add_prefix("c").to_csv(index=False)
    )
    assert lines[0].endswith("c69,c0_flag,c0_std,c30_flag,c30_std,c69_flag,c69_std")
    repaired_block = files.read_file(tmp_path / "out.csv")
    assert np.array_equal(repaired_block.flags, missing_mask) and np.array_equal(
        repaired_block.samples[~missing_mask], expected[~missing_mask]
    )
    np.testing.assert_allclose(repaired_block.samples, expected, atol=0.02)


def test_sigint_during_a_query_raises_keyboard_interrupt(tmp_path):
    table, previous_handler = (
        Table(write_table(tmp_path, CANONICAL)),
        signal.signal(signal.SIGALRM, signal.default_int_handler),
    )
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            table.run_query("SELECT sum(range) FROM range(10_000_000_000)")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


def test_cell_with_any_common_separator_is_quoted():
    cells = ["a b", "a,b", "a;=b", "a|b", "a\tb", 'a"b', "a\nb", ""]
    assert format_csv_row(cells, ",") == 'a b,"a,b","a;=b","a|b","a\tb","a""b","a\nb",\n'


def test_unknown_column_name_is_escaped_in_the_error(tmp_path):
    with pytest.raises(InputError, match=re.escape(r'no column "a\nb"')):
        files.read_file(write_table(tmp_path, CANONICAL), columns=("a\nb",))


def test_nodata_value_matches_in_a_float32_parquet_column(tmp_path):
    depth = np.where(np.arange(60) == 30, -32.768, np.sin(np.arange(60) / 9)).astype(np.float32)
    pd.DataFrame({"depth": depth}).to_parquet(tmp_path / "in.parquet")
    fill_file(tmp_path / "in.parquet", tmp_path / "out.csv", FillOptions(settings={"nodata": [-32.768]}))
    assert np.flatnonzero(files.read_file(tmp_path / "out.csv").flags).tolist() == [30]


def test_error_for_late_invalid_bytes_names_the_encoding_and_the_reason(tmp_path):
    (path := tmp_path / "in.csv").write_bytes("t,température\n".encode() + b"1,2\n" * PROBE_BYTES + b"3,\xff\n")
    with pytest.raises(InputError, match=r"starts as utf-8 text, but has invalid bytes later \(invalid start byte\)"):
        files.read_file(path)
