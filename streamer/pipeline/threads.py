"""Bounded queues, and threads whose exceptions end the run instead of hanging it."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from streamer.errors import StreamerError

POLL_INTERVAL_SECONDS = 0.05
"""How long a thread blocks before it checks whether to stop."""
BATCH_INTERVAL_SECONDS = 0.03
"""How long work for a file is batched. A file has no deadline, and a thread wake-up costs more than a packet does."""

_ITEM_OVERHEAD_BYTES = 512  # bounds the number of empty items too


def sleep_until(deadline: float) -> None:
    """Sleep until `time.monotonic()` reaches `deadline`."""
    if (remaining_seconds := deadline - time.monotonic()) > 0:
        time.sleep(remaining_seconds)


class BoundedQueue[Item]:
    """Holds about `capacity_bytes`. When full, it drops its oldest items if `is_lossy`, and otherwise blocks."""

    def __init__(self, capacity_bytes: int, is_lossy: bool) -> None:
        self.is_closed = False
        self._capacity_bytes, self._is_lossy, self._used_bytes = capacity_bytes, is_lossy, 0
        self._items: deque[tuple[Item, int]] = deque()
        self._condition = threading.Condition(threading.Lock())

    def __len__(self) -> int:
        return len(self._items)

    def put_item(self, item: Item, size_bytes: int) -> list[Item]:
        """Append `item`, and return the items that were dropped to free capacity. A closed queue ignores `item`."""
        dropped_items = []
        with self._condition:
            while self._used_bytes >= self._capacity_bytes and not self.is_closed:
                if self._is_lossy:
                    oldest_item, freed_bytes = self._items.popleft()
                    dropped_items.append(oldest_item)
                    self._used_bytes -= freed_bytes
                else:
                    self._condition.wait()
            if not self.is_closed:
                self._items.append((item, size_bytes + _ITEM_OVERHEAD_BYTES))
                self._used_bytes += size_bytes + _ITEM_OVERHEAD_BYTES
                self._condition.notify_all()
        return dropped_items

    def wait_for_item(self, timeout: float) -> None:
        """Block until the queue has an item or is closed, or for `timeout` seconds."""
        with self._condition:
            if not self._items and not self.is_closed and timeout > 0:
                self._condition.wait(timeout)

    def wait_for_capacity(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds until `put_item` would not block, and return whether that is so."""
        with self._condition:
            return self._condition.wait_for(lambda: self._used_bytes < self._capacity_bytes or self.is_closed, timeout)

    def pop_all(self) -> list[Item]:
        """Remove and return all queued items, oldest first."""
        with self._condition:
            items, self._items, self._used_bytes = self._items, deque(), 0
            self._condition.notify_all()
        return [item for item, _ in items]

    def iter_batches(self, has_deadlines: bool) -> Iterator[list[Item]]:
        """Yield the queued items until the queue is closed and empty, and an empty batch after each idle second.

        Unless the items have deadlines, batches are at least `BATCH_INTERVAL_SECONDS` apart.
        """
        while not self.is_closed:
            yield self.pop_all()
            if not has_deadlines:
                time.sleep(BATCH_INTERVAL_SECONDS)
            self.wait_for_item(1.0)
        yield self.pop_all()

    def close(self) -> None:
        with self._condition:
            self.is_closed = True
            self._condition.notify_all()


class WorkerThread(threading.Thread):
    """A daemon thread that starts on construction, and stores the exception of `target` for `raise_if_failed`."""

    def __init__(self, name: str, target: Callable[[], None]) -> None:
        super().__init__(name=name, target=target, daemon=True)
        self.exception: Exception | None = None
        self.start()

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:  # noqa: BLE001  (`raise_if_failed` re-raises it)
            self.exception = error

    def raise_if_failed(self) -> None:
        if isinstance(error := self.exception, StreamerError):
            raise error
        if error is not None:
            raise StreamerError(f"{self.name} failed: {type(error).__name__}: {error}") from error
