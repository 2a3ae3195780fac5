"""Benchmarks. Each result is measured against a peer (a competing method) or a stated baseline, in the same run.

Every module named in `SUITES` defines `run_suite(data_directory: Path, seed: int) -> Iterable[BenchmarkRow]`.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

SUITES = ("music", "speech", "surfaces", "sensors", "curves", "files", "interfaces")


class BenchmarkRow(NamedTuple):
    """One row of a suite's table."""

    case: str
    unit: str
    value: float
    peer_name: str = ""
    peer_value: float | None = None


def time_call[T](function: Callable[..., T], *args: Any, **kwargs: Any) -> tuple[T, float]:
    """Call `function`, and return its result and the CPU time that it took, in seconds."""
    start_time = time.process_time()
    return function(*args, **kwargs), time.process_time() - start_time
