"""The statistics of one stream. Field names follow W3C's WebRTC statistics where an equivalent exists."""

from dataclasses import dataclass


@dataclass(slots=True)
class StreamStats:
    """Every packet sent is counted as either received or lost. Times are in seconds."""

    packets_received: int = 0
    """Distinct packets that arrived, late ones included."""
    packets_lost: int = 0
    """Packets that never arrived."""
    packets_late: int = 0
    """Packets that arrived after their deadline, and were not played."""
    packets_duplicated: int = 0
    packets_reordered: int = 0
    packets_malformed: int = 0
    """Packets that violated the format or a limit, or matched no session."""
    packets_discarded: int = 0
    """Packets dropped because the input queue or the socket's buffer was full. They also count as lost."""
    sessions: int = 0
    long_outages: int = 0
    """Outages that were too long to write. Each starts a new session, and a new file."""
    frames: int = 0
    """Frames passed to the output."""
    frames_dropped: int = 0
    """Frames of a backlog that a socket or an audio device did not get, so that the latency returned to its setting."""
    frames_inserted: int = 0
    """Frames that `insert_missing` added at gaps in the timestamps."""
    samples_filled: int = 0
    samples_unfilled: int = 0
    samples_blended: int = 0
    inserted_samples_for_deceleration: int = 0
    """Concealment samples played to an audio device while its latency increased or its sender paused."""
    long_intervals: int = 0
    """Isolated long intervals in the instrument's own timestamps."""
    backward_steps: int = 0
    time_jumps: int = 0
    """Timestamps that differ from the previous one by more than a day."""
    jitter: float = 0.0
    """Interarrival jitter, as RFC 3550 defines it."""
    latency: float = 0.0
    latency_needed: float = 0.0
    """The minimum latency at which every late packet would have met its deadline."""
