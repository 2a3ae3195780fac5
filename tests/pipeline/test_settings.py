from pathlib import Path

import pytest

from streamer import InputError
from streamer.pipeline.settings import load_settings
from streamer.receiver.feed import FeedReceiver
from streamer.times import parse_duration

CONFIG_PATHS = sorted((Path(__file__).parents[2] / "configs").glob("*.toml"))
BASE_TOML = 'from = "tcp://127.0.0.1:5555"\nto = "out.csv"\nprofile = "sensors"\n'


def load_configs(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "run.toml").write_bytes(text.encode(encoding))
    configs = [stream.create_config() for stream in load_settings(tmp_path / "run.toml", options).resolve_streams()]
    for config in configs:
        FeedReceiver(config).main_stream.compile_kernels()
    return configs


@pytest.mark.parametrize("config_path", CONFIG_PATHS, ids=lambda path: path.name)
def test_shipped_config_is_valid(config_path, tmp_path):
    assert load_configs(tmp_path, config_path.read_text())


@pytest.mark.parametrize(
    ("text", "expected_seconds"), [("20ms", 0.02), ("1.5 S", 1.5), ("10min", 600), (2, 2), (1e-05, 1e-5)]
)
def test_duration_is_parsed_with_its_unit(text, expected_seconds):
    assert parse_duration(text) == pytest.approx(expected_seconds)


@pytest.mark.parametrize(
    ("target", "expected_latency"), [("out.csv", 1.0), ("tcp://127.0.0.1:1", 0.1), ("-", 0.1), ("device:", None)]
)
def test_default_latency_depends_on_sink_type(tmp_path, target, expected_latency):
    assert load_configs(tmp_path, BASE_TOML, to=target)[0].latency == expected_latency


def test_options_override_stream_entries_which_override_top_level(tmp_path):
    text = BASE_TOML + 'latency = "7s"\nsettings = {max_gap = 5, max_std = 1}\n'
    text += '[[streams]]\nstream = "a"\n[[streams]]\nstream = "b"\nlatency = "30ms"\nsettings = {max_gap = 6}\n'
    first_config, second_config = load_configs(tmp_path, text, settings={"max_std": 2})
    assert (first_config.latency, first_config.settings) == (7, {"max_gap": 5, "max_std": 2})
    assert (second_config.latency, second_config.settings) == (0.03, {"max_gap": 6, "max_std": 2})
    assert [config.name for config in load_configs(tmp_path, text, stream="b")] == ["b"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_windows_encodings_line_endings_and_key_case_are_accepted(tmp_path, encoding):
    text = "# Plongée\n" + BASE_TOML.replace('profile = "sensors"', 'Profile = "Sensors"') + "[Settings]\nMax-Gap = 3\n"
    assert load_configs(tmp_path, text.replace("\n", "\r\n"), encoding) == load_configs(
        tmp_path, BASE_TOML + "settings = {max_gap = 3}"
    )


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ('latancy = "20ms"', 'unknown setting "latancy"; did you mean "latency"'),
        ("latency = 20", "latency = 20: must have a unit"),
        ('latency = "soon"', "latency = 'soon'"),
        ("settings = {max_gap = -1}", "max_gap = -1"),
        ("settings = {colour = 1}", 'unknown setting "colour"'),
        ("latency = 20ms", "line 4"),
        ("metrics = true", "metrics = 'True'"),
        ('[[streams]]\nto = "tcp://127.0.0.1:5555"', "is also the source"),
        ("[[streams]]\n[[streams]]", "two streams are named"),
        ('stream = ""\n[[streams]]\n[[streams]]', 'two streams are named ""'),
        ('[[streams]]\nrecord = "a.mcap"', 'number 1: unknown setting "record"'),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_error_message_names_invalid_setting(tmp_path, line, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_configs(tmp_path, BASE_TOML + line)
