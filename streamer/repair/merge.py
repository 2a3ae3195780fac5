"""Merges an estimator's fills into the output of `fill` and `Reconstructor`."""

import numpy as np

from streamer.containers.arrays import cast_estimates, get_dtype_range
from streamer.flags import EXCLUDED, FILLED, UNFILLED
from streamer.profile import ChannelNote, Estimate, Profile, Traits
from streamer.repair.guard import GUARD_NOTE, RangeGuard
from streamer.types import Array, Flags, Mask, Samples


def pop_excluded_mask(flags: Flags, between_mask: Mask | None) -> Mask:
    """Clear the internal `EXCLUDED` bit of `flags`, and return the cells that had it or that are in `between_mask`."""
    excluded_mask = flags >= EXCLUDED
    flags &= EXCLUDED - 1
    return excluded_mask if between_mask is None else excluded_mask | between_mask


def select_valid_fills(
    estimate: Estimate, fill_mask: Mask, profile: Profile, guard: RangeGuard, dtype: np.dtype[np.generic]
) -> tuple[Mask, list[ChannelNote]]:
    """Return the subset of `fill_mask` that has a usable fill, and the notes for the user.

    A fill is usable if it is finite, passes `guard` and has a `std` of at most `profile.max_std`. The fills are first
    limited, in place, to what the output can store.
    """
    valid_mask, notes = fill_mask & np.isfinite(estimate.values), list(estimate.notes)
    guarded_mask = fill_mask if estimate.wrapping_mask is None else fill_mask & ~estimate.wrapping_mask
    if (outlier_mask := guard.find_outliers(estimate.values, guarded_mask)) is not None:
        valid_mask &= ~outlier_mask
        notes += [ChannelNote(channel, GUARD_NOTE) for channel in np.flatnonzero(outlier_mask.any(axis=0)).tolist()]
    if estimate.std is not None:  # live audio without `std` needs only the cast, which clips it
        _limit_to_storage(estimate.values, estimate.std, valid_mask, profile, dtype)
        if profile.max_std is not None:
            valid_mask &= estimate.std <= profile.max_std
    return valid_mask, notes


def merge_fills(values: Array, flags: Flags, fills: Samples, fill_mask: Mask, traits: Traits) -> Mask:
    """Write and flag `fills` at `fill_mask`, set the samples that stay unfilled to 0 or NaN, and return their mask."""
    values[fill_mask] = cast_estimates(fills, values.dtype)
    np.bitwise_xor(flags, UNFILLED | FILLED, out=flags, where=fill_mask)
    unfilled_mask = (flags & UNFILLED).astype(np.bool_)
    np.putmask(values, unfilled_mask, traits.unfilled_value if values.dtype.kind == "f" else 0)
    return unfilled_mask


def _limit_to_storage(
    values: Samples, std: Samples, fill_mask: Mask, profile: Profile, block_dtype: np.dtype[np.generic]
) -> None:
    """Round and clip the fills to each channel's type, and add the distance that a fill is clipped by to its `std`."""
    for channels, spec in profile.get_channel_slices(values.shape[1]):
        dtype = np.dtype(np.uint8) if spec.dtype == np.bool_ else spec.dtype or block_dtype
        if dtype.kind == "f" and spec.storage_range == (-np.inf, np.inf):
            continue
        channel_mask, (minimum, maximum) = fill_mask[:, channels], get_dtype_range(dtype)
        fills = values[:, channels][channel_mask]
        clipped_fills = fills.clip(max(minimum, spec.storage_range[0]), min(maximum, spec.storage_range[1]))
        values[:, channels][channel_mask] = clipped_fills if dtype.kind == "f" else np.rint(clipped_fills) + 0.0
        std[:, channels][channel_mask] = np.hypot(std[:, channels][channel_mask], fills - clipped_fills)
