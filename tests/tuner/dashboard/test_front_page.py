"""The front page in Chromium, on PostgreSQL, while the study, the run and the server change."""

import csv
import json
import sys
from types import SimpleNamespace

import pytest

from tests.browser import CLIPPED, page, table
from tests.processes import LOOPBACK, free_port, started, wait_until
from tests.studies import Study, write_study
from tests.tuner.dashboard.rig import TINY, TWO_FACTORS, ask, listed, serving
from tests.tuner.reports.shops import TRADEOFF, write_adaptive_study
from tuner.dashboard.ranking import LiveRanking

HOLD_THE_STORE = """
import pathlib, signal, sys
from tuner.store.locking import sharing
with sharing(pathlib.Path(sys.argv[1])):
    signal.pause()
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory, postgres):
    path, storage = (
        write_adaptive_study(tmp_path_factory.mktemp("front")),
        postgres.url(postgres.new_database()),
    )
    study = Study(path, storage=storage)
    report = study.run(workers=1)
    assert report.recommended is report.adaptive
    with page(width=390) as tab, serving(path, storage=storage) as port:
        tab.clock.install()
        yield SimpleNamespace(study=study, report=report, storage=storage, port=port, tab=tab)


@pytest.fixture
def tab(shop):
    shop.tab.goto(f"http://{LOOPBACK}:{shop.port}/")
    return shop.tab


def wait_for(tab, text):
    """Hurries the page's clock, which asks the server every two seconds."""
    wait_until(lambda: tab.clock.fast_forward(2_000) or text in tab.inner_text("body"), f"it says {text}")


def test_the_starred_row_is_the_adaptive_blend_and_fits_a_phone(shop, tab):
    report, name = shop.report, "the adaptive blend of ctr + flat + margin + price"
    starred, *others = table(tab, "ranking")
    assert starred[:4] == ["★", name, f"{report.adaptive.tune:.3f}", f"{report.adaptive.test:.3f}"]
    assert "price only reorders" in starred[5] and tab.inner_text("#lead h2") == f"★ Recommended: {name}"
    places = enumerate(report.combinations, start=1)
    assert [row[:4] for row in others] == [
        [str(n), r.label, f"{r.tune:.3f}", f"{r.test:.3f}"] for n, r in places
    ]
    assert tab.evaluate(CLIPPED) == [] and tab.evaluate("document.documentElement.scrollWidth") == 390


def test_a_combinations_trials_are_one_click_away(shop, tab):
    with tab.expect_download() as download:
        tab.locator("#ranking").get_by_role("link", name="CSV").first.click()
    trials = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert len(trials) == shop.report.best.trials
    assert max(float(trial["ndcg@10"]) for trial in trials) == shop.report.best.tune


@pytest.mark.parametrize("path", ["studies/999", "studies/999/trials", "studies/x", "nothing"])
def test_an_unknown_page_says_so_and_leads_back(shop, tab, path):
    assert tab.goto(f"http://{LOOPBACK}:{shop.port}/dashboard/{path}").status == 404
    assert tab.inner_text("h1") == "No such study"
    tab.get_by_role("link").click()
    tab.get_by_role("heading", name="Recommended").wait_for()


def test_a_page_says_when_its_server_is_gone_and_when_it_is_back(shop, tab):
    port = free_port()
    with serving(shop.study.path, storage=shop.storage, port=port):
        tab.goto(f"http://{LOOPBACK}:{port}/")
    wait_for(tab, "server doesn't answer")
    with serving(shop.study.path, storage=shop.storage, port=port):
        wait_until(lambda: tab.clock.fast_forward(2_000) or tab.is_hidden("#offline"), "the notice goes")


def test_an_edit_withdraws_the_verdict_until_a_live_run_has_ended(shop, tab, tmp_path):
    def note():
        study_id = listed(shop.port)[shop.report.best.label]
        return json.loads(ask(shop.port, f"/api/studies/{study_id}")[1])["note"]["body"]

    path, text = shop.study.path, shop.study.path.read_text()
    assert "starts from this one's weights. Place 1 of 5" in note()
    try:
        path.write_text(text + "adaptive = maybe")
        wait_for(tab, "it can't be read now")
        path.write_text(text + "adaptive = false")
        wait_for(tab, "the study as it is now has no verdict")
        assert "adaptive" not in tab.inner_text("main") and "Place" not in note()

        with started(
            [sys.executable, "-c", HOLD_THE_STORE, shop.study.store.folder], tmp_path / "log"
        ) as run:
            wait_for(tab, "It is following a run")
            run.kill()
            wait_for(tab, "No run seems to be under way")
            assert "following" not in tab.inner_text("main")

        report = Study(path, storage=shop.storage).run(workers=1)
        wait_for(tab, f"★ Recommended: {report.recommended.label}\n")
        assert "adaptive" not in note() and report.verdict()[0].partition(":")[0] in note()
    finally:
        path.write_text(text)
        shop.study.run(workers=1)


@pytest.mark.parametrize("search", ["", "adaptive = false"])
def test_the_star_is_on_the_trade_off(tab, tmp_path, search):
    path = write_adaptive_study(tmp_path, search=f"{search}\n{TRADEOFF}")
    report = Study(path).run(workers=1)
    with serving(path) as port:
        tab.goto(f"http://{LOOPBACK}:{port}/")
        (starred,) = [row for row in table(tab, "ranking") if "★" in row[0]]
        origin = listed(port)[report.plain_winner.label]
    assert starred[1:4] == [report.traded.name, f"{report.traded.tune:.3f}", f"{report.traded.test:.3f}"]
    assert "tradeoff" in tab.inner_text("#lead h2")
    assert tab.get_attribute("#lead h2 a", "href") == f"/dashboard/studies/{origin}"


def test_new_production_weights_bring_their_own_verdict(tmp_path):
    def run(weights):
        (tmp_path / "w.json").write_text(json.dumps({"format": 1, "weight_sets": [weights]}))
        return Study(path).run(workers=1).production

    path = write_study(
        tmp_path, factors=TWO_FACTORS, trials=10, more='[production]\nweights = "w.json"', **TINY
    )
    run({"weights": {"pop": 1}})
    ranking = LiveRanking(lambda: Study(path))
    assert ranking.current().unsearched[0].label == "the weights in production: pop"
    production = run({"weights": {"ucf": 1}, "options": {"ucf": {"neighbors": 3}}})
    (row,) = ranking.current().unsearched
    assert (row.label, row.test) == ("the weights in production: ucf", production.test)


def test_a_run_with_a_store_elsewhere_shows_by_its_trials(tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.launching.store_findings", lambda *_: None)  # as while it is still running
    path, storage = (
        write_study(tmp_path, factors=TWO_FACTORS, trials=10, **TINY),
        f"sqlite:///{tmp_path}/t.db",
    )
    ranking = LiveRanking(lambda: Study(path, storage=storage))
    assert not ranking.current().is_running
    Study(path, dir=tmp_path / "elsewhere", storage=storage).run(workers=1)
    monkeypatch.setattr("tuner.dashboard.ranking.QUIET_SECONDS", 3600)
    assert ranking.current().is_running
    monkeypatch.setattr("tuner.dashboard.ranking.QUIET_SECONDS", 0)
    assert not ranking.current().is_running
