"""The producers: one thread per source, which only receives, timestamps and queues messages.

A stream that is written to a file runs on its producer's clock, which advances only while the source is being read. The
messages that accumulate during a stall of this process get the time at which it began, so a stall makes none late.
"""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from operator import add

from streamer import limits
from streamer.errors import InputError
from streamer.files.recording import Arrival
from streamer.pipeline.threads import BATCH_INTERVAL_SECONDS, POLL_INTERVAL_SECONDS, BoundedQueue, WorkerThread
from streamer.receiver.config import StreamConfig
from streamer.transports import MessageSource
from streamer.transports.endpoint import Endpoint
from streamer.transports.keys import ZmqCredentials
from streamer.types import Message

_BLOCKING_QUEUE_BYTES = 1 << 20  # a stop must first write all of it
_MESSAGE_OVERHEAD_BYTES = 256  # bounds the number of empty messages too
_MIN_STALL_NS = round(2e9 * POLL_INTERVAL_SECONDS)  # a longer interval between two reads of a source is a stall
# After a stop, a source is read until it is empty. These bound that work if its sender continues.
_MAX_DRAIN_ROUNDS, _DRAIN_INTERVAL_SECONDS = 10, 0.02


@dataclass
class _Producer:
    source: MessageSource
    stream_indices: dict[str, int]
    is_multiplexed: bool
    is_paced: bool
    time_ns: int = field(default_factory=time.monotonic_ns)
    """Every message that arrived before this time has been queued."""
    has_ended: bool = False


class InputStage:
    """Opens `endpoints`, the source of each of `configs`, and receives from them after `start_producers`.

    If every stream is live, a full queue drops its oldest messages. Otherwise it applies backpressure to the sender.
    """

    def __init__(
        self, endpoints: Sequence[Endpoint], configs: Sequence[StreamConfig], credentials: ZmqCredentials
    ) -> None:
        is_live = all(config.playout_policy.is_live for config in configs)
        self.is_paced = any(config.playout_policy.is_paced for config in configs)
        """Whether any stream's output must be released at its deadline."""
        self._queue_drop_counts, self._system_drop_counts = [0] * len(configs), [0] * len(configs)
        self.now_ns = time.monotonic_ns()
        """The time of the last call to `poll_arrivals`."""
        self.read_time_ns = 0
        """`poll_arrivals` has returned every message that arrived before this time."""
        self.stream_times_ns = [0] * len(configs)
        """Each stream's clock. No arrival that `poll_arrivals` has yet to return has an earlier timestamp."""
        self._queue = BoundedQueue[list[Arrival]](
            limits.MAX_QUEUE_BYTES if is_live else _BLOCKING_QUEUE_BYTES, is_lossy=is_live
        )
        self._is_stopping = False
        self._workers: list[WorkerThread] = []
        self._producers: list[_Producer] = []
        with ExitStack() as resources:
            for url, endpoint in {endpoint.url: endpoint for endpoint in endpoints}.items():
                stream_indices = {config.name: index for index, config in enumerate(configs) if config.url == url}
                if len(stream_indices) > 1 and not endpoint.transport.is_multiplexed:
                    raise InputError(f"{endpoint} carries one stream, but {len(stream_indices)} use it as their source")
                source = resources.enter_context(closing(endpoint.open_source(list(stream_indices), credentials)))
                is_paced = any(configs[index].playout_policy.is_paced for index in stream_indices.values())
                self._producers.append(_Producer(source, stream_indices, endpoint.transport.is_multiplexed, is_paced))
            self._resources = resources.pop_all()

    @property
    def discarded_counts(self) -> list[int]:
        """For each stream, the messages dropped from the full queue or from the operating system's full buffer."""
        return list(map(add, self._queue_drop_counts, self._system_drop_counts, strict=True))

    @property
    def is_exhausted(self) -> bool:
        """Whether every source has ended, or any has failed. `close` raises the failure."""
        return not any(map(WorkerThread.is_alive, self._workers)) or any(worker.exception for worker in self._workers)

    def start_producers(self) -> None:
        """Start one thread per source, unless they have been started already."""
        self._workers = self._workers or [
            WorkerThread("input thread", partial(self._run_producer, producer)) for producer in self._producers
        ]

    def stop_producers(self) -> None:
        """Make each thread end, once it has queued the messages that are waiting in its source's buffers."""
        self._is_stopping = True

    def poll_arrivals(self, deadline: float) -> list[Arrival]:
        """Return the queued arrivals and advance the clocks.

        If the queue is empty, wait until `deadline`, but no longer than one poll or batch interval.
        """
        if self.is_paced:
            self._queue.wait_for_item(min(deadline - time.monotonic(), POLL_INTERVAL_SECONDS))
        elif not self._queue:
            time.sleep(max(min(deadline - time.monotonic(), BATCH_INTERVAL_SECONDS), 0))
        now_ns, arrivals, stream_times_ns = time.monotonic_ns(), [], self.stream_times_ns
        read_times_ns = [now_ns if producer.has_ended else producer.time_ns for producer in self._producers]
        for batch in self._queue.pop_all():
            for arrival in batch:
                if arrival.time_ns < stream_times_ns[arrival.stream_index]:  # queued just after the previous poll
                    arrival = arrival._replace(time_ns=stream_times_ns[arrival.stream_index])
                stream_times_ns[arrival.stream_index] = arrival.time_ns
                arrivals.append(arrival)
        for producer, read_time_ns in zip(self._producers, read_times_ns, strict=True):
            for index in producer.stream_indices.values():
                stream_times_ns[index] = max(stream_times_ns[index], now_ns if producer.is_paced else read_time_ns)
        self.now_ns, self.read_time_ns = max(now_ns, *stream_times_ns), min(read_times_ns)
        return arrivals

    def close(self) -> None:
        self.stop_producers()
        self._queue.close()
        for worker in self._workers:
            worker.join()
        self._resources.close()
        for worker in self._workers:
            worker.raise_if_failed()

    def _run_producer(self, producer: _Producer) -> None:
        source, producer.time_ns = producer.source, time.monotonic_ns()
        with suppress(EOFError):
            while not self._is_stopping:
                messages, now_ns = source.receive_messages(POLL_INTERVAL_SECONDS), time.monotonic_ns()
                if producer.is_paced or now_ns - producer.time_ns < _MIN_STALL_NS:
                    self._enqueue_messages(producer, messages, now_ns)
                    producer.time_ns = now_ns
                    continue
                self._enqueue_messages(producer, messages, producer.time_ns)
                time.sleep(BATCH_INTERVAL_SECONDS)  # ZeroMQ's own thread has stalled too
                while not self._is_stopping and (messages := source.receive_messages(0)):
                    self._enqueue_messages(producer, messages, producer.time_ns)
                producer.time_ns = time.monotonic_ns()
            self._drain_source(producer)
        producer.has_ended = True

    def _drain_source(self, producer: _Producer) -> None:
        remaining_bytes = producer.source.max_drain_bytes
        for _ in range(_MAX_DRAIN_ROUNDS):
            timeout, initial_bytes = _DRAIN_INTERVAL_SECONDS, remaining_bytes
            while (
                remaining_bytes > 0
                and not self._queue.is_closed
                and (messages := producer.source.receive_messages(timeout))
            ):
                time_ns = time.monotonic_ns() if producer.is_paced else producer.time_ns
                self._enqueue_messages(producer, messages, time_ns)
                timeout, remaining_bytes = 0, remaining_bytes - _count_bytes(messages)
            if remaining_bytes == initial_bytes:
                return

    def _enqueue_messages(self, producer: _Producer, messages: list[Message], time_ns: int) -> None:
        stream_indices = producer.stream_indices
        if producer.is_multiplexed:  # ZeroMQ subscriptions match by prefix, so other streams' messages can arrive too
            batch = [
                Arrival(stream_indices[message.stream], time_ns, message)
                for message in messages
                if message.stream in stream_indices
            ]
        else:
            [stream_index] = stream_indices.values()
            batch = [Arrival(stream_index, time_ns, message) for message in messages]
            self._system_drop_counts[stream_index] = producer.source.dropped_count
        if batch:
            for dropped_batch in self._queue.put_item(batch, _count_bytes(messages)):
                for arrival in dropped_batch:
                    self._queue_drop_counts[arrival.stream_index] += 1


def _count_bytes(messages: list[Message]) -> int:
    return sum(len(message.payload) + _MESSAGE_OVERHEAD_BYTES for message in messages)
