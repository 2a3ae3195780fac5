"""A soak test: one day of a lossy stream on a simulated clock, with silences, gain changes and sender restarts.

The first and the last ten-minute segments have the same signal and losses. Their memory, speed and error should match.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np

from streamer.flags import FILLED
from streamer.receiver.config import StreamConfig
from streamer.receiver.feed import FeedReceiver
from streamer.types import Block, Layout, Message
from streamer.wire.packet import PacketEncoder
from tools.processes import load_music

SEGMENT_SECONDS = 600


class SoakSimulation:
    def __init__(self, profile: str, samples: np.ndarray, packet_frames: int) -> None:
        self._samples, self._packet_frames, self._rate = samples, packet_frames, len(samples) / SEGMENT_SECONDS
        self._layout = Layout(samples.shape[1], samples.dtype, self._rate)
        self._receiver = FeedReceiver(
            StreamConfig(name="day", url="tcp://", profile=profile, latency=2.5 * packet_frames / self._rate)
        )
        self._receiver.main_stream.compile_kernels()
        self._encoder, self._now = PacketEncoder(0, is_clocked=True), 0.0

    def restart_sender(self, session_id: int) -> None:
        self._encoder, self._now = PacketEncoder(session_id, is_clocked=True), self._now + 5

    def stream_segment(self, seed: int, gains: np.ndarray) -> str:
        """Stream one segment, with its equal parts scaled by `gains`. Return its memory, speed and error as text."""
        truth = self._samples * np.repeat(gains, len(self._samples) // len(gains))[:, None]
        lost_mask = np.random.default_rng(seed).random(len(truth) // self._packet_frames) < 0.05
        lost_mask[:20] = lost_mask[-20:] = False
        outputs, start_time = [], time.process_time()
        for index, is_lost in enumerate(lost_mask):
            frames = truth[index * self._packet_frames :][: self._packet_frames]
            (payload,) = self._encoder.encode_block(Block(self._layout, frames))
            self._now += self._packet_frames / self._rate
            if not is_lost:
                outputs += self._receiver.receive_message(Message("day", payload), self._now)
        outputs += self._receiver.advance_clock(self._now)
        cpu_seconds = time.process_time() - start_time
        blocks = [output for _, _, output in outputs if isinstance(output, Block)]
        values, flags = (np.concatenate([getattr(block, name) for block in blocks]) for name in ("samples", "flags"))
        rmse = np.sqrt(np.mean((values - truth)[flags == FILLED] ** 2))
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        return f"{peak_mb:.0f} MB peak, {SEGMENT_SECONDS / cpu_seconds:.0f} times real time, RMS error {rmse:.5g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", choices=("music", "speech", "sensors", "swath"))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--hours", type=float, default=24)
    options = parser.parse_args()
    if options.profile in ("music", "speech"):
        frames = load_music(options.data, SEGMENT_SECONDS, 8000)[:, None]
        simulation = SoakSimulation(options.profile, frames.astype(float), 160)
    else:
        path = options.data / ("logs/imu_attitude.csv" if options.profile == "sensors" else "swath/mb_r2sonic.npy")
        frames = (
            np.load(path)[:600] if path.suffix == ".npy" else np.loadtxt(path, delimiter=",", skiprows=1)[:1200, 1:]
        )
        simulation = SoakSimulation(options.profile, frames.astype(float), 1)

    rng, segment_count = np.random.default_rng(0), round(options.hours * 3600 / SEGMENT_SECONDS)
    print("first ten minutes:", simulation.stream_segment(0, np.ones(1)), flush=True)
    for segment_index in range(1, segment_count - 1):
        if segment_index % 25 == 0:
            simulation.restart_sender(segment_index)
        simulation.stream_segment(segment_index, rng.choice([0, 1e-4, 0.03, 1, 30], 10))
    print("last ten minutes: ", simulation.stream_segment(0, np.ones(1)))


if __name__ == "__main__":
    main()
