"""The gap rule: which missing samples may be filled.

A sample is filled if its gap, a run of missing samples, has an observed sample at each end and is at most `max_gap`
long. On a surface, a gap along either axis qualifies. Live, a gap whose end has not yet arrived is filled for `max_gap`
frames, except outside a ping's outermost observed beams. Offline is the same rule with the whole stream as lookahead.
`rates` overrides it for a channel that is sampled less often than the frames.
"""

import numpy as np

from streamer.estimators.kernel import jit_kernel
from streamer.flags import EXCLUDED, FILLED, UNFILLED
from streamer.profile import Profile
from streamer.repair import rates
from streamer.types import Array, Flags, Mask, Samples

_POSITION_TOLERANCE = 0.01  # positions come from rounded timestamps


class GapRule:
    """Applies the gap rule to consecutive blocks of one stream."""

    def __init__(self, profile: Profile, channel_count: int) -> None:
        self._max_gap, self._max_channel_gap = _get_max_gaps(profile, channel_count)
        self._extend_edges, self._is_duration = profile.extend_edges, profile.max_gap_seconds is not None
        self._gap_axes = profile.get_traits(channel_count).gap_axes
        self._last_observed_positions = np.full(channel_count, np.nan)
        self._last_span = np.zeros(2, np.int64)  # the observed channel range of the latest frame that had one
        self._skipped_position: float | None = None
        has_rates = profile.get_traits(channel_count).has_channel_rates and channel_count > 1 and not self._extend_edges
        self._rate_state = rates.make_rate_state(channel_count) if has_rates else None
        self._is_live = True
        self._complete_count = 0  # the frames since the last block with a flag

    @property
    def needs_complete_frames(self) -> bool:
        """Whether complete frames must be passed to `classify_samples`, rather than skipped, to measure the rates."""
        return self._rate_state is not None and self._complete_count <= rates.INTERVAL_COUNT

    def learn_rates(self, flags: Flags, positions: Samples) -> None:
        """Find the channels that have their own rate at the start of an input that is complete."""
        self._is_live = False
        if self._rate_state:
            rates.learn_initial_rates(self._rate_state, flags & (UNFILLED | FILLED) > 0, positions)

    def update_max_gap(self, profile: Profile) -> None:
        """Adopt the `max_gap` of `profile`. The frame count of a duration changes with a live stream's rate."""
        self._max_gap, _ = _get_max_gaps(profile, len(self._last_observed_positions))

    def skip_frames(self, last_position: float) -> None:
        """Advance past complete frames, the last of which is at `last_position`."""
        self._skipped_position = last_position

    def classify_samples(
        self, flags: Flags, positions: Samples, frame_count: int, is_ended: bool
    ) -> tuple[Mask, Mask | None]:
        """Return the samples to fill in the first `frame_count` frames of `flags`, and those between a channel's samples.

        Later frames are lookahead, and `is_ended` means that no frame follows them. An earlier fill counts towards
        the length of its gap.
        """
        missing_mask, flags = flags & (UNFILLED | FILLED) > 0, flags[:frame_count]
        if self._skipped_position is not None:
            self._last_observed_positions[:] = self._skipped_position
            self._last_span[:] = (0, missing_mask.shape[1])
            if self._rate_state:
                self._rate_state.last_positions[:] = self._skipped_position
            self._skipped_position = None
        fill_mask = np.zeros((frame_count, missing_mask.shape[1]), np.bool_)
        spans = np.zeros((frame_count, 2), np.int64)
        spans[:, 1] = missing_mask.shape[1]
        if 1 in self._gap_axes:
            _mark_across_channels(
                missing_mask, self._max_channel_gap, self._extend_edges, self._last_span, spans, fill_mask
            )
        _mark_along_frames(
            missing_mask,
            positions,
            self._max_gap,
            self._extend_edges,
            is_ended,
            self._last_observed_positions,
            spans,
            fill_mask,
        )
        between_mask = None
        if self._rate_state:
            between_mask = np.zeros(fill_mask.shape, np.bool_)
            arguments = missing_mask, positions, frame_count, is_ended, self._max_gap, self._is_duration, self._is_live
            rates.apply_rates(self._rate_state, *arguments, fill_mask, between_mask)
            between_mask &= flags == UNFILLED
            self._complete_count = 0 if np.count_nonzero(flags) else self._complete_count + frame_count
        return fill_mask & (flags & (UNFILLED | EXCLUDED) == UNFILLED), between_mask


def _get_max_gaps(profile: Profile, channel_count: int) -> list[float]:
    return [profile.get_max_gap(channel_count, axis) + _POSITION_TOLERANCE for axis in (0, 1)]


@jit_kernel
def _mark_across_channels(
    missing_mask: Mask, max_gap: float, extend_edges: bool, last_span: Array, spans: Array, fill_mask: Mask
) -> None:
    """Set `fill_mask` for the gaps within each frame, and narrow `spans` to each frame's observed channel range.

    A frame with no observed sample inherits `last_span`, the range of the previous frame.
    """
    channel_count = missing_mask.shape[1]
    for frame in range(len(fill_mask)):
        last_observed = -1
        for channel in range(channel_count + 1):
            is_in_bounds = channel < channel_count
            if is_in_bounds and missing_mask[frame, channel]:
                continue
            if channel - last_observed - 1 <= max_gap and (extend_edges or (is_in_bounds and last_observed >= 0)):
                for gap_channel in range(last_observed + 1, channel):
                    fill_mask[frame, gap_channel] = True
            if is_in_bounds:
                if last_observed < 0:
                    last_span[0] = channel
                last_span[1], last_observed = channel + 1, channel
        if not extend_edges:
            spans[frame, 0], spans[frame, 1] = last_span[0], last_span[1]


@jit_kernel
def _mark_along_frames(
    missing_mask: Mask,
    positions: Samples,
    max_gap: float,
    extend_edges: bool,
    is_ended: bool,
    last_observed_positions: Samples,
    spans: Array,
    fill_mask: Mask,
) -> None:
    """Set `fill_mask` for the gaps within each channel. An open gap is filled only within the frame's `spans`."""
    frame_count, available_count = len(fill_mask), len(missing_mask)
    for channel in range(missing_mask.shape[1]):
        start = 0
        while start < frame_count:
            if not missing_mask[start, channel]:
                last_observed_positions[channel] = positions[start]
                start += 1
                continue
            stop = start + 1
            while stop < available_count and missing_mask[stop, channel]:
                stop += 1
            pre_gap_position = last_observed_positions[channel]
            if np.isnan(pre_gap_position) and extend_edges:
                pre_gap_position = -1.0  # positions start at 0; without `extend_edges`, NaN fails both tests below
            post_gap_position = positions[stop] if stop < available_count else positions[stop - 1] + 1
            for frame in range(start, min(stop, frame_count)):
                if stop < available_count or (is_ended and extend_edges):
                    fill_mask[frame, channel] |= post_gap_position - pre_gap_position - 1 <= max_gap
                elif not is_ended and spans[frame, 0] <= channel < spans[frame, 1]:
                    fill_mask[frame, channel] |= positions[frame] - pre_gap_position <= max_gap
            start = stop
