"""Applies a profile's outlier filter to a complete array, outside its estimator.

Outliers are set to NaN only in a working copy. Only the search for spikes loads numba, so a file with nothing to fill
is screened for sentinels without it.
"""

from collections.abc import Sequence

import numpy as np

from streamer.estimators.outliers import series, surface
from streamer.estimators.outliers.sentinels import Sentinel
from streamer.profile import Profile
from streamer.types import Array, Mask, Samples

_FILTERS = {"series": series, "surface": surface}
_VALID_RANGE_MARGIN = 0.1  # a fraction of the range; sensors drift slightly past their declared limits


def make_working_copy(frames: Array, missing_mask: Mask) -> Samples:
    """Return `frames` in an estimator's input format: C-contiguous float64, with NaN at `missing_mask`."""
    samples = np.array(frames, np.float64, order="C")
    np.copyto(samples, np.nan, where=missing_mask)
    return samples


def mask_outliers(samples: Samples, profile: Profile) -> None:
    """Set the sentinels and spikes in `samples` to NaN."""
    mask_sentinels(samples, profile)
    mask_spikes(samples, profile)


def may_have_sentinels(chunks: Sequence[Array], profile: Profile, channel_count: int) -> bool:
    """Return False only if `mask_sentinels` would find nothing in `chunks`, the parts of an array with no gaps."""
    name = get_filter_name(profile, channel_count)
    return name is not None and _FILTERS[name].may_have_sentinels(chunks)


@np.errstate(over="ignore", invalid="ignore")  # the difference of two extreme floats overflows
def mask_sentinels(samples: Samples, profile: Profile) -> list[Sentinel]:
    """Set the probable no-data values in `samples` to NaN, and return them. Values far out of range are set too."""
    if not (samples.size and (name := get_filter_name(profile, samples.shape[1]))):
        return []
    for channels, spec in profile.get_channel_slices(samples.shape[1]):
        if spec.valid_range != (-np.inf, np.inf):
            _mask_out_of_range(samples[:, channels], *spec.valid_range)
    if name == "surface":
        return surface.mask_sentinels(samples)
    return series.mask_sentinels(samples, profile.infer_angle_periods(samples))


@np.errstate(over="ignore", invalid="ignore")
def mask_spikes(samples: Samples, profile: Profile) -> int:
    """Set to NaN the gross spikes in `samples`, or those that `despike` rejects if it is set. Return their count."""
    if not (samples.size and (name := get_filter_name(profile, samples.shape[1]))):
        return 0
    module = _FILTERS[name]
    threshold = module.DESPIKE_THRESHOLD if profile.despike else module.GROSS_THRESHOLD
    spike_mask = module.find_spikes(samples, profile.infer_angle_periods(samples), threshold)
    samples[spike_mask] = np.nan
    return int(np.count_nonzero(spike_mask))


def get_filter_name(profile: Profile, channel_count: int) -> str | None:
    """Return the outlier filter that `profile` applies, or None if it screens nothing."""
    traits = profile.get_traits(channel_count)
    return traits.outlier_filter if profile.despike or traits.screens_outliers else None


def _mask_out_of_range(samples: Samples, minimum: float, maximum: float) -> None:
    """Set to NaN the samples that are far outside a valid range. A range with one limit is as wide as the data in it."""
    width = maximum - minimum
    if np.isinf(width):
        inliers = samples[(samples >= minimum) & (samples <= maximum)]
        width = np.abs(inliers - (minimum if np.isfinite(minimum) else maximum)).max(initial=0)
    margin = _VALID_RANGE_MARGIN * width
    samples[(samples < minimum - margin) | (samples > maximum + margin)] = np.nan
