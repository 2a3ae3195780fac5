"""`streamer fill`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamer.cli import options
from streamer.cli.console import print_stderr, show_progress
from streamer.errors import InputError, StreamerError

if TYPE_CHECKING:
    from streamer.jobs.fill import FillOptions
    from streamer.jobs.summary import FillSummary


@click.command()
@click.argument(
    "sources", type=options.PATH, nargs=-1, required=True, metavar="IN...", help="One or more files or directories."
)
@click.argument("output", type=options.PATH, metavar="OUT", help="A file, or a directory for several inputs.")
@options.profile
@click.option("--mask", type=options.PATH, metavar="FILE.npy", help="True where a frame or sample is missing.")
@click.option(
    "--exclude-mask", type=options.PATH, metavar="FILE", help="A raster or .npy: true where nothing is filled."
)
@options.channel_options
@options.max_gap
@options.max_std
@click.option("--despike", is_flag=True, help="Reject and fill spikes, and save their original values.")
@options.insert_missing
@options.settings
@options.columns
@options.structure_options
@options.stream
@click.option("--include-fills", is_flag=True, help="Include filled samples in XYZ output.")
@click.option(
    "--check/--no-check",
    default=True,
    show_default=True,
    help="Hold out some measured samples, and report the error of their fills.",
)
@click.option("--format", "suffix", metavar="SUFFIX", help="The file format to write in an output directory.")
@click.option("--overwrite", is_flag=True, help="In an output directory, also replace files that are up to date.")
@click.option(
    "--jobs", "job_count", type=click.IntRange(min=1), help="Files to fill in parallel; one per core by default."
)
@click.option("--scheduler", metavar="ADDRESS", help="Fill the files on the Dask cluster with this scheduler.")
def fill(
    sources: tuple[Path, ...], output: Path, mask: Path | None, exclude_mask: Path | None, **cli_options: Any
) -> None:
    """Fill the gaps in files, and flag every filled sample."""
    from streamer.files.formats import is_bag_directory
    from streamer.jobs.fill import FillOptions, fill_file

    settings = options.pop_profile_settings(cli_options)
    fill_options = FillOptions(
        settings=settings,
        read_options=options.pop_read_options(cli_options, settings),
        mask=mask and mask.absolute(),
        exclude_mask=exclude_mask and exclude_mask.absolute(),
        self_check=cli_options["check"],
        **options.select_options(cli_options, "profile", "insert_missing", "include_fills"),
    )
    has_input_directory = sources[0].is_dir() and not is_bag_directory(sources[0])
    needs_directory = cli_options["suffix"] or cli_options["scheduler"]
    if len(sources) > 1 or has_input_directory or output.is_dir() or (needs_directory and not output.suffix):
        batch_options = options.select_options(cli_options, "suffix", "overwrite", "job_count", "scheduler")
        _fill_batch(list(sources), output, fill_options, **batch_options)
    elif needs_directory:
        raise InputError(f"--format and --scheduler require an output directory, but {output} names a file")
    else:
        with show_progress(f"Filling {sources[0].name}") as report_progress:
            summary = fill_file(sources[0], output, fill_options, report_progress)
        _print_summary(summary)


def _fill_batch(
    sources: list[Path],
    output_directory: Path,
    fill_options: FillOptions,
    suffix: str | None = None,
    overwrite: bool = False,
    job_count: int | None = None,
    scheduler: str | None = None,
) -> None:
    from streamer.jobs import batch

    all_tasks = batch.plan_tasks(sources, output_directory, suffix)
    tasks = [task for task in all_tasks if overwrite or not task.is_up_to_date(fill_options)]
    outcomes = (
        batch.run_on_cluster(tasks, fill_options, scheduler)
        if scheduler
        else batch.run_locally(tasks, fill_options, job_count)
    )
    failures = []
    with show_progress(f"Filling {len(tasks)} files") as report_progress:
        for completed_count, outcome in enumerate(outcomes, 1):
            if isinstance(outcome, StreamerError):
                failures.append(outcome)
                print_stderr(f"error: {outcome}")
            else:
                _print_summary(outcome)
            report_progress(completed_count, len(tasks))
    skipped_text = f", {len(all_tasks) - len(tasks)} skipped as up to date (see --overwrite)" * (all_tasks != tasks)
    print_stderr(f"{len(tasks) - len(failures)} of {len(all_tasks)} files filled{skipped_text}")
    if failures:
        error_class = InputError if all(isinstance(failure, InputError) for failure in failures) else StreamerError
        raise error_class(f"{len(failures)} of {len(all_tasks)} files could not be filled")


def _print_summary(summary: FillSummary) -> None:
    print_stderr(str(summary))
    for note in summary.notes:
        print_stderr(f"  {note}")
