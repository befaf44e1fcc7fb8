"""A list that gains a value keeps its trials, and the new value is tried."""

import shutil

import pytest

from tests.studies import ROOT, Study, stored_trials, write_study
from tuner.trials.ledger import Ledger


def study_with(folder, options):
    factors = f'[factors.pop]\nkind = "popularity"\n[factors.ucf]\nkind = "user-knn"\n{options}'
    return Study(
        write_study(folder, factors=factors, trials=70, search="adaptive = false", users=120, items=60)
    )


def trials_by_combination(study):
    return {"+".join(entry["factors"]): entry["trials"] for entry in study.status()["combinations"]}


@pytest.mark.parametrize(
    ("before", "after", "n_choices"),
    [
        ("neighbors = [1, 2]", "neighbors = [30, 1, 2]", (2, 3)),
        ("neighbors = 2\nfloor = [0.1, 0.01]", "neighbors = [2, 30]\nfloor = [0.01, 0.1]", (2, 4)),
    ],
)
def test_the_trials_stay_and_the_new_value_wins(tmp_path, before, after, n_choices):
    old = study_with(tmp_path, before).run(workers=1)
    stored = stored_trials(tmp_path / ".tuner" / "trials.db")

    study = study_with(tmp_path, after)
    assert trials_by_combination(study) == {"pop": 1, "ucf": n_choices[0], "pop+ucf": 70}
    assert (study.report().best.test, study.report().finished) == (old.best.test, False)
    assert study.about_other_trials() == []

    new = study.run(workers=1)
    assert trials_by_combination(study) == {"pop": 1, "ucf": n_choices[1], "pop+ucf": 140}
    assert new.best.tune > old.best.tune and new.best.weight_set.options["ucf"]["neighbors"] == 30
    now = stored_trials(tmp_path / ".tuner" / "trials.db")
    assert {name: now[name] for name in stored} == stored
    earlier, later = (next(r for r in report.combinations if r.factors[1:]) for report in (old, new))
    for was, kept in zip(stored[earlier.optuna_study], now[later.optuna_study][:70], strict=True):
        assert was[2].items() <= kept[2].items() and was[3] == kept[3]


@pytest.mark.parametrize("after", ["neighbors = [2, 30]", "neighbors = [1, 2, 30]\nshrink = 5"])
def test_any_other_change_starts_afresh(tmp_path, after):
    study_with(tmp_path, "neighbors = [1, 2]").run(workers=1)
    assert trials_by_combination(study_with(tmp_path, after)) == {"pop": 1, "ucf": 0, "pop+ucf": 0}


def test_trials_that_the_first_version_stored_stay_too(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", tmp_path / "study")
    path = folder / "shop.toml"
    before = trials_by_combination(Study(path, dir=folder))
    path.write_text(path.read_text().replace("[3, 10,", "[3, 10, 20,").replace("= 0.6", "= [0.3, 0.6]"))
    study = Study(path, dir=folder)
    assert trials_by_combination(study) == before
    study.run(workers=1)
    added = {name: count - before[name] for name, count in trials_by_combination(study).items()}
    assert added == {"genre": 1, "mine": 0, "pop": 0, "ucf": 1, "pop+ucf": 8, "genre+mine+pop+ucf": 8}


def test_an_interrupted_copy_is_finished(tmp_path, monkeypatch):
    study_with(tmp_path, "neighbors = [1, 2]").run(workers=1)
    study, inherit = study_with(tmp_path, "neighbors = [1, 2, 30]"), Ledger.inherit

    def copy_some(ledger, study_id, space, batch):
        inherit(ledger, study_id, space, batch[:25])
        if batch[25:]:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Ledger, "inherit", copy_some)
        study.run(workers=1)
    assert trials_by_combination(study)["pop+ucf"] == 70
    study.run(workers=1)
    assert max(map(len, stored_trials(tmp_path / ".tuner" / "trials.db").values())) == 140
