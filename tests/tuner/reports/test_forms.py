"""A report of the usual size, 31 combinations of five factors, on paper, screens, terminals and notebooks."""

import re
import shlex
import sys
from collections import Counter
from dataclasses import replace
from datetime import date
from types import SimpleNamespace

import pypdfium2
import pytest

from tests.browser import CLIPPED, faint_lines
from tests.processes import wait_until
from tests.studies import Study, call_command, write_study
from tuner import TunerError
from tuner.evaluation.intervals import Interval
from tuner.reports.commands import next_commands
from tuner.reports.precision import decimals_of_lead, with_margin
from tuner.reports.sentences import advice, metric_in_words, weight_in_words
from tuner.reports.terminal import print_report
from tuner.spec.metric import METRICS, Metric

LISTS = 'floor = [0.01, 0.1]\nscale = ["max", "reciprocal-rank"]'
FACTORS = f"""
[factors.popularity]
kind = "popularity"
{LISTS}
[factors.people_who_chose_the_same_things]
kind = "user-knn"
neighbors = [20, 50, 200, 500, 2000, "all"]
{LISTS}
[factors.item-knn]
kind = "item-knn"
decay = [0.6, 0.9]
{LISTS}
[factors.transitions]
kind = "transitions"
decay = [0.3, 0.6]
{LISTS}
[factors.random-walk]
kind = "random-walk"
{LISTS}
"""
FIGURE = r"\d\.\d{3,}"
PAPER_WIDTHS = {"A4": 688, "Letter": 710}  # in pixels, between the margins


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms") / "Ann's shop; $(x)"
    path = write_study(folder, factors=FACTORS, trials=25, metric="ndcg@10", users=180)
    study = Study(path, dir=folder / "work")
    study.run(workers=1)
    report = study.report(html=folder / "r.html")
    assert len(report.combinations) == 31 and len(report.recommended.factors) > 1
    return SimpleNamespace(study=study, report=report, path=folder / "r.html")


@pytest.fixture
def page(shop, tab):
    page = tab(shop.path)
    yield page
    page.goto("about:blank")
    page.emulate_media(media="null")
    page.set_viewport_size({"width": 1280, "height": 800})


def resize(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    redrawn = "charts => charts.every(chart => Math.abs(chart._fullLayout.width - chart.clientWidth) < 2)"
    wait_until(lambda: page.eval_on_selector_all(".chart", redrawn), "the charts to be redrawn")


def figures_of(page):
    return re.findall(FIGURE, " ".join(page.locator("td").all_text_contents()))


def test_the_page_opens_with_what_to_ship_and_a_command_that_works(shop, page, tmp_path, monkeypatch, capsys):
    chosen, first = shop.report.recommended, page.locator("section").first.inner_text()
    assert first.startswith(advice(shop.report)) and metric_in_words(shop.report.metric) in first
    assert "offline" in first and date.fromisoformat(page.locator("time").first.inner_text()) <= date.today()
    for name, options in chosen.weight_set.options.items():
        shown = page.locator(f"#settings dt:has(:text-is('{name}')) + dd + dd")
        assert all(f"{option} {value}" in shown.inner_text() for option, value in options.items())

    monkeypatch.chdir(tmp_path)
    command = page.locator("#next code").first.inner_text()
    assert call_command(capsys, *shlex.split(command)[1:]).returncode == 0
    assert shop.study.evaluate(tmp_path / "weights.json").metrics["ndcg@10"] == chosen.tune


def test_blends_have_no_factors_colour_and_no_weight_reads_as_nothing(page):
    blends, factors = (page.evaluate(f"{id}.data.map(t => t.line.color)") for id in ("progress", "sweeps"))
    assert blends and not set(blends) & set(factors)
    assert not re.search(r"\b0\.00\b", " ".join(page.locator("b").all_text_contents()))


@pytest.mark.parametrize("paper", PAPER_WIDTHS)
def test_nothing_is_lost_on_paper(page, paper):
    page.check("#combinations input")
    resize(page, 900)  # where the charts are wider than the paper
    sheets = pypdfium2.PdfDocument(page.pdf(format=paper))
    printed = re.findall(FIGURE, " ".join(sheet.get_textpage().get_text_bounded() for sheet in sheets))
    assert Counter(figures_of(page)) <= Counter(printed)

    pixels = sheets[0].render(rev_byteorder=True).to_numpy()[..., :3]
    bar = page.eval_on_selector_all(".weights div", "parts => parts.map(part => part.style.background)")
    widths = sum((pixels == list(map(int, re.findall(r"\d+", part)))).all(axis=2).sum(axis=1) for part in bar)
    assert widths.max() > 0.8 * pixels.shape[1]

    page.emulate_media(media="print")
    page.set_viewport_size({"width": PAPER_WIDTHS[paper], "height": 800})
    assert page.evaluate(CLIPPED) == []


def test_no_sheet_but_the_last_is_half_blank(page):
    page.check("#combinations input")
    *sheets, _ = pypdfium2.PdfDocument(page.pdf(format="A4"))
    for sheet in sheets:
        has_ink = (sheet.render(scale=0.3).to_numpy()[..., :3] < 250).any(axis=(1, 2))
        assert has_ink.nonzero()[0].max() > 0.6 * len(has_ink)


def test_every_line_of_a_chart_shows_on_white_and_under_forced_dark_mode(page):
    assert page.locator(".js-line").count() > 5 and faint_lines(page) == []


@pytest.mark.parametrize("width", [390, 700, 960])
def test_nothing_is_lost_on_a_narrow_screen(page, width):
    page.check("#combinations input")
    resize(page, width)
    assert page.evaluate(CLIPPED) == [] and page.evaluate("document.documentElement.scrollWidth") == width
    assert re.findall(FIGURE, " ".join(page.locator("table").all_inner_texts())) == figures_of(page)


def test_the_terminal_leads_with_the_verdict_and_prints_the_rest_on_request(shop, capsys):
    def rows(*flags):
        shown = call_command(capsys, "report", shop.study.path, "--dir", shop.study.dir, *flags).stdout
        assert shown.startswith(f"Verdict: {shop.report.verdict()[0]}")
        table = shown.partition("(* recommended)")[2].partition(" alone, on the tuning")[0]
        assert max(map(len, table.partition("Next:")[0].splitlines())) <= 100
        return re.findall(r"^ ([ *]) +(\d\.\d+) +(\d\.\d+) ", table, re.M), table

    def cells(result):
        return "*" if result is shop.report.recommended else " ", f"{result.tune:.3f}", f"{result.test:.3f}"

    few, table = rows()
    assert rows("--all")[0] == list(map(cells, shop.report.combinations))
    assert all(cells(result) in few for result in (shop.report.recommended, *shop.report.singles))
    assert len(few) <= 10 and "no use for" not in table


def test_a_narrow_terminal_keeps_each_combination_on_one_line(shop, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "80")
    print_report(shop.report)
    lines = capsys.readouterr().out.splitlines()
    for single in shop.report.singles:
        assert any(f" {single.label} " in line and f" {single.test:.3f} " in line for line in lines)


def test_the_frame_has_a_row_for_each_combination(shop):
    frame, report = shop.report.to_frame(), shop.report
    assert list(frame["test"]) == [result.test for result in report.combinations]
    assert list(frame[frame["recommended"]]["combination"]) == [report.recommended.label]
    assert frame["gain_low"][0] == report.gain.low
    assert (frame.filter(like="weight.").to_numpy().sum(axis=1) == 1).all()


def test_the_frame_says_that_it_needs_pandas(shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(TunerError, match="pip install pandas"):
        shop.report.to_frame()


def test_a_notebook_gets_a_light_table_in_which_names_stay_text(shop):
    shown = replace(shop.report, study="<script>x", warnings=["<img src=x>"])._repr_html_()
    assert f"{shop.report.recommended.test:.3f}" in shown and len(shown) < 10_000
    assert "&lt;script&gt;x" in shown and not re.search("<script|<img|<style", shown)


def test_commands_name_the_database_without_its_password(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_study(tmp_path / "-x", users=5)
    study = Study("-x/shop.toml", storage="postgresql://me:secret@127.0.0.1/trials")
    export, *_ = next_commands(study).values()
    assert export == "tuner export ./-x/shop.toml --storage postgresql://me@127.0.0.1/trials -o weights.json"


def test_commands_spare_the_file_that_is_in_production(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights.json").write_text('{"format": 1, "weight_sets": [{"weights": {"pop": 1}}]}')
    study = Study(write_study(tmp_path, users=5, more='[production]\nweights = "weights.json"'))
    assert all("new-weights.json" in command for command in next_commands(study).values())


@pytest.mark.parametrize(
    ("weight", "text"),
    [(0.5, "0.50"), (0.005, "0.005"), (0.0049, "0.005"), (2**-16, "0.00002"), (0.998, "0.998")],
)
def test_a_weight_never_reads_as_0_or_1_unless_it_is(weight, text):
    assert weight_in_words(weight) == text


@pytest.mark.parametrize(
    ("margin", "text"),
    [(0.2, "0.123 ± 0.200"), (0.011, "0.123 ± 0.011"), (0.004, "0.123 ± 0.004"), (0.0012, "0.1235 ± 0.0012")],
)
def test_a_score_has_the_decimals_that_its_interval_supports(margin, text):
    assert with_margin(Interval(0.12346, 0.12346 - margin, 0.12346 + margin)) == text


def test_the_end_of_a_leads_interval_never_reads_as_0():
    assert decimals_of_lead(Interval(0.02, 0.01, 0.03)) == 3
    assert decimals_of_lead(Interval(0.01, 0.0002, 0.0198)) == 4


@pytest.mark.parametrize("kind", METRICS)
def test_every_metric_is_explained(kind):
    assert "1,000" in metric_in_words(Metric(kind, 1000))
