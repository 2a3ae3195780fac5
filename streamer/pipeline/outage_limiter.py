"""Bounds the time that a stopping run spends on an outage, which may be hundreds of millions of empty frames."""

import math
import time
from collections import Counter
from collections.abc import Hashable

from streamer.flags import UNFILLED
from streamer.receiver.stream import SessionEnd
from streamer.types import Block

_GRACE_SECONDS = 2.0
_MIN_OUTAGE_SAMPLES = 1 << 16  # the receiver releases a long outage in larger blocks than this


class OutageLimiter:
    """Once the grace period has expired, the rest of a long outage is dropped, and the output continues in a new file."""

    def __init__(self) -> None:
        self.outage_counts, self.dropped_frame_counts = Counter[Hashable](), Counter[Hashable]()
        self._deadline = math.inf
        self._dropping_streams = set[Hashable]()

    def start_grace_period(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + _GRACE_SECONDS)

    def filter_output(self, stream_key: Hashable, output: Block | SessionEnd) -> Block | SessionEnd | None:
        """Return what to write in place of `output`, the next one of the stream `stream_key`."""
        if time.monotonic() < self._deadline:
            return output
        is_dropping = stream_key in self._dropping_streams
        if not (
            isinstance(output, Block)
            and (is_dropping or output.samples.size >= _MIN_OUTAGE_SAMPLES)
            and output.flags is not None
            and (output.flags == UNFILLED).all()
        ):
            self._dropping_streams.discard(stream_key)
            return output
        self._dropping_streams.add(stream_key)
        self.dropped_frame_counts[stream_key] += len(output)
        self.outage_counts[stream_key] += not is_dropping
        return None if is_dropping else SessionEnd.INTERRUPTED
