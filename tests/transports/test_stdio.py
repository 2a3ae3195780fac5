import os
import sys

import numpy as np
import pytest

from streamer import limits
from streamer.errors import InputError, StreamerError
from streamer.transports.endpoint import parse_endpoint
from streamer.transports.keys import ZmqCredentials
from streamer.transports.network import EncodingSink
from streamer.transports.stdio import StdinSource
from streamer.types import Block, Layout


@pytest.fixture
def pipe():
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor, "rb", 0) as reader, open(write_descriptor, "wb", 0) as writer:
        yield reader, writer


def open_pcm_sink():
    return EncodingSink(parse_endpoint("-", is_output=True), "default", ZmqCredentials())


def make_stereo_block(values, dtype=np.int16, rate=8000):
    return Block(Layout(2, np.dtype(dtype), rate), np.array(values, dtype))


def test_lines_are_reassembled_from_chunks_and_last_needs_no_newline(pipe, monkeypatch):
    monkeypatch.setattr(sys, "stdin", pipe[0])
    source = StdinSource(parse_endpoint("-"))
    assert source.receive_messages(0) == []
    messages = []
    for chunk in (b"on", b"e\ntwo\n\nth", b"r", b"ee"):
        pipe[1].write(chunk)
        messages += source.receive_messages(60)
    pipe[1].close()
    assert [message.payload for message in messages + source.receive_messages(60)] == [b"one", b"two", b"three"]
    with pytest.raises(EOFError):
        source.receive_messages(60)


def test_oversized_line_is_truncated_just_over_the_limit_and_next_line_is_read(tmp_path, monkeypatch):
    (tmp_path / "lines").write_bytes(b"x" * (limits.MAX_MESSAGE_BYTES + 200_000) + b"\nnext\n")
    with (tmp_path / "lines").open() as stdin_file:
        monkeypatch.setattr(sys, "stdin", stdin_file)
        source, messages = StdinSource(parse_endpoint("-")), []
        while len(messages) < 2:
            messages += source.receive_messages(60)
    assert [len(message.payload) for message in messages] == [limits.MAX_MESSAGE_BYTES + 1, 4]


@pytest.mark.parametrize(("dtype", "expected_format"), [("<i2", "s16le"), ("<i4", "s32le"), ("<f4", "f32le")])
def test_pcm_sink_writes_raw_samples_and_logs_format(pipe, monkeypatch, caplog, dtype, expected_format):
    monkeypatch.setattr(sys, "stdout", pipe[1])
    caplog.set_level("INFO", "streamer")
    open_pcm_sink().write(make_stereo_block([[1, -2], [3, 4]], dtype))
    assert np.frombuffer(pipe[0].read(99), dtype).tolist() == [1, -2, 3, 4]
    assert f"-f {expected_format} -ar 8000 -ac 2" in caplog.text


def test_pcm_sink_rejects_missing_rate_format_change_and_closed_pipe(pipe, monkeypatch):
    monkeypatch.setattr(sys, "stdout", pipe[1])
    with pytest.raises(InputError, match="for audio"):
        open_pcm_sink().write(make_stereo_block([[1, 2]], rate=None))
    sink = open_pcm_sink()
    sink.write(make_stereo_block([[1, 2]]))
    sink.end_session(is_closed=False)
    with pytest.raises(StreamerError, match="changed"):
        sink.write(make_stereo_block([[1, 2]], rate=16000))
    pipe[0].close()
    with pytest.raises(StreamerError, match="was closed"):
        sink.write(make_stereo_block([[1, 2]]))
