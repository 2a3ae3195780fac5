import ctypes
import pickle
import struct
from functools import partial

import numpy as np
import pytest
import pyxtf
import xarray as xr
from GSFU import gsfu

from streamer import InputError, files
from streamer.jobs.batch import plan_tasks
from streamer.jobs.fill import FillOptions, fill_file

START_TIME = 1_700_000_000
PING_COUNT, BEAM_COUNT = 20, 40
METERS_PER_DEGREE = 111_319.49  # of longitude, on the equator
SEABED = (50 + np.sin(np.arange(BEAM_COUNT) / 7) + np.cos(np.arange(PING_COUNT) / 5)[:, None]).round(2)
ACROSS_TRACK = 5.0 * (np.arange(BEAM_COUNT) - 20)


def write_gsf(path, depths=SEABED, flags=None, ignored_pings=(), times=range(PING_COUNT), overrides=None):
    """Write a GSF file in which the vessel heads north along the prime meridian, from the equator."""
    file = gsfu.gsf(str(path))
    file.OpenFiletoWrite()
    file.write_header()
    for index, (time, row) in enumerate(zip(times, depths, strict=True)):
        ping, beam_flags = (
            gsfu.new_swath_bathymetry_ping(),
            np.zeros(len(row), np.uint8) if flags is None else flags[index],
        )
        ping |= {"PingTime": START_TIME + time, "Longitude_deg": 0.0, "Latitude_deg": time * 1e-5, "Heading_deg": 0.0}
        ping |= {"NumberBeams": len(row), "PingFlags": int(index in ignored_pings)} | (overrides or {}).get(index, {})
        ping["Beams"] |= {
            "Depth_m": np.where(beam_flags & 1, 99.0, row),
            "AcrossTrack_m": np.where(beam_flags & 1, 0, ACROSS_TRACK[: len(row)]),
            "AlongTrack_m": np.zeros(len(row)),
            "VerticalError_m": np.full(len(row), 0.98),  # at 95% confidence, so the standard deviation is 0.5
            "BeamFlags": beam_flags,
        }
        file.write_swath_bathymetry_ping(ping)
    file.closeFile()
    return path


def write_kmall(path, receiver_count=1):
    """Write a KMALL file in which beam 9 of ping 5 is rejected, and each ping has one extra detection."""
    with path.open("wb") as file:
        for ping, receiver in np.ndindex(PING_COUNT, receiver_count):
            info = bytearray(144)
            struct.pack_into("<H", info, 0, len(info))
            struct.pack_into("<2d", info, 124, 60.0, 5.0)
            body = struct.pack("<2H2H8B", 1, 1, 12, ping, 1, 0, 1, 0, 0, receiver, receiver_count, 0) + info
            body += struct.pack("<4H4f4H", 32, BEAM_COUNT, BEAM_COUNT, 120, 0, 0, 0, 0, 0, 1, 0, 0)
            for beam, depth in enumerate([*SEABED[ping] + receiver, 20.0]):
                detection_type, sounding = 1 if beam == BEAM_COUNT else 2 * ((ping, beam) == (5, 9)), bytearray(120)
                struct.pack_into("<H3B", sounding, 0, beam, 0, detection_type, detection_type != 2)
                struct.pack_into("<3f", sounding, 88, 0, beam * 1e-4, 99 if detection_type == 2 else depth)
                body += sounding
            size = 20 + len(body) + 4
            file.write(struct.pack("<I4s2BH2I", size, b"#MRZ", 0, 0, 2040, START_TIME + ping, 0) + body)
            file.write(struct.pack("<I", size))
    return path


def write_xtf(path, traces):
    header = pyxtf.XTFFileHeader()
    header.NumberOfSonarChannels, header.NavUnits = 2, 3
    for side in range(2):
        header.ChanInfo[side].TypeOfChannel, header.ChanInfo[side].BytesPerSample = side + 1, 2
        header.ChanInfo[side].UniPolar = 1
    with path.open("wb") as file:
        file.write(bytes(header))
        for second, trace in enumerate(traces):
            ping, channel_data = pyxtf.XTFPingHeader(), b""
            for side, samples in enumerate(np.split(trace, 2)):
                channel = pyxtf.XTFPingChanHeader()
                channel.ChannelNumber, channel.NumSamples = side, len(samples)
                channel_data += bytes(channel) + samples.tobytes()
            ping.Year, ping.Month, ping.Day, ping.Second, ping.NumChansToFollow = 2024, 1, 31, second, 2
            ping.NumBytesThisRecord = ctypes.sizeof(ping) + len(channel_data)
            file.write(bytes(ping) + channel_data)
    return path


def fill_and_load(source, name="out.nc", **options):
    fill_file(source, source.with_name(name), FillOptions(self_check=False, **options))
    return xr.load_dataset(source.with_name(name)) if name.endswith(".nc") else np.loadtxt(source.with_name(name))


@pytest.fixture
def flagged_gsf(tmp_path):
    """A GSF file with three rejected beams, a rejected swath edge, an ignored ping, and a flag without bit 0."""
    flags = np.zeros(SEABED.shape, np.uint8)
    flags[5, 10:13], flags[:, :2], flags[7, 30] = 5, 1, 2
    return write_gsf(tmp_path / "line.gsf", flags=flags, ignored_pings=[12])


def test_rejected_beams_are_filled_and_flagged_and_their_originals_preserved(flagged_gsf):
    repaired_dataset = fill_and_load(flagged_gsf)
    expected_flags = np.zeros(SEABED.shape, np.uint8)
    expected_flags[5, 10:13], expected_flags[12], expected_flags[:, :2] = 9, 9, 10
    assert np.array_equal(repaired_dataset.flag, expected_flags)
    assert np.array_equal(repaired_dataset.depth.values[expected_flags == 0], SEABED[expected_flags == 0])
    np.testing.assert_allclose(
        repaired_dataset.depth.values[expected_flags == 9], SEABED[expected_flags == 9], atol=0.1
    )
    assert repaired_dataset.depth[:, :2].isnull().all() and np.array_equal(
        repaired_dataset.original.notnull(), expected_flags > 0
    )
    assert (
        repaired_dataset.original[5, 10] == 99
        and repaired_dataset.vendor_flag[5, 10] == 5
        and repaired_dataset.ping_flag[12] == 1
    )
    assert (
        repaired_dataset.flag.flag_masks.tolist() == [1, 2, 4, 8]
        and repaired_dataset.flag.flag_meanings == "filled unfilled blended rejected"
    )
    assert repaired_dataset.time[3] == np.datetime64(START_TIME + 3, "s")


def test_fill_std_is_at_least_the_uncertainty_of_its_neighbors(flagged_gsf):
    repaired_dataset = fill_and_load(flagged_gsf)
    assert (repaired_dataset["std"].values[repaired_dataset.flag == 9] >= 0.5).all() and not repaired_dataset[
        "std"
    ].values[repaired_dataset.flag == 0].any()
    np.testing.assert_allclose(repaired_dataset.uncertainty.values[repaired_dataset.flag == 0], 0.5)


def test_filled_beam_positions_are_interpolated_between_neighbors(flagged_gsf):
    repaired_dataset = fill_and_load(flagged_gsf)
    np.testing.assert_allclose(
        repaired_dataset.longitude[:, 2:] * METERS_PER_DEGREE, np.tile(ACROSS_TRACK[2:], (PING_COUNT, 1)), atol=0.01
    )
    np.testing.assert_allclose(repaired_dataset.latitude[:, 20], np.arange(PING_COUNT) * 1e-5, atol=1e-9)


def test_xyz_includes_fills_and_their_flags_only_on_request(flagged_gsf):
    measured_points, with_fills = (
        fill_and_load(flagged_gsf, "a.xyz"),
        fill_and_load(flagged_gsf, "b.xyz", include_fills=True),
    )
    assert measured_points.shape == (19 * 38 - 3, 3) and with_fills.shape == (20 * 38, 5)
    assert np.array_equal(with_fills[with_fills[:, 3] == 0, :3], measured_points)


def test_netcdf_output_round_trips_with_its_flags(flagged_gsf):
    repaired_dataset = fill_and_load(flagged_gsf)
    xr.testing.assert_identical(fill_and_load(flagged_gsf.with_name("out.nc"), "again.nc"), repaired_dataset)
    assert np.array_equal(files.read_file(flagged_gsf.with_name("out.nc")).flags, repaired_dataset.flag)


def test_padding_beams_of_a_narrow_ping_stay_unfilled(tmp_path):
    repaired_dataset = fill_and_load(
        write_gsf(tmp_path / "a.gsf", [row[:30] if i == 9 else row for i, row in enumerate(SEABED)])
    )
    assert repaired_dataset.depth[9, 30:].isnull().all() and np.array_equal(
        repaired_dataset.flag, 2 * repaired_dataset.depth.isnull()
    )
    assert np.array_equal(repaired_dataset.depth[9, :30], SEABED[9, :30])


def test_missing_ping_is_inserted_on_request_with_a_time_and_a_position(tmp_path):
    ping_indices = np.delete(np.arange(PING_COUNT), 8)
    source = write_gsf(tmp_path / "a.gsf", SEABED[ping_indices], times=ping_indices.tolist())
    assert fill_and_load(source).sizes["ping"] == PING_COUNT - 1
    repaired_dataset = fill_and_load(source, insert_missing=True)
    assert (repaired_dataset.flag[8] == 1).all() and repaired_dataset.time[8] == np.datetime64(START_TIME + 8, "s")
    np.testing.assert_allclose(repaired_dataset.depth[8], SEABED[8], atol=0.1)
    np.testing.assert_allclose(repaired_dataset.latitude[8], 8e-5, atol=1e-8)


def test_extra_detections_are_preserved_separately_from_beams(tmp_path):
    source = write_kmall(tmp_path / "a.kmall")
    repaired_dataset = fill_and_load(source)
    assert (
        np.argwhere(repaired_dataset.flag.values).tolist() == [[5, 9]] and repaired_dataset.depth.shape == SEABED.shape
    )
    assert (
        repaired_dataset.depth[5, 9] == pytest.approx(SEABED[5, 9], abs=0.1) and repaired_dataset.original[5, 9] == 99
    )
    assert repaired_dataset.extra_depth.values.tolist() == [20] * PING_COUNT
    assert (repaired_dataset.longitude[5, 9], repaired_dataset.latitude[5, 9]) == pytest.approx((5.0009, 60), abs=1e-8)
    assert np.count_nonzero(fill_and_load(source, "a.xyz")[:, 2] == 20) == PING_COUNT


def test_each_receiver_is_repaired_independently(tmp_path):
    first_receiver = fill_and_load(write_kmall(tmp_path / "a.kmall", receiver_count=2))
    np.testing.assert_allclose(
        xr.load_dataset(tmp_path / "out.receiver2.nc").depth - first_receiver.depth, 1, atol=0.01
    )


def test_sidescan_is_unchanged_and_its_index_file_is_not_unpickled(tmp_path):
    class UnpickleDetector:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    traces = np.random.default_rng(0).integers(0, 65536, (12, 64), np.uint16)
    traces[3, 3] = 65535
    (tmp_path / "a.pyxtf_idx").write_bytes(pickle.dumps(UnpickleDetector()))
    repaired_dataset = fill_and_load(write_xtf(tmp_path / "a.xtf", traces))
    assert (
        np.array_equal(repaired_dataset.amplitude, traces)
        and repaired_dataset.amplitude.dtype == np.uint16
        and not repaired_dataset.flag.any()
    )
    assert repaired_dataset.time[5] == np.datetime64("2024-01-31T00:00:05") and not (tmp_path / "unpickled").exists()


WRITERS = {
    ".gsf": write_gsf,
    ".kmall": write_kmall,
    ".xtf": partial(write_xtf, traces=np.ones((PING_COUNT, 64), np.uint16)),
}


@pytest.mark.parametrize("corrupt_bytes", [lambda data: b"not sonar\n" * 300, lambda data: data + b"\xff" * 64 + data])
@pytest.mark.parametrize("suffix", WRITERS)
def test_corrupt_file_error_names_the_file(tmp_path, suffix, corrupt_bytes):
    path = WRITERS[suffix](tmp_path / f"a{suffix}")
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    with pytest.raises(InputError, match=f"a{suffix}: "):
        files.open_reader(path)


@pytest.mark.parametrize(
    ("truncate_bytes", "lost_count"),
    [
        (lambda data: data[:-30], 1),
        (lambda data: data + data[:3], 0),
        (lambda data: data + bytes(4096), 0),
    ],
)
@pytest.mark.parametrize("suffix", WRITERS)
def test_truncated_file_gives_its_complete_pings_with_a_warning(tmp_path, caplog, suffix, truncate_bytes, lost_count):
    path = WRITERS[suffix](tmp_path / f"a{suffix}")
    expected_samples = files.read_file(path).samples[: PING_COUNT - lost_count]
    assert not caplog.text
    path.write_bytes(truncate_bytes(path.read_bytes()))
    assert np.array_equal(files.read_file(path).samples, expected_samples)
    assert caplog.text.count("the file is truncated") == 1


def test_ping_that_ends_in_unwritten_sectors_is_omitted(tmp_path):
    data = (path := write_kmall(tmp_path / "a.kmall")).read_bytes()
    path.write_bytes(data[: (len(data) - 1) // 512 * 512].ljust(len(data) + 4096, b"\0"))
    assert files.open_reader(path).frame_count == PING_COUNT - 1


def test_gsf_is_read_under_the_suffix_of_mb_system(tmp_path):
    path = write_gsf(tmp_path / "line.gsf.mb121")
    assert files.open_reader(path).frame_count == PING_COUNT
    assert [task.output.name for task in plan_tasks([tmp_path], tmp_path / "out", None)] == ["line.nc"]


def test_null_gsf_fields_give_no_position(tmp_path):
    overrides = {3: {"Heading_deg": gsfu.GSF_NULL_HEADING}, 6: {"Longitude_deg": gsfu.GSF_NULL_LONGITUDE}}
    dataset = fill_and_load(write_gsf(tmp_path / "line.gsf", overrides=overrides))
    assert np.flatnonzero(dataset.heading.isnull()).tolist() == [3]
    assert np.flatnonzero(dataset.latitude[:, 0].isnull()).tolist() == [3, 6]
