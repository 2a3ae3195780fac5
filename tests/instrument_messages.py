"""Encodes the messages of instruments, and decodes them through a receiver."""

import struct
from collections import defaultdict
from functools import reduce
from operator import xor

from pymavlink.dialects.v20 import all as mavlink

from streamer.blocks import concatenate_blocks
from streamer.receiver.config import StreamConfig
from streamer.receiver.feed import FeedReceiver
from streamer.types import Block, Message


def encode_sentence(content):
    return f"${content}*{reduce(xor, content.encode()):02X}\r\n".encode()


class MavlinkSender:
    """Encodes messages with pymavlink, and numbers them."""

    def __init__(self, system=1, component=1):
        self.link = mavlink.MAVLink(None, system, component)

    def encode_message(self, type_name, *values, is_v1=False):
        frame = getattr(self.link, f"{type_name}_encode")(*values).pack(self.link, force_mavlink1=is_v1)
        self.link.seq = (self.link.seq + 1) % 256
        return frame

    def encode_attitude(self, time_ms, roll=0.5, **options):
        return self.encode_message("attitude", time_ms, roll, 0, 0, 0, 0, 0, **options)


def encode_swath(ping_number, depths, receiver=0, swath=0, swath_count=1, rejected_beam=None):
    """Return an #MRZ datagram with `depths` as its main beams, and one extra detection."""
    info = bytearray(144)
    struct.pack_into("<H", info, 0, len(info))
    struct.pack_into("<2d", info, 124, 60.0, 5.0)
    body = struct.pack("<2H8B", 12, ping_number % 2**16, 1, 0, swath_count, swath, 0, receiver, 1, 0) + info
    body += struct.pack("<4H4f4H", 32, len(depths), len(depths), 120, 0, 0, 0, 0, 0, 1, 0, 0)
    for beam, depth in enumerate([*depths, 20.0]):
        sounding = bytearray(120)
        struct.pack_into("<H3B", sounding, 0, beam, 0, 2 * (beam == rejected_beam), 1)
        struct.pack_into("<f", sounding, 96, depth)
        body += sounding
    header = struct.pack("<4s2BH2I", b"#MRZ", 0, 0, 2040, 1_700_000_000 + ping_number, 300_000 * swath)
    return _add_sizes(header + struct.pack("<2H", 1, 1) + body)


def split_datagram(datagram, partition_count, repeats_common_part):
    """Return the partitions of `datagram`, which repeat its common part from revision I of the format."""
    offset = 36 if repeats_common_part else 24
    header, common_part, body = datagram[4:20], datagram[24:offset], datagram[offset:-4]
    size = -(-len(body) // partition_count)
    return [
        _add_sizes(header + struct.pack("<2H", partition_count, index + 1) + common_part + body[index * size :][:size])
        for index in range(partition_count)
    ]


def _add_sizes(content):
    size_field = struct.pack("<I", len(content) + 8)
    return size_field + content + size_field


def split_bytes(data, chunk_size):
    return [data[offset : offset + chunk_size] for offset in range(0, len(data), chunk_size)]


def receive_streams(format_name, chunks, **config_fields):
    """Return the unrepaired frames of each stream, and the malformed count. `chunks` arrive 10 ms apart."""
    feed = FeedReceiver(StreamConfig(name="a", url="", format=format_name, profile=None, latency=1, **config_fields))
    outputs = [
        output for index, chunk in enumerate(chunks) for output in feed.receive_message(Message("", chunk), index / 100)
    ]
    blocks = defaultdict(list)
    for name, _, output in [*outputs, *feed.end_sessions(len(chunks) / 100)]:
        if isinstance(output, Block):
            blocks[name].append(output)
    return {name: concatenate_blocks(blocks[name]) for name in blocks}, feed.main_stream.stats.packets_malformed


def get_channel(block, name, array_name="samples"):
    return getattr(block, array_name)[:, block.layout.names.index(name)].tolist()
