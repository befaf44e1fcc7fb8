"""The verdict's rule, and what follows from its outcome."""

import csv
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ttest_1samp

from tests.studies import Study, made_up_events, tastes, write_events, write_study
from tuner import OutsideScores, WeightSet
from tuner.evaluation.intervals import Sample
from tuner.reports.assembling import ReportBuilder
from tuner.reports.sentences import advice
from tuner.reports.verdict import judge_blend, judge_single, leanest
from tuner.spec.blend import resolve_blend


def hits(users, *spans):
    scores = np.zeros(users)
    for span in spans:
        scores[slice(*span)] = 1
    return Sample(scores)


def skewed_scores(users, gain, random):
    """Most score 0. The blend lifts many a little, and pays for it with a few large losses."""
    single = (random.random(users) < 0.3) / random.choice([1, 2, 20, 50, 100, 400], users)
    lost, lift = single >= 0.5, 0.01 * (single < 0.5) * (random.random(users) < 0.4)
    mean = 0.3 * np.mean(1 / np.array([1, 2, 20, 50, 100, 400]))
    chance = 0.01 * 0.9 * 0.4 / (0.3 * 1.5 / 6)  # of a loss, so that losses and lifts cancel
    jump = (single == 0) & (random.random(users) < gain * mean / 0.7)
    return Sample(single + lift - single * lost * (random.random(users) < chance) + jump), Sample(single)


@pytest.mark.parametrize("users", [10, 30, 100, 300, 1000, 3000])
def test_neither_wrong_claim_is_made_more_than_one_time_in_twenty(users):
    random, draws = np.random.default_rng(users), 300
    level, ahead = (
        Counter(judge_blend(*skewed_scores(users, gain, random)).outcome for _ in range(draws))
        for gain in (0, 0.05)
    )
    assert level["gain"] <= 0.05 * draws and ahead["no-gain"] <= 0.05 * draws


def test_the_interval_alone_would_be_fooled_by_those_scores():
    random = np.random.default_rng(0)
    pairs = [skewed_scores(30, 0, random) for _ in range(100)]
    assert np.mean([(blend - single).interval.low > 0 for blend, single in pairs]) > 0.5


def false_gains(users, windows, spreads, *, clustered=True, draws=300):
    """The share of "gain" where neither side is better, but each user and each window favours one."""
    random, count = np.random.default_rng(0), 0
    for _ in range(draws):
        edge = random.normal(0, spreads[0], users.max() + 1)[users]
        edge += random.normal(0, spreads[1], windows.max() + 1)[windows]
        labels = (users, windows) if clustered else ()
        blend, single = (
            Sample(1.0 * (random.random(len(users)) < 0.3 + side), *labels) for side in (edge, -edge)
        )
        count += judge_blend(blend, single).outcome == "gain"
    return count / draws


@pytest.mark.parametrize(("heavy_users", "share"), [(1, 0.6), (3, 0.8), (10, 0.8), (40, 0.9)])
def test_a_few_users_with_most_of_the_requests_cause_no_false_gains(heavy_users, share):
    many = round(3000 * share)
    users = np.append(np.arange(many) % heavy_users, heavy_users + np.arange(3000 - many))
    one_window = np.zeros(3000, int)
    assert false_gains(users, one_window, (0.08, 0)) <= 0.05
    assert false_gains(users, one_window, (0.08, 0), clustered=False) > 0.1


@pytest.mark.parametrize("n_windows", [2, 5, 15])
@pytest.mark.parametrize("by_user", [0, 0.1])
def test_windows_with_luck_of_their_own_cause_no_false_gains(n_windows, by_user):
    users, windows = np.arange(3000) % 400, np.arange(3000) * n_windows // 3000
    assert false_gains(users, windows, (by_user, 0.05)) <= 0.05
    assert false_gains(users, windows, (by_user, 0.05), clustered=False) > 0.1


def test_independent_requests_get_students_interval():
    values = np.random.default_rng(0).random(12)
    expected = ttest_1samp(values, 0).confidence_interval()
    for sample in (Sample(values), Sample(values, np.arange(12)[::-1], np.zeros(12, int))):
        assert (sample.interval.low, sample.interval.high) == pytest.approx(expected)


def test_a_gain_must_hold_against_every_single_factor():
    winner, baseline, close = hits(2000, (0, 240)), hits(2000, (10, 210)), hits(2000, (20, 255))
    assert judge_blend(winner, baseline).outcome == "gain"
    assert judge_blend(winner, baseline, [close]).outcome == "inconclusive"


@pytest.mark.parametrize(("users", "outcome"), [(1, "inconclusive"), (30, "inconclusive"), (1000, "no-gain")])
def test_an_interval_of_no_width_needs_enough_users(users, outcome):
    scores = hits(users, (0, users // 5))
    assert judge_blend(scores, scores).outcome == judge_single(scores, scores).outcome == outcome


def test_a_single_factor_needs_enough_tuning_users_too():
    judgement = judge_single(hits(50, (0, 5)), hits(600, (0, 120)))
    assert (judgement.outcome, judgement.users_needed) == ("inconclusive", 1000)


@pytest.mark.parametrize(("spans", "outcome"), [((8, 45), "gain"), ((8, 38), "no-gain")])
def test_the_users_asked_for_would_settle_it(spans, outcome):
    winner, baseline = hits(300, spans), hits(300, (0, 33))
    needed = judge_blend(winner, baseline).users_needed
    settled, short = (
        judge_blend(Sample(np.tile(winner.values, times)), Sample(np.tile(baseline.values, times)))
        for times in (-(-needed // 300), needed // 1200)
    )
    assert (settled.outcome, short.outcome) == (outcome, "inconclusive")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = write_study(
        tmp_path_factory.mktemp("verdict"),
        factors='[factors.pop]\nkind = "popularity"',
        more="[production]\nweights = { pop = 1, taste = 9 }",
        trials=40,
        search="adaptive = false",
        users=1200,
    )
    study = Study(path, factors={"taste": OutsideScores(function=tastes)})
    study.run(workers=1)
    return study


@pytest.fixture
def overfitted(study):
    """The study's report, had the test users found the winner no better than the best single factor."""
    report = study.report()
    best = replace(report.best, test=report.baseline.test, test_ranks=report.baseline.test_ranks)
    return replace(report, combinations=[best, *report.combinations[1:]], production=report.singles[-1])


def test_the_winner_is_recommended_when_it_gains(study):
    found = replace(study.report(), production=None).as_json()
    assert (found["outcome"], found["users_needed"], found["recommended"]) == ("gain", None, found["best"])


def test_production_is_recommended_only_while_neither_tuning_nor_the_test_prefers_the_winner(study):
    report = study.report()
    assert report.recommended is report.production and report.outcome == "gain"
    weak = report.baseline
    for worse in ({"tune": weak.tune, "tune_ranks": weak.tune_ranks}, {"test_ranks": weak.test_ranks}):
        assert replace(report, production=replace(report.production, **worse)).recommended is report.best


def test_when_a_single_factor_will_do_it_is_what_production_is_compared_with(overfitted):
    found = overfitted.as_json()
    assert found["outcome"] == "no-gain" and found["recommended"] == found["baseline"] != found["best"]
    assert f"{overfitted.baseline.label} will do alone" in found["verdict"]
    ranks = overfitted.best.test_ranks
    worse = replace(overfitted.best, test_ranks=replace(ranks, ranks=ranks.ranks.clip(max=10_000) + 5))
    found = replace(overfitted, combinations=[worse, *overfitted.combinations[1:]]).as_json()
    assert found["production"]["gain"]["mean"] == pytest.approx(
        found["baseline"]["test"] - found["production"]["test"]
    )


@pytest.mark.parametrize("top", [None, 1])
def test_commands_use_what_an_export_recommends(study, overfitted, tmp_path, monkeypatch, top):
    monkeypatch.setattr(ReportBuilder, "report", lambda self: overfitted)
    for name in ("w.json", "w.csv"):
        export = study.export(tmp_path / name, top=top)
        assert export["weight_sets"][0]["factors"] == list(overfitted.best.factors)
        assert study.evaluate(tmp_path / name).metrics["map@20"] == overfitted.baseline.tune
    rows = csv.DictReader((tmp_path / "w.csv").read_text().splitlines())
    assert [row["combination"] for row in rows if row["recommended"]] == [overfitted.baseline.label]

    del export["recommended"]
    (tmp_path / "w.json").write_text(json.dumps(export))
    assert (
        resolve_blend(study.file.factors, tmp_path / "w.json", {}).weights
        == overfitted.best.weight_set.weights
    )


def test_the_advice_follows_the_outcome_and_production(study, overfitted):
    alone, single = replace(overfitted, production=None), overfitted.baseline.label
    assert advice(alone) == f"Ship {single} alone"
    assert advice(replace(alone, finished=False)) == f"Best guess: {single} alone"
    assert advice(replace(alone, warnings=["A leak."])).startswith("Check the warning")
    in_use = replace(overfitted, production=study.report().production)
    assert advice(in_use).startswith("Keep the weights in production")


def test_the_page_gives_the_single_factors_settings_when_it_will_do(
    study, overfitted, tmp_path, monkeypatch, tab
):
    dated = replace(overfitted, data={"period": ["2010-12-01", "2011-12-09"]})
    monkeypatch.setattr(ReportBuilder, "report", lambda self: dated)
    study.report(html=tmp_path / "r.html")
    page = tab(tmp_path / "r.html")
    assert page.locator("#settings dt").all_inner_texts() == [overfitted.baseline.label]
    assert page.locator(".advice").all_inner_texts() == ["keep", "drop"]
    assert "from events of 2010-12-01 to 2011-12-09" in page.inner_text("header")


def test_few_users_leave_it_open(tmp_path):
    report = Study(write_study(tmp_path, trials=20, users=18)).run(workers=1)
    assert report.outcome == "inconclusive" and report.recommended is report.best
    assert f"About {report.judgement.users_needed:,} test users" in report.verdict()[0]


def test_a_split_that_removed_most_held_out_events_is_named_beside_the_verdict(tmp_path):
    rows = made_up_events(users=60)
    again = [(user, item, 99) for user, item, time in rows if time == 0 and int(user[1:]) >= 10]
    hit = [(f"u{n}", "hit", 5 if n >= 10 else 99) for n in range(60)]  # It is new only to ten users.
    write_events(tmp_path / "events.csv", [*(row for row in rows if row[2] < 5), *hit[10:]])
    write_events(tmp_path / "test.csv", [*again, *hit[:10]])
    path = write_study(tmp_path, trials=3, more='[split]\nkind = "given"\ntest = "test.csv"')
    report = Study(path).run(workers=1)
    assert "exclude_seen" in report.verdict()[-1] and advice(report).startswith("Check the warning")


@pytest.mark.parametrize(
    ("sizes", "scores", "place"),
    [
        ([4, 3, 2, 2], [1, 0.999, 0.996, 0.9955], 2),
        ([3, 2], [1, 0.99], 0),
        ([2, 1], [1, 0.999], 0),
        ([1, 2], [1, 1], 0),
    ],
)
def test_the_winner_has_no_factor_that_adds_next_to_nothing(sizes, scores, place):
    weight_sets = [WeightSet(dict.fromkeys("abcd"[:size], 1 / size)) for size in sizes]
    assert leanest(weight_sets, scores) == place
