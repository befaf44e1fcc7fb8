import os
import subprocess
import sys
import time
from concurrent.futures import CancelledError
from importlib import import_module
from multiprocessing import get_context
from threading import Event, Lock

import numpy as np
from threadpoolctl import threadpool_info

from tests.processes import DEADLINE, LOOPBACK, free_port
from tests.studies import Study, tastes, write_study
from tuner import OutsideScores, WeightSet
from tuner.evaluation.evaluator import Evaluator
from tuner.evaluation.measuring import Measurer
from tuner.execution.workers import local_threads, local_workers
from tuner.store.building import build
from tuner.trials.address import Address
from tuner.trials.database import Database


def test_tasks_reach_as_many_processes_as_allowed(tmp_path):
    def meet(_):
        (tmp_path / str(os.getpid())).touch()
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.05)
        return os.getpid()

    with local_workers(2, [], {}) as workers:
        processes = set(workers.anywhere.map(meet, range(3), timeout=DEADLINE))
    assert len(processes - {os.getpid()}) == len(processes) == 2


def test_a_worker_skips_what_pycma_does_not_need_but_can_import_it_later():
    def imports():
        was_loaded = "scipy.stats" in sys.modules
        return "cma" in sys.modules, was_loaded, import_module("scipy.stats").norm.cdf(0)

    with local_workers(2, ["tuner.search.samplers.cma_es"], {}) as workers:
        assert workers.anywhere.submit(imports).result(DEADLINE) == (True, False, 0.5)


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    study = write_study(tmp_path, trials=5, users=80, items=60)
    script.write_text(f"import tuner\nprint(len(tuner.Study({str(study)!r}).run(workers=2).combinations))")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=DEADLINE)
    assert (done.stdout, done.stderr) == ("7\n", "")


def test_a_study_runs_in_a_worker_of_the_users_own_pool(tmp_path):
    with get_context("spawn").Pool(1) as pool:
        study = write_study(tmp_path, trials=5, users=80, items=60)
        assert pool.apply_async(count_combinations, [study]).get(DEADLINE) == 7


def count_combinations(study):
    return len(Study(study).run(workers=2).combinations)


def test_another_process_builds_and_tests_as_this_one_does(tmp_path):
    lock = Lock()  # can't be pickled, like many a model

    def predict(users, items):
        with lock:
            return tastes(users, items)

    def ranks(folder, workers):
        study = Study(write_study(folder), factors={"mine": OutsideScores(function=predict)})
        build(study.store, study.factors, workers, study.progress, verify=False)
        blend = WeightSet(dict.fromkeys(study.factors, 0.25), {"ucf": {"neighbors": 10}})
        return Measurer(study.store, study.factors, workers, study.progress).ranks([blend], "test")[0].ranks

    with local_workers(2, [], {}) as workers:
        elsewhere = ranks(tmp_path / "elsewhere", workers)
    with local_threads(1) as workers:
        assert np.array_equal(elsewhere, ranks(tmp_path / "here", workers))


def test_runs_that_share_this_process_leave_its_thread_limits_as_they_were(tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.launching.local_workers", lambda count, *_: local_threads(count))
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
    with local_workers(1, [], {}) as workers:
        task = workers.anywhere.submit(lambda: waiting.set() or database.transact(print))
        assert waiting.wait(DEADLINE)
    assert isinstance(task.exception(), CancelledError)
