"""Times as instruments write them, in table files and in DataFrames. pandas formats the expected cells."""

import numpy as np
import pandas as pd
import pytest

from streamer import Flag, InputError, files, fill
from streamer.containers.request import FillRequest
from streamer.containers.tabular.pandas import convert_pandas
from streamer.jobs.fill import FillOptions, fill_file

ROW_COUNT, LOST_ROWS = 60, [29, 30, 31]
SERIAL_EPOCH = pd.Timestamp("1899-12-30")


def format_campbell(time):
    day = time - pd.Timedelta(1, "s")
    return f"{day.year},{day.day_of_year},{time.hour * 100 + time.minute or 2400}"


SPELLINGS = {
    "parts": ("Year,Month,Day,Hour,Minute", "10min", "%Y,%-m,%-d,%-H,%-M"),
    "NDBC": ("#YY,MM,DD,hh,mm", "h", "%Y,%m,%d,%H,%M"),
    "parts in another order": ("day,month,year,hour", "3h", "%d,%m,%y,%H"),
    "qualified parts": ("gps_hour,gps_min,gps_sec", "s", "%-H,%-M,%-S"),
    "day of year": ("yr,doy,hr", "h", "%Y,%j,%H"),
    "hour 24": ("Year,Julian Day,Hour", "90min", format_campbell),
    "months": ("year,month", "MS", "%Y,%-m"),
    "date and hour": ("date,hour", "h", "%Y-%m-%d,%-H"),
    "date and HHMM": ("date,time", "15min", "%d.%m.%Y,%H%M"),
    "parts and a clock": ("year,month,day,clock", "min", "%Y,%m,%d,%H:%M"),
    "packed date and HHMMSS": ("date,time", "s", "%Y%m%d,%H%M%S"),
    "DDMMYY and HHMMSS": ("date,utc", "s", "%d%m%y,%H%M%S.00"),
    "HHMMSS.ss": ("UTC", "250ms", lambda time: f"{time:%H%M%S.%f}"[:-4]),
    "unpadded HHMMSS": ("time", "5s", lambda time: str(int(f"{time:%H%M%S}"))),
    "quoted HHMMSS": ("time", "2s", "'%H%M%S'"),
    "seconds of day": ("time_s", "s", lambda time: str(time.hour * 3600 + time.minute * 60 + time.second)),
    "seconds and nanoseconds": ("stamp.sec,stamp.nanosec", "100ms", lambda t: f"{t.value // 10**9},{t.value % 10**9}"),
    "single quotes": ("'when'", "s", "'%Y-%m-%d %H:%M:%S'"),
    "milliseconds": ("when", "40ms", lambda time: f"{time:%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"),
    "UTC offset": ("when", "min", "%Y-%m-%dT%H:%M:%S+05:30"),
    "unpadded text": ("when", "20min", "%-m/%-d/%Y %-I:%M %p"),
    "TimeMS": ("TimeMS", "20ms", lambda time: str(time.value // 10**6 % 10**9)),
    "Unix milliseconds": ("timestamp", "s", lambda time: str(time.value // 10**6)),
    "%time": ("%time", "s", lambda time: str(time.value)),
    "serial at 1 Hz": ("time", "s", lambda time: f"{(time - SERIAL_EPOCH) / pd.Timedelta(1, 'D'):.5f}"),
    "serial of 10 s": ("DateTime", "10s", lambda time: f"{(time - SERIAL_EPOCH) / pd.Timedelta(1, 'D'):.4f}"),
}


def make_text(header, cells, omitted_rows=(), empty_rows=()):
    values = ["" if row in empty_rows else f"{np.sin(row / 8):.4f}" for row in range(len(cells))]
    lines = [f"{cell},{values[row]}\n" for row, cell in enumerate(cells) if row not in omitted_rows]
    return f"{header},salinity\n" + "".join(lines)


def write_table(directory, text):
    (path := directory / "in.csv").write_text(text)
    return path


def fill_table(directory, text, name="out.csv", **read_options):
    options = FillOptions(self_check=False, insert_missing=True, read_options=read_options)
    summary = fill_file(write_table(directory, text), directory / name, options)
    return directory / name, " ".join(summary.notes)


def find_frame_times(frame, times=None, timezone=None):
    return convert_pandas(FillRequest(frame, None, None, times, None, None, {}, timezone=timezone)).array_request.times


def read_time_cells(path, header):
    return [",".join(line.split(",")[: header.count(",") + 1]) for line in path.read_text().splitlines()[1:]]


@pytest.mark.parametrize(("header", "frequency", "spelling"), SPELLINGS.values(), ids=SPELLINGS)
def test_rows_lost_at_new_year_are_inserted_in_the_spelling_of_the_file(tmp_path, header, frequency, spelling):
    start = pd.date_range(end="2022-01-01", periods=31, freq=frequency)[0]
    times = pd.date_range(start, periods=ROW_COUNT, freq=frequency, unit="ns")
    cells = [spelling(time) if callable(spelling) else time.strftime(spelling) for time in times]
    path, _ = fill_table(tmp_path, make_text(header, cells, LOST_ROWS))
    assert read_time_cells(path, header) == cells

    expected_seconds = np.delete((times - start).total_seconds(), LOST_ROWS)
    block = files.read_file(tmp_path / "in.csv")
    assert block.layout.names == ("salinity",)
    np.testing.assert_allclose(block.times - block.times[0], expected_seconds, atol=1e-5)
    frame_times = find_frame_times(pd.read_csv(tmp_path / "in.csv"))
    np.testing.assert_allclose(frame_times - frame_times[0], expected_seconds, atol=1e-5)


@pytest.mark.parametrize(
    ("header", "format_row", "expected_names"),
    [
        ("year,month,day,hour,rain_mm", lambda i: f"2020,5,{1 + i // 24},{i % 24},{i * 7 % 5}", ("rain_mm",)),
        ("year,month,day,hour,minute,S", lambda i: f"2020,5,1,3,{i},{35 + np.sin(i):.2f}", ("S",)),
        ("year,month,day,min,max", lambda i: f"2020,{1 + i // 28},{1 + i % 28},{i % 7},{i % 9}", ("min", "max")),
        ("date,sun_hours,h", lambda i: f"2020-0{1 + i // 28}-{1 + i % 28:02},{i * 7 % 11},{i / 9}", ("sun_hours", "h")),
        ("t,h,mm", lambda i: f"{i},{i % 4},{i * 7 % 5}", ("h", "mm")),
    ],
)
def test_channel_named_like_a_part_of_a_time_stays_a_channel(tmp_path, header, format_row, expected_names):
    text = "\n".join([header, *map(format_row, range(50))])
    assert files.read_file(write_table(tmp_path, text)).layout.names == expected_names


@pytest.mark.parametrize(
    "seconds", [np.arange(300), 100 * np.arange(50), 45365.5 + np.arange(50) / 100, 120000 + np.arange(70)]
)
def test_seconds_are_not_read_as_a_clock_or_a_serial_date(tmp_path, seconds):
    assert np.array_equal(files.read_file(write_table(tmp_path, make_text("time", seconds))).times, seconds)


@pytest.mark.parametrize(
    ("time_names", "expected_interval"),
    [("a+b+c+d", 3600), ("absent,a+b+c+d,x+y", 3600), ("x+y", 7), ("absent,X+Y", 7), ("p,q", 9)],
)
def test_time_option_joins_columns_and_takes_the_first_alternative(tmp_path, time_names, expected_interval):
    path = write_table(tmp_path, make_text('a,b,c,d,x+y,"p,q"', [f"2021,3,4,{i},{7 * i},{9 * i}" for i in range(9)]))
    assert set(np.diff(files.read_file(path, time=time_names).times)) == {expected_interval}
    assert set(np.diff(find_frame_times(pd.read_csv(path), time_names))) == {expected_interval}


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"time": "n+absent"}, r'no column "n\+absent"'),
        ({"time": "n+when+salinity"}, "do not form a time"),
        ({"timezone": "Mars/Olympus"}, "not an IANA zone"),
        ({"timezone": "America/Denver"}, "02:00:00 does not exist in the timezone America/Denver"),
        ({"timezone": "America/Denver", "time": "n"}, 'a timezone needs dates, but the column "n" has none'),
    ],
)
def test_invalid_time_option_names_the_cause(tmp_path, options, expected_message):
    path = write_table(tmp_path, make_text("when,n", [f"2023-03-12 0{i}:00,{100 + i}" for i in range(5)]))
    with pytest.raises(InputError, match=expected_message):
        files.read_file(path, **options)


@pytest.mark.parametrize("is_declared", [True, False], ids=["declared", "inferred"])
@pytest.mark.parametrize(
    ("zone", "start", "frequency"),
    [
        ("America/Chicago", "2023-03-11 20:00", "15min"),
        ("America/Chicago", "2023-11-04 20:00", "15min"),
        ("Europe/Lisbon", "2022-10-29 00:00", "h"),
        ("Australia/Hobart", "2021-10-02 00:00", "h"),
    ],
)
def test_daylight_saving_change_is_no_gap_and_no_backward_step(tmp_path, zone, start, frequency, is_declared):
    times = pd.date_range(start, periods=ROW_COUNT, freq=frequency, tz=zone)
    cells, options = list(times.strftime("%Y-%m-%d %H:%M")), {"timezone": zone} if is_declared else {}
    text = make_text("when", cells, omitted_rows=[45])
    path, notes = fill_table(tmp_path, text, **options)
    assert read_time_cells(path, "when") == cells and "steps back" not in notes
    assert (zone if is_declared else "daylight-saving change (--timezone") in notes
    parquet_times = pd.read_parquet(fill_table(tmp_path, text, "out.parquet", **options)[0]).when
    assert parquet_times.tolist() == times.tz_localize(None).tolist()
    frame = pd.DataFrame({"salinity": np.ones(ROW_COUNT)}, times.tz_localize(None))
    assert set(np.diff(find_frame_times(frame, **options))) == {(times[1] - times[0]).total_seconds()}


def test_rows_lost_in_the_repeated_hour_are_inserted_in_local_time(tmp_path):
    times = pd.date_range("2023-10-28 22:00", periods=ROW_COUNT, freq="10min", tz="Europe/Oslo")
    cells = list(times.strftime("%Y,%m,%d,%H,%M"))
    path, _ = fill_table(
        tmp_path, make_text(header := "year,month,day,hour,minute", cells, LOST_ROWS), timezone="Europe/Oslo"
    )
    assert read_time_cells(path, header) == cells
    assert files.read_file(path, timezone="Europe/Oslo").times.tolist() == [time.timestamp() for time in times]


def test_rows_lost_beside_the_skipped_hour_are_inserted_without_that_hour(tmp_path):
    times = pd.date_range("2025-03-29 22:00", periods=ROW_COUNT, freq="10min", tz="Europe/Rome")
    cells = list(times.strftime("%Y-%m-%d %H:%M"))
    assert read_time_cells(fill_table(tmp_path, make_text("when", cells, range(22, 26)))[0], "when") == cells


def test_date_format_applies_to_the_date_beside_a_numeric_hour(tmp_path):
    path = write_table(tmp_path, make_text("date,hour", [f"03/0{4 + i // 24}/2021,{i % 24}" for i in range(50)]))
    assert set(np.diff(files.read_file(path, date_format="%m/%d/%Y").times)) == {3600}


def test_hour_column_that_starts_with_many_zeros_is_part_of_the_time(tmp_path):
    times = pd.date_range("2020-02-29", periods=1200, freq="s", tz="UTC")
    text = make_text("year,month,day,hour,minute,second", times.strftime("%Y,%m,%d,%H,%M,%S"))
    assert files.read_file(write_table(tmp_path, text)).times.tolist() == [time.timestamp() for time in times]


def test_constant_date_does_not_replace_an_increasing_time(tmp_path):
    path = write_table(tmp_path, make_text("deployed,t_s", [f"2021-03-04 10:00:00,{i}" for i in range(9)]))
    assert files.read_file(path).times.tolist() == find_frame_times(pd.read_csv(path)).tolist() == list(range(9))


def test_hour_lost_at_a_daylight_saving_change_is_a_gap_in_utc(tmp_path):
    cells = list(pd.date_range("2023-03-25 22:00", periods=ROW_COUNT, freq="10min").strftime("%Y-%m-%d %H:%M"))
    path, _ = fill_table(tmp_path, make_text("when", cells, omitted_rows=range(24, 30)), timezone="UTC")
    assert read_time_cells(path, "when") == cells


@pytest.mark.parametrize(
    ("header", "spelling", "placeholder"),
    [
        *(("when", "%Y-%m-%d %H:%M:%S", text) for text in ("", "NaT", "0000-00-00 00:00:00", "1970-01-01 00:00:00")),
        *(("time", "%H%M%S", text) for text in ("", "000000")),
        ("epoch", "%s", "-9999"),
        ("year,doy,hour,minute,second", "%Y,%j,%H,%M,%S", "0,0,0,0,0"),
    ],
)
def test_lost_record_with_no_time_is_filled_in_its_row(tmp_path, header, spelling, placeholder):
    times = pd.date_range("2022-07-09 14:30:20", periods=ROW_COUNT, freq="s").to_pydatetime()
    cells = [placeholder if row in LOST_ROWS else time.strftime(spelling) for row, time in enumerate(times)]
    path, notes = fill_table(tmp_path, make_text(header, cells, empty_rows=LOST_ROWS))
    assert read_time_cells(path, header) == cells and "steps back" not in notes and "outage" not in notes
    assert np.flatnonzero(pd.read_csv(path).salinity_flag == Flag.FILLED).tolist() == LOST_ROWS
    assert np.flatnonzero(fill(pd.read_csv(tmp_path / "in.csv")).flags.salinity == Flag.FILLED).tolist() == LOST_ROWS


def test_timezone_is_an_error_for_an_array():
    with pytest.raises(InputError, match="timezone applies to the dates of a table"):
        fill(np.ones(9), timezone="Asia/Tokyo")


def insert_missing_rows(directory, table):
    """Return `table` after its `LOST_ROWS` were dropped and inserted again, and the summary's notes."""
    table.drop(index=LOST_ROWS).to_csv(directory / "in.csv", index=False)
    summary = fill_file(directory / "in.csv", directory / "out.csv", FillOptions(insert_missing=True))
    return pd.read_csv(directory / "out.csv"), " ".join(summary.notes)


@pytest.mark.parametrize("date_format", ["%Y%m%d%H%M", "%H%M%S"])
def test_second_column_of_packed_times_is_not_interpolated(tmp_path, date_format):
    times = pd.date_range("2023-06-01 10:00", periods=ROW_COUNT, freq="2min")
    table = pd.DataFrame(
        {"start": times, "time_end": times.strftime(date_format).astype(int), "flux": times.minute / 7}
    )
    output, _ = insert_missing_rows(tmp_path, table)
    assert np.flatnonzero(output.time_end.isna()).tolist() == LOST_ROWS and "time_end_flag" not in output
    assert not fill(output[list(table)]).flags.time_end.any()


def test_rows_are_inserted_into_a_table_in_descending_order(tmp_path):
    times = pd.date_range("2023-06-01 10:00", periods=ROW_COUNT, freq="-15min").astype(str)
    table = pd.DataFrame({"time": times, "level": np.arange(ROW_COUNT) / 7})
    output, notes = insert_missing_rows(tmp_path, table)
    assert output.time.equals(table.time) and "steps back" not in notes
    np.testing.assert_allclose(output.level, table.level, atol=1e-6)


def test_count_that_restarts_below_24_is_not_a_time_of_day(tmp_path):
    counts = np.arange(ROW_COUNT) % 18
    pd.DataFrame({"t": counts, "level": counts / 7}).to_csv(tmp_path / "in.csv", index=False)
    assert files.read_file(tmp_path / "in.csv").times.tolist() == counts.tolist()


@pytest.mark.parametrize("name", ["S", "s", "T"])
def test_measurement_with_a_one_letter_name_that_rises_unevenly_is_not_a_time(name):
    table = pd.DataFrame({name: 33 + np.geomspace(0.01, 2, ROW_COUNT), "oxygen": np.cos(np.arange(ROW_COUNT))})
    assert convert_pandas(FillRequest(table, None, None, None, None, None, {})).array_request.times is None
