"""`streamer curves`, from each kind of input to the long table."""

import threading
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from streamer import InputError, Publisher
from streamer.curves.segmentation import SegmentationOptions
from streamer.jobs import curves as curves_job
from streamer.jobs.curves import CurvesJob

GRID = np.arange(12.0)
RNG = np.random.default_rng(0)
TRUTH = RNG.normal(RNG.normal(5, 1, (24, 1)) * np.sin(GRID / 4) + RNG.normal(0, 1, (24, 1)), 0.01)
HOLDOUT_MASK = (np.arange(24)[:, None] % 8 == 7) & (GRID > 7)
CURVES = np.where(HOLDOUT_MASK, np.nan, TRUTH)


def read_output(path):
    """Parse the values with `float`, which, unlike pandas' default parser, round-trips every double."""
    return pd.read_csv(path, converters={"value": lambda cell: float(cell or "nan")})


def run_job(directory, source, **options):
    curves_job.run_curves_job(
        CurvesJob(source if "://" in source else str(directory / source), directory / "out.csv", **options),
        lambda *_: None,
    )
    return read_output(directory / "out.csv")


def check_output(table, rows=slice(None)):
    assert list(table) == ["curve", "t", "value", "mean", "lower", "upper", "flag"]
    assert np.array_equal(table["value"], CURVES[rows].ravel(), equal_nan=True)
    assert np.array_equal(table["flag"], HOLDOUT_MASK[rows].ravel())
    assert np.array_equal(table["t"], np.resize(GRID, len(table)))
    assert np.abs(table["mean"] - TRUTH[rows].ravel()).max() < 0.15
    assert (table["lower"] < table["mean"]).all() and (table["mean"] < table["upper"]).all()


def test_command_writes_table_and_plot_with_names_escaped(tmp_path, run_cli):
    names = [*(f"cast {row}" for row in range(23)), "=$\\x$,<b>"]
    pd.DataFrame(CURVES, names, GRID).to_csv(tmp_path / "wide.csv")
    stderr = run_cli("curves", "wide.csv", "out.csv", "--plot", "fit.svg").stderr
    check_output(table := read_output(tmp_path / "out.csv"))
    assert table["curve"].iloc[-1] == "'=$\\x$,<b>" and "24 curves, 12 points estimated" in stderr
    assert ElementTree.parse(tmp_path / "fit.svg") and "mode 1" in (tmp_path / "fit.svg").read_text()


def test_output_used_as_input_keeps_its_fills_flagged(tmp_path):
    pd.DataFrame(CURVES, columns=GRID).to_csv(tmp_path / "wide.csv", index=False)
    first_output = run_job(tmp_path, "wide.csv")
    (tmp_path / "out.csv").rename(tmp_path / "long.csv")
    pd.testing.assert_frame_equal(run_job(tmp_path, "long.csv"), first_output)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_later_batch_is_trained_on_buffered_pings(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(curves_job, "_MAX_BATCH_CURVES", 23)
    np.save(tmp_path / "pings.npy", np.nan_to_num(CURVES, nan=dtype(-32.768)))
    check_output(run_job(tmp_path, "pings.npy", nodata=[-32.768]))


def test_series_is_segmented_by_length(tmp_path):
    series = pd.DataFrame({"time": range(CURVES.size), "temperature": CURVES.ravel()})
    series.to_csv(tmp_path / "series.csv", index=False)
    check_output(run_job(tmp_path, "series.csv", segmentation=SegmentationOptions(length=12)))


def test_prior_is_fitted_to_training_file(tmp_path):
    np.save(tmp_path / "training.npy", TRUTH[:20])
    np.save(tmp_path / "input.npy", CURVES[23:])
    check_output(run_job(tmp_path, "input.npy", training_path=tmp_path / "training.npy"), slice(23, None))


def test_live_pings_are_estimated_and_single_ping_with_other_beam_count_is_unfilled(tmp_path, port, caplog):
    def send_pings():
        with Publisher(f"tcp://127.0.0.1:{port}") as publisher:
            publisher.send(CURVES)
            publisher.send(np.array([[1.0, np.nan, 3.0]]))

    (sender_thread := threading.Thread(target=send_pings)).start()
    table = run_job(tmp_path, f"tcp://127.0.0.1:{port}", receive_options={"duration": 60})
    sender_thread.join()
    check_output(table[:-3])
    assert table["flag"][-3:].tolist() == [0, 2, 0] and table["value"].iloc[-1] == 3
    assert "no estimate for 1 of the curves: 1 curves have values" in caplog.text


def test_failure_leaves_no_output_and_input_is_never_overwritten(tmp_path):
    np.save(tmp_path / "three_curves.npy", CURVES[:3])
    with pytest.raises(InputError, match="3 curves have values"):
        run_job(tmp_path, "three_curves.npy")
    assert [path.name for path in tmp_path.iterdir()] == ["three_curves.npy"]
    with pytest.raises(InputError, match="would overwrite"):
        run_job(tmp_path, "out.csv")
