"""A ten-minute stress test on a virtual audio device: `python -m tools.device_latency [--seconds 600]`. Needs jackd.

A sender whose clock runs 200 ppm fast drops 5% of its packets, and a CPU-bound thread contends for the receiver's GIL.
A monitor in a separate process records the device through a minimal callback. It measures the end-to-end delay from an
impulse that the sender inserts once per second, and detects system-wide stalls from its own callback intervals.

Exits with 1 if an underrun coincides with no stall, or if the final delay differs from the initial one by over 5 ms.
"""

import argparse
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import numpy as np

from streamer.cli.status import configure_realtime
from streamer.pipeline.run import LiveRun
from streamer.pipeline.settings import load_settings
from streamer.transports.endpoint import parse_endpoint
from streamer.transports.network import find_free_port
from streamer.transports.sound.portaudio import import_sounddevice
from streamer.transports.udp import UdpSender
from streamer.types import Block, Layout
from streamer.wire.rtp.encoder import RtpEncoder
from tools.virtual_device import PERIOD_FRAMES, RATE, start_virtual_device

SPAWN_CONTEXT = multiprocessing.get_context("spawn")
CLOCK_DRIFT, LOSS_RATE, PACKET_FRAMES = 200e-6, 0.05, 128
STALL_THRESHOLD_SECONDS = 2 * PERIOD_FRAMES / RATE
"""A longer interval between callbacks means that a whole period was missed."""
STALL_TOLERANCE_SECONDS = 0.3
"""An underrun within this time of a stall is attributed to the stall."""


def send_audio(url: str, start_time: float, duration_seconds: float) -> None:
    rng, sender, encoder = (
        np.random.default_rng(0),
        UdpSender(parse_endpoint(url)),
        RtpEncoder(parse_endpoint(url).format_query, seed=0),
    )
    chord = np.sin(2 * np.pi * np.outer(np.arange(RATE) / RATE, [220, 277, 330])).sum(axis=1)
    samples = (1000 * chord[:, None] + rng.normal(0, 30, (RATE, 2))).astype(np.int16)  # one second, sent repeatedly
    samples[PACKET_FRAMES // 2] = 32767
    for frame_index in range(0, int(duration_seconds * RATE), PACKET_FRAMES):
        time.sleep(max(start_time + frame_index / RATE / (1 + CLOCK_DRIFT) - time.monotonic(), 0))
        block = Block(Layout(2, samples.dtype, RATE), samples[frame_index % RATE :][:PACKET_FRAMES])
        [payload] = encoder.encode_block(block)
        if rng.random() >= LOSS_RATE:
            sender.send_payload(payload)


def monitor_device(deadline: float) -> tuple[list[float], list[float]]:
    """Record the device until `deadline`, and return the times of the callbacks and of the impulses."""
    callback_times, impulse_times = [], []

    def handle_input(samples: Any, *_: Any) -> None:
        callback_times.append(time.monotonic())
        if samples.max() > 0.5:
            impulse_times.append(callback_times[-1] + samples.argmax() / RATE)

    with import_sounddevice().InputStream(device="PortAudio", channels=1, latency="low", callback=handle_input):
        time.sleep(deadline - time.monotonic())
    return callback_times, impulse_times


def contend_for_gil(stop_event: threading.Event) -> None:
    while not stop_event.is_set():
        sum(range(100))


def poll_underruns(live_run: LiveRun, deadline: float) -> list[float]:
    """Return the time of each underrun until `deadline`."""
    underrun_times: list[float] = []
    while time.monotonic() < deadline:
        time.sleep(STALL_TOLERANCE_SECONDS / 3)
        underrun_times += [time.monotonic()] * (live_run.get_stats()["underruns"] - len(underrun_times))
    return underrun_times


def measure_latency(seconds: float, latency: str, profile: str) -> None:
    url = f"rtp://127.0.0.1:{find_free_port()}?rate={RATE}&channels=2"
    options = {"from": url, "to": "device:system", "latency": latency, "profile": profile}
    with LiveRun(load_settings(None, options | {"duration": 0})) as warmup_run:  # compiles the kernels
        warmup_run.run_pipeline()

    configure_realtime()
    process_pool, stop_event = ProcessPoolExecutor(2, SPAWN_CONTEXT), threading.Event()
    with (
        LiveRun(load_settings(None, options)) as live_run,
        process_pool,
        ThreadPoolExecutor(2) as thread_pool,
    ):
        start_time = time.monotonic() + 8  # allows for the start-up of the other processes
        sender_future = process_pool.submit(send_audio, url, start_time, seconds + 1)
        monitor_future = process_pool.submit(monitor_device, start_time + seconds)
        receiver_future = thread_pool.submit(live_run.run_pipeline)
        try:
            time.sleep(start_time - time.monotonic())
            thread_pool.submit(contend_for_gil, stop_event)
            underrun_times, stats = poll_underruns(live_run, start_time + seconds), live_run.get_stats()
        finally:
            stop_event.set()
            live_run.request_stop()
        for future in (receiver_future, sender_future):
            future.result()
        callback_times, impulse_times = map(np.array, monitor_future.result())

    intervals = np.diff(callback_times)
    stall_times = callback_times[1:][(intervals > STALL_THRESHOLD_SECONDS) & (callback_times[1:] > start_time)]
    unexplained_count = sum(
        not np.any(np.abs(stall_times - underrun_time) < STALL_TOLERANCE_SECONDS) for underrun_time in underrun_times
    )
    near_stall_fraction = np.minimum(np.diff(stall_times, prepend=-np.inf), 2 * STALL_TOLERANCE_SECONDS).sum() / seconds
    delays = (impulse_times - start_time - PACKET_FRAMES // 2 / RATE) % (1 / (1 + CLOCK_DRIFT))
    initial_delay_ms, final_delay_ms = 1000 * np.median(delays[:10]), 1000 * np.median(delays[-10:])
    print(f"packets: {stats['packets_received']} received, {stats['packets_lost']} lost, {stats['packets_late']} late")
    print(f"monitor callback: {len(stall_times)} stalls, the longest {1000 * intervals.max():.0f} ms")
    print(f"underruns: {len(underrun_times)}, of which {unexplained_count} coincide with no stall")
    print(f"time within {STALL_TOLERANCE_SECONDS} s of a stall: {min(near_stall_fraction, 1):.0%}")
    print(f"delay, sender to device: {initial_delay_ms:.1f} ms at the start, {final_delay_ms:.1f} ms at the end")
    sys.exit(0 if not unexplained_count and abs(final_delay_ms - initial_delay_ms) <= 5 else 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--latency", default="20ms")
    parser.add_argument("--profile", default="music")
    options = vars(parser.parse_args())
    with start_virtual_device(is_synchronous=False) as device:
        os.environ.update(device.environment)
        # A separate process, because PortAudio must release the device before the JACK server stops.
        receiver = SPAWN_CONTEXT.Process(target=measure_latency, kwargs=options)
        receiver.start()
        receiver.join()
    sys.exit(receiver.exitcode)


if __name__ == "__main__":
    main()
