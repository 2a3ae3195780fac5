"""Tests the logs that store a feed's messages."""

import csv
import json
import math

import numpy as np
import pytest

from streamer import InputError, files
from streamer.files.logs import feeds
from streamer.jobs.fill import FillOptions, fill_file
from tests.instrument_messages import MavlinkSender, encode_sentence, get_channel

START_TIME_US = 0x0005FEFDFEFD0000  # its bytes include MAVLink's start bytes


def encode_tlog():
    sender = MavlinkSender()
    return b"".join(
        (START_TIME_US + 1000 * index).to_bytes(8) + frame
        for index in range(1, 41)
        for frame in (sender.encode_message("vfr_hud", 0, 0, 90, 0, index, 0), sender.encode_attitude(index, index))
    )


def encode_nmea_log():
    return b"".join(
        encode_sentence(f"GPGLL,4900.{index:02},N,12311.12,W,1200{index:02},{'V' if index == 20 else 'A'}")
        + encode_sentence(f"SDDPT,{index},0.5")
        for index in range(1, 41)
    )


def encode_json_lines():
    return "".join(
        json.dumps({"type": type_name, "t": index, "x": index}) + "\n"
        for index in range(1, 41)
        for type_name in ("velocity", "position")
    ).encode()


LOGS = [
    ("dive.tlog", encode_tlog, "ATTITUDE", "roll"),
    ("gps.txt", encode_nmea_log, "DPT", "depth"),
    ("gps.log", encode_nmea_log, "DPT", "depth"),
    ("dvl.jsonl", encode_json_lines, "position", "x"),
    ("dvl.json", encode_json_lines, "position", "x"),
]


@pytest.mark.parametrize(("name", "encode_log", "stream", "channel"), LOGS)
@pytest.mark.parametrize("padding", [b"", bytes(4096)], ids=["cut", "zeroed"])
def test_truncated_log_yields_its_complete_records(tmp_path, caplog, name, encode_log, stream, channel, padding):
    (path := tmp_path / name).write_bytes(encode_log()[:-7] + padding)
    assert get_channel(files.read_file(path, stream=stream), channel) == list(range(1, 40))
    assert "truncated" in caplog.text


@pytest.mark.parametrize(("name", "encode_log", "stream", "channel"), LOGS)
def test_whole_log_is_read_without_a_warning(tmp_path, caplog, monkeypatch, name, encode_log, stream, channel):
    monkeypatch.setattr(feeds, "_CHUNK_BYTES", 37)
    (path := tmp_path / name).write_bytes(encode_log())
    assert get_channel(files.read_file(path, stream=stream), channel) == list(range(1, 41))
    assert len(files.open_parts(path)) == 2 and not caplog.text


def test_tlog_message_without_a_timestamp_has_that_of_the_log(tmp_path):
    (path := tmp_path / "dive.tlog").write_bytes(encode_tlog())
    expected_time = (START_TIME_US + 1000) / 1e6
    assert files.read_file(path, stream="VFR_HUD").times[0] == expected_time
    assert files.read_file(path, stream="ATTITUDE").times[0] == 0.001
    assert files.read_file(path, stream="ATTITUDE", time="log_time").times[0] == expected_time
    with pytest.raises(InputError, match="no message has the field"):
        files.open_parts(path, time="stamp")


def test_invalid_position_is_filled_and_keeps_its_original(tmp_path):
    (path := tmp_path / "gps.nmea").write_bytes(encode_nmea_log())
    fill_file(path, tmp_path / "out.csv", FillOptions(self_check=False))
    with (tmp_path / "out.GLL.csv").open() as file:
        row = list(csv.DictReader(file))[19]
    assert (row["status"], row["latitude_flag"]) == ("0", "9")
    assert np.load(tmp_path / "out.GLL.original.npy")[19, :2].tolist() == [49.0033333333, -123.1853333333]
    assert float(row["latitude"]) == pytest.approx(49 + 0.2 / 60, abs=1e-6)


def test_field_that_is_always_empty_is_flagged_as_unfilled(tmp_path):
    (path := tmp_path / "gyro.nmea").write_bytes(encode_sentence("HEHDG,12.5,,,,") * 3)
    fill_file(path, tmp_path / "out.csv", FillOptions(self_check=False))
    with (tmp_path / "out.csv").open() as file:
        assert [(row["headingM_flag"], row["deviation_flag"]) for row in csv.DictReader(file)] == [("0", "2")] * 3


def test_frame_that_a_json_index_skips_is_missing(tmp_path):
    (path := tmp_path / "a.jsonl").write_text("\n".join(f'{{"index": {i}, "x": {i}}}' for i in (0, 1, 4, 3, 5)))
    assert get_channel(files.read_file(path), "x") == pytest.approx([0, 1, math.nan, 3, 4, 5], nan_ok=True)


def test_log_file_without_a_signature_is_not_an_input(tmp_path):
    (path := tmp_path / "run.log").write_text("started\n")
    with pytest.raises(InputError, match="cannot read this file type"):
        files.open_parts(path)
