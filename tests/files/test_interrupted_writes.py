"""What a full disk or a killed process leaves in each live output format."""

import resource
import shutil
import subprocess
from contextlib import closing, contextmanager, suppress

import numpy as np
import pytest
import soundfile

from streamer import StreamerError, files
from streamer.types import Block, Layout

FRAME_COUNT, BLOCK_FRAMES = 15_000, 2500


@contextmanager
def limit_file_size(max_bytes):
    """Simulate a full disk. Python ignores SIGXFSZ, so a write beyond the limit raises `OSError`."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


@pytest.fixture(scope="module")
def block():
    rng = np.random.default_rng(5)
    samples = rng.integers(-20_000, 20_000, (FRAME_COUNT, 2), np.int16)
    return Block(Layout(2, samples.dtype, 16_000), samples, (rng.random(samples.shape) < 0.3).astype(np.uint8))


def write_blocks(sink, block):
    for start in range(0, len(block), BLOCK_FRAMES):
        sink.write(block[start : start + BLOCK_FRAMES])
        sink.flush()


def assert_prefix(path, block):
    """Assert that the file holds the first frames of `block` with their flags, and return their number."""
    stored = files.read_file(path)
    np.testing.assert_array_equal(stored.samples, block.samples[: len(stored)])
    np.testing.assert_array_equal(stored.flags, block.flags[: len(stored)])
    return len(stored)


@pytest.mark.parametrize("suffix", ["wav", "w64", "flac", "npy", "csv"])
@pytest.mark.parametrize("fraction", [0.6, 0.83, 0.9999])
def test_full_disk_leaves_whole_frames_with_their_flags(tmp_path, block, suffix, fraction):
    with closing(files.open_sink(complete_path := tmp_path / f"complete.{suffix}")) as sink:
        write_blocks(sink, block)
    path, max_bytes = tmp_path / f"partial.{suffix}", int(fraction * complete_path.stat().st_size)
    with (
        pytest.raises(StreamerError, match=r"cannot write .*partial"),
        limit_file_size(max_bytes),
        closing(files.open_sink(path)) as sink,
    ):
        write_blocks(sink, block)
    frame_count = assert_prefix(path, block)
    assert frame_count >= BLOCK_FRAMES
    assert all(len(np.load(sidecar)) == frame_count for sidecar in tmp_path.glob("partial.*.npy"))
    assert suffix != "csv" or path.read_text().endswith("\n")


@pytest.mark.needs("ffmpeg")
def test_unclosed_flac_states_the_length_that_it_holds(tmp_path, block):
    with closing(files.open_sink(tmp_path / "open.flac")) as sink:
        write_blocks(sink, block)
        for suffix in ("flac", "flags.npy"):
            shutil.copy(tmp_path / f"open.{suffix}", tmp_path / f"killed.{suffix}")
    command = ["ffmpeg", "-v", "error", "-i", tmp_path / "killed.flac", "-f", "s16le", "-"]
    decoded_count = len(subprocess.run(command, capture_output=True, check=True).stdout) // 4
    assert assert_prefix(tmp_path / "killed.flac", block) == soundfile.info(tmp_path / "killed.flac").frames
    assert soundfile.info(tmp_path / "killed.flac").frames == decoded_count > FRAME_COUNT - 4608


def test_full_disk_while_adding_a_channel_changes_no_array(tmp_path):
    layout = Layout(2, np.dtype(float), revision=1)
    narrow_block = Block(layout, np.ones((500, 2)), np.zeros((500, 2), np.uint8))
    with suppress(StreamerError), limit_file_size(10_000), closing(files.open_sink(tmp_path / "a.npy")) as sink:
        sink.write(narrow_block)
        sink.write(Block(Layout(3, layout.dtype, revision=2), np.ones((1, 3))))
    assert {path.name: np.load(path).shape for path in tmp_path.iterdir()} == dict.fromkeys(
        ("a.npy", "a.flags.npy", "a.std.npy"), (500, 2)
    )


def test_truncated_row_never_turns_a_fill_into_a_measurement(tmp_path):
    header, last_row = "t,salinity,salinity_flag,salinity_std\n", "3,35.125,1,0.02"
    for length in range(1, len(last_row)):
        (tmp_path / "a.csv").write_text(f"{header}1,35.25,0,0\n2,35.5,0,0\n{last_row[:length]}")
        stored = files.read_file(tmp_path / "a.csv")
        assert stored.samples[stored.flags == 0].tolist() == [35.25, 35.5]


@pytest.mark.parametrize(
    ("rows", "expected_last_frame"),
    [
        ("1,1013.25,7\n2,1013.5,8\n3,10", [np.nan, np.nan]),
        ("1,1013.25,7\n2,1013.5,8\n3,1013.75,", [1013.75, np.nan]),
        ("1,1013.25,7\n2,1013.5,8\n3,1013.75,9", [1013.75, 9]),
        ("1,1013.25,7\n2,1013.5,8\n3,1013.75\n", [1013.75, np.nan]),
        ("1,1013.25,7\n2,1013.5\n3,1013.75", [1013.75, np.nan]),
    ],
    ids=["truncated", "after-separator", "complete", "terminated", "ragged"],
)
def test_last_cell_is_ignored_only_in_a_short_unterminated_row(tmp_path, rows, expected_last_frame):
    (tmp_path / "a.csv").write_text(f"time,pressure,wind\n{rows}")
    np.testing.assert_array_equal(files.read_file(tmp_path / "a.csv").samples[-1], expected_last_frame)
