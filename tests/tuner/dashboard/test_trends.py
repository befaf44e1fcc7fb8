"""The runs and checks on the front page, in Chromium."""

import pytest

from tests.browser import page
from tests.processes import LOOPBACK
from tests.studies import Study
from tests.tuner.dashboard.rig import serving
from tests.weeks import week_of_events, write_weeks

MARKUP = '<img src=x onerror="alert(1)">'


def test_an_open_page_draws_each_run_and_check_to_scale(tmp_path):
    weeks = [week_of_events(n) for n in range(4)]
    first = Study(write_weeks(tmp_path, weeks))
    reports = [first.run(workers=1)]
    with page(width=390) as tab, serving(first.path) as port:
        tab.goto(f"http://{LOOPBACK}:{port}/")
        weeks += [week_of_events(n, taste=1, fashion=30) for n in (4, 5, 6)]
        second = Study(write_weeks(tmp_path, weeks))
        reports.append(second.run(workers=1))
        second.export(tmp_path / "weights.json")
        broken = Study(write_weeks(tmp_path, [*weeks, week_of_events(7, user_prefix="new-")]))
        broken.check(tmp_path / "weights.json")
        tab.locator("#history tr.broken").get_by_text("users' IDs").wait_for()
        names = tab.locator("#history tbody td:first-child").all_inner_texts()
        assert names == ["check 1", "run 2", "run 1"]

        plot = tab.locator("#scores .plot").bounding_box()
        points = [point.bounding_box() for point in tab.locator("#scores .point").all()]
        top = float(tab.locator("#scores .tick").first.inner_text())
        drawn = [top * (1 - (box["y"] + box["height"] / 2 - plot["y"]) / plot["height"]) for box in points]
        assert drawn == pytest.approx([report.recommended.test for report in reports], abs=top / 50)
        for n, report in enumerate(reports):
            shares = tab.locator("#weights .column").nth(n).locator(".share").all()
            heights = sorted(share.bounding_box()["height"] / plot["height"] for share in shares)
            weights = sorted(filter(None, report.recommended.weight_set.weights.values()))
            assert heights == pytest.approx(weights, abs=0.02)
        assert plot["x"] + plot["width"] <= 390

        summary = second.history()["runs"][0] | {"run": 3, "finished_at": "2999", "metric": MARKUP}
        summary["recommended"]["weights"] = {MARKUP: 1}
        second.run_history.add("run", "markup", summary, {})
        tab.locator("#weights .key").get_by_text(MARKUP).wait_for()
        assert tab.locator("img").count() == 0
