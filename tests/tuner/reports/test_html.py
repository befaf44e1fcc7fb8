import csv
import re
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from tests.browser import number, table
from tests.studies import Study, call_command, run_command, write_study
from tuner import WeightSet
from tuner.execution.workers import local_threads
from tuner.reports.assembling import ReportBuilder
from tuner.reports.html import diagnostics
from tuner.spec.metric import METRICS
from tuner.spec.weights import rounded

ODD_NAME = "</title></script><img src=x onerror=alert(1)> & {{ 1 }}"
ODD_FILE = "<b>mine.csv"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("html")
    # A user likes the items that match in both ways, so the best blend needs all three factors.
    users, items = np.arange(600), np.arange(150)
    ids = {"user_ids": [f"u{n}" for n in users], "item_ids": [f"i{n}" for n in items]}
    factors = '[factors.pop]\nkind = "popularity"\n[factors.ucf]\nkind = "user-knn"\nneighbors = [2, 5]\n'
    for name, parts in {"half": 2, "third": 3}.items():
        np.savez(folder / name, scores=users[:, None] % parts == items % parts, **ids)
        factors += f'[factors.{name}]\nkind = "scores"\npath = "{name}.npz"\n'
    search = 'combinations = [["half", "pop", "third"], ["half", "third"]]'
    more = "[production]\nweights.pop = 1"
    study = Study(write_study(folder, factors=factors, search=search, more=more, users=len(users)))
    study.run(workers=1)
    return SimpleNamespace(study=study, report=study.report(html=folder / "r.html"), path=folder / "r.html")


def test_the_verdict_the_table_and_the_charts_show_the_report(shop, tab):
    page, report = tab(shop.path), shop.report
    assert page.locator("#verdict p").all_inner_texts() == report.verdict()
    rows = table(page, "combinations")
    results = [*report.combinations, report.production]
    assert [number(row[2]) for row in rows] == [round(result.test, 3) for result in results]
    assert rows[0][3] == f"{report.gain.mean:+.3f} ± {report.gain.high - report.gain.mean:.3f}"
    assert page.evaluate("sizes.data[0].y") == list(report.curves["ucf"].scores.values())
    assert page.evaluate("progress.data[0].y.at(-1)") == report.best.tune
    assert page.locator("#sweeps .trace").count() == 3


def test_leaving_out_a_factor_says_whether_the_rest_was_searched(shop, tab):
    best, rows = shop.report.best, {row[0]: row for row in table(tab(shop.path), "omissions")}
    pair = next(result for result in shop.report.combinations if result.factors == ("half", "third"))
    kept = shop.study.evaluate(best.weight_set.weights | {"third": 0}, best.weight_set.options)
    assert (rows["pop"][2], rows["third"][2]) == ("other weights searched again", "other weights kept")
    assert number(rows["pop"][3]) == round(pair.tune - best.tune, 3)
    assert number(rows["third"][3]) == round(kept.metrics["map@20"] - best.tune, 3) < 0
    assert (rows["third"][1], rows["ucf"][1]) == ("keep", "drop")
    assert "You can drop ucf," in tab(shop.path).inner_text("#recommendation")


def test_the_range_of_a_factor_to_keep_never_starts_at_0(shop, monkeypatch):
    monkeypatch.setattr(diagnostics, "TOLERATED_LOSS", 1)
    with local_threads(1) as pool:
        swept = diagnostics.sweeps(shop.report, ReportBuilder(shop.study, pool).measurer, needed=["third"])
    assert {sweep.factor: sweep.low for sweep in swept} == {"half": 0, "pop": 0, "third": 0.05}


def test_a_range_of_weights_ends_before_the_tuning_score_clearly_falls(shop, tab):
    best, metric = shop.report.best, shop.report.metric
    row = next(row for row in table(tab(shop.path), "ranges") if row[0] == "third")
    low, high = map(float, row[2].split(" to "))
    assert 0 < low <= float(row[1]) <= high

    def loss_at(weight):
        others = {name: share for name, share in best.weight_set.weights.items() if name != "third"}
        weights = {name: share / sum(others.values()) * (1 - weight) for name, share in others.items()}
        weight_set = WeightSet(rounded(weights | {"third": weight}), best.weight_set.options)
        with local_threads(1) as pool:
            (ranks,) = ReportBuilder(shop.study, pool).measurer.ranks([weight_set], "tune")
        return (best.tune_ranks.sample(metric) - ranks.sample(metric)).interval

    assert loss_at(low - 0.05).low > 0
    assert loss_at(low).low <= 0 or loss_at(low).mean <= 0.02 * best.tune


def test_other_metrics_coverage_and_history_agree_with_the_lists(shop, tab, tmp_path):
    study, best, page = shop.study, shop.report.best, tab(shop.path)
    users = [study.log.user_ids[user] for user in study.folds.test[0].requests.rows]
    study.recommend(best.weight_set, tmp_path / "lists.csv", users=users, held_out=True)
    listed = {row["item"] for row in csv.DictReader((tmp_path / "lists.csv").read_text().splitlines())}
    names = ["map@20", *(f"{kind}@10" for kind in METRICS), "recall@100"]
    scores = study.evaluate(best.weight_set, users="test", metrics=names).metrics.values()
    expected = [*(f"{score:.3f}" for score in scores), f"{len(listed) / len(study.log.item_ids):.1%}"]
    assert table(page, "metrics")[0][1:] == expected

    groups = table(page, "history")
    lengths = Counter(study.folds.tune[0].train.matrix[study.folds.test[0].requests.rows].sum(axis=1))
    for span, count, *_ in groups:
        ends = [int(end) for end in span.split()[0].split("–")]
        assert int(count) == sum(lengths[length] for length in range(ends[0], ends[-1] + 1))
    mean_gain = sum(int(group[1]) * number(group[4]) for group in groups) / len(users)
    assert mean_gain == pytest.approx(shop.report.gain.mean, abs=5e-4)


def test_odd_names_stay_text_in_a_study_of_one_leaky_factor(tmp_path, capsys, tab):
    path = write_study(tmp_path, factors=f'[factors.mine]\nkind = "scores"\npath = ["{ODD_FILE}", "b.csv"]')
    path.write_text(f'name = "{ODD_NAME}"\n' + path.read_text())
    for name in (ODD_FILE, "b.csv"):
        (tmp_path / name).write_text((tmp_path / "events.csv").read_text().replace("time", "score"))
    Study(path).run(workers=1)
    assert call_command(capsys, "report", path, "--html", tmp_path / "r.html").returncode == 0
    page = tab(tmp_path / "r.html")
    assert page.inner_text("h1") == ODD_NAME and page.title().startswith(ODD_NAME)
    assert (
        f'"mine" ({ODD_FILE}) ranks held-out items suspiciously'
        in page.locator(".warning").first.inner_text()
    )
    assert "no advice while a factor seems to have seen" in page.inner_text("#omissions")
    assert ODD_FILE in table(page, "combinations")[0][0] and page.locator("img").count() == 0


def test_a_plain_report_loads_nothing_for_html(shop, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = run_command("report", shop.study.path)
    assert "tuner.reports.terminal" in done.stderr and not re.search("plotly|jinja2", done.stderr)
