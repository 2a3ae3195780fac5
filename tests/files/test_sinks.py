import csv
import io
import signal
import subprocess
import sys
import wave
from contextlib import closing

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from streamer import InputError, StreamerError, files
from streamer.files import audio
from streamer.types import Block, Layout, make_channel_specs


def make_noise_block(dtype, frame_count=300, channel_count=2, bit_depth=0):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "f":
        samples = rng.normal(size=(frame_count, channel_count)).astype(dtype)
    else:
        samples = rng.integers(
            np.iinfo(dtype).min, np.iinfo(dtype).max, (frame_count, channel_count), dtype, endpoint=True
        )
    flags = rng.choice(np.array([0, 0, 1, 4], np.uint8), samples.shape)
    return Block(
        Layout(channel_count, dtype, 8000, bit_depth=bit_depth), samples & ~0xFF if bit_depth else samples, flags
    )


def stream_blocks(path, *blocks):
    with closing(files.open_sink(path)) as sink:
        for block in blocks:
            sink.write(block)


@pytest.mark.parametrize(
    ("name", "dtype", "bit_depth", "subtype"),
    [
        ("a.wav", "int16", 0, "PCM_16"),
        ("a.wav", "int32", 24, "PCM_24"),
        ("a.WAV", "int32", 0, "PCM_32"),
        ("a.wav", "float32", 0, "FLOAT"),
        ("a.w64", "float64", 0, "DOUBLE"),
        ("a.flac", "int16", 0, "PCM_16"),
        ("a.flac", "int32", 24, "PCM_24"),
    ],
)
def test_audio_and_flags_round_trip_bit_exactly(tmp_path, name, dtype, bit_depth, subtype):
    block = make_noise_block(dtype, bit_depth=bit_depth)
    stream_blocks(tmp_path / name, block[:1], block[1:200], block[200:])
    assert soundfile.info(tmp_path / name).subtype == subtype
    assert np.array_equal(soundfile.read(tmp_path / name, dtype=dtype)[0], block.samples)
    assert np.array_equal(np.load(tmp_path / "a.flags.npy"), block.flags)
    reloaded_block = files.read_file(tmp_path / name)
    assert reloaded_block.layout == block.layout
    assert np.array_equal(reloaded_block.samples, block.samples) and np.array_equal(reloaded_block.flags, block.flags)


def test_format_that_would_round_the_samples_raises(tmp_path):
    with pytest.raises(InputError, match=r"cannot hold float32 samples exactly; write \.wav"):
        stream_blocks(tmp_path / "a.flac", make_noise_block("float32"))


@given(st.lists(st.tuples(st.integers(0, 40), st.booleans(), st.booleans()), min_size=1, max_size=8))
def test_npy_output_is_independent_of_block_sizes_and_flushes(tmp_path_factory, block_specs):
    path, full_block, start = tmp_path_factory.mktemp("blocks") / "a.npy", make_noise_block("float32", 400), 1
    sink = files.open_sink(path)
    sink.write(full_block[:1])
    for frame_count, has_flags, should_flush in block_specs:
        block, start = full_block[start : start + frame_count], start + frame_count
        if not has_flags:
            block.flags[:], block.flags = 0, None
        sink.write(block)
        if should_flush:
            sink.flush()
            assert len(np.load(path)) == start
    sink.close()
    assert np.array_equal(np.load(path), full_block.samples[:start])
    assert np.array_equal(np.load(path.with_name("a.flags.npy")), full_block.flags[:start])
    assert np.array_equal(np.isnan(np.load(path.with_name("a.std.npy"))), full_block.flags[:start] == 1)


def test_single_channel_is_written_as_a_1d_array(tmp_path):
    stream_blocks(tmp_path / "a.npy", make_noise_block("int16", channel_count=1))
    assert {np.load(file).shape for file in tmp_path.iterdir()} == {(300,)}


def test_streamed_table_has_flag_and_std_columns_and_round_trips(tmp_path):
    layout = Layout(
        2, np.dtype("float32"), channels=make_channel_specs(("depth", "roll")), time_name="when", has_dates=True
    )
    samples, flags = np.float32([[0.1, 7], [np.nan, 8.5]]), np.uint8([[0, 0], [2, 1]])
    block = Block(layout, samples, flags, np.array([[0, 0], [np.nan, 0.25]]), np.array([86400.5, 86401.0]))
    stream_blocks(tmp_path / "a.csv", block)
    assert (tmp_path / "a.csv").read_text().splitlines() == [
        "when,depth,roll,depth_flag,depth_std,roll_flag,roll_std",
        "1970-01-02T00:00:00.500000Z,0.1,7.0,0,0,0,0",
        "1970-01-02T00:00:01.000000Z,,8.5,2,,1,0.25",
    ]
    reloaded_block = files.read_file(tmp_path / "a.csv")
    assert reloaded_block.layout.names == layout.names and reloaded_block.layout.has_dates
    for name in ("flags", "std", "times"):
        np.testing.assert_array_equal(getattr(reloaded_block, name), getattr(block, name))


def test_times_are_written_in_the_unit_of_the_column_name(tmp_path):
    (tmp_path / "in.csv").write_text("time_ms,x\n10,1\n30,2\n")
    block = files.read_file(tmp_path / "in.csv")
    stream_blocks(tmp_path / "out.csv", block)
    assert block.times.tolist() == [0.01, 0.03]
    assert np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=1)[:, 0].tolist() == [10, 30]


def test_channel_names_are_escaped_against_formula_evaluation(tmp_path):
    names = ("=1+1", "@SUM(A1)", "a;=cmd()", '-x,"y"\n+z')
    stream_blocks(
        tmp_path / "a.csv",
        Block(Layout(4, np.dtype("int16"), channels=make_channel_specs(names)), np.ones((1, 4), np.int16)),
    )
    text = (tmp_path / "a.csv").read_text()
    header = next(csv.reader(io.StringIO(text)))
    assert len(header) == 12 and not any(name.startswith(tuple("=+-@")) for name in header)
    assert '"a;=cmd()"' in text


def test_layout_change_continues_in_the_second_part(tmp_path, caplog):
    (tmp_path / "a.2.wav").write_text("unrelated file")
    stream_blocks(tmp_path / "a.wav", make_noise_block("int16"), make_noise_block("int16", 50, channel_count=1))
    assert soundfile.read(tmp_path / "a.wav")[0].shape == (300, 2)
    assert soundfile.read(tmp_path / "a.2.wav")[0].shape == np.load(tmp_path / "a.2.flags.npy").shape == (50,)
    assert (tmp_path / "a.2.backup1.wav").read_text() == "unrelated file" and "continuing in" in caplog.text


def test_wav_rotates_at_size_limit_and_is_rf64_if_known_to_exceed_it(tmp_path, monkeypatch):
    monkeypatch.setattr(audio, "_MAX_WAV_BYTES", 1000)
    block = make_noise_block("int16")
    stream_blocks(tmp_path / "a.wav", block[:200], block[200:])
    parts = [soundfile.read(tmp_path / name, dtype="int16")[0] for name in ("a.wav", "a.2.wav")]
    assert np.array_equal(np.concatenate(parts), block.samples)
    audio.AudioWriter(tmp_path / "b.wav", block.layout, frame_count=300).close()
    assert soundfile.info(tmp_path / "b.wav").format == "RF64"


def test_flushed_frames_survive_sigkill(tmp_path):
    script = """
import os, numpy as np
from streamer import files, types
block = types.Block(types.Layout(1, np.dtype("int16"), 8000), np.ones((10, 1), np.int16), np.ones((10, 1), np.uint8))
sinks = [files.open_sink(name) for name in ("a.wav", "b.csv")]
for sink in sinks:
    sink.write(block), sink.write(block), sink.flush(), sink.write(block)
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == -signal.SIGKILL
    with wave.open(str(tmp_path / "a.wav")) as wav_file:
        assert wav_file.getnframes() == 20
    assert files.read_file(tmp_path / "a.wav").flags.sum() == files.read_file(tmp_path / "b.csv").flags.sum() == 20


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.csv", "a.npy"])
def test_full_disk_error_names_the_file_and_the_cause(tmp_path, name):
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(StreamerError, match=f"cannot write .*{name}: .*(full|space)"):
        stream_blocks(tmp_path / name, make_noise_block("int16"))


@pytest.mark.parametrize(("name", "expected_message"), [("a.mp4", "must end in"), ("nowhere/a.wav", "no directory")])
def test_invalid_path_raises_when_the_sink_is_opened(tmp_path, name, expected_message):
    with pytest.raises(InputError, match=expected_message):
        files.open_sink(tmp_path / name)


def test_sink_does_not_overwrite_the_flags_of_another_file(tmp_path):
    stream_blocks(tmp_path / "a.wav", first_block := make_noise_block("int16"))
    stream_blocks(tmp_path / "b.2.npy", first_block)
    stream_blocks(tmp_path / "a.flac", make_noise_block("int16", channel_count=1))
    stream_blocks(tmp_path / "b.wav", first_block, make_noise_block("int16", channel_count=1))
    assert all(
        np.array_equal(files.read_file(tmp_path / name).flags, first_block.flags)
        for name in ("a.backup1.wav", "b.2.backup1.npy")
    )


def test_duplicate_channel_names_get_unique_column_names(tmp_path):
    layout = Layout(3, np.dtype("int16"), channels=make_channel_specs(("time", "x", "x")))
    stream_blocks(tmp_path / "a.csv", Block(layout, np.int16([[7, 8, 9]]), times=np.zeros(1)))
    assert (tmp_path / "a.csv").read_text().startswith("time,time_,x,x_,time__flag,")


def test_table_keeps_an_extreme_std_and_writes_whole_doubles_as_integers(tmp_path):
    samples, std = np.array([[4.0, 2e-60, 1e200]]), np.array([[0, 3e-62, 1e190]])
    stream_blocks(tmp_path / "a.csv", Block(Layout(3, samples.dtype), samples, np.uint8([[0, 1, 1]]), std))
    assert (tmp_path / "a.csv").read_text().splitlines()[1] == "4,2e-60,1e+200,0,0,1,3e-62,1,1e+190"
