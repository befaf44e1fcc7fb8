"""Ranges are searched before the weights, and every command works with the values that are kept."""

import json
from collections import Counter
from typing import Literal

import numpy as np
import optuna
import pytest

import tuner
from factors.errors import InputError
from factors.factor import Factor, SharedRows
from factors.options import OneOrMore
from factors.ranges import Range
from tests.servers import Cluster
from tests.studies import Study, call_command, stored_trials, tastes, write_dated_study, write_study
from tuner.dashboard.pages import front_page
from tuner.dashboard.ranking import LiveRanking
from tuner.search.ranges.proposals import next_values, places_of
from tuner.trials.ledger import Ledger
from tuner.trials.records import RangeTrial
from tuner.workspace import Workspace

RANGED = """
[factors.hot]
kind = "popularity"
half_life = { low = "1h", high = "90d", log = true }

[factors.ucf]
kind = "user-knn"
neighbors = { low = 2, high = 100, log = true }
shrink = { low = 0, high = 20 }
floor = [0.01, 0.1]
"""
POPULAR = '[factors.pop]\nkind = "popularity"\n'


class Tastes(Factor):
    """Knows half the users' tastes, unless `popularity` is high. It then repeats the factor of that kind."""

    kind: Literal["tastes"] = "tastes"
    popularity: OneOrMore[float] = (0.0,)
    fails_between: tuple[float, float] = (9, 9)

    searched = fitted_separately = ("popularity",)

    def fit(self, train):
        (share,), (low, high) = self.popularity, self.fails_between
        if low <= share <= high:
            raise ArithmeticError("it diverged")
        liked, counts = tastes(train.user_ids, train.item_ids), train.matrix.sum(axis=0)
        liked[1::2] = False
        return {"scores": (liked if share < 0.5 else np.ones(liked.shape) * counts).astype(np.float32)}

    def score_users(self, fitted, histories):
        return [SharedRows(fitted["scores"], histories.users)]


class RevisedTastes(Tastes):
    revision = 1


def own_kind(folder, kind=Tastes, fits=8, storage=None, **options):
    path = write_study(folder, factors=POPULAR, trials=20, search=f"fits = {fits}\nadaptive = false")
    return Study(path, storage=storage, factors={"own": kind(popularity={"low": 0, "high": 1}, **options)})


def write_ranged(folder, fits=10, **more):
    return write_dated_study(folder, **{"factors": RANGED, "trials": 33, "search": f"fits = {fits}"} | more)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = Study(write_ranged(tmp_path_factory.mktemp("ranged")))
    return study, study.run(workers=1)


def test_each_value_is_a_trial_and_only_the_best_few_are_stored(finished):
    study, report = finished
    hot, ucf = study.status()["ranges"]
    for search, options in ((hot, {"half_life (d)"}), (ucf, {"neighbors", "shrink"})):
        trials = optuna.load_study(
            study_name=search["optuna_study"], storage=f"sqlite:///{study.database.address.file}"
        )
        assert len({str(trial.params) for trial in trials.trials}) == search["fits"] == 10
        assert (trials.best_params.keys(), trials.best_value) == (options, search["tune"])
        assert 1 <= len(search["kept"]) == study.factors[search["factor"]].n_variants <= 3
    assert len(list(study.store.folder.glob("user-knn-*"))) <= 2 * len(ucf["kept"])  # tuning and test fold
    assert study.clean() == []

    for result in report.combinations:
        for search in (hot, ucf):
            if search["factor"] in result.factors:
                chosen = result.weight_set.options[search["factor"]].items()
                assert any(values.items() <= chosen for values in search["kept"])
        assert study.evaluate(result).metrics["ndcg@10"] == result.tune


def test_the_commands_work_with_ranges(finished, tmp_path, capsys):
    study, report = finished
    path, weights = study.path, tmp_path / "weights.json"

    def output(*arguments):
        result = call_command(capsys, *arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert "half_life = " in output("status", path)
    output("report", path, "--html", tmp_path / "report.html")
    for exported in (weights, tmp_path / "weights.csv"):
        output("export", path, "-o", exported)
        found = json.loads(output("evaluate", path, "--weights", exported, "--users", "test", "--json"))
        assert found["metrics"]["ndcg@10"] == report.recommended.test
    output("fit", path, "--weights", weights, "-o", tmp_path / "model")
    assert tuner.load(tmp_path / "model").recommend("u1") == study.fit(report.recommended).recommend("u1")
    assert study.remove_trials(keep_runs=0).trials == 0
    with pytest.raises(InputError, match=r"hot.half_life is searched.*1h to 90d"):
        study.evaluate({"hot": 1})

    ranking = LiveRanking(lambda: Workspace(path))
    page = b"".join(front_page(ranking.current(), {})({}, lambda *_: None)).decode()
    search = study.range_searches()[0]
    assert f'studies/{search.record.study_id}">hot' in page and search.kept_in_words() in page
    assert ranking.n_hidden == 0


def test_production_may_have_any_value_and_check_searches_the_ranges_again(finished, tmp_path):
    finished[0].export(tmp_path / "old.json")
    study = Study(write_ranged(tmp_path, fits=2, more='[production]\nweights = "old.json"'))
    assert study.run(workers=1).production.test == finished[1].recommended.test

    in_use = '[production]\nweights = { hot = 1 }\noptions = { hot = { half_life = "200 D" } }'
    study = Study(write_ranged(tmp_path, fits=2, more=in_use))
    old = {"hot": 1}, {"hot": {"half_life": "200d"}}
    assert study.run(workers=1).production.tune == study.evaluate(*old).metrics["ndcg@10"]
    assert study.check(*old, since="2024-03-01", workers=1).advice == "retune"
    with pytest.raises(InputError, match=r"hot\.half_life must say which value"):
        Study(write_ranged(tmp_path, more="[production]\nweights = { hot = 1 }"))


def test_the_result_is_the_same_with_two_workers_and_after_interruptions(finished, tmp_path, monkeypatch):
    path, append, calls = write_ranged(tmp_path), Ledger.append_range_trial, []

    def stop_at_times(*arguments):
        calls.append(arguments)
        if len(calls) in (4, 15):  # in the first batch, and in a later one
            raise KeyboardInterrupt
        append(*arguments)

    monkeypatch.setattr(Ledger, "append_range_trial", stop_at_times)
    watcher = Study(path)
    for expected in ([3, 0], [7, 6]):
        with pytest.raises(KeyboardInterrupt):
            Study(path).run(workers=1)
        assert [search["fits"] for search in watcher.status()["ranges"]] == expected
    assert Study(path).run(workers=2).recommended.weight_set == finished[1].recommended.weight_set
    assert stored_trials(watcher.database.address.file) == stored_trials(finished[0].database.address.file)
    assert watcher.status() == finished[0].status()


def test_a_dask_cluster_tries_the_same_values(finished, tmp_path, postgres):
    study = Study(write_ranged(tmp_path), storage=postgres.url(postgres.new_database()))
    with Cluster(tmp_path / "dask", {}) as cluster:
        cluster.add_workers(1)
        study.build(scheduler=cluster.address)
    assert [s.trials for s in study.range_searches()] == [s.trials for s in finished[0].range_searches()]


def test_a_value_is_judged_by_what_it_adds_to_the_blend(tmp_path):
    study = own_kind(tmp_path)
    study.run(workers=1)
    (search,) = study.range_searches()
    assert search.kept()[0].values["popularity"] < 0.5 <= search.kept()[1].values["popularity"]
    assert search.kept()[0].alone < search.kept()[1].alone < search.kept()[0].score
    best_alone = max(search.trials, key=lambda trial: trial.alone)
    assert study.evaluate({"own": 1}, {"own": best_alone.values}).metrics["map@20"] == pytest.approx(
        best_alone.alone
    )
    assert best_alone in search.kept() and search.kept()[0].score == max(t.score for t in search.trials)


@pytest.mark.parametrize("kind", [Tastes, RevisedTastes])
def test_a_fit_that_fails_is_recorded_and_the_search_goes_on(tmp_path, kind, request):
    storage = f"sqlite:///{tmp_path / 'trials.db'}"
    if kind is RevisedTastes:
        server = request.getfixturevalue("postgres")
        storage = server.url(server.new_database())
    study = own_kind(tmp_path, kind, storage=storage, fails_between=(0.4, 0.8))  # The middle fails too.
    report = study.run(workers=1)
    (search,) = study.status()["ranges"]
    failed = [failure["options"]["popularity"] for failure in search["failed"]]
    assert 0.5 in failed and all(0.4 <= value <= 0.8 for value in failed)
    assert (search["fits"], report.finished) == (8, True)
    assert any("ArithmeticError: it diverged" in warning for warning in report.warnings)
    trials = stored_trials(storage)[search["optuna_study"]]
    assert [params["popularity"] for _, state, params, _ in trials if state == "FAIL"] == failed

    with pytest.raises(ArithmeticError, match="it diverged"):
        own_kind(tmp_path, kind, fails_between=(0, 1)).run(workers=1)


def test_one_fit_gives_a_list_of_one_that_weight_sets_name(tmp_path):
    report = own_kind(tmp_path, fits=1).run(workers=1)
    assert report.best.weight_set.options == {"own": {"popularity": 0.5}}


def test_more_fits_and_longer_lists_keep_the_trials_of_ranges(tmp_path):
    def fits_of_each_search(fits, floor):
        path = write_ranged(tmp_path, fits, factors=RANGED.replace("[0.01, 0.1]", floor), trials=2)
        Study(path).build(workers=1)
        stored = stored_trials(tmp_path / ".tuner" / "trials.db")
        return sorted(len(trials) for name, trials in stored.items() if "ranges of" in name)

    assert fits_of_each_search(2, "0.01") == [2, 2]
    assert fits_of_each_search(3, "[0.1, 0.01]") == [3, 3]
    assert fits_of_each_search(1, "0.2") == [1, 1, 3, 3]  # The blend that they were judged in is gone.


def test_among_many_windows_a_value_is_fitted_for_a_few(tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.search.ranges.judging.LEAST_REQUESTS", 1)
    fitted, fit = Counter(), Tastes.fit
    monkeypatch.setattr(Tastes, "fit", lambda self, train: fitted.update(self.popularity) or fit(self, train))
    split = '[split]\nkind = "forward"\nwindow = "3d"\ntune_windows = 9\ntest_windows = 2'
    path = write_dated_study(tmp_path, factors=POPULAR, search="fits = 6", more=split)
    study = Study(path, factors={"own": RevisedTastes(popularity={"low": 0, "high": 1})})
    report = study.run(workers=1)
    (search,) = study.range_searches()
    dropped = [trial for trial in search.trials[1:] if trial not in search.kept()]
    assert {fitted[trial.values["popularity"]] for trial in dropped} == {5}
    assert study.evaluate(report.best).metrics["ndcg@10"] == report.best.tune


def searched(ranges, score, fits, seed=0):
    trials, start = [], {name: of_option.at(0.5) for name, of_option in ranges.items()}
    while len(trials) < fits:
        trials += [RangeTrial(v, score(v)) for v in next_values(ranges, start, trials, fits, [seed])]
    return trials


def test_proposals_close_in_on_a_peak_and_never_repeat():
    ranges = {name: Range(low=1.0, high=1000.0, log=True) for name in "ab"}

    def nearness(values):
        return -np.hypot(*np.subtract(places_of(ranges, values), (0.8, 0.3)))

    nearest = [max(trial.score for trial in searched(ranges, nearness, 24, seed)) for seed in range(6)]
    assert np.mean(nearest) > -0.06  # The nearest of 24 random places is 0.1 away on average.
    trials = searched({"hops": Range(low=1, high=11)}, lambda values: values["hops"], 11)
    assert sorted(trial.values["hops"] for trial in trials) == list(range(1, 12))
