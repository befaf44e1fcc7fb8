import os
import time

from tests.servers import DEADLINE, wait_until
from tuner.workers import local_workers


def test_tasks_reach_every_core_but_no_more_processes_than_allowed(tmp_path):
    def meet(number):
        (tmp_path / str(number)).touch()
        deadline = time.monotonic() + DEADLINE
        while len(list(tmp_path.iterdir())) < 3 and time.monotonic() < deadline:
            time.sleep(0.02)
        return os.getpid()

    with local_workers(3, 2, "json", {}) as workers:
        processes = list(workers.anywhere.map(meet, range(3)))
    assert processes.count(os.getpid()) == 2


def test_no_task_waits_for_a_process_that_is_still_loading(tmp_path, monkeypatch):
    loading = tmp_path / "loading"
    (tmp_path / "endless.py").write_text(f"import time\nopen({str(loading)!r}, 'w')\ntime.sleep(3600)")
    monkeypatch.syspath_prepend(tmp_path)
    with local_workers(2, 2, "endless", {}) as workers:
        wait_until(loading.exists, "the other process is loading")
        tasks = [workers.anywhere.submit(lambda: time.sleep(0.05) or os.getpid()) for _ in range(4)]
        assert {task.result(DEADLINE) for task in tasks} == {os.getpid()}
