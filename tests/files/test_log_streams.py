"""What all logs share, tested on a format whose streams are the arrays of an .npz file."""

import numpy as np
import pytest

from streamer import InputError, files
from streamer.files import formats
from streamer.jobs.fill import FillOptions, fill_file

LOG_MODULE = """
import numpy as np

from streamer.files.logs.reader import LogReader
from streamer.types import Block, Layout, make_channel_specs


class NpzReader(LogReader):
    format_name = "NPZ"

    @classmethod
    def decode_streams(cls, path, options):
        layout = Layout(2, np.dtype(float), channels=make_channel_specs("xy"), time_name="time")
        return {name: Block(layout, rows, times=np.arange(len(rows)) / 4) for name, rows in np.load(path).items()}
"""
STREAM_LENGTHS = {"/imu/data": 60, "/IMU_data": 80, "../depth": 40}


@pytest.fixture
def log_path(tmp_path, monkeypatch):
    (tmp_path / "npz_log.py").write_text(LOG_MODULE)
    monkeypatch.setattr(files, "__path__", [*files.__path__, str(tmp_path)])
    record = formats.FileFormat((".npz",), "npz_log:NpzReader", has_streams=True)
    monkeypatch.setattr(formats, "FILE_FORMATS", [*formats.FILE_FORMATS, record])
    streams = {name: np.sin(np.arange(2 * length) / 30).reshape(-1, 2) for name, length in STREAM_LENGTHS.items()}
    np.savez(tmp_path / "dive.npz", **streams)
    return tmp_path / "dive.npz"


def test_each_stream_is_written_to_a_file_with_its_sanitised_name(log_path):
    fill_file(log_path, log_path.with_name("out.csv"), FillOptions())
    lengths = {path.name: len(files.read_file(path)) for path in log_path.parent.glob("*.csv")}
    assert lengths == {"out.IMU_data.csv": 80, "out.imu_data_.csv": 60, "out._depth.csv": 40}


def test_selected_stream_is_written_to_the_output_itself(log_path):
    fill_file(log_path, log_path.with_name("out.csv"), FillOptions(read_options={"stream": "../depth"}))
    assert {path.name: len(files.read_file(path)) for path in log_path.parent.glob("*.csv")} == {"out.csv": 40}


def test_unknown_stream_is_an_error_that_lists_the_streams(log_path):
    with pytest.raises(InputError, match=r'no stream named "gps".*\.\./depth, /IMU_data, /imu/data'):
        files.open_parts(log_path, stream="gps")


def test_command_that_reads_one_stream_uses_the_largest_and_names_it(log_path, caplog):
    assert files.open_reader(log_path).frame_count == 80
    assert "using the largest, /IMU_data" in caplog.text


def test_columns_select_channels(log_path):
    block = files.read_file(log_path, stream="/imu/data", columns=("y",))
    assert block.layout.names == ("y",)
    assert np.array_equal(block.samples[:, 0], np.sin(np.arange(1, 120, 2) / 30))
    with pytest.raises(InputError, match='no channel "z"'):
        files.open_parts(log_path, columns=("z",))
