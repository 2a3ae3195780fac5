"""The ZeroMQ publish/subscribe transport. A message has two parts: the stream's name as the topic, and the payload."""

import logging
import math
import socket
import time
from collections import Counter, deque
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from pathlib import Path

import zmq
from zmq.utils.monitor import recv_monitor_message

from streamer import limits
from streamer.errors import InputError, escape_text
from streamer.transports import MessageSource, PacketSender
from streamer.transports.endpoint import Endpoint
from streamer.transports.keys import ZmqCredentials, load_public_key
from streamer.types import Message
from streamer.wire.url import format_address

log = logging.getLogger(__name__)

_MAX_BATCH_SIZE = 256  # makes `receive_messages` return even under continuous traffic
_PADDING_BYTES = 1 << 20  # more than a socket's buffer holds
_POLL_INTERVAL_MS = 100
_MAX_LINGER_SECONDS = 86_400
_COMMON_OPTIONS: dict[int, int] = {
    zmq.LINGER: 0,
    zmq.MAXMSGSIZE: limits.MAX_MESSAGE_BYTES,
    # TCP keep-alives detect a dead peer. Unlike ZeroMQ's heartbeats, they do not disconnect a slow one.
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 5,
    zmq.TCP_KEEPALIVE_INTVL: 1,
    zmq.TCP_KEEPALIVE_CNT: 5,
}
# The high-water marks are in messages per peer. The source's queue is drained immediately, and a message may be large.
_SOURCE_OPTIONS: dict[int, int] = {zmq.RCVHWM: 64}
_SENDER_OPTIONS: dict[int, int] = {
    zmq.SNDHWM: 4096,
    zmq.SNDTIMEO: _POLL_INTERVAL_MS,
    zmq.XPUB_NODROP: True,
    zmq.XPUB_VERBOSER: True,  # every subscriber's subscription is received, so that they can be counted
    zmq.IMMEDIATE: True,  # a socket that connects keeps no queue for a disconnected peer, which would block it forever
}
_NO_WAIT = int(zmq.NOBLOCK)
_SEND_MORE = int(zmq.SNDMORE)
_HAS_MORE = int(zmq.RCVMORE)
_HANDSHAKE_SUCCEEDED = zmq.EVENT_HANDSHAKE_SUCCEEDED
_HANDSHAKE_FAILED = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)


class _ZmqSocket:
    """An open socket with its own context. XPUB binds and SUB connects, unless the URL has `?connect` or `?bind`."""

    def __init__(
        self, socket_type: int, endpoint: Endpoint, credentials: ZmqCredentials, options: Mapping[int, int]
    ) -> None:
        query = endpoint.transport_query
        self.should_bind = "bind" in query or (socket_type == zmq.XPUB and "connect" not in query)
        self.url, self._credentials = str(endpoint), credentials
        self.ipc_path = Path(endpoint.address) if endpoint.parts.scheme == "ipc" else None
        if self.ipc_path:
            self.address, self._is_local = f"ipc://{endpoint.address}", True
        else:
            host, port = endpoint.get_host_port()
            host = "127.0.0.1" if host == "localhost" else host  # ZeroMQ does not resolve a name when it binds
            self.address, self._is_local = f"tcp://{format_address(host, port)}", _is_loopback(host)
        self._resources = ExitStack()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._resources.callback(self._context.term)
        self.socket = self._context.socket(socket_type)
        for option, value in {**_COMMON_OPTIONS, zmq.IPV6: "[" in self.address, **options}.items():
            self.socket.set(option, value)
        try:
            self._bind_socket() if self.should_bind else self._connect_socket()
        except zmq.ZMQError as error:
            self.close()
            reason = zmq.strerror(error.errno or 0).lower()
            raise InputError(f"{self.url}: cannot {'bind' if self.should_bind else 'connect'}: {reason}") from None
        except InputError:
            self.close()
            raise

    def close(self) -> None:
        self.socket.close()
        self._resources.close()

    def _connect_socket(self) -> None:
        if self._credentials.server_key is not None:
            self.socket.curve_publickey, self.socket.curve_secretkey = self._credentials.load_key_pair()
            self.socket.curve_serverkey = load_public_key(self._credentials.server_key)
        elif self._credentials.key is not None:
            self._check_plaintext_allowed("--server-key")
        self.socket.connect(self.address)

    def _bind_socket(self) -> None:
        if self._credentials.allow:
            from zmq.auth.thread import ThreadAuthenticator

            self.socket.curve_publickey, self.socket.curve_secretkey = self._credentials.load_key_pair()
            self.socket.curve_server = True
            allowlist, auth_log = self._credentials.load_allowlist(), log.getChild("authenticator")
            auth_log.disabled = True  # the authenticator would log clients' keys
            authenticator = ThreadAuthenticator(self._context, log=auth_log)
            authenticator.configure_curve_callback(credentials_provider=allowlist)
            authenticator.start()
            self._resources.callback(authenticator.stop)
        else:
            self._check_plaintext_allowed("--key and --allow")
        if self.ipc_path:
            _check_ipc_path_available(self.ipc_path)
        self.socket.bind(self.address)

    def _check_plaintext_allowed(self, required_options: str) -> None:
        if not self._credentials.insecure and not self._is_local:
            raise InputError(f"{self.url}: a non-loopback address needs {required_options}, or --insecure")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return False


def _encode_topic(stream_name: str) -> bytes:
    topic = stream_name.encode(errors="replace")
    if len(topic) > limits.MAX_NAME_BYTES or topic.decode() != stream_name:
        raise InputError(
            f'stream name "{escape_text(stream_name)}" must be valid UTF-8 of at most {limits.MAX_NAME_BYTES} bytes'
        )
    return topic


def _check_ipc_path_available(path: Path) -> None:
    """Raise `InputError` if `path` is a file or an active socket, which ZeroMQ would delete when it binds."""
    if path.exists():
        with socket.socket(socket.AF_UNIX) as probe:
            if not path.is_socket() or probe.connect_ex(str(path)) == 0:
                raise InputError(f"ipc://{path}: cannot bind: address already in use")


class ZmqSource(MessageSource):
    """Subscribes on the first `receive_messages`, so that a waiting sender starts only when this side is ready."""

    def __init__(self, endpoint: Endpoint, stream_names: Collection[str], credentials: ZmqCredentials) -> None:
        topics = stream_names if endpoint.transport.is_multiplexed else [endpoint.transport_query.get("key", "")]
        self._topics = list(map(_encode_topic, topics))
        self._connection = _ZmqSocket(zmq.SUB, endpoint, credentials, _SOURCE_OPTIONS)
        self._socket = self._connection.socket
        self._monitor: zmq.Socket[bytes] | None = None
        self._events = deque[int](maxlen=2)  # the most recent monitor events
        self._has_warned = False

    def receive_messages(self, timeout: float) -> list[Message]:
        if self._monitor is None:
            event_mask = (
                zmq.EVENT_CONNECTED
                | _HANDSHAKE_SUCCEEDED
                | _HANDSHAKE_FAILED
                | zmq.EVENT_DISCONNECTED
                | zmq.EVENT_CONNECT_RETRIED
            )
            self._monitor = self._socket.get_monitor_socket(0 if self._connection.should_bind else event_mask)
            for topic in self._topics:
                self._socket.subscribe(topic)
        if not self._socket.poll(math.ceil(1000 * timeout)):
            return self._reconnect_if_disconnected(self._monitor)
        messages, receive_part, get_option = list[Message](), self._socket.recv, self._socket.getsockopt
        try:
            while len(messages) < _MAX_BATCH_SIZE:
                topic = payload = receive_part(_NO_WAIT)
                while get_option(_HAS_MORE):
                    payload = receive_part()
                messages.append(Message(topic[: limits.MAX_NAME_BYTES + 1].decode(errors="replace"), payload))
        except zmq.Again:  # `suppress` would add a cost to every packet of a paced stream
            pass
        return messages

    def close(self) -> None:
        if self._monitor is not None:
            self._socket.disable_monitor()
            self._monitor.close(0)
        self._connection.close()

    def _reconnect_if_disconnected(self, monitor: zmq.Socket[bytes]) -> list[Message]:
        """Reconnect after an oversized message or a failed handshake. ZeroMQ itself retries only a lost connection.

        Return an empty message in place of an oversized one, so that it is counted and recorded like any other.
        """
        events, is_stable = self._events, True
        while monitor.poll(0):  # if ZeroMQ is going to retry, that event arrives by the next call
            events.append(recv_monitor_message(monitor)["event"])
            is_stable = False
            if events[-1] & _HANDSHAKE_FAILED and not self._has_warned:
                self._has_warned = True
                log.warning(
                    "%s: handshake failed (wrong keys, or the peer is not a publisher); retrying", self._connection.url
                )
        if not is_stable or not events or events[-1] != zmq.EVENT_DISCONNECTED:
            return []
        was_established = events[0] == _HANDSHAKE_SUCCEEDED
        events.clear()
        try:
            self._socket.disconnect(self._connection.address)
        finally:
            self._socket.connect(self._connection.address)
        return [Message(self._topics[0].decode(), b"")] if was_established else []


class ZmqSender(PacketSender):
    """An XPUB socket, which receives subscriptions and can therefore wait for a subscriber."""

    def __init__(self, endpoint: Endpoint, stream_name: str, credentials: ZmqCredentials) -> None:
        self._topic = _encode_topic(endpoint.transport_query.get("key", stream_name))
        self._connection = _ZmqSocket(zmq.XPUB, endpoint, credentials, _SENDER_OPTIONS)
        self._socket = self._connection.socket
        self._subscriptions, self._sent_count, self._timeout = Counter[bytes](), 0, 0.0
        self._is_stalled = False

    def wait_for_subscriber(self, timeout: float) -> None:
        if math.isinf(timeout):
            log.info('waiting for a receiver on %s for stream "%s"', self._connection.address, self._topic.decode())
        deadline = time.monotonic() + timeout
        while not self._poll_subscriptions(min(_POLL_INTERVAL_MS, 1000 * timeout)) and time.monotonic() < deadline:
            pass

    def send_payload(self, payload: bytes, timeout: float = 0.0) -> None:
        self._sent_count, self._timeout = self._sent_count + 1, timeout
        if self._sent_count % _MAX_BATCH_SIZE == 0:
            self._poll_subscriptions(0)  # unread subscription messages would accumulate
        if not self._send_message(self._topic, payload):
            if not self.dropped_count:
                log.warning("%s: a receiver is too slow, so packets are dropped", self._connection.url)
            self.dropped_count += 1

    def send_final_payloads(self, payloads: list[bytes], timeout: float = 0.0) -> None:
        self._is_stalled, self._timeout = False, timeout
        for payload in payloads:
            self._send_message(self._topic, payload)

    def close(self) -> None:
        """Close the socket. Queued messages linger for the last packet's timeout, and for at least 1 s."""
        # Lingering on a disconnecting subscriber would take the full timeout, so first let it unsubscribe.
        if self._poll_subscriptions(0) and self._poll_subscriptions(_POLL_INTERVAL_MS):
            if self._connection.ipc_path:
                # A busy subscriber discards what an ipc socket still buffers at disconnection, so end with padding.
                self._send_message(self._topic + b"\0", bytes(_PADDING_BYTES))
            self._socket.linger = round(1000 * min(max(self._timeout, 1), _MAX_LINGER_SECONDS))
        self._connection.close()

    def _poll_subscriptions(self, timeout_ms: float) -> int:
        """Process subscription messages, waiting up to `timeout_ms` for one. Return the number of subscribers."""
        while self._socket.poll(int(timeout_ms)):
            subscription, timeout_ms = self._socket.recv(), 0
            # Only the exact or the empty topic counts, so a subscriber to "sonar1" is not one to "sonar10".
            if subscription[:1] in (b"\0", b"\1") and subscription[1:] in (self._topic, b""):
                self._subscriptions[subscription[1:]] += 1 if subscription[0] else -1
        return (+self._subscriptions).total()

    def _send_message(self, topic: bytes, payload: bytes) -> bool:
        """Send one message, and return whether every subscriber's queue accepted it."""
        try:
            self._socket.send(topic, _SEND_MORE | _NO_WAIT)
        except zmq.Again:
            if self._is_stalled or not self._send_topic_blocking(topic):
                self._drop_message(topic, payload)
                return False
        self._is_stalled = False
        self._socket.send(payload)
        return True

    def _send_topic_blocking(self, topic: bytes) -> bool:
        """Retry sending `topic` until the timeout, and return whether it was sent."""
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            with suppress(zmq.Again):
                self._socket.send(topic, _SEND_MORE)
                return True
        return False

    def _drop_message(self, topic: bytes, payload: bytes) -> None:
        """Send a message only to the subscribers whose queue is not full. Later ones do not wait for the others.

        After that, ZeroMQ skips the full queues without an error, so it is done only if there is another subscriber.
        """
        self._is_stalled = True
        if self._poll_subscriptions(0) > 1:
            self._socket.xpub_nodrop = False
            self._socket.send_multipart((topic, payload))
            self._socket.xpub_nodrop = True
