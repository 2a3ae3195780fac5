"""Measures the time that RTP timestamps omit, so that a file is as long as the call.

A sender's timestamp may stand still during a pause, and a new session's timestamps have no relation to the last one's.
Only the arrival times then show how long the pause was: the transit time (see `playout_clock`) steps up by that much.
A delay in the network causes such a step too, but the packets after it catch up. The step is therefore measured with
the minimum transit time of the next second. A pause never makes the file longer than the time that has elapsed.
"""

import math
from collections import deque
from collections.abc import Sequence

from streamer.receiver.packet_buffer import BufferedPacket
from streamer.receiver.playout_clock import TRANSIT_WINDOW_SECONDS

_MIN_MARKED_PAUSE_SECONDS = 0.015  # at a marker bit or a new session; a smaller step is jitter
_MIN_UNMARKED_PAUSE_SECONDS = 0.5  # a smaller step is taken to be a slower route, which interrupts no audio
_MIN_CATCH_UP_SECONDS = 0.1  # a larger fall of the transit time shows that the packets were delayed


class PauseDetector:
    """Follows one session's packets in sequence order. `previous` is the detector of the session before it, if any."""

    def __init__(self, rate: float, packet_frames: int, previous: PauseDetector | None) -> None:
        self._rate, self._end_index = rate, 0
        self._recent_transits = deque[float](maxlen=math.ceil(TRANSIT_WINDOW_SECONDS * rate / packet_frames))
        self._real_time_transit = math.nan  # that of a packet that arrives when the file's length is the elapsed time
        self._catch_up_time = -math.inf  # when the transit time was last found to be falling
        self._measured_packet: BufferedPacket | None = None
        self._previous_end_times = previous._get_end_times() if previous else None

    def is_candidate(self, packet: BufferedPacket) -> bool:
        """Return whether `packet`, the next one, needs `measure_pause` before it is recorded."""
        if not self._recent_transits:
            return self._previous_end_times is not None
        step = packet.arrival_time - packet.start_index / self._rate - self._recent_transits[-1]
        return (
            step > _MIN_MARKED_PAUSE_SECONDS and step > _get_min_pause(packet) and packet is not self._measured_packet
        )

    def get_decision_time(self, packet: BufferedPacket) -> float:
        """Return the time at which to call `measure_pause` for the candidate `packet`."""
        return max(packet.arrival_time, self._catch_up_time) + TRANSIT_WINDOW_SECONDS

    def measure_pause(self, packets: Sequence[BufferedPacket], end_index: int) -> int:
        """Return the number of frames to insert between the frames so far, which end at `end_index`, and `packets`.

        If the transit time is still falling, return 0 and postpone the decision. `packets[0]` then remains a candidate.
        """
        packet, decision_time = packets[0], self.get_decision_time(packets[0])
        midpoint_time = decision_time - TRANSIT_WINDOW_SECONDS / 2
        if self._previous_end_times is not None:
            self._real_time_transit, recent_transit = (
                time - end_index / self._rate for time in self._previous_end_times
            )
            self._recent_transits.append(recent_transit)
            self._previous_end_times, packet.may_follow_pause = None, True
        transit, earlier_transit = (
            min(self._compute_transit(other) for other in packets if other.arrival_time <= end_time)
            for end_time in (decision_time, midpoint_time)
        )
        # Packets that end in a burst may have been delayed by more than they could catch up.
        ends_in_burst = self._compute_transit(packet) - transit > _MIN_CATCH_UP_SECONDS and not any(
            midpoint_time < other.arrival_time <= decision_time for other in packets
        )
        pause_seconds = transit - max(self._real_time_transit, min(self._recent_transits))
        is_pause = pause_seconds > _get_min_pause(packet) and (packet.may_follow_pause or not ends_in_burst)
        if is_pause and earlier_transit - transit > _MIN_CATCH_UP_SECONDS:
            self._catch_up_time = decision_time
            return 0
        self._measured_packet = packet
        if not is_pause:
            return 0
        self._real_time_transit += pause_seconds
        self._recent_transits.clear()
        return round(pause_seconds * self._rate)

    def record_packet(self, packet: BufferedPacket) -> None:
        transit = packet.arrival_time - packet.start_index / self._rate
        if math.isnan(self._real_time_transit):
            self._real_time_transit = transit
        self._recent_transits.append(transit)
        self._end_index = packet.end_index

    def _compute_transit(self, packet: BufferedPacket) -> float:
        return packet.arrival_time - packet.start_index / self._rate

    def _get_end_times(self) -> tuple[float, float]:
        """Return when a packet that followed the last one would arrive: in real time, and at the recent transit time."""
        end_seconds = self._end_index / self._rate
        return self._real_time_transit + end_seconds, min(self._recent_transits) + end_seconds


def _get_min_pause(packet: BufferedPacket) -> float:
    return _MIN_MARKED_PAUSE_SECONDS if packet.may_follow_pause else _MIN_UNMARKED_PAUSE_SECONDS
