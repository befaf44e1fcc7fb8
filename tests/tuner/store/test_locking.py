import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.processes import DEADLINE, started, wait_until
from tests.studies import Study, call_command, write_study
from tuner import InputError, TunerError
from tuner.execution.progress import Progress
from tuner.store.locking import alone_in

HOLDS_THE_STORE = """
import pathlib, sys, time
from tuner.store.locking import sharing

with sharing(pathlib.Path(sys.argv[1])):
    print("held", flush=True)
    time.sleep(3600)
"""


def small_study(folder):
    return write_study(folder, trials=5, search="combinations = []", users=80, items=60)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = Study(small_study(tmp_path_factory.mktemp("finished")))
    study.run(workers=1)
    return study


@pytest.mark.parametrize(
    ("place", "target"),
    [
        ("trials.db", "file"),
        ("trials.db.lock", "file"),
        ("trials.db-wal", "file"),
        ("trials.db-shm", "absent"),
        ("stores", "."),
        ("stores/STORE", "."),
        ("stores/STORE/locks/gate", "file"),
        ("stores/STORE/SPLIT", "."),
        ("stores/STORE/SPLIT/split", "file"),
        ("stores/STORE/popularity-0123456789abcdef", "."),
    ],
)
def test_nothing_is_written_or_deleted_through_a_link(place, target, finished, tmp_path, capsys):
    outside, copy = tmp_path / "outside", shutil.copytree(finished.path.parent, tmp_path / "copy")
    outside.mkdir()
    (outside / "file").write_text("precious")
    store = finished.store
    link = (
        copy / ".tuner" / place.replace("STORE", store.folder.name).replace("SPLIT", store.split_folder.name)
    )
    if link.exists():
        link.rename(tmp_path / "former")
    link.symlink_to(outside / target)
    for command in (["run", "--workers", 1], ["clean"], ["evaluate", "--weights", "pop=1,next=2"]):
        done = call_command(capsys, *command, copy / "shop.toml")
        assert done.returncode == 2 and f"{link} is a symbolic link" in done.stderr
    assert contents(outside) == {outside / "file": b"precious"}


def test_dir_may_be_a_link_and_holds_the_temporary_files(tmp_path, monkeypatch):
    (tmp_path / "disk").mkdir()
    (tmp_path / ".tuner").symlink_to(tmp_path / "disk")
    study = Study(small_study(tmp_path))
    study.build(workers=1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert study.run(workers=1).combinations and study.clean() == []
    assert (tmp_path / "disk" / "trials.db").is_file()

    (study.store.folder / "popularity-0123456789abcdef").symlink_to(tmp_path)
    with pytest.raises(InputError, match="symbolic link"):
        study.clean()


def test_clean_refuses_during_a_run(tmp_path, monkeypatch):
    path, refusals = small_study(tmp_path), []

    def clean(_, message):
        if "store will grow" in message:
            with pytest.raises(TunerError) as refusal:
                Study(path).clean()
            refusals.append(refusal)

    monkeypatch.setattr(Progress, "say", clean)
    Study(path).run(workers=1)
    assert len(refusals) == 1 and refusals[0].match("A build or run is using the store")
    assert Study(path).clean() == []


def test_another_process_keeps_out_clean_but_not_a_run_until_it_is_killed(finished, tmp_path):
    log = tmp_path / "log"
    with started([sys.executable, "-c", HOLDS_THE_STORE, finished.store.folder], log):
        wait_until(lambda: "held" in log.read_text(), "the store is held")
        assert finished.build(workers=1).built == []
        with pytest.raises(TunerError, match="is using the store"):
            finished.clean()
    assert finished.clean() == []
    assert not list(finished.store.folder.glob("locks/run-*"))


def test_a_build_waits_for_clean(finished):
    with ThreadPoolExecutor(1) as pool:
        with alone_in(finished.store.folder):
            build = pool.submit(finished.build, workers=1)
            assert not wait([build], timeout=0.5).done
        assert build.result(DEADLINE).built == []
