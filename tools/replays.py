"""Checks that live runs replay bit for bit under CPU load, over ZeroMQ and RTP, to a file and to a pipe.

Every run has loss, reordering and a stall of the receiver. The RTP runs also have each fault in `_make_rtp_schedule`.
"""

import argparse
import json
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import soundfile

from streamer.pipeline.threads import sleep_until
from streamer.transports.network import find_free_port
from streamer.wire.rtp.datagram import RtpPacket
from tools.processes import RATE, CliProcess, write_music

_RTP_FAULTS = ("pause", "silence", "stall", "slower route", "restart", "timestamp step", "address", "rate")
_PAYLOAD_TYPES = f"rtpmap=96:L16/{RATE}/1,97:L16/{RATE // 2}/1"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    with (
        TemporaryDirectory() as temp_directory,
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) as load_process,
    ):
        try:
            source = write_music(options.data, 3, Path(temp_directory, "in.wav"))
            exact_count = sum(_is_replay_exact(source, seed) for seed in range(options.runs))
        finally:
            load_process.kill()
    print(f"{exact_count} of {options.runs} runs replay bit for bit")
    return exact_count != options.runs


def _make_rtp_schedule(source: Path, seed: int, changes_rate: bool) -> list[tuple[float, int, bytes]]:
    """Return the send time, socket index and bytes of each packet, with one fault at the start of each segment."""
    rng, samples = random.Random(seed), soundfile.read(source, dtype="int16")[0].astype(">i2")
    packet_frames, segment_frames = rng.choice((24, 48, 240, 960, 2880)), len(samples) // (len(_RTP_FAULTS) + 1)
    schedule, now, stall_end_time, sequence_number, timestamp, ssrc, socket_index, payload_type = (
        [],
        0.0,
        0.0,
        0,
        0,
        1,
        0,
        96,
    )
    for segment_index, fault in enumerate(("", *rng.sample(_RTP_FAULTS, len(_RTP_FAULTS)))):
        now += {"pause": 0.6, "silence": 0.2, "slower route": 0.15, "restart": 0.1}.get(fault, 0)
        timestamp += {"silence": RATE // 5, "timestamp step": 999 * RATE}.get(fault, 0)
        stall_end_time = now + 0.3 if fault == "stall" else stall_end_time
        ssrc, socket_index = ssrc + (fault == "restart"), socket_index + (fault == "address")
        payload_type += fault == "rate" and changes_rate
        for start in range(segment_index * segment_frames, (segment_index + 1) * segment_frames, packet_frames):
            payload = samples[start : start + packet_frames].tobytes()
            header = payload_type, sequence_number % 2**16, (timestamp + rng.randint(-2, 2)) % 2**32, ssrc
            for _ in range(rng.choices((0, 1, 2), (5, 90, 5))[0]):
                send_time = max(now + rng.uniform(0, 0.015), stall_end_time)
                schedule.append((send_time, socket_index, RtpPacket(*header, payload).to_bytes()))
            now += packet_frames / RATE * (2 if payload_type == 97 else 1)
            sequence_number, timestamp = sequence_number + 1, timestamp + packet_frames
    return sorted(schedule)


def _send_schedule(schedule: list[tuple[float, int, bytes]], port: int) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as first_socket, socket.socket(type=socket.SOCK_DGRAM) as second_socket:
        start_time = time.monotonic()
        for send_time, socket_index, payload in schedule:
            sleep_until(start_time + send_time)
            (first_socket, second_socket)[socket_index].sendto(payload, ("127.0.0.1", port))


def _is_replay_exact(source: Path, seed: int) -> bool:
    port, is_rtp, is_pipe = find_free_port(), seed % 4 > 0, seed % 3 == 1
    url = f"rtp://127.0.0.1:{port}?{_PAYLOAD_TYPES}" if is_rtp else f"tcp://127.0.0.1:{port}"
    profile, latency = ("music", "speech")[seed // 4 % 2], ("5ms", "12ms", "100ms", "auto", "1s")[seed % 5]
    live_directory, replay_directory = (source.with_name(f"{name}{seed}") for name in ("live", "replay"))
    recording, outputs = (
        source.with_name(f"{seed}.mcap"),
        ("--to", "-" if is_pipe else "out.wav", "--stats", "out.json"),
    )
    live_directory.mkdir()
    replay_directory.mkdir()
    with (live_directory / "out.pcm").open("wb") as stdout:
        receiver = CliProcess(
            *("run", "--from", url, *outputs, "--record", recording),
            *("--profile", profile, "--latency", latency, "--idle-timeout", "2s"),
            cwd=live_directory,
            stdout=stdout,
        ).wait_until_listening()
    for delay_seconds, signal_number in ((1.5, signal.SIGSTOP), (2.2, signal.SIGCONT)):
        threading.Timer(delay_seconds, receiver.process.send_signal, [signal_number]).start()
    if is_rtp:
        _send_schedule(_make_rtp_schedule(source, seed, changes_rate=not is_pipe), port)
    else:
        impairments = "--loss", 0.1, "--burst", 1 + seed % 3, "--jitter", "15ms", "--seed", seed
        CliProcess("send", source, "--to", url, *impairments).wait_for_exit()
    receiver.wait_for_exit()
    with (replay_directory / "out.pcm").open("wb") as stdout:
        CliProcess("replay", recording, *outputs, cwd=replay_directory, stdout=stdout).wait_for_exit()
    live_files, replay_files = (
        {path.name: path.read_bytes() for path in directory.iterdir()}
        for directory in (live_directory, replay_directory)
    )
    stats, is_exact = json.loads(live_files["out.json"]), live_files == replay_files
    counts = ", ".join(
        f"{stats[f'packets_{status}']} {status}" for status in ("received", "lost", "late", "reordered", "malformed")
    )
    description = f"{url[:3]} to a {'pipe' if is_pipe else 'file'}, {profile}, {latency}"
    print(f"{description}: {counts}: {'exact' if is_exact else 'DIFFERENT'}", flush=True)
    return is_exact


if __name__ == "__main__":
    sys.exit(main())
