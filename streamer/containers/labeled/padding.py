"""Finds the empty cells of a labelled variable that were never samples: those past the end of a profile or ensemble."""

import numpy as np

from streamer.containers.labeled.structure import Structure
from streamer.flags import EXCLUDED, REJECTED, UNFILLED
from streamer.types import Flags, Mask

_MIN_BOUNDARY_FRACTION = 0.1  # of the ensembles, beyond twice the loss rate, that must lack their first cell


def has_padding(structure: Structure) -> bool:
    """Return whether `structure` has an axis along which each profile, ensemble or feature has its own length."""
    kind, coordinate, _ = structure.frame_axis
    if structure.is_surface and structure.channel_axis:
        return kind in ("time", "record") and structure.channel_axis.kind in ("vertical", "range")
    return bool(structure.series_dimensions) and (kind == "vertical" or bool(coordinate and coordinate.dimensions[1:]))


def is_reversed(structure: Structure) -> bool:
    """Return whether the padded axis of `structure` starts at its greatest depth or range."""
    kind, coordinate, _ = (
        structure.channel_axis if structure.is_surface and structure.channel_axis else structure.frame_axis
    )
    if kind == "time" or coordinate is None or len(coordinate.dimensions) != 1:
        return False
    return bool(abs(coordinate.values.flat[0]) > abs(coordinate.values.flat[-1]))


def exclude_padding(flags: Flags, is_surface: bool, is_reversed: bool) -> Flags:
    """Return `flags`, which is (series, frames, channels), with `EXCLUDED` added past the end of each profile.

    In a surface each frame is a profile. If the profiles are reversed, either end may be the far one: the first cell of
    an upward-looking instrument is the deepest.
    """
    if is_surface:
        padding_mask = _find_ensemble_padding(flags & UNFILLED == 0, is_reversed)
    else:
        received_mask = flags & (UNFILLED | REJECTED) != UNFILLED
        padding_mask = np.flip(~np.logical_or.accumulate(np.flip(received_mask, 1), 1), 1)
        if is_reversed:
            padding_mask |= ~np.logical_or.accumulate(received_mask, 1)
    return flags | padding_mask * np.uint8(EXCLUDED)


def _find_ensemble_padding(measured_mask: Mask, is_reversed: bool) -> Mask:
    """Return the cells past each ensemble's last measured cell.

    The cells before its first are included if they are empty too often to be losses, as above an upward-looking
    instrument whose cells are sorted by depth.
    """
    leading_mask, trailing_mask = (
        _find_leading_cells(measured_mask),
        _find_leading_cells(measured_mask[..., ::-1])[..., ::-1],
    )
    is_measured = measured_mask.any(-1, keepdims=True)
    interior_mask = is_measured & ~leading_mask & ~trailing_mask

    def compute_fraction(mask: Mask, total_mask: Mask) -> np.ndarray:
        return (mask & total_mask).sum((1, 2), keepdims=True) / total_mask.sum((1, 2), keepdims=True).clip(1)

    loss_fraction = compute_fraction(~measured_mask, interior_mask)
    is_boundary = compute_fraction(leading_mask[..., :1], is_measured) > _MIN_BOUNDARY_FRACTION + 2 * loss_fraction
    return trailing_mask | (leading_mask & (is_boundary | is_reversed))


def _find_leading_cells(measured_mask: Mask) -> Mask:
    """Return the cells before each ensemble's first measured cell. An empty ensemble has those of both its neighbours."""
    first_indices, is_measured = measured_mask.argmax(-1), measured_mask.any(-1)
    frames = np.arange(is_measured.shape[1])
    previous_frames = np.maximum.accumulate(np.where(is_measured, frames, 0), 1)
    next_frames = np.minimum.accumulate(np.where(is_measured, frames, len(frames) - 1)[:, ::-1], 1)[:, ::-1]
    first_indices = np.maximum(*(np.take_along_axis(first_indices, i, 1) for i in (previous_frames, next_frames)))
    return np.arange(measured_mask.shape[-1]) < first_indices[..., None]
