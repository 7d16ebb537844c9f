"""Which device a fit runs on."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from neaf.spec.errors import DeviceError, OptionError

Result = TypeVar("Result")

_dtype_lock = threading.Lock()
_callers_dtypes: list[Any] = []  # one for each fit under way


def resolve_device(name: str) -> str:
    """Turn `auto`, `cpu`, `cuda` or `cuda:N` into `cpu` or the `cuda:N` that is really there."""
    if name == "cpu":
        return name
    match = re.fullmatch(r"auto|cuda(?::(\d{1,4}))?", str(name))
    if not match:
        raise OptionError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    index = int(match[1] or 0)
    if index < count:
        return f"cuda:{index}"
    if name == "auto":
        return "cpu"
    found = f"only {count} CUDA GPU{'s' * (count > 1)}" if count else "no CUDA GPU"
    raise DeviceError(f"device {name} is not available: torch finds {found}")


def within_memory(work: Callable[[int], Result], batch: int, least: int, device: str) -> Result:
    """Call `work` with a batch size, which is halved whenever the device runs out of memory."""
    import torch

    while batch >= least:
        try:
            return work(batch)
        except torch.OutOfMemoryError:
            batch //= 2
    raise DeviceError(f"{device} has too little free memory for this fit")


@contextmanager
def one_thread() -> Iterator[None]:
    """torch's threads spin while they wait for each other, which is up to 26 times slower than
    one thread when another program holds one of two cores."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Undo, for a while, what a caller that runs models of its own may have set."""
    import torch

    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in "cpu", "cuda":
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":  # the override slows every call
            stack.enter_context(torch.device("cpu"))
        # The dtype is the whole process's, so the last fit to end restores it.
        with _dtype_lock:
            _callers_dtypes.append(
                _callers_dtypes[0] if _callers_dtypes else torch.get_default_dtype()
            )
            torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            with _dtype_lock:
                dtype = _callers_dtypes.pop()
                if not _callers_dtypes:
                    torch.set_default_dtype(dtype)
