"""The outlier filter of a series, whose channels are screened separately."""

from collections.abc import Sequence

import numpy as np

from streamer.estimators.outliers import sentinels
from streamer.estimators.outliers.knots import find_inlier_knots
from streamer.estimators.outliers.sentinels import Sentinel, make_sentinel
from streamer.estimators.outliers.spikes import SpikeThreshold
from streamer.types import Array, Mask, Samples

DESPIKE_THRESHOLD = SpikeThreshold(0.6, includes_ambiguous=True)
"""For the spikes that `despike` rejects."""
GROSS_THRESHOLD = SpikeThreshold(1.2)
"""For the spikes that are reported, and excluded from the self-check."""

_MIN_SPIKE_QUANTA = 2.5  # the minimum height of a spike, in multiples of the channel's smallest step


def find_spikes(samples: Samples, periods: Samples, threshold: SpikeThreshold) -> Mask:
    """Return the mask of the spikes in `samples`. `periods` has the period of each angle, and 0 for other channels."""
    spike_mask, times = np.zeros(samples.shape, np.bool_), np.arange(float(len(samples)))
    for channel, period in enumerate(periods):
        frame_indices = np.flatnonzero(np.isfinite(samples[:, channel]))
        signal = (
            np.unwrap(samples[frame_indices, channel], period=period) if period else samples[frame_indices, channel]
        )
        outlier_mask = np.zeros(len(frame_indices), np.bool_)
        knots = find_inlier_knots(signal, times[frame_indices], outlier_mask, threshold.factor)
        if threshold.includes_ambiguous and len(frame_indices) > 1:
            outlier_mask[knots.frames[[0, -1]]] = knots.jumps[[1, -1]] != 0
        if outlier_mask.any():  # a pulse of a switch, or of a quantised channel's last digit, is not a spike
            heights = np.abs(signal - np.interp(frame_indices, frame_indices[~outlier_mask], signal[~outlier_mask]))
            steps = np.abs(np.diff(signal))
            spike_mask[frame_indices, channel] = heights > _MIN_SPIKE_QUANTA * steps[steps > 0].min()
    return spike_mask


def may_have_sentinels(chunks: Sequence[Array]) -> bool:
    """Return True, because a series has no test that is cheaper than `mask_sentinels`."""
    return True


def mask_sentinels(samples: Samples, periods: Samples) -> list[Sentinel]:
    """Set the probable no-data values in `samples` to NaN, and return them."""
    detected_sentinels, zero_frame_mask = [], np.zeros(len(samples), np.bool_)
    for channel, period in enumerate(periods):
        signal = np.ascontiguousarray(samples[:, channel])
        matches = list(sentinels.mask_extremes(signal, period))
        if not period and (zero_mask := sentinels.mask_zeros(signal)) is not None:
            matches.append((0.0, zero_mask))
        for value, sentinel_mask in matches:
            samples[sentinel_mask, channel] = np.nan
            detected_sentinels.append(make_sentinel(value, sentinel_mask[:, None])._replace(channels=(channel,)))
            zero_frame_mask |= sentinel_mask & (value == 0)
    return sentinels.merge_sentinels(detected_sentinels + _mask_zero_frames(samples, zero_frame_mask))


def _mask_zero_frames(samples: Samples, candidate_mask: Mask) -> list[Sentinel]:
    """Set to NaN each frame in `candidate_mask` whose remaining samples are all zero, and return them as a sentinel.

    When a logger writes a row of zeros, some of them are plausible measurements in their own channels.
    """
    frame_indices = np.flatnonzero(candidate_mask)
    frame_indices = frame_indices[~(np.abs(samples[frame_indices]) > 0).any(axis=1)]
    zero_mask = samples[frame_indices] == 0
    if not zero_mask.any():
        return []
    samples[frame_indices] = np.nan
    sentinel = make_sentinel(0.0, zero_mask)
    return [sentinel._replace(frame=int(frame_indices[sentinel.frame]))]
