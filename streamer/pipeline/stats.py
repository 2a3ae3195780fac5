"""A run's statistics, in the format that `--stats` writes."""

import json
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from streamer.files.atomic import translate_write_errors
from streamer.files.outputs import is_stream, write_output

GAUGE_NAMES = ("jitter", "latency", "latency_needed", "device_delay")
"""The statistics that are an instantaneous duration. All others are cumulative."""


def aggregate_stats(stats_by_stream: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Return the sum of each counter and the maximum of each gauge, with `stats_by_stream` under "streams"."""
    totals: dict[str, Any] = {}
    for stats in stats_by_stream.values():
        for name, value in stats.items():
            if isinstance(value, int | float):
                totals[name] = max(totals.get(name, 0.0), value) if name in GAUGE_NAMES else totals.get(name, 0) + value
    return totals | {"streams": dict(stats_by_stream)}


def write_stats(path: Path, stats: Mapping[str, Any]) -> None:
    """Write `stats` to `path`, atomically unless it is a pipe or a device."""
    with translate_write_errors(path), nullcontext(path) if is_stream(path) else write_output(path) as output_path:
        output_path.write_text(json.dumps(stats, indent=2) + "\n")
