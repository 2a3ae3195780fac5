"""A queue that overflows to disk, so that a blocked sink neither blocks its producer nor loses anything."""

import os
import pickle
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from streamer.files.atomic import translate_write_errors
from streamer.pipeline.threads import BoundedQueue


class SpillQueue[Item](BoundedQueue[Item]):
    """`pop_all` returns the spilled batches first, one for each call. The temporary file has no name."""

    def __init__(self, capacity_bytes: int) -> None:
        super().__init__(capacity_bytes, is_lossy=False)
        self._file: IO[bytes] | None = None
        self._batch_offsets: deque[int] = deque()
        self._file_lock = threading.Lock()

    def spill_if_full(self, convert_item: Callable[[Item], Item]) -> None:
        """If `put_item` would block, move the queued items to disk, each through `convert_item`."""
        if self.wait_for_capacity(0):
            return
        with self._file_lock, translate_write_errors(Path(tempfile.gettempdir())):
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 - `pop_all` closes it
            offset = self._file.seek(0, os.SEEK_END)
            pickle.dump(list(map(convert_item, super().pop_all())), self._file)
            self._batch_offsets.append(offset)

    def pop_all(self) -> list[Item]:
        with self._file_lock:
            if not (self._file and self._batch_offsets):
                return super().pop_all()
            self._file.seek(self._batch_offsets.popleft())
            batch = pickle.load(self._file)
            if not self._batch_offsets:
                self._file.close()
                self._file = None
            return batch

    def iter_batches(self, has_deadlines: bool) -> Iterator[list[Item]]:
        yield from super().iter_batches(has_deadlines)
        while self._batch_offsets or len(self):
            yield self.pop_all()
