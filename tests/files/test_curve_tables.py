"""Wide and long tables of curves."""

import numpy as np
import pytest

from streamer import InputError
from streamer.files.curves import read_curves


def parse_table(tmp_path, text):
    (path := tmp_path / "casts.csv").write_text(text, encoding="utf-8")
    return [(name, t.tolist(), np.nan_to_num(values, nan=-1).tolist()) for name, t, values in read_curves(path)]


@pytest.mark.parametrize(
    "text",
    [
        "0,2.5,10\n1,2,3\n4,,6\n",
        "cast,0,2.5,10\n0,1,2,3\n1,4,NA,6\n",
        ",0,2.5,10,\n0,1,2,3,\n,,,,\n1,4,,6,\n",
        "cast;0 m;2,5 m;10 m\n0;1,0;2,0;3,0\n1;4,0;;6,0\n",
        "```csv\ncast,0,2.5,10\n0,1,2,3\n1,4,,6\n```\n",
        "~~~\n0,2.5,10\n1,2,3\n4,,6\n\n~~~",
        "depth_0,depth_2.5,depth_10\n1,2,3\n4,,6\n",
        "curve,t,value\n0,0,1\n1,0,4\n0,2.5,2\n1,2.5,\n0,10,3\n1,10,6\n",
        "Value,T,Curve,flag\n1,0,0,1\n2,2.5,0,1\n3,10,0,1\n4,0,1,1\n,2.5,1,1\n6,10,1,1\n",
        "curve,t,value,mean,lower,upper,flag\n0,0,1,,,,0\n0,2.5,2,,,,0\n0,10,3,,,,0\n1,0,4,,,,0\n1,2.5,5,,,,1\n1,10,6,,,,0\n",
    ],
)
def test_every_layout_gives_same_curves(tmp_path, text):
    assert parse_table(tmp_path, text) == [("0", [0, 2.5, 10], [1, 2, 3]), ("1", [0, 2.5, 10], [4, -1, 6])]


@pytest.mark.parametrize(
    "text",
    ['20,"1,000","1,500.5"\n1.5,2,3\n', "20;1.000;1.500,5\n1,5;2;3\n", "20;1\u00a0000;1 500,5\n1,5;2;3\n"],
)
def test_column_names_may_have_thousands_separators(tmp_path, text):
    assert parse_table(tmp_path, text) == [("0", [20, 1000, 1500.5], [1.5, 2, 3])]


def test_repeated_names_get_row_index_suffix(tmp_path):
    assert [name for name, _, _ in parse_table(tmp_path, "sex,1,2\nf,1,2\nf,3,4\n")] == ["f 0", "f 1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("depth,temperature\n1,2\n", "column names must be the grid points, or curve, t and value"),
        ("1,2,2,3\n1,2,3,4\n", '"2" and "2" repeat or are out of order'),
        ("0.3,0.5,0.2,0.9\n1,2,3,4\n", '"0.5" and "0.2" repeat or are out of order'),
        ("cast,1,2\na,1,2\nb,1,2\nTotal,2,4\n", "line 4: a row of totals"),
        ("1,2,1O,4\n1,2,3,4\n", '"1O" is not a point'),
        ("1,2,3\n1,2,3\n1,2,3\n1,oops,3\n", 'line 4, column "2": "oops" is not a number'),
        ("curve,t,value\na,1,2\na,,3\n", 'line 3, column "t": the point is missing'),
        ("curve,t,value\na,1,2\n,2,3\n", "line 3.*has no name"),
    ],
)
def test_invalid_table_raises_error_with_location(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        parse_table(tmp_path, text)


def test_long_table_normalizes_whitespace_in_names_and_raises_on_row_of_totals(tmp_path):
    text = "curve,t,value\ncast\u00a0A,0,1\ncast A,1,2\n"
    assert parse_table(tmp_path, text) == [("cast A", [0, 1], [1, 2])]
    with pytest.raises(InputError, match="line 4: a row of totals"):
        parse_table(tmp_path, text + "Total,1,3\n")


def test_short_utf8_table_is_not_decoded_as_windows_1252(tmp_path):
    text = "curve,t,value\ncast A,0.5,12.25\ncast A,1.5,11.75\n\u22121.5,2.5,1\ncast B,0.5,13.5\ncast B,2.5,1250.75\n"
    assert parse_table(tmp_path, text)[1][0] == "\u22121.5"


@pytest.mark.parametrize(("header", "invalid_name"), [("O,5,10", "O"), ("0,5,1O", "1O"), (",5,10", "")])
def test_measurements_under_invalid_first_or_last_column_name_log_warning(tmp_path, caplog, header, invalid_name):
    parse_table(tmp_path, f"{header}\n1,2,3\n2,5,6\n")
    assert not caplog.text
    parse_table(tmp_path, f"{header}\n1.5,2.5,3.5\n4.5,5.5,6.5\n")
    assert f'the numbers in column "{invalid_name}" are used as curve names' in caplog.text
