"""Playout deadlines for the frames of a clocked stream.

A packet's *transit time* is its arrival time minus the stream time of its first frame. The two clocks have no common
origin, so only differences are meaningful: the minimum recent transit time is that of a packet with no queuing delay,
and a packet's *delay* is its transit time minus that minimum. A frame's deadline is its stream time, plus the minimum
transit time, plus the latency. The minimum tracks any drift of the sender's clock, so drift never accumulates as
latency. All times are in seconds.

When the transit time rises by more than the latency, the jitter buffer *restarts* the clock from the next packet. If the
cause was a pause or a slower route, the new minimum holds. If it was a temporary delay, the minimum falls back as the
delayed packets arrive, and they are a *backlog*.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Literal

from streamer.receiver.stats import StreamStats

SinkType = Literal["file", "pipe", "socket", "card"]
"""The kind of output. "card" is an audio device. Recordings store these values."""
LIVE_SINK_TYPES = "socket", "card"

TRANSIT_WINDOW_SECONDS = 1.0
"""The window of the minimum transit time."""

_JITTER_GAIN = 1 / 16  # RFC 3550, section 6.4.1

# The automatic latency is a safety factor times the peak delay in a window, plus one packet, plus a lookahead.
_INITIAL_DELAY_SECONDS, _MAX_AUTO_LATENCY_SECONDS = 0.02, 0.5
_PEAK_DELAY_WINDOW_SECONDS, _DELAY_SAFETY_FACTOR = 20.0, 1.25
_LOOKAHEAD_SECONDS = 0.003  # enough post-gap audio to join a fill to it without a crossfade
_MAX_SLEW_RATE = 0.001  # seconds per second: a pitch change of under two cents


@dataclass(frozen=True, slots=True)
class PlayoutPolicy:
    """How long frames are buffered, and for which type of sink."""

    latency_seconds: float | None
    """None adapts the latency to the jitter."""
    sink_type: SinkType = "file"
    insert_missing: bool = False

    @property
    def is_paced(self) -> bool:
        """Whether frames are released at their deadline. For a file, they are released as soon as they are complete."""
        return self.sink_type != "file"

    @property
    def is_live(self) -> bool:
        """Whether output is real-time: it continues when packets stop, and is dropped when stale."""
        return self.sink_type in LIVE_SINK_TYPES


class _SlidingMinimum:
    """The minimum of the values added within the last `window_seconds`."""

    def __init__(self, window_seconds: float) -> None:
        self._window_seconds = window_seconds
        self._candidates: deque[tuple[float, float]] = deque()  # (time, value), increasing in value

    def add_value(self, time: float, value: float) -> float:
        """Add `value` at `time`, and return the new minimum."""
        candidates = self._candidates
        while candidates and candidates[-1][1] >= value:
            candidates.pop()
        candidates.append((time, value))
        while candidates[0][0] < time - self._window_seconds:
            candidates.popleft()
        return candidates[0][1]


class PlayoutClock:
    """Maps one session's frame indices to deadlines. Stream time is zero at frame `origin_index`."""

    def __init__(self, rate: float, origin_index: int, policy: PlayoutPolicy, stats: StreamStats) -> None:
        self.rate, self._origin_index, self._policy, self._stats = rate, origin_index, policy, stats
        self._transits = _SlidingMinimum(TRANSIT_WINDOW_SECONDS)
        self._negated_delays = _SlidingMinimum(_PEAK_DELAY_WINDOW_SECONDS)  # its minimum gives the peak delay
        self._min_transit = self._last_transit = self._last_arrival_time = math.nan
        self._offset = self._target_offset = math.inf  # the current and the target deadline of frame `origin_index`
        self._restart_time = self._restart_transit = -math.inf
        self.latency_seconds = self.backlog_seconds = 0.0
        """The current latency, and how far the minimum transit time has fallen since a recent restart, if any."""

    def get_deadline(self, frame_index: int) -> float:
        return self._offset + (frame_index - self._origin_index) / self.rate

    def compute_delay(self, frame_index: int, arrival_time: float) -> float:
        """Return a packet's transit time minus the minimum recent one, or NaN if no arrival has been recorded."""
        return arrival_time - (frame_index - self._origin_index) / self.rate - self._min_transit

    def restart_from(self, frame_index: int, arrival_time: float) -> None:
        """Discard the earlier transit times. Call `record_arrival` for the same packet next."""
        self._transits = _SlidingMinimum(TRANSIT_WINDOW_SECONDS)
        self._restart_time = arrival_time
        self._restart_transit = arrival_time - (frame_index - self._origin_index) / self.rate

    def record_arrival(self, frame_index: int, frame_count: int, arrival_time: float, is_contiguous: bool) -> float:
        """Update the jitter and the deadlines, and return the packet's delay.

        `is_contiguous` means that `frame_index` is the next expected index.
        """
        transit = arrival_time - (frame_index - self._origin_index) / self.rate
        previous_transit, self._last_transit = self._last_transit, transit
        if not math.isnan(previous_transit):
            self._stats.jitter += _JITTER_GAIN * (abs(transit - previous_transit) - self._stats.jitter)
            if not is_contiguous and transit < self._min_transit - 2 * frame_count / self.rate:
                # Clamp the outlier, so that one wrong frame index does not make all later packets late.
                transit = min(max(transit, previous_transit), self._min_transit)
        self._min_transit = self._transits.add_value(arrival_time, transit)
        is_restarting = arrival_time < self._restart_time + TRANSIT_WINDOW_SECONDS
        self.backlog_seconds = self._restart_transit - self._min_transit if is_restarting else 0.0
        if self._policy.latency_seconds is None:
            delay = max(transit - self._min_transit, self.backlog_seconds)  # a pause is no delay, but a backlog is
            self._adapt_latency(arrival_time, delay, frame_count / self.rate, is_restarting)
        else:
            self._offset = self._target_offset = self._min_transit + self._policy.latency_seconds
        self._last_arrival_time = arrival_time
        self._stats.latency = self.latency_seconds = self._policy.latency_seconds or self._offset - self._min_transit
        return transit - self._min_transit

    def increase_latency(self, min_frames: int) -> int:
        """Step the latency up to its target if it is at least `min_frames` below it.

        Return the increase in frames, which the caller must insert as concealment.
        """
        deficit_frames = (self._target_offset - self._offset) * self.rate
        if not deficit_frames >= min_frames:
            return 0
        self._offset += int(deficit_frames) / self.rate
        return int(deficit_frames)

    def _adapt_latency(self, arrival_time: float, delay: float, packet_seconds: float, is_restarting: bool) -> None:
        """Update the target of the automatic latency with one packet's `delay`, and move the latency towards it."""
        if math.isnan(self._last_arrival_time):
            delay = _INITIAL_DELAY_SECONDS
        peak_delay = -self._negated_delays.add_value(arrival_time, -delay)
        self._target_offset = (
            self._min_transit
            + min(_DELAY_SAFETY_FACTOR * peak_delay, _MAX_AUTO_LATENCY_SECONDS)
            + packet_seconds
            + _LOOKAHEAD_SECONDS
        )
        error = self._target_offset - self._offset
        if is_restarting or abs(error) > _MAX_AUTO_LATENCY_SECONDS or (error > 0 and self._policy.sink_type != "card"):
            self._offset = self._target_offset
        else:  # a device needs continuous deadlines: its resampler tracks the slew, and `increase_latency` adds frames
            self._offset += math.copysign(
                min(abs(error), _MAX_SLEW_RATE * (arrival_time - self._last_arrival_time)), error
            )
