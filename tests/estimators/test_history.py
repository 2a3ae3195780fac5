import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from streamer.estimators.history import FrameHistory


@given(st.lists(st.tuples(st.integers(1, 200), st.floats(0, 1)), min_size=1, max_size=30), st.booleans())
def test_pending_and_context_frames_are_stored_with_their_positions(calls, has_positions):
    rng, history = np.random.default_rng(0), FrameHistory(2, context_frames=10)
    frames, positions = rng.random((6000, 2)), rng.random(6000).cumsum()
    for frame_count, pull_fraction in calls:
        span = slice(history.pushed_count, history.pushed_count + frame_count)
        history.push_frames(frames[span], positions[span] if has_positions else None)
        start = max(history.pulled_count - 10, 0)
        assert_array_equal(history.get_frames(start, span.stop), frames[start : span.stop])
        if has_positions:
            assert_array_equal(history.get_positions(start, span.stop), positions[start : span.stop])
        history.pulled_count += int(pull_fraction * (history.pushed_count - history.pulled_count))


def test_memory_is_bounded_for_a_long_stream():
    history = FrameHistory(1, context_frames=10)
    for frame_count in [5000] + [7] * 10_000:
        history.push_frames(np.zeros((frame_count, 1)), None)
        history.pulled_count = history.pushed_count
    assert history.get_frames(history.pushed_count - 1, history.pushed_count).base.size < 5000
