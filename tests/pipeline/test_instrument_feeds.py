"""Runs feeds with several message types through the whole live pipeline."""

import json
import math
import socket
from pathlib import Path

import pytest

from streamer import InputError
from streamer.pipeline.replay import Replay
from streamer.pipeline.settings import load_settings
from streamer.transports.network import find_free_port
from tests.instrument_messages import MavlinkSender, get_channel, receive_streams
from tests.loopback import run_in_thread
from tests.pipeline.test_json_feeds import list_files, read_columns, register_transport, run_feed  # noqa: F401

REPORTS = [
    report
    for index in range(30)
    for report in ({"type": "imu", "t": index / 10, "gyro": index}, {"type": "../ctd", "t": 900 + index, "temp": 4.5})
]


def test_each_json_type_is_a_stream_with_a_sanitised_file_name():
    stats = run_feed(REPORTS)
    assert list_files() == ["out.ctd.csv", "out.imu.csv"] and not stats["samples_filled"] + stats["backward_steps"]
    assert read_columns("out.imu.csv")["gyro"] == list(map(str, range(30)))


def test_stream_selects_a_json_type_and_only_names_a_feed_without_types():
    run_feed(REPORTS, stream="../ctd")
    assert list_files() == ["out.csv"] and read_columns()["temp"] == ["4.5"] * 30
    with pytest.raises(InputError, match='no message is from the stream "gps"'):
        run_feed(REPORTS, to="gps.csv", stream="gps")
    run_feed([{"station": "A", "wind": 3}], to="wind.csv", stream="mast")
    assert read_columns("wind.csv")["wind"] == ["3"]


@pytest.mark.parametrize(("stream", "channel"), [("imu", "gyro"), ("../ctd", "temp")])
def test_json_type_can_be_selected_from_a_recording_of_all_types(stream, channel):
    streams, _ = receive_streams("json", [json.dumps(report).encode() for report in REPORTS], selected_stream=stream)
    assert [(block.layout.names, len(block)) for block in streams.values()] == [((channel,), 30)]


def test_datagram_may_hold_several_json_lines_or_one_indented_object():
    streams, malformed_count = receive_streams("json", [b'{"a": 1}\r\n{"a": }\n{"a": 2}\n', b'{\n "a": 3\n}'])
    assert get_channel(streams[""], "a") == [1, 2, 3] and malformed_count == 1


def test_lost_mavlink_message_is_filled_by_default_and_the_run_replays_exactly():
    sender, port = MavlinkSender(), find_free_port()
    frames = [sender.encode_attitude(50 * index, math.sin(index / 20)) for index in range(1, 81)]
    options = {"profile": None, "record": "run.mcap", "idle_timeout": "0.5s"}
    with (
        run_in_thread(f"udp://127.0.0.1:{port}?format=mavlink", "out.csv", **options),
        socket.socket(type=socket.SOCK_DGRAM) as udp_socket,
    ):
        udp_socket.sendto(b"".join(frames[:60] + frames[61:]), ("127.0.0.1", port))
    columns = read_columns()
    assert columns["roll_flag"] == ["0"] * 60 + ["1"] + ["0"] * 19 and columns["time_boot_ms"][59] == "3000"
    assert float(columns["roll"][60]) == pytest.approx(math.sin(61 / 20), abs=0.005)
    Replay(Path("run.mcap"), load_settings(None, {"to": "replayed.csv"})).run_pipeline()
    assert Path("replayed.csv").read_bytes() == Path("out.csv").read_bytes()
