"""Registration under the Fisher-Rao metric, which separates curves into amplitude (y axis) and phase (x axis).

The square-root velocity function (SRVF) of a curve f is q = sign(f') √|f'|. Warping f by γ turns q into (q ∘ γ) √γ',
which has the same norm. So the warp that minimises the distance to a template maximises the inner product with it, and
dynamic programming finds that warp. The Karcher mean is the template that is nearest to all the aligned curves.

Curves are rows of values at uniformly spaced positions in [0, 1]. They are linear on each *cell* between two positions,
so an SRVF has one value per cell. A warp is a row of increasing values from 0 to 1, and `resample_cubic(curves, warps)`
gives the aligned curves.
"""

from math import gcd

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.types import Array, Samples

_MAX_STEP = 6
_STEPS = np.array([(a, b) for a in range(1, _MAX_STEP + 1) for b in range(1, _MAX_STEP + 1) if gcd(a, b) == 1])
"""A warp consists of linear steps (a, b), each over a cells of the template and b cells of the curve."""
_TOLERANCE = 0.01
"""The Karcher mean has converged when an iteration reduces the variance about it by less than this fraction."""


def compute_srvf(curves: Samples) -> Samples:
    slopes = np.diff(curves) * (curves.shape[-1] - 1)
    return np.sign(slopes) * np.sqrt(np.abs(slopes))


def integrate_srvf(srvfs: Samples) -> Samples:
    """Return the curves that start at 0 and have these `srvfs`: Q⁻¹ in the paper."""
    increments = srvfs * np.abs(srvfs) / srvfs.shape[-1]
    return np.cumsum(np.insert(increments, 0, 0.0, axis=-1), axis=-1)


def register_curves(curves: Samples) -> Samples:
    """Return the warps that align `curves`, searched on half cells since features seldom shift by whole cells."""
    return compute_karcher_warps(resample_linear(curves, np.linspace(0, 1, 2 * curves.shape[1] - 1)))[:, ::2]


def compute_karcher_warps(curves: Samples, penalty: float = 0.0, max_iterations: int = 20) -> Samples:
    """Return the warps from `curves` to their Karcher mean, centred on the identity.

    `penalty` is passed to `align_to_template`.
    """
    srvfs = compute_srvf(curves)
    template = srvfs[np.var(srvfs - srvfs.mean(axis=0), axis=1).argmin()]
    variance = np.inf
    for _ in range(max_iterations):
        warps = align_to_template(curves, template, penalty)
        warps = resample_linear(warps, invert_warps(warps.mean(axis=0, keepdims=True)))
        aligned_srvfs = compute_srvf(resample_linear(curves, warps))
        template, previous_variance, variance = aligned_srvfs.mean(axis=0), variance, aligned_srvfs.var(axis=0).sum()
        if variance >= (1 - _TOLERANCE) * previous_variance:
            break
    return warps


def align_to_template(curves: Samples, template: Samples, penalty: float = 0.0) -> Samples:
    """Return the warp γ of each curve that minimises ‖template - (q ∘ γ) √γ'‖² + penalty ‖template‖² ‖1 - √γ'‖²."""
    # A minimum penalty leaves constant intervals unwarped, where all warps would tie.
    step_rewards = (penalty + 1e-6) * (np.mean(template**2) or 1.0) * np.sqrt(_STEPS.prod(axis=1))
    return _find_optimal_warps(
        compute_srvf(curves), np.r_[template, np.zeros(_MAX_STEP)], _STEPS, _compute_cell_overlaps(), step_rewards
    )


@jit_kernel
def invert_warps(warps: Samples) -> Samples:
    """Return the inverse of each of `warps`. Outside the range of a warp, its inverse is clamped to 0 or 1."""
    cell_count, inverses = warps.shape[1] - 1, np.empty(warps.shape)
    for row in range(len(warps)):
        warp, cell = warps[row], 0
        for point in range(cell_count + 1):
            while cell < cell_count - 1 and warp[cell + 1] <= point / cell_count:
                cell += 1
            fraction = (point / cell_count - warp[cell]) / max(warp[cell + 1] - warp[cell], 1e-12)
            inverses[row, point] = (cell + min(max(fraction, 0.0), 1.0)) / cell_count
    return inverses


def resample_cubic(curves: Samples, positions: Samples) -> Samples:
    """Return `curves` at `positions` in [0, 1], by cubic (Catmull-Rom) interpolation.

    `positions` has one row per curve, or one row for all curves.
    """
    return _resample_curves(np.ascontiguousarray(curves), np.array(positions, order="C", ndmin=2), 1.0)


def resample_linear(curves: Samples, positions: Samples) -> Samples:
    """Return `curves` at `positions`, as `resample_cubic` does, but by linear interpolation."""
    return _resample_curves(np.ascontiguousarray(curves), np.array(positions, order="C", ndmin=2), 0.0)


def _compute_cell_overlaps() -> Samples:
    """Return (steps, template cells, curve cells): the weight of each pair of cells in the inner product of a step."""
    a, b = _STEPS.T[:, :, None, None]
    template_cell, curve_cell = np.ogrid[:_MAX_STEP, :_MAX_STEP]
    overlap_stop = np.minimum(np.minimum(template_cell + 1, (curve_cell + 1) * a / b), a)
    overlap_start = np.maximum(template_cell, curve_cell * a / b)
    return np.maximum(overlap_stop - overlap_start, 0) * np.sqrt(b / a)


@jit_kernel
def _resample_curves(curves: Samples, positions: Samples, cubic_weight: float) -> Samples:
    cell_count = curves.shape[1] - 1
    values = np.empty((len(curves), positions.shape[1]))
    for row in range(len(curves)):
        curve, row_positions = curves[row], positions[row % len(positions)]
        for point in range(len(row_positions)):
            position = min(max(row_positions[point], 0.0), 1.0) * cell_count
            cell = min(int(position), cell_count - 1)
            fraction, increment = position - cell, curve[cell + 1] - curve[cell]
            left_curvature = increment - (curve[cell] - curve[cell - 1]) if cell > 0 else 0.0
            right_curvature = curve[cell + 2] - curve[cell + 1] - increment if cell + 1 < cell_count else 0.0
            cubic_term = 0.5 * (1 - fraction) * ((1 - fraction) * left_curvature + fraction * right_curvature)
            values[row, point] = curve[cell] + fraction * (increment - cubic_weight * cubic_term)
    return values


@jit_kernel
def _find_optimal_warps(
    srvfs: Samples, template: Samples, steps: Array, overlaps: Samples, step_rewards: Samples
) -> Samples:
    curve_count, cell_count = srvfs.shape
    warps = np.zeros((curve_count, cell_count + 1))
    # gains[step, k, j] multiplies the k-th template cell of a step that starts at cell j of the curve.
    gains = np.zeros((len(steps), _MAX_STEP, cell_count))
    scores = np.empty((cell_count + 1, cell_count + 1))
    for row in range(curve_count):
        for step in range(len(steps)):
            b = steps[step, 1]
            for k in range(steps[step, 0]):
                for j in range(cell_count + 1 - b):
                    inner_product = 0.0
                    for cell in range(b):
                        inner_product += overlaps[step, k, cell] * srvfs[row, j + cell]
                    gains[step, k, j] = inner_product
        _score_paths(template, gains, steps, step_rewards, scores)
        _backtrack_path(template, gains, steps, step_rewards, scores, warps[row])
    return warps


@jit_kernel
def _score_paths(template: Samples, gains: Samples, steps: Array, step_rewards: Samples, scores: Samples) -> None:
    """Set scores[i, j] to the maximum inner product of the first i cells of `template` and the first j of the curve."""
    point_count = len(scores)
    scores.fill(-1e300)
    scores[0, 0] = 0.0
    for i in range(point_count - 1):
        t0, t1, t2, t3, t4, t5 = template[i : i + _MAX_STEP]
        for step in range(len(steps)):
            a, b = steps[step, 0], steps[step, 1]
            if i + a < point_count:
                source, target, g, reward = scores[i], scores[i + a, b:], gains[step], step_rewards[step]
                for j in range(len(target)):
                    gain = t0 * g[0, j] + t1 * g[1, j] + t2 * g[2, j] + t3 * g[3, j] + t4 * g[4, j] + t5 * g[5, j]
                    score = source[j] + reward + gain
                    target[j] = max(target[j], score)


@jit_kernel
def _backtrack_path(
    template: Samples, gains: Samples, steps: Array, step_rewards: Samples, scores: Samples, warp: Samples
) -> None:
    """Write the optimal path through `scores` into `warp`."""
    cell_count = i = j = len(warp) - 1
    while i > 0:
        best_score, best_a, best_b = -np.inf, 1, 1
        for step in range(len(steps)):
            a, b = steps[step, 0], steps[step, 1]
            if a <= i and b <= j:
                score = scores[i - a, j - b] + step_rewards[step]
                for k in range(a):
                    score += template[i - a + k] * gains[step, k, j - b]
                if score > best_score:
                    best_score, best_a, best_b = score, a, b
        for k in range(best_a):
            warp[i - k] = (j - k * best_b / best_a) / cell_count
        i, j = i - best_a, j - best_b
