"""Reports the anomalies in a file's timestamps, and optionally inserts the frames that they skip.

The rule is that of live streams, in `receiver.intervals`.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamer.files.block import FileBlock
from streamer.receiver.intervals import MAX_INSERTED_FRAMES, Anomaly, AnomalyKind, IntervalClassifier
from streamer.receiver.timestamps import FrameInserter
from streamer.repair.offline import split_series
from streamer.types import Array

_MIN_DESCENDING_RATIO = 4  # of backward steps to forward steps


@dataclass
class _AnomalyCounter:
    """Counts one kind of anomalous interval."""

    first_row: int
    """The 1-based number of the frame that follows the first such interval."""
    occurrence_count: int = 0
    missing_count: int = 0

    def __str__(self) -> str:
        prefix = f"at {self.occurrence_count:,} locations, first " * (self.occurrence_count > 1)
        return prefix + f"before row {self.first_row:,}"


class _InsertedFrame(NamedTuple):
    block_index: int
    """The index in the block of the frame that it precedes."""
    time: float
    series_id: int


class TimestampChecker:
    def __init__(self, insert_missing: bool) -> None:
        self._insert_missing = insert_missing
        self.counters: dict[AnomalyKind, _AnomalyCounter] = {}
        self._classifiers = defaultdict[int, IntervalClassifier](IntervalClassifier)  # by series id
        self._last_frames: dict[int, int] = {}  # by series id
        self._previous_block: FileBlock | None = None
        self._frame_count, self._is_descending = 0, False

    def process_block(self, block: FileBlock, next_block: FileBlock | None) -> FileBlock:
        """Count the anomalies in `block`, and return it, with missing frames inserted if `insert_missing` is set."""
        if block.times is None or block.layout.rate:
            return block
        if not self._frame_count:
            self._is_descending = _is_descending(block.times)
        if self._is_descending:
            output = _negate_times(self._check_block(_negate_times(block), next_block and _negate_times(next_block)))
        else:
            output = self._check_block(block, next_block)
        self._frame_count += len(block)
        return output

    def _check_block(self, block: FileBlock, next_block: FileBlock | None) -> FileBlock:
        assert block.times is not None
        if block.series_ids is not None:
            frames = sorted(self._check_each_series(block, next_block))
            return _insert_series_frames(block, frames) if frames else block
        previous_block, self._previous_block, classifier = self._previous_block or block, block, self._classifiers[0]
        if previous_block.layout != block.layout:  # a frame between two layouts would have neither
            classifier.last_time = np.nan
        first_frame, previous_time = classifier.frame_count, classifier.last_time
        if not (gaps := self._count_anomalies(classifier.find_anomalies(block.times, next_block), lambda frame: frame)):
            return block
        inserter = FrameInserter(gaps, first_frame)
        return FileBlock.from_block(
            inserter.insert_frames(block, previous_time), _insert_ancillary_frames(inserter, previous_block, block)
        )

    def _check_each_series(self, block: FileBlock, next_block: FileBlock | None) -> Iterator[_InsertedFrame]:
        """Yield the frames to insert. Each lies between its own series' frames, and in time order among the others."""
        assert block.times is not None and block.series_ids is not None
        latest_times, next_frames = np.fmax.accumulate(np.nan_to_num(block.times, nan=-np.inf)), {}
        if next_block is not None and next_block.series_ids is not None:
            next_frames = dict(zip(*np.unique(next_block.series_ids, return_index=True), strict=True))
        for indices in split_series(block.series_ids):
            classifier = self._classifiers[series_id := int(block.series_ids[indices[0]])]
            # These arrays start with the series' last frame in an earlier block, whose index in the series is `offset`.
            offset, times = classifier.frame_count - 1, np.concatenate(([classifier.last_time], block.times[indices]))
            file_frames = np.concatenate(([self._last_frames.get(series_id, 0)], self._frame_count + indices))
            self._last_frames[series_id] = int(file_frames[-1])
            following = next_block[next_frames[series_id] :] if next_block and series_id in next_frames else None
            anomalies = [
                anomaly._replace(frame=max(anomaly.frame - offset, 0))
                for anomaly in classifier.find_anomalies(times[1:], following)
            ]
            for _, frame, fractions in self._count_anomalies(anomalies, file_frames.item):
                min_index, max_index = file_frames[frame - 1 : frame + 1] - self._frame_count
                for time in np.interp(fractions, (0, 1), times[frame - 1 : frame + 1]).tolist():
                    index = min(max(latest_times.searchsorted(time, "right"), min_index + 1), max_index)
                    yield _InsertedFrame(int(index), time, series_id)

    def _count_anomalies(self, anomalies: list[Anomaly], get_file_frame: Callable[[int], int]) -> list[Anomaly]:
        """Add `anomalies` to the counters, and return the gaps whose frames are to be inserted."""
        for kind, frame, fractions in anomalies:
            row = get_file_frame(frame) + 1
            counter = self.counters.setdefault(kind, _AnomalyCounter(row))
            counter.first_row = min(counter.first_row, row)
            counter.occurrence_count += 1
            counter.missing_count += len(fractions)
        return [anomaly for anomaly in anomalies if self._insert_missing and anomaly.kind == "gap"]

    def format_notes(self) -> Iterator[str]:
        if backward_steps := self.counters.get("backward step"):
            yield f"time steps back {backward_steps}; the row order was preserved"
        if gaps := self.counters.get("gap" if self._insert_missing else "isolated gap"):
            rows_text = "1 row" if gaps.missing_count == 1 else f"{gaps.missing_count:,} rows"
            if self._insert_missing:
                yield f"inserted {rows_text} that the timestamps skip, {gaps}"
            else:
                yield f"the times show a gap of {rows_text} missing {gaps}; --insert-missing inserts and fills them"
        if outages := self.counters.get("outage"):
            yield f"the times show an outage, a gap of over {MAX_INSERTED_FRAMES} rows, {outages}; it was not filled"


def _is_descending(times: Array) -> bool:
    """Return whether the newest frame is first, as in a buoy's real-time file."""
    steps = np.diff(times)
    return bool(np.count_nonzero(steps < 0) > _MIN_DESCENDING_RATIO * (np.count_nonzero(steps > 0) + 1))


def _negate_times(block: FileBlock) -> FileBlock:
    return copy.replace(block, times=None if block.times is None else -block.times)


def _insert_ancillary_frames(inserter: FrameInserter, previous_block: FileBlock, block: FileBlock) -> dict[str, Array]:
    """Return the ancillary arrays of `block` with the missing frames. Floats, such as coordinates, are interpolated."""
    ancillary = {
        name: inserter.insert_interpolated(
            array, previous_block.ancillary_arrays.get(name, array), 360 * name.endswith(("longitude", "heading"))
        )
        if array.dtype.kind == "f"
        else inserter.insert_constant(array)
        for name, array in block.ancillary_arrays.items()
    }
    return ancillary | {"inserted": inserter.insert_constant(np.zeros(len(block), np.bool_), True)}


def _insert_series_frames(block: FileBlock, frames: list[_InsertedFrame]) -> FileBlock:
    """Return `block` with `frames`, which are sorted. Their neighbours may be other series, so none is interpolated."""
    assert block.times is not None and block.series_ids is not None
    inserter = FrameInserter([Anomaly("gap", frame.block_index, [0.0]) for frame in frames], 0)
    ancillary = {name: inserter.insert_constant(array) for name, array in block.ancillary_arrays.items()}
    ancillary["inserted"] = inserter.insert_constant(np.zeros(len(block), np.bool_), True)
    output = FileBlock.from_block(inserter.insert_frames(block, np.nan), ancillary)
    indices, times, series_ids = zip(*frames, strict=True)
    output.times = np.insert(block.times, indices, times)
    output.series_ids = np.insert(block.series_ids, indices, series_ids)
    return output
