"""Studies that tune and test on many windows, with a fresh fit for each."""

import tomllib

import numpy as np
import pandas as pd
import pytest

from factors.events.moments import seconds_of
from tests.studies import DAY, NEW_YEAR, Study, call_command, dated_events
from tests.tuner.test_adaptive import lists_with
from tests.tuner.test_requests import COLUMNS, next_requests, orders, scored_ranks, served_ranks, study_of
from tuner import InputError

FACTORS = {
    "hot": {"kind": "popularity", "half_life": ["1d", "30d"]},
    "ucf": {"kind": "user-knn", "neighbors": 30},
}
FIXED = {"hot": {"kind": "popularity"}, "next": {"kind": "transitions", "event_weight": "quantity"}}
WINDOWS = {"window": "3d", "tune_windows": 9, "test_windows": 6}


def shop(**options):
    return pd.DataFrame(dated_events(**options), columns=COLUMNS).sort_values("time", ignore_index=True)


def hourly_news(hours=120):
    """An article comes out each hour, and is read for about three."""
    draw = np.random.default_rng(0)
    times = np.sort(draw.uniform(0, hours, hours * 60))
    articles = np.maximum(times - draw.exponential(3, len(times)), 0).astype(int)
    readers = draw.integers(500, size=len(times))
    return pd.DataFrame({"user": readers, "item": articles, "time": (NEW_YEAR + times * 3600).astype(int)})


def slow_library(days=3000):
    draw = np.random.default_rng(0)
    times = NEW_YEAR - draw.integers(days * DAY, size=30_000)
    books = np.minimum(draw.integers(400, size=len(times)), draw.integers(400, size=len(times))) ** 2 // 400
    return pd.DataFrame({"user": draw.integers(1500, size=len(times)), "item": books, "time": times})


@pytest.fixture(scope="module")
def rolling(tmp_path_factory):
    study = study_of(shop(users=900), tmp_path_factory.mktemp("rolling"), FACTORS, **WINDOWS)
    return study, study.run(workers=1)


def window_ranks(events, model, start, stop):
    """What a model serves to the users who are known at `start`, and choose something new until `stop`."""
    had = events[events.time < start].groupby("user").item.agg(set)
    for user, chosen in events[events.time.between(start, stop, inclusive="left")].groupby("user").item:
        if user in had and (answers := set(chosen) - had[user]):
            yield served_ranks(model, answers, user=user)


@pytest.mark.parametrize("predict", ["window", "next"])
def test_each_window_is_scored_as_a_model_fitted_at_its_start_serves_it(tmp_path, predict):
    events, weights = shop(users=150), {"hot": 1, "next": 2}
    study = study_of(events, tmp_path, FIXED, predict=predict, window="3d", tune_windows=2, test_windows=3)
    starts, served = [fold.start for fold in study.folds.tune + study.folds.test], []
    assert np.diff(starts).tolist() == [3 * DAY] * 4 and starts[-1] + 3 * DAY > events.time.max()
    for start in starts[2:]:
        model = study_of(events[events.time < start], tmp_path, FIXED, predict=predict).fit(weights)
        if predict == "window":
            served += window_ranks(events, model, start, start + 3 * DAY)
        else:
            requests = next_requests(
                events, events.time >= start, events.time.between(start, start + 3 * DAY - 1)
            )
            served += [
                served_ranks(model, answers, user=user, history=since) for user, since, answers in requests
            ]
    assert sorted(scored_ranks(study, weights)) == sorted(served) and len(served) > 100


def test_orders_are_tuned_on_many_windows_too(tmp_path):
    factors = {"hot": FIXED["hot"], "icf": {"kind": "item-knn"}}
    report = study_of(orders(), tmp_path, factors, predict="together", **WINDOWS).run(workers=1)
    assert len(report.windows) == 6 and report.baseline.label == "icf" and report.staleness


def test_empty_windows_are_passed_over_and_requests_are_shared_out(tmp_path):
    events = shop()
    events = events[~events.time.between(NEW_YEAR + 58 * DAY, NEW_YEAR + 63 * DAY)]
    keys = {"window": "1d", "tune_windows": 300, "test_windows": 10, "tune_users": 500}
    folds = study_of(events, tmp_path, FIXED, **keys).folds
    assert len(folds.test) == 10 and folds.test[0].start < NEW_YEAR + 58 * DAY
    assert 40 < len(folds.tune) < 56 and folds.tune[-1].start < folds.test[0].start
    assert len(folds.answers("tune")) == 500 and all(len(fold.requests) for fold in folds.all)


def test_the_report_gives_each_windows_score(rolling):
    study, report = rolling
    windows = report.as_json()["windows"]
    assert [seconds_of(window["start"]) for window in windows] == [fold.start for fold in study.folds.test]
    scores, sizes = ([window[key] for window in windows] for key in ("test", "requests"))
    assert np.average(scores, weights=sizes) == pytest.approx(report.recommended.test)
    assert "Tuning on 9 windows of 3d" in " ".join(study.summary.lines())


def test_the_report_says_how_often_to_refit(rolling, tmp_path):
    study, report = rolling
    points = report.as_json()["staleness"]
    assert [point["seconds"] >= lag * 3 * DAY for point, lag in zip(points, (1, 3, 9), strict=True)] == [
        True
    ] * 3
    assert points[0]["fresh"] == pytest.approx(report.recommended.test, rel=0.1)
    assert points[0]["fresh"] > points[0]["test"] > points[1]["test"] > points[2]["test"]
    assert f"Refit every 3d. A fit that is {points[0]['age']} old scores" in " ".join(report.verdict())
    study.report(html=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert 'id="staleness"' in page and 'id="windows"' in page


def test_a_stale_score_is_what_the_older_model_serves(tmp_path):
    events = shop(users=300)
    study = study_of(events, tmp_path, {"hot": {"kind": "popularity", "half_life": "2d"}}, window="5d")
    (point,), (tune, test) = study.run(workers=1).staleness, (fold.start for fold in study.folds.all[:2])
    older = study_of(events[events.time < tune], tmp_path / "older", study.file.factors).fit({"hot": 1})
    had, scores = events[events.time < test].groupby("user").item.agg(set), []
    for user, chosen in events[events.time >= test].groupby("user").item:
        if user in had and (answers := set(chosen) - had[user]):
            gains = [1 / np.log2(rank + 2) for rank in served_ranks(older, answers, user=user) if rank < 10]
            scores.append(sum(gains) / (1 / np.log2(np.arange(len(answers)) + 2)).sum())
    assert (point.age, point.test) == ("5d", pytest.approx(np.mean(scores)))


def test_fits_from_before_a_hole_are_not_averaged_with_young_ones(tmp_path):
    events = shop()
    events["time"] += 300 * DAY * (events.time > events.time.max() - 16 * DAY)
    study = study_of(events, tmp_path, {"hot": FIXED["hot"]}, window="2d", tune_windows=2, test_windows=10)
    youngest = study.run(workers=1).staleness[0]
    assert max(fold.age for fold in study.folds.stale if fold.lag == 1) > 300 * DAY
    assert 2 * DAY <= youngest.seconds <= 8 * DAY


def test_a_log_that_does_not_change_needs_no_frequent_refit(tmp_path):
    keys = {"window": "28d", "tune_windows": 4, "test_windows": 8}
    report = study_of(slow_library(), tmp_path, {"pop": FIXED["hot"]}, **keys).run(workers=1)
    assert "Waiting longer shows no clear loss" in " ".join(report.verdict())


def test_two_workers_give_the_same_report(rolling, tmp_path):
    again = study_of(shop(users=900), tmp_path, FACTORS, **WINDOWS).run(workers=2)
    assert again.as_json() == rolling[1].as_json()


def test_an_outside_model_has_a_file_for_each_window(tmp_path):
    keys, events = {"window": "5d", "tune_windows": 2, "test_windows": 2}, shop()
    builtin = study_of(events, tmp_path, {"pop": FIXED["hot"]}, **keys)
    builtin.write_split(tmp_path)
    files = sorted(tmp_path.glob("train-*.csv"))
    assert [
        pd.read_csv(file).time.max() < fold.start
        for file, fold in zip(files, builtin.folds.all[:4], strict=True)
    ] == [True] * 4
    for file in files:
        counts = pd.read_csv(file).groupby("item").user.nunique().rename("score")
        counts.to_csv(file.with_name(file.name.replace("train", "scores")))
    mine = {"mine": {"kind": "scores", "path": str(tmp_path / "scores-{window}.csv")}}
    study = study_of(events, tmp_path, mine, **keys)
    assert study.evaluate({"mine": 1}, users="all") == builtin.evaluate({"pop": 1}, users="all")
    assert study.run(workers=1).staleness == builtin.run(workers=1).staleness
    with pytest.raises(InputError, match="train your model on them"):
        study.fit({"mine": 1})


def test_lists_of_candidates_are_tested_on_many_windows(tmp_path):
    frame = lists_with(lambda rows: 4 * rows.ctr, n_lists=480)  # one an hour
    study = Study.propose(
        frame.drop(columns="length"), label="clicked", user="request", window="2d", dir=tmp_path
    )
    report = study.run(workers=1)
    assert (study.summary.tune_windows, study.summary.tune_users) == (5, 240)
    assert [window.requests for window in report.windows] == [48] * 5 and not report.staleness


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"test_windows": 3}, "needs the length of one window"),
        ({"window": "1d", "tune_windows": 0}, "greater than or equal to 1"),
        ({"window": "1d", "tune_windows": 10_000}, "less than or equal to 365"),
        ({"window": "10d", "test_windows": 9}, "lower split.test_windows"),
    ],
)
def test_counts_of_windows_that_cannot_work(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        study_of(shop(users=60), tmp_path, FIXED, **keys).run(workers=1)


@pytest.mark.parametrize(
    ("events", "flags", "lengths"),
    [
        (hourly_news, [], ["1h"]),
        (slow_library, [], ["56d", "91d"]),
        (slow_library, ["--window", "2w"], ["2w"]),
    ],
)
def test_init_follows_the_pace_of_the_leading_items(tmp_path, capsys, events, flags, lengths):
    events().to_csv(tmp_path / "events.csv", index=False)
    said = call_command(capsys, "init", tmp_path / "events.csv", "-o", tmp_path / "study.toml", *flags).stdout
    split = tomllib.loads((tmp_path / "study.toml").read_text())["split"]
    assert split["window"] in lengths and f"refitted every {split['window']}" in said
    assert min(split["tune_windows"], split["test_windows"]) >= 6
    assert ("leading items" in said) == (not flags)
