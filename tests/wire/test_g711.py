import subprocess

import numpy as np
import pytest

from streamer.wire.rtp.g711 import A_LAW, MU_LAW

ALL_CODES = bytes(range(256))
parametrize_laws = pytest.mark.parametrize(("law", "ffmpeg_format"), [(MU_LAW, "mulaw"), (A_LAW, "alaw")])


@parametrize_laws
@pytest.mark.needs("ffmpeg")
def test_every_code_expands_as_in_ffmpeg(law, ffmpeg_format):
    command = ["ffmpeg", "-v", "error", "-f", ffmpeg_format, "-i", "-", "-f", "s16le", "-"]
    expected = subprocess.run(command, input=ALL_CODES, capture_output=True, check=True).stdout
    np.testing.assert_array_equal(law.expand_codes(ALL_CODES), np.frombuffer(expected, "<i2"))


@parametrize_laws
def test_decoded_values_round_trip_exactly(law, ffmpeg_format):
    values = law.expand_codes(ALL_CODES)
    np.testing.assert_array_equal(law.expand_codes(law.compress_samples(values)), values)


@pytest.mark.parametrize(
    ("law", "samples", "expected_codes"),
    [
        (MU_LAW, [0, 3, 4, 123, 124, 32767, -32768], "ff ff fe f0 ef 80 00"),
        (A_LAW, [0, 15, 16, 511, 512, 32767, -1, -32768], "d5 d5 d4 ca f5 aa 55 2a"),
    ],
)
def test_codes_change_at_the_g711_decision_values(law, samples, expected_codes):
    assert law.compress_samples(np.array(samples, np.int16)) == bytes.fromhex(expected_codes)
