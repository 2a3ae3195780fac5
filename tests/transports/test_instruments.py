"""Tests the TCP client and the serial port, against a loopback server and a pseudo-terminal."""

import os
import pty
import socket
import sys
import termios
from contextlib import closing

import pytest

from streamer import InputError
from streamer.transports.endpoint import parse_endpoint
from streamer.transports.keys import ZmqCredentials
from tests.loopback import wait_until


def open_source(url):
    return closing(parse_endpoint(url).open_source(["default"], ZmqCredentials()))


def receive_payloads(source, is_complete):
    payloads = []

    def poll_source():
        payloads.extend(message.payload for message in source.receive_messages(0.01))
        return is_complete(payloads)

    wait_until(poll_source, 20)
    return payloads


def accept_connection(server, source):
    connections = []

    def poll_server():
        assert not source.receive_messages(0.01)
        try:
            connections.append(server.accept()[0])
        except BlockingIOError:
            return False
        return True

    server.setblocking(False)
    wait_until(poll_server, 20)
    return connections[0]


def test_tcp_client_splits_lines_and_reconnects_without_joining_a_partial_one(caplog):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        open_source(f"socket://127.0.0.1:{server.getsockname()[1]}") as source,
    ):
        with accept_connection(server, source) as connection:
            connection.sendall(b'{"a":')
            assert source.receive_messages(5) == [] == source.receive_messages(0)
            connection.sendall(b'1}\n{"a":2}\n{"a"')
        assert receive_payloads(source, lambda payloads: len(payloads) == 3) == [b'{"a":1}', b'{"a":2}', b'{"a"']
        with accept_connection(server, source) as connection:
            connection.sendall(b'{"a":4}\n')
            assert receive_payloads(source, len) == [b'{"a":4}']
    assert caplog.text.count("the connection was lost") == 1


def test_tcp_client_waits_for_a_server_that_starts_later(caplog):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        with open_source(f"socket://127.0.0.1:{server.getsockname()[1]}?format=mavlink") as source:
            assert not source.receive_messages(0.3)
            server.listen()
            with accept_connection(server, source) as connection:
                connection.sendall(b"\xfd\n\xfe")
                assert receive_payloads(source, len) == [b"\xfd\n\xfe"]
    assert caplog.text.count("cannot connect") == 1


def test_serial_port_passes_every_byte_and_is_reopened_after_it_is_unplugged(tmp_path, caplog):
    link, data = tmp_path / "gps 1", bytes(range(256))
    with open_source(f"serial://{tmp_path}/gps%201?baud=4800&format=mavlink") as source:
        for _ in range(2):
            controller, device = pty.openpty()
            link.symlink_to(os.ttyname(device))
            wait_until(
                lambda device=device: (
                    not source.receive_messages(0.01) and termios.tcgetattr(device)[4] == termios.B4800
                )
            )
            os.write(controller, data)
            assert b"".join(receive_payloads(source, lambda payloads: sum(map(len, payloads)) >= len(data))) == data
            link.unlink()
            os.close(controller)
            os.close(device)
            assert not source.receive_messages(0.01)
    assert caplog.text.count("the connection was lost") == 2


@pytest.mark.parametrize(
    ("url", "expected_error"),
    [
        ("socket://127.0.0.1", "HOST:PORT"),
        ("socket://127.0.0.1:9?format=native", "needs message boundaries"),
        ("serial://", "must name a port"),
        ("serial://{}/port?baud=fast", "baud"),
    ],
)
def test_invalid_address_is_an_input_error(tmp_path, url, expected_error):
    with pytest.raises(InputError, match=expected_error):
        open_source(url.format(tmp_path))


def test_missing_library_is_reported_with_its_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "serial", None)
    monkeypatch.delitem(sys.modules, "streamer.transports.serial_port", raising=False)
    with pytest.raises(InputError, match=r'pip install "\.\[serial\]"'):
        open_source(f"serial://{tmp_path}/port")
