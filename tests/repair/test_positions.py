import numpy as np
import pytest

from streamer.repair.positions import TimeNormalizer, compute_positions


@pytest.mark.parametrize("invalid_time", [np.nan, np.inf])
def test_outage_is_measured_across_frames_without_timestamps(invalid_time):
    times = 2 * np.array([0, 1, 2, invalid_time, invalid_time, 90, 91, invalid_time, 93])
    expected = [0, 1, 2, 3, 4, 90, 91, 92, 93]
    assert compute_positions(times).tolist() == compute_positions(-times).tolist() == expected
    normalizer = TimeNormalizer()
    assert np.hstack([normalizer.convert_times(block) for block in np.split(times, [3, 4, 8])]).tolist() == expected


def test_backward_step_counts_as_one_interval():
    assert compute_positions(np.array([5.0, 6, 7, 2, 3, 5])).tolist() == [0, 1, 2, 3, 4, 6]


def test_low_resolution_clock_gives_gaps_only_for_skipped_ticks():
    assert compute_positions(np.zeros(5)).tolist() == [0, 1, 2, 3, 4]
    assert compute_positions(np.repeat([0.0, 1, 2, 5], 3)).tolist() == [*range(9), 15, 16, 17]
    assert compute_positions(np.array([0.0, 1, 1, 2, 3])).tolist() == [0, 1, 1, 2, 3]


def test_low_resolution_clock_is_detected_live():
    normalizer = TimeNormalizer()
    assert [normalizer.convert_times(np.array([frame // 25.0]))[0] for frame in range(100)] == list(range(100))


@pytest.mark.parametrize("cycle", [(0.002, 0.4), (0.4, 0.002), (0.1, 0.1, 2.5)], ids=str)
def test_frames_of_a_cycle_are_evenly_spaced_and_lost_frames_are_counted(cycle):
    expected = np.delete(np.arange(90), [50, 71, 72, 73])
    times, normalizer = np.resize(cycle, 90).cumsum()[expected], TimeNormalizer()
    assert np.array_equal(compute_positions(times), expected)
    live_positions = np.hstack([normalizer.convert_times(block) for block in times[:, None]])
    np.testing.assert_allclose(np.diff(live_positions[8:]), np.diff(expected[8:]))
