"""Streams a file as packets, paced by its rate or its timestamps."""

import copy
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from streamer import blocks
from streamer.errors import InputError
from streamer.estimators.registry import create_profile
from streamer.files import Reader
from streamer.flags import UNFILLED
from streamer.pipeline.impairment import NetworkImpairment
from streamer.pipeline.settings import Seconds
from streamer.transports.endpoint import parse_endpoint
from streamer.transports.keys import ZmqCredentials
from streamer.transports.network import DEFAULT_STREAM
from streamer.types import Block

_AUDIO_PACKET_FRAMES = 128
_NOMINAL_RATE = 48_000  # a file can be sent even if its profile does not support its own rate


class SendOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    to: str
    stream: str = DEFAULT_STREAM
    packet: int | None = Field(None, ge=1)
    """Frames per packet. The default is 128 for audio and 1 otherwise."""
    loss: float = Field(0.0, ge=0, le=1)
    burst: float = Field(1.0, ge=1)
    """The mean number of consecutive lost packets. At 1, losses are independent."""
    jitter: Seconds = 0.0
    """The maximum random delay of a packet."""
    seed: int = 0
    speed: float = Field(1.0, ge=0)
    """A multiple of real time. At 0, packets are sent as fast as the subscriber receives them."""


@dataclass
class SendStats:
    packets: int = 0
    """All encoded packets, including the dropped ones."""
    packets_dropped: int = 0
    frames: int = 0


class FileSender:
    """Binds on construction. Over ZeroMQ, `send_file` waits for the first subscriber and blocks if it is slow."""

    def __init__(self, options: SendOptions, credentials: ZmqCredentials | None = None) -> None:
        target = parse_endpoint(options.to, is_output=True)
        if target.transport.sink_type != "socket":
            raise InputError(f"cannot send to {target}: --to must be a socket's URL, such as tcp://HOST:PORT")
        if options.burst > 1 and options.loss > options.burst / (options.burst + 1):
            raise InputError(f"--loss {options.loss:g} needs a --burst longer than {options.burst:g} packets")
        if not options.speed and not target.transport.has_flow_control:
            raise InputError(f"{target} has no flow control, so --speed must be above 0")
        if credentials and credentials.key and not target.transport.supports_credentials:
            raise InputError(f"--key applies only to ZeroMQ: packets to {target} would be sent unencrypted")
        self.stats, self._options = SendStats(), options
        self._sender = target.open_sender(options.stream, credentials or ZmqCredentials())
        self._encoder = target.create_encoder(is_clocked=options.speed == 1)
        self._network = NetworkImpairment(self._sender, options.loss, options.burst, options.jitter, options.seed)

    def send_file(self, reader: Reader, report_progress: Callable[[int], None] = lambda frame_count: None) -> None:
        """Send all frames of `reader`, passing the number sent so far to `report_progress`.

        The closing packet, which holds the totals, is sent even after Ctrl-C.
        """
        speed, start_time, layout, series_id = self._options.speed, 0.0, None, None
        packet_frames = self._options.packet or _get_default_packet_frames(reader)
        try:
            for offset, block in _add_time_offsets(_split_into_packets(map(_flag_dropouts, reader), packet_frames)):
                # Each series is a session, so that the receiver does not fill one from another.
                if (block.layout is not layout and block.layout != layout) or _get_series_id(block) != series_id:
                    payloads = self._encoder.encode_opening(block)  # rejects an unsupported layout before any waiting
                    if layout is None:
                        self._sender.wait_for_subscriber(math.inf)
                        start_time = time.monotonic()
                    layout, series_id = block.layout, _get_series_id(block)
                    self._network.send_unimpaired(payloads)
                send_time = start_time + offset / speed if speed and offset is not None else time.monotonic()
                self._send_block(block, send_time)
                report_progress(self.stats.frames)
        except KeyboardInterrupt:
            self._sender.send_final_payloads(self._encoder.encode_closing())
            raise
        if layout is None:
            raise InputError(f"{reader.path}: there are no frames to send")
        self._network.send_unimpaired(self._encoder.encode_closing())

    def close(self) -> None:
        self._sender.close()

    def _send_block(self, block: Block, send_time: float) -> None:
        self._network.deliver_until(send_time)
        for payload in self._encoder.encode_block(block):
            self.stats.packets += 1
            self.stats.packets_dropped += not self._network.schedule_packet(payload, send_time)
        self.stats.frames += len(block)
        self._network.deliver_until(send_time)  # without jitter, this delivers the packets just scheduled


def _get_default_packet_frames(reader: Reader) -> int:
    if reader.default_profile is None:
        return 1
    profile = create_profile(reader.default_profile, {"rate": _NOMINAL_RATE})
    return _AUDIO_PACKET_FRAMES if profile.get_traits(reader.layout.channel_count).is_audible else 1


def _flag_dropouts(block: Block) -> Block:
    """Return `block` with its non-finite samples flagged as unfilled."""
    if block.samples.dtype.kind != "f" or (finite_mask := np.isfinite(block.samples)).all():
        return block
    dropout_flags = np.where(finite_mask, np.uint8(0), np.uint8(UNFILLED))
    flags = dropout_flags | (np.uint8(0) if block.flags is None else block.flags)
    return copy.replace(block, flags=flags)


def _get_series_id(block: Block) -> int | None:
    return None if block.series_ids is None else int(block.series_ids[0])


def _split_into_packets(file_blocks: Iterable[Block], packet_frames: int) -> Iterator[Block]:
    """Yield the frames of `file_blocks` in blocks of at most `packet_frames` frames, each from one series."""
    runs = (
        block[start:stop]
        for block in filter(len, file_blocks)
        for changes in [() if block.series_ids is None else np.flatnonzero(np.diff(block.series_ids)) + 1]
        for start, stop in pairwise((0, *changes, len(block)))
    )
    for _, series_runs in groupby(runs, _get_series_id):
        yield from blocks.rechunk_blocks(series_runs, packet_frames)


def _add_time_offsets(packets: Iterable[Block]) -> Iterator[tuple[float | None, Block]]:
    """Yield (seconds since the first packet, packet). Offsets never decrease, and are None without a rate or times."""
    offset, previous_timestamp = 0.0, math.nan
    for block in packets:
        if block.layout.rate:
            yield offset, block
            offset += len(block) / block.layout.rate
        elif block.times is not None:
            if math.isfinite(timestamp := float(block.times[0])):
                offset += timestamp - previous_timestamp if timestamp > previous_timestamp else 0.0
                previous_timestamp = timestamp
            yield offset, block
        else:
            yield None, block
