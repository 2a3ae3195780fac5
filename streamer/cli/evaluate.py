"""`streamer evaluate`."""

from pathlib import Path
from typing import Any

import click

from streamer.cli import options
from streamer.cli.console import show_progress


@click.command()
@click.argument("file", type=options.PATH, help="Any file that `streamer fill` reads.")
@click.option(
    "--pattern", metavar="NAME", help="The hold-out pattern: gaps (like the file's gaps), frames, runs or scattered."
)
@click.option(
    "--length",
    "gap_length",
    type=click.IntRange(min=1),
    metavar="FRAMES",
    help="The length of each held-out gap, for the patterns frames and runs.",
)
@click.option(
    "--share", "holdout_fraction", default=0.05, show_default=True, help="The fraction of samples to hold out."
)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="The hold-out's random seed.")
@click.option("--column", "columns", multiple=True, metavar="NAME", help="Score only this column or variable.")
@options.profile
@options.stream
@options.max_gap
@options.channel_options
@options.structure_options
@options.settings
def evaluate(file: Path, **cli_options: Any) -> None:
    """Score each profile against baselines on held-out samples."""
    from streamer.jobs.evaluate import evaluate_file

    settings = options.pop_profile_settings(cli_options)
    read_options = options.pop_read_options(cli_options, settings)
    with show_progress("Scoring") as report_progress:
        evaluation = evaluate_file(
            file, settings=settings, read_options=read_options, report_progress=report_progress, **cli_options
        )
    print(*evaluation.format_lines(), sep="\n")
