"""The `streamer` command. This layer only parses options and calls the layers below it.

Each command NAME is the function NAME in the module `streamer.cli.NAME`. It imports slow-loading libraries only when it
runs, so that start-up and `--help` are fast.
"""

import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from streamer.cli.console import configure_logging, log
from streamer.errors import InputError, StreamerError
from streamer.signals import exit_on_signal

COMMAND_NAMES = ("demo", "info", "fill", "send", "run", "replay", "curves", "evaluate", "report", "devices", "keys")


class _LazyCommandGroup(click.Group):
    """Imports a command's module only when that command is requested."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name) if cmd_name in COMMAND_NAMES else None

    def invoke(self, ctx: click.Context) -> Any:
        with exit_on_signal():
            return super().invoke(ctx)


@click.group(cls=_LazyCommandGroup)
@click.version_option(package_name="streamer-pca", message="%(prog)s %(version)s")
def command_group() -> None:
    """Repair dropouts in audio, sonar and sensor streams."""


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads would busy-wait during start-up
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # plugin discovery scans every installed package
    gc.set_threshold(100_000)  # imports allocate many objects and no garbage; a collection would only pause a stream
    configure_logging()
    try:
        command_group.main(prog_name="streamer")
    except (StreamerError, OSError) as error:
        log.error("error: %s", error)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Exception as error:
        log.error("error: %s: %s (a bug in streamer; `python -X dev` shows the traceback)", type(error).__name__, error)
        if sys.flags.dev_mode:
            raise
        sys.exit(1)
    finally:
        gc.freeze()  # excludes numba's many objects from the garbage collection at interpreter exit
