"""Signals and resource limits, applied to the command as a subprocess."""

import os
import resource
import signal
import subprocess

import pytest

from tests.loopback import wait_until


def is_process_group_running(group_id):
    states = subprocess.run(["ps", "-o", "stat=", "-g", str(group_id)], capture_output=True, text=True, check=False)
    return any(not state.startswith("Z") for state in states.stdout.split())


@pytest.mark.needs("ps")
@pytest.mark.parametrize(("signal_number", "exit_code"), [(signal.SIGHUP, 129), (signal.SIGKILL, -9)])
def test_batch_leaves_no_worker_or_temporary_file(start_cli, tmp_path, signal_number, exit_code):
    for name in ("in", "temp"):
        (tmp_path / name).mkdir()
    for name in "abc":
        (tmp_path / "in" / f"{name}.csv").write_text("x,y\n" + "1.5,2.5\n,3.5\n4.5,1.5\n" * 100_000)
    environment = os.environ | {"TMPDIR": str(tmp_path / "temp")}
    process = start_cli("fill", "in", "out", "--jobs", 2, env=environment, start_new_session=True)
    wait_until(lambda: any((tmp_path / "temp").glob("*/body")))
    process.send_signal(signal_number)
    assert process.wait(60) == exit_code
    wait_until(lambda: not is_process_group_running(process.pid))
    assert not [*(tmp_path / "temp").iterdir(), *(tmp_path / "out").iterdir()]
    assert "Traceback" not in process.stderr.read()


@pytest.mark.parametrize("hard_limit", [64, 1024])
def test_run_raises_its_descriptor_limit_or_fails_before_listening(run_cli, tmp_path, hard_limit):
    entries = (f'[[streams]]\nstream = "s{n}"\nfrom = "ipc://{n}"\nto = "{n}.npy"\n' for n in range(12))
    (tmp_path / "run.toml").write_text('profile = "sensors"\nduration = "0s"\n' + "".join(entries))
    result = run_cli(
        "run",
        "run.toml",
        exit_code=2 * (hard_limit == 64),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard_limit)),
    )
    assert ("ulimit -n" in result.stderr) == ("listening" not in result.stderr) == (hard_limit == 64)
