"""Downsamples a repaired stream of any length to a bounded number of bins, in which every gap remains visible.

A bin stores minima, maxima and sums. These merge exactly, so adjacent bins are merged in pairs when all are in use.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamer.flags import FILLED, UNFILLED
from streamer.types import Z_SCORE_95

_MAX_COLUMNS = 512
_DEFAULT_MAX_SERIES_CHANNELS = 8
"""With unknown `gap_axes`, more channels than this are drawn as a surface."""
_REDUCERS: dict[str, np.ufunc] = {
    **dict.fromkeys(("time", "measured_min", "fill_min", "band_min"), np.fmin),
    **dict.fromkeys(("measured_max", "fill_max", "band_max", "std"), np.fmax),
    **dict.fromkeys(("sample_count", "filled_count", "unfilled_count", "value_count", "value_sum"), np.add),
}


class Overview:
    """Statistics of a stream, by bin. `overview[statistic]` is (bins, columns).

    A column is one channel or, above `_MAX_COLUMNS` channels, several adjacent ones. The statistics, which are the keys
    of `_REDUCERS`, are the earliest time; the minimum and maximum of the measurements, the fills and their 95% bands;
    the maximum `std`; the counts of all, filled and unfilled samples; and a surface's count and sum of plotted values.
    """

    def __init__(
        self,
        channel_count: int,
        profile: str = "",
        names: Sequence[str] = (),
        rate: float | None = None,
        gap_axes: tuple[int, ...] = (),
    ) -> None:
        self.channel_count, self.profile, self.names, self.rate = channel_count, profile, tuple(names), rate
        self.frame_count, self.frames_per_bin = 0, 1
        self._column_starts = np.arange(0, channel_count, max(-(-channel_count // _MAX_COLUMNS), 1))
        max_series_channels = _MAX_COLUMNS if gap_axes else _DEFAULT_MAX_SERIES_CHANNELS
        self.is_surface = channel_count > (1 if 1 in gap_axes else max_series_channels)
        shape = 1024 if self.is_surface else 2048, len(self._column_starts)
        self._statistics = {name: np.full(shape, _get_identity(reducer)) for name, reducer in _REDUCERS.items()}

    def __getitem__(self, statistic: str) -> NDArray[np.float64]:
        return self._statistics[statistic][: -(-self.frame_count // self.frames_per_bin)]

    def add_frames(
        self, values: ArrayLike, flags: ArrayLike, std: ArrayLike | None, times: ArrayLike | None = None
    ) -> None:
        """Add the next frames. `values`, `flags` and `std` are (frames,) or (frames, channels). NaN is not plotted."""
        arrays = [None if array is None else np.asarray(array) for array in (values, flags, std, times)]
        chunk_frames = max((1 << 18) // max(self.channel_count, 1), 1)
        for start in range(0, np.shape(flags)[0] if self.channel_count else 0, chunk_frames):
            chunks = (array if array is None else array[start : start + chunk_frames] for array in arrays)
            self._add_chunk(*(chunk if chunk is None or chunk.ndim == 2 else chunk[:, None] for chunk in chunks))

    def compute_axis(self) -> tuple[NDArray[np.float64], str]:
        """Return the start of each bin and its unit: elapsed time if that is known and monotonic, or else frames."""
        frames = np.arange(0, self.frame_count, self.frames_per_bin, dtype=np.float64)
        if self.is_surface or not len(frames):
            return frames, "frame"
        seconds = frames / self.rate if self.rate else self["time"][:, 0] - self["time"][0, 0]
        if not (np.diff(seconds) >= 0).all() or not seconds[-1] > 0:
            return frames, "frame"
        units = ((86400, "days"), (3600, "hours"), (60, "minutes"))
        unit_seconds, unit_name = next((unit for unit in units if seconds[-1] > 5 * unit[0]), (1, "seconds"))
        return seconds / unit_seconds, unit_name

    def _add_chunk(self, values: Any, flags: Any, std: Any, times: Any) -> None:
        while self.frame_count + len(values) > self.frames_per_bin * len(self._statistics["sample_count"]):
            self._merge_bin_pairs()
        values = values.astype(np.float64)
        filled_mask, unfilled_mask = flags & FILLED > 0, flags & UNFILLED > 0
        inputs = {
            "sample_count": np.ones(values.shape),
            "filled_count": filled_mask,
            "unfilled_count": unfilled_mask,
            "time": times,
        }
        if self.is_surface:
            plotted_mask = np.isfinite(values) & ~unfilled_mask
            inputs |= {"value_count": plotted_mask, "value_sum": np.where(plotted_mask, values, 0)}
        else:
            measurements = np.where(flags & (FILLED | UNFILLED), np.nan, values)
            inputs |= dict.fromkeys(("measured_min", "measured_max"), measurements)
        if filled_mask.any():
            fills = np.where(filled_mask, values, np.nan)
            inputs |= {"fill_min": fills, "fill_max": fills}
            if std is not None:
                half_width = Z_SCORE_95 * std
                inputs |= {
                    "band_min": fills - half_width,
                    "band_max": fills + half_width,
                    "std": np.where(filled_mask, std, np.nan),
                }
        first_bin = self.frame_count // self.frames_per_bin
        starts = np.arange(first_bin * self.frames_per_bin - self.frame_count, len(values), self.frames_per_bin).clip(0)
        for name, array in inputs.items():
            if array is not None:
                reducer, bins = _REDUCERS[name], self._statistics[name][first_bin : first_bin + len(starts)]
                channel_bins = reducer.reduceat(array, starts, dtype=np.float64)
                reducer(bins, reducer.reduceat(channel_bins, self._column_starts[: array.shape[1]], axis=1), out=bins)
        self.frame_count += len(values)

    def _merge_bin_pairs(self) -> None:
        for name, bins in self._statistics.items():
            pair_count = len(bins) // 2
            bins[:pair_count], bins[pair_count:] = (
                _REDUCERS[name](bins[::2], bins[1::2]),
                _get_identity(_REDUCERS[name]),
            )
        self.frames_per_bin *= 2


def _get_identity(reducer: np.ufunc) -> float:
    """Return the identity element of `reducer`, which is the value of an empty bin."""
    return 0.0 if reducer is np.add else np.nan
