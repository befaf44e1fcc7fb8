import csv
import json
from dataclasses import replace

import pytest

from tests.studies import FACTORS, Study, call_command, tastes, write_study
from tuner import InputError, OutsideScores, WeightSet
from tuner.reports.spreadsheet import results_csv
from tuner.spec.blend import resolve_blend
from tuner.spec.export import TunedFor


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    factors = FACTORS + 'scale = "global"\nfloor = [0.01, 0.2]'
    search = 'combinations = [["next", "pop", "ucf"], ["pop", "ucf"]]'
    study = Study(write_study(tmp_path_factory.mktemp("export"), factors=factors, search=search, trials=40))
    study.run(workers=1)
    return study


@pytest.mark.parametrize("ending", ["json", "csv"])
@pytest.mark.parametrize(
    ("arguments", "count"),
    [("", 5), ("--top 2", 2), ("--combination ucf+pop", 1), ("--combination ucf --top 9", 3)],
)
def test_an_exported_weight_set_evaluates_to_its_scores(study, tmp_path, capsys, ending, arguments, count):
    path = tmp_path / f"weights.{ending}"
    done = call_command(capsys, "export", study.path, "-o", path, "--json", *arguments.split())
    weight_sets = json.loads(done.stdout)["weight_sets"]
    assert len(weight_sets) == count
    assert [found["tune"] for found in weight_sets] == sorted((w["tune"] for w in weight_sets), reverse=True)
    for users in ("tune", "test"):
        done = call_command(capsys, "evaluate", study.path, "--weights", path, "--users", users, "--json")
        assert json.loads(done.stdout)["metrics"] == {"map@20": weight_sets[0][users]}


def test_every_trial_of_a_combination_has_its_stored_score(study, tmp_path):
    found = study.export(tmp_path / "weights.json", combination=["next", "pop", "ucf"], top=8)["weight_sets"]
    assert len({json.dumps([w["weights"], w["options"]]) for w in found}) == 8
    for entry in found:
        assert (
            study.evaluate(WeightSet(entry["weights"], entry["options"])).metrics["map@20"] == entry["tune"]
        )


def test_json_and_csv_hold_the_same_blend_with_its_span(study, tmp_path):
    blends = []
    for name in ("weights.json", "weights.csv"):
        study.export(tmp_path / name)
        blends.append(resolve_blend(study.file.factors, tmp_path / name, {}))
    assert blends[0].weights == blends[1].weights
    assert blends[0].typical_spans == blends[1].typical_spans and blends[0].typical_spans["next"] > 0


def test_an_export_outlives_a_change_to_the_study(study, tmp_path):
    first = study.export(tmp_path / "weights.json")["weight_sets"][0]
    changed = Study(write_study(tmp_path, factors='[factors.ucf]\nkind = "popularity"'))
    assert changed.evaluate(tmp_path / "weights.json").metrics["map@20"] == first["tune"]


def test_a_csv_saved_by_a_european_spreadsheet_is_read(study, tmp_path):
    (tmp_path / "w.csv").write_text(
        "Combination;Format;Weight.pop;Weight.ucf;Option.ucf.neighbors\nx;1;0,25;0,75;10"
    )
    blend = resolve_blend(study.file.factors, tmp_path / "w.csv", {})
    assert (blend.weights, blend.factors["ucf"].neighbors) == ({"pop": 0.25, "ucf": 0.75}, (10,))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("w.json", '{"format": 4, "weight_sets": "of a new shape"}', "has format 4.*Upgrade"),
        ("w.csv", "combination,format,weight.pop\npop,4,1", "has format 4.*Upgrade"),
        ("w.json", '{"pop": 1}', "no format number"),
        ("w.json", '{"format": 1, "weight', "not valid JSON"),
        pytest.param("w.json", "[" * 100_000, "nested too deeply", id="deep"),
        ("w.csv", "combination,format,weight.pop\npop,1", r"line 2: .* has 2: 'pop,1'\. Fix the row\.$"),
        ("w.csv", "combination,format,recommended,weight.pop\na,1,yes,1\nb,1,x,1", "2 rows are marked"),
        ("w.json", '{"format": 1, "weight_sets": []}', "weight_sets"),
        ("w.json", '{"format": 1, "weight_sets": [{"weights": {"pop": -1}}]}', "not negative"),
        ("w.json", '{"format": 1, "weight_sets": [{"weights": {"popp": 1}}]}', 'Did you mean "pop"'),
        (
            "w.csv",
            'combination,format,weight.ucf,option.ucf.neighbors\nx,1,1,"2,000"',
            "decimals or thousands",
        ),
    ],
)
def test_a_bad_file_of_weights_is_refused(study, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        study.evaluate(tmp_path / name)


def test_a_combination_that_was_not_searched_is_named(study, tmp_path):
    with pytest.raises(InputError, match=r"next\+pop was not searched"):
        study.export(tmp_path / "weights.json", combination=["next", "pop"])


@pytest.mark.parametrize("path", ["=1+1.csv", "+a.csv", "-a.csv", "@a.csv", "'a.csv"])
def test_no_cell_starts_a_formula_and_the_text_is_read_back(study, tmp_path, path):
    weight_set = WeightSet({"-mine": 1.0}, {"-mine": {"path": path}})
    result = replace(study.report().best, factors=("-mine",), weight_set=weight_set)
    text = results_csv(
        [result.as_exported()], result.as_exported(), "map@20", TunedFor(exclude_seen=True, predict="window")
    )
    assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(text.splitlines()) for cell in row)
    (tmp_path / "weights.csv").write_text(text)
    other = Study(write_study(tmp_path, factors='[factors.-mine]\nkind = "scores"\npath = "other.csv"'))
    assert resolve_blend(other.file.factors, tmp_path / "weights.csv", {}).factors["-mine"].path == (path,)


def test_a_functions_exported_floor_and_scale_outlive_a_change_to_the_study(tmp_path):
    def study_with(**options):
        return Study(path, factors={"mine": OutsideScores(function=tastes, **options)})

    path = write_study(tmp_path, factors='[factors.pop]\nkind = "popularity"', trials=20)
    tuned = study_with(floor=0.5)
    best = tuned.run(workers=1).best
    tuned.export(tmp_path / "weights.json")
    changed = study_with(floor=[0, 0.99], scale="rank")
    assert best.factors == ("mine", "pop")
    assert changed.evaluate(tmp_path / "weights.json").metrics["map@20"] == best.tune
    with pytest.raises(InputError, match=r"factors\.mine: .*or a function"):
        Study(write_study(tmp_path, factors='[factors.mine]\nkind = "popularity"\n' + FACTORS)).evaluate(
            tmp_path / "weights.json"
        )
