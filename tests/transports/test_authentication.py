"""CURVE authentication of ZeroMQ receivers and senders."""

import logging
import time
from contextlib import closing

import pytest

from streamer import InputError
from streamer.transports.endpoint import parse_endpoint
from streamer.transports.keys import ZmqCredentials, create_key_files
from streamer.transports.zeromq import ZmqSender, ZmqSource
from tests.loopback import run_in_thread, send_file, wait_until, write_chord


@pytest.fixture
def credentials(tmp_path):
    """The credentials of a server, a client in its allowlist, a client not in it, and a client with no key."""
    (server_public, server_secret), (authorized_public, authorized_secret), (_, unauthorized_secret) = (
        create_key_files(tmp_path / name) for name in ("server", "authorized", "other")
    )
    return (
        ZmqCredentials(server_secret, (authorized_public,)),
        ZmqCredentials(authorized_secret, server_key=server_public),
        ZmqCredentials(unauthorized_secret, server_key=server_public),
        ZmqCredentials(),
    )


def exchange_messages(senders, sources, received_messages):
    """Send each sender's index, and add each source's payloads to its set in `received`."""
    for index, sender in enumerate(senders):
        sender.send_payload(b"%d" % index)
    for source, payloads in zip(sources, received_messages, strict=True):
        payloads.update(message.payload for message in source.receive_messages(0.01))


def exchange_until_received(senders, sources):
    received_messages = [set() for _ in sources]
    wait_until(lambda: exchange_messages(senders, sources, received_messages) or received_messages[0])
    deadline = time.monotonic() + 0.5
    while time.monotonic() < deadline:
        exchange_messages(senders, sources, received_messages)
    for endpoint in (*senders, *sources):
        endpoint.close()
    return received_messages


def test_only_allowlisted_client_receives(credentials, url):
    server, *clients = credentials
    sender, sources = (
        ZmqSender(parse_endpoint(url), "s", server),
        [ZmqSource(parse_endpoint(url), ["s"], client) for client in clients],
    )
    assert exchange_until_received([sender], sources) == [{b"0"}, set(), set()]


@pytest.mark.parametrize("fault", ["unauthorized key", "no key", "wrong server key"])
def test_receiver_with_wrong_keys_logs_warning(credentials, url, tmp_path, caplog, fault):
    server, authorized_credentials, unauthorized_credentials, anonymous_credentials = credentials
    client = {"unauthorized key": unauthorized_credentials, "no key": anonymous_credentials}.get(
        fault, ZmqCredentials(authorized_credentials.key, (), tmp_path / "other.key")
    )
    with (
        closing(ZmqSender(parse_endpoint(url), "s", server)),
        closing(ZmqSource(parse_endpoint(url), ["s"], client)) as source,
    ):
        wait_until(lambda: source.receive_messages(0.01) or "wrong keys" in caplog.text)
    assert "wrong keys" in caplog.text


def test_only_allowlisted_client_can_send(credentials, url):
    server, *clients = credentials
    source = ZmqSource(parse_endpoint(f"{url}?bind"), ["s"], server)
    senders = [ZmqSender(parse_endpoint(f"{url}?connect"), "s", client) for client in clients]
    assert exchange_until_received(senders, [source]) == [{b"0"}]


def test_keys_do_not_appear_in_log_or_recording(credentials, url, tmp_path, caplog):
    server, authorized_credentials = credentials[:2]
    options = {
        "key": authorized_credentials.key,
        "server_key": authorized_credentials.server_key,
        "record": tmp_path / "run.mcap",
    }
    with caplog.at_level(logging.DEBUG), run_in_thread(url, tmp_path / "out.wav", **options) as live_run:
        send_file(write_chord(tmp_path / "in.wav", 0.1), url, server)
    assert live_run.get_stats()["frames"] == 800
    for key in (*server.load_key_pair(), *authorized_credentials.load_key_pair()):
        assert key.decode() not in caplog.text and key not in (tmp_path / "run.mcap").read_bytes()


@pytest.mark.parametrize("host", ["0.0.0.0", "*", "[::]", "eth0"])
def test_binding_non_loopback_address_requires_keys(host, port):
    with pytest.raises(InputError, match="--insecure"):
        ZmqSender(parse_endpoint(f"tcp://{host}:{port}"), "s", ZmqCredentials())


def test_localhost_is_loopback(port):
    with (
        closing(ZmqSender(parse_endpoint(f"tcp://localhost:{port}"), "s", ZmqCredentials())),
        pytest.raises(InputError, match="in use"),
    ):
        ZmqSender(parse_endpoint(f"tcp://127.0.0.1:{port}"), "s", ZmqCredentials())


def test_key_files_are_private(tmp_path):
    assert [path.stat().st_mode & 0o777 for path in create_key_files(tmp_path / "boat")] == [0o600, 0o600]


def test_ineffective_key_options_are_rejected(credentials, url, tmp_path):
    with pytest.raises(InputError, match="--allow"):
        ZmqCredentials(credentials[0].key)
    with pytest.raises(InputError, match="--allow"):
        ZmqSender(parse_endpoint("tcp://0.0.0.0:1"), "s", credentials[1])
    with pytest.raises(InputError, match="unencrypted"):
        send_file(tmp_path / "in.wav", url.replace("tcp", "rtp"), credentials[0], speed=1)
    with pytest.raises(InputError, match="no secret key"):
        ZmqSender(parse_endpoint(url), "s", ZmqCredentials(tmp_path / "server.key", (tmp_path,)))
