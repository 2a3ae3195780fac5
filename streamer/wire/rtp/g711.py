"""ITU-T G.711: companding of 16-bit samples to 8 bits, by the µ-law or the A-law.

A code is an 8-bit floating-point number: a sign, a 3-bit segment (the exponent) that doubles the step size, and a 4-bit
step (the mantissa). It decodes to the midpoint of its quantisation interval. For transmission, µ-law inverts every bit
and A-law inverts alternate bits.
"""

import numpy as np

from streamer.types import Array

_SEGMENT, _STEP = np.divmod(np.arange(128), 16)


class CompandingLaw:
    """Converts between 16-bit samples and 8-bit codes.

    `midpoints` and `widths` describe the 128 quantisation intervals of the magnitude. `xor_mask` is the code of the
    lowest positive interval.
    """

    def __init__(self, midpoints: Array, widths: Array, xor_mask: int) -> None:
        codes = np.arange(128) ^ xor_mask
        self._decode_table = np.empty(256, np.int16)
        self._decode_table[codes], self._decode_table[codes ^ 0x80] = midpoints, -midpoints
        self._thresholds = (midpoints + widths // 2)[:-1]
        self._xor_mask = xor_mask

    def expand_codes(self, codes: bytes) -> Array:
        return self._decode_table[np.frombuffer(codes, np.uint8)]

    def compress_samples(self, samples: Array) -> bytes:
        negative_mask = samples < 0
        interval_indices = np.searchsorted(self._thresholds, np.where(negative_mask, ~samples, samples), side="right")
        return (interval_indices ^ self._xor_mask ^ (negative_mask << 7)).astype(np.uint8).tobytes()


MU_LAW = CompandingLaw(((8 * _STEP + 132) << _SEGMENT) - 132, 8 << _SEGMENT, xor_mask=0xFF)
A_LAW = CompandingLaw(
    np.where(_SEGMENT, (8 * _STEP + 132) << _SEGMENT, 16 * _STEP + 8), 8 << np.maximum(_SEGMENT, 1), xor_mask=0xD5
)
