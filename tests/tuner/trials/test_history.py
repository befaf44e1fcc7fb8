"""Finished runs stay on record, and their trials go only on request. Both kinds of database are used."""

import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import optuna
import pytest
from sqlalchemy import text

from tests.studies import FACTORS, ROOT, Study, call_command, stored_trials, write_study
from tuner import InputError, TunerError
from tuner.store.locking import sharing
from tuner.trials.address import Address
from tuner.trials.database import Database
from tuner.trials.history import History

TWO_FACTORS = FACTORS.partition("[factors.next]")[0]


def week(folder, seed, trials=6, **options):
    """The same study with another log."""
    path = write_study(folder, factors=TWO_FACTORS, trials=trials, users=60, items=40, seed=seed)
    return Study(path, **options)


def names_in(report):
    return {result.optuna_study for result in report.combinations}


def test_an_earlier_run_gives_what_it_gave_then_without_its_data_or_trials(storage, tmp_path):
    first = week(tmp_path, 1, storage=storage)
    assert first.history()["runs"] == []
    report = first.run(workers=1)
    first.run(workers=1)  # Nothing has changed, so this is the same run.
    narrowings = [{}, {"top": 1}, {"combination": ["ucf", "pop"]}]
    exports = {}
    for name in ("w.json", "w.csv"):
        for n, narrowing in enumerate(narrowings):
            first.export(tmp_path / name, **narrowing)
            exports[name, n] = (tmp_path / name).read_text()

    second = week(tmp_path, 2, storage=storage)
    later = second.run(workers=1)
    assert second.remove_trials(keep_runs=1).trials == report.trials
    assert stored_trials(storage).keys() == names_in(later)

    (tmp_path / "events.csv").unlink()
    study = Study(first.path, storage=storage)
    assert [(run["run"], run["recommended"]["test"]) for run in study.history()["runs"]] == [
        (1, report.recommended.test),
        (2, later.recommended.test),
    ]
    assert study.report(run=1).report == json.loads(json.dumps(report.as_json()))
    for (name, n), expected in exports.items():
        study.export(tmp_path / name, run=1, **narrowings[n])
        assert (tmp_path / name).read_text() == expected
    for number in (0, 3, -1, 10**30):
        with pytest.raises(InputError, match="The latest is run 2"):
            study.report(run=number)


def test_the_commands_show_earlier_runs(tmp_path, capsys):
    report = week(tmp_path, 1).run(workers=1)
    path = week(tmp_path, 2).path
    assert "tuner history" in call_command(capsys, "report", path).stderr
    assert f"{report.recommended.test:.{report.decimals}f} ± " in call_command(capsys, "history", path).stdout
    assert len(json.loads(call_command(capsys, "history", path, "--json").stdout)["runs"]) == 1
    shown = call_command(capsys, "report", path, "--run", 1, "--csv", tmp_path / "table.csv").stdout
    assert report.verdict()[0] in shown
    (marked,) = [line for line in shown.splitlines() if line.strip().startswith("*")]
    assert float(marked.split()[2]) == pytest.approx(report.recommended.test, abs=5e-4)
    assert len((tmp_path / "table.csv").read_text().splitlines()) == 1 + len(report.results)
    assert call_command(capsys, "export", path, "--run", 1, "-o", tmp_path / "w.json").returncode == 0
    assert call_command(capsys, "report", path, "--run", 1, "--html", tmp_path / "r.html").returncode == 2


def test_only_the_studys_own_old_trials_are_removed(storage, tmp_path):
    reports = [week(tmp_path, seed, storage=storage).run(workers=1) for seed in range(3)]
    other = Study(shutil.copy(tmp_path / "shop.toml", tmp_path / "shop: other.toml"), storage=storage)
    other.run(workers=1)
    opened = optuna.storages.RDBStorage(storage)
    optuna.copy_study(
        from_study_name=reports[0].best.optuna_study,
        from_storage=opened,
        to_storage=opened,
        to_study_name="b",
    )
    opened.engine.dispose()
    under_way = week(tmp_path, 8, storage=storage).standings.open(("pop",))  # as on another machine
    study, before = week(tmp_path, 9, storage=storage), stored_trials(storage)
    assert under_way.optuna_study in before

    assert study.remove_trials(2, dry_run=True).trials == reports[0].trials
    with sharing(study.store.folder), pytest.raises(TunerError, match="is using the store"):
        study.remove_trials(2)
    assert stored_trials(storage) == before
    assert set(study.remove_trials(2).optuna_studies) == names_in(reports[0])
    assert stored_trials(storage) == {name: before[name] for name in before.keys() - names_in(reports[0])}


def test_studies_of_one_name_that_share_a_folder_keep_their_own_runs_and_trials(tmp_path):
    shared = {"dir": tmp_path / "all"}
    for seed in (1, 2):
        week(tmp_path / "a", seed, **shared).run(workers=1)
    for seed in (2, 3):  # The first of these finds its trials finished already.
        week(tmp_path / "b", seed, **shared).run(workers=1)
    study = week(tmp_path / "b", 3, **shared)
    assert (len(study.history()["runs"]), study.remove_trials(1).trials) == (2, 0)
    assert week(tmp_path / "a", 2, **shared).status()["finished"]
    assert week(tmp_path / "a", 2, **shared).remove_trials(1).trials > 0


def test_removing_trials_frees_the_disk_while_a_reader_is_connected(tmp_path, capsys):
    week(tmp_path, 1, trials=1500).run(workers=1)
    study = week(tmp_path, 2)
    study.run(workers=1)
    reader = sqlite3.connect(study.dir / "trials.db")
    reader.execute("SELECT count(*) FROM trials").fetchall()

    def size():
        return sum(path.stat().st_size for path in study.dir.glob("trials.db*"))

    before = size()
    assert "Removed 1,5" in call_command(capsys, "clean", study.path, "--keep-runs", 1).stdout
    assert size() < before / 3
    reader.close()


@pytest.mark.parametrize(
    "fixture", sorted(ROOT.glob("tests/fixtures/format-[12]*")), ids=lambda path: path.name
)
def test_a_released_versions_database_gains_a_history_and_can_lose_its_trials(fixture, tmp_path):
    folder = shutil.copytree(fixture, tmp_path / "study")
    study, before = Study(folder / "shop.toml", dir=folder), stored_trials(folder / "trials.db")
    assert (study.history()["runs"], study.remove_trials(0).trials) == ([], 0)
    study.path.write_text(study.path.read_text().replace("[search]", "[search]\nseed = 77"))
    study = Study(study.path, dir=folder)
    study.run(workers=1)
    assert len(study.history()["runs"]) == 1
    assert set(study.remove_trials(1).optuna_studies) == before.keys()


def test_writers_that_come_at_once_create_the_table_once_and_get_their_own_numbers(storage):
    history = History(Database(Address.parse(storage)), "shop")
    history.add("run", "first", {}, {})
    history.database.transact(lambda c: c.execute(text("DROP TABLE tuner_history")), writes=True)
    assert history.summaries("run") == []  # The database is now as a version without a history left it.
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda n: history.add("run", str(n), {}, {}), range(4))) == [1, 2, 3, 4]
