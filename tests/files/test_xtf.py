"""The fields of Triton's XTF specification, revision 41."""

import ctypes
import struct

import numpy as np
import pytest
import pyxtf

from streamer import files
from streamer.flags import REJECTED, UNFILLED
from streamer.jobs.fill import FillOptions, fill_file

SUBBOTTOM, PORT, STARBOARD = range(3)
TRACE = np.arange(8, 40, 4, dtype="<u2")


def write_xtf(path, channels, packets):
    """`channels` has each one's type and dtype. A packet is its second and its traces, as (channel, samples, weight)."""
    header = pyxtf.XTFFileHeader()
    header.NumberOfSonarChannels = len(channels)
    for info, (channel_type, dtype) in zip(header.ChanInfo, channels, strict=False):
        info.TypeOfChannel, info.BytesPerSample, info.UniPolar = channel_type, int(dtype[1]), dtype[0] == "u"
    content = bytes(header)
    for second, traces in packets:
        ping, body = pyxtf.XTFPingHeader(), b""
        for channel, samples, weight in traces:
            trace_header = pyxtf.XTFPingChanHeader()
            trace_header.ChannelNumber, trace_header.NumSamples, trace_header.Weight = channel, len(samples), weight
            body += bytes(trace_header) + samples.astype(channels[channel][1]).tobytes()
        ping.Year, ping.Month, ping.Day, ping.Second, ping.SensorXcoordinate = 2023, 5, 6, second, 250.0 * second
        ping.NumChansToFollow, ping.NumBytesThisRecord = len(traces), ctypes.sizeof(ping) + len(body)
        content += bytes(ping) + body
    path.write_bytes(content)
    return path


def test_samples_are_scaled_by_their_weight(tmp_path):
    packets = [(0, [(0, TRACE, 0), (1, TRACE, 0)]), (1, [(0, TRACE, 4), (1, TRACE, -12)])]
    samples = files.read_file(write_xtf(tmp_path / "a.xtf", [(PORT, "u2"), (STARBOARD, "u2")], packets)).samples
    assert samples.tolist() == [[*TRACE, *TRACE], [*TRACE / 16, *TRACE * 4096.0]]


def test_subbottom_channel_is_a_separate_part_with_its_own_sample_type(tmp_path):
    channels, waveform = [(SUBBOTTOM, "i4"), (STARBOARD, "u1"), (PORT, "u1")], np.array([-70_000, 5, 9])
    path = write_xtf(tmp_path / "a.xtf", channels, [(0, [(0, waveform, 0), (1, TRACE + 200, 0), (2, TRACE, 0)])])
    assert [(part.part_name, part.read_all().samples.tolist()) for part in files.open_parts(path)] == [
        ("pair1", [[*TRACE, *TRACE + 200]]),
        ("subbottom1", [waveform.tolist()]),
    ]


def test_packets_of_one_ping_are_joined_and_a_lost_side_is_missing(tmp_path):
    packets = [
        (second, [(side, TRACE + side, 0)]) for second in range(3) for side in (1, 0) if (second, side) != (1, 1)
    ]
    samples = files.read_file(write_xtf(tmp_path / "a.xtf", [(PORT, "u2"), (STARBOARD, "u2")], packets)).samples
    expected = np.tile(np.r_[TRACE, TRACE + 1.0], (3, 1))
    expected[1, len(TRACE) :] = np.nan
    np.testing.assert_array_equal(samples, expected)


def test_position_of_zeros_is_missing(tmp_path):
    path = write_xtf(tmp_path / "a.xtf", [(PORT, "u2")], [(second, [(0, TRACE, 0)]) for second in range(2)])
    (block,) = files.open_reader(path)
    np.testing.assert_array_equal(
        [block.ancillary_arrays[name] for name in ("easting", "northing")], [[np.nan, 250], [np.nan, 0]]
    )


def write_multibeam_xtf(path, packet_type, bodies, beam_count):
    content = bytes(pyxtf.XTFFileHeader())
    for second, body in enumerate(bodies):
        ping = pyxtf.XTFPingHeader()
        ping.HeaderType, ping.Year, ping.Month, ping.Day, ping.Second = packet_type, 2023, 5, 6, second
        ping.NumChansToFollow, ping.NumBytesThisRecord = beam_count, ctypes.sizeof(ping) + len(body)
        content += bytes(ping) + body
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    "angle_section",
    [
        struct.pack(">2sH2f24x", b"A0", 36, -0.5, 0.5),
        struct.pack(">2sH2f24x4H", b"A2", 44, -0.5, 0.125, 0, 4, 4, 0),
    ],
)
def test_r2sonic_packet_gives_travel_times_angles_and_rejections(tmp_path, angle_section):
    sections = struct.pack(">2sH24xII78xH", b"H0", 116, 1_683_331_200, 250_000_000, 3)
    sections += struct.pack(">2sHf4H", b"R0", 16, 2.0**-16, 900, 800, 950, 0) + angle_section
    sections += struct.pack(">2sHI", b"Q0", 8, 0xB3700000)
    body = struct.pack(">4sII", b"BTH0", 12 + len(sections), 0) + sections
    (block,) = files.open_reader(write_multibeam_xtf(tmp_path / "a.xtf", 65, [body], 0))
    assert (block.samples * 2**16).tolist() == [[900, 800, 950]] and block.times.tolist() == [1_683_331_200.25]
    assert block.flags.tolist() == [[0, REJECTED | UNFILLED, 0]]
    assert np.radians(block.ancillary_arrays["beam_angle"][0]) == pytest.approx([-0.5, 0, 0.5])


@pytest.mark.parametrize(
    ("packet_type", "beam_format", "quantity"), [(17, "<16xf11x", "depth"), (28, "<16xd40x", "travel_time")]
)
def test_multibeam_beam_with_no_detection_is_filled(tmp_path, packet_type, beam_format, quantity):
    values = 20 + np.add.outer(np.arange(30) / 8, np.arange(24) / 16)
    values[12, 7] = 0
    bodies = [b"".join(struct.pack(beam_format, value) for value in row) for row in values]
    source = write_multibeam_xtf(tmp_path / "a.xtf", packet_type, bodies, 24)
    fill_file(source, tmp_path / "out.nc", FillOptions(self_check=False))
    repaired = files.read_file(tmp_path / "out.nc")
    assert repaired.layout.quantity.name == quantity
    assert np.array_equal(repaired.samples[values > 0], values[values > 0])
    assert repaired.samples[12, 7] == pytest.approx(20 + 12 / 8 + 7 / 16, abs=0.2)
