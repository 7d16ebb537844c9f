"""How numba compiles the codec's loops: cached on disk, and without the GIL."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.core.types import unliteral
from numba.extending import register_jitable

from neaf.codec.runtime.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

_LOOSE = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Function) -> Function:
    return _entry(function)


def float_kernel(function: Function) -> Function:
    """May reorder float sums, so that they vectorise. Never for what drives the range decoder."""
    return _entry(function, fastmath=_LOOSE)


def inline(function: Function) -> Function:
    """A step of a hot loop. It cannot allocate or return an array, and in return pays no
    reference counting. Outside a kernel it is plain Python."""
    return _step(function, forceinline=True, fastmath=False)


def float_inline(function: Function) -> Function:
    return _step(function, forceinline=True, fastmath=_LOOSE)


def subroutine(function: Function) -> Function:
    """Like `inline`, but too long to copy into each caller."""
    return _step(function, forceinline=False, fastmath=False)


def _step(function: Function, **options: Any) -> Function:
    return register_jitable(error_model="numpy", _nrt=False, **options)(function)


def _entry(function: Function, **options: Any) -> Function:
    options |= {"no_cfunc_wrapper": True, "_nrt": True}  # the first would only take time to compile
    dispatcher: Any = njit(nogil=True, error_model="numpy", **options)(function)
    if dispatcher is not function:  # as it is under NUMBA_DISABLE_JIT
        dispatcher._cache, template = KernelCache(function), dispatcher.get_call_template
        # Otherwise it is compiled anew for each constant that a caller passes.
        dispatcher.get_call_template = lambda args, named: template([*map(unliteral, args)], named)
    return cast(Function, dispatcher)
