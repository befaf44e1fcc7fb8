"""Workers on a Dask cluster. Dask does the scheduling, and reruns the tasks of a worker that is lost."""

import logging
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from factors.errors import InputError, TunerError, missing_extra
from tuner.execution.workers import Workers, local_threads, worker_scratch

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")

CONNECT_SECONDS = 20


@contextmanager
def cluster_workers(scheduler: str, say: Callable[[str], None]) -> Iterator[Workers]:
    with _connect(scheduler) as client, local_threads(1) as local:
        from distributed import KilledWorker
        from distributed.client import ClosedClientError
        from distributed.utils import silence_logging_cmgr

        count = len(client.nthreads())
        say(f"Workers in the cluster: {count}." if count else "Waiting for a worker to join the cluster.")
        executor = _PicklingExecutor(client.get_executor(pure=False))
        try:
            yield Workers(local.here, executor, cores=0)
        except KilledWorker:
            raise TunerError(
                "Several workers in turn died on one task, perhaps for lack of memory. Stored trials are "
                "kept: give the workers more and run again."
            ) from None
        except (CancelledError, ClosedClientError):
            with silence_logging_cmgr(logging.CRITICAL):  # Its attempt to reconnect logs a traceback.
                client.close()
            raise TunerError(
                f"Lost the scheduler at {scheduler}. Stored trials are kept: start it and run again."
            ) from None


def _connect(scheduler: str) -> "Client":
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("--scheduler", "cluster", 'distributed "psycopg[binary]"') from None
    malformed = InputError("--scheduler takes the address of a Dask scheduler, such as tcp://HOST:8786.")
    if scheduler.rpartition("://")[0] not in ("", "tcp", "tls") or "@" in scheduler:
        raise malformed  # The message omits the text, which may be the database's URL with a password.
    try:
        return Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except ValueError:
        raise malformed from None
    except TypeError:
        raise InputError(f"{scheduler} needs certificates. Set distributed.comm.tls in Dask.") from None
    except OSError:
        raise TunerError(
            f"No Dask scheduler answers at {scheduler}. Start one, or correct the address."
        ) from None


class _PicklingExecutor(Executor):
    """Sends each task as bytes. Dask would unpickle it in its event loop, where imports stall heartbeats."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._version = executor, version("dyadic-tuner")

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        import cloudpickle

        pickled = cloudpickle.dumps(partial(function, *arguments, **keywords))
        return self._executor.submit(tuner_task, pickled, self._version)


def tuner_task(pickled: bytes, expected_version: str) -> Any:
    """Runs a pickled task on a Dask worker, and adds the worker's name to any error message."""
    from distributed import get_worker

    try:
        if (installed := version("dyadic-tuner")) != expected_version:
            raise TunerError(f"It has dyadic-tuner {installed}. Install {expected_version} on every machine.")
        worker_scratch.set(Path(get_worker().local_directory))
        return pickle.loads(pickled)()
    except TunerError as error:
        kind = InputError if isinstance(error, InputError) else TunerError
        raise kind(f"Worker {get_worker().name}: {error}") from None
