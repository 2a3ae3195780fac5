"""Assigns each message of a feed to its series, such as a platform or a station.

Without `id_column`, the feed is one series until a field that may be an id changes. Messages are then held until the
rule for the id column of a table can decide, so that none is filled from another series in the meantime.
"""

import logging
import math
from collections import deque
from collections.abc import Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from streamer import limits
from streamer.containers.columns import is_time_name
from streamer.containers.tabular.series_detection import IdCandidate, detect_id_columns
from streamer.errors import InputError, escape_text
from streamer.times import split_words
from streamer.types import Samples
from streamer.wire.fields import FieldOptions, Fields
from streamer.wire.fields.times import TimeParser

log = logging.getLogger(__name__)

_UNIDENTIFIED_SERIES = "unidentified"
_MESSAGE_WORDS = {"msg", "message", "event", "packet", "record", "request", "ping", "seq", "sequence", "trace"}
_WINDOW_MESSAGES = 16
_MAX_UNIQUE_VALUES = 8  # after which a field that is not obviously an id is taken to identify messages
_MAX_RUN_MESSAGES = 4  # after which a field that is not named as an id is taken for a status
_MAX_OBVIOUS_ID_LENGTH = 20  # a longer one is more likely to be the UUID of a message
_MAX_COMPARED_VALUE = 1e150
_MAX_FIELDS = 64  # the candidates, and the channels that are compared


class Record(NamedTuple):
    """One parsed message."""

    fields: Fields
    frames: list[list[Any]] | None
    """The unnamed samples, if it has any."""
    digest: int
    """Equal for the copies of a duplicated message."""


class _Candidate(NamedTuple):
    first_value: str | float
    is_named_as_id: bool

    @property
    def is_obvious(self) -> bool:
        return self.is_named_as_id and type(self.first_value) is str and len(self.first_value) <= _MAX_OBVIOUS_ID_LENGTH

    @property
    def may_be_measurement(self) -> bool:
        return not self.is_named_as_id and type(self.first_value) is not str


class SeriesSplitter:
    """The first series is the feed's main stream, so a feed with one series is output as if it had no id."""

    def __init__(self, options: FieldOptions) -> None:
        self._time_parser, self._id_column = TimeParser(options), options.id_column
        self._id_fields: Sequence[str] = ()
        self._candidates: dict[str, _Candidate] = {}
        self._examined_names = set((options.time or "").replace("+", ",").split(","))
        self._recent_records, self._held_records = deque[Record](maxlen=_WINDOW_MESSAGES), list[Record]()
        self._main_id, self._is_split = "", False

    @property
    def main_name(self) -> str:
        """The id of the first series, or an empty string if it has none."""
        obvious_ids = (str(candidate.first_value) for candidate in self._candidates.values() if candidate.is_obvious)
        return self._main_id or next(obvious_ids, "")

    @property
    def has_id(self) -> bool:
        """Whether a field is known to separate the series."""
        return bool(self._main_id)

    def split_record(self, record: Record) -> list[tuple[str, Record]]:
        """Return the records whose series is now known, each with its stream's name."""
        if self._id_column is not None:
            self._id_fields = [self._id_column] if self._id_column in record.fields else self._id_column.split("+")
        if self._id_fields:
            return [(self._get_stream_name(record), record)]
        self._add_candidates(record.fields)
        if len(self._recent_records) == 1 and not self._held_records:
            self._add_numeric_candidates(self._recent_records[0].fields, record.fields)
        self._held_records.append(record)
        return self._release_records(is_ended=False)

    def flush_records(self) -> list[tuple[str, Record]]:
        """Return the held records, because the feed has ended."""
        return self._release_records(is_ended=True)

    def _add_candidates(self, fields: Fields) -> None:
        is_starting = len(self._recent_records) < _WINDOW_MESSAGES
        if not is_starting and not self._held_records:  # holding a live feed at each new status would delay it
            self._candidates = {name: entry for name, entry in self._candidates.items() if entry.is_named_as_id}
        for name in [name for name in fields if name not in self._examined_names] if is_starting else ():
            if (value := fields[name]) is not None and len(self._candidates) < _MAX_FIELDS:
                self._examined_names.add(name)
                is_named_as_id = IdCandidate(name, np.empty(0), type(value) is str).is_declared
                is_label = type(value) is str or (type(value) is int and is_named_as_id)
                if is_label and _may_be_id(name):
                    self._candidates[name] = _Candidate(value, is_named_as_id)

    def _add_numeric_candidates(self, first_fields: Fields, second_fields: Fields) -> None:
        """Add the numbers of any name, if the first two messages have the same time, as two platforms' would."""
        rows = dict(first_fields), dict(second_fields)
        first_times, second_times = (self._time_parser.pop_times(row, 1) for row in rows)
        if first_times and second_times and first_times.seconds[0] == second_times.seconds[0]:
            for name, value in islice(rows[0].items(), _MAX_FIELDS):
                if type(value) in (int, float) and value != rows[1].get(name, value) and _may_be_id(name):
                    self._candidates.setdefault(name, _Candidate(value, is_named_as_id=False))

    def _release_records(self, is_ended: bool) -> list[tuple[str, Record]]:
        changed_names = [name for name in list(self._candidates) if self._has_changed(name)]
        if changed_names and not self._decide_candidates(changed_names, is_ended):
            return []
        records, self._held_records = self._held_records, []
        self._recent_records.extend(records)
        return [(self._get_stream_name(record), record) for record in records]

    def _has_changed(self, name: str) -> bool:
        return any(value != self._candidates[name].first_value for value in _list_values(name, self._held_records))

    def _decide_candidates(self, names: list[str], is_ended: bool) -> bool:
        """Accept or discard the candidates `names`, which have changed. Return False if more messages are needed."""
        records = [*self._recent_records, *self._held_records]
        id_fields = [name for name in names if self._candidates[name].is_obvious and _is_interleaved(name, records)]
        if not id_fields:
            for name in filter(self._is_refuted, names):
                del self._candidates[name]
            names = [name for name in names if name in self._candidates]
            id_count = min((len(set(_list_values(name, self._held_records))) for name in names), default=0)
            required_count = min(max(_WINDOW_MESSAGES, 2 * id_count), 2 * limits.MAX_STREAMS)
            if names and not is_ended and len(self._held_records) < required_count:
                return False
            id_fields = self._detect_id_fields(names, records) if names else []
        if id_fields:
            self._id_fields = _remove_redundant_fields(id_fields, records)
            self._main_id = "+".join(str(self._candidates[name].first_value) for name in self._id_fields)
            log.info(
                'the field "%s" separates series; --id-column overrides that', escape_text("+".join(self._id_fields))
            )
        for name in names:
            if (candidate := self._candidates.pop(name)).is_obvious:  # its values may be interleaved later
                self._candidates[name] = candidate._replace(first_value=_list_values(name, records)[-1])
        return True

    def _is_refuted(self, name: str) -> bool:
        candidate, values = self._candidates[name], _list_values(name, self._held_records)
        if len(set(values)) >= (limits.MAX_STREAMS if candidate.is_obvious else _MAX_UNIQUE_VALUES):
            return len(set(values)) == len(values) or len(set(values)) > limits.MAX_STREAMS
        is_constant = len(values) >= _MAX_RUN_MESSAGES and len(set(values[-_MAX_RUN_MESSAGES:])) == 1
        return is_constant and not candidate.is_named_as_id

    def _detect_id_fields(self, names: list[str], records: Sequence[Record]) -> list[str]:
        rows = [dict(record.fields) for record in records]
        times = [self._time_parser.pop_times(row, 1) for row in rows]
        for row, record in zip(rows, records, strict=True):
            row |= {f"samples.{beam}": value for beam, value in enumerate((record.frames or [[]])[0][:_MAX_FIELDS])}
        channel_names = dict.fromkeys(
            name for row in rows for name in row if type(row[name]) in (int, float) and name not in (*names, "index")
        )
        candidates = {
            column: IdCandidate(name, _encode_labels(name, rows), type(self._candidates[name].first_value) is str)
            for column, name in enumerate(names)
        }
        channels = {
            column: np.array([_convert_number(row.get(name)) for row in rows])
            for column, name in enumerate(islice(channel_names, _MAX_FIELDS), len(names))
        }
        seconds = np.array([time.seconds[0] if time else math.nan for time in times])
        try:
            with np.errstate(all="ignore"):
                columns = detect_id_columns(candidates, seconds, channels)
                if columns and all(self._candidates[names[column]].may_be_measurement for column in columns):
                    # In so few messages, such a number must explain both the repeated times and the channels' jumps.
                    labels = np.column_stack([seconds, *(candidates[column].values for column in columns)])
                    is_ordered = len(np.unique(labels, axis=0)) == len(labels)
                    columns = columns if is_ordered and detect_id_columns(candidates, None, channels) == columns else []
                return [names[column] for column in columns]
        except InputError:  # either of two fields may be the id, and splitting by both mixes no series
            return names

    def _get_stream_name(self, record: Record) -> str:
        values = [record.fields.get(name) for name in self._id_fields]
        if not (series_id := "+".join(str(value) for value in values if value is not None)):
            return _UNIDENTIFIED_SERIES if self._is_split else ""
        self._main_id = self._main_id or series_id
        self._is_split |= series_id != self._main_id
        return "" if series_id == self._main_id else series_id


def _may_be_id(name: str) -> bool:
    return name != "index" and not is_time_name(name) and _MESSAGE_WORDS.isdisjoint(split_words(name))


def _list_values(name: str, records: Sequence[Record]) -> list[Any]:
    return [value for record in records if (value := record.fields.get(name)) is not None]


def _is_interleaved(name: str, records: Sequence[Record]) -> bool:
    """Return whether the field `name` returns to an earlier value."""
    run_values = [value for value, _ in groupby(_list_values(name, records))]
    return len(set(run_values)) < len(run_values)


def _remove_redundant_fields(names: list[str], records: Sequence[Record]) -> list[str]:
    """Return those of the fields `names` that divide the series of the preceding ones."""
    selected_names, series_count = list[str](), 1
    for name in names:
        count = len({tuple(map(record.fields.get, (*selected_names, name))) for record in records})
        if count > series_count:
            selected_names, series_count = [*selected_names, name], count
    return selected_names


def _encode_labels(name: str, rows: Sequence[Fields]) -> Samples:
    codes: dict[Any, float] = {None: math.nan}
    return np.array([codes.setdefault(row.get(name), len(codes)) for row in rows], float)


def _convert_number(value: Any) -> float:
    return float(value) if type(value) in (int, float) and abs(value) < _MAX_COMPARED_VALUE else math.nan
