"""How numba compiles the codec's loops: cached on disk, and without the GIL."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    return cast(Function, njit(cache=True, nogil=True, error_model="numpy")(function))


def float_kernel(function: Function) -> Function:
    """May reorder float sums, so that they vectorise. Never for what drives the range decoder."""
    flags = {"reassoc", "contract", "arcp", "nsz"}
    compiler = njit(cache=True, nogil=True, error_model="numpy", fastmath=flags)
    return cast(Function, compiler(function))


def inline(function: Function) -> Function:
    """A step of a hot loop. It cannot allocate, and in return pays no reference counting."""
    options: dict[str, Any] = {"forceinline": True, "_nrt": False}
    return cast(Function, njit(cache=True, nogil=True, error_model="numpy", **options)(function))
