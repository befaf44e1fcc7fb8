"""Runs the command, notes how long its tasks take, and replays them on any number of workers."""

import heapq
import json
import os
import time
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import loky

FILE_VARIABLE = "TASK_TIMES"


class Task(NamedTuple):
    began: float
    ended: float
    step: str
    factors: list[str]  # of a search, which waits for its subsets


def read_tasks(path: Path) -> list[Task]:
    return sorted(Task(*json.loads(line)) for line in path.read_text().splitlines())


def serial_seconds(tasks: Sequence[Task], whole: float) -> float:
    """The time in which no worker had a task."""
    busy = until = 0.0
    for task in tasks:
        busy, until = busy + max(task.ended - max(task.began, until), 0), max(task.ended, until)
    return whole - busy


def replay(tasks: Sequence[Task], n_workers: int) -> dict[str, float]:
    """Each step's time, if a task goes to the first free worker and moving data is free."""
    seconds: dict[str, float] = {}
    for step, its_tasks in groupby(tasks, lambda task: task.step):
        free, done = [0.0] * n_workers, list[tuple[set[str], float]]()
        for task in its_tasks:
            ready = max((end for factors, end in done if factors < set(task.factors)), default=0.0)
            end = max(heapq.heappop(free), ready) + task.ended - task.began
            heapq.heappush(free, end)
            done += [(set(task.factors), end)] if task.factors else []
        seconds[step] = seconds.get(step, 0.0) + max(free)
    return seconds


def noting(function: Callable[..., Any], *arguments: Any) -> Any:
    began, result = time.time(), function(*arguments)
    factors = list(arguments[0].factors) if function.__name__ == "search_combination" else []
    with Path(os.environ[FILE_VARIABLE]).open("a") as file:
        file.write(json.dumps([began, time.time(), function.__name__, factors]) + "\n")
    return result


if __name__ == "__main__":
    from benchmarks import task_times  # workers can't find functions of __main__
    from tuner.cli import main

    submit = loky.ProcessPoolExecutor.submit
    with patch.object(
        loky.ProcessPoolExecutor, "submit", lambda pool, *task: submit(pool, task_times.noting, *task)
    ):
        main()
