"""A toy transport. `memory:NAME` is a list of payloads in this process."""

from collections import defaultdict

from streamer.transports import MessageSource, PacketSender
from streamer.types import Message

PAYLOADS = defaultdict(list)


class MemorySource(MessageSource):
    def __init__(self, endpoint, stream_names, credentials):
        self._payloads = PAYLOADS[endpoint.address]

    def receive_messages(self, timeout):
        if not self._payloads:
            raise EOFError
        return [Message("", self._payloads.pop(0))]

    def close(self):
        pass


class MemorySender(PacketSender):
    def __init__(self, endpoint, stream_name, credentials):
        self._payloads = PAYLOADS[endpoint.address]

    def send_payload(self, payload, timeout=0.0):
        self._payloads.append(payload)
