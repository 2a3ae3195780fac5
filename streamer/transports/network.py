"""Encodes blocks and sends them through a transport, as a sequence of sessions."""

import socket

from streamer.transports.endpoint import Endpoint
from streamer.transports.keys import ZmqCredentials
from streamer.types import Block, Sink
from streamer.wire import Encoder

DEFAULT_STREAM = "default"

SUBSCRIBER_TIMEOUT_SECONDS = 5.0
"""How long frames with no deadline wait for a ZeroMQ subscriber."""

_CLOSING_TIMEOUT_SECONDS = 60.0  # a subscriber needs the closing packet to count the packets that were dropped last


def find_free_port() -> int:
    """Return a loopback port that is currently unused."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class EncodingSink(Sink):
    """A session is clocked if its first block has a deadline. Only unclocked sessions wait for a subscriber.

    `send_timeout` is how long any packet waits for a subscriber's full queue. By default a clocked one does not wait.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        stream_name: str,
        credentials: ZmqCredentials,
        timeout: float = SUBSCRIBER_TIMEOUT_SECONDS,
        send_timeout: float | None = None,
    ) -> None:
        self._endpoint, self._timeout, self._has_waited = endpoint, timeout, False
        self._sender = endpoint.open_sender(stream_name, credentials)
        self._encoder: Encoder | None = None
        self._is_clocked, self._send_timeout = False, send_timeout

    def wait_for_subscriber(self) -> None:
        """Wait up to the timeout for a subscriber. Only the first call blocks."""
        if not self._has_waited:
            self._has_waited = True
            self._sender.wait_for_subscriber(self._timeout)

    def write(self, block: Block) -> None:
        if self._encoder is None:
            self._is_clocked = block.deadline is not None
            if not self._is_clocked:
                self.wait_for_subscriber()
            encoder = self._endpoint.create_encoder(self._is_clocked)
            self._send_payloads(encoder.encode_opening(block))
            self._encoder = encoder
        self._send_payloads(self._encoder.encode_block(block))

    def skip_frames(self, frame_count: int) -> None:
        """Skip a sequence number and `frame_count` frame indices, so that the downstream receiver detects the loss."""
        if self._encoder is not None:
            self._encoder.skip_packet(frame_count)

    def end_session(self, is_closed: bool) -> None:
        """End the session, sending a closing packet downstream only if `is_closed`."""
        if is_closed and self._encoder is not None:
            min_timeout = 0.0 if self._send_timeout is None else _CLOSING_TIMEOUT_SECONDS
            self._sender.send_final_payloads(self._encoder.encode_closing(), max(self._get_send_timeout(), min_timeout))
        if self._endpoint.message_format.has_sessions:
            self._encoder = None

    def get_stats(self) -> dict[str, float]:
        return {"packets_dropped": self._sender.dropped_count} if self._sender.dropped_count else {}

    def close(self) -> None:
        try:
            self.end_session(is_closed=True)
        finally:
            self._sender.close()

    def _send_payloads(self, payloads: list[bytes]) -> None:
        for payload in payloads:
            self._sender.send_payload(payload, self._get_send_timeout())

    def _get_send_timeout(self) -> float:
        if self._send_timeout is not None:
            return self._send_timeout
        return 0.0 if self._is_clocked else self._timeout
