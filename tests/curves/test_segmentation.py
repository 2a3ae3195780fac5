"""Segmentation of a stream into curves."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer import InputError
from streamer.blocks import rechunk_blocks
from streamer.curves import segmentation
from streamer.curves.segmentation import SegmentationOptions, segment_blocks
from streamer.types import Block, Layout, make_channel_specs


def make_block(flags=None, **columns):
    return Block(
        Layout(len(columns), np.dtype(float), channels=make_channel_specs(tuple(columns))),
        np.column_stack([*columns.values()]),
        flags,
    )


def test_each_frame_is_one_curve_and_flagged_sample_is_missing():
    block = make_block(np.array([[0, 1], [0, 0]], np.uint8), a=[1.0, 3.0], b=[2.0, 4.0])
    curves = list(segment_blocks([block, block], SegmentationOptions()))
    assert [curve.name for curve in curves] == ["0", "1", "2", "3"]
    np.testing.assert_array_equal([curve.values for curve in curves[:2]], [[1, np.nan], [3, 4]])


@given(st.integers(1, 40), st.integers(5, 30))
def test_segmentation_by_length_is_independent_of_block_size(block_frames, length):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(segmentation, "_WINDOW_FRAMES", 16)
        curves = segment_blocks(
            rechunk_blocks([make_block(x=np.arange(70.0))], block_frames), SegmentationOptions(length=length)
        )
        assert [curve.values.tolist() for curve in curves] == [
            list(range(70))[i : i + length] for i in range(0, 70, length)
        ]


def test_id_column_gives_curve_names():
    block = make_block(
        dive=[7, 7, np.nan, 7, 9, 9, 9.0], depth=[1, 2, 3, 4, 1, np.nan, 3.0], temperature=np.arange(7.0)
    )
    curves = [
        (name, list(t), list(values))
        for name, t, values in segment_blocks([block], SegmentationOptions(split_on="Dive", against="depth"))
    ]
    assert curves == [("7", [1, 2, 3, 4], [0, 1, 2, 3]), ("9", [1, 3], [4, 6])]


@pytest.mark.parametrize("window_frames", [100, 1000])
def test_dives_are_split_at_turning_points_of_quantized_noisy_pressure(window_frames, monkeypatch):
    monkeypatch.setattr(segmentation, "_WINDOW_FRAMES", window_frames)
    pressure = np.rint(np.abs((np.arange(360) + 60) % 120 - 60) / 3 + np.random.default_rng(0).normal(0, 0.4, 360))
    blocks = rechunk_blocks([make_block(pressure=pressure, temperature=-pressure)], 20)
    curves = list(segment_blocks(blocks, SegmentationOptions(split_on="pressure")))
    assert [len(curve.points) for curve in curves] == pytest.approx([60] * 6, abs=6)
    assert np.array_equal(np.concatenate([curve.points for curve in curves]), pressure)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (SegmentationOptions(length=5), "with --column: the columns are a, b"),
        (SegmentationOptions(split_on="c"), '"c"'),
    ],
)
def test_ambiguous_or_unknown_column_raises_error(options, message):
    with pytest.raises(InputError, match=message):
        list(segment_blocks([make_block(a=[1.0], b=[2.0])], options))
