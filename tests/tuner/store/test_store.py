import errno
import json
import re
import shutil
import weakref
from pathlib import Path

import psutil
import pytest

from factors.kinds import KINDS
from tests.studies import (
    DATED_FACTORS,
    FACTORS,
    Study,
    call_command,
    dated_events,
    stored_trials,
    write_dated_study,
    write_study,
)
from tuner import InputError, TunerError
from tuner.store import building, room
from tuner.store.store import Store


def score_files(study):
    return sorted(study.store.folder.glob("*/tune-*"))


def test_a_second_build_finds_it_done_and_scores_are_mapped_read_only(tmp_path):
    study = Study(write_study(tmp_path))
    assert study.build(workers=1).built == ["next", "pop", "ucf"]
    times = [path.stat().st_mtime_ns for path in score_files(study)]
    assert Study(study.path).build(workers=1).built == []
    assert [path.stat().st_mtime_ns for path in score_files(study)] == times
    (rows,) = study.store.rows(study.factors["next"].from_store(), study.store.shards("tune")[0])
    assert {str(path) for path in score_files(study)} & {m.path for m in psutil.Process().memory_maps()}
    assert not rows.values.flags.writeable


def test_floors_and_scales_add_nothing_to_the_store(tmp_path):
    Study(write_study(tmp_path)).build(workers=1)
    listed = FACTORS + 'floor = [0, 0.1]\nscale = ["max", "rank", "reciprocal-rank", "global"]'
    assert Study(write_study(tmp_path, factors=listed)).build(workers=1).built == []


@pytest.mark.parametrize(
    ("kind", "option", "values"), [("ease", "l2", [5, 50, 500]), ("item-knn", "neighbors", [2, 4, 8])]
)
def test_a_value_added_to_a_list_is_all_that_is_fitted(kind, option, values, tmp_path, monkeypatch):
    def study(listed, **options):
        table = f'[factors.listed]\nkind = "{kind}"\n{option} = {listed}'
        return Study(write_study(tmp_path, factors=table), **options)

    def contents(built):
        return [path.read_bytes() for path in score_files(built)]

    study(values[::2]).build(workers=1)
    fitted, fit = [], KINDS[kind].fit
    monkeypatch.setattr(
        KINDS[kind], "fit", lambda f, train: fitted.append(getattr(f, option)) or fit(f, train)
    )
    (extended := study(values)).build(workers=1)
    assert fitted == [(values[1],)]
    (afresh := study(values, dir=tmp_path / "afresh")).build(workers=1)
    assert contents(extended) == contents(afresh) != []


def test_the_size_is_told_beforehand(tmp_path, capsys):
    result = call_command(capsys, "build", write_study(tmp_path, users=2000), "--json")
    told = float(re.search(r"grow by about ([\d.]+) MB", result.stderr)[1]) * 1e6
    assert told == pytest.approx(json.loads(result.stdout)["size"], rel=0.15)


def test_too_small_a_disk_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(InputError, match="needs about"):
        Study(write_study(tmp_path)).run(workers=1)
    assert not any(path.is_file() and path.stat().st_size for path in (tmp_path / ".tuner").rglob("*"))


def test_a_disk_with_room_only_for_the_folds_names_the_largest_factor_and_keeps_no_fit(tmp_path, monkeypatch):
    study, usage = Study(write_study(tmp_path)), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=2 * study.store.folds_bytes()))
    with pytest.raises(InputError, match=r'needs about .* shorten the lists of "ucf"'):
        study.run(workers=1)
    assert (score_files(study), study.store.bytes_of_fits()) == ([], 0)


def test_a_complete_store_still_needs_room_for_temporary_files(tmp_path, monkeypatch):
    Study(path := write_study(tmp_path)).build(workers=1)
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(InputError, match="needs about"):
        Study(path).run(workers=1)


def test_a_huge_store_does_without_scores_and_gives_the_same_result(tmp_path, monkeypatch):
    factors = DATED_FACTORS + '[factors.own]\nkind = "history"\nscale = "global"'
    path = write_dated_study(tmp_path, dated_events(users=900), factors=factors)
    expected = Study(path, dir=tmp_path / "whole").run(workers=1)
    monkeypatch.setattr(room, "MOST_BYTES", 0)
    study = Study(path)
    assert study.run(workers=2).combinations == expected.combinations
    past_the_sample = [file for file in score_files(study) if not file.name.startswith("tune-0-")]
    assert {file.parent.name.partition("-")[0] for file in past_the_sample} == {"history"}
    assert study.build(workers=1).built == ["ucf"]


def test_a_worker_lets_go_of_a_fit_that_was_dropped(tmp_path):
    study = Study(write_study(tmp_path))
    study.build(workers=1)
    worker, factor = Store(study.store.folder, study.store.key), study.factors["ucf"]
    mapped = weakref.ref(worker.fitted(factor, 0))
    worker.rows(factor, study.store.shards("tune")[0])
    assert mapped()
    study.store.drop_fit(factor, 0)
    worker.rows(factor, study.store.shards("tune")[0])
    assert not mapped()


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_interrupted_build_is_not_taken_for_a_finished_one(failure, tmp_path, monkeypatch):
    path, replace = write_study(tmp_path, users=1200), Path.replace

    def fail_on_one_shard(draft, target):
        if target.name.startswith("tune-256-") and "transitions" in target.parent.name:
            raise failure
        return replace(draft, target)

    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, TunerError)) as caught:
        patch.setattr(Path, "replace", fail_on_one_shard)
        Study(path).build(workers=1)
    assert caught.type is KeyboardInterrupt or "No space left on device" in str(caught.value)
    assert not list(tmp_path.rglob("*.draft"))
    study = Study(path)
    (missing,) = building.missing_scores(study.store, study.factors["next"])
    assert study.store.shards("tune")[1] in missing.shards
    assert "next" in study.build(workers=1).built


DAMAGE = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[:-100],
    "one bit": lambda content: content[:600] + bytes([content[600] ^ 1]) + content[601:],
    "overwritten": lambda content: b"\xff" * len(content),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_named_and_a_rebuild_repairs_it(damage, tmp_path, capsys):
    study = Study(write_study(tmp_path, trials=5))
    study.build(workers=1)
    victim = score_files(study)[-1]
    whole = victim.read_bytes()
    victim.write_bytes(DAMAGE[damage](whole))
    result = call_command(capsys, "run", study.path, "--workers", 1)
    assert result.returncode == 1
    assert f"The store is damaged: {victim} " in result.stderr
    assert "Built ucf." in call_command(capsys, "build", study.path).stdout
    assert sorted(victim.read_bytes()[:-8]) == sorted(whole[:-8])  # A row's scores may be in another order.
    assert call_command(capsys, "run", study.path, "--workers", 1).returncode == 0


def test_a_newer_store_is_refused(tmp_path):
    study = Study(write_study(tmp_path))
    study.build(workers=1)
    victim = score_files(study)[0]
    victim.write_bytes(victim.read_bytes().replace(b'"format": 1', b'"format": 9', 1))
    with pytest.raises(InputError, match=r"store format 9.*Upgrade"):
        Study(study.path).build(workers=1)


def test_clean_removes_only_this_studys_stale_scores(tmp_path, capsys):
    old = Study(write_study(tmp_path, trials=5))
    old.run(workers=1)
    neighbour = Study(shutil.copy(old.path, tmp_path / "other.toml"))
    neighbour.build(workers=1)
    stale, trials = score_files(old), stored_trials(old.dir / "trials.db")
    new = Study(write_study(tmp_path, trials=5, seed=1))
    new.build(workers=1)

    listed = call_command(capsys, "clean", new.path, "--dry-run").stdout
    assert "Would remove" in listed and str(stale[0].parent) in listed
    assert all(path.exists() for path in stale)
    (total,) = call_command(capsys, "clean", new.path).stdout.splitlines()
    assert total.startswith("Removed ")
    assert not any(path.exists() for path in stale)
    assert "Nothing is stale" in call_command(capsys, "clean", new.path).stdout
    assert Study(new.path).build(workers=1).built == neighbour.build(workers=1).built == []
    assert stored_trials(old.dir / "trials.db") == trials


def test_a_finished_study_reports_without_its_store(tmp_path):
    study = Study(write_study(tmp_path, trials=5))
    report = study.run(workers=1).as_json()
    shutil.rmtree(study.store.folder)
    assert Study(study.path).report().as_json() == report
