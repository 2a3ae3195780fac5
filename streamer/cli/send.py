"""`streamer send`."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from streamer.cli import options
from streamer.cli.console import log, show_progress


@click.command()
@click.argument("file", type=options.PATH, help="Audio, a table, an array or a vendor file.")
@click.option("--to", required=True, metavar="URL", help="Such as tcp://HOST:PORT, ipc://PATH or rtp://HOST:PORT.")
@click.option("--packet", type=int, metavar="FRAMES", help="Frames per packet; by default 128 for audio, else 1.")
@click.option("--loss", type=float, help="The fraction of packets to drop.")
@click.option("--burst", type=float, help="The mean length of a run of dropped packets.")
@click.option("--jitter", metavar="TIME", help="Delay each packet by up to this long.")
@click.option("--seed", type=int, help="The random seed of the losses and delays.")
@click.option("--speed", type=float, help="A multiple of real time; 0 is as fast as the receiver accepts.")
@options.columns
@options.stream
@options.stats
@options.credentials
def send(
    file: Path,
    columns: tuple[str, ...],
    stats: Path | None,
    key: Path | None,
    allow: tuple[Path, ...],
    server_key: Path | None,
    insecure: bool,
    **cli_options: Any,
) -> None:
    """Stream a file as packets, with optional loss and jitter."""
    from streamer import files
    from streamer.files.formats import find_format
    from streamer.files.outputs import OutputGuard
    from streamer.files.sidecars import list_data_paths
    from streamer.pipeline.send import FileSender, SendOptions
    from streamer.pipeline.stats import write_stats
    from streamer.transports.keys import ZmqCredentials
    from streamer.validation import validate_settings

    send_options = validate_settings(SendOptions, options.drop_unset(**cli_options), "options")
    selected_stream = cli_options["stream"] if find_format(file).has_streams else None
    reader = files.open_reader(file, columns=columns, stream=selected_stream)
    reader.check_lossless_cast()
    credentials = ZmqCredentials(key, allow, server_key, insecure)
    with OutputGuard([*list_data_paths(file), *filter(None, (key, server_key, *allow))]) as guard:
        if stats is not None:
            guard.reserve_path(stats)
        with (
            closing(FileSender(send_options, credentials)) as sender,
            show_progress(f"Sending {file.name}") as report_progress,
        ):
            sender.send_file(reader, lambda frame_count: report_progress(frame_count, reader.frame_count))
    send_stats = sender.stats
    if stats is not None:
        write_stats(stats, asdict(send_stats))
    log.info(
        f"sent {send_stats.frames:,} frames in {send_stats.packets:,} packets, "
        f"of which {send_stats.packets_dropped:,} were dropped"
    )
