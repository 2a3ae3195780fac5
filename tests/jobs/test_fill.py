import re
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image

import streamer
from streamer import InputError, blocks, files
from streamer.files import reader, recording
from streamer.jobs import windows
from streamer.jobs.evaluate import evaluate_file
from streamer.jobs.fill import FillOptions, fill_file

RECORDING_PATH = Path(__file__).parents[1] / "pipeline" / "version1.mcap"
TONE = np.rint(0.4 * 2**23 * np.sin(np.arange(8000) / 9 + 1)).astype(np.int32) << 8
GAP_MASK = (np.arange(8000) >= 4000) & (np.arange(8000) < 4100)


def run_fill(source, output_name, **options):
    return fill_file(source, source.with_name(output_name), FillOptions(**{"self_check": False} | options))


def write_audio(path, samples):
    soundfile.write(path, samples, 8000, "PCM_24")
    return path


def write_array(path, samples):
    np.save(path, samples)
    return path


def write_series(path, times):
    path.write_text("t,x\n" + "".join(f"{time},{np.sin(time / 9):.4f}\n" for time in times))
    return path


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_SAMPLES", 500)
    monkeypatch.setattr(windows, "WINDOW_SAMPLES", 1000)


@pytest.mark.parametrize("has_mask", [False, True])
def test_dropout_is_filled_whether_it_is_detected_or_masked(tmp_path, has_mask):
    source = write_audio(tmp_path / "in.wav", np.where(GAP_MASK, 256 * 99 * has_mask, TONE))
    run_fill(source, "out.flac", mask=write_array(tmp_path / "mask.npy", GAP_MASK) if has_mask else None)
    output = soundfile.read(tmp_path / "out.flac", dtype="int32")[0]
    assert np.array_equal(output[~GAP_MASK], TONE[~GAP_MASK])
    assert np.array_equal(np.load(tmp_path / "out.flags.npy"), GAP_MASK)
    np.testing.assert_allclose(output / 2**31, TONE / 2**31, atol=0.004)


def test_silence_is_not_filled_and_a_mask_disables_dropout_detection(tmp_path):
    faded_tone = (TONE * (np.abs(np.arange(8000) - 4050) / 4050) ** 4).astype(np.int32) & ~0xFF
    assert not run_fill(write_audio(tmp_path / "a.wav", np.where(GAP_MASK, 0, faded_tone)), "a_out.wav").filled_count
    empty_mask_path = write_array(tmp_path / "mask.npy", np.zeros(8000, bool))
    source = write_audio(tmp_path / "b.wav", np.where(GAP_MASK, 0, TONE))
    assert not run_fill(source, "b_out.wav", mask=empty_mask_path).filled_count


def test_windowed_repair_matches_the_flags_and_accuracy_of_in_memory_repair(tmp_path, small_windows):
    rng = np.random.default_rng(0)
    truth = np.sin(np.arange(700) / 9)[:, None] + np.cos(np.arange(20) / 4) + rng.normal(0, 0.02, (700, 20))
    samples = np.where(rng.random(truth.shape) < 0.02, np.nan, truth)
    for start in range(20, 680, 17):
        samples[start : start + 8 + start % 2, 5:15] = np.nan  # alternately `max_gap` and `max_gap + 1` frames
    run_fill(write_array(tmp_path / "in.npy", samples), "out.npy", profile="grid")
    expected, output = streamer.fill(samples, profile="grid"), files.read_file(tmp_path / "out.npy")
    assert np.array_equal(output.flags, expected.flags) and {1, 2} < set(output.flags.flat)
    assert np.array_equal(output.samples[output.flags == 0], samples[output.flags == 0])
    assert np.nanstd(output.samples - truth) < 1.3 * np.nanstd(expected.values - truth)


def test_missing_rows_are_inserted_and_filled_across_windows(tmp_path, small_windows):
    missing_rows = [6500, 7000, 7001, 7502]
    source = write_series(tmp_path / "in.csv", np.delete(np.arange(8000), missing_rows))
    run_fill(source, "out.csv", insert_missing=True)
    times, values, flags, _ = np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=1).T
    assert np.array_equal(times, np.arange(8000)) and np.flatnonzero(flags).tolist() == missing_rows
    np.testing.assert_allclose(values, np.sin(times / 9), atol=0.01)


@pytest.mark.parametrize(
    ("times", "expected_note"),
    [
        ([*range(30), *range(33, 60)], "a gap of 3 rows missing before row 31; --insert-missing"),
        ([*range(30), *range(20, 50)], "time steps back before row 31"),
        ([*range(30), *range(20_000, 20_030)], "an outage"),
        ([*range(30), *range(29, 60)], None),
        (np.cumsum([3.0, 3.9] * 30), None),
        (np.cumsum([0.05] * 30 + [10] * 30), None),
    ],
    ids=["gap", "backward step", "outage", "duplicate", "alternating intervals", "rate change"],
)
def test_timestamp_anomalies_are_reported_without_changing_rows(tmp_path, times, expected_note):
    source = write_series(tmp_path / "in.csv", times)
    _, *notes = run_fill(source, "out.csv").notes
    assert (tmp_path / "out.csv").read_text() == source.read_text()
    assert [expected_note in note for note in notes] == [True] * bool(expected_note)


def test_sentinel_is_reported_and_is_filled_like_nan_once_declared(tmp_path):
    series = np.sin(np.arange(200) / 9).round(3)
    with_sentinel, with_nan = (np.where(np.arange(200) == 90, value, series) for value in (-32.768, np.nan))
    source = write_array(tmp_path / "a.npy", with_sentinel)
    assert "--nodata -32.768" in run_fill(source, "undeclared.npy", profile="sensors").notes[1]
    run_fill(source, "declared.npy", profile="sensors", settings={"nodata": [-32.768]})
    assert np.array_equal(np.load(tmp_path / "undeclared.npy"), with_sentinel)
    assert np.array_equal(np.load(tmp_path / "declared.npy"), streamer.fill(with_nan, profile="sensors").values)


def test_despiking_preserves_the_shape_and_saves_original_values(tmp_path, small_windows):
    series = np.sin(np.arange(2000) / 9)[:, None]
    series[1500] = 40
    run_fill(write_array(tmp_path / "in.npy", series), "out.npy", profile="sensors", settings={"despike": True})
    output, originals = np.load(tmp_path / "out.npy"), np.load(tmp_path / "out.original.npy")
    assert output.shape == series.shape and output[1500, 0] == pytest.approx(np.sin(1500 / 9), abs=0.01)
    assert np.flatnonzero(~np.isnan(originals)).tolist() == [1500] and originals[1500] == 40


def test_recording_is_filled_where_packets_were_lost(tmp_path):
    received_block = blocks.concatenate_blocks(list(recording.read_received_blocks(RECORDING_PATH)))
    summary = fill_file(RECORDING_PATH, tmp_path / "out.npy", FillOptions(self_check=False))
    output = files.read_file(tmp_path / "out.npy")
    assert summary.filled_count and np.array_equal(output.flags > 0, received_block.flags > 0)
    assert np.array_equal(output.samples[output.flags == 0], received_block.samples[output.flags == 0])


@pytest.mark.parametrize(
    ("source", "output", "options", "expected_message"),
    [
        ("tone.wav", "tone.wav", {}, "would overwrite the input"),
        ("tone.wav", "tone.flac", {}, "would share .*tone.flags.npy"),
        ("tone.wav", "out.mp3", {}, "must end in"),
        ("tone.wav", "out.xyz", {}, "XYZ is written from"),
        ("tone.wav", "out.wav", {"mask": "short.npy"}, r"must be \(8000,\) or \(8000, 1\)"),
        ("short.npy", "out.npy", {}, "no default profile; specify --profile"),
        ("short.npy", "out.wav", {"profile": "sensors"}, "integer sample rate|cannot hold"),
        ("objects.npy", "out.npy", {"profile": "grid"}, "cannot be read as a NumPy array"),
        ("stale.npy", "out.npy", {"profile": "grid"}, "remove it if it belongs to another file"),
        ("missing.wav", "out.wav", {}, "no such file"),
        *[(f"text{suffix}", "out.npy", {}, "text") for suffix in (".flac", ".nc", ".bag", ".parquet", ".mcap")],
    ],
)
def test_invalid_input_raises_and_creates_no_file(tmp_path, monkeypatch, source, output, options, expected_message):
    monkeypatch.chdir(tmp_path)
    write_audio("tone.wav", TONE)
    for name, values in {"short": [1] * 5, "objects": [{}], "stale": [1.0] * 9, "stale.flags": [0] * 5}.items():
        np.save(f"{name}.npy", values)
    if source.startswith("text"):
        Path(source).write_text("not what its name says\n")
    initial_paths = sorted(tmp_path.iterdir())
    with pytest.raises(InputError, match=expected_message):
        run_fill(Path(source), output, **options | {"mask": Path(options["mask"])} if "mask" in options else options)
    assert sorted(tmp_path.iterdir()) == initial_paths


def write_series_with_spike(path):
    path.write_text("t,x,y\n" + "".join(f"{t},{90 if t == 50 else np.sin(t / 9):.4f},{t % 7}\n" for t in range(200)))
    return path


@pytest.mark.parametrize("suffixes", ["csv npy npy", "parquet nc npy", "nc csv npy", "npy tif npy"], ids=str)
def test_rejected_value_and_its_flag_are_preserved_across_formats(tmp_path, suffixes):
    source = write_series_with_spike(tmp_path / "in.csv")
    for index, suffix in enumerate(suffixes.split()):
        source = run_fill(source, f"{index}.{suffix}", profile="sensors", settings={"despike": index == 0}).output
    flags, originals = np.load(tmp_path / "2.flags.npy"), np.load(tmp_path / "2.original.npy")
    assert np.argwhere(flags).tolist() == np.argwhere(~np.isnan(originals)).tolist() == [[50, 0]]
    assert (flags[50, 0], originals[50, 0]) == (9, 90)


@pytest.mark.parametrize("frame_count", [200, 30])
def test_stale_original_sidecar_is_ignored(tmp_path, frame_count):
    write_array(tmp_path / "in.original.npy", np.ones(frame_count))
    run_fill(write_array(tmp_path / "in.npy", np.arange(200.0)), "out.npy", profile="sensors")
    assert not any(np.isfinite(np.load(file)).any() for file in tmp_path.glob("out.original.npy"))


def test_dataframe_fill_does_not_fill_the_original_column_of_an_earlier_repair(tmp_path):
    source = write_series_with_spike(tmp_path / "in.csv")
    source.write_text(re.sub(r"\n58,[^,]*", r"\n58,70", source.read_text()))
    table = pd.read_csv(run_fill(source, "out.csv", settings={"despike": True}).output)
    assert table["x_original"].dropna().tolist() == [90, 70]
    pd.testing.assert_frame_equal(streamer.fill(table).values, table)


@pytest.mark.parametrize("frame_count", [8000, 5000])
def test_files_with_the_same_stem_are_backed_up_if_their_sidecar_would_change(tmp_path, frame_count):
    lossy_path = write_audio(tmp_path / "lossy.wav", np.where(GAP_MASK, 0, TONE))
    run_fill(lossy_path, "out.wav")
    run_fill(lossy_path, "out.w64")
    assert (tmp_path / "out.wav").exists()
    run_fill(write_audio(tmp_path / "clean.wav", TONE[:frame_count]), "out.flac")
    assert {path.suffix for path in tmp_path.glob("out.backup1.*")} == {".wav", ".w64", ".npy"}
    assert np.array_equal(np.load(tmp_path / "out.backup1.flags.npy"), GAP_MASK)


def test_plot_with_the_same_stem_does_not_prevent_overwriting_the_output(tmp_path):
    run_fill(write_array(tmp_path / "a.npy", np.arange(9.0)), "out.npy", profile="sensors")
    Image.new("RGBA", (4, 4)).save(tmp_path / "out.png")
    run_fill(write_array(tmp_path / "b.npy", np.arange(7.0)), "out.npy", profile="sensors")
    assert np.load(tmp_path / "out.flags.npy").shape == (7,)


def test_columns_that_the_output_format_cannot_store_are_reported(tmp_path):
    text = "t,x,x_flag,x_std,remark\n0,1.5,1,0.1,ok\n1,2.5,4,0.1,ok\n2,2.0,3,0.2,odd\n"
    (source := tmp_path / "in.csv").write_text(text)
    assert run_fill(source, "out.nc").notes[-1].endswith("omits the columns x_flag, x_std, remark")
    assert run_fill(source, "out.parquet").notes == ['header row 1; time column "t"; one series']


@pytest.mark.parametrize(
    ("input_suffix", "output_suffix"),
    [("csv", "npy"), ("csv", "nc"), ("parquet", "npy"), ("nc", "csv"), ("nc", "npy"), ("npy", "tif")],
)
def test_large_integer_is_converted_only_if_float64_represents_it_exactly(tmp_path, input_suffix, output_suffix):
    def convert_table(serial):
        table = pd.DataFrame({"serial": [serial, 2, 1], "x": [0.5, 1.5, 1.0]})
        writers = {
            "csv": lambda path: table.to_csv(path, index=False),
            "parquet": table.to_parquet,
            "nc": table.to_xarray().to_netcdf,
            "npy": lambda path: np.save(path, table[["serial"]]),
        }
        writers[input_suffix](source := tmp_path / f"in.{input_suffix}")
        return files.read_file(run_fill(source, f"out.{output_suffix}", profile="sensors").output)

    with pytest.raises(InputError, match=rf"would round.* {2**53 + 1}|{2**53 + 1}.* would round"):
        convert_table(2**53 + 1)
    assert not list(tmp_path.glob("out*"))
    assert convert_table(2**60).samples[:, 0].tolist() == [2**60, 2, 1]


@pytest.mark.parametrize("start", [490, 496, 497, 500])
def test_shortest_dropout_is_detected_across_a_block_boundary(tmp_path, small_windows, start):
    missing_mask = (np.arange(8000) - 2500 - start) // 8 == 0
    run_fill(write_audio(tmp_path / "in.wav", np.where(missing_mask, 0, TONE)), "out.wav")
    assert np.array_equal(np.load(tmp_path / "out.flags.npy"), missing_mask)


@pytest.mark.parametrize(("sentinel", "rows"), [(9999, [180]), (-77, [155, 180, 190])])
def test_sentinel_in_a_later_window_of_a_complete_grid_is_reported(tmp_path, small_windows, sentinel, rows):
    depths = np.random.default_rng(0).normal(40, 0.1, (300, 20)).astype(np.float32)
    depths[np.add(rows, 50), 3] = sentinel
    _, note = run_fill(write_array(tmp_path / "in.npy", depths), "out.npy", profile="grid").notes
    assert f"--nodata {sentinel}" in note and f"in row {rows[0] + 51}" in note


@pytest.mark.parametrize("row_index", [499, 500, 501, 1200])
def test_missing_row_is_detected_after_blocks_of_regular_timestamps(tmp_path, small_windows, row_index):
    _, note = run_fill(write_series(tmp_path / "in.csv", np.delete(np.arange(2000), row_index)), "out.csv").notes
    assert f"1 row missing before row {row_index + 1:,}" in note


def test_audio_round_trips_through_netcdf_with_its_rate_profile_and_flags(tmp_path):
    netcdf_path = run_fill(write_audio(tmp_path / "in.wav", np.where(GAP_MASK, 0, TONE)), "audio.nc").output
    assert files.open_reader(netcdf_path).default_profile == "music"
    output, rate = soundfile.read(run_fill(netcdf_path, "out.wav").output, dtype="int32")
    assert rate == 8000 and np.array_equal(output[~GAP_MASK], TONE[~GAP_MASK])
    assert np.array_equal(np.load(tmp_path / "out.flags.npy"), GAP_MASK)


def test_packed_fill_never_equals_the_netcdf_fill_value(tmp_path):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.createDimension("row", 201)
        file.createVariable("x", "i2", "row", fill_value=0)[:] = np.arange(-100, 101)
    with netCDF4.Dataset(run_fill(tmp_path / "in.nc", "out.nc").output) as file:
        assert file["x_flag"][100] == 1 and not np.ma.is_masked(file["x"][:]) and abs(file["x"][100]) == 1


def test_evaluate_detects_the_same_dropouts_as_fill(tmp_path):
    source = write_audio(tmp_path / "in.wav", np.where(GAP_MASK, 0, TONE))
    assert "the file's gaps" in evaluate_file(source, profile="music").pattern_description


def test_times_of_day_are_unwrapped_at_midnight(tmp_path):
    (source := tmp_path / "in.csv").write_text("time,x\n23:59:58,1\n23:59:59,2\n,3\n00:00:01,4\n02:00:00,5\n")
    np.testing.assert_array_equal(files.read_file(source).times, [86398, 86399, np.nan, 86401, 93600])
    assert not any("steps back" in note for note in run_fill(source, "out.csv").notes)


@pytest.mark.parametrize("flag", [258, -1])
def test_flag_that_does_not_fit_in_a_byte_is_an_error(tmp_path, flag):
    samples, flags = np.arange(20.0), np.where(np.arange(20) == 9, flag, 0)
    with pytest.raises(InputError, match=f"flags must hold values from 0 to 255, not {flag}"):
        streamer.fill(samples, profile="sensors", flags=flags)
    write_array(tmp_path / "in.flags.npy", flags)
    with pytest.raises(InputError, match=f"in.flags.npy must hold values from 0 to 255, not {flag}"):
        run_fill(write_array(tmp_path / "in.npy", samples), "out.npy", profile="sensors")
