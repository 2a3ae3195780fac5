"""A pool of worker processes that never outlive their parent, and in which a crash fails only one task.

`ProcessPoolExecutor` has neither property: a crash breaks the whole pool, and a killed parent leaves its workers running.
"""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, cast

from streamer.signals import exit_on_signal


def map_in_processes[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], process_count: int
) -> Iterator[tuple[Task, Result | None]]:
    """Yield each task with `function(task)` as it completes, or with None if its process died.

    When the generator is closed or interrupted, it terminates the workers and waits for their cleanup.
    """
    context, pending_tasks = multiprocessing.get_context("spawn"), deque(tasks)
    processes: list[BaseProcess] = []
    idle_connections: list[Connection] = []
    running_tasks: dict[Connection, Task] = {}
    try:
        while pending_tasks or running_tasks:
            while pending_tasks and len(running_tasks) < process_count:
                if idle_connections:
                    connection = idle_connections.pop()
                else:
                    connection, worker_connection = context.Pipe()
                    with worker_connection:
                        process = context.Process(target=_serve_tasks, args=(function, worker_connection), daemon=True)
                        process.start()
                    processes.append(process)
                running_tasks[connection] = pending_tasks.popleft()
                with suppress(ConnectionError):  # `recv` reports a dead worker
                    connection.send(running_tasks[connection])
            for connection in cast("list[Connection]", wait(running_tasks)):
                result = None
                with suppress(EOFError, ConnectionError):
                    result = connection.recv()
                    idle_connections.append(connection)
                yield running_tasks.pop(connection), result
    finally:
        for worker in processes:
            worker.terminate()
        for worker in processes:
            worker.join()


def _serve_tasks(function: Callable[[Any], Any], connection: Connection) -> None:
    with exit_on_signal(), suppress(EOFError, ConnectionError):
        threading.Thread(target=_terminate_with_parent, daemon=True).start()
        while True:
            connection.send(function(connection.recv()))


def _terminate_with_parent() -> None:
    cast("BaseProcess", multiprocessing.parent_process()).join()
    os.kill(os.getpid(), signal.SIGTERM)
