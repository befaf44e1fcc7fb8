import random

import numpy as np
import pytest

from factors.errors import InputError
from factors.events.splitting import split_log
from factors.folds import UNKNOWN_ITEM, Requests
from factors.kinds import KINDS
from tests.factors.kinds.logs import OPTIONS, all_scores, factor
from tests.studies import DAY, NEW_YEAR, dated_events

HEADER = ("user", "item", "time", "event", "quantity")
ROWS = dated_events(users=150, items=40)
WINDOWS = {"kind": "forward", "window": "1w", "test_from": "2024-02-26"}
CUTS = {"tune": NEW_YEAR + 49 * DAY, "test": NEW_YEAR + 56 * DAY}


def pairs_of(fold):
    train = fold.train
    return {
        (train.user_ids[user], train.item_ids[item])
        for n, user in enumerate(fold.requests.rows)
        for item in fold.answers.of(n)
        if item != UNKNOWN_ITEM
    }


@pytest.mark.parametrize("exclude_seen", [True, False, "event = 'buy'"])
@pytest.mark.parametrize("name", CUTS)
def test_each_window_equals_the_slow_reading(read, ages, name, exclude_seen):
    folds, _ = split_log(read([HEADER, *ROWS], split=WINDOWS | {"exclude_seen": exclude_seen}))
    (fold,), cut = folds.of(name), CUTS[name]
    before = [row for row in ROWS if row[2] < cut]
    users, items = ({row[side] for row in before} for side in (0, 1))
    ruled_out = {row[:2] for row in before if exclude_seen is True or (exclude_seen and row[3] == "buy")}
    wanted = {row[:2] for row in ROWS if cut <= row[2] < cut + 7 * DAY} - ruled_out

    assert ages(fold.train).keys() == {row[:2] for row in before}
    assert (set(fold.train.user_ids), set(fold.train.item_ids)) == (users, items)
    assert pairs_of(fold) == {(user, item) for user, item in wanted if user in users and item in items}
    assert len(fold.answers.items) == sum(user in users for user, _ in wanted) > len(pairs_of(fold))
    assert len(fold.newcomers.answers.items) == sum(user not in users for user, _ in wanted) > 0
    everyone = Requests.of(fold.train.histories, fold.train.allowed)
    for n, user in enumerate(fold.train.user_ids):
        gone = np.flatnonzero(~everyone.candidates(n))
        assert {fold.train.item_ids[item] for item in gone} == {i for u, i in ruled_out if u == user}


@pytest.mark.parametrize("name", CUTS)
def test_nothing_after_a_cut_changes_a_score_or_a_candidate(read, name):
    def trained(seed):
        draw, later = random.Random(seed), [row for row in ROWS if row[2] >= CUTS[name]]
        later = [
            (u, draw.choice([i, f"new{seed}", "i3"]), t, e, draw.randint(1, 9)) for u, i, t, e, _ in later
        ]
        later = draw.sample(later, len(later) - 40) + [
            (f"x{seed}{n}", "i1", CUTS[name] + 900 * n, "buy", 1) for n in range(200 * seed)
        ]
        rows = [row for row in ROWS if row[2] < CUTS[name]] + later
        derive = {"colour": "quantity % 2", "tags": "event"}
        tables = {"users": {"path": "events.csv", "derive": {"country": "event"}}}
        tables["items"] = {"path": "events.csv", "derive": derive}
        return split_log(read([HEADER, *rows], split=WINDOWS, **tables))[0].of(name)[0].train

    one, other = trained(0), trained(1)
    assert one.fingerprint == other.fingerprint and one.histories.fingerprint == other.histories.fingerprint
    for kind in OPTIONS.keys() - {"scores"}:
        faded = {"half_life": "5d"} if "half_life" in KINDS[kind].model_fields else {}
        subject = factor(kind, **OPTIONS[kind] | faded)
        np.testing.assert_array_equal(all_scores(subject, one), all_scores(subject, other), err_msg=kind)


@pytest.mark.parametrize(
    ("rows", "keys", "kind", "reason"),
    [
        (dated_events(), {}, "forward", None),
        (dated_events(), {"n": 1}, "last", "split.n is set"),
        (dated_events(users=40), {}, "last", "a window would hold fewer than 50 known users"),
        (
            [(u, i, t - NEW_YEAR, *rest) for u, i, t, *rest in ROWS],
            {},
            "last",
            "the times are not dates or epoch values",
        ),
    ],
)
def test_forward_is_the_default_where_the_log_allows_it(read, rows, keys, kind, reason):
    folds, summary = split_log(read([HEADER, *rows], split=keys))
    assert (summary.kind, summary.why_not_forward, folds.refits_for_test) == (kind, reason, kind == "forward")


def test_the_default_windows_are_the_longest_within_15_percent_and_can_be_written_down(read):
    rows = dated_events()
    folds, summary = split_log(read([HEADER, *rows]))
    in_5_days, in_7_days = (
        np.mean([row[2] > NEW_YEAR + (70 - days) * DAY for row in rows]) for days in (5, 7)
    )
    assert summary.windows["window"] == "5d" and in_5_days < 0.15 < in_7_days
    written = {key: summary.windows[key] for key in ("window", "test_from")}
    assert split_log(read([HEADER, *rows], split=written))[0].fingerprint == folds.fingerprint


def test_a_given_tuning_file_trains_for_the_test(read, ages):
    files = {"valid.csv": "user,item\na,y\nb,x\n", "test.csv": "user,item\na,z\nb,z\nb,x\nc,x\n"}
    given = {"kind": "given", "tune": "valid.csv", "test": "test.csv"}
    folds, _ = split_log(read("user,item\na,x\nb,y\nd,z\n", files, split=given))
    assert (pairs_of(folds.tune[0]), pairs_of(folds.test[0])) == (
        {("a", "y"), ("b", "x")},
        {("a", "z"), ("b", "z")},
    )
    assert ages(folds.test[0].train).keys() - ages(folds.tune[0].train).keys() == pairs_of(folds.tune[0])
    assert folds.test[0].newcomers.requests.rows.tolist() == [-1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"window": "52w"}, "split.window: with 52w to tune on .* run from 2024-01-01"),
        ({"test_from": "2030-01-01"}, "split.test_from: 2030-01-01 does not divide the events"),
        ({"kind": "forward", "targets": "time < 1704153600"}, "nobody can be evaluated in the tuning window"),
    ],
)
def test_windows_that_hold_nothing(read, keys, message):
    with pytest.raises(InputError, match=message):
        split_log(read([HEADER, *ROWS], split=keys))
