"""Makes SIGTERM and SIGHUP end a command as Ctrl-C does, so that it closes its outputs and removes its temporary files.

A signal raises `KeyboardInterrupt` in the main thread, unless a live receiver has registered a graceful stop.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_CLEANUP_TIMEOUT_SECONDS = 4.0

_interrupt_signal: int | None = None  # the first signal that raised `KeyboardInterrupt`
_request_stop: Callable[[], None] | None = None
_is_stop_requested = False


@contextmanager
def exit_on_signal() -> Iterator[None]:
    """Install the process's signal handlers. After an interrupt, exit with the shell's code, 128 plus the signal.

    The exception is ignored then, because DuckDB, numba and the import system convert an interrupt to other types.
    """
    signal.signal(signal.SIGINT, _handle_signal)
    signal.signal(signal.SIGTERM, _handle_signal)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` ignores it
        signal.signal(signal.SIGHUP, _handle_signal)
    try:
        yield
    finally:
        if _interrupt_signal:
            sys.exit(128 + _interrupt_signal)


@contextmanager
def stop_on_signal(request_stop: Callable[[], None]) -> Iterator[None]:
    """Make signals call `request_stop` instead of interrupting. A SIGINT after the first signal still interrupts."""
    global _request_stop
    _request_stop = request_stop
    try:
        yield
    finally:
        _request_stop = None


def _handle_signal(signal_number: int, stack_frame: object) -> None:
    global _interrupt_signal, _is_stop_requested
    if _request_stop and not (_is_stop_requested and signal_number == signal.SIGINT):
        _is_stop_requested = True
        _request_stop()
    elif not _interrupt_signal:
        _interrupt_signal = signal_number
        threading.Thread(target=_repeat_interrupt, daemon=True).start()
        raise KeyboardInterrupt
    elif signal_number == signal.SIGINT:  # a process group gets the others repeatedly, which must not abort the cleanup
        raise KeyboardInterrupt


def _repeat_interrupt() -> None:
    """Interrupt again at intervals: a finalizer or a C callback may discard the exception, and a cleanup may block."""
    while True:
        time.sleep(_CLEANUP_TIMEOUT_SECONDS)
        os.kill(os.getpid(), signal.SIGINT)
