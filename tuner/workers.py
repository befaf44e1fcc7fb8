"""Where tasks run: on this machine, unless a cluster's workers take its place. Nothing else differs."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from importlib import import_module
from queue import PriorityQueue
from typing import Any, TypeVar

import loky

from factors.errors import InputError
from tuner.stopping import stop_signal

T = TypeVar("T")

_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # or loky takes fitted models for a leak, and restarts the worker
}


@dataclass(frozen=True)
class Workers:
    here: Executor  # threads of this process, for what can't leave it
    anywhere: Executor
    cores: int  # 0 on a cluster

    @property
    def remote(self) -> bool:
        return self.cores == 0


class _Place(IntEnum):
    """Where a task can run, best first. Threads of one process queue for its interpreter's lock."""

    THIS_PROCESS, OTHER_PROCESS, SPARE_THREAD = range(3)


class _Crew(Executor):
    """This process and some more. It has the libraries loaded, so it would be a waste as a mere foreman."""

    _processes: Any = None

    def __init__(self, cores: int, others: int, modules: Sequence[str], environment: dict[str, str]) -> None:
        self._threads, self._stop = ThreadPoolExecutor(cores), threading.Event()
        self._free: PriorityQueue[_Place] = PriorityQueue()
        for place in [_Place.THIS_PROCESS] + [_Place.SPARE_THREAD] * (cores - others - 1):
            self._free.put(place)
        if not others:
            return
        self._processes = loky.ProcessPoolExecutor(
            others, initializer=_follow, initargs=(os.getpid(), modules), env=_ENVIRONMENT | environment
        )
        # They load while this process reads the data, and get no task until one has loaded.
        for _ in range(others):
            self._processes.submit(int).add_done_callback(lambda _: self._free.put(_Place.OTHER_PROCESS))

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        return self._threads.submit(self._carry_out, partial(function, *arguments, **keywords))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._stop.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._processes:
            self._processes.shutdown(kill_workers=True)
        self._threads.shutdown(wait)

    def _carry_out(self, task: Callable[[], T]) -> T:
        place = self._free.get()
        try:
            stop_signal.set(self._stop)
            return self._processes.submit(task).result() if place == _Place.OTHER_PROCESS else task()
        finally:
            self._free.put(place)


@contextmanager
def local_threads(count: int | None = None) -> Iterator[Workers]:
    """For jobs too short to wait for other processes."""
    count = loky.cpu_count() if count is None else count
    if count < 1:
        raise InputError(f"--workers is {count}. Give 1 or more.")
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


def _follow(parent: int, modules: Sequence[str]) -> None:
    """A worker leaves Ctrl-C to its parent, and ends with it even if that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    for module in modules:
        import_module(module)
