"""End-to-end tests of each protocol and of the sound card, through the command line."""

import json
import os
import socket
import struct
import subprocess
import time
from contextlib import closing
from pathlib import Path

import dpkt
import numpy as np
import pytest
import soundfile
import zmq

from streamer.flags import FILLED
from tools.virtual_device import start_virtual_device

FFMPEG = ["ffmpeg", "-nostdin", "-v", "error", "-y"]
HIGH_LATENCY_OPTIONS = ["--latency", "10s", "--idle-timeout", "2s", "--stats", "stats.json"]


@pytest.fixture
def stereo_samples(tmp_path):
    """One second of stereo samples, also written to stereo.flac."""
    waves = np.sin(2 * np.pi * np.outer(np.arange(44100) / 44100, [440, 660]))
    samples = (9000 * waves + np.random.default_rng(0).normal(0, 10, waves.shape)).astype(np.int16)
    soundfile.write(tmp_path / "stereo.flac", samples, 44100)
    return samples


def wait_until_listening(process):
    lines = []
    for line in process.stderr:
        if "listening" in (lines := [*lines, line])[-1]:
            return process
    pytest.fail("".join(lines))


def wait_for_exit(process, expected_code=0):
    stderr = process.communicate(timeout=240)[1]
    assert process.returncode == expected_code and "Traceback" not in stderr, stderr
    return stderr


def read_outputs(directory):
    samples = soundfile.read(directory / "out.wav", dtype="int16")[0]
    flags = np.load(directory / "out.flags.npy").reshape(samples.shape)
    return samples, flags, json.loads((directory / "stats.json").read_text())


def receive_ffmpeg_datagrams(path, *options):
    """Yield the RTP datagrams that ffmpeg sends for the audio file at `path`, as they arrive."""
    with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
        udp_socket.bind(("127.0.0.1", 0))
        udp_socket.settimeout(0.1)
        output_arguments = ["-f", "rtp", "-rtpflags", "skip_rtcp", f"rtp://127.0.0.1:{udp_socket.getsockname()[1]}"]
        with subprocess.Popen([*FFMPEG, "-re", "-i", path, "-c:a", "pcm_s16be", *options, *output_arguments]) as ffmpeg:
            while True:
                has_exited = ffmpeg.poll() is not None
                try:
                    yield udp_socket.recv(2000)
                except TimeoutError:
                    if has_exited:
                        return


@pytest.mark.needs("ffmpeg")
def test_ffmpeg_stream_with_loss_and_reordering_is_repaired(tmp_path, port, start_cli, stereo_samples):
    receiver_process = wait_until_listening(
        start_cli("run", "--from", f"rtp://127.0.0.1:{port}", "--to", "out.wav", *HIGH_LATENCY_OPTIONS)
    )
    missing_mask, dropped_count, delayed_datagram = [], 0, None
    with socket.socket(type=socket.SOCK_DGRAM) as relay:
        for index, datagram in enumerate(receive_ffmpeg_datagrams(tmp_path / "stereo.flac", "-seq", "65500")):
            is_dropped, is_delayed = (20 < index < 110 and index % 10 == remainder for remainder in (3, 7))
            missing_mask, dropped_count = (
                missing_mask + [is_dropped] * (len(datagram[12:]) // 4),
                dropped_count + is_dropped,
            )
            if not (is_dropped or is_delayed):
                for payload in filter(None, (datagram, delayed_datagram)):
                    relay.sendto(payload, ("127.0.0.1", port))
            delayed_datagram = datagram if is_delayed else None
    wait_for_exit(receiver_process)
    (samples, flags, stats), missing_mask = read_outputs(tmp_path), np.array(missing_mask)
    np.testing.assert_array_equal(samples[~missing_mask], stereo_samples[~missing_mask])
    np.testing.assert_array_equal(flags[:, 0], missing_mask * FILLED)
    assert np.std(samples[missing_mask] - stereo_samples[missing_mask]) < 0.1 * np.std(stereo_samples)
    packet_counts = [stats[f"packets_{name}"] for name in ("received", "lost", "reordered", "late", "malformed")]
    assert packet_counts == [index + 1 - dropped_count, dropped_count, 9, 0, 0]


@pytest.mark.needs("gst-launch-1.0")
def test_restarted_gstreamer_sender_is_resumed_and_written_to_pipe(tmp_path, port, start_cli, stereo_samples):
    soundfile.write(tmp_path / "short.wav", stereo_samples[:8000], 44100)
    (tmp_path / "stream.sdp").write_text(f"c=IN IP4 127.0.0.1\nm=audio {port} RTP/AVP 96\na=rtpmap:96 L16/44100/2\n")
    pipeline = f"filesrc location=short.wav ! wavparse ! audioconvert ! rtpL16pay ! udpsink host=127.0.0.1 port={port}"
    with (tmp_path / "out.raw").open("wb") as pcm_file:
        receiver_process = wait_until_listening(
            start_cli("run", "--from", "stream.sdp", "--to", "-", "--latency", "10s", stdout=pcm_file)
        )
    for pause_seconds in (2.1, 0.5):
        subprocess.run(["gst-launch-1.0", "-q", *pipeline.split()], cwd=tmp_path, check=True)
        time.sleep(pause_seconds)
    receiver_process.send_signal(2)
    assert "-f s16le -ar 44100 -ac 2" in wait_for_exit(receiver_process)
    assert (tmp_path / "out.raw").read_bytes() == 2 * stereo_samples[:8000].tobytes()


@pytest.mark.needs("ffmpeg")
def test_ffmpeg_receives_rtp_from_send(tmp_path, port, run_cli, stereo_samples):
    (tmp_path / "stream.sdp").write_text(f"v=0\nc=IN IP4 127.0.0.1\nm=audio {port} RTP/AVP 10\n")
    input_arguments = [
        "-v",
        "debug",
        "-protocol_whitelist",
        "file,udp,rtp",
        "-localaddr",
        "127.0.0.1",
        "-i",
        "stream.sdp",
    ]
    command = [*FFMPEG, "-analyzeduration", "1", "-probesize", "32", *input_arguments, "-t", "0.5", "received.wav"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as ffmpeg:
        next(line for line in ffmpeg.stderr if "Before avformat_find_stream_info" in line)
        run_cli("send", "stereo.flac", "--to", f"rtp://127.0.0.1:{port}")
        ffmpeg.communicate(timeout=240)
    np.testing.assert_array_equal(soundfile.read(tmp_path / "received.wav", dtype="int16")[0], stereo_samples[:22050])


def test_capture_is_replayed_with_its_losses_and_arrival_times(tmp_path, run_cli, stereo_samples):
    with (tmp_path / "call.pcapng").open("wb") as file:
        pcap_writer = dpkt.pcapng.Writer(file, linktype=101)
        for index in [*range(100), *range(101, 150), *range(151, 200), 150]:
            audio = stereo_samples[100 * index :][:100].astype(">i2").tobytes()
            rtp = struct.pack(">BBHII", 0x80, 10, index, 100 * index, 7) + audio
            udp = struct.pack(">4H", 4000, 5004, 8 + len(rtp), 0) + rtp
            pcap_writer.writepkt(bytes(dpkt.ip.IP(p=17, data=udp)), ts=1.7e9 + (200 if index == 150 else index) / 441)
    run_cli("replay", "call.pcapng", "--to", "out.wav", "--latency", "20ms", "--stats", "stats.json")
    samples, flags, stats = read_outputs(tmp_path)
    assert np.flatnonzero(flags[:, 0]).tolist() == [*range(10000, 10100), *range(15000, 15100)]
    np.testing.assert_array_equal(samples[flags == 0], stereo_samples[:20000][flags == 0])
    assert (stats["packets_lost"], stats["packets_late"]) == (1, 1)
    assert stats["latency_needed"] == pytest.approx((200 - 151) / 441, abs=1e-5)


def test_json_lines_are_repaired_and_malformed_line_is_counted(tmp_path, run_cli):
    rows = [
        {"index": index, "t": index / 2, "depth": None if index == 30 else 3 + index / 8}
        for index in range(60)
        if index != 40
    ]
    lines = [*map(json.dumps, rows[:9]), "not json", *map(json.dumps, rows[9:])]
    (tmp_path / "input.jsonl").write_text("\n".join(lines))
    with (tmp_path / "input.jsonl").open() as stdin_file:
        run_cli(
            "run", "--from", "-", "--profile", "sensors", "--to", "out.csv", *HIGH_LATENCY_OPTIONS, stdin=stdin_file
        )
    table, stats = np.genfromtxt(tmp_path / "out.csv", delimiter=",", names=True), (tmp_path / "stats.json").read_text()
    np.testing.assert_allclose(table["t"], np.arange(60) / 2)
    np.testing.assert_allclose(table["depth"], 3 + np.arange(60) / 8, atol=0.05)
    assert np.flatnonzero(table["depth_flag"]).tolist() == [30, 40]
    assert (json.loads(stats)["packets_lost"], json.loads(stats)["packets_malformed"]) == (1, 1)


def test_lost_gnu_radio_message_is_counted_and_filled(tmp_path, start_cli):
    hex_messages = (Path(__file__).parents[1] / "wire/captures/gnuradio.hex").read_text().split()
    with zmq.Context() as context, closing(context.socket(zmq.XPUB)) as publisher:
        url = f"gnuradio://127.0.0.1:{publisher.bind_to_random_port('tcp://127.0.0.1')}?type=float32&key=depth"
        receiver_process = start_cli(
            "run", "--from", url, "--profile", "sensors", "--max-gap", 100, "--to", "out.npy", *HIGH_LATENCY_OPTIONS
        )
        assert wait_until_listening(receiver_process) and publisher.poll(240_000) and publisher.recv() == b"\1depth"
        for line in hex_messages[:6] + hex_messages[7:]:
            publisher.send_multipart([b"depth", bytes.fromhex(line)])
        wait_for_exit(receiver_process)
    samples, flags = np.load(tmp_path / "out.npy").ravel(), np.load(tmp_path / "out.flags.npy").ravel()
    assert np.flatnonzero(flags == FILLED).tolist() == list(range(600, 700))
    np.testing.assert_array_equal(samples[flags == 0], np.delete(np.arange(1000), range(600, 700)))
    assert json.loads((tmp_path / "stats.json").read_text())["packets_lost"] == 1


@pytest.fixture
def device():
    """The JACK server process, and the `Popen` options that make its device visible to a subprocess."""
    with start_virtual_device(is_synchronous=True) as virtual_device:
        yield virtual_device.server, {"env": os.environ | virtual_device.environment}


@pytest.mark.needs("jackd")
def test_playback_is_captured_by_second_run_until_device_is_unplugged(
    tmp_path, port, start_cli, run_cli, device, stereo_samples
):
    (server, process_options), url = device, f"tcp://127.0.0.1:{port}"
    assert "system" in run_cli("devices", **process_options).stdout
    player_arguments = ["--from", url, "--profile", "music", "--to", "device:system", *HIGH_LATENCY_OPTIONS]
    player = wait_until_listening(start_cli("run", *player_arguments, **process_options))
    # JACK shows the player's output as a device to record from.
    recorder = wait_until_listening(
        start_cli("run", "--from", "device:PortAudio", "--to", "out.wav", "--latency", "10s", **process_options)
    )
    run_cli("send", "stereo.flac", "--to", url, "--speed", "0")
    wait_for_exit(player)
    server.terminate()
    assert "unplugged" in wait_for_exit(recorder, expected_code=1)
    captured_samples, rate = soundfile.read(tmp_path / "out.wav")
    captured_samples = captured_samples[
        np.load(tmp_path / "out.flags.npy")[:, 0] == 0
    ]  # capture overflows under CPU load
    frequencies = np.abs(np.fft.rfft(captured_samples, axis=0)).argmax(axis=0) * rate / len(captured_samples)
    assert rate == 48000 and frequencies == pytest.approx([440, 660], rel=0.02)
    assert np.sum(captured_samples**2) / rate == pytest.approx(np.sum((stereo_samples / 32768) ** 2) / 44100, rel=0.1)


@pytest.mark.needs("jackd")
def test_missing_device_is_reported(port, run_cli, device):
    completed_process = run_cli(
        "run", "--from", f"rtp://127.0.0.1:{port}", "--to", "device:Theremin", exit_code=2, **device[1]
    )
    assert "no such output device" in completed_process.stderr


def test_missing_portaudio_error_names_package_to_install(tmp_path, run_cli):
    (tmp_path / "sitecustomize.py").write_text("import ctypes.util; ctypes.util.find_library = lambda name: None")
    assert "libportaudio2" in run_cli("devices", exit_code=2, env=os.environ | {"PYTHONPATH": str(tmp_path)}).stderr
