"""Decodes the beams of XTF's multibeam packets.

A raw ping has two-way travel times. They are not converted to depths, which needs a sound speed profile and the
vessel's offsets.
"""

import ctypes
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from pyxtf import XTFBeamXYZA, XTFHeaderType, XTFPingHeader, XTFQPSMBEEntry

from streamer.files.sonar.pings import Ping

TRAVEL_TIME_PREFIX, DEPTH_PREFIX = "multibeam", "bathymetry"

_BODY_OFFSET = ctypes.sizeof(XTFPingHeader)
_XYZA_DTYPE, _QPS_DTYPE = np.dtype(XTFBeamXYZA), np.dtype(XTFQPSMBEEntry)
_BTH0_HEADER, _SECTION_HEADER = struct.Struct(">4sI4x"), struct.Struct(">2sH")  # each has a name and a size
_H0_SECTION = struct.Struct(">24xII78xH")  # seconds, nanoseconds and the beam count
_A2_STEPS_OFFSET = 32
_DETECTION_BITS = 0b1100  # of R2Sonic's quality: detected by phase, and by magnitude


def _decode_xyza(packet: bytes, header: Any, time: float) -> Ping:
    beams = np.frombuffer(packet, _XYZA_DTYPE, (len(packet) - _BODY_OFFSET) // _XYZA_DTYPE.itemsize, _BODY_OFFSET)
    return Ping(time, beams["fDepth"], beams["fDepth"] == 0, {"vendor_flag": beams["ucQuality"]}, DEPTH_PREFIX)


def _decode_qps(packet: bytes, header: Any, time: float) -> Ping:
    beams = np.frombuffer(packet, _QPS_DTYPE, header.NumChansToFollow, _BODY_OFFSET)
    travel_times, ancillary = beams["TwoWayTravelTime"], {"vendor_flag": beams["Quality"]}
    return Ping(time, travel_times, travel_times <= 0, ancillary, TRAVEL_TIME_PREFIX)


def _decode_r2sonic(packet: bytes, header: Any, time: float) -> Ping:
    """Decode the sonar's own BTH0 packet, whose time is more precise than `time`."""
    sections = _split_sections(packet[_BODY_OFFSET:])
    seconds, nanoseconds, beam_count = _H0_SECTION.unpack_from(sections[b"H0"])
    (scale,) = struct.unpack_from(">f", sections[b"R0"])
    travel_times = np.frombuffer(sections[b"R0"], ">u2", beam_count, 4) * scale
    if b"A0" in sections:  # equal angles
        first_angle, last_angle = struct.unpack_from(">2f", sections[b"A0"])
        angles = np.linspace(first_angle, last_angle, beam_count)
    else:
        first_angle, scale = struct.unpack_from(">2f", sections[b"A2"])
        angles = first_angle + scale * np.frombuffer(sections[b"A2"], ">u2", beam_count, _A2_STEPS_OFFSET).cumsum()
    rejected_mask = travel_times == 0
    ancillary: dict[str, Any] = {"beam_angle": np.degrees(angles).astype(np.float32)}
    if b"Q0" in sections:  # four bits per beam
        pairs = np.frombuffer(sections[b"Q0"], np.uint8)
        ancillary["vendor_flag"] = np.column_stack((pairs >> 4, pairs & 0xF)).ravel()[:beam_count]
        rejected_mask |= ancillary["vendor_flag"] & _DETECTION_BITS == 0
    return Ping(seconds + nanoseconds / 1e9, travel_times, rejected_mask, ancillary, TRAVEL_TIME_PREFIX)


def _split_sections(packet: bytes) -> dict[bytes, bytes]:
    """Return the body of each section of a BTH0 `packet`, by name."""
    (name, packet_size), offset, sections = _BTH0_HEADER.unpack_from(packet), _BTH0_HEADER.size, {}
    if name != b"BTH0":
        raise ValueError(f"an R2Sonic packet has the name {name!r}; expected BTH0")
    while offset < packet_size:
        name, size = _SECTION_HEADER.unpack_from(packet, offset)
        sections[name] = packet[offset + _SECTION_HEADER.size : offset + size]
        offset += max(size, _SECTION_HEADER.size)
    return sections


BEAM_DECODERS: dict[int, Callable[[bytes, Any, float], Ping]] = {
    XTFHeaderType.bathy_xyza: _decode_xyza,
    XTFHeaderType.q_multibeam: _decode_qps,
    XTFHeaderType.qinsy_r2sonic_bathy: _decode_r2sonic,
}
"""By packet type, a function of the packet, its `XTFPingHeader` and that header's time."""
