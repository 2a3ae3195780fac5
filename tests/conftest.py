"""Fixtures for the whole suite, and the `needs` marker for tests that require external programs."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from streamer.transports.network import find_free_port

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*programs): skipped without these programs, unless NO_SKIPS is set")
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under `nohup`, the commands under test would inherit SIG_IGN


@pytest.fixture(scope="session", autouse=True)
def state_directory(tmp_path_factory):
    """Keep the receipts of the tests' outputs out of the user's state directory."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


def pytest_runtest_setup(item):
    missing_programs = [name for mark in item.iter_markers("needs") for name in mark.args if not shutil.which(name)]
    if missing_programs:
        (pytest.fail if os.environ.get("NO_SKIPS") else pytest.skip)(f"{item.name} needs {', '.join(missing_programs)}")


@pytest.fixture
def port():
    return find_free_port()


@pytest.fixture
def url(port):
    return f"tcp://127.0.0.1:{port}"


@pytest.fixture
def start_cli(tmp_path):
    """Yield a function that starts `streamer` in `tmp_path`. Each process is killed after the test."""
    processes = []

    def start_cli(*arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": tmp_path} | options
        processes.append(subprocess.Popen([sys.executable, "-m", "streamer", *map(str, arguments)], **options))
        return processes[-1]

    yield start_cli
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def run_cli(start_cli):
    """Return a function that runs `streamer`, and asserts that it exits with `exit_code` and prints no traceback."""

    def run_cli(*arguments, exit_code=0, **options):
        process = start_cli(*arguments, **options)
        stdout, stderr = process.communicate(timeout=240)
        assert process.returncode == exit_code and "Traceback" not in str(stderr), stderr
        return subprocess.CompletedProcess(arguments, exit_code, stdout, stderr)

    return run_cli
