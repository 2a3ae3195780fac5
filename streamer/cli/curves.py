"""`streamer curves`."""

from pathlib import Path
from typing import Any

import click

from streamer.cli import options
from streamer.cli.console import show_progress


@click.command()
@click.argument("source", metavar="IN", help="A table of curves, a file of pings or a series, or a URL.")
@click.argument("output", type=options.PATH, metavar="OUT", help="The long-format table to write, as .csv or .tsv.")
@click.option(
    "--method",
    type=click.Choice(["mixture", "paper"]),
    default="mixture",
    show_default=True,
    help="The closed-form mixture, or the paper's MCMC sampler.",
)
@click.option("--train", type=options.PATH, metavar="FILE", help="Fit the prior to these curves.")
@click.option("--plot", type=options.PATH, metavar="FILE.png", help="Plot the bands, modes and posterior draws.")
@click.option(
    "--length", type=click.IntRange(min=5), metavar="FRAMES", help="Split a series into curves of this length."
)
@click.option(
    "--split-on", metavar="COLUMN", help="Split a series where this curve ID changes, or where this column reverses."
)
@click.option("--column", metavar="NAME", help="The series' column of values (y).")
@click.option("--against", metavar="NAME", help="The series' column of points (x).")
@click.option("--nodata", type=float, multiple=True, help="A sentinel value that marks a missing sample.")
@click.option("--sweeps", type=int, help="The length of each Markov chain, for --method paper.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="The random seed.")
@options.stream
@options.idle_timeout
@options.duration
def curves(
    source: str, output: Path, train: Path | None, plot: Path | None, nodata: tuple[float, ...], **cli_options: Any
) -> None:
    """Reconstruct sparse or truncated curves, with 95% bands."""
    from streamer.curves.segmentation import SegmentationOptions
    from streamer.jobs.curves import CurvesJob, run_curves_job
    from streamer.times import parse_duration

    segmentation = SegmentationOptions(**options.select_options(cli_options, "length", "split_on", "column", "against"))
    time_limits = {
        name: parse_duration(text)
        for name, text in options.select_options(cli_options, "idle_timeout", "duration").items()
    }
    listen_options = options.select_options(cli_options, "stream") | time_limits
    estimate_options = options.select_options(cli_options, "method", "sweeps", "seed")
    with show_progress("Estimating") as report_progress:
        run_curves_job(
            CurvesJob(source, output, segmentation, train, plot, nodata, listen_options, estimate_options),
            report_progress,
        )
