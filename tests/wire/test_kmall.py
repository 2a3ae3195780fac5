import numpy as np
import pytest

from streamer import Flag
from tests.instrument_messages import encode_swath, get_channel, receive_streams, split_bytes, split_datagram

DEPTHS = 50 + np.arange(24).reshape(6, 4) / 8


@pytest.mark.parametrize("chunk_size", [5, 700, 10_000])
def test_swaths_are_decoded_from_any_chunks_and_after_a_truncated_datagram(chunk_size):
    datagrams = [encode_swath(ping, depths, rejected_beam=2) for ping, depths in enumerate(DEPTHS)]
    streams, malformed_count = receive_streams(
        "kmall", split_bytes(datagrams[0][:300] + b"".join(datagrams), chunk_size)
    )
    assert np.array_equal(streams[""].samples, DEPTHS) and malformed_count
    assert streams[""].flags.tolist() == [[0, 0, Flag.REJECTED | Flag.UNFILLED, 0]] * 6
    assert get_channel(streams["fields"], "latitude") == [60] * 6


@pytest.mark.parametrize("repeats_common_part", [False, True])
def test_partitions_are_joined_in_any_order_and_a_swath_that_lacks_one_is_lost(repeats_common_part):
    pings = [split_datagram(encode_swath(ping, depths), 3, repeats_common_part) for ping, depths in enumerate(DEPTHS)]
    pings[1].reverse()
    del pings[3][1]
    streams, malformed_count = receive_streams("kmall", [partition for ping in pings for partition in ping])
    np.testing.assert_array_equal(streams[""].samples, np.where(np.arange(6)[:, None] == 3, np.nan, DEPTHS))
    assert not malformed_count


def test_partitions_of_two_receivers_are_never_joined():
    port, starboard = (split_datagram(encode_swath(1, DEPTHS[side], side), 2, True) for side in range(2))
    assert receive_streams("kmall", [port[0], starboard[1]])[0] == {}
    streams, _ = receive_streams("kmall", [*port, *starboard])
    assert [streams[name].samples.tolist() for name in ("", "receiver2")] == DEPTHS[:2, None].tolist()


def test_only_a_lost_swath_is_missing_when_the_counter_wraps_and_the_swaths_per_ping_change():
    swaths = (65_534, 0, 1), (65_535, 0, 2), (65_535, 1, 2), (65_536, 1, 2), (65_537, 0, 1)
    streams, _ = receive_streams("kmall", [encode_swath(ping, DEPTHS[0], 0, *position) for ping, *position in swaths])
    assert np.isnan(streams[""].samples[:, 0]).tolist() == [False, False, False, True, False, False]
