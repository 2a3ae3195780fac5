"""Storage for the packets that have arrived and have not yet been passed on in order."""

from bisect import bisect
from dataclasses import dataclass

from streamer import blocks
from streamer.types import Block, Packet, PayloadCodec

PACKET_OVERHEAD_BYTES = 512
"""Added to each packet's size, so that a byte limit bounds very small packets too."""


@dataclass(slots=True)
class BufferedPacket:
    number: int
    """The unwrapped sequence number."""
    block: Block
    start_index: int
    end_index: int
    """The packet's frame range as received. `block` is longer than this if missing frames were inserted later."""
    arrival_time: float
    byte_count: int
    has_missing_samples: bool
    codec: PayloadCodec | None
    """None once `block` holds the decoded samples."""
    payload: bytes
    may_follow_pause: bool
    was_presumed_lost: bool = False
    """It arrived in time, but after its frames were pushed to the reconstructor as missing."""
    excess_frames: int = 0
    """Its length minus the number of those frames."""


def make_buffered_packet(packet: Packet, number: int, arrival_time: float) -> BufferedPacket:
    block = packet.block
    return BufferedPacket(
        number,
        block,
        packet.frame_index,
        packet.frame_index + len(block.samples),
        arrival_time,
        block.samples.nbytes + PACKET_OVERHEAD_BYTES,
        packet.codec is None and blocks.has_missing_samples(block),
        packet.codec,
        packet.payload,
        packet.is_marked,
    )


class PacketBuffer:
    """Packets sorted by sequence number. Their frame ranges overlap only if `allows_overlap`."""

    def __init__(self, allows_overlap: bool) -> None:
        self.byte_count = 0
        self.packets: list[BufferedPacket] = []
        self._allows_overlap = allows_overlap

    def add_packet(self, packet: BufferedPacket) -> bool:
        """Store `packet` and return True, or return False if it overlaps a buffered packet and that is not allowed."""
        packets = self.packets
        position = len(packets)
        if packets and packet.number < packets[-1].number:
            position = bisect(packets, packet.number, key=lambda other: other.number)
        if not self._allows_overlap and (
            (position and packets[position - 1].end_index > packet.start_index)
            or (position < len(packets) and packets[position].start_index < packet.end_index)
        ):
            return False
        packets.insert(position, packet)
        self.byte_count += packet.byte_count
        return True

    def pop_packet(self) -> BufferedPacket:
        """Remove and return the packet with the lowest sequence number."""
        packet = self.packets.pop(0)
        self.byte_count -= packet.byte_count
        return packet
