from functools import cache

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from streamer import InputError, files
from streamer.flags import EXCLUDED, REJECTED
from streamer.jobs.batch import plan_tasks

START_SECONDS, FRAME_COUNT = 1_700_000_000, 80
TEMPERATURES = 9 + np.sin(np.arange(FRAME_COUNT) / 7)
get_store = cache(get_typestore)


def write_bag(path, storage, lost_frames=(), has_stamps=True, frame_ids=("ctd",)):
    """Write 4 Hz of stamped temperatures, which arrive 0.125 s late, of unstamped arrays and of text."""
    is_ros1 = storage == "ros1"
    store = get_store(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST)
    serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr

    def create_message(type_name, *fields):
        return store.types[type_name.replace("/", "/msg/")](*fields)

    plugin = rosbag2.StoragePlugin.MCAP if storage == "mcap" else rosbag2.StoragePlugin.SQLITE3
    with rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=9, storage_plugin=plugin) as writer:
        connections = {}
        for frame in sorted(set(range(FRAME_COUNT)) - set(lost_frames)):
            nanoseconds = START_SECONDS * 10**9 + frame * 250_000_000
            stamp = create_message("builtin_interfaces/Time", *divmod(nanoseconds * has_stamps, 10**9))
            header = create_message("std_msgs/Header", *[frame] * is_ros1, stamp, frame_ids[frame % len(frame_ids)])
            array_layout = create_message("std_msgs/MultiArrayLayout", [], 0)
            ranges = np.array([frame, np.inf, 3.5][: 3 - frame % 2], np.float32)
            messages = {
                "/ctd/temperature": create_message("sensor_msgs/Temperature", header, TEMPERATURES[frame], 0.0),
                "/ranges": create_message("std_msgs/Float32MultiArray", array_layout, ranges),
                "/status": create_message("std_msgs/String", "diving"),
            }
            for topic, message in messages.items():
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
                writer.write(connections[topic], nanoseconds + 125_000_000, serialize(message, message.__msgtype__))
    return path


def read_temperatures(path):
    return files.read_file(path, stream="/ctd/temperature", columns=("temperature",))


@pytest.mark.parametrize(
    ("storage", "name", "member"),
    [("ros1", "dive.bag", ""), ("db3", "dive", ""), ("db3", "dive", "dive.db3"), ("mcap", "dive", "dive.mcap")],
)
def test_topic_has_its_numbers_and_the_times_of_its_headers(tmp_path, storage, name, member):
    block = read_temperatures(write_bag(tmp_path / name, storage) / member)
    assert np.array_equal(block.samples[:, 0], TEMPERATURES) and block.layout.has_dates
    assert np.array_equal(block.times, START_SECONDS + np.arange(FRAME_COUNT) / 4)


def test_arrival_times_replace_stamps_that_are_not_set(tmp_path):
    assert read_temperatures(write_bag(tmp_path / "dive", "mcap", has_stamps=False)).times[0] == START_SECONDS + 0.125


def test_infinite_ranges_and_the_end_of_a_short_array_are_not_losses(tmp_path):
    block = files.read_file(write_bag(tmp_path / "dive", "mcap"), stream="/ranges")
    assert block.layout.names == ("layout.data_offset", "data[0]", "data[1]", "data[2]")
    assert (block.flags[:2] >= EXCLUDED).tolist() == [[False, False, True, False], [False, False, True, True]]


def test_position_without_a_fix_is_rejected(tmp_path):
    store, type_name = get_store(Stores.LATEST), "sensor_msgs/msg/NavSatFix"
    header = store.types["std_msgs/msg/Header"](store.types["builtin_interfaces/msg/Time"](0, 0), "gps")
    with rosbag2.Writer(tmp_path / "dive", version=9) as writer:
        connection = writer.add_connection("/fix", type_name, typestore=store)
        for second, code in enumerate([0, -1, 2]):
            status = store.types["sensor_msgs/msg/NavSatStatus"](code, 1)
            message = store.types[type_name](header, status, 59.5, 10.5, 3.0, np.zeros(9), 0)
            writer.write(connection, second * 10**9, store.serialize_cdr(message, type_name))
    block = files.read_file(tmp_path / "dive", columns=("status.status", "latitude"))
    assert (block.flags & REJECTED > 0).tolist() == [[False, False], [False, True], [False, False]]


def test_each_sensor_of_a_topic_is_a_series(tmp_path):
    block = read_temperatures(write_bag(tmp_path / "dive", "mcap", frame_ids=("bow", "stern")))
    assert block.series_ids.tolist() == [0, 1] * (FRAME_COUNT // 2)


def test_bag_directory_is_one_input_and_its_lost_message_is_filled(tmp_path, run_cli):
    write_bag(tmp_path / "dive", "db3", lost_frames=[40])
    run_cli("fill", "dive", "out.csv", "--insert-missing", "--no-check")
    assert sorted(path.name for path in tmp_path.glob("*.csv")) == ["out.ctd_temperature.csv", "out.ranges.csv"]
    table = np.genfromtxt(tmp_path / "out.ctd_temperature.csv", delimiter=",", names=True)
    assert np.flatnonzero(table["temperature_flag"]).tolist() == [40]
    assert table["temperature"] == pytest.approx(TEMPERATURES, abs=0.02)


def test_batch_has_one_task_for_each_bag_directory(tmp_path):
    bags = [write_bag(tmp_path / name, "mcap") for name in ("dive.1", "dive.2")]
    for sources in [tmp_path], bags:
        assert [task.output.name for task in plan_tasks(sources, tmp_path / "out", None)] == [
            "dive.1.csv",
            "dive.2.csv",
        ]


def test_directory_of_an_interrupted_recording_is_read_without_its_metadata(tmp_path):
    path = write_bag(tmp_path / "dive", "db3")
    (path / "metadata.yaml").unlink()
    (path / "dive.db3").rename(path / "dive_0.db3")
    assert len(read_temperatures(path)) == FRAME_COUNT


@pytest.mark.parametrize(
    ("storage", "name", "member", "command"),
    [
        ("ros1", "dive.bag", "", "rosbag reindex"),
        ("db3", "dive", "dive.db3", "sqlite3 FILE .recover"),
        ("mcap", "dive", "dive.mcap", "mcap recover"),
    ],
)
def test_error_for_a_truncated_bag_names_the_recovery_command(tmp_path, storage, name, member, command):
    path = write_bag(tmp_path / name, storage) / member
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=command):
        files.open_parts(tmp_path / name)
