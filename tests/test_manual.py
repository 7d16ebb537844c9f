"""The examples in the README and docs/ run, page by page and in order.

A `python` or `sh` block runs unless its fence also says `skip`. A page starts in a folder with a
short talk.wav and talk.m4a, and its Python blocks share their variables. The default address of
the server stands for the tests' own.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.media import media_file, sound_file
from tests.signals import music

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ADDRESS = "http://127.0.0.1:8000"
RATE = 16_000


def examples(page):
    """Each block's language and code, padded so that a traceback has the page's line numbers."""
    text = page.read_text()
    blocks = re.finditer(r"^```(.*)\n((?s:.*?))^```$", text, re.MULTILINE)
    return [
        (block[1], "\n" * text.count("\n", 0, block.start(2)) + block[2])
        for block in blocks
        if block[1] in ("python", "sh", "bash")
    ]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    talk = music(2, RATE)
    Path("talk.wav").write_bytes(sound_file(talk, RATE))
    Path("talk.m4a").write_bytes(media_file(talk, RATE, "ipod", "aac"))
    variables = {"__name__": "__main__"}
    for language, written in examples(page):
        elsewhere = re.search(
            r"://|Client\((?!\s*\"ADDRESS)|\bneaf (serve|worker)\b|\b(make|docker|pip install) ",
            written.replace(ADDRESS, "ADDRESS"),
        )
        assert not elsewhere, f"{elsewhere[0]!r} would reach outside the test; mark the block skip"
        code = written.replace(ADDRESS, server.url)
        if language == "python":
            exec(compile(code, page, "exec"), variables)
        else:
            subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True, timeout=600)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for name, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
