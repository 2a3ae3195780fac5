"""Non-local means along the frame axis: estimates a sample from similar frames, including those outside any mosaic.

On a sonar that is moored, or that rolls over the same seabed, each beam alternates among a few returns, synchronously with
the adjacent beams. The mixture is shared by all beams and cannot model that. Here every nearby frame provides a
candidate: its sample in the missing channel, offset by the difference between the two frames in the adjacent channels.
The candidates are weighted by how closely each frame matches the observed samples on either side, and by how near it is
in time.
"""

import math

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.estimators.surface.kernels.lanes import (
    LANE_COUNT,
    add_to_row,
    allocate_rows,
    copysign,
    inline_kernel,
    load_row,
    make_lanes,
    maximum,
    minimum,
    reduce_sum,
    store_row,
)
from streamer.estimators.surface.kernels.mosaics import MAX_NORMALIZED_VALUE
from streamer.types import Array, Samples

_SEARCH_RADIUS_FRAMES = 64  # the search starts at a multiple of LANE_COUNT, so it may extend further back
_PATCH_RADIUS_CHANNELS = 12  # over which two frames are compared
_PRIOR_STRENGTH = 0.15  # the weight of the mean mismatch in each frame's mismatch, which discounts chance matches
_RECENCY_FRAMES = 10.0  # a frame at this distance has twice the weight of a distant one
_EPSILON = 1e-20


def estimate_nonlocal_means(grid: Samples, flat_indices: Array, value_scale: float, lookahead_frames: int) -> Samples:
    """Return estimates of the missing samples at `flat_indices`, or NaN where no frame is comparable.

    Each estimate uses at most `lookahead_frames` later frames.
    """
    (height, width), observed_mask = grid.shape, np.isfinite(grid)
    group_count = math.ceil(height / LANE_COUNT)
    levels = grid[observed_mask.argmax(axis=0), np.arange(width)]  # float32 cannot resolve detail on a large offset
    samples, indicators = planes = allocate_rows(2 * width * group_count).reshape(2, width, -1)
    planes[:], indicators[:, :height] = 0, observed_mask.T
    np.copyto(
        samples[:, :height],
        ((grid - levels) / value_scale).clip(-MAX_NORMALIZED_VALUE, MAX_NORMALIZED_VALUE).T,
        where=observed_mask.T,
    )

    lane_frame_indices = np.arange(group_count * LANE_COUNT, dtype=np.float32).reshape(group_count, LANE_COUNT)
    (frames, channels), estimates = np.divmod(flat_indices, width), np.empty(len(flat_indices))
    samples, indicators = planes.reshape(2, -1, LANE_COUNT)
    scratch = allocate_rows(4 * group_count).reshape(4, group_count, LANE_COUNT)
    _average_candidates(
        samples,
        indicators,
        lane_frame_indices,
        frames,
        channels,
        min(lookahead_frames, _SEARCH_RADIUS_FRAMES),
        estimates,
        *scratch,
    )
    return levels[channels] + value_scale * estimates


@jit_kernel
def _average_candidates(
    samples: Array,
    indicators: Array,
    times: Array,
    frames: Array,
    channels: Array,
    lookahead_frames: int,
    values: Samples,
    mismatch_sums: Array,
    mismatch_weights: Array,
    offset_sums: Array,
    offset_weights: Array,
) -> None:
    """Write to `values` the estimate at each pair of `frames` and `channels`.

    Each lane is a frame, and each channel has a row of `samples` for every group of `LANE_COUNT` frames. `indicators` is 1
    where a sample is observed, and otherwise 0. The sums and weights are scratch buffers for two weighted means per
    frame: its mismatch, and the offset of its candidate.
    """
    group_count, zero, one, epsilon = len(times), make_lanes(0.0), make_lanes(1.0), make_lanes(_EPSILON)
    for i in range(len(frames)):
        frame, channel = frames[i], channels[i]
        start, stop = (
            max(frame - _SEARCH_RADIUS_FRAMES, 0) // LANE_COUNT,
            min((frame + lookahead_frames) // LANE_COUNT + 1, group_count),
        )
        for group in range(start, stop):
            store_row(mismatch_sums, group, zero)
            store_row(mismatch_weights, group, zero)
            store_row(offset_sums, group, zero)
            store_row(offset_weights, group, zero)
        for neighbor in range(
            max(channel - _PATCH_RADIUS_CHANNELS, 0),
            min(channel + _PATCH_RADIUS_CHANNELS + 1, len(samples) // group_count),
        ):
            index = neighbor * group_count + frame // LANE_COUNT, frame % LANE_COUNT
            if indicators[index]:
                sample, proximity = make_lanes(samples[index]), make_lanes(1 / abs(neighbor - channel))
                offset_weight = proximity * proximity * proximity * proximity
                for group in range(start, stop):
                    indicator = load_row(indicators, neighbor * group_count + group)
                    difference = indicator * (sample - load_row(samples, neighbor * group_count + group))
                    add_to_row(mismatch_sums, group, proximity * difference * difference)
                    add_to_row(mismatch_weights, group, proximity * indicator)
                    add_to_row(offset_sums, group, offset_weight * difference)
                    add_to_row(offset_weights, group, offset_weight * indicator)

        mean_mismatch = make_lanes(
            _sum_rows(mismatch_sums, start, stop) / (_sum_rows(mismatch_weights, start, stop) + _EPSILON) + _EPSILON
        )
        candidate_sum = weight_sum = zero
        for group in range(start, stop):
            overlap, lag = load_row(mismatch_weights, group), load_row(times, group) - make_lanes(frame)
            in_range = minimum(maximum(make_lanes(lookahead_frames + 1) - lag, zero), one)
            validity = in_range * load_row(indicators, channel * group_count + group) * overlap / (overlap + epsilon)
            similarity = (overlap + make_lanes(_PRIOR_STRENGTH)) / (
                load_row(mismatch_sums, group) / mean_mismatch + make_lanes(_PRIOR_STRENGTH)
            )
            recency = one + make_lanes(_RECENCY_FRAMES) / maximum(copysign(lag, one), one)
            weight = validity * similarity * similarity * similarity * recency
            offset = load_row(offset_sums, group) / (load_row(offset_weights, group) + epsilon)
            candidate_sum += weight * (load_row(samples, channel * group_count + group) + offset)
            weight_sum += weight
        values[i] = reduce_sum(candidate_sum) / reduce_sum(weight_sum)


@inline_kernel
def _sum_rows(rows: Array, start: int, stop: int) -> float:
    lanes = make_lanes(0.0)
    for row in range(start, stop):
        lanes += load_row(rows, row)
    return reduce_sum(lanes)
