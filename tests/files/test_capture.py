import struct

import dpkt
import pytest

from streamer.errors import InputError
from streamer.files.capture import read_capture

LINK_HEADERS = {
    1: bytes(12) + b"\x08\x00",
    0: b"\x02\0\0\0",
    101: b"",
    113: bytes(14) + b"\x08\x00",
    276: b"\x08\x00" + bytes(18),
}


def make_rtp_packet(sequence_number, ssrc=7, payload_type=0):
    header = struct.pack(">BBHII", 0x80, payload_type, sequence_number, 160 * sequence_number, ssrc)
    return header + bytes([sequence_number]) * 160


def make_ipv4_packet(payload, port=5004, host=2, sender_host=1):
    udp = struct.pack(">HHHH", 4000, port, 8 + len(payload), 0) + payload
    return struct.pack(">BBHIBBH8B", 0x45, 0, 20 + len(udp), 0, 64, 17, 0, 10, 0, 0, sender_host, 10, 0, 0, host) + udp


def write_capture(path, packets, link_type=1, writer_class=dpkt.pcap.Writer, link_header=None, interval=0.25):
    with path.open("wb") as file:
        capture = writer_class(file, linktype=link_type)
        for index, packet in enumerate(packets):
            capture.writepkt((link_header or LINK_HEADERS[link_type]) + packet, ts=100 + index * interval)
    return path


def read_payloads(path, port=None, host="127.0.0.1", **query):
    return [message.payload for _, message in read_capture(path, port and (host, port), query)]


@pytest.mark.parametrize("writer_class", [dpkt.pcap.Writer, dpkt.pcapng.Writer])
@pytest.mark.parametrize("link_type", LINK_HEADERS)
def test_each_datagram_has_its_arrival_time_and_sender_address(tmp_path, link_type, writer_class):
    path = write_capture(
        tmp_path / "call", [make_ipv4_packet(make_rtp_packet(i)) for i in range(3)], link_type, writer_class
    )
    datagrams = [
        (arrival_time, message.payload, message.sender_address) for arrival_time, message in read_capture(path)
    ]
    assert datagrams == [(100 + i / 4, make_rtp_packet(i), "10.0.0.1:4000") for i in range(3)]


def test_ipv6_datagrams_in_a_vlan_are_read(tmp_path):
    packets = [
        struct.pack(">IHBB", 6 << 28, 180, 17, 64) + (bytes(15) + b"\1") * 2 + make_ipv4_packet(make_rtp_packet(i))[20:]
        for i in (0, 1)
    ]
    path = write_capture(tmp_path / "call", packets, link_header=bytes(12) + bytes.fromhex("8100 0005 86dd"))
    assert [message[1:] for _, message in read_capture(path)] == [(make_rtp_packet(i), "[::1]:4000") for i in (0, 1)]


def test_rtp_flow_with_most_packets_is_selected_unless_a_port_is_given(tmp_path):
    non_rtp_packets = [make_ipv4_packet(make_rtp_packet(9), port=53)] * 20
    path = write_capture(
        tmp_path / "call",
        [*non_rtp_packets, b"\xff", *(make_ipv4_packet(make_rtp_packet(i), 6000 if i < 3 else 5004) for i in range(9))],
    )
    assert read_payloads(path) == [make_rtp_packet(i) for i in range(3, 9)]
    assert read_payloads(path, 6000) == [make_rtp_packet(i) for i in range(3)]
    with pytest.raises(InputError, match=r"no RTP stream to 127\.0\.0\.1:53"):
        read_payloads(path, 53)


def test_flow_is_selected_by_destination_address_sender_address_and_ssrc(tmp_path):
    flows = {1: (2, 1, 30), 2: (3, 1, 25), 3: (3, 1, 20), 4: (3, 9, 15)}  # by SSRC: host, sender host, packet count
    packets = [
        make_ipv4_packet(make_rtp_packet(i, ssrc), 5004, host, sender_host)
        for i in range(30)
        for ssrc, (host, sender_host, packet_count) in flows.items()
        if i < packet_count
    ]
    path = write_capture(tmp_path / "call", packets, interval=0.01)
    for ssrc, options in enumerate(({}, {"host": "10.0.0.3"}, {"ssrc": "3"}, {"sources": "10.0.0.9"}), 1):
        assert read_payloads(path, 5004, **options) == [make_rtp_packet(i, ssrc) for i in range(flows[ssrc][2])]
    with pytest.raises(InputError, match=r"has those to 10\.0\.0\.2:5004 with ssrc=0x1"):
        read_payloads(path, 5004, "10.0.0.4")


def test_flows_that_take_turns_at_one_destination_are_one_stream(tmp_path):
    payloads = [make_rtp_packet(i, ssrc) for i, ssrc in enumerate([5] * 20 + [6] * 30 + [5] * 20 + [8] * 3)]
    assert read_payloads(write_capture(tmp_path / "call", map(make_ipv4_packet, payloads))) == payloads


def test_flow_of_known_format_is_preferred_to_a_larger_one(tmp_path):
    video_packets = [make_ipv4_packet(make_rtp_packet(i, 9, payload_type=102), 5006) for i in range(9)]
    path = write_capture(tmp_path / "call", [*video_packets, *(make_ipv4_packet(make_rtp_packet(i)) for i in range(3))])
    assert read_payloads(path) == [make_rtp_packet(i) for i in range(3)]


@pytest.mark.parametrize("byte_order", "<>")
def test_each_pcapng_interface_has_its_own_link_type_time_unit_and_time_offset(tmp_path, byte_order):
    def make_block(block_type, layout, *fields, data=b""):
        body = struct.pack(byte_order + layout, *fields) + data + bytes(-len(data) % 4)
        return (
            struct.pack(f"{byte_order}II", block_type, len(body) + 12)
            + body
            + struct.pack(f"{byte_order}I", len(body) + 12)
        )

    interfaces = [(147, 6, 0, 10**6), (1, 9, 0, 10**9), (113, 128 + 10, 40, 2**10)]  # the first link type is private
    content = make_block(0x0A0D0D0A, "IHHq", 0x1A2B3C4D, 1, 0, -1)
    for link_type, resolution, offset, _ in interfaces:
        content += make_block(1, "HHIHHB3xHHq4x", link_type, 0, 0, 9, 1, resolution, 14, 8, offset)
    for number, index in enumerate([0, 1, 2, 1, 2]):
        link_type, _, offset, ticks_per_second = interfaces[index]
        frame = LINK_HEADERS.get(link_type, b"") + make_ipv4_packet(make_rtp_packet(number))
        ticks = divmod((50 + number - offset) * ticks_per_second, 2**32)
        content += make_block(6, "5I", index, *ticks, len(frame), len(frame), data=frame)
    (tmp_path / "call").write_bytes(content)
    arrivals = [(time, message.payload) for time, message in read_capture(tmp_path / "call")]
    assert arrivals == [(50 + number, make_rtp_packet(number)) for number in range(1, 5)]


@pytest.mark.parametrize("version", [4, 6])
def test_fragmented_datagrams_are_reassembled(tmp_path, version):
    fragments = []
    for number in range(3):
        udp = make_ipv4_packet(make_rtp_packet(number))[20:]
        for offset in (64, 0, 128) if number % 2 else (0, 64, 128):
            data, has_more = udp[offset : offset + 64], offset < 128
            if version == 4:
                header = struct.pack(
                    ">BBHHHBBH8x", 0x45, 0, 20 + len(data), number, has_more << 13 | offset // 8, 64, 17, 0
                )
            else:
                header = struct.pack(">IHBB32xBBHI", 6 << 28, 8 + len(data), 44, 64, 17, 0, offset | has_more, number)
            fragments.append(header + data)
    assert read_payloads(write_capture(tmp_path / "call", fragments, 101)) == [make_rtp_packet(i) for i in range(3)]


@pytest.mark.parametrize("writer_class", [dpkt.pcap.Writer, dpkt.pcapng.Writer])
@pytest.mark.parametrize("removed_byte_count", [20, 220])
def test_truncated_capture_yields_complete_packets_and_warns(tmp_path, caplog, writer_class, removed_byte_count):
    path = write_capture(
        tmp_path / "call", [make_ipv4_packet(make_rtp_packet(i)) for i in range(4)], writer_class=writer_class
    )
    path.write_bytes(path.read_bytes()[:-removed_byte_count])
    assert read_payloads(path) == [make_rtp_packet(i) for i in range(3)] and len(caplog.records) == 1


def test_oversized_record_length_is_reported_as_corruption(tmp_path, caplog):
    path = write_capture(tmp_path / "call", [make_ipv4_packet(make_rtp_packet(i)) for i in range(2)])
    path.write_bytes(path.read_bytes() + b"\xff" * 99)
    assert len(read_payloads(path)) == 2 and "corrupt" in caplog.text


def test_packets_truncated_by_snap_length_raise(tmp_path):
    with pytest.raises(InputError, match="-s 0"):
        read_payloads(write_capture(tmp_path / "call", [make_ipv4_packet(make_rtp_packet(i))[:80] for i in range(3)]))


@pytest.mark.parametrize("content", [b"", b"time,depth\n" * 9])
def test_non_pcap_file_raises(tmp_path, content):
    (tmp_path / "call").write_bytes(content)
    with pytest.raises(InputError, match="not a pcap"):
        read_payloads(tmp_path / "call")
