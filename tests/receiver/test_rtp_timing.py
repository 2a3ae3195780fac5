"""RTP is played whatever its timestamps do, and a file of it is as long as the call. Packets last 10 ms by default."""

import numpy as np
import pytest

from streamer.receiver.stream import SessionEnd
from streamer.types import Message
from streamer.wire.rtp.datagram import RtpPacket
from tests.receiver.harness import ReceiverHarness

RATE, PACKET_FRAMES = 12_000, 120


def make_arrivals(
    numbers,
    delay=0.0,
    timestamp_offset=0,
    sequence_offset=0,
    ssrc=5,
    port=4000,
    marks_first=False,
    frames=PACKET_FRAMES,
):
    """Return the packets `numbers` of a ramp, each `delay` after its stream time. A callable is given the number."""
    arrivals = []
    for number in numbers:
        seconds, ticks = (value(number) if callable(value) else value for value in (delay, timestamp_offset))
        payload = (np.arange(number * frames, (number + 1) * frames) % 30_000).astype(">i2").tobytes()
        header = (number + sequence_offset) % 2**16, (number * frames + ticks) % 2**32, ssrc
        rtp = RtpPacket(100, *header, payload, marks_first and not arrivals)
        arrivals.append((number * frames / RATE + seconds, Message("", rtp.to_bytes(), f"127.0.0.1:{port}")))
    return arrivals


def receive_arrivals(*arrivals, sink_type="file", latency=1.0):
    return ReceiverHarness(latency, sink_type, format="rtp", format_query={"rate": str(RATE)}).run_arrivals(*arrivals)


def get_gaps(harness, frame_count):
    """Assert that the ramp's `frame_count` frames were all output, and return each gap's start and length in seconds."""
    output = harness.output
    np.testing.assert_array_equal(output.samples[output.flags == 0], np.arange(frame_count) % 30_000)
    edges = np.flatnonzero(np.diff(output.flags[:, 0] > 0, prepend=False, append=False)).reshape(-1, 2)
    return [(start / RATE, (stop - start) / RATE) for start, stop in edges.tolist()]


@pytest.mark.parametrize("sink_type", ["file", "socket"])
@pytest.mark.parametrize("frames", [2, PACKET_FRAMES])
def test_timestamp_jitter_with_reordering_and_loss_shifts_no_sample(sink_type, frames):
    rng = np.random.default_rng(0)
    numbers = [number for number in range(200) if number % 50 != 25]
    arrivals = make_arrivals(
        numbers, lambda _: rng.uniform(0, 0.03), lambda _: int(rng.integers(-9, 10)), frames=frames
    )
    harness = receive_arrivals(*arrivals, sink_type=sink_type, latency=0.1)
    output, expected_mask = harness.output, np.arange(200 * frames) // frames % 50 != 25
    np.testing.assert_array_equal(output.flags[:, 0] == 0, expected_mask)
    np.testing.assert_array_equal(output.samples[expected_mask, 0], np.flatnonzero(expected_mask))
    assert (harness.stats.packets_lost, harness.stats.packets_malformed, harness.stats.sessions) == (4, 0, 1)


@pytest.mark.parametrize("timestamp_error", [-3, 3])
def test_packet_fits_a_gap_whose_length_came_from_a_rounded_timestamp(timestamp_error):
    """Packet 20 is lost. At its deadline the gap is concealed up to packet 22, and packet 21 then arrives in time."""
    short_packet = Message("", RtpPacket(100, 2**16 - 1, 2**32 - 7, 5, bytes(14)).to_bytes())
    arrivals = *make_arrivals(range(20)), *make_arrivals([21], 0.045), *make_arrivals(range(22, 30), 0, timestamp_error)
    harness = ReceiverHarness(0.05, "socket", "sensors", format="rtp", format_query={"rate": str(RATE)})
    output = harness.run_arrivals((0, short_packet), *arrivals).output[7:]
    expected = np.delete(np.arange(30 * PACKET_FRAMES), slice(20 * PACKET_FRAMES, 21 * PACKET_FRAMES))
    np.testing.assert_array_equal(output.samples[output.flags == 0], expected)


@pytest.mark.parametrize(("first_number", "delay"), [(300, 0.07), (300, 0.6), (5990, 3)])
def test_late_duplicates_of_small_packets_are_not_a_restart(first_number, delay):
    duplicates = make_arrivals(range(first_number, first_number + 10), delay, frames=2)
    harness = receive_arrivals(*make_arrivals(range(6000), frames=2), *duplicates, latency=0.05)
    assert (get_gaps(harness, 12_000), harness.stats.packets_duplicated, harness.stats.sessions) == ([], 10, 1)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"port": 4002},
        {"ssrc": 6, "sequence_offset": 999, "timestamp_offset": 2**31},
        {"ssrc": 6, "port": 4002},
        {"timestamp_offset": 70 * RATE},
        {"timestamp_offset": -RATE},
        {"sequence_offset": 30_000},
        {"sequence_offset": -150, "timestamp_offset": -150 * PACKET_FRAMES},
    ],
    ids=str,
)
@pytest.mark.parametrize("hold_seconds", [0, 0.7, 40])
def test_file_is_as_long_as_the_call(changes, hold_seconds):
    harness = receive_arrivals(*make_arrivals(range(150)), *make_arrivals(range(150, 300), hold_seconds, **changes))
    assert get_gaps(harness, 300 * PACKET_FRAMES) == [(1.5, hold_seconds)] * bool(hold_seconds)
    assert harness.stats.packets_lost == harness.stats.packets_malformed == harness.stats.packets_duplicated == 0


@pytest.mark.parametrize(("delay", "expected_gaps"), [(0, []), (0.25, [(1, 0.25)])])
def test_timestamp_step_is_silence_only_if_the_arrival_times_show_it(delay, expected_gaps):
    harness = receive_arrivals(*make_arrivals(range(100)), *make_arrivals(range(100, 200), delay, RATE // 4))
    assert get_gaps(harness, 200 * PACKET_FRAMES) == expected_gaps


def test_pauses_between_short_talk_spurts_are_written_despite_jitter():
    rng = np.random.default_rng(0)
    spurts = [
        make_arrivals(range(30 * i, 30 * i + 30), lambda _, i=i: 0.2 * i + rng.uniform(0, 0.03), marks_first=True)
        for i in range(8)
    ]
    gaps = get_gaps(receive_arrivals(*(arrival for spurt in spurts for arrival in spurt)), 240 * PACKET_FRAMES)
    np.testing.assert_allclose(gaps, [(0.3 + 0.5 * i, 0.2) for i in range(7)], atol=0.03)


@pytest.mark.parametrize(
    "get_delay",
    [
        lambda number: 0.3,
        lambda number: max(4 - (number - 100) / 100, 0),
        lambda number: max(2 - (number - 100) / 200, 0),
        lambda number: (number - 100) / 500,
        lambda number: (900 - number) / 100 * (number > 600),
    ],
    ids=["slower route", "burst after a stall", "queue that drains slowly", "slow sender", "stall beyond the end"],
)
def test_delay_inserts_nothing_in_a_file(get_delay):
    harness = receive_arrivals(*make_arrivals(range(100)), *make_arrivals(range(100, 700), get_delay))
    assert get_gaps(harness, 700 * PACKET_FRAMES) == []


@pytest.mark.parametrize("max_jitter", [0.025, 0.05])
def test_socket_gets_frames_at_the_senders_rate_when_jitter_exceeds_the_latency(max_jitter):
    rng = np.random.default_rng(0)
    arrivals = make_arrivals(range(1000), lambda _: rng.uniform(0, max_jitter))
    stats = receive_arrivals(*arrivals, sink_type="socket", latency=0.02).stats
    assert stats.frames == pytest.approx(1000 * PACKET_FRAMES, rel=0.01)


def test_identical_call_that_is_sent_twice_is_written_twice():
    harness = receive_arrivals(*make_arrivals(range(250)), *make_arrivals(range(250), 4))
    [(start, length)] = get_gaps(harness, 500 * PACKET_FRAMES)
    assert (start, length) == (2.5, pytest.approx(1.5, abs=0.02))


def test_redundant_path_that_lags_by_more_than_the_latency_adds_nothing():
    harness = receive_arrivals(*make_arrivals(range(400)), *make_arrivals(range(400), 1.5, port=4002))
    assert (get_gaps(harness, 400 * PACKET_FRAMES), harness.stats.packets_duplicated) == ([], 400)


@pytest.mark.parametrize(
    "other_fields", [{"ssrc": 6}, {"ssrc": 6, "port": 4002}, {"port": 4002, "sequence_offset": -7}]
)
def test_concurrent_sender_is_ignored_even_while_the_first_pauses(other_fields):
    arrivals = *make_arrivals(range(300)), *make_arrivals(range(300, 400), 1.5, round(1.5 * RATE))
    harness = receive_arrivals(*arrivals, *make_arrivals(range(7, 560), -0.065, 777_777, **other_fields))
    assert (get_gaps(harness, 400 * PACKET_FRAMES), harness.stats.sessions) == ([(3, 1.5)], 1)


@pytest.mark.parametrize("latency", [0.1, 60])
def test_other_sender_is_received_while_the_first_is_on_hold(latency):
    first_arrivals = *make_arrivals(range(100)), *make_arrivals(range(400, 500), sequence_offset=-300)
    harness = receive_arrivals(*first_arrivals, *make_arrivals(range(100, 400), ssrc=6, port=4002), latency=latency)
    assert (get_gaps(harness, 500 * PACKET_FRAMES), harness.stats.sessions) == ([], 3)


def test_concurrent_sender_is_received_from_the_end_of_the_first():
    harness = receive_arrivals(*make_arrivals(range(300)), *make_arrivals(range(1, 700), -0.001, ssrc=6, port=4002))
    assert (get_gaps(harness, 700 * PACKET_FRAMES), harness.stats.packets_malformed) == ([], 299)


@pytest.mark.parametrize("changes", [{}, {"ssrc": 6}, {"timestamp_offset": 90_000 * RATE}], ids=str)
def test_hold_that_is_too_long_to_write_interrupts_the_output(changes):
    harness = receive_arrivals(*make_arrivals(range(9)), *make_arrivals(range(9, 20), 90_000, **changes))
    assert (get_gaps(harness, 20 * PACKET_FRAMES), harness.stats.long_outages) == ([], 1)
    assert next(end for _, end in harness.events if isinstance(end, SessionEnd)) is SessionEnd.INTERRUPTED
