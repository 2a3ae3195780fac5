"""The outlier filter of a surface. An outlier would corrupt every fill near it.

A *patch* is a few samples, a frame or a channel that is very far from a background on which most surrounding samples
agree. The distance must be many times the surface's typical step, which excludes quantised data, and many times the
background's scatter, which excludes slopes. Requiring a large majority excludes step edges, such as cliffs.

A *spike* is one sample, and may be much smaller. It is tested by its *mixed differences*: its distance from completing
a parallelogram with three nearby samples. These are 0 for slopes, heave and beam patterns. On some sonars a spike often
extends into the next beam, and it is then the best predictor of an adjacent missing sample. A moderate spike adjacent to
a gap is therefore kept if enough of the surface's other spikes extend in that way.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamer.estimators.kernel import jit_kernel
from streamer.estimators.outliers import sentinels
from streamer.estimators.outliers.spikes import FIT_THRESHOLD, SpikeThreshold
from streamer.types import Array, Mask, Samples

DESPIKE_THRESHOLD = SpikeThreshold(1.0, includes_ambiguous=True)
"""For the spikes that `despike` rejects."""
GROSS_THRESHOLD = SpikeThreshold(2.0)
"""For the spikes that are reported, and excluded from the self-check."""

_STEP_SAMPLE_COUNT = 2048  # samples used to estimate the typical step
_MAX_MAGNITUDE = 1e100  # sums of its square are still finite

_PATCH_RADIUS_FRAMES, _PATCH_RADIUS_CHANNELS = 3, 4  # of the window around a sample
_MIN_PATCH_STEPS = 24.0  # the minimum height of a patch, in typical steps
_MIN_PATCH_SCATTERS = 15.0  # and in multiples of the background's scatter
_MIN_BACKGROUND_FRACTION = 0.76  # of a window; just above the fraction that lies outside the corner of a step edge

_MIN_SPIKE_STEPS = 4.0  # the minimum height of a spike, in typical steps
_MIN_SPIKE_IQRS = 2.0  # and in interquartile ranges of its mixed differences
_MIN_SAMPLES_PER_SPIKE = 16  # denser spikes are the surface's texture, and are kept
_MIN_EXTENSION_RATIO = 1 / 3  # a spike extends into an adjacent sample that has this fraction of its height
_MIN_EXTENDED_FRACTION = 0.2  # of spikes that must extend, for a spike adjacent to a gap to be kept
_MAX_KEPT_HEIGHT = 6  # in minimum heights; a higher spike adjacent to a gap is never kept
_ISOLATED_SPIKE_FACTOR = 1.5  # on the minimum height of a spike between two gaps, whose width is unknown
_STENCIL_RADII = 2, 5  # the frames and channels on each side; the second applies if the first has too few samples
_MIN_NEIGHBOR_COUNT = 3  # to detect a patch or a spike

_MAX_CLUSTER_SAMPLES, _CLUSTER_RADIUS = 3, 2  # more outliers than this within the radius are an object
_LINE_RADIUS = 5  # outliers that are the majority within this distance along either axis are a line

may_have_sentinels = sentinels.may_have_extremes


def mask_sentinels(samples: Samples) -> list[sentinels.Sentinel]:
    """Set the probable no-data values in `samples` to NaN, and return them."""
    return [sentinels.make_sentinel(*match) for match in sentinels.mask_extremes(samples)]


def find_spikes(samples: Samples, periods: Samples, threshold: SpikeThreshold) -> Mask:
    """Return the mask of the outliers that are not part of an object or a line, such as a cable or an offset ping."""
    mask_outliers(inliers := samples.copy(), threshold)
    spike_mask = np.isnan(inliers) & ~np.isnan(samples)
    if period := periods[0]:  # an angle across the wrap is an outlier only until the wrap is moved
        mask_outliers(rotated_angles := (samples - np.nanmin(samples) + period / 2) % period, threshold)
        spike_mask &= np.isnan(rotated_angles)
    votes = np.pad(spike_mask.astype(np.int8) - np.isfinite(inliers), _LINE_RADIUS)  # 1 for outliers, -1 for inliers
    windows = sliding_window_view(votes, (2 * _LINE_RADIUS + 1,) * 2)[spike_mask]
    cluster = slice(_LINE_RADIUS - _CLUSTER_RADIUS, _LINE_RADIUS + _CLUSTER_RADIUS + 1)
    spike_mask[spike_mask] = ((windows[:, cluster, cluster] > 0).sum(axis=(1, 2)) <= _MAX_CLUSTER_SAMPLES) & (
        np.maximum(windows[:, _LINE_RADIUS].sum(axis=1), windows[:, :, _LINE_RADIUS].sum(axis=1)) <= 1
    )
    return spike_mask


def mask_outliers(samples: Samples, threshold: SpikeThreshold = FIT_THRESHOLD) -> None:
    """Overwrite outlier patches and spikes with NaN. `threshold` applies to spikes, because every patch is gross."""
    patch_mask, typical_step = (samples > _MAX_MAGNITUDE) | (samples < -_MAX_MAGNITUDE), _estimate_typical_step(samples)
    _mark_patches(samples, _MIN_PATCH_STEPS * typical_step, patch_mask)
    samples[patch_mask] = np.nan

    spikes = np.zeros((samples.size // _MIN_SAMPLES_PER_SPIKE + 1, 4), np.int64)
    if spike_count := _locate_spikes(
        samples, threshold.factor * _MIN_SPIKE_STEPS * typical_step, threshold.factor * _MIN_SPIKE_IQRS, spikes
    ):
        columns = spikes[:spike_count].T
        samples.put(columns[0] if threshold.includes_ambiguous else _select_narrow_spikes(*columns), np.nan)


def _select_narrow_spikes(flat_indices: Array, inlier_sides: Array, extended_sides: Array, high_flags: Array) -> Array:
    """Return the `flat_indices` of the spikes that are one sample wide.

    `inlier_sides` and `extended_sides` count each spike's two adjacent samples by type. How often spikes extend is
    estimated from the observed sides whose opposite side is not extended, as is the case for a spike adjacent to a gap.
    """
    extended_count, inlier_count = np.count_nonzero(extended_sides == 1), inlier_sides[extended_sides == 0].sum()
    return (
        flat_indices[(inlier_sides == 2) | ((extended_sides == 0) & (high_flags > 0))]
        if extended_count > _MIN_EXTENDED_FRACTION * (extended_count + inlier_count)
        else flat_indices[extended_sides == 0]
    )


def _estimate_typical_step(samples: Samples) -> float:
    """Return the upper quartile of the absolute differences between consecutive observed samples."""
    subset = (
        samples[:: max(samples.size // _STEP_SAMPLE_COUNT, 1)] if samples.shape[1] > 1 else samples[:_STEP_SAMPLE_COUNT]
    )
    steps = np.abs(np.diff(subset[np.abs(subset) < _MAX_MAGNITUDE]))
    return np.partition(steps, 3 * len(steps) // 4)[3 * len(steps) // 4] if len(steps) else np.inf


@jit_kernel
def _mark_patches(samples: Samples, min_height: float, patch_mask: Mask) -> None:
    """Set `patch_mask` by comparing each sample with six references at its window's edge, as candidate backgrounds.

    The last frame is compared only with the previous one, because a jump across it may be the start of a step edge.
    """
    (height, width), radius = samples.shape, _PATCH_RADIUS_CHANNELS
    for frame in range(height):
        top, bottom = (
            max(frame - (_PATCH_RADIUS_FRAMES if frame < height - 1 else 1), 0),
            min(frame + _PATCH_RADIUS_FRAMES, height - 1),
        )
        for row, shift in (top, -radius), (top, 0), (frame, -radius), (frame, radius), (bottom, 0), (bottom, 1):
            start, stop = max(-shift, 0), width - max(shift, 0)
            values, references = samples[frame, start:stop], samples[row, start + shift : stop + shift]
            jump_count = 0
            for i in range(stop - start):  # this loop vectorises, and nearly always lets the next be skipped
                jump_count += abs(values[i] - references[i]) > min_height
            for i in range(stop - start if jump_count else 0):
                distance, channel = abs(values[i] - references[i]), start + i
                if distance > min_height:
                    left, right = max(channel - radius, 0), min(channel + radius, width - 1)
                    neighbor_count, match_count = _count_matches(
                        samples, top, bottom, left, right, references[i], distance / _MIN_PATCH_SCATTERS
                    )
                    patch_mask[frame, channel] |= match_count >= max(
                        _MIN_BACKGROUND_FRACTION * neighbor_count, _MIN_NEIGHBOR_COUNT
                    )


@jit_kernel
def _count_matches(
    samples: Samples, top: int, bottom: int, left: int, right: int, reference: float, tolerance: float
) -> tuple[int, int]:
    """Count the window's observed samples, excluding the one under test, and those within `tolerance` of `reference`."""
    neighbor_count, match_count = -1, 0
    for frame in range(top, bottom + 1):
        for channel in range(left, right + 1):
            neighbor_count += not np.isnan(samples[frame, channel])
            match_count += abs(samples[frame, channel] - reference) <= tolerance
    return neighbor_count, match_count


@jit_kernel
def _locate_spikes(samples: Samples, min_height: float, min_iqrs: float, spikes: Array) -> int:
    """Return the number of spikes, or 0 if they overflow `spikes`.

    Each gets a row of `spikes`, initially 0: its flat index, its number of inlier sides, the number of sides it extends
    into, and whether it exceeds `_MAX_KEPT_HEIGHT`.
    """
    spike_count, scratch = 0, np.empty(4 * _STENCIL_RADII[-1] ** 2)
    for frame in range(samples.shape[0]):
        for channel in range(samples.shape[1]):
            sample = samples[frame, channel]
            left, right = _get_sample(samples, frame, channel - 2), _get_sample(samples, frame, channel + 2)
            background = right if np.isnan(left) else left if np.isnan(right) else (left + right) / 2
            if np.isnan(sample) | (abs(sample - background) <= min_height):
                continue
            lower, upper = _compute_difference_quartiles(samples, frame, channel, channel, scratch)
            is_isolated = np.isnan(_get_sample(samples, frame, channel - 1)) & np.isnan(
                _get_sample(samples, frame, channel + 1)
            )
            if max(lower, -upper) > max(
                min_height * (_ISOLATED_SPIKE_FACTOR if is_isolated else 1.0), min_iqrs * (upper - lower)
            ):
                if spike_count == len(spikes):
                    return 0
                spikes[spike_count, 0] = frame * samples.shape[1] + channel
                spikes[spike_count, 3] = max(lower, -upper) >= _MAX_KEPT_HEIGHT * min_height
                for side in channel - 1, channel + 1:
                    side_lower, side_upper = _compute_difference_quartiles(samples, frame, side, channel, scratch)
                    height_ratio = (side_lower + side_upper) / (lower + upper)
                    spikes[spike_count, 1] += height_ratio < _MIN_EXTENSION_RATIO
                    spikes[spike_count, 2] += height_ratio >= _MIN_EXTENSION_RATIO
                spike_count += 1
    return spike_count


@jit_kernel
def _compute_difference_quartiles(
    samples: Samples, frame: int, channel: int, center: int, differences: Samples
) -> tuple[float, float]:
    """Return the lower and upper quartiles of a sample's mixed differences, or NaN. `differences` is scratch space.

    The channels adjacent to `center` may be part of the spike, so they are not used as neighbours.
    """
    for radius in _STENCIL_RADII:
        valid_count = 0
        for row in range(frame - radius, frame + radius + 1):
            rise = _get_sample(samples, frame, channel) - _get_sample(samples, row, channel)
            if row == frame or np.isnan(rise):
                continue
            for distance in range(2, radius + 2):
                for column in center - distance, center + distance:
                    difference = rise - (_get_sample(samples, frame, column) - _get_sample(samples, row, column))
                    if not np.isnan(difference):
                        rank, valid_count = valid_count, valid_count + 1
                        while rank and differences[rank - 1] > difference:
                            differences[rank], rank = differences[rank - 1], rank - 1
                        differences[rank] = difference
        if valid_count >= _MIN_NEIGHBOR_COUNT:
            return differences[valid_count // 4], differences[valid_count - 1 - valid_count // 4]
    return np.nan, np.nan


@jit_kernel
def _get_sample(samples: Samples, frame: int, channel: int) -> float:
    return samples[frame, channel] if 0 <= frame < samples.shape[0] and 0 <= channel < samples.shape[1] else np.nan
