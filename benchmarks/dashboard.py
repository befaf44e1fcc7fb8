"""How long the demo takes to open in the dashboard, in headless Chromium."""

import time
from pathlib import Path

from benchmarks.tables import markdown
from factors.simulate import write_demo
from tests.browser import page
from tests.processes import free_port, is_listening, started, wait_until
from tests.studies import TUNER, Study


def run(_data: Path, work: Path) -> str:
    study, port = write_demo(work), free_port()
    largest = max(Study(study).run().combinations, key=lambda result: len(result.factors))
    with page() as browser, started([*TUNER, "dashboard", study, "--port", port], work / "log"):
        wait_until(lambda: is_listening(port), "the dashboard listens")
        began = time.perf_counter()
        browser.goto(f"http://127.0.0.1:{port}/")
        link = browser.locator("table").get_by_role("link", name=largest.label, exact=True)
        link.wait_for()
        listed = time.perf_counter()
        link.click()
        browser.locator(".js-plotly-plot .scatterlayer .point").first.wait_for(state="attached")
        drawn = time.perf_counter()
    rows = [
        ["First visit, to the ranking", f"{listed - began:.1f} s"],
        [f"From a click to the history of {largest.trials} trials", f"{drawn - listed:.1f} s"],
    ]
    return markdown(["Dashboard", "Time"], rows)
