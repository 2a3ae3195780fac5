"""Turns the chunks of a byte stream into messages."""

from streamer import limits
from streamer.transports.endpoint import Endpoint
from streamer.types import Message

READ_BYTES = 1 << 16


class ChunkSplitter:
    """Yields one message per line, or per chunk if the message format of `endpoint` finds its own boundaries.

    A line over the size limit is truncated, so that it is counted as malformed.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._is_line_framed, self._partial_line = endpoint.message_format.framing == "line", bytearray()

    def split_chunk(self, chunk: bytes) -> list[Message]:
        """Return the messages that `chunk` completes. An empty `chunk` is the end of the stream, which ends a line."""
        if not self._is_line_framed:
            return [Message("", chunk)] if chunk else []
        rest_of_line, *lines = (chunk or b"\n").split(b"\n")
        self._partial_line += rest_of_line[: limits.MAX_MESSAGE_BYTES + 1 - len(self._partial_line)]
        if not lines:
            return []
        complete_lines, self._partial_line = [bytes(self._partial_line), *lines[:-1]], bytearray(lines[-1])
        return [Message("", line) for line in complete_lines if line]
