"""An application's page on another origin, in real Chromium."""

import base64

import httpx
import numpy as np

from tests.service import assert_problem, wav_of

RATE = 4000

APPLICATION = """async ([api, encoded]) => {
  const once = (target, name) => new Promise((resolve, reject) => {
    target.addEventListener(name, resolve, { once: true });
    target.addEventListener("error", () => reject(new Error(`no ${name}`)), { once: true });
  });
  const key = { Authorization: "Bearer ann-key" };
  const accepted = await fetch(`${api}/v1/encode?effort=fast`, {
    method: "POST",
    headers: { ...key, Prefer: "respond-async" },
    body: Uint8Array.from(atob(encoded), (letter) => letter.charCodeAt(0)),
  });
  const job = api + accepted.headers.get("Location");
  const links = await (await fetch(`${job}/links`, { method: "POST", headers: key })).json();

  const events = new EventSource(links.events);
  const state = await new Promise((resolve) => (events.onmessage = ({ data }) => {
    if (JSON.parse(data).finished_at) resolve(JSON.parse(data).state);
  }));
  events.close();

  // A plain element plays; only one in CORS mode may also be listened in on.
  const plain = new Audio(links.audio);
  await plain.play();
  plain.pause();
  const audio = Object.assign(new Audio(), { crossOrigin: "", src: `${links.audio}&rate=96000` });
  const context = new AudioContext();
  const analyser = new AnalyserNode(context, { fftSize: 8192, smoothingTimeConstant: 0 });
  context.createMediaElementSource(audio).connect(analyser).connect(context.destination);
  const pitchAt = async (seconds) => {
    while (audio.currentTime < seconds) await once(audio, "timeupdate");
    const levels = new Float32Array(analyser.frequencyBinCount);
    analyser.getFloatFrequencyData(levels);
    return (levels.indexOf(Math.max(...levels)) * context.sampleRate) / analyser.fftSize;
  };
  await audio.play();
  const pitches = [await pitchAt(0.5)];
  audio.currentTime = 120;
  await once(audio, "seeked");
  pitches.push(await pitchAt(120.5));
  const refused = await (await fetch(job)).json();
  return { state, pitches, duration: audio.duration, code: refused.code };
}"""


def test_it_uploads_follows_plays_and_seeks_to_minute_two(browser, public, other_origin):
    times = np.arange(130 * RATE) / RATE
    wav = wav_of(np.sin(2 * np.pi * np.where(times < 119, 300, 900) * times) / 2, RATE)
    page, answers = browser.new_page(), []
    page.on("response", lambda answer: answers.append(answer.headers.get("content-range", "")))
    page.goto(other_origin)
    seen = page.evaluate(APPLICATION, [public.url, base64.b64encode(wav).decode()])
    page.close()
    assert (seen["state"], seen["duration"], seen["code"]) == ("succeeded", 130, "bad-key")
    np.testing.assert_allclose(seen["pitches"], [300, 900], atol=15)
    starts = [int(answer.removeprefix("bytes ").split("-")[0]) for answer in answers if answer]
    assert max(starts) > 115 * 96_000 * 2


def test_only_named_origins_may_call(public, strict, other_origin):
    asking = {"Access-Control-Request-Method": "POST", "Origin": "http://localhost:1"}
    assert_problem(httpx.options(f"{public.url}/v1/encode", headers=asking), 403, "forbidden")
    for server, origin in (public, "http://localhost:1"), (strict, other_origin):
        with server.http("ann-key") as http:
            headers = http.get("/v1/info", headers={"Origin": origin}).headers
        assert "access-control-allow-origin" not in headers
        assert headers["Cross-Origin-Resource-Policy"] == "same-origin"
