"""The datagrams of Kongsberg's "EM datagram formats", document 850-160692."""

import struct

import numpy as np
import pytest

from streamer import files
from streamer.flags import REJECTED, UNFILLED

MIDNIGHT = 1_709_164_800  # 2024-02-29
METRES_PER_DEGREE = 111_319.5  # of longitude, on the equator


def pack_datagram(datagram_type, milliseconds, body, serial_number=7):
    content = struct.pack("<cHIIHH", datagram_type, 2040, 20240229, milliseconds, 0, serial_number) + body
    return struct.pack("<IB", len(content) + 4, 2) + content + struct.pack("<BH", 3, sum(content) & 0xFFFF)


def pack_position(milliseconds, longitude, descriptor=0x81):
    return pack_datagram(
        b"P", milliseconds, struct.pack("<ii4H2B", 0, round(longitude * 1e7), 0, 0, 0, 0, descriptor, 0)
    )


def pack_swath(milliseconds, beams, serial_number=7):
    """Each of `beams` is its depth, its offset to starboard, its detection information and its cleaning information."""
    body = struct.pack("<HHfHHf4x", 0, 15_000, 2.5, len(beams), len(beams), 0)
    body += b"".join(struct.pack("<2f8xBb2x", *beam) for beam in beams)
    return pack_datagram(b"X", milliseconds, body + b"\0", serial_number)


def test_invalid_and_cleaned_beams_are_rejected_and_each_head_is_a_part(tmp_path):
    beams = [(30.5, 0, 0, 0), (31.5, 0, 0x84, 0), (32.5, 0, 1, -1), (33.5, 0, 1, 2)]
    (path := tmp_path / "a.all").write_bytes(pack_swath(1500, beams) + pack_swath(1500, beams[:2], 9))
    port, starboard = files.open_parts(path)
    assert (port.part_name, starboard.part_name) == ("head7", "head9")
    block = port.read_all()
    assert block.samples.tolist() == [[30.5, 31.5, 32.5, 33.5]] and block.times.tolist() == [MIDNIGHT + 1.5]
    assert block.flags.tolist() == [[0, REJECTED | UNFILLED, REJECTED | UNFILLED, 0]]


def test_beams_are_positioned_from_the_recent_fixes_of_the_active_system(tmp_path):
    datagrams = [pack_position(0, 179.9999), pack_position(500, 12, descriptor=2), pack_position(1000, -179.9997)]
    datagrams += [pack_swath(milliseconds, [(30, 50, 0, 0)]) for milliseconds in (750, 60_000)]
    (path := tmp_path / "a.all").write_bytes(b"".join(datagrams))
    (block,) = files.open_reader(path)
    longitudes = block.ancillary_arrays["longitude"][:, 0]
    assert longitudes[0] == pytest.approx(-179.9998 + 50 / METRES_PER_DEGREE, abs=1e-8) and np.isnan(longitudes[1])


@pytest.mark.parametrize("padding", [b"", bytes(25)])
def test_truncated_swath_is_omitted_with_a_warning(tmp_path, caplog, padding):
    swaths = b"".join(pack_swath(1000 * second, [(30 + second, 0, 0, 0)] * 2) for second in range(3))
    (path := tmp_path / "a.all").write_bytes(swaths[:-25] + padding)
    assert files.read_file(path).samples[:, 0].tolist() == [30, 31] and "truncated" in caplog.text
