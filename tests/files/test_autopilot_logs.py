"""PX4's ULog and ArduPilot's DataFlash, written from their specifications."""

import struct

import numpy as np
import pytest
from pymavlink.DFReader import DFReader_binary

from streamer import InputError, files
from streamer.flags import FILLED, REJECTED
from streamer.jobs.fill import FillOptions, fill_file

FRAME_COUNT = 120
WAVE = np.sin(np.arange(FRAME_COUNT) / 11).astype(np.float32)
MICROSECONDS = 7_000_003 + 20_000 * np.arange(FRAME_COUNT)


def write_ulog(path, invalid_frame=None):
    def pack_message(message_type, body):
        return struct.pack("<Hc", len(body), message_type) + body

    content = b"ULog\x01\x12\x35\x01" + bytes(8) + pack_message(b"B", bytes(40))
    content += pack_message(b"F", b"position:uint64_t timestamp;float x;float z;bool xy_valid;bool z_valid;")
    content += pack_message(
        b"F", b"gyro:uint64_t timestamp;uint64_t serial;float[2] rate;char[2] id;uint8_t[6] _padding0;"
    )
    for message_id, (instance, name) in enumerate([(0, b"position"), (0, b"gyro"), (1, b"gyro")]):
        content += pack_message(b"A", struct.pack("<BH", instance, message_id) + name)
    for frame, (time, value) in enumerate(zip(MICROSECONDS, WAVE, strict=True)):
        for instance in range(2):
            content += pack_message(
                b"D", struct.pack("<HQQ2f2s", 1 + instance, time, 2**60 + 1, value, instance, b"ab")
            )
        is_valid = frame != invalid_frame
        content += pack_message(b"D", struct.pack("<HQ2f2?", 0, time, value, 2 * value * is_valid, False, is_valid))
    path.write_bytes(content)
    return path


def write_dataflash(path):
    formats = {
        128: ("BB4s16s64s", "FMT", "BBnNZ", "Type,Length,Name,Format,Columns"),
        10: ("Qb64s", "UNIT", "QbZ", "TimeUS,Id,Label"),
        11: ("QB16s16s", "FMTU", "QBNN", "TimeUS,FmtType,UnitIds,MultIds"),
        12: ("Q16sf", "PARM", "QNf", "TimeUS,Name,Value"),
        13: ("QBf", "IMU", "QBf", "TimeUS,I,GyrX"),
        14: ("QihB", "POS", "QLcM", "TimeUS,Lat,Roll,Mode"),
    }

    def pack_message(message_type, *values):
        return bytes([0xA3, 0x95, message_type]) + struct.pack("<" + formats[message_type][0], *values)

    content = b"".join(
        pack_message(128, message_type, 3 + struct.calcsize("<" + codes), *map(str.encode, texts))
        for message_type, (codes, *texts) in formats.items()
    )
    content += pack_message(10, 1, ord("E"), b"rad/s") + pack_message(11, 1, 13, b"s#E", b"F-0")
    content += pack_message(12, 2, b"GAIN", 4.5)
    for frame, (time, value) in enumerate(zip(MICROSECONDS, WAVE, strict=True)):
        content += pack_message(13, time, 0, value) + pack_message(13, time, 1, -value)
        content += pack_message(14, time, -353_632_621 + 7 * frame, int(900 * value), 19)
    path.write_bytes(content)
    return path


def test_ulog_has_a_stream_for_each_instance_of_a_topic(tmp_path, caplog):
    parts = {part.part_name: part.read_all() for part in files.open_parts(write_ulog(tmp_path / "a.ulg"))}
    assert parts.keys() == {"position", "gyro[0]", "gyro[1]"}
    assert parts["gyro[1]"].layout.names == ("rate[0]", "rate[1]")
    assert np.array_equal(parts["gyro[1]"].samples, np.column_stack((WAVE, np.ones(FRAME_COUNT))))
    assert parts["gyro[1]"].times == pytest.approx(MICROSECONDS / 1e6)
    assert '"serial" has integers above 2**53' in caplog.text and "truncated" not in caplog.text


def test_ulog_validity_field_governs_only_the_channels_that_it_names(tmp_path):
    source, output = write_ulog(tmp_path / "a.ulg", invalid_frame=50), tmp_path / "out.csv"
    fill_file(source, output, FillOptions(read_options={"stream": "position"}, self_check=False))
    table = np.genfromtxt(output, delimiter=",", names=True)
    assert np.array_equal(table["timestamp"], MICROSECONDS) and np.array_equal(table["x"], WAVE)
    assert np.flatnonzero(table["z_flag"]).tolist() == [50] and table["z_flag"][50] == FILLED | REJECTED
    assert table["z"] == pytest.approx(2 * WAVE, abs=0.02)


def test_dataflash_values_equal_those_of_pymavlink(tmp_path, caplog):
    path = write_dataflash(tmp_path / "00000012.BIN")
    parts = {part.part_name: part.read_all() for part in files.open_parts(path)}
    assert parts.keys() == {"POS", "IMU[0]", "IMU[1]"} and not caplog.text
    with DFReader_binary(str(path)) as log:
        messages = list(iter(lambda: log.recv_match(type="POS"), None))
    assert parts["POS"].samples.tolist() == [[message.Lat, message.Roll, message.Mode] for message in messages]
    assert np.array_equal(parts["IMU[1]"].samples[:, 1], -WAVE) and parts["IMU[1]"].layout.channels[1].unit == "rad/s"
    assert parts["POS"].times == pytest.approx(MICROSECONDS / 1e6)


def test_name_of_a_message_type_selects_all_its_instances(tmp_path):
    fill_file(write_dataflash(tmp_path / "a.bin"), tmp_path / "out.csv", FillOptions(read_options={"stream": "IMU"}))
    assert sorted(path.name for path in tmp_path.glob("*.csv")) == ["out.IMU_0.csv", "out.IMU_1.csv"]


def test_other_bin_file_is_an_error(tmp_path):
    (path := tmp_path / "firmware.bin").write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match="not an ArduPilot log"):
        files.open_parts(path)


@pytest.mark.parametrize(
    ("write_log", "name", "stream"), [(write_ulog, "a.ulg", "position"), (write_dataflash, "a.bin", "POS")]
)
@pytest.mark.parametrize("has_unwritten_sectors", [False, True])
def test_truncated_log_gives_its_complete_records(
    tmp_path, caplog, capfd, write_log, name, stream, has_unwritten_sectors
):
    path = write_log(tmp_path / name)
    data, samples = path.read_bytes(), files.read_file(path, stream=stream).samples
    path.write_bytes(data[: len(data) // 512 * 512] + bytes(8192) if has_unwritten_sectors else data[:-4])
    block = files.read_file(path, stream=stream)
    assert FRAME_COUNT - 12 < len(block) < FRAME_COUNT and np.array_equal(block.samples, samples[: len(block)])
    assert "truncated" in caplog.text and capfd.readouterr() == ("", "")


def test_ulog_with_a_corrupt_definition_is_an_error(tmp_path):
    (path := tmp_path / "a.ulg").write_bytes(b"ULog\x01\x12\x35\x01" + bytes(8) + b"\xff\xff\0" + b"\xfe" * 200)
    with pytest.raises(InputError, match="contains no ULog messages"):
        files.open_parts(path)
