"""An open PortAudio stream: its ring buffer, its callback, and the mapping from its clock to `time.monotonic`."""

import atexit
import time

from streamer.errors import InputError, StreamerError
from streamer.transports.sound.portaudio import DeviceInfo, Direction, import_sounddevice
from streamer.transports.sound.ring_buffer import (
    CALLBACK_COUNT,
    CALLBACK_TIME,
    PERIOD_FRAMES,
    RingBuffer,
    compile_callback,
)

_POLL_INTERVAL_SECONDS = 0.002
_CALLBACK_TIMEOUT_SECONDS = 3.0
_CLOCK_SYNC_INTERVAL_SECONDS = 0.1  # reading the device's clock releases the GIL, so it is rate-limited

_abandoned_streams: list[AudioStream] = []  # keeps their memory alive, since a callback may still run


class AudioStream:
    def __init__(self, device: DeviceInfo, direction: Direction, channel_count: int, rate: float) -> None:
        device.check_channel_count(direction, channel_count)
        self.name, self.rate, self.ring = str(device), rate, RingBuffer(channel_count, rate)
        sounddevice = import_sounddevice()
        try:
            # Only this private class accepts a native callback.
            self._stream = sounddevice._StreamBase(
                direction,
                samplerate=rate,
                device=device.number,
                channels=channel_count,
                dtype="float32",
                latency="low",
                callback=compile_callback(direction).address,
                userdata=sounddevice._ffi.from_buffer(self.ring.memory),
            )
            self._stream.start()
        except sounddevice.PortAudioError as error:
            raise InputError(f"{self.name} cannot be opened at {rate:g} Hz: {error.args[0]}") from error
        self.latency_seconds: float = self._stream.latency
        """The delay between the callback and the device's physical connector."""
        self._callback_count, self._stalled_seconds, self._last_check_time = 0.0, 0.0, time.monotonic()
        self._clock_offset, self._last_sync_time = 0.0, -_CLOCK_SYNC_INTERVAL_SECONDS
        while not self.ring[CALLBACK_COUNT]:
            self.wait_poll_interval()

    @property
    def period_seconds(self) -> float:
        """The interval between callbacks."""
        return self.ring[PERIOD_FRAMES] / self.rate

    def sync_clock(self) -> None:
        """Update the offset for `get_last_callback_time`. It may release the GIL, so call it before using `ring`."""
        now = time.monotonic()
        if now - self._last_sync_time >= _CLOCK_SYNC_INTERVAL_SECONDS:
            self._clock_offset = now - import_sounddevice()._lib.Pa_GetStreamTime(self._stream._ptr)
            self._last_sync_time = now

    def get_last_callback_time(self) -> float:
        """Return the last callback's time on `time.monotonic`.

        The result is accurate to one period even if the device's timestamps are wrong or all zero.
        """
        now = time.monotonic()
        return min(max(self.ring[CALLBACK_TIME] + self._clock_offset, now - self.period_seconds), now)

    def raise_if_stalled(self) -> None:
        """Raise `StreamerError` if callbacks have stopped, which is the only portable sign of an unplugged device."""
        now, callback_count = time.monotonic(), self.ring[CALLBACK_COUNT]
        # Each interval is capped, since a long one may mean that this process was suspended.
        self._stalled_seconds = (
            self._stalled_seconds + min(now - self._last_check_time, 0.5)
            if callback_count == self._callback_count
            else 0.0
        )
        self._callback_count, self._last_check_time = callback_count, now
        if self._stalled_seconds > _CALLBACK_TIMEOUT_SECONDS:
            raise StreamerError(
                f"{self.name} has not responded for {_CALLBACK_TIMEOUT_SECONDS:g} s: it may have been unplugged"
            )

    def wait_poll_interval(self) -> None:
        time.sleep(_POLL_INTERVAL_SECONDS)
        self.raise_if_stalled()

    def close(self) -> None:
        try:
            self.raise_if_stalled()
            callback_count = self.ring[CALLBACK_COUNT]
            while self.ring[CALLBACK_COUNT] == callback_count:
                self.wait_poll_interval()
        except StreamerError:
            # PortAudio would block on a stalled device's next callback, both on close and at interpreter exit.
            _abandoned_streams.append(self)
            atexit.unregister(import_sounddevice()._exit_handler)
        else:
            self._stream.stop()
            self._stream.close()
