import tomllib
from pathlib import Path


def test_version_option_prints_project_version(run_cli):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert run_cli("--version").stdout == f"streamer {project['version']}\n"
