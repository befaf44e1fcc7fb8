import os
import time
from concurrent.futures import CancelledError
from threading import Event, Lock

import numpy as np
from threadpoolctl import threadpool_info

from tests.processes import DEADLINE, LOOPBACK, free_port, wait_until
from tests.studies import tastes, write_study
from tuner import OutsideScores, Study, WeightSet
from tuner.evaluation.evaluator import Evaluator
from tuner.evaluation.measuring import measure
from tuner.execution.workers import local_threads, local_workers
from tuner.store.building import build
from tuner.trials.address import Address
from tuner.trials.database import Database


def test_tasks_reach_every_core_but_no_more_processes_than_allowed(tmp_path):
    def meet(number):
        (tmp_path / str(number)).touch()
        wait_until(lambda: len(list(tmp_path.iterdir())) == 3, "all three tasks run")
        return os.getpid()

    with local_workers(3, 2, [], {}) as workers:
        processes = list(workers.anywhere.map(meet, range(3)))
    assert processes.count(os.getpid()) == 2


def test_no_task_waits_for_a_process_that_is_still_loading(tmp_path, monkeypatch):
    loading = tmp_path / "loading"
    (tmp_path / "endless.py").write_text(f"import time\nopen({str(loading)!r}, 'w')\ntime.sleep(3600)")
    monkeypatch.syspath_prepend(tmp_path)
    with local_workers(2, 2, ["endless"], {}) as workers:
        wait_until(loading.exists, "the other process is loading")
        tasks = [workers.anywhere.submit(lambda: time.sleep(0.05) or os.getpid()) for _ in range(4)]
        assert {task.result(DEADLINE) for task in tasks} == {os.getpid()}


def test_another_process_builds_and_tests_as_this_one_does(tmp_path):
    lock = Lock()  # can't be pickled, like many a model

    def predict(users, items):
        with lock:
            return tastes(users, items)

    def ranks(folder, workers):
        study = Study(write_study(folder), factors={"mine": OutsideScores(function=predict)})
        build(study.store, study.factors, workers, study.progress, verify=False)
        blend = WeightSet(dict.fromkeys(study.factors, 0.25), {"ucf": {"neighbors": 10}})
        return measure(study.store, study.factors, [blend], "test", workers, study.progress)[0].ranks

    busy, done = Event(), Event()
    with local_workers(2, 2, [], {}) as workers:
        workers.anywhere.submit(lambda: busy.set() or done.wait(DEADLINE))  # takes this process's place
        try:
            assert busy.wait(DEADLINE) and workers.anywhere.submit(os.getpid).result() != os.getpid()
            elsewhere = ranks(tmp_path / "elsewhere", workers)
        finally:
            done.set()
    with local_threads(1) as workers:
        assert np.array_equal(elsewhere, ranks(tmp_path / "here", workers))


def test_runs_that_share_this_process_leave_its_thread_limits_as_they_were(tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.launching.most_at_once", lambda _: 1)
    limits, scores, before = [], Evaluator.scores, numpy_threads()

    def watched(evaluator, weight_sets):
        time.sleep(0.02)
        limits.append(numpy_threads())
        return scores(evaluator, weight_sets)

    monkeypatch.setattr(Evaluator, "scores", watched)
    Study(write_study(tmp_path)).run(workers=3)
    assert (set(limits), numpy_threads()) == ({1}, before)


def numpy_threads():
    return next(pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"])


def test_stopping_ends_the_wait_for_a_database():
    database, waiting = Database(Address.parse(f"postgresql://me@{LOOPBACK}:{free_port()}/trials")), Event()
    with local_workers(1, 1, [], {}) as workers:
        task = workers.anywhere.submit(lambda: waiting.set() or database.transact(print))
        assert waiting.wait(DEADLINE)
    assert isinstance(task.exception(), CancelledError)
