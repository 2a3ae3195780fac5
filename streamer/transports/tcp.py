"""A raw TCP client, for an instrument or a serial device server that listens on a port. It sends nothing."""

import errno
import socket

from streamer.errors import InputError
from streamer.transports.chunks import READ_BYTES
from streamer.transports.endpoint import Endpoint
from streamer.transports.reconnecting import ReconnectingSource

_CONNECT_TIMEOUT_SECONDS = 2.0
# A peer that loses power closes nothing, so only unanswered probes reveal it. macOS has no TCP_KEEPIDLE.
_KEEPALIVE_OPTIONS = {"TCP_KEEPIDLE": 2, "TCP_KEEPALIVE": 2, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 5}


class TcpSource(ReconnectingSource):
    def __init__(self, endpoint: Endpoint, *_: object) -> None:
        self._address = endpoint.get_host_port()
        self._socket: socket.socket | None = None
        try:
            super().__init__(endpoint)
        except ValueError:
            raise InputError(f"{endpoint}: the host name is not valid") from None

    def open_connection(self) -> None:
        self._socket = socket.create_connection(self._address, _CONNECT_TIMEOUT_SECONDS)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _KEEPALIVE_OPTIONS.keys() & vars(socket):
            self._socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE_OPTIONS[name])

    def read_chunk(self, timeout: float) -> bytes:
        assert self._socket is not None
        self._socket.settimeout(timeout)
        try:
            chunk = self._socket.recv(READ_BYTES)
        except (BlockingIOError, TimeoutError) as error:
            if error.errno == errno.ETIMEDOUT:  # the keepalive probes failed
                raise
            return b""
        if not chunk:
            raise ConnectionError("closed by the server")
        return chunk

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
