import os

import pytest

from streamer import InputError
from streamer.files.atomic import write_atomically


def test_output_and_sidecars_appear_only_when_the_context_exits(tmp_path):
    with write_atomically(tmp_path / "a.npy") as temp_path:
        temp_path.write_text("samples")
        temp_path.with_name("a.flags.npy").write_text("flags")
        assert not list(tmp_path.glob("a.*"))
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a.npy": "samples", "a.flags.npy": "flags"}


def test_interrupted_write_preserves_existing_output_and_removes_temp_files(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "a.csv") as temp_path:
        temp_path.write_text("partial")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_symlink_target_is_replaced_and_sidecars_are_written_next_to_the_link(tmp_path):
    (tmp_path / "latest.npy").symlink_to(tmp_path / "monday.npy")
    with write_atomically(tmp_path / "latest.npy") as temp_path:
        temp_path.write_text("samples")
        temp_path.with_name("latest.flags.npy").write_text("flags")
    assert (tmp_path / "latest.npy").is_symlink() and (tmp_path / "monday.npy").read_text() == "samples"
    assert {file.name for file in tmp_path.iterdir()} == {"latest.npy", "latest.flags.npy", "monday.npy"}


def test_fifo_output_raises_and_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "out.csv")
    with pytest.raises(InputError, match="is a device or a pipe"), write_atomically(tmp_path / "out.csv"):
        pass
    assert (tmp_path / "out.csv").is_fifo()
