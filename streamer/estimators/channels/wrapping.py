"""Detects channels that wrap, such as headings and sequence numbers, so that a fill follows the shorter arc."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamer.types import ChannelSpec, Mask, Samples

WRAP_REASON = "it wraps in the data"

_DEGREES, _CENTIDEGREES, _RADIANS = 360.0, 36000.0, math.tau
_ANGLE_PERIODS = _RADIANS, _DEGREES, 10 * _DEGREES, _CENTIDEGREES
_MIN_MODULUS = 10
_RANGE_TOLERANCE = 1e-3  # fraction of a period, so that π rounded to 3.142 is still in range
_MIN_WRAP_TURNS = 0.75  # the size of a step that may be a wrap; a step of over half that size is evidence against one
_MAX_WRAP_RATIO = 3.0  # of a wrapped step to the distance that the channel moves in that time

_PERIOD_BY_UNIT = dict.fromkeys(("cdeg", "centidegree", "centidegrees"), _CENTIDEGREES)
_PERIOD_BY_UNIT |= dict.fromkeys(("deg", "degs", "degree", "degrees", "°"), _DEGREES)
_PERIOD_BY_UNIT |= dict.fromkeys(("rad", "rads", "radian", "radians"), _RADIANS)
_START_TURNS_BY_NAME: dict[str, float | None] = {
    **dict.fromkeys(("heading", "hdg", "course", "cog", "bearing", "azimuth", "direction", "dir", "compass"), 0.0),
    **dict.fromkeys(("longitude", "lon", "lng"), -0.5),
    **dict.fromkeys(("yaw", "roll", "angle", "phase"), None),
}
# Rates, uncertainties and temperatures are named like angles, but do not wrap.
_NON_ANGLE_WORDS = {"rate", "per", "s", "sec", "std", "error", "accuracy", "flag", "celsius", "temp", "temperature"}
_TEMPERATURE_UNIT = re.compile(r"(°|deg|degrees?)[ _]?[CFK]\b")


class Wrapping(NamedTuple):
    """The interval in which a channel wraps."""

    period: float
    lower_bound: float | None
    """None if it is not yet known whether the interval starts at 0 or is centred on 0."""
    reason: str
    """The evidence for it, as a clause."""

    def mark_out_of_range(self, values: Samples) -> Mask:
        offsets = (values - (self.lower_bound or 0.0)) / self.period
        return (offsets < -_RANGE_TOLERANCE) | (offsets > 1 + _RANGE_TOLERANCE)

    def wrap_values(self, values: Samples) -> Samples:
        if self.lower_bound is None:
            return values
        offsets = (values - self.lower_bound) % self.period  # the remainder of -1e-20 rounds up to `period`
        return self.lower_bound + np.where(offsets == self.period, 0, offsets)


def wrap_differences(differences: Samples, period: float) -> Samples:
    """Return `differences` wrapped to within half a `period` of 0."""
    return differences - period * np.rint(differences / period)


def infer_wrapping(spec: ChannelSpec, values: Samples, intervals: Samples, may_count: bool) -> Wrapping | None:
    """Return the wrapping of a channel, given its observed `values` and the `intervals` between them, or None.

    A declared period or unit takes precedence, then wraps in the data, and then the channel's name. `may_count` allows
    the moduli of integer counters. A small range is no evidence of radians.
    """
    if spec.period == 0 or (spec.type not in (None, "angle", "counter") and not spec.period) or not len(values):
        return None
    unit_period, is_named, start_turns = _parse_labels(spec.name, spec.unit)
    if spec.period:
        return _fit_range(values, spec.period, 0.0, "its period is declared")
    if unit_period:
        return _fit_range(values, unit_period, start_turns, "its unit is angular")
    may_be_angle = spec.type == "angle" or (spec.type is None and not spec.unit.strip(" 1-"))
    minimum, maximum = float(values.min()), float(values.max())
    for period in _list_periods(maximum - minimum, may_be_angle, may_count):
        lower_bound, tolerance = -period / 2 * (minimum < -_RANGE_TOLERANCE * period), _RANGE_TOLERANCE * period
        is_in_range = lower_bound - tolerance <= minimum and maximum <= lower_bound + period + tolerance
        if is_in_range and _has_wraps(np.diff(values), intervals, period):
            return Wrapping(period, lower_bound + 0.0, WRAP_REASON)
    # Any other modulus is the range itself, so a reset inside a gap would always look like a wrap.
    if may_count and (modulus := maximum - minimum + 1) >= _MIN_MODULUS:
        steps = np.diff(values)
        if (np.abs(steps[intervals < 2]) == modulus - 1).any() and _has_wraps(steps, intervals, modulus):
            return Wrapping(modulus, minimum, WRAP_REASON)
    if (is_named or spec.type == "angle") and max(maximum, -minimum) > (1 + _RANGE_TOLERANCE) * _RADIANS:
        reason = "its type is declared" if spec.type else "it is named like one"
        return _fit_range(values, _DEGREES, start_turns, reason) or (
            _fit_range(values, _CENTIDEGREES, start_turns, reason) if maximum > 10 * _DEGREES else None
        )
    return None


@lru_cache(4096)
def _parse_labels(name: str, unit: str) -> tuple[float | None, bool, float | None]:
    """Return the period of the unit, whether the name is an angle's, and the usual start of that angle's range."""
    name_words, unit_words = _split_words(name), _split_words(unit)
    if (name_words | unit_words) & _NON_ANGLE_WORDS or _TEMPERATURE_UNIT.search(f"{name} {unit}"):
        return None, False, None
    periods = [period for word, period in _PERIOD_BY_UNIT.items() if word in (unit_words or name_words)]
    starts = [start for word, start in _START_TURNS_BY_NAME.items() if word in name_words]
    return next(iter(periods), None), bool(starts) and not unit_words, next(iter(starts), None)


def _split_words(text: str) -> set[str]:
    return {word.lower() for word in re.findall(r"°|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)}


def _list_periods(span: float, may_be_angle: bool, may_count: bool) -> list[float]:
    """Return the conventional periods that values `span` apart could wrap at: an angle's, or a power of 2 or 10."""
    periods = list(_ANGLE_PERIODS) if may_be_angle else []
    if may_count and _MIN_MODULUS <= span + 1 <= 2**64:
        periods += [2.0 ** math.ceil(math.log2(span + 1)), 10.0 ** math.ceil(math.log10(span + 1))]
    return [period for period in periods if span > _MIN_WRAP_TURNS * period]


def _has_wraps(steps: Samples, intervals: Samples, period: float) -> bool:
    """Return whether most of the large `steps` become ordinary steps when they are wrapped at `period`."""
    if len(steps) < 2 or max(steps.max(), -steps.min()) <= _MIN_WRAP_TURNS * period:
        return False
    large_indices = np.flatnonzero(np.abs(steps) > _MIN_WRAP_TURNS / 2 * period)
    speeds = np.abs(wrap_differences(steps, period)) / np.maximum(intervals, 1)
    padded_speeds = np.pad(speeds, 2)
    local_speeds = padded_speeds[large_indices + np.array([[0], [1], [3], [4]])].max(axis=0)
    typical_speeds = np.maximum(local_speeds, np.quantile(speeds, 0.9, method="lower"))
    # Over a long gap, the channel could have moved that far without wrapping.
    is_informative = (intervals[large_indices] < 2) | (typical_speeds * intervals[large_indices] < period / 4)
    is_wrap = (np.abs(steps[large_indices]) > _MIN_WRAP_TURNS * period) & (
        speeds[large_indices] <= _MAX_WRAP_RATIO * typical_speeds
    )
    return bool(np.count_nonzero(is_wrap & is_informative) > np.count_nonzero(~is_wrap & is_informative))


def _fit_range(values: Samples, period: float, start_turns: float | None, reason: str) -> Wrapping | None:
    """Return the range of `period` that contains `values`, or None if there is none, as when they are unwrapped.

    `start_turns`, the lower bound in periods, applies only if the values do not determine it.
    """
    unsigned_count, signed_count = (
        _count_sentinels(values, Wrapping(period, lower_bound, reason)) for lower_bound in (0.0, -period / 2)
    )
    if unsigned_count == signed_count == math.inf:
        return None
    start_turns = 0.0 if unsigned_count < signed_count else -0.5 if signed_count < unsigned_count else start_turns
    return Wrapping(period, None if start_turns is None else start_turns * period, reason)


def _count_sentinels(values: Samples, wrapping: Wrapping) -> float:
    """Return the number of out-of-range values, or infinity unless all could be sentinels, such as -1 and 9999."""
    if not len(outliers := values[wrapping.mark_out_of_range(values)]):
        return 0
    is_two_valued = ((outliers == outliers.min()) | (outliers == outliers.max())).all()
    return len(outliers) if is_two_valued and 2 * len(outliers) < len(values) else math.inf
