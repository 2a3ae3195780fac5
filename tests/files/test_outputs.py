"""No command destroys measurements, or writes over an input or over another run's output."""

import os
import shutil
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner

from streamer import InputError, files
from streamer.cli import command_group
from streamer.files.outputs import OutputGuard, write_output
from streamer.files.sidecars import list_data_paths
from streamer.types import Block, Layout


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(command):
    CliRunner().invoke(command_group, command.split(), catch_exceptions=False)


def write_log(path, level):
    path.parent.mkdir(exist_ok=True)
    path.write_text("t,salinity\n" + "".join(f"{index},{level + index / 8}\n" for index in range(20)))
    return path.read_text()


def write_stream(path, *levels):
    """Write one part for each of `levels`, as a live run does."""
    with closing(files.open_sink(path)) as sink:
        for level in levels:
            sink.write(Block(Layout(1, np.dtype(np.float32), 8000), np.full((3, 1), level, np.float32)))
            sink.mark_outage()


def list_names(directory):
    return {path.name for path in directory.iterdir()}


def test_stream_backs_up_each_earlier_run_with_its_sidecars_and_parts(tmp_path):
    np.save("leg.2031.npy", [7.0])
    write_stream("leg.npy", 1, 2)
    write_stream("leg.npy", 3)
    write_stream("leg.npy", 4)
    levels = {"leg": 4, "leg.backup1": 1, "leg.backup1.2": 2, "leg.backup2": 3}
    assert {stem: np.load(f"{stem}.npy")[0] for stem in levels} == levels
    names = {f"{stem}{kind}.npy" for stem in levels for kind in ("", ".flags", ".std")}
    assert list_names(tmp_path) == {"leg.2031.npy", *names}


def test_stream_backs_up_the_target_of_a_symbolic_link(tmp_path):
    text = write_log(tmp_path / "monday.csv", 30)
    os.symlink("monday.csv", "latest.csv")
    write_stream("latest.csv", 1)
    assert (tmp_path / "latest.csv").is_symlink() and (tmp_path / "latest.backup1.csv").read_text() == text


def test_file_that_a_run_is_writing_is_refused_and_is_no_part_of_another_run(tmp_path):
    write_log(tmp_path / "raw.csv", 30)
    write_stream("live.npy", 1, 2)
    with closing(files.open_sink("live.2.npy")):
        for name in ("live.2.npy", "live.2.wav"):
            with pytest.raises(InputError, match="another run is writing"):
                run_command(f"fill raw.csv {name}")
        write_stream("live.npy", 3, 4)
    assert [np.load(f"live{part}.npy")[0] for part in ("", ".2", ".3")] == [3, 2, 4]


@pytest.mark.parametrize("link_method", ["symlink_to", "hardlink_to"])
@pytest.mark.parametrize("link_name", ["out.npy", "out.std.npy"])
def test_output_or_sidecar_that_is_linked_to_an_input_is_refused(tmp_path, link_method, link_name):
    (tmp_path / "in").write_text("measured")
    getattr(tmp_path / link_name, link_method)(tmp_path / "in")
    with pytest.raises(InputError, match="would overwrite the input"):
        OutputGuard([tmp_path / "in"]).reserve_path(tmp_path / "out.npy")


def test_plot_with_the_stem_of_its_input_preserves_the_input_flags(tmp_path):
    write_stream("pings.npy", 1)
    for text in ("first", "second"):
        with write_output(tmp_path / "pings.png", list_data_paths(tmp_path / "pings.npy")) as temp_path:
            temp_path.write_text(text)
    assert list_names(tmp_path) == {"pings.npy", "pings.flags.npy", "pings.std.npy", "pings.png"}


def test_fill_replaces_an_earlier_repair(tmp_path):
    for name, level in (("north", 30), ("north", 31), ("south", 32)):
        text = write_log(tmp_path / f"{name}.csv", level)
        run_command(f"fill {name}.csv out.csv")
        assert (tmp_path / "out.csv").read_text() == text
    assert list_names(tmp_path) == {"north.csv", "south.csv", "out.csv"}


@pytest.mark.parametrize("origin", ["raw", "live", "edited", "deleted input"])
def test_fill_backs_up_the_only_copy_of_measurements(tmp_path, origin):
    write_log(tmp_path / "old.csv", 20)
    run_command("fill old.csv out.csv")
    if origin in ("raw", "live"):
        os.remove("out.csv")
    if origin == "deleted input":
        os.remove("old.csv")
    elif origin == "live":
        write_stream("out.csv", 1)
    else:
        write_log(tmp_path / "out.csv", 250)
    old_text, new_text = (tmp_path / "out.csv").read_text(), write_log(tmp_path / "new.csv", 30)
    run_command("fill new.csv out.csv")
    assert [(tmp_path / name).read_text() for name in ("out.csv", "out.backup1.csv")] == [new_text, old_text]


def test_batch_skips_only_an_output_of_the_same_input(tmp_path):
    output = tmp_path / "out" / "log.csv"
    texts = {day: write_log(tmp_path / day / "log.csv", level) for day, level in (("may", 30), ("june", 40))}
    for day, text in texts.items():
        run_command(f"fill {day} out")
        assert output.read_text() == text
    modification_time = output.stat().st_mtime_ns
    run_command("fill june out")
    assert output.stat().st_mtime_ns == modification_time
    shutil.copy2("may/log.csv", "june/log.csv")  # the same size, and an earlier modification time
    run_command("fill june out")
    assert output.read_text() == texts["may"] and list_names(output.parent) == {"log.csv"}


def test_batch_refuses_an_output_that_is_another_tasks_input(tmp_path):
    write_log(tmp_path / "raw" / "a.csv", 30)
    write_log(tmp_path / "out" / "a.csv", 40)
    os.symlink(tmp_path / "out" / "a.csv", "raw/b.csv")
    with pytest.raises(InputError, match="would overwrite the input"):
        run_command("fill raw out")


def test_keys_backs_up_an_earlier_pair(tmp_path):
    run_command("keys keyring/buoy")
    secret = (tmp_path / "keyring" / "buoy.key_secret").read_text()
    run_command("keys keyring/buoy")
    assert (tmp_path / "keyring" / "buoy.backup1.key_secret").read_text() == secret
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "keyring").iterdir()] == [0o600] * 4
