"""Fills each mosaic from its principal components (Oliveira and Gomes, equations 2 and 5), and averages the fills.

With U the first n components, Λ their eigenvalues, L a mosaic's mask and y its observed samples minus the mean, the
paper's weight W = U Λ⁻¹ Uᵀ turns equation 5 into a system of n equations:

    (G Λ⁻¹ G + α² ΓᵀΓ) v = G Λ⁻¹ Uᵀy - α² ΓᵀΔ,   where G = Uᵀ L U.

Γ v + Δ holds the first differences of the filled mosaic, so α² weights a smoothness penalty, and 0 gives equation 2.

The paper gives no standard deviations. If v has covariance Λ, and the other components are white noise of variance σ²,
then a missing sample whose row of U is u has the posterior variance σ² + σ² u (G + σ² Λ⁻¹)⁻¹ uᵀ.
"""

from typing import NamedTuple

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.types import Array, Mask, Samples

_MAX_LANES = 64  # mosaics solved per batch, along the last axis of every work array, so that short loops vectorise
_EPSILON = 1e-12  # relative to the largest eigenvalue


class TruncatedBasis(NamedTuple):
    """The first n components of a mosaic's eigenbasis, and the variance σ² of the residual."""

    mean: Samples
    eigenvalues: Samples
    vectors: Samples
    noise_variance: float


def project_mosaics(
    samples: Samples, fill_mask: Mask, shape: tuple[int, int], basis: TruncatedBasis, alpha: float, is_dynamic: bool
) -> tuple[Samples, Samples]:
    """Return the fills and standard deviations at `fill_mask`, shaped like `samples`, from mosaics of `shape`.

    A mosaic needs more observed samples than components. One with too few uses fewer components if `is_dynamic`
    (section 4.2), and is otherwise skipped. A sample to which no mosaic contributes is NaN.
    """
    mean, eigenvalues, vectors, noise_variance = basis
    min_observed_count = 0 if is_dynamic else len(eigenvalues) + 1
    max_eigenvalue = float(eigenvalues[0])
    scale, significant_mask = max_eigenvalue or 1.0, eigenvalues > _EPSILON * max_eigenvalue
    eigenvalues = eigenvalues[significant_mask] / scale
    vectors = vectors[:, significant_mask].copy()
    noise_variance = max(noise_variance / scale, _EPSILON)
    offsets = (np.arange(shape[0])[:, None] * samples.shape[1] + np.arange(shape[1])).ravel()
    corners, totals = _find_mosaic_corners(fill_mask, *shape), np.zeros((3, samples.size))
    _accumulate_projections(
        samples.ravel(),
        corners,
        offsets,
        mean,
        vectors,
        eigenvalues,
        alpha**2 * scale,
        noise_variance,
        min_observed_count,
        totals,
    )
    mosaic_counts, fill_sums, variance_sums = totals.reshape(3, *samples.shape)
    mosaic_counts[mosaic_counts == 0] = np.nan
    return fill_sums / mosaic_counts, np.sqrt(max_eigenvalue * variance_sums / mosaic_counts)


@jit_kernel
def _find_mosaic_corners(fill_mask: Mask, height: int, width: int) -> Array:
    """Return the flat index of the first sample of each mosaic that overlaps `fill_mask`."""
    frame_count, channel_count = fill_mask.shape
    corners, corner_count = np.empty(fill_mask.size, np.int64), 0
    # For each channel, the last frame with a sample to fill in the `width` channels that start there.
    last_fill_frames = np.full(channel_count, -1)
    for frame in range(frame_count):
        next_fill_channel = channel_count + width
        for channel in range(channel_count - 1, -1, -1):
            if fill_mask[frame, channel]:
                next_fill_channel = channel
            if next_fill_channel < channel + width:
                last_fill_frames[channel] = frame
        top = frame - height + 1
        for channel in range(channel_count - width + 1):
            if 0 <= top <= last_fill_frames[channel]:
                corners[corner_count] = top * channel_count + channel
                corner_count += 1
    return corners[:corner_count]


@jit_kernel
def _accumulate_projections(
    samples: Samples,
    corners: Array,
    offsets: Array,
    mean: Samples,
    vectors: Samples,
    eigenvalues: Samples,
    alpha_squared: float,
    noise_variance: float,
    min_observed_count: int,
    totals: Samples,
) -> None:
    """Add to the three rows of `totals`: each sample's mosaic count, sum of fills and sum of variances.

    A mosaic's flat indices in `samples` are its entry of `corners` plus `offsets`.
    """
    size, component_count = vectors.shape
    centered_mosaics = np.empty((size, _MAX_LANES))
    missing_mask = np.empty((size, _MAX_LANES))
    active_mask = np.empty((component_count, _MAX_LANES))
    gram = np.empty((component_count, component_count, _MAX_LANES))
    normal_matrix = np.empty((component_count, component_count, _MAX_LANES))
    scores, row = np.empty((component_count, _MAX_LANES)), np.empty((component_count, _MAX_LANES))
    observed_counts, fills, variances = np.empty(_MAX_LANES), np.empty(_MAX_LANES), np.empty(_MAX_LANES)
    for start in range(0, len(corners), _MAX_LANES):
        lane_count = min(_MAX_LANES, len(corners) - start)
        for lane in range(lane_count):
            observed_counts[lane] = size
        for element in range(size):
            for lane in range(lane_count):
                sample = samples[corners[start + lane] + offsets[element]]
                missing_mask[element, lane] = np.isnan(sample)
                centered_mosaics[element, lane] = 0.0 if np.isnan(sample) else sample - mean[element]
                observed_counts[lane] -= missing_mask[element, lane]
        for i in range(component_count):
            for lane in range(lane_count):
                active_mask[i, lane] = i < observed_counts[lane] - 1

        _set_data_term(
            centered_mosaics, missing_mask, active_mask, vectors, eigenvalues, lane_count, gram, normal_matrix, scores
        )
        _add_smoothness_term(
            centered_mosaics,
            missing_mask,
            active_mask,
            vectors,
            mean,
            alpha_squared,
            lane_count,
            row,
            normal_matrix,
            scores,
        )
        _factorize_cholesky(normal_matrix, lane_count)
        _solve_lower(normal_matrix, scores, lane_count)
        _solve_upper(normal_matrix, scores, lane_count)
        for i in range(component_count):
            for lane in range(lane_count):
                gram[i, i, lane] += noise_variance / eigenvalues[i]
        _factorize_cholesky(gram, lane_count)

        for element in range(size):
            for lane in range(lane_count):
                fills[lane], variances[lane] = mean[element], noise_variance
            for i in range(component_count):
                for lane in range(lane_count):
                    row[i, lane] = vectors[element, i]
            _solve_lower(gram, row, lane_count)
            for i in range(component_count):
                for lane in range(lane_count):
                    fills[lane] += vectors[element, i] * scores[i, lane]
                    variances[lane] += noise_variance * row[i, lane] ** 2
            for lane in range(lane_count):
                if observed_counts[lane] >= min_observed_count:
                    flat_index = corners[start + lane] + offsets[element]
                    totals[0, flat_index] += 1
                    totals[1, flat_index] += fills[lane]
                    totals[2, flat_index] += variances[lane]


@jit_kernel
def _set_data_term(
    centered_mosaics: Samples,
    missing_mask: Samples,
    active_mask: Samples,
    vectors: Samples,
    eigenvalues: Samples,
    lane_count: int,
    gram: Samples,
    normal_matrix: Samples,
    rhs: Samples,
) -> None:
    """Set `gram` to G, `normal_matrix` to G Λ⁻¹ G and `rhs` to G Λ⁻¹ Uᵀy, with 0 for inactive components."""
    size, component_count = vectors.shape
    projections = np.zeros((component_count, lane_count))
    for i in range(component_count):
        for element in range(size):
            for lane in range(lane_count):
                projections[i, lane] += vectors[element, i] * centered_mosaics[element, lane]
        for j in range(i + 1):
            for lane in range(lane_count):
                gram[i, j, lane] = 0.0
            for element in range(size):
                product = vectors[element, i] * vectors[element, j]
                for lane in range(lane_count):
                    gram[i, j, lane] += product * (1 - missing_mask[element, lane])
            for lane in range(lane_count):
                gram[i, j, lane] *= active_mask[i, lane]
            for lane in range(lane_count):
                gram[j, i, lane] = gram[i, j, lane]
    for i in range(component_count):
        for lane in range(lane_count):
            rhs[i, lane] = 0.0
        for j in range(component_count):
            for lane in range(lane_count):
                normal_matrix[i, j, lane] = _EPSILON * (i == j)
        for k in range(component_count):
            weight = 1 / eigenvalues[k]
            for lane in range(lane_count):
                rhs[i, lane] += weight * gram[i, k, lane] * projections[k, lane]
            for j in range(i + 1):
                for lane in range(lane_count):
                    normal_matrix[i, j, lane] += weight * gram[i, k, lane] * gram[j, k, lane]


@jit_kernel
def _add_smoothness_term(
    centered_mosaics: Samples,
    missing_mask: Samples,
    active_mask: Samples,
    vectors: Samples,
    mean: Samples,
    alpha_squared: float,
    lane_count: int,
    row: Samples,
    normal_matrix: Samples,
    rhs: Samples,
) -> None:
    """Add α² ΓᵀΓ to `normal_matrix` and subtract α² ΓᵀΔ from `rhs`. `row` is scratch space for one row of Γ."""
    size, component_count = vectors.shape
    for element in range(1, size):
        for i in range(component_count):
            current_element = vectors[element, i]
            previous_element = vectors[element - 1, i]
            mean_step = mean[element] - mean[element - 1]
            for lane in range(lane_count):
                row[i, lane] = active_mask[i, lane] * (
                    current_element * missing_mask[element, lane] - previous_element * missing_mask[element - 1, lane]
                )
            for lane in range(lane_count):
                rhs[i, lane] -= (
                    alpha_squared
                    * row[i, lane]
                    * (centered_mosaics[element, lane] - centered_mosaics[element - 1, lane] + mean_step)
                )
            for j in range(i + 1):
                for lane in range(lane_count):
                    normal_matrix[i, j, lane] += alpha_squared * row[i, lane] * row[j, lane]


@jit_kernel
def _factorize_cholesky(matrix: Samples, lane_count: int) -> None:
    """Replace the lower triangle of `matrix` by its Cholesky factor, with the reciprocal pivots on the diagonal."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            for k in range(j):
                for lane in range(lane_count):
                    matrix[i, j, lane] -= matrix[i, k, lane] * matrix[j, k, lane]
            if j < i:
                for lane in range(lane_count):
                    matrix[i, j, lane] *= matrix[j, j, lane]
        for lane in range(lane_count):
            matrix[i, i, lane] = 1 / np.sqrt(max(matrix[i, i, lane], _EPSILON))


@jit_kernel
def _solve_lower(factor: Samples, rhs: Samples, lane_count: int) -> None:
    """Replace `rhs` by the solution x of `factor` x = `rhs`, by forward substitution."""
    for i in range(len(rhs)):
        for j in range(i):
            for lane in range(lane_count):
                rhs[i, lane] -= factor[i, j, lane] * rhs[j, lane]
        for lane in range(lane_count):
            rhs[i, lane] *= factor[i, i, lane]


@jit_kernel
def _solve_upper(factor: Samples, rhs: Samples, lane_count: int) -> None:
    """Replace `rhs` by the solution x of `factor`ᵀ x = `rhs`, by back substitution."""
    for i in range(len(rhs) - 1, -1, -1):
        for j in range(i + 1, len(rhs)):
            for lane in range(lane_count):
                rhs[i, lane] -= factor[j, i, lane] * rhs[j, lane]
        for lane in range(lane_count):
            rhs[i, lane] *= factor[i, i, lane]
