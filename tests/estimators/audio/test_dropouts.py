import subprocess
import sys

import numpy as np
import pytest

from streamer.estimators.audio.dropouts import find_dropouts


def make_loud_tone(frame_count=4000):
    return np.rint(8000 * np.sin(0.07 * np.arange(frame_count) + 0.5) + 0.5)[:, None]


@pytest.mark.parametrize(("dtype", "quantization_step"), [(np.int16, 1), (np.int32, 256), (np.float32, 2**-15)])
def test_zero_runs_in_a_loud_signal_are_detected_exactly_per_channel(dtype, quantization_step):
    samples = (np.hstack([make_loud_tone(), make_loud_tone()]) * quantization_step).astype(dtype)
    expected = np.zeros((4000, 2), bool)
    expected[500:628] = expected[1000:1016, 1] = expected[3000:3990, 0] = True
    samples[expected] = 0
    assert np.array_equal(find_dropouts(samples, quantization_step), expected)


def test_silence_next_to_a_decay_is_not_a_dropout():
    note = np.rint(make_loud_tone() * np.exp(-np.arange(4000) / 300)[:, None])
    assert not find_dropouts(np.vstack([note, make_loud_tone(), note[::-1]]), 1).any()


def test_leading_and_trailing_silence_is_not_a_dropout():
    assert not find_dropouts(np.pad(make_loud_tone(), ((300, 300), (0, 0))), 1).any()


def test_short_zero_run_is_not_a_dropout():
    samples = make_loud_tone()
    samples[100:103] = 0
    assert not find_dropouts(samples, 1).any()


def test_zero_run_in_low_level_noise_with_padded_bits_is_not_a_dropout():
    noise = np.random.default_rng(0).choice([-1, 1], (4000, 1))
    noise[1000:1100] = 0
    assert not find_dropouts(noise * 256, 1).any()


@pytest.mark.parametrize("frame_count", [0, 1, 100])
def test_empty_or_all_zero_input_has_no_dropouts(frame_count):
    assert find_dropouts(np.zeros((frame_count, 2)), 1).tolist() == [[False, False]] * frame_count


def test_importing_dropouts_does_not_import_numba():
    script = "import sys, streamer.estimators.audio.dropouts; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
