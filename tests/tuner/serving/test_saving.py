import multiprocessing
import os
import stat
import struct
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest

import tuner
from factors.files import ACCESS_LIST, write_text
from tests.studies import dated_events

EVENTS = pd.DataFrame(dated_events(users=30, items=20), columns=["user", "item", "time", "event", "quantity"])
ROUNDS = 25
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to anyone")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    factors = {name: {"kind": "popularity"} for name in "abc"}
    return tuner.Study({"events": {"data": EVENTS}, "factors": factors}, dir=tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def models(study):
    return [study.fit({name: 1}) for name in "abc"]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def save_and_load(model, folder, barrier):
    """Each round saves into a new folder, and then over the model in it."""
    try:
        for n in range(ROUNDS):
            for _ in range(2):
                barrier.wait(60)
                model.save(folder / str(n))
                tuner.load(folder / str(n))
    except BaseException:
        barrier.abort()
        raise


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_saves_at_once_all_succeed_and_leave_one_whole_model(models, tmp_path, kind):
    forking = multiprocessing.get_context("fork")
    worker, barrier = threading.Thread if kind == "threads" else forking.Process, forking.Barrier(len(models))
    workers = [worker(target=save_and_load, args=(model, tmp_path, barrier)) for model in models]
    for each in workers:
        each.start()
    for each in workers:
        each.join()
    assert not barrier.broken
    assert [len(list(folder.iterdir())) for folder in tmp_path.iterdir()] == [2] * ROUNDS
    assert all(tuner.load(folder).weights in [m.weights for m in models] for folder in tmp_path.iterdir())


def test_a_model_that_has_lost_its_arrays_can_be_saved_over_but_another_programs_cannot(models, tmp_path):
    models[0].save(tmp_path)
    next(tmp_path.glob("arrays-*")).unlink()
    models[1].save(tmp_path)
    assert tuner.load(tmp_path).weights == {"b": 1}
    next(tmp_path.glob("arrays-*")).unlink()
    (tmp_path / "model.json").write_text('{"format": "layers-model"}')
    with pytest.raises(tuner.InputError, match="something other than a saved model"):
        models[0].save(tmp_path)


@pytest.mark.parametrize("modes", [(0o600, 0o600), (0o600, 0o644), (0o640, 0o640)])
def test_both_files_keep_their_permissions(models, tmp_path, modes):
    models[0].save(tmp_path)
    for path, wanted in zip(sorted(tmp_path.iterdir()), modes, strict=True):
        path.chmod(wanted)
    models[1].save(tmp_path)
    assert tuple(map(mode, sorted(tmp_path.iterdir()))) == modes


def test_arrays_that_cannot_be_deleted_yet_fail_no_save(models, tmp_path, monkeypatch):
    """Windows refuses to delete a file that a running service has mapped."""
    models[0].save(tmp_path)
    mapped, unlink = next(tmp_path.glob("arrays-*")), Path.unlink

    def refusing(path, missing_ok=False):
        if path == mapped:
            raise PermissionError(13, "The process cannot access the file")
        unlink(path, missing_ok)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", refusing)
        for model in models[:2]:
            model.save(tmp_path)
            assert tuner.load(tmp_path).weights == model.weights and mapped.exists()
    models[2].save(tmp_path)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("name", ["lists.csv", "lists.parquet"])
def test_private_lists_are_private_while_they_are_rewritten(study, tmp_path, monkeypatch, name):
    (tmp_path / name).touch(0o600)
    drafts = []
    monkeypatch.setattr("factors.files.copy_permissions", lambda _, draft: drafts.append(mode(draft)))
    study.recommend({"a": 1}, tmp_path / name)
    assert drafts == [0o600]


@as_root
def test_a_replaced_file_keeps_its_owner_and_group_or_loses_the_groups_rights(tmp_path, monkeypatch):
    (path := tmp_path / "weights.json").touch(0o640)
    os.chown(path, 1234, 5678)
    write_text(path, "new")
    assert (path.stat().st_uid, path.stat().st_gid, mode(path)) == (1234, 5678, 0o640)

    def not_a_member(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", not_a_member)
    write_text(path, "newer")
    assert (path.read_text(), mode(path)) == ("newer", 0o600)


@pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's ACLs")
def test_a_replaced_file_keeps_its_acl_and_gains_none_from_its_folder(tmp_path):
    # The owner reads and writes, the user 1234 reads, and the file's group and the others do nothing.
    entries = [(0x01, 6, -1), (0x02, 4, 1234), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    shared, plain = tmp_path / "shared", tmp_path / "plain"
    shared.touch()
    plain.touch(0o640)
    try:
        os.setxattr(shared, ACCESS_LIST, acl)
    except OSError:
        pytest.skip("this file system has no ACLs")
    write_text(shared, "new")
    assert os.getxattr(shared, ACCESS_LIST) == acl
    os.setxattr(tmp_path, "system.posix_acl_default", acl)
    write_text(plain, "new")
    assert ACCESS_LIST not in os.listxattr(plain)
