"""The invariants of `Reconstructor`, for every profile."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer import Flag, InputError, Reconstructor, fill

PROFILES = ["music", "speech", "sensors", "swath", "grid", "paper"]
FILLED, UNFILLED = Flag.FILLED, Flag.UNFILLED


def make_wave(frame_count, channel_count):
    return 3000 * np.sin(0.21 * np.arange(frame_count)[:, None] + 0.3 * np.arange(channel_count))


def repair_in_blocks(reconstructor, samples, missing_mask=None, block_frames=1):
    results = [
        reconstructor.process(
            samples[start : start + block_frames],
            None if missing_mask is None else missing_mask[start : start + block_frames],
        )
        for start in range(0, len(samples), block_frames)
    ]
    results.append(reconstructor.flush())
    return (np.concatenate([getattr(result, field) for result in results]) for field in ("values", "flags"))


def compute_flag_pattern(pattern, profile="sensors", **options):
    """Return `pattern` after repair. Each word is a frame: "x" is an observed sample, "." missing and "f" filled."""
    missing_mask = np.array([[symbol == "." for symbol in word] for word in pattern.split()])
    reconstructor = Reconstructor(profile, channels=missing_mask.shape[1], **options)
    _, flags = repair_in_blocks(reconstructor, make_wave(*missing_mask.shape), missing_mask)
    return " ".join("".join({0: "x", FILLED: "f", UNFILLED: "."}[flag] for flag in frame) for frame in flags.tolist())


@pytest.mark.parametrize("profile", PROFILES)
@settings(max_examples=15)
@given(st.data(), st.sampled_from(["i2", "f4", "f8"]), st.integers(1, 3), st.sampled_from([0, 1, 20, 70]))
def test_output_lags_by_lookahead_and_keeps_observed_samples_for_any_block_lengths(
    profile, data, dtype, channel_count, lookahead
):
    block_lengths = data.draw(st.lists(st.integers(0, 60), min_size=1, max_size=12))
    samples = make_wave(sum(block_lengths), channel_count).astype(dtype)
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    missing_mask = rng.random((len(samples), 1)).repeat(channel_count, 1) < 0.1
    missing_mask |= rng.random(samples.shape) < 0.05
    samples_with_gaps = np.where(missing_mask, 12345, samples).astype(dtype)
    samples_with_gaps.flags.writeable = False

    reconstructor = Reconstructor(profile, rate=8000, channels=channel_count, lookahead=lookahead)
    results = []
    pushed_count = 0
    for block_frames in block_lengths:
        results.append(
            reconstructor.process(
                samples_with_gaps[pushed_count : pushed_count + block_frames],
                missing_mask[pushed_count : pushed_count + block_frames],
            )
        )
        pushed_count += block_frames
        assert sum(len(result.values) for result in results) == max(pushed_count - lookahead, 0)
    results.append(reconstructor.flush())

    assert {result.values.dtype for result in results} == {samples.dtype}
    values, flags = (np.concatenate([getattr(result, field) for result in results]) for field in ("values", "flags"))
    np.testing.assert_array_equal(values[flags == 0], samples[flags == 0])
    np.testing.assert_array_equal(flags & (FILLED | UNFILLED) > 0, missing_mask)
    assert np.isfinite(values[flags == FILLED]).all()
    assert not (flags == Flag.BLENDED).any() or (profile in ("music", "speech") and lookahead < 20)


@pytest.mark.parametrize("profile", PROFILES)
def test_output_is_independent_of_the_values_of_missing_samples(profile):
    missing_mask = np.arange(400) % 50 > 46
    outputs = [
        next(
            repair_in_blocks(
                Reconstructor(profile, rate=8000, channels=2),
                np.where(missing_mask[:, None], placeholder, make_wave(400, 2)),
                missing_mask,
                10,
            )
        )
        for placeholder in (0, 1e30, np.nan)
    ]
    assert outputs[0].tobytes() == outputs[1].tobytes() == outputs[2].tobytes()


def test_open_gap_is_filled_for_at_most_max_gap_frames():
    assert compute_flag_pattern("x x . . . . x . x", max_gap=2) == "x x f f . . x f x"


def test_gap_that_exceeds_max_gap_within_lookahead_is_not_filled():
    assert compute_flag_pattern("x x . . . x . . x", max_gap=2, lookahead=3) == "x x . . . x f f x"


def test_leading_and_trailing_gaps_are_filled_only_with_extend_edges():
    assert compute_flag_pattern(". x x . .", lookahead=2) == ". x x . ."
    assert compute_flag_pattern(". x x . .", lookahead=2, extend_edges=True) == "f x x f f"
    assert compute_flag_pattern(". . . x x . . .", lookahead=9, extend_edges=True, max_gap=2) == ". . . x x . . ."


def test_swath_is_filled_outside_its_outermost_beams_only_when_gap_end_is_in_lookahead():
    pings = "xxxxx xxxxx .x.x. xxxxx"
    assert compute_flag_pattern(pings, "swath") == "xxxxx xxxxx .xfx. xxxxx"
    assert compute_flag_pattern(pings, "swath", lookahead=1) == "xxxxx xxxxx fxfxf xxxxx"


def test_lost_ping_is_filled_across_the_beam_range_of_the_previous_ping():
    assert compute_flag_pattern("xxxxx xxxxx .xxx. ..... .xxx.", "swath") == "xxxxx xxxxx .xxx. .fff. .xxx."
    assert compute_flag_pattern("xxxxx xxxxx ..... xxxxx", "swath") == "xxxxx xxxxx fffff xxxxx"


def test_gap_length_is_measured_in_time_when_times_are_passed():
    reconstructor = Reconstructor("sensors", lookahead=20, max_gap=2)
    reconstructor.process([1, 2, 3, np.nan, 5, 6, np.nan, 8, 9], times=[0, 1, 2, 3, 5, 6, 7, 10, 11])
    assert reconstructor.flush().flags.tolist() == [0, 0, 0, FILLED, 0, 0, UNFILLED, 0, 0]


def test_flags_match_offline_fill_when_lookahead_covers_the_stream():
    samples = np.where(np.random.default_rng(0).random((60, 12)) < 0.6, np.nan, make_wave(60, 12))
    _, flags = repair_in_blocks(Reconstructor("swath", channels=12, lookahead=60, max_gap=2), samples, block_frames=7)
    np.testing.assert_array_equal(flags, fill(samples, profile="swath", max_gap=2).flags)


def test_nodata_and_masked_samples_are_missing():
    reconstructor = Reconstructor("sensors", nodata=-32.768, max_gap=math.inf)
    assert reconstructor.process(np.array([1, 2, -32.768, 4], "f4")).flags.tolist() == [0, 0, FILLED, 0]
    assert reconstructor.process(np.ma.masked_equal([5, 0, 7], 0)).flags.tolist() == [0, FILLED, 0]


def test_sample_with_std_above_max_std_is_unfilled():
    samples = np.random.default_rng(0).normal(size=200)
    samples[150] = np.nan
    result = Reconstructor("sensors", max_std=0.01).process(samples)
    assert result.flags[150] == UNFILLED and np.isnan(result.values[150]) and np.isnan(result.std[150])


def test_integer_fill_is_clipped_and_not_wrapped():
    reconstructor = Reconstructor("sensors")
    reconstructor.process(np.arange(0, 256, 5, dtype="u1"))
    assert reconstructor.process(np.zeros(3, "u1"), np.ones(3, bool)).values.min() >= 250


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: Reconstructor("music"), "rate"),
        (lambda: Reconstructor("musik"), "musik"),
        (lambda: Reconstructor("sensors", max_gaps=3), 'did you mean "max_gap"'),
        (lambda: Reconstructor("sensors", lookahead=-1), "lookahead"),
        (lambda: Reconstructor("sensors", channels=0), "channels"),
        (lambda: Reconstructor("sensors", channels=2).process(np.zeros((4, 3))), r"\(frames, 2\)"),
        (lambda: Reconstructor("sensors").process(np.zeros(4), np.zeros(3, bool)), "missing"),
        (lambda: Reconstructor("sensors").process(["a"]), "real numbers"),
    ],
)
def test_invalid_argument_is_named_in_the_error(invalid_call, message):
    with pytest.raises(InputError, match=message):
        invalid_call()


def test_empty_list_does_not_cast_pending_frames():
    reconstructor, counter = Reconstructor("sensors", lookahead=2), np.full((2, 1), 2**60 + 1)
    reconstructor.process(counter)
    reconstructor.process([])
    assert reconstructor.flush().values.tolist() == counter.tolist()
