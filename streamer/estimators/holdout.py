"""Selects observed samples to hold out, so that their fills can be scored against the measured values."""

import numpy as np

from streamer.profile import Profile
from streamer.runs import find_channel_runs
from streamer.types import Mask

HOLDOUT_FRACTION = 0.05
"""Large enough for a score, and small enough that the density of the data barely changes."""

_MIN_EXCERPT_FRAMES = 64


def get_max_excerpt_shape(profile: Profile, channel_count: int) -> tuple[int, int]:
    """Return the maximum frame count and channel count of an excerpt for scoring."""
    traits = profile.get_traits(channel_count)
    height, width = traits.max_excerpt_shape[0], min(traits.max_excerpt_shape[1], channel_count)
    return min(height, max(traits.max_excerpt_samples // width, _MIN_EXCERPT_FRAMES)), width


def select_excerpt(target_mask: Mask, profile: Profile) -> tuple[slice, slice]:
    """Return the frame and channel slices of a bounded window, centred on the median index in `target_mask`."""
    height, width = get_max_excerpt_shape(profile, target_mask.shape[1])
    frame_slice = _center_slice(target_mask.max(axis=1, initial=False), height)
    return frame_slice, _center_slice(target_mask[frame_slice].max(axis=0, initial=False), width)


def _center_slice(target_mask: Mask, length: int) -> slice:
    indices = np.flatnonzero(target_mask)
    center = int(indices[len(indices) // 2]) if len(indices) else 0
    start = max(min(center - length // 2, len(target_mask) - length), 0)
    return slice(start, start + length)


def make_scattered_mask(shape: tuple[int, ...], rng: np.random.Generator, fraction: float = HOLDOUT_FRACTION) -> Mask:
    """Return a mask in which each sample is set independently, with probability `fraction`."""
    return rng.random(shape) < fraction


def make_run_mask(
    shape: tuple[int, ...], rng: np.random.Generator, run_length: int, fraction: float = HOLDOUT_FRACTION
) -> Mask:
    """Return a mask of runs of `run_length` frames, drawn per channel. No run touches another or either end."""
    frame_count, channel_count = shape
    holdout_mask = np.zeros(shape, np.bool_)
    run_count = min(max(round(fraction * frame_count / run_length), 1), (frame_count - 1) // (run_length + 1))
    for channel in range(channel_count):
        offsets = 1 + np.sort(rng.choice(max(frame_count - 1 - run_count * run_length, 0), run_count, replace=False))
        holdout_mask[(offsets + run_length * np.arange(run_count))[:, None] + np.arange(run_length), channel] = True
    return holdout_mask


def make_frame_mask(
    shape: tuple[int, ...], rng: np.random.Generator, run_length: int, fraction: float = HOLDOUT_FRACTION
) -> Mask:
    """Return a mask of runs of `run_length` frames that span all channels, as packet loss does."""
    return np.repeat(make_run_mask((shape[0], 1), rng, run_length, fraction), shape[1], axis=1)


def make_gap_pattern_mask(
    gap_mask: Mask, rng: np.random.Generator, gap_axes: tuple[int, ...], fraction: float = HOLDOUT_FRACTION
) -> Mask:
    """Return segments of `gap_mask` copied to other frames, plus samples adjacent to gaps, the hardest to predict.

    A segment keeps its channels, so that losses at the outer beams are evaluated at the outer beams.
    """
    copied_mask = _copy_gap_segments(gap_mask, rng, fraction)
    adjacent_mask = np.any(
        [_find_adjacent_samples(gap_mask.swapaxes(0, axis)).swapaxes(0, axis) for axis in gap_axes], axis=0
    )
    # One adjacent sample for every four copied samples.
    probability = min(int(copied_mask.sum()) / 4 / max(int(adjacent_mask.sum()), 1), 0.5)
    return copied_mask | (adjacent_mask & make_scattered_mask(gap_mask.shape, rng, probability))


def _copy_gap_segments(gap_mask: Mask, rng: np.random.Generator, fraction: float) -> Mask:
    """Divide the frames into slots, and copy into some of them a segment of `gap_mask` from around a gap.

    A slot is three times as long as the 90th percentile of the gap length, weighted by sample.
    """
    frame_count = len(gap_mask)
    _, starts, stops = find_channel_runs(gap_mask)
    gap_lengths = stops - starts
    slot_frames = min(3 * int(np.quantile(np.repeat(gap_lengths, gap_lengths), 0.9)) + 1, frame_count)
    gap_starts = rng.choice(starts, frame_count // slot_frames)
    segments = gap_mask[
        (gap_starts - slot_frames // 3).clip(0, frame_count - slot_frames)[:, None] + np.arange(slot_frames)
    ]
    # At most half the slots are used, so that a channel with rare gaps is not evaluated with gaps throughout.
    used_mask = (np.cumsum(segments.sum(axis=(1, 2))) <= fraction * gap_mask.size) & (
        np.arange(len(gap_starts)) < len(gap_starts) / 2
    )
    used_mask[0] = True
    copied_mask = np.zeros(gap_mask.shape, np.bool_)
    copied_mask[: len(gap_starts) * slot_frames] = rng.permutation(segments & used_mask[:, None, None]).reshape(
        -1, gap_mask.shape[1]
    )
    return copied_mask


def _find_adjacent_samples(gap_mask: Mask) -> Mask:
    dilated_mask = np.zeros(gap_mask.shape, np.bool_)
    dilated_mask[1:] = gap_mask[:-1]
    dilated_mask[:-1] |= gap_mask[1:]
    return dilated_mask & ~gap_mask
