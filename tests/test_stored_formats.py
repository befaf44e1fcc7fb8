"""What users stored with any released version opens whole. Each folder of fixtures is one such version's."""

import json
import shutil

import pytest

from tests.studies import ROOT, stored_trials
from tuner import Study, load

FIXTURES = sorted((ROOT / "tests" / "fixtures").glob("format-*"))


@pytest.fixture(params=FIXTURES, ids=lambda folder: folder.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "study")


def test_the_database_reports_what_was_exported_from_it(folder):
    report = Study(folder / "shop.toml", dir=folder).report()
    exported = json.loads((folder / "weights.json").read_text())["weight_sets"]
    assert report.finished
    for result, weight_set in zip(report.combinations, exported, strict=True):
        assert all(
            result.as_json()[key] == weight_set[key]
            for key in weight_set.keys() - {"typical_spans", "new_users"}
        )


@pytest.mark.parametrize("name", ["weights.json", "weights.csv"])
def test_the_export_gives_its_scores(name, folder, capsys):
    study, best = (
        Study(folder / "shop.toml", progress=True),
        json.loads((folder / "weights.json").read_text()),
    )
    chosen = best.get("recommended", best["weight_sets"][0])
    # An adaptive blend's "tune" is cross-validated, and any "tune" is without the rules.
    for users in ["test"] if "coefficients" in chosen or "rules" in best else ["tune", "test"]:
        assert study.evaluate(folder / name, users=users).metrics == {best["metric"]: chosen[users]}
    assert "another split" not in capsys.readouterr().err


def test_the_study_can_be_extended(folder):
    before, path = stored_trials(folder / "trials.db"), folder / "shop.toml"
    path.write_text(path.read_text().replace("trials = 8", "trials = 20"))
    Study(path, dir=folder).run(workers=1)
    after = stored_trials(folder / "trials.db")
    assert all(after[name][: len(trials)] == trials for name, trials in before.items())
    assert (after.keys(), max(map(len, after.values()))) == (before.keys(), 20)


@pytest.mark.parametrize(
    "folder", sorted((ROOT / "tests" / "fixtures").glob("model-*")), ids=lambda f: f.name
)
def test_a_saved_model_gives_its_answers(folder):
    model, answers = load(folder / "model"), json.loads((folder / "answers.json").read_text())
    assert answers
    for answer in answers:
        found = dict(model.recommend(**answer["request"]))
        assert (list(found), found) == (list(answer["scores"]), pytest.approx(answer["scores"], rel=1e-4))


def test_a_study_and_an_export_that_were_saved_as_utf16_open(folder):
    expected = Study(folder / "shop.toml").evaluate(folder / "weights.json")
    for path in (folder / "shop.toml", folder / "weights.json"):
        path.write_text(path.read_text(encoding="utf-8"), encoding="utf-16")
    assert Study(folder / "shop.toml").evaluate(folder / "weights.json") == expected
