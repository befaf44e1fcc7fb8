import tomllib
from pathlib import Path

import pandas as pd
import pytest

from tests.candidates import PLANTED, shown
from tuner import InputError, Study
from tuner.proposal.proposing import propose


def proposed(frame, **keys):
    proposal = propose(frame, label="clicked", **keys)
    return tomllib.loads(proposal.study_text(Path("study.toml"))), "\n".join(proposal.findings)


def test_each_column_that_could_be_a_score_gets_a_factor():
    frame = shown()
    by_list = frame.groupby("request")
    passed_over = {
        "user_id": by_list.ngroup() // 3,
        "age": by_list.ngroup() % 40,
        "position": by_list.cumcount(),
        "paid": frame.margin.where(frame.clicked > 0),
        "Unnamed: 0": frame.index,
    }
    dates = {
        "published_date": pd.to_datetime(frame.index, unit="D"),
        "click_time": frame.day.where(frame.clicked > 0),
    }
    frame = frame.assign(
        **passed_over, **dates, title="a lamp", price=1 / frame.ctr, in_stock=frame.noise > 0.3
    )
    study, findings = proposed(frame)
    assert study["candidates"] == {"user": "request", "item": "item", "time": "day", "label": "clicked"}
    expected = {name: {"kind": "column"} for name in (*PLANTED, "in_stock")}
    assert study["factors"] == expected | {"price": {"kind": "column", "prefer": "low"}}
    assert all(f'"{name}" gets no factor' in findings for name in passed_over)


def test_the_time_is_found_in_serial_days_and_above_a_total_and_is_missed_aloud():
    frame = shown()
    serial = frame.assign(day=45_000 + frame.day.dt.day_of_year)
    with_total = pd.concat([frame, pd.DataFrame({"request": ["Total"], "clicked": [720]})])
    assert [proposed(table)[0]["candidates"]["time"] for table in (serial, with_total)] == ["day", "day"]
    study, findings = proposed(frame.drop(columns="day").rename(columns={"noise": "time"}))
    assert "time" in study["factors"] and "Found no time column" in findings


def test_any_column_name_makes_a_study_that_runs(tmp_path):
    names = {
        "request": "qid",
        "item": "doc_id",
        "ctr": "p(click)",
        "margin": "p click",
        "fresh": 'größe "]\n',
    }
    study = Study.propose(shown().rename(columns=names), label="clicked", dir=tmp_path)
    weights = {"p-click": 0.6, "p-click-2": 0.3, "größe": 0.1}
    assert study.evaluate(weights).metrics["ndcg@10"] > 0.99


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (lambda f: f.rename(columns={"request": "batch"}), {}, "Set candidates.user"),
        (lambda f: f.rename(columns={"clicked": "won"}), {}, "Set candidates.label"),
        (lambda f: f.drop(columns=[*PLANTED]), {}, "no column of scores"),
        (lambda f: f[:0], {}, "no rows"),
        (lambda f: f.assign(day=f.day.mask(f.index == 3)), {}, "row 4"),
        (lambda f: pd.concat([f, f[:1]]), {}, "twice"),
        (lambda f: f, {"items": "items.csv"}, "Drop the users and items"),
        (lambda f: f, {"encoding": "klingon"}, "candidates.encoding"),
    ],
)
def test_what_cannot_be_proposed_says_why(change, keys, message):
    with pytest.raises(InputError, match=message):
        proposed(change(shown()), **keys)
