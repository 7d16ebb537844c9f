"""A file decodes alike everywhere, and a forged one does no harm. Each case is a new process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from neaf.codec import decode, encode
from tests.clips import long_bitstream
from tests.signals import music, snr_db

DECODE = """
import sys, numpy
from neaf.codec import decode
for path in sys.argv[1:]:
    numpy.save(path + ".npy", decode(path).samples)
print("torch" in sys.modules)
"""


@pytest.fixture(scope="module")
def bitstreams(tmp_path_factory):
    folder, audio = tmp_path_factory.mktemp("bitstreams"), music(0.4, 8_000, 2)
    choices = {
        "listening": {"bitrate": 12},
        "waveform": {"snr": 40, "effort": "fast"},
        "best": {"bitrate": 12, "effort": "best"},
        "neff-sine": {"model": "neff-sine", "effort": "fast"},
        "fourier-kan": {"model": "fourier-kan", "effort": "fast"},
    }
    for name, options in choices.items():
        (folder / name).write_bytes(encode(audio, 8_000, **options))
    (folder / "long").write_bytes(long_bitstream())
    return {path.name: path for path in folder.iterdir()}


@pytest.fixture(scope="module")
def other_machine(tmp_path_factory):
    """Kernels compiled afresh for a generic CPU, and with their bounds checked."""
    cache = str(tmp_path_factory.mktemp("kernels"))
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    return generic | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": cache}


def python(*arguments, **environment):
    return subprocess.check_output(
        [sys.executable, *arguments],
        env=os.environ | environment,
        cwd=Path(__file__).parents[2],
        text=True,
        timeout=600,
    )


def least_agreement_db(paths, **environment):
    python("-c", DECODE, *paths, **environment)
    return min(snr_db(decode(path).samples, np.load(f"{path}.npy")) for path in paths)


@pytest.mark.parametrize("threads", ["1", "5"])
def test_any_thread_count_gives_the_same_samples_without_torch(bitstreams, threads):
    path = bitstreams["long"]
    loaded_torch = python("-c", DECODE, path, NUMBA_NUM_THREADS=threads, OMP_NUM_THREADS=threads)
    assert np.array_equal(np.load(f"{path}.npy"), decode(path).samples)
    assert loaded_torch == "False\n"


def test_files_decode_with_the_jit_off(bitstreams):
    short = [path for name, path in bitstreams.items() if name != "long"]
    assert least_agreement_db(short, NUMBA_DISABLE_JIT="1") > 90


def test_files_decode_on_a_generic_cpu(bitstreams, other_machine):
    assert least_agreement_db(list(bitstreams.values()), **other_machine) > 90


def test_forged_files_with_sound_checksums_decode_or_are_refused(bitstreams, other_machine):
    """For a longer run: python -m tests.forgery SEED ROUNDS FILE..."""
    short = [path for name, path in bitstreams.items() if name != "long"]
    output = python("-m", "tests.forgery", "0", "150", *short, **other_machine)
    for outcomes in json.loads(output):
        assert sum(outcomes.values()) == 150
        assert outcomes["decoded"] > 0  # the kernels were reached


ENCODE = """
from neaf.codec import encode
from tests.golden.make_local_kan import drums
for rate, frames, channels in (100, 1, 1), (1000, 16_700, 3), (8000, 4097, 2), (96_000, 9000, 1):
    audio = drums(frames / rate + 1, rate, channels)[:frames]
    for options in {"chunk_s": 0.3}, {"bitrate": 900}, {"tune": "waveform", "effort": "fast"}:
        print(len(encode(audio, rate, device="cpu", **options)))
"""


def test_the_encoders_kernels_stay_within_their_arrays(other_machine):
    assert len(python("-c", ENCODE, **other_machine).split()) == 12
