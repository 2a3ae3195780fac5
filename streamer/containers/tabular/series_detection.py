"""Detects the columns of a table whose values separate series, such as platforms, stations or casts.

A column is an id if splitting the rows by it makes the times or the channels consistent:

- Times are consistent if they neither repeat nor step back within a series.
- A channel is consistent if its steps within a series are much smaller than its steps where the id changes.

A mode or a status fails both tests, because the times and most channels continue through its changes.
"""

from collections.abc import Sequence
from itertools import combinations
from statistics import median_high
from typing import Literal, NamedTuple

import numpy as np

from streamer.errors import InputError, escape_text
from streamer.times import split_words
from streamer.types import Array, Samples

_ID_WORDS = frozenset({"id", "station", "stn", "platform", "cast", "profile", "site", "buoy", "vehicle", "serial"})
_STATE_WORDS = frozenset({"mode", "status", "state", "phase", "flag", "quality", "qc", "fix", "error", "note"})
_MAX_CANDIDATES = 12
_MIN_LABELED_FRACTION = 0.8
_MIN_SERIES_LENGTH = 2  # on average
_MAX_RESIDUAL_DISORDER = 0.1  # relative to the disorder that a random split leaves
_MIN_INTERLEAVED_CHANGE_FRACTION = 0.3
_MIN_COORDINATE_LEVELS = 8
_MAX_CONTINUOUS_STEP = 0.3  # relative to the difference between two random rows
_NEIGHBORHOOD_ROWS = 11

type _Evidence = Literal["jump", "continuous", "sequential", "none"]
"""A "sequential" channel is continuous where the id changes, and splitting the rows makes its steps larger."""


class IdCandidate(NamedTuple):
    """A column of text, of integers, or of a few numbers."""

    name: str
    values: Samples
    """Equal cells have equal values. NaN is an empty cell."""
    is_text: bool
    is_index: bool = False
    """Whether it is a level of a pandas MultiIndex."""

    @property
    def is_declared(self) -> bool:
        """Whether the table presents it as an id. It is then accepted unless the channels contradict that."""
        return (self.is_index or has_id_name(self.name)) and not _has_state_name(self.name)

    @property
    def is_whole(self) -> bool:
        """Whether it has only integers. Other numbers are measurements unless they make the times consistent."""
        return not (self.values % 1 > 0).any()


def has_id_name(name: str) -> bool:
    return not _ID_WORDS.isdisjoint(split_words(name))


def _has_state_name(name: str) -> bool:
    return not _STATE_WORDS.isdisjoint(split_words(name))


def combine_labels(labels: Sequence[Array]) -> Array:
    """Return one integer from 0 for each distinct combination of `labels`, which have one value per row."""
    codes = np.zeros(len(labels[0]), np.int64)
    for values in labels:
        levels, level_indices = np.unique(values, return_inverse=True)
        codes = np.unique(codes * len(levels) + level_indices, return_inverse=True)[1]
    return codes


def detect_id_columns(
    candidates: dict[int, IdCandidate], times: Samples | None, channels: dict[int, Samples]
) -> list[int]:
    """Return the keys of the `candidates` that together identify a series. `channels` has the same kind of key.

    Raise `InputError` if two candidates divide the rows in incompatible ways.
    """
    detector = _IdDetector(candidates, times, channels)
    columns = detector.select_columns()
    detector.check_unambiguous(columns)
    return sorted(columns) or [
        column
        for column, candidate in candidates.items()
        if candidate.is_declared and (candidate.values == candidate.values[0]).all()
    ]


class _IdDetector:
    def __init__(self, candidates: dict[int, IdCandidate], times: Samples | None, channels: dict[int, Samples]) -> None:
        self._candidates, self._times = candidates, times
        self._channels = {  # labels and counters continue from one series to the next
            column: signal
            for column, signal in channels.items()
            if column not in candidates or not (candidates[column].is_declared or (np.diff(signal) >= 0).all())
        }
        codes = {
            column: combine_labels([candidate.values])
            for column, candidate in candidates.items()
            if np.isfinite(candidate.values).mean() >= _MIN_LABELED_FRACTION
        }
        columns = sorted(
            (column for column in codes if codes[column].any() and _has_long_series(codes[column])),
            key=lambda column: (
                not candidates[column].is_declared,
                not candidates[column].is_text,
                codes[column].max(),
            ),
        )
        self._codes = {column: codes[column] for column in columns[:_MAX_CANDIDATES]}

    def select_columns(self) -> list[int]:
        """Add each column that separates the series found so far, and then remove those that became redundant."""
        columns: list[int] = []
        while (added := next((c for c in self._codes if self._is_id(c, columns)), None)) is not None:
            columns.append(added)
        for column in reversed(columns[:-1]):
            if not self._is_id(column, others := [other for other in columns if other != column]):
                columns = others
        label_columns = [column for column in self._codes if self._is_label(column)]
        ordering_pairs = (
            list(pair) for pair in combinations(label_columns, 2) if self._orders_times(self._combine_codes(pair), [])
        )
        return columns or next(ordering_pairs, [])

    def check_unambiguous(self, columns: list[int]) -> None:
        for column in filter(self._is_label, self._codes if columns else ()):
            if not _has_long_series(self._combine_codes([*columns, column])) and self._is_id(column, []):
                first_name, second_name = (escape_text(self._candidates[c].name) for c in (columns[0], column))
                raise InputError(
                    f'either "{first_name}" or "{second_name}" may separate the series; '
                    "specify one, or none, with --id-column (id_column in Python)"
                )

    def _is_label(self, column: int) -> bool:
        """Return whether `column` cannot be a measurement."""
        return self._candidates[column].is_text or self._candidates[column].is_declared

    def _combine_codes(self, columns: Sequence[int]) -> Array:
        return combine_labels([self._codes[column] for column in columns])

    def _is_id(self, column: int, parent_columns: list[int]) -> bool:
        """Return whether `column` separates series within those of `parent_columns`."""
        candidate, codes = self._candidates[column], self._combine_codes([*parent_columns, column])
        parents = self._combine_codes(parent_columns) if parent_columns else np.zeros_like(codes)
        if codes.max() == parents.max() or not _has_long_series(codes):
            return False
        rows = _sort_rows(parents)
        rows = rows[np.isfinite(candidate.values[rows])]
        is_interleaved = np.mean(np.diff(codes[rows]) != 0) >= _MIN_INTERLEAVED_CHANGE_FRACTION
        may_be_measurement = is_interleaved and not self._is_label(column)
        evidence = [
            _compare_steps(signal[rows], codes[rows], parents[rows], may_be_measurement)
            for channel, signal in self._channels.items()
            if channel != column and channel not in parent_columns
        ]
        jump_count, sequential_count = evidence.count("jump"), evidence.count("sequential")
        continuous_count = sequential_count + evidence.count("continuous")
        if self._orders_times(codes, parent_columns):
            if self._codes[column].max() + 1 >= _MIN_COORDINATE_LEVELS:
                is_coordinate = sequential_count > jump_count
            else:
                is_coordinate = not jump_count and continuous_count > 0
            return not (may_be_measurement and is_coordinate)  # as a depth bin or a sub-second counter is
        if _has_state_name(candidate.name) or not (self._is_label(column) or candidate.is_whole):
            return False
        if is_interleaved and jump_count:
            return True
        return jump_count + candidate.is_declared > continuous_count

    def _orders_times(self, codes: Array, parent_columns: list[int]) -> bool:
        """Return whether the times are far more orderly in the series `codes` than in random series of those sizes."""
        if self._times is None or not _has_long_series(codes):
            return False
        parents = self._combine_codes(parent_columns) if parent_columns else np.zeros_like(codes)
        if not (unsplit_count := _count_disorder(self._times, parents)):
            return False
        shuffled_codes = combine_labels([parents, np.random.default_rng(0).permutation(codes)])
        baseline_count = min(unsplit_count, _count_disorder(self._times, shuffled_codes))
        return _count_disorder(self._times, codes) < _MAX_RESIDUAL_DISORDER * baseline_count


def _has_long_series(codes: Array) -> bool:
    return len(codes) >= _MIN_SERIES_LENGTH * (codes.max() + 1)


def _sort_rows(codes: Array) -> Array:
    """Return the rows, grouped by `codes`. NumPy uses a radix sort for integers of up to 16 bits."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")


def _count_disorder(times: Samples, codes: Array) -> int:
    """Return the number of time steps within a series that are zero or against the prevailing direction."""
    rows = _sort_rows(codes)
    rows = rows[np.isfinite(times[rows])]
    steps = np.diff(times[rows])[np.diff(codes[rows]) == 0]
    return len(steps) - max(int(np.count_nonzero(steps > 0)), int(np.count_nonzero(steps < 0)))


def _compare_steps(signal: Samples, codes: Array, parents: Array, may_be_measurement: bool) -> _Evidence:
    """Return how `signal` behaves where `codes` changes within one of `parents`, compared with the adjacent rows."""
    rows = np.flatnonzero(np.isfinite(signal))
    signal, codes = signal[rows], codes[rows]
    change_mask = (np.diff(codes) != 0) & (np.diff(parents[rows]) == 0)
    order = _sort_rows(codes)
    starts, ends = (indices[np.diff(codes[order]) == 0] for indices in (order[:-1], order[1:]))
    if not (change_mask.any() and (series_steps := np.abs(signal[ends] - signal[starts])).any()):
        return "none"  # a channel that is constant in each series may be a setpoint, or the same label as a number
    change_step = np.median((np.abs(np.diff(signal)) / np.diff(rows))[change_mask])
    random_step = np.median(np.abs(signal - np.random.default_rng(0).permutation(signal)))
    is_continuous = change_step < _MAX_CONTINUOUS_STEP * random_step

    # Clipping limits the effect of sentinels. A series must also resume at its own level after the rows of another.
    series_steps, resume_mask = np.minimum(series_steps, 3 * change_step), ends - starts > 1
    nearby_mask = np.convolve(change_mask, np.ones(_NEIGHBORHOOD_ROWS))[starts + _NEIGHBORHOOD_ROWS // 2] > 0
    series_step = max(
        _compute_typical_step(series_steps[mask], codes[starts][mask]) for mask in (nearby_mask, resume_mask)
    )
    if change_step <= (2 + 3 / np.sqrt(change_mask.sum())) * series_step:  # few changes need a larger ratio
        return "none" if not is_continuous else "sequential" if series_step > 2 * change_step else "continuous"
    level_count = (codes.max() + 1) / (parents.max() + 1)
    is_coordinate = is_continuous and level_count >= _MIN_COORDINATE_LEVELS
    # The more levels a derived column has, the smaller the steps within each level.
    may_be_derived = resume_mask.any() and change_step < (level_count + 1) * series_step
    is_derived = may_be_derived and not _has_distinct_series(signal, codes, series_step)
    return "none" if is_derived or (may_be_measurement and is_coordinate) else "jump"


def _compute_typical_step(steps: Samples, codes: Array) -> float:
    """Return the upper median, over the series `codes`, of their mean `steps`, or 0 if there are none."""
    counts = np.bincount(codes)
    return median_high(np.bincount(codes, steps)[counts > 0] / counts[counts > 0]) if len(steps) else 0.0


def _has_distinct_series(signal: Samples, codes: Array, series_step: float) -> bool:
    """Return whether each series varies smoothly or has its own level.

    Neither holds if `codes` are derived from `signal`, as an alarm or a correlated integer measurement is.
    """
    codes = combine_labels([codes])
    means = np.bincount(codes, signal) / np.bincount(codes)
    is_smooth = 2 * series_step < np.abs(signal - means[codes]).mean()
    return bool(is_smooth or np.median(np.abs(np.diff(means))) > 4 * series_step)
