"""One Chromium for each module that asks: Playwright's event loop must not outlive it."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service import program

PATIENCE_MS = 40_000


@pytest.fixture(scope="module")
def browser():
    flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    flags += ["--disable-gpu", "--disable-quic", "--autoplay-policy=no-user-gesture-required"]
    with sync_playwright() as playwright:
        expect.set_options(timeout=PATIENCE_MS)
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)
