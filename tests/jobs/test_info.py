import numpy as np
from click.testing import CliRunner

from streamer.cli.info import info
from streamer.files import reader
from streamer.jobs.info import ChannelInfo, describe_file


def test_rate_channels_and_gaps_are_listed(tmp_path):
    rows = (
        f"{tick / 5},{'' if tick in (10, 11, 12, 30) else np.sin(tick)},{-1 if tick == 7 else np.cos(tick)}\n"
        for tick in range(101)
        if tick not in (60, 61)
    )
    (path := tmp_path / "dive.csv").write_text("time,depth,altitude\ns,m,m\n" + "".join(rows))
    lines = CliRunner().invoke(info, [str(path), "--nodata", "altitude=-1"], catch_exceptions=False).output.splitlines()
    assert lines[0] == "dive.csv: 99 frames, 2 channels, 5 Hz, 20.000 s"
    assert any("a gap of 2 rows" in line for line in lines)
    assert [line.split() for line in lines[-2:]] == [["depth", "m", *"4230"], ["altitude", "m", *"1110"]]


def test_gap_that_spans_blocks_is_counted_once(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_SAMPLES", 30)
    samples = np.ones((50, 3))
    samples[8:33, 1] = samples[40, 2] = np.nan
    np.save(tmp_path / "a.npy", samples)
    (part,) = describe_file(tmp_path / "a.npy", {}, {})
    assert part.channels == [ChannelInfo("all", "", 26, 2, 25, 0)]


def test_rows_between_the_samples_of_a_slower_channel_are_not_missing(tmp_path):
    rows = (f"{tick},{np.sin(tick)},{'' if tick % 5 or tick == 100 else np.cos(tick)}\n" for tick in range(201))
    (path := tmp_path / "dive.csv").write_text("time,roll,salinity\n" + "".join(rows))
    (part,) = describe_file(path, {}, {})
    assert [channel.missing_count for channel in part.channels] == [0, 1]
