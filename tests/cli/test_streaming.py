"""`send`, `run` and `replay` as subprocesses."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from streamer import Flag, Publisher, blocks, files
from streamer.pipeline.playback import Playback
from tests.loopback import SAMPLE_RATE, make_chord, run_in_thread, wait_until, write_chord

MIN_OUTPUT_BYTES = (("o.wav", 2 * SAMPLE_RATE), ("r.mcap", 2 * SAMPLE_RATE))


def test_lossy_audio_is_aligned_repaired_and_replayed_exactly(start_cli, run_cli, tmp_path, url):
    write_chord(tmp_path / "in.flac", 3)
    receiver = start_cli(
        "run", "--from", url, "--to", "out.wav", "--profile", "music", "--stats", "s.json", "--record", "r.mcap"
    )
    run_cli("send", "in.flac", "--to", url, "--packet", 64, "--loss", 0.1, "--speed", 0, "--stats", "sent.json")
    assert receiver.wait(120) == 0
    output, truth = files.read_file(tmp_path / "out.wav"), make_chord(3)[:, None]
    stats, send_stats = (json.loads((tmp_path / name).read_text()) for name in ("s.json", "sent.json"))
    filled_mask = output.flags == Flag.FILLED
    np.testing.assert_array_equal(output.samples[output.flags == 0], truth[output.flags == 0])
    assert np.median(np.abs(output.samples[filled_mask] - truth[filled_mask].astype(float))) < 60
    assert 20 < stats["packets_lost"] == send_stats["packets_dropped"] == np.count_nonzero(output.flags) / 64
    assert (stats["packets_received"] + stats["packets_lost"], stats["samples_filled"]) == (375, filled_mask.sum())

    run_cli("replay", "r.mcap", "--to", "replay.wav", "--stats", "replay.json")
    for live_name, replay_name in (("out.wav", "replay.wav"), ("s.json", "replay.json")):
        assert (tmp_path / live_name).read_bytes() == (tmp_path / replay_name).read_bytes()


@pytest.mark.parametrize(
    ("signal_number", "exit_code"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGHUP, 0), (signal.SIGKILL, -9)]
)
def test_output_and_recording_are_readable_after_a_signal(start_cli, tmp_path, url, signal_number, exit_code):
    receiver = start_cli(
        "run", "--from", url, "--to", "o.wav", "--profile", "music", "--record", "r.mcap", "--log-format", "json"
    )
    with Publisher(url, rate=SAMPLE_RATE, clocked=False, patience=120) as publisher:
        for frames in np.split(make_chord(1), 100):
            publisher.send(frames)
        wait_until(
            lambda: all(
                (tmp_path / name).exists() and (tmp_path / name).stat().st_size > min_bytes
                for name, min_bytes in MIN_OUTPUT_BYTES
            )
        )
        receiver.send_signal(signal_number)
        assert receiver.wait(60) == exit_code
    np.testing.assert_array_equal(files.read_file(tmp_path / "o.wav").samples[:4000, 0], make_chord(0.5))
    playback = Playback(tmp_path / "r.mcap")
    np.testing.assert_array_equal(blocks.concatenate_blocks(list(playback)).samples[:4000, 0], make_chord(0.5))
    assert (playback.inexact_reason is None) == (exit_code == 0)
    log_entries = [json.loads(line) for line in receiver.stderr]
    assert exit_code or log_entries[-1]["stats"]["frames"] == SAMPLE_RATE


def test_full_disk_ends_the_run_with_a_one_line_error(start_cli, tmp_path, url):
    (tmp_path / "out.csv").symlink_to("/dev/full")
    receiver = start_cli("run", "--from", url, "--to", "out.csv", "--profile", "sensors")
    with Publisher(url, patience=120) as publisher:
        publisher.send(np.arange(10.0))
        assert receiver.wait(120) == 1
    assert receiver.stderr.read().splitlines()[-1] == "error: cannot write out.csv: No space left on device"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("send missing.wav --to URL", "no such file"),
        ("send empty.wav --to URL", "empty"),
        ("send in.wav --to URL --loss 2", "loss = 2.0"),
        ("send in.wav --to URL", "already in use"),
        ("run --from URL --to out.wav", "name a profile"),
        ("run --from URL --to out.wav --profile music --set colour=1", 'unknown setting "colour"'),
        ("run --from URL --to out.mp7 --profile music", "out.mp7"),
        ("run --from URL --to out.wav --profile music --stream \x1b[2J --latency x", "latency"),
        ("run --from URL --to out.csv --profile sensors --set despike=true", "offline only"),
        ("run in.wav", "in.wav"),
        ("replay in.wav --to in.wav", "would overwrite"),
        ("replay in.wav --to out.wav", "not a recording"),
        ("replay in.wav --to out.wav --stats out.flags.npy", "written twice"),
    ],
)
def test_usage_error_prints_one_line_and_exits_with_code_2(run_cli, tmp_path, url, arguments, expected_message):
    write_chord(tmp_path / "in.wav", 0.1)
    (tmp_path / "empty.wav").touch()
    with Publisher(url):
        (line,) = run_cli(*arguments.replace("URL", url).split(), exit_code=2).stderr.splitlines()
    assert expected_message in line and "\x1b" not in line
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty.wav", "in.wav"]


def test_help_imports_no_slow_loading_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "streamer", "--help"], capture_output=True, text=True, check=True
    )
    imported_modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "replay" in result.stdout
    assert not imported_modules & {"numpy", "numba", "pydantic", "zmq", "matplotlib"}


def test_send_fails_on_a_column_that_would_lose_precision_unless_it_is_excluded(run_cli, tmp_path, url):
    (tmp_path / "in.csv").write_text("serial,depth\n" + "".join(f"{2**60 + row},{row / 2}\n" for row in range(5)))
    assert "serial" in run_cli("send", "in.csv", "--to", url, exit_code=2).stderr
    with run_in_thread(url, tmp_path / "out.npy", "sensors"):
        run_cli("send", "in.csv", "--to", url, "--columns", "depth")
    assert np.load(tmp_path / "out.npy").ravel().tolist() == [0, 0.5, 1, 1.5, 2]


def test_stats_are_written_through_a_symlink_without_replacing_it(run_cli, tmp_path):
    (tmp_path / "link").symlink_to("stats.json")
    run_cli("run", "--from", "-", "--to", "o.csv", "--profile", "sensors", "--stats", "link", stdin=subprocess.DEVNULL)
    assert (tmp_path / "link").is_symlink() and json.loads((tmp_path / "stats.json").read_text())["frames"] == 0


def test_broken_stderr_pipe_does_not_stop_the_stream(start_cli, tmp_path):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    receiver = start_cli(
        "run", "--from", "-", "--to", "o.npy", "--profile", "sensors", stdin=subprocess.PIPE, stderr=write_fd
    )
    os.close(write_fd)
    receiver.communicate('{"x": 1}\nnonsense\n{"x": 2}\n', timeout=240)
    assert np.load(tmp_path / "o.npy").ravel().tolist() == [1, 2]
