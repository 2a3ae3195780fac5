import struct
from pathlib import Path

import numpy as np
import pytest

from streamer.errors import MalformedPacket
from streamer.transports.endpoint import parse_endpoint
from streamer.types import Message
from streamer.wire.gnuradio import GnuRadioDecoder

CAPTURED_MESSAGES = list(map(bytes.fromhex, (Path(__file__).parent / "captures/gnuradio.hex").read_text().split()))


def decode_messages(messages, query=""):
    decoder = GnuRadioDecoder(parse_endpoint(f"gnuradio://127.0.0.1:5555?{query}").format_query)
    return [packet for message in messages for packet in decoder.decode_message(Message("", message), 0.0)]


def make_header(item_index, tag_count=0):
    return struct.pack("<HBQQ", 0x5FF0, 1, item_index, tag_count)


@pytest.mark.parametrize("query", ["", "tags=true"])
def test_items_are_decoded_after_every_tag_type(query):
    packets = decode_messages(CAPTURED_MESSAGES, query)
    np.testing.assert_array_equal(np.concatenate([packet.block.samples[:, 0] for packet in packets]), np.arange(1000))
    assert [packet.frame_index for packet in packets] == [packet.block.samples[0, 0] for packet in packets]


def test_dropped_messages_advance_frame_index_and_sequence_number():
    packets = decode_messages(CAPTURED_MESSAGES[:2] + CAPTURED_MESSAGES[5:7])
    assert [(packet.sequence_number, packet.frame_index) for packet in packets] == [
        (0, 0),
        (1, 100),
        (5, 500),
        (6, 600),
    ]


def test_headerless_messages_are_numbered_consecutively():
    packets = decode_messages([np.arange(6, dtype=np.int16).tobytes()] * 2, "type=int16&channels=2&rate=10")
    assert [packet.frame_index for packet in packets] == [0, 3] and packets[0].block.layout.rate == 10
    assert packets[1].block.samples.tolist() == [[0, 1], [2, 3], [4, 5]]


def test_complex_item_is_two_channels():
    [packet] = decode_messages([np.array([1 + 2j, 3 - 4j], np.complex64).tobytes()], "type=complex64")
    assert packet.block.samples.tolist() == [[1, 2], [3, -4]]


def test_restarted_flowgraph_is_a_new_session():
    session_ids = [packet.session_id for packet in decode_messages(CAPTURED_MESSAGES + CAPTURED_MESSAGES)]
    assert session_ids == [session_ids[0]] * 10 + [session_ids[-1]] * 10 and session_ids[0] != session_ids[-1]


@pytest.mark.parametrize("item_index", [0, 450, 2**64 - 1])
def test_one_outlier_item_index_does_not_affect_other_messages(item_index):
    packets = decode_messages([*CAPTURED_MESSAGES[:5], make_header(item_index) + bytes(8), *CAPTURED_MESSAGES[5:]])
    del packets[5]
    assert [(packet.session_id, packet.sequence_number) for packet in packets] == [
        (packets[0].session_id, n) for n in range(10)
    ]


@pytest.mark.parametrize(
    ("message", "expected_error"),
    [
        (bytes(400), "Pass Tags"),
        (make_header(0) + bytes(5), "multiple of the item size"),
        (CAPTURED_MESSAGES[0][:40], "inside its tags"),
        (make_header(0, 1) + bytes(8) + b"\x63", "unknown type"),
        (make_header(0, 1) + bytes(8) + b"\x07" * 200_000, "more than"),
    ],
    ids=range(5),
)
def test_invalid_message_is_malformed(message, expected_error):
    with pytest.raises(MalformedPacket, match=expected_error):
        decode_messages([message], "tags=true")
