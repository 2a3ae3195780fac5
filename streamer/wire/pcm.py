"""Raw PCM, and conversion between sample formats. Full scale is ±1 for floats, and the dtype's range for integers."""

import logging
from typing import Annotated

import numpy as np
from pydantic import Field

from streamer import limits
from streamer.errors import InputError, StreamerError
from streamer.types import Array, Block, Layout
from streamer.wire import Encoder
from streamer.wire.url import Query, UrlQuery, parse_query

log = logging.getLogger(__name__)

MIN_AUDIO_RATE = 1000
AudioRate = Annotated[int, Field(ge=MIN_AUDIO_RATE, le=limits.MAX_AUDIO_RATE)]
AudioChannelCount = Annotated[int, Field(ge=1, le=limits.MAX_AUDIO_CHANNELS)]


class PcmEncoder(Encoder):
    """Writes headerless, interleaved, little-endian samples, unconverted. 24-bit audio is left-aligned in 32 bits."""

    def __init__(self, query: Query, is_clocked: bool) -> None:
        parse_query(UrlQuery, query)
        self._pcm_options = ""

    def encode_block(self, block: Block) -> list[bytes]:
        pcm_options = _format_pcm_options(block.layout)
        if not self._pcm_options:
            self._pcm_options = pcm_options
            log.info("the output is raw PCM: %s", pcm_options)
        if pcm_options != self._pcm_options:
            raise StreamerError(
                f"the stream changed from {self._pcm_options} to {pcm_options}, "
                "but raw PCM cannot signal a format change"
            )
        return [block.samples.astype(block.samples.dtype.newbyteorder("<"), copy=False).tobytes()]


def _format_pcm_options(layout: Layout) -> str:
    """Return the ffmpeg options that describe `layout`."""
    if not layout.rate:
        raise InputError("raw PCM is for audio, and this stream has no rate: write it to a .csv or .npy file")
    sample_type, bit_count = layout.dtype.kind.replace("i", "s"), 8 * layout.dtype.itemsize
    return f"-f {sample_type}{bit_count}{'le' * (bit_count > 8)} -ar {layout.rate:.10g} -ac {layout.channel_count}"


def convert_to_float(samples: Array) -> Array:
    """Return `samples` as float32, which is exact for 24 bits. Non-finite values become 0; others are clipped to ±1."""
    return np.asarray(_normalize_samples(samples), np.float32)


def convert_to_integer(samples: Array, bit_depth: int) -> Array:
    """Return `samples` rounded to `bit_depth`: 16 bits in an int16, or 24 in the top three bytes of an int32."""
    if bit_depth == 16 and samples.dtype == np.int16:
        return samples
    full_scale = 2.0 ** (bit_depth - 1)
    rounded_samples = np.minimum(np.rint(_normalize_samples(samples) * full_scale), full_scale - 1)
    return rounded_samples.astype(np.int16) if bit_depth == 16 else rounded_samples.astype(np.int32) << 8


def _normalize_samples(samples: Array) -> Array:
    if samples.dtype.kind == "f":
        return np.where(np.isfinite(samples), samples, np.float64(0)).clip(-1, 1)
    scaled_samples = samples / 2.0 ** (8 * samples.itemsize - 1)
    return scaled_samples - 1 if samples.dtype.kind == "u" else scaled_samples
