"""Standard input and standard output."""

import os
import select
import sys

from streamer.errors import InputError, StreamerError
from streamer.transports import MessageSource, PacketSender
from streamer.transports.chunks import READ_BYTES, ChunkSplitter
from streamer.transports.endpoint import Endpoint
from streamer.types import Message


class StdinSource(MessageSource):
    max_drain_bytes = 2 * READ_BYTES  # one read empties a pipe, and the rest of a file has not arrived

    def __init__(self, endpoint: Endpoint, *_: object) -> None:
        self._descriptor, self._splitter = sys.stdin.fileno(), ChunkSplitter(endpoint)
        self._is_eof = False

    def receive_messages(self, timeout: float) -> list[Message]:
        if self._is_eof:
            raise EOFError
        if not select.select([self._descriptor], [], [], timeout)[0]:
            return []
        chunk = os.read(self._descriptor, READ_BYTES)
        self._is_eof = not chunk
        return self._splitter.split_chunk(chunk)

    def close(self) -> None:
        self._is_eof = True


class StdoutSender(PacketSender):
    def __init__(self, endpoint: Endpoint, *_: object) -> None:
        if sys.stdout.isatty() and endpoint.message_format.framing != "line":
            raise InputError(
                f"--to {endpoint} writes binary data: pipe it to another program, or redirect it to a file"
            )
        self._descriptor = sys.stdout.fileno()

    def send_payload(self, payload: bytes, timeout: float = 0.0) -> None:
        remaining_bytes = memoryview(payload)
        try:
            while remaining_bytes:
                remaining_bytes = remaining_bytes[os.write(self._descriptor, remaining_bytes) :]
        except BrokenPipeError:
            raise StreamerError("standard output was closed by the reading process") from None
