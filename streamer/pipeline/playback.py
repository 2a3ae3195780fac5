"""Feeds a recording or a packet capture to a new receiver, using the recorded arrival times as the clock."""

import math
from array import array
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from streamer.errors import InputError
from streamer.files.formats import find_format
from streamer.files.recording import Arrival, Recording, RecordingTrailer, RecordingWriter
from streamer.pipeline.settings import RunSettings, create_feed_config, parse_source
from streamer.profile import SHARED_SETTINGS
from streamer.receiver.config import StreamConfig
from streamer.receiver.feed import FeedOutput, FeedReceiver, extract_blocks
from streamer.receiver.stream import StreamReceiver
from streamer.types import Block, Message, Samples
from streamer.wire import FIELD_SETTINGS

_PLACEHOLDER_RTP_URL = "rtp://127.0.0.1:5004"  # only its scheme is used


class Playback:
    """A single-use iterable of one stream's repaired blocks. `overrides` replaces the recorded settings."""

    def __init__(self, path: Path, overrides: RunSettings | None = None) -> None:
        self._path, overrides = path, overrides or RunSettings()
        self._recording, self._stream_index, self._address = None, 0, None
        if find_format(path).is_capture:
            source = parse_source(overrides.source or _PLACEHOLDER_RTP_URL)
            if source.format_name != "rtp":
                raise InputError(
                    f"{path}: a capture is read as RTP, so --from must be an rtp:// URL or an SDP file, not {source}"
                )
            self._address = source.get_host_port() if overrides.source else None
            config = create_feed_config(source, overrides.stream, profile=source.message_format.default_profile)
        elif overrides.source:
            raise InputError(f"{path}: --from applies only to a capture; a recording stores its source URL")
        else:
            self._recording = Recording(path)
            self._stream_index, config = self._recording.select_stream(
                overrides.stream if "stream" in overrides.model_fields_set else None
            )
        self.config = config.model_copy(update=_get_config_updates(config, overrides))
        self.feed = FeedReceiver(self.config)
        self._idle_timeout_ns = math.inf if overrides.idle_timeout is None else 1e9 * overrides.idle_timeout
        self._trailer = RecordingTrailer(time_ns=0, arrivals=0, discarded=[0])
        self._delays = array("d")
        self.start_time = 0.0
        """The time of the first arrival. Set by iteration."""

    @property
    def inexact_reason(self) -> str | None:
        """Why the replay may differ from the live run, or None. Valid after iteration."""
        return self._recording.inexact_reason if self._recording else None

    @property
    def delays(self) -> Samples:
        """One row per clocked packet: its arrival time, and its transit time above the minimum, in seconds."""
        return np.array(self._delays).reshape(-1, 2)

    @property
    def receiver(self) -> StreamReceiver:
        """The receiver of the stream that iteration yields. Valid after iteration."""
        return max(self.feed.streams.values(), key=lambda stream: stream.stats.sessions)

    def __iter__(self) -> Iterator[Block]:
        return extract_blocks(self.iter_outputs(self._delays))

    def iter_outputs(self, delays: array[float] | None = None) -> Iterator[FeedOutput]:
        """Yield the feed's outputs, and append each clocked packet's row to `delays`."""
        feed, now = self.feed, None
        feed.main_stream.compile_kernels()
        for arrival in self._iter_arrivals():
            previous_time, now = now, arrival.time_ns / 1e9
            if previous_time is None:
                previous_time = self.start_time = now
            yield from feed.simulate_clock(previous_time, now)
            yield from feed.receive_message(arrival.message, now)
            if delays is not None and not math.isnan((stream := self.receiver).last_delay_seconds):
                delays.extend((now - self.start_time, stream.last_delay_seconds))
                stream.last_delay_seconds = math.nan  # the next message may contain no packet
        feed.main_stream.stats.packets_discarded = self._trailer.discarded[0]
        if now is not None:
            yield from feed.simulate_clock(now, self._trailer.time_ns / 1e9)
            yield from feed.end_sessions(self._trailer.time_ns / 1e9)
        feed.raise_if_rejected()

    def write_recording(self, file: IO[bytes]) -> None:
        """Write the selected stream to `file` as a recording, with the overrides applied to its settings."""
        writer = RecordingWriter(file, [self.config], self._recording.epoch_ns if self._recording else 0)
        for arrival_index, arrival in enumerate(self._iter_arrivals()):
            writer.write_arrival(arrival_index, arrival)
        writer.write_trailer(self._trailer)

    def _iter_arrivals(self) -> Iterator[Arrival]:
        """Yield the stream's arrivals until they end or the idle timeout expires, and then set `_trailer`."""
        arrival_count = last_time_ns = discarded_count = 0
        for time_ns, message in self._iter_messages():
            if arrival_count and time_ns - last_time_ns > self._idle_timeout_ns:
                end_time_ns = last_time_ns + self._idle_timeout_ns
                break
            arrival_count, last_time_ns = arrival_count + 1, time_ns
            yield Arrival(0, time_ns, message)
        else:
            end_time_ns = last_time_ns
            if self._recording and (trailer := self._recording.trailer):
                end_time_ns = min(max(trailer.time_ns, last_time_ns), last_time_ns + self._idle_timeout_ns)
                discarded_count = sum(trailer.discarded[self._stream_index :][:1])
        self._trailer = RecordingTrailer(
            time_ns=max(round(end_time_ns), 0), arrivals=arrival_count, discarded=[discarded_count]
        )

    def _iter_messages(self) -> Iterator[tuple[int, Message]]:
        if self._recording is None:
            from streamer.files.capture import read_capture

            arrivals = read_capture(self._path, self._address, self.config.format_query)
            return ((round(1e9 * time), message) for time, message in arrivals)
        return (
            (arrival.time_ns, arrival.message)
            for arrival in self._recording
            if arrival.stream_index == self._stream_index
        )


def _get_config_updates(config: StreamConfig, overrides: RunSettings) -> Mapping[str, Any]:
    updates: dict[str, Any] = {"settings": config.settings | overrides.settings}
    if overrides.profile not in (None, config.profile):  # profile-specific settings do not apply to another profile
        shared_settings = {key: value for key, value in config.settings.items() if key in SHARED_SETTINGS}
        updates = {"profile": overrides.profile, "settings": shared_settings | overrides.settings}
    if overrides.latency is not None:
        updates["latency"] = None if overrides.latency == "auto" else overrides.latency
    if overrides.insert_missing:
        updates["insert_missing"] = True
    return updates | overrides.model_dump(include={*FIELD_SETTINGS}, exclude_none=True)
