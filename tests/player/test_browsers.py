"""The decoder and <neaf-audio>, from a static host."""

import io
import json
import re

import matplotlib.image
import numpy as np
import pytest
from playwright.sync_api import expect

from neaf.bench.player import static_host
from neaf.bench.repeat import repeated
from neaf.codec import Picture, decode, encode, retag
from tests.browser import PATIENCE_MS
from tests.forgery import flipped, repacked
from tests.golden.make_local_kan import vector
from tests.player.javascript import assert_golden, golden_requests, in_node
from tests.service import ROOT, program
from tests.signals import snr_db, tone

CHUNKED = vector(2, "short-chunks")
HOSTILE = '<img src=x onerror="window.hacked=1">'
LISTEN = "async (options) => (await import('./listen.js')).listen(options)"
EMBED = """async (src) => {
  await import("/player/neaf-audio.js");
  document.body.innerHTML = `<neaf-audio id="audio" src="${src}" controls></neaf-audio>`;
}"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "chunked").write_bytes(CHUNKED)
    return folder


@pytest.fixture(scope="module")
def blank(files):
    with static_host(files=files, tests=ROOT / "tests") as url:
        yield f"{url}/tests/player/blank.html"


@pytest.fixture
def page(browser, blank):
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        tab, faults = context.new_page(), []
        tab.on("pageerror", faults.append)
        tab.goto(blank)
        yield tab
    assert not faults


def assert_played_without_a_seam(heard):
    assert heard["events"] == ["play", "loadedmetadata", "canplay", "playing", "pause", "ended"]
    assert heard["currentTime"] == heard["duration"] == 1.1
    assert snr_db(decode(CHUNKED).samples[:, 0], np.array(heard["left"])) > 90


def test_chromium_passes_the_golden_vectors_and_plays(page):
    script = "async (all) => Promise.all(all.map((await import('./decode.js')).decode))"
    script = f"async (all) => JSON.stringify(await ({script})(all))"
    assert_golden(json.loads(page.evaluate(script, golden_requests())))
    assert_played_without_a_seam(page.evaluate(LISTEN, {"src": "/files/chunked"}))


def test_firefox_passes_the_golden_vectors_and_plays(blank):
    if not (ROOT / "node_modules").exists():
        pytest.skip("its driver is not installed; run npm ci")
    arguments = program("firefox-esr"), blank, "/files/chunked"
    answers, heard = in_node(golden_requests(), "in_firefox.js", *arguments)
    assert_golden(answers)
    assert_played_without_a_seam(heard)


def test_a_host_that_ignores_ranges_will_do(page):
    page.context.route("**/whole", lambda route: route.fulfill(body=repeated(CHUNKED, 120)))
    heard = page.evaluate(LISTEN, {"src": "/whole", "from": 120})
    expected = decode(repeated(CHUNKED, 120), start=120).samples[:, 0]
    assert snr_db(expected, np.array(heard["left"])) > 90


@pytest.mark.parametrize(("rate", "played"), [(2000, 8000), (192_000, 96_000)])
def test_rates_that_browsers_refuse_are_resampled(page, files, rate, played):
    data = encode(tone(0.6, rate, 300) * np.hanning(0.6 * rate), rate, snr=50, effort="fast")
    (files / str(rate)).write_bytes(data)
    heard = page.evaluate(LISTEN, {"src": f"/files/{rate}"})
    assert heard["rate"] == played
    assert snr_db(decode(data, rate=played).samples[:, 0], np.array(heard["left"])) > 40


def test_surround_is_mixed_as_python_mixes_it(page, files):
    data = repacked(vector(2, "five-channels"), layout="5.0(side)")
    (files / "surround").write_bytes(data)
    heard = page.evaluate(LISTEN, {"src": "/files/surround"})
    assert snr_db(decode(data, channels=2).samples[:, 0], np.array(heard["left"])) > 90


def test_an_hour_is_played_and_sought_by_keyboard_and_by_ranges(page, files):
    cover = io.BytesIO()
    matplotlib.image.imsave(cover, np.eye(7), format="png")
    pictures = [Picture(cover.getvalue())]
    data = retag(repeated(CHUNKED, 3600), tags={"title": HOSTILE}, pictures=pictures)
    (files / "hour").write_bytes(data)
    sizes = []
    page.on("response", lambda r: "hour" in r.url and sizes.append(r.headers["content-length"]))
    page.evaluate(EMBED, "/files/hour")
    expect(page.locator("[part=title]")).to_have_text(HOSTILE)
    expect(page.get_by_alt_text("Cover")).to_have_js_property("naturalWidth", 7)
    for key in "Tab", "Enter", "Tab", "PageUp", "ArrowRight":
        page.keyboard.press(key)
    expect(page.locator("[part=time]")).to_have_text(re.compile(r"1:0[6-9] / 1:00:00"))
    page.evaluate("audio.currentTime = 3000")
    page.wait_for_function("audio.currentTime > 3000.1 && !audio.seeking")
    for key in "Space", "Tab", "Home":
        page.keyboard.press(key)
    assert page.evaluate("[audio.paused, audio.volume, window.hacked]") == [True, 0, None]
    assert 0 < sum(map(int, sizes)) < len(data) / 20


def test_faults_are_shown_and_another_source_clears_them(page, files):
    (files / "damaged").write_bytes(flipped(CHUNKED, -1))
    page.evaluate(EMBED, "/files/missing")
    expect(page.get_by_role("alert")).to_contain_text("HTTP 404")
    page.evaluate("audio.src = '/files/damaged'; audio.play()")
    expect(page.get_by_role("alert")).to_contain_text("damaged in chunk 2")
    assert page.evaluate("audio.paused && audio.currentTime >= 0.5")
    page.evaluate("audio.toggleAttribute('salvage'); audio.play()")
    page.wait_for_function("audio.ended && !audio.error")
