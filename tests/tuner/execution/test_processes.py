import gc
import os
import sys

import psutil
import pytest

from tests.processes import DEADLINE, has_ended
from tests.studies import call_command, write_study
from tuner.cli import searching
from tuner.execution.loading import lasting_objects
from tuner.execution.processes import WorkerProcess, head_start, next_process


def ask(process, question):
    return process.submit(question).result(DEADLINE)


def test_a_head_start_serves_one_taker_and_ends_with_its_block():
    def state():
        return os.getpid(), "colorsys" in sys.modules, os.environ.get("GIVEN")

    with pytest.raises(KeyboardInterrupt), head_start(["colorsys"], {"GIVEN": "early"}):
        first, second = next_process({}), next_process({"GIVEN": "late"})
        (pid, *early), (_, *late) = ask(first, state), ask(second, state)
        second.end()
        process = psutil.Process(pid)
        raise KeyboardInterrupt
    assert (early, late) == ([True, "early"], [False, "late"])
    assert has_ended(process)


def test_a_head_start_that_nobody_took_is_not_handed_out_later():
    with head_start([], {"GIVEN": "early"}):
        pass
    process = next_process({"GIVEN": "late"})
    assert ask(process, lambda: os.environ["GIVEN"]) == "late"
    process.end()


@pytest.mark.parametrize("command", ["build", "run"])
@pytest.mark.parametrize(
    ("workers", "expected"), [(1, ["study"]), (2, ["worker", "study"]), (3, ["worker", "study", "worker"])]
)
def test_the_second_worker_starts_before_the_study_opens(
    command, workers, expected, tmp_path, capsys, monkeypatch
):
    events, start, open_study = [], WorkerProcess.__init__, searching.open_study
    monkeypatch.setattr(WorkerProcess, "__init__", lambda *given: events.append("worker") or start(*given))
    monkeypatch.setattr(searching, "open_study", lambda *given: events.append("study") or open_study(*given))
    assert call_command(capsys, command, write_study(tmp_path), "--workers", workers).returncode == 0
    assert events == expected


def test_the_collector_is_back_on_after_a_failed_import():
    with pytest.raises(ImportError), lasting_objects():
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()
