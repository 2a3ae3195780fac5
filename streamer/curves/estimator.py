"""The entry point: fits a prior, unless one is given, and computes the posterior of each incomplete curve."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import numpy as np
from pydantic import BaseModel, Field, InstanceOf

from streamer.curves.fit import Fit
from streamer.curves.mixture import EnsemblePosterior
from streamer.curves.paper import MAX_RHAT, MAX_SWEEPS, MIN_SWEEPS, RETAINED_STATE_COUNT, McmcPosterior
from streamer.curves.preprocessing import format_curve_label, preprocess_curves
from streamer.curves.prior import Prior
from streamer.estimators.kernel import limit_blas_threads
from streamer.types import Mask
from streamer.validation import validate_settings

log = logging.getLogger(__name__)

_Method = Literal["mixture", "paper"]
METHODS = get_args(_Method)


class _EstimateOptions(BaseModel):
    method: _Method
    prior: InstanceOf[Prior] | None
    seed: int = Field(ge=0, le=2**64)
    draws: int = Field(ge=1, le=RETAINED_STATE_COUNT)
    sweeps: int = Field(ge=MIN_SWEEPS, le=MAX_SWEEPS)


def estimate(
    curves: Any,
    grid: Any = None,
    seed: int = 0,
    *,
    method: str = "mixture",
    prior: Prior | None = None,
    draws: int = 200,
    sweeps: int = 600,
    names: Sequence[str] | None = None,
    progress: Callable[[float, float], None] | None = None,
) -> Fit:
    """Estimate each curve at every grid point, from its observed values and a prior fitted to all the curves.

    `curves` has one curve per row, with NaN for a missing value. `grid` gives the points of the columns, or is a list
    with the points of each row; rows may then differ in length. `method` is "mixture" or "paper", whose chains run for
    `sweeps` sweeps after burn-in. `prior` is the prior of an earlier fit, to use instead of fitting one. `draws` is the
    number of posterior draws per curve, and `seed` fixes all random numbers. `names` identify the rows in messages.
    `progress(done, total)` is called with the number of incomplete curves that have been estimated.

    >>> t = np.linspace(0, 1, 30)
    >>> curves = np.outer(np.linspace(1, 2, 12), np.sin(3 * t))
    >>> curves[5, 15:] = np.nan
    >>> print(f"{estimate(curves, t).mean[5, 20]:.2f}")
    1.28
    """
    arguments = {"method": method, "prior": prior, "seed": seed, "draws": draws, "sweeps": sweeps}
    options = validate_settings(_EstimateOptions, arguments, "estimate")
    names, progress = None if names is None else list(names), progress or (lambda done, total: None)
    gridded_curves = preprocess_curves(curves, grid, names, prior.grid if prior else None)
    with limit_blas_threads():
        training_rows = np.full(len(gridded_curves.curves), -1)
        if prior is None:
            prior = Prior(
                gridded_curves.curves,
                gridded_curves.grid,
                gridded_curves.outlier_mask,
                np.random.default_rng(options.seed),
            )
            training_rows[prior.rows] = np.arange(len(prior.rows))
        node_curves = prior.convert_to_nodes(gridded_curves.curves)
        fragment_mask = np.isnan(node_curves).any(axis=1)
        posterior: EnsemblePosterior | McmcPosterior | None = None
        if fragment_mask.any() and method == "paper":
            posterior = McmcPosterior(prior, node_curves[fragment_mask], options.sweeps, options.seed, progress)
        elif fragment_mask.any():
            posterior = EnsemblePosterior(
                prior, node_curves[fragment_mask], training_rows[fragment_mask], options.seed, progress
            )
        fit = Fit(gridded_curves, prior, node_curves, posterior, options.draws, options.seed)
    _warn_about_rows(
        np.all(np.isnan(node_curves), axis=1), "no values in %d curves, such as %s: their estimate is the prior", names
    )
    _warn_about_rows(
        gridded_curves.outlier_mask, "outliers in %d curves, such as %s: they are excluded from training", names
    )
    if not fit.mixed:
        worst_row = int(np.nanargmax(fit.rhat))
        log.warning(
            "the chains have not mixed for %d of %d curves (R-hat is %.2f for %s, and should be below %.2f): "
            "their bands are unreliable; increase sweeps, or use the default method",
            np.sum(fit.rhat >= MAX_RHAT),
            fragment_mask.sum(),
            fit.rhat[worst_row],
            format_curve_label(worst_row, names),
            MAX_RHAT,
        )
    return fit


def _warn_about_rows(row_mask: Mask, message: str, names: Sequence[str] | None) -> None:
    """Log `message` with the number of rows in `row_mask` and the label of the first, if there is one."""
    if row_mask.any():
        log.warning(message, row_mask.sum(), format_curve_label(int(row_mask.argmax()), names))
