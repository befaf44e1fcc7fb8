"""On a Dask cluster, no fault changes a trial or the winner."""

import os
import signal
from contextlib import suppress

import pytest

from factors.kinds.popularity import Popularity
from tests.processes import DEADLINE, wait_until
from tests.servers import Cluster
from tests.studies import Study, write_dated_study
from tests.tuner.execution.cluster.rig import PostgresRig


def test_three_workers_agree_with_one_and_outlive_a_killed_run(tmp_path, postgres, cluster, undisturbed):
    cluster.add_workers(3)
    with PostgresRig(tmp_path / "calm", postgres) as rig:
        assert rig.run_here(scheduler=cluster.address) == undisturbed

    with PostgresRig(tmp_path / "killed", postgres) as rig:
        rig.close_gate()
        first = rig.start("--scheduler", cluster.address)
        rig.wait_at_gate(writers=2)
        first.kill()
        # Its tasks are still on the workers. Dask may queue a new run's behind them, but a local run
        # is sure to repeat them at the same time.
        again = [rig.start("--scheduler", cluster.address), rig.start("--workers", 1)]
        wait_until(rig.a_writer_waits_for_a_study, "a new run reaches a locked study")
        rig.open_gate()
        assert [rig.finish(run) for run in again] == [undisturbed] * 2


@pytest.mark.parametrize("split", ["", 'predict = "next"\nwindow = "2d"\ntune_windows = 5\ntest_windows = 3'])
def test_a_forward_study_gives_the_same_report(tmp_path, postgres, cluster, split):
    cluster.add_workers(1)
    here, there = (
        write_dated_study(tmp_path / name, trials=10, more=f"[split]\n{split}") for name in ("here", "there")
    )
    expected = Study(here).run(workers=1).as_json()
    assert expected["data"]["kind"] == "forward" and expected["new_users"]
    study = Study(there, storage=postgres.url(postgres.new_database()))
    assert study.run(scheduler=cluster.address).as_json() == expected


def fatal_kind(folder, spared):
    """A kind that kills the first worker to try a value from its range, and the first to fit for the test.

    `spared` has the test's own process, the half-life that the search starts at, and the last tuning window.
    """

    class Fatal(Popularity):
        revision = 1

        def fit(self, train):
            is_testing = train.window > spared["window"]
            if os.getpid() != spared["process"] and (is_testing or self.half_life != spared["half_life"]):
                with suppress(FileExistsError):
                    (folder / ("killed-testing" if is_testing else "killed-ranging")).mkdir()
                    os.kill(os.getpid(), signal.SIGKILL)
            return super().fit(train)

    return Fatal


def test_ranges_and_windows_outlive_workers_that_are_killed_in_a_fit(tmp_path, postgres, cluster):
    spared = {"process": os.getpid()}
    hot = fatal_kind(tmp_path, spared)(half_life={"low": "1d", "high": "60d", "log": True})

    def study(name, **options):
        split = '[split]\nwindow = "2d"\ntune_windows = 4\ntest_windows = 3'
        path = write_dated_study(tmp_path / name, trials=10, search="fits = 6", more=split)
        return Study(path, factors={"hot": hot}, **options)

    here = study("here")
    spared["window"] = here.folds.tune[-1].train.window
    spared["half_life"] = here.ranges.at_start()["hot"].factor.half_life
    expected = here.run(workers=1).as_json()
    assert len(expected["windows"]) == 3 and here.status()["ranges"][0]["fits"] == 6

    workers, there = cluster.add_workers(3), study("there", storage=postgres.url(postgres.new_database()))
    assert there.run(scheduler=cluster.address).as_json() == expected
    assert there.status()["ranges"] == here.status()["ranges"]
    assert [worker.poll() for worker in workers].count(-signal.SIGKILL) == 2


def test_workers_join_leave_and_are_killed(on_postgres, cluster, undisturbed):
    on_postgres.close_gate()
    run = on_postgres.start("--scheduler", cluster.address)
    wait_until(lambda: "Waiting for a worker" in on_postgres.log, "the run finds the cluster empty")
    for how in (signal.SIGKILL, signal.SIGTERM):
        (worker,) = cluster.add_workers(1)
        writer, _ = on_postgres.writer_among([worker])
        assert any(mapped.path.startswith(str(cluster.folder)) for mapped in writer.memory_maps()), (
            "its scratch"
        )
        gone = cluster.log("scheduler").count("Remove worker")
        worker.send_signal(how)
        wait_until(lambda gone=gone: cluster.log("scheduler").count("Remove worker") > gone, "it has left")
        worker.kill()
        worker.wait()
        on_postgres.forget_writers()
    assert run.poll() is None and on_postgres.is_in_mid_search()
    on_postgres.open_gate()
    cluster.add_workers(1)
    assert on_postgres.finish(run) == undisturbed


def test_a_restart_of_postgresql(on_postgres, postgres, cluster, undisturbed):
    on_postgres.close_gate()
    run = on_postgres.start("--scheduler", cluster.address)
    cluster.add_workers(2)
    on_postgres.wait_at_gate()
    postgres.crash()
    recoveries = postgres.log.count("automatic recovery")
    postgres.start()
    assert postgres.log.count("automatic recovery") == recoveries + 1
    assert on_postgres.finish(run) == undisturbed


def test_a_worker_frozen_while_it_holds_the_write_lock(tmp_path, on_postgres, postgres, undisturbed):
    env = {"PGPASSWORD": postgres.password, "DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "20s"}
    with Cluster(tmp_path / "dask", env) as cluster:
        on_postgres.close_gate()
        run = on_postgres.start("--scheduler", cluster.address)
        frozen, port = on_postgres.writer_among(cluster.add_workers(1))
        frozen.suspend()
        wait_until(lambda: frozen.status() == "stopped", "it is frozen")
        on_postgres.open_gate()
        wait_until(lambda: on_postgres.state_of(port) == "idle in transaction", "the server waits for it")
        assert on_postgres.a_study_is_locked()

        cluster.add_workers(1)
        assert on_postgres.finish(run) == undisturbed
        assert frozen.status() == "stopped" and on_postgres.state_of(port) == "gone"

        frozen.resume()
        cluster.workers["worker-0"].wait(DEADLINE)
        assert on_postgres.trials() == undisturbed.trials


def test_a_lost_scheduler_is_reported_and_the_study_resumes(on_postgres, cluster, undisturbed):
    on_postgres.close_gate()
    run = on_postgres.start("--scheduler", cluster.address)
    cluster.add_workers(1)
    on_postgres.wait_at_gate()
    cluster.scheduler.kill()
    assert run.wait(DEADLINE) == 1
    assert f"Error: Lost the scheduler at {cluster.address}" in on_postgres.log
    assert "Traceback" not in on_postgres.log
    on_postgres.open_gate()
    assert on_postgres.run_here(workers=1) == undisturbed
