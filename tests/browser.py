"""Headless Chromium, for tests of what a page shows."""

import shutil
from contextlib import contextmanager

import pytest

NAMES = ("chromium", "chromium-browser", "google-chrome")
STAY_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def page(width=1280, height=800, **options):
    """A Playwright page that can reach only this machine. `options` go to `Browser.new_page`."""
    program = next(filter(None, map(shutil.which, NAMES)), None)
    if program is None:
        pytest.skip("Chromium is not on PATH (Debian: apt-get install chromium)")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=STAY_OFFLINE)
        try:
            opened = browser.new_page(viewport={"width": width, "height": height}, **options)
            opened.set_default_timeout(120_000)
            yield opened
        finally:
            browser.close()
