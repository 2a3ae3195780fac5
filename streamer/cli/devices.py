"""`streamer devices`."""

import click

from streamer.cli.console import print_stderr
from streamer.errors import escape_text


@click.command()
def devices() -> None:
    """List the audio devices. Use one as device:NAME or device:NUMBER, with --from or --to."""
    from rich.console import Console
    from rich.table import Table

    from streamer.transports.sound.portaudio import list_devices

    table = Table("number", "name", "system", "inputs", "outputs", "rate", box=None, pad_edge=False)
    for index, name, host_api, input_count, output_count, rate in list_devices():
        table.add_row(str(index), escape_text(name), host_api, str(input_count), str(output_count), f"{rate:g}")
    if table.rows:
        Console(markup=False, highlight=False, emoji=False).print(table)
    else:
        print_stderr("no audio device was found")
