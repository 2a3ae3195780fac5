import pandas as pd
import pytest

from streamer import InputError, files
from streamer.jobs.fill import FillOptions, fill_file

ROWS = "".join(f"2023-06-01 08:{minute:02}:00,{minute / 4},{30 - minute / 8}\n" for minute in range(12))
NAMES = "stamp,flow,stage\n"
LAYOUTS = {
    "TOA5": (
        '"TOA5","Weir","CR300","8812","Std.10","CPU:w.CR3","441","Min"\n',
        '"TS","m^3/s","Meters"\n"","Avg","Smp"\n',
    ),
    "TOA5 with no units": (
        '"TOA5","Weir","CR300","E88","Std.10","CPU:w.CR3","441","Min"\n',
        '"TS","",""\n"","Avg","Avg"\n',
    ),
    "key and value": ("Site,Weir\nSerial,8812\nDatum,AHD\nZone,UTC\n", ""),
    "padded key and value": ("Site,Weir,\nSerial,8812,\n,,\nUnits,m,\n", ""),
    "numbers in the preamble": ("Calibration\n0.98,1.02\n2023-05-30,4\n[Data]\n", ""),
    "table of metadata": ("lat,lon,height,offset,zone\n47.1,8.3,410,0,GMT\n\n", ""),
    "long preamble": ("* a line of instrument settings\n" * 40, ""),
    "dashes for units": ("", "-,-,-\n"),
    "unknown units": ("", "local,cumecs,gauge\n"),
    "title and units": ("Weir log\n\n", "UTC,m3/s,m\n"),
    "descriptions and units": ("", ",Discharge,Height\n,m3/s,m\n"),
}


def write_table(directory, text):
    (path := directory / "in.csv").write_text(text)
    return path


@pytest.mark.parametrize(("preamble", "subheaders"), LAYOUTS.values(), ids=LAYOUTS)
def test_header_is_found_between_the_preamble_and_the_subheaders(tmp_path, preamble, subheaders):
    reader = files.open_reader(write_table(tmp_path, preamble + NAMES + subheaders + ROWS))
    assert reader.layout.names == ("flow", "stage") and reader.frame_count == 12
    assert reader.describe_structure()[:2] == [f"header row {preamble.count('\n') + 1}", 'time column "stamp"']


def test_header_with_a_number_in_a_name_is_found_below_metadata(tmp_path):
    path = write_table(tmp_path, "Site,Roof,East\n" + NAMES.replace("flow", "PM 2.5") + ROWS)
    assert files.read_file(path).layout.names == ("PM 2.5", "stage")


def test_error_for_an_undetected_preamble_names_the_header_row_option(tmp_path):
    with pytest.raises(InputError, match=r'"stage" is not a number; .* --header-row'):
        files.read_file(write_table(tmp_path, "Site,Weir\nSerial,7\ngauge,stage\nA,1\nB,2\nC,3\n"))


def test_narrow_rows_of_text_in_the_preamble_are_not_ambiguous(tmp_path):
    text = "Sensor,Model,Owner\nCTD,Duo,Lab\nt,p,q,r,u,w,x\n0,1,1,2,3,5,8\n1,2,1,3,4,7,9\n"
    assert files.read_file(write_table(tmp_path, text)).layout.names == tuple("pqruwx")


def test_data_above_a_second_header_is_not_taken_for_a_preamble(tmp_path):
    text = NAMES + ROWS + "stamp,flow,stage,rain\n" + ROWS.replace("\n", ",0\n") * 2
    with pytest.raises(InputError, match="line 14"):
        files.read_file(write_table(tmp_path, text))


def test_two_rows_of_names_require_the_header_row_option(tmp_path):
    path = write_table(tmp_path, "when,flow,stage\nmoment,discharge,height\n" + ROWS)
    with pytest.raises(InputError, match=r"line 1 or line 2 .* --header-row"):
        files.read_file(path)
    assert files.read_file(path, header_row=1).layout.names == ("flow", "stage")
    assert files.read_file(path, header_row=2).layout.names == ("discharge", "height")


def test_header_row_option_skips_any_preamble_and_the_output_keeps_it(tmp_path):
    text = '5" pipe;"1;2\n' * 700 + "t,10,20\n0,5,6\n1,7,8\n"
    options = FillOptions(self_check=False, read_options={"header_row": 701})
    summary = fill_file(write_table(tmp_path, text), tmp_path / "out.csv", options)
    assert (tmp_path / "out.csv").read_text() == text and "header row 701" in " ".join(summary.notes)


def test_header_row_option_is_an_error_where_there_is_no_such_row(tmp_path):
    with pytest.raises(InputError, match="--header-row 99 is a blank line, or is past the end"):
        files.read_file(write_table(tmp_path, NAMES + ROWS), header_row=99)
    pd.DataFrame({"flow": [1.0]}).to_parquet(tmp_path / "in.parquet")
    with pytest.raises(InputError, match="--header-row does not apply to Parquet"):
        files.read_file(tmp_path / "in.parquet", header_row=1)


def test_summary_states_that_there_is_no_header_and_no_time(tmp_path):
    phrases = files.open_reader(write_table(tmp_path, "3,4\n1,2\n")).describe_structure()
    assert phrases[0] == "no header row" and phrases[1].startswith("no time column")
