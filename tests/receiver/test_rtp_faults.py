"""A state machine sends RTP through a faulty network to the receiver of each sink type, on a simulated clock.

Every packet must be in the output once, in order and bit for bit, or be counted as late or as dropped with a backlog.
"""

import random
from dataclasses import dataclass

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from streamer.receiver.playout_clock import TRANSIT_WINDOW_SECONDS
from streamer.types import TIMESTAMP_TOLERANCE_SECONDS, Message
from streamer.wire.rtp.datagram import RtpPacket
from tests.receiver.harness import ReceiverHarness

RATE, MONO_TYPE, STEREO_TYPE = 16_000, 96, 97
FORMAT_QUERY = {"rtpmap": f"{MONO_TYPE}:L24/{RATE}/1,{STEREO_TYPE}:L24/{RATE}/2"}
MIN_SESSION_PACKETS = 3  # a single packet with new numbering is an outlier, by design


@dataclass
class SentPacket:
    first_value: int
    """Each frame's value is its count among all frames sent, so that it identifies the frame."""
    frame_count: int
    arrival_time: float
    transit: float
    """The arrival time minus the sender's stream time, which omits the pauses with a frozen timestamp."""


class FaultyLink(RuleBasedStateMachine):
    @initialize(
        sink_type=st.sampled_from(["file", "pipe", "socket", "card"]),
        packet_frames=st.sampled_from([2, 4, 16, 80, 320, 960]),  # from 125 µs to 60 ms
        latency=st.sampled_from([0.02, 0.1, 1.0]),
        has_varying_sizes=st.booleans(),
        seed=st.integers(0, 999),
    )
    def start_sender(self, sink_type, packet_frames, latency, has_varying_sizes, seed):
        self.sink_type, self.latency, self.rng = sink_type, latency, random.Random(seed)
        self.packet_frames, self.has_varying_sizes = packet_frames, has_varying_sizes
        self.ssrc, self.sequence_number, self.timestamp, self.payload_type = 1, 65_500, 2**32 - 999, MONO_TYPE
        self.port, self.is_marked, self.timestamp_jitter = 4000, True, 0
        self.now = self.route_delay = self.jitter = self.max_jitter = self.session_start_time = self.stall_end_time = (
            self.duplicate_probability
        ) = 0.0
        self.next_value, self.frozen_seconds, self.packets, self.arrivals = 1, 0.0, [], []
        self.send_packets(MIN_SESSION_PACKETS)

    @rule(packet_count=st.sampled_from([1, 5, 40, 150]))
    def send_packets(self, packet_count):
        for _ in range(packet_count):
            self.send_packet()

    @rule(extra_latencies=st.sampled_from([0.5, 0.95, 1.5, 3]))
    def delay_one_packet(self, extra_latencies):
        self.send_packet(extra_latencies * self.latency)
        self.send_packets(MIN_SESSION_PACKETS)

    @rule(seconds=st.sampled_from([0.03, 0.3, 1.2, 4]), is_frozen=st.booleans(), is_marked=st.booleans())
    def pause_sender(self, seconds, is_frozen, is_marked):
        self.now, self.is_marked = self.now + seconds, is_marked
        self.frozen_seconds += seconds * is_frozen
        self.timestamp += 0 if is_frozen else round(seconds * RATE)
        self.send_packets(MIN_SESSION_PACKETS)

    @rule(seconds=st.sampled_from([0.05, 0.4, 2.5]))
    def stall_network(self, seconds):
        self.stall_end_time = max(self.stall_end_time, self.now + self.route_delay + seconds)

    @rule(seconds=st.sampled_from([0.01, 0.15, 1.5]))
    def slow_route(self, seconds):
        self.route_delay += seconds

    @rule(seconds=st.sampled_from([0, 0.2, 3]), keeps_ssrc=st.booleans())
    def restart_sender(self, seconds, keeps_ssrc):
        self.end_session()
        self.now, self.ssrc = self.now + seconds, self.ssrc + (not keeps_ssrc)
        self.sequence_number, self.timestamp = self.rng.getrandbits(16), self.rng.getrandbits(32)
        self.send_packets(MIN_SESSION_PACKETS)

    @rule(seconds=st.sampled_from([-900, -3, 60, 900]))
    def step_timestamp(self, seconds):
        self.end_session()
        self.timestamp += seconds * RATE + self.rng.randrange(RATE)
        self.send_packets(MIN_SESSION_PACKETS)

    @rule()
    def change_channel_count(self):
        self.end_session()
        self.payload_type = MONO_TYPE + STEREO_TYPE - self.payload_type
        self.send_packets(MIN_SESSION_PACKETS)

    @rule()
    def change_address(self):
        self.port += 2

    @rule(fraction=st.sampled_from([0, 0.2, 0.8]))
    def set_network_jitter(self, fraction):
        self.jitter = fraction * min(self.latency, 200 * self.packet_frames / RATE)
        self.max_jitter = max(self.max_jitter, self.jitter)

    @rule(tick_count=st.sampled_from([0, 1, 8]))
    def set_timestamp_jitter(self, tick_count):
        self.timestamp_jitter = tick_count

    @rule(probability=st.sampled_from([0, 0.1, 1]))
    def set_duplication(self, probability):
        self.duplicate_probability = probability

    def end_session(self):
        """Make the session outlast the jitter. Nothing shows the order of two sessions whose starts are reordered."""
        stop_time = max(self.session_start_time, self.now - self.max_jitter) + 2 * self.max_jitter
        while self.now < stop_time:
            self.send_packet()
        self.session_start_time = self.now

    def send_packet(self, extra_delay=0.0):
        rng, frame_count = (
            self.rng,
            self.packet_frames - self.has_varying_sizes * self.rng.randrange(2) * self.packet_frames // 2,
        )
        values = np.arange(self.next_value, self.next_value + frame_count, dtype=">i4")
        payload = values.repeat(1 + (self.payload_type == STEREO_TYPE)).view(np.uint8).reshape(-1, 4)[:, 1:].tobytes()
        timestamp = (self.timestamp + rng.randint(-self.timestamp_jitter, self.timestamp_jitter)) % 2**32
        rtp = RtpPacket(self.payload_type, self.sequence_number % 2**16, timestamp, self.ssrc, payload, self.is_marked)
        message = Message("", rtp.to_bytes(), f"127.0.0.1:{self.port}")
        arrival_time = max(self.now + self.route_delay + rng.uniform(0, self.jitter), self.stall_end_time) + extra_delay
        self.arrivals.append((arrival_time, message))
        if rng.random() < self.duplicate_probability:
            self.arrivals.append((arrival_time + rng.choice([0, 0.01, 0.15]), message))
        self.packets.append(
            SentPacket(self.next_value, frame_count, arrival_time, arrival_time - self.now + self.frozen_seconds)
        )
        self.now, self.next_value = self.now + frame_count / RATE, self.next_value + frame_count
        self.sequence_number, self.timestamp = self.sequence_number + 1, self.timestamp + frame_count
        self.is_marked = False

    def teardown(self):
        if not hasattr(self, "packets"):
            return
        harness = ReceiverHarness(self.latency, self.sink_type, format="rtp", format_query=FORMAT_QUERY)
        stats = harness.run_arrivals(*self.arrivals).stats
        values = (
            np.concatenate(
                [
                    block.samples[slice(None) if block.flags is None else block.flags[:, 0] == 0, 0]
                    for block in harness.blocks
                ]
            )
            >> 8
        )
        played_values = set(values.tolist())
        absent_packets = [packet for packet in self.packets if packet.first_value not in played_values]
        assert len(values) == len(played_values) == self.next_value - 1 - sum(p.frame_count for p in absent_packets)
        assert (stats.packets_received, stats.packets_malformed) == (len(self.packets), 0)
        assert (np.diff(values) > 0).all()
        if stats.frames_dropped:
            assert self.sink_type in ("socket", "card")
            assert stats.packets_late <= len(absent_packets)
            dropped_counts = sorted(packet.frame_count for packet in absent_packets)[: -stats.packets_late or None]
            assert sum(dropped_counts) <= stats.frames_dropped
        else:
            assert stats.packets_late == len(absent_packets)
            assert all(map(self.was_overtaken, absent_packets))

    def was_overtaken(self, packet):
        """Return whether later packets overtook `packet` by more than the latency.

        A file waits that long after they arrive. A paced sink cannot, so it compares with the fastest recent packet.
        """
        earlier_packets = [other for other in self.packets if other.arrival_time <= packet.arrival_time]
        overtaking_times = [other.arrival_time for other in earlier_packets if other.first_value > packet.first_value]
        if not overtaking_times or self.sink_type == "file":
            return packet.arrival_time - min(overtaking_times, default=np.inf) >= self.latency - 1e-9
        window_start = min(overtaking_times) - TRANSIT_WINDOW_SECONDS
        min_transit = min(other.transit for other in earlier_packets if other.arrival_time >= window_start)
        return packet.transit - min_transit >= self.latency - TIMESTAMP_TOLERANCE_SECONDS


TestFaultyLink = FaultyLink.TestCase
TestFaultyLink.settings = settings(max_examples=60, stateful_step_count=12)
