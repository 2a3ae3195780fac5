"""Infers the set of values that a channel can take, and projects fills onto it."""

import math
from typing import NamedTuple

import numpy as np

from streamer.estimators.channels.wrapping import WRAP_REASON, Wrapping, infer_wrapping
from streamer.types import Array, ChannelSpec, ChannelType, Mask, Samples

_PROBE_COUNT = 128  # values that are tested first, so that a continuous channel is recognised without a full pass
_MIN_INTEGER_COUNT = 8  # fewer floats may be whole numbers by chance
_MAX_LEVEL_COUNT, _MIN_SAMPLES_PER_LEVEL = 64, 3
_MAX_CHANGE_FRACTION, _MAX_CODE_CHANGE_FRACTION = 0.2, 0.5  # of the steps of a categorical channel
_MAX_HELD_CHANGE_FRACTION = 0.25  # of the steps of a channel that holds its value
# With more levels, a piecewise constant channel is a quantised measurement, unless it jumps between distant ones.
_MAX_FRACTIONAL_LEVELS, _MAX_CONSECUTIVE_LEVELS = 4, 8
_MIN_SETTING_STEP = 1.5  # in multiples of the smallest level spacing
_MIN_SATURATED_COUNT, _SATURATION_RATIO = 3, 2  # samples at a bound, and their ratio to those at the next value
_TYPE_PHRASES = {
    "angle": "an angle",
    "categorical": "categorical",
    "counter": "a counter",
    "quaternion": "a quaternion",
}


class ChannelModel(NamedTuple):
    """A channel's type, and the values that it can take."""

    type: ChannelType = "continuous"
    reason: str = ""
    """The evidence for `type`, as a clause. It is empty if there is nothing to report."""
    wrapping: Wrapping | None = None
    is_integer: bool = False
    levels: Samples | None = None
    """The sorted values of a channel that has only a few."""
    bounds: tuple[float, float] = (-math.inf, math.inf)

    def describe_type(self) -> str:
        """Return the note for the user. It is meaningful only if there is a `reason`."""
        action = "never filled" if self.type == "ignore" else f"treated as {_TYPE_PHRASES.get(self.type)}"
        return f"{action}, because {self.reason}"

    def project_values(self, values: Samples) -> Samples:
        """Return the nearest values that the channel can take."""
        values = values.clip(*self.bounds)
        if self.levels is not None:
            nearest_levels = self.levels[np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, values)]
            values = np.where(np.isnan(values), np.nan, nearest_levels)
        elif self.is_integer:
            values = np.rint(values) + 0.0  # -0.0 becomes 0
        return self.wrapping.wrap_values(values) if self.wrapping else values


def infer_model(spec: ChannelSpec, values: Samples, intervals: Samples, is_series: bool = True) -> ChannelModel:
    """Return the model of a channel, given its observed `values` and the `intervals` between them, in frames.

    A surface is one channel, which is never a counter and is not rounded unless it has few levels.
    """
    if spec.type == "ignore":
        return ChannelModel("ignore", "it is a validity field" if spec.dtype == np.bool_ else "its type is declared")
    if not len(values) or spec.type == "quaternion":
        return ChannelModel()
    is_whole = _is_whole(values[:_PROBE_COUNT]) and _is_whole(values)
    levels = None if spec.type == "continuous" else _find_levels(values)
    if spec.type == "categorical" or spec.dtype == np.bool_:
        return ChannelModel(
            "categorical", "its type is declared" if spec.type else "it is boolean", levels=np.unique(values)
        )
    if spec.type is None and not spec.period and levels is not None and _is_categorical(values, levels, is_whole):
        return ChannelModel("categorical", "it switches between a few values" * (len(levels) > 1), levels=levels)
    is_integer = is_series and is_whole and (spec.dtype is not None or len(values) >= _MIN_INTEGER_COUNT)
    is_integer &= spec.type != "continuous"
    is_code = levels is not None and _is_sparse(levels)
    wrapping = infer_wrapping(spec, values, intervals, may_count=is_integer and not is_code)
    if spec.type == "counter" or (is_integer and spec.type is None and _is_counting(values, wrapping)):
        return ChannelModel("counter", "its type is declared" if spec.type else "it only counts up", wrapping, is_whole)
    if wrapping:
        return ChannelModel("angle", wrapping.reason, wrapping, is_integer)
    minimum, maximum = (
        _find_bound(values, spec.valid_range[0], np.minimum),
        _find_bound(values, spec.valid_range[1], np.maximum),
    )
    is_discrete = levels is not None and len(values) >= _MIN_INTEGER_COUNT and (is_whole or len(levels) == 2)
    return ChannelModel(is_integer=is_integer, levels=levels if is_discrete else None, bounds=(minimum, maximum))


def estimate_hold_std(values: Samples, distances: Array) -> Samples:
    """Return the standard deviation of holding one of the categorical `values` for `distances` frames.

    One change is assumed beyond those observed, since a channel that has been constant is not certain to stay so.
    """
    prior_step = np.ptp(values) or 10.0 ** -len(np.format_float_positional(values[0]).partition(".")[2])
    return np.sqrt(distances * (np.sum(np.diff(values) ** 2) + prior_step**2) / (len(values) + 1))


def estimate_step_std(values: Samples, rises: Samples, distances: Array, is_integer: bool) -> Samples | float:
    """Return the minimum standard deviation of fills in a channel that moves in steps, or 0 for any other channel.

    An estimator sees no noise where such a channel is constant or exactly linear. One unobserved step is assumed, and
    the steps that make up each gap's entry in `rises` may be anywhere in it. `distances` are to the gap's two sides.
    """
    steps = np.abs(np.diff(values))
    changes = steps[steps > 0]
    is_held = 0 < len(changes) < _MAX_HELD_CHANGE_FRACTION * len(steps)
    if not (is_held or is_integer):
        return 0.0
    weights = 1 / distances
    variances = (1.0 if is_integer else changes.min() ** 2) / weights.sum(axis=0) / (len(values) + 1)
    if is_held:
        rises = np.nan_to_num(np.abs(rises))
        variances += rises * np.minimum(rises, np.median(changes)) * weights.prod(axis=0) / weights.sum(axis=0) ** 2
    return np.sqrt(variances)


def _is_whole(values: Samples) -> bool:
    return bool((values == np.floor(values)).all())


def _find_levels(values: Samples) -> Samples | None:
    """Return the distinct `values` if there are few and they recur, or None."""
    if len(set(values[:: max(len(values) // _PROBE_COUNT, 1)].tolist())) > _MAX_LEVEL_COUNT:
        return None
    levels = np.unique(values)
    return levels if len(levels) <= max(min(_MAX_LEVEL_COUNT, len(values) // _MIN_SAMPLES_PER_LEVEL), 1) else None


def _is_sparse(levels: Samples) -> bool:
    """Return whether most integers in the range of `levels` never occur, as with codes."""
    return bool(2 * len(levels) < levels[-1] - levels[0])


def _is_categorical(values: Samples, levels: Samples, is_whole: bool) -> bool:
    steps = np.abs(np.diff(values))
    max_fraction = _MAX_CODE_CHANGE_FRACTION if is_whole and _is_sparse(levels) else _MAX_CHANGE_FRACTION
    if len(changes := steps[steps > 0]) > max_fraction * len(steps):
        return False
    if len(levels) <= (_MAX_CONSECUTIVE_LEVELS if is_whole else _MAX_FRACTIONAL_LEVELS):
        return True
    if np.median(np.diff(np.flatnonzero(steps))) < 2:  # only a bound is held, as 0 is by a rain gauge
        return False
    if is_whole:
        return bool(np.median(changes) > 1)
    # A measurement that is repeated until its next update has more levels, and seldom returns to one.
    is_setting = len(levels) <= min(_MAX_CONSECUTIVE_LEVELS, len(changes))
    return is_setting and bool(np.median(changes) > _MIN_SETTING_STEP * np.diff(levels).min())


def _is_counting(values: Samples, wrapping: Wrapping | None) -> bool:
    """Return whether `values` rise, and fall only by wrapping or by a reset to near their minimum."""
    if wrapping and wrapping.reason != WRAP_REASON:
        return False
    steps = np.diff(values)
    fall_mask: Mask = steps < 0
    return bool(
        np.count_nonzero(steps > 0) >= _MIN_INTEGER_COUNT * max(int(np.count_nonzero(fall_mask)), 0.5)
        and (-steps[fall_mask] > values[1:][fall_mask] - values.min()).all()
    )


def _find_bound(values: Samples, declared_bound: float, extremum: np.ufunc) -> float:
    """Return the `extremum` of `values` if they saturate at it, or else `declared_bound`, unless they exceed that."""
    extreme_mask = values == (extreme := float(extremum.reduce(values)))
    if (extreme_count := np.count_nonzero(extreme_mask)) >= _MIN_SATURATED_COUNT:
        others = values[~extreme_mask]
        if not len(others) or extreme_count >= _SATURATION_RATIO * np.count_nonzero(others == extremum.reduce(others)):
            return extreme
    return declared_bound if extremum(extreme, declared_bound) == declared_bound else extremum(-math.inf, math.inf)
