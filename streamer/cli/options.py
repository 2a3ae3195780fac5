"""Options that several commands share.

Only the options that the user set are passed to the lower layers, so that each default is defined once, there.
"""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

from streamer.cli.console import set_json_logging
from streamer.errors import InputError, escape_text

if TYPE_CHECKING:
    from streamer.pipeline.settings import RunSettings

type Decorator = Callable[[Callable[..., None]], Callable[..., None]]

PATH = click.Path(path_type=Path)


def _combine_decorators(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


def _split_names(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",")) if text else ()


def _split_assignments(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> Any:
    if invalid_texts := [text for text in texts if "=" not in text]:
        raise InputError(f'{parameter.opts[0]} requires {parameter.metavar}, but got "{escape_text(invalid_texts[0])}"')
    return {key.strip(): value.strip() for key, _, value in (text.rpartition("=") for text in texts)} or None


columns = option("--columns", callback=_split_names, metavar="A,B", help="Read only these columns, variables or bands.")
profile = option("--profile", metavar="NAME", help="The estimator and its defaults, such as music, sensors or swath.")
settings = option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="A setting of the profile.")
max_gap = option("--max-gap", metavar="N|TIME", help="The longest gap to fill, in frames or as a duration such as 2s.")
max_std = option("--max-std", type=float, help="Leave a sample unfilled if its standard deviation is larger.")
channel_options = _combine_decorators(
    option(
        "--nodata",
        multiple=True,
        metavar="[NAME=]VALUE",
        help="A value that marks a missing sample, in one or all channels.",
    ),
    option(
        "--channel-type",
        "channel_types",
        multiple=True,
        callback=_split_assignments,
        metavar="NAME=TYPE",
        help="continuous, angle, categorical, counter or ignore; or four names, with commas, and quaternion.",
    ),
    option(
        "--validity-field",
        "validity_fields",
        multiple=True,
        callback=_split_assignments,
        metavar="NAMES=FIELD",
        help="The field that says whether these channels are valid.",
    ),
)
timezone = option("--timezone", metavar="ZONE", help="The IANA zone of times that have no offset; UTC by default.")
id_column = option("--id-column", metavar="NAME", help="The column that separates series.")
structure_options = _combine_decorators(
    option("--header-row", type=click.IntRange(min=1), metavar="N", help="The line that holds the column names."),
    option("--time", metavar="NAMES", help="The column of the timestamps, or several that are joined with +."),
    option("--date-format", metavar="FORMAT", help="The timestamps' format, such as '%d/%m/%Y %H:%M:%S'."),
    timezone,
    id_column,
    option("--dimensions", callback=_split_names, metavar="A,B", help="The dimensions to fill along."),
)
insert_missing = option("--insert-missing", is_flag=True, help="Insert missing frames at gaps in the timestamps.")
stream = option("--stream", metavar="NAME", help="The stream's name.")
idle_timeout = option("--idle-timeout", metavar="TIME", help="Stop when no further packet arrives for this long.")
duration = option("--duration", metavar="TIME", help="Stop after this long.")
stats = option("--stats", type=PATH, metavar="FILE.json", help="Write the statistics to this file on exit.")
credentials = _combine_decorators(
    option("--key", type=PATH, metavar="FILE", help="The local secret key, from `streamer keys`."),
    option("--allow", type=PATH, multiple=True, help="A public key, or a directory of keys, allowed to connect."),
    option("--server-key", type=PATH, metavar="FILE", help="The public key of the server to connect to."),
    option("--insecure", is_flag=True, help="Allow binding to a non-loopback address without keys."),
)
receiver_options = _combine_decorators(
    option("--to", metavar="URL|FILE", help="The output; - writes raw PCM to standard output."),
    profile,
    option("--latency", metavar="TIME", help="The maximum delay of a frame, such as 20ms, or auto."),
    stream,
    max_gap,
    max_std,
    channel_options,
    option("--time", metavar="NAMES", help="The timestamp is the first of these fields in a message; + joins fields."),
    timezone,
    id_column,
    insert_missing,
    settings,
    idle_timeout,
    duration,
    option("--record", type=PATH, metavar="FILE.mcap", help="Record the received packets, for replay."),
    stats,
    option("--log-format", metavar="text|json", help="The format of log messages."),
    credentials,
)


def drop_unset(**cli_options: Any) -> dict[str, Any]:
    """Return the `cli_options` that the user set. click reports the others as None, () or False."""
    return {name: value for name, value in cli_options.items() if value not in (None, ()) and value is not False}


def select_options(cli_options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Return the `cli_options` that are listed in `names` and that the user set."""
    return drop_unset(**{name: cli_options[name] for name in names})


def pop_profile_settings(cli_options: dict[str, Any]) -> dict[str, Any]:
    """Remove `--set` and the options that are profile settings from `cli_options`, and return those settings."""
    from streamer.profile import OPTION_SETTINGS

    settings = {name: cli_options.pop(name, None) for name in (*OPTION_SETTINGS, "despike")}
    return dict(map(_parse_assignment, cli_options.pop("assignments"))) | drop_unset(**settings)


def pop_read_options(cli_options: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Remove `structure_options` and `columns` from `cli_options`, and return the `ReadOptions` that the user set."""
    from streamer.channels import parse_nodata

    names = "columns", "header_row", "time", "date_format", "timezone", "id_column", "dimensions", "stream"
    return drop_unset(
        **{name: cli_options.pop(name, None) for name in names},
        nodata=parse_nodata(settings.get("nodata", ())),
        validity_fields=tuple(map(str, dict(settings.get("validity_fields", {})).values())),
    )


def load_run_settings(config_path: Path | None, cli_options: dict[str, Any]) -> RunSettings:
    """Return the settings of `run` or `replay`, from the file `config_path` and `cli_options`, and set the log format."""
    set_json_logging(str(cli_options["log_format"]).strip().lower() == "json")  # for an error in the other settings
    from streamer.pipeline.settings import load_settings

    profile_settings = pop_profile_settings(cli_options)
    run_options = drop_unset(**cli_options, settings=profile_settings or None)
    run_settings = load_settings(config_path, run_options)
    set_json_logging(run_settings.log_format == "json")
    return run_settings


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    """Parse `KEY=VALUE`. The value is read as TOML, or as a bare string if it is not valid TOML."""
    import tomllib

    key, separator, text = assignment.partition("=")
    if not separator:
        raise InputError(f'--set requires KEY=VALUE, but got "{escape_text(assignment)}"')
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip()
    return key.strip().replace("-", "_"), value
