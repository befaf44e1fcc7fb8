import sys

import pytest

from factors.errors import InputError
from factors.events.log import read_log
from factors.events.options import DataOptions
from factors.events.splitting import split_log
from factors.events.training import whole_log
from factors.tables import gender


def test_attributes_from_the_events_use_training_rows_only(read, named):
    events = "who,item,time,land\na,x,1,FR\na,x,2,DE\na,y,3,FR\nb,x,1,\nb,y,1,IT\nb,y,2,AT\n"
    events += "a,z,9,SECRET\nb,z,9,SECRET\n" * 3
    own = {"path": "./events.csv"}
    log = read(events, options={"user": "who"}, users=own, items=own, split={"kind": "time", "at": 9})
    train = split_log(log)[0].tune[0].train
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
    assert dict(zip(train.item_ids, log.item_labels(log.item_ids), strict=True)) == {
        "anna": "Anna",
        "ben": "ben",
    }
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


def test_attributes_from_only_some_of_the_events_files_are_refused(tmp_path):
    for name in ("views.csv", "orders.csv"):
        (tmp_path / name).write_text("user,item,country\na,x,DE\n")
    options = DataOptions(events={"path": "*.csv"}, users={"path": "orders.csv"})
    with pytest.raises(InputError, match=r"users\.path: .* would leak"):
        read_log(options, tmp_path)
