"""`streamer replay`."""

from pathlib import Path
from typing import Any

import click

from streamer.cli import options, status


@click.command()
@click.argument("file", type=options.PATH, help="A recording (.mcap), or an RTP capture (pcap or pcapng).")
@click.option("--from", metavar="URL|SDP", help="A capture's port and payload format.")
@click.option("--speed", type=click.FloatRange(min=0), help="A multiple of real time; as fast as possible by default.")
@click.option("--start", default="0s", show_default=True, metavar="TIME", help="Omit the output before this time.")
@options.receiver_options
def replay(file: Path, speed: float | None, start: str, **cli_options: Any) -> None:
    """Replay a recording, with its original or other settings."""
    settings = options.load_run_settings(None, cli_options)
    from streamer.pipeline.descriptors import raise_descriptor_limit
    from streamer.pipeline.replay import Replay
    from streamer.times import parse_duration

    raise_descriptor_limit()
    replay_run = Replay(file, settings)
    with status.show_status_line(replay_run.get_stats, settings.log_format):
        replay_run.run_pipeline(speed, parse_duration(start))
    status.report_final_stats(replay_run.get_stats(self_check=True), settings.stats)
