"""Halves the matrix sizes, by assuming that a mosaic rotated by 180 degrees is as likely as the original.

The rotation reverses the order of the mosaic's N cells, so its covariance matrix is centrosymmetric. The mosaic's even
part is the sum of each cell in its first half and that cell's mirror image, and its odd part is their difference. The
two parts are uncorrelated, so an N by N covariance or precision matrix is determined by two of half the size, one for
each part. If N is odd, the middle cell belongs to the even part only.
"""

from functools import lru_cache

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.types import Array


def get_half_size(mosaic_size: int) -> int:
    """Return the length of the even or odd part of a mosaic of `mosaic_size` cells."""
    return (mosaic_size + 1) // 2


def split_even_odd(mosaics: Array) -> Array:
    """Return the even and odd parts, (2, M, half_size), of float32 `mosaics` of shape (M, N)."""
    parts = np.empty((2, len(mosaics), get_half_size(mosaics.shape[1])), np.float32)
    _write_even_odd(mosaics, parts)
    return parts


@lru_cache(maxsize=16)
def get_packed_indices(mosaic_size: int) -> Array:
    """Return the (N, N) index of each entry of a symmetric, centrosymmetric matrix in its packed storage.

    The distinct entries are the lower triangles of a flattened (2, half_size, half_size) array. The first triangle
    couples cells in the same half of the mosaic, and the second couples cells in opposite halves.
    """
    cells, half_size = np.arange(mosaic_size), get_half_size(mosaic_size)
    half_cells = np.minimum(cells, cells[::-1])
    opposite_mask = np.not_equal.outer(cells < half_size, cells < half_size)
    rows = opposite_mask * half_size + np.maximum.outer(half_cells, half_cells)
    return rows * half_size + np.minimum.outer(half_cells, half_cells)


def compute_sum_and_difference(matrices: Array, out: Array) -> Array:
    """Convert the `matrices` of the even and odd parts to those of the same and opposite halves, or the reverse."""
    np.add(matrices[0], matrices[1], out=out[0])
    np.subtract(matrices[0], matrices[1], out=out[1])
    return out


@jit_kernel
def _write_even_odd(mosaics: Array, parts: Array) -> None:
    mosaic_size = mosaics.shape[1]
    for mosaic in range(len(mosaics)):
        for cell in range(parts.shape[2]):
            sample, mirrored_sample = mosaics[mosaic, cell], mosaics[mosaic, np.uint64(mosaic_size - 1 - cell)]
            parts[0, mosaic, cell], parts[1, mosaic, cell] = sample + mirrored_sample, sample - mirrored_sample
        if mosaic_size % 2:
            parts[0, mosaic, mosaic_size // 2] = mosaics[mosaic, mosaic_size // 2]
