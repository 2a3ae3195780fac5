"""The demo's figure: each stream as received, next to the repaired stream."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import binary_dilation

from streamer.demo.loopback import DemoResult
from streamer.errors import escape_text
from streamer.flags import UNFILLED
from streamer.plotting.panels import FIGURE_WIDTH_INCHES, FILLED_COLOR, MEASURED_COLOR, style_axes
from streamer.runs import find_runs
from streamer.types import Mask

_MAX_AUDIO_FRAMES, _MAX_SERIES_FRAMES, _MAX_PINGS = 1400, 150, 600


def draw_comparison(results: Sequence[DemoResult], path: Path) -> None:
    """Save a figure to `path`, with one row of two panels for each of `results`."""
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, 2.3 * len(results)), layout="constrained")
    for (received_axes, repaired_axes), result in zip(
        figure.subplots(len(results), 2, squeeze=False, sharey="row"), results, strict=True
    ):
        assert result.repaired_block.flags is not None
        draw_panels = _draw_surface if 1 in result.traits.gap_axes else _draw_signal
        draw_panels(received_axes, repaired_axes, result, result.repaired_block.flags > 0)
        style_axes(received_axes, f"{escape_text(result.name)}, as it arrived")
        style_axes(repaired_axes, f"{escape_text(result.name)}, repaired")
    figure.savefig(path, dpi=100)


def _draw_signal(received_axes: Axes, repaired_axes: Axes, result: DemoResult, missing_mask: Mask) -> None:
    """Draw the first channel around the gap that has the median squared error."""
    frame_count = _MAX_AUDIO_FRAMES if result.traits.is_audible else _MAX_SERIES_FRAMES
    errors = np.nan_to_num(result.repaired_block.samples[:, 0].astype(float) - result.original_block.samples[:, 0])
    gaps = sorted(zip(*find_runs(missing_mask[:, 0]), strict=True), key=lambda gap: np.sum(errors[slice(*gap)] ** 2))
    center_frame = gaps[len(gaps) // 2][0] if gaps else 0
    start = max(center_frame - frame_count // 2, 0)
    window = slice(start, start + frame_count)
    gap_mask, values = missing_mask[window, 0], result.repaired_block.samples[window, 0].astype(float)
    frames, dilated_mask = start + np.arange(len(values)), binary_dilation(gap_mask)
    repaired_axes.plot(frames, result.original_block.samples[window, 0], color="0.7", linewidth=3, label="original")
    for axes in (received_axes, repaired_axes):
        axes.plot(frames, np.where(gap_mask, np.nan, values), color=MEASURED_COLOR, linewidth=1)
        axes.set(xlabel="frame", yticks=[])
    repaired_axes.plot(
        frames, np.where(dilated_mask, values, np.nan), color=FILLED_COLOR, linewidth=1.2, label="filled"
    )
    repaired_axes.legend(frameon=False, fontsize=9, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.97))


def _draw_surface(received_axes: Axes, repaired_axes: Axes, result: DemoResult, missing_mask: Mask) -> None:
    block = result.repaired_block[:_MAX_PINGS]
    assert block.flags is not None
    values = np.where(block.flags & UNFILLED, np.nan, block.samples)
    vmin, vmax = np.nanpercentile(values, [0.5, 99.5])
    for axes, image in ((received_axes, np.where(missing_mask[:_MAX_PINGS], np.nan, values)), (repaired_axes, values)):
        axes.imshow(image.T, "viridis_r", vmin=vmin, vmax=vmax, aspect="auto", interpolation="nearest")
        axes.set_xlabel("ping")
    received_axes.set_ylabel("beam")
