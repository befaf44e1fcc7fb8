import csv
import json
import runpy
import shlex
import sys
from pathlib import Path
from threading import Lock

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from tests.studies import blocks, call_command, made_up_events, tastes, write_events, write_study
from tuner import InputError, OutsideScores, Study

GUIDE = "docs/guides/own-models.md"
BLOCKS = {language: blocks(GUIDE, language)[0] for language in ("python", "sh", "toml")}


def read_pairs(path):
    with Path(path).open(newline="") as file:
        return [(row["user"], row["item"]) for row in csv.DictReader(file)]


def write_scores(path, pairs):
    path.write_text("user,item,score\n" + "".join(f"{user},{item},1\n" for user, item in pairs))


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs a line in the example's folder, and returns its output."""
    monkeypatch.chdir(tmp_path)
    write_events(tmp_path / "events.csv", made_up_events(users=600))
    Path("shop.toml").write_text(BLOCKS["toml"])
    Path("train_als.py").write_text(BLOCKS["python"])

    def run(line):
        program, *arguments = shlex.split(line)
        if program == "python":
            monkeypatch.setattr(sys, "argv", arguments)
            with threadpool_limits(1):
                runpy.run_path(arguments[0])
            return ""
        done = call_command(capsys, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_als_example_in_the_docs(shell):
    said = "".join(shell(line) for line in BLOCKS["sh"].splitlines())
    assert "Verdict" in said and "suspiciously" not in said
    found = {"+".join(w["factors"]): w for w in json.loads(Path("weights.json").read_text())["weight_sets"]}
    assert found["als"]["test"] > found["popularity"]["test"]
    assert next(iter(found.values()))["weights"]["als"] > 0
    lists = read_pairs("lists.csv")
    assert len(lists) == 6000 and not set(lists) & set(read_pairs("events.csv"))
    shell("tuner recommend shop.toml --weights weights.json --option als.path=als.npz -o stale.csv")
    assert read_pairs("stale.csv") != lists


def test_als_trained_on_all_events_is_flagged_even_with_no_other_factor(shell):
    shell("tuner split shop.toml -o split")
    shell("python train_als.py split/train.csv honest.npz")
    shell("python train_als.py events.csv leaky.npz")
    write_study(Path(), factors='[factors.als]\nkind = "scores"\npath = ["honest.npz", "leaky.npz"]')
    assert '"als" (leaky.npz) ranks held-out items suspiciously well' in shell(
        "tuner run shop.toml --workers 1"
    )
    (warning,) = json.loads(shell("tuner report shop.toml --json"))["warnings"]
    assert "much like the users' training items" in warning


@pytest.mark.parametrize(("answers", "flagged"), [("tune.csv", True), ("test.csv", False)])
def test_the_leak_warning_looks_at_tuning_users_only(tmp_path, monkeypatch, answers, flagged):
    path = write_study(tmp_path, factors='[factors.mine]\nkind = "scores"\npath = "mine.csv"')
    Study(path).write_split(tmp_path)
    write_scores(tmp_path / "mine.csv", read_pairs(tmp_path / answers))
    warnings = Study(path).run(workers=1).warnings
    assert ["mean reciprocal rank" in warning for warning in warnings] == [True] * flagged

    monkeypatch.delattr("tuner.store.store.Store.rows")  # a second report scores nothing
    assert Study(path).report().warnings == warnings


def test_a_list_of_files_is_searched(tmp_path):
    users, items = [f"u{n}" for n in range(300)], [f"i{n}" for n in range(150)]
    for name, scores in {"bad": ~tastes(users, items), "good": tastes(users, items)}.items():
        np.savez(tmp_path / name, scores=scores, user_ids=users, item_ids=items)
    study = Study(
        write_study(tmp_path, factors='[factors.mine]\nkind = "scores"\npath = ["bad.npz", "good.npz"]')
    )
    best = study.run(workers=1).best
    assert (best.trials, best.weight_set.options) == (2, {"mine": {"path": "good.npz"}})
    for name in ("weights.json", "weights.csv"):
        study.export(tmp_path / name)
        assert study.evaluate(tmp_path / name).metrics["map@20"] == best.tune


def test_a_function_joins_a_study_with_two_workers(tmp_path):
    lock = Lock()  # can't be pickled, like many a model

    def predict(users, items):
        with lock:
            return tastes(users, items)

    path = write_study(tmp_path, factors='[factors.pop]\nkind = "popularity"', trials=40)
    study = Study(path, factors={"mine": OutsideScores(function=predict)})
    report, weights, lists = study.run(workers=2), tmp_path / "weights.json", tmp_path / "lists.csv"
    assert report.best.factors == ("mine", "pop") and report.gain.low > 0 and not report.warnings

    study.export(weights)
    assert study.evaluate(weights).metrics["map@20"] == report.best.tune
    with pytest.raises(InputError, match="can't be refitted"):
        study.recommend(weights, lists)
    study.recommend(weights, lists, {"mine": {"function": lambda *ids: ~tastes(*ids)}}, k=1)
    assert not any(tastes([user], [item]).any() for user, item in read_pairs(lists))


@pytest.fixture(scope="module")
def forward(tmp_path_factory):
    """A dated log, with its split and models that know the tastes, or the answers of one window too."""
    folder = tmp_path_factory.mktemp("forward")
    events = [
        (user, item, np.datetime64("2024-01-01") + 3 * time + int(user[1:]) % 30)
        for user, item, time in made_up_events(users=900)
    ]
    write_events(folder / "events.csv", events)
    forward_study(folder, 'path = "tastes.npz"').write_split(folder)
    users, items = [f"u{n}" for n in range(900)], [f"i{n}" for n in range(150)]
    for name, scores in {"tastes": tastes(users, items), "opposite": ~tastes(users, items)}.items():
        np.savez(folder / name, scores=scores, user_ids=users, item_ids=items)
    for name in ("test-train", "events"):
        write_scores(folder / f"knows-{name}.csv", read_pairs(folder / f"{name}.csv"))
    return folder


def forward_study(folder, keys, **options):
    factors = f'[factors.mine]\nkind = "scores"\n{keys}'
    path = write_study(folder, factors=factors, more='[split]\nkind = "forward"\nwindow = "12d"')
    return Study(path, **options)


def test_test_path_scores_the_test_users_only(forward, capsys):
    one = forward_study(forward, 'path = "tastes.npz"', progress=True).run(workers=1)
    assert "mine: path serves tuning and testing" in capsys.readouterr().err
    keys = 'path = ["opposite.npz", "tastes.npz"]\ntest_path = ["tastes.npz", "opposite.npz"]'
    study = forward_study(forward, keys, progress=True)
    two = study.run(workers=1)
    assert "mine: for testing, opposite.npz: matched" in capsys.readouterr().err
    assert two.best.tune == one.best.tune and two.best.test < one.best.test / 2
    assert not [warning for warning in one.warnings + two.warnings if "suspiciously" in warning]
    study.export(forward / "weights.json")
    assert study.evaluate(forward / "weights.json", users="test").metrics["map@20"] == two.best.test

    functions = OutsideScores(function=tastes, test_function=lambda *ids: ~tastes(*ids))
    best = forward_study(forward, 'path = "tastes.npz"', factors={"mine": functions}).run(workers=1).best
    assert (best.tune, best.test) == (two.best.tune, two.best.test)


@pytest.mark.parametrize(
    ("keys", "leaky", "advice"),
    [
        ('path = "knows-test-train.csv"', "knows-test-train.csv", "train.csv"),
        ('path = "knows-events.csv"', "knows-events.csv", "train.csv"),
        ('path = "tastes.npz"\ntest_path = "knows-events.csv"', "knows-events.csv", "test-train.csv"),
    ],
)
def test_a_model_that_saw_its_window_is_flagged(forward, keys, leaky, advice):
    (warning,) = [w for w in forward_study(forward, keys).run(workers=1).warnings if "suspiciously" in w]
    assert f"({leaky})" in warning and f"Train it on {advice}" in warning
