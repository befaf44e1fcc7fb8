"""Headless Chromium, for tests of what a page shows."""

import re
import shutil
from contextlib import contextmanager

import numpy as np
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

# The visible text and drawings that reach past their section or their cell.
CLIPPED = """() => [...document.querySelectorAll("main, section, header")].flatMap(section => {
  const frame = section.getBoundingClientRect(), right = Math.min(frame.right, innerWidth) + 1;
  const parts = section.querySelectorAll(":not(svg *, .chart *), .main-svg, .main-svg text");
  return [section, ...parts].filter(element => {
    const box = element.getBoundingClientRect();
    const spills = element.matches("td, th, dd") && element.scrollWidth > element.clientWidth + 1;
    return box.width && (spills || box.left < frame.left - 1 || box.right > right);
  }).map(element => element.outerHTML.slice(0, 120));
})"""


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


def table(page, section):
    rows = page.locator(f"#{section} tbody tr").all()
    return [[cell.strip() for cell in row.locator("td").all_inner_texts()] for row in rows]


def number(text):
    return float(re.search(r"[+−]?[\d.]+", text)[0].replace("−", "-"))


def faint_lines(page):
    """The colours of charts' lines that hardly show on white, or on the #121212 of forced dark mode."""

    def luminance(rgb):
        return np.dot([0.2126, 0.7152, 0.0722], (np.array(rgb) / 255) ** 2.2) + 0.05

    def shows(stroke):
        own = luminance(list(map(int, re.findall(r"\d+", stroke))))
        return own / luminance([18] * 3) > 3 and luminance([255] * 3) / own > 2

    strokes = page.eval_on_selector_all(".chart .js-line", "lines => lines.map(line => line.style.stroke)")
    return [stroke for stroke in strokes if not shows(stroke)]
