"""`streamer demo`."""

from pathlib import Path

import click

from streamer.cli import options, status
from streamer.cli.console import log
from streamer.errors import escape_text


@click.command()
@click.argument("file", type=options.PATH, required=False, help="A file to stream instead of the built-in examples.")
@click.option(
    "--out",
    "output_directory",
    type=options.PATH,
    default="demo",
    show_default=True,
    metavar="DIR",
    help="The output directory.",
)
@options.profile
def demo(file: Path | None, output_directory: Path, profile: str | None) -> None:
    """Repair example audio and sonar sent through a lossy socket."""
    from streamer import files
    from streamer.files.atomic import create_directory
    from streamer.files.outputs import write_output
    from streamer.files.sidecars import list_data_paths

    input_paths = list_data_paths(file) if file else []
    if file is not None:
        files.open_reader(file)  # validated first, so that an invalid file leaves no empty directory
    create_directory(output_directory)
    with write_output(output_directory / "demo.png", input_paths) as figure_path:
        _run_demo(file, figure_path, profile)
    log.info("wrote the lossy files, the repaired files and demo.png to %s", output_directory)


def _run_demo(file: Path | None, figure_path: Path, profile: str | None) -> None:
    """Write the figure and, beside it, every other output. Print the errors of the repairs."""
    from streamer.demo import examples, figure, loopback

    output_directory = figure_path.parent
    if file is None:
        examples.write_examples(output_directory)

    results = []
    for path in [file] if file else [output_directory / "tune.wav", output_directory / "seabed.npy"]:
        log.info("streaming %s with %.0f%% packet loss", path.name, 100 * loopback.PACKET_LOSS_RATE)
        loopback_demo = loopback.LoopbackDemo(path, output_directory, profile)
        with status.show_status_line(loopback_demo.get_stats):
            results.append(loopback_demo.run_stream())
        log.info("%s", status.format_counts(loopback_demo.get_stats()))

    rows = [("RMS error in the gaps", "holding the last value", "streamer")]
    for result in results:
        template = "{:.1%} of the signal" if result.traits.is_audible else "{:.3g}"
        hold_error, fill_error = result.compute_rms_errors()
        rows.append((escape_text(result.name), template.format(hold_error), template.format(fill_error)))
    figure.draw_comparison(results, figure_path)
    for row in rows:
        print("{:<24}{:>26}{:>24}".format(*row))
