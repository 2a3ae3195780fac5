"""Shared by the benchmarks of whole commands: runs a `streamer` subprocess, and generates its input."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import soundfile
import soxr

RATE = 48_000


class ResourceUsage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_memory_mb: float


class CliProcess:
    """A running `streamer` subprocess."""

    def __init__(self, *arguments: Any, **popen_options: Any) -> None:
        self._start_time = time.perf_counter()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "streamer", *map(str, arguments)],
            **{"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True} | popen_options,
        )

    def wait_until_listening(self) -> Self:
        while "listening" not in (line := self.process.stderr.readline()):
            if not line:
                raise RuntimeError(f"{self.process.args} exited before it started listening")
        return self

    def wait_for_exit(self) -> ResourceUsage:
        """Wait for the process to exit, and return its resource usage.

        Peak memory is polled from /proc, because `ru_maxrss` inherits the parent's peak.
        """
        status_path, peak_kb = Path(f"/proc/{self.process.pid}/status"), 0
        while not (wait_result := os.wait4(self.process.pid, os.WNOHANG))[0]:
            status_lines = status_path.read_text().splitlines()
            peak_kb = max([peak_kb, *(int(line.split()[1]) for line in status_lines if "VmHWM" in line)])
            time.sleep(0.005)
        wall_seconds, (_, wait_status, usage) = time.perf_counter() - self._start_time, wait_result
        self.process.returncode = os.waitstatus_to_exitcode(wait_status)
        if self.process.returncode:
            raise RuntimeError(self.process.stderr.read())
        return ResourceUsage(wall_seconds, usage.ru_utime + usage.ru_stime, peak_kb / 1024)


def load_music(data_directory: Path, duration_seconds: float, rate: int = RATE) -> np.ndarray:
    """Return the clips in `data_directory`/music as 16-bit mono, concatenated and looped to `duration_seconds`."""
    clips = [soundfile.read(path, always_2d=True) for path in sorted((data_directory / "music").glob("*.flac"))]
    signal = np.concatenate([soxr.resample(samples.mean(1), file_rate, rate) for samples, file_rate in clips])
    return np.resize((signal * 30_000 / np.abs(signal).max()).astype(np.int16), int(duration_seconds * rate))


def write_music(data_directory: Path, duration_seconds: float, path: Path) -> Path:
    soundfile.write(path, load_music(data_directory, duration_seconds), RATE)
    return path
