"""Events that carry more than a pair."""

import numpy as np
import pytest

from factors.errors import InputError
from factors.events.log import read_log
from factors.events.options import DataOptions
from factors.events.splitting import split_log
from factors.events.training import whole_log
from tests.factors.kinds.logs import all_scores, factor

SHOP = """user,item,time,event,quantity
a,x,2024-01-01,view,1
a,x,2024-01-03,buy,4
a,y,2024-01-05,view,-2
b,x,2024-01-03,view,1
b,x,2024-01-05,buy,3
b,z,2024-01-05,buy,2
"""


def scores_of(folder, kind, **options):
    (folder / "events.csv").write_text(SHOP)
    subject = factor(kind, **options)
    train = whole_log(read_log(DataOptions(events={"path": "events.csv"}), folder, subject.expressions()))
    (scores,) = all_scores(subject, train)
    return [[scores[train.user_ids.index(u), train.item_ids.index(i)] for i in "xyz"] for u in "ab"]


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("history", {}, [[2, 1, 0], [2, 0, 1]]),
        ("history", {"decay": 0.5}, [[0.75, 1, 0], [1.5, 0, 1]]),
        ("history", {"half_life": "48h"}, [[0.75, 1, 0], [1.5, 0, 1]]),
        ("history", {"where": "event = 'buy'", "event_weight": "sqrt(quantity) ^ 2"}, [[4, 0, 0], [3, 0, 2]]),
        ("popularity", {}, [[2, 1, 1]] * 2),
        ("popularity", {"decay": 0.5}, [[1.5, 1, 1]] * 2),
        ("popularity", {"event_weight": 1}, [[4, 1, 1]] * 2),
        ("popularity", {"half_life": "2d", "event_weight": "abs(quantity)"}, [[5.75, 2, 2]] * 2),
        ("user-knn", {"event_weight": "abs(quantity)"}, [[2, 0, 1], [2.5, 1, 0]]),
        ("item-knn", {"event_weight": "abs(quantity)"}, np.array([[2, 5, 5], [2, 4, 4]]) / 2**0.5),
    ],
)
def test_weights_conditions_and_the_calendar(tmp_path, kind, options, expected):
    np.testing.assert_allclose(scores_of(tmp_path, kind, **options), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"event_weight": "quantity"}, r'event_weight: "quantity" gives -2 at .*events.csv, line 4'),
        ({"event_weight": "ln(quantity)"}, "gives no number at .*line 4"),
        ({"event_weight": "'NaN'::DOUBLE"}, "gives no number at .*line 2"),
        ({"event_weight": "event"}, "is not a number"),
        ({"where": "event = 'Buy'"}, "where: \"event = 'Buy'\" matches no event"),
    ],
)
def test_bad_weights_and_conditions(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        scores_of(tmp_path, "history", **options)


@pytest.mark.parametrize("key", ["exclude_seen", "targets"])
def test_a_splits_condition_that_matches_nothing(read, key):
    with pytest.raises(InputError, match=f"split.{key}: .* matches no event"):
        read(SHOP, split={key: "event = 'cart'"})


def test_the_highest_gain_counts_and_a_gain_of_zero_is_no_target(read):
    split = {"kind": "time", "at": "2024-01-04", "gain": "greatest(quantity, 0)", "exclude_seen": False}
    folds = split_log(read(SHOP + "a,z,2024-01-05,buy,1\na,z,2024-01-04,buy,7\n", split=split))[0]
    assert sorted(sorted(fold.answers.gains.tolist()) for fold in folds.all) == [[2, 3], [7]]


@pytest.mark.parametrize("kind", ["last", "random"])
def test_the_view_before_a_purchase_stays_in_training(read, held_out, kind):
    events = [("x", 1, "view"), ("y", 1, "view"), ("x", 2, "view"), ("x", 2, "buy"), ("x", 3, "view")]
    rows = [("user", "item", "time", "event"), *((user, *event) for user in "ab" for event in events)]
    keys = {"kind": kind, "n": 1, "min_items": 1, "targets": "event = 'buy'"}
    folds, summary = split_log(read(rows, split=keys | {"exclude_seen": "event = 'buy'"}))
    assert held_out(folds) == {"a": {"x"}, "b": {"x"}}
    assert (summary.training_rows, summary.cautions()) == (6, [])
    assert folds.tune[0].requests.candidates(0).all()


def test_it_says_when_exclude_seen_removes_most_of_the_answers(read):
    rows = [(user, item, 1, "view") for user in "ab" for item in "wxy"]
    rows += [(user, item, 2, "buy") for user in "ab" for item in "xyz"]
    keys = {"kind": "time", "at": 2, "targets": "event = 'buy'"}
    _, summary = split_log(read([("user", "item", "time", "event"), *rows], split=keys))
    assert summary.cautions()[0].startswith("split.exclude_seen removed 4 of 6 held-out events")


@pytest.mark.parametrize("kind", ["time", "forward"])
def test_include_new_makes_candidates_of_items_without_events(read, kind):
    split = {"kind": kind, "exclude_seen": False} | (
        {"at": "2024-01-04"} if kind == "time" else {"window": "2d", "test_from": "2024-01-04"}
    )
    items = {"path": "items.csv", "include_new": True}
    log = read(
        SHOP + "b,y,2024-01-01,view,1\na,y,2024-01-04,view,1\n",
        {"items.csv": "item,genre\nx,a\nz,b\nfresh,a\n"},
        items=items,
        split=split,
    )
    for train in (whole_log(log), split_log(log)[0].tune[0].train):
        assert sorted(train.item_ids) == ["fresh", "x", "y", "z"] and train.allowed.all()


def test_a_given_file_that_lacks_a_column_keeps_the_weights_that_it_has(tmp_path):
    (tmp_path / "train.csv").write_text("user,item,time,play time\na,x,1,5\n")
    (tmp_path / "test.csv").write_text("user,item,play time\na,y,7\n")
    options = DataOptions(events={"path": "train.csv"}, split={"kind": "given", "test": "test.csv"})
    log = read_log(options, tmp_path, factor("history", event_weight="play_time").expressions())
    assert sorted(log.values["play_time"]) == [5, 7] and not log.notes
    log = read_log(options, tmp_path, factor("history", event_weight="2 * time").expressions())
    assert sorted(log.values["2 * time"]) == [1, 2] and "test.csv lacks a column of event_w" in log.notes[0]


def dated_history(folder, rows, kind):
    (folder / "events.csv").write_text("user,item,time\n" + "".join(f"{u},{i},{t}\n" for u, i, t in rows))
    train = whole_log(read_log(DataOptions(events={"path": "events.csv"}), folder))
    return factor(kind, half_life="1d"), train


def test_a_user_who_was_long_away_keeps_the_order_of_their_items(tmp_path):
    rows = [("a", "x", "2020-01-01"), ("a", "y", "2020-01-02"), ("b", "x", "2024-01-01")]
    subject, train = dated_history(tmp_path, [*rows, ("b", "y", "2024-01-01")], "history")
    x, y = all_scores(subject, train)[0][train.user_ids.index("a"), [*map(train.item_ids.index, "xy")]]
    assert y == 2 * x > 0


def test_a_time_beyond_the_calendar_is_still_split(tmp_path):
    rows = [(user, item, 1_700_000_000 + item) for user in "ab" for item in range(5)]
    dated_history(tmp_path, [*rows, ("a", 9, 10**15)], "history")
    _, summary = split_log(read_log(DataOptions(events={"path": "events.csv"}), tmp_path))
    assert summary.period == ["2023-11-14 22:13:20", "9999-12-31"]


def test_a_weight_column_with_a_word_in_it_gives_the_line(read):
    with pytest.raises(InputError, match=r'line 3: "N/A" in column stars is not a number'):
        read("user,item,stars\na,x,4\na,y,N/A\n", split={"gain": "stars"})
