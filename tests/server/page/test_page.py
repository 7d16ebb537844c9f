"""The page, in real Chromium. Set SCREENSHOTS to a folder to keep a picture of each state."""

import io
import os
import re
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from neaf import codec
from neaf.bench.launch import Server, wait_for
from neaf.bench.melody import melody
from tests.browser import PATIENCE_MS
from tests.service import clip, wav_of
from tests.signals import music

HOSTILE = '<img src=x onerror="window.hacked=1">&amp;'

# Stands between the page and the speakers, and keeps every sample that passes.
EAVESDROP = """
const connect = AudioNode.prototype.connect;
window.heard = [];
AudioNode.prototype.connect = function (target) {
  if (!(target instanceof AudioDestinationNode)) return connect.call(this, target);
  if (window.tap?.context !== this.context) {
    window.tap = this.context.createScriptProcessor(16384, 1, 1);
    tap.onaudioprocess = (event) => heard.push(...event.inputBuffer.getChannelData(0));
    connect.call(tap, target);
  }
  return connect.call(this, tap);
};
"""

DROP = """([bytes, name]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""

# A browser gives a folder as a file that cannot be read.
DROP_FOLDER = """() => {
  const folder = { name: "album", slice: () => ({ text: () => Promise.reject(new Error("raw")) }) };
  document.ondrop({ type: "drop", preventDefault() {}, dataTransfer: { files: [folder] } });
}"""

SWAP_CHANNELS = """() => {
  const { getChannelData } = AudioBuffer.prototype;
  AudioBuffer.prototype.getChannelData = function (c) { return getChannelData.call(this, 1 - c); };
}"""

BRIGHTNESS = """(canvas) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const rows = Array(canvas.height).fill(0);
  const stride = 4 * canvas.width;
  for (let i = 0; i < data.length; i += 4) rows[(i / stride) | 0] += data[i] + data[i + 1];
  return rows.map((sum) => sum / canvas.width);
}"""


@pytest.fixture
def page(browser, server):
    context = browser.new_context(viewport={"width": 1280, "height": 960})
    context.set_default_timeout(PATIENCE_MS)
    tab, faults = context.new_page(), []
    tab.on("pageerror", faults.append)
    tab.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    tab.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
    tab.add_init_script(EAVESDROP)
    tab.goto(server.url)
    expect(tab.locator("#workers")).to_contain_text("1 worker")
    yield tab
    context.close()
    assert not faults


def keep_picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def choose(page, content, name="clip.wav"):
    page.set_input_files("#file", {"name": name, "mimeType": "text/html", "buffer": content})
    expect(page.locator("#file-name")).to_have_text(name)


def encode(page, content, name="clip.wav", bitrate="", tune="Listening"):
    choose(page, content, name)
    page.get_by_label("Bitrate").fill(str(bitrate))
    page.get_by_label(tune).check()
    page.get_by_role("button", name="Encode").click()
    wait_for_result(page, name)


def wait_for_result(page, name):
    expect(page.locator("#notice")).to_have_text(f"{name} is ready.")
    expect(page.locator("#views")).to_have_attribute("aria-busy", "false")


def download(page, what):
    with page.expect_download() as started:
        page.get_by_role("button", name=f"Download {what}").click()
    return started.value.suggested_filename, Path(started.value.path()).read_bytes()


def brightness(page, view):
    """Of each row of a spectrogram, from the top."""
    return np.array(page.locator(f"#{view} canvas").evaluate(BRIGHTNESS))


def test_a_file_is_encoded_compared_and_downloaded(page):
    keep_picture(page, "empty")
    encode(page, wav_of(melody(6, 44_100), 44_100, title="Bells"), "Bells in the rain.wav", 32)
    name, data = download(page, "bitstream")
    info = codec.inspect(data)
    assert (name, info.duration) == (f"Bells in the rain-{info.bitrate:.1f}kbps.safetensors", 6)
    for figure in f"{len(data) / 1000:.1f} kB", f"{info.bitrate:.1f} kbit/s", " dB":
        expect(page.locator("#figures")).to_contain_text(figure)
    original, decoded, difference = (
        brightness(page, view) for view in ("original", "decoded", "difference")
    )
    loud = original.argmax()
    assert decoded[loud] == pytest.approx(original[loud], rel=0.1)
    assert difference[loud] < 0.8 * original[loud]
    page.locator("#decoded").click()
    expect(page.locator("#clock")).to_have_text(re.compile(r"0:0(2\.9|3\.0) / 0:06\.0"))
    keep_picture(page, "result")
    page.emulate_media(color_scheme="dark")
    keep_picture(page, "result-dark")

    page.get_by_label("Format").select_option("flac")
    page.get_by_label("Output rate").fill("99999")
    page.get_by_role("button", name="Download audio").click()
    expect(page.locator("#output-error")).to_contain_text("cannot hold 99999 Hz")
    page.get_by_label("Output rate").fill("12345")
    downloads = []
    page.on("download", lambda each: downloads.append(each.url))
    name, flac = download(page, "audio")
    page.locator("#save-audio").dispatch_event("click")
    found = soundfile.info(io.BytesIO(flac))
    assert (found.format, found.samplerate, found.frames) == ("FLAC", 12_345, 6 * 12_345)
    assert name.endswith("kbps-12345Hz.flac")
    expect(page.locator("#saving")).to_be_empty()
    assert ["/audio?token=" in url for url in downloads] == [True]  # streamed, and once


def test_switching_sides_has_no_gap_and_keeps_the_place(page):
    # A hum that survives the coding, under a hiss that does not: the hiss tells the sides apart.
    rate, hz = 48_000, 100
    time = np.arange(12 * rate) / rate
    hiss = np.random.default_rng(0).normal(0, 0.003, len(time))
    encode(page, wav_of(0.5 * np.sin(2 * np.pi * hz * time) + hiss, rate), "hum", 4, "Waveform")
    page.get_by_role("button", name="Play").click()
    for side in "Original", "Decoded", None:
        enough = page.evaluate("heard.length") + 40_000
        wait_for(lambda: page.evaluate("heard.length") > enough, "playback")  # noqa: B023
        if side:
            page.get_by_label(side, exact=True).check()
    page.get_by_role("button", name="Pause").click()
    heard = np.array(page.evaluate("heard"))
    period = round(page.evaluate("tap.context.sampleRate") / hz)
    first = np.flatnonzero(heard)[0] + 10 * period
    heard = heard[first : np.flatnonzero(heard)[-1]]
    cycles = heard[: len(heard) // period * period].reshape(-1, period)
    hums = np.fft.rfft(cycles)[:, 1] * 2 / period
    # On a busy machine the tap itself loses whole buffers, so their seams prove nothing.
    buffers = (first + period * np.arange(len(cycles) + 1)) // 16384
    whole = np.diff(buffers) == 0
    hums, cycles, buffers = hums[whole], cycles[whole], buffers[:-1][whole]
    assert np.abs(np.abs(hums) - 0.5).max() < 0.03
    hissing = np.diff(cycles, 2).std(axis=1) > 0.003
    switches = np.flatnonzero(np.diff(hissing))
    assert (hissing[0], len(switches)) == (False, 2)
    for at in switches:
        assert buffers[at + 3] != buffers[at - 3] or abs(hums[at + 3] - hums[at - 3]) < 0.03


def test_the_difference_is_heard_alone(page):
    hum = 0.5 * np.sin(2 * np.pi * 100 * np.arange(80_003) / 16_000)
    hiss = np.random.default_rng(0).normal(0, 0.003, len(hum))
    encode(page, wav_of(hum + hiss), "hum", 4, "Waveform")
    page.get_by_label("Difference", exact=True).check()
    page.get_by_role("button", name="Play").click()
    wait_for(lambda: page.evaluate("heard.filter(Boolean).length") > 20_000, "playback")
    heard = np.array(page.evaluate("heard.filter(Boolean)"))
    assert heard.std() == pytest.approx(hiss.std(), rel=0.5)


def test_a_lower_output_rate_takes_the_top_off_the_decoded_side_alone(page):
    encode(page, wav_of(np.random.default_rng(0).normal(0, 0.1, 16_003)), "noise")
    original, top = brightness(page, "original"), brightness(page, "decoded")[20:50].mean()
    page.get_by_label("Output rate").fill("8000")
    page.keyboard.press("Tab")
    wait_for(lambda: brightness(page, "decoded")[20:50].mean() < top / 2, "the new picture", 40)
    np.testing.assert_allclose(brightness(page, "original"), original, atol=2)


def test_the_api_s_manual_needs_no_outside_host(page):
    page.get_by_role("link", name="API").click()
    expect(page.get_by_text("/v1/encode")).to_be_visible()


def test_the_original_of_a_lossy_file_is_lined_up_with_the_decode(page):
    aac = io.BytesIO()
    with av.open(aac, "w", "adts") as file:
        stream = file.add_stream("aac", 48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(melody(2, 48_000).T[:1].copy(), "fltp", "mono")
        frame.sample_rate = 48_000
        file.mux(stream.encode(frame) + stream.encode())
    encode(page, aac.getvalue(), "memo.aac", 96, "Waveform")
    assert brightness(page, "difference").max() < 0.5 * brightness(page, "original").max()


def test_a_hostile_name_and_hostile_tags_stay_text_at_phone_width(page):
    page.set_viewport_size({"width": 320, "height": 740})
    keep_picture(page, "phone-empty")
    name = f"{HOSTILE}{'W' * 60}.wav"
    encode(page, clip(3, title=HOSTILE, artist="</dl><script>hacked=1</script>"), name)
    page.get_by_text("Tags and network").click()
    expect(page.locator("#details")).to_contain_text(HOSTILE)
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 1]
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    overflowing = "(all) => all.filter((e) => e.scrollWidth > e.clientWidth + 1).map((e) => e.id)"
    assert page.locator(".buttons button, #output button, .switch").evaluate_all(overflowing) == []
    keep_picture(page, "phone-result")


def test_a_dropped_bitstream_plays_and_a_damaged_one_says_why(page, client):
    data = client.encode(clip(8), bitrate=8)
    page.evaluate(DROP, [list(data[:-9]), "cut"])
    expect(page.locator("#error")).to_contain_text(re.compile("cut|truncated", re.I))
    page.get_by_role("button", name="Salvage").click()
    expect(page.locator("#notes")).to_contain_text("silence from")
    for content, cause in (bytes(9) + data[9:], "damaged"), (b"", "is empty"):
        page.evaluate(DROP, [list(content), "bad"])
        expect(page.locator("#error")).to_contain_text(cause)
    page.evaluate(DROP_FOLDER)
    expect(page.locator("#error")).to_contain_text("is a folder")
    page.context.route("**/v1/decode*", lambda route: route.abort())
    page.context.route("**/v1/inspect", lambda route: route.abort())
    page.evaluate(DROP, [list(data), "named like.wav"])
    expect(page.locator("#title")).to_have_text("named like.wav")
    page.evaluate("heard.length = 0")
    wait_for(lambda: page.evaluate("heard.some((x) => Math.abs(x) > 0.05)"), "sound")
    expect(page.get_by_label("Original", exact=True)).to_be_disabled()
    expect(page.locator("#error")).to_be_hidden()
    keep_picture(page, "bitstream")


def test_a_fit_shows_progress_and_can_be_cancelled(page, client, hold):
    choose(page, b"not audio" * 99)
    page.get_by_role("button", name="Encode").click()
    expect(page.locator("#error")).to_contain_text("audio")
    choose(page, hold.wav, "long.wav")
    page.get_by_role("button", name="Encode").click()
    expect(page.locator("#stage")).to_contain_text("Fitting")
    wait_for(lambda: 0 < page.evaluate("progress.value") < 1, "the bar to move")
    keep_picture(page, "fitting")
    page.get_by_role("button", name="Cancel").click()
    assert client.wait(client.jobs(limit=1).jobs[0], timeout=120).state == "cancelled"
    expect(page.get_by_role("button", name="Encode")).to_be_focused()
    expect(page.locator("#notice")).to_have_text("The encode was cancelled.")


def test_an_encode_outlives_stray_presses_an_outage_and_a_reload(page, client, hold):
    encode(page, clip(0.3), "first.wav")
    took = client.jobs(limit=1).jobs[0]
    assert 0 < took.fit_s <= (took.finished_at - took.created_at).total_seconds()
    expect(page.locator("#figures")).not_to_contain_text("0.0 s")
    choose(page, hold.wav, "held.wav")
    expect(page.locator("#earlier")).to_contain_text("earlier result, of first.wav")
    page.get_by_label("Quality").fill("3")
    page.get_by_role("button", name="Encode").dblclick()
    page.keyboard.press("Enter")
    page.get_by_label("Bitrate").press("Enter")
    page.locator("#record").click()
    expect(page.locator("#elapsed")).to_contain_text(re.compile(r"0:00\.[3-9]|0:0[1-9]"))
    page.locator("#record").click()
    expect(page.locator("#stage")).to_contain_text("Fitting")
    page.context.set_offline(True)
    expect(page.locator("#stage")).to_contain_text("out of reach")
    page.wait_for_timeout(3500)  # longer than an impatient call tries
    page.context.set_offline(False)
    expect(page.locator("#stage")).to_contain_text("Fitting")
    page.reload()
    expect(page.locator("#stage")).to_contain_text("Fitting")
    hold.release()
    wait_for_result(page, "held.wav")
    held, before = client.jobs(limit=2).jobs
    assert (held.options["quality"], before.id) == (3, took.id)
    page.get_by_text("Recent results").click()
    page.get_by_role("button", name="first.wav").click()
    wait_for_result(page, "first.wav")


def test_a_full_queue_is_waited_for_without_uploads(page):
    bodies = []

    def refuse(route):
        bodies.append("neaf-upload-length" not in route.request.headers)
        route.fulfill(status=429, json={"detail": "the queue is full"})

    page.route("**/v1/encode*", refuse, times=2)
    encode(page, clip(0.3))
    assert bodies == [False, False]


def test_no_difference_is_offered_when_the_browser_reads_another_original(page):
    page.evaluate(SWAP_CHANNELS)
    encode(page, wav_of(music(0.4, 16_000, 2) * [1, 0.2]), "stereo.wav", 64, "Waveform")
    expect(page.get_by_label("Difference", exact=True)).to_be_disabled()
    expect(page.locator("#notes")).to_contain_text("no Difference")


def test_a_recording_is_made_and_heard_by_keyboard_alone(page):
    def tab_to(selector):
        for _ in range(30):
            if page.evaluate("(s) => document.activeElement.matches(s)", selector):
                return
            page.keyboard.press("Tab")
        pytest.fail(f"the Tab key never reaches {selector}")

    tab_to("#record")
    page.keyboard.press("Enter")
    expect(page.locator("#record")).to_have_text("Stop recording")
    page.wait_for_timeout(1000)  # the length of the recording
    page.keyboard.press("Enter")
    expect(page.locator("#encode")).to_be_focused()
    first_take = page.locator("#file-name").text_content()
    page.locator("#record").press("Enter")
    expect(page.locator("#record")).to_have_text("Stop recording")
    page.wait_for_function("() => level.value > 0 && /0:0[1-9]/.test(elapsed.textContent)")
    page.locator("#encode").press("Enter")
    expect(page.locator("#notice")).to_contain_text("is ready")
    expect(page.locator("#title")).not_to_have_text(first_take)
    expect(page.locator("#encode")).to_be_focused()
    tab_to("[name=side]")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#original")).to_have_class("heard")
    tab_to("#seek")
    page.keyboard.press("ArrowRight")
    assert page.evaluate("seek.valueAsNumber / seek.max") == pytest.approx(0.1)
    tab_to("#save-bitstream")
    with page.expect_download() as started:
        page.keyboard.press("Enter")
    assert codec.inspect(Path(started.value.path()).read_bytes()).duration > 0.5


def test_it_asks_for_a_key_until_it_has_the_right_one(page, client, tmp_path):
    with Server(tmp_path, {"NEAF_WORKER": "false", "NEAF_API_KEYS": "sesame"}) as locked:
        page.goto(locked.url)
        for key, hint in ("wrong", "whoever runs it"), ("sesame", "does not know"):
            expect(page.locator("#key-hint")).to_contain_text(hint)
            keep_picture(page, "key")
            page.get_by_label("API key", exact=True).fill(key)
            page.keyboard.press("Enter")
        expect(page.locator("#workers")).to_have_text("no worker yet")
        page.reload()
        choose(page, bytes(client.encode(clip())), "kept.safetensors")
        expect(page.locator("#title")).to_have_text("kept.safetensors")
