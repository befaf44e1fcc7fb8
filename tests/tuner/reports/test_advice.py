"""What the report says to drop, and its page for candidates, the adaptive blend and "no gain"."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.browser import CLIPPED, faint_lines, number, table
from tests.candidates import study_of
from tests.studies import Study, call_command, write_dated_study, write_study
from tests.tuner.reports.shops import NAMES, write_adaptive_study
from tests.tuner.test_adaptive import lists_with
from tuner.evaluation import ablation
from tuner.reports.sentences import unused_in_words


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    study = Study(write_adaptive_study(tmp_path_factory.mktemp("advice")))
    study.run(workers=1)
    report = study.report(html=study.folder / "r.html")
    assert report.recommended is report.adaptive and report.recommended.weight_set.used == NAMES
    return SimpleNamespace(study=study, report=report, path=study.folder / "r.html")


def advice_on(page):
    return {row[0]: row[1] for row in table(page, "omissions")}


def page_of(study, tab, folder):
    study.report(html=folder / "r.html")
    return tab(folder / "r.html")


def test_the_advice_is_what_a_run_without_the_factor_loses(shop, tab, tmp_path):
    page = tab(shop.path)
    assert advice_on(page) == {"ctr": "keep", "flat": "drop", "margin": "keep", "price": "keep"}
    changes = {row[0]: number(row[3]) for row in table(page, "omissions")}
    for name in ("flat", "margin", "price"):
        others = [other for other in NAMES if other != name]
        again = Study(write_adaptive_study(tmp_path / name, others)).run(workers=1)
        assert changes[name] == pytest.approx(again.adaptive.tune - shop.report.adaptive.tune, abs=0.01)


def test_a_factor_that_another_stands_in_for_is_not_needed(tab, tmp_path):
    study = Study(write_adaptive_study(tmp_path, ["ctr", "margin", "price", "twin"]))
    assert study.run(workers=1).recommended.weight_set.adaptive
    advice = advice_on(page_of(study, tab, tmp_path))
    assert sorted([advice["ctr"], advice["twin"]]) in (["drop", "optional"], ["optional", "optional"])


def test_a_second_page_fits_nothing_again(shop, tab, tmp_path, monkeypatch):
    rows = table(tab(shop.path), "omissions")
    monkeypatch.delattr(ablation, "AdaptiveProblem")
    assert table(page_of(Study(shop.study.path), tab, tmp_path), "omissions") == rows


def test_every_share_keeps_its_figure_on_a_phone(shop, tab):
    page, groups = tab(shop.path), shop.report.adaptive_tuning.shares_by_history
    page.set_viewport_size({"width": 390, "height": 800})
    rows, clipped = table(page, "adaptive"), page.evaluate(CLIPPED.replace(", .main-svg, .main-svg text", ""))
    page.set_viewport_size({"width": 1280, "height": 800})
    assert rows == [[name, *(f"{group.shares[name]:.0%}" for group in groups)] for name in NAMES]
    assert clipped == [] and "tuning lists" in page.inner_text("header")


def test_every_command_names_the_same_factors_and_the_json_has_the_winners_gain(shop, tmp_path, capsys):
    path, weights, name = (
        shop.study.path,
        tmp_path / "w.json",
        "the adaptive blend of ctr + flat + margin + price",
    )
    assert f"It recommends {name}." in call_command(capsys, "export", path, "-o", weights).stdout
    assert (
        f"of {name} to"
        in call_command(capsys, "fit", path, "--weights", weights, "-o", tmp_path / "m").stdout
    )
    found = json.loads(call_command(capsys, "report", path, "--json").stdout)
    assert found["winner"]["coefficients"] == found["adaptive"]["coefficients"]
    for gain, result in ((found["winner"]["gain"], found["adaptive"]), (found["gain"], found["best"])):
        assert gain["mean"] == pytest.approx(result["test"] - found["baseline"]["test"])


def test_no_gain_leaves_one_factor_but_an_unfinished_search_gives_no_advice(tab, tmp_path):
    frame = lists_with(lambda lists: 30 * lists.ctr, n_lists=400).assign(flat=1.0)
    study = study_of(frame, tmp_path, ("ctr", "flat"))
    assert study.run(workers=1).outcome == "no-gain"
    page = page_of(study, tab, tmp_path)
    assert page.inner_text(".headline") == "Ship ctr alone" and "You can drop flat," in page.inner_text(
        "main"
    )
    assert advice_on(page) == {"ctr": "keep", "flat": "drop"}

    (tmp_path / "grown").mkdir()
    page = page_of(study_of(frame, tmp_path, ("ctr", "flat", "price")), tab, tmp_path / "grown")
    assert "no advice until the search is finished" in page.inner_text("#omissions")
    assert "drop" not in page.inner_text("main")


def test_there_is_no_advice_beside_a_factor_that_leaks(tab, tmp_path):
    factors = '[factors.mine]\nkind = "scores"\npath = "mine.csv"\n[factors.pop]\nkind = "popularity"'
    path = write_study(tmp_path, factors=factors, trials=10)
    pairs = {line.rpartition(",")[0] for line in (tmp_path / "events.csv").read_text().splitlines()[1:]}
    (tmp_path / "mine.csv").write_text("user,item,score\n" + "".join(f"{pair},1\n" for pair in sorted(pairs)))
    report = Study(path).run(workers=1)
    assert report.unused_factors == ["pop"] and unused_in_words(replace(report, suspects_leak=False))
    page = page_of(Study(path), tab, tmp_path)
    assert page.inner_text(".headline").startswith("Check the warning") and page.locator(".warning").count()
    assert "drop" not in page.inner_text("main")


def test_the_page_is_true_to_a_trade_off_and_to_rules(tab, tmp_path):
    items = "".join(f"i{n},{5 + n * 37 % 90},c{n % 5}\n" for n in range(150))
    (tmp_path / "items.csv").write_text(f"item,price,category\n{items}")
    more = '[items]\npath = "items.csv"\n[rules]\nat_most = { category = 5 }\n'
    more += '[tradeoff]\nmaximize = "price"\ngive_up = 0.2'
    study = Study(write_study(tmp_path, trials=10, more=more))
    report = study.run(workers=1)
    page = page_of(study, tab, tmp_path)
    assert (
        advice_on(page).keys() == {"next", "pop", "ucf", "tradeoff"} and advice_on(page)["tradeoff"] == "keep"
    )
    assert page.locator("#tradeoff .js-line").count() == 2 and faint_lines(page) == []
    metrics = page.locator("#metrics th").all_inner_texts()[1:-1]
    scores = [study.evaluate(report.traded, users="test", metrics=[name]).metrics[name] for name in metrics]
    assert table(page, "metrics")[0][1:-1] == [f"{score:.{report.decimals}f}" for score in scores]


def test_the_factor_that_new_users_get_is_kept(tab, tmp_path):
    factors = '[factors.pop]\nkind = "popularity"\n[factors.ucf]\nkind = "user-knn"'
    study = Study(write_dated_study(tmp_path, factors=factors, search="combinations = []"))
    report = study.run(workers=1)
    assert (report.recommended.label, report.fallback.weight_set.used) == ("ucf", ("pop",))
    page = page_of(study, tab, tmp_path)
    assert ["pop", "keep", "users with no history need it"] in table(page, "omissions")
    assert "You can drop" not in page.inner_text("main")
