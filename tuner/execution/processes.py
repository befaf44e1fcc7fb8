"""A local worker process. This module is light, so that one can start before the libraries load."""

import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module

import loky

from tuner.execution.loading import lasting_objects

_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # or loky takes fitted models for a leak, and restarts the worker
}


class WorkerProcess:
    def __init__(self, environment: dict[str, str]) -> None:
        self._pool = loky.ProcessPoolExecutor(
            1, initializer=_follow, initargs=(os.getpid(),), env=_ENVIRONMENT | environment
        )
        self.submit = self._pool.submit

    def load(self, modules: Sequence[str]) -> Future[None]:
        loaded: Future[None] = self.submit(_load, modules)
        return loaded

    def end(self) -> None:
        self._pool.shutdown(kill_workers=True)


_ahead: ContextVar[WorkerProcess | None] = ContextVar("ahead", default=None)


@contextmanager
def head_start(modules: Sequence[str], environment: dict[str, str]) -> Iterator[None]:
    """Starts the block's first worker now, so that it loads on a core that would be idle."""
    process = WorkerProcess(environment)
    token = _ahead.set(process)
    try:
        process.load(modules)
        yield
    finally:
        _ahead.reset(token)
        process.end()


def next_process(environment: dict[str, str]) -> WorkerProcess:
    process = _ahead.get() or WorkerProcess(environment)
    _ahead.set(None)
    return process


def _follow(parent: int) -> None:
    """A worker leaves Ctrl-C to its parent, and ends with it even if that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _load(modules: Sequence[str]) -> None:
    with lasting_objects():
        from factors.compiled import warm_up

        for module in modules:
            import_module(module)
        warm_up()
