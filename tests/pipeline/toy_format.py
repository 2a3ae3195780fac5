"""A toy message format. `7 depth=3.1 heading=270` is frame 7 of the streams `depth` and `heading`."""

import numpy as np

from streamer.errors import MalformedPacket
from streamer.types import Block, Layout, Packet
from streamer.wire import Encoder

LAYOUT = Layout(1, np.dtype(float))


class ToyDecoder:
    def __init__(self, query):
        self._scale = float(query.get("scale", 1))

    def decode_message(self, message, arrival_time):
        try:
            index, *fields = message.payload.decode().split()
            return [
                Packet(1, int(index), int(index), Block(LAYOUT, np.array([[self._scale * float(value)]])), stream=name)
                for name, value in (field.split("=") for field in fields)
            ]
        except ValueError as error:
            raise MalformedPacket(str(error)) from None


class ToyEncoder(Encoder):
    def __init__(self, query, is_clocked):
        self._frame_count = 0

    def encode_block(self, block):
        start_index, self._frame_count = self._frame_count, self._frame_count + len(block)
        return [f"{index} value={value}\n".encode() for index, value in enumerate(block.samples[:, 0], start_index)]
