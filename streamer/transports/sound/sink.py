"""Plays audio on a sound card.

The sink reconciles two clocks. Block deadlines follow the sender's clock, and the device plays on its own, which
differs by tens of parts per million. Without correction, the ring buffer between them would underrun or the delay
would grow. After each block, the sink therefore compares the time at which the buffer will be empty with the next
block's deadline. The difference should equal the target buffer level. A small error adjusts the resampling ratio by an
inaudible amount. A large error, at the start or after a stall, is corrected immediately by inserting silence or
skipping frames.
"""

import numpy as np
from pydantic import Field

from streamer import limits
from streamer.errors import InputError
from streamer.transports.endpoint import Endpoint
from streamer.transports.sound.audio_stream import AudioStream
from streamer.transports.sound.portaudio import find_device
from streamer.transports.sound.resampler import MAX_DRIFT_SECONDS, Resampler
from streamer.transports.sound.ring_buffer import UNDERRUN_COUNT
from streamer.types import Array, Block, Sink
from streamer.wire.pcm import MIN_AUDIO_RATE, AudioRate
from streamer.wire.url import UrlQuery, parse_query

_UNCLOCKED_BUFFER_SECONDS = 0.25  # how much extra is buffered of audio that has no deadlines
_MAX_BUFFER_SECONDS = 2.0  # half the ring buffer's capacity


class OutputQuery(UrlQuery):
    rate: AudioRate | None = None
    cushion_ms: float = Field(25, ge=0, le=1000)
    """The target buffer level."""


class DeviceSink(Sink):
    """Resamples any rate to the device's rate. Mono is played on the first two output channels."""

    def __init__(self, endpoint: Endpoint) -> None:
        query, self._device = parse_query(OutputQuery, endpoint.transport_query), find_device(endpoint, "output")
        self._target_buffer_seconds = query.cushion_ms / 1000
        # Opening takes longer than the target buffer lasts, so it cannot be deferred until the first block.
        self._stream = AudioStream(
            self._device, "output", min(self._device.max_output_channels, 2), query.rate or self._device.default_rate
        )
        self._resampler: Resampler | None = None
        self._needs_resync = True  # the next frames do not continue those in the ring buffer
        self._underrun_count = self._last_ring_underruns = 0
        self._skipped_seconds = self._delay_seconds = 0.0

    def write(self, block: Block) -> None:
        if not len(block):
            return
        if self._resampler is None or not self._resampler.is_contiguous(block):
            self._resampler = self._start_segment(block)
        resampler, stream = self._resampler, self._stream
        samples = resampler.resample_block(block)
        stream.raise_if_stalled()
        stream.sync_clock()
        # An empty buffer is counted as an underrun only here, when more audio follows it.
        ring_underruns = int(stream.ring[UNDERRUN_COUNT])
        target_seconds = self._target_buffer_seconds + stream.period_seconds
        self._needs_resync |= ring_underruns > self._last_ring_underruns
        self._underrun_count += ring_underruns - self._last_ring_underruns
        self._last_ring_underruns = ring_underruns
        if resampler.next_deadline is None:
            if not len(stream.ring):
                self._write_silence(target_seconds)
            self._write_samples(samples, target_seconds + _UNCLOCKED_BUFFER_SECONDS)
            return

        drain_time = (
            stream.get_last_callback_time() + stream.period_seconds + (len(stream.ring) + len(samples)) / stream.rate
        )
        delay_error = drain_time - resampler.next_deadline - target_seconds
        if self._needs_resync or abs(delay_error) > MAX_DRIFT_SECONDS + stream.period_seconds:
            samples = self._correct_delay(samples, delay_error)
            resampler.delay_error = delay_error = 0.0
        resampler.adjust_ratio(delay_error, len(block))
        self._delay_seconds = (
            target_seconds + resampler.delay_error + resampler.buffered_seconds + stream.latency_seconds
        )
        self._write_samples(samples)

    def get_stats(self) -> dict[str, float]:
        """Return statistics, with times in seconds. `device_delay` is from a frame's deadline to its playback."""
        return {
            "underruns": self._underrun_count,
            "device_delay": self._delay_seconds,
            "device_skipped": self._skipped_seconds,
        }

    def close(self) -> None:
        try:
            if self._resampler and len(self._stream.ring):
                self._write_samples(self._resampler.flush())
                self._write_silence(MAX_DRIFT_SECONDS)  # lets the last frame fade out
            while len(self._stream.ring):
                self._stream.wait_poll_interval()
        finally:
            self._stream.close()

    def _start_segment(self, block: Block) -> Resampler:
        """Return a new resampler for `block`, reopening the device if `block` needs more channels."""
        rate, channel_count = block.layout.rate, block.layout.channel_count
        if not rate or not MIN_AUDIO_RATE <= rate <= limits.MAX_AUDIO_RATE:
            raise InputError(
                f"a sound card needs an audio rate of {MIN_AUDIO_RATE} to {limits.MAX_AUDIO_RATE} Hz, "
                f"but the stream's rate is {rate or 'not set'}"
            )
        if channel_count > self._stream.ring.channel_count:
            self._device.check_channel_count("output", channel_count)
            self.close()
            self._stream = AudioStream(self._device, "output", channel_count, self._stream.rate)
            self._last_ring_underruns = 0
        self._needs_resync = True
        return Resampler(block, rate, self._stream.rate)

    def _correct_delay(self, samples: Array, delay_error: float) -> Array:
        """Cancel `delay_error` seconds by writing silence or skipping frames, and return the remaining `samples`."""
        if delay_error < 0:
            self._write_silence(min(-delay_error, _MAX_BUFFER_SECONDS))
            return samples
        skip_count = min(round(delay_error * self._stream.rate), len(samples))
        self._skipped_seconds, self._needs_resync = self._skipped_seconds + skip_count / self._stream.rate, True
        return samples[skip_count:]

    def _write_silence(self, duration_seconds: float) -> None:
        self._needs_resync = True
        self._write_samples(np.zeros((round(duration_seconds * self._stream.rate), 1)))
        self._needs_resync = True

    def _write_samples(self, samples: Array, max_buffer_seconds: float = _MAX_BUFFER_SECONDS) -> None:
        """Write `samples` to the ring buffer, blocking while it holds more than `max_buffer_seconds`."""
        stream = self._stream
        chunk_frames = stream.ring.capacity // 4
        for start in range(0, len(samples), chunk_frames):
            while len(stream.ring) > max_buffer_seconds * stream.rate:
                stream.wait_poll_interval()
            stream.ring.write(samples[start : start + chunk_frames], is_discontinuous=self._needs_resync)
            self._needs_resync = False
