"""Jitter buffer behaviour for a clocked stream. Packets last 10 ms, and the latency is 50 ms."""

import numpy as np
import pytest

from streamer.flags import FILLED, UNFILLED
from streamer.receiver.stream import SessionEnd
from streamer.types import Layout, Message
from tests.receiver.harness import (
    PACKET_FRAMES,
    RATE,
    ReceiverHarness,
    make_closing_packet,
    make_opening_packet,
    make_packet,
)


def test_frame_is_released_at_stream_time_plus_minimum_transit_plus_latency():
    harness = ReceiverHarness().run_arrivals(
        (7.003, make_packet(0)),
        (7.011, make_packet(1)),
        (7.030, make_packet(2)),
        (7.031, make_closing_packet(3)),
        (9, make_closing_packet(3)),
    )
    assert [time for time, _ in harness.events[:3]] == pytest.approx([7.051, 7.061, 7.071])
    assert [block.deadline for block in harness.blocks] == pytest.approx([7.051, 7.061, 7.071])
    assert harness.events[3][1] is SessionEnd.CLOSED


def test_lost_packet_is_counted_and_flagged():
    harness = ReceiverHarness().run_arrivals(0, 1, 3, 4, 7)
    harness.assert_aligned(80)
    assert harness.flagged_packet_numbers == [2, 5, 6]
    assert (harness.stats.packets_received, harness.stats.packets_lost, harness.stats.packets_late) == (5, 3, 0)


@pytest.mark.parametrize(("sink_type", "arrival_time"), [("socket", 0.071), ("file", 0.081)])
def test_late_packet_is_counted_separately_from_lost_and_not_played(sink_type, arrival_time):
    harness = ReceiverHarness(sink_type=sink_type).run_arrivals(0, 1, (arrival_time, make_packet(2)), *range(3, 12))
    harness.assert_aligned(120)
    assert harness.flagged_packet_numbers == [2]
    assert (harness.stats.packets_late, harness.stats.packets_lost, harness.stats.packets_received) == (1, 0, 12)
    assert harness.stats.latency_needed == pytest.approx(0.051)


def test_packet_just_before_its_deadline_is_played():
    harness = ReceiverHarness().run_arrivals(0, 1, (0.069, make_packet(2)), *range(3, 12))
    assert harness.flagged_packet_numbers == []
    assert (harness.stats.packets_reordered, harness.stats.packets_late) == (1, 0)


@pytest.mark.parametrize("sink_type", ["file", "pipe"])
def test_packet_that_nothing_overtook_is_never_late(sink_type):
    harness = ReceiverHarness(sink_type=sink_type).run_arrivals(0, 1, (0.2, make_packet(2)), (0.201, make_packet(3)))
    harness.assert_aligned(40)
    assert (harness.flagged_packet_numbers, harness.stats.packets_late) == ([], 0)


def test_second_packet_of_a_gap_is_played_if_it_meets_its_own_deadline():
    harness = ReceiverHarness(profile="sensors").run_arrivals(*range(10), (0.155, make_packet(11)), *range(12, 25))
    harness.assert_aligned(250)
    assert (harness.flagged_packet_numbers, harness.stats.packets_late) == ([10], 0)
    assert not harness.output.std[110:].any()


def test_duplicate_is_counted_and_played_once():
    harness = ReceiverHarness().run_arrivals(0, 1, 1, *range(2, 12), (0.11, make_packet(0)))
    harness.assert_aligned(120)
    assert (harness.stats.packets_duplicated, harness.stats.packets_received, harness.stats.packets_late) == (2, 12, 0)


def test_sequence_numbers_wrap():
    harness = ReceiverHarness().run_arrivals(*[(n / 100, make_packet(n, sequence_number=n - 3)) for n in (0, 1, 4, 5)])
    harness.assert_aligned(60)
    assert (harness.stats.packets_lost, harness.stats.sessions) == (2, 1)


def test_frames_lost_at_either_end_of_a_session_are_written_and_flagged():
    harness = ReceiverHarness(sink_type="file", profile="sensors").run_arrivals(
        (0, make_opening_packet()), 1, 2, (0.05, make_closing_packet(5)), (1, make_closing_packet(5))
    )
    harness.assert_aligned(50)
    assert harness.output.flags[::PACKET_FRAMES, 0].tolist() == [UNFILLED, 0, 0, UNFILLED, UNFILLED]
    assert (harness.stats.packets_lost, harness.stats.packets_malformed) == (3, 0)


def test_receiver_joining_mid_stream_starts_at_its_earliest_packet():
    harness = ReceiverHarness(sink_type="file").run_arrivals((5.012, make_packet(500)), 501, 502)
    assert harness.output.samples[:, 0].tolist() == list(range(5001, 5031))
    assert harness.stats.packets_lost == 0


def test_live_sink_gets_bounded_concealment_when_packets_stop():
    harness = ReceiverHarness(profile="sensors")
    for number in range(10):
        harness.deliver_at(number / 100, make_packet(number))
    harness.advance_to(60)
    assert harness.output.flags[100:, 0].tolist() == [FILLED] * 20 + [UNFILLED] * (RATE - 20)


def test_file_gets_no_frames_that_were_never_sent():
    harness = ReceiverHarness(sink_type="file")
    harness.deliver_at(0, make_packet(0))
    harness.advance_to(60)
    harness.end_session().assert_aligned(PACKET_FRAMES)


@pytest.mark.parametrize("pause_seconds", [0.3, 0.99, 1.01, 30])
def test_sender_pause_loses_no_frames_to_a_file(pause_seconds):
    harness = ReceiverHarness(1.0, "file").run_arrivals(
        *range(200), *[(n / 100 + pause_seconds, make_packet(n)) for n in range(200, 400)]
    )
    harness.assert_aligned(4000)
    assert harness.flagged_packet_numbers == []


@pytest.mark.parametrize("drift", [-500e-6, 500e-6])
def test_latency_stays_constant_when_sender_clock_drifts(drift):
    arrivals = [(n / 100 * (1 + drift), make_packet(n)) for n in range(20_000)]
    harness = ReceiverHarness().run_arrivals(*arrivals)
    assert harness.events[19_900][0] - arrivals[19_900][0] == pytest.approx(0.05, abs=1e-3)
    assert harness.stats.packets_late == 0


def test_outage_is_output_as_a_gap_that_preserves_alignment():
    harness = ReceiverHarness(sink_type="file").run_arrivals(0, 1, 50_000, 50_001)
    harness.assert_aligned(500_020)
    assert harness.stats.packets_lost == 49_998


@pytest.mark.parametrize(("arrival_time", "late_count"), [(0.125, 1), (0.065, 0)])
def test_sender_restart_starts_a_session_once_the_old_one_has_timed_out(arrival_time, late_count):
    restart_arrivals = [(0.03 + n / 100, make_packet(n, session_id=2)) for n in range(4)]
    harness = ReceiverHarness(sink_type="file").run_arrivals(0, 2, *restart_arrivals, (arrival_time, make_packet(1)))
    assert [output for _, output in harness.events if isinstance(output, SessionEnd)] == [
        SessionEnd.REPLACED,
        SessionEnd.STOPPED,
    ]
    assert harness.output.samples[30:, 0].tolist() == list(range(1, 41))
    assert (harness.stats.sessions, harness.stats.packets_late, harness.stats.packets_malformed) == (2, late_count, 0)


def test_channel_count_change_flushes_and_starts_a_session():
    stereo = Layout(2, np.dtype(float), RATE)
    harness = ReceiverHarness(profile="sensors").run_arrivals(
        0, 1, *[(n / 100, make_packet(n, layout=stereo)) for n in (2, 3, 4)]
    )
    assert [block.samples.shape for block in harness.blocks] == [(PACKET_FRAMES, 1)] * 2 + [(PACKET_FRAMES, 2)] * 3


OUTLIER_PACKETS = {
    "index far ahead": make_packet(15, frame_index=10**15),
    "index far behind": make_packet(15, frame_index=-(10**15)),
    "index slightly ahead": make_packet(15, frame_index=200),
    "index slightly behind": make_packet(15, frame_index=100),
    "index and sequence ahead": make_packet(400),
    "sequence": make_packet(15, sequence_number=10**9),
    "session": make_packet(15, session_id=99),
    "rate": make_packet(15, layout=Layout(1, np.dtype(float), 1e8)),
    "channel count": make_packet(15, layout=Layout(999, np.dtype(float), RATE)),
    "closing packet": make_closing_packet(10**7),
    "invalid bytes": Message("s", b"\x80\x04 not a packet"),
}


@pytest.mark.parametrize("outlier_name", OUTLIER_PACKETS)
def test_one_outlier_packet_is_counted_and_has_no_other_effect(outlier_name):
    packet_numbers = [n for n in range(30) if n != 20]
    baseline, with_outlier = (
        ReceiverHarness(profile="sensors").run_arrivals(*packet_numbers),
        ReceiverHarness(profile="sensors").run_arrivals(*packet_numbers, (0.145, OUTLIER_PACKETS[outlier_name])),
    )
    np.testing.assert_array_equal(with_outlier.output.samples, baseline.output.samples)
    assert [time for time, _ in with_outlier.events] == [time for time, _ in baseline.events]
    baseline.stats.packets_malformed = 1
    assert with_outlier.stats == baseline.stats


def test_one_early_frame_index_does_not_make_later_packets_late():
    assert ReceiverHarness(0.02).run_arrivals(*range(40), (0.105, make_packet(18))).stats.packets_late == 0


def test_jump_beyond_outage_limit_starts_a_session_instead_of_a_gap():
    harness = ReceiverHarness(sink_type="file").run_arrivals(
        0, 1, (0.02, make_packet(10**9)), (0.03, make_packet(10**9 + 1))
    )
    assert (len(harness.output), harness.stats.sessions, harness.stats.long_outages) == (40, 2, 1)
    assert harness.stats.packets_lost == 10**9 - 2
    assert next(output for _, output in harness.events if isinstance(output, SessionEnd)) is SessionEnd.INTERRUPTED


def make_jittered_arrivals(packet_count, get_max_jitter):
    rng = np.random.default_rng(0)
    return [(n / 100 + rng.uniform(0, get_max_jitter(n)), make_packet(n)) for n in range(packet_count)]


def test_auto_latency_increases_with_jitter_and_decreases_afterwards():
    arrivals = make_jittered_arrivals(12_000, lambda n: 0.08 if 500 < n < 1500 else 0.001)
    during_jitter, after_jitter = (
        ReceiverHarness(None).run_arrivals(*arrivals[:1500]),
        ReceiverHarness(None).run_arrivals(*arrivals),
    )
    assert 0.08 < during_jitter.stats.latency < 0.13
    assert after_jitter.stats.latency < 0.04
    assert after_jitter.stats.packets_late < 10


def test_auto_latency_on_a_device_increases_by_concealment_with_continuous_deadlines():
    harness = ReceiverHarness(None, "card").run_arrivals(
        *make_jittered_arrivals(1500, lambda n: 0.08 if n > 500 else 0.001)
    )
    blocks = harness.blocks[:-20]
    deadline_errors = np.diff([block.deadline for block in blocks]) - [len(block) / RATE for block in blocks[:-1]]
    assert np.abs(deadline_errors).max() < 1e-4
    assert len(harness.output) == 15_000 + harness.stats.inserted_samples_for_deceleration > 15_050


def test_packet_after_suppressed_silence_is_accepted_immediately():
    harness = ReceiverHarness().run_arrivals(
        0, 1, (0.3, make_packet(30, sequence_number=2)), (9, make_closing_packet(0, session_id=5))
    )
    assert harness.output.samples[300:310, 0].tolist() == list(range(301, 311))
    assert harness.stats.packets_lost == harness.stats.packets_late == 0


@pytest.mark.parametrize("sink_type", ["socket", "card"])
@pytest.mark.parametrize("stall_seconds", [0.3, 3])
def test_backlog_is_dropped_and_counted_so_that_the_latency_returns_to_its_setting(sink_type, stall_seconds):
    arrivals = [(max(n / 100, 0.2 + stall_seconds) if n >= 20 else n / 100, make_packet(n)) for n in range(500)]
    harness = ReceiverHarness(sink_type=sink_type).run_arrivals(*arrivals)
    output, stats = harness.output, harness.stats
    assert np.count_nonzero(output.flags == 0) + stats.frames_dropped == 5000 and stats.packets_late == 0
    assert stats.frames_dropped == pytest.approx((stall_seconds - 0.05) * RATE, abs=PACKET_FRAMES)
    assert stats.latency_needed == pytest.approx(stall_seconds)
    assert harness.blocks[-1].deadline == pytest.approx(4.99 + 0.05)


def test_auto_latency_increases_after_a_backlog_but_not_after_a_pause():
    pause, backlog = (
        ReceiverHarness(None, "card").run_arrivals(*range(20), *[(get_time(n), make_packet(n)) for n in range(20, 99)])
        for get_time in (lambda n: n / 100 + 0.3, lambda n: max(n / 100, 0.5))
    )
    assert pause.stats.latency < 0.04 and 0.3 < backlog.stats.latency < 0.4
    assert pause.stats.frames_dropped == backlog.stats.frames_dropped == 0


def test_concealment_step_count_is_bounded_for_one_frame_packet_at_maximum_rate():
    harness = ReceiverHarness()
    harness.deliver_at(0, make_packet(0, frame_count=1, layout=Layout(1, np.dtype(float), 1e8)))
    harness.advance_to(60)
    assert len(harness.events) < 5000


def test_auto_latency_without_jitter_converges_to_one_packet_plus_three_milliseconds():
    assert ReceiverHarness(None).run_arrivals(*range(6000)).stats.latency == pytest.approx(0.013, abs=1e-4)


def test_packet_beyond_reorder_window_is_discarded_when_next_packet_arrives():
    harness = ReceiverHarness(1.0, "file")
    for arrival in [
        (0, make_opening_packet()),
        (0, make_packet(0)),
        (0.005, make_packet(10_000)),
        (0.01, make_packet(1)),
    ]:
        harness.deliver_at(*arrival)
    assert harness.stats.packets_malformed == 1


@pytest.mark.parametrize(("latency", "sink_type"), [(0.05, "socket"), (0.05, "card"), (None, "card"), (0.05, "pipe")])
@pytest.mark.parametrize("pause_seconds", [0.07, 0.4, 1.02, 3])
def test_paced_sink_gets_every_frame_after_a_pause(latency, sink_type, pause_seconds):
    harness = ReceiverHarness(latency, sink_type, "sensors").run_arrivals(
        *range(10), *[(n / 100 + pause_seconds, make_packet(n)) for n in range(10, 200)]
    )
    output, stats = harness.output, harness.stats
    assert output.samples[output.flags == 0].tolist() == list(range(1, 2001))
    assert (stats.packets_late, len(output)) == (0, 2000 + stats.inserted_samples_for_deceleration)


def test_live_output_is_continuous_through_a_short_pause():
    harness = ReceiverHarness().run_arrivals(*range(10), *[(n / 100 + 0.334, make_packet(n)) for n in range(10, 50)])
    end_times = [block.deadline + len(block) / RATE for block in harness.blocks[:-1]]
    assert [block.deadline for block in harness.blocks[1:]] == pytest.approx(end_times)
    assert len(harness.output) == 500 + 334


@pytest.mark.parametrize("sink_type", ["file", "pipe", "card"])
@pytest.mark.parametrize("lead_seconds", [0.001, 20])
def test_stray_first_packet_is_not_output(sink_type, lead_seconds):
    stray_packet = make_packet(3, session_id=8, layout=Layout(3, np.dtype(float), RATE))
    harness = ReceiverHarness(sink_type=sink_type).run_arrivals((30 - lead_seconds, stray_packet), *range(3000, 3020))
    assert harness.output.samples[:, 0].tolist() == list(range(30_001, 30_201))
    assert (harness.stats.sessions, harness.stats.packets_malformed) == (1, 1)


def test_second_sender_in_bursts_does_not_replace_the_session():
    other_arrivals = [(0.105 + n // 3 * 0.03, make_packet(n, session_id=2)) for n in range(90)]
    harness = ReceiverHarness(sink_type="file").run_arrivals(*range(100), *other_arrivals)
    harness.assert_aligned(1000)
    assert (harness.stats.sessions, harness.stats.packets_malformed) == (1, 90)
