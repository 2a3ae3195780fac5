"""The eigenvalues and eigenvectors of sixteen symmetric matrices at once, by the cyclic Jacobi method.

Each rotation zeroes one off-diagonal entry, and a sweep zeroes each in turn. A mixture component's new covariance is
nearly diagonal in its previous eigenbasis, so a few sweeps suffice. With one matrix in each lane, they take 53% of the
time of `numpy.linalg.eigh`, which saves about 9% of a swath's CPU time. The error of the fills is the same.
"""

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.estimators.surface.kernels.lanes import (
    LANE_COUNT,
    allocate_rows,
    copysign,
    inline_kernel,
    load_row,
    make_lanes,
    sqrt,
    store_row,
)
from streamer.types import Array, Samples

_SWEEP_COUNT = 4  # with fewer, the off-diagonal residual depends on rounding, and therefore on the data's unit
_EPSILON = 1e-15  # relative to the trace; its square is still a normal number in single precision


def diagonalize_matrices(matrices: Array) -> tuple[Samples, Samples]:
    """Return `np.linalg.eigh(matrices)`, unsorted, for nearly diagonal covariances of shape (LANE_COUNT, K, K)."""
    size, traces = matrices.shape[1], np.einsum("kii->k", matrices)
    matrix, vectors = allocate_rows(size * size), allocate_rows(size * size)
    matrix[:], vectors[:], vectors[:: size + 1] = matrices.reshape(LANE_COUNT, -1).T / traces, 0, 1
    for _ in range(_SWEEP_COUNT):
        _run_sweep(matrix, vectors, size)
    rotation = vectors.T.astype(np.float64, order="C").reshape(LANE_COUNT, size, size).mT
    # One Newton iteration makes `rotation` orthogonal in double precision, so that a stream's basis does not drift.
    rotation = rotation @ (1.5 * np.eye(size) - 0.5 * (rotation.mT @ rotation))
    return matrix[:: size + 1].T * traces[:, None].astype(np.float64), rotation


@jit_kernel
def _run_sweep(matrix: Array, vectors: Array, size: int) -> None:
    """Run one sweep in place, on the lower triangle of `matrix`. The eigenvectors are the rows of `vectors`."""
    one = make_lanes(1.0)
    for p in range(size):
        for q in range(p + 1, size):
            diagonal_p, diagonal_q, entry = (
                load_row(matrix, p * size + p),
                load_row(matrix, q * size + q),
                load_row(matrix, q * size + p),
            )
            delta = make_lanes(0.5) * (diagonal_q - diagonal_p)
            tangent = entry / (delta + copysign(sqrt(delta * delta + entry * entry + make_lanes(_EPSILON**2)), delta))
            cosine = one / sqrt(one + tangent * tangent)
            sine = tangent * cosine
            store_row(matrix, p * size + p, diagonal_p - tangent * entry)
            store_row(matrix, q * size + q, diagonal_q + tangent * entry)
            store_row(matrix, q * size + p, make_lanes(0.0))
            for k in range(size):
                if k != p and k != q:
                    _rotate_rows(matrix, max(p, k) * size + min(p, k), max(q, k) * size + min(q, k), cosine, sine)
                _rotate_rows(vectors, p * size + k, q * size + k, cosine, sine)


@inline_kernel
def _rotate_rows(rows: Array, x_row: int, y_row: int, cosine: Array, sine: Array) -> None:
    x, y = load_row(rows, x_row), load_row(rows, y_row)
    store_row(rows, x_row, cosine * x - sine * y)
    store_row(rows, y_row, sine * x + cosine * y)
