from datetime import timedelta

import dask.array as da
import numpy as np
import pytest

from streamer import InputError, Reconstructor, fill
from streamer.jobs.fill import FillOptions, fill_file

TIMES = 1.7e9 + np.arange(400) / 20
SIGNAL = np.sin(np.arange(400) / 30)
SIGNAL[100:130] = SIGNAL[200:231] = np.nan  # 1.5 s, and one frame more
EXPECTED_FLAGS = np.isnan(SIGNAL) * np.where(np.arange(400) < 150, 1, 2)


@pytest.mark.parametrize(
    "max_gap", ["1.5s", "1500 ms", timedelta(seconds=1.5), np.timedelta64(1500, "ms"), "30"], ids=repr
)
@pytest.mark.parametrize(
    "clock", [{"times": TIMES}, {"times": TIMES // 1}, {"rate": 20}], ids=["times", "coarse", "rate"]
)
def test_duration_is_converted_to_frames(max_gap, clock):
    assert np.array_equal(fill(SIGNAL, profile="sensors", max_gap=max_gap, **clock).flags, EXPECTED_FLAGS)


def test_duration_applies_to_a_dask_array():
    flags = fill(da.from_array(SIGNAL), profile="sensors", max_gap="1.5s", times=TIMES).flags
    assert np.array_equal(flags.compute(), EXPECTED_FLAGS)


def test_duration_applies_to_a_file(tmp_path):
    np.savetxt(tmp_path / "a.csv", np.c_[TIMES, SIGNAL], "%.3f", ",", header="time,speed", comments="")
    summary = fill_file(
        tmp_path / "a.csv", tmp_path / "b.csv", FillOptions(settings={"max_gap": "1.5s"}, self_check=False)
    )
    assert (summary.filled_count, summary.unfilled_count) == (30, 31)


def test_open_live_gap_is_filled_for_the_duration():
    reconstructor = Reconstructor("sensors", max_gap="0.5s")
    flags = np.hstack([reconstructor.process(SIGNAL[i : i + 1], times=TIMES[i : i + 1]).flags for i in range(130)])
    assert flags[100:].tolist() == [1] * 10 + [2] * 20


def test_gaps_across_a_surface_keep_the_default_limit():
    depths = np.sin(np.arange(60) / 9) + np.cos(np.arange(60) / 7)[:, None]
    depths[:, 5:13] = depths[:, 30:39] = depths[20:32] = np.nan
    flags = fill(depths, profile="swath", max_gap="6s", times=np.arange(60) / 2).flags
    assert (flags[0, 5], flags[0, 30], flags[25, 50]) == (1, 2, 1)


def test_duration_without_times_or_rate_raises():
    with pytest.raises(InputError, match=r"neither timestamps nor a rate.*--time"):
        fill(SIGNAL, profile="sensors", max_gap="3s")
    with pytest.raises(InputError, match="neither timestamps nor a rate"):
        Reconstructor("sensors", max_gap="3s").process(SIGNAL)


@pytest.mark.parametrize("max_gap", ["3 furlongs", "-1s", timedelta(seconds=-1)], ids=repr)
def test_invalid_duration_raises(max_gap):
    with pytest.raises(InputError, match="max_gap"):
        fill(SIGNAL, profile="sensors", max_gap=max_gap, rate=20)
