"""The final guard of every profile: a fill far outside the range of its neighbours is not used."""

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.profile import Profile
from streamer.types import Mask, Samples

GUARD_NOTE = "a gap was left unfilled, because its estimate was far outside the range of its neighbours"

_MAX_EXCESS = 2.0  # the distance of a fill from its neighbours' range, in multiples of that range
_MIN_RELATIVE_RANGE = 1e-3  # of the neighbours' magnitude, so that rounding errors pass where they are constant
_LIVE_CHUNK_COUNT = 4


class RangeGuard:
    """Tracks the range of the observed samples in chunks of frames. A fill's neighbours are the adjacent chunks.

    Offline, `frame_count` is the length of the input. Live, only the latest chunks are kept, and all are neighbours.
    """

    def __init__(self, profile: Profile, channel_count: int, frame_count: int | None = None) -> None:
        traits = profile.get_traits(channel_count)
        self._chunk_frames = int(min(max(traits.context_length, profile.get_max_gap(channel_count), 1), 1 << 62))
        self._is_live, self._is_pooled, self._frame_count = frame_count is None, traits.has_common_unit, 0
        chunk_count = _LIVE_CHUNK_COUNT if frame_count is None else frame_count // self._chunk_frames + 1
        self._ranges = np.full((chunk_count, 2, 1 if self._is_pooled else channel_count), np.inf)
        """Each chunk's minimum and negated maximum."""

    def push_frames(self, samples: Samples) -> None:
        """Append `samples`, which are NaN where they are missing."""
        _update_ranges(samples, self._frame_count, self._chunk_frames, self._ranges)
        self._frame_count += len(samples)

    def find_outliers(self, estimates: Samples, fill_mask: Mask) -> Mask | None:
        """Return the fills that are far outside their neighbours' range, or None if there are none."""
        ranges = self._ranges.min(axis=0, keepdims=True) if self._is_live else self._ranges
        outlier_mask = np.zeros(fill_mask.shape, np.bool_)
        return outlier_mask if _mark_outliers(estimates, fill_mask, self._chunk_frames, ranges, outlier_mask) else None


@jit_kernel
def _update_ranges(samples: Samples, first_frame: int, chunk_frames: int, ranges: Samples) -> None:
    start = 0
    while start < len(samples):
        chunk, offset = divmod(first_frame + start, chunk_frames)
        stop, chunk_range = min(start + chunk_frames - offset, len(samples)), ranges[chunk % len(ranges)]
        if not offset:
            chunk_range[:] = np.inf
        values = samples[start:stop].reshape(-1, ranges.shape[2])
        for column in range(values.shape[1]):
            minimum, maximum = chunk_range[0, column], -chunk_range[1, column]
            for row in range(len(values)):
                value = values[row, column]
                minimum, maximum = min(minimum, value), max(maximum, value)
            chunk_range[0, column], chunk_range[1, column] = minimum, -maximum
        start = stop


@jit_kernel
def _mark_outliers(estimates: Samples, fill_mask: Mask, chunk_frames: int, ranges: Samples, outlier_mask: Mask) -> bool:
    has_outliers = False
    for frame in range(len(fill_mask)):
        for channel in range(fill_mask.shape[1]):
            if not fill_mask[frame, channel]:
                continue
            chunk, column = min(frame // chunk_frames, len(ranges) - 1), min(channel, ranges.shape[2] - 1)
            minimum, maximum = np.inf, -np.inf
            for neighbor in range(max(chunk - 1, 0), min(chunk + 2, len(ranges))):
                minimum, maximum = min(minimum, ranges[neighbor, 0, column]), max(maximum, -ranges[neighbor, 1, column])
            margin = _MAX_EXCESS * max(maximum - minimum, _MIN_RELATIVE_RANGE * abs(maximum))
            estimate = estimates[frame, channel]
            if minimum <= maximum and (estimate < minimum - margin or estimate > maximum + margin):
                outlier_mask[frame, channel] = has_outliers = True
    return has_outliers
