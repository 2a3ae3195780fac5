import math

import numpy as np
import pytest

import streamer
from streamer.estimators.channels.wrapping import infer_wrapping
from streamer.types import ChannelSpec

TURNS = np.linspace(-0.1, 0.1, 81) + 0.002 * np.sin(np.arange(81) / 3)
GAP = slice(36, 45)


def fill_gap(values, is_online, **settings):
    signal = values.copy()
    signal[GAP] = np.nan
    if is_online:
        stream = streamer.Reconstructor("sensors", **settings)
        return np.concatenate([stream.process(frame).values for frame in signal[:, None]])[GAP]
    return streamer.fill(signal, profile="sensors", **settings).values[GAP]


@pytest.mark.parametrize(
    ("name", "unit", "period"),
    [
        ("heading_deg", "", 360),
        ("TrueHeading", "", 360),
        ("Course (°)", "", 360),
        ("psi", "rad", math.tau),
        ("yaw_rad", "", math.tau),
        ("lon", "degrees_east", 360),
        ("heading_rate", "", None),
        ("yaw", "deg/s", None),
        ("water", "degC", None),
        ("water", "degrees_Celsius", None),
        ("temp_deg", "", None),
        ("lon_offset", "m", None),
        ("radius", "", None),
        ("depth", "m", None),
    ],
)
def test_angle_is_detected_by_name_or_unit(name, unit, period):
    values = np.linspace(0.01, 0.4, 20) * (period or 360)
    wrapping = infer_wrapping(ChannelSpec(name, unit), values, np.ones(19), may_count=False)
    assert getattr(wrapping, "period", None) == period


@pytest.mark.parametrize("is_online", [False, True])
@pytest.mark.parametrize(
    ("lower_bound", "period", "settings"),
    [
        (0, 360, {"names": ["heading"]}),
        (-180, 360, {"names": ["longitude"]}),
        (0, math.tau, {"names": ["psi"], "units": ["radians"]}),
        (0, 24, {"periods": 24}),
        (0, 400, {"names": ["bearing"], "periods": {"bearing": 400}}),
        (0, 6400, {"periods": [6400]}),
    ],
)
def test_angle_that_wraps_in_gap_is_filled_along_shorter_arc_within_its_range(lower_bound, period, settings, is_online):
    truth = lower_bound + TURNS * period % period
    fills = fill_gap(truth, is_online, **settings)
    assert ((lower_bound <= fills) & (fills < lower_bound + period)).all()
    assert np.abs(((fills - truth[GAP]) / period + 0.5) % 1 - 0.5).max() < 0.01


def test_signed_heading_stays_signed():
    truth = TURNS * 360 % 360 - 180
    fills = fill_gap(truth, False, names=["heading"])
    assert (np.abs(fills) <= 180).all() and (np.abs(fills) > 170).all()


@pytest.mark.parametrize("sentinel", [-1, 511, 9999])
def test_sentinel_does_not_prevent_heading_from_wrapping(sentinel):
    truth = TURNS * 360 % 360
    truth[[5, 6, 7, 8, 35]] = sentinel
    assert (np.abs(fill_gap(truth, False, names=["heading_deg"]) - 180) > 170).all()


@pytest.mark.parametrize(
    ("truth", "settings"),
    [
        (360 + TURNS * 360, {"names": ["heading_deg"]}),
        (18000 + TURNS * 36000, {"names": ["heading"]}),
        (TURNS * 20, {"names": ["roll_deg"]}),
    ],
)
def test_angle_that_does_not_wrap_is_filled_like_other_channels(truth, settings):
    assert fill_gap(truth, False, **settings) == pytest.approx(fill_gap(truth, False))


def test_zero_period_disables_wrapping_so_that_a_wrap_is_a_discontinuity():
    assert np.isnan(fill_gap(TURNS * 360 % 360, False, names=["heading"], periods=0)).all()


@pytest.mark.parametrize(("periods", "message"), [({"hdg": 360}, 'no channel "hdg"'), ([360, 0], "each of the 1")])
def test_periods_for_nonexistent_channels_raise_input_error(periods, message):
    with pytest.raises(streamer.InputError, match=message):
        fill_gap(TURNS, False, periods=periods)


def test_integer_heading_is_filled_as_0_and_never_360():
    headings = (np.random.default_rng(0).integers(-1, 2, 400) % 360).astype(np.int16)
    result = streamer.fill(headings, np.arange(400) % 5 == 2, profile="sensors", names=["heading"])
    assert set(result.values) <= {358, 359, 0, 1, 2}
