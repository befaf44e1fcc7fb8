"""No file that we write holds a live formula, and guarded IDs still match when they come back."""

import csv
import json

import duckdb
import pandas as pd
import pytest

from factors.formulas import guarded, without_guards
from tests.studies import call_command
from tuner import Study

FORMULAS = [
    "=cmd(1)",
    "=A1",
    "+cmd|' /C calc'!A0",
    "-2+3+cmd|x!A0",
    "@SUM(A1)",
    '"=1+1"',
    "\uff1d1+1",
    "'=cmd(1)",
]
ORDINARY = ["-12", "-1.5e-3", "@ann", "@ann@example.org", "+49 170 123", "-dQw4_w9", "-", "'t Hart", "a=b"]
IDS = [*FORMULAS, *ORDINARY, "x\r=1+1"]
AS_WRITTEN = {*(f"'{text}" for text in FORMULAS), *ORDINARY, "x\r=1+1"}


def write_study(folder, ids, factor='kind = "popularity"'):
    rows = [(user, ids[(n + step) % len(ids)]) for n, user in enumerate(ids) for step in range(8)]
    duckdb.from_df(pd.DataFrame(rows, columns=["user", "item"])).write_parquet(str(folder / "events.parquet"))
    path = folder / "study.toml"
    path.write_text(f'[events]\npath = "events.parquet"\n[factors.a]\n{factor}')
    return path


def read_pairs(path):
    with path.open(newline="", encoding="utf-8") as file:
        return [(row["user"], row["item"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize("space", [" ", "\t", "\r", "\n"])
def test_white_space_hides_no_formula(space):
    assert guarded(f"{space}=1+1") == f"'{space}=1+1"


def test_lists_are_guarded_in_csv_and_exact_in_parquet(tmp_path):
    study = Study(write_study(tmp_path, IDS))
    done = study.recommend({"a": 1}, tmp_path / "lists.csv")
    assert [set(column) for column in zip(*read_pairs(tmp_path / "lists.csv"), strict=True)] == [
        AS_WRITTEN
    ] * 2
    assert done.guarded_ids == len(FORMULAS) and f"formulas: {len(FORMULAS)}." in done.remarks()[-1]

    assert study.recommend({"a": 1}, tmp_path / "lists.parquet").guarded_ids == 0
    exact = duckdb.read_parquet(str(tmp_path / "lists.parquet")).select('"user", item').fetchall()
    assert [tuple(map(guarded, pair)) for pair in exact] == read_pairs(tmp_path / "lists.csv")
    assert {user for user, _ in exact} == set(IDS)


def test_a_submission_is_guarded(tmp_path):
    done = Study(write_study(tmp_path, IDS[:-1])).recommend({"a": 1}, tmp_path / "lists.tsv", submission=True)
    lines = (tmp_path / "lists.tsv").read_text(encoding="utf-8").splitlines()
    assert {cell for line in lines for cell in line.split("\t")} == AS_WRITTEN - {IDS[-1]}
    assert done.guarded_ids == len(FORMULAS)


def test_the_split_is_guarded(tmp_path):
    assert Study(write_study(tmp_path, IDS)).write_split(tmp_path / "split") == len(FORMULAS)
    for name in ("train.csv", "test-train.csv"):
        assert {cell for pair in read_pairs(tmp_path / "split" / name) for cell in pair} == AS_WRITTEN


def test_scores_made_from_the_split_files_reach_every_user_and_item(tmp_path, capsys):
    path = write_study(tmp_path, IDS[:-1], 'kind = "scores"\npath = "scores.csv"\nquoted = true')
    output = call_command(capsys, "split", path, "-o", tmp_path / "split", "--json").stdout
    assert json.loads(output)["guarded_ids"] == len(FORMULAS)

    answers = read_pairs(tmp_path / "split/tune.csv") + read_pairs(tmp_path / "split/test.csv")
    with (tmp_path / "scores.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("user", "item", "score"), *((*pair, 1) for pair in answers)])
    found = Study(path).evaluate({"a": 1}, users="all", metrics=["ndcg@5"])
    assert (found.users, found.metrics) == (len(IDS) - 1, {"ndcg@5": 1})


@pytest.mark.parametrize("known", [["=x", "'=x", "-1"], ["'=x", "'-1"]])
def test_exact_and_guarded_ids_both_come_back(known):
    assert without_guards(known, known) == known
    assert without_guards([guarded(text) for text in known], known) == known
