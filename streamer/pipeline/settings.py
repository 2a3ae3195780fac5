"""A run's settings, from a TOML file and options. Options override the file, whose top level sets stream defaults."""

import tomllib
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from streamer import limits
from streamer.errors import InputError, escape_text
from streamer.estimators.registry import PROFILES
from streamer.files.outputs import OutputGuard
from streamer.profile import OPTION_SETTINGS
from streamer.receiver.config import StreamConfig
from streamer.receiver.playout_clock import SinkType
from streamer.times import parse_duration
from streamer.transports.endpoint import Endpoint, parse_endpoint
from streamer.transports.keys import ZmqCredentials
from streamer.transports.network import DEFAULT_STREAM
from streamer.validation import validate_settings
from streamer.wire import FIELD_SETTINGS

DEFAULT_LATENCY_SECONDS: dict[SinkType, float | None] = {"file": 1.0, "pipe": 0.1, "socket": 0.1, "card": None}
"""None means that the latency adapts to the jitter."""

_MIN_AMBIGUOUS_LATENCY = 5  # a unitless number is in seconds, but `--latency 20` almost certainly means milliseconds


def _parse_latency(value: str | float) -> float | str:
    if str(value).strip().lower() == "auto":
        return "auto"
    latency = parse_duration(value)
    is_unitless = str(value).strip()[-1].isdigit()
    if latency > limits.MAX_LATENCY_SECONDS or (is_unitless and latency >= _MIN_AMBIGUOUS_LATENCY):
        raise ValueError(f"must have a unit, as in 20ms, and be at most {limits.MAX_LATENCY_SECONDS:g}s")
    return latency


Seconds = Annotated[float, BeforeValidator(parse_duration)]
Latency = Annotated[float | Literal["auto"], BeforeValidator(_parse_latency)]
_CASE_INSENSITIVE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


def parse_source(source: str) -> Endpoint:
    """Return the endpoint that `source` specifies, as a URL or as the path of an SDP file."""
    if source.lower().endswith(".sdp"):
        from streamer.files.encoding import read_text_file
        from streamer.wire.rtp.sdp import convert_sdp_to_url

        source = convert_sdp_to_url(read_text_file(Path(source)))
    if (endpoint := parse_endpoint(source)).is_file:
        raise InputError(
            f"cannot listen to {endpoint}: the source must be a URL, an SDP file or -. For a file, use fill, send or replay"
        )
    return endpoint


def create_feed_config(
    source: Endpoint, name: str, latency: float | None = DEFAULT_LATENCY_SECONDS["file"], **fields: Any
) -> StreamConfig:
    """Return the configuration of the feed at `source`, with any other `fields`.

    `name` selects a topic of a multiplexed transport, or otherwise one of the message format's named streams. In a
    format whose messages may have ids, it selects an id with `id_column`, and a message type without it.
    """
    is_selection = source.message_format.has_named_streams and not source.transport.is_multiplexed
    selected_name = name if is_selection and name != DEFAULT_STREAM else None
    is_type = "id_column" in source.message_format.field_options and not fields.get("id_column")
    return StreamConfig(
        name=name,
        url=source.url,
        format=source.format_name,
        format_query=dict(source.format_query),
        selected_stream=None if is_type else selected_name,
        selected_type=selected_name if is_type else None,
        latency=latency,
        **fields,
    )


class StreamSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    stream: str = DEFAULT_STREAM
    source: str | None = Field(None, alias="from")
    to: str | None = None
    profile: Annotated[str | None, _CASE_INSENSITIVE] = None
    latency: Latency | None = None
    insert_missing: bool = False
    time: Annotated[
        str | None, BeforeValidator(lambda names: ",".join(map(str, names)) if type(names) is list else names)
    ] = None
    timezone: str | None = None
    id_column: str | None = None
    settings: dict[str, Any] = {}

    @cached_property
    def source_endpoint(self) -> Endpoint:
        return parse_source(str(self.source))

    @cached_property
    def target(self) -> Endpoint:
        return parse_endpoint(str(self.to), is_output=True)

    def create_config(self) -> StreamConfig:
        """Return the stream's configuration, resolving the defaults that depend on its source and sink."""
        if self.source is None or self.to is None:
            raise InputError(f'stream "{escape_text(self.stream)}" needs --from and --to, or "from" and "to" in a file')
        source, target, sink_type = self.source_endpoint, self.target, self.target.transport.sink_type
        if sink_type == "socket" and (source.transport.sender, source.address) == (
            target.transport.sender,
            target.address,
        ):
            raise InputError(f"{target} is also the source: --to and --from must be different addresses")
        if not (profile := self.profile or source.transport.default_profile or source.message_format.default_profile):
            raise InputError(f"name a profile with --profile: choose one of {', '.join(PROFILES)}")
        latency = DEFAULT_LATENCY_SECONDS[sink_type] if self.latency is None else self.latency
        return create_feed_config(
            source,
            self.stream,
            **self.model_dump(include={"settings", "insert_missing", *FIELD_SETTINGS}),
            profile=profile,
            latency=None if latency == "auto" else latency,
            sink_type=sink_type,
        )


class RunSettings(StreamSettings):
    streams: list[dict[str, Any]] = Field([], max_length=limits.MAX_STREAMS)
    record: Path | None = None
    stats: Path | None = None
    idle_timeout: Seconds | None = None
    duration: Seconds | None = None
    metrics: Annotated[int, Field(ge=1, le=65535), BeforeValidator(str)] | None = None  # `true` is not port 1
    log_format: Annotated[Literal["text", "json"], _CASE_INSENSITIVE] = "text"
    key: Path | None = None
    allow: Annotated[tuple[Path, ...], BeforeValidator(lambda paths: [paths] if isinstance(paths, str) else paths)] = ()
    server_key: Path | None = None
    insecure: bool = False

    @property
    def credentials(self) -> ZmqCredentials:
        return ZmqCredentials(self.key, self.allow, self.server_key, self.insecure)

    def resolve_streams(self) -> list[StreamSettings]:
        """Return each entry of `streams` merged with the top-level defaults, or the top level if there are none."""
        streams: list[StreamSettings] = []
        for number, entry in enumerate(self.streams or [{}], 1):
            stream = validate_settings(StreamSettings, entry, f"streams, number {number}")
            overrides = stream.model_dump(exclude_unset=True)
            streams.append(self.model_copy(update=_merge_settings({"settings": self.settings}, overrides)))
        names = [stream.stream for stream in streams]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise InputError(f'two streams are named "{escape_text(duplicates[0])}": each "stream" must be unique')
        return streams

    def reserve_outputs(self, *input_paths: Path) -> OutputGuard:
        """Return a guard that has reserved every output file. The inputs are `input_paths` and the settings' files."""
        streams = self.resolve_streams()
        sources = [str(stream.source) for stream in streams if stream.source]
        guard = OutputGuard(
            [
                *input_paths,
                *(Path(name) for source in sources if (name := parse_endpoint(source).input_path)),
                *filter(None, (self.key, self.server_key, *self.allow)),
            ]
        )
        targets = [stream.target for stream in streams]
        if (pipe_count := sum(target.transport.sink_type == "pipe" for target in targets)) > 1:
            raise InputError("two streams cannot share standard output")
        if pipe_count:
            guard.check_not_input(Path("/dev/stdout"))
        paths = [Path(target.url) for target in targets if target.is_file]
        with ExitStack() as cleanup:
            cleanup.push(guard)
            for path in filter(None, (*paths, self.record, self.stats)):
                guard.reserve_path(path)
            cleanup.pop_all()
        return guard


def load_settings(config_path: Path | None = None, options: Mapping[str, Any] | None = None) -> RunSettings:
    """Read the TOML file `config_path`, if any, and override it with `options`, which has the same keys.

    If the file defines several streams, `options["stream"]` selects one.
    """
    file_settings, options = ({} if config_path is None else _read_config(config_path)), dict(options or {})
    location = "options" if config_path is None else str(config_path)
    if streams := validate_settings(RunSettings, file_settings, location).streams:
        if "stream" in options:
            streams = [entry for entry in streams if entry.get("stream") == options["stream"]]
            if not streams:
                raise InputError(f'{config_path} has no stream named "{escape_text(options["stream"])}"')
        stream_options = {key: value for key, value in options.items() if key in _STREAM_KEYS}
        file_settings["streams"] = [_merge_settings(entry, stream_options) for entry in streams]
    return validate_settings(RunSettings, _merge_settings(file_settings, options), "options")


_STREAM_KEYS = {field.alias or name for name, field in StreamSettings.model_fields.items()}


def _merge_settings(defaults: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged_table = {**defaults, **overrides}
    if isinstance(defaults.get("settings"), dict) and isinstance(overrides.get("settings"), dict):
        merged_table["settings"] = defaults["settings"] | overrides["settings"]
    return merged_table


def _read_config(path: Path) -> dict[str, Any]:
    from streamer.files.encoding import read_text_file

    try:
        return _normalize_config(tomllib.loads(read_text_file(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: arrays or tables are nested too deeply") from None


def _normalize_keys(table: dict[str, Any]) -> dict[str, Any]:
    return {key.lower().replace("-", "_"): value for key, value in table.items()}


def _normalize_config(table: dict[str, Any]) -> dict[str, Any]:
    """Normalise keys (Max-Gap becomes max_gap), and move the profile settings that have options into `[settings]`.

    Channel names that are keys inside a setting's value are unchanged.
    """
    config = _normalize_keys(table)
    for key in ("channel_type", "validity_field"):  # the names of the options
        if key in config and f"{key}s" not in config:
            config[f"{key}s"] = config.pop(key)
    settings = config.get("settings", {})
    if isinstance(settings, dict):
        options = {key: config.pop(key) for key in OPTION_SETTINGS if key in config}
        config["settings"] = options | _normalize_keys(settings)
    if isinstance(config.get("streams"), list):
        config["streams"] = [
            _normalize_config(entry) if isinstance(entry, dict) else entry for entry in config["streams"]
        ]
    return config
