"""Computes the geographic positions of soundings, in degrees."""

import numpy as np

from streamer.estimators import baselines
from streamer.files.block import FileBlock, get_flags
from streamer.flags import FILLED
from streamer.types import Array, Mask, Samples

_MAX_ACROSS_TRACK_GAP = 32  # in beams; positions in a wider gap are interpolated along track


def wrap_longitude(degrees: Array) -> Array:
    return degrees - 360 * np.rint(degrees / 360)


def compute_beam_positions(block: FileBlock) -> tuple[Samples, Samples]:
    """Return the longitude and latitude of each beam in `block`.

    A rejected beam's recorded position is as unreliable as its depth. A filled beam's offset from the vessel is
    therefore interpolated between the nearest measured beams.
    """
    flags, coordinates = get_flags(block), []
    fill_mask = flags & FILLED > 0
    for axis in ("longitude", "latitude"):
        degrees, vessel_degrees = block.ancillary_arrays[axis], block.ancillary_arrays[f"vessel_{axis}"][:, None]
        if fill_mask.any():
            offsets = wrap_longitude(degrees - vessel_degrees)
            interpolated_degrees = wrap_longitude(
                vessel_degrees + _interpolate_offsets(offsets, (flags == 0) & np.isfinite(offsets), fill_mask)
            )
            degrees = np.where(np.isnan(interpolated_degrees), degrees, interpolated_degrees)
        coordinates.append(degrees)
    return coordinates[0], coordinates[1]


def _interpolate_offsets(offsets: Samples, observed_mask: Mask, fill_mask: Mask) -> Samples:
    """Return `offsets` interpolated linearly where `fill_mask` is set, and NaN elsewhere.

    The vessel yaws between pings, so interpolation within the ping (across track) is more accurate for a narrow gap.
    """
    beam_indices = np.arange(observed_mask.shape[1])
    port_neighbors = np.maximum.accumulate(np.where(observed_mask, beam_indices, -np.inf), axis=1)
    starboard_neighbors = np.minimum.accumulate(np.where(observed_mask, beam_indices, np.inf)[:, ::-1], axis=1)[:, ::-1]
    across_track_mask = fill_mask & (starboard_neighbors - port_neighbors <= _MAX_ACROSS_TRACK_GAP)
    along_track_mask, interpolated_offsets = fill_mask & ~across_track_mask, np.full(offsets.shape, np.nan)
    interpolated_offsets.T[across_track_mask.T] = baselines.interpolate_along_frames(
        baselines.interpolate_linear, offsets.T, observed_mask.T, across_track_mask.T
    )
    interpolated_offsets[along_track_mask] = baselines.interpolate_along_frames(
        baselines.interpolate_linear, offsets, observed_mask, along_track_mask
    )
    return interpolated_offsets
