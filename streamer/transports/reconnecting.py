"""The base class of the sources that read a byte stream from an instrument, which may be off or unplugged at any time."""

import logging
import time
from abc import ABC, abstractmethod

from streamer.errors import escape_text
from streamer.transports import MessageSource
from streamer.transports.chunks import ChunkSplitter
from streamer.transports.endpoint import Endpoint
from streamer.types import Message

log = logging.getLogger(__name__)

_RETRY_INTERVAL_SECONDS = 0.25


class ReconnectingSource(MessageSource, ABC):
    """Connects on construction, and again after any failure. Each outage is logged when it starts and when it ends."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._splitter = endpoint, ChunkSplitter(endpoint)
        self._is_connected = self._is_in_outage = False
        self._attempt_connection()

    @abstractmethod
    def open_connection(self) -> None:
        """Connect, or raise `OSError`."""

    @abstractmethod
    def read_chunk(self, timeout: float) -> bytes:
        """Return the pending bytes, waiting up to `timeout` seconds for one. Raise `OSError` if disconnected."""

    def receive_messages(self, timeout: float) -> list[Message]:
        if not self._is_connected:
            time.sleep(timeout)
            if time.monotonic() >= self._retry_time:
                self._attempt_connection()
            return []
        try:
            if not (chunk := self.read_chunk(timeout)):
                return []
        except OSError as error:
            self.close()
            self._report_outage("the connection was lost", error)
            return self._splitter.split_chunk(b"")
        if self._is_in_outage:
            self._is_in_outage = False
            log.info("%s: connected, and receiving", self._endpoint)
        return self._splitter.split_chunk(chunk)

    def _attempt_connection(self) -> None:
        self._retry_time = time.monotonic() + _RETRY_INTERVAL_SECONDS
        try:
            self.open_connection()
            self._is_connected = True
        except OSError as error:
            self._report_outage("cannot connect", error)

    def _report_outage(self, event: str, error: OSError) -> None:
        if not self._is_in_outage:
            log.warning("%s: %s (%s); retrying", self._endpoint, event, escape_text(error.strerror or str(error)))
        self._is_connected, self._is_in_outage = False, True
