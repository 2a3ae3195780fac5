"""Ablations: what each correction of an estimator gains, measured by disabling it.

A suite is a module of this package that defines:

- `UNIT`: "%" if a case returns an error, or the unit of a score that is better when higher, such as "dB";
- `load_cases(data_directory: Path, seed: int) -> dict[str, Case]`;
- `ABLATIONS: list[Ablation]`.

An ablation patches the product from outside, so the product has no switch for it. numba freezes the globals that a
kernel reads, so patch a kernel's Python caller or its arguments.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from fnmatch import fnmatch
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

type Case = Callable[[], tuple[float, float]]
"""Repairs one input with fixed losses, and returns its error or score, and the CPU seconds of the repair."""


class Ablation(NamedTuple):
    """One correction, and the patches that disable it."""

    name: str
    patches: dict[str, Any]
    """The replacement for each attribute, by its dotted import path."""
    case_pattern: str = "*"
    """A glob that matches the names of the cases that the correction can affect."""


class AblationRow(NamedTuple):
    """The effect of one ablation. A positive loss means that the product is better with the correction."""

    name: str
    case_count: int
    mean_loss: float
    worst_loss: float
    worst_case: str
    cpu_change_percent: float


def measure_ablations(cases: dict[str, Case], ablations: list[Ablation], unit: str) -> Iterator[AblationRow]:
    """Run the matching `cases` under each of `ablations`, and compare them with the unpatched product."""
    baseline: dict[str, tuple[float, float]] = {}
    for ablation in ablations:
        names = [name for name in cases if fnmatch(name, ablation.case_pattern)]
        for name in names:
            if name not in baseline:
                cases[name]()  # loads the kernels, which must not count as CPU time
                baseline[name] = cases[name]()
        with ExitStack() as stack:
            for target, replacement in ablation.patches.items():
                stack.enter_context(mock.patch(target, replacement))
            cases[names[0]]()  # compiles any kernel that the patches replace
            values, seconds = np.transpose([cases[name]() for name in names])
        baseline_values, baseline_seconds = np.transpose([baseline[name] for name in names])
        losses = 100 * (values / baseline_values - 1) if unit == "%" else baseline_values - values
        cpu_change = 100 * (seconds.sum() / baseline_seconds.sum() - 1)
        yield AblationRow(ablation.name, len(names), losses.mean(), losses.max(), names[losses.argmax()], cpu_change)
