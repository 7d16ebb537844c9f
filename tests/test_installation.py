"""The last commit, built from its git URL and installed bare in a clean environment."""

import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.media import read, sound_file
from tests.signals import music, snr_db

ROOT = Path(__file__).parents[1]
PACKAGES = "spec", "models", "codec", "server", "client", "cli", "bench", "player"

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")


def pip(python, *arguments):
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "-q", *arguments], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip(sys.executable, "wheel", "--no-deps", "--wheel-dir", folder, f"git+{ROOT.as_uri()}")
    return next(folder.glob("neaf-*.whl"))


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(wheel):
    command = ["git", "ls-tree", "-r", "--name-only", "HEAD", *PACKAGES]
    committed = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert shipped == {f"neaf/{name}" for name in committed}
    assert "neaf/server/page/index.html" in shipped


def test_a_bare_install_has_no_torch_and_works_through_a_server(
    wheel, server, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create("env", symlinks=True)
    pip("env/bin/python", "install", wheel)
    assert not [*Path("env").glob("lib/*/site-packages/torch*")]

    audio = music(0.5, 16_000)
    Path("talk.wav").write_bytes(sound_file(audio, 16_000))
    refused = subprocess.run(["env/bin/neaf", "encode", "talk.wav"], capture_output=True, text=True)
    assert refused.returncode == 1
    assert refused.stderr.endswith("this command needs: pip install 'neaf[codec]'\n")
    for arguments in "encode talk.wav --snr 30", "decode talk.safetensors -o back.wav":
        subprocess.run(["env/bin/neaf", *arguments.split(), "--server", server.url], check=True)
    assert snr_db(audio, read("back.wav")[0]) > 29.9
