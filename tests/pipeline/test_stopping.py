"""What a run does with the messages that have arrived when it is stopped or overloaded."""

import json
import socket

import numpy as np

from streamer.pipeline import outage_limiter
from streamer.pipeline.run import LiveRun
from streamer.pipeline.settings import load_settings


def run_stopped(port, output_path, messages):
    """Send `messages` to a run that is not reading yet, stop it before it starts, and return its statistics."""
    options = {"from": f"udp://127.0.0.1:{port}", "to": str(output_path), "profile": "sensors"}
    with LiveRun(load_settings(None, options)) as live_run, socket.socket(type=socket.SOCK_DGRAM) as sender:
        for message in messages:
            sender.sendto(message, ("127.0.0.1", port))
        live_run._input_stage.stop_producers()
        live_run.request_stop()
        live_run.run_pipeline()
    return live_run.get_stats()


def test_every_datagram_is_written_or_counted_as_discarded(tmp_path, port):
    messages = [json.dumps({"range": number + 0.5}).encode().ljust(50_000) for number in range(400)]
    stats = run_stopped(port, tmp_path / "out.npy", messages)
    assert 0 < stats["packets_discarded"] < 400
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), np.arange(400 - stats["packets_discarded"]) + 0.5)


def test_stop_shortens_a_long_outage_and_continues_in_a_new_file(tmp_path, port, monkeypatch):
    monkeypatch.setattr(outage_limiter, "_GRACE_SECONDS", 0)
    indices = [0, 1, 2, 3_000_000, 3_000_001, 3_000_002]
    messages = [json.dumps({"index": index, "range": 0.5 + count}).encode() for count, index in enumerate(indices)]
    stats = run_stopped(port, tmp_path / "out.npy", messages)
    first_part = np.load(tmp_path / "out.npy")
    assert first_part[np.load(tmp_path / "out.flags.npy") == 0].tolist() == [0.5, 1.5, 2.5]
    assert np.load(tmp_path / "out.2.npy").tolist() == [3.5, 4.5, 5.5]
    assert (stats["long_outages"], stats["frames_dropped"]) == (1, 3_000_000 - len(first_part))
