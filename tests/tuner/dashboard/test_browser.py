"""The dashboard in Chromium, on a study with the default 31 combinations."""

import json
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import optuna
import pytest

from tests.browser import page
from tests.processes import LOOPBACK
from tests.studies import FACTORS, Study, write_study
from tests.tuner.dashboard.rig import TINY, TWO_FACTORS, ask, listed, serving
from tuner.reports.notes import notes_for

FIVE_FACTORS = f"""{FACTORS}
[factors.items-like-the-history]
kind = "item-knn"
neighbors = 10

[factors.users-by-loglikelihood]
kind = "user-knn"
similarity = "loglikelihood"
neighbors = 10
"""
TRIALS = 110  # above 100, the contour plot is only offered
MARKUP = (
    "# *a* _b_ `c` ~~d~~ $e$ <b>f</b> <img src=x> ![g](x) [h](x) &amp; \\ | "
    "http://localhost/i www.localhost.test me@localhost.test"
)


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A finished study, and a tab that has been open since before its first run."""
    folder = tmp_path_factory.mktemp("watched")
    path = write_study(folder, factors=FIVE_FACTORS, search="combinations = []", **TINY)
    with page() as early, serving(path) as port:
        early.goto(f"http://{LOOPBACK}:{port}/")
        early.get_by_text("No trials yet").wait_for()
        Study(path).run(workers=1)
        early.get_by_text("5 of 5 combinations").wait_for()
        study = Study(write_study(folder, factors=FIVE_FACTORS, trials=TRIALS))
        yield SimpleNamespace(study=study, report=study.run(workers=1), port=port, early=early)


@pytest.fixture
def tab(watched):
    """On the front page."""
    with closing(watched.early.context.browser.new_page(viewport={"width": 1440, "height": 900})) as tab:
        tab.set_default_timeout(120_000)
        tab.goto(f"http://{LOOPBACK}:{watched.port}/")
        yield tab


def open_combination(tab, label):
    tab.locator("#ranking").get_by_role("link", name=label, exact=True).click()
    return points_of_history(tab)


def points_of_history(tab):
    points = tab.locator("#plot-history .scatterlayer .point")
    points.first.wait_for(state="attached")
    return points.count()


def test_a_page_opened_before_the_run_ends_on_the_reports_ranking(watched):
    early, report = watched.early, watched.report
    ended = early.locator("main:has(tr.recommended)").filter(has_text="31 of 31 combinations are finished")
    assert report.verdict()[0] in ended.inner_text()
    rows = [row.split("\t")[1:4] for row in early.locator("#ranking tbody tr").all_inner_texts()]
    assert rows == [[r.label, f"{r.tune:.3f}", f"{r.test:.3f}"] for r in report.combinations]
    assert early.locator("tr.recommended .name").all_inner_texts() == [report.recommended.label]


def test_the_recommendation_is_one_click_away_and_home_leads_back(watched, tab):
    recommended = watched.report.recommended
    tab.get_by_role("heading", name="Recommended").get_by_role("link").click()
    assert points_of_history(tab) == recommended.trials
    assert f"★ {recommended.label} (id=" in tab.inner_text("header")
    tab.get_by_title("Return to the top page").click()
    tab.get_by_role("heading", name="Recommended").wait_for()


def test_it_says_that_it_is_read_only_and_a_note_stays_text(watched, tab):
    study, report = watched.study, watched.report
    study_id = study.standings.open(("pop",)).study_id
    study.standings.ledger.set_notes({study_id: notes_for(replace(report, warnings=[MARKUP]))["pop",]})
    assert "read-only" in tab.inner_text("main") and not tab.get_by_role("button").count()
    open_combination(tab, "pop")
    tab.get_by_role("link", name="Note").click()
    note = tab.get_by_role("heading", name="Verdict").locator("..")
    assert report.verdict()[0] in note.inner_text()
    assert MARKUP in note.inner_text().replace("\N{WORD JOINER}", "")
    assert note.locator("a, img, b, em, del, code, mjx-container, h1").count() == 0
    assert tab.get_by_text("This dashboard is read-only").is_visible()
    assert tab.get_by_test_id("EditIcon").count() == 1 and tab.get_by_test_id("EditIcon").is_hidden()


def test_a_single_factors_weight_has_no_importance(tab):
    open_combination(tab, "ucf")
    names = tab.locator("#graph-hyperparameter-importances .ytick")
    names.first.wait_for(state="attached")
    assert names.all_text_contents() == ["ucf.neighbors"]


def test_analytics_keeps_a_lists_order_and_offers_no_contour_plot(watched, tab):
    standings = watched.study.standings

    def n_sizes(record):
        return len({repr(t.weight_set.options.get("ucf")) for t in standings.ledger.trials(record.study_id)})

    blend = next(c for c, record in standings.searched().items() if c[1:] and n_sizes(record) == 3)
    assert open_combination(tab, " + ".join(blend)) == TRIALS
    tab.get_by_role("link", name="Analytics").click()
    tab.get_by_text(f"Param {blend[0]}.weight").first.click()
    tab.get_by_role("option", name="ucf.neighbors").click()
    sizes = tab.locator(".js-plotly-plot").filter(has_text="Param ucf.neighbors").locator(".xtick")
    sizes.first.wait_for(state="attached")
    assert sizes.all_text_contents() == ["3", "10", "all"]
    offer = tab.get_by_text("Load plot anyway")
    assert offer.count() == 1 and offer.is_hidden()


def test_the_longest_name_leaves_room_for_the_plots_in_compare(watched, tab):
    tab.get_by_role("link", name="compare the best").click()
    tab.get_by_text(max(listed(watched.port), key=len)).click(modifiers=["Shift"])
    for plot in (tab.locator("#plot-history"), tab.locator("#plot-edf-0")):
        plot.locator(".legendtext").filter(has_text="ite+nex+pop+ucf+use").first.wait_for()
        assert plot.locator(".nsewdrag").bounding_box()["width"] > 400


@pytest.mark.parametrize("lost", ["sqlite", "postgresql", "study"])
def test_nothing_of_a_deleted_database_or_study_is_shown(request, tab, tmp_path, lost):
    server = request.getfixturevalue("postgres") if lost == "postgresql" else None
    database, file = server and server.new_database(), tmp_path / "trials.db"
    storage = server.url(database) if server else f"sqlite:///{file}"

    def run(**changes):
        study = Study(write_study(tmp_path, factors=TWO_FACTORS, **changes), storage=storage)
        study.run(workers=1)
        study.database.engine.dispose()  # as when `tuner run` ends
        return study.standings.open(("pop", "ucf")), study.standings.ledger

    def importances(port):
        return json.loads(ask(port, f"/api/studies/{old.study_id}/param_importances")[1])

    old, _ = run(trials=20, **TINY)
    with serving(tmp_path / "shop.toml", storage=storage) as port:
        tab.clock.install()
        tab.goto(f"http://{LOOPBACK}:{port}/")
        assert open_combination(tab, "pop + ucf") == 20
        old_importances = importances(port)
        tab.clock.pause_at(tab.evaluate("Date.now()") / 1000 + 5)  # so that it never sees the gap
        tab.wait_for_load_state("networkidle")

        if server:
            with server.connect() as connection:
                connection.execute(f'DROP DATABASE "{database}" WITH (FORCE)')
                connection.execute(f'CREATE DATABASE "{database}"')
        elif lost == "sqlite":
            file.unlink()
        else:
            optuna.delete_study(study_name=old.optuna_study, storage=storage)
        new, ledger = run(trials=12) if lost == "study" else run(trials=20, seed=1, **TINY)
        assert new.study_id == old.study_id

        served = json.loads(ask(port, f"/api/studies/{new.study_id}")[1])["trials"]
        scores = [trial.score for trial in ledger.trials(new.study_id)]
        assert [trial["values"][0] for trial in served] == scores
        assert importances(port) != old_importances
        tab.clock.resume()
        tab.clock.fast_forward(30_000)
        assert (
            f"{max(scores):.3f}" in tab.locator("#ranking tr").filter(has_text="pop + ucf").first.inner_text()
        )
