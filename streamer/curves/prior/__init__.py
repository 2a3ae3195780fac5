"""The empirical prior that both methods use, fitted to a set of training curves.

Curves are modelled at `nodes`. If too few are complete, `imputation` completes fragments under a smooth `covariance`.
`smoothing` separates signal from noise, and `registration` and `elastic` separate amplitude from phase.

Users pickle priors, so `Prior`, `Smoother`, `Amplitudes` and `Components` keep their names, modules and attributes.
"""

from functools import cached_property

import numpy as np

from streamer.curves.prior.elastic import Amplitudes
from streamer.curves.prior.imputation import impute_fragments
from streamer.curves.prior.nodes import downsample_to_nodes
from streamer.curves.prior.registration import resample_linear
from streamer.curves.prior.smoothing import choose_smoother
from streamer.errors import InputError
from streamer.types import Array, Mask, Samples

MIN_CURVES = MIN_POINTS = 5
_SUFFICIENT_CURVES = 30
"""With this many complete curves, fragments add little to the training set."""
_MAX_TRAINING_CURVES = 240
"""More training curves increase the run time for little gain in accuracy."""
_OUTLIER_RATIO = 10
"""A curve is an outlier if its distance from the median curve exceeds this multiple of the 90th percentile."""


class Prior:
    """The prior fitted to the `curves` on `grid` that are not in `outlier_mask`. Pass it to `estimate` to reuse it.

    Internally, curves are stored at the nodes as (value - `level`) / `scale`, so that no result depends on their unit.
    """

    def __init__(self, curves: Samples, grid: Samples, outlier_mask: Mask, rng: np.random.Generator) -> None:
        curves = np.where(outlier_mask[:, None], np.nan, curves)
        self.grid, self.covered = grid, ~np.isnan(curves).all(axis=0)
        """`covered` masks the grid points at which some curve has a value. No other point can be estimated."""
        nonempty_count = np.count_nonzero(~np.isnan(curves).all(axis=1))
        if nonempty_count < MIN_CURVES:
            raise InputError(f"{nonempty_count} curves have values, and {MIN_CURVES} are needed to fit a prior")
        if self.covered.sum() < MIN_POINTS:
            raise InputError(f"the curves have values at {self.covered.sum()} points, and {MIN_POINTS} are needed")

        curves, points = downsample_to_nodes(curves[:, self.covered]), grid[self.covered]
        nodes = np.interp(np.linspace(0, len(points) - 1, curves.shape[1]), np.arange(len(points)), points)
        self.nodes = (nodes - nodes[0]) / np.ptp(nodes)
        self.rows = _select_training_rows(curves, rng)
        """The row indices of the training curves."""
        self.known = ~np.isnan(curves[self.rows])
        """(training curves, nodes): the mask of values that are observed, not imputed."""
        self.level = np.nanmean(curves)
        # Identical curves have no pointwise variance, so their scale comes from their shape or their rounding error.
        scales = np.sqrt(np.nanvar(curves, axis=0).mean()), 1e-4 * np.nanstd(curves), 1e-12 * abs(self.level)
        self.scale = max(scales) or 1.0
        self.curves = (curves[self.rows] - self.level) / self.scale
        if not self.known.all():
            self.curves = impute_fragments(self.nodes, self.curves, rng)
        self.smoother = choose_smoother(self.nodes, self.curves)

    @cached_property
    def amplitudes(self) -> Amplitudes:
        return Amplitudes(self.smoother.smooth_curves(self.curves))

    def convert_to_nodes(self, curves: Samples) -> Samples:
        """Return `curves`, which are on the grid and in the caller's unit, at the nodes and standardised."""
        return (downsample_to_nodes(curves[:, self.covered]) - self.level) / self.scale

    def convert_to_grid(self, curves: Samples) -> Samples:
        """Invert `convert_to_nodes`, for complete `curves` at any number of uniformly spaced positions."""
        return self.level + self.scale * self.interpolate_to_grid(curves)

    def interpolate_to_grid(self, rows: Samples) -> Samples:
        """Interpolate `rows` from uniformly spaced positions to the grid, with NaN at points that are not covered."""
        grid_rows = np.full((len(rows), len(self.grid)), np.nan)
        grid_rows[:, self.covered] = resample_linear(rows, np.linspace(0, 1, self.covered.sum()))
        return grid_rows


def find_outlier_curves(curves: Samples) -> Mask:
    """Return the mask of `curves` with a gross spike or an undeclared no-data value.

    One such curve in the training set would widen the band of every other curve.
    """
    covered_curves = curves[:, ~np.isnan(curves).all(axis=0)]
    distances = np.nanmax(np.abs(covered_curves - np.nanmedian(covered_curves, axis=0)), axis=1, initial=0.0)
    if np.count_nonzero(distances) <= MIN_CURVES:
        return np.zeros(len(curves), np.bool_)
    return distances > _OUTLIER_RATIO * np.quantile(distances[distances > 0], 0.9, method="lower")


def _select_training_rows(curves: Samples, rng: np.random.Generator) -> Array:
    """Return the row indices of the complete `curves` and, if those are too few, of the fragments too."""
    value_counts = np.count_nonzero(~np.isnan(curves), axis=1)
    complete_count, nonempty_count = np.count_nonzero(value_counts == curves.shape[1]), np.count_nonzero(value_counts)
    is_sufficient = complete_count >= _SUFFICIENT_CURVES or complete_count >= max(MIN_CURVES, nonempty_count / 3)
    shuffled_rows = rng.permutation(len(curves))
    ordered_rows = shuffled_rows[
        np.lexsort((value_counts[shuffled_rows] == 0, value_counts[shuffled_rows] < curves.shape[1]))
    ]
    return np.sort(ordered_rows[: min(complete_count if is_sufficient else nonempty_count, _MAX_TRAINING_CURVES)])
