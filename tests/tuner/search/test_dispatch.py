"""The order in which runs are handed out, and their threads. Only speed depends on these."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

from tests.processes import DEADLINE
from tests.studies import FACTORS, write_study
from tuner import Study
from tuner.execution.workers import Workers
from tuner.search.dispatch import Dispatcher
from tuner.trials.schema import create_schema


class OneAtATime(ThreadPoolExecutor):
    """Starts no run until `least` have been handed out."""

    def __init__(self, least):
        super().__init__(1)
        self.jobs, self.least, self.enough = [], least, Event()

    def submit(self, function, job):
        self.jobs.append(job)
        if len(self.jobs) == self.least:
            self.enough.set()
        return super().submit(self.when_enough, function, job)

    def when_enough(self, function, job):
        assert self.enough.wait(DEADLINE)
        function(job)


def handed_out(folder, cores):
    study = Study(write_study(folder, factors=f'{FACTORS}[factors.icf]\nkind = "item-knn"', trials=10))
    study.build(workers=1)
    create_schema(study.database)
    with OneAtATime(cores + 1) as runs:
        Dispatcher(study.store, study.standings).search(Workers(runs, runs, cores), study.progress)
    return runs.jobs


def test_small_and_costly_runs_go_first_and_only_the_last_take_a_second_thread(tmp_path):
    jobs = handed_out(tmp_path, cores=2)
    assert [len(job.factors) for job in jobs] == [1] * 4 + [2] * 6 + [3] * 4 + [4]
    assert list(jobs[0].factors) == ["ucf"]
    assert [job.threads for job in jobs] == [1] * 12 + [2] * 3


def test_one_worker_takes_one_thread(tmp_path):
    assert {job.threads for job in handed_out(tmp_path, cores=1)} == {1}
