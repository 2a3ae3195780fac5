"""Records a run's arrivals without blocking the run."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import IO

from streamer.errors import InputError
from streamer.files.outputs import OutputGuard
from streamer.files.recording import Arrival, RecordingTrailer, RecordingWriter
from streamer.pipeline.threads import BoundedQueue, WorkerThread
from streamer.receiver.config import StreamConfig

log = logging.getLogger(__name__)

_QUEUE_BYTES = 64 << 20
_CLOSE_TIMEOUT_SECONDS = 10.0


class Recorder:
    """A slow disk loses records and a full disk ends the recording. Both log a warning, and the run continues."""

    _trailer: RecordingTrailer  # set by `close`

    def __init__(self, path: Path, configs: Sequence[StreamConfig], guard: OutputGuard) -> None:
        self._file = create_recording_file(path, guard)
        self._path, self._configs, self._arrival_count, self._has_overflowed = path, configs, 0, False
        self._queue = BoundedQueue[tuple[int, Arrival]](_QUEUE_BYTES, is_lossy=True)
        self._worker = WorkerThread("recorder thread", self._write_recording)

    def record_arrival(self, arrival: Arrival) -> None:
        dropped_records = self._queue.put_item((self._arrival_count, arrival), len(arrival.message.payload))
        if dropped_records and not self._has_overflowed:
            self._has_overflowed = True
            log.warning("%s: the disk is too slow, so records are being dropped; the stream continues", self._path)
        self._arrival_count += 1

    def close(self, time_ns: int, discarded_counts: list[int]) -> None:
        self._trailer = RecordingTrailer(time_ns=time_ns, arrivals=self._arrival_count, discarded=discarded_counts)
        self._queue.close()
        self._worker.join(_CLOSE_TIMEOUT_SECONDS)
        if self._worker.is_alive():
            log.warning(
                "%s: writing timed out after %g s, so the recording is truncated", self._path, _CLOSE_TIMEOUT_SECONDS
            )
        self._worker.raise_if_failed()

    def _write_recording(self) -> None:
        try:
            with self._file, closing(self._queue):
                writer = RecordingWriter(self._file, self._configs, time.time_ns() - time.monotonic_ns())
                for batch in self._queue.iter_batches(has_deadlines=False):
                    for arrival_index, arrival in batch:
                        writer.write_arrival(arrival_index, arrival)
                    self._file.flush()
                writer.write_trailer(self._trailer)
        except OSError as error:
            log.warning("%s: recording stopped (%s); the stream continues", self._path, error.strerror)


def create_recording_file(path: Path, guard: OutputGuard) -> IO[bytes]:
    """Open `path`, which `guard` has reserved, for writing."""
    if path.suffix.lower() != ".mcap":
        raise InputError(f"{path}: a recording's name must end in .mcap")
    guard.back_up_path(path)
    try:
        return path.open("wb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
