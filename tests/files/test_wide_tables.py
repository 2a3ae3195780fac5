import csv
import resource

import numpy as np

from streamer import files
from streamer.files.tables import text_export
from streamer.jobs.fill import FillOptions, fill_file


def test_wide_table_is_parsed_and_rewritten_like_a_narrow_one(tmp_path, monkeypatch):
    monkeypatch.setattr(text_export, "_MAX_COLUMNS_PER_COPY", 151)
    values = np.random.default_rng(2).normal(20, 1, (12, 300)).round(2)
    rows = [["note", *(f"beam{n}" for n in range(300))], *(['a "b"\nc', *map(str, frame)] for frame in values)]
    rows[5][200], rows[7][9] = "NA", "1,234.5"
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([*rows[:3], ["  "], *rows[3:]])
    fill_file(tmp_path / "in.csv", tmp_path / "out.csv", FillOptions(profile="swath", self_check=False))
    with (tmp_path / "out.csv").open(newline="") as file:
        output_rows = list(csv.reader(file))
    assert output_rows[0][301:] == ["beam199_flag", "beam199_std"] and output_rows[5][301] == "1"
    output_rows[5][200] = "NA"
    assert [row[:301] for row in output_rows] == rows
    assert files.read_file(tmp_path / "out.csv").samples[6, 8] == 1234.5


def test_memory_for_a_short_table_of_many_columns_is_small(run_cli, tmp_path):
    np.savetxt(tmp_path / "in.tsv", np.random.default_rng(0).normal(size=(3, 2000)), "%.2f", "\t")
    arguments = "fill", "in.tsv", "out.npy", "--no-check", "--profile", "swath"
    run_cli(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (1400 << 20,) * 2))


def test_long_cell_in_the_first_rows_is_read(tmp_path):
    (tmp_path / "a.csv").write_text(f"t,a,note\n0,1.5,{'x' * 200_000}\n1,2.5,x\n2,3.5,x\n")
    assert files.read_file(tmp_path / "a.csv").samples.ravel().tolist() == [1.5, 2.5, 3.5]
