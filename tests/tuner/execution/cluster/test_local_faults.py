"""With this machine's workers, no fault changes a trial or the winner."""

import signal
import sys

import psutil
import pytest

from tests.processes import has_ended, wait_until
from tests.tuner.execution.cluster.rig import local_workers_of

STOPS_BEFORE_BUILDING = """
import os, signal
from tuner.cli import main
from tuner.store.room import Room

Room.require = lambda _, costs, *later: later or os.kill(os.getpid(), signal.SIGSTOP)
main()
"""


def test_two_workers_agree_with_one(on_sqlite, undisturbed):
    assert on_sqlite.run_here(workers=2) == undisturbed


def test_a_killed_worker(on_postgres, undisturbed):
    on_postgres.close_gate()
    run = on_postgres.start("--workers", 2)
    on_postgres.wait_at_gate(writers=2)
    writer, _ = on_postgres.writer_among(local_workers_of(run))
    writer.kill()
    on_postgres.open_gate()
    assert on_postgres.finish(run) == undisturbed
    assert "A worker died" in on_postgres.log


def test_a_killed_run_leaves_no_process_behind_and_resumes(on_sqlite, undisturbed):
    on_sqlite.close_gate()
    run = on_sqlite.start("--workers", 3)
    on_sqlite.wait_at_gate()
    assert len(local_workers_of(run)) == 3
    children = psutil.Process(run.pid).children(recursive=True)
    run.kill()
    wait_until(lambda: all(map(has_ended, children)), "the workers follow their parent")
    on_sqlite.open_gate()
    assert 0 < len(on_sqlite.trials()) < len(undisturbed.trials)
    assert on_sqlite.run_here(workers=1) == undisturbed


@pytest.mark.parametrize("database", ["on_sqlite", "on_postgres"])
def test_two_runs_together_on_an_empty_database_and_an_unbuilt_store(request, database, undisturbed):
    rig = request.getfixturevalue(database)
    runs = [rig.start("--workers", 1, program=[sys.executable, "-c", STOPS_BEFORE_BUILDING]) for _ in "ab"]
    wait_until(
        lambda: all(psutil.Process(run.pid).status() == psutil.STATUS_STOPPED for run in runs),
        "both have found the store unbuilt",
    )
    assert not rig.study.store.split_folder.exists() and not rig.study.standings.ledger.combinations()
    for run in runs:
        run.send_signal(signal.SIGCONT)
    assert [rig.finish(run) for run in runs] == [undisturbed, undisturbed]


def test_a_database_that_stays_down_is_reported_within_a_minute(on_postgres, postgres, undisturbed):
    on_postgres.close_gate()
    run = on_postgres.start("--workers", 2)
    on_postgres.wait_at_gate()
    postgres.crash()
    assert run.wait(timeout=60) == 1
    message = on_postgres.log.splitlines()[-1]
    assert f"The database {postgres.url(on_postgres.database, password=False)} failed" in message
    assert "Connection refused" in message and "run again" in message
    assert "Traceback" not in on_postgres.log and postgres.password not in on_postgres.log

    postgres.start()
    assert on_postgres.is_in_mid_search()
    assert on_postgres.run_here(workers=1) == undisturbed
