import errno
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.studies import FACTORS, Study, call_command, stored_trials, write_study
from tuner import InputError, TunerError
from tuner.store import building


def score_files(study):
    return sorted(study.store.folder.glob("*/tune-*"))


def test_a_second_build_finds_it_done_and_scores_are_mapped_read_only(tmp_path):
    study = Study(write_study(tmp_path))
    assert study.build(workers=1).built == ["next", "pop", "ucf"]
    times = [path.stat().st_mtime_ns for path in score_files(study)]
    assert Study(study.path).build(workers=1).built == []
    assert [path.stat().st_mtime_ns for path in score_files(study)] == times
    (rows,) = study.store.rows(study.factors["next"].from_store(), "tune", 0)
    assert type(rows.values.base).__name__ == "mmap"
    assert not rows.values.flags.writeable


def test_floors_and_scales_add_nothing_to_the_store(tmp_path):
    Study(write_study(tmp_path)).build(workers=1)
    listed = FACTORS + 'floor = [0, 0.1]\nscale = ["max", "rank", "reciprocal-rank", "global"]'
    assert Study(write_study(tmp_path, factors=listed)).build(workers=1).built == []


def test_the_size_is_told_beforehand(tmp_path, capsys):
    result = call_command(capsys, "build", write_study(tmp_path, users=2000), "--json")
    told = float(re.search(r"grow by about ([\d.]+) MB", result.stderr)[1]) * 1e6
    assert told == pytest.approx(json.loads(result.stdout)["size"], rel=0.15)


def test_too_small_a_disk_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(InputError, match=r'needs about .* shorten the lists of "ucf"'):
        Study(write_study(tmp_path)).run(workers=1)
    assert not any(path.is_file() and path.stat().st_size for path in (tmp_path / ".tuner").rglob("*"))


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_interrupted_build_is_not_taken_for_a_finished_one(failure, tmp_path, monkeypatch):
    path, replace = write_study(tmp_path, users=1200), Path.replace

    def fail_on_one_shard(draft, target):
        if target.name.startswith("tune-1-") and "transitions" in target.parent.name:
            raise failure
        return replace(draft, target)

    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, TunerError)) as caught:
        patch.setattr(Path, "replace", fail_on_one_shard)
        Study(path).build(workers=1)
    assert caught.type is KeyboardInterrupt or "No space left on device" in str(caught.value)
    assert not list(tmp_path.rglob("*.draft"))
    study = Study(path)
    assert ("tune", 1) in building.missing_shards(study.store, study.factors["next"], verify=False)
    assert "next" in study.build(workers=1).built


DAMAGE = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[:-100],
    "one bit": lambda content: content[:600] + bytes([content[600] ^ 1]) + content[601:],
    "overwritten": lambda content: b"\xff" * len(content),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_named_and_a_rebuild_mends_it(damage, tmp_path, capsys):
    study = Study(write_study(tmp_path, trials=5))
    study.build(workers=1)
    victim = score_files(study)[-1]
    whole = victim.read_bytes()
    victim.write_bytes(DAMAGE[damage](whole))
    result = call_command(capsys, "run", study.path, "--workers", 1)
    assert result.returncode == 1
    assert f"The store is damaged: {victim} " in result.stderr
    assert "Built ucf." in call_command(capsys, "build", study.path).stdout
    assert victim.read_bytes() == whole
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

    assert "Would remove" in call_command(capsys, "clean", new.path, "--dry-run").stdout
    assert all(path.exists() for path in stale)
    assert str(stale[0].parent) in call_command(capsys, "clean", new.path).stdout
    assert not any(path.exists() for path in stale)
    assert "Nothing is stale" in call_command(capsys, "clean", new.path).stdout
    assert Study(new.path).build(workers=1).built == neighbour.build(workers=1).built == []
    assert stored_trials(old.dir / "trials.db") == trials


def test_a_finished_study_reports_without_its_store(tmp_path):
    study = Study(write_study(tmp_path, trials=5))
    report = study.run(workers=1).as_json()
    shutil.rmtree(study.store.folder)
    assert Study(study.path).report().as_json() == report
