"""The cache of kernels, on a copy of the runtime with two small kernels. Each run is a process."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from neaf.codec import runtime

INNER = "from neaf.codec.runtime.kernel import inline\n@inline\ndef inner(x):\n    return x + {}\n"
OUTER = """
from neaf.codec.inner import inner
from neaf.codec.runtime.kernel import kernel
@kernel
def outer(x):
    return 2 * inner(x)
"""
RUN = """
import os, sys
from neaf.codec.outer import outer
if sys.argv[1:]:  # root may write anywhere, so refuse as a read-only file system would
    def refuse(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event == "os.mkdir":
            raise PermissionError
    sys.addaudithook(refuse)
print(outer(1), "cached" if outer.stats.cache_hits else "compiled")
"""


@pytest.fixture
def codec(tmp_path):
    folder = tmp_path / "neaf" / "codec"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(runtime.__file__).parent, folder / "runtime", ignore=ignored)
    for package in folder, folder.parent:
        (package / "__init__.py").touch()
    (folder / "inner.py").write_text(INNER.format(1))
    (folder / "outer.py").write_text(OUTER)
    return folder


def run(codec, *read_only):
    root = codec.parents[1]
    command, environment = [sys.executable, "-B", "-c", RUN, *read_only], {"HOME": str(root)}
    return subprocess.check_output(command, cwd=root, env=environment, text=True).strip()


def test_an_upgrade_recompiles_a_kernel_whose_own_file_is_the_same(codec):
    assert [run(codec), run(codec)] == ["4 compiled", "4 cached"]
    (codec / "inner.py").write_text(INNER.format(2))
    assert run(codec) == "6 compiled"
    assert len([*codec.glob("__pycache__/kernels/*")]) == 1


def test_a_read_only_install_runs_and_uses_a_cache_that_is_there(codec):
    assert run(codec, "read-only") == "4 compiled"
    assert run(codec) == "4 compiled"
    assert run(codec, "read-only") == "4 cached"
