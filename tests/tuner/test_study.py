"""Whole studies, through the Python API."""

import csv
import json
import random

import optuna
import pytest

import tuner
from tests.studies import FACTORS, ROOT, Study, made_up_events, stored_trials, write_events, write_study
from tuner import OutsideScores, WeightSet
from tuner.spec.weights import WEIGHT_STEPS


def run(path, **options):
    return Study(path, **options).run(workers=1)


def trials_in(folder):
    return stored_trials(folder / ".tuner" / "trials.db")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    path = write_study(tmp_path_factory.mktemp("finished"))
    return path, run(path)


def test_every_subset_is_searched_to_its_budget(finished):
    _, report = finished
    assert {result.factors: result.trials for result in report.combinations} == {
        ("next",): 1,
        ("pop",): 1,
        ("ucf",): 3,
        ("next", "pop"): 70,
        ("next", "ucf"): 70,
        ("pop", "ucf"): 70,
        ("next", "pop", "ucf"): 70,
    }


def test_optuna_reads_back_every_trial(finished):
    path, report = finished
    for result in report.combinations:
        study = optuna.load_study(
            study_name=result.optuna_study, storage=f"sqlite:///{path.parent}/.tuner/trials.db"
        )
        assert [trial.number for trial in study.trials] == list(range(result.trials))
        assert study.best_value == result.tune
        assert study.metric_names == ["map@20"]
        for trial in study.trials:
            steps = [trial.params[f"{name}.weight"] * WEIGHT_STEPS for name in result.factors]
            assert sum(steps) == WEIGHT_STEPS
            assert all(step.is_integer() for step in steps)


def test_each_stored_score_is_what_evaluate_gives(finished):
    path, report = finished
    study = Study(path)
    for _, _, params, value in trials_in(path.parent)[report.best.optuna_study][:40:4]:
        weights = {name: params[f"{name}.weight"] for name in report.best.factors}
        assert study.evaluate(weights, {"ucf": {"neighbors": params["ucf.neighbors"]}}).metrics == {
            "map@20": value
        }
    for result in report.combinations:
        assert study.evaluate(result.weight_set, users="test").metrics == {"map@20": result.test}


@pytest.mark.parametrize("sampler", ["cma", "tpe", "grid", "random"])
def test_no_search_ends_below_its_subsets(sampler, tmp_path):
    report = run(write_study(tmp_path, trials=6, search=f'sampler = "{sampler}"'))
    stored = trials_in(tmp_path)
    best = {
        result.factors: max(trial[3] for trial in stored[result.optuna_study])
        for result in report.combinations
    }
    for combination, score in best.items():
        assert all(score >= best[other] for other in best if set(other) < set(combination))
    assert max(len(trials) for trials in stored.values()) == (5 if sampler == "grid" else 6)


def test_a_subset_searched_later_lifts_its_supersets(tmp_path):
    run(write_study(tmp_path, trials=1, search='combinations = [["next", "pop", "ucf"]]'))
    report = run(write_study(tmp_path, search='combinations = [["next", "ucf"]]'))
    pair, triple = report.combinations[:2]
    assert (pair.factors, triple.trials) == (("next", "ucf"), 1)
    assert (triple.tune, triple.weight_set.weights["pop"]) == (pair.tune, 0)


def test_the_json_has_the_documented_shape(finished):
    _, report = finished
    found = json.loads(json.dumps(report.as_json()))
    assert (found["format"], found["study"], found["metric"], found["trials"]) == (1, "shop", "map@20", 285)
    assert set(found["best"]) == {"factors", "weights", "options", "tune", "test", "trials", "optuna_study"}
    assert found["best"] == max(found["combinations"], key=lambda entry: entry["tune"])
    assert len(found["baseline"]["factors"]) == 1
    assert found["gain"]["mean"] == pytest.approx(found["best"]["test"] - found["baseline"]["test"])
    assert found["gain"]["low"] < found["gain"]["mean"] < found["gain"]["high"]


def test_the_curve_gives_each_size_alone(finished):
    path, report = finished
    study = Study(path)
    scores = {
        n: study.evaluate({"ucf": 1}, {"ucf": {"neighbors": n}}).metrics["map@20"] for n in (3, 10, "all")
    }
    assert report.as_json()["curves"] == {
        "ucf": [{"neighbors": n, "tune": score} for n, score in scores.items()]
    }


def test_ties_go_to_fewer_factors_and_smaller_sizes_and_claim_no_gain(tmp_path):
    twins = '[factors.a]\nkind = "user-knn"\n[factors.b]\nkind = "user-knn"\nneighbors = ["all", 9000, 5000]'
    report = run(write_study(tmp_path, factors=twins, trials=40))
    assert len({result.tune for result in report.combinations}) == 1
    assert report.best.weight_set == WeightSet({"b": 1.0}, {"b": {"neighbors": 5000}})
    assert report.as_json()["gain"] == {"mean": 0, "low": 0, "high": 0}
    assert report.outcome != "gain" and report.recommended is report.best


def test_test_users_held_out_items_influence_no_choice(tmp_path):
    rows = made_up_events()
    given = '[split]\nkind = "given"\ntest = "test.csv"'
    seen = {(user, item) for user, item, time in rows if time < 5}
    later = [row for row in rows if row[2] >= 5 and row[:2] not in seen]
    items = sorted({item for _, item in seen})
    later = [row for row in later if row[1] in items]
    reports = []
    for folder in (tmp_path / "first", tmp_path / "second"):
        folder.mkdir()
        write_events(folder / "events.csv", [row for row in rows if row[2] < 5])
        write_events(folder / "test.csv", later)
        study = Study(write_study(folder, more=given))
        reports.append(study.run(workers=1))
        study.write_split(folder / "split")
        test_users = {row["user"] for row in csv.DictReader((folder / "split" / "test.csv").open())}
        choose = random.Random(0).choice
        later = [
            (user, choose([i for i in items if (user, i) not in seen]) if user in test_users else item, time)
            for user, item, time in later
        ]
    first, second = reports
    assert trials_in(tmp_path / "first") == trials_in(tmp_path / "second")
    assert [r.weight_set for r in first.combinations] == [r.weight_set for r in second.combinations]
    assert (first.baseline.factors, first.simplest.factors) == (
        second.baseline.factors,
        second.simplest.factors,
    )
    assert second.best.test < first.best.test / 2


def test_raising_trials_extends_a_study_and_lowering_them_changes_nothing(tmp_path):
    run(write_study(tmp_path, trials=40))
    before = trials_in(tmp_path)
    assert run(write_study(tmp_path, trials=90)).as_json()["trials"] == 5 + 4 * 90
    after = trials_in(tmp_path)
    assert all(after[name][: len(trials)] == trials for name, trials in before.items())
    assert run(write_study(tmp_path, trials=10)).finished
    assert trials_in(tmp_path) == after


@pytest.mark.parametrize(
    "read", [Study.status, lambda study: study.report().as_json()], ids=["status", "report"]
)
def test_a_search_that_ends_during_a_reading_does_not_make_it_final(read, tmp_path, monkeypatch):
    run(write_study(tmp_path, trials=10))
    study = Study(write_study(tmp_path, trials=40))
    own_bests = study.standings.own_bests

    def overtaken():
        found = own_bests()
        run(study.path)
        return found

    monkeypatch.setattr(study.standings, "own_bests", overtaken)
    seen = read(study)
    assert (seen["trials"], seen["finished"]) == (5 + 4 * 10, False)


def test_adding_a_factor_builds_and_searches_only_what_is_new(tmp_path):
    run(write_study(tmp_path, trials=20))
    before = trials_in(tmp_path)
    path = write_study(tmp_path, trials=20, factors='[factors.icf]\nkind = "item-knn"\n' + FACTORS)
    assert Study(path).build(workers=1).built == ["icf"]
    assert len(run(path).combinations) == 15
    after = trials_in(tmp_path)
    assert before.items() <= after.items()
    assert [" icf" in name for name in after.keys() - before.keys()] == [True] * 8


@pytest.mark.parametrize(
    "change",
    [{"seed": 1}, {"metric": "ndcg@20"}, {"more": "[split]\nseed = 1"}, {"search": 'sampler = "random"'}],
    ids=str,
)
def test_changed_data_or_options_never_mix_with_old_trials(change, tmp_path):
    run(write_study(tmp_path, trials=10))
    before = trials_in(tmp_path)
    report = run(write_study(tmp_path, trials=10, **change))
    assert before.keys().isdisjoint(result.optuna_study for result in report.combinations)
    assert before.items() < trials_in(tmp_path).items()


def test_a_changed_floor_starts_only_its_own_combinations_afresh(tmp_path):
    run(write_study(tmp_path, trials=10))
    before = trials_in(tmp_path)
    report = run(write_study(tmp_path, trials=10, factors=FACTORS + "floor = 0.2"))
    assert all((r.optuna_study in before) == ("next" not in r.factors) for r in report.combinations)


def test_many_factors_follow_a_greedy_path(tmp_path):
    more = "".join(f'[factors.i{n}]\nkind = "item-knn"\ndecay = 0.{n}\n' for n in (1, 4, 7, 9))
    report = run(write_study(tmp_path, factors=FACTORS + more, trials=8))
    scores = {result.factors: result.tune for result in report.combinations}
    names, path = max(scores, key=len), ()
    expected = {tuple(name for name in names if name != left) for left in names}
    while path != names:
        step = [tuple(sorted((*path, name))) for name in names if name not in path]
        expected |= set(step)
        path = max(step, key=scores.get)
    assert (len(names), set(scores)) == (7, expected)


def test_the_status_follows_the_same_greedy_path_as_the_search(tmp_path):
    silent = OutsideScores(function=lambda users, items: [[1] * len(items)] * len(users))
    pair = '[factors.pop]\nkind = "popularity"\n[factors.next]\nkind = "transitions"'
    # The triple is searched before the pair, and on a coarser grid, so its own trials stay behind.
    for combinations in ('[["a", "next", "pop"]]', '"auto"'):
        search = f'sampler = "grid"\ncombinations = {combinations}'
        path = write_study(tmp_path, factors=pair, trials=6, search=search)
        study = Study(path, factors=dict.fromkeys("abcd", silent))
        assert study.run(workers=1).finished
        assert study.status()["finished"]


def test_blending_gains_on_amazon_beauty(shared_data, tmp_path):
    study = Study(ROOT / "studies" / "amazon-beauty.toml", data=shared_data / "amazon-beauty", dir=tmp_path)
    everything = study.file.search.model_copy(update={"combinations": (tuple(study.file.factors),)})
    study.file = study.file.model_copy(update={"search": everything})
    report = study.run(workers=1)
    assert report.gain.low > 0
    assert f"beats the best single factor, {report.baseline.label}" in report.verdict()[0]


def test_a_grid_too_small_for_the_lists_still_tries_blends(tmp_path):
    lists = FACTORS + "window = [1, 2, 3, 4, 5]\nfloor = [0.01, 0.03, 0.1, 0.3]"
    grid = 'sampler = "grid"\ncombinations = [["next", "ucf"]]'
    report = run(write_study(tmp_path, factors=lists, trials=40, search=grid))
    assert min(report.best.weight_set.weights.values()) > 0
    assert report.best.tune > report.baseline.tune


def test_every_public_name_can_be_imported():
    assert [getattr(tuner, name).__name__ for name in tuner.__all__] == tuner.__all__


def test_a_string_is_one_name_and_not_its_letters(finished, tmp_path):
    study = Study(finished[0])
    assert list(study.evaluate({"pop": 1}, metrics="hit@5").metrics) == ["hit@5"]
    assert study.export(tmp_path / "w.json", combination="pop")["weight_sets"][0]["factors"] == ["pop"]
    written = study.recommend({"pop": 1}, tmp_path / "lists.csv", users="u12")
    assert (written.users, written.unknown_users) == (1, [])


def test_an_unknown_group_of_users_is_refused(finished):
    with pytest.raises(tuner.InputError, match="users is 'tuning'"):
        Study(finished[0]).evaluate({"pop": 1}, users="tuning")
