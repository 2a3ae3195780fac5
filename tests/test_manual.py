"""Runs the demo, and then every shell and Python example in the README and the manual, one page at a time."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path

import pytest

from streamer.transports.network import find_free_port
from tools.virtual_device import start_virtual_device

PROJECT_ROOT = Path(__file__).parents[1]
PAGES = [PROJECT_ROOT / "README.md", *sorted((PROJECT_ROOT / "docs").rglob("*.md"))]
PORT_PATTERN = r"\b(555\d|500[46])\b"  # each match is replaced by a free port
REQUIRED_PROGRAMS = {  # an example that contains the key needs the program
    "device:": "jackd",
    "streamer devices": "jackd",
    "ffmpeg ": "ffmpeg",
    "gdal": "gdalinfo",
    "make ": "make",
}

# The Makefile's targets run in the current virtual environment, and `make test` only collects tests.
MAKE_WRAPPER = (
    f'make() {{ PYTEST_ADDOPTS="--collect-only {PROJECT_ROOT}/tests/wire" command make -f {PROJECT_ROOT}/Makefile '
    f'VENV={sys.prefix} -o {sys.prefix}/.dev -o {sys.prefix}/.product "$@"; }}\n'
)


def extract_examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def make_page_param(page):
    shell_code = "".join(code for language, code in extract_examples(page) if language == "sh")
    marker = pytest.mark.needs(*{program for keyword, program in REQUIRED_PROGRAMS.items() if keyword in shell_code})
    return pytest.param(page, marks=marker, id=str(page.relative_to(PROJECT_ROOT)))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual")
    result = subprocess.run(
        [sys.executable, "-m", "streamer", "demo"], cwd=directory, capture_output=True, text=True, check=True
    )
    return directory / "demo", result.stdout


def test_demo_has_lower_error_than_the_hold_baseline_and_writes_a_figure(demo):
    directory, table = demo
    rows = [re.findall(r" (\d+\.\d+)", line) for line in table.splitlines()[1:]]
    assert len(rows) == 2 and all(float(fill_error) < float(hold_error) / 3 for hold_error, fill_error in rows)
    assert (directory / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_demo_accepts_an_input_file(demo, run_cli, tmp_path):
    assert "dive.csv" in run_cli("demo", demo[0] / "dive.csv", "--out", "results").stdout
    assert {"dive.lossy.csv", "dive.repaired.csv", "demo.png"} <= set(os.listdir(tmp_path / "results"))


@pytest.mark.parametrize("page", [make_page_param(page) for page in PAGES if extract_examples(page)])
def test_examples_run(page, demo, tmp_path):
    shutil.copytree(demo[0], tmp_path / "demo")
    shutil.copytree(PROJECT_ROOT / "configs", tmp_path / "configs")
    get_free_port = cache(lambda documented_port: str(find_free_port()))

    def replace_ports(text):
        return re.sub(PORT_PATTERN, lambda match: get_free_port(match[0]), text)

    for config_path in (tmp_path / "configs").glob("*.toml"):
        config_path.write_text(replace_ports(config_path.read_text()))
    shell_code = "".join(code for language, code in extract_examples(page) if language == "sh")
    pending_python = ""
    with start_virtual_device(is_synchronous=True) if "device" in shell_code else nullcontext() as device:
        environment = os.environ | (device.environment if device else {}) | {"MPLBACKEND": "agg"}
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
        examples = [(language, replace_ports(code)) for language, code in extract_examples(page)]
        for (language, code), (next_language, _) in zip(examples, [*examples[1:], ("", "")], strict=True):
            if language == "sh":
                run_example(["bash", "-euo", "pipefail", "-c", MAKE_WRAPPER + code], tmp_path, environment)
            elif next_language == "python":  # consecutive Python examples share a namespace
                pending_python += code
            else:
                run_example([sys.executable, "-c", pending_python + code], tmp_path, environment)
                pending_python = ""


def run_example(command, directory, environment):
    with (directory / "output.log").open("w+") as log_file:
        process = subprocess.Popen(
            command,
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
        )
        try:
            exit_code = process.wait(240)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        log_file.seek(0)
        output = log_file.read()
    assert exit_code == 0 and "error: " not in output, f"{command[-1]}\n{output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
