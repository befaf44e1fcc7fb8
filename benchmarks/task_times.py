"""Runs the command, notes what it and its tasks do, and replays that on any number of workers.

The trace lists, in order, each task that the command handed out and each result that it took, with the time
that the command itself worked before that. A replay keeps this order, so a task never starts before what the
command had waited for. Moving data is free in a replay, and so is starting more workers than were measured.
"""

import heapq
import json
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, Literal, NamedTuple
from unittest.mock import patch

from tuner.execution.workers import PicklingExecutor

FOLDER_VARIABLE = "TASK_TIMES"


class Event(NamedTuple):
    own_seconds: float  # that the command worked since the last event
    what: Literal["submit", "result", "end"]
    task: int = 0


class Task(NamedTuple):
    name: str
    seconds: float


class Trace(NamedTuple):
    events: list[Event]
    tasks: dict[int, Task]

    @classmethod
    def read(cls, folder: Path) -> "Trace":
        events = [Event(*event) for event in json.loads((folder / "events.json").read_text())]
        lines = map(json.loads, (folder / "tasks.jsonl").read_text().splitlines())
        return cls(events, {number: Task(name, seconds) for number, name, seconds in lines})

    @property
    def own_seconds(self) -> float:
        return sum(event.own_seconds for event in self.events)

    def replay(self, n_workers: int) -> float:
        """The command's seconds, if each task goes to the first free worker."""
        now, free, ends = 0.0, [0.0] * n_workers, dict[int, float]()
        for own_seconds, what, task in self.events:
            now += own_seconds
            if what == "submit" and task in self.tasks:
                ends[task] = max(heapq.heappop(free), now) + self.tasks[task].seconds
                heapq.heappush(free, ends[task])
            elif what == "result":
                now = max(now, ends[task])
        return now


def timed(number: int, function: Callable[..., Any], *arguments: Any) -> Any:
    began, result = time.perf_counter(), function(*arguments)
    name = getattr(function, "func", function).__name__
    with Path(os.environ[FOLDER_VARIABLE], "tasks.jsonl").open("a") as file:
        file.write(json.dumps([number, name, time.perf_counter() - began]) + "\n")
    return result


class Recorder:
    """Stands between the command's main thread and the pool of processes."""

    def __init__(self, began: float) -> None:
        self.events: list[Event] = []
        self._since, self._numbers = began, dict[Future[Any], int]()
        self._submit, self._result = PicklingExecutor.submit, Future.result

    def run(self, command: Callable[[], None]) -> None:
        with (
            patch.object(PicklingExecutor, "submit", lambda *arguments: self._noting_submit(*arguments)),
            patch.object(Future, "result", lambda *arguments: self._noting_result(*arguments)),
            patch("tuner.store.tasks.wait", self._wait),
            patch("tuner.search.dispatch.wait", self._wait),
        ):
            try:
                command()
            finally:
                self._note("end")
                Path(os.environ[FOLDER_VARIABLE], "events.json").write_text(json.dumps(self.events))

    def _noting_submit(self, executor: PicklingExecutor, *task: Any) -> Future[Any]:
        number = len(self._numbers)
        future = self._submit(executor, timed, number, *task)
        self._numbers[future] = number
        self._note("submit", number)
        return future

    def _noting_result(self, future: Future[Any], *timeout: float) -> Any:
        if future in self._numbers and threading.current_thread() is threading.main_thread():
            self._wait([future])
            self._note("result", self._numbers[future])
        return self._result(future, *timeout)

    def _wait(self, futures: Sequence[Future[Any]], **options: Any) -> Any:
        """Waiting for the workers is not the command's own work. Waiting for its own threads is."""
        began, found = time.perf_counter(), wait(futures, **options)
        if all(future in self._numbers for future in futures):
            self._since += time.perf_counter() - began
        return found

    def _note(self, what: Literal["submit", "result", "end"], task: int = 0) -> None:
        now = time.perf_counter()
        self.events.append(Event(now - self._since, what, task))
        self._since = now


if __name__ == "__main__":
    import psutil

    from benchmarks import task_times  # Workers can't find the functions of __main__.
    from tuner.cli import main

    task_times.Recorder(time.perf_counter() - (time.time() - psutil.Process().create_time())).run(main)
