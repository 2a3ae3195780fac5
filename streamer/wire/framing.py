"""The base class of the decoders that find their own message boundaries, and so accept any chunks of a byte stream."""

import math
from abc import ABC, abstractmethod

from streamer import limits
from streamer.errors import MalformedPacket
from streamer.types import Message, Packet

TRUNCATION_ERROR = "the input is truncated, so its last message is incomplete"


class ChunkDecoder[Item](ABC):
    """A `FieldDecoder` that parses bytes into items, and turns each item into packets. A file's reader takes the items."""

    main_stream_name = ""

    def __init__(self) -> None:
        self.errors: list[MalformedPacket] = []
        self.field_names, self.unselected_names = set[str](), set[str]()
        self.elapsed_seconds = self._start_time = math.nan
        """From the first arrival to the latest. It is NaN for a file."""
        self._remainders: dict[str, bytes] = {}  # the start of an incomplete message, by sender

    @abstractmethod
    def parse_bytes(self, data: bytes, is_final: bool) -> tuple[list[Item], int]:
        """Return the items in `data`, and the offset of the bytes that need more input. Report what is skipped."""

    @abstractmethod
    def make_packets(self, item: Item) -> list[Packet]: ...

    def parse_chunk(self, chunk: bytes, sender_address: str = "") -> list[Item]:
        """Return the items that `chunk` contains or completes. An empty `chunk` is the end of that sender's input."""
        data = self._remainders.pop(sender_address, b"") + chunk
        items, offset = self.parse_bytes(data, is_final=not chunk)
        if chunk and offset < len(data):
            if len(self._remainders) >= limits.MAX_STREAMS:
                del self._remainders[next(iter(self._remainders))]
                self.report_error(TRUNCATION_ERROR)
            self._remainders[sender_address] = data[offset:]
        return items

    def decode_message(self, message: Message, arrival_time: float) -> list[Packet]:
        if math.isnan(self._start_time):
            self._start_time = arrival_time
        self.elapsed_seconds = round(arrival_time - self._start_time, 6)
        return self._convert_items(self.parse_chunk(message.payload, message.sender_address))

    def flush_packets(self) -> list[Packet]:
        return self._convert_items(
            [item for sender in list(self._remainders) for item in self.parse_chunk(b"", sender)]
        )

    def report_error(self, text: str) -> None:
        self.errors.append(MalformedPacket(text))

    def _convert_items(self, items: list[Item]) -> list[Packet]:
        return [packet for item in items for packet in self.make_packets(item)]
