"""Captures audio from a sound card."""

import logging
import secrets
import time
from collections import deque

import numpy as np

from streamer.blocks import make_missing_block
from streamer.transports import MessageSource
from streamer.transports.endpoint import Endpoint
from streamer.transports.sound.audio_stream import AudioStream
from streamer.transports.sound.portaudio import find_device
from streamer.transports.sound.ring_buffer import READ_POSITION, WRITE_POSITION
from streamer.types import Block, Layout, Message
from streamer.wire.packet import PacketEncoder
from streamer.wire.pcm import AudioChannelCount, AudioRate
from streamer.wire.url import UrlQuery, parse_query

log = logging.getLogger(__name__)

_PACKET_FRAMES = 1024
_MAX_START_ESTIMATES = 32  # estimates of frame 0's capture time; the earliest includes the least delay


class InputQuery(UrlQuery):
    rate: AudioRate | None = None
    channels: AudioChannelCount | None = None


class DeviceSource(MessageSource):
    """Captures float32 audio and encodes it as native packets. Frames lost to an overflow are flagged as missing."""

    def __init__(self, endpoint: Endpoint, *_: object) -> None:
        query, device = parse_query(InputQuery, endpoint.transport_query), find_device(endpoint, "input")
        channel_count = query.channels or min(device.max_input_channels, 2)
        rate = float(query.rate or device.default_rate)
        self._layout = Layout(channel_count, np.dtype(np.float32), rate)
        self._encoder = PacketEncoder(secrets.randbits(32), is_clocked=True)
        self._stream = AudioStream(device, "input", channel_count, rate)
        self._lost_frame_count = 0
        self._start_estimates = deque[float](maxlen=_MAX_START_ESTIMATES)

    def receive_messages(self, timeout: float) -> list[Message]:
        stream, ring, deadline = self._stream, self._stream.ring, time.monotonic() + timeout
        if not self._start_estimates:
            ring.discard_frames()  # they were captured before the first call
        while not len(ring) and time.monotonic() < deadline:
            stream.wait_poll_interval()
        stream.sync_clock()
        write_position, callback_time = ring[WRITE_POSITION], stream.get_last_callback_time()
        blocks = []
        while ring[READ_POSITION] < write_position:
            samples, is_discontinuous = ring.read(min(int(write_position - ring[READ_POSITION]), _PACKET_FRAMES))
            if is_discontinuous and self._start_estimates:
                # Frame 0's capture time is estimated from the newest frame, so a loss delays it by the loss's duration.
                start_estimate = callback_time - (write_position + self._lost_frame_count) / stream.rate
                blocks += self._handle_overflow(start_estimate - min(self._start_estimates))
            blocks.append(Block(self._layout, samples))
        if not blocks:
            return []
        payloads = [] if self._start_estimates else self._encoder.encode_opening(blocks[0])
        payloads += [payload for block in blocks for payload in self._encoder.encode_block(block)]
        self._start_estimates.append(callback_time - (write_position + self._lost_frame_count) / stream.rate)
        return [Message("", payload) for payload in payloads]

    def _handle_overflow(self, lost_seconds: float) -> list[Block]:
        """Log and count an overflow, and return blocks of missing frames in place of the lost ones.

        The device loses zero or more whole periods and does not report how many, so `lost_seconds` is rounded.
        """
        stream = self._stream
        frame_count = round(max(round(lost_seconds / stream.period_seconds), 0) * stream.period_seconds * stream.rate)
        self._lost_frame_count += frame_count
        log.warning("%s overflowed: about %.0f ms were lost", stream.name, 1000 * frame_count / stream.rate)
        missing_block = make_missing_block(self._layout, min(frame_count, _PACKET_FRAMES))
        return [missing_block[: frame_count - start] for start in range(0, frame_count, _PACKET_FRAMES)]

    def close(self) -> None:
        self._stream.close()
