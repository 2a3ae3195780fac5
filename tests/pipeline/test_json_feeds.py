"""Runs JSON feeds through the whole live pipeline, and checks the files that it writes."""

import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamer import Flag, InputError, files, limits
from streamer.files import sink
from streamer.pipeline.replay import Replay
from streamer.pipeline.run import LiveRun
from streamer.pipeline.settings import load_settings
from streamer.receiver.config import StreamConfig
from streamer.receiver.feed import FeedReceiver
from streamer.report.data import summarize_recording
from streamer.transports import TRANSPORTS, Transport
from streamer.types import Block, Message
from tests.pipeline.toy_transport import PAYLOADS

REJECTED_FILL = Flag.REJECTED | Flag.FILLED


@pytest.fixture(autouse=True)
def register_transport(monkeypatch, tmp_path):
    transport = Transport("json", *(f"tests.pipeline.toy_transport:Memory{role}" for role in ("Source", "Sender")))
    monkeypatch.setitem(TRANSPORTS, "memory", transport)
    monkeypatch.chdir(tmp_path)
    PAYLOADS.clear()


def run_feed(messages, to="out.csv", config_path=None, source="memory:in", **options):
    PAYLOADS["in"] += [json.dumps(message).encode() for message in messages]
    options = {"from": source, "to": to, "profile": "sensors", "latency": "60s"} | options
    with LiveRun(load_settings(config_path, options)) as live_run:
        live_run.run_pipeline()
    return live_run.get_stats()


def read_columns(path="out.csv"):
    with open(path, newline="") as file:
        header, *rows = csv.reader(file)
    return {name: list(cells) for name, *cells in zip(header, *rows, strict=True)}


def list_files():
    return sorted(path.name for path in Path().iterdir())


def make_wind_messages(make_message):
    """Return 60 messages of a smooth speed, which is a wrong 77.5 in those that `make_message` gets as invalid."""
    return [
        {"t": i, **make_message(77.5 if 30 <= i < 33 else 4 + math.sin(i / 9), not 30 <= i < 33)} for i in range(60)
    ]


@pytest.mark.parametrize(
    ("make_message", "name", "validity_fields"),
    [
        (lambda speed, is_valid: {"speed": speed, "valid": is_valid}, "speed", {}),
        (lambda speed, is_valid: {"speed_valid": int(is_valid), "speed": speed}, "speed", {}),
        (lambda speed, is_valid: {"wind": {"speed": speed, "valid": is_valid}, "other": 1.5}, "wind.speed", {}),
        (lambda speed, is_valid: {"speed": speed, "ok": int(is_valid), "other": 1.5}, "speed", {"speed": "ok"}),
    ],
)
def test_invalid_sample_is_filled_and_kept_as_its_original(make_message, name, validity_fields):
    run_feed(make_wind_messages(make_message), settings={"validity_fields": validity_fields})
    columns = read_columns()
    assert columns[f"{name}_flag"] == ["0"] * 30 + [str(int(REJECTED_FILL))] * 3 + ["0"] * 27
    assert columns[f"{name}_original"] == [""] * 30 + ["77.5"] * 3 + [""] * 27
    np.testing.assert_allclose(np.float64(columns[name]), 4 + np.sin(np.arange(60) / 9), atol=0.05)
    assert set(columns.get("other_flag", "0")) == {"0"}


def test_originals_reach_an_array_and_pass_through_native_packets():
    messages = make_wind_messages(lambda speed, is_valid: {"speed": speed, "valid": is_valid})
    run_feed(messages, "out.npy")
    assert np.load("out.original.npy")[29:34, 0] == pytest.approx([np.nan, 77.5, 77.5, 77.5, np.nan], nan_ok=True)
    run_feed(messages, "memory:relay?format=native")
    run_feed([], source="memory:relay?format=native")
    assert read_columns()["speed_original"][29:34] == ["", "77.5", "77.5", "77.5", ""]


def test_table_gains_columns_of_originals_after_its_header_was_written():
    messages = [{"t": i, "speed": 1 + i / 8} | ({"valid": i != 8} if i > 5 else {}) for i in range(12)]
    run_feed(messages)
    assert list_files() == ["out.csv"] and read_columns()["speed_original"] == [""] * 8 + ["2.0"] + [""] * 3


@pytest.mark.parametrize(
    ("invalid_fields", "nodata"),
    [({"u": -5.5, "valid": False}, ()), ({"u": -5.5}, ("u=-5.5",))],
    ids=["field", "nodata"],
)
def test_invalid_sample_waits_for_lookahead_as_any_dropout_does(invalid_fields, nodata):
    config = StreamConfig(name="s", url="-", format="json", profile="sensors", latency=1, settings={"nodata": nodata})
    feed = FeedReceiver(config)
    for message in ({"u": 1.5, "valid": True}, {"valid": True} | invalid_fields):
        list(feed.receive_message(Message("", json.dumps(message).encode()), 0.0))
    list(feed.advance_clock(0.0))
    assert (feed.main_stream.stats.frames, feed.get_next_deadline()) == (1, 1.0)


def test_setting_for_an_absent_channel_gives_one_warning(caplog):
    messages = [{"a": 1.5}, *[{"a": 1.5, "late": 2.5}] * 150]
    run_feed(messages, settings={"nodata": ["late=9"], "channel_types": {"typo": "angle"}})
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == [
        'channel_types: there is no channel "typo" so far, so the setting has had no effect'
    ]


def test_field_settings_work_in_toml_and_replay_identically():
    Path("run.toml").write_text(
        'time = ["clock_ms", "t"]\nid-column = "unit"\nrecord = "run.mcap"\n'
        'validity_fields = { speed = "ok" }\nchannel_types = { gear = "ignore" }'
    )
    messages = [
        {"unit": unit, "clock_ms": 250 * i, "speed": unit + i / 8, "ok": int(i != 9), "gear": None if i == 5 else 2}
        for i in range(20)
        for unit in (7, 400)
    ]
    stats = run_feed(messages, config_path=Path("run.toml"))
    replay = Replay(Path("run.mcap"), load_settings(None, {"to": "again.csv"}))
    replay.run_pipeline()
    assert replay.get_stats() == stats and list(stats["streams"]) == ["7", "400"]
    for unit in (7, 400):
        columns = read_columns(f"out.{unit}.csv")
        assert columns == read_columns(f"again.{unit}.csv") and columns["clock_ms"][:2] == ["0", "250"]
        assert (columns["gear"][5], columns["speed_flag"][9]) == ("", str(int(REJECTED_FILL)))
        assert float(columns["speed"][9]) == pytest.approx(unit + 9 / 8, abs=0.05)


@pytest.mark.parametrize("get_index", [lambda i, number: i, lambda i, number: 2 * i + number], ids=["own", "shared"])
def test_interleaved_ids_get_separate_files(get_index):
    messages = [
        {"index": get_index(i, number), "hull": hull, "depth": None if i == 10 else 100 * number + i / 4}
        for i in range(20)
        for number, hull in enumerate(("../a", "b/c"))
    ]
    stats = run_feed(messages, "out.npy", id_column="hull")
    assert not Path("out.npy").exists() and (stats["samples_filled"], stats["packets_lost"]) == (2, 0)
    np.testing.assert_allclose([np.load("out.a.npy"), np.load("out.b_c.npy") - 100], [np.arange(20) / 4] * 2, atol=0.05)


@pytest.mark.parametrize("options", [{}, {"id_column": "id"}, {"stream": "navigation"}])
def test_single_platform_is_written_to_the_given_path(options):
    stats = run_feed([{"id": "auv-3", "depth": i / 2} for i in range(5)], **options)
    assert list_files() == ["out.csv"] and list(stats["streams"]) == [options.get("stream", "default")]


@pytest.mark.parametrize(("stream", "expected_depths"), [("a", ["0", "2"]), ("b", ["1", "3"])])
def test_stream_option_selects_an_id(stream, expected_depths):
    run_feed([{"hull": "ab"[i % 2], "depth": i} for i in range(4)], id_column="hull", stream=stream)
    assert list_files() == ["out.csv"] and read_columns()["depth"] == expected_depths


def test_ids_beyond_the_limit_count_as_malformed(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STREAMS", 3)
    assert run_feed([{"hull": i, "x": 1} for i in range(5)], id_column="hull")["packets_malformed"] == 2


def test_field_option_is_refused_for_a_format_without_fields():
    with pytest.raises(InputError, match="--id-column"):
        run_feed([], source="memory:in?format=native", id_column="hull")


def test_integers_are_written_exactly():
    messages = [{"t": 1_800_000_000_000_000_001 + i * 10**8, "serial": 2**63 + i, "n": i, "x": 2.0} for i in range(3)]
    stats = run_feed(messages)
    columns = read_columns()
    assert all(columns[name] == [str(message[name]) for message in messages] for name in messages[0])
    assert columns["serial_flag"] == ["0"] * 3 and (stats["samples_unfilled"], stats["time_jumps"]) == (0, 0)


def test_large_integer_is_refused_by_name_in_an_array(caplog):
    run_feed([{"serial": 2**53 + 1, "x": 1}] * 2, "out.npy")
    assert np.load("out.flags.npy").tolist() == [[Flag.UNFILLED, 0]] * 2 and caplog.text.count('"serial"') == 1


def test_new_channel_neither_splits_the_file_nor_interrupts_a_gap():
    messages = [{"t": i, "a": None if i in (20, 21) else i / 2} | ({"b": 5.5} if i == 21 else {}) for i in range(30)]
    stats = run_feed([{"a": -0.5}, *messages], record="run.mcap")
    columns = read_columns()
    assert list_files() == ["out.csv", "run.mcap"] and stats["sessions"] == 1
    np.testing.assert_allclose(np.float64(columns["a"]), np.arange(-1, 30) / 2, atol=0.05)
    assert columns["t"][:2] == ["", "0.0"] and columns["b"][:23] == [""] * 22 + ["5.5"]
    assert columns["b_flag"][:23] == ["2"] * 22 + ["0"]
    assert files.read_file("run.mcap").samples.shape == (31, 2)


def test_large_file_is_rotated_instead_of_rewritten(monkeypatch):
    monkeypatch.setattr(sink, "_MAX_REWRITE_BYTES", 0)
    run_feed([{"a": 1}, {"a": 2, "b": 3}])
    assert (read_columns()["a"], read_columns("out.2.csv")["b"]) == (["1"], ["3"])


def test_channels_beyond_the_limit_of_the_profile_are_written_unrepaired(caplog):
    run_feed([{"a": 1}, {"a": 2, "wide": [3] * limits.MAX_SENSOR_CHANNELS}, {"a": 4}])
    assert read_columns()["a"] == ["1", "2", "4"] and "unrepaired" in caplog.text


def test_shorter_pings_are_padded_and_numbers_beside_them_get_a_table():
    beam_counts = [1, 4, 2, 6, 6, 3, 5]
    messages = [
        {"index": i, "samples": [9.0] * count, "roll": i / 2, "valid": i != 4} for i, count in enumerate(beam_counts)
    ]
    stats = run_feed([*messages[:3], *messages[2:]], "out.npy")
    assert np.isfinite(np.load("out.npy")).sum(axis=1)[[0, 1, 2, 3, 5, 6]].tolist() == [1, 4, 2, 6, 3, 5]
    assert np.load("out.original.npy")[4].tolist() == [9] * 6 and stats["streams"]["default"]["packets_duplicated"] == 1
    assert read_columns("out.fields.csv")["roll"][:4] == ["0.0", "0.5", "1.0", "1.5"]


def test_numbers_beside_an_empty_first_ping_are_kept():
    run_feed([{"samples": [], "roll": 1}, {"samples": [7, 8], "roll": 2}], "out.npy")
    assert np.load("out.npy").tolist() == [[7, 8]] and read_columns("out.fields.csv")["roll"] == ["1", "2"]


@pytest.mark.parametrize(
    ("indices", "expected_sessions"),
    [
        ([*range(3, 9), *range(3, 9)], 2),
        ([*range(10, 20), *range(4, 15)], 2),
        ([1, 2, 3, 4, 5, 1], 1),
        ([5] * 8, 1),
        ([1, 2, 3, 10**9, 4, 5], 1),
        (list(range(0, 2000, 250)), 1),
    ],
    ids=["restart", "earlier restart", "restart at the end", "constant", "outlier", "large steps"],
)
def test_irregular_index_costs_no_message(indices, expected_sessions):
    stats = run_feed([{"index": index, "n": number} for number, index in enumerate(indices)])
    assert read_columns()["n"] == list(map(str, range(len(indices)))) and stats["sessions"] == expected_sessions


@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.none() | st.integers(0, 200), st.sets(st.sampled_from("abcd"), min_size=1)), max_size=30))
def test_every_number_is_output_once_for_any_keys_and_indices(entries):
    feed, outputs = FeedReceiver(StreamConfig(name="s", url="-", format="json", profile=None, latency=60)), []
    expected_values = []
    for number, (index, keys) in enumerate(entries):
        fields = {key: 10 * number + "abcd".index(key) for key in sorted(keys)}
        expected_values += fields.values()
        outputs += feed.receive_message(Message("", json.dumps({"t": number, "index": index} | fields).encode()), 0.0)
    outputs += feed.end_sessions(0.0)
    values = [value for *_, block in outputs if isinstance(block, Block) for value in block.samples.ravel()]
    assert sorted(filter(math.isfinite, values)) == expected_values


@pytest.mark.parametrize(
    ("key", "ids", "solo_count"),
    [
        ("id", ["a", "b"], 0),
        ("device_id", [f"n{number}" for number in range(20)], 0),
        ("station", ["east", "west"], 30),
        ("glider", ["ramses", "pelagia", "salacia"], 0),
        ("vehicle_id", [3, 1], 0),
    ],
)
def test_id_field_is_detected_before_any_series_is_filled_from_another(key, ids, solo_count):
    messages = [
        {"t": i, key: series_id, "temp": None if i == 5 else 10 * number + i / 8}
        for i in range(-solo_count, 12)
        for number, series_id in enumerate(ids if i >= 0 else ids[:1])
    ]
    run_feed(messages)
    assert list_files() == sorted(f"out.{series_id}.csv" for series_id in ids)
    for number, series_id in enumerate(ids):
        temperatures = np.float64(read_columns(f"out.{series_id}.csv")["temp"][-12:])
        np.testing.assert_allclose(temperatures, 10 * number + np.arange(12) / 8, atol=0.05)


@pytest.mark.parametrize(
    ("make_fields", "options"),
    [
        (lambda i: {"id": f"m{i}"}, {}),
        (lambda i: {"id": i}, {}),
        (lambda i: {"id": f"{i:032x}"}, {}),
        (lambda i: {"status": "ok" if i % 3 else "warn"}, {}),
        (lambda i: {"sector": "NESW"[i * 7 % 11 % 4]}, {}),
        (lambda i: {"waypoint_id": i // 25}, {}),
        (lambda i: {"id": "ab"[i % 2]}, {"id_column": "none"}),
    ],
    ids=["message id", "counter", "uuid", "status", "category", "waypoint", "disabled"],
)
def test_field_that_is_not_an_id_does_not_split_the_feed(make_fields, options):
    run_feed([{"t": i, "depth": 20 + math.sin(i / 30), **make_fields(i)} for i in range(60)], **options)
    assert list_files() == ["out.csv"] and read_columns()["t"] == [f"{second}.0" for second in range(60)]


def test_report_covers_a_recording_whose_channels_grow():
    run_feed([{"a": 0.5}, *({"a": i / 2, "b": 1.5} for i in range(30))], record="run.mcap")
    report = summarize_recording(Path("run.mcap"), None, None, {})
    assert report.layout.names == ("a", "b") and not any("plots end" in note for note in report.notes)
