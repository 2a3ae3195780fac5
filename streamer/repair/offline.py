"""Repairs a complete array: screens it, applies the gap rule, calls the profile's estimator and merges its fills.

The estimator's working copy is reused as the output if the dtype allows, so that a large array is copied only once.
"""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamer.containers import arrays
from streamer.errors import InputError
from streamer.estimators import baselines
from streamer.estimators.kernel import limit_blas_threads
from streamer.estimators.outliers import screening
from streamer.flags import EXCLUDED, FILLED, REJECTED, UNFILLED
from streamer.profile import ChannelNote, Estimate, Profile, Spectrum
from streamer.repair.gaps import GapRule
from streamer.repair.guard import RangeGuard
from streamer.repair.merge import merge_fills, pop_excluded_mask, select_valid_fills
from streamer.repair.positions import compute_positions, convert_max_gap
from streamer.repair.rates import describe_rates
from streamer.types import Array, Flags, Mask, Samples


class RepairedArrays(NamedTuple):
    values: Array
    flags: Flags
    std: Samples
    compute_spectrum: Callable[[], Spectrum] | None = None
    """As in `Estimate`. None if no model was fitted."""
    excluded_mask: Mask | None = None
    """The empty cells that were never samples, if there are any."""
    notes: Sequence[ChannelNote] = ()


def repair_frames(
    profile: Profile,
    frames: Array,
    flags: Flags,
    times: Samples | None = None,
    measurement_std: Array | None = None,
    series_ids: Array | None = None,
) -> RepairedArrays:
    """Return the repaired `frames` and their standard deviations.

    `flags` comes from `arrays.compute_initial_flags`, and is updated in place. The frames that share one of
    `series_ids` are a separate series, whether or not they are consecutive.
    """
    if series_ids is None:
        return repair_series(convert_max_gap(profile, times), frames, flags, compute_positions(times), measurement_std)
    values, std, excluded_mask = np.empty(frames.shape, frames.dtype), np.empty(frames.shape), flags & EXCLUDED > 0
    compute_spectrum, notes = None, dict[ChannelNote, None]()
    for indices in split_series(series_ids):
        series_times = None if times is None else times[indices]
        series_profile, positions = convert_max_gap(profile, series_times), compute_positions(series_times)
        series_std = None if measurement_std is None else measurement_std[indices]
        result = repair_series(series_profile, frames[indices], flags[indices], positions, series_std)
        values[indices], flags[indices], std[indices] = result[:3]
        excluded_mask[indices] = False if result.excluded_mask is None else result.excluded_mask
        compute_spectrum = compute_spectrum or result.compute_spectrum
        notes |= dict.fromkeys(result.notes)
    return RepairedArrays(values, flags, std, compute_spectrum, excluded_mask, list(notes))


def split_series(series_ids: Array) -> list[Array]:
    """Return the frame indices of each series, in ascending order."""
    sorted_indices = np.argsort(series_ids, kind="stable")
    return np.split(sorted_indices, np.flatnonzero(np.diff(series_ids[sorted_indices])) + 1)


def repair_series(
    profile: Profile, frames: Array, flags: Flags, positions: Samples | None, measurement_std: Array | None
) -> RepairedArrays:
    """Implement `repair_frames` for one series."""
    if profile.despike:
        _reject_outliers(profile, frames, flags)
    if not np.count_nonzero(flags):
        return RepairedArrays(np.array(frames, order="C"), flags, np.zeros(frames.shape))
    flags[flags & (EXCLUDED | UNFILLED) == EXCLUDED] ^= EXCLUDED  # an exclusion mask also covers samples with values
    measurement_std = None if measurement_std is None else np.broadcast_to(measurement_std, frames.shape)
    fill_mask, between_mask = apply_gap_rule(profile, flags, positions)
    excluded_mask = pop_excluded_mask(flags, between_mask)
    compute_spectrum, notes = None, describe_rates(between_mask)
    if fill_mask.any():
        samples = screening.make_working_copy(frames, flags & (UNFILLED | FILLED) > 0)
        screening.mask_sentinels(samples, profile)
        guard = RangeGuard(profile, frames.shape[1], len(frames))
        guard.push_frames(samples)
        estimate = _estimate_missing(profile, samples, fill_mask, positions, measurement_std)
        fill_mask, fill_notes = select_valid_fills(estimate, fill_mask, profile, guard, frames.dtype)
        assert estimate.std is not None
        std, compute_spectrum, notes = estimate.std, estimate.compute_spectrum, notes + fill_notes
        np.copyto(std, 0.0, where=~fill_mask)
        fills = samples[fill_mask]
        values = samples if frames.dtype == samples.dtype else np.empty(frames.shape, frames.dtype)
        del samples, estimate
        values[...] = frames
    else:
        std, fills, values = np.zeros(frames.shape), np.empty(0), np.array(frames, order="C")
    np.copyto(std, np.nan if measurement_std is None else measurement_std, where=flags & FILLED > 0)
    np.copyto(std, np.nan, where=merge_fills(values, flags, fills, fill_mask, profile.get_traits(frames.shape[1])))
    return RepairedArrays(values, flags, std, compute_spectrum, excluded_mask, notes)


def repair_excerpt(profile: Profile, samples: Samples, times: Samples | None) -> RepairedArrays:
    """Fill the NaNs in `samples`, with `despike` disabled."""
    profile = copy.replace(profile, despike=False)
    flags = arrays.compute_initial_flags(samples, None, None, profile)
    return repair_frames(profile, samples, flags, times)


def _reject_outliers(profile: Profile, frames: Array, flags: Flags) -> None:
    if not profile.get_traits(frames.shape[1]).outlier_filter:
        raise InputError(f"despike is not supported by the {profile.name} profile: a spike may be part of the signal")
    missing_mask = flags & (UNFILLED | FILLED) > 0
    samples = screening.make_working_copy(frames, missing_mask)
    screening.mask_outliers(samples, profile)
    flags[np.isnan(samples) & ~missing_mask & (flags < EXCLUDED)] = REJECTED | UNFILLED


def apply_gap_rule(profile: Profile, flags: Flags, positions: Samples | None) -> tuple[Mask, Mask | None]:
    """Return the samples of one complete series that may be filled, and those between a slower channel's samples."""
    if (flags & (UNFILLED | FILLED)).all() or not (flags & (UNFILLED | EXCLUDED) == UNFILLED).any():
        return np.zeros(flags.shape, np.bool_), None
    gap_rule = GapRule(profile, flags.shape[1])
    positions = np.arange(float(len(flags))) if positions is None else positions
    gap_rule.learn_rates(flags, positions)
    return gap_rule.classify_samples(flags, positions, len(flags), is_ended=True)


def _estimate_missing(
    profile: Profile, samples: Samples, fill_mask: Mask, positions: Samples | None, measurement_std: Array | None
) -> Estimate:
    """Write estimates into `samples`, and return them. `measurement_std` is added to their `std` in quadrature."""
    interpolated_std = None
    if measurement_std is not None:
        observed_mask = np.isfinite(samples) & np.isfinite(measurement_std)
        gap_axes = profile.get_traits(samples.shape[1]).gap_axes
        interpolated_std = np.nan_to_num(
            baselines.interpolate_along_axes(
                baselines.interpolate_linear, measurement_std, observed_mask, fill_mask, positions, gap_axes
            )[-1]
        )
    with limit_blas_threads():
        estimate = profile.estimate_missing(samples, fill_mask, positions)
    if estimate.std is not None and interpolated_std is not None:
        estimate.std[fill_mask] = np.hypot(estimate.std[fill_mask], interpolated_std)
    return estimate
