import math

import pytest

from streamer import Flag
from streamer.flags import EXCLUDED
from streamer.wire.mavlink.dialect import MESSAGE_CLASSES, list_fields
from tests.instrument_messages import MavlinkSender, get_channel, receive_streams, split_bytes


def encode_fix(sender, time_us, fix_type=3, latitude=483861418):
    return sender.encode_message("gps_raw_int", time_us, fix_type, latitude, -1246305732, 5, 199, 65535, 0, 0, 21)


@pytest.mark.parametrize("chunk_size", [1, 17, 4096])
def test_both_versions_and_signed_frames_are_decoded_from_any_chunks(chunk_size):
    sender = MavlinkSender()
    data = sender.encode_attitude(100, 0.25, is_v1=True) + sender.encode_attitude(200, 0.5)
    sender.link.signing.secret_key, sender.link.signing.sign_outgoing = bytes(32), True
    data += sender.encode_attitude(300, -0.75) + sender.encode_attitude(400, 0)
    streams, malformed_count = receive_streams("mavlink", split_bytes(data, chunk_size))
    assert get_channel(streams["ATTITUDE"], "roll") == [0.25, 0.5, -0.75, 0] and not malformed_count
    assert streams["ATTITUDE"].times == pytest.approx([0.1, 0.2, 0.3, 0.4])


def test_channels_have_the_units_types_and_invalid_values_of_the_definition():
    block = receive_streams("mavlink", [encode_fix(MavlinkSender(), 7)])[0]["GPS_RAW_INT"]
    specs = {spec.name: spec for spec in block.layout.channels}
    assert (specs["lat"].unit, specs["cog"].unit, specs["fix_type"].type) == ("degE7", "cdeg", "categorical")
    assert (specs["eph"].nodata, specs["satellites_visible"].nodata, specs["lon"].period) == ((65535,), (255,), 3.6e9)
    assert get_channel(block, "lon") == [-1246305732] and get_channel(block, "epv", "flags")[0] & EXCLUDED


def test_every_message_type_has_one_field_for_each_unpacked_value():
    for message_class in MESSAGE_CLASSES.values():
        value_count = len(message_class.unpacker.unpack(bytes(message_class.unpacker.size)))
        assert sorted(field.position for field in list_fields(message_class)) == list(range(value_count))


def test_position_without_a_fix_is_rejected():
    sender = MavlinkSender()
    block = receive_streams("mavlink", [encode_fix(sender, 1), encode_fix(sender, 2, 1, 0)])[0]["GPS_RAW_INT"]
    assert get_channel(block, "lat", "flags") == [0, Flag.REJECTED | Flag.UNFILLED]
    assert get_channel(block, "fix_type", "flags") == [0, 0]


@pytest.mark.parametrize("corrupt_offset", [0, 1, 7, 12])
def test_corrupt_frame_is_counted_and_costs_no_other(corrupt_offset):
    sender = MavlinkSender()
    frames = [bytearray(sender.encode_attitude(time_ms, time_ms)) for time_ms in (1, 10, 100, 1000)]
    frames[1][corrupt_offset] ^= 0xC0
    streams, malformed_count = receive_streams("mavlink", list(map(bytes, frames)))
    assert get_channel(streams["ATTITUDE"], "roll") == [1, 100, 1000] and malformed_count == 1


@pytest.mark.parametrize(("is_lost", "expected_count"), [(True, 300), (False, 297)])
def test_frames_are_missing_only_if_sequence_numbers_and_timestamps_agree(is_lost, expected_count):
    sender, chunks = MavlinkSender(), []
    for index in range(1, 301):
        is_skipped = index in (20, 129, 130)
        if is_lost or not is_skipped:
            chunks += [sender.encode_attitude(50 * index, index)][is_skipped:]
        chunks += [encode_fix(sender, 50_000 * index)][index == 60 :]
    block = receive_streams("mavlink", chunks)[0]["ATTITUDE"]
    rolls = get_channel(block, "roll")
    assert len(rolls) == expected_count
    assert [index for index, roll in enumerate(rolls, 1) if math.isnan(roll)] == [20, 129, 130] * is_lost


def test_components_and_instances_are_separate_streams():
    autopilot, camera = MavlinkSender(), MavlinkSender(1, 100)
    chunks = [sender.encode_message("heartbeat", 12, 3, 81, 19, 4) for sender in (camera, autopilot)]
    chunks += [sender.encode_attitude(5) for sender in (autopilot, camera)]
    chunks += [autopilot.encode_message("named_value_float", 5, name, 1) for name in (b"Lights", b"Gain")]
    chunks += [autopilot.encode_message("distance_sensor", 5, 1, 900, 70, 0, sensor, 0, 0) for sensor in (2, 3)]
    assert set(receive_streams("mavlink", chunks)[0]) == {
        *("HEARTBEAT", "HEARTBEAT.1.100", "ATTITUDE", "ATTITUDE.1.100", "DISTANCE_SENSOR", "DISTANCE_SENSOR.3"),
        *("NAMED_VALUE_FLOAT.Lights", "NAMED_VALUE_FLOAT.Gain"),
    }


def test_message_without_a_clock_has_its_arrival_time_and_a_command_is_never_filled():
    sender = MavlinkSender()
    chunks = [encode_fix(sender, 0), encode_fix(sender, 0), sender.encode_message("command_ack", 400, 0)]
    streams, _ = receive_streams("mavlink", chunks)
    assert streams["GPS_RAW_INT"].times.tolist() == [0, 0.01]
    assert {spec.type for spec in streams["COMMAND_ACK"].layout.channels} == {"ignore"}


def test_selecting_an_absent_stream_lists_those_of_the_feed(caplog):
    assert receive_streams("mavlink", [MavlinkSender().encode_attitude(1)], selected_stream="attitude") == ({}, 0)
    assert "the feed has ATTITUDE" in caplog.text
