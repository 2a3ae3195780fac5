"""Repairs dropouts in sample streams, and gives each filled sample a flag and a standard deviation.

The public names are imported on first use, so that the command line starts without NumPy or numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamer import curves
    from streamer.errors import InputError, StreamerError
    from streamer.flags import Flag
    from streamer.repair.api import fill
    from streamer.repair.reconstructor import Reconstructor
    from streamer.repair.result import Result
    from streamer.transports.publisher import Publisher

__all__ = ["Flag", "InputError", "Publisher", "Reconstructor", "Result", "StreamerError", "curves", "fill"]

_MODULE_BY_NAME = {
    "Flag": "flags",
    "InputError": "errors",
    "Publisher": "transports.publisher",
    "Reconstructor": "repair.reconstructor",
    "Result": "repair.result",
    "StreamerError": "errors",
    "fill": "repair.api",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'streamer' has no attribute {name!r}")
    attribute = (
        getattr(import_module(f"streamer.{_MODULE_BY_NAME[name]}"), name)
        if name in _MODULE_BY_NAME
        else import_module(f"streamer.{name}")
    )
    globals()[name] = attribute
    return attribute


def __dir__() -> list[str]:
    return __all__
