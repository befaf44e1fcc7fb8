"""Where tasks run: on this machine, unless a cluster's workers take its place. Nothing else differs."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

import loky

from factors.errors import InputError

T = TypeVar("T")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

# Ctrl-C reaches only the main thread, so a run in another one watches this.
stop_signal: ContextVar[threading.Event | None] = ContextVar("stop_signal", default=None)


@dataclass(frozen=True)
class Workers:
    here: Executor  # threads of this process
    scoring: Executor  # locally the same threads, which share the fitted models
    searching: Executor  # locally processes, since samplers and SQL hold the interpreter's lock
    cores: int  # for a run to borrow when others are idle; 0 on a cluster

    @property
    def remote(self) -> bool:
        return self.cores == 0


class _Inline(Executor):
    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(function(*arguments, **keywords))
        return future


class _Crew(Executor):
    """This process and some more. It has the libraries loaded, so it would be a waste as a mere foreman."""

    def __init__(self, size: int, environment: dict[str, str]) -> None:
        self._processes = loky.ProcessPoolExecutor(
            size - 1, initializer=_follow, initargs=(os.getpid(),), env=_ONE_THREAD | environment
        )
        self._processes.submit(int)  # they start now, and load while this process reads the data
        self._threads, self._busy_here, self._stop = (
            ThreadPoolExecutor(size),
            threading.Lock(),
            threading.Event(),
        )

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        return self._threads.submit(self._carry_out, partial(function, *arguments, **keywords))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._stop.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._processes.shutdown(kill_workers=True)
        self._threads.shutdown(wait)

    def _carry_out(self, task: Callable[[], T]) -> T:
        if not self._busy_here.acquire(blocking=False):
            result: T = self._processes.submit(task).result()
            return result
        try:
            stop_signal.set(self._stop)
            return task()
        finally:
            self._busy_here.release()


@contextmanager
def local_workers(
    count: int | None = None, runs: int = 1, environment: dict[str, str] | None = None
) -> Iterator[Workers]:
    """`count` cores, for up to `runs` searches at a time."""
    count = loky.cpu_count() if count is None else count
    if count < 1:
        raise InputError(f"--workers is {count}. Give 1 or more.")
    threads = ThreadPoolExecutor(count)
    try:
        with _Crew(min(count, runs), environment or {}) if min(count, runs) > 1 else _Inline() as searching:
            yield Workers(threads, threads, searching, count)
    finally:
        threads.shutdown(cancel_futures=True)


def gather(futures: Sequence[Future[T]], show: Callable[[int, int], None]) -> list[T]:
    show(0, len(futures))
    for done, future in enumerate(as_completed(futures), 1):
        future.result()
        show(done, len(futures))
    return [future.result() for future in futures]


def _follow(parent: int) -> None:
    """A worker leaves Ctrl-C to its parent, and ends with it even if that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    import_module("tuner.search.run")
    import_module("tuner.search.cma_es")
