"""The result of `estimate`: the posterior at the nodes, converted to the caller's grid and unit."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamer.curves.mixture import EnsemblePosterior
from streamer.curves.paper import MAX_RHAT, McmcPosterior
from streamer.curves.preprocessing import GriddedCurves
from streamer.curves.prior import Prior
from streamer.curves.prior.elastic import Draws
from streamer.curves.prior.nodes import estimate_detail
from streamer.estimators.kernel import limit_blas_threads
from streamer.flags import FILLED, UNFILLED
from streamer.types import Z_SCORE_95, Flags, Mask, Samples


class Curve(NamedTuple):
    """One curve at increasing points: its input points, and the grid points in its gaps.

    `value` is the input value, or NaN where it is missing.
    """

    t: Samples
    value: Samples
    mean: Samples
    lower: Samples
    upper: Samples
    flag: Flags


class Fit:
    """The estimated curves. `mean`, `lower`, `upper` and `flags` are (curves, points), at the points of `grid`.

    `mean` is the denoised curve. `lower` and `upper` bound the 95% predictive interval of a measurement with the
    training curves' noise. At a point that no training curve covers, all three are NaN and a missing value is UNFILLED.
    """

    def __init__(
        self,
        gridded_curves: GriddedCurves,
        prior: Prior,
        node_curves: Samples,
        posterior: EnsemblePosterior | McmcPosterior | None,
        draw_count: int,
        seed: int,
    ) -> None:
        self._gridded_curves, self._posterior, self._draw_count, self._seed = (
            gridded_curves,
            posterior,
            draw_count,
            seed,
        )
        self.prior, self.grid = prior, gridded_curves.grid[gridded_curves.output_columns]
        fragment_mask = np.isnan(node_curves).any(axis=1)
        self._fragment_indices = np.where(fragment_mask, np.cumsum(fragment_mask) - 1, -1)
        self._node_means = prior.smoother.denoise_curves(node_curves)
        half_widths = np.tile(Z_SCORE_95 * np.sqrt(prior.smoother.predictive_variance), (2, len(node_curves), 1))
        if posterior:
            self._node_means[fragment_mask] = posterior.mean
            half_widths[:, fragment_mask] = posterior.mean - posterior.lower, posterior.upper - posterior.mean
        self._band = _compute_band(gridded_curves, prior, self._node_means, half_widths)
        self.mean, self.lower, self.upper = self._band[:, :, gridded_curves.output_columns]
        observed_masks = [
            np.isin(self.grid, points[~np.isnan(values)]) for points, values in gridded_curves.measured_curves
        ]
        self.flags = _compute_flags(np.array(observed_masks), self.mean)
        self.rhat, self.ess = np.full((2, len(node_curves)), np.nan)
        """Each curve's maximum R-hat and minimum effective sample size over its nodes. NaN where no chain was run."""
        if isinstance(posterior, McmcPosterior):
            self.rhat[fragment_mask], self.ess[fragment_mask] = posterior.rhat.max(axis=1), posterior.ess.min(axis=1)

    @property
    def mixed(self) -> bool:
        """Whether the chains of every curve have converged: no R-hat is `MAX_RHAT` or more."""
        return not (self.rhat >= MAX_RHAT).any()

    @cached_property
    def draws(self) -> Samples:
        """(curves, draws, points): joint posterior draws of each noise-free curve, computed on first access."""
        draws = np.empty((len(self.mean), self._draw_count, len(self.grid)))
        with limit_blas_threads():
            for row in range(len(draws)):
                draws[row] = self._convert_draws_to_grid(row, self._draw_curves(row))
        return draws

    @property
    def amplitude(self) -> Samples:
        """The amplitude of each draw: the draw with its features at their mean positions in the training curves."""
        return self._amplitude_and_phase[0]

    @property
    def phase(self) -> Samples:
        """The warp of each draw, in the grid's unit, such that draw(t) = amplitude(phase(t))."""
        return self._amplitude_and_phase[1]

    def sample(self, row: int) -> Draws:
        """Return the `draws`, `amplitude` and `phase` of curve `row`, without computing those of the other curves."""
        prior, row, columns = self.prior, range(len(self.mean))[row], self._gridded_curves.output_columns
        with limit_blas_threads():
            if self._posterior and self._fragment_indices[row] >= 0:
                draws = self._posterior.draw_decomposed(
                    self._fragment_indices[row], self._draw_count, self._create_rng(row)
                )
            else:
                draws = prior.amplitudes.decompose_curves(self._draw_curves(row))
        points = prior.grid[prior.covered]
        phase = np.interp(prior.interpolate_to_grid(draws.phase), np.linspace(0, 1, len(points)), points)
        return Draws(
            self._convert_draws_to_grid(row, draws.curve),
            prior.convert_to_grid(draws.amplitude)[:, columns],
            phase[:, columns],
        )

    def curve(self, row: int) -> Curve:
        """Return curve `row` with all its measurements unchanged, including those between grid points."""
        grid, (points, values) = self._gridded_curves.grid, self._gridded_curves.measured_curves[row]
        gap_points = np.setdiff1d(grid[np.isnan(self._gridded_curves.curves[row])], points)
        order = np.argsort(np.r_[points, gap_points], kind="stable")
        t, value = np.r_[points, gap_points][order], np.r_[values, np.full(len(gap_points), np.nan)][order]
        mean, lower, upper = (np.interp(t, grid, band_curve) for band_curve in self._band[:, row])
        return Curve(t, value, mean, lower, upper, _compute_flags(~np.isnan(value), mean))

    @cached_property
    def _amplitude_and_phase(self) -> Samples:
        decomposition = np.empty((2, len(self.mean), self._draw_count, len(self.grid)))
        for row in range(len(self.mean)):
            decomposition[:, row] = self.sample(row)[1:]
        return decomposition

    def _create_rng(self, row: int) -> np.random.Generator:
        """Return a generator seeded by `row`, so that `draws` and `sample` agree in any order of access."""
        return np.random.default_rng([self._seed, row, 1])

    def _draw_curves(self, row: int) -> Samples:
        if self._posterior and self._fragment_indices[row] >= 0:
            return self._posterior.draw_curves(self._fragment_indices[row], self._draw_count, self._create_rng(row))
        return self._node_means[row] + self.prior.smoother.draw_errors(self._draw_count, self._create_rng(row))

    def _convert_draws_to_grid(self, row: int, node_draws: Samples) -> Samples:
        """Return `node_draws` on the caller's grid, with the detail that curve `row` has between the nodes."""
        detail = self._band[0, row] - self.prior.convert_to_grid(self._node_means[row, None])
        return (self.prior.convert_to_grid(node_draws) + detail)[:, self._gridded_curves.output_columns]


def _compute_band(gridded_curves: GriddedCurves, prior: Prior, node_means: Samples, half_widths: Samples) -> Samples:
    """Return the mean, lower and upper curves on the sorted grid.

    `half_widths` is (2, curves, nodes): the band's extent below and above `node_means`.
    """
    mean = prior.convert_to_grid(node_means)
    below, above = (prior.scale * prior.interpolate_to_grid(half_width) for half_width in half_widths)
    if prior.covered.sum() > len(prior.nodes):
        detail, variance = estimate_detail(
            np.where(gridded_curves.outlier_mask[:, None], np.nan, gridded_curves.curves - mean)
        )
        mean += detail
        below, above = (np.sqrt(half_width**2 + Z_SCORE_95**2 * variance) for half_width in (below, above))
    return np.array([mean, mean - below, mean + above])


def _compute_flags(observed_mask: Mask, mean: Samples) -> Flags:
    return np.select([observed_mask, np.isnan(mean)], [0, UNFILLED], FILLED).astype(np.uint8)
