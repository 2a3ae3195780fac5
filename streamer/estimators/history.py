"""The frame buffer of a live stream: the frames that are pending, and the context that a model is fitted to."""

import numpy as np
from numpy.typing import DTypeLike

from streamer.types import Array, Flags, Samples

_SPARE_SAMPLES = 4096  # in each allocation, so that small blocks rarely cause another


class FrameHistory:
    """Stores every frame not yet pulled, and the `context_frames` frames before them, contiguously.

    Frame indices count from the start of the stream, and the caller advances `pulled_count`. No row is ever reused, so
    a view that was returned stays valid. Positions and flags take no memory or time until the first ones are pushed.
    """

    def __init__(self, channel_count: int, context_frames: int = 0, dtype: DTypeLike = np.float64) -> None:
        self.pushed_count = self.pulled_count = 0
        self.flagged_stop = 0
        """No frame from this index on has a flag."""
        self._context_frames, self._first_frame = context_frames, 0
        self._frames: Array = np.empty((0, channel_count), dtype)
        self._positions: Samples | None = None
        self._flags: Flags | None = None

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self._frames.dtype

    def push_frames(self, frames: Array, positions: Samples | None, flags: Flags | None = None) -> None:
        """Append `frames`. `positions` is non-decreasing, and once it has been given it must always be given."""
        start = self.pushed_count - self._first_frame
        if start + len(frames) > len(self._frames):
            start = self.reallocate_frames(len(frames), self._frames.dtype)
        rows = slice(start, start + len(frames))
        self._frames[rows] = frames
        self.pushed_count += len(frames)
        if positions is not None:
            if self._positions is None:
                self._positions = np.arange(float(len(self._frames))) + self._first_frame
            self._positions[rows] = positions
        if flags is not None:
            if self._flags is None:
                self._flags = np.zeros(self._frames.shape, np.uint8)
            self._flags[rows], self.flagged_stop = flags, self.pushed_count

    def get_frames(self, start: int, stop: int) -> Array:
        """Return a view of the frames from `start` to `stop`, which must still be stored."""
        return self._frames[start - self._first_frame : stop - self._first_frame]

    def get_positions(self, start: int, stop: int) -> Samples | None:
        """Return a view of the positions from `start` to `stop`, or None if each frame's position is its index."""
        positions = self._positions
        return None if positions is None else positions[start - self._first_frame : stop - self._first_frame]

    def get_flags(self, start: int, stop: int) -> Flags:
        if self._flags is None:
            return np.zeros((stop - start, self._frames.shape[1]), np.uint8)
        return self._flags[start - self._first_frame : stop - self._first_frame]

    def reallocate_frames(self, extra_frames: int, dtype: DTypeLike) -> int:
        """Move the stored frames to arrays of `dtype` with capacity for `extra_frames` more, and return their count."""
        first_frame = max(self.pulled_count - self._context_frames, self._first_frame)
        rows = slice(first_frame - self._first_frame, self.pushed_count - self._first_frame)
        stored_count = self.pushed_count - first_frame
        capacity = 2 * stored_count + extra_frames + _SPARE_SAMPLES // self._frames.shape[1]

        def move_rows(array: Array, dtype: DTypeLike) -> Array:
            new_array = np.zeros((capacity, *array.shape[1:]), dtype)
            new_array[:stored_count] = array[rows]
            return new_array

        self._frames, self._first_frame = move_rows(self._frames, dtype), first_frame
        self._positions = None if self._positions is None else move_rows(self._positions, np.float64)
        self._flags = None if self._flags is None else move_rows(self._flags, np.uint8)
        return stored_count
