"""The figure of a fit: the bands of the curves with the most missing values, then the paper's figures 3 and 4."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from streamer.curves import Curve, Fit
from streamer.errors import escape_text
from streamer.plotting.panels import BAND_COLOR, FIGURE_WIDTH_INCHES, FILLED_COLOR, MEASURED_COLOR, style_axes

_COLUMN_COUNT, _MAX_CURVES, _MAX_DRAWS = 3, 6, 60
_LINE_STYLES = {-2: ":", -1: "--", 0: "-", 1: "--", 2: ":"}
"""The line style of each z-score along a mode of variation."""


def draw_fit(fit: Fit, names: Sequence[str]) -> Figure:
    """Return the figure of `fit`. `names` are those of its first rows, and only these rows are drawn."""
    missing_counts = np.count_nonzero(fit.flags[: len(names)], axis=1)
    sort_keys = np.where(missing_counts < len(fit.grid), -missing_counts, 0)
    row_indices = np.argsort(sort_keys, kind="stable")[:_MAX_CURVES].tolist()
    figure = Figure((FIGURE_WIDTH_INCHES, 11.5), layout="constrained")
    bands_figure, modes_figure, draws_figure = figure.subfigures(3, squeeze=False, height_ratios=(2, 1.1, 1.1))[:, 0]
    panels = _add_panels(bands_figure, 2, "Measured points, estimates and 95% bands", len(row_indices))
    for axes, row in zip(panels, row_indices, strict=True):
        curve = fit.curve(row)
        axes.fill_between(curve.t, curve.lower, curve.upper, color=BAND_COLOR, linewidth=0)
        _draw_mean_and_points(axes, curve)
        _style_panel(axes, f"curve {names[row]}")
    _draw_modes(modes_figure, fit)
    _draw_phase_and_amplitude(draws_figure, fit, row_indices[0], names[row_indices[0]])
    return figure


def _draw_modes(figure: SubFigure, fit: Fit) -> None:
    amplitudes = fit.prior.amplitudes
    variance_fractions = amplitudes.components.variance_fractions[:_COLUMN_COUNT]
    title = "Modes of variation in amplitude: the mean, ±1 (dashed) and ±2 (dotted) standard deviations"
    for mode, axes in enumerate(_add_panels(figure, 1, title, len(variance_fractions))):
        curves = fit.prior.convert_to_grid(amplitudes.compute_mode_curves(mode, np.array(list(_LINE_STYLES), float)))
        for curve, (z_score, line_style) in zip(curves, _LINE_STYLES.items(), strict=True):
            color = "black" if not z_score else FILLED_COLOR if z_score > 0 else MEASURED_COLOR
            axes.plot(fit.prior.grid, curve, line_style, color=color, linewidth=1.2)
        _style_panel(axes, f"mode {mode + 1}: {variance_fractions[mode]:.0%} of the variance")


def _draw_phase_and_amplitude(figure: SubFigure, fit: Fit, row: int, name: str) -> None:
    joint_draws = fit.sample(row)
    panels = _add_panels(figure, 1, f"Posterior draws of curve {name}, and their mean", _COLUMN_COUNT)
    for axes, field_name in zip(panels, ("phase", "amplitude", "curve"), strict=True):
        draws = getattr(joint_draws, field_name)
        axes.plot(fit.grid, draws[:_MAX_DRAWS].T, color="grey", alpha=0.25, linewidth=0.7)
        if field_name == "curve":
            _draw_mean_and_points(axes, fit.curve(row))
        else:
            axes.plot(fit.grid, draws.mean(axis=0), color=FILLED_COLOR, linewidth=1.4)
        _style_panel(axes, field_name)


def _draw_mean_and_points(axes: Axes, curve: Curve) -> None:
    axes.plot(curve.t, curve.mean, color=FILLED_COLOR, linewidth=1.4)
    axes.plot(curve.t, curve.value, ".", color=MEASURED_COLOR, markersize=np.clip(400 / len(curve.t), 1.5, 4))


def _add_panels(figure: SubFigure, row_count: int, title: str, panel_count: int) -> list[Axes]:
    figure.suptitle(escape_text(title), fontsize=11, fontweight="bold", x=0.01, ha="left", parse_math=False)
    return [figure.add_subplot(row_count, _COLUMN_COUNT, index + 1) for index in range(panel_count)]


def _style_panel(axes: Axes, title: str) -> None:
    style_axes(axes, escape_text(title, 45))
