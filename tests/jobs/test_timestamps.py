"""The rule for long intervals, applied to a file and to a live stream."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from streamer.blocks import concatenate_blocks
from streamer.files.block import FileBlock, get_flags
from streamer.jobs.timestamps import TimestampChecker
from streamer.receiver.stats import StreamStats
from streamer.receiver.timestamps import TimestampGapDetector
from streamer.repair.cycles import WINDOW_LENGTH
from streamer.types import Layout

LAYOUT = Layout(1, np.dtype(float))
INTERVALS = st.just(1.0) | st.sampled_from([1, 1, 1.25, 1.5, 2, 4, 100, 500, 0.25, 0, -3, 1e6, np.nan])
BLOCK_LENGTHS = st.lists(st.integers(1, 40) | st.just(1), max_size=30)
FRAME_INDICES, START_TIME = np.arange(160), 1.6e9
CYCLES = [(0.31, 4.2), (4.2, 0.31), (0.0004, 0.25), (1, 3), (0.2, 0.2, 1.6), (1, 2.3, 4.1), (0.05, 0.05, 0.05, 0.05, 2)]


def process_times(processor, times, block_lengths):
    """Pass `times` to `processor` in blocks of `block_lengths`, and then one frame at a time."""
    boundaries = np.unique(np.minimum(np.cumsum([0, *block_lengths, *[1] * len(times)]), len(times)))
    samples = np.arange(len(times), dtype=float)[:, None]
    blocks = (FileBlock(LAYOUT, samples[start:stop], times=times[start:stop]) for start, stop in pairwise(boundaries))
    return concatenate_blocks([processor.process_block(*pair) for pair in pairwise([*blocks, None])])


def insert_frames(times):
    """Return `times` with the inserted frames, which must be the same in a file and in a live stream."""
    file_times = process_times(TimestampChecker(True), times, [len(times)]).times
    live_times = process_times(TimestampGapDetector(StreamStats(), True), times, []).times
    np.testing.assert_allclose(file_times, live_times, rtol=0, atol=1e-5)
    return file_times


def make_cyclic_times(cycle):
    return START_TIME + np.resize(cycle, len(FRAME_INDICES)).cumsum()


@pytest.mark.parametrize("cycle", CYCLES, ids=str)
def test_repeating_intervals_are_not_gaps(cycle):
    times, checker = make_cyclic_times(cycle), TimestampChecker(False)
    process_times(checker, times, [len(times)])
    assert not list(checker.format_notes()) and np.array_equal(insert_frames(times), times)


@pytest.mark.parametrize("lost_frames", [[60], [61], [62, 63], [57, 58, 59], [40, 71, 120]], ids=str)
@pytest.mark.parametrize("cycle", [(1,), *CYCLES], ids=str)
def test_lost_frames_are_inserted_at_their_times(cycle, lost_frames):
    times = make_cyclic_times(cycle)
    np.testing.assert_allclose(insert_frames(np.delete(times, lost_frames)), times, rtol=0, atol=1e-5)


def test_corrupt_timestamp_in_a_cycle_gains_no_frame():
    times = np.where(FRAME_INDICES == 90, 1e307, make_cyclic_times((0.001, 0.02)))
    assert len(insert_frames(times)) == len(times)


def test_lost_swath_is_found_while_the_ping_rate_follows_the_depth():
    times = np.where(FRAME_INDICES % 2, 0.2, 5 + np.sin(FRAME_INDICES / 40)).cumsum()
    np.testing.assert_allclose(insert_frames(np.delete(times, [51, 110])), times, atol=0.25)


@pytest.mark.parametrize("times", [[0, 0.2, 7, 7.2], [0, 6.8, 7, 13.8, 14]], ids=str)
def test_file_of_two_dual_swath_pings_gains_no_frame(times):
    assert insert_frames(np.array(times)).tolist() == times


@pytest.mark.parametrize("ticks_per_frame", [0.1, 0.27, 0.35, 0.6, 1.15, 1.25, 1.38, 1.5, 1.8, 2.04, 2.4])
def test_timestamps_of_a_coarse_clock_gain_no_frame(ticks_per_frame):
    times = np.floor(FRAME_INDICES * ticks_per_frame + 0.5) / 100
    assert np.array_equal(insert_frames(times), times)


def test_lost_frame_does_not_turn_the_ticks_of_a_coarse_clock_into_gaps():
    times = np.delete(np.floor(FRAME_INDICES * 1.16 + 0.5), 82)
    assert len(insert_frames(times)) <= len(FRAME_INDICES)


@pytest.mark.parametrize("max_error", [0.28, 0.35])
def test_jittered_timestamps_gain_no_frame(max_error):
    times = FRAME_INDICES + np.random.default_rng(5).uniform(-max_error, max_error, len(FRAME_INDICES))
    assert np.array_equal(insert_frames(times), times)


@pytest.mark.parametrize("delay", [-0.7, 0.7, 3.5])
def test_single_early_or_late_timestamp_gains_no_frame(delay):
    times = np.maximum.accumulate(FRAME_INDICES + delay * (FRAME_INDICES == 70))
    assert np.array_equal(insert_frames(times), times)


@settings(deadline=None, max_examples=60, derandomize=True)
@given(st.lists(INTERVALS, min_size=1, max_size=80), BLOCK_LENGTHS, BLOCK_LENGTHS)
@example([1] * 20 + [4] * 20, [40], [])
def test_file_and_live_stream_get_the_same_frames_and_counts_for_any_block_lengths(
    intervals, file_lengths, live_lengths
):
    intervals = [1] * (WINDOW_LENGTH + 1) + intervals
    times = np.where(np.isnan(intervals), np.nan, np.nancumsum(intervals))
    checker, stats = TimestampChecker(True), StreamStats()
    file_output = process_times(checker, times, [WINDOW_LENGTH, *file_lengths])
    live_output = process_times(TimestampGapDetector(stats, True), times, [WINDOW_LENGTH, *live_lengths])

    for output in file_output, live_output:
        measured_mask = get_flags(output)[:, 0] == 0
        assert np.array_equal(output.samples[measured_mask, 0], np.arange(len(times)))
        assert np.array_equal(output.times[measured_mask], times, equal_nan=True)
    assert np.array_equal(file_output.times, live_output.times, equal_nan=True)
    counts = Counter({kind: counter.occurrence_count for kind, counter in checker.counters.items()})
    assert stats.frames_inserted == len(file_output) - len(times)
    assert counts["isolated gap"] + counts["outage"] == stats.long_intervals
    assert counts["backward step"] == stats.backward_steps == (np.diff(times) < 0).sum()
    assert counts["time jump"] == stats.time_jumps == (np.abs(np.diff(times)) > 86400).sum()
