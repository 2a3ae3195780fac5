"""An audio device with a real-time clock and no hardware: JACK's dummy driver, which PortAudio lists as "system"."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

RATE, PERIOD_FRAMES = 48_000, 256


class VirtualDevice(NamedTuple):
    server: subprocess.Popen[bytes]
    environment: dict[str, str]
    """The environment variables that a process must have before it loads PortAudio, to find the device."""


@contextmanager
def start_virtual_device(is_synchronous: bool) -> Iterator[VirtualDevice]:
    """Run a JACK server. If `is_synchronous`, it waits for late clients, so that no audio is lost on a busy machine."""
    server_name = f"streamer-{os.getpid()}"
    environment = {"JACK_DEFAULT_SERVER": server_name, "JACK_NO_START_SERVER": "1", "JACK_NO_AUDIO_RESERVATION": "1"}
    popen_options = {"env": os.environ | environment, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    sync_arguments = ["--sync", "--timeout", "2000"] if is_synchronous else []
    driver_arguments = ["-d", "dummy", "--rate", str(RATE), "--period", str(PERIOD_FRAMES)]
    command = ["jackd", "--no-realtime", *sync_arguments, "--name", server_name, *driver_arguments]
    with subprocess.Popen(command, **popen_options) as server:
        try:
            subprocess.run(["jack_wait", "--wait", "--timeout", "60"], check=True, **popen_options)
            yield VirtualDevice(server, environment)
        finally:
            server.terminate()
