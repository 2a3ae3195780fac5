"""Replays all or part of a recording into a sink, either paced or as fast as possible."""

import logging
import math
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamer.errors import InputError
from streamer.files.outputs import OutputGuard
from streamer.pipeline import recorder
from streamer.pipeline.feed_outputs import FeedOutputs
from streamer.pipeline.playback import Playback
from streamer.pipeline.settings import RunSettings
from streamer.pipeline.stats import aggregate_stats
from streamer.pipeline.threads import sleep_until
from streamer.receiver.stream import SessionEnd
from streamer.types import Block

log = logging.getLogger(__name__)


class Replay:
    def __init__(self, path: Path, settings: RunSettings) -> None:
        if settings.to is None:
            raise InputError("--to is required: specify the output")
        settings.reserve_outputs(path).close()  # fails before the input is read
        self._path, self._target, self._settings = path, settings.target, settings
        self._playback = Playback(path, settings)

    def get_stats(self, self_check: bool = False) -> dict[str, Any]:
        feed = self._playback.feed
        main_name = feed.get_main_name() or feed.config.name
        return aggregate_stats({name or main_name: stats for name, stats in feed.get_stats(self_check).items()})

    def run_pipeline(self, speed: float | None = None, start_seconds: float = 0.0) -> None:
        """Write the output from `start_seconds` on, at `speed` times real time, or unpaced if `speed` is None or 0.

        Everything before `start_seconds` is replayed too, so that the output equals the same range of a full replay.
        """
        playback = self._playback
        if speed and math.isnan(speed):
            raise InputError(f"--speed must be a number, 0 or more, not {speed}")
        if not speed and not self._target.transport.has_flow_control:
            speed = 1.0
        with self._settings.reserve_outputs(self._path) as guard:
            if self._settings.record is not None:
                with recorder.create_recording_file(self._settings.record, guard) as file:
                    playback.write_recording(file)
            try:
                self._write_excerpt(guard, speed, start_seconds)
            finally:  # lost records may be why the replay failed
                if playback.inexact_reason:
                    log.warning("%s: this replay is not exact, because %s", self._path, playback.inexact_reason)

    def _write_excerpt(self, guard: OutputGuard, speed: float | None, start_seconds: float) -> None:
        playback, duration = self._playback, self._settings.duration
        end_seconds = math.inf if duration is None else start_seconds + duration
        excerpts = defaultdict[str, _Excerpt](lambda: _Excerpt(start_seconds, end_seconds))
        with FeedOutputs(
            self._target,
            playback.config.name,
            self._settings.credentials,
            guard,
            get_main_name=playback.feed.get_main_name,
        ) as outputs:
            clock_origin, has_written = None, False
            for name, release_time, untrimmed_output in playback.iter_outputs():
                elapsed_seconds = release_time - playback.start_time
                if (output := excerpts[name].trim_output(untrimmed_output, elapsed_seconds)) is not None:
                    if speed:
                        clock_origin = clock_origin or time.monotonic() - elapsed_seconds / speed
                        sleep_until(clock_origin + elapsed_seconds / speed)
                    if isinstance(output, Block):
                        output.deadline, has_written = None, True  # the recorded deadline expired long ago
                    outputs.enqueue_output(name, output)
                if outputs.has_failed or all(excerpt.has_ended for excerpt in excerpts.values()):
                    break
        if start_seconds and not has_written:
            raise InputError(f"{self._path} ends before --start ({start_seconds:g} s), so nothing was written")


@dataclass
class _Excerpt:
    """A range of one stream. If it has a rate, time is counted in frames and is exact. If not, it is release time."""

    start_seconds: float
    end_seconds: float
    has_ended: bool = False
    _elapsed_seconds: float = 0.0  # before this session
    _frame_offset: int = 0  # within this session
    _rate: float | None = None

    def trim_output(self, output: Block | SessionEnd, release_time: float) -> Block | SessionEnd | None:
        """Return the part of `output`, the stream's next one, that is in the range, or None if there is none."""
        if isinstance(output, SessionEnd):
            self._elapsed_seconds += self._frame_offset / self._rate if self._rate else 0.0
            self._frame_offset = 0
            return output
        self._rate = output.layout.rate
        if not self._rate:
            self.has_ended = release_time >= self.end_seconds
            return output if self.start_seconds <= release_time < self.end_seconds else None
        start, stop = (
            round(min(max((bound - self._elapsed_seconds) * self._rate - self._frame_offset, 0), len(output)))
            for bound in (self.start_seconds, self.end_seconds)
        )
        self._frame_offset, self.has_ended = self._frame_offset + len(output), stop < len(output)
        return output[start:stop] if start < stop else None
