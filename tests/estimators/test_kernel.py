import os
import subprocess
import sys

NESTED_KERNELS_SCRIPT = """
import numpy as np
from streamer.estimators.audio.kernels import pitch
for signal in np.random.default_rng(0).normal(size=(20, 700)):
    print(pitch.find_period(signal, 32.0, 328.0, 16000.0))
"""


def test_nested_kernels_give_the_same_bits_when_compiled_and_when_loaded_from_the_cache(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    compiled_output, cached_output = (
        subprocess.check_output([sys.executable, "-c", NESTED_KERNELS_SCRIPT], env=environment) for _ in range(2)
    )
    assert any(tmp_path.rglob("*.nbc")) and compiled_output == cached_output
