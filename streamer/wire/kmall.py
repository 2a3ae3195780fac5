"""Decodes Kongsberg's KMALL. Each #MRZ datagram is one swath of one receiver: main beams, then any extra detections.

A datagram starts and ends with its size. One that is too large for UDP is sent as numbered partitions, each of which is
framed as a datagram.
"""

import io
import math
import re
import struct
from typing import Any

import numpy as np

from streamer import limits
from streamer.errors import MalformedPacket, require_extra
from streamer.flags import REJECTED, UNFILLED
from streamer.types import ChannelSpec, Mask, Packet
from streamer.wire import FIELDS_SUFFIX
from streamer.wire.fields.blocks import BlockBuilder
from streamer.wire.fields.times import FrameTimes
from streamer.wire.framing import TRUNCATION_ERROR, ChunkDecoder
from streamer.wire.numbering import IndexTracker
from streamer.wire.url import Query, UrlQuery, parse_query

with require_extra("sonar", "KMALL"):
    import KMALL

type Swath = dict[str, Any]
"""An #MRZ datagram, as the library parses it."""

DEPTH = ChannelSpec("depth", "m", attributes={"positive": "down", "long_name": "depth below the reference point"})

_DATAGRAM_TYPE = re.compile(rb"#[A-Z]{3}")
_SIZE_BYTES, _TYPE_BYTES, _HEADER_BYTES, _BODY_OFFSET = 4, 4, 20, 24
_PARTITION = struct.Struct("<2H")  # after the header: the number of partitions, and this one's number, from 1
_PING_ID_BYTES = 4  # at the start of the common part: its size, and the ping counter
_MAX_PENDING_SWATHS = 8
_REJECTED_DETECTION = 2
_FRAMING_ERROR = "the bytes are not a complete KMALL datagram"


def parse_swath(datagram: bytes) -> Swath:
    """Parse a whole #MRZ datagram, or raise `MalformedPacket`."""
    parser = KMALL.kmall()
    parser.FID = io.BytesIO(datagram)
    try:
        return parser.read_EMdgmMRZ()
    except Exception as error:  # the library does not define its exceptions
        raise MalformedPacket(f"invalid #MRZ datagram: {error}") from error


def mark_rejected_soundings(swath: Swath) -> Mask:
    soundings = swath["sounding"]
    return np.equal(soundings["detectionType"], _REJECTED_DETECTION) | np.equal(soundings["detectionMethod"], 0)


def get_position(swath: Swath) -> tuple[float, float]:
    """Return the vessel's longitude and latitude, which are NaN if the sonar has none."""
    info = swath["pingInfo"]
    return (info["longitude_deg"], info["latitude_deg"]) if abs(info["latitude_deg"]) <= 90 else (math.nan, math.nan)


def get_receiver_name(swath: Swath) -> str:
    return f"receiver{swath['cmnPart']['rxTransducerInd'] + 1}"


class KmallDecoder(ChunkDecoder[bytes]):
    """Its items are #MRZ datagrams. Each receiver has a stream of depths, and one of the vessel's position and heading."""

    def __init__(self, query: Query) -> None:
        super().__init__()
        parse_query(UrlQuery, query)
        self._partitions: dict[bytes, dict[int, bytes]] = {}  # by the header's sonar and time, and then by number
        self._receivers: dict[str, _Receiver] = {}

    def parse_bytes(self, data: bytes, is_final: bool) -> tuple[list[bytes], int]:
        datagrams, offset, search_offset = [], 0, _SIZE_BYTES
        pending_offset = len(data) - _SIZE_BYTES - _TYPE_BYTES + 1
        while match := _DATAGRAM_TYPE.search(data, search_offset):
            size_field, start = data[match.start() - _SIZE_BYTES : match.start()], match.start() - _SIZE_BYTES
            end, search_offset = start + int.from_bytes(size_field, "little"), match.start() + 1
            if not _HEADER_BYTES + _SIZE_BYTES <= end - start <= limits.MAX_MESSAGE_BYTES:
                continue
            if end > len(data) and not is_final:
                pending_offset = start
                break
            if data[end - _SIZE_BYTES : end] == size_field:
                if start > offset:
                    self.report_error(_FRAMING_ERROR)
                if match[0] == b"#MRZ" and (datagram := self._join_partition(data[start:end])):
                    datagrams.append(datagram)
                offset, search_offset = end, end + _SIZE_BYTES
        if is_final and offset < len(data):
            self.report_error(TRUNCATION_ERROR)
        elif pending_offset > offset:
            self.report_error(_FRAMING_ERROR)
        return datagrams, max(offset, pending_offset)

    def make_packets(self, item: bytes) -> list[Packet]:
        try:
            swath = parse_swath(item)
            if not swath["rxInfo"]["numSoundingsMaxMain"]:
                return []
            name = get_receiver_name(swath)
            self.main_stream_name = self.main_stream_name or name
            if name not in self._receivers:
                self._receivers[name] = _Receiver("" if name == self.main_stream_name else name)
            return self._receivers[name].make_packets(swath, hash(item))
        except MalformedPacket as error:
            self.errors.append(error)
            return []

    def flush_packets(self) -> list[Packet]:
        packets = super().flush_packets()
        return packets + [packet for receiver in self._receivers.values() for packet in receiver.flush_packets()]

    def _join_partition(self, partition: bytes) -> bytes | None:
        """Return the datagram that `partition` completes, if any. One that lacks a partition is a lost swath."""
        total_count, number = _PARTITION.unpack_from(partition, _HEADER_BYTES)
        if total_count <= 1:
            return partition
        key, body = partition[10 : _HEADER_BYTES + 2], partition[_BODY_OFFSET:-_SIZE_BYTES]
        bodies = self._partitions.pop(key, {})
        if bodies.get(number, body) != body:  # another receiver's swath has the same time
            bodies = {}
        bodies[number] = body
        if not 1 <= number <= total_count or sum(map(len, bodies.values())) > limits.MAX_MESSAGE_BYTES:
            self.report_error(f"invalid KMALL partition {number} of {total_count}")
        elif len(bodies) == total_count:
            return _join_bodies(partition[:_BODY_OFFSET], [bodies[number] for number in sorted(bodies)])
        else:
            self._partitions[key] = bodies
            if len(self._partitions) > _MAX_PENDING_SWATHS:
                del self._partitions[next(iter(self._partitions))]
        return None


def _join_bodies(header: bytes, bodies: list[bytes]) -> bytes | None:
    """Return one datagram, or None if `bodies` are of different swaths. From revision I, each repeats the common part."""
    first_body, *later_bodies = bodies
    common_part = first_body[: int.from_bytes(first_body[:2], "little")]
    if any(body.startswith(common_part[:_PING_ID_BYTES]) != body.startswith(common_part) for body in later_bodies):
        return None
    return b"".join((header, first_body, *(body.removeprefix(common_part) for body in later_bodies)))


class _Receiver:
    def __init__(self, name: str) -> None:
        self._depth_builder, self._vessel_builder = BlockBuilder(DEPTH), BlockBuilder()
        self._trackers = IndexTracker(name), IndexTracker(".".join(filter(None, (name, FIELDS_SUFFIX))))
        self._ping_number = 0  # the last swath's ping counter, without its wrap at 16 bits
        self._swath_count = self._index_offset = 0

    def make_packets(self, swath: Swath, digest: int) -> list[Packet]:
        beams, (longitude, latitude) = slice(swath["rxInfo"]["numSoundingsMaxMain"]), get_position(swath)
        times = FrameTimes("time", np.array([swath["header"]["dgtime"]]), has_dates=True)
        depths = self._depth_builder.build_unnamed_frames([swath["sounding"]["z_reRefPoint_m"][beams]], None, times)
        depths.flags = np.zeros(depths.samples.shape, np.uint8) if depths.flags is None else depths.flags
        depths.flags[0, beams][mark_rejected_soundings(swath)[beams]] = REJECTED | UNFILLED
        numbers = {"longitude": longitude, "latitude": latitude, "heading": swath["pingInfo"]["headingVessel_deg"]}
        blocks, index = (depths, self._vessel_builder.build_named_frame(numbers, times)), self._compute_index(swath)
        return [
            packet
            for tracker, block in zip(self._trackers, blocks, strict=True)
            for packet in tracker.number_block(block, index, digest)
        ]

    def flush_packets(self) -> list[Packet]:
        return [packet for tracker in self._trackers for packet in tracker.flush_packets()]

    def _compute_index(self, swath: Swath) -> int:
        """Return the frame index of `swath`, which remains consecutive when the number of swaths per ping changes."""
        common_part = swath["cmnPart"]
        if not self._swath_count:
            self._ping_number = common_part["pingCnt"] + 2**32  # so that no backward step makes an index negative
        self._ping_number += (common_part["pingCnt"] - self._ping_number + 2**15) % 2**16 - 2**15
        swath_count = max(common_part["swathsPerPing"], 1)
        self._index_offset += self._ping_number * ((self._swath_count or swath_count) - swath_count)
        self._swath_count = swath_count
        return self._index_offset + self._ping_number * swath_count + common_part["swathAlongPosition"]
