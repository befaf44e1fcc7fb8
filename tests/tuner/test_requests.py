"""Studies that predict the next event, or what goes with an item."""

import json
import random

import numpy as np
import pandas as pd
import pytest

import tuner
from factors.kinds import KINDS
from tests.factors.kinds.logs import OPTIONS
from tests.studies import DAY, NEW_YEAR, Study, call_command, dated_events
from tuner import InputError
from tuner.spec.blend import resolve_blend

COLUMNS = ["user", "item", "time", "event", "quantity"]
CUT = NEW_YEAR + 60 * DAY
WINDOWS = {"window": "7d", "test_from": CUT}
FACTORS = {
    "hot": {"kind": "popularity", "half_life": "3d"},
    "next": {"kind": "transitions", "half_life": "2d", "event_weight": "quantity"},
    "ucf": {"kind": "user-knn", "neighbors": 20},
    "own": {"kind": "history", "where": "event = 'view'", "decay": 0.5},
}
WEIGHTS = dict.fromkeys(FACTORS, 1)


def clicks(**options):
    """Times are whole days, so that some moments hold several events."""
    rows = [(u, i, time - time % DAY, *rest) for u, i, time, *rest in dated_events(**options)]
    return pd.DataFrame(rows, columns=COLUMNS).sort_values("time", kind="stable", ignore_index=True)


def orders(count=1500):
    draw, rows = random.Random(0), []
    for order in range(count):
        aisle, time = draw.randrange(12), NEW_YEAR + order * 67 * DAY // count
        items = {
            aisle + 12 * draw.randrange(5) if draw.random() < 0.8 else draw.randrange(order // 20 + 1)
            for _ in range(draw.randint(1, 5))
        }
        rows += [(f"o{order}", f"i{item}", time, "buy", 1 + item % 2) for item in sorted(items)]
    return pd.DataFrame(rows, columns=COLUMNS)


def sessions(count=2500):
    """Short visits that walk along the items, and often stay on one."""
    draw, rows = random.Random(0), []
    for visit in range(count):
        item, start = draw.randrange(90), NEW_YEAR + visit * 20 * DAY // count
        for click in range(draw.randint(1, 6)):
            rows.append((f"s{visit}", f"i{item}", start + 40 * click))
            item = (item + draw.choice([0, 0, 1, 1, 2, 5, draw.randrange(90)])) % 90
    return pd.DataFrame(rows, columns=COLUMNS[:3])


def study_of(events, folder, factors=FACTORS, table=(), **split):
    keys = {"metric": "ndcg@10", "factors": factors, "split": split, "search": {"trials": 24}}
    return Study(keys | {"events": {"data": events, **dict(table)}}, dir=folder)


def scored_ranks(study, weights):
    """For each test request, its answers' ranks in order. An item that no list can hold has none."""
    (found,) = study.measure(resolve_blend(study.file.factors, weights, {}), ["test"])
    spans = map(found.answers.span, range(len(found.answers)))
    return [sorted(rank for rank in found.ranks[span].tolist() if rank < 10**6) for span in spans]


def served_ranks(model, answers, **request):
    listed = [item for item, _ in model.recommend(k=10**6, **request)]
    return [rank for rank, item in enumerate(listed) if item in answers]


def next_requests(events, is_later, is_asked, exclude_seen=True, exclude_current=False):
    """The slow reading: each moment's user, the events since the cut, and the answers."""
    for user, own in events.assign(later=is_later, asked=is_asked).groupby("user"):
        for time, now in own[own.asked].groupby("time"):
            before = own[own.time < time]
            seen = before if exclude_seen is True else before[(before.event == "buy") & bool(exclude_seen)]
            current = before[(before.time == before.time.max()) & exclude_current]
            if (answers := set(now.item) - {*seen.item, *current.item}) and len(before):
                yield user, before[before.later][COLUMNS], answers


@pytest.mark.parametrize(
    "keys",
    [{}, {"exclude_seen": "event = 'buy'"}, {"exclude_seen": False, "exclude_current": True}],
    ids=["new items", "until bought", "no re-clicks"],
)
def test_the_served_model_gives_the_lists_that_were_scored_for_next(tmp_path, keys):
    events = clicks(users=200)
    study = study_of(events, tmp_path, predict="next", **WINDOWS, **keys)
    study_of(events[events.time < CUT], tmp_path, predict="next", **keys).fit(WEIGHTS).save(
        tmp_path / "model"
    )
    model, is_later = tuner.load(tmp_path / "model"), events.time >= CUT
    requests = list(next_requests(events, is_later, is_later & (events.time < CUT + 7 * DAY), **keys))
    served = [served_ranks(model, answers, user=user, history=since) for user, since, answers in requests]
    assert sorted(scored_ranks(study, WEIGHTS)) == sorted(served)
    assert study.summary.test_users == len(requests) > 200
    assert any(user not in set(events.user[~is_later]) for user, _, _ in requests)


@pytest.mark.parametrize("kind", sorted(OPTIONS.keys() - {"scores", "affinity", "queues"}))
def test_every_kind_scores_a_live_history_as_it_serves_it(tmp_path, kind):
    events = clicks(users=80)
    options = {key: value[0] if isinstance(value, list) else value for key, value in OPTIONS[kind].items()}
    options.pop("by", None)
    options |= {"half_life": "5d"} if "half_life" in KINDS[kind].model_fields else {}
    factors, weights = {"hot": FACTORS["hot"], "it": {"kind": kind, **options}}, {"hot": 1, "it": 3}
    study = study_of(events, tmp_path, factors, predict="next", **WINDOWS)
    model, is_later = study_of(events[events.time < CUT], tmp_path, factors).fit(weights), events.time >= CUT
    requests = next_requests(events, is_later, is_later & (events.time < CUT + 7 * DAY))
    served = [served_ranks(model, answers, user=user, history=since) for user, since, answers in requests]
    assert sorted(scored_ranks(study, weights)) == sorted(served)


def test_without_dates_the_last_users_are_held_out_and_replayed(tmp_path):
    events = sessions(400).assign(event="view", quantity=1, time=lambda rows: rows.index)
    factors, table = {"pop": {"kind": "popularity"}, "next": {"kind": "transitions"}}, {"ordered": True}
    undated, weights = events.drop(columns="time"), {"pop": 1, "next": 4}
    study = study_of(undated, tmp_path, factors, table, predict="next", exclude_seen=False)
    is_later = events.user.str[1:].astype(int) >= 360
    model = study_of(undated[~is_later], tmp_path, factors, table, exclude_seen=False).fit(weights)
    requests = next_requests(events, is_later, is_later, exclude_seen=False)
    served = [served_ranks(model, answers, history=list(since.item)) for _, since, answers in requests]
    assert study.summary.kind == "users" and sorted(scored_ranks(study, weights)) == sorted(served)
    assert set(study.folds.tune[0].train.user_ids) == {f"s{visit}" for visit in range(320)}
    assert len(study.folds.test[0].newcomers.requests) == 40


@pytest.mark.parametrize("seed", range(3))
def test_no_later_event_and_no_other_users_changes_a_requests_ranks(tmp_path, seed):
    events, draw = clicks(users=150), np.random.default_rng(seed)
    moment, users = CUT + 4 * DAY, [f"u{n}" for n in range(seed, 150, 3)]

    def ranks_until_the_moment(events):
        study = study_of(events, tmp_path, predict="next", exclude_seen=False, **WINDOWS)
        (ranks,), (fold,) = (
            study.measure(resolve_blend(study.file.factors, WEIGHTS, {}), ["test"]),
            study.folds.test,
        )
        found = {}
        for n, (user, step) in enumerate(zip(ranks.answers.users, fold.requests.moments, strict=True)):
            if study.log.user_ids[user] in users and study.log.seconds[step] <= moment:
                for item, rank in zip(fold.answers.of(n), ranks.ranks[fold.answers.span(n)], strict=True):
                    found[study.log.user_ids[user], study.log.seconds[step], item] = rank
        return found

    is_free = (events.time > moment) | ((events.time >= CUT) & ~events.user.isin(users))
    changed = events.assign(item=events.item.mask(is_free, draw.permutation(events.item.to_numpy())))
    at_the_moment = events[(events.time == moment) & events.user.isin(users)].assign(item="i40", quantity=9)
    before, after = map(ranks_until_the_moment, (events, pd.concat([changed, at_the_moment])))
    assert len(before) > 30 and before.items() <= after.items()


def test_a_cut_in_time_keeps_each_users_requests_on_one_side(tmp_path):
    study = study_of(clicks(), tmp_path, predict="next", kind="time", at=CUT, tune_users=150)
    tune, test = (study.folds.answers(phase) for phase in ("tune", "test"))
    assert len(tune) == 150 < len(test) and set(tune.users).isdisjoint(test.users)


def test_the_served_model_gives_the_shelves_that_were_scored(tmp_path):
    events = orders()
    factors = {"hot": FACTORS["hot"], "icf": {"kind": "item-knn", "event_weight": "quantity"}}
    weights, earlier = {"hot": 1, "icf": 5}, events[events.time < CUT]
    study = study_of(events, tmp_path, factors, predict="together", **WINDOWS)
    fitted = study_of(earlier, tmp_path, factors, predict="together")
    model = fitted.fit(weights)
    later = [set(items) for _, items in events[events.time >= CUT].groupby("user").item]
    served = [
        served_ranks(model, items - {i}, history=[i]) for items in later if len(items) > 1 for i in items
    ]
    assert sorted(scored_ranks(study, weights)) == sorted(served) and len(served) > 300

    shelves = fitted.recommend(weights, k=4)
    assert list(shelves.columns) == ["anchor", "item", "rank", "score"]
    assert set(shelves.anchor) == set(earlier.item)
    for anchor, shelf in shelves.groupby("anchor"):
        assert list(zip(shelf.item, shelf.score, strict=True)) == model.recommend(history=[anchor], k=4)
    done = fitted.recommend(weights, tmp_path / "shelves.csv", users=["i3", "gone"])
    assert done.remarks()[0] == 'Items not in the events: 1, such as "gone".'


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sessions")
    factors = {
        "hot": FACTORS["hot"],
        "next": {"kind": "transitions", "decay": 0.3},
        "own": {"kind": "history", "decay": 0.3},
    }
    keys = {"predict": "next", "exclude_seen": False, "window": "3d"}
    study = study_of(sessions(), folder, factors, **keys, test_from=NEW_YEAR + 17 * DAY)
    return study, study.run(workers=1), factors, keys


def test_the_report_tells_reclicks_apart(visits, tmp_path):
    study, report, _, _ = visits
    events = sessions()
    is_reclick = (events.item == events.groupby("user").item.shift())[events.time >= NEW_YEAR + 17 * DAY]
    segments = report.as_json()["segments"]
    assert segments["reclicks"]["users"] == is_reclick.sum()
    assert segments["reclicks"]["users"] + segments["without_reclicks"]["users"] == study.summary.test_users
    assert segments["new_users"]["users"] > 300
    assert "test requests" in report.verdict()[0] and "exclude_current = true" in " ".join(report.verdict())
    study.report(html=tmp_path / "report.html")
    assert "re-clicks of the current item" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_adaptive_blend_of_a_live_page_is_served_as_it_was_scored(visits, tmp_path):
    study, report, factors, keys = visits
    assert report.adaptive.weight_set.adaptive.reads_idle_time
    events = sessions().assign(event="view", quantity=1)
    is_later = events.time >= NEW_YEAR + 17 * DAY
    model = study_of(events[~is_later], tmp_path, factors, **keys).fit(report.adaptive)
    requests = next_requests(events, is_later, is_later, exclude_seen=False)
    served = [served_ranks(model, answers, user=user, history=since) for user, since, answers in requests]
    assert sorted(scored_ranks(study, report.adaptive)) == sorted(served)


@pytest.mark.parametrize("name", ["weights.json", "weights.csv"])
def test_an_export_and_its_model_record_the_requests(visits, tmp_path, name):
    study, _, factors, _ = visits
    export = study.export(tmp_path / name)
    assert (export["format"], export["predict"], export["window"]) == (3, "next", "3d")
    study_of(sessions(), tmp_path, factors).fit(tmp_path / name).save(tmp_path / "model")
    model = tuner.load(tmp_path / "model")
    assert (model.predict, model.window) == ("next", "3d")


def test_check_asks_the_same_kind_of_request(visits):
    study, report, _, _ = visits
    checked = study.check(report.best, since="2024-01-18", workers=1)
    assert (checked.noun, checked.users, checked.advice) == ("request", study.summary.test_users, "keep")


def test_idle_time_tells_the_adaptive_blend_when_a_sequel_is_likely(tmp_path):
    """Users who have just acted take a sequel. Those who were away take what is popular."""
    draw, rows = random.Random(0), []
    for user in range(1500):
        for day in sorted(draw.sample(range(40), 4)):
            item = min(draw.randrange(60), draw.randrange(60), draw.randrange(60))
            sequel = (item + draw.choice([7, 19, 31])) % 60
            rows += [
                (f"u{user}", f"i{i}", NEW_YEAR + day * DAY + n * 60) for n, i in enumerate([item, sequel])
            ]
    factors = {"pop": {"kind": "popularity"}, "next": {"kind": "transitions", "decay": 0.0, "window": 1}}
    events = pd.DataFrame(rows, columns=COLUMNS[:3])
    report = study_of(events, tmp_path, factors, predict="next", window="5d", exclude_seen=False).run(
        workers=1
    )
    by_idle_time = np.array(report.adaptive.weight_set.adaptive.evidence)[:, -1]
    assert report.recommended is report.adaptive and by_idle_time[:2].sum() < 0 < by_idle_time[2:].sum()


@pytest.mark.parametrize(
    ("events", "keys", "message"),
    [
        (orders(50).drop(columns="time"), {"window": "1d"}, "split.window needs dates or epoch values"),
        (orders(50).drop(columns="time"), {"predict": "next"}, 'needs a time order, and .* no column "time"'),
        (orders(50), {"predict": "next"}, 'all its events at one time. .* predict = "together"'),
        (orders(50).drop_duplicates("user"), {"predict": "together"}, 'every "user" in .* has only one'),
        (orders(50), {"predict": "together", "exclude_seen": False}, "never on its own shelf"),
        (orders(50), {"predict": "next", "kind": "last"}, 'only for predict = "window"'),
        (orders(50), {"kind": "users"}, 'Set predict = "next" or "together"'),
        (orders(50), {"exclude_current": True}, 'only for predict = "next"'),
    ],
)
def test_a_log_or_a_key_that_does_not_suit_the_prediction(tmp_path, events, keys, message):
    with pytest.raises(InputError, match=message):
        study_of(events, tmp_path, {"pop": {"kind": "popularity"}}, **keys).run(workers=1)


@pytest.mark.parametrize(
    ("events", "flags", "predict"),
    [
        (orders(), [], "together"),
        (sessions(), [], "next"),
        (sessions().drop(columns="time"), ["--ordered"], "next"),
        (clicks(), [], "window"),
        (clicks(), ["--predict", "next"], "next"),
        (orders().drop(columns="time"), ["--predict", "together"], "together"),
    ],
)
def test_init_recognises_orders_and_sessions(tmp_path, capsys, events, flags, predict):
    events.to_csv(tmp_path / "events.csv", index=False)
    found = call_command(
        capsys, "init", tmp_path / "events.csv", "-o", tmp_path / "study.toml", *flags, "--json"
    )
    assert f'(predict = "{predict}")' in " ".join(json.loads(found.stdout)["findings"])
    study = Study(tmp_path / "study.toml")
    assert study.summary.predict == predict and study.summary.test_users > 100 and study.factors


def test_propose_takes_the_prediction_and_says_when_the_log_cannot_give_it():
    assert Study.propose(clicks(), predict="next").file.split.predict == "next"
    with pytest.raises(InputError, match="needs a time order"):
        Study.propose(orders(), predict="next")
    with pytest.raises(InputError, match='Give "window", "next" or "together"'):
        Study.propose(orders(), predict="soon")


@pytest.mark.parametrize(("predict", "make"), [("next", sessions), ("together", orders)])
def test_a_given_file_may_hold_only_new_users(tmp_path, predict, make):
    events, factors = make(300), {"knn": {"kind": "item-knn"}}
    is_later = events.user.str[1:].astype(int) >= 200
    split = {"predict": predict, "kind": "given", "test": tmp_path / "test.csv"}
    events[is_later].to_csv(split["test"], index=False)
    assert study_of(events[~is_later], tmp_path, factors, **split).evaluate({"knn": 1}).metrics["ndcg@10"] > 0
    events.assign(user=events.user.str.upper()).to_csv(split["test"], index=False)
    with pytest.raises(InputError, match="write them alike"):
        study_of(events[~is_later], tmp_path, factors, **split).evaluate({"knn": 1})
