import csv
import random
from collections import Counter, namedtuple
from datetime import date
from pathlib import Path

import pytest

from factors.data import tie_key
from factors.events.splitting import split_log
from factors.events.training import whole_log
from factors.events.writing import write_split
from factors.folds import UNKNOWN_ITEM

Event = namedtuple("Event", "user item time action")
ONLY = [f"i{n}" for n in range(10)]
AT = 5


def simulate(seed, times=range(9), rows=260):
    """Few items and few times, so repeats and ties abound."""
    rng = random.Random(seed)
    return [
        Event(
            f"u{int(40 * rng.random() ** 2)}", f"i{rng.randrange(12)}", rng.choice(times), rng.choice("bbv")
        )
        for _ in range(rows)
    ]


def table(events):
    return [Event._fields, *events]


def slow_cut(events, later, kind, n, exclude_seen, drawn_items):
    """One user's training events and held-out items, sentence by sentence."""

    def holdable(event, among):
        is_first = event.time == min(other.time for other in among if other.item == event.item)
        return event.action == "b" and event.item in ONLY and (is_first or not exclude_seen)

    if kind == "given":
        seen = {event.item for event in events} if exclude_seen else set()
        return events, {event.item for event in later if holdable(event, later)} - seen
    times = {
        event.item: event.time for event in sorted(events, key=lambda e: e.time) if holdable(event, events)
    }
    if kind == "random":
        items = drawn_items or set(list(times)[:n])
        assert items <= set(times) and len(items) == min(n, len(times))
        return [event for event in events if event.item not in items], items
    start = AT if kind == "time" else min(sorted(times.values())[-n:], default=99)
    return [event for event in events if event.time < start], {
        i for i, time in times.items() if time >= start
    }


def slow_ages(events):
    latest = {(event.user, event.item): event.time for event in sorted(events, key=lambda e: e.time)}
    return {
        (user, item): len({other for (owner, _), other in latest.items() if owner == user and other > time})
        for (user, item), time in latest.items()
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("exclude_seen", [True, False])
@pytest.mark.parametrize("kind", ["last", "random", "time", "given"])
def test_splits_equal_the_slow_reading(read, ages, held_out, kind, exclude_seen, seed):
    events, later = simulate(seed), simulate(seed + 100, rows=90) if kind == "given" else []
    n, min_items = seed + 1, 4 - seed
    options = {"kind": kind, "n": n, "min_items": min_items, "exclude_seen": exclude_seen, "seed": seed}
    options |= {"targets": "action = 'b'", "tune_users": 5, "test_users": 6}
    options |= {"time": {"at": AT}, "given": {"test": "test.csv"}}.get(kind, {})
    files = {"only.txt": "\n".join(ONLY), "test.csv": table(later)}
    log = read(table(events), files, items={"only": "only.txt"}, split=options)
    folds, summary = split_log(log)
    found = held_out(folds)

    training, eligible, cuts_everyone = [], {}, kind in ("time", "given")
    for user in {event.user for event in events + later}:
        own, own_later = ([event for event in file if event.user == user] for file in (events, later))
        kept, items = slow_cut(own, own_later, kind, n, exclude_seen, found.get(user))
        if kept and items and (cuts_everyone or len({event.item for event in own}) >= min_items):
            eligible[user] = items
        training += kept if cuts_everyone or user in found else own

    assert (len(folds.tune[0].requests.rows), len(folds.test[0].requests.rows), len(found)) == (5, 6, 11)
    known = training if cuts_everyone else events  # nothing after a cut in time adds an item or a user
    catalogue = {event.item for event in known}
    assert found == {user: {item if item in catalogue else None for item in eligible[user]} for user in found}
    assert ages(folds.tune[0].train) == slow_ages(training)
    assert ages(whole_log(log)) == slow_ages(events + later)
    assert summary.users_left_out["not_drawn"] == len(eligible) - 11
    assert sum(summary.users_left_out.values()) + 11 == summary.users
    assert summary.training_rows == len(training)
    assert folds.tune[0].train.item_ids == sorted(catalogue, key=tie_key)
    assert folds.tune[0].train.user_ids == sorted({event.user for event in known}, key=tie_key)
    assert folds.tune[0].train.allowed.tolist() == [item in ONLY for item in folds.tune[0].train.item_ids]
    assert (
        folds.tune[0].train.matrix.has_canonical_format
        and folds.tune[0].train.histories.exclude_seen == exclude_seen
    )


@pytest.mark.parametrize(
    "header", ["", "user\tactivity\tname\ttime\n", "userId\tActivity\tname\tPOSIX_time\n"]
)
def test_the_organisers_example(read, ages, held_out, header):
    history = [("ADD_FAVORITE", "max")]
    history += [
        ("ENTER_SEARCH", name) for name in ["carsten", "jan", "Carsten", "stephan", "andreas", "alromano"]
    ]
    history += [
        ("LINK_SEARCH", "carsten"),
        *(("ENTER_SEARCH", name) for name in ["andreas", "ROBERT", "max"]),
    ]
    history += [("LINK_SEARCH", "oscar"), ("NAME_DETAILS", "oscar")]
    rows = [
        f"{u}\t{did}\t{name}\t{1361099013 + n}0\n" for u in (23, 24) for n, (did, name) in enumerate(history)
    ]
    log = read(
        header + "".join(rows),
        {
            "names.txt": "Max\r\nCarsten\r\nJan\r\nStephan\r\nAndreas\r\nRobert\r\nOscar\r\n".encode(
                "utf-8-sig"
            )
        },
        options={"columns": ["user", "activity", "name", "time"], "item": "name"},
        items={"only": "names.txt", "fold_case": True},
        split={"targets": "activity = 'ENTER_SEARCH'"},
    )
    folds, summary = split_log(log)
    assert held_out(folds) == {"23": {"andreas", "robert"}, "24": {"andreas", "robert"}}
    assert (summary.rows, summary.training_rows) == (26, 10)
    own = {item: age for (user, item), age in ages(folds.tune[0].train).items() if user == "23"}
    assert own == {"stephan": 0, "carsten": 1, "jan": 2, "max": 3}
    assert {"Robert", "Carsten", "alromano"} < set(log.item_labels(log.item_ids))


@pytest.mark.parametrize("columns, kind", [(3, "last"), (3, "random"), (2, None)])
def test_row_order_changes_nothing(read, held_out, columns, kind):
    events, results = simulate(0), []
    for _ in range(2):
        random.Random(1).shuffle(events)
        folds, summary = split_log(read([row[:columns] for row in table(events)], split={"kind": kind}))
        results.append(
            (folds.tune[0].train.fingerprint, held_out(folds, ["tune"]), held_out(folds, ["test"]), summary)
        )
    assert results[0] == results[1]
    assert summary.kind == (kind or "random") and (folds.tune[0].train.histories.age is None) == (
        columns == 2
    )


def test_rows_with_no_user_or_item_are_counted(read):
    events = "user,item,time\n,x,1\n ,,\na,,\n,,3\n" + "a,x,1\na,y,2\nb,x,1\nb,y,2\nc,x,1\n"
    _, summary = split_log(read(events, split={"n": 1, "min_items": 2}))
    assert summary.lines() == [
        "Read 8 rows: 3 users and 2 items.",
        "Rows left out: 2 with no user, 1 with no item.",
        "Users not evaluated: 1 with fewer items than split.min_items.",
        'Split "last": 3 training rows; 1 tuning users and 1 test users, with 2 held-out items.',
        'The split is not "forward", because the times are not dates or epoch values.',
    ]
    assert summary.as_json()["rows_left_out"] == {"no_user": 2, "no_item": 1, "after_cut": 0}


def test_ordered_takes_the_rows_order_as_time(read, ages, held_out):
    log = read(
        "user,item\na,z\nb,x\na,y\na,x\nb,y\n", options={"ordered": True}, split={"n": 1, "min_items": 2}
    )
    folds, _ = split_log(log)
    assert held_out(folds) == {"a": {"x"}, "b": {"y"}}
    assert ages(folds.tune[0].train) == {("a", "z"): 1, ("a", "y"): 0, ("b", "x"): 0}


@pytest.mark.parametrize("ordered", [True, False])
def test_a_test_file_with_no_times_comes_last(read, ages, ordered):
    events = "user,item\na,x\na,y\n" if ordered else "user,item,time\na,x,2024-01-01\na,y,2024-01-02\n"
    split = {"kind": "given", "test": "test.csv"}
    log = read(events, {"test.csv": "item;user\nz;a\n"}, options={"ordered": ordered}, split=split)
    assert ages(whole_log(log)) == {("a", "x"): 2, ("a", "y"): 1, ("a", "z"): 0}


@pytest.mark.parametrize("kind", ["last", "random"])
def test_the_test_users_items_do_not_reach_the_tuning_users(read, held_out, kind):
    events = simulate(0)
    folds, _ = split_log(read(table(events), split={"kind": kind}))
    secret = held_out(folds, ["test"])
    swapped = [e._replace(item=f"new {e.item}") if e.item in secret.get(e.user, ()) else e for e in events]
    other, _ = split_log(read(table(swapped), split={"kind": kind}))
    assert held_out(other, ["test"]) != secret
    assert held_out(other, ["tune"]) == held_out(folds, ["tune"])


@pytest.mark.parametrize("kind", ["time", "given"])
def test_later_events_change_neither_the_catalogue_nor_the_outliers(read, held_out, kind):
    past = [(f"u{user}", f"i{(user + n) % 40}", n) for user in range(200) for n in range(3)]
    past += [("crawler", f"old{n}", 1) for n in range(3000)]
    future = [(f"u{user}", f"i{(user + 3) % 40}", AT) for user in range(200)]
    binge = [("u0", f"{age}{n}", AT + 1) for age in ("old", "new") for n in range(1500)]

    def split(later):
        header = [("user", "item", "time")]
        if kind == "time":
            return split_log(read(header + past + later, split={"kind": kind, "at": AT}))
        files = {"test.csv": header + later}
        return split_log(read(header + past, files, split={"kind": kind, "test": "test.csv"}))

    (calm, calm_summary), (busy, busy_summary) = split(future), split(future + binge)
    assert list(calm_summary.outliers) == list(busy_summary.outliers) == ["crawler"]
    assert set(busy.tune[0].train.item_ids) == {f"i{n}" for n in range(40)}
    assert busy.tune[0].train.fingerprint == calm.tune[0].train.fingerprint
    assert held_out(busy) == held_out(calm) | {"u0": {"i3", None}}
    assert sum(int((fold.answers.items == UNKNOWN_ITEM).sum()) for fold in busy.all) == len(binge)


def test_the_seed_draws_users_and_items_evenly(read, held_out):
    events = [("user", "item"), *((user, item) for user in range(1000) for item in "abcde")]
    first, second = (split_log(read(events, split={"seed": seed, "n": 1}))[0] for seed in (0, 1))
    assert 200 < len(held_out(first, ["tune"]).keys() & held_out(second, ["tune"]).keys()) < 300
    pairs, other_pairs = ({(u, item) for u, (item,) in held_out(one).items()} for one in (first, second))
    assert 150 < len(pairs & other_pairs) < 250
    assert all(150 < count < 250 for count in Counter(item for _, item in pairs).values())


@pytest.mark.parametrize(
    "users, given, expected",
    [
        (7, {}, (3, 4)),
        (7, {"tune_users": 1}, (1, 6)),
        (7, {"test_users": 5}, (2, 5)),
        (26_000, {}, (5000, 20_000)),
    ],
)
def test_default_group_sizes(read, users, given, expected):
    events = [("user", "item"), *((user, item) for user in range(users) for item in "ab")]
    folds, _ = split_log(read(events, split={"n": 1, "min_items": 2} | given))
    assert (len(folds.tune[0].requests.rows), len(folds.test[0].requests.rows)) == expected


@pytest.mark.parametrize("at", [date(2024, 1, 2), "2024-01-02T01:00+01:00", 1704153600, "1704153600000"])
@pytest.mark.parametrize(
    "times",
    [("2024-01-01 23:59:59", "2024-01-02"), (17041535990, 17041536000), (1704153599999, 1704153600000)],
)
def test_at_may_be_a_date_or_an_epoch_value(read, held_out, at, times):
    events = [("user", "item", "time"), *((user, n, time) for user in "ab" for n, time in enumerate(times))]
    events.append(("c", 1, times[0]))  # This puts the later item in the catalogue.
    folds, _ = split_log(read(events, split={"kind": "time", "at": at}))
    assert held_out(folds) == {"a": {"1"}, "b": {"1"}}


def test_extra_users_get_attributes_and_change_no_draw(read, ages, held_out, named):
    log = read(table(simulate(0)), {"users.csv": "user,land\nu0,DE\nnew,FR\n"}, users={"path": "users.csv"})
    (plain, summary), (extended, same) = split_log(log), split_log(log, ["new", "u0", "other", "new"])
    assert held_out(extended, ["tune"]) == held_out(plain, ["tune"]) and summary == same
    assert ages(extended.tune[0].train) == ages(plain.tune[0].train)
    for train in (extended.tune[0].train, whole_log(log, ["new", "other"])):
        assert train.user_ids == sorted([*plain.tune[0].train.user_ids, "new", "other"], key=tie_key)
        assert named(train.user_ids, train.user_attributes["land"]) == {"u0": "DE", "new": "FR"}


def test_the_written_split_is_the_split(read, ages, held_out, tmp_path):
    odd = {"i0": "007", "i1": "=1+1", "i2": '"a,""b"""', "i3": "NA"}
    events = [e._replace(item=odd.get(e.item, e.item), time=f"2024-01-0{e.time + 1}") for e in simulate(0)]
    log = read(table(events))
    folds, _ = split_log(log)
    write_split(log, tmp_path / "out", Path)

    def written(item):
        return "'=1+1" if item == "=1+1" else item  # A spreadsheet would run it.

    for group in ("tune", "test"):
        header, *rows = csv.reader((tmp_path / "out" / f"{group}.csv").read_text().splitlines())
        assert header == ["user", "item"]
        answers = held_out(folds, [group])
        assert sorted(rows) == sorted([user, written(item)] for user in answers for item in answers[user])
    again = whole_log(read(None, options={"path": "out/train.csv"}))
    assert ages(again) == {(u, written(i)): age for (u, i), age in ages(folds.tune[0].train).items()}
    assert {"007", "'=1+1", 'a,"b"', "NA"} < set(again.item_ids)


def test_citeulike_has_its_published_test_users(read, shared_data):
    folder = shared_data / "citeulike-a"
    given = {"kind": "given", "test": str(folder / "test.csv.gz")}
    folds, summary = split_log(read(None, options={"path": str(folder / "train.csv.gz")}, split=given))
    assert (summary.users, summary.items) == (5551, 16980)
    assert folds.tune[0].train.matrix.shape == (5551, 11949)  # The other items are only in the test file.
    assert len(folds.tune[0].requests.rows) + len(folds.test[0].requests.rows) == 5139
