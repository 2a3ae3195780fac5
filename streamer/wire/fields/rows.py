"""Streams whose protocol declares their channels, so that each message is one row of numbers."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

from streamer import limits
from streamer.errors import MalformedPacket
from streamer.flags import EXCLUDED, REJECTED, UNFILLED
from streamer.types import TIME_COLUMN, Block, ChannelSpec, Layout, Packet
from streamer.wire.fields.blocks import convert_frames
from streamer.wire.framing import ChunkDecoder
from streamer.wire.numbering import PacketNumberer

_INTERVAL_COUNT, _MIN_STEADY_COUNT = 15, 2
_INTERVAL_TOLERANCE = 0.3  # of the median interval


class TimeColumn(NamedTuple):
    name: str
    has_dates: bool = False
    unit_seconds: float = 1.0


ARRIVAL_TIME = TimeColumn("arrival_time")
"""For a live message that has no timestamp: the seconds since the feed's first message."""
LOG_TIME = TimeColumn("log_time", has_dates=True)
"""The date that a logger added to a message."""


class Row(NamedTuple):
    stream: RowStream
    time: float
    """In the unit of the stream's time column."""
    values: Sequence[float]
    invalid_channels: Sequence[int] = ()
    lost_total: int = 0
    """The messages of any type that its sender's sequence numbers show to be lost so far."""


class RowStream:
    """Converts the rows of one stream. A channel is not counted as missing until it has had a value."""

    def __init__(self, name: str, specs: Sequence[ChannelSpec], time_column: TimeColumn) -> None:
        self.name, self.time_column = name, time_column
        self._layout = Layout(
            len(specs),
            np.dtype(np.float64),
            channels=tuple(specs),
            time_name=time_column.name,
            has_dates=time_column.has_dates,
            time_unit=time_column.unit_seconds,
        )
        self._nodata = np.array([spec.nodata[0] if spec.nodata else math.nan for spec in specs])
        self._unused_mask = np.ones(len(specs), np.bool_)
        self._has_unused_channels, self._is_fillable = True, any(spec.type != "ignore" for spec in specs)
        self._numberer, self._next_index = PacketNumberer(), 0
        self._last_row, self._intervals = Row(self, math.nan, ()), deque[float](maxlen=_INTERVAL_COUNT)

    def build_block(self, rows: Sequence[Row]) -> Block:
        """Return `rows`, which follow those of the previous call."""
        block = convert_frames(self._layout, [row.values for row in rows])
        block.times = np.array([row.time * self.time_column.unit_seconds for row in rows])
        if not self._has_unused_channels and not any(row.invalid_channels for row in rows):
            return block
        flags = np.zeros(block.samples.shape, np.uint8) if block.flags is None else block.flags
        empty_mask = np.isnan(block.samples) | (block.samples == self._nodata)
        for frame, row in enumerate(rows):
            if row.invalid_channels:
                flags[frame, row.invalid_channels] = np.where(
                    empty_mask[frame, row.invalid_channels], UNFILLED, REJECTED | UNFILLED
                )
        unused_mask = np.logical_and.accumulate(empty_mask) & self._unused_mask
        flags[unused_mask] = UNFILLED | EXCLUDED
        block.flags, self._unused_mask, self._has_unused_channels = flags, unused_mask[-1], bool(unused_mask[-1].any())
        return block

    def make_packet(self, row: Row) -> Packet:
        block = self.build_block([row])
        if type(row.time) is int:
            exact_values = {} if block.exact_values is None else block.exact_values[0]
            block.exact_values = np.array([exact_values | {TIME_COLUMN: row.time}])
        index = self._next_index + self._count_lost_rows(row)
        packet, self._next_index = self._numberer.make_packet(block, index), index + 1
        packet.stream = self.name
        return packet

    def _count_lost_rows(self, row: Row) -> int:
        """Return how many rows were lost before `row`.

        A sequence number counts the messages of all types, so it does not show which stream lost one. That is a steady
        stream whose timestamps skip as many intervals.
        """
        interval, lost_count = row.time - self._last_row.time, row.lost_total - self._last_row.lost_total
        self._last_row, skipped_count = row, 0
        if not 0 < interval < math.inf:
            return 0
        if lost_count and self._intervals and self._is_fillable:
            period = median_low(self._intervals)
            steady_count = sum(abs(other / period - 1) < _INTERVAL_TOLERANCE for other in self._intervals)
            is_steady = steady_count >= max(_MIN_STEADY_COUNT, len(self._intervals) / 2)
            if is_steady and 0 < (step_count := round(interval / period)) <= lost_count + 1:
                skipped_count = step_count - 1
        self._intervals.append(interval)
        return skipped_count


class RowDecoder(ChunkDecoder[Row]):
    def __init__(self) -> None:
        super().__init__()
        self._stream_names: set[str] = set()

    def make_packets(self, item: Row) -> list[Packet]:
        return [item.stream.make_packet(item)]

    def create_stream(self, names: Iterable[str], specs: Sequence[ChannelSpec], time_column: TimeColumn) -> RowStream:
        """Return a stream with the first of `names` that is not in use, or raise `MalformedPacket`."""
        name = next((name for name in names if name not in self._stream_names), None)
        if name is None or len(self._stream_names) >= limits.MAX_STREAMS:
            raise MalformedPacket(f"the feed has over {limits.MAX_STREAMS} streams")
        self._stream_names.add(name)
        self.field_names.update([time_column.name], (spec.name for spec in specs))
        return RowStream(name, specs, time_column)
