"""Where tasks run: on this machine, unless a cluster's workers take its place. Nothing else differs."""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from multiprocessing import current_process
from typing import TypeVar

import loky

from factors.errors import InputError
from tuner.execution.stopping import stop_signal

T = TypeVar("T")

_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # or loky takes fitted models for a leak, and restarts the worker
}
# pycma spends a second on importing these, for features that we don't use.
_SLOW_AND_OPTIONAL = ("matplotlib", "scipy.stats")


@dataclass(frozen=True)
class Workers:
    here: Executor  # threads of this process, for what can't leave it
    anywhere: Executor
    cores: int  # 0 on a cluster

    @property
    def remote(self) -> bool:
        return self.cores == 0


@contextmanager
def local_threads(count: int | None = None) -> Iterator[Workers]:
    """For jobs too short to wait for other processes."""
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
    """`count` cores, as a pool of processes that import the modules. One process would be no gain."""
    with local_threads(count) as local:
        size = min(local.cores, most_processes)
        if size == 1 or current_process().daemon:  # a daemon, such as a pool's worker, may start none
            yield local
            return
        # Unlike multiprocessing, loky doesn't import the user's script again, so that needs no main guard.
        pool = loky.ProcessPoolExecutor(
            size, initializer=_set_up, initargs=(os.getpid(), modules), env=_ENVIRONMENT | environment
        )
        try:
            pool.submit(os.getpid)  # the first task starts the processes
            yield replace(local, anywhere=pool)
        finally:
            pool.shutdown(kill_workers=True)


def _set_up(parent: int, modules: Sequence[str]) -> None:
    """A worker leaves Ctrl-C to its parent, and ends with it even if that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    _import_quickly(modules)


def _import_quickly(modules: Sequence[str]) -> None:
    """Only for a process that is ours, and runs nothing else yet."""
    hidden = [name for name in _SLOW_AND_OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail
    gc.disable()  # modules make no garbage
    for module in modules:
        import_module(module)
    gc.freeze()
    gc.enable()
    for name in hidden:
        del sys.modules[name]


def gather(futures: Sequence[Future[T]], show: Callable[[int, int], None]) -> list[T]:
    show(0, len(futures))
    for done, future in enumerate(as_completed(futures), 1):
        future.result()
        show(done, len(futures))
    return [future.result() for future in futures]
