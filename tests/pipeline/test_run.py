"""End-to-end tests from a sender, through real sockets and threads, to a sink."""

import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import zmq

from streamer import Flag, InputError, Publisher, StreamerError, blocks, files, limits
from streamer.pipeline import listen
from streamer.pipeline.output_stage import OutputStage
from streamer.pipeline.run import LiveRun
from streamer.pipeline.settings import load_settings
from streamer.pipeline.threads import BoundedQueue, WorkerThread
from streamer.receiver.concealer import Concealer
from streamer.types import Message, Sink
from streamer.wire.packet import PacketEncoder
from tests.loopback import make_chord, run_in_thread, send_file, wait_until, write_chord
from tests.receiver.harness import make_ramp

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs"


def test_lossy_series_keeps_names_and_times_and_outperforms_linear_interpolation(tmp_path, url):
    times = np.arange(600) / 25
    expected = np.column_stack((np.sin(3 * times), np.cos(5 * times)))
    np.savetxt(
        tmp_path / "in.csv", np.column_stack((times, expected)), "%.6f", ",", header="t_s,roll,pitch", comments=""
    )
    with run_in_thread(url, tmp_path / "out.csv", "sensors") as live_run:
        send_stats = send_file(tmp_path / "in.csv", url, loss=0.1, seed=1)
    output = files.read_file(tmp_path / "out.csv")
    filled_mask = output.flags[:, 0] == Flag.FILLED
    linear_estimate = np.interp(times, times[~filled_mask], expected[~filled_mask, 0])
    assert (output.layout.names, live_run.get_stats()["packets_lost"]) == (
        ("roll", "pitch"),
        send_stats.packets_dropped,
    )
    np.testing.assert_allclose(output.times, times, atol=1e-6)
    errors, linear_errors = output.samples[:, 0] - expected[:, 0], linear_estimate - expected[:, 0]
    assert np.std(errors[filled_mask]) < np.std(linear_errors[filled_mask])


def test_dropouts_stay_flagged_after_second_run(tmp_path, url):
    rng = np.random.default_rng(0)
    pings = np.add.outer(np.arange(30), np.arange(40) ** 1.5).astype("f4")
    pings[1:-1, 1:-1][rng.random((28, 38)) < 0.1] = np.nan
    np.save(tmp_path / "in.npy", pings)
    relay_url = f"ipc://{tmp_path}/relay"
    with (
        run_in_thread(url, relay_url, "swath", wait_for_exit=False),
        run_in_thread(relay_url, tmp_path / "out.npy", "swath"),
    ):
        send_file(tmp_path / "in.npy", url)
    output, missing_mask = files.read_file(tmp_path / "out.npy"), np.isnan(pings)
    np.testing.assert_array_equal(output.flags, missing_mask * Flag.FILLED)
    np.testing.assert_array_equal(output.samples[~missing_mask], pings[~missing_mask])
    assert (output.std[missing_mask] > 0).all()


def test_backpressure_prevents_packet_loss(tmp_path, url):
    with run_in_thread(url, tmp_path / "out.wav") as live_run:
        send_file(write_chord(tmp_path / "in.wav", 3), url, packet=1)
    assert (live_run.get_stats()["packets_received"], live_run.get_stats()["packets_lost"]) == (24_000, 0)


def test_streams_are_demultiplexed_by_exact_name(tmp_path, port):
    url = f"tcp://127.0.0.1:{port}"
    streams = [{"stream": name, "to": str(tmp_path / f"{name}.npy")} for name in ("son", "sonar")]
    with run_in_thread(f"{url}?bind", "unused", "sensors", streams=streams):
        for value, name in enumerate(("sonar2", "sonar", "son")):
            with Publisher(f"{url}?connect", name, patience=0.5 if name == "sonar2" else 60) as publisher:
                publisher.send([value] * 3)
    assert [np.load(tmp_path / f"{name}.npy").ravel().tolist() for name in ("sonar", "son")] == [[1] * 3, [2] * 3]


def test_publisher_sends_names_dropouts_and_times(url):
    def publish_frames():
        with Publisher(url, names=["depth", "heading"], patience=60) as publisher:
            publisher.send([1.0, 2.0], times=0.5)
            publisher.send([3.0, 4.0], [False, True], times=1.5)

    sender = WorkerThread("publisher", publish_frames)
    received_block = blocks.concatenate_blocks(list(listen.receive_blocks(url)))
    sender.join()
    sender.raise_if_failed()
    assert (received_block.layout.names, received_block.times.tolist()) == (("depth", "heading"), [0.5, 1.5])
    assert (received_block.samples.tolist(), received_block.flags.tolist()) == (
        [[1, 2], [3, 4]],
        [[0, 0], [0, Flag.UNFILLED]],
    )


def test_publisher_accepts_masked_array_single_name_empty_block_and_second_close(url):
    def publish_frames():
        with Publisher(url, names="depth", patience=60) as publisher:
            publisher.send(np.zeros((0, 1)), np.zeros(0, bool))
            publisher.send(
                np.ma.masked_equal([1.0, -999, 3, 4], -999), [False, False, True, False], times=[0, 1, 2, np.inf]
            )
            publisher.close()

    sender = WorkerThread("publisher", publish_frames)
    received_block = blocks.concatenate_blocks(list(listen.receive_blocks(url, duration=120)))
    sender.join()
    sender.raise_if_failed()
    assert received_block.layout.names == ("depth",)
    assert received_block.flags.ravel().tolist() == [0, Flag.UNFILLED, Flag.UNFILLED, 0]


def test_stream_rejected_by_its_profile_does_not_truncate_other_streams(tmp_path, url):
    streams = [{"stream": name, "to": f"{tmp_path}/{name}.npy", "profile": name} for name in ("music", "sensors")]
    with pytest.raises(StreamerError, match="rate"), run_in_thread(f"{url}?bind", "unused", streams=streams):
        for name in ("music", "sensors"):
            with Publisher(f"{url}?connect", name, patience=60) as publisher:
                publisher.send([1.0, 2])
    assert np.load(tmp_path / "sensors.npy").ravel().tolist() == [1, 2]


def test_run_resumes_after_sender_exits_without_closing(tmp_path, url):
    crashing_script = (
        f"import os, streamer; publisher = streamer.Publisher({url!r}, patience=60); "
        "publisher.send([1.0, 2]); os.read(0, 1); os._exit(0)"
    )
    with run_in_thread(url, tmp_path / "out.npy", "sensors") as live_run:
        with subprocess.Popen([sys.executable, "-c", crashing_script], stdin=subprocess.PIPE):
            wait_until(lambda: live_run.get_stats()["frames"] == 2)
        with Publisher(url, patience=60) as publisher:
            publisher.send([3.0, 4])
    assert np.load(tmp_path / "out.npy").ravel().tolist() == [1, 2, 3, 4]


def test_malformed_and_oversized_messages_are_counted_and_do_not_end_stream(tmp_path, url):
    encoder = PacketEncoder(1, is_clocked=False)
    with (
        zmq.Context() as context,
        context.socket(zmq.XPUB) as socket,
        run_in_thread(url, tmp_path / "o.npy", "sensors") as live_run,
    ):
        socket.linger, socket.rcvtimeo = 0, 120_000
        socket.bind(url)
        assert socket.recv() == b"\x01default"
        for parts in (
            [b"default"],
            [b"default", b""],
            [b"default", b"a", b"b"],
            [b"default", *encoder.encode_opening(make_ramp(0, 5))],
            [b"default", *encoder.encode_block(make_ramp(0, 5))],
        ):
            socket.send_multipart(parts)
        wait_until(lambda: live_run.get_stats()["frames"] == 5)
        socket.send_multipart([b"default", bytes(limits.MAX_MESSAGE_BYTES + 1)])
        while socket.recv() != b"\x01default":
            pass
        for payload in (*encoder.encode_block(make_ramp(5, 5)), *encoder.encode_closing()):
            socket.send_multipart([b"default", payload])
        wait_until(lambda: live_run.get_stats()["frames"] == 10)
    assert live_run.get_stats()["packets_malformed"] == 4


def test_exception_in_consumer_or_sink_ends_run(tmp_path, url, monkeypatch):
    monkeypatch.setattr(files.sink.FileSink, "write", lambda self, block: 1 / 0)
    with pytest.raises(StreamerError, match="output thread failed"), run_in_thread(url, tmp_path / "a.npy", "sensors"):
        (publisher := Publisher(url, patience=60)).send([1.0])
    publisher.close()
    monkeypatch.setattr(Concealer, "conceal_step", lambda self, step: 1 / 0)
    with pytest.raises(StreamerError, match="ZeroDivisionError"), run_in_thread(url, tmp_path / "b.npy", "sensors"):
        (publisher := Publisher(url, patience=60)).send([1.0])
    publisher.close()


def test_stall_of_the_receiver_makes_no_packet_late_for_a_file_and_is_not_idle_time(tmp_path, url, monkeypatch):
    encoder = PacketEncoder(1, is_clocked=True)
    [opening] = encoder.encode_opening(make_ramp(0, 10))
    first, second, third, fourth = (encoder.encode_block(make_ramp(10 * index, 10))[0] for index in range(4))
    batches = [[opening, first, third], [], [fourth], [second, *encoder.encode_closing()]]

    def receive_messages(self, timeout):
        time.sleep(0.5 if len(batches) == 3 else timeout * (not batches))  # ZeroMQ has no message just after a stall
        return [Message("default", payload) for payload in (batches.pop(0) if batches else [])]

    monkeypatch.setattr("streamer.transports.zeromq.ZmqSource.receive_messages", receive_messages)
    with run_in_thread(url, tmp_path / "out.npy", "sensors", latency="200ms", idle_timeout="200ms"):
        pass
    assert np.load(tmp_path / "out.npy").ravel().tolist() == list(range(1, 41))
    assert not np.load(tmp_path / "out.flags.npy").any()


def test_exception_in_producer_ends_run(tmp_path, url, monkeypatch):
    monkeypatch.setattr("streamer.transports.zeromq.ZmqSource.receive_messages", lambda self, timeout: 1 / 0)
    with pytest.raises(StreamerError, match="input thread failed"), run_in_thread(url, tmp_path / "a.npy", "sensors"):
        pass


class CollectingSink(list, Sink):
    write = list.append


@pytest.mark.parametrize(("sink_type", "expected_block_count"), [("socket", 1), ("card", 1), ("file", 2), ("pipe", 2)])
def test_only_live_sinks_drop_stale_blocks(sink_type, expected_block_count):
    stale_block, fresh_block, sink = make_ramp(0, 10), make_ramp(10, 10), CollectingSink()
    stale_block.deadline, fresh_block.deadline = time.monotonic() - 1, time.monotonic() + 600
    with closing(OutputStage(sink, sink_type)) as output_stage:
        output_stage.enqueue_output(stale_block, stale_block.deadline)
        output_stage.enqueue_output(fresh_block, fresh_block.deadline)
    assert len(sink) == expected_block_count and sink[-1] is fresh_block
    assert output_stage.get_stats()["frames_dropped"] == 20 - 10 * expected_block_count


def test_full_queue_drops_oldest_item_or_blocks_writer():
    lossy_queue, blocking_queue = BoundedQueue(10_000, is_lossy=True), BoundedQueue(10_000, is_lossy=False)
    assert [lossy_queue.put_item(item, 6000) for item in "abc"] == [[], [], ["a"]]
    writer = threading.Thread(target=lambda: [blocking_queue.put_item(item, 20_000) for item in "ab"])
    writer.start()
    for item in "ab":
        blocking_queue.wait_for_item(60)
        assert blocking_queue.pop_all() == [item]
    writer.join()


def test_address_in_use_is_rejected_and_file_at_ipc_path_is_preserved(tmp_path, url):
    (tmp_path / "data.csv").write_text("original")
    for bound_url in (url, f"ipc://{tmp_path}/socket"):
        with Publisher(bound_url), pytest.raises(InputError, match="already in use"):
            Publisher(bound_url)
    with pytest.raises(InputError, match="already in use"):
        Publisher(f"ipc://{tmp_path}/data.csv")
    assert (tmp_path / "data.csv").read_text() == "original"


def test_outputs_cannot_share_file_or_sidecar(tmp_path, url):
    streams = [{"stream": name, "to": f"{tmp_path}/a.{name}"} for name in ("wav", "npy")]
    with pytest.raises(InputError, match=r"a\.flags\.npy would be written twice"):
        LiveRun(load_settings(None, {"from": url, "profile": "music", "streams": streams}))
    with pytest.raises(InputError, match="written twice"):
        LiveRun(
            load_settings(
                None, {"from": url, "profile": "music", "to": f"{tmp_path}/a.wav", "stats": f"{tmp_path}/./a.wav"}
            )
        )


@pytest.mark.needs("promtool")
def test_metrics_are_served_and_pass_promtool_check(tmp_path, port):
    url, name = f"ipc://{tmp_path}/in", 'a"b\nc'
    with run_in_thread(url, f"ipc://{tmp_path}/out", wait_for_exit=False, metrics=port, stream=name) as live_run:
        with Publisher(url, name, rate=8000, patience=60) as publisher:
            publisher.send(make_chord(0.01))
        wait_until(lambda: live_run.get_stats()["packets_received"])
        metrics_text = (
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics").read()
        )
    assert b'streamer_packets_received_total{stream="a\\"b\\nc"} 1.0' in metrics_text
    subprocess.run(["promtool", "check", "metrics"], input=metrics_text, check=True)


def test_each_run_behind_proxy_receives_only_its_stream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frontend_url, backend_url = f"ipc://{tmp_path}/frontend", f"ipc://{tmp_path}/backend"
    with subprocess.Popen([sys.executable, CONFIG_DIRECTORY / "proxy.py", frontend_url, backend_url]) as proxy:
        try:
            for value, name in enumerate(("port", "starboard")):
                settings = load_settings(CONFIG_DIRECTORY / "cluster.toml", {"stream": name, "from": backend_url})
                with LiveRun(settings) as live_run:
                    worker = WorkerThread(name, live_run.run_pipeline)
                    with Publisher(f"{frontend_url}?connect", name, patience=120) as publisher:
                        publisher.send(np.full((4, 8), float(value)))
                    worker.join(120)
                    live_run.request_stop()
                np.testing.assert_array_equal(np.load(f"{name}.npy"), np.full((4, 8), value))
        finally:
            proxy.kill()


def test_list_of_integers_with_nan_stays_in_one_file_and_named_angle_is_filled(tmp_path, url):
    with (
        run_in_thread(url, tmp_path / "out.csv", "sensors", settings={"periods": {"rotor": 100}}),
        Publisher(url, names=["depth", "rotor"], patience=60) as publisher,
    ):
        for second in range(40):
            publisher.send([second, float("nan") if second == 21 else (80 + second) % 100])
    assert files.read_file(tmp_path / "out.csv").samples[21, 1] == pytest.approx(1, abs=0.1)


def test_blocked_sink_times_out_after_stop_is_requested(monkeypatch):
    monkeypatch.setattr("streamer.pipeline.output_stage._STALL_TIMEOUT_SECONDS", 0.1)
    blocked_sink, unblock_event = CollectingSink(), threading.Event()
    blocked_sink.write = lambda block: unblock_event.wait()
    output_stage = OutputStage(blocked_sink, "pipe", is_stop_requested=lambda: True)
    output_stage.enqueue_output(make_ramp(0, 10), 0)
    with pytest.raises(StreamerError, match="has been blocked"):
        output_stage.close()
    unblock_event.set()


def test_existing_recording_is_renamed_not_overwritten(tmp_path, url):
    (tmp_path / "run.mcap").write_bytes(b"previous recording")
    with run_in_thread(url, tmp_path / "out.npy", "sensors", wait_for_exit=False, record=tmp_path / "run.mcap"):
        pass
    assert (tmp_path / "run.backup1.mcap").read_bytes() == b"previous recording"
