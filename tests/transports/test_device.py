"""Tests of the ring buffer, its callbacks and drift control, on a simulated device and clock for exact timing."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest

from streamer.errors import InputError, StreamerError
from streamer.flags import UNFILLED
from streamer.transports.endpoint import parse_endpoint
from streamer.transports.sound import audio_stream, ring_buffer
from streamer.transports.sound.portaudio import DeviceInfo
from streamer.transports.sound.sink import DeviceSink
from streamer.transports.sound.source import DeviceSource
from streamer.types import Block, Layout
from streamer.wire.packet import PacketDecoder

RATE, PERIOD_FRAMES, PACKET_FRAMES = 48000, 256, 240


class FakePortAudio:
    """A fake of `sounddevice`, its stream and the `time` module. Each captured sample's value is its frame index."""

    latency, _ptr = 0.0, None

    def __init__(self):
        self.now = self.next_callback_time = 1000.0
        self.played_buffers, self.callback_times = [], []
        self.frame_index, self.status, self.has_timestamps = 0, 0, True
        self._ffi = SimpleNamespace(from_buffer=lambda memory: memory)
        self._lib = SimpleNamespace(Pa_GetStreamTime=lambda stream: (self.now - 900) * self.has_timestamps)

    def _StreamBase(self, direction, channels, userdata, **_):
        self.callback, self.channel_count, self.memory = (
            ring_buffer.compile_callback(direction).ctypes,
            channels,
            userdata,
        )
        return self

    def start(self):
        pass

    stop = close = _exit_handler = start

    def monotonic(self):
        return self.now

    def sleep(self, duration_seconds):
        self.now += max(duration_seconds, 0)
        while self.next_callback_time <= self.now:
            frames = np.repeat(self.frame_index + np.arange(PERIOD_FRAMES, dtype=np.float32), self.channel_count)
            time_info = np.full(3, (self.next_callback_time - 900) * self.has_timestamps)
            samples, time_info, memory = map(np.ctypeslib.as_ctypes, (frames, time_info, self.memory))
            self.callback(samples, samples, PERIOD_FRAMES, time_info, ctypes.c_ulong(self.status), memory)
            self.played_buffers.append(frames.reshape(PERIOD_FRAMES, -1))
            self.callback_times.append(self.next_callback_time)
            self.frame_index, self.status = self.frame_index + PERIOD_FRAMES, 0
            self.next_callback_time += PERIOD_FRAMES / RATE

    def stall_device(self, period_count):
        self.next_callback_time += period_count * PERIOD_FRAMES / RATE
        self.frame_index, self.status = self.frame_index + period_count * PERIOD_FRAMES, 2

    def get_played_frames(self):
        """Return the time at which each frame was passed to the device, and the frames."""
        times = np.add.outer(self.callback_times, np.arange(PERIOD_FRAMES) / RATE).ravel()
        return times, np.concatenate(self.played_buffers)


@pytest.fixture
def portaudio(monkeypatch):
    portaudio = FakePortAudio()
    monkeypatch.setattr(audio_stream, "import_sounddevice", lambda: portaudio)
    monkeypatch.setattr(audio_stream, "time", portaudio)
    monkeypatch.setattr("streamer.transports.sound.source.time", portaudio)
    for module in ("source", "sink"):
        monkeypatch.setattr(
            f"streamer.transports.sound.{module}.find_device", lambda *_: DeviceInfo(0, "fake", "", 2, 4, RATE)
        )
    return portaudio


def make_tone(duration_seconds, rate=RATE, channel_count=1):
    """Return a 100 Hz tone, whose largest step between samples at the device's rate is 0.0066."""
    wave = 0.5 * np.cos(2 * np.pi * 100 * np.arange(round(duration_seconds * rate)) / rate)
    return Block(Layout(channel_count, np.dtype(np.float64), rate), np.tile(wave[:, None], channel_count))


def play_audio(portaudio, sink, audio, speed=1.0, events=None):
    """Write each packet up to 3 ms after its deadline, and return every frame's deadline."""
    deadlines = portaudio.now + 0.01 + np.arange(len(audio)) / audio.layout.rate / speed
    delays = np.random.default_rng(0).uniform(0, 0.003, len(audio))
    for start in range(0, len(audio), PACKET_FRAMES):
        (events or {}).get(start, lambda: None)()
        block = audio[start : start + PACKET_FRAMES]
        block.deadline = deadlines[start]
        portaudio.sleep(block.deadline + delays[start] - portaudio.now)
        sink.write(block)
    return deadlines


def measure_click_delays(portaudio, sink, duration_seconds, **options):
    """Play one click per second. Return each click's delay after its deadline, and the delay that the sink reports."""
    audio = make_tone(duration_seconds)
    audio.samples[:] = 0
    audio.samples[RATE // 2 :: RATE] = 1
    deadlines = play_audio(portaudio, sink, audio, **options)[RATE // 2 :: RATE]
    times, frames = portaudio.get_played_frames()
    click_times = times[frames[:, 0] > 0.55]
    return click_times - deadlines[np.searchsorted(deadlines, click_times) - 1], sink.get_stats()["device_delay"]


@pytest.mark.parametrize(("speed", "has_timestamps"), [(1.0002, True), (0.9998, True), (1.0012, True), (1.0002, False)])
def test_delay_stays_constant_under_clock_drift(portaudio, speed, has_timestamps):
    portaudio.has_timestamps = has_timestamps
    sink = DeviceSink(parse_endpoint("device:"))
    delays, reported_delay = measure_click_delays(portaudio, sink, 16, speed=speed)
    assert len(delays) >= 15 and np.ptp(delays[-6:]) < 0.0003 and np.ptp(delays) < (0.003 if has_timestamps else 0.006)
    assert delays[-1] == pytest.approx(reported_delay, abs=0.0003 if has_timestamps else PERIOD_FRAMES / RATE)
    assert reported_delay < 0.04
    assert sink.get_stats()["underruns"] == sink.get_stats()["device_skipped"] == 0


@pytest.mark.parametrize("stalled_component", ["consumer", "device"])
def test_delay_returns_to_target_after_stall(portaudio, stalled_component):
    sink = DeviceSink(parse_endpoint("device:"))
    cause_stall = (
        (lambda: portaudio.sleep(1)) if stalled_component == "consumer" else (lambda: portaudio.stall_device(188))
    )
    delays, _ = measure_click_delays(portaudio, sink, 8, events={RATE: cause_stall})
    assert np.abs(delays[-3:] - delays[0]).max() < 0.001
    assert sink.get_stats()["underruns"] == (stalled_component == "consumer")
    assert sink.get_stats()["device_skipped"] == pytest.approx(1, abs=0.04)  # the target buffer plus one period


def test_start_underrun_skip_and_end_cause_no_click(portaudio):
    sink = DeviceSink(parse_endpoint("device:"))
    events = {9600: lambda: portaudio.sleep(0.0531), 24000: lambda: portaudio.stall_device(9)}
    play_audio(portaudio, sink, make_tone(1), events=events)
    sink.close()
    frames = portaudio.get_played_frames()[1]
    assert np.abs(np.diff(frames[:, 0])).max() < 0.02 and abs(frames[-1, 0]) < 1e-3 and frames.max() > 0.49


def test_new_session_starts_without_click_or_samples_from_previous_session(portaudio):
    sink, first_tone, second_tone = DeviceSink(parse_endpoint("device:")), make_tone(0.1), make_tone(0.1)
    first_tone.samples[:], second_tone.samples[:] = 0.5, -0.5
    play_audio(portaudio, sink, first_tone)
    portaudio.sleep(0.5)
    play_audio(portaudio, sink, second_tone)
    frames = portaudio.get_played_frames()[1][:, 0]
    assert np.abs(np.diff(frames)).max() < 0.01 and frames[RATE // 2 :].max() < 1e-6


@pytest.mark.parametrize("rate", [8000, 44100, 96000])
def test_resampling_preserves_pitch_and_mono_plays_on_both_channels(portaudio, rate):
    sink = DeviceSink(parse_endpoint("device:"))
    play_audio(portaudio, sink, make_tone(1, rate))
    times, frames = (part[RATE // 4 : 3 * RATE // 4] for part in portaudio.get_played_frames())
    basis = np.column_stack([np.cos(200 * np.pi * times), np.sin(200 * np.pi * times)])
    coefficients = np.linalg.lstsq(basis, frames[:, 0])[0]
    assert np.hypot(*coefficients) == pytest.approx(0.5, abs=0.001)
    assert np.abs(basis @ coefficients - frames[:, 0]).max() < 0.001
    np.testing.assert_array_equal(frames[:, 0], frames[:, 1])


def test_unclocked_audio_faster_than_real_time_is_played_completely(portaudio):
    sink, audio = DeviceSink(parse_endpoint("device:")), make_tone(6)
    audio.samples[:] = 0.5
    sink.write(audio[:100])
    sink.write(audio[100:])
    sink.close()
    played_frame_count = np.count_nonzero(portaudio.get_played_frames()[1][:, 0] > 0.25)
    assert played_frame_count == pytest.approx(len(audio) + 240, abs=5)  # soxr buffers 240 frames
    assert sink.get_stats()["underruns"] == 0


def test_device_reopens_for_more_channels_and_rejects_too_many(portaudio):
    sink = DeviceSink(parse_endpoint("device:"))
    play_audio(portaudio, sink, make_tone(0.1, channel_count=2))
    play_audio(portaudio, sink, make_tone(0.1, channel_count=4))
    assert portaudio.played_buffers[-1].shape == (PERIOD_FRAMES, 4) and portaudio.played_buffers[-1].all()
    with pytest.raises(InputError, match="has 4 output channels, and 6"):
        sink.write(make_tone(0.1, channel_count=6))


def test_stopped_callbacks_raise_error(portaudio):
    sink = DeviceSink(parse_endpoint("device:"))
    with pytest.raises(StreamerError, match="unplugged"):
        play_audio(portaudio, sink, make_tone(5), events={2400: lambda: portaudio.stall_device(10**6)})


@pytest.mark.parametrize(("cause", "lost_periods"), [("device", 7), ("device", 0), ("reader", 188)])
def test_overflow_is_logged_and_lost_frames_are_flagged(portaudio, caplog, cause, lost_periods):
    source, decoder, blocks = DeviceSource(parse_endpoint("device:")), PacketDecoder(), []
    portaudio.sleep(5 * (lost_periods == 7))  # simulates kernel compilation before the first read
    for iteration in range(40):
        if iteration == 20 and cause == "device":
            portaudio.stall_device(lost_periods)
        elif iteration == 20:
            portaudio.sleep(4 + lost_periods * PERIOD_FRAMES / RATE)
        blocks += [decoder.decode_message(message, 0.0)[0].block for message in source.receive_messages(1)]
    samples = np.concatenate([block.samples[:, 1] for block in blocks])
    missing_mask = np.concatenate(
        [np.full(len(block), block.flags is not None and (block.flags == UNFILLED).all()) for block in blocks]
    )
    assert missing_mask.sum() == lost_periods * PERIOD_FRAMES and caplog.text.count("overflowed") == 1
    np.testing.assert_array_equal(samples[~missing_mask], samples[0] + np.flatnonzero(~missing_mask))
