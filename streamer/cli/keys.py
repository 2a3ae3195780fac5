"""`streamer keys`."""

from pathlib import Path

import click

from streamer.cli import options
from streamer.cli.console import log


@click.command()
@click.argument(
    "name", type=options.PATH, default="streamer", help="Writes NAME.key and NAME.key_secret; streamer by default."
)
def keys(name: Path) -> None:
    """Generate a key pair for encrypted ZeroMQ."""
    from streamer.files.atomic import create_directory
    from streamer.files.outputs import write_output
    from streamer.transports.keys import create_key_files

    create_directory(name.parent, mode=0o700)
    with write_output(name.parent / f"{name.name}.key", is_reproducible=False) as temp_path:
        public_path, secret_path = (name.parent / path.name for path in create_key_files(temp_path.parent / name.name))
    log.info("wrote the public key %s (give it to peers) and the secret key %s", public_path, secret_path)
