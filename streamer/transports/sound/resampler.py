"""Resamples audio to a device's rate, and adjusts the ratio to keep the playback delay constant."""

import math

import soxr

from streamer.types import Array, Block
from streamer.wire.pcm import convert_to_float

MAX_DRIFT_SECONDS = 0.02
"""A larger step in the deadlines, or error in the delay, is a discontinuity rather than clock drift."""

_CONTROL_TIME_CONSTANT = 2.0  # seconds; an error of 1 ms changes the pitch by 0.05%, which is under a cent
_SMOOTHING_TIME_CONSTANT = _CONTROL_TIME_CONSTANT / 4  # makes the control loop critically damped
_MAX_RATIO_ADJUSTMENT = 0.005
_PRIMING_FRAMES = 8192  # more than soxr ever buffers


class Resampler:
    """Resamples one continuous segment of audio. `delay_error` is the smoothed playback lateness, in seconds."""

    def __init__(self, first_block: Block, input_rate: float, device_rate: float) -> None:
        self._layout, self._input_rate, self._device_rate = first_block.layout, input_rate, device_rate
        self._stream = soxr.ResampleStream(
            input_rate * (1 + 2 * _MAX_RATIO_ADJUSTMENT), device_rate, first_block.layout.channel_count, vr=True
        )
        self._stream.set_io_ratio(input_rate, device_rate)
        self._last_frame = convert_to_float(first_block.samples[:1])
        self.next_deadline = first_block.deadline
        self.delay_error = 0.0
        # Once soxr is primed, each block's output has the block's duration. Priming also measures how much it buffers.
        self.buffered_seconds = (
            _PRIMING_FRAMES / input_rate - len(self._repeat_last_frame(_PRIMING_FRAMES)) / device_rate
        )

    def is_contiguous(self, block: Block) -> bool:
        """Return whether `block` continues this segment: the same layout and, if clocked, the expected deadline."""
        return block.layout == self._layout and (
            block.deadline is None
            or self.next_deadline is None
            or abs(block.deadline - self.next_deadline) < MAX_DRIFT_SECONDS
        )

    def resample_block(self, block: Block) -> Array:
        samples = convert_to_float(block.samples)
        self._last_frame = samples[-1:]
        self.next_deadline = None if block.deadline is None else block.deadline + len(block) / self._input_rate
        return self._stream.resample_chunk(samples)

    def adjust_ratio(self, delay_error: float, frame_count: int) -> None:
        """Update the ratio, given that the last `frame_count` frames will play `delay_error` seconds late."""
        smoothing_factor = -math.expm1(-frame_count / self._input_rate / _SMOOTHING_TIME_CONSTANT)
        self.delay_error += (delay_error - self.delay_error) * smoothing_factor
        adjustment = min(max(self.delay_error / _CONTROL_TIME_CONSTANT, -_MAX_RATIO_ADJUSTMENT), _MAX_RATIO_ADJUSTMENT)
        self._stream.set_io_ratio(self._input_rate * (1 + adjustment), self._device_rate)

    def flush(self) -> Array:
        return self._repeat_last_frame(round(self.buffered_seconds * self._input_rate))

    def _repeat_last_frame(self, frame_count: int) -> Array:
        """Resample `frame_count` copies of the last frame. Silence would add a step that the ring does not smooth."""
        return self._stream.resample_chunk(self._last_frame.repeat(frame_count, axis=0))
