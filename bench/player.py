"""The JavaScript player's speed, delay, memory and size: `python -m neaf.bench.player AUDIO...`.

Each recording, as 48 kHz stereo, gives one chunk at the default quality, which is repeated to make
a minute and an hour. It needs Node, Chromium and the `dev` extra.
"""

import gzip
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr
import uvicorn
from playwright.sync_api import Browser, sync_playwright
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from neaf.bench.repeat import repeated
from neaf.codec import encode

PLAYER = Path(__file__).resolve().parents[1] / "player"
RATE, CHUNK_FRAMES = 48_000, 2**18
RUNS = 5

_DELAYS = """async (src) => {
  const untilPlaying = (audio, act) => new Promise((resolve) => {
    audio.addEventListener("playing", () => resolve(performance.now() - began), { once: true });
    act();
  });
  let began = performance.now();
  await import("/player/neaf-audio.js");
  const audio = Object.assign(document.createElement("neaf-audio"), { src });
  const first = await untilPlaying(audio, () => audio.play());
  await new Promise((resolve) => setTimeout(resolve, 2000));
  began = performance.now();
  return [first, await untilPlaying(audio, () => (audio.currentTime = 3000))];
}"""


@contextmanager
def static_host(**folders: Path) -> Iterator[str]:
    """Serves the player and these folders, each under its name, with Range."""
    mounts = [
        Mount(f"/{name}", StaticFiles(directory=folder, follow_symlink=True))
        for name, folder in {"player": PLAYER, **folders}.items()
    ]
    config = uvicorn.Config(Starlette(routes=mounts), port=0, log_config=None, lifespan="off")
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    while not server.started:
        time.sleep(0.01)
    try:
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


def gzipped_size() -> int:
    """Of each file on its own, as a host would send it."""
    return sum(len(gzip.compress(path.read_bytes())) for path in PLAYER.iterdir())


def _in_node(path: Path, seconds: int) -> dict[str, float]:
    script = Path(__file__).resolve().with_suffix(".mjs")
    return dict(json.loads(subprocess.check_output(["node", script, path, str(seconds)])))


def _delays_ms(browser: Browser, url: str) -> list[float]:
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{url}/player/package.json")
        return list(page.evaluate(_DELAYS, "/files/hour"))


def main(paths: list[str]) -> None:
    print(f"{gzipped_size() / 1e3:.1f} KB gzipped")
    with (
        tempfile.TemporaryDirectory() as folder,
        static_host(files=Path(folder)) as url,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--autoplay-policy=no-user-gesture-required"],
        )
        minute, hour = Path(folder, "minute"), Path(folder, "hour")
        for path in paths:
            samples, rate = soundfile.read(path, always_2d=True)
            stereo = soxr.resample(samples[:, [0, -1]], rate, RATE)
            data = encode(np.resize(stereo, (2 * CHUNK_FRAMES + RATE // 10, 2)), RATE)
            minute.write_bytes(repeated(data, 60))
            hour.write_bytes(repeated(data, 3600))
            short, long = _in_node(minute, 60), _in_node(hour, 600)
            runs = [_delays_ms(browser, url) for _ in range(RUNS)]
            first, seek = map(statistics.median, zip(*runs, strict=True))
            print(
                f"{Path(path).name}, {data.report.bitrate:.0f} kbit/s: "
                f"{60 / short['cpu_s']:.0f}x real time and {short['peak_mb']:.0f} MB for a minute, "
                f"{600 / long['cpu_s']:.0f}x and {long['peak_mb']:.0f} MB for ten of the hour; "
                f"first sound after {first:.0f} ms, and {seek:.0f} ms after a seek"
            )


if __name__ == "__main__":
    main(sys.argv[1:])
