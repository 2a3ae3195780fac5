"""`streamer run`."""

from pathlib import Path
from typing import Any

import click

from streamer.cli import options, status
from streamer.signals import stop_on_signal


@click.command()
@click.argument(
    "config", type=options.PATH, required=False, metavar="[CONFIG.toml]", help="A settings file; options override it."
)
@click.option("--from", metavar="URL|SDP", help="The packet source; - reads JSON lines from standard input.")
@options.receiver_options
@click.option("--metrics", type=int, metavar="PORT", help="Serve Prometheus metrics on loopback.")
def run(config: Path | None, **cli_options: Any) -> None:
    """Repair a live stream."""
    settings = options.load_run_settings(config, cli_options)
    from streamer.pipeline.run import LiveRun

    status.configure_realtime()
    live_run = LiveRun(settings, *filter(None, [config]))
    with stop_on_signal(live_run.request_stop):
        try:
            with live_run, status.show_status_line(live_run.get_stats, settings.log_format):
                live_run.run_pipeline()
        finally:
            status.report_final_stats(live_run.get_stats(self_check=True), settings.stats)
