"""Message formats: the conversion between a transport's bytes and packets. To add one, list it in `MESSAGE_FORMATS`.

Nothing here does I/O, so a recording replays through the same decoders as the live run.
"""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from streamer.errors import InputError, MalformedPacket, escape_text
from streamer.types import Block, Message, Packet
from streamer.wire.fields import FieldOptions
from streamer.wire.url import Query

FIELD_SETTINGS = ("time", "timezone", "id_column")
"""The settings that say how the fields of a message are interpreted."""
FIELDS_SUFFIX = "fields"
"""The last part of the name of a stream that holds the named numbers beside another stream's unnamed samples."""


class Decoder(Protocol):
    """Decodes one feed's messages. It may keep state, which must depend only on its sequence of calls."""

    def decode_message(self, message: Message, arrival_time: float) -> Sequence[Packet]:
        """Return the packets that `message` contains or completes, which may be none. Raises `MalformedPacket`."""


@runtime_checkable
class FieldDecoder(Decoder, Protocol):
    """Decodes messages of named fields. It may hold a message until later ones show where it belongs."""

    errors: list[MalformedPacket]
    """The errors of such messages, which are not raised. The caller removes them."""
    field_names: set[str]
    """The names of the fields so far."""
    unselected_names: set[str]
    """The streams that --stream has excluded so far. The caller adds those that it excludes itself."""

    @property
    def main_stream_name(self) -> str:
        """The id of the series whose packets have no stream name."""

    def flush_packets(self) -> Sequence[Packet]:
        """Return the packets of the held messages, because the feed has ended."""


class Encoder:
    """Encodes one session of one stream. A format with no numbering or control messages needs only `encode_block`."""

    def encode_opening(self, block: Block) -> list[bytes]:
        """Return the messages that open a session whose first block is `block`."""
        return []

    def encode_block(self, block: Block) -> list[bytes]:
        """Return `block` as one packet, or as several if it is too large for one."""
        raise NotImplementedError

    def skip_packet(self, frame_count: int) -> None:
        """Advance the numbering by one packet of `frame_count` frames, which a receiver will count as lost."""

    def encode_closing(self) -> list[bytes]:
        """Return the messages that close the session."""
        return []


class MessageFormat(NamedTuple):
    """`decoder` and `encoder` are written as MODULE:NAME, and are imported on first use."""

    decoder: str = ""
    """Called with the URL's query, it returns a `Decoder`."""
    encoder: str = ""
    """Called with the URL's query and `is_clocked`, it returns an `Encoder`."""
    default_profile: str | None = None
    framing: Literal["message", "line", "self"] = "message"
    """What delimits a message: the transport, a newline, or the decoder itself, which then accepts any chunks."""
    has_named_streams: bool = False
    """Whether the decoder sets `Packet.stream`."""
    has_sessions: bool = True
    """Whether a sender can signal a restart. If not, one encoder serves all sessions."""
    field_options: tuple[str, ...] = ()
    """The `FIELD_SETTINGS` that it honours. If there are any, `decoder` also takes `FieldOptions`."""
    has_session_ids: bool = False
    """Whether each message identifies its session, so that a stray one from another sender can be recognised."""


_INSTRUMENT_FORMAT = MessageFormat(default_profile="sensors", framing="self", has_named_streams=True)

MESSAGE_FORMATS = {
    "native": MessageFormat(
        "streamer.wire.packet:PacketDecoder", "streamer.wire.packet:create_packet_encoder", has_session_ids=True
    ),
    "rtp": MessageFormat(
        "streamer.wire.rtp.decoder:RtpDecoder", "streamer.wire.rtp.encoder:RtpEncoder", "music", has_session_ids=True
    ),
    "gnuradio": MessageFormat("streamer.wire.gnuradio:GnuRadioDecoder"),
    "json": MessageFormat(
        "streamer.wire.json:JsonDecoder", framing="line", has_named_streams=True, field_options=FIELD_SETTINGS
    ),
    "nmea": _INSTRUMENT_FORMAT._replace(decoder="streamer.wire.nmea.decoder:NmeaDecoder", field_options=("timezone",)),
    "mavlink": _INSTRUMENT_FORMAT._replace(
        decoder="streamer.wire.mavlink.decoder:MavlinkDecoder", field_options=("time",)
    ),
    "kmall": _INSTRUMENT_FORMAT._replace(decoder="streamer.wire.kmall:KmallDecoder", default_profile="swath"),
    "pcm": MessageFormat(encoder="streamer.wire.pcm:PcmEncoder", framing="self", has_sessions=False),
}


def get_message_format(name: str) -> MessageFormat:
    if name not in MESSAGE_FORMATS:
        raise InputError(f'unknown format "{escape_text(name)}": choose one of {", ".join(MESSAGE_FORMATS)}')
    return MESSAGE_FORMATS[name]


def is_fields_stream(stream_name: str) -> bool:
    return stream_name.rpartition(".")[2] == FIELDS_SUFFIX


def create_decoder(format_name: str, query: Query, options: FieldOptions) -> Decoder:
    if not (decoder := get_message_format(format_name).decoder):
        raise InputError(f'the format "{format_name}" can be sent, but not received')
    field_options = get_message_format(format_name).field_options
    for name in FIELD_SETTINGS:
        if getattr(options, name) and name not in field_options:
            raise InputError(
                f'--{name.replace("_", "-")} applies to messages with named fields, as in JSON, not to "{format_name}"'
            )
    return resolve_name(decoder)(query, options) if field_options else resolve_name(decoder)(query)


def create_encoder(format_name: str, query: Query, is_clocked: bool) -> Encoder:
    if not (encoder := get_message_format(format_name).encoder):
        raise InputError(f'the format "{format_name}" can be received, but not sent')
    return resolve_name(encoder)(query, is_clocked)
