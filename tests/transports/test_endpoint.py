import subprocess
import sys

import pytest

from streamer.errors import InputError
from streamer.pipeline.run import LiveRun
from streamer.pipeline.settings import load_settings
from streamer.transports.endpoint import parse_endpoint


@pytest.mark.parametrize(
    ("url", "expected_fields"),
    [
        ("tcp://127.0.0.1:5555?bind", ("127.0.0.1:5555", {"bind": ""}, "native", {})),
        ("ipc:///tmp/a#1", ("/tmp/a#1", {}, "native", {})),
        ("ipc://relative/socket", ("relative/socket", {}, "native", {})),
        ("rtp://[::1]:5004?rate=8000", ("[::1]:5004", {}, "rtp", {"rate": "8000"})),
        ("gnuradio://:5555?key=iq&type=int8", (":5555", {"key": "iq"}, "gnuradio", {"type": "int8"})),
        ("udp://127.0.0.1:5004", ("127.0.0.1:5004", {}, "json", {})),
        ("udp://127.0.0.1:5004?format=rtp&rate=8000", ("127.0.0.1:5004", {}, "rtp", {"rate": "8000"})),
        ("device:hw:0,0?rate=8000", ("hw:0,0", {"rate": "8000"}, "native", {})),
        ("-", ("", {}, "json", {})),
    ],
)
def test_url_is_split_between_transport_and_message_format(url, expected_fields):
    endpoint = parse_endpoint(url)
    assert (endpoint.address, endpoint.transport_query, endpoint.format_name, endpoint.format_query) == expected_fields


@pytest.mark.parametrize("path", ["out.csv", r"C:\data\out.csv", "dive:12.csv", "why?.csv", "//tmp/a[1].csv"])
def test_text_that_is_not_a_url_is_a_path(path):
    assert parse_endpoint(path, is_output=True).is_file


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"from": "http://127.0.0.1:1"}, "cannot listen to .* one of tcp, ipc"),
        ({"from": "in.csv"}, "For a file, use fill"),
        ({"from": "stdout:"}, "cannot listen to"),
        ({"from": "stdin:?format=xml"}, 'unknown format "xml"'),
        ({"from": "stdin:?format=rtp"}, "needs message boundaries"),
        ({"from": "stdin:?format=pcm"}, "can be sent, but not received"),
        ({"from": "stdin:?colour=red"}, 'unknown setting "colour"'),
        ({"to": "stdin:"}, "cannot send to"),
        ({"to": "stdout:?format=json"}, "can be received, but not sent"),
    ],
)
def test_unusable_url_is_rejected_with_its_cause(options, expected_message, tmp_path):
    with pytest.raises(InputError, match=expected_message):
        LiveRun(load_settings(None, {"from": "-", "to": f"{tmp_path}/out.csv", "profile": "sensors"} | options))


def test_formats_and_transports_are_imported_on_first_use():
    script = "import sys, streamer.pipeline.run; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"streamer.wire.json", "streamer.wire.rtp", "streamer.transports.udp"} & set(modules)
