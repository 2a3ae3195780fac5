"""Runs numerical code compiled, cached on disk, without the GIL, and on one BLAS thread."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property, update_wrapper
from operator import attrgetter
from typing import Any, cast

from threadpoolctl import ThreadpoolController

# Excludes `nnan` and `ninf`, which would remove the checks for NaN and infinity.
_FAST_MATH_FLAGS = {"contract", "reassoc", "nsz", "arcp"}


@cache
def _register_compile_listener() -> None:
    """Log one message the first time that numba compiles a kernel that is not cached, to explain the delay."""
    from numba.core import event

    class CompileListener(event.Listener):
        has_logged = False

        def on_start(self, compile_event: event.Event) -> None:
            if not self.has_logged:
                self.has_logged = True
                logging.getLogger(__name__).info("compiling for this machine; later runs load the cached code")

        def on_end(self, compile_event: event.Event) -> None:
            pass

    event.register("numba:compile", CompileListener())


class _LazyKernel:
    """Defers importing numba until the first call: the import takes longer than copying a file with nothing to fill."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        update_wrapper(self, function)

    @cached_property
    def compiled(self) -> Any:
        from numba import njit

        from streamer.estimators.kernel_cache import enable_caching

        _register_compile_listener()
        # Numba optimises a copy of each callee with its caller, which can reorder its sums, and all copies share one
        # symbol. Without `forceinline`, the copy that runs, and so the rounding, would depend on the loading order.
        dispatcher = njit(self._function, nogil=True, fastmath=_FAST_MATH_FLAGS, error_model="numpy", forceinline=True)
        enable_caching(dispatcher)
        return dispatcher

    @property
    def _numba_type_(self) -> Any:
        """The type that numba reads when another kernel calls this one."""
        return self.compiled._numba_type_

    __call__ = property(attrgetter("compiled"))  # a method would add a Python stack frame to every call


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use. Division by zero gives infinity, as in NumPy, so that loops vectorise."""
    return cast(Function, _LazyKernel(function))


class _LazyIntrinsic(_LazyKernel):
    @cached_property
    def compiled(self) -> Any:
        from numba.extending import intrinsic

        return intrinsic(self._function)

    @property
    def _numba_type_(self) -> Any:
        from numba.core.registry import cpu_target

        numba_intrinsic, context = self.compiled, cpu_target.typing_context
        context.refresh()
        return context.resolve_value_type(numba_intrinsic)


def jit_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Apply numba's `intrinsic` to `definition` on first use."""
    return _LazyIntrinsic(definition)


_blas_lock, _blas_limit, _blas_user_count = threading.Lock(), ExitStack(), 0


@cache
def _get_blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (the controller finds SciPy's BLAS only if it is loaded)

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread until the last caller exits this context, then restore the previous limit.

    Multithreaded BLAS stalls for seconds on a loaded machine, and its rounding depends on the thread count.
    """
    global _blas_user_count
    with _blas_lock:
        if not _blas_user_count:
            _blas_limit.enter_context(_get_blas_controller().limit(limits=1))
        _blas_user_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_user_count -= 1
            if not _blas_user_count:
                _blas_limit.close()
