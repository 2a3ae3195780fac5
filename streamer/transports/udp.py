"""The UDP transport. The receiver binds the URL's address, and joins the group if it is a multicast address."""

import selectors
import socket
import sys
from ipaddress import ip_address
from typing import Any

from streamer.errors import InputError, StreamerError, escape_text
from streamer.transports import MessageSource, PacketSender
from streamer.transports.endpoint import Endpoint
from streamer.types import Message
from streamer.wire.url import format_address

_MAX_DATAGRAM_BYTES = 65_535
_RECEIVE_BUFFER_BYTES = 4 << 20  # buffers packets during a stall; the OS may grant less
_MAX_BATCH_SIZE = 256  # makes `receive_messages` return even under continuous traffic
_SO_MEMINFO, _MEMINFO_BYTES = 55, 36  # Linux's socket counters, of 32 bits each, up to SK_MEMINFO_DROPS


def _create_socket(endpoint: Endpoint) -> tuple[socket.socket, Any]:
    """Return a socket of the right family for `endpoint`, and the resolved address. IPv4 is preferred to IPv6."""
    host, port = endpoint.get_host_port()
    try:
        candidates = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
        family, socket_type, _, _, address = min(candidates, key=lambda candidate: candidate[0])
        return socket.socket(family, socket_type), address
    except (OSError, UnicodeError) as error:
        raise InputError(f'{endpoint}: cannot resolve the host "{escape_text(host)}" ({error})') from error


class UdpSource(MessageSource):
    def __init__(self, endpoint: Endpoint, *_: object) -> None:
        self._socket, address = _create_socket(endpoint)
        self._selector = selectors.DefaultSelector()  # `select` cannot wait on a descriptor above 1023
        self._selector.register(self._socket, selectors.EVENT_READ)
        try:
            self._bind_socket(address)
        except OSError as error:
            self.close()
            raise InputError(
                f"{endpoint}: cannot bind ({error.strerror}): specify a local address and a free port"
            ) from error

    def _bind_socket(self, address: Any) -> None:
        host = ip_address(address[0])
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
        if host.is_multicast:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            membership_request = host.packed + bytes(4)  # zero selects the default interface
            if host.version == 4:
                self._socket.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership_request)
            else:
                self._socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, membership_request)
        self._socket.bind(address)

    def receive_messages(self, timeout: float) -> list[Message]:
        messages: list[Message] = []
        if self._selector.select(timeout):
            try:
                while len(messages) < _MAX_BATCH_SIZE:
                    payload, sender_address = self._socket.recvfrom(_MAX_DATAGRAM_BYTES)
                    messages.append(Message("", payload, format_address(*sender_address[:2])))
            except BlockingIOError:
                pass
            # The kernel drops a datagram only while others are waiting, so a later read always follows a drop.
            if sys.platform == "linux":
                counters = self._socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO_BYTES)
                self.dropped_count = int.from_bytes(counters[-4:], sys.byteorder)
        return messages

    def close(self) -> None:
        self._selector.close()
        self._socket.close()


class UdpSender(PacketSender):
    """Sends with or without a receiver: the socket is not connected, so a closed port is not an error."""

    def __init__(self, endpoint: Endpoint, *_: object) -> None:
        self._endpoint = endpoint
        self._socket, self._address = _create_socket(endpoint)

    def send_payload(self, payload: bytes, timeout: float = 0.0) -> None:
        try:
            self._socket.sendto(payload, self._address)
        except OSError as error:
            raise StreamerError(f"{self._endpoint}: cannot send ({error.strerror})") from error

    def close(self) -> None:
        self._socket.close()
