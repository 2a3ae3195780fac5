import os
import resource
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from streamer.jobs import batch
from streamer.jobs.fill import FillOptions


def write_series_files(directory, file_count):
    directory.mkdir()
    for index in range(file_count):
        rows = (f"{t},{'' if t == 50 + index else round(np.sin(t / 9 + index), 3)}\n" for t in range(400))
        (directory / f"dive{index}.csv").write_text("t,x\n" + "".join(rows))
    return sorted(directory.iterdir())


def read_directory(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


def test_summary_reports_counts_and_self_check(run_cli, tmp_path):
    (source,) = write_series_files(tmp_path / "in", 1)
    stderr = run_cli("fill", source, "out.csv", "--nodata", "-9999", "--set", "max_gap=3").stderr
    assert "1 of 400 samples missing; 1 filled, 0 left unfilled" in stderr and "linear interpolation" in stderr


def test_file_without_gaps_imports_neither_numba_nor_pydantic(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.ones(100), 8000)
    np.save(tmp_path / "b.npy", np.ones((9, 9)))
    script = """
import sys, pathlib
from streamer.jobs.fill import FillOptions, fill_file
for name, profile in [("a.wav", None), ("b.npy", "grid"), ("b.npy", "swath"), ("b.npy", "sensors")]:
    fill_file(pathlib.Path(name), pathlib.Path("out.npy"), FillOptions(profile))
assert not {"numba", "pydantic"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("output_name", ["out.flac", "out.nc", "out.tif"])
def test_failed_write_leaves_no_partial_output(run_cli, tmp_path, output_name):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).uniform(-1, 1, (4000, 8)), 8000)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    stderr = run_cli("fill", "a.wav", output_name, exit_code=1, preexec_fn=limit_file_size, env=environment).stderr
    assert f"error: cannot write {output_name}" in stderr and os.listdir(tmp_path) == ["a.wav"]


def test_batch_continues_after_invalid_file_and_skips_up_to_date_outputs(run_cli, tmp_path):
    first_path, second_path, _ = write_series_files(tmp_path / "in", 3)
    second_path.write_text(second_path.read_text().replace("t,x", "t,x,empty"))
    valid_text = first_path.read_text()
    first_path.write_text(valid_text.replace("\n7,", "\n7,oops"))
    stderr = run_cli("fill", "in", "out", "--jobs", 2, "--no-check", exit_code=2).stderr
    assert 'dive0.csv, line 9, column "x"' in stderr
    assert sorted(os.listdir(tmp_path / "out")) == ["dive1.csv", "dive2.csv"]
    assert '  in/dive1.csv, column "empty": has no values' in stderr
    first_path.write_text(valid_text)
    assert "1 of 3 files filled, 2 skipped" in run_cli("fill", "in", "out", "--no-check").stderr


def test_inputs_with_conflicting_outputs_are_an_error(run_cli, tmp_path):
    assert "overwrite each other" in run_cli("fill", "a/x.wav", "b/x.flac", "out", exit_code=2).stderr


def test_cluster_output_matches_serial_output_after_a_worker_is_killed(tmp_path):
    import distributed

    sources, fill_options = write_series_files(tmp_path / "in", 12), FillOptions(self_check=False)
    list(batch.run_locally(batch.plan_tasks(sources, tmp_path / "serial", None), fill_options, job_count=1))
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1", "local_directory": tmp_path}
    with distributed.LocalCluster(n_workers=2, **options) as cluster:
        tasks = batch.plan_tasks(sources, tmp_path / "out", None)
        outcomes = batch.run_on_cluster(tasks, fill_options, cluster.scheduler_address)
        summaries = [next(outcomes)]
        os.kill(cluster.workers[0].pid, 9)
        summaries += outcomes
    assert [summary.filled_count for summary in summaries] == [1] * 12
    assert read_directory(tmp_path / "out") == read_directory(tmp_path / "serial")


def test_batch_ignores_dotfiles_and_subdirectories(tmp_path):
    sources = write_series_files(tmp_path / "in", 2)
    (tmp_path / "in" / "._dive0.csv").write_bytes(bytes(8))
    (tmp_path / "in" / "old.csv").mkdir()
    assert [task.source for task in batch.plan_tasks([tmp_path / "in"], tmp_path / "out", None)] == sources
