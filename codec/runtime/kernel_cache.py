"""Compiled kernels on disk.

numba's own cache checks only a kernel's own file, though the machine code holds the kernels and
constants of others, and it cannot be used without a writable folder. This one is named by all of
the codec's source, is read wherever it is found, and is written where that is allowed.
"""

import hashlib
import pickle
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import numba
from numba.core import caching, serialize
from numba.core.runtime.nrt import rtsys
from numba.misc.appdirs import AppDirs

_CODEC = Path(__file__).parents[1]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@cache
def folders() -> list[Path]:
    """NUMBA_CACHE_DIR if it is set, then the installed package, then the user's cache."""
    settings = vars(numba.config)
    sources = [path.read_bytes() for path in sorted(_CODEC.rglob("*.py"))]
    stamp, shared = _digest(sources, numba.__version__), f"neaf-{_digest(str(_CODEC))}"
    roots = [Path(settings["CACHE_DIR"], shared)] if settings["CACHE_DIR"] else []
    roots.append(_CODEC / "__pycache__" / "kernels")
    roots.append(Path(AppDirs("numba", appauthor=False).user_cache_dir, shared))
    return [root / stamp for root in roots]


class _Files:
    """A file for each signature, so that processes that compile at once share no index."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def paths(self, key: object) -> list[Path]:
        variant = _digest(key, sys.version, vars(numba.config)["BOUNDSCHECK"])
        return [folder / f"{self._name}-{variant}" for folder in folders()]

    def load(self, key: object) -> Any:
        for path in self.paths(key):
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                return pickle.loads(path.read_bytes())
        return None

    def save(self, key: object, data: object) -> None:
        for path in self.paths(key):
            with suppress(OSError):
                if not path.parent.exists():
                    _remove_others(path.parent)
                    path.parent.mkdir(parents=True, exist_ok=True)
                draft = path.with_name(uuid4().hex)
                draft.write_bytes(serialize.dumps(data))
                draft.replace(path)
                return


def _remove_others(folder: Path) -> None:
    """They are from an earlier release, which pip leaves behind."""
    for other in set(folder.parent.glob("*")) - {folder}:
        shutil.rmtree(other, ignore_errors=True)


class _Anywhere(caching.InTreeCacheLocator):
    def ensure_cache_path(self) -> None:
        pass


class _Results(caching.CompileResultCacheImpl):
    _locator_classes = [_Anywhere]  # noqa: RUF012


class KernelCache(caching.FunctionCache):
    _impl_class = _Results

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        self._cache_file = _Files(function)  # type: ignore[assignment]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first import all that it can compile, which is half of a short run.
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]
