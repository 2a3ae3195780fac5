"""Numba's disk cache, made optional: if it is unwritable, full or corrupt, a kernel is compiled in memory instead."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pickle import UnpicklingError
from typing import Any

from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):
    @contextmanager
    def _guard_against_spurious_io_errors(self) -> Iterator[None]:
        """Suppress a failure to load or save an entry. Numba calls this around both."""
        try:
            yield
        except (OSError, EOFError, UnpicklingError) as error:
            # Numba saves the index before the code, so the index may now refer to the code of an older source file.
            with suppress(OSError):
                os.unlink(self._cache_file._index_path)
            if isinstance(error, OSError):
                _warn_cache_unavailable()


def enable_caching(dispatcher: Any) -> None:
    """Give the numba function `dispatcher` a disk cache, if there is a writable directory for it."""
    try:
        dispatcher._cache = _OptionalCache(dispatcher.py_func)
    except RuntimeError:
        _warn_cache_unavailable()


@cache
def _warn_cache_unavailable() -> None:
    logging.getLogger(__name__).warning(
        "compiled code cannot be cached, so every run compiles it: set NUMBA_CACHE_DIR to a writable directory"
    )
