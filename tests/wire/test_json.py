import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.errors import MalformedPacket
from streamer.flags import REJECTED, UNFILLED
from streamer.types import Message
from streamer.wire.fields import FieldOptions
from streamer.wire.json import JsonDecoder


def decode_messages(*messages, decoder=None):
    decoder = decoder or JsonDecoder({})
    payloads = (message if isinstance(message, bytes) else json.dumps(message).encode() for message in messages)
    packets = [packet for payload in payloads for packet in decoder.decode_message(Message("", payload), 0.0)]
    if decoder.errors:
        raise decoder.errors.pop()
    return packets + decoder.flush_packets()


def test_numeric_fields_are_channels_and_null_or_absent_is_missing():
    first_packet, second_packet = decode_messages(
        {"t": 12.5, "depth": 0.1 + 0.2, "heading": None}, {"heading": 7, "t": 13}
    )
    assert first_packet.block.layout.is_compatible(second_packet.block.layout)
    assert (first_packet.block.layout.names, first_packet.block.layout.time_name) == (("depth", "heading"), "t")
    np.testing.assert_array_equal(
        [first_packet.block.samples[0], second_packet.block.samples[0]], [[0.1 + 0.2, np.nan], [np.nan, 7]]
    )
    assert (
        second_packet.frame_index,
        second_packet.sequence_number,
        second_packet.block.times.tolist(),
        second_packet.is_clocked,
    ) == (
        1,
        1,
        [13],
        False,
    )


def test_nested_numbers_are_named_by_path_and_text_is_ignored():
    [packet] = decode_messages({"id": "dvl", "lock": True, "v": [1, 2], "imu": {"roll": 3}})
    assert packet.block.layout.names == ("lock", "v.0", "v.1", "imu.roll")
    assert packet.block.samples.tolist() == [[1, 1, 2, 3]]


def test_samples_are_one_frame_or_a_list_of_frames():
    ping, _, audio = decode_messages(
        {"index": 7, "samples": [1, None, 3]}, {"samples": [[1], [2]], "rate": 8000, "t": [0, 1]}
    )
    np.testing.assert_array_equal(ping.block.samples, [[1, np.nan, 3]])
    assert (ping.frame_index, audio.frame_index, audio.block.samples.shape, audio.block.layout.rate) == (
        7,
        8,
        (2, 1),
        8000,
    )


@pytest.mark.parametrize("date", ["2024-01-01T00:00:01.5Z", "2024-01-01 00:00:01.5", "2024-01-01T02:00:01.5+02:00"])
def test_date_is_utc_unless_it_has_an_offset(date):
    [packet] = decode_messages({"time": date, "x": 1})
    assert packet.block.layout.has_dates and packet.block.times.tolist() == [1704067201.5]


def test_nan_literal_byte_order_mark_and_blank_lines_are_accepted():
    [packet] = decode_messages(b'\xef\xbb\xbf{"x": NaN}\r', b" \r")
    assert np.isnan(packet.block.samples).all()


def test_channel_dtype_is_the_widest_of_its_values():
    packets = decode_messages(*({"a": value, "fix_valid": value} for value in (None, True, 1, 2, 2.5, 3)))
    assert [[str(spec.dtype) for spec in packet.block.layout.channels] for packet in packets] == [
        *(["None", "None"], ["bool", "bool"], ["int64", "bool"]),
        *(["int64", "int64"], ["None", "None"], ["None", "None"]),
    ]


@pytest.mark.parametrize(
    ("message", "expected_names"),
    [
        ({"index": -1, "y": 1}, ("index", "y")),
        ({"index": 1.5, "y": 1}, ("index", "y")),
        ({"t": "noon", "y": 1}, ("y",)),
        ({"t": [1, 2], "y": 1}, ("t.0", "t.1", "y")),
        ({"samples": [{"a": 1}]}, ("samples.0.a",)),
        ({"a.b": 1, "a": {"b": 2}}, ("a.b", "a.b_")),
    ],
)
def test_reserved_key_with_another_meaning_costs_no_number(message, expected_names):
    [packet] = decode_messages(message)
    assert packet.block.layout.names == expected_names


@given(st.lists(st.integers(101, 112)))
def test_sequence_number_tracks_index_under_loss_duplication_and_reordering(indices):
    packets = decode_messages(*({"index": index, "x": 0} for index in [100, *indices]))
    assert len({(packet.session_id, (packet.frame_index - packet.sequence_number) % 2**32) for packet in packets}) == 1


def test_index_reset_starts_a_new_session():
    session_ids = [
        packet.session_id for packet in decode_messages(*({"index": index, "x": 0} for index in [*range(9), *range(9)]))
    ]
    assert session_ids == [session_ids[0]] * 9 + [session_ids[-1]] * 9 and session_ids[0] != session_ids[-1]


@pytest.mark.parametrize(
    "message",
    [
        b"{",
        b"\xff",
        b"[1]",
        b"[" * 5000,
        {},
        {"x": "text"},
        {"x" * 300: 1},
        {"samples": []},
        {"samples": ["1"]},
        {"samples": [1], "rate": 0},
        {"samples": [0] * 40_000},
        {"x": [[0] * 200] * 200},
    ],
    ids=lambda message: str(message)[:30],
)
def test_invalid_message_is_malformed_and_leaves_decoder_unchanged(message):
    decoder = JsonDecoder({})
    with pytest.raises(MalformedPacket):
        decode_messages(message, decoder=decoder)
    [packet] = decode_messages({"depth": 1}, decoder=decoder)
    assert (packet.frame_index, packet.block.layout.names) == (0, ("depth",))


@pytest.mark.parametrize("timestamp", [12.5, "2024-01-01T00:00:01Z"])
def test_message_with_null_or_absent_time_keeps_the_layout(timestamp):
    packets = decode_messages({"t": timestamp, "x": 1}, {"t": None, "x": 2}, {"x": 3})
    assert len({packet.block.layout for packet in packets}) == 1
    assert [np.isnan(packet.block.times).tolist() for packet in packets] == [[False], [True], [True]]


def decode_times(messages, **options):
    packets = decode_messages(*messages, decoder=JsonDecoder({}, FieldOptions(**options)))
    return [packet.block.times[0] for packet in packets]


@pytest.mark.parametrize(
    ("time", "fields"),
    [
        ("gps_ms,t", {"t": 5, "gps_ms": 1_709_294_400_000}),
        ("gps_ms,t", {"t": 1_709_294_400, "gps_ms": None}),
        ("stamp", {"stamp": 1_709_294_400_000_000}),
        ("a+b", {"a+b": 1_709_294_400}),
        ("yr+mon+day+hour", {"yr": 2024, "mon": 3, "day": 1, "hour": 12}),
        ("a+b+c+d+e", {"a": 2024, "b": 3, "c": 1, "d": 12, "e": 0}),
        ("day+clock", {"day": "2024-03-01", "clock": "12:00:00"}),
        ("date+hhmmss", {"date": 20240301, "hhmmss": 120000}),
        ("stamp.sec+stamp.nanosec", {"stamp": {"sec": 1_709_294_400, "nanosec": 0}}),
    ],
)
def test_time_option_selects_and_combines_fields(time, fields):
    assert decode_times([fields | {"x": 1}], time=time) == [datetime(2024, 3, 1, 12, tzinfo=UTC).timestamp()]


@pytest.mark.parametrize("step_minutes", [1, 20, 30])
@pytest.mark.parametrize("start", [datetime(2024, 3, 10, 8, tzinfo=UTC), datetime(2024, 11, 3, 7, tzinfo=UTC)])
def test_local_times_are_evenly_spaced_across_a_daylight_saving_change(start, step_minutes):
    dates = [start + timedelta(minutes=minute) for minute in range(0, 240, step_minutes)]
    messages = [{"t": f"{date.astimezone(ZoneInfo('America/Vancouver')):%F %T}", "x": 1} for date in dates]
    messages[2]["t"] = dates[2].isoformat()
    assert decode_times(messages, timezone="America/Vancouver") == [date.timestamp() for date in dates]


def test_time_of_day_continues_past_midnight():
    assert decode_times([{"time": text, "x": 1} for text in ("23:59:59.5", "00:00:01")]) == [86399.5, 86401]


def test_failed_qc_code_rejects_its_sample_and_is_never_filled():
    packets = decode_messages(*({"sal": 35.1, "temp": 4.5, "sal_qc": code} for code in (1, 4, 3)))
    assert [packet.block.flags[0, :2].tolist() for packet in packets] == [[0, 0], [REJECTED | UNFILLED, 0], [0, 0]]
    assert packets[0].block.layout.channels[2].type == "ignore"


@pytest.mark.parametrize(("name", "values"), [("utc", ["095959.5", "100000.5"]), ("hhmmss", [95959.5, 100000.5])])
def test_packed_time_of_day_is_converted_to_seconds(name, values):
    decoder = JsonDecoder({}, FieldOptions(time=name))
    packets = decode_messages(*({name: value, "depth": 3.5} for value in values), decoder=decoder)
    assert [packet.block.times[0] for packet in packets] == [35999.5, 36000.5]


@pytest.mark.parametrize(("offset", "expected_count"), [(6.0, 3), (0.0, 1)], ids=["platform", "fraction of a second"])
def test_number_is_an_id_if_it_explains_repeated_times_and_jumps(offset, expected_count):
    messages = ({"t": i // 3, "node": i % 3 * 333, "level": np.sin(i / 30) + offset * (i % 3)} for i in range(60))
    assert len({packet.stream for packet in decode_messages(*messages)}) == expected_count
