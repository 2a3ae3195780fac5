import threading
from contextlib import closing

import numpy as np
import pytest

from streamer import InputError
from streamer.pipeline import output_stage
from streamer.pipeline.settings import load_settings
from streamer.receiver.feed import FeedReceiver
from streamer.types import Block, Layout, Message, Sink


class BlockedSink(Sink):
    def __init__(self):
        self.is_unblocked, self.values = threading.Event(), []

    def write(self, block):
        self.is_unblocked.wait()
        self.values.append(block.samples[0, 0])

    def close(self):
        pass


def test_blocked_sink_does_not_block_the_run_and_later_receives_every_block_in_order(monkeypatch):
    monkeypatch.setattr(output_stage, "_QUEUE_BYTES", 4096)
    sink, layout = BlockedSink(), Layout(1, np.dtype(float))
    with closing(output_stage.OutputStage(sink, "file")) as stage:
        for index in range(300):
            stage.enqueue_output(Block(layout, np.full((9, 1), float(index))), may_block=False)
        sink.is_unblocked.set()
    assert sink.values == list(range(300))


@pytest.mark.parametrize(
    ("options", "payload", "expected_cause"),
    [
        ({"to": "out.csv"}, b"depth=4", "every message was rejected.*JSON"),
        ({"to": "tcp://127.0.0.1:5999"}, b"depth=4", "every message was rejected.*JSON"),
        ({"to": "out.csv", "stream": "c", "id_column": "buoy"}, b'{"buoy": "a", "depth": 4}', '--stream.*"a"'),
    ],
)
def test_feed_that_refused_every_message_names_the_cause(options, payload, expected_cause):
    feed = FeedReceiver(load_settings(None, {"from": "-", "profile": "sensors"} | options).create_config())
    feed.raise_if_rejected()  # no input is not an error
    assert not [*feed.receive_message(Message("", payload), 0.0), *feed.end_sessions(1.0)]
    with pytest.raises(InputError, match=expected_cause):
        feed.raise_if_rejected()


def test_output_that_is_the_file_on_standard_input_is_refused(start_cli, tmp_path):
    (path := tmp_path / "mooring.txt").write_text('{"depth": 4}\n')
    with path.open() as file:
        process = start_cli("run", "--from", "-", "--profile", "sensors", "--to", path, stdin=file)
    assert "would overwrite the input" in process.communicate()[1] and process.returncode == 2
    assert path.read_text() == '{"depth": 4}\n'
