from contextlib import closing

import pytest

from streamer.errors import InputError
from streamer.transports.endpoint import parse_endpoint
from streamer.transports.udp import UdpSender, UdpSource


def test_datagrams_arrive_intact_with_their_sender_addresses(port):
    url = f"rtp://localhost:{port}?rate=8000"
    with (
        closing(UdpSource(parse_endpoint(url))) as source,
        closing(UdpSender(parse_endpoint(url))) as first_sender,
        closing(UdpSender(parse_endpoint(url))) as second_sender,
    ):
        assert source.receive_messages(0) == []
        messages = []
        for sender, payload in ((first_sender, b"a"), (first_sender, bytes(9000)), (second_sender, b"")):
            sender.send_payload(payload)
            messages += source.receive_messages(60)
    assert [message.payload for message in messages] == [b"a", bytes(9000), b""]
    assert messages[0].sender_address == messages[1].sender_address != messages[2].sender_address


def test_receiver_that_binds_late_gets_subsequent_datagrams(port):
    url = f"rtp://127.0.0.1:{port}"
    with closing(UdpSender(parse_endpoint(url))) as sender:
        sender.send_payload(b"before bind")
        with closing(UdpSource(parse_endpoint(url))) as source:
            sender.send_payload(b"after bind")
            assert source.receive_messages(60)[-1].payload == b"after bind"


def test_port_in_use_is_reported(port):
    url = f"rtp://127.0.0.1:{port}"
    with closing(UdpSource(parse_endpoint(url))), pytest.raises(InputError, match="in use"):
        UdpSource(parse_endpoint(url))


@pytest.mark.parametrize("url", ["rtp://127.0.0.1", "rtp://127.0.0.1:70000", "rtp://127.0.0.1:port", "rtp://[::1:5"])
def test_url_without_valid_port_is_rejected(url):
    with pytest.raises(InputError, match="HOST:PORT"):
        UdpSource(parse_endpoint(url))
