import pytest

from streamer.receiver.packet_buffer import PacketBuffer, make_buffered_packet
from tests.receiver.harness import make_packet


def add_packet(buffer, number, start_index):
    return buffer.add_packet(make_buffered_packet(make_packet(0, frame_index=start_index), number, 0.0))


@pytest.mark.parametrize("allows_overlap", [False, True])
@pytest.mark.parametrize(
    ("number", "start_index", "overlaps"), [(1, 10, False), (1, 11, True), (3, 29, True), (3, 30, False)]
)
def test_overlapping_packet_is_added_only_if_that_is_allowed(allows_overlap, number, start_index, overlaps):
    add_packet(buffer := PacketBuffer(allows_overlap), 2, 20)
    is_added = allows_overlap or not overlaps
    assert (add_packet(buffer, number, start_index), len(buffer.packets)) == (is_added, 1 + is_added)


def test_packets_pop_in_sequence_order_and_byte_count_includes_overhead():
    buffer = PacketBuffer(allows_overlap=True)
    for number in (7, 3, 5):
        add_packet(buffer, number, 0)
    assert buffer.byte_count > 3 * 80
    assert ([buffer.pop_packet().number for _ in range(3)], buffer.byte_count) == ([3, 5, 7], 0)
