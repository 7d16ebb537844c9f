"""Which device a fit runs on."""

import re

from neaf.spec.errors import DeviceError, OptionError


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
