"""Draws an `Overview`: the missing samples, and the signal with its fills. Names are never parsed as mathtext."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation, maximum_filter

from streamer.errors import escape_text
from streamer.plotting.overview import Overview

MEASURED_COLOR, FILLED_COLOR, UNFILLED_COLOR, BAND_COLOR = "#31597f", "#e8590c", "#7b2cbf", "#ffc9a3"
FIGURE_WIDTH_INCHES = 11.0

_MAX_CHANNEL_PANELS = 12


def draw_overview(figure: Figure, overview: Overview) -> Figure:
    """Draw the missing samples of `overview` above its signal, on a shared axis of frames or time. Return `figure`."""
    figure.set_layout_engine("constrained")
    if not overview.frame_count:
        figure.text(0.5, 0.5, "no samples", ha="center")
    elif overview.is_surface:
        _draw_surface(figure, overview)
    else:
        _draw_series(figure, overview)
    return figure


def style_axes(axes: Axes, title: str = "") -> None:
    axes.set_title(title, loc="left", fontsize=10, pad=3, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)


def add_legend(figure: Figure, has_band: bool = True, has_unfilled: bool = True) -> None:
    handles: list[Any] = [
        Line2D([], [], color=MEASURED_COLOR, label="measured"),
        Line2D([], [], color=FILLED_COLOR, label="filled"),
    ]
    handles += [Patch(color=BAND_COLOR, label="95% interval")] * has_band
    handles += [Patch(color=UNFILLED_COLOR, label="left unfilled")] * has_unfilled
    figure.legend(handles=handles, loc="outside upper right", ncols=4, frameon=False, fontsize=9)


def _draw_missing_bars(axes: Axes, overview: Overview, x: NDArray[np.float64]) -> None:
    """Draw a stacked bar at `x` for each bin with missing samples. A minimum height and width keep it visible."""
    sample_counts, filled_counts, unfilled_counts = (
        overview[statistic].sum(axis=1) for statistic in ("sample_count", "filled_count", "unfilled_count")
    )
    min_height = 0.06 * (100 * (filled_counts + unfilled_counts) / sample_counts).max()
    lower, upper = (
        np.where(counts > 0, np.maximum(100 * counts / sample_counts, min_height), 0)
        for counts in (unfilled_counts, filled_counts)
    )
    width = float(np.clip(0.85 * 72 * FIGURE_WIDTH_INCHES / len(x), 1.0, 6.0))
    axes.vlines(x[upper > 0], lower[upper > 0], (lower + upper)[upper > 0], FILLED_COLOR, linewidth=width)
    axes.vlines(x[lower > 0], 0, lower[lower > 0], UNFILLED_COLOR, linewidth=width)
    axes.set_ylim(0, None if min_height else 1)
    style_axes(axes, "missing, %" if min_height else "nothing is missing")


def draw_channel(axes: Axes, overview: Overview, channel: int, x: NDArray[np.float64]) -> None:
    """Draw `channel` with its bins at `x`. Measurements and fills span their full range in each bin."""
    measured_min, measured_max, fill_min, fill_max, band_min, band_max, unfilled_counts = (
        overview[name][:, channel]
        for name in ("measured_min", "measured_max", "fill_min", "fill_max", "band_min", "band_max", "unfilled_count")
    )
    is_downsampled, filled_mask = overview.frames_per_bin > 1, np.isfinite(fill_min)
    if is_downsampled:
        axes.vlines(x[filled_mask], band_min[filled_mask], band_max[filled_mask], BAND_COLOR, linewidth=1.5)
        axes.plot(
            x.repeat(2), np.column_stack((measured_min, measured_max)).ravel(), color=MEASURED_COLOR, linewidth=0.7
        )
        axes.plot(
            x.repeat(3),
            np.column_stack((fill_min, fill_max, fill_min * np.nan)).ravel(),
            color=FILLED_COLOR,
            linewidth=1.0,
            marker=".",
            markersize=1.5,
            alpha=1 if filled_mask.mean() < 0.5 else 0.35,  # opaque fills in most bins would hide the measurements
        )
    else:
        # Dilation connects the fills and their band to the measurement at each end of a gap.
        dilated_mask = binary_dilation(filled_mask)
        fills, lower, upper = (
            np.where(dilated_mask, np.fmin(values, measured_min), np.nan) for values in (fill_min, band_min, band_max)
        )
        marker_size = 3 if len(x) < 400 else 1.5
        axes.fill_between(x, lower, upper, color=BAND_COLOR, linewidth=0)
        axes.plot(
            x,
            fills,
            color=FILLED_COLOR,
            linewidth=1.2,
            marker=".",
            markersize=marker_size + 1,
            markevery=filled_mask.tolist(),
        )
        axes.plot(x, measured_min, color=MEASURED_COLOR, linewidth=0.9, marker=".", markersize=marker_size - 1)
    axes.vlines(x[unfilled_counts > 0], 0, 0.06, UNFILLED_COLOR, linewidth=1.5, transform=axes.get_xaxis_transform())
    axes.margins(x=0.005)
    name = overview.names[channel] if channel < len(overview.names) else ""
    style_axes(axes, escape_text(name, 60) or f"channel {channel}" * (overview.channel_count > 1))


def _draw_series(figure: Figure, overview: Overview) -> None:
    missing_counts = (overview["filled_count"] + overview["unfilled_count"]).sum(axis=0)
    channels = np.sort(np.argsort(-missing_counts, kind="stable")[:_MAX_CHANNEL_PANELS])
    heights = [0.6] + [max(2.4 / len(channels), 1.15)] * len(channels)
    figure.set_size_inches(FIGURE_WIDTH_INCHES, sum(heights) + 0.25 * len(heights) + 0.8)
    bar_axes, *panels = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    x, unit = overview.compute_axis()
    _draw_missing_bars(bar_axes, overview, x)
    for axes, channel in zip(panels, channels, strict=True):
        draw_channel(axes, overview, channel, x)
    subset_note = f" (the {len(channels)} of {overview.channel_count} channels with the most missing samples)"
    panels[-1].set_xlabel(unit + subset_note * (len(channels) < overview.channel_count))
    add_legend(
        figure, has_band=bool(np.isfinite(overview["std"]).any()), has_unfilled=bool(overview["unfilled_count"].any())
    )


def _draw_surface(figure: Figure, overview: Overview) -> None:
    """Draw a swath with its pings along the x axis, below the bars of missing samples, or a grid oriented as a map."""
    values = overview["value_sum"] / np.where(overview["value_count"], overview["value_count"], np.nan)
    has_std, is_map = bool(np.isfinite(overview["std"]).any()), overview.profile != "swath"
    if is_map:
        figure.set_size_inches(FIGURE_WIDTH_INCHES, 4.0)
        panels, panel_pixels = figure.subplots(1, 2 + has_std, sharex=True, sharey=True), (280, 280)
    else:
        figure.set_size_inches(FIGURE_WIDTH_INCHES, 6.6 + 2.6 * has_std)
        bar_axes, *panels = figure.subplots(3 + has_std, sharex=True, height_ratios=[1] + [4] * (2 + has_std))
        _draw_missing_bars(bar_axes, overview, overview.compute_axis()[0] + (overview.frames_per_bin - 1) / 2)
        panels[-1].set_xlabel("ping")
        panel_pixels = 900, 230

    overlay = np.zeros((*values.shape, 4))
    for statistic, color in (("unfilled_count", UNFILLED_COLOR), ("filled_count", FILLED_COLOR)):
        overlay[_dilate_cells(overview[statistic], panel_pixels) > 0] = to_rgba(color)
    draw_image = partial(_draw_image, overview=overview, is_map=is_map)
    draw_image(panels[0], values, "", "gray").set_alpha(0.45)
    draw_image(panels[0], overlay, "where the gaps were", None)
    draw_image(panels[1], values, "repaired", "viridis")
    if has_std:
        std = _dilate_cells(np.nan_to_num(overview["std"]), panel_pixels)
        draw_image(panels[2], np.where(std > 0, std, np.nan), "standard deviation of the fills", "copper_r")
    for axes in panels[1:]:
        figure.colorbar(axes.images[0], pad=0.01, shrink=0.8).ax.tick_params(labelsize=9)
    handles = [Patch(color=FILLED_COLOR, label="filled"), Patch(color=UNFILLED_COLOR, label="left unfilled")]
    figure.legend(handles=handles, loc="outside upper right", ncols=2, frameon=False, fontsize=9)


def _dilate_cells(cells: NDArray[np.float64], panel_pixels: tuple[int, int]) -> NDArray[np.float64]:
    """Dilate each nonzero cell to at least one of `panel_pixels`, or three if they are few enough to be overlooked."""
    min_pixels = 3 if np.count_nonzero(cells) < 0.01 * cells.size else 1
    axis_sizes = zip(cells.shape, panel_pixels, strict=True)
    return maximum_filter(cells, [-(-min_pixels * cell_count // pixel_count) for cell_count, pixel_count in axis_sizes])


def _draw_image(
    axes: Axes, image: NDArray[np.float64], title: str, colormap: str | None, overview: Overview, is_map: bool
) -> AxesImage:
    finite_values = image[np.isfinite(image)]
    vmin, vmax = np.percentile(finite_values, [0.5, 99.5]) if colormap and len(finite_values) else (None, None)
    frame_edge, channel_edge = len(image) * overview.frames_per_bin - 0.5, overview.channel_count - 0.5
    axes.set_ylabel("" if is_map else "beam")
    style_axes(axes, title)
    return axes.imshow(
        image if is_map else image.swapaxes(0, 1),
        colormap,
        vmin=vmin,
        vmax=vmax,
        extent=(-0.5, channel_edge, frame_edge, -0.5) if is_map else (-0.5, frame_edge, channel_edge, -0.5),
        aspect="equal" if is_map and 0.2 < frame_edge / channel_edge < 5 else "auto",
        interpolation="nearest",
    )
