"""Sea-Bird, buoy and WOCE files, workbooks and gzipped tables."""

import gzip
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pytest

from streamer import InputError, files, limits
from streamer.flags import FILLED, REJECTED, UNFILLED
from streamer.jobs.fill import FillOptions, fill_file

VALUES = (14 + np.sin(np.arange(60) / 8)).round(4)
CSV_TEXT = "time,depth\n" + "".join(f"{second},{value}\n" for second, value in enumerate(VALUES))
CNV_HEADER = """* Sea-Bird SBE 9 Data File:
# name 0 = scan: Scan Count
# name 1 = sigma-é00: Density [sigma-theta, kg/m^3]
# name 2 = flag:  0.000e+00
# interval = seconds: 0.5
# bad_flag = -9.990e-29
*END*
"""


def fill_and_read(source, name="out.csv"):
    fill_file(source, source.with_name(name), FillOptions(self_check=False))
    return files.read_file(source.with_name(name))


def write_cnv(path, rows):
    text = CNV_HEADER + "".join("".join(f"{cell:>11}" for cell in row) + "\n" for row in rows)
    path.write_text(text, "cp1252", newline="\r\n")
    return path


def test_seabird_bad_value_is_missing_and_bad_scan_is_rejected(tmp_path):
    rows = [
        (1, "26.5", "0.000e+00"),
        (2, "-9.990e-29", "0.000e+00"),
        (3, "26.7", "-9.990e-29"),
        (6, "-1234.56789", "0.000e+00"),
    ]
    block = files.read_file(write_cnv(tmp_path / "cast.cnv", rows))
    assert (block.layout.names[1], block.layout.channels[1].unit) == ("sigma-é00", "kg/m^3")
    np.testing.assert_array_equal(block.samples[:, 1], [26.5, np.nan, 26.7, -1234.56789])
    assert block.flags[2].tolist() == [0, REJECTED | UNFILLED, 0] and block.times.tolist() == [0, 0.5, 1, 2.5]


def test_truncated_seabird_scan_is_omitted_and_a_malformed_one_is_an_error(tmp_path, caplog):
    path = write_cnv(tmp_path / "cast.cnv", [(scan, 26.125, "0.000e+00") for scan in range(1, 5)])
    path.write_bytes(path.read_bytes()[:-8])
    assert len(files.read_file(path)) == 3 and "truncated" in caplog.text
    with pytest.raises(InputError, match="line 9: expected 3 numbers"):
        files.read_file(write_cnv(path, [(1, 2, 0), (2, "?", 0), (3, 2, 0)]))


@pytest.mark.parametrize("missing_rows", [[25], [0, 1, 25], range(0, 60, 3)])
def test_buoy_marker_is_missing_but_names_the_month_in_the_header(tmp_path, missing_rows):
    rows = (f"2021 07 04 09 {row:02}  {'MM' if row in missing_rows else value}\n" for row, value in enumerate(VALUES))
    (path := tmp_path / "41008.txt").write_text("#YY  MM DD hh mm WTMP\n#yr  mo dy hr mn degC\n" + "".join(rows))
    block = files.read_file(path)
    assert block.layout.names == ("WTMP",) and set(np.diff(block.times)) == {60}
    assert np.flatnonzero(np.isnan(block.samples)).tolist() == list(missing_rows)


def test_no_break_space_separates_the_columns_of_a_space_aligned_table(tmp_path):
    (path := tmp_path / "a.txt").write_text("time\xa0depth heave\n0 5.5 0.1\n1 5.6 0.2\n", "utf-8")
    assert files.read_file(path).layout.names == ("depth", "heave")


def test_woce_file_is_filled_at_its_fill_value_and_keeps_its_end_marker(tmp_path):
    rows = "".join(f"{2.0 * row},{-999 if row == 30 else value}\n" for row, value in enumerate(VALUES))
    header = "CTD,20130709ODF\nNUMBER_HEADERS = 2\nSTNNBR = 1\nCTDPRS,CTDTMP\nDBAR,ITS-90\n"
    (path := tmp_path / "a_ct1.csv").write_text(header + rows + "END_DATA\nReprocessed, 2014\n")
    block = fill_and_read(path)
    assert block.flags[30, 1] == FILLED and block.samples[:, 1] == pytest.approx(VALUES, abs=0.02)
    assert (tmp_path / "out.csv").read_text().endswith("\nEND_DATA\n")


def test_gzipped_table_is_read_like_its_content(tmp_path):
    (path := tmp_path / "dive.csv.gz").write_bytes(gzip.compress(CSV_TEXT.encode()))
    fill_and_read(path)
    assert (tmp_path / "out.csv").read_text() == CSV_TEXT


def test_truncated_gzip_gives_its_complete_rows(tmp_path, caplog):
    (path := tmp_path / "dive.csv.gz").write_bytes(gzip.compress(CSV_TEXT.encode(), 0)[:-11])
    assert np.array_equal(files.read_file(path).samples[:, 0], VALUES[:-1]) and "truncated" in caplog.text


def test_decompressed_size_is_limited(tmp_path, monkeypatch):
    (path := tmp_path / "dive.csv.gz").write_bytes(gzip.compress(CSV_TEXT.encode() * 100))
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10_000)
    with pytest.raises(InputError, match="decompresses to over the limit"):
        files.open_parts(path)


@pytest.fixture
def workbook_path(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["count"])
    workbook.active.append([12])
    sheet = workbook.create_sheet("Mooring")
    sheet.append([])
    sheet.append(["date", "temperature", "note"])
    for row, value in enumerate(VALUES):
        sheet.append(
            [datetime(2022, 3, 1) + timedelta(hours=row), {20: None, 40: "#N/A"}.get(row, value), "@cable, wet"]
        )
    workbook.save(tmp_path / "mooring.xlsx")
    return tmp_path / "mooring.xlsx"


def test_largest_sheet_is_repaired_and_the_others_are_named(workbook_path, caplog):
    block = fill_and_read(workbook_path)
    assert np.flatnonzero(block.flags).tolist() == [20, 40] and set(np.diff(block.times)) == {3600}
    assert np.array_equal(np.delete(block.samples, [20, 40]), np.delete(VALUES, [20, 40]))
    assert "selects another: Sheet" in caplog.text and "'@cable, wet" in workbook_path.with_name("out.csv").read_text()


def test_sheet_and_header_row_can_be_selected(workbook_path):
    assert files.read_file(workbook_path, stream="Sheet").samples.tolist() == [[12]]
    assert files.read_file(workbook_path, header_row=2).layout.names == ("temperature",)
    with pytest.raises(InputError, match="one of Mooring, Sheet"):
        files.open_parts(workbook_path, stream="CTD")
