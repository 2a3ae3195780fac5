import math
import time
from contextlib import closing

import pytest

from streamer.errors import InputError
from streamer.pipeline.threads import WorkerThread
from streamer.transports.endpoint import parse_endpoint
from streamer.transports.keys import ZmqCredentials
from streamer.transports.zeromq import ZmqSender, ZmqSource
from tests.loopback import wait_until


@pytest.mark.parametrize("scheme", ["tcp", "ipc"])
def test_slow_subscriber_receives_all_messages_after_sender_closes(scheme, url, tmp_path):
    url = url if scheme == "tcp" else f"ipc://{tmp_path}/socket"
    sender, sent_payloads, received_payloads = (
        ZmqSender(parse_endpoint(url), "s", ZmqCredentials()),
        [b"%60d" % index for index in range(1000)],
        [],
    )

    def publish_payloads():
        with closing(sender):
            sender.wait_for_subscriber(math.inf)
            for payload in sent_payloads:
                sender.send_payload(payload, math.inf)

    def receive_payloads(timeout):
        received_payloads.extend(
            message.payload for message in source.receive_messages(timeout) if message.stream == "s"
        )
        return received_payloads

    worker = WorkerThread("sender thread", publish_payloads)
    with closing(ZmqSource(parse_endpoint(url), ["s"], ZmqCredentials())) as source:
        wait_until(lambda: receive_payloads(0.1))
        time.sleep(0.3)
        wait_until(lambda: len(receive_payloads(0.1)) == len(sent_payloads), 20)
        worker.join()
    assert received_payloads == sent_payloads


@pytest.mark.parametrize("stream_name", ["s" * 256, "\udcff"], ids=["too long", "invalid UTF-8"])
def test_invalid_stream_name_is_rejected(url, stream_name):
    with pytest.raises(InputError, match="255 bytes"):
        ZmqSource(parse_endpoint(url), [stream_name], ZmqCredentials())
