"""Shared by the streaming commands: process settings, a status line while they run, and a summary when they exit."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streamer.cli.console import get_console, log
from streamer.errors import escape_text

_SWITCH_INTERVAL_SECONDS = 5e-5  # how long a thread with a deadline waits for the GIL; Python's default is 5 ms


def configure_realtime() -> None:
    """Shorten the GIL's switch interval, and allow enough file descriptors for many streams."""
    from streamer.pipeline.descriptors import raise_descriptor_limit

    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    raise_descriptor_limit()


@contextmanager
def show_status_line(get_stats: Callable[[], Mapping[str, Any]], log_format: str = "text") -> Iterator[None]:
    """Display continuously updated counts from `get_stats`, if `log_format` is text and standard error is a terminal."""
    if log_format != "text" or not sys.stderr.isatty():
        yield
        return
    from rich.live import Live

    with Live(
        console=get_console(), get_renderable=lambda: format_counts(get_stats()), transient=True, redirect_stdout=False
    ):
        yield


def format_counts(stats: Mapping[str, Any]) -> str:
    return (
        "packets: {packets_received:,} received, {packets_lost:,} lost, {packets_late:,} late, "
        "{packets_malformed:,} malformed; samples: {samples_filled:,} filled, {samples_unfilled:,} unfilled"
    ).format_map(stats)


def report_final_stats(run_stats: Mapping[str, Any], stats_path: Path | None) -> None:
    """Write `run_stats` to `stats_path` unless that is None, and log a summary of each stream."""
    from streamer.pipeline.stats import write_stats

    if stats_path is not None:
        write_stats(stats_path, run_stats)
    for name, stats in run_stats["streams"].items():
        prefix = f"{escape_text(name)}: " if len(run_stats["streams"]) > 1 else ""
        log.info("%s%s", prefix, format_counts(stats), extra={"stats": stats, "stream": name})
        for note in _format_notes(stats):
            log.info("%s%s", prefix, note)


def _format_notes(stats: Mapping[str, Any]) -> Iterator[str]:
    if not stats["sessions"] and "named_streams" not in stats:
        yield "no stream was received, so nothing was written"
    if stats["packets_late"]:
        yield (
            f"{stats['packets_late']:,} packets arrived too late for a latency of {1000 * stats['latency']:.0f} ms; "
            f"with --latency {int(1000 * stats['latency_needed']) + 1}ms they would have been on time"
        )
    if stats["packets_discarded"] or stats["frames_dropped"]:
        yield (
            f"{stats['packets_discarded']:,} packets and {stats['frames_dropped']:,} stale frames were dropped "
            "to maintain real time"
        )
    if stats.get("packets_dropped"):
        yield f"{stats['packets_dropped']:,} packets were not sent, because their receiver was too slow"
    if not stats["packets_late"] and stats["latency_needed"] > stats["latency"]:
        yield f"packets were delayed by up to {1000 * stats['latency_needed']:.0f} ms, which exceeds --latency"
    if stats["long_outages"]:
        yield f"{stats['long_outages']:,} outages were too long to write; a file continues in a new one after each"
    if stats.get("underruns"):
        yield f"the audio device had {stats['underruns']:,.0f} buffer underruns"
    if stats["frames_inserted"]:
        yield f"{stats['frames_inserted']:,} frames were inserted at gaps in the timestamps"
    elif stats["long_intervals"]:
        yield f"the timestamps have {stats['long_intervals']:,} isolated long intervals; --insert-missing fills them"
    if stats["backward_steps"] or stats["time_jumps"]:
        yield (
            f"the timestamps stepped backwards {stats['backward_steps']:,} times, "
            f"and jumped by more than a day {stats['time_jumps']:,} times"
        )
    if "self_check" in stats:
        from streamer.repair.self_check import SelfCheck

        yield str(SelfCheck(**stats["self_check"]))
