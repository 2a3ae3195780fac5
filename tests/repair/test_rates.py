import numpy as np
import pytest

import streamer
from streamer import Flag


def fill_offline(samples, times=None):
    return streamer.fill(samples, profile="sensors", times=times).flags


def fill_live(samples, times=None):
    stream = streamer.Reconstructor("sensors", channels=samples.shape[1])
    times = np.arange(len(samples)) if times is None else times
    return np.concatenate(
        [stream.process([frame], times=[time]).flags for frame, time in zip(samples, times, strict=True)]
    )


@pytest.mark.parametrize("fill", [fill_offline, fill_live])
@pytest.mark.parametrize("step", [2, 7, 40])
def test_only_lost_samples_of_slower_channel_are_filled(fill, step):
    frames = np.arange(30 * step)
    samples = np.c_[np.sin(frames / 50), np.where(frames % step, np.nan, np.cos(frames / step / 9))]
    samples[lost_frames := [12 * step, 20 * step, 21 * step], 1] = np.nan
    assert np.flatnonzero(fill(samples)[:, 1] == Flag.FILLED).tolist() == lost_frames


@pytest.mark.parametrize("fill", [fill_offline, fill_live])
def test_empty_row_among_alternating_channels_is_filled_in_channel_that_was_due(fill):
    frames = np.arange(120)
    samples = np.where(frames[:, None] % 3 == np.arange(3), np.sin(frames / 20)[:, None], np.nan)
    samples[70] = np.nan
    assert np.argwhere(fill(samples) == Flag.FILLED).tolist() == [[70, 1]]


def test_rows_of_another_instrument_are_no_losses_of_faster_channel():
    times = np.sort(np.concatenate((fast_times := np.arange(1000) / 40, np.arange(25) + 0.013)))
    fast_mask = np.isin(times, fast_times)
    samples = np.where(np.c_[fast_mask, ~fast_mask], np.sin(times)[:, None], np.nan)
    samples[lost_frame := np.flatnonzero(fast_mask)[500]] = np.nan
    assert np.argwhere(fill_offline(samples, times) == Flag.FILLED).tolist() == [[lost_frame, 0]]


@pytest.mark.parametrize("is_regular", [True, False])
def test_frequent_losses_of_slower_channel_are_found_only_if_its_rate_is_regular(is_regular):
    rng, frames = np.random.default_rng(0), np.arange(3000)
    due_frames = frames[::10] if is_regular else (2 + rng.geometric(0.1, 200)).cumsum()
    observed_frames = due_frames[rng.random(len(due_frames)) > 0.35]
    samples = np.c_[np.sin(frames / 50), np.where(np.isin(frames, observed_frames), np.cos(frames / 90), np.nan)]
    filled_frames = set(np.flatnonzero(fill_offline(samples)[:, 1] == Flag.FILLED))
    lost_frames = set(due_frames) - set(observed_frames)
    assert (
        (filled_frames <= lost_frames and len(filled_frames) > 0.9 * len(lost_frames))
        if is_regular
        else len(filled_frames) < 10
    )


def test_heavy_random_loss_is_not_taken_for_a_rate():
    rng = np.random.default_rng(0)
    samples = np.where(rng.random((2000, 3)) < 0.6, np.nan, rng.normal(size=(2000, 3)).cumsum(axis=0))
    assert (fill_offline(samples)[20:-20] == Flag.UNFILLED).mean() < 0.005


def test_rows_between_samples_are_not_counted_as_missing_and_are_filled_on_request():
    frames = np.arange(201)
    samples = np.c_[np.sin(frames / 9), np.where(frames % 4, np.nan, frames**0.5)]
    diagnostics = streamer.fill(samples, profile="sensors", names=["fast", "slow"]).diagnostics
    assert diagnostics["share_missing"] == 0 and diagnostics["notes"][0].startswith("slow: sampled at its own rate")
    assert np.isfinite(streamer.fill(samples, profile="sensors", extend_edges=True).values).all()


def test_stream_that_ends_at_once_gets_no_fill_before_its_rates_are_known():
    frames, stream = np.arange(30), streamer.Reconstructor("sensors", channels=3)
    stream.push(np.where(frames[:, None] % 3 == np.arange(3), np.sin(frames / 20)[:, None], np.nan))
    assert not (stream.flush().flags == Flag.FILLED).any()


@pytest.mark.parametrize(("fill", "expected_frames"), [(fill_offline, [322]), (fill_live, [])])
def test_pauses_between_bursts_are_not_losses(fill, expected_frames):
    frames = np.arange(400)
    samples = np.c_[np.sin(frames / 50), np.where(frames % 16 < 5, np.cos(frames / 70), np.nan)]
    samples[322, 1] = np.nan
    assert (np.flatnonzero(fill(samples)[100:, 1] == Flag.FILLED) + 100).tolist() == expected_frames
