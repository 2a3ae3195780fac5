"""Which packets a jitter buffer accepts, and the playout steps that it returns. Sessions start at a large frame index."""

import math

import numpy as np
import pytest

from streamer import blocks
from streamer.receiver.jitter_buffer import MAX_JUMP_PACKETS, JitterBuffer
from streamer.receiver.playout_clock import PlayoutPolicy
from streamer.receiver.probation import Probation
from streamer.receiver.stats import StreamStats
from streamer.types import Layout
from tests.receiver.harness import MONO, PACKET_FRAMES, make_closing_packet, make_packet

FIRST_SEQUENCE_NUMBER = 100_000


def make_session_packet(number, is_clocked=False, index_error=0, **overrides):
    """Return packet `number` of the session, with `index_error` added to its frame index."""
    return make_packet(
        FIRST_SEQUENCE_NUMBER + number,
        is_clocked=is_clocked,
        frame_index=(FIRST_SEQUENCE_NUMBER + number) * PACKET_FRAMES + index_error,
        **overrides,
    )


def make_session(*numbers, sink_type="file", is_clocked=False, layout=MONO, stats=None):
    """Return a jitter buffer that has received the packets `numbers`, each on time."""
    session = JitterBuffer(
        make_session_packet(numbers[0], is_clocked, layout=layout),
        PlayoutPolicy(0.05, sink_type),
        stats or StreamStats(),
    )
    for number in numbers:
        session.insert_packet(make_session_packet(number, is_clocked, layout=layout), number / 100)
    return session


def get_packet_numbers(block_list):
    """Return the numbers of the packets whose frames are in `block_list`, with None for each lost packet."""
    first_samples = blocks.concatenate_blocks(block_list).samples[::PACKET_FRAMES, 0] if block_list else []
    return [
        None if math.isnan(sample) else int(sample) // PACKET_FRAMES - FIRST_SEQUENCE_NUMBER for sample in first_samples
    ]


@pytest.mark.parametrize(("number", "is_accepted"), [(1 + MAX_JUMP_PACKETS, True), (2 + MAX_JUMP_PACKETS, False)])
def test_loss_within_jump_limit_is_accepted_immediately(number, is_accepted):
    assert make_session(0).is_expected(make_session_packet(number), 0) == is_accepted


@pytest.mark.parametrize(
    ("index_error", "is_accepted"),
    [
        (-MAX_JUMP_PACKETS * PACKET_FRAMES, True),
        (-MAX_JUMP_PACKETS * PACKET_FRAMES - 1, False),
        (3 * PACKET_FRAMES - 3, True),
        (3 * PACKET_FRAMES - 2, False),
    ],
)
def test_reordered_packet_must_lag_by_at_least_one_frame_per_packet_and_within_jump_limit(index_error, is_accepted):
    assert make_session(0, 3).is_expected(make_session_packet(1, index_error=index_error), 0) == is_accepted


def test_packet_arriving_exactly_at_its_deadline_is_played():
    session = make_session(0, is_clocked=True, stats=(stats := StreamStats()))
    session.insert_packet(make_session_packet(1, is_clocked=True), 0.01 + 0.05)
    assert stats.packets_late == 0


def test_stale_closing_packet_does_not_close_the_session():
    session = make_session(0, 1, 2)
    session.insert_packet(make_closing_packet(FIRST_SEQUENCE_NUMBER + 2, is_clocked=False), 1)
    assert not session.is_closed


@pytest.mark.parametrize(("sink_type", "expected_numbers"), [("file", [0, 1, 2]), ("socket", [0])])
def test_complete_packets_are_released_together_unless_paced(sink_type, expected_numbers):
    step = make_session(0, 1, 2, sink_type=sink_type, is_clocked=True).release_frames()
    assert (get_packet_numbers([step.output_block]), get_packet_numbers(step.input_blocks), step.was_presumed_lost) == (
        expected_numbers,
        expected_numbers,
        False,
    )


def test_gap_is_pushed_with_lookahead_up_to_the_next_gap():
    session = make_session(0, 3, 4, 6)
    session.stop_waiting()
    steps = [session.release_frames() for _ in range(5)]
    assert [get_packet_numbers(step.input_blocks) for step in steps] == [[0], [None, None, 3, 4], [], [None, 6], []]
    assert [get_packet_numbers([step.output_block]) for step in steps] == [[0], [None, None], [3, 4], [None], [6]]
    assert ([step.is_end_of_input for step in steps], session.is_finished) == ([False, False, False, True, True], True)


def test_one_step_pushes_and_releases_a_bounded_number_of_samples():
    session = make_session(0, *range(2, 30), layout=Layout(2048, np.dtype(float)))  # 64 frames per step
    _, gap_step, next_step = (session.release_frames() for _ in range(3))
    assert (get_packet_numbers(gap_step.input_blocks), get_packet_numbers([next_step.output_block])) == (
        [None, *range(2, 9)],
        list(range(2, 9)),
    )


def test_gap_longer_than_one_step_is_pushed_only_as_it_becomes_due():
    session = make_session(
        0, 9, is_clocked=True, layout=(wide_layout := Layout(2048, np.dtype(float), 1000)), sink_type="socket"
    )
    steps = [session.release_frames() for _ in range(2)]
    assert sum(map(len, steps[1].input_blocks)) == len(steps[1].output_block) < 8 * PACKET_FRAMES
    session.insert_packet(make_session_packet(7, is_clocked=True, layout=wide_layout), 0.09)
    session.stop_waiting()
    while not session.is_finished:
        steps.append(session.release_frames())
    assert get_packet_numbers([step.output_block for step in steps]) == [0, *[None] * 6, 7, None, 9]


def test_early_packet_stays_on_probation_until_reorder_timeout():
    session, probation = make_session(0), Probation(stats := StreamStats(), print)
    probation.submit_packet(make_session_packet(500), 1.0, session)
    probation.recheck_packets(session, 1.04)
    assert stats.packets_malformed == 0
    probation.recheck_packets(session, 1.06)
    assert stats.packets_malformed == 1


@pytest.mark.parametrize(
    ("number", "index_error", "is_confirmed"),
    [
        (1, 0, True),
        (1, -1, False),
        (1 + MAX_JUMP_PACKETS, 0, True),
        (1 + MAX_JUMP_PACKETS, 1, False),
        (3, 2 - 2 * PACKET_FRAMES, True),
        (3, 1 - 2 * PACKET_FRAMES, False),
    ],
)
def test_two_unexpected_packets_confirm_each_other_if_their_numbering_is_consistent(number, index_error, is_confirmed):
    session, probation = make_session(0), Probation(StreamStats(), print)
    probation.submit_packet(make_session_packet(0, session_id=2), 0, session)
    assert (
        bool(
            probation.submit_packet(make_session_packet(number, index_error=index_error, session_id=2), 0, session).pair
        )
        == is_confirmed
    )
