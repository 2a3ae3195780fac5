"""Helpers that start real runs and senders on loopback, in threads of the test process."""

import time
from contextlib import closing, contextmanager

import numpy as np
import soundfile

from streamer import files
from streamer.pipeline.run import LiveRun
from streamer.pipeline.send import FileSender, SendOptions
from streamer.pipeline.settings import load_settings
from streamer.pipeline.threads import WorkerThread

SAMPLE_RATE = 8000


def make_chord(duration_seconds):
    times = np.arange(int(duration_seconds * SAMPLE_RATE)) / SAMPLE_RATE
    noise = np.random.default_rng(0).normal(0, 3, len(times))
    return (6000 * np.sin(2 * np.pi * 220 * times) + 4000 * np.sin(2 * np.pi * 331 * times) + noise).astype(np.int16)


def write_chord(path, duration_seconds=1.0):
    soundfile.write(path, make_chord(duration_seconds), SAMPLE_RATE)
    return path


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after {timeout_seconds} s"
        time.sleep(0.01)


@contextmanager
def run_in_thread(source, to, profile="music", wait_for_exit=True, **options):
    """Yield a started `LiveRun`. On exit, wait for it to end if `wait_for_exit`, and otherwise stop it."""
    with LiveRun(load_settings(None, {"from": source, "to": str(to), "profile": profile, **options})) as live_run:
        worker = WorkerThread("run thread", live_run.run_pipeline)
        try:
            yield live_run
            if wait_for_exit:
                wait_until(lambda: not worker.is_alive())
        finally:
            live_run.request_stop()
            worker.join()
        worker.raise_if_failed()


def send_file(path, url, credentials=None, **options):
    with closing(FileSender(SendOptions(to=url, **{"speed": 0} | options), credentials)) as sender:
        sender.send_file(files.open_reader(path))
    return sender.stats
