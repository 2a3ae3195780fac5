"""Parses `SCHEME:ADDRESS?QUERY` into an `Endpoint`: a transport, its address, and the message format that it carries."""

from contextlib import suppress
from pkgutil import resolve_name
from typing import NamedTuple
from urllib.parse import SplitResult, parse_qsl, urlsplit

from streamer.errors import InputError, escape_text
from streamer.transports import TRANSPORTS, MessageSource, PacketSender, Transport
from streamer.transports.keys import ZmqCredentials
from streamer.wire import Encoder, MessageFormat, create_encoder, get_message_format
from streamer.wire.url import Query

_FILE = Transport("native", sink_type="file")


class Endpoint(NamedTuple):
    url: str
    """As the user wrote it. Recordings store it, so it contains no secret."""
    parts: SplitResult
    transport: Transport
    transport_query: Query
    format_name: str
    format_query: Query

    def __str__(self) -> str:
        return escape_text(self.url)

    @property
    def address(self) -> str:
        """The text between the scheme and the query, without a leading `//`."""
        return self.parts.netloc + self.parts.path

    @property
    def is_file(self) -> bool:
        """Whether `url` is a path. Only the layers above the transports can open it."""
        return self.transport is _FILE

    @property
    def input_path(self) -> str | None:
        """The path of the file that it may read, or None for a socket or a device."""
        return self.url if self.is_file else "/dev/stdin" if self.parts.scheme == "stdin" else None

    @property
    def message_format(self) -> MessageFormat:
        return get_message_format(self.format_name)

    def get_host_port(self) -> tuple[str, int]:
        """Return the address as a host and a port, or raise `InputError`. An empty host is the loopback address."""
        with suppress(ValueError):
            if self.parts.port:
                return self.parts.hostname or "127.0.0.1", self.parts.port
        raise InputError(f"{self}: the address must be HOST:PORT, with a port from 1 to 65535")

    def open_source(self, stream_names: list[str], credentials: ZmqCredentials) -> MessageSource:
        return resolve_name(self.transport.source)(self, stream_names, credentials)

    def open_sender(self, stream_name: str, credentials: ZmqCredentials) -> PacketSender:
        self.create_encoder(is_clocked=True)  # validates the format and its query before a socket is bound
        return resolve_name(self.transport.sender)(self, stream_name, credentials)

    def create_encoder(self, is_clocked: bool) -> Encoder:
        return create_encoder(self.format_name, self.format_query, is_clocked)


def parse_endpoint(url: str, is_output: bool = False) -> Endpoint:
    """Parse `url`. `-` is standard input, or standard output if `is_output`. Text that is not a URL is a file's path."""
    try:
        parts = urlsplit(("stdout:" if is_output else "stdin:") if url == "-" else url, allow_fragments=False)
    except ValueError:
        raise InputError(f"{escape_text(url)}: the address must be HOST:PORT, with an IPv6 host in brackets") from None
    if parts.scheme not in TRANSPORTS and "://" not in url:
        return Endpoint(url, parts, _FILE, {}, _FILE.default_format, {})
    usable_transports = {
        scheme: transport
        for scheme, transport in TRANSPORTS.items()
        if ((transport.sender or transport.sink) if is_output else transport.source)
    }
    if not (transport := usable_transports.get(parts.scheme)):
        raise InputError(
            f"cannot {'send' if is_output else 'listen'} to {escape_text(url)}: "
            f"the scheme must be one of {', '.join(usable_transports)}"
        )
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    transport_query = {
        key: query.pop(key) for key in list(query) if transport.query_keys is None or key in transport.query_keys
    }
    endpoint = Endpoint(url, parts, transport, transport_query, query.pop("format", transport.default_format), query)
    if endpoint.message_format.framing == "message" and not transport.has_message_boundaries:
        raise InputError(f'{endpoint}: the format "{endpoint.format_name}" needs message boundaries: use UDP or ZeroMQ')
    return endpoint
