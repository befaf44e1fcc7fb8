"""What a run says that it will cost, and what it leaves behind."""

import re

import pytest

from tests.studies import FACTORS, Study, write_study
from tuner.execution.progress import Progress
from tuner.search import dispatch
from tuner.search.forecast import Forecast, Stage
from tuner.search.plan import budget
from tuner.store.locking import temporary_folder


def megabytes(paths):
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1e6


def test_the_sizes_that_are_announced_are_about_those_written(tmp_path, monkeypatch):
    said, temporary, search_combination = [], [], dispatch.search_combination

    def watched(job):
        temporary.append(megabytes(job.index.files))
        search_combination(job)

    monkeypatch.setattr(Progress, "say", lambda _, message: said.append(message))
    monkeypatch.setattr(dispatch, "search_combination", watched)
    study = Study(write_study(tmp_path, users=1200))
    study.run(workers=1)
    announced = re.search(r"about ([\d.]+) MB of temporary.*grow by about ([\d.]+) MB", " ".join(said))
    assert float(announced[1]) == pytest.approx(temporary[0], rel=0.3)
    assert float(announced[2]) == pytest.approx(megabytes(study.store.folder.rglob("*")), rel=0.3)
    assert not list(study.store.folder.glob("temporary-*"))


def test_a_killed_runs_files_go_and_a_running_ones_stay(tmp_path):
    (left := tmp_path / "temporary-0123456789abcdef").mkdir()
    (left / "index-0").write_text("left by a run that was killed")
    with temporary_folder(tmp_path) as first, temporary_folder(tmp_path) as second:
        assert set(tmp_path.glob("temporary-*")) == {first, second}


def test_the_time_is_given_roughly_and_counts_only_the_cores_that_a_stage_can_use():
    stages = [Stage(64), Stage(40, most_cores=2)]
    assert "roughly 33 s on 8 cores, and about 2.0 GB" in Forecast(2e9, stages).sentence(8, 5.2)
    assert "21 min of one core's time, besides the trade-off," in Forecast(0, [Stage(1260)], True).sentence(
        0, 0
    )


def test_a_study_with_ranges_gets_its_forecast_before_they_are_searched(tmp_path, capsys):
    factors = FACTORS + '[factors.ease]\nkind = "ease"\nl2 = { low = 1, high = 100 }'
    Study(write_study(tmp_path, factors=factors, trials=5, search="fits = 6"), progress=True).run(workers=1)
    said = capsys.readouterr().err
    assert said.index("The run will take") < said.index("Fitting ranges") < said.rindex("The run will take")


def test_small_subsets_get_fewer_trials_unless_a_budget_is_set(tmp_path):
    study = Study(write_study(tmp_path, trials=50))
    spaces = [study.standings.space(c) for c in (("next", "pop"), ("pop", "ucf"), tuple(study.factors))]
    default = study.file.model_copy(update={"search": study.file.search.model_copy(update={"trials": None})})
    assert [budget(default, space) for space in spaces] == [128, 256, 600]
    assert [budget(study.file, space) for space in spaces] == [50, 50, 50]
