"""The cost of each interface (Python, start-up, ZeroMQ, RTP, replay, audio device), and of ten times the input."""

import copy
import json
import os
import shutil
import subprocess
import sys
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from streamer import Reconstructor
from streamer.estimators.registry import PROFILES
from streamer.transports.network import find_free_port
from tools.bench import BenchmarkRow
from tools.processes import RATE, CliProcess, ResourceUsage, write_music
from tools.virtual_device import start_virtual_device

_SHORT_SECONDS, _LONG_SECONDS = 30, 300


def run_suite(data_directory: Path, seed: int) -> Iterator[BenchmarkRow]:
    with TemporaryDirectory() as temp_name:
        temp_directory = Path(temp_name)
        yield from _measure_block_overhead()
        yield from _measure_startup(temp_directory)
        sources = [
            write_music(data_directory, seconds, temp_directory / f"{seconds}.wav")
            for seconds in (_SHORT_SECONDS, _LONG_SECONDS)
        ]
        yield from _measure_commands(temp_directory, sources, seed)
        yield from _measure_realtime_load(temp_directory, sources[0], seed)


class _NoOpEstimator:
    def push_frames(self, frames: np.ndarray, positions: np.ndarray | None) -> None:
        pass

    def pull_estimate(self, frame_count: int, fill_mask: np.ndarray | None) -> None:
        pass


def _measure_block_overhead() -> Iterator[BenchmarkRow]:
    block, missing_mask = np.random.default_rng(0).normal(size=(128, 8)).astype(np.float32), np.zeros(128, bool)

    def measure_microseconds(reconstructor: Reconstructor) -> float:
        return 1e3 * min(timeit.repeat(lambda: reconstructor.process(block, missing_mask), number=1000, repeat=7))

    for profile in ("music", "speech", "sensors", "swath"):
        reconstructor = Reconstructor(profile, rate=RATE, channels=8, lookahead=128)
        total_us = measure_microseconds(reconstructor)
        reconstructor._online_estimator = _NoOpEstimator()
        case = f"`process`, 128 by 8, no loss, {profile}"
        yield BenchmarkRow(case, "µs", total_us, "without the model", measure_microseconds(reconstructor))


def _measure_startup(temp_directory: Path) -> Iterator[BenchmarkRow]:
    python_seconds = min(
        timeit.repeat(lambda: subprocess.run([sys.executable, "-c", ""], check=True), number=1, repeat=5)
    )
    help_seconds = min(CliProcess("--help").wait_for_exit().wall_seconds for _ in range(5))
    yield BenchmarkRow("`streamer --help`", "s", help_seconds, "Python alone", python_seconds)
    for profile in PROFILES:
        environment = os.environ | {"NUMBA_CACHE_DIR": str(temp_directory / profile)}
        url, output = f"ipc://{temp_directory}/in", temp_directory / "o.npy"
        arguments = "--from", url, "--to", output, "--profile", profile, "--duration", 0
        cold_seconds, warm_seconds = (
            CliProcess("run", *arguments, env=environment).wait_for_exit().cpu_seconds for _ in range(2)
        )
        yield BenchmarkRow(f"Start-up, {profile}, warm cache", "CPU s", warm_seconds, "cold cache", cold_seconds)


def _measure_commands(temp_directory: Path, sources: list[Path], seed: int) -> Iterator[BenchmarkRow]:
    usages: dict[str, list[ResourceUsage]] = {}
    for source in sources:
        url = f"tcp://127.0.0.1:{find_free_port()}"
        output, recording = temp_directory / "out.wav", source.with_suffix(".mcap")
        receiver = CliProcess(
            "run", "--from", url, "--to", output, "--profile", "music", "--record", recording
        ).wait_until_listening()
        start_time = time.perf_counter()
        sender = CliProcess("send", source, "--to", url, "--loss", 0.1, "--speed", 0, "--seed", seed)
        usage_by_command = {
            "send": sender.wait_for_exit(),
            "run": copy.replace(receiver.wait_for_exit(), wall_seconds=time.perf_counter() - start_time),
            "replay": CliProcess("replay", recording, "--to", output).wait_for_exit(),
            "fill": CliProcess("fill", recording, temp_directory / f"filled{source.name}").wait_for_exit(),
            "report": CliProcess("report", recording, "--out", temp_directory / "report.html").wait_for_exit(),
            "evaluate": CliProcess("evaluate", source).wait_for_exit(),
            "demo": CliProcess("demo", source, "--out", temp_directory / "demo").wait_for_exit(),
        }
        for command, usage in usage_by_command.items():
            usages.setdefault(command, []).append(usage)
    for case, command in ("`send` to `run` over ZeroMQ, 10% loss", "run"), ("`replay` of that run", "replay"):
        yield BenchmarkRow(case, "times real time", _LONG_SECONDS / usages[command][1].wall_seconds)
    for command, (short_usage, long_usage) in usages.items():
        case, baseline = f"`{command}`, {_LONG_SECONDS} s of music", "a tenth of the input"
        yield BenchmarkRow(case, "s", long_usage.wall_seconds, baseline, short_usage.wall_seconds)
        yield BenchmarkRow(case, "CPU s", long_usage.cpu_seconds, baseline, short_usage.cpu_seconds)
        yield BenchmarkRow(case, "MB", long_usage.peak_memory_mb, baseline, short_usage.peak_memory_mb)


def _measure_realtime_load(temp_directory: Path, source: Path, seed: int) -> Iterator[BenchmarkRow]:
    """Stream `source` in real time, and report the receiver's load as a percentage of one core, start-up included."""
    stats_path, wav_path = temp_directory / "s.json", str(temp_directory / "o.wav")

    def measure_cpu_percent(url: str, output: str, **popen_options: object) -> float:
        arguments = "--from", url, "--to", output, "--profile", "music", "--idle-timeout", "1s", "--stats", stats_path
        receiver = CliProcess("run", *arguments, **popen_options).wait_until_listening()
        CliProcess("send", source, "--to", url, "--loss", 0.1, "--seed", seed).wait_for_exit()
        cpu_seconds = receiver.wait_for_exit().cpu_seconds
        assert json.loads(stats_path.read_text())["frames"] >= 0.99 * _SHORT_SECONDS * RATE
        return 100 * cpu_seconds / _SHORT_SECONDS

    zmq_load = measure_cpu_percent(f"tcp://127.0.0.1:{find_free_port()}", wav_path)
    rtp_load = measure_cpu_percent(f"rtp://127.0.0.1:{find_free_port()}?rate={RATE}&channels=1&encoding=L16", wav_path)
    yield BenchmarkRow("RTP to a file in real time, 10% loss", "% of a core", rtp_load, "ZeroMQ to a file", zmq_load)
    if shutil.which("jackd"):
        with start_virtual_device(is_synchronous=False) as device:
            url = f"tcp://127.0.0.1:{find_free_port()}"
            device_load = measure_cpu_percent(url, "device:system", env=os.environ | device.environment)
        case = "ZeroMQ to an audio device, 10% loss"
        yield BenchmarkRow(case, "% of a core", device_load, "ZeroMQ to a file", zmq_load)
