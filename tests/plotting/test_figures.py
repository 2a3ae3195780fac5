"""Downsampling keeps every gap visible, and a `Result` has a plot and a repr."""

from io import BytesIO

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from streamer import Flag, Result, fill
from streamer.plotting import panels
from streamer.plotting.overview import Overview

matplotlib.use("agg")


def count_pixels(figure, color, axes):
    figure.savefig(buffer := BytesIO(), format="rgba", dpi=figure.dpi)
    width, height = figure.canvas.get_width_height()
    image = np.frombuffer(buffer.getvalue(), np.uint8).reshape(height, width, 4)[::-1, :, :3]
    left, bottom, right, top = axes.get_window_extent().extents.astype(int)
    return int((np.abs(image[bottom:top, left:right] / 255 - to_rgb(color)).max(axis=2) < 0.15).sum())


@settings(max_examples=15)
@given(st.lists(st.integers(0, 9000), max_size=5))
def test_bins_have_extrema_and_counts_of_their_frames_for_any_chunking(split_indices):
    rng = np.random.default_rng(0)
    values, std = rng.normal(size=(9000, 2)), rng.random((9000, 2))
    flags = rng.choice(3, (9000, 2), p=[0.8, 0.1, 0.1]).astype(np.uint8)
    overview = Overview(2)
    for chunk in np.split(np.arange(9000), sorted(split_indices)):
        overview.add_frames(values[chunk], flags[chunk], std[chunk])

    def group_by_bin(array, mask):
        return pd.DataFrame(array).where(mask).groupby(np.arange(9000) // 8)

    assert overview.frames_per_bin == 8
    np.testing.assert_array_equal(overview["measured_min"], group_by_bin(values, flags == 0).min())
    np.testing.assert_array_equal(overview["fill_max"], group_by_bin(values, flags == 1).max())
    np.testing.assert_array_equal(overview["band_min"], group_by_bin(values - 1.96 * std, flags == 1).min())
    np.testing.assert_array_equal(overview["unfilled_count"], group_by_bin(values, flags == 2).count())


@pytest.mark.parametrize(("shape", "profile"), [((400_000, 1), "music"), ((1100, 1030), "grid")])
def test_single_missing_sample_is_visible_after_downsampling(shape, profile):
    flags = np.zeros(shape, np.uint8)
    flags[777, -1], flags[shape[0] // 2 + 1, shape[1] // 2] = Flag.FILLED, Flag.UNFILLED
    overview = Overview(shape[1], profile)
    overview.add_frames(np.zeros(shape), flags, None)
    figure = panels.draw_overview(Figure(), overview)
    assert overview["sample_count"].sum() == flags.size
    assert all(count_pixels(figure, color, figure.axes[0]) for color in (panels.FILLED_COLOR, panels.UNFILLED_COLOR))


def test_plot_draws_table_channels_without_parsing_names_as_mathtext():
    noise = np.random.default_rng(0).normal(size=80)
    table = pd.DataFrame({"t_s": np.arange(80.0), "note": "ok", r"cost $\oops$": noise})
    table.iloc[30:40, 2] = np.nan
    figure = fill(table).plot()
    _, axes = figure.axes
    assert axes.get_title("left") == r"cost $\oops$" and axes.get_xlabel() == "seconds"
    assert count_pixels(figure, panels.BAND_COLOR, axes) > 1000
    pyplot.close(figure)


@pytest.mark.parametrize(("shape", "panel_count"), [((0,), 0), ((1,), 2), ((9, 2), 3), ((1, 40), 4)])
def test_result_with_no_measurement_is_plotted(shape, panel_count):
    figure = fill(np.full(shape, np.nan), profile="swath" if np.prod(shape[1:]) > 8 else "sensors").plot()
    assert len(figure.axes) == panel_count
    pyplot.close(figure)


def test_repr_is_one_line_of_counts():
    flags = np.zeros((1200, 2), np.uint8)
    flags[:3, 0] = Flag.FILLED, Flag.FILLED | Flag.REJECTED, Flag.UNFILLED
    assert (
        repr(Result(flags * 1.0, flags, None, None)) == "Result(ndarray of 1,200 x 2: 2 filled, 1 unfilled, 1 rejected)"
    )
