"""Which device a fit runs on."""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from neaf.spec.errors import DeviceError, OptionError, first_line

Result = TypeVar("Result")

_log = logging.getLogger(__name__)

# cuBLAS, cuFFT and cuSOLVER allocate outside torch, and report a shortage in their own words.
_NO_MEMORY = re.compile(
    "_ALLOC_FAILED|CUBLAS_STATUS_NOT_INITIALIZED|CUFFT_INTERNAL_ERROR"
    "|CUSOLVER_STATUS_INTERNAL_ERROR|CUDA error: out of memory"
)
_proof_lock = threading.Lock()
_proven: set[str] = set()
_dtype_lock = threading.Lock()
_callers_dtypes: list[Any] = []  # one for each fit under way


def resolve_device(name: str) -> str:
    """Turn `auto`, `cpu`, `cuda` or `cuda:N` into `cpu` or the `cuda:N` that really works."""
    if name == "cpu":
        return name
    match = re.fullmatch(r"auto|cuda(?::(\d{1,4}))?", str(name))
    if not match:
        raise OptionError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    faults = []
    for index in [int(match[1])] if match[1] else range(count):
        if index < count:
            if (fault := _fault_of(f"cuda:{index}")) is None:
                return f"cuda:{index}"
            faults.append(f"torch {torch.__version__} cannot run on cuda:{index} ({fault})")
    if name == "auto":
        if faults:
            _log.warning("using the CPU: %s", "; ".join(faults))
        return "cpu"
    found = f"only {count} CUDA GPU{'s' * (count > 1)}" if count else "no CUDA GPU"
    raise DeviceError(
        f"device {name} is not available: {'; '.join(faults) or f'torch finds {found}'}"
    )


def _fault_of(device: str) -> str | None:
    """torch lists cards that it has no kernels for. The lock is because its first `linalg` call
    on CUDA is not safe beside another, and every fit passes here first."""
    with _proof_lock:
        if device not in _proven:
            try:
                exercise(device)
            except RuntimeError as error:
                return first_line(error)
            _proven.add(device)
    return None


def exercise(device: str) -> None:
    """Run an operation from each of the libraries that a fit needs, and wait for the results."""
    import torch

    # From 2.13, an outer product goes to a kernel that needs a C compiler at run time.
    if native := getattr(torch.backends, "python_native", None):
        native.disable_operations("bmm")
    with torch_defaults():
        column = torch.arange(8.0, device=device).view(2, 4, 1).sin()
        square = column @ column.mT + torch.eye(4, device=device)
        for result in torch.fft.rfft(square @ square), torch.linalg.qr(square).Q:
            result.cpu()


def within_memory(work: Callable[[int], Result], batch: int, least: int, device: str) -> Result:
    """Call `work` with a batch size, which is halved whenever the device runs out of memory."""
    import torch

    while batch >= least:
        try:
            return work(batch)
        except RuntimeError as error:
            if not (isinstance(error, torch.OutOfMemoryError) or _NO_MEMORY.search(str(error))):
                raise
        batch //= 2
        torch.cuda.empty_cache()  # here, where the error no longer holds the failed batch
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
