"""Properties that hold for any packet sizes, losses, duplicates and arrival order."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.flags import FILLED, UNFILLED
from streamer.types import Block, Packet
from tests.receiver.harness import MONO, RATE, ReceiverHarness, make_opening_packet, make_ramp

LATENCY_SECONDS = 0.04


@st.composite
def generate_session(draw):
    """Return one session's arrivals as (time, packet), and the numbers of packets and frames sent."""
    is_clocked, frame_counts = draw(st.booleans()), draw(st.lists(st.integers(1, 24), min_size=1, max_size=40))
    arrivals, frame_index = [(0.0, make_opening_packet(is_clocked=is_clocked))], 0
    for sequence_number, frame_count in enumerate(frame_counts):
        for delay in draw(st.lists(st.floats(0, 0.09), max_size=2)):  # no copy is a loss; two, a duplicate
            arrivals.append(
                (
                    frame_index / RATE + delay,
                    Packet(1, sequence_number, frame_index, make_ramp(frame_index, frame_count), is_clocked),
                )
            )
        frame_index += frame_count
    closing_packet = Packet(1, len(frame_counts), frame_index, make_ramp(0, 0), is_clocked, is_closing=True)
    arrivals += [(frame_index / RATE + draw(st.floats(0, 0.1)), closing_packet)] * 3
    return sorted(arrivals, key=lambda arrival: arrival[0]), len(frame_counts), frame_index


@settings(max_examples=250)
@given(generate_session(), st.sampled_from(["file", "pipe", "socket"]), st.sampled_from([None, None, "sensors"]))
def test_output_is_ordered_complete_unaltered_counted_and_on_time(session, sink_type, profile):
    arrivals, packet_count, frame_count = session
    harness = ReceiverHarness(LATENCY_SECONDS, sink_type, profile)
    for arrival in arrivals:
        harness.deliver_at(*arrival)
    harness.advance_to(harness.now + 5)
    stats, output = harness.end_session().stats, harness.output

    # Only a live sink gets concealment beyond the sender's frames, or loses a backlog.
    if sink_type != "socket":
        harness.assert_aligned(frame_count)
    observed_mask = output.flags[:, 0] == 0
    observed_values = output.samples[observed_mask, 0].tolist()
    assert observed_values == sorted(set(observed_values))
    received_packets = {packet.sequence_number: packet for _, packet in arrivals if len(packet.block)}
    played_packets = [packet for packet in received_packets.values() if packet.frame_index + 1 in observed_values]
    assert stats.packets_malformed == 0
    assert (stats.packets_received, stats.packets_lost) == (len(received_packets), packet_count - len(received_packets))
    assert stats.packets_duplicated == len(arrivals) - 4 - len(received_packets)
    assert 0 <= len(received_packets) - len(played_packets) - stats.packets_late <= stats.frames_dropped
    assert len(observed_values) == sum(len(packet.block) for packet in played_packets)
    assert stats.samples_filled == np.count_nonzero(output.flags == FILLED)
    assert stats.samples_unfilled == np.count_nonzero(output.flags == UNFILLED)

    release_times = np.concatenate(
        [np.full(len(block), time) for time, block in harness.events if isinstance(block, Block)]
    )[observed_mask]
    data_arrivals = [(time, packet) for time, packet in arrivals if len(packet.block)]
    for packet in played_packets:
        release_time = release_times[observed_values.index(packet.frame_index + 1)]
        if packet.is_clocked and sink_type != "file":  # each earlier transit time is an upper bound on the minimum
            max_transit = max(time - other.frame_index / RATE for time, other in data_arrivals if time <= release_time)
            due_time = packet.frame_index / RATE + max_transit
        else:
            due_time = min(time for time, other in data_arrivals if other.sequence_number == packet.sequence_number)
        assert release_time <= due_time + LATENCY_SECONDS + 1e-9


@given(generate_session(), st.sampled_from(["file", "socket", "card"]), st.sampled_from([LATENCY_SECONDS, None]))
def test_output_does_not_depend_on_clock_polling_frequency(session, sink_type, latency):
    polled_harness, unpolled_harness = (ReceiverHarness(latency, sink_type, "sensors") for _ in range(2))
    for time, packet in session[0]:
        polled_harness.deliver_at(time, packet)
        unpolled_harness.now = time
        unpolled_harness.events += [(time, output) for output in unpolled_harness.receiver.insert_packet(packet, time)]
    assert (
        polled_harness.end_session().output.samples.tobytes() == unpolled_harness.end_session().output.samples.tobytes()
    )
    assert polled_harness.stats == unpolled_harness.stats
    assert polled_harness.output.layout == MONO
