"""A request's cells are read as the log's were."""

import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tuner
from tests.studies import dated_events
from tuner import InputError, Study

EVENTS = pd.DataFrame(dated_events(users=40, items=30), columns=["user", "item", "time", "event", "quantity"])
DATES = pd.to_datetime(EVENTS["time"], unit="s")


def served(folder, events, keys=None, exclude_seen=False, **factor):
    """A saved and loaded model whose scores are the weights of the request's own events."""
    source = {"data": events} if hasattr(events, "columns") else {"path": str(events)}
    tables = {"events": source | (keys or {}), "split": {"exclude_seen": exclude_seen}}
    study = Study(tables | {"factors": {"own": {"kind": "history", **factor}}}, dir=folder)
    study.fit({"own": 1}).save(folder / "model")
    return tuner.load(folder / "model")


def assert_own_rows_give_the_users_lists(model, path):
    """As text, and with the types that pandas guesses."""
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter=";"))
    frame = pd.read_csv(path, sep=";")
    for user in ("u1", "u2", "u3"):
        expected = model.recommend(user=user, k=30)
        assert len({score for _, score in expected}) > 2
        assert model.recommend(history=[row for row in rows if row["user"] == user], k=30) == expected
        assert model.recommend(history=frame[frame["user"] == user], k=30) == expected


@pytest.mark.parametrize(
    ("times", "keys"),
    [
        (DATES.dt.strftime("%d.%m.%Y %H:%M"), {}),
        (DATES.dt.strftime("%m/%d/%Y %I:%M %p"), {}),
        (DATES.dt.strftime("%d %b %Y %H:%M:%S +02:00"), {}),
        (DATES.dt.strftime("%Y-%m-%d %H:%M:%S CET"), {}),
        (DATES.dt.strftime("%Y%m%d"), {}),
        (DATES.dt.strftime("%Y%m%d%H"), {"time_format": "%Y%m%d%H"}),
        (DATES.dt.strftime("%Y-%d-%m"), {"time_format": "%Y-%d-%m"}),
        ((EVENTS["time"] / 86400 + 25569).round(5), {"time_format": "excel"}),
        (EVENTS["time"] * 1000, {}),
        (EVENTS["time"].astype(str) + ",5", {}),
    ],
    ids=lambda given: str(given[0]) if len(given) > 1 else "",
)
def test_the_files_own_times_are_read(tmp_path, times, keys):
    EVENTS.assign(time=times).to_csv(path := tmp_path / "events.csv", sep=";", index=False)
    assert_own_rows_give_the_users_lists(served(tmp_path, path, keys, half_life="9d", decay=0.8), path)


@pytest.mark.parametrize(
    ("cells", "sql"),
    [
        (["1,5", "1,250", "2", "1.000,5"], "x"),
        (["1", "2", "7", ""], "coalesce(x // 2, 5)"),
        (["007", "7", "07", "007"], "length(x)"),
        (["true", "false", "TRUE", "false"], "if(x, 3, 1)"),
        (["01.02.2024", "03.01.2024", "29.04.2024", "02.02.2024"], "month(x)"),
        (["1", "2", "3", "4"], "x + hour(time)"),
    ],
)
def test_the_files_own_cells_have_their_types_in_sql(tmp_path, cells, sql):
    events = EVENTS.assign(time=DATES.dt.strftime("%d.%m.%Y %H:%M"), x=np.resize(cells, len(EVENTS)))
    events.loc[0, "x"] = "code" if "007" in cells else cells[0]  # or pandas would drop the zeros
    events.to_csv(path := tmp_path / "events.csv", sep=";", index=False)
    assert_own_rows_give_the_users_lists(served(tmp_path, path, event_weight=sql), path)


def test_the_fit_settles_what_a_request_alone_leaves_open(tmp_path):
    def events(times, prices):
        return [{"item": f"i{n}", "time": times[n], "price": prices[n]} for n in range(2)]

    log = EVENTS.assign(time=DATES.dt.strftime("%d/%m/%Y"), price="1,5")
    model = served(tmp_path, log, event_weight="price", half_life="30d")
    written = model.recommend(history=events(["01/02/2024", "02/02/2024"], ["1,250", "2"]))
    assert written == model.recommend(history=events(["2024-02-01", pd.Timestamp("2024-02-02")], [1.25, 2]))
    with pytest.raises(InputError, match=r"'soon' is not a time. Give a datetime, or \d\d/\d\d/2024"):
        model.recommend(history=[("i1", "soon")])
    with pytest.raises(InputError, match='"dear" in column price is not a number'):
        model.recommend(history=[{"item": "i1", "price": "dear"}])
    unsettled = served(tmp_path, EVENTS.assign(price=1.5), event_weight="price")
    with pytest.raises(InputError, match="decimals or thousands"):
        unsettled.recommend(history=[{"item": "i1", "price": "1,250"}])


def test_nested_rows_are_read_by_their_paths(tmp_path):
    rows = [
        {"user": user, "time": time, "properties": {"sku": item, "quantity": quantity}}
        for user, item, time, _, quantity in EVENTS.itertuples(index=False)
    ]
    model = served(
        tmp_path, pd.DataFrame(rows), {"item": "properties.sku"}, event_weight="properties.quantity"
    )
    assert model.recommend(history=[row for row in rows if row["user"] == "u1"]) == model.recommend("u1")


def test_a_condition_on_other_rows_chooses_the_log_and_leaves_a_request_alone(tmp_path):
    model = served(tmp_path, EVENTS, {"where": "count(*) OVER (PARTITION BY user) > 3 AND quantity > 0"})
    assert model.recommend(history=EVENTS[EVENTS["user"] == "u1"]) == model.recommend("u1")


def test_a_log_in_file_order_ignores_its_column_of_times_in_a_request_too(tmp_path):
    log = EVENTS.sample(frac=1, random_state=0)
    model = served(tmp_path, log, {"ordered": True}, decay=0.5)
    assert model.recommend(history=log[log["user"] == "u1"]) == model.recommend(user="u1")


@pytest.mark.parametrize(
    "factor",
    [
        {"where": "event = 'view'", "decay": 0.5},
        {"event_weight": "CASE event WHEN 'view' THEN 1 WHEN 'cart' THEN 3 ELSE 9 END"},
    ],
)
def test_a_bare_item_is_the_most_usual_kind_of_event(tmp_path, factor):
    kinds = np.resize(["view"] * 4 + ["cart"] * 3 + ["buy"] * 2, len(EVENTS))
    model = served(tmp_path, EVENTS.assign(event=kinds), exclude_seen="event = 'buy'", **factor)
    viewed = model.recommend("u1", history=[{"item": item, "event": "view"} for item in ("i20", "i21")], k=30)
    assert model.recommend("u1", history=["i20", "i21"], k=30) == viewed
    assert {"i20", "i21"} <= set(dict(viewed))


def test_a_bare_item_has_the_median_of_a_measurement(tmp_path):
    seconds = np.maximum(np.arange(len(EVENTS)) - 50, 0)
    model = served(tmp_path, EVENTS.assign(seconds=seconds), event_weight="seconds")
    usual = {"item": "i20", "seconds": np.median(seconds)}
    assert model.recommend("u1", history=["i20"], k=30) == model.recommend("u1", history=[usual], k=30)


@pytest.fixture(scope="module")
def articles(tmp_path_factory):
    """Its items are 0100 to 0119, and 120 to 129."""
    numbers = EVENTS["item"].str[1:].astype(int) + 100
    items = numbers.map(lambda number: f"0{number}" if number < 120 else str(number))
    return served(tmp_path_factory.mktemp("articles"), EVENTS.assign(item=items), event_weight="quantity")


@pytest.mark.parametrize("argument", ["exclude", "allow", "history"])
@pytest.mark.parametrize(
    "ids", [[101, 102], ["101", "new"], pd.Series([101.0, np.nan, 102.0]), pa.array([101, 102, 125])], ids=str
)
def test_ids_in_another_spelling_are_refused_with_both(articles, argument, ids):
    with pytest.raises(InputError, match=f'{argument}: the item "101" is unknown, but the model has "0101"'):
        articles.recommend(**{argument: ids})


@pytest.mark.parametrize("ids", [["new", "newer"], [101], [101, 101], [np.nan, None], []], ids=str)
def test_ids_that_may_well_be_new_are_ignored(articles, ids):
    assert articles.recommend("u1", history=ids, exclude=ids) == articles.recommend("u1")


@pytest.mark.parametrize("value", [320144663.1704246, 2.0**60, np.float32(2**25), np.inf])
def test_a_float_that_may_be_rounded_is_no_id(articles, value):
    for arguments in ({"user": value}, {"history": [value]}, {"exclude": [value]}):
        with pytest.raises(InputError, match="dtype=str"):
            articles.recommend(**arguments)
    assert articles.recommend(history=[125.0]) == articles.recommend(history=["125"])


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_forked_workers_answer_and_exit_after_the_parent_has_run_sql(articles, tmp_path):
    articles.save(tmp_path / "model")
    code = """import os, sys, tuner
model = tuner.load("model")
def ask(quantity):
    return model.recommend(history=[{"item": "125", "quantity": quantity}])[0][0]
ask(1)
for quantity in (1, 2):  # the first child runs no SQL of its own
    if not (child := os.fork()):
        sys.exit(ask(quantity) != "125")
    print(os.waitpid(child, 0)[1], ask(quantity + 2), flush=True)"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True, timeout=120)
    assert printed.split() == ["0", "125", "0", "125"]
