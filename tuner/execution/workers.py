"""Where tasks run: on this machine, unless a cluster's workers take its place. Nothing else differs."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from queue import PriorityQueue
from typing import Any, TypeVar

import loky

from factors.errors import InputError
from tuner.execution.processes import next_process
from tuner.execution.stopping import stop_signal

T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    here: Executor  # threads of this process, for what can't leave it
    anywhere: Executor
    cores: int  # 0 on a cluster

    @property
    def remote(self) -> bool:
        return self.cores == 0


class _Crew(Executor):
    """This process and some more. It has the libraries loaded, so it would be a waste as a mere foreman."""

    def __init__(self, cores: int, others: int, modules: Sequence[str], environment: dict[str, str]) -> None:
        self._threads, self._stop = ThreadPoolExecutor(cores), threading.Event()
        self._processes = {place: next_process(environment) for place in range(1, others + 1)}
        # Low places go first. The last are spare threads of this process, which queue for its interpreter.
        self._free: PriorityQueue[int] = PriorityQueue()
        for place in range(cores):
            if place in self._processes:  # it loads while this process reads the data
                self._processes[place].load(modules).add_done_callback(partial(self._release, place))
            else:
                self._release(place)

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        return self._threads.submit(self._carry_out, partial(function, *arguments, **keywords))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._stop.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes.values():
            process.end()
        self._threads.shutdown(wait)

    def _carry_out(self, task: Callable[[], T]) -> T:
        place = self._free.get()
        try:
            stop_signal.set(self._stop)
            return self._processes[place].submit(task).result() if place in self._processes else task()
        finally:
            self._release(place)

    def _release(self, place: int, _loaded: object = None) -> None:
        self._free.put(place)


def count_cores(asked: int | None) -> int:
    count: int = loky.cpu_count() if asked is None else asked
    if count < 1:
        raise InputError(f"--workers is {count}. Give 1 or more.")
    return count


@contextmanager
def local_threads(count: int | None = None) -> Iterator[Workers]:
    """For jobs too short to wait for other processes."""
    count = count_cores(count)
    threads = ThreadPoolExecutor(count)
    try:
        yield Workers(threads, threads, count)
    finally:
        threads.shutdown(cancel_futures=True)


@contextmanager
def local_workers(
    count: int | None, most_processes: int, modules: Sequence[str], environment: dict[str, str]
) -> Iterator[Workers]:
    """`count` cores. Each new process imports the modules before it takes a task."""
    with (
        local_threads(count) as local,
        _Crew(local.cores, min(local.cores, most_processes) - 1, modules, environment) as crew,
    ):
        yield Workers(local.here if local.cores > 1 else crew, crew, local.cores)


def gather(futures: Sequence[Future[T]], show: Callable[[int, int], None]) -> list[T]:
    show(0, len(futures))
    for done, future in enumerate(as_completed(futures), 1):
        future.result()
        show(done, len(futures))
    return [future.result() for future in futures]
