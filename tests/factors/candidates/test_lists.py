from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from factors.candidates.splitting import split_candidates
from factors.errors import InputError
from factors.events.options import DataOptions
from tests.candidates import shown


def divided(source, columns=("ctr",), split=None, **keys):
    where = {"data": source} if hasattr(source, "columns") else {"path": str(source)}
    candidates = where | {"user": "request", "label": "clicked"} | keys
    options = DataOptions.model_validate({"candidates": candidates, "split": split or {}})
    return split_candidates(options.candidates, options.split, Path(), dict.fromkeys(columns, ()))


def numbers(folds):
    return sorted(int(fold.train.user_ids[user][1:]) for fold in folds for user in fold.requests.rows)


def test_files_frames_and_row_orders_give_the_same_split(tmp_path):
    frame = shown()
    frame.loc[::7, "ctr"] = np.nan
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_csv(tmp_path / "r.csv", index=False, na_rep="NA")
    frame.to_parquet(tmp_path / "a.parquet")
    sources = [*tmp_path.iterdir(), pl.from_pandas(frame), pa.table(frame)]
    expected, _ = divided(frame, time="day")
    for source in [*sources, frame.sort_values("clicked")]:
        split, _ = divided(source, time="day")
        assert split.fingerprint == expected.fingerprint
        np.testing.assert_array_equal(*(s.tune[0].train.histories.values["ctr"] for s in (split, expected)))


@pytest.mark.parametrize(
    ("keys", "tune", "test"),
    [
        ({}, range(60), range(60, 120)),
        ({"test_from": "2024-01-31"}, range(30), range(30, 120)),
        ({"window": "10d"}, range(100, 110), range(110, 120)),
        ({"window": "10d", "test_from": "2024-01-31"}, range(20, 30), range(30, 40)),
    ],
)
def test_later_lists_test(keys, tune, test):
    split, summary = divided(shown(), time="day", split=keys)
    assert (numbers(split.tune), numbers(split.test), summary.kind) == ([*tune], [*test], "forward")


def test_without_times_the_seed_divides_the_lists():
    first, again, other = (divided(shown(), split={"seed": seed})[0] for seed in (0, 0, 1))
    assert numbers(first.tune) == numbers(again.tune) != numbers(other.tune)
    assert sorted(numbers(first.tune) + numbers(first.test)) == [*range(120)]
    fewer, summary = divided(shown(), split={"tune_users": 10, "test_users": 20})
    assert (len(fewer.tune[0].train.user_ids), summary.users_left_out["not_drawn"]) == (30, 90)


def test_what_is_left_out_is_counted():
    frame = shown()
    frame.loc[frame.request.isin(["r0", "r1"]), "clicked"] = 0
    frame.loc[frame.request == "r2", "clicked"] = -1
    frame.loc[0, "item"] = None
    split, summary = divided(frame, where="request <> 'r3'")
    assert sorted(numbers(split.tune) + numbers(split.test)) == [*range(4, 120)]
    assert "Lists not evaluated: 3 with no positive label." in summary.lines()
    filtered = (frame.request == "r3").sum()
    assert f"Rows left out: 1 with no item, {filtered} not matching candidates.where." in summary.lines()


def test_flags_are_labels(tmp_path):
    frame = shown().assign(clicked=lambda rows: rows.clicked > 0)
    frame.to_csv(tmp_path / "flags.csv", index=False)
    sources = frame, tmp_path / "flags.csv", frame.astype({"clicked": int})
    assert len({divided(source)[0].fingerprint for source in sources}) == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,x,0,0.1", 'line 6: the item "x" is in the list "a" twice'),
        ("a,z,yes,0.1", 'line 6: "yes" in column clicked is not a number'),
        ("a,z,,0.1", 'line 6: "" in column clicked is not a number'),
        ("a,z,inf,0.1", 'line 6: "inf" in column clicked is not a number'),
        ("a,z,0,high", 'line 6: "high" in column ctr is not a number'),
        ("a,z,0,inf", 'line 6: "inf" in column ctr is not a finite number'),
        ("a,z,0,1e60", "too large for float32"),
    ],
)
def test_a_bad_row_is_named(row, message, tmp_path):
    rows = ["request,item,clicked,ctr", "a,x,1,0.5", "a,y,0,0.2", "b,x,0,0.5", "b,y,1,", row]
    (tmp_path / "shown.csv").write_text("\n".join(rows))
    with pytest.raises(InputError, match=message):
        divided(tmp_path / "shown.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"columns": ["cvr"]}, 'no column "cvr"'),
        ({"label": "bought"}, "Set candidates.label"),
        ({"where": "clicked = 0"}, "0 of 120 have one"),
        ({"split": {"kind": "forward"}}, "Set candidates.time"),
        ({"split": {"tune_users": 120}}, "Lower split.tune_users"),
        ({"time": "day", "split": {"test_from": "2030-01-01"}}, "split.test_from"),
    ],
)
def test_a_mistaken_key_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        divided(shown(), **arguments)


def test_a_column_that_only_chosen_rows_have_is_called_an_outcome():
    frame = shown().assign(paid=lambda rows: rows.margin.where(rows.clicked > 1))
    (caution,) = divided(frame, ["ctr", "paid"])[1].cautions()
    assert '"paid"' in caution


def test_a_row_of_scores_is_as_long_as_its_list_however_many_items_there_are():
    rows = np.arange(20_000)
    frame = pd.DataFrame({"request": rows // 4, "item": rows, "clicked": rows % 4 == 0, "ctr": 1.0})
    lists = divided(frame)[0].tune[0].requests
    assert (lists.row_length, len(lists.candidates(0))) == (4, 4)
