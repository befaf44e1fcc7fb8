import sys

import pytest

from factors.errors import InputError
from factors.inputs import gender
from factors.inputs.splitting import split_log, whole_log

SHOP = """user,item,time,Quantity,zip,gift,shipped
007,a,01.03.2024,10,01067,true,2024-03-05
7,b,02.01.2024,9,80331,false,2024-01-05
NA,c,15.02.2024,-1,80331,false,
null,d,16.02.2024,,80331,,2024-02-20
"""


@pytest.mark.parametrize(
    "where, items",
    [
        ("Quantity > 9", "a"),
        ("quantity > 0 -- no returns", "ab"),
        ('"Quantity" IS NULL', "d"),
        ("user = '7'", "b"),
        ("user IN ('NA', 'null')", "cd"),
        ("zip LIKE '0%'", "a"),
        ("NOT gift", "bc"),
        ("time >= '2024-02-16'", "ad"),
        ("month(shipped) = 1", "b"),
        ("count(*) OVER (PARTITION BY zip) > 1", "bcd"),
    ],
)
def test_where_sees_numbers_and_dates_while_ids_stay_text(read, where, items):
    log = read(SHOP, options={"where": where})
    assert sorted(log.item_ids) == list(items)
    assert log.rows_left_out["where"] == 4 - len(items)


def test_rows_with_no_user_or_item_are_counted(read):
    events = "user,item,time\n,x,1\n ,,\na,,\n,,3\n" + "a,x,1\na,y,2\nb,x,1\nb,y,2\nc,x,1\n"
    _, summary = split_log(read(events, split={"n": 1, "min_items": 2}))
    assert summary.lines() == [
        "Read 8 rows: 3 users and 2 items.",
        "Rows left out: 2 with no user, 1 with no item.",
        "Users not evaluated: 1 with fewer items than split.min_items.",
        'Split "last": 3 training rows; 1 tuning users and 1 test users, with 2 held-out items.',
    ]
    assert summary.as_json()["rows_left_out"] == {"no_user": 2, "no_item": 1, "after_cut": 0}


def test_attributes_from_the_events_use_training_rows_only(read, named):
    events = "who,item,time,land\na,x,1,FR\na,x,2,DE\na,y,3,FR\nb,x,1,\nb,y,1,IT\nb,y,2,AT\n"
    events += "a,z,9,SECRET\nb,z,9,SECRET\n" * 3
    own = {"path": "./events.csv"}
    log = read(events, options={"user": "who"}, users=own, items=own, split={"kind": "time", "at": 9})
    train = split_log(log)[0].train
    assert named(train.user_ids, train.user_attributes["land"]) == {"a": "FR", "b": "AT"}
    assert named(train.item_ids, train.item_attributes["land"]) == {"x": "DE", "y": "AT"}
    assert train.user_attributes["land"].values == ["AT", "FR"]
    assert whole_log(log).user_attributes["land"].values == ["SECRET"]


def test_case_is_folded_in_every_input(read, named):
    files = {
        "items.csv": "item,kind\nANNA,f\nBen,m\n",
        "only.txt": "Anna\n",
        "test.csv": "user,item\nA,aNNa\n",
    }
    items = {"path": "items.csv", "only": "only.txt", "fold_case": True}
    split = {"kind": "given", "test": "test.csv"}
    log = read("user,item\na,anna\na,ben\na,bEN\nb,ben\n", files, items=items, split=split)
    train = whole_log(log)
    assert dict(zip(train.item_ids, log.item_labels(train), strict=True)) == {"anna": "Anna", "ben": "ben"}
    assert named(train.item_ids, train.item_attributes["kind"]) == {"anna": "f", "ben": "m"}
    assert train.allowed.tolist() == [item == "anna" for item in train.item_ids]
    assert sorted(train.user_ids) == ["A", "a", "b"] and train.fold_item_case


def test_ids_that_only_folding_would_match_are_pointed_out(read):
    events, files = "user,item\na,Zoë\na,Ben\n", {"only.txt": "Zoe\u0308\nBen\n"}
    exact = read(events, files, items={"only": "only.txt"})
    assert exact.allowed.sum() == 1 and "accent coding: 1. items.fold_case" in exact.notes[0]
    folded = read(events, files, items={"only": "only.txt", "fold_case": True})
    assert folded.allowed.all() and not folded.notes


def test_derive_sees_the_id_the_attributes_and_earlier_expressions(read, named):
    derive = {"short": "length(item) <= 2", "cheap": "price < 10", "both": "short AND cheap", "of": "sku"}
    files = {"items.csv": "SKU,price\n07,9.5\n1234,10.5\nunused,1\n1234,10.5\n,3\n"}
    items = {"path": "items.csv", "id": "sku", "derive": derive}
    log = read("user,item\na,07\na,1234\na,5\n", files, items=items)
    train = whole_log(log)
    assert {name: named(train.item_ids, found) for name, found in train.item_attributes.items()} == {
        "price": {"07": "9.5", "1234": "10.5"},
        "short": {"07": "true", "1234": "false", "5": "true"},
        "cheap": {"07": "true", "1234": "false"},
        "both": {"07": "true", "1234": "false"},
        "of": {"07": "07", "1234": "1234", "5": "5"},
    }
    assert log.notes == [
        "items.csv describes 2 of the 3 items.",
        "Rows of items.csv left out: 1 with no item.",
        "Rows of items.csv that repeat an ID: 1. The most frequent value counts.",
    ]


def test_gender_of_a_first_name(read, named):
    log = read("user,item\na,anna\na,Robert\na,xqzt\n", items={"derive": {"gender": "gender(item)"}})
    found = named(log.item_ids, whole_log(log).item_attributes["gender"])
    assert found == {"anna": "female", "Robert": "male", "xqzt": "unisex"}


def test_gender_without_the_extra_says_how_to_install_it(read, monkeypatch):
    gender._detector.cache_clear()
    monkeypatch.setitem(sys.modules, "gender_guesser.detector", None)
    with pytest.raises(InputError, match=r"items.derive.g: .* pip install gender-guesser"):
        whole_log(read("user,item\na,anna\n", items={"derive": {"g": "gender(item)"}}))


@pytest.mark.parametrize(
    "sql",
    [
        "(SELECT count(*) FROM read_text('{folder}/other.csv')) > 0",
        "(SELECT count(*) FROM '{folder}/other.csv') > 0",
        "(SELECT count(*) FROM glob('{folder}/*')) > 0",
        "true; COPY cells TO '{folder}/written.csv'",
        "true) FROM cells; COPY cells TO '{folder}/written.csv'; SELECT (true",
        "true; SET enable_external_access = true",
    ],
)
@pytest.mark.parametrize("key", ["events.where", "items.derive.x"])
def test_sql_reaches_no_other_file(read, tmp_path, sql, key):
    sql = sql.format(folder=tmp_path)
    tables = {"options": {"where": sql}} if key == "events.where" else {"items": {"derive": {"x": sql}}}
    with pytest.raises(InputError, match=f"^{key}: can't evaluate"):
        whole_log(read(SHOP, {"other.csv": "a\n1\n"}, **tables))
    assert not (tmp_path / "written.csv").exists()


def test_sql_runs_with_extensions_off_and_settings_locked(read):
    off = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_access")
    where = " AND ".join(
        [*(f"NOT current_setting('{name}')" for name in off), "current_setting('lock_configuration')"]
    )
    assert len(read(SHOP, options={"where": where}).users) == 4
