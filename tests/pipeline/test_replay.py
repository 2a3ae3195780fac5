import json
import logging
import socket
import threading
import time
import tracemalloc
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest
from mcap.reader import make_reader

from streamer import Flag, InputError, blocks, files, limits
from streamer.files import recording
from streamer.files.outputs import OutputGuard
from streamer.files.reader import ReadOptions
from streamer.files.recording import Arrival, Recording
from streamer.files.recording_reader import RecordingReader
from streamer.pipeline.playback import Playback
from streamer.pipeline.recorder import Recorder
from streamer.pipeline.replay import Replay
from streamer.pipeline.settings import load_settings
from streamer.pipeline.threads import sleep_until
from streamer.receiver.config import StreamConfig
from streamer.types import Message
from streamer.wire.packet import PacketEncoder
from tests.loopback import SAMPLE_RATE, make_chord, run_in_thread, send_file, wait_until, write_chord
from tests.receiver.harness import make_ramp
from tests.receiver.test_rtp_faults import FORMAT_QUERY, FaultyLink

VERSION1_RECORDING = Path(__file__).with_name("version1.mcap")
"""Half a second of `make_chord` in packets of 80 frames, with 10% loss and one malformed message."""


def run_replay(path, to, start_seconds=0.0, **options):
    replay = Replay(path, load_settings(None, {"to": str(to), **options}))
    replay.run_pipeline(start_seconds=start_seconds)
    return files.read_file(to), replay.get_stats()


@pytest.fixture(scope="module")
def live_run(tmp_path_factory):
    """The directory and statistics of a real-time run with lost, reordered and late packets."""
    directory = tmp_path_factory.mktemp("live")
    url = f"ipc://{directory}/in"
    with run_in_thread(url, directory / "live.wav", record=directory / "run.mcap", latency="15ms") as recording_run:
        send_file(write_chord(directory / "in.wav"), url, packet=40, loss=0.1, jitter=0.03, speed=1)
    assert min(recording_run.get_stats()[f"packets_{name}"] for name in ("lost", "late", "reordered")) > 0
    return directory, recording_run.get_stats()


def test_replay_reproduces_live_samples_flags_and_stats_bit_for_bit(live_run, tmp_path):
    directory, stats = live_run
    assert run_replay(directory / "run.mcap", tmp_path / "replayed.wav")[1] == stats
    for suffix in (".wav", ".flags.npy"):
        assert (tmp_path / f"replayed{suffix}").read_bytes() == (directory / f"live{suffix}").read_bytes()


def test_live_rtp_with_faults_replays_bit_for_bit(tmp_path, port):
    link = FaultyLink()
    link.start_sender("file", packet_frames=80, latency=0.02, has_varying_sizes=True, seed=1)
    link.set_network_jitter(0.8)
    link.set_timestamp_jitter(8)
    link.set_duplication(0.1)
    link.stall_network(0.05)
    link.delay_one_packet(3)
    link.send_packets(40)
    link.pause_sender(0.1, is_frozen=True, is_marked=True)
    link.restart_sender(0.05, keeps_ssrc=False)
    link.step_timestamp(60)
    url, options = (
        f"rtp://127.0.0.1:{port}?{urlencode(FORMAT_QUERY)}",
        {"record": tmp_path / "a.mcap", "latency": "20ms"},
    )
    with (
        run_in_thread(url, tmp_path / "live.wav", wait_for_exit=False, **options) as recording_run,
        socket.socket(type=socket.SOCK_DGRAM) as sender,
    ):
        start_time = time.monotonic()
        for send_time, message in sorted(link.arrivals, key=lambda arrival: arrival[0]):
            sleep_until(start_time + send_time)
            sender.sendto(message.payload, ("127.0.0.1", port))
        wait_until(lambda: recording_run.get_stats()["sessions"] > 1)
    assert run_replay(tmp_path / "a.mcap", tmp_path / "replayed.wav")[1] == recording_run.get_stats()
    for suffix in (".wav", ".flags.npy"):
        assert (tmp_path / f"replayed{suffix}").read_bytes() == (tmp_path / f"live{suffix}").read_bytes()


def test_outage_too_long_to_write_starts_a_new_file_and_a_new_part(tmp_path):
    encoder = PacketEncoder(1, is_clocked=False)
    recorder = Recorder(
        tmp_path / "run.mcap", [StreamConfig(name="s", url="tcp://", profile="sensors", latency=1)], OutputGuard()
    )
    for index in range(7):
        if index == 3:
            encoder.skip_packet(limits.MAX_OUTAGE_SAMPLES + 1)
        recorder.record_arrival(Arrival(0, index, Message("s", *encoder.encode_block(make_ramp(index, 1)))))
    recorder.close(10, [0])
    output, stats = run_replay(tmp_path / "run.mcap", tmp_path / "a.npy")
    assert [output.samples.ravel().tolist(), np.load(tmp_path / "a.2.npy").ravel().tolist()] == [
        [1, 2, 3],
        [4, 5, 6, 7],
    ]
    assert (stats["long_outages"], stats["packets_lost"]) == (1, 1)
    readers = RecordingReader.create_part_readers(tmp_path / "run.mcap", ReadOptions())
    assert [reader.frame_count for reader in readers] == [3, 4]


def test_partial_replay_equals_same_range_of_full_output(live_run, tmp_path):
    actual, _ = run_replay(live_run[0] / "run.mcap", tmp_path / "part.wav", start_seconds=0.301, duration="250ms")
    expected = files.read_file(live_run[0] / "live.wav")[2408 : 2408 + SAMPLE_RATE // 4]
    np.testing.assert_array_equal(actual.samples, expected.samples)
    np.testing.assert_array_equal(actual.flags, expected.flags)


def test_latency_needed_eliminates_late_packets(tmp_path):
    encoder, delays = PacketEncoder(1, is_clocked=True), np.random.default_rng(0).uniform(0, 0.05, 200)
    arrivals = [
        (index / 100 + delay, *encoder.encode_block(make_ramp(10 * index, 10))) for index, delay in enumerate(delays)
    ]
    recorder = Recorder(
        tmp_path / "run.mcap", [StreamConfig(name="s", url="tcp://", profile="sensors", latency=0.015)], OutputGuard()
    )
    for arrival_time, payload in sorted(arrivals[:50] + arrivals[51:]):
        recorder.record_arrival(Arrival(0, round(1e9 * arrival_time), Message("s", payload)))
    recorder.close(10**10, [0])
    _, short_stats = run_replay(tmp_path / "run.mcap", tmp_path / "a.npy")
    _, long_stats = run_replay(
        tmp_path / "run.mcap", tmp_path / "b.npy", latency=f"{short_stats['latency_needed'] + 1e-3}s"
    )
    assert short_stats["packets_late"] > 0
    assert (long_stats["packets_late"], long_stats["packets_lost"]) == (0, 1)


def test_profile_override_fills_same_gaps_with_different_values(tmp_path):
    music, speech = (
        run_replay(VERSION1_RECORDING, tmp_path / f"{name}.wav", profile=name)[0] for name in ("music", "speech")
    )
    np.testing.assert_array_equal(speech.flags & Flag.FILLED, music.flags & Flag.FILLED)
    assert (speech.samples != music.samples).any()


def test_mcap_library_reads_recorded_messages(live_run):
    with (live_run[0] / "run.mcap").open("rb") as file:
        messages = [message.data for _, _, message in make_reader(file).iter_messages()]
    assert len(messages) >= live_run[1]["packets_received"] + 2
    assert {data[:5] for data in messages} == {b"\0STRM"}


def test_version_1_recording_is_readable():
    playback = Playback(VERSION1_RECORDING)
    output = blocks.concatenate_blocks(list(playback))
    observed_mask = output.flags[:, 0] == 0
    np.testing.assert_array_equal(output.samples[observed_mask, 0], make_chord(0.5)[observed_mask])
    assert not playback.inexact_reason and playback.config.profile == "music"
    stats = playback.receiver.get_stats()
    assert [stats[f"packets_{name}"] for name in ("received", "lost", "malformed")] == [45, 5, 1]
    np.testing.assert_array_equal(
        blocks.concatenate_blocks(list(recording.read_received_blocks(VERSION1_RECORDING))).flags[:, 0] == 0,
        observed_mask,
    )


def test_truncated_recording_is_rejected_or_reported_as_inexact(tmp_path):
    content, path = VERSION1_RECORDING.read_bytes(), tmp_path / "truncated.mcap"
    for length in range(0, len(content) - 500, 97):
        path.write_bytes(content[:length])
        try:
            truncated_recording = Recording(path)
        except InputError:
            assert length < 500
        else:
            assert list(truncated_recording) == list(Recording(VERSION1_RECORDING))[: len(list(truncated_recording))]
            assert truncated_recording.inexact_reason


def test_corrupted_recording_is_reported_as_inexact(tmp_path):
    corrupted_bytes = bytearray(VERSION1_RECORDING.read_bytes())
    corrupted_bytes[corrupted_bytes.rindex(b"STRM", 0, 5000) + 60] ^= 1
    (tmp_path / "a.mcap").write_bytes(corrupted_bytes)
    playback = Playback(tmp_path / "a.mcap")
    assert list(playback) and playback.inexact_reason


def test_newer_recording_version_is_rejected(tmp_path):
    (tmp_path / "a.mcap").write_bytes(
        VERSION1_RECORDING.read_bytes().replace(b"version\x01\0\0\x001", b"version\x01\0\0\x003")
    )
    with pytest.raises(InputError, match="version 3 needs a newer"):
        Recording(tmp_path / "a.mcap")


def test_full_disk_stops_recording_but_not_stream(tmp_path, url, caplog):
    (tmp_path / "run.mcap").symlink_to("/dev/full")
    with run_in_thread(url, tmp_path / "out.wav", record=tmp_path / "run.mcap"):
        send_file(write_chord(tmp_path / "in.wav"), url)
    assert "No space left" in caplog.text
    np.testing.assert_array_equal(files.read_file(tmp_path / "out.wav").samples[:, 0], make_chord(1))


def test_slow_disk_drops_records_and_replay_warns(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("streamer.pipeline.recorder._QUEUE_BYTES", 10_000)
    disk_ready, write_arrival = threading.Event(), recording.RecordingWriter.write_arrival
    monkeypatch.setattr(
        recording.RecordingWriter, "write_arrival", lambda *arguments: disk_ready.wait() and write_arrival(*arguments)
    )
    recorder = Recorder(tmp_path / "run.mcap", Recording(VERSION1_RECORDING).configs, OutputGuard())
    for arrival in [*Recording(VERSION1_RECORDING), *[Arrival(0, 10**15, Message("default", bytes(5000)))] * 200]:
        recorder.record_arrival(arrival)
    disk_ready.set()
    recorder.close(10**15, [0])
    with caplog.at_level(logging.WARNING), pytest.raises(InputError, match="every message was rejected"):
        Replay(tmp_path / "run.mcap", load_settings(None, {"to": f"{tmp_path}/out.wav"})).run_pipeline()
    assert "too slow" in caplog.text and "not exact" in caplog.text and "records were lost" in caplog.text


def test_corrupted_length_field_does_not_cause_large_allocation(tmp_path):
    (tmp_path / "a.mcap").write_bytes(
        VERSION1_RECORDING.read_bytes().replace(b"\x08\0\0\0streamer", b"\xff\xff\xff\xffstreamer")
    )
    tracemalloc.start()
    with pytest.raises(InputError, match="not a recording"):
        Recording(tmp_path / "a.mcap")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1 << 20


def test_curves_command_reads_recording(tmp_path, url, run_cli):
    np.save(tmp_path / "in.npy", np.sin(np.arange(20) / 4 + np.random.default_rng(0).normal(0, 0.2, (12, 1))))
    pings = np.load(tmp_path / "in.npy")
    np.save(tmp_path / "in.npy", np.where(np.arange(240).reshape(12, 20) > 233, np.nan, pings))
    with run_in_thread(url, tmp_path / "out.npy", "swath", record=tmp_path / "run.mcap"):
        send_file(tmp_path / "in.npy", url)
    run_cli("curves", "run.mcap", "curves.csv")
    table = np.genfromtxt(tmp_path / "curves.csv", delimiter=",", names=True)
    np.testing.assert_allclose(table["mean"][table["flag"] == 1], pings[-1, -6:], atol=0.05)


def test_replay_can_be_recorded_with_overridden_settings(live_run, tmp_path):
    first_output, stats = run_replay(
        live_run[0] / "run.mcap", tmp_path / "a.wav", latency="40ms", record=tmp_path / "b.mcap"
    )
    second_output, second_stats = run_replay(tmp_path / "b.mcap", tmp_path / "b.wav")
    np.testing.assert_array_equal(second_output.samples, first_output.samples)
    assert second_stats == stats != live_run[1]
    with pytest.raises(InputError, match=r"b\.mcap"):
        run_replay(tmp_path / "b.mcap", tmp_path / "c.wav", record=tmp_path / "b.mcap")


@pytest.mark.parametrize(("idle_timeout", "packet_count"), [("1s", 10), ("6s", 20)])
def test_idle_timeout_ends_replay_at_pause_in_arrivals(tmp_path, idle_timeout, packet_count):
    encoder = PacketEncoder(1, is_clocked=False)
    recorder = Recorder(
        tmp_path / "run.mcap", [StreamConfig(name="s", url="tcp://", profile="sensors", latency=1)], OutputGuard()
    )
    for index in range(20):
        time_ns = 10**7 * index + 5 * 10**9 * (index >= 10)
        recorder.record_arrival(Arrival(0, time_ns, Message("s", *encoder.encode_block(make_ramp(index, 1)))))
    recorder.close(10**10, [0])
    output, _ = run_replay(tmp_path / "run.mcap", tmp_path / "a.npy", idle_timeout=idle_timeout)
    assert output.samples[:, 0].tolist() == list(range(1, packet_count + 1))


@pytest.mark.parametrize(
    ("url", "expected_format"),
    [
        ("-", ("json", {})),
        ("json://127.0.0.1:1", ("json", {})),
        ("rtp://127.0.0.1:1?rate=8000", ("rtp", {"rate": "8000"})),
        ("gnuradio://127.0.0.1:1?key=iq&type=int8", ("gnuradio", {"type": "int8"})),
        ("ipc://socket?bind", ("native", {})),
        ("device:?rate=8000", ("native", {})),
    ],
)
def test_version_1_recording_takes_its_message_format_from_its_url(tmp_path, monkeypatch, url, expected_format):
    monkeypatch.setattr(recording, "FORMAT_VERSION", 1)
    Recorder(tmp_path / "run.mcap", [StreamConfig(name="s", url=url, profile=None, latency=1)], OutputGuard()).close(
        0, [0]
    )
    monkeypatch.undo()
    [config] = Recording(tmp_path / "run.mcap").configs
    assert (config.format, config.format_query) == expected_format


def test_replay_accepts_log_format_in_any_case(run_cli):
    log_lines = run_cli("replay", VERSION1_RECORDING, "--to", "out.wav", "--log-format", "JSON").stderr.splitlines()
    assert json.loads(log_lines[-1])["level"] == "info"
