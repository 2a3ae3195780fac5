"""Limits the amplitude of a live fill to the range of the adjacent signal, and fades it with distance from that."""

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.types import Samples

FADE_START_SECONDS, _FADE_END_SECONDS = 0.06, 0.25  # measured from the nearest received sample
_CONTEXT_SECONDS, _MIN_CONTEXT_LENGTH = 0.03, 16  # their sum is the length of adjacent signal that sets the range
_HEADROOM_FRACTION = 0.075  # of the range, at each end: beating partials reach new peaks without getting louder


class FillEnvelope:
    """Applies a gain to consecutive parts of one gap's fill, about the mean of the signal before the gap."""

    def __init__(self, history: Samples, rate: float) -> None:
        self._rate, self._context_length = rate, int(_CONTEXT_SECONDS * rate) + _MIN_CONTEXT_LENGTH
        self._mean, self._lower, self._upper = _compute_mean_and_bounds(history[-self._context_length :])
        self._gain = 1.0

    def inherit_bounds(self, previous_envelope: FillEnvelope, received_samples: Samples) -> None:
        """Narrow the bounds to those of `previous_envelope` and of `received_samples`, which follow its gap.

        Otherwise the headroom would be added to the previous fill, and compound from gap to gap.
        """
        if len(received_samples) < self._context_length:
            _, lower, upper = (
                _compute_mean_and_bounds(received_samples) if len(received_samples) else (0.0, np.inf, -np.inf)
            )
            self._lower = min(max(self._lower, min(previous_envelope._lower, lower)), self._mean)
            self._upper = max(min(self._upper, max(previous_envelope._upper, upper)), self._mean)

    def widen_bounds(self, post_gap: Samples) -> None:
        """Extend the bounds to include the range of the start of `post_gap`."""
        _, lower, upper = _compute_mean_and_bounds(post_gap[: self._context_length])
        self._lower, self._upper = min(self._lower, lower), max(self._upper, upper)

    def clip_estimate(self, estimate: Samples) -> Samples:
        """Return `estimate` clipped to the bounds but not faded, which is the version that later fits use."""
        return np.minimum(np.maximum(estimate, self._lower), self._upper)

    def apply_gain(self, estimate: Samples, played_count: int, gap_length: int) -> Samples:
        """Return the samples to play for `estimate`, which begins `played_count` samples into the gap.

        `gap_length` is 0 while the gap is extrapolated.
        """
        values, self._gain = _limit_and_fade(
            estimate, self._mean, self._lower, self._upper, self._gain, played_count, gap_length, self._rate
        )
        return values

    def restore_gain(self, blended_samples: Samples, blend_length: int) -> Samples:
        """Return `blended_samples` with a gain that rises from the fill's final gain to 1 over `blend_length` samples."""
        if self._gain == 1:
            return blended_samples
        return blended_samples - (blended_samples - self._mean) * (1 - self._gain) * (
            1 - np.arange(1, len(blended_samples) + 1) / (blend_length + 1)
        )


@jit_kernel
def apply_cross_fade(outgoing: Samples, incoming: Samples, fade_length: int) -> Samples:
    """Return `len(outgoing)` samples that change from `outgoing` to `incoming` by a smoothstep of `fade_length`."""
    faded_samples = np.empty(len(outgoing))
    for i in range(len(outgoing)):
        x = max(fade_length - i, 0) / (fade_length + 1)
        faded_samples[i] = incoming[i] + x * x * (3 - 2 * x) * (outgoing[i] - incoming[i])
    return faded_samples


@jit_kernel
def _compute_mean_and_bounds(samples: Samples) -> tuple[float, float, float]:
    running_sum, minimum, maximum = 0.0, samples[0], samples[0]
    for i in range(len(samples)):
        running_sum, minimum, maximum = (
            running_sum + (samples[i] - samples[0]),
            min(minimum, samples[i]),
            max(maximum, samples[i]),
        )
    return (
        samples[0] + running_sum / len(samples),
        minimum - _HEADROOM_FRACTION * (maximum - minimum),
        maximum + _HEADROOM_FRACTION * (maximum - minimum),
    )


@jit_kernel
def _limit_and_fade(
    estimate: Samples,
    mean: float,
    lower: float,
    upper: float,
    gain: float,
    played_count: int,
    gap_length: int,
    rate: float,
) -> tuple[Samples, float]:
    """Return the samples to play, and the updated `gain`.

    The gain never rises during extrapolation. During interpolation it returns to 1 by the end of the gap.
    """
    values = np.empty(len(estimate))
    for i in range(len(estimate)):
        centered_sample, index = estimate[i] - mean, played_count + i
        distance = min(index, gap_length - 1 - index) if gap_length else index
        fade_gain = min(max((_FADE_END_SECONDS - distance / rate) / (_FADE_END_SECONDS - FADE_START_SECONDS), 0.0), 1.0)
        if gap_length:
            gain += (1 - gain) / (gap_length - index)
        elif lower <= estimate[i] <= upper:
            gain = min(gain, fade_gain)
        else:
            gain = min(gain, fade_gain, ((upper if centered_sample > 0 else lower) - mean) / centered_sample)
        values[i] = mean + centered_sample * min(gain, fade_gain)
    return values, gain
