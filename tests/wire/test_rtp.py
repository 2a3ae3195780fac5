import struct
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.errors import InputError, MalformedPacket
from streamer.transports.endpoint import parse_endpoint
from streamer.types import Block, Layout, Message
from streamer.wire.rtp.decoder import RtpDecoder
from streamer.wire.rtp.encoder import RtpEncoder

URL = "rtp://127.0.0.1:5004"
MONO_URL = f"{URL}?rate=8000"
FIRST_ADDRESS, SECOND_ADDRESS = "127.0.0.1:4000", "127.0.0.1:4002"


def build_datagram(sequence, timestamp, audio=bytes(160), ssrc=1, payload_type=96, first_byte=0x80):
    return struct.pack(">BBHII", first_byte, payload_type, sequence % 2**16, timestamp % 2**32, ssrc) + audio


class RtpDecoderHarness:
    """Feeds a decoder packets of 80 frames at 10 ms intervals, starting with those in `initial_sequences`."""

    def __init__(self, url=MONO_URL, initial_sequences=()):
        self.decoder, self.now = RtpDecoder(parse_endpoint(url).format_query), 0.0
        self.packets = [self.receive_packet(sequence) for sequence in initial_sequences]

    def receive_packet(self, sequence, timestamp=None, address=FIRST_ADDRESS, **fields):
        self.now += 0.01
        payload = build_datagram(sequence, 80 * sequence if timestamp is None else timestamp, **fields)
        for packet in self.decoder.decode_message(Message("", payload, address), self.now):
            block = packet.codec.decode_payload(packet.payload)
            assert (block.layout, len(block)) == (packet.block.layout, len(packet.block))
            return replace(packet, block=block)
        return None


def get_numbering(packet):
    return packet.session_id, packet.sequence_number, packet.frame_index


def test_l16_is_big_endian_and_interleaved():
    packet = RtpDecoderHarness(f"{URL}?rate=48000&channels=2").receive_packet(
        0, audio=bytes.fromhex("0102 fffe 8000 7fff")
    )
    assert packet.block.samples.tolist() == [[0x0102, -2], [-32768, 32767]]
    assert packet.block.layout == Layout(2, np.dtype(np.int16), 48000) and packet.is_clocked


def test_l24_occupies_the_top_three_bytes_of_an_int32():
    block = (
        RtpDecoderHarness(f"{MONO_URL}&encoding=l24")
        .receive_packet(0, audio=bytes.fromhex("010203 ffffff 800000"))
        .block
    )
    assert block.samples[:, 0].tolist() == [0x01020300, -256, -(2**31)]
    assert block.samples.dtype == block.layout.dtype == np.int32 and block.layout.bit_depth == 24


@pytest.mark.parametrize(
    ("payload_type", "rate", "channel_count"), [(0, 8000, 1), (8, 8000, 1), (10, 44100, 2), (11, 44100, 1)]
)
def test_static_payload_types_need_no_query(payload_type, rate, channel_count):
    layout = RtpDecoderHarness(URL).receive_packet(0, payload_type=payload_type | 0x80).block.layout
    assert (layout.rate, layout.channel_count) == (rate, channel_count)


def test_error_for_dynamic_payload_type_without_format_suggests_a_query():
    with pytest.raises(MalformedPacket, match=r"\?rate="):
        RtpDecoderHarness(URL).receive_packet(0)


def test_csrcs_extension_and_padding_are_stripped():
    body = bytes(8) + bytes.fromhex("bede0001 11223344") + bytes.fromhex("0005 0006") + bytes.fromhex("000003")
    assert RtpDecoderHarness().receive_packet(0, audio=body, first_byte=0xB2).block.samples[:, 0].tolist() == [5, 6]


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        build_datagram(0, 0)[:11],
        build_datagram(0, 0, first_byte=0x40),
        build_datagram(0, 0, bytes(3)),
        build_datagram(0, 0, bytes(8), first_byte=0x8F),
        build_datagram(0, 0, b"\0\0\xff\xff", first_byte=0x90),
        build_datagram(0, 0, b"\0\0\0\x09", first_byte=0xA0),
        build_datagram(0, 0, bytes(4), first_byte=0xA0),
        build_datagram(0, 0, payload_type=9),
    ],
)
def test_invalid_packet_is_malformed(payload):
    with pytest.raises(MalformedPacket):
        RtpDecoder(parse_endpoint(MONO_URL).format_query).decode_message(Message("", payload), 0.0)


def test_rtcp_has_no_samples():
    assert (
        RtpDecoder(parse_endpoint(MONO_URL).format_query).decode_message(
            Message("", bytes.fromhex("80c80006") + bytes(24)), 0.0
        )
        == []
    )


@given(st.integers(0, 2**16), st.integers(0, 2**32), st.permutations(range(1, 40)), st.booleans())
def test_sequence_numbers_and_timestamps_unwrap_in_any_arrival_order(sequence, timestamp, order, is_near_wraparound):
    if is_near_wraparound:
        sequence, timestamp = 2**16 - 20, 2**32 - 1000
    harness = RtpDecoderHarness()
    first_packet, *later_packets = (
        harness.receive_packet(sequence + step, timestamp + 80 * step) for step in [0, *order]
    )
    for step, packet in zip(order, later_packets, strict=True):
        assert get_numbering(packet) == (
            first_packet.session_id,
            first_packet.sequence_number + step,
            first_packet.frame_index + 80 * step,
        )


def test_frame_index_is_the_timestamp_when_packet_sizes_vary():
    harness = RtpDecoderHarness()
    sent_fields = [(0, 500, 10), (1, 510, 700), (3, 1300, 1)]
    assert [
        harness.receive_packet(n, timestamp, audio=bytes(2 * frame_count)).frame_index
        for n, timestamp, frame_count in sent_fields
    ] == [500, 510, 1300]


@given(st.integers(-200, 4000) | st.integers(0, 2**16), st.integers(-9999, 99_999) | st.integers(0, 2**32), st.data())
def test_one_outlier_packet_does_not_affect_later_numbering(sequence, timestamp, data):
    ssrc, payload_type = data.draw(st.sampled_from([(1, 96), (1, 96), (2, 96), (1, 0), (1, 101)]))
    harness = RtpDecoderHarness(initial_sequences=range(10))
    harness.receive_packet(sequence, timestamp, ssrc=ssrc, payload_type=payload_type)
    session_id = harness.packets[0].session_id
    assert [get_numbering(harness.receive_packet(n)) for n in range(10, 300)] == [
        (session_id, n, 80 * n) for n in range(10, 300)
    ]


@pytest.mark.parametrize(
    ("sequence", "timestamp", "ssrc"),
    [(500, 40_000, 2), (20_000, 40_000, 1), (0, 0, 1), (500, 7, 1), (500, 2**30, 1)],
    ids=["new SSRC", "sequence jumps", "both reset", "timestamp steps back", "timestamp jumps forward"],
)
def test_restart_is_a_new_session_from_its_first_packet(sequence, timestamp, ssrc):
    harness = RtpDecoderHarness(initial_sequences=range(500))
    packets = [harness.receive_packet(sequence + n, timestamp + 80 * n, ssrc=ssrc, audio=b"\1" * 160) for n in range(5)]
    session_id = packets[0].session_id
    assert session_id != harness.packets[0].session_id
    assert list(map(get_numbering, packets)) == [(session_id, sequence + n, timestamp + 80 * n) for n in range(5)]


@pytest.mark.parametrize(("ssrc", "timestamp_step"), [(2, 0), (1, 50_000), (1, -50_000)])
def test_delayed_packets_from_before_a_restart_keep_their_session(ssrc, timestamp_step):
    harness = RtpDecoderHarness(initial_sequences=range(10))
    session_id = [harness.receive_packet(n, 80 * n + timestamp_step, ssrc=ssrc) for n in range(12, 15)][-1].session_id
    assert {harness.receive_packet(n).session_id for n in (10, 11)} == {harness.packets[0].session_id}
    assert harness.receive_packet(15, 1200 + timestamp_step, ssrc=ssrc).session_id == session_id


@pytest.mark.parametrize("lost_count", [2000, 5000, 100_000])
def test_long_outage_preserves_session_and_numbering(lost_count):
    harness = RtpDecoderHarness(initial_sequences=range(10))
    harness.now += lost_count / 100
    session_id = harness.packets[0].session_id
    later_sequences = range(10 + lost_count, 15 + lost_count)
    assert [get_numbering(harness.receive_packet(n)) for n in later_sequences] == [
        (session_id, n, 80 * n) for n in later_sequences
    ]


def test_change_of_address_keeps_the_session():
    harness = RtpDecoderHarness(initial_sequences=range(5))
    assert get_numbering(harness.receive_packet(5, address=SECOND_ADDRESS)) == (harness.packets[0].session_id, 5, 400)


def test_rtpmap_gives_further_payload_types():
    harness = RtpDecoderHarness(f"{MONO_URL}&payload=96&rtpmap=97:L24/48000/2,111:pcma/16000")
    layouts = [harness.receive_packet(0, audio=bytes(6), payload_type=number).block.layout for number in (96, 97, 111)]
    assert [(layout.rate, layout.channel_count) for layout in layouts] == [(8000, 1), (48000, 2), (16000, 1)]


@pytest.mark.parametrize(
    ("query", "address", "is_accepted"),
    [
        ("sources=127.0.0.2,127.0.0.1", FIRST_ADDRESS, True),
        ("sources=127.0.0.1", "[::ffff:127.0.0.1]:4000", True),
        ("sources=127.0.0.2", FIRST_ADDRESS, False),
        ("block=::1", "[::1]:4000", False),
        ("block=::1", FIRST_ADDRESS, True),
        ("ssrc=0x1", FIRST_ADDRESS, True),
        ("ssrc=2", FIRST_ADDRESS, False),
    ],
)
def test_query_selects_among_senders(query, address, is_accepted):
    with nullcontext() if is_accepted else pytest.raises(MalformedPacket, match="excludes"):
        assert RtpDecoderHarness(f"{MONO_URL}&{query}").receive_packet(0, address=address)


def test_dtmf_and_comfort_noise_are_neither_decoded_nor_counted_as_lost():
    harness = RtpDecoderHarness(initial_sequences=[0, 2])
    assert harness.receive_packet(3, payload_type=101, audio=bytes(4)) is None
    assert harness.receive_packet(4, payload_type=13, audio=bytes(1)) is None
    assert [
        harness.receive_packet(5).sequence_number,
        harness.receive_packet(1).sequence_number,
        harness.receive_packet(7).sequence_number,
    ] == [
        3,
        1,
        5,
    ]


@pytest.mark.parametrize(
    "query", ["rate=fast", "encoding=opus", "chanels=2", "channels=0", "rtpmap=96", "sources=studio", "ssrc=x"]
)
def test_error_for_invalid_query_names_the_key(query):
    with pytest.raises(InputError, match=query.partition("=")[0]):
        RtpDecoder(parse_endpoint(f"{URL}?{query}").format_query)


def test_encoder_writes_rfc_3550_headers_and_fits_the_mtu():
    samples = np.arange(2000, dtype=np.int16).reshape(-1, 2)
    packets = RtpEncoder(parse_endpoint(URL).format_query, seed=0).encode_block(
        Block(Layout(2, samples.dtype, 44100), samples)
    )
    first_bytes, payload_types, sequences, timestamps, ssrcs = zip(
        *(struct.unpack(">BBHII", packet[:12]) for packet in packets), strict=True
    )
    assert (
        set(first_bytes) == {0x80}
        and set(payload_types) == {10}
        and len(set(ssrcs)) == 1
        and max(map(len, packets)) <= 1452
    )
    assert np.diff(sequences).tolist() == [1, 1]
    assert np.diff(timestamps).tolist() == [(len(packet) - 12) // 4 for packet in packets[:-1]]
    assert b"".join(packet[12:] for packet in packets) == samples.astype(">i2").tobytes()


def test_floats_are_encoded_as_clipped_l24_with_nan_as_zero():
    samples = np.array([[0.5], [-1.0], [2.0], [np.nan]], np.float32)
    [packet] = RtpEncoder(parse_endpoint(URL).format_query, seed=0).encode_block(
        Block(Layout(1, samples.dtype, 48000), samples)
    )
    assert packet[1] == 96 and packet[12:] == bytes.fromhex("400000 800000 7fffff 000000")


@pytest.mark.parametrize(("rate", "expected_error"), [(None, "for audio"), (44100, "rate=44100")])
def test_encoder_rejects_rate_that_is_missing_or_differs_from_url(rate, expected_error):
    with pytest.raises(InputError, match=expected_error):
        RtpEncoder(parse_endpoint(MONO_URL).format_query, seed=0).encode_block(
            Block(Layout(1, np.dtype(np.int16), rate), np.zeros((4, 1), np.int16))
        )
