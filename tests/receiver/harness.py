"""Drives a real receiver on a simulated clock. Tests specify packets and arrival times, and inspect the output."""

import numpy as np

from streamer import blocks
from streamer.receiver.config import StreamConfig
from streamer.receiver.feed import FeedReceiver
from streamer.types import Block, Layout, Message, Packet

RATE, PACKET_FRAMES = 1000, 10  # so that a packet lasts 10 ms
MONO = Layout(1, np.dtype(float), RATE)


def make_ramp(start_index, frame_count, layout=MONO):
    """Return a block in which each sample equals its frame index plus one."""
    ramp = np.arange(start_index + 1, start_index + frame_count + 1.0)
    return Block(layout, np.repeat(ramp[:, None], layout.channel_count, 1))


def make_packet(
    number,
    session_id=1,
    is_clocked=True,
    layout=MONO,
    frame_count=PACKET_FRAMES,
    sequence_number=None,
    frame_index=None,
):
    """Return packet `number` of a ramp. `sequence_number` and `frame_index` override the values that it implies."""
    sequence_number = number if sequence_number is None else sequence_number
    frame_index = number * frame_count if frame_index is None else frame_index
    return Packet(
        session_id,
        sequence_number % 2**32,
        frame_index,
        make_ramp(number * frame_count, frame_count, layout),
        is_clocked,
    )


def make_opening_packet(session_id=1, is_clocked=True, layout=MONO):
    return Packet(session_id, 0, 0, make_ramp(0, 0, layout), is_clocked, is_opening=True)


def make_closing_packet(packet_count, session_id=1, is_clocked=True, layout=MONO, packet_frames=PACKET_FRAMES):
    return Packet(
        session_id, packet_count, packet_count * packet_frames, make_ramp(0, 0, layout), is_clocked, is_closing=True
    )


class ReceiverHarness:
    """Advances the receiver at every deadline, as a live run does. `events` holds each output as (time, output)."""

    def __init__(self, latency=0.05, sink_type="socket", profile=None, **config_fields):
        self.feed = FeedReceiver(
            StreamConfig(name="s", url="tcp://", profile=profile, latency=latency, sink_type=sink_type, **config_fields)
        )
        self.receiver, self.stats, self.events, self.now = self.feed.main_stream, self.feed.main_stream.stats, [], 0.0

    def advance_to(self, time):
        self.events += [output[1:] for output in self.feed.simulate_clock(self.now, time)]
        self.now = time

    def deliver_at(self, time, packet_or_message):
        self.advance_to(time)
        if isinstance(packet_or_message, Message):
            self.events += [output[1:] for output in self.feed.receive_message(packet_or_message, time)]
        else:
            self.events += [(time, output) for output in self.receiver.insert_packet(packet_or_message, time)]

    def run_arrivals(self, *arrivals):
        """Deliver `arrivals` in time order and end the session. Each is (time, packet) or an on-time packet number."""
        timed_arrivals = [
            (arrival * PACKET_FRAMES / RATE, make_packet(arrival)) if isinstance(arrival, int) else arrival
            for arrival in arrivals
        ]
        for time, packet_or_message in sorted(timed_arrivals, key=lambda arrival: arrival[0]):
            self.deliver_at(time, packet_or_message)
        return self.end_session()

    def end_session(self):
        self.events += [(self.now, output) for output in self.receiver.end_session(self.now)]
        return self

    @property
    def blocks(self):
        return [output for _, output in self.events if isinstance(output, Block)]

    @property
    def output(self):
        """All output frames as one block, whose `flags` is never None."""
        block = blocks.concatenate_blocks(self.blocks)
        flags = np.zeros(block.samples.shape, np.uint8) if block.flags is None else block.flags
        return Block(block.layout, block.samples, flags, block.std, block.times)

    @property
    def flagged_packet_numbers(self):
        return sorted({int(frame_index) // PACKET_FRAMES for frame_index in np.flatnonzero(self.output.flags[:, 0])})

    def assert_aligned(self, frame_count):
        """Assert that the output has `frame_count` frames, and that each observed one is at its original index."""
        output = self.output
        observed_mask = output.flags[:, 0] == 0
        assert len(output) == frame_count
        np.testing.assert_array_equal(output.samples[observed_mask, 0], np.flatnonzero(observed_mask) + 1)
