"""The ring buffer between Python and a sound card, and the playback and capture callbacks that use it.

A callback runs on the device's real-time thread, where it must not block, allocate or acquire the GIL. It is therefore
compiled, and shares only one float64 array with Python: a header, followed by the frames. The producer advances
`WRITE_POSITION` and the consumer `READ_POSITION`, each after its copy, so no lock is needed.

Each frame has an extra column that marks a *discontinuity*: the frame does not continue the previous one. Playback
smooths a discontinuity by adding an offset that cancels the step and decays exponentially. An underrun is treated as a
discontinuity into silence. Capture marks a discontinuity wherever frames were lost.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import cfunc, types
from numba.extending import intrinsic
from numba.np.numpy_support import carray

from streamer.types import Array

# The indices of the header's fields.
(
    CAPACITY,  # in frames
    CHANNEL_COUNT,
    DECAY_FACTOR,  # per frame, of the offset that smooths a discontinuity
    WRITE_POSITION,  # the total number of frames written
    READ_POSITION,  # the total number of frames read
    CALLBACK_COUNT,
    PERIOD_FRAMES,  # the last callback's frame count
    CALLBACK_TIME,  # the last callback's time, on the device's clock
    IN_XRUN,  # 1 while the buffer is empty in playback, or frames are being lost in capture
    UNDERRUN_COUNT,
    _HEADER_LENGTH,
) = range(11)

_CAPACITY_SECONDS = 4.0
_FADE_SECONDS = 0.002
_CURRENT_TIME_INDEX = 1  # of currentTime in PaStreamCallbackTimeInfo
_INPUT_OVERFLOW = 2  # paInputOverflow


class RingBuffer:
    def __init__(self, channel_count: int, rate: float) -> None:
        self.capacity, self.channel_count = int(_CAPACITY_SECONDS * rate), channel_count
        # Two rows between the header and the frames hold the playback callback's state.
        self.memory = np.zeros(_HEADER_LENGTH + (2 + self.capacity) * (channel_count + 1))
        self.memory.fill(0)  # touches every page, so that the callback causes no page fault
        decay_factor = np.exp(-1 / (_FADE_SECONDS * rate))
        self.memory[[CAPACITY, CHANNEL_COUNT, DECAY_FACTOR]] = self.capacity, channel_count, decay_factor
        self._frames = self.memory[_HEADER_LENGTH:].reshape(-1, channel_count + 1)[2:]

    def __getitem__(self, field_index: int) -> float:
        return self.memory.item(field_index)

    def __len__(self) -> int:
        return int(self[WRITE_POSITION] - self[READ_POSITION])

    def write(self, samples: Array, is_discontinuous: bool) -> None:
        """Append `samples`, which must fit in the free capacity. Mono is copied to every channel."""
        start = int(self[WRITE_POSITION]) % self.capacity
        wrap_index = min(len(samples), self.capacity - start)
        width = self.channel_count if samples.shape[1] == 1 else samples.shape[1]
        for slots, chunk in ((self._frames[start:], samples[:wrap_index]), (self._frames, samples[wrap_index:])):
            if len(chunk):
                slots[: len(chunk), :width], slots[: len(chunk), width:] = chunk, 0
        if is_discontinuous and len(samples):
            self._frames[start, -1] = 1
        self.memory[WRITE_POSITION] += len(samples)

    def read(self, max_frames: int) -> tuple[Array, bool]:
        """Remove up to `max_frames` frames, stopping before a discontinuity. Also return whether they start at one."""
        start = int(self[READ_POSITION]) % self.capacity
        frames = self._frames[start : start + max_frames]
        discontinuity_indices = np.flatnonzero(frames[1:, -1])
        samples = frames[: discontinuity_indices[0] + 1 if len(discontinuity_indices) else max_frames, :-1].astype(
            np.float32
        )
        is_discontinuous = bool(frames[0, -1])
        self.memory[READ_POSITION] += len(samples)
        return samples, is_discontinuous

    def discard_frames(self) -> None:
        """Discard all unread frames."""
        self.memory[READ_POSITION] = self[WRITE_POSITION]


def _define_memory_fence(typing_context: Any) -> Any:
    """Define a numba intrinsic across which no load or store is reordered."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate_code


_memory_fence: Any = intrinsic(_define_memory_fence)


def _play_frames(_: Any, output: Any, frame_count: int, time_info: Any, status: int, memory: Any) -> int:
    capacity, channel_count, decay_factor = int(memory[CAPACITY]), int(memory[CHANNEL_COUNT]), memory[DECAY_FACTOR]
    memory_length = _HEADER_LENGTH + (2 + capacity) * (channel_count + 1)
    rows = carray(memory, memory_length)[_HEADER_LENGTH:].reshape(2 + capacity, channel_count + 1)
    last_output, fade_offsets = rows[0], rows[1]
    read_position, write_position = int(memory[READ_POSITION]), int(memory[WRITE_POSITION])
    _memory_fence()
    for frame in range(np.int64(frame_count)):
        is_empty, slot = read_position == write_position, 2 + read_position % capacity
        is_discontinuous = is_empty != (memory[IN_XRUN] == 1) or (not is_empty and rows[slot, channel_count] == 1)
        for channel in range(channel_count):
            sample = 0.0 if is_empty else rows[slot, channel]
            offset = last_output[channel] - sample if is_discontinuous else fade_offsets[channel]
            fade_offsets[channel] = offset * decay_factor if abs(offset) > 1e-9 else 0.0
            last_output[channel] = sample + fade_offsets[channel]
            output[frame * channel_count + channel] = last_output[channel]
        memory[UNDERRUN_COUNT] += is_empty and is_discontinuous and read_position > 0
        memory[IN_XRUN] = is_empty
        read_position += not is_empty
    _memory_fence()
    memory[READ_POSITION] = read_position
    memory[PERIOD_FRAMES], memory[CALLBACK_TIME] = frame_count, time_info[_CURRENT_TIME_INDEX]
    memory[CALLBACK_COUNT] += 1
    return 0


def _capture_frames(samples: Any, _: Any, frame_count: int, time_info: Any, status: int, memory: Any) -> int:
    capacity, channel_count = int(memory[CAPACITY]), int(memory[CHANNEL_COUNT])
    memory_length = _HEADER_LENGTH + (2 + capacity) * (channel_count + 1)
    rows = carray(memory, memory_length)[_HEADER_LENGTH:].reshape(2 + capacity, channel_count + 1)
    read_position, write_position = int(memory[READ_POSITION]), int(memory[WRITE_POSITION])
    signed_frame_count = np.int64(frame_count)
    _memory_fence()
    is_full = write_position - read_position + signed_frame_count > capacity
    if is_full or status & _INPUT_OVERFLOW:
        memory[IN_XRUN] = 1
    if not is_full:
        for frame in range(signed_frame_count):
            slot = 2 + (write_position + frame) % capacity
            for channel in range(channel_count):
                rows[slot, channel] = samples[frame * channel_count + channel]
            rows[slot, channel_count], memory[IN_XRUN] = memory[IN_XRUN], 0
        _memory_fence()
        memory[WRITE_POSITION] = write_position + signed_frame_count
        memory[PERIOD_FRAMES], memory[CALLBACK_TIME] = frame_count, time_info[_CURRENT_TIME_INDEX]
    memory[CALLBACK_COUNT] += 1
    return 0


@cache
def compile_callback(direction: str) -> Any:
    """Return the float32 PaStreamCallback for `direction`, "input" or "output". Its user data is a ring's `memory`."""
    float_pointer, double_pointer = types.CPointer(types.float32), types.CPointer(types.float64)
    signature = types.intc(float_pointer, float_pointer, types.ulong, double_pointer, types.ulong, double_pointer)
    return cfunc(signature, cache=True, error_model="numpy")(_capture_frames if direction == "input" else _play_frames)
