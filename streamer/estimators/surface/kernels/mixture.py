"""The posterior of a mosaic's missing samples, under sixteen mixture components at once.

In mixture component k, a mosaic x less its level follows Student's t with d degrees of freedom and precision matrix Λ.
Given the observed samples o, the missing samples m have the mean -Λmm⁻¹ Λmo xo, which is regularised least squares in
the component's eigenbasis, and a covariance proportional to Λmm⁻¹. The squared Mahalanobis distance q is the minimum of
xᵀΛx over the missing samples, and the evidence for the component is

    log p(xo | k) = ½ log |Λ| - ½ log |Λmm| - ½ (d + n) log(d + q) + a constant

where n is the number of observed samples, less one for the level. The components' estimates are averaged by their
posterior probabilities, or *responsibilities*. The heavy tails multiply a mosaic's variance by its *scale factor*,
(d + q) / (d + n), so a rough neighbourhood has a wide confidence interval.
"""

from typing import NamedTuple

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.estimators.surface.kernels.centrosymmetric import (
    compute_sum_and_difference,
    get_packed_indices,
    split_even_odd,
)
from streamer.estimators.surface.kernels.lanes import (
    LANE_COUNT,
    add_to_row,
    allocate_rows,
    approximate_exp,
    approximate_log,
    inline_kernel,
    load_row,
    make_lanes,
    maximum,
    reduce_max,
    reduce_sum,
    sqrt,
    store_row,
)
from streamer.types import Array, Mask

_BATCH_SIZE = 96  # mosaics whose products with every precision matrix fit in the cache
_UNROLL = 4  # rows or columns processed together; four independent sums hide the instruction latency
_RELATIVE_TOLERANCE = 1e-6  # in float32, a difference below this fraction of its terms is rounding error
_MIN_LOG_RESPONSIBILITY = -30.0  # avoids subnormal numbers, which are slow


class MixtureComponents(NamedTuple):
    """One mixture component in each lane. Every Λ is centrosymmetric, and maps a constant mosaic to 0."""

    part_precisions: Array
    """(2, half_size, half_size * LANE_COUNT): the precision matrices of a mosaic's even part and of its odd part."""
    packed_precision: Array
    """The distinct entries of Λ, one in each row, indexed by `get_packed_indices`."""
    log_weights: Array
    """(1, LANE_COUNT): the log of the mixture weight, plus ½ log |Λ|."""
    noise_variances: Array
    """(LANE_COUNT,): the variance of a single missing sample, at the cell where it is smallest."""

    @classmethod
    def from_precisions(cls, precisions: Array, log_weights: Array) -> MixtureComponents:
        """Pack the two parts' `precisions`, (2, LANE_COUNT, half_size, half_size), and `log_weights`, (LANE_COUNT,)."""
        half_size = precisions.shape[-1]
        part_precisions, packed_matrices = (
            allocate_rows(2 * half_size * half_size).reshape(2, -1, LANE_COUNT),
            allocate_rows(2 * half_size * half_size),
        )
        part_precisions[:] = precisions.reshape(2, LANE_COUNT, -1).mT
        same_half, _ = compute_sum_and_difference(part_precisions, out=packed_matrices.reshape(part_precisions.shape))
        noise_variances = 1 / same_half[:: half_size + 1].max(axis=0)
        return cls(
            part_precisions.reshape(2, half_size, -1),
            packed_matrices,
            log_weights[None].astype(np.float32),
            noise_variances,
        )


class MosaicPosterior(NamedTuple):
    """The posterior of each of M mosaics, given its observed samples."""

    variances: Array
    """(M, N): the variance of each missing sample."""
    responsibilities: Array
    """(M, LANE_COUNT): the probability of each mixture component."""
    scale_factors: Array
    """(M, LANE_COUNT): the mosaic's variance relative to that of each mixture component."""
    conditional_covariance: Array
    """The lower triangles of Λmm⁻¹, summed by responsibility and packed like Λ. Empty unless requested."""

    def compute_noise_variances(self, mixture: MixtureComponents) -> Array:
        """Return the variance that a single missing sample would have in each mosaic."""
        return (self.responsibilities * self.scale_factors) @ mixture.noise_variances


def condition_mosaics(
    mixture: MixtureComponents,
    mosaics: Array,
    missing_mask: Mask,
    degrees_of_freedom: float,
    inverse_temperature: float = 1.0,
    with_covariance: bool = False,
) -> MosaicPosterior:
    """Write the posterior means into `mosaics`, which is (M, N) in float32 with 0 at `missing_mask`.

    Each mosaic needs two observed samples. The log evidence is multiplied by `inverse_temperature`: below 1, the
    responsibilities are more uniform.
    """
    (mosaic_count, mosaic_size), half_size = mosaics.shape, mixture.part_precisions.shape[1]
    responsibilities, scale_factors = np.empty((2, mosaic_count, LANE_COUNT), np.float32)
    variances, covariance = (
        np.zeros(mosaics.shape, np.float32),
        allocate_rows(len(mixture.packed_precision) if with_covariance else 0),
    )
    covariance[:] = 0
    products, matrix, vector = (
        allocate_rows(2 * _BATCH_SIZE * half_size),
        allocate_rows((mosaic_size + _UNROLL) ** 2),
        allocate_rows(2 * (mosaic_size + _UNROLL)),
    )
    model = (
        mixture.packed_precision,
        get_packed_indices(mosaic_size),
        mixture.log_weights,
        float(degrees_of_freedom),
        float(inverse_temperature),
    )
    for start in range(0, mosaic_count, _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        parts = split_even_odd(mosaics[batch])
        np.matmul(parts, mixture.part_precisions, out=products[: parts.size].reshape(2, -1, half_size * LANE_COUNT))
        outputs = variances[batch], responsibilities[batch], scale_factors[batch], covariance
        _condition_batch(*model, mosaics[batch], missing_mask[batch], parts, products, matrix, vector, *outputs)
    return MosaicPosterior(variances, responsibilities, scale_factors, covariance)


@jit_kernel
def _condition_batch(
    precision: Array,
    packed_indices: Array,
    log_weights: Array,
    degrees_of_freedom: float,
    inverse_temperature: float,
    mosaics: Array,
    missing_mask: Mask,
    parts: Array,
    products: Array,
    matrix: Array,
    vector: Array,
    variances: Array,
    responsibilities: Array,
    scale_factors: Array,
    covariance: Array,
) -> None:
    """Condition `mosaics`, given the `products` of their `parts` and Λ. `matrix` and `vector` are scratch space."""
    mosaic_size, half_size, zero = mosaics.shape[1], parts.shape[2], make_lanes(0.0)
    missing_cells, log_determinant, whitened_start = np.empty(mosaic_size + 1, np.uint64), zero, mosaic_size + _UNROLL
    for mosaic in range(len(mosaics)):
        missing_count, is_new_pattern = 0, mosaic == 0
        for cell in range(mosaic_size):
            is_new_pattern |= missing_mask[mosaic, cell] != missing_mask[mosaic - 1, cell]
        for cell in range(mosaic_size):
            missing_cells[np.uint64(missing_count)] = cell
            missing_count += missing_mask[mosaic, cell]
        stride = (missing_count + _UNROLL - 1) | 1  # an odd stride avoids cache set conflicts
        if is_new_pattern:  # along a missing frame, consecutive mosaics have the same Λmm
            log_determinant = _invert_cholesky(precision, packed_indices, missing_cells, missing_count, matrix, stride)

        even_start, odd_start = mosaic * half_size, (len(mosaics) + mosaic) * half_size
        even_energy = odd_energy = zero
        for cell in range(half_size):
            even_energy += load_row(products, even_start + cell) * make_lanes(parts[0, mosaic, cell])
            odd_energy += load_row(products, odd_start + cell) * make_lanes(parts[1, mosaic, cell])
        for row in range(missing_count):  # Λmo xo
            missing_cell = np.int64(missing_cells[row])
            half_cell, sign = (
                (missing_cell, 1.0) if missing_cell < half_size else (mosaic_size - 1 - missing_cell, -1.0)
            )
            store_row(
                vector,
                row,
                load_row(products, even_start + half_cell)
                + make_lanes(sign) * load_row(products, odd_start + half_cell),
            )
        mahalanobis_squared = energy = even_energy + odd_energy
        for row in range(missing_count):  # W Λmo xo
            entry = zero
            for column in range(row + 1):
                entry += load_row(matrix, row * stride + column) * load_row(vector, column)
            store_row(vector, whitened_start + row, entry)
            mahalanobis_squared = mahalanobis_squared - entry * entry

        posterior_degrees = make_lanes(degrees_of_freedom + mosaic_size - missing_count - 1)
        scale_factor = (
            maximum(mahalanobis_squared, make_lanes(_RELATIVE_TOLERANCE) * energy) + make_lanes(degrees_of_freedom)
        ) / posterior_degrees
        responsibility = _compute_softmax(
            make_lanes(inverse_temperature)
            * (
                load_row(log_weights, 0)
                - make_lanes(0.5) * (log_determinant + posterior_degrees * approximate_log(scale_factor))
            )
        )
        store_row(scale_factors, mosaic, scale_factor)
        store_row(responsibilities, mosaic, responsibility)

        for column in range(missing_count):
            means = variance = zero
            for row in range(column, missing_count):
                entry = load_row(matrix, row * stride + column)
                means = means - entry * load_row(vector, whitened_start + row)
                variance += entry * entry
            mosaics[mosaic, missing_cells[column]] = mixture_mean = reduce_sum(responsibility * means)
            deviations = means - make_lanes(mixture_mean)
            variances[mosaic, missing_cells[column]] = reduce_sum(
                responsibility * (scale_factor * variance + deviations * deviations)
            )
        if len(covariance):
            _accumulate_covariance(
                matrix, stride, packed_indices, missing_cells, missing_count, responsibility, covariance
            )


@inline_kernel
def _invert_cholesky(
    precision: Array, packed_indices: Array, missing_cells: Array, missing_count: int, matrix: Array, stride: int
) -> Array:
    """Write to `matrix` the lower triangle W for which Λmm⁻¹ = WᵀW, and return log |Λmm|.

    W is the inverse of the Cholesky factor L. Each row of L is replaced by that of W as soon as its column is complete,
    so that the working set stays in the L1 cache. Rows beyond `missing_count` are written but never used.
    """
    log_determinant = reciprocal = zero = make_lanes(0.0)
    for step in range(missing_count):
        row_start, cell = step * stride, missing_cells[step]
        for first_index in range(step, missing_count, _UNROLL):
            dots = _compute_four_dots(matrix, row_start, 1, first_index * stride, 1, stride, step)
            if first_index == step:
                diagonal = load_row(precision, packed_indices[cell, cell])
                pivot = maximum(diagonal - dots[0], make_lanes(_RELATIVE_TOLERANCE) * diagonal)
                log_determinant += approximate_log(pivot)
                reciprocal = make_lanes(1.0) / sqrt(pivot)
            for i in range(_UNROLL):
                row = first_index + i
                entry = (
                    (load_row(precision, packed_indices[cell, missing_cells[row]]) - dots[i]) * reciprocal
                    if row < missing_count
                    else zero
                )
                store_row(matrix, row * stride + step, entry)
        for first_index in range(0, step, _UNROLL):
            dots = _compute_four_dots(
                matrix, row_start + first_index, 1, first_index * stride + first_index, stride, 1, step - first_index
            )
            for j in range(_UNROLL):
                store_row(matrix, row_start + first_index + j, zero - dots[j] * reciprocal)
        for j in range(_UNROLL):
            store_row(matrix, row_start + step + j, zero if j else reciprocal)
    return log_determinant


@inline_kernel
def _accumulate_covariance(
    matrix: Array,
    stride: int,
    packed_indices: Array,
    missing_cells: Array,
    missing_count: int,
    responsibility: Array,
    covariance: Array,
) -> None:
    """Add to `covariance` the lower triangle of WᵀW, times each mixture component's `responsibility`."""
    for column in range(missing_count):
        row_start = column * stride
        for first_index in range(0, column + 1, _UNROLL):
            dots = _compute_four_dots(
                matrix, row_start + column, stride, row_start + first_index, stride, 1, missing_count - column
            )
            for j in range(_UNROLL):
                if first_index + j <= column:
                    add_to_row(
                        covariance,
                        packed_indices[missing_cells[column], missing_cells[first_index + j]],
                        responsibility * dots[j],
                    )


@inline_kernel
def _compute_four_dots(
    matrix: Array, x_start: int, x_stride: int, y_start: int, y_stride: int, y_spacing: int, length: int
) -> tuple[Array, ...]:
    """Return the dot products of a row or column x of `matrix` with four others y, which start `y_spacing` apart."""
    dot0 = dot1 = dot2 = dot3 = make_lanes(0.0)
    for i in range(length):
        x, y_index = load_row(matrix, x_start + i * x_stride), y_start + i * y_stride
        dot0 += x * load_row(matrix, y_index)
        dot1 += x * load_row(matrix, y_index + y_spacing)
        dot2 += x * load_row(matrix, y_index + 2 * y_spacing)
        dot3 += x * load_row(matrix, y_index + 3 * y_spacing)
    return dot0, dot1, dot2, dot3


@inline_kernel
def _compute_softmax(logits: Array) -> Array:
    weights = approximate_exp(maximum(logits - make_lanes(reduce_max(logits)), make_lanes(_MIN_LOG_RESPONSIBILITY)))
    return weights / make_lanes(reduce_sum(weights))
