"""`streamer info`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamer.cli import options
from streamer.errors import escape_text

if TYPE_CHECKING:
    from streamer.jobs.info import ChannelInfo

_HEADER = "channel", "unit", "missing", "gaps", "longest", "filled"
_TEXT_COLUMN_COUNT = 2


@click.command()
@click.argument("file", type=options.PATH, help="Any file that `streamer fill` reads.")
@options.stream
@options.columns
@options.channel_options
@options.structure_options
def info(file: Path, **cli_options: Any) -> None:
    """List a file's streams, channels, rates and gaps."""
    from streamer.jobs.info import describe_file

    settings = options.pop_profile_settings(cli_options | {"assignments": ()})
    for index, part in enumerate(describe_file(file, options.pop_read_options(cli_options, settings), settings)):
        print("\n" * bool(index) + f"{escape_text(part.name or file.name)}: {', '.join(part.phrases)}")
        for line in (*part.notes, *_format_channels(part.channels)):
            print(f"  {line}")


def _format_channels(channels: list[ChannelInfo]) -> Iterator[str]:
    rows: list[tuple[str, ...]] = [_HEADER]
    for channel in channels:
        counts = channel.missing_count, channel.gap_count, channel.max_gap_frames, channel.filled_count
        rows.append((escape_text(channel.name), escape_text(channel.unit), *(f"{count:,}" for count in counts)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(
            cell.ljust(width) if index < _TEXT_COLUMN_COUNT else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
