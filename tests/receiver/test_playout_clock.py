"""Deadlines, for a session that starts far from frame 0 and a receiver's clock that starts far from time 0."""

import numpy as np
import pytest

from streamer.receiver.playout_clock import PlayoutClock, PlayoutPolicy
from streamer.receiver.stats import StreamStats

RATE, PACKET_FRAMES, ORIGIN_INDEX, START_TIME = 1000, 10, 70_000, 500.0


def make_clock(delays, latency, sink_type="socket"):
    """Return a clock and its stats after it has recorded consecutive packets with `delays`, in seconds."""
    clock = PlayoutClock(RATE, ORIGIN_INDEX, PlayoutPolicy(latency, sink_type), stats := StreamStats())
    for number, delay in enumerate(delays):
        clock.record_arrival(
            ORIGIN_INDEX + number * PACKET_FRAMES,
            PACKET_FRAMES,
            START_TIME + number * PACKET_FRAMES / RATE + delay,
            is_contiguous=True,
        )
    return clock, stats


def test_deadline_and_delay_are_relative_to_minimum_transit():
    clock, _ = make_clock([0.007, 0.002, 0.009], 0.05)
    assert clock.get_deadline(ORIGIN_INDEX + 300) == pytest.approx(START_TIME + 0.3 + 0.002 + 0.05, abs=1e-9)
    assert clock.compute_delay(ORIGIN_INDEX + 300, START_TIME + 0.31) == pytest.approx(0.008)


def test_jitter_matches_rfc_3550():
    delays, jitter = np.random.default_rng(0).uniform(0, 0.009, 50), 0.0
    for difference in np.diff(delays):
        jitter += (abs(difference) - jitter) / 16
    assert make_clock(delays, 0.05)[1].jitter == pytest.approx(jitter)


def test_auto_latency_is_scaled_peak_delay_plus_one_packet_plus_three_milliseconds():
    clock, stats = make_clock([0, 0, 0.04, 0.031, 0.022, 0.013, 0.004, 0], None)
    assert stats.latency == pytest.approx(1.25 * 0.04 + 0.013)
    assert clock.get_deadline(ORIGIN_INDEX) == pytest.approx(START_TIME + stats.latency, abs=1e-9)


def test_auto_latency_decreases_by_one_millisecond_per_second():
    initial_latency = make_clock([0], None)[1].latency
    assert make_clock([0] * 2300, None)[1].latency == pytest.approx(initial_latency - 0.003, abs=2e-5)


def test_increase_latency_returns_the_deficit_in_frames_for_a_device():
    clock, stats = make_clock([0, 0.06], None, "card")
    old_deadline, deficit_frames = clock.get_deadline(ORIGIN_INDEX), int(RATE * (1.25 * 0.06 + 0.013 - stats.latency))
    assert (
        clock.increase_latency(deficit_frames + 1),
        clock.increase_latency(PACKET_FRAMES),
        clock.increase_latency(1),
    ) == (0, deficit_frames, 0)
    assert clock.get_deadline(ORIGIN_INDEX) == pytest.approx(old_deadline + deficit_frames / RATE, abs=1e-9)


@pytest.mark.parametrize(
    ("is_contiguous", "early_seconds", "expected_shift"), [(True, 0.05, 0.05), (False, 0.015, 0.015), (False, 0.025, 0)]
)
def test_packet_after_a_gap_lowers_minimum_transit_by_at_most_two_packets(is_contiguous, early_seconds, expected_shift):
    clock, _ = make_clock([0, 0], 0.05)
    clock.record_arrival(ORIGIN_INDEX + 100, PACKET_FRAMES, START_TIME + 0.1 - early_seconds, is_contiguous)
    assert clock.get_deadline(ORIGIN_INDEX) == pytest.approx(START_TIME + 0.05 - expected_shift, abs=1e-9)
