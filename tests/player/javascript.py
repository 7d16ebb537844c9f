"""Requests to decode.js, and its answers."""

import base64
import json
import subprocess
from pathlib import Path

import numpy as np

from tests.golden.make_local_kan import FOLDERS, VECTORS, vector
from tests.service import program
from tests.signals import snr_db

GOLDEN = [(version, name) for version in VECTORS for name in VECTORS[version]]


def request(data, **options):
    return {"file": base64.b64encode(data).decode(), **options}


def in_node(requests, script="in_node.js", *arguments):
    command = [program("node"), Path(__file__).with_name(script), *arguments]
    return json.loads(
        subprocess.check_output(command, input=json.dumps(requests).encode(), timeout=120)
    )


def audio_of(answer, read=0):
    assert "error" not in answer, answer["error"]
    return np.stack(
        [np.frombuffer(base64.b64decode(row), "f4") for row in answer["reads"][read]], 1
    )


def golden_requests():
    return [request(vector(*each), symbols=True) for each in GOLDEN]


def assert_golden(answers):
    for (version, name), answer in zip(GOLDEN, answers, strict=True):
        with np.load(FOLDERS[version] / "expected.npz") as expected:
            assert snr_db(expected[f"{name}.audio"], audio_of(answer)) > 90, (version, name)
            assert np.array_equal(answer["symbols"], expected[f"{name}.symbols"]), (version, name)
