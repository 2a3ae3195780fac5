"""Transports move bytes through sockets, pipes and sound cards. To add one, list its URL scheme in `TRANSPORTS`."""

from typing import NamedTuple

from streamer.receiver.playout_clock import SinkType
from streamer.types import Message


class MessageSource:
    """A source of messages. After construction, only the producer thread uses it."""

    dropped_count = 0
    """The messages that the operating system dropped because they were not read in time."""
    max_drain_bytes = 8 << 20
    """How much to read after a stop, to empty the source's buffers. Each message counts with its overhead."""

    def receive_messages(self, timeout: float) -> list[Message]:
        """Return the pending messages, waiting up to `timeout` seconds for one. Raise `EOFError` at end of input."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the transport's resources."""


class PacketSender:
    """A destination for encoded packets."""

    dropped_count = 0
    """The payloads that were dropped because a subscriber's queue was full."""

    def wait_for_subscriber(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for a subscriber, if the transport can detect one."""

    def send_payload(self, payload: bytes, timeout: float = 0.0) -> None:
        """Send `payload`. A subscriber whose queue is still full after `timeout` seconds does not receive it."""
        raise NotImplementedError

    def send_final_payloads(self, payloads: list[bytes], timeout: float = 0.0) -> None:
        """Send `payloads`, which close a session, waiting up to `timeout` seconds even for a stalled subscriber."""
        for payload in payloads:
            self.send_payload(payload, timeout)

    def close(self) -> None:
        """Release the transport's resources."""


class Transport(NamedTuple):
    """One URL scheme. `source`, `sender` and `sink` are written as MODULE:NAME, and are imported on first use."""

    default_format: str
    source: str = ""
    """Called with the `Endpoint`, the streams' names and the credentials, it returns a `MessageSource`."""
    sender: str = ""
    """Called with the `Endpoint`, the stream's name and the credentials, it returns a `PacketSender`."""
    sink: str = ""
    """Replaces `sender` for a device that takes samples, not bytes. Called with the `Endpoint`, it returns a `Sink`."""
    sink_type: SinkType = "socket"
    query_keys: tuple[str, ...] | None = ()
    """The transport's own keys in a URL's query. The rest select and configure the message format. None means all."""
    default_profile: str | None = None
    """Overrides that of the message format."""
    has_flow_control: bool = True
    """Whether a slow receiver slows the sender. If not, the sender must be paced."""
    has_message_boundaries: bool = True
    is_multiplexed: bool = False
    """Whether one address carries several streams, distinguished by `Message.stream`."""
    supports_credentials: bool = False
    descriptor_count: int = 2
    """The file descriptors that a source or a sink opens, with one peer."""


_ZEROMQ = Transport(
    "native",
    "streamer.transports.zeromq:ZmqSource",
    "streamer.transports.zeromq:ZmqSender",
    query_keys=("bind", "connect"),
    is_multiplexed=True,
    supports_credentials=True,
    descriptor_count=13,
)
_ZEROMQ_FEED = _ZEROMQ._replace(query_keys=("bind", "connect", "key"), is_multiplexed=False)
_UDP = Transport(
    "json", "streamer.transports.udp:UdpSource", "streamer.transports.udp:UdpSender", has_flow_control=False
)

TRANSPORTS = {
    "tcp": _ZEROMQ,
    "ipc": _ZEROMQ,
    "gnuradio": _ZEROMQ_FEED._replace(default_format="gnuradio"),
    "json": _ZEROMQ_FEED._replace(default_format="json"),
    "udp": _UDP,
    "rtp": _UDP._replace(default_format="rtp"),
    "socket": Transport("json", "streamer.transports.tcp:TcpSource", has_message_boundaries=False),
    "serial": Transport(
        "json", "streamer.transports.serial_port:SerialSource", query_keys=("baud",), has_message_boundaries=False
    ),
    "stdin": Transport("json", "streamer.transports.stdio:StdinSource", has_message_boundaries=False),
    "stdout": Transport(
        "pcm", sender="streamer.transports.stdio:StdoutSender", sink_type="pipe", has_message_boundaries=False
    ),
    "device": Transport(
        "native",
        "streamer.transports.sound.source:DeviceSource",
        sink="streamer.transports.sound.sink:DeviceSink",
        sink_type="card",
        query_keys=None,
        default_profile="music",
        descriptor_count=8,
    ),
}
