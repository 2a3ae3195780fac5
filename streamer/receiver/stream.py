"""The receiver of one stream, across every restart of its sender."""

import logging
import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from enum import Enum, auto
from typing import Any

from streamer import limits
from streamer.errors import InputError, escape_text
from streamer.receiver.concealer import Concealer
from streamer.receiver.config import PLACEHOLDER_RATE
from streamer.receiver.dropouts import DropoutFlagger
from streamer.receiver.jitter_buffer import JitterBuffer
from streamer.receiver.playout_clock import PlayoutPolicy
from streamer.receiver.probation import Candidate, Probation
from streamer.receiver.stats import StreamStats
from streamer.repair.reconstructor import Reconstructor, create_live_profile
from streamer.types import Block, Packet

log = logging.getLogger(__name__)

_MAX_LOGGED_ERRORS = 3  # distinct error messages; after that, malformed packets are only counted
_MAX_ENDED_SESSIONS = 16  # kept so that their delayed packets count as late, and do not start a new session


class SessionEnd(Enum):
    """The reason that a session ended. It is yielded after the session's last block."""

    CLOSED = auto()
    """The sender sent a closing packet."""
    REPLACED = auto()
    """Another session started."""
    INTERRUPTED = auto()
    """The stream resumed in another session, after an outage that is too long to write."""
    STOPPED = auto()
    """The receiver was stopped."""


type ReceiverOutputs = Iterator[Block | SessionEnd]


class StreamReceiver:
    """Reorders and repairs one stream. If `profile` is None, frames are reordered but not repaired.

    If `has_session_ids`, a first packet that is not an opening waits for a second one, so that a stray packet does not
    determine the output's layout. A socket does not wait, because it can carry any sequence of sessions.

    A method that returns `ReceiverOutputs` yields the output that is due by its time argument. It is lazy, so the
    caller must exhaust the iterator. Times are in seconds, and must not decrease from one call to the next.
    """

    def __init__(
        self, policy: PlayoutPolicy, profile: str | None, settings: Mapping[str, Any], has_session_ids: bool
    ) -> None:
        if profile is not None:  # validate `settings` before any socket or file is opened
            create_live_profile(profile, {"rate": PLACEHOLDER_RATE, **settings})
        self.stats = StreamStats()
        self.has_closed = False
        """Whether any session has ended with `SessionEnd.CLOSED`."""
        self.last_delay_seconds = math.nan
        """The last packet's transit time beyond the minimum, in seconds. NaN unless it was a clocked packet."""
        self._policy, self._probation = policy, Probation(self.stats, self.report_malformed)
        self._confirms_first_packet = has_session_ids and policy.sink_type != "socket"
        self._profile, self._settings = profile, settings
        self._dropout_flagger = DropoutFlagger(profile, settings)
        self._session: JitterBuffer | None = None
        self._concealer: Concealer | None = None
        self._ended_sessions: deque[JitterBuffer] = deque(maxlen=_MAX_ENDED_SESSIONS)
        self._logged_errors, self._end_reason = set[str](), SessionEnd.STOPPED
        self.layout_error: InputError | None = None
        """The profile's reason for the last session that it rejected."""
        self.first_error_text = ""
        """Why the first malformed packet was rejected."""

    def compile_kernels(self) -> None:
        """Compile the profile's kernels now, so that compilation delays no packet."""
        if self._profile is not None:  # without the settings, which may refer to channel names that only a packet gives
            Reconstructor(self._profile, rate=PLACEHOLDER_RATE)

    def insert_packet(self, packet: Packet, arrival_time: float) -> ReceiverOutputs:
        """Yield the output that is due by `arrival_time`, computed without `packet`, and then insert `packet`."""
        self.last_delay_seconds = math.nan
        packet = self._dropout_flagger.flag_packet(packet)
        if self.get_next_deadline() <= arrival_time:
            yield from self.advance_clock(arrival_time)
        if candidate := self._route_packet(packet, arrival_time):
            yield from self._start_session(candidate)
        if packet.is_closing and self.layout_error and not self.stats.sessions:
            self.has_closed = True  # the only sender was rejected and has closed: a run to a file would never end
            yield SessionEnd.CLOSED

    def advance_clock(self, now: float) -> ReceiverOutputs:
        """Yield every block that is due by `now`, and a `SessionEnd` after each session that has finished."""
        while (successor := self._probation.successor) and (start_time := self._get_start_time(successor)) <= now:
            yield from self._release_frames(start_time)
            yield from self._start_session(successor)
        yield from self._release_frames(now)

    def get_next_deadline(self) -> float:
        """Return the time at which to call `advance_clock`, or infinity if another packet must arrive first."""
        session, successor = self._session, self._probation.successor
        deadline = session.get_next_deadline() if session else math.inf
        return min(deadline, self._get_start_time(successor)) if successor else deadline

    def end_session(self, now: float) -> ReceiverOutputs:
        """Yield all buffered frames, including those of a sender that was about to replace the current one."""
        yield from self.advance_clock(now)
        while (successor := self._probation.successor) and not successor.is_concurrent:
            yield from self._start_session(successor)
        if not self.stats.sessions and self._probation.candidates:  # a single packet is the whole stream
            yield from self._start_session(self._probation.candidates[-1])
        self._probation.discard_packets()
        yield from self._stop_session(SessionEnd.STOPPED)

    def get_stats(self, include_self_check: bool = False) -> dict[str, Any]:
        """Return the current statistics. The self-check is slow, so set `include_self_check` only when a run ends."""
        self_check = self._concealer.run_self_check() if include_self_check and self._concealer else None
        return asdict(self.stats) | ({"self_check": self_check} if self_check else {})

    def _route_packet(self, packet: Packet, arrival_time: float) -> Candidate | None:
        """Insert `packet` in the session that expects it, or put it on probation.

        Return a candidate whose session must start immediately, if there is one.
        """
        session, probation = self._session, self._probation
        if session and session.is_expected(packet, arrival_time):
            self._accept_packet(session, packet, arrival_time)
        elif ended_session := next(
            (session for session in self._ended_sessions if session.is_expected(packet, arrival_time)), None
        ):
            self.last_delay_seconds = ended_session.insert_packet(packet, arrival_time)
        # A closing packet alone is from a sender that ended as we connected.
        elif session or not packet.is_closing or probation.find_candidate(packet):
            candidate = probation.submit_packet(packet, arrival_time, session)
            if session is None:
                is_trusted = packet.is_opening or not self._confirms_first_packet
                return candidate if (candidate.pair or is_trusted) and not candidate.is_concurrent else None
            if candidate.pair and session.is_within_outage_limit(candidate.pair[0].packet, arrival_time):
                for held in probation.take_pair(candidate):
                    self.last_delay_seconds = session.insert_packet(held.packet, arrival_time)
                probation.recheck_packets(session, arrival_time)
            elif candidate.pair and (not session.is_clocked or candidate.byte_count > limits.MAX_QUEUE_BYTES):
                return candidate
        return None

    def _accept_packet(self, session: JitterBuffer, packet: Packet, arrival_time: float) -> None:
        self.last_delay_seconds = session.insert_packet(packet, arrival_time)
        if self._probation.candidates:
            self._probation.recheck_packets(session, arrival_time)

    def _get_start_time(self, successor: Candidate) -> float:
        """Return the time at which `successor` replaces the current session, unless that receives a newer packet."""
        timeout_time = self._session.get_timeout_time(successor.first_arrival_time) if self._session else -math.inf
        return max(timeout_time, successor.earliest_start_time)

    def _start_session(self, candidate: Candidate) -> ReceiverOutputs:
        """Replace the current session with one of the packets of `candidate`, if the profile supports their layout."""
        self._probation.remove_candidate(candidate)
        trusted_packets = candidate.pair or candidate.packets[-1:]
        first_packet, first_arrival_time, _ = trusted_packets[0]
        try:
            concealer = Concealer(self._profile, self._settings, first_packet.block.layout, self.stats)
        except InputError as error:
            self.layout_error = error
            self.report_malformed(error, sum(not held.packet.is_closing for held in candidate.packets))
            return
        previous = self._session
        if previous and previous.count_long_outage(first_packet, first_arrival_time):
            previous = None
            yield from self._stop_session(SessionEnd.INTERRUPTED)
        yield from self._stop_session(SessionEnd.REPLACED)
        self._session = session = JitterBuffer(first_packet, self._policy, self.stats, previous)
        self._concealer = concealer
        self.stats.sessions += 1
        for held in candidate.packets:
            if any(held is trusted for trusted in trusted_packets):
                self._accept_packet(session, held.packet, held.arrival_time)
            else:
                self._route_packet(held.packet, held.arrival_time)

    def _stop_session(self, reason: SessionEnd) -> ReceiverOutputs:
        if self._session is not None:
            self._end_reason = reason
            self._session.stop_waiting()
            yield from self._release_frames(math.inf)

    def _release_frames(self, now: float) -> ReceiverOutputs:
        """Yield the current session's blocks that are due by `now`, and then a `SessionEnd` if it has finished."""
        session, concealer = self._session, self._concealer
        if session is None or concealer is None:
            return
        while session.get_next_deadline() <= now:
            if session.is_finished:
                self._ended_sessions.appendleft(session)
                self._session, self.has_closed = None, self.has_closed or session.is_closed
                yield SessionEnd.CLOSED if session.is_closed else self._end_reason
                return
            if step := session.release_frames():
                yield concealer.conceal_step(step)

    def report_malformed(self, error: Exception, packet_count: int = 1) -> None:
        """Count `packet_count` malformed packets, and log `error` if it is one of the first few distinct ones."""
        self.stats.packets_malformed += packet_count
        self.first_error_text = self.first_error_text or escape_text(str(error))
        if (
            len(self._logged_errors) < _MAX_LOGGED_ERRORS
            and (error_text := escape_text(str(error))) not in self._logged_errors
        ):
            self._logged_errors.add(error_text)
            log.warning("ignoring a packet: %s", error_text)
