import numpy as np
import pytest

from streamer.receiver.stats import StreamStats
from streamer.receiver.timestamps import TimestampGapDetector, TimestampOutlierFilter
from streamer.types import Block, Layout

BASE_TIME = 1.7e9


def make_timed_block(*times):
    return Block(Layout(1, np.dtype(float)), np.zeros((len(times), 1)), times=np.array(times, float))


@pytest.mark.parametrize(
    ("offsets", "expected_offsets"),
    [([0, 1, 1e6, 3], [0, 1, 1, 3]), ([0, 1, 1e6, 1e6 + 1], [0, 1, 1, 1e6 + 1]), ([0, 1e6, -1e6, 3], [0, 0, 0, 3])],
    ids=["one outlier", "confirmed jump", "two outliers"],
)
def test_timestamp_jump_is_accepted_when_next_frame_confirms_it(offsets, expected_offsets):
    assert (
        TimestampOutlierFilter().filter_times(make_timed_block(*BASE_TIME + np.array(offsets))) - BASE_TIME
    ).tolist() == expected_offsets


def test_leading_gap_times_are_extrapolated_backwards_from_first_frame():
    assert TimestampGapDetector(StreamStats(), False).interpolate_times(
        2, 4.0, make_timed_block(10), gap_frames=3
    ).tolist() == [9.25, 9.5]


def test_trailing_gap_times_are_extrapolated_at_median_interval():
    detector = TimestampGapDetector(StreamStats(), False)
    detector.process_block(make_timed_block(10, 12, 14))
    assert [detector.interpolate_times(2, None, None, 2).tolist() for _ in range(2)] == [[16, 18], [20, 22]]


def test_times_of_lost_packets_follow_the_cycle():
    detector, times = TimestampGapDetector(StreamStats(), True), np.resize([3.7, 0.3], 40).cumsum()
    detector.process_block(make_timed_block(*times[:20]))
    np.testing.assert_allclose(detector.interpolate_times(2, None, make_timed_block(times[22]), 2), times[20:22])
    assert len(detector.process_block(make_timed_block(*times[22:]))) == 18
