"""Finds the runs of consecutive true values in a mask."""

import numpy as np

from streamer.types import Array, Mask


def find_runs(mask: Mask) -> tuple[Array, Array]:
    """Return the start and the exclusive stop of each run of true values along the one-dimensional `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]


def find_channel_runs(mask: Mask) -> tuple[Array, Array, Array]:
    """Return the channel, start and exclusive stop of each run along the frames of `mask`, which is (frames, channels).

    Runs are ordered by channel, and then by start.
    """
    starts, stops = find_runs(np.pad(mask.T, ((0, 0), (0, 1))).ravel())
    channels, start_frames = np.divmod(starts, len(mask) + 1)
    return channels, start_frames, start_frames + stops - starts
