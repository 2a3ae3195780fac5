import json
import os

from streamer.pipeline.stats import write_stats


def test_reader_of_the_previous_stats_file_never_sees_a_partial_write(tmp_path):
    write_stats(tmp_path / "stats.json", {"frames": 1})
    with (tmp_path / "stats.json").open() as previous_file:
        write_stats(tmp_path / "stats.json", {"frames": 2})
        assert json.load(previous_file) == {"frames": 1}
    assert [json.loads(path.read_text()) for path in tmp_path.iterdir()] == [{"frames": 2}]


def test_stats_are_written_to_a_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_stats(tmp_path / "pipe", {"frames": 1})
        assert json.load(reader) == {"frames": 1}
