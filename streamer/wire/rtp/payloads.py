"""The supported RTP audio formats: L16, PCMU and PCMA from RFC 3551, and L24 from RFC 3190.

Channels are interleaved, and linear samples are big-endian. A packet's payload type identifies its format. RFC 3551
defines the static types. The format of a dynamic type is agreed out of band: see `query`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from streamer.errors import MalformedPacket
from streamer.types import Array, Block, Layout
from streamer.wire.pcm import convert_to_integer
from streamer.wire.rtp.g711 import A_LAW, MU_LAW

BYTES_PER_SAMPLE = {"L16": 2, "L24": 3, "PCMU": 1, "PCMA": 1}
COMPANDING_LAWS = {"PCMU": MU_LAW, "PCMA": A_LAW}
DYNAMIC_PAYLOAD_TYPES = range(96, 128)


@dataclass(frozen=True)
class PayloadFormat:
    """A stateless `PayloadCodec`, which can also encode."""

    encoding: str
    rate: int
    channel_count: int
    is_stateful = False

    def __str__(self) -> str:
        return f"{self.encoding}/{self.rate}/{self.channel_count}"

    @cached_property
    def layout(self) -> Layout:
        if self.encoding == "L24":
            return Layout(self.channel_count, np.dtype(np.int32), float(self.rate), bit_depth=24)
        return Layout(self.channel_count, np.dtype(np.int16), float(self.rate))

    @cached_property
    def frame_bytes(self) -> int:
        return self.channel_count * BYTES_PER_SAMPLE[self.encoding]

    @cached_property
    def get_placeholder(self) -> Callable[[int], Block]:
        """`_make_placeholder` with a cache, because a sender uses few payload lengths."""
        return lru_cache(maxsize=8)(self._make_placeholder)

    def _make_placeholder(self, payload_bytes: int) -> Block:
        """Return a block of zeros with as many frames as `payload_bytes` encode. Raises `MalformedPacket`."""
        frame_count, excess_bytes = divmod(payload_bytes, self.frame_bytes)
        if excess_bytes:
            raise MalformedPacket(
                f"payload length is {payload_bytes} bytes, not a multiple of the frame size {self.frame_bytes} "
                f"of {self}: check the URL's encoding and channels"
            )
        return Block(self.layout, np.zeros((frame_count, self.channel_count), self.layout.dtype))

    def decode_payload(self, payload: bytes) -> Block:
        if self.encoding == "L16":
            samples = np.frombuffer(payload, ">i2").astype(np.int16)
        elif self.encoding == "L24":
            # Read 32-bit words at a 3-byte stride, and clear each low byte, which belongs to the next sample.
            samples = np.ndarray(len(payload) // 3, ">i4", payload + b"\0", strides=3) & np.int32(-256)
        else:
            samples = COMPANDING_LAWS[self.encoding].expand_codes(payload)
        return Block(self.layout, samples.reshape(-1, self.channel_count))

    def skip_frames(self, frame_count: int) -> None:
        """Do nothing, because each payload decodes independently."""

    def encode_samples(self, samples: Array) -> bytes:
        if self.encoding == "L16":
            return convert_to_integer(samples, 16).astype(">i2").tobytes()
        if self.encoding == "L24":
            return convert_to_integer(samples, 24).astype(">i4").reshape(-1, 1).view(np.uint8)[:, :3].tobytes()
        return COMPANDING_LAWS[self.encoding].compress_samples(convert_to_integer(samples, 16))


STATIC_PAYLOAD_FORMATS = {
    0: PayloadFormat("PCMU", 8000, 1),
    8: PayloadFormat("PCMA", 8000, 1),
    10: PayloadFormat("L16", 44100, 2),
    11: PayloadFormat("L16", 44100, 1),
}
