"""Measures accuracy on the user's data: holds out measured samples, and scores each profile against the baselines."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamer.errors import InputError, escape_text
from streamer.estimators import baselines, holdout
from streamer.files import Reader, open_parts, select_main_part
from streamer.jobs import ProgressCallback
from streamer.jobs.excerpt import ExcerptSelector
from streamer.jobs.profile_selection import check_channel_names, select_profile
from streamer.profile import SHARED_SETTINGS, Profile
from streamer.repair.offline import RepairedArrays, repair_excerpt, repair_frames
from streamer.repair.self_check import HoldoutSet
from streamer.types import Mask

HOLDOUT_PATTERNS = ("gaps", "frames", "runs", "scattered")

_BASELINES = {
    "hold": baselines.interpolate_hold,
    "linear": baselines.interpolate_linear,
    "spline": baselines.interpolate_spline,
}
_MAX_SERIES_CHANNELS = 32  # an array without metadata is also scored as a sensor series up to this width
_MAX_HOLDOUT_FRACTION = 0.5
_PAPER_MOSAIC_FRAMES = 20  # a one-channel mosaic; by default `paper` would treat a multichannel series as an image
_MIN_FILLED_FRACTION = 0.9  # a profile is scored only if it fills this much of what the preceding profiles filled

log = logging.getLogger(__name__)


class MethodScore(NamedTuple):
    method: str
    error: float
    coverage: float | None = None
    """The fraction of true values inside the 95% interval. None for a baseline, which has no interval."""


class EvaluationResult(NamedTuple):
    """Every method's score on the same held-out samples."""

    pattern_description: str
    sample_count: int
    profile_scores: list[MethodScore]
    baseline_scores: list[MethodScore]
    is_relative: bool
    """Whether errors are divided by each channel's standard deviation, as in `SelfCheck`."""

    def format_lines(self) -> list[str]:
        """Return a table of the scores, and a comparison of the best profile with the best baseline."""
        linear_error = next(score.error for score in self.baseline_scores if score.method == "linear")
        error_header, error_format = ("error / std", ".3%") if self.is_relative else ("RMS error", ".4g")
        lines = [
            f"{self.sample_count:,} measured samples were held out, {self.pattern_description}.",
            "",
            f"{'method':<10}{error_header:>16}{'/ linear':>11}{'in 95% interval':>18}",
        ]
        for method, error, coverage in self.profile_scores + self.baseline_scores:
            ratio_text = f"{error / linear_error:.2f}" if linear_error else ""
            coverage_text = "" if coverage is None else f"{coverage:.1%}"
            lines.append(f"{method:<10}{error:>16{error_format}}{ratio_text:>11}{coverage_text:>18}".rstrip())
        best_profile, best_baseline = (
            min(scores, key=lambda score: score.error) for scores in (self.profile_scores, self.baseline_scores)
        )
        comparison = (
            f"with {1 - best_profile.error / best_baseline.error:.0%} less error than {best_baseline.method}, "
            "the best baseline"
            if best_profile.error < best_baseline.error
            else f"but the {best_baseline.method} baseline has equal or lower error"
        )
        return [*lines, "", f"The best profile is {best_profile.method}, {comparison}."]


def evaluate_file(
    path: Path,
    *,
    profile: str | None = None,
    pattern: str | None = None,
    gap_length: int | None = None,
    holdout_fraction: float = holdout.HOLDOUT_FRACTION,
    seed: int = 0,
    read_options: dict[str, Any] | None = None,
    settings: dict[str, Any] | None = None,
    report_progress: ProgressCallback = lambda completed, total: None,
) -> EvaluationResult:
    """Score `profile`, or by default every applicable profile, on an excerpt of `path` of bounded size.

    The default `pattern` imitates the file's gaps. It holds out whole frames if the file has no gaps, or if
    `gap_length` is given.
    """
    if pattern not in (None, *HOLDOUT_PATTERNS):
        raise InputError(
            f'unknown --pattern "{escape_text(str(pattern))}": choose one of {", ".join(HOLDOUT_PATTERNS)}'
        )
    if not 0 < holdout_fraction <= _MAX_HOLDOUT_FRACTION:
        raise InputError(f"--share must be above 0 and at most {_MAX_HOLDOUT_FRACTION}, but is {holdout_fraction}")
    parts, settings = open_parts(path, **read_options or {}), settings or {}
    check_channel_names(parts, profile, settings)
    reader = select_main_part(parts)
    primary = select_profile(profile or reader.default_profile, reader.layout, settings)
    holdout_set = _create_holdout_set(reader, primary)
    draw_mask, pattern_description = _select_pattern(
        pattern, holdout_set, gap_length, holdout_fraction, np.random.default_rng(seed)
    )
    holdout_mask = holdout_set.draw_holdout_mask(draw_mask)

    # All profiles use the same `max_gap`, which by default is long enough for the requested `gap_length`.
    max_gap = settings.get("max_gap") or max(primary.get_max_gap(reader.layout.channel_count), 2 * (gap_length or 0))
    names = [profile] if profile else _list_candidates(primary, reader.default_profile, reader.layout.channel_count)
    results: dict[str, RepairedArrays] = {}
    scored_mask = holdout_mask
    for name in names:
        report_progress(len(results), len(names))
        is_paper_on_series = name == "paper" and name != primary.name and 1 not in holdout_set.traits.gap_axes
        defaults = {"mosaic": _PAPER_MOSAIC_FRAMES} if is_paper_on_series else {}
        overrides = {key: value for key, value in settings.items() if name == primary.name or key in SHARED_SETTINGS}
        candidate = select_profile(name, reader.layout, defaults | overrides | {"max_gap": max_gap})
        result, filled_mask = holdout_set.repair_holdout(partial(repair_excerpt, candidate), holdout_mask)
        min_filled_count = _MIN_FILLED_FRACTION * np.count_nonzero(scored_mask)
        if results and np.count_nonzero(scored_mask & filled_mask) < min_filled_count:
            log.info("profile %s is not scored, because it cannot fill the held-out gaps", name)
        else:
            results[name], scored_mask = result, scored_mask & filled_mask
    if not scored_mask.any():
        raise InputError(f"{path}: too few samples to hold out and fill; try --pattern scattered")
    return EvaluationResult(
        pattern_description,
        int(np.count_nonzero(scored_mask)),
        [
            MethodScore(
                name,
                holdout_set.compute_error(result.values[scored_mask], scored_mask),
                holdout_set.compute_coverage(result, scored_mask),
            )
            for name, result in results.items()
        ],
        [
            MethodScore(name, holdout_set.compute_baseline_error(method, holdout_mask, scored_mask))
            for name, method in _BASELINES.items()
        ],
        holdout_set.is_relative,
    )


def _create_holdout_set(reader: Reader, profile: Profile) -> HoldoutSet:
    """Return a hold-out set on the excerpt that best represents the file's gaps."""
    selector = ExcerptSelector(profile, reader.layout, reader.quantization_step)
    for _ in selector.scan_blocks(reader):
        pass
    block = selector.block
    assert block.flags is not None
    values = repair_frames(profile, block.samples, block.flags, block.times, series_ids=block.series_ids).values
    if not (block.flags == 0).any():
        raise InputError(f"{reader.path}: contains no measured sample to score against")
    return HoldoutSet(profile, values, block.flags, block.times, block.series_ids)


def _list_candidates(primary: Profile, format_profile: str | None, channel_count: int) -> list[str]:
    """Return the names of the applicable profiles, `primary` first. `format_profile` is the file format's default."""
    alternatives = list(primary.get_traits(channel_count).alternatives)
    if format_profile is None:  # a bare array may be a surface or a series
        alternatives = ["swath", "grid"] * (channel_count > 1) + ["sensors"] * (channel_count <= _MAX_SERIES_CHANNELS)
    return list(dict.fromkeys([primary.name, *alternatives, "paper"]))


def _select_pattern(
    name: str | None,
    holdout_set: HoldoutSet,
    gap_length: int | None,
    holdout_fraction: float,
    rng: np.random.Generator,
) -> tuple[Callable[[], Mask], str]:
    """Return a function that draws a hold-out mask in the pattern `name`, and a description of that pattern."""
    gap_mask = holdout_set.gap_mask
    name = name or ("gaps" if gap_mask.any() and gap_length is None else "frames")
    gap_length = gap_length or holdout_set.traits.typical_gap_frames
    if name == "gaps" and not gap_mask.any():
        raise InputError('the file has no gaps to imitate: choose a --pattern other than "gaps"')
    return {
        "gaps": (
            lambda: holdout.make_gap_pattern_mask(gap_mask, rng, holdout_set.traits.gap_axes, holdout_fraction),
            "in a pattern copied from and adjacent to the file's gaps",
        ),
        "frames": (
            lambda: holdout.make_frame_mask(gap_mask.shape, rng, gap_length, holdout_fraction),
            f"in runs of {gap_length:,} whole frames",
        ),
        "runs": (
            lambda: holdout.make_run_mask(gap_mask.shape, rng, gap_length, holdout_fraction),
            f"in runs of {gap_length:,} in each channel",
        ),
        "scattered": (
            lambda: holdout.make_scattered_mask(gap_mask.shape, rng, holdout_fraction),
            "independently at random",
        ),
    }[name]
