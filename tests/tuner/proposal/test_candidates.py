import tomllib
from pathlib import Path

import numpy as np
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


def with_outcomes(n_lists, length, seed):
    """Lists with one choice each, the columns that give it away, and the honest ones."""
    random, rows = np.random.default_rng(seed), n_lists * length
    merit = random.normal(size=(n_lists, length))
    chosen = (merit == merit.max(1, keepdims=True)).ravel()

    def by_chance(share):
        return random.random(rows) < share

    seconds = random.exponential(40, rows) + 1
    outcomes = {
        "angesehen": chosen | by_chance(0.15),
        "add_to_cart": (chosen & by_chance(0.92)) | by_chance(0.1),
        "skipped": 1 - chosen,
        "dismissed": ~chosen & by_chance(0.4),
        "x1": seconds * (chosen | by_chance(0.0025)),
        "x2": np.where(chosen | by_chance(0.02), seconds, np.nan),
        "x3": np.where(chosen, seconds, -1),
        "x4": np.where(chosen & by_chance(0.5), seconds, 0),
        "x5": np.where(chosen, 30 + seconds, random.uniform(0, 30, rows)),
    }
    honest = {
        "oracle": merit.ravel(),
        "f1": 3.5 * chosen + random.normal(size=rows),
        "f2": np.where(chosen, by_chance(0.8), by_chance(0.1)),
        "f3": chosen | by_chance(0.8),
        "p_click": 1 / (1 + np.exp(-8 * chosen - random.normal(size=rows))),
        "als_score": np.where(chosen | by_chance(0.3), merit.ravel(), np.nan),
        "click_count": random.poisson(0.3 + 3 * chosen),
    }
    ids = {"request": np.arange(rows) // length, "item": np.arange(rows) % length, "clicked": chosen}
    return pd.DataFrame(ids | outcomes | honest), outcomes, honest


@pytest.mark.parametrize("n_lists, length", [(100, 5), (300, 20), (150, 100)])
def test_columns_that_give_the_label_away_are_passed_over_and_strong_scores_are_kept(n_lists, length):
    frame, outcomes, honest = with_outcomes(n_lists, length, seed=length)
    study, findings = proposed(frame)
    assert list(study["factors"]) == list(honest)
    assert all(f'"{name}" gets no factor: it gives the label away' in findings for name in outcomes)


def test_lists_take_the_finer_of_two_times_and_read_dates_as_digits():
    frame = shown()
    times = frame.day[0] + (frame.pop("day") - pd.Timestamp("2024-01-01")) / 24
    frame = frame.assign(event_date=times.dt.strftime("%Y%m%d"), event_time=times.dt.strftime("%Y%m%d%H"))
    study, findings = proposed(frame)
    assert (study["candidates"]["time"], study["candidates"]["time_format"]) == ("event_time", "%Y%m%d%H")
    assert "from 2024-01-03 12:00:00" in findings
