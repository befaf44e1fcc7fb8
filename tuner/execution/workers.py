"""The threads and processes that run tasks on this machine, and what a task can ask of its worker."""

import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from multiprocessing import current_process
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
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
    size: int  # about how many tasks run at once
    remote: bool = False  # whether they are a cluster's
    holds_store: bool = False  # whether the job is a build or a run, which may write fits to the store
    # The fits that were started before any task needed them, by their keys.
    started_ahead: dict[tuple[str, ...], Future[None]] = field(default_factory=dict)

    @property
    def cores(self) -> int:
        """The number of this machine's cores that are in use, which is 0 on a cluster."""
        return 0 if self.remote else self.size


class PicklingExecutor(Executor):
    """Has `send` run each task elsewhere, as bytes. A task that can't be pickled runs `here` instead."""

    def __init__(self, send: Callable[[bytes], Future[Any]], here: Executor) -> None:
        self._send, self._here = send, here

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        task = partial(function, *arguments, **keywords)
        try:
            pickled = cloudpickle.dumps(task)
        except Exception:  # A user's own kind may hold anything, and such objects refuse in many ways.
            return self._here.submit(task)
        return self._send(pickled)


def run_pickled(task: bytes) -> Any:
    return pickle.loads(task)()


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
def local_workers(count: int, modules: Sequence[str], environment: dict[str, str]) -> Iterator[Workers]:
    """Gives a build or a run `count` processes, which import `modules` at once. One worker is a thread."""
    with local_threads(count) as threads:
        local = replace(threads, holds_store=True)
        if count == 1 or current_process().daemon:  # A daemon, such as a pool's worker, can't have children.
            yield local
            return
        # Unlike multiprocessing, loky doesn't import the user's script again, so that needs no main guard.
        pool = loky.ProcessPoolExecutor(
            count, initializer=_set_up, initargs=(os.getpid(), modules), env=_ENVIRONMENT | environment
        )
        try:
            pool.submit(os.getpid)  # The first task starts the processes.
            yield replace(local, anywhere=PicklingExecutor(partial(pool.submit, run_pickled), local.here))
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
