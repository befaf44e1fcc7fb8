"""A cluster that is set up wrongly gets one message, which says where."""

import shutil
import socket
from pathlib import Path

import pytest

from tests.processes import LOOPBACK, free_port
from tests.studies import call_command, write_study
from tuner import InputError, Study, TunerError

# The same path to every process, and to each its own working folder: two machines with no shared disk.
UNSHARED = Path("/proc/self/cwd")


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path, trials=5, search="combinations = []", users=80, items=60)


def test_sqlite_is_refused_with_the_reason(study, capsys):
    done = call_command(capsys, "run", study, "--scheduler", f"tcp://{LOOPBACK}:{free_port()}")
    assert done.returncode == 2
    assert "SQLite" in done.stderr and "network file system" in done.stderr and "postgresql://" in done.stderr
    assert not (study.parent / ".tuner").exists()


@pytest.mark.parametrize("address", [f"tcp://{LOOPBACK}:port", f"postgresql://me:hunter2@{LOOPBACK}/trials"])
def test_a_malformed_scheduler_address_is_not_repeated(study, capsys, address):
    done = call_command(capsys, "build", study, "--scheduler", address)
    assert done.returncode == 2 and "tcp://HOST:8786" in done.stderr and "hunter2" not in done.stderr


def test_a_scheduler_that_does_not_answer(study, monkeypatch):
    monkeypatch.setattr("tuner.execution.cluster.CONNECT_SECONDS", 1)
    address = f"tcp://{LOOPBACK}:{free_port()}"
    with pytest.raises(TunerError, match=f"No Dask scheduler answers at {address}"):
        Study(study).build(scheduler=address)


@pytest.mark.skipif(not UNSHARED.exists(), reason="needs Linux's /proc")
def test_a_worker_that_lacks_the_store_the_password_or_the_version(
    tmp_path, study, postgres, cluster, monkeypatch
):
    here, there = tmp_path / "here", tmp_path / "there"
    here.mkdir()
    there.mkdir()
    monkeypatch.chdir(here)
    cluster.add_workers(1, {"PGPASSWORD": "", "PGPASSFILE": str(tmp_path / "none")}, cwd=there)
    storage = postgres.url(postgres.new_database())

    def failure(folder=UNSHARED / "work", kind=TunerError):
        with pytest.raises(kind) as caught:
            Study(study, dir=folder, storage=storage).run(scheduler=cluster.address)
        return str(caught.value)

    message = failure()
    assert "Worker worker-0" in message and socket.gethostname() in message
    assert f"cannot see the store {UNSHARED}/work/stores/shop" in message

    shutil.copytree(here / "work", there / "work")
    assert "A worker wrote to another copy of the store" in failure()

    write_study(tmp_path, trials=5, users=80, items=60, seed=1)
    message = failure()
    assert "Worker worker-0" in message and f"sees another version of the store {UNSHARED}" in message

    # The URL's password stays on this machine.
    message = failure(tmp_path / "shared", InputError)
    assert "Worker worker-0" in message and "no password supplied" in message and "PGPASSWORD" in message
    assert postgres.password not in message + cluster.log()

    monkeypatch.setattr("tuner.execution.cluster.version", lambda _: "99.0")
    assert "Install 99.0 on every machine" in failure(tmp_path / "shared")
