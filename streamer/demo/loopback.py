"""Sends one file through a loopback socket with packet loss to a live run, and scores the output against the file."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streamer import files
from streamer.errors import InputError
from streamer.estimators import baselines
from streamer.files import recording
from streamer.flags import FILLED
from streamer.jobs.profile_selection import select_profile
from streamer.pipeline.run import LiveRun
from streamer.pipeline.send import FileSender, SendOptions
from streamer.pipeline.settings import load_settings
from streamer.pipeline.threads import WorkerThread
from streamer.profile import Traits
from streamer.transports.network import find_free_port
from streamer.types import Block

PACKET_LOSS_RATE = 0.1

_MAX_REAL_TIME_SECONDS = 10  # longer audio is sent as fast as the receiver accepts it
_JITTER_SECONDS = 0.005


@dataclass
class DemoResult:
    name: str
    original_block: Block
    repaired_block: Block
    traits: Traits

    def compute_rms_errors(self) -> tuple[float, float]:
        """Return the RMS error in the gaps of the baseline, which holds the last value, and that of the repair.

        For audio, both are relative to the RMS of the original in the gaps.
        """
        truth, flags = self.original_block.samples.astype(float), self.repaired_block.flags
        observed_mask = (
            np.isfinite(truth)
            if self.original_block.flags is None
            else np.isfinite(truth) & (self.original_block.flags == 0)
        )
        scored_mask = observed_mask & (flags is not None and flags & FILLED > 0)
        if not scored_mask.any():
            raise InputError(f"{self.name} lost no measured sample, so there is no error to compute: use another file")
        baseline_fills = baselines.interpolate_along_frames(
            baselines.interpolate_hold, truth, observed_mask & (flags == 0), scored_mask
        )
        scale = np.sqrt(np.mean(truth[scored_mask] ** 2)) if self.traits.is_audible else 1.0
        baseline_error, repair_error = (
            np.sqrt(np.nanmean((fills - truth[scored_mask]) ** 2))
            for fills in (baseline_fills, self.repaired_block.samples[scored_mask])
        )
        return float(baseline_error / (scale or 1.0)), float(repair_error / (scale or 1.0))


class LoopbackDemo:
    """Streams the file at `path`, and writes NAME.lossy, NAME.repaired and NAME.mcap in `output_directory`."""

    def __init__(self, path: Path, output_directory: Path, profile: str | None) -> None:
        self._reader = reader = files.open_reader(path)
        selected_profile = select_profile(profile or reader.default_profile, reader.layout, {})
        self._traits = selected_profile.get_traits(reader.layout.channel_count)
        suffix = ".wav" if self._traits.is_audible else ".csv" if reader.layout.names else ".npy"
        self._lossy_path, self._repaired_path = (
            output_directory / f"{path.stem}.{stage}{suffix}" for stage in ("lossy", "repaired")
        )
        self._recording_path = output_directory / f"{path.stem}.mcap"
        url = f"tcp://127.0.0.1:{find_free_port()}"
        is_paced = self._traits.is_audible and (reader.frame_count or 0) <= _MAX_REAL_TIME_SECONDS * (
            reader.layout.rate or 0
        )
        speed, jitter_seconds = (1, _JITTER_SECONDS) if is_paced else (0, 0)
        self._sender = FileSender(
            SendOptions(to=url, loss=PACKET_LOSS_RATE, speed=speed, jitter=jitter_seconds, seed=1)
        )
        options = {
            "from": url,
            "to": str(self._repaired_path),
            "profile": selected_profile.name,
            "record": self._recording_path,
        }
        self._run = LiveRun(load_settings(None, options))

    def get_stats(self) -> dict[str, Any]:
        return self._run.get_stats()

    def run_stream(self) -> DemoResult:
        """Send, receive and repair the whole file, and return the original with the repaired stream."""
        with self._run:
            sender_thread = WorkerThread("the sender", self._send_file)
            self._run.run_pipeline()
        sender_thread.join()
        sender_thread.raise_if_failed()
        with closing(files.open_sink(self._lossy_path)) as lossy_sink:
            for block in recording.read_received_blocks(self._recording_path):
                lossy_sink.write(block)
        return DemoResult(
            self._reader.path.name, self._reader.read_all(), files.read_file(self._repaired_path), self._traits
        )

    def _send_file(self) -> None:
        try:
            with closing(self._sender):
                self._sender.send_file(self._reader)
        except Exception:
            self._run.request_stop()
            raise
