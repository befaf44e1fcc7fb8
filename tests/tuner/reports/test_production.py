"""The verdict: against the weights in production, against noise, and for the fewest factors."""

import numpy as np
import pytest

from tests import weeks
from tests.studies import stored_trials, tastes, write_study
from tuner import InputError, OutsideScores, Study

IN_USE = "[production]\nweights = { pop = 3, ucf = 1 }\noptions = { ucf = { neighbors = 3 } }"


def noise(*seed):
    """Scores for the users and items of `made_up_events`."""
    table = np.random.default_rng(seed).random((300, 150))
    return OutsideScores(
        function=lambda users, items: table[np.ix_(*([int(i[1:]) for i in ids] for ids in (users, items)))]
    )


def test_the_weights_in_production_seed_the_search_and_join_the_verdict(tmp_path):
    study = Study(write_study(tmp_path, search='combinations = [["next", "ucf"]]', more=IN_USE, trials=40))
    report = study.run(workers=1)
    typed = ({"pop": 3, "ucf": 1}, {"ucf": {"neighbors": 3}})
    tune, test = (study.evaluate(*typed, users=users).metrics["map@20"] for users in ("tune", "test"))

    own = next(result for result in report.combinations if result.factors == ("pop", "ucf"))
    first = stored_trials(tmp_path / ".tuner/trials.db")[own.optuna_study][:2]
    assert ({"pop.weight": 0.75, "ucf.weight": 0.25, "ucf.neighbors": 3}, tune) in [t[2:] for t in first]

    production = report.as_json()["production"]
    assert (production["tune"], production["test"]) == (tune, test)
    assert production["gain"]["mean"] == pytest.approx(report.best.test - test)
    assert production["gain"]["low"] > 0 and "beats the one in production" in report.as_json()["verdict"]
    assert report.recommended is report.best


def test_the_best_weights_once_in_production_are_not_beaten(tmp_path):
    best = Study(write_study(tmp_path, trials=20)).run(workers=1).best.weight_set
    weights = ", ".join(f"{name} = {weight}" for name, weight in best.weights.items())
    size = best.options["ucf"]["neighbors"]
    more = f"[production]\nweights = {{ {weights} }}\noptions.ucf.neighbors = {size!r}"
    report = Study(write_study(tmp_path, trials=20, more=more)).run(workers=1)
    assert report.best.tune >= report.production.tune
    assert "can't be told from the one in production" in " ".join(report.verdict())


def test_production_must_say_which_size_is_in_use(tmp_path):
    with pytest.raises(InputError, match=r"production\.options\.ucf\.neighbors must say"):
        Study(write_study(tmp_path, more="[production]\nweights = { ucf = 1 }"))


def test_noise_seldom_passes_for_a_gain(tmp_path):
    reports = []
    for seed in range(20):
        search = f'combinations = [["real", "a", "b", "c", "d"]]\nseed = {seed}'
        real = '[factors.real]\nkind = "popularity"'
        path = write_study(tmp_path / str(seed), factors=real, search=search, trials=130, seed=seed)
        factors = {name: noise(seed, n) for n, name in enumerate("abcd")}
        reports.append(Study(path, factors=factors).run(workers=1))
    assert sum(report.best.tune > report.baseline.tune for report in reports) >= 15  # the search is fooled
    assert sum(report.outcome == "gain" for report in reports) <= 2
    assert not any(report.warnings for report in reports)


def test_the_verdict_points_out_the_fewest_factors_that_will_do(tmp_path):
    search = 'combinations = [["pop", "taste"], ["pop", "taste", "a", "b"]]'
    path = write_study(tmp_path, factors='[factors.pop]\nkind = "popularity"', search=search, trials=300)
    factors = {"taste": OutsideScores(function=tastes), "a": noise(0), "b": noise(1)}
    report = Study(path, factors=factors).run(workers=1)
    assert report.simplest.factors == ("pop", "taste") != report.best.factors
    assert f"can't tell it from {report.simplest.label}, which has fewer" in " ".join(report.verdict())


def test_near_duplicate_factors_keep_the_weights_in_production(tmp_path):
    twins = f'{weeks.FACTORS}\n[factors.twin]\nkind = "user-knn"\nneighbors = 31'
    in_use, found = {"twin": 0.5, "ucf": 0.5}, []
    for n_weeks in (4, 5, 6):
        log = [weeks.week_of_events(n) for n in range(n_weeks)]
        more = "[production]\nweights = { twin = 1, ucf = 1 }"
        study = Study(weeks.write_weeks(tmp_path, log, factors=twins, more=more))
        report = study.run(workers=1)
        found.append(report.challenger.weight_set.weights)
        assert study.export(tmp_path / "new.json")["recommended"]["weights"] == in_use
    assert sum(weights != in_use for weights in found) >= 2
    assert report.to_frame().recommended.sum() == 1
    study.report(html=tmp_path / "report.html", csv=tmp_path / "report.csv")
    assert "Keep the weights in production" in (tmp_path / "report.html").read_text()
    assert study.evaluate(tmp_path / "report.csv") == study.evaluate(in_use)
