"""A serial port with 8 data bits, no parity and one stop bit. Nothing is written to it."""

from urllib.parse import unquote

from pydantic import Field

from streamer.errors import InputError, escape_text, require_extra
from streamer.transports.endpoint import Endpoint
from streamer.transports.reconnecting import ReconnectingSource
from streamer.wire.url import UrlQuery, parse_query

with require_extra("serial", "a serial port"):
    import serial


class _SerialQuery(UrlQuery):
    baud: int = Field(115_200, gt=0, lt=2**31)


class SerialSource(ReconnectingSource):
    def __init__(self, endpoint: Endpoint, *_: object) -> None:
        if not endpoint.address:
            raise InputError(f"{endpoint}: the address must name a port, as in serial:///dev/ttyUSB0")
        # Two readers of one port would each get a part of every message.
        self._port = serial.Serial(baudrate=parse_query(_SerialQuery, endpoint.transport_query).baud, exclusive=True)
        self._port.port = unquote(endpoint.address)
        try:
            super().__init__(endpoint)
        except ValueError as error:  # the driver does not support the baud rate
            raise InputError(f"{endpoint}: {escape_text(str(error))}") from None

    def open_connection(self) -> None:
        self._port.open()

    def read_chunk(self, timeout: float) -> bytes:
        if self._port.timeout != timeout:  # an assignment reconfigures the port
            self._port.timeout = timeout
        return self._port.read(self._port.in_waiting or 1)

    def close(self) -> None:
        self._port.close()
