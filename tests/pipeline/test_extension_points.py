"""Streams a toy message format over a toy transport and real ones. Each takes one file and one registry entry."""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from streamer import Flag, InputError, files, limits
from streamer.cli.status import report_final_stats
from streamer.files.recording import read_received_blocks
from streamer.pipeline.replay import Replay
from streamer.pipeline.settings import load_settings
from streamer.transports import TRANSPORTS, Transport
from streamer.transports.endpoint import parse_endpoint
from streamer.transports.keys import ZmqCredentials
from streamer.wire import MESSAGE_FORMATS, MessageFormat
from tests.loopback import run_in_thread, send_file, wait_until
from tests.pipeline.toy_transport import PAYLOADS

TOY_FORMAT = MessageFormat(
    "tests.pipeline.toy_format:ToyDecoder",
    "tests.pipeline.toy_format:ToyEncoder",
    default_profile="sensors",
    framing="line",
    has_named_streams=True,
)
TOY_TRANSPORT = Transport(
    "toy", "tests.pipeline.toy_transport:MemorySource", "tests.pipeline.toy_transport:MemorySender"
)
RAMP = np.arange(30.0)
LINES = [f"{index} depth={index} heading={100 + index}" for index in range(30) if index != 20]


@pytest.fixture(autouse=True)
def register_toys(monkeypatch, tmp_path):
    monkeypatch.setitem(MESSAGE_FORMATS, "toy", TOY_FORMAT)
    monkeypatch.setitem(TRANSPORTS, "memory", TOY_TRANSPORT)
    monkeypatch.chdir(tmp_path)
    PAYLOADS.clear()


def run_feed(lines, to, query="", **options):
    PAYLOADS["in"] += [line.encode() for line in lines]
    with run_in_thread(f"memory:in?{query}", to, None, latency="60s", **options) as live_run:
        pass
    return live_run.get_stats()


def run_replay(**options):
    replay = Replay(Path("run.mcap"), load_settings(None, options))
    replay.run_pipeline()
    return replay.get_stats()


def read_values(path):
    return files.read_file(path).samples[:, 0]


def list_file_names(directory, pattern):
    return sorted(path.name for path in directory.glob(pattern))


def test_each_named_stream_has_its_own_output_and_stats():
    stats = run_feed([*LINES, "not valid"], "out.csv", "scale=2")["streams"]
    for name, offset in (("depth", 0), ("heading", 100)):
        output = files.read_file(f"out.{name}.csv")
        np.testing.assert_allclose(output.samples[:, 0], 2 * (RAMP + offset), atol=0.1)
        assert np.flatnonzero(output.flags == Flag.FILLED).tolist() == [20]
        assert (stats[name]["packets_received"], stats[name]["packets_lost"]) == (29, 1)
    assert {name: stream["packets_malformed"] for name, stream in stats.items()} == {
        "default": 1,
        "depth": 0,
        "heading": 0,
    }


@pytest.mark.parametrize(("lines", "is_note_expected"), [([*LINES, "not valid"], False), ([], True)])
def test_summary_reports_no_stream_only_if_the_feed_had_none(monkeypatch, lines, is_note_expected):
    messages = []
    monkeypatch.setattr("streamer.cli.status.log.info", lambda text, *values, **_: messages.append(text % values))
    report_final_stats(run_feed(lines, "out.csv"), None)
    assert f"{bool(lines):d} malformed" in messages[0]
    assert any("no stream was received" in message for message in messages) == is_note_expected


def test_run_raises_the_profile_error_if_every_stream_is_rejected():
    PAYLOADS["in"] += [b"0 depth=1 heading=2"]
    with pytest.raises(InputError, match="rate"), run_in_thread("memory:in", "out.wav", "music"):
        pass


def test_run_with_named_streams_replays_bit_for_bit(tmp_path):
    stats = run_feed(LINES, "live.npy", "scale=2", record="run.mcap")
    assert run_replay(to="again.npy") == stats and list(stats["streams"]) == ["depth", "heading"]
    live_paths = list(tmp_path.glob("live.*"))
    assert len(live_paths) >= 4
    for path in live_paths:
        assert path.read_bytes() == (tmp_path / path.name.replace("live", "again")).read_bytes()


def test_stream_option_selects_one_stream_of_a_run_or_its_recording(tmp_path):
    stats = run_feed(LINES, "out.csv", stream="heading", record="run.mcap")
    assert list(stats["streams"]) == ["heading"] and run_replay(to="again.csv") == stats
    run_replay(to="other.csv", stream="depth")
    assert list_file_names(tmp_path, "*.csv") == ["again.csv", "other.csv", "out.csv"]
    np.testing.assert_allclose([read_values("out.csv"), read_values("other.csv")], [RAMP + 100, RAMP], atol=0.1)


def test_reading_a_recording_of_several_streams_requires_a_selection():
    run_feed(LINES, "out.csv", record="run.mcap")
    assert sum(map(len, read_received_blocks("run.mcap", "depth"))) == 30
    with pytest.raises(InputError, match="choose one with --stream"):
        list(read_received_blocks("run.mcap"))


def test_only_stream_is_written_to_the_given_path_with_its_sidecars(tmp_path):
    run_feed([line.partition(" heading")[0] for line in LINES], "out.npy")
    assert not list_file_names(tmp_path, "out.depth*")
    assert np.flatnonzero(files.read_file("out.npy").flags).tolist() == [20]


def test_stream_names_are_sanitised_and_never_share_a_path(tmp_path):
    names = ["/imu/data", "../IMU.data", "flags", "2", "é", "x" * 999]
    run_feed([f"0 {name}={index}" for index, name in enumerate(names)], "out.csv")
    labels = ["imu_data", "IMU_data_2", "flags_2", "2_2", "_2", "x" * 64]
    assert [read_values(f"out.{label}.csv").tolist() for label in labels] == [[index] for index in range(6)]
    assert len(list_file_names(tmp_path, "*")) == 6


def test_streams_beyond_the_limit_count_as_malformed(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STREAMS", 2)
    stats = run_feed(["0 a=1 b=2 c=3", "1 a=1 d=4"], "out.csv")
    assert (list(stats["streams"]), stats["packets_malformed"]) == (["default", "a", "b"], 2)


def test_socket_carries_the_first_stream_and_warns_of_the_others(caplog):
    run_feed(["0 a=1 b=2", "1 a=3 b=4"], "memory:out")
    assert PAYLOADS["out"] == [b"0 value=1.0\n", b"1 value=3.0\n"] and '"b" is not sent' in caplog.text


@pytest.mark.parametrize("scheme", ["udp", "tcp", "json"])
@pytest.mark.parametrize("format_name", ["toy", "native"])
def test_any_socket_carries_any_format(tmp_path, port, scheme, format_name):
    url = f"{scheme}://127.0.0.1:{port}?format={format_name}"
    np.save("in.npy", RAMP)
    with run_in_thread(url, "out.npy", "sensors", wait_for_exit=False) as live_run:
        send_file(tmp_path / "in.npy", url, speed=1)
        wait_until(lambda: live_run.get_stats()["frames"] == 30)
    np.testing.assert_array_equal(read_values("out.npy"), RAMP)


def test_standard_input_carries_a_line_framed_format(tmp_path, monkeypatch):
    (tmp_path / "lines").write_text("0 a=1\n1 a=2")
    with (tmp_path / "lines").open() as stdin_file:
        monkeypatch.setattr(sys, "stdin", stdin_file)
        with run_in_thread("stdin:?format=toy", "out.csv", None):
            pass
    assert read_values("out.csv").tolist() == [1, 2]


def test_standard_input_is_not_split_for_a_format_that_frames_itself(tmp_path, monkeypatch):
    monkeypatch.setitem(MESSAGE_FORMATS, "toy", TOY_FORMAT._replace(framing="self"))
    (tmp_path / "bytes").write_bytes(b"a\n\nb")
    with (tmp_path / "bytes").open() as stdin_file:
        monkeypatch.setattr(sys, "stdin", stdin_file)
        with closing(parse_endpoint("stdin:?format=toy").open_source([], ZmqCredentials())) as source:
            assert [message.payload for message in source.receive_messages(60)] == [b"a\n\nb"]
