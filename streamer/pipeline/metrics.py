"""Serves a run's statistics to Prometheus on loopback."""

from collections.abc import Callable, Iterator
from socketserver import BaseServer
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamer.errors import InputError
from streamer.pipeline.stats import GAUGE_NAMES

_NON_MONOTONIC_NAMES = ("packets_lost",)  # a late packet decrements it, so it cannot be a Prometheus counter


class _StatsCollector(Collector):
    def __init__(self, get_stats: Callable[[], dict[str, Any]]) -> None:
        self._get_stats = get_stats

    def collect(self) -> Iterator[Metric]:
        totals = self._get_stats()
        stats_by_stream = totals.pop("streams")
        for name, value in totals.items():
            family_class = GaugeMetricFamily if name in GAUGE_NAMES + _NON_MONOTONIC_NAMES else CounterMetricFamily
            unit = "seconds" if isinstance(value, float) else ""
            family = family_class(f"streamer_{name}", f"The value of {name} in --stats.", labels=["stream"], unit=unit)
            for stream_name, stats in stats_by_stream.items():
                if name in stats:
                    family.add_metric([stream_name], stats[name])
            yield family


def start_metrics_server(port: int, get_stats: Callable[[], dict[str, Any]]) -> BaseServer:
    """Return a running server. The caller must shut it down, and then close it."""
    registry = CollectorRegistry()
    registry.register(_StatsCollector(get_stats))
    ProcessCollector(registry=registry)
    try:
        return start_http_server(port, addr="127.0.0.1", registry=registry)[0]
    except OSError as error:
        raise InputError(f"cannot serve metrics on port {port}: {error.strerror}") from None
