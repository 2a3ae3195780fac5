"""Validates the arrays that `fill` and `Reconstructor` take, and casts estimates to their dtype."""

import math
from collections.abc import Sequence
from functools import cache, reduce

import numpy as np
from numpy.typing import ArrayLike

from streamer.errors import InputError
from streamer.flags import ALL_FLAGS, EXCLUDED, FILLED, REJECTED, UNFILLED
from streamer.profile import Profile
from streamer.types import Array, Flags, Mask, Samples


def validate_samples(samples: ArrayLike) -> Array:
    """Return `samples` as a real array with one or two dimensions, or raise an `InputError`."""
    try:
        array = np.asarray(samples)
    except ValueError as error:
        raise InputError("samples must have the same number of channels in every frame") from error
    if array.dtype.kind not in "iuf":
        raise InputError(f"samples must be real numbers, not {array.dtype}")
    if not 0 < array.ndim < 3:
        raise InputError(f"samples must be (frames,) or (frames, channels), not {array.shape}")
    return array


def view_as_frames(array: Array) -> Array:
    """Return a view of `array` that is (frames, channels)."""
    return array[:, None] if array.ndim == 1 else array


def validate_aligned_array(name: str, ancillary: ArrayLike, samples: Array, dtype_kinds: str) -> Array:
    """Check that `ancillary` has one entry per sample or per frame, and return it shaped to broadcast over the frames.

    `name` is the argument's name, for error messages, and `dtype_kinds` lists the allowed values of `dtype.kind`.
    """
    array = np.asarray(ancillary)
    if array.shape != samples.shape and array.shape != samples.shape[:1]:
        expected_shapes = " or ".join(dict.fromkeys(map(str, (samples.shape, samples.shape[:1]))))
        raise InputError(f"{name} must be shaped {expected_shapes}, not {array.shape}")
    if array.dtype.kind not in dtype_kinds and array.size:
        expected_kind = "boolean" if dtype_kinds == "b" else "numbers" if "f" in dtype_kinds else "integers"
        raise InputError(f"{name} must be {expected_kind}, not {array.dtype}")
    return view_as_frames(array)


def cast_flags(flags: Array, name: str) -> Flags:
    """Return `flags` as bytes. Raise `InputError`, starting with `name`, for a value that the cast would wrap."""
    if flags.dtype != np.uint8 and len(invalid_values := flags[(flags < 0) | (flags > 255)]):
        raise InputError(f"{name} must hold values from 0 to 255, not {invalid_values[0]}")
    return flags.astype(np.uint8, copy=False)


def match_nodata(frames: Array, nodata: Sequence[float]) -> Mask:
    """Return where `frames` equals a `nodata` value, compared in its dtype so that -32.768 matches in float32.

    Doubles also match the value rounded to float32, because readers widen a float32 column to share a dtype with others.
    """
    with np.errstate(over="ignore"):
        values = {*nodata, *np.array(nodata, np.float32).tolist()} if frames.dtype == np.float64 else nodata
        return reduce(np.logical_or, (frames == value for value in values))


def compute_initial_flags(
    samples: ArrayLike, missing: ArrayLike | None, input_flags: ArrayLike | None, profile: Profile | None = None
) -> Flags:
    """Return `UNFILLED` for each sample with no usable value, and an earlier repair's `input_flags` elsewhere."""
    array = validate_samples(samples)
    frames = view_as_frames(array)
    missing_mask = np.logical_not(np.isfinite(frames), order="C")
    if missing is not None:
        missing_mask |= validate_aligned_array("missing", missing, array, "b").astype(np.bool_, copy=False)
    if isinstance(samples, np.ma.MaskedArray):
        missing_mask |= view_as_frames(np.ma.getmaskarray(samples))
    channel_slices = profile.get_channel_slices(frames.shape[1]) if profile else ()
    for channels, spec in channel_slices:
        if spec.nodata:
            missing_mask[:, channels] |= match_nodata(frames[:, channels], spec.nodata)
    if input_flags is None:
        flags = missing_mask.view(np.uint8) * np.uint8(UNFILLED)
    else:
        flags = np.empty(frames.shape, np.uint8)
        flags[...] = cast_flags(validate_aligned_array("flags", input_flags, array, "iu"), "flags")
        missing_mask |= (flags & UNFILLED > 0) | (flags & (REJECTED | FILLED) == REJECTED)
        flags = np.where(missing_mask, flags & (REJECTED | EXCLUDED) | UNFILLED, flags & ALL_FLAGS)
    for channels, spec in channel_slices:
        if spec.type == "ignore":
            flags[:, channels][missing_mask[:, channels]] |= EXCLUDED
            continue
        for validity_channel in spec.validity_channels:
            invalid_mask = (frames[:, validity_channel] == 0) & ~missing_mask[:, validity_channel]
            flags[:, channels][invalid_mask[:, None] & (flags[:, channels] == 0)] = REJECTED | UNFILLED
    return flags


def exclude_samples(flags: Flags, exclude_mask: Array | None) -> None:
    """Set `EXCLUDED` in `flags` where `exclude_mask` is true, so that nothing there is filled or rejected as a spike."""
    if exclude_mask is not None:
        np.bitwise_or(flags, EXCLUDED, out=flags, where=exclude_mask.astype(np.bool_, copy=False))


def cast_estimates(estimates: Samples, dtype: np.dtype[np.generic]) -> Array:
    """Return `estimates` rounded and clipped to the range of `dtype`, so that integers never wrap."""
    if dtype == estimates.dtype:
        return estimates
    min_value, max_value = get_dtype_range(dtype)
    clipped_estimates = np.minimum(np.maximum(estimates, min_value), max_value)
    return clipped_estimates if dtype.kind == "f" else np.rint(clipped_estimates).astype(dtype)


@cache
def get_dtype_range(dtype: np.dtype[np.generic]) -> tuple[float, float]:
    if dtype.kind == "f":
        return float(np.finfo(dtype.name).min), float(np.finfo(dtype.name).max)
    bounds = np.iinfo(dtype.name)
    return float(bounds.min), math.floor(math.nextafter(bounds.max + 1, 0))  # float64 cannot represent 2**63 - 1
