"""The baseline interpolators that fills are compared with. Outside the observed range, each holds the nearest value."""

from collections.abc import Callable

import numpy as np

from streamer.types import Array, Mask, Samples

type Interpolator = Callable[[Samples, Samples, Samples], Samples]
"""Takes the positions to fill, the observed positions and the observed values, as `np.interp` does."""


def interpolate_hold(positions: Samples, observed_positions: Samples, observed_values: Samples) -> Samples:
    return observed_values[np.maximum(np.searchsorted(observed_positions, positions, "right") - 1, 0)]


def interpolate_linear(positions: Samples, observed_positions: Samples, observed_values: Samples) -> Samples:
    return np.interp(positions, observed_positions, observed_values)


def interpolate_spline(positions: Samples, observed_positions: Samples, observed_values: Samples) -> Samples:
    from scipy.interpolate import CubicSpline

    knots, knot_indices = np.unique(observed_positions, return_index=True)
    if len(knots) < 2:
        return interpolate_linear(positions, observed_positions, observed_values)
    return CubicSpline(knots, observed_values[knot_indices], bc_type="natural")(positions.clip(knots[0], knots[-1]))


def interpolate_along_frames(
    interpolator: Interpolator, values: Array, observed_mask: Mask, fill_mask: Mask, positions: Samples | None = None
) -> Samples:
    """Return fills for `values[fill_mask]`, channel by channel. They are NaN in a channel with no observed sample."""
    frame_positions = np.arange(float(len(values))) if positions is None else positions
    fills = np.full(values.shape, np.nan)
    for channel in np.flatnonzero(fill_mask.any(axis=0) & observed_mask.any(axis=0)):
        target_mask, source_mask = fill_mask[:, channel], observed_mask[:, channel]
        fills[target_mask, channel] = interpolator(
            frame_positions[target_mask], frame_positions[source_mask], values[source_mask, channel]
        )
    return fills[fill_mask]


def interpolate_along_axes(
    interpolator: Interpolator,
    values: Array,
    observed_mask: Mask,
    fill_mask: Mask,
    positions: Samples | None,
    gap_axes: tuple[int, ...],
) -> list[Samples]:
    """Return the fills along frames and, if `gap_axes` includes the channels, across them and the mean of the two.

    Where one direction gives NaN, the other direction's fill replaces it.
    """
    along = interpolate_along_frames(interpolator, values, observed_mask, fill_mask, positions)
    if 1 not in gap_axes:
        return [along]
    across = np.empty(len(along))
    across[np.argsort(np.nonzero(fill_mask)[1], kind="stable")] = interpolate_along_frames(
        interpolator, values.T, observed_mask.T, fill_mask.T
    )
    along, across = np.where(np.isnan(along), across, along), np.where(np.isnan(across), along, across)
    return [along, across, (along + across) / 2]
