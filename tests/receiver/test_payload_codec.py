"""Tests payload decoding with a toy stateful codec, whose output is correct only if it sees every frame in order."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamer import Flag
from streamer.types import Block, Message, Packet
from streamer.wire.rtp.datagram import RtpPacket
from tests.receiver.harness import MONO, PACKET_FRAMES, ReceiverHarness


class DeltaCodec:
    """Each byte is the difference from the previous sample. A lost difference is taken to be 1, which gives a ramp."""

    is_stateful = True

    def __init__(self, flags_after_loss=False):
        self.calls, self._level, self._flags_after_loss = [], 0.0, flags_after_loss

    def decode_payload(self, payload):
        block = Block(MONO, self._level + np.cumsum(list(payload))[:, None])
        if self._flags_after_loss and self.calls[-1:] == ["loss"]:
            block.flags = np.eye(len(block), 1, dtype=np.uint8) * np.uint8(Flag.UNFILLED)
        self.calls.append("payload")
        self._level = block.samples[-1, 0]
        return block

    def skip_frames(self, frame_count):
        self.calls.append("loss")
        self._level += frame_count


def run_encoded_packets(codec, arrivals, **config_fields):
    """Deliver the packets of a ramp. `arrivals` holds (arrival time, packet number)."""
    placeholder, payload = Block(MONO, np.zeros((PACKET_FRAMES, 1))), b"\1" * PACKET_FRAMES
    return ReceiverHarness(**config_fields).run_arrivals(
        *(
            (time, Packet(1, number, number * PACKET_FRAMES, placeholder, True, codec=codec, payload=payload))
            for time, number in arrivals
        )
    )


def test_reordered_and_duplicate_packets_are_decoded_once_in_order_and_loss_is_reported():
    codec = DeltaCodec()
    harness = run_encoded_packets(codec, [(0, 0), (0.02, 2), (0.021, 1), (0.022, 2), (0.04, 4)])
    assert codec.calls == ["payload"] * 3 + ["loss", "payload"] and harness.flagged_packet_numbers == [3]
    harness.assert_aligned(50)


def test_packet_is_late_once_a_stateful_codec_has_passed_it():
    # At 0.06 s packet 1 is overdue, so packets 1 and 2 are reported as lost and packet 3 is decoded as lookahead.
    harness = run_encoded_packets(DeltaCodec(), [(0, 0), (0.03, 3), (0.065, 2)])
    assert (harness.stats.packets_late, harness.flagged_packet_numbers) == (1, [1, 2])
    harness.assert_aligned(40)


def test_samples_that_the_codec_flags_are_filled():
    arrivals = [(number / 100, number) for number in range(8) if number != 5]
    output = run_encoded_packets(DeltaCodec(flags_after_loss=True), arrivals, profile="sensors").output
    assert np.flatnonzero(output.flags == Flag.FILLED).tolist() == list(range(50, 61))


@given(st.lists(st.none() | st.floats(0, 0.09), max_size=40), st.sampled_from(["file", "socket", "card"]))
def test_stateful_codec_stays_aligned_under_any_loss_and_delay(delays, sink_type):
    arrivals = [(number / 100 + delay, number) for number, delay in enumerate([0, *delays]) if delay is not None]
    harness = run_encoded_packets(codec := DeltaCodec(), arrivals, sink_type=sink_type)
    stats = harness.stats
    if not stats.inserted_samples_for_deceleration + stats.frames_dropped:
        harness.assert_aligned(len(harness.output))
    assert codec.calls.count("payload") == len(arrivals) - stats.packets_late


def run_rtp_packets(arrivals, **config_fields):
    payloads = np.arange(1, 41, dtype=">i2").reshape(4, PACKET_FRAMES)
    return ReceiverHarness(format="rtp", format_query={"rate": "1000"}, **config_fields).run_arrivals(
        *(
            (time, Message("", RtpPacket(96, number, number * PACKET_FRAMES, 1, payloads[number].tobytes()).to_bytes()))
            for time, number in arrivals
        )
    )


def test_stateless_payload_that_was_presumed_lost_is_still_played():
    harness = run_rtp_packets([(0, 0), (0.03, 3), (0.065, 2)])
    assert (harness.stats.packets_late, harness.flagged_packet_numbers) == (0, [1])
    harness.assert_aligned(40)


def test_nodata_is_matched_against_decoded_samples():
    harness = run_rtp_packets(
        [(number / 100, number) for number in range(4)], profile="sensors", settings={"nodata": [0, 15]}
    )
    assert np.flatnonzero(harness.output.flags).tolist() == [14]
