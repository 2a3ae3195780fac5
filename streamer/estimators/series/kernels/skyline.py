"""Symmetric positive definite systems of variable bandwidth (skyline storage).

Row i stores columns `first_columns[i]` to i, and entry (i, j) is `entries[row_offsets[i] + j]`. The Cholesky factor L
fits in the same storage, and so does the part of the inverse that the variances need (Takahashi, Fagan and Chin, 1973).
The cost of each, per unknown, is quadratic in the local bandwidth. LAPACK's banded routines would use the bandwidth of
the longest gap in every row, and have no partial inverse.
"""

from typing import NamedTuple

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.types import Array, Samples

_JITTER = 1e-12  # relative to each diagonal entry; keeps an undetermined unknown finite


class SkylineMatrix(NamedTuple):
    first_columns: Array
    row_offsets: Array
    entries: Samples


def allocate_matrix(first_columns: Array) -> SkylineMatrix:
    """Return a matrix of zeros. `first_columns` must be non-decreasing."""
    row_ends = np.cumsum(np.arange(1, len(first_columns) + 1) - first_columns)
    return SkylineMatrix(
        first_columns,
        row_ends - np.arange(1, len(first_columns) + 1),
        np.zeros(row_ends[-1] if len(first_columns) else 0),
    )


@jit_kernel
def factorize_cholesky(matrix: SkylineMatrix) -> None:
    """Overwrite `matrix` with L, storing the reciprocals of its pivots on the diagonal."""
    first_columns, offsets, entries = matrix
    for i in range(len(first_columns)):
        row, width = entries[offsets[i] + first_columns[i] :], i - first_columns[i]
        for j in range(width + 1):
            pivot_row, residual = entries[offsets[first_columns[i] + j] + first_columns[i] :], row[j]
            for k in range(j):
                residual -= row[k] * pivot_row[k]
            row[j] = residual * pivot_row[j] if j < width else 1 / np.sqrt(max(residual, 0.0) + _JITTER * (row[j] + 1))


@jit_kernel
def solve_lower(factor: SkylineMatrix, vector: Samples) -> None:
    """Overwrite `vector` with L⁻¹ `vector`, by forward substitution."""
    first_columns, offsets, entries = factor
    for i in range(len(first_columns)):
        row, solved_entries, residual = entries[offsets[i] + first_columns[i] :], vector[first_columns[i] :], vector[i]
        for k in range(i - first_columns[i]):
            residual -= row[k] * solved_entries[k]
        vector[i] = residual * entries[offsets[i] + i]


@jit_kernel
def solve_upper(factor: SkylineMatrix, vector: Samples) -> None:
    """Overwrite `vector` with L⁻ᵀ `vector`, by back substitution."""
    first_columns, offsets, entries = factor
    for i in range(len(first_columns) - 1, -1, -1):
        row, unsolved_entries, solution = (
            entries[offsets[i] + first_columns[i] :],
            vector[first_columns[i] :],
            vector[i] * entries[offsets[i] + i],
        )
        vector[i] = solution
        for k in range(i - first_columns[i]):
            unsolved_entries[k] -= row[k] * solution


@jit_kernel
def compute_inverse_diagonal(factor: SkylineMatrix) -> Samples:
    """Return the diagonal of (L Lᵀ)⁻¹. The inverse overwrites `factor`, from the last column to the first."""
    first_columns, offsets, entries = factor
    diagonal, column, product = np.empty(len(first_columns)), np.empty(len(first_columns)), np.empty(len(first_columns))
    last_row = len(first_columns) - 1
    for j in range(len(first_columns) - 1, -1, -1):
        while first_columns[last_row] > j:
            last_row -= 1
        inverse_pivot = entries[offsets[j] + j]
        for i in range(last_row - j):
            row = entries[offsets[j + 1 + i] + j :]
            multiplier, inverse_row = row[0] * inverse_pivot, row[1:]
            column[i], running_sum = multiplier, inverse_row[i] * multiplier
            for k in range(i):
                running_sum += inverse_row[k] * column[k]
                product[k] += inverse_row[k] * multiplier
            product[i] = running_sum
        diagonal[j] = inverse_pivot**2
        for i in range(last_row - j):
            entries[offsets[j + 1 + i] + j] = -product[i]
            diagonal[j] += product[i] * column[i]
        entries[offsets[j] + j] = diagonal[j]
    return diagonal
