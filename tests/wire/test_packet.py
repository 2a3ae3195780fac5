import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from streamer import limits
from streamer.errors import InputError, MalformedPacket
from streamer.types import Block, Layout, Message, make_channel_specs
from streamer.wire.packet import PacketDecoder, PacketEncoder


def build_reference_packet(body=b"\x01\x00\xfe\xff", names=b"", **overrides):
    """Return a packet built only from the specification in docs/packets.md: one frame of two int16 channels."""
    fields = {"magic": b"STRM", "version": 1, "kind": 0, "format": 2, "options": 1, "session": 7, "sequence": 3}
    fields |= {"frames": 1, "index": 30, "timestamp": float("nan"), "rate": 8000.0, "channels": 2} | overrides
    packet = struct.pack("<4sBBBBQIIqddII", *fields.values(), len(names)) + body + names
    return packet + struct.pack("<I", zlib.crc32(packet))


def decode_payload(payload):
    return PacketDecoder().decode_message(Message("s", payload), 0.0)[0]


def test_decoder_reads_packet_built_from_specification():
    packet = decode_payload(
        build_reference_packet(b"\x01\x00\xfe\xff\x00\x02", b"t\0left\0right", options=3, timestamp=1.5)
    )
    assert (packet.session_id, packet.sequence_number, packet.frame_index, packet.is_clocked) == (7, 3, 30, True)
    assert packet.block.layout == Layout(
        2, np.dtype("i2"), 8000.0, make_channel_specs(["left", "right"]), time_name="t"
    )
    assert packet.block.samples.tolist() == [[1, -2]]
    assert packet.block.flags.tolist() == [[0, 2]]
    assert packet.block.times.tolist() == [1.5]


def test_encoder_output_matches_specification():
    encoder = PacketEncoder(7, is_clocked=True)
    for _ in range(3):
        encoder.skip_packet(10)
    assert encoder.encode_block(Block(Layout(2, np.dtype("i2"), 8000.0), np.array([[1, -2]], "i2"))) == [
        build_reference_packet()
    ]


@given(
    st.data(),
    st.sampled_from(["i1", "u1", "i2", ">i2", "u2", "i4", "i8", "f4", "f8"]),
    st.integers(1, 5),
    st.integers(1, 4),
)
def test_any_block_round_trips_bit_for_bit(data, dtype, frame_count, channel_count):
    samples = data.draw(arrays(dtype, (frame_count, channel_count)))
    flags = data.draw(arrays("u1", samples.shape, elements=st.integers(1, 15)))
    block = Block(Layout(channel_count, samples.dtype), samples, flags, flags / 4, np.arange(frame_count) / 3)
    decoded_block = decode_payload(*PacketEncoder(1, False).encode_block(block)).block
    assert decoded_block.samples.astype(dtype).tobytes() == samples.tobytes()
    for attribute in ("flags", "std", "times"):
        np.testing.assert_array_equal(getattr(decoded_block, attribute), getattr(block, attribute))


def test_every_flipped_bit_and_every_truncation_is_malformed():
    valid_payload = build_reference_packet()
    corrupted_payloads = [valid_payload[:length] for length in range(len(valid_payload))]
    corrupted_payloads += [
        valid_payload[:offset] + bytes([valid_payload[offset] ^ 1 << bit]) + valid_payload[offset + 1 :]
        for offset in range(len(valid_payload))
        for bit in range(8)
    ]
    for payload in corrupted_payloads:
        with pytest.raises(MalformedPacket):
            decode_payload(payload)


@pytest.mark.parametrize(
    "overrides",
    [
        {"version": 2},
        {"kind": 3},
        {"kind": 2},
        {"format": 11},
        {"options": 33},
        {"frames": 2**32 - 1},
        {"frames": 0, "body": b""},
        {"index": -1},
        {"index": 2**63 - 1},
        {"timestamp": float("inf")},
        {"rate": float("nan")},
        {"rate": -1.0},
        {"rate": 1e300},
        {"rate": 5e-324},
        {"rate": 0.0},
        {"channels": 0, "body": b""},
        {"channels": limits.MAX_CHANNELS + 1, "body": bytes(2 * limits.MAX_CHANNELS + 2)},
        {"names": b"t\0only one"},
        {"names": b"t\0a\0" + b"b" * 256},
    ],
    ids=lambda overrides: str(overrides)[:40],
)
def test_invalid_field_is_malformed_despite_valid_checksum(overrides):
    with pytest.raises(MalformedPacket):
        decode_payload(build_reference_packet(**overrides))


def test_closing_packet_repeats_the_totals():
    encoder, block = PacketEncoder(1, False), Block(Layout(1, np.dtype("f8")), np.zeros((5, 1)))
    encoder.encode_block(block), encoder.encode_block(block)
    assert [
        (packet.is_closing, packet.sequence_number, packet.frame_index)
        for packet in map(decode_payload, encoder.encode_closing())
    ] == [(True, 2, 10)] * 3


def test_block_too_large_for_a_message_is_split():
    samples = np.arange(limits.MAX_MESSAGE_BYTES // 8 + 1.0)[:, None]
    packets = [
        decode_payload(payload)
        for payload in PacketEncoder(1, False).encode_block(Block(Layout(1, samples.dtype), samples))
    ]
    np.testing.assert_array_equal(np.concatenate([packet.block.samples for packet in packets]), samples)
    assert [packet.frame_index for packet in packets] == [packet.block.samples[0, 0] for packet in packets]


def test_unsupported_dtype_is_rejected():
    with pytest.raises(InputError, match="float16"):
        PacketEncoder(1, False).encode_block(Block(Layout(1, np.dtype("f2")), np.zeros((1, 1), "f2")))
