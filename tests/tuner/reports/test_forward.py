"""A dated study, from its first run to next week's check."""

import csv
import json
from collections import defaultdict

import numpy as np
import pytest
import pytrec_eval

from tests.studies import (
    DATED_FACTORS,
    DAY,
    NEW_YEAR,
    call_command,
    dated_events,
    stored_trials,
    write_dated_study,
)
from tuner import InputError, Study

ROWS = dated_events(users=600)
EARLY = [row for row in ROWS if row[2] < NEW_YEAR + 60 * DAY]


def by_user(rows, value):
    found = defaultdict(dict)
    for row in rows:
        found[row["user"]][row["item"]] = value(row)
    return found


@pytest.mark.parametrize("name", ["weights.json", "weights.csv"])
def test_held_out_lists_give_the_figures_of_known_and_new_users_and_of_repeats(tmp_path, name):
    split = '[split]\nwindow = "1w"\ntest_from = 2024-02-26\nexclude_seen = false\ngain = "quantity"'
    study, cut = Study(write_dated_study(tmp_path, ROWS, more=split)), NEW_YEAR + 56 * DAY
    report = study.run(workers=1)
    study.export(tmp_path / name)
    study.write_split(tmp_path / "split")
    lists = by_user(
        study.recommend(tmp_path / name, held_out=True).to_dict("records"), lambda row: -float(row["rank"])
    )
    with (tmp_path / "split/test-train.csv").open() as file:
        had = by_user(csv.DictReader(file), lambda row: int(row["time"]))
    assert sum(map(len, had.values())) == len({row[:2] for row in ROWS if row[2] < cut})

    def ndcg(counts):
        answers = defaultdict(dict)
        for user, item, time, _, quantity in sorted(ROWS, key=lambda row: row[4]):
            if cut <= time < cut + 7 * DAY and counts(user, item):
                answers[user][item] = int(quantity)
        scores = pytrec_eval.RelevanceEvaluator(answers, {"ndcg_cut.10"}).evaluate(lists)
        return pytest.approx(np.mean([scores[user]["ndcg_cut_10"] for user in answers]), abs=1e-9)

    assert report.recommended.test == ndcg(lambda user, _: user in had)
    assert {name: segment.test.mean for name, segment in report.segments.items()} == {
        "new_users": ndcg(lambda user, _: user not in had),
        "repeat_items": ndcg(lambda user, item: item in had.get(user, ())),
        "new_items": ndcg(lambda user, item: user in had and item not in had[user]),
    }
    assert "Users with no history get the factor hot (half_life 2d)" in report.as_json()["verdict"]


def test_no_event_after_the_cut_changes_a_blends_list(tmp_path):
    cut, random = NEW_YEAR + 56 * DAY, np.random.default_rng(0)
    changed = [(u, f"i{random.integers(100)}", t, *rest) for u, _, t, *rest in ROWS if t >= cut][::2]
    added = [(f"x{n}", "i3", cut + n, "buy", 1) for n in range(300)]
    lists = []
    for name, rows in (("as-is", ROWS), ("other", [row for row in ROWS if row[2] < cut] + changed + added)):
        more = 'scale = "global"\n[split]\nwindow = "1w"\ntest_from = 2024-02-26'
        study = Study(write_dated_study(tmp_path / name, rows, factors=DATED_FACTORS + more))
        options, users = {"hot": {"half_life": "2d"}}, [f"u{n}" for n in range(1, 200, 3)]
        found = study.recommend({"hot": 1, "ucf": 2}, options=options, k=100, users=users, held_out=True)
        lists.append(found.to_dict("list"))
    assert lists[0] == lists[1] and len(lists[0]["item"]) > 3000


def test_trials_under_last_are_kept_and_come_back(tmp_path, capsys):
    last = write_dated_study(tmp_path, trials=5, more='[split]\nkind = "last"')
    before, trials = Study(last).run(workers=1).as_json(), stored_trials(tmp_path / ".tuner/trials.db")
    unnamed = write_dated_study(tmp_path, trials=5)
    assert "no trials for this study with its present data" in call_command(capsys, "report", unnamed).stderr
    assert "Those trials are kept" in call_command(capsys, "run", "--workers", 1, unnamed).stderr
    assert trials.items() < stored_trials(tmp_path / ".tuner/trials.db").items()
    assert (
        Study(write_dated_study(tmp_path, trials=5, more='[split]\nkind = "last"')).report().as_json()
        == before
    )


def test_other_weights_or_dates_of_the_same_pairs_are_searched_again(tmp_path):
    factors = DATED_FACTORS + 'event_weight = "quantity"\n[factors.plain]\nkind = "popularity"'
    more = '[split]\nkind = "last"\n'

    def finished(rows):
        path = write_dated_study(tmp_path, rows, factors=factors, search="combinations = []", more=more)
        states = {entry["factors"][0] for entry in Study(path).status()["combinations"] if entry["trials"]}
        Study(path).run(workers=1)
        return states

    assert finished(EARLY) == set()
    assert finished(EARLY[::-1]) == {"hot", "plain", "ucf"}
    assert finished([(*row[:4], 5 - row[4]) for row in EARLY]) == {"hot", "plain"}
    assert finished([(*row[:2], 2 * row[2] - NEW_YEAR, *row[3:]) for row in EARLY]) == {"plain"}


@pytest.fixture
def next_week(tmp_path):
    study = Study(write_dated_study(tmp_path, EARLY))
    study.run(workers=1)
    study.export(tmp_path / "weights.json")
    with pytest.raises(InputError, match="have seen all of them"):
        study.check(tmp_path / "weights.json")
    return write_dated_study(tmp_path, ROWS)


def test_check_measures_only_what_the_export_never_saw(next_week, tmp_path, capsys):
    weights = ["--weights", tmp_path / "weights.json", "--workers", 1]
    done = call_command(capsys, "check", next_week, *weights, "--json")
    found = json.loads(done.stdout)
    assert "starts afresh" not in done.stderr
    had = {row[:2] for row in EARLY}
    assert found["users"] == len({row[0] for row in ROWS if row[:2] not in had} & {user for user, _ in had})
    assert (found["advice"], found["warnings"], len(found["singles"])) == ("keep", [], 2)
    assert call_command(capsys, "check", next_week, *weights).stdout.endswith("keep\n")
    assert (
        "may flatter them"
        in call_command(capsys, "check", next_week, *weights, "--since", "2024-02-20").stdout
    )

    stale = ["--weights", "hot=1", "--option", "hot.half_life=60d", "--workers", 1]
    assert "Add --since" in call_command(capsys, "check", next_week, *stale).stderr
    assert call_command(capsys, "check", next_week, *stale, "--since", "2024-03-01").stdout.endswith(
        "retune\n"
    )


def test_production_takes_an_exported_file(next_week, tmp_path):
    next_week.write_text(next_week.read_text() + '[production]\nweights = "weights.json"')
    exported, study = json.loads((tmp_path / "weights.json").read_text())["recommended"], Study(next_week)
    assert study.run(workers=1).production.weight_set.as_json() == {
        key: exported[key] for key in ("weights", "options")
    }
    with pytest.raises(InputError, match="would be overwritten"):
        study.export(tmp_path / "weights.json")
    next_week.write_text(next_week.read_text().replace("neighbors = 30", "neighbors = 40"))
    with pytest.raises(InputError, match='"ucf" with neighbors = 30, and the study has 40'):
        Study(next_week)
