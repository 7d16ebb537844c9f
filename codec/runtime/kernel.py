"""How numba compiles the codec's loops: cached on disk, and without the GIL."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

from neaf.codec.runtime.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

_LOOSE = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Function) -> Function:
    return _compiled(function)


def float_kernel(function: Function) -> Function:
    """May reorder float sums, so that they vectorise. Never for what drives the range decoder."""
    return _compiled(function, fastmath=_LOOSE)


def inline(function: Function) -> Function:
    """A step of a hot loop. It cannot allocate or return an array, and in return pays no
    reference counting."""
    return _compiled(function, forceinline=True, _nrt=False)


def float_inline(function: Function) -> Function:
    return _compiled(function, forceinline=True, _nrt=False, fastmath=_LOOSE)


def _compiled(function: Function, **options: Any) -> Function:
    options["no_cfunc_wrapper"] = True  # it is never used, and takes time to compile
    dispatcher: Any = njit(nogil=True, error_model="numpy", **options)(function)
    if dispatcher is not function:  # as it is under NUMBA_DISABLE_JIT
        dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)
