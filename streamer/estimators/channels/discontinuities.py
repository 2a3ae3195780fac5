"""Scores how far the two sides of a gap differ, relative to how far the channel moves in that time elsewhere."""

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.types import Z_SCORE_95, Array, Mask, Samples

DISCONTINUITY_NOTE = (
    "a gap was left unfilled, because its two sides differ by far more than the signal moves in that time"
)
MIN_SUSPECT_SCORE = 0.4
"""The score of a discontinuity if there is other evidence: a stale value before the gap, or a jump in another channel."""

_JUMP_RATIO = 5.0  # the minimum jump, in multiples of the typical movement
_MOVEMENT_COUNT, _MOVEMENT_QUANTILE = 32, 0.9  # the movements that are measured on each side, and the typical one
_MIN_KNOT_COUNT = 8
_MIN_STALE_COUNT, _MAX_REPEAT_FRACTION = 4, 0.25  # equal values are stale in a channel that seldom repeats a value
_STEP_SAMPLE_COUNT = 4096
_MIN_RESOLUTION = 1e-300  # keeps the score of a step between two constant sides finite
_MAX_SURFACE_SPAN = 64  # cells between the two sides of a gap in a surface; a longer gap is not tested


def score_gaps(times: Samples, values: Samples, left_indices: Array) -> Samples:
    """Return a score for the gap after each of `left_indices` in a channel's observed `values`. Above 1 is a jump."""
    scores = np.zeros(len(left_indices))
    if len(values) >= _MIN_KNOT_COUNT:
        resolution, repeat_fraction = _measure_steps(values)
        _score_gaps(times, values, left_indices, resolution, repeat_fraction < _MAX_REPEAT_FRACTION, scores)
    return scores


def find_surface_jumps(times: Samples, samples: Samples, observed_mask: Mask, frames: Array, channels: Array) -> Mask:
    """Return which of the cells at `frames` and `channels` lie in a gap that hides a step edge.

    A cell is tested along the axis on which its gap is shorter. If the lengths are equal, both axes must jump.
    """
    heights = np.zeros(len(frames))
    _measure_surface_jumps(times, np.ascontiguousarray(samples), observed_mask, frames, channels, heights)
    return heights > (_JUMP_RATIO * _measure_steps(samples[observed_mask])[0] if heights.any() else 0)


def compile_kernels() -> None:
    """Run the kernels of `score_gaps` once, so that compilation does not delay the first gap."""
    score_gaps(ramp := np.arange(float(_MIN_KNOT_COUNT)), ramp, np.zeros(0, np.int64))


def cover_both_sides(fills: Samples, std: Samples, sides: Samples) -> Samples:
    """Return `std`, widened so that the 95% interval of `fills` contains every row of `sides`."""
    return np.fmax(std, np.fmax.reduce(np.abs(sides - fills)) / Z_SCORE_95)


def _measure_steps(values: Samples) -> tuple[float, float]:
    """Return the median change, which is the resolution of quantised or held `values`, and the fraction of repeats."""
    stride = len(values) // _STEP_SAMPLE_COUNT + 1
    steps = np.abs(values[1::stride] - values[:-1:stride])
    changes = np.sort(steps[steps > 0])
    return changes[(len(changes) - 1) // 2] if len(changes) > 2 else 0.0, 1 - len(changes) / len(steps)


@jit_kernel
def _measure_surface_jumps(
    times: Samples, samples: Samples, observed_mask: Mask, frames: Array, channels: Array, heights: Samples
) -> None:
    """Set `heights` to the height of the jump at each cell that has one."""
    channel_positions = np.arange(float(samples.shape[1]))
    for cell in range(len(frames)):
        frame, channel = frames[cell], channels[cell]
        frame_span = _measure_span(observed_mask[:, channel], frame)
        channel_span = _measure_span(observed_mask[frame], channel)
        if min(frame_span, channel_span) > _MAX_SURFACE_SPAN:
            continue
        height = np.inf
        if channel_span <= frame_span:
            height = _measure_line_jump(channel_positions, samples[frame], observed_mask[frame], channel, channel_span)
        if frame_span <= channel_span and height:
            height = min(
                height, _measure_line_jump(times, samples[:, channel], observed_mask[:, channel], frame, frame_span)
            )
        heights[cell] = height


@jit_kernel
def _measure_span(observed_mask: Mask, index: int) -> int:
    """Return the distance between the two sides of the gap at `index`, or over `_MAX_SURFACE_SPAN` if it lacks one."""
    left = right = index
    while left >= 0 and not observed_mask[left] and index - left <= _MAX_SURFACE_SPAN:
        left -= 1
    while right < len(observed_mask) and not observed_mask[right] and right - left <= _MAX_SURFACE_SPAN:
        right += 1
    return right - left if left >= 0 and right < len(observed_mask) else _MAX_SURFACE_SPAN + 1


@jit_kernel
def _measure_line_jump(times: Samples, values: Samples, observed_mask: Mask, index: int, span: int) -> float:
    """Return the height of the jump across the gap at `index` in one row or column, or 0 if there is none."""
    radius = _MOVEMENT_COUNT + 2 * span
    knot_times, knot_values, knot_count, left = np.empty(2 * radius), np.empty(2 * radius), 0, -1
    for knot in range(max(index - radius, 0), min(index + radius, len(values))):
        if observed_mask[knot] and not np.isnan(values[knot]):
            knot_times[knot_count], knot_values[knot_count] = times[knot], values[knot]
            left = knot_count if knot < index else left
            knot_count += 1
    scores = np.zeros(1)
    if knot_count >= _MIN_KNOT_COUNT:
        _score_gaps(knot_times[:knot_count], knot_values[:knot_count], np.full(1, left), _MIN_RESOLUTION, False, scores)
    return abs(knot_values[left + 1] - knot_values[left]) if scores[0] > 1 else 0.0


@jit_kernel
def _score_gaps(
    times: Samples, values: Samples, left_indices: Array, resolution: float, may_be_stale: bool, scores: Samples
) -> None:
    movements = np.empty(2 * _MOVEMENT_COUNT)
    for gap, left in enumerate(left_indices):
        if gap and left == left_indices[gap - 1]:
            scores[gap] = scores[gap - 1]
            continue
        if not 0 <= left < len(values) - 1:
            continue
        # A spike beside the gap is not a jump, so the medians of three samples must differ too.
        jump = min(
            abs(values[left + 1] - values[left]), abs(_get_median(values, left + 1, 1) - _get_median(values, left, -1))
        )
        if jump <= MIN_SUSPECT_SCORE**2 * _JUMP_RATIO * resolution:
            continue
        duration = max(times[left + 1] - times[left], 1.0)
        left_count = _measure_movements(times, values, left, -1, duration, movements)
        movement_count = left_count + _measure_movements(times, values, left + 1, 1, duration, movements[left_count:])
        typical_movement = max(resolution, _select_quantile(movements[:movement_count]))
        scores[gap] = jump / (_JUMP_RATIO * typical_movement)
        if may_be_stale and left >= _MIN_STALE_COUNT - 1:
            is_stale = True
            for knot in range(left - _MIN_STALE_COUNT + 1, left):
                is_stale &= values[knot] == values[left]
            scores[gap] /= MIN_SUSPECT_SCORE if is_stale else 1.0


@jit_kernel
def _get_median(values: Samples, first: int, direction: int) -> float:
    """Return the median of the three `values` from the index `first` in `direction`, or that one if there are fewer."""
    if not 0 <= first + 2 * direction < len(values):
        return values[first]
    near, middle, far = values[first], values[first + direction], values[first + 2 * direction]
    return min(max(near, min(middle, far)), max(middle, far))


@jit_kernel
def _measure_movements(
    times: Samples, values: Samples, first: int, direction: int, duration: float, movements: Samples
) -> int:
    """Write the distances moved in `duration` from the knots that start at `first`, and return their count.

    If this side is shorter than `duration`, its whole movement is extrapolated.
    """
    last, end, movement_count = (len(values) - 1 if direction > 0 else 0), first, 0
    while movement_count < _MOVEMENT_COUNT and first + direction * movement_count != last:
        start = first + direction * movement_count
        while end != last and abs(times[end] - times[start]) < duration:
            end += direction
        elapsed = abs(times[end] - times[start])
        if elapsed < duration and movement_count:
            break
        movements[movement_count] = abs(values[end] - values[start]) * max(duration / max(elapsed, 1.0), 1.0)
        movement_count += 1
    return movement_count


@jit_kernel
def _select_quantile(values: Samples) -> float:
    """Return the `_MOVEMENT_QUANTILE` of the non-negative `values`, which are overwritten."""
    maximum = 0.0
    for _ in range(int((1 - _MOVEMENT_QUANTILE) * len(values)) + 1):
        index = values.argmax()
        maximum, values[index] = values[index], 0.0
    return maximum
