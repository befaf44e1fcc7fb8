"""Where tasks run: on this machine, unless a cluster's workers take its place. Nothing else differs."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import loky

from factors.errors import InputError

T = TypeVar("T")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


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


@contextmanager
def local_workers(count: int | None = None, environment: dict[str, str] | None = None) -> Iterator[Workers]:
    """Processes start with the first task that needs them. One worker is this process itself."""
    count = loky.cpu_count() if count is None else count
    if count < 1:
        raise InputError(f"--workers is {count}. Give 1 or more.")
    with ExitStack() as stack:
        threads = ThreadPoolExecutor(count)
        stack.callback(threads.shutdown, cancel_futures=True)
        searching: Executor = _Inline()
        if count > 1:
            searching = processes = loky.ProcessPoolExecutor(
                count, initializer=_follow, initargs=(os.getpid(),), env=_ONE_THREAD | (environment or {})
            )
            stack.callback(processes.shutdown, kill_workers=True)
        yield Workers(threads, threads, searching, count)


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
