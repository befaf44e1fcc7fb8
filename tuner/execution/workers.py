"""The threads and processes that run tasks on this machine, and what a task can ask of its worker."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from importlib import import_module
from multiprocessing import current_process
from pathlib import Path
from typing import TypeVar

import loky

from factors.errors import InputError

T = TypeVar("T")

_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # Otherwise loky takes fitted models for a leak, and restarts.
}
# pycma spends a second on importing these, for features that we don't use.
_SLOW_AND_OPTIONAL = ("matplotlib", "scipy.stats")

# This event is set when the job that a thread works for has ended or was interrupted.
stop_signal: ContextVar[threading.Event | None] = ContextVar("stop_signal", default=None)
# A cluster's worker keeps large temporary files in this local folder, since the store is across the network.
worker_scratch: ContextVar[Path | None] = ContextVar("worker_scratch", default=None)


def raise_if_stopped() -> None:
    """Ends a task whose job has stopped. Long tasks call it, because Ctrl-C reaches only the main thread."""
    stop = stop_signal.get()
    if stop and stop.is_set():
        raise CancelledError


@dataclass(frozen=True)
class Workers:
    """The executors of one job. Its code is the same whether they are local or a cluster's."""

    here: Executor  # These threads of this process run the tasks that can't be pickled.
    anywhere: Executor  # This runs all other tasks: in threads, in local processes or on a cluster.
    cores: int  # It is 0 on a cluster.

    @property
    def remote(self) -> bool:
        return self.cores == 0


@contextmanager
def local_threads(count: int | None = None) -> Iterator[Workers]:
    """Gives workers that are only threads, for jobs that are too short to wait for new processes."""
    cores = loky.cpu_count() if count is None else count
    if cores < 1:
        raise InputError(f"--workers is {cores}. Give 1 or more.")
    stop = threading.Event()
    threads = ThreadPoolExecutor(cores, initializer=stop_signal.set, initargs=(stop,))
    try:
        yield Workers(threads, threads, cores)
    finally:
        stop.set()
        threads.shutdown(cancel_futures=True)


@contextmanager
def local_workers(
    count: int | None, most_processes: int, modules: Sequence[str], environment: dict[str, str]
) -> Iterator[Workers]:
    """Gives a pool of up to `count` processes that import `modules` at once, or threads if one would do."""
    with local_threads(count) as local:
        size = min(local.cores, most_processes)
        if size == 1 or current_process().daemon:  # A daemon, such as a pool's worker, can't have children.
            yield local
            return
        # Unlike multiprocessing, loky doesn't import the user's script again, so that needs no main guard.
        pool = loky.ProcessPoolExecutor(
            size, initializer=_set_up, initargs=(os.getpid(), modules), env=_ENVIRONMENT | environment
        )
        try:
            pool.submit(os.getpid)  # The first task starts the processes.
            yield replace(local, anywhere=pool)
        finally:
            pool.shutdown(kill_workers=True)


def _set_up(parent: int, modules: Sequence[str]) -> None:
    """Makes a worker leave Ctrl-C to its parent, and end with the parent even if that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    _import_without_extras(modules)


def _import_without_extras(modules: Sequence[str]) -> None:
    """Imports the modules without their slow, optional dependencies. Only a new worker may do this."""
    hidden = [name for name in _SLOW_AND_OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail
    for module in modules:
        import_module(module)
    for name in hidden:
        del sys.modules[name]


def gather(futures: Sequence[Future[T]], show: Callable[[int, int], None]) -> list[T]:
    """Returns the results in order. It shows progress, and raises the first error as soon as it occurs."""
    show(0, len(futures))
    for done, future in enumerate(as_completed(futures), 1):
        future.result()
        show(done, len(futures))
    return [future.result() for future in futures]
