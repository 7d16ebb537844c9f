"""Settings that the server cannot start with."""

import socket
import subprocess

import httpx
import pytest

from neaf.bench.launch import NEAF


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["serve", "--port", "0", "--device", "cuda:99"], "cuda:99 is not available"),
        (["serve", "--port", "{taken}"], "cannot listen"),
        (["serve", "--port", "0", "--database-url", "mysql://u:hunter2@db"], "NEAF_DATABASE_URL"),
        (["worker", "--device", "cpu", "--database-url", "{closed}"], "cannot open the database"),
    ],
)
def test_a_bad_setting_ends_the_start_with_one_line(tmp_path, strict, arguments, words):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        places = {
            "taken": httpx.URL(strict.url).port,
            "closed": f"postgresql://u:hunter2@127.0.0.1:{closed.getsockname()[1]}/neaf",
        }
        command = [*NEAF, *(argument.format(**places) for argument in arguments)]
        ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 1
    assert words in ended.stderr.splitlines()[-1]
    assert "Traceback" not in ended.stderr
    assert "hunter2" not in ended.stderr
