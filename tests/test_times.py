from datetime import date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from streamer import InputError
from streamer.files import read_file
from streamer.times import convert_to_seconds, parse_iso_date

DAYS = np.array([0, 31, 59])


@pytest.mark.parametrize(
    "times",
    [
        [date(1970, month, 1) for month in (1, 2, 3)],
        [datetime(1970, month, 1) for month in (1, 2, 3)],
        [datetime(1970, month, 1, 9, tzinfo=timezone(timedelta(hours=9))) for month in (1, 2, 3)],
        [timedelta(int(days)) for days in DAYS],
        np.arange(3).astype("datetime64[M]"),
    ],
)
def test_date_and_duration_types_are_converted_to_seconds(times):
    assert np.array_equal(convert_to_seconds(times, 3), 86400 * DAYS)


@pytest.mark.parametrize("times", [[[1, 2], [3]], ["a", None], 5])
def test_invalid_times_raise_input_error(times):
    with pytest.raises(InputError, match="times must be 2 numbers or dates"):
        convert_to_seconds(times, 2)


def test_missing_date_objects_are_nan():
    assert np.isnan(convert_to_seconds([None, pd.NaT, date(2024, 1, 31)], 3)).tolist() == [True, True, False]


@pytest.mark.parametrize(
    "template",
    ["2024-01-31T00:00:0{}.5", "2024-01-31 00:00:0{}.5Z", "2024-01-31T09:00:0{}.5+09:00", "2024/01/31 00:00:0{}.5"],
)
def test_iso_date_has_the_same_unix_time_as_text_and_in_a_table(tmp_path, template):
    dates, expected = [template.format(second) for second in range(4)], 1706659200.5 + np.arange(4)
    (path := tmp_path / "log.csv").write_text("time,depth\n" + "".join(f"{text},1.5\n" for text in dates))
    assert list(map(parse_iso_date, dates)) == read_file(path).times.tolist() == expected.tolist()


@pytest.mark.parametrize("text", ["", "31/01/2024", "2024-02-30", "noon"])
def test_text_that_is_not_an_iso_date_is_nan(text):
    assert np.isnan(parse_iso_date(text))
