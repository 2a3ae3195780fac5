"""Jitter buffer behaviour for an unclocked stream, such as sonar pings: only a later packet reveals a loss."""

import numpy as np
import pytest

from streamer.errors import InputError
from streamer.flags import FILLED, UNFILLED
from streamer.receiver.stream import SessionEnd
from streamer.types import Layout, Message, Packet
from streamer.wire.packet import PacketEncoder
from tests.receiver.harness import ReceiverHarness, make_closing_packet, make_opening_packet, make_packet, make_ramp

SERIES_LAYOUT = Layout(1, np.dtype(float))


def make_row(number, time=None, **overrides):
    """Return an unclocked packet of one frame, with the timestamp `time`."""
    packet = make_packet(number, is_clocked=False, layout=SERIES_LAYOUT, frame_count=1, **overrides)
    packet.block.times = None if time is None else np.array([float(time)])
    return packet


def run_timestamps(times, **config_fields):
    return ReceiverHarness(sink_type="file", profile="sensors", **config_fields).run_arrivals(
        *[(n, make_row(n, time)) for n, time in enumerate(times)]
    )


def test_complete_packet_is_released_immediately_and_idle_time_is_not_loss():
    harness = ReceiverHarness().run_arrivals(
        (0, make_row(0)), (0.05, make_row(1)), (10, make_row(2)), (3600, make_row(3))
    )
    assert [time for time, _ in harness.events[:4]] == [0, 0.05, 10, 3600]
    assert harness.stats.packets_lost == harness.stats.samples_unfilled == 0


def test_gap_timeout_starts_at_the_packet_that_reveals_the_gap():
    harness = ReceiverHarness().run_arrivals(
        (0, make_row(0)), (5, make_row(2)), (5.04, make_row(3)), (9, make_row(4)), (9.5, make_row(1))
    )
    assert [time for time, _ in harness.events[:3]] == pytest.approx([0, 5.05, 5.05])
    assert (harness.stats.packets_late, harness.stats.latency_needed) == (1, pytest.approx(4.5))


def test_flagged_dropout_is_interpolated_and_upstream_fill_is_preserved():
    rows = [make_row(n) for n in range(40)]
    rows[20].block.flags, rows[20].block.samples[:] = np.full((1, 1), UNFILLED, np.uint8), -999
    rows[30].block.flags, rows[30].block.std = np.full((1, 1), FILLED, np.uint8), np.full((1, 1), 0.25)
    rows[30].block.samples[:] = 77
    output = ReceiverHarness(profile="sensors").run_arrivals(*[(n / 100, row) for n, row in enumerate(rows)]).output
    assert output.samples[20, 0] == pytest.approx(21, abs=0.01)
    assert (output.samples[30, 0], output.std[30, 0]) == (77, 0.25)
    assert np.flatnonzero(output.flags == FILLED).tolist() == [20, 30]


def test_lost_frames_get_interpolated_timestamps():
    harness = ReceiverHarness().run_arrivals((0, make_row(0, 10)), (1, make_row(1, 11)), (2, make_row(4, 17)))
    assert harness.output.times.tolist() == [10, 11, 13, 15, 17]


def test_timestamp_gap_is_counted_and_frames_are_inserted_only_on_request():
    times = [*range(10), *range(12, 20)]
    default_harness, inserting_harness = run_timestamps(times), run_timestamps(times, insert_missing=True)
    assert (default_harness.stats.long_intervals, default_harness.output.times.tolist()) == (1, times)
    assert (inserting_harness.stats.frames_inserted, inserting_harness.output.times.tolist()) == (2, list(range(20)))
    assert np.flatnonzero(inserting_harness.output.flags == FILLED).tolist() == [10, 11]


@pytest.mark.parametrize(
    "intervals",
    [[3.0, 3.9] * 20, np.geomspace(0.05, 10, 200), [0.05] * 30 + [10] * 30, [1, 1, 1, 1, 0, 1, 1]],
    ids=["alternating", "gradual rate decrease", "abrupt rate decrease", "duplicate timestamp"],
)
def test_irregular_intervals_are_not_counted_as_loss(intervals):
    harness = run_timestamps(np.cumsum(intervals), insert_missing=True)
    harness.assert_aligned(len(intervals))
    assert harness.stats.long_intervals == harness.stats.frames_inserted == harness.stats.backward_steps == 0


def test_backward_time_step_is_counted_and_frame_order_is_kept():
    harness = run_timestamps([5, 6, 7, 2, 3, 4])
    assert (harness.output.times.tolist(), harness.stats.backward_steps) == ([5, 6, 7, 2, 3, 4], 1)


def test_outlier_timestamp_is_counted_and_adjacent_gap_is_filled():
    arrivals = [(n / 100, make_row(n, 1e18 if n == 21 else n)) for n in range(40) if n != 20]
    harness = ReceiverHarness(profile="sensors").run_arrivals(*arrivals)
    assert (harness.output.flags[20, 0], harness.output.samples[20, 0]) == (FILLED, pytest.approx(21, abs=0.6))
    assert harness.stats.time_jumps > 0


def test_packets_buffered_after_a_gap_are_bounded():
    harness = ReceiverHarness(60.0)
    for number in (0, *range(2, 5000)):
        harness.deliver_at(0, make_row(number))
    assert len(harness.output) > 4000


def test_unsupported_layout_ends_a_file_run_and_stores_the_profile_error():
    harness = ReceiverHarness(sink_type="file", profile="music")
    harness.run_arrivals(
        (0, make_row(0)), (1, make_closing_packet(1, is_clocked=False, layout=SERIES_LAYOUT, packet_frames=1))
    )
    assert harness.events == [(1, SessionEnd.CLOSED)]
    assert isinstance(harness.receiver.layout_error, InputError) and "rate" in str(harness.receiver.layout_error)


def test_packets_reordered_by_hundreds_are_all_played():
    delays = np.random.default_rng(0).uniform(0, 0.02, 3000)
    arrivals = [(n / 50_000 + delay, make_row(n)) for n, delay in enumerate(delays)]
    harness = ReceiverHarness(1.0, "file").run_arrivals(
        (0, make_opening_packet(is_clocked=False, layout=SERIES_LAYOUT)), *arrivals
    )
    harness.assert_aligned(3000)
    assert harness.stats.samples_unfilled == harness.stats.packets_malformed == 0


def test_one_wrong_frame_index_does_not_shift_later_frames():
    harness = ReceiverHarness().run_arrivals(
        *[(n / 100, make_row(n, frame_index=n + 5 * (n == 20))) for n in range(40)]
    )
    harness.assert_aligned(40)
    assert (harness.stats.packets_malformed, harness.stats.sessions, harness.stats.samples_unfilled) == (1, 1, 1)


def test_nodata_value_is_treated_like_nan():
    outputs = []
    for missing_value in (np.nan, -32.768):
        rows = [make_row(n) for n in range(80)]
        for number in (20, *range(30, 60)):
            rows[number].block.samples[:] = missing_value
        harness = ReceiverHarness(1.0, "file", "sensors", settings={"nodata": -32.768})
        outputs.append(harness.run_arrivals(*[(n / 100, row) for n, row in enumerate(rows)]).output)
    np.testing.assert_array_equal(outputs[0].samples, outputs[1].samples)
    assert np.flatnonzero(outputs[1].flags == FILLED).tolist() == [20]


def test_losses_on_both_sides_of_a_layout_change_are_counted():
    encoder, harness = PacketEncoder(1, is_clocked=False), ReceiverHarness(sink_type="file")
    for number in range(30):
        *control_payloads, data_payload = encoder.encode_block(
            make_ramp(number, 1, Layout(2 + number // 10, np.dtype(float)))
        )
        for payload in control_payloads if number in (9, 10, 19) else [*control_payloads, data_payload]:
            harness.deliver_at(number / 100, Message("s", payload))
    assert (harness.end_session().stats.packets_lost, harness.stats.frames, harness.stats.packets_malformed) == (
        3,
        30,
        0,
    )


@pytest.mark.parametrize(
    ("profile", "channel_count", "rate"), [("music", 1, 1e8), ("speech", 257, 8000), ("sensors", 1025, None)]
)
def test_stream_beyond_profile_limits_is_malformed_and_starts_no_session(profile, channel_count, rate):
    harness = ReceiverHarness(profile=profile).run_arrivals(
        (0, make_packet(0, layout=Layout(channel_count, np.dtype(float), rate)))
    )
    assert (harness.stats.packets_malformed, harness.stats.sessions) == (1, 0)


def test_packet_preceding_an_opening_is_output_in_order():
    opening_packet = Packet(1, 5, 5, make_ramp(0, 0, SERIES_LAYOUT), is_opening=True)
    harness = ReceiverHarness().run_arrivals((0, opening_packet), (0.01, make_row(2)), (1, make_row(5)))
    assert harness.output.flags[:, 0].tolist() == [0, UNFILLED, UNFILLED, 0]


@pytest.mark.parametrize(("arrival_interval", "expected_count"), [(0.01, 0), (1.0, 3)])
def test_rate_decrease_gains_no_frame_if_the_next_frame_arrives_within_the_latency(arrival_interval, expected_count):
    times = np.cumsum([1] * 20 + [4] * 20)
    harness = ReceiverHarness(0.05, sink_type="file", profile=None, insert_missing=True).run_arrivals(
        *[(n * arrival_interval, make_row(n, time)) for n, time in enumerate(times)]
    )
    assert harness.receiver.stats.frames_inserted == expected_count
