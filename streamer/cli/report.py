"""`streamer report`."""

from pathlib import Path
from typing import Any

import click

from streamer.cli import options
from streamer.cli.console import print_stderr, show_progress


@click.command()
@click.argument("file", type=options.PATH, help="A recording, or a repaired file.")
@click.option("--out", "output", type=options.PATH, required=True, metavar="REPORT.html", help="The file to write.")
@options.profile
@options.stream
@click.option("--column", "columns", multiple=True, metavar="NAME", help="Show only this column or variable.")
@options.channel_options
@options.structure_options
@options.settings
def report(file: Path, output: Path, **cli_options: Any) -> None:
    """Plot the losses, the fills and their accuracy, as HTML."""
    from streamer.report.page import write_report

    with show_progress("Reading") as report_progress:
        settings = options.pop_profile_settings(cli_options)
        read_options = options.pop_read_options(cli_options, settings)
        write_report(
            file, output, settings=settings, read_options=read_options, progress=report_progress, **cli_options
        )
    print_stderr(f"wrote {output}")
